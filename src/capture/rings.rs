//! Reads the ring of every CPU, and merges their records by time.
//!
//! A record is released once the clock has passed its time and it is committed. A program reads the
//! clock before it claims a slot and commits the slot before it returns. So whatever a record
//! causes has a later time, and no waiting is needed to put causes first. Within a ring the order
//! of slots wins: a time there can be a little early, where one program interrupted another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::mapped::{Mapped, WORD};
use super::wire::{Words, any_record, cpu_state, loss};
use crate::model::Nanos;

const RECORD_WORDS: usize = size_of::<Words>() / WORD;
const STATE_WORDS: usize = size_of::<cpu_state>() / WORD;
const HEAD: usize = offset_of!(cpu_state, head) / WORD;
const TAIL: usize = offset_of!(cpu_state, tail) / WORD;
const ALARM: usize = offset_of!(cpu_state, alarm) / WORD;
const FIRST: usize = offset_of!(cpu_state, first) / WORD;
const BITS: usize = offset_of!(cpu_state, bits) / WORD;
const SUMMED_UNTIL: usize = offset_of!(cpu_state, summed_until) / WORD;
const LOST: usize = offset_of!(cpu_state, lost) / WORD;
/// What all rings may take together, in slots: 48 MiB.
const BUDGET: usize = 1 << 20;
/// A ring's size, as a power of two, at the least and at the most; and for a CPU that is offline.
pub const FEWEST_BITS: u32 = 7;
const MOST_BITS: u32 = 16;
const OFFLINE_BITS: u32 = 10;
/// A long drain hands slots back this often.
const RELEASE_EVERY: u64 = 256;

// `Ring::time` expects the time and the lap at these offsets.
const _: () = assert!(offset_of!(any_record, time) == 0 && offset_of!(any_record, lap) == 9);
const LAP_SHIFT: u32 = 8;

type Slot = [AtomicU64; RECORD_WORDS];

pub struct Rings {
    slots: Mapped,
    states: Mapped,
    rings: Vec<Ring>,
    next: BinaryHeap<Reverse<(Nanos, u32)>>,
}

#[derive(Clone, Copy, Default)]
struct Ring {
    /// It has 1 << `bits` slots, from `first` on.
    first: usize,
    bits: u32,
    /// The next position to read.
    position: u64,
    /// The head as it was when the drain began, and when the alarm was set.
    head: u64,
    armed_at: u64,
}

impl Ring {
    #[inline]
    fn slot<'a>(&self, slots: &'a [Slot], position: u64) -> &'a Slot {
        &slots[self.first + (position as usize & ((1 << self.bits) - 1))]
    }

    /// The time of the next record; `None` while it is being written.
    #[inline]
    fn time(&self, slots: &[Slot]) -> Option<Nanos> {
        let slot = self.slot(slots, self.position);
        let lap = (slot[1].load(Acquire) >> LAP_SHIFT) as u8;
        (lap == ((self.position >> self.bits) + 1) as u8).then(|| slot[0].load(Relaxed))
    }
}

impl Rings {
    /// The size of each possible CPU's ring, as a power of two. Those that are `online` share what
    /// the others leave of the budget; a virtual machine may have hundreds that never come.
    pub fn sizes(possible: usize, online: &[u32]) -> Vec<u32> {
        let fit = |slots: usize, rings: usize| (slots / rings.max(1)).max(1 << FEWEST_BITS).ilog2();
        let small = fit(BUDGET / 2, possible).min(OFFLINE_BITS);
        let rest = BUDGET.saturating_sub(possible.saturating_sub(online.len()) << small);
        let large = fit(rest, online.len()).min(MOST_BITS);
        let size = |cpu| if online.binary_search(&cpu).is_ok() { large } else { small };
        (0..possible as u32).map(size).collect()
    }

    /// The slots that rings of these sizes take.
    pub fn slots(sizes: &[u32]) -> usize {
        sizes.iter().map(|bits| 1 << bits).sum()
    }

    /// Tells the programs where each ring lies, so it must be called before they are attached.
    pub fn new(slots: Mapped, states: Mapped, sizes: &[u32]) -> Self {
        let (mut rings, mut first) = (Vec::new(), 0);
        for (&bits, cpu) in sizes.iter().zip(0..) {
            Self::state(&states, cpu, FIRST).store(first as u64, Relaxed);
            Self::state(&states, cpu, BITS).store(bits.into(), Relaxed);
            rings.push(Ring { first, bits, ..Ring::default() });
            first += 1 << bits;
        }
        Self { slots, states, rings, next: BinaryHeap::new() }
    }

