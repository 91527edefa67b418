//! What one thread did lately, as stretches of time that each have one cause, in bounded memory.
//!
//! When the history is full, stretches of one cause are merged. A merged stretch no longer says
//! where within it the time lies. So stretches are merged first where that loses least, and the
//! older they are, the more may be lost.

use super::windows::WINDOW;
use crate::model::{
    AwaitedSetId, Awaits, CallKind, Cause, FileId, Kind, LONG_WAIT, MILLISECOND, Nanos, NoteId,
    Site, ThreadId,
};

/// The most stretches that a thread keeps. They take 4.4 KiB.
const CAPACITY: usize = 80;
/// Merging stops when this many stretches are left, or `AFTER_EXIT` for a thread that has exited.
const AFTER_MERGING: usize = CAPACITY * 3 / 5;
const AFTER_EXIT: usize = 16;
/// This many of the latest stretches are never merged, so that short waits are divided exactly.
const KEPT_EXACT: usize = 8;
/// A merge may always misplace this much time.
const TOLERANCE: Nanos = MILLISECOND;

/// An optional id, in half the size of an `Option<u32>`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PackedId(u32);

impl PackedId {
    #[inline]
    pub fn new(id: Option<u32>) -> Self {
        Self(id.map_or(0, |id| id.wrapping_add(1)))
    }

    #[inline]
    pub fn get<T>(self, id: fn(u32) -> T) -> Option<T> {
        self.0.checked_sub(1).map(id)
    }
}

/// What is known of a stretch besides its time. The first five fields are as in its [`Site`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StretchFacts {
    pub call: Option<CallKind>,
    pub file: PackedId,
    pub subject: PackedId,
    pub note: PackedId,
    pub object: u32,
    /// The thread that ended the stretch, or else the holder of the awaited lock.
    pub by: PackedId,
    /// The CPU that it waited for, or the disk of its latest request.
    pub place: PackedId,
    /// The devices that the thread was waiting for at the stretch's end. Only some runs keep this,
    /// so nothing else may depend on it.
    pub awaited: AwaitedSetId,
    /// Its meaning depends on the cause. For idle time: the thread was handling a client's request.
    /// For a wait for a reader or an answer: the wait is trouble, and not how the program normally
    /// works. For a wait for a thread: that thread held a mutex.
    pub matters: bool,
}

impl StretchFacts {
    #[inline]
    pub fn of(site: &Site) -> Self {
        Self {
            call: site.call,
            file: PackedId::new(site.file.map(|FileId(id)| id)),
            subject: PackedId::new(site.subject.map(|FileId(id)| id)),
            note: PackedId::new(site.note.map(|NoteId(id)| id)),
            object: site.object,
            by: PackedId::new(site.holder.map(|ThreadId(id)| id)),
            // A request that the thread has passed on is being handled by the other server.
            matters: site.evidence.is_handling_request
                && site.evidence.awaits != Some(Awaits::Answer),
            ..Self::default()
        }
    }

    fn equals_ignoring_awaited(self, other: Self) -> bool {
        Self { awaited: other.awaited, ..self } == other
    }
}

/// Identifies a lock by its file, its note and its futex.
pub type LockId = (Option<FileId>, PackedId, u32);

/// `ns` of the time between `from` and `to` had this cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    pub from: Nanos,
    pub to: Nanos,
    pub ns: Nanos,
    pub cause: Cause,
    /// For a merged stretch, the facts of its larger part.
    pub facts: StretchFacts,
    /// It is a merged stretch whose larger part consists of short stretches.
    pub is_many_short: bool,
    /// The kernel has summed it, so its time is taken to be spread evenly.
    pub is_summed: bool,
}

impl Stretch {
    /// Whether it can keep other threads waiting.
    #[inline]
    pub fn holds_up(&self) -> bool {
        self.cause.is_stall()
            && (self.facts.matters || !matches!(self.cause, Cause::Backpressure | Cause::Peer))
    }

    pub fn is_for_lock(&self) -> bool {
        self.cause == Cause::Lock || self.cause == Cause::Thread && self.facts.matters
    }