    fn state(states: &Mapped, cpu: u32, word: usize) -> &AtomicU64 {
        &states.words()[cpu as usize * STATE_WORDS + word]
    }

    /// Passes on each record up to the time `until`, with its CPU and time. `until` must not be in
    /// the future. Returns false if it stopped early, at a slot that is being written.
    pub fn drain(&mut self, until: Nanos, mut take: impl FnMut(u32, Nanos, &Words)) -> bool {
        let Self { slots, states, rings, next } = self;
        let slots = slots.words().as_chunks().0;
        next.clear();
        for (ring, cpu) in rings.iter_mut().zip(0..) {
            ring.head = Self::state(states, cpu, HEAD).load(Acquire);
            if ring.position < ring.head {
                let Some(time) = ring.time(slots) else { return false };
                next.push(Reverse((time, cpu)));
            }
        }
        let mut whole = true;
        while let Some(&Reverse((_, cpu))) = next.peek().filter(|first| first.0.0 <= until) {
            // This ring is read for as long as no other has an earlier record.
            let others = next.as_slice().iter().skip(1).take(2);
            let limit = others.fold(until, |limit, other| limit.min(other.0.0));
            let ring = &mut rings[cpu as usize];
            let later = loop {
                let words = ring.slot(slots, ring.position).each_ref().map(|it| it.load(Relaxed));
                take(cpu, words[0], &words);
                ring.position += 1;
                if ring.position % RELEASE_EVERY == 0 {
                    Self::state(states, cpu, TAIL).store(ring.position, Release);
                }
                match ring.time(slots).filter(|_| ring.position < ring.head) {
                    Some(time) if time <= limit => {}
                    later => break later,
                }
            };
            match (later, next.peek_mut()) {
                (Some(time), Some(mut first)) => first.0.0 = time,
                (None, Some(first)) if ring.position == ring.head => drop(PeekMut::pop(first)),
                _ => {
                    whole = false;
                    break;
                }
            }
        }
        for (ring, cpu) in rings.iter().zip(0..) {
            let tail = Self::state(states, cpu, TAIL);
            if tail.load(Relaxed) != ring.position {
                tail.store(ring.position, Release);
            }
        }
        whole
    }

    /// Makes the next request on each CPU wake the collector. True if no request can lie unnoticed
    /// in a ring: no alarm has gone off since it was set, and all earlier records have been read.
    pub fn set_alarms(&mut self) -> bool {
        let mut quiet = true;
        for (ring, cpu) in self.rings.iter_mut().zip(0..) {
            if Self::state(&self.states, cpu, ALARM).swap(1, SeqCst) == 0 {
                ring.armed_at = Self::state(&self.states, cpu, HEAD).load(SeqCst);
            }
            quiet &= ring.position >= ring.armed_at;
        }
        quiet
    }

    /// Whether a ring is a quarter full. A drain may have answered its doorbell and still left it
    /// that full, and then the doorbell will not ring again.
    pub fn is_filling(&self) -> bool {
        self.rings.iter().zip(0..).any(|(ring, cpu)| {
            Self::state(&self.states, cpu, HEAD).load(Relaxed) - ring.position
                >= 1 << (ring.bits - 2)
        })
    }

    /// The end of the latest span in which any CPU has summed a thread or held back a request.
    pub fn summed_until(&self) -> Nanos {
        let cpus = 0..self.rings.len() as u32;
        cpus.map(|cpu| Self::state(&self.states, cpu, SUMMED_UNTIL).load(Relaxed))
            .max()
            .unwrap_or(0)
    }

    /// What all CPUs have lost since the start.
    pub fn lost(&self, kind: loss) -> u64 {
        let cpus = 0..self.rings.len() as u32;
        cpus.map(|cpu| Self::state(&self.states, cpu, LOST + kind.0 as usize).load(Relaxed)).sum()
    }
}

/// The programs' side of the rings, for tests and benchmarks.
#[cfg(any(test, feature = "bench"))]
impl Rings {
    pub fn simulated(sizes: &[u32]) -> Self {
        let slots = Mapped::anonymous(Self::slots(sizes) * size_of::<Words>());
        Self::new(slots, Mapped::anonymous(sizes.len() * size_of::<cpu_state>()), sizes)
    }

    /// `None` if the ring is full.
    pub fn claim(&self, cpu: u32) -> Option<u64> {
        let [head, tail] = [HEAD, TAIL].map(|word| Self::state(&self.states, cpu, word));
        (head.load(Relaxed) - tail.load(Relaxed) < 1 << self.rings[cpu as usize].bits)
            .then(|| head.fetch_add(1, Relaxed))
    }

    pub fn commit(&self, cpu: u32, position: u64, mut words: Words) {
        let ring = &self.rings[cpu as usize];
        words[1] |= u64::from(((position >> ring.bits) + 1) as u8) << LAP_SHIFT;
        for (word, value) in ring.slot(self.slots.words().as_chunks().0, position).iter().zip(words)
        {
            word.store(value, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CPUS: u32 = 3;

    #[derive(Clone, Debug)]
    enum Step {
        /// A program reads the clock and claims a slot, interrupting any that is running there.
        Begin(u32),
        /// The innermost program on the CPU commits its record.
        End(u32),
        Drain,
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![3 => (0..CPUS).prop_map(Step::Begin), 4 => (0..CPUS).prop_map(Step::End), 1 => Just(Step::Drain)]
    }

    fn put(rings: &Rings, cpu: u32, time: Nanos) {
        rings.commit(cpu, rings.claim(cpu).unwrap(), [time, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn the_collector_stays_awake_while_a_ring_has_an_unread_request() {
        let mut rings = Rings::simulated(&[4, 4]);
        // Made before the alarm was set, and after the end of the interval being drained.
        put(&rings, 1, 20);
        for _ in 0..3 {
            assert!(!rings.set_alarms());
            rings.drain(10, |_, _, _| {});
        }
        rings.drain(20, |_, _, _| {});
        assert!(rings.set_alarms());
        // A switch sounds no alarm, and need not be read.
        put(&rings, 0, 30);
        assert!(rings.set_alarms());
        // A request whose program has sounded the alarm.
        put(&rings, 0, 40);
        Rings::state(&rings.states, 0, ALARM).store(0, Relaxed);
        rings.drain(30, |_, _, _| {});
        assert!(!rings.set_alarms() && !rings.set_alarms());
        rings.drain(40, |_, _, _| {});
        assert!(rings.set_alarms());
    }

    #[test]
    fn a_ring_that_a_drain_leaves_a_quarter_full_is_filling() {
        let mut rings = Rings::simulated(&[4, 4]);
        (1..=6).for_each(|time| put(&rings, 1, time));
        let filling = [0, 2, 3].map(|until| rings.drain(until, |_, _, _| {}) && rings.is_filling());
        assert_eq!(filling, [true, true, false]);
    }

    #[test]
    fn the_rings_of_any_machine_take_at_most_half_of_the_daemon_sets_limit() {
        let manifest = include_str!("../../packaging/kubernetes/daemonset.yaml");
        let limit = manifest.split("limits:").nth(1).unwrap().split_whitespace().nth(1).unwrap();
        let limit: usize = limit.strip_suffix("Mi").unwrap().parse().unwrap();
        let all = Vec::from_iter(0..crate::model::MAX_CPUS);
        for possible in (1..all.len()).step_by(61).chain([2, 256, all.len()]) {
            for online in [1, possible.div_ceil(3), possible] {
                let slots = Rings::slots(&Rings::sizes(possible, &all[..online]));
                assert!(slots <= BUDGET && slots * size_of::<Words>() <= limit << 19, "{possible}");
            }
        }
    }

    #[test]
    fn cpus_that_are_offline_take_little_from_the_others() {
        let sizes = Rings::sizes(240, &[0, 5]);
        assert_eq!([sizes[0], sizes[1], sizes[5], sizes[239]], [16, 10, 16, 10]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded(256))]

        /// The rings are tiny, so they wrap many times.
        #[test]
        fn every_record_comes_once_and_in_order_of_time(steps in prop::collection::vec(step(), 0..600)) {
            let mut rings = Rings::simulated(&[3, 2, 3]);
            let mut running = vec![Vec::new(); CPUS as usize];
            let (mut made, mut taken) = (Vec::new(), Vec::new());
            let ends = (0..CPUS * 8).map(|index| Step::End(index % CPUS));
            for (step, time) in steps.into_iter().chain(ends).chain([Step::Drain]).zip(1..) {
                match step {
                    Step::Begin(cpu) => {
                        if let Some(position) = rings.claim(cpu) {
                            running[cpu as usize].push((position, time));
                            made.push((time, cpu));
                        }
                    }
                    Step::End(cpu) => {
                        if let Some((position, time)) = running[cpu as usize].pop() {
                            rings.commit(cpu, position, [time, 0, 0, 0, 0, time * 7]);
                        }
                    }
                    Step::Drain => {
                        let whole = rings.drain(time, |cpu, time, words| {
                            assert_eq!(words[5], time * 7);
                            taken.push((time, cpu));
                        });
                        prop_assert_eq!(whole, running.iter().all(Vec::is_empty));
                    }
                }
            }
            prop_assert_eq!(taken, made);
        }
    }
}