    /// The lock that this stretch may be a wait for.
    pub fn lock_id(&self) -> Option<LockId> {
        let StretchFacts { call, file, subject, note, object, .. } = self.facts;
        match self.cause {
            Cause::Thread | Cause::Lock | Cause::Idle if call == Some(CallKind::Futex) => {
                Some((None, note, object))
            }
            Cause::Lock => Some((subject.get(FileId).or(file.get(FileId)), note, 0)),
            _ => None,
        }
    }

    /// Whether it is a sleep for a set time or for a child, and so no wait for work.
    pub fn is_pause(&self) -> bool {
        self.cause == Cause::Idle
            && matches!(self.facts.call, Some(CallKind::Sleep | CallKind::Wait))
    }

    /// Whether it is a wait on this futex for an owner that was not held up.
    pub fn is_queued_on(&self, futex: u32) -> bool {
        (self.cause, self.facts.call, self.facts.object)
            == (Cause::Lock, Some(CallKind::Futex), futex)
    }

    /// The most time that splitting this stretch can put on the wrong side.
    fn max_error(&self) -> Nanos {
        self.ns.min((self.to - self.from).saturating_sub(self.ns))
    }

    /// Its part between two times, and whether that part's `ns` is only a lower bound. It is a
    /// lower bound if the split could be wrong by more than a quarter of the time asked about.
    #[inline]
    pub fn between(self, from: Nanos, to: Nanos) -> Option<(Self, bool)> {
        let part = Self { from: self.from.max(from), to: self.to.min(to), ..self };
        let inside = part.to.checked_sub(part.from).filter(|&inside| inside > 0)?;
        let length = self.to - self.from;
        if inside == length {
            return Some((self, false));
        }
        let least = self.ns.saturating_sub(length - inside);
        let is_incomplete = !self.is_summed
            && self.ns.min(inside).saturating_sub(least) > TOLERANCE.max((to - from) / 4);
        let even = (u128::from(self.ns) * u128::from(inside) / u128::from(length)) as Nanos;
        Some((Self { ns: if is_incomplete { least } else { even }, ..part }, is_incomplete))
    }
}

/// A thread's stretches, in the order of their ends.
#[derive(Default)]
pub struct ThreadHistory {
    stretches: Vec<Stretch>,
    /// What ended before this time may have been dropped.
    pub kept_from: Nanos,
}

impl ThreadHistory {
    /// No merged stretch will span `boundary`.
    #[inline]
    pub fn push(&mut self, stretch: Stretch, boundary: Nanos) {
        if self.stretches.len() == self.stretches.capacity() {
            self.grow_or_merge(stretch.to, boundary);
        }
        self.stretches.push(stretch);
    }

    #[cold]
    fn grow_or_merge(&mut self, now: Nanos, boundary: Nanos) {
        let length = self.stretches.len();
        if length < CAPACITY {
            self.stretches.reserve_exact((length + 4).min(CAPACITY - length));
        } else if let excess @ 1.. = self.merge(AFTER_MERGING, now, boundary) {
            self.kept_from =
                self.stretches.drain(..excess).next_back().map_or(0, |stretch| stretch.to);
        }
    }

    /// Compacts the history of a thread that has exited. Nothing is dropped, since the exit may end
    /// other threads' long waits.
    pub fn shrink(&mut self, now: Nanos) {
        self.merge(AFTER_EXIT, now, 0);
        self.stretches.shrink_to_fit();
    }

    /// Merges stretches, the oldest first. Each pass allows a larger error in proportion to a
    /// stretch's age. Returns how many more than `wanted_len` are left.
    fn merge(&mut self, wanted_len: usize, now: Nanos, boundary: Nanos) -> usize {
        // The error allowed is a thirty-second of the age, then an eighth, then a half.
        for (pass, shift) in [5, 3, 1].into_iter().enumerate() {
            let mut excess = self.stretches.len().saturating_sub(wanted_len);
            let mut latest = [None::<usize>; Cause::ALL.len()];
            for index in 0..self.stretches.len().saturating_sub(KEPT_EXACT) {
                if excess == 0 && pass > 0 {
                    break;
                }
                let (before, rest) = self.stretches.split_at_mut(index);
                let later = &mut rest[0];
                let Some(place) = latest[later.cause.index()].replace(index) else { continue };
                let earlier = &mut before[place];
                let (from, ns) = (earlier.from.min(later.from), earlier.ns + later.ns);
                let tolerance = TOLERANCE.max(now.saturating_sub(later.to) >> shift);
                // The smaller stretch loses its facts, so it must be within the tolerance too,
                // unless the facts are equal.
                if (earlier.ns.min(later.ns) <= tolerance
                    || earlier.facts.equals_ignoring_awaited(later.facts))
                    && (Stretch { from, ns, ..*later }).max_error() <= tolerance
                    && (from >= boundary || later.to <= boundary)
                {
                    let larger = if earlier.ns > later.ns { *earlier } else { *later };
                    // Two of the kernel's sums are still evenly spread when merged only if one
                    // follows the other at once.
                    later.is_summed = larger.is_summed && later.to - from <= 2 * WINDOW;
                    later.facts = larger.facts;
                    later.is_many_short = larger.is_many_short || larger.ns < LONG_WAIT;
                    (later.from, later.ns, earlier.ns) = (from, ns, 0);
                    excess = excess.saturating_sub(1);
                }
            }
            self.stretches.retain(|stretch| stretch.ns > 0);
            if excess == 0 {
                break;
            }
        }
        self.stretches.len().saturating_sub(wanted_len)
    }

    /// The stretches that end after `from`, latest first.
    #[inline]
    pub fn after(&self, from: Nanos) -> impl Iterator<Item = Stretch> {
        self.stretches.iter().rev().take_while(move |stretch| stretch.to > from).copied()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_exit_keeps_the_long_wait_that_came_before_its_flurry() {
        let (mut history, mut now) = (ThreadHistory::default(), 0);
        let burst = (0..60).map(|at| (Cause::ALL[at % 12], 2 * MILLISECOND));
        for (cause, ns) in [(Cause::Thread, 5000 * MILLISECOND)].into_iter().chain(burst) {
            let (from, to, facts) = (now, now + ns, StretchFacts::default());
            history.push(
                Stretch { from, to, ns, cause, facts, is_many_short: false, is_summed: false },
                0,
            );
            now = to;
        }
        history.shrink(now);
        assert_eq!(history.after(0).map(|stretch| stretch.ns).sum::<Nanos>(), now);
    }

    proptest! {
        #![proptest_config(crate::model::seeded(40))]

        #[test]
        fn it_stays_small_and_tells_the_recent_past_closely(
            steps in prop::collection::vec((0..4_usize, 3.0..8.0_f64), 1000..3000),
        ) {
            let causes = [Cause::Running, Cause::Disk, Cause::CpuQueue, Cause::Idle];
            let (mut history, mut all, mut now) = (ThreadHistory::default(), Vec::new(), 0);
            for (cause, exponent) in steps {
                let (from, ns) = (now, 10_f64.powf(exponent) as Nanos);
                now += ns;
                all.push(Stretch { from, to: now, ns, cause: causes[cause], facts: StretchFacts::default(), is_many_short: false, is_summed: false });
                history.push(all[all.len() - 1], 0);
            }
            prop_assert!(history.stretches.capacity() * size_of::<Stretch>() <= 4500);
            for length in [1, 10, 100, 1000].map(|ms| ms * MILLISECOND) {
                let on_disk = |stretch: Stretch| stretch.between(now - length, now).filter(|_| stretch.cause == Cause::Disk);
                let reported: Nanos = history.after(now - length).filter_map(on_disk).map(|(part,_)| part.ns).sum();
                let truth: Nanos = all.iter().copied().filter_map(on_disk).map(|(part,_)| part.ns).sum();
                prop_assert!(reported.abs_diff(truth) <= TOLERANCE.max(length / 10), "{reported} for {truth}");
            }
        }
    }
}
