//! What one thread did lately, within a fixed room.
//!
//! When that is full, stretches of one cause are summed. A sum no longer says where in it its time
//! lies, so the less that matters, and the longer ago it was, the more is summed.

use super::windows::WINDOW;
use crate::model::{
    Awaits, CallKind, Cause, FileId, Kind, LONG_WAIT, MILLISECOND, Nanos, NoteId, Site, TargetsId,
    ThreadId,
};

/// Stretches for each thread, which take 4.4 KiB.
const ROOM: usize = 80;
/// Summing stops when this many are left; for a thread that has exited, this many.
const AFTER_SUMMING: usize = ROOM * 3 / 5;
const AFTER_EXIT: usize = 16;
/// The latest few are never summed, so that short waits are divided exactly.
const UNTOUCHED: usize = 8;
/// A sum may always misplace this much.
const LEEWAY: Nanos = MILLISECOND;

/// An optional id, in half the room.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Packed(u32);

impl Packed {
    #[inline]
    pub fn new(id: Option<u32>) -> Self {
        Self(id.map_or(0, |id| id.wrapping_add(1)))
    }

    #[inline]
    pub fn get<T>(self, id: fn(u32) -> T) -> Option<T> {
        self.0.checked_sub(1).map(id)
    }
}

/// What is known of a stretch besides its time. The first five are as in its [`Site`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Facts {
    pub call: Option<CallKind>,
    pub file: Packed,
    pub subject: Packed,
    pub note: Packed,
    pub object: u32,
    /// The thread that ended it, or else the holder of its lock.
    pub by: Packed,
    /// The CPU that it waited for, or the disk of its latest request.
    pub place: Packed,
    /// What it was waiting for at its end. Only some runs keep this, so it decides nothing else.
    pub targets: TargetsId,
    /// For idle time: the thread had a request in hand. For a wait for a reader or an answer: that
    /// is trouble, and not how the program works. For a wait for a thread: that one held a mutex.
    pub matters: bool,
}

impl Facts {
    #[inline]
    pub fn of(site: &Site) -> Self {
        Self {
            call: site.call,
            file: Packed::new(site.file.map(|FileId(id)| id)),
            subject: Packed::new(site.subject.map(|FileId(id)| id)),
            note: Packed::new(site.note.map(|NoteId(id)| id)),
            object: site.object,
            by: Packed::new(site.holder.map(|ThreadId(id)| id)),
            // One that it has passed on is in the other server's hands.
            matters: site.evidence.in_hand && site.evidence.awaits != Some(Awaits::Answer),
            ..Self::default()
        }
    }

    fn is_like(self, other: Self) -> bool {
        Self { targets: other.targets, ..self } == other
    }
}

/// What tells one lock from another: its file, its note and its futex.
pub type Queue = (Option<FileId>, Packed, u32);

/// `ns` of the time between `from` and `to` had this cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch {
    pub from: Nanos,
    pub to: Nanos,
    pub ns: Nanos,
    pub cause: Cause,
    /// For a sum, those of its larger part.
    pub facts: Facts,
    /// It is a sum whose larger part is of short stretches.
    pub is_scattered: bool,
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

    /// The lock that it may be a wait for.
    pub fn queue(&self) -> Option<Queue> {
        let Facts { call, file, subject, note, object, .. } = self.facts;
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
    pub fn is_in_line_for(&self, futex: u32) -> bool {
        (self.cause, self.facts.call, self.facts.object)
            == (Cause::Lock, Some(CallKind::Futex), futex)
    }

    /// The most that a cut through it can misplace.
    fn doubt(&self) -> Nanos {
        self.ns.min((self.to - self.from).saturating_sub(self.ns))
    }

    /// Its part between two times, and whether that is only the least it can be. That is so where
    /// a cut could be wrong by a quarter of the time asked about.
    #[inline]
    pub fn between(self, from: Nanos, to: Nanos) -> Option<(Self, bool)> {
        let part = Self { from: self.from.max(from), to: self.to.min(to), ..self };
        let inside = part.to.checked_sub(part.from).filter(|&inside| inside > 0)?;
        let length = self.to - self.from;
        if inside == length {
            return Some((self, false));
        }
        let least = self.ns.saturating_sub(length - inside);
        let is_vague = !self.is_summed
            && self.ns.min(inside).saturating_sub(least) > LEEWAY.max((to - from) / 4);
        let even = (u128::from(self.ns) * u128::from(inside) / u128::from(length)) as Nanos;
        Some((Self { ns: if is_vague { least } else { even }, ..part }, is_vague))
    }
}

/// In the order of their ends.
#[derive(Default)]
pub struct History {
    stretches: Vec<Stretch>,
    /// What ended before this time may have been dropped.
    pub kept_from: Nanos,
}

impl History {
    /// No sum will span `fence`.
    #[inline]
    pub fn push(&mut self, stretch: Stretch, fence: Nanos) {
        if self.stretches.len() == self.stretches.capacity() {
            self.grow_or_sum(stretch.to, fence);
        }
        self.stretches.push(stretch);
    }

    #[cold]
    fn grow_or_sum(&mut self, now: Nanos, fence: Nanos) {
        let length = self.stretches.len();
        if length < ROOM {
            self.stretches.reserve_exact((length + 4).min(ROOM - length));
        } else if let excess @ 1.. = self.sum(AFTER_SUMMING, now, fence) {
            self.kept_from = self.stretches.drain(..excess).next_back().map_or(0, |it| it.to);
        }
    }

    /// For a thread that has exited. Nothing is dropped, since its exit may end others' long waits.
    pub fn shrink(&mut self, now: Nanos) {
        self.sum(AFTER_EXIT, now, 0);
        self.stretches.shrink_to_fit();
    }

    /// Each pass allows more doubt for a stretch's age, and begins with the oldest. Returns how many
    /// more than `target` are left.
    fn sum(&mut self, target: usize, now: Nanos, fence: Nanos) -> usize {
        // A thirty-second of it, an eighth, a half.
        for (pass, shift) in [5, 3, 1].into_iter().enumerate() {
            let mut excess = self.stretches.len().saturating_sub(target);
            let mut latest = [None::<usize>; Cause::ALL.len()];
            for index in 0..self.stretches.len().saturating_sub(UNTOUCHED) {
                if excess == 0 && pass > 0 {
                    break;
                }
                let (before, rest) = self.stretches.split_at_mut(index);
                let later = &mut rest[0];
                let Some(place) = latest[later.cause.index()].replace(index) else { continue };
                let earlier = &mut before[place];
                let (from, ns) = (earlier.from.min(later.from), earlier.ns + later.ns);
                let leeway = LEEWAY.max(now.saturating_sub(later.to) >> shift);
                // The lesser part loses its facts, so that must be small too.
                if (earlier.ns.min(later.ns) <= leeway || earlier.facts.is_like(later.facts))
                    && (Stretch { from, ns, ..*later }).doubt() <= leeway
                    && (from >= fence || later.to <= fence)
                {
                    let larger = if earlier.ns > later.ns { *earlier } else { *later };
                    // Two sums are spread evenly together only if one follows the other at once.
                    later.is_summed = larger.is_summed && later.to - from <= 2 * WINDOW;
                    later.facts = larger.facts;
                    later.is_scattered = larger.is_scattered || larger.ns < LONG_WAIT;
                    (later.from, later.ns, earlier.ns) = (from, ns, 0);
                    excess = excess.saturating_sub(1);
                }
            }
            self.stretches.retain(|stretch| stretch.ns > 0);
            if excess == 0 {
                break;
            }
        }
        self.stretches.len().saturating_sub(target)
    }

    /// Those that end after `from`, latest first.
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
        let (mut history, mut now) = (History::default(), 0);
        let flurry = (0..60).map(|at| (Cause::ALL[at % 12], 2 * MILLISECOND));
        for (cause, ns) in [(Cause::Thread, 5000 * MILLISECOND)].into_iter().chain(flurry) {
            let (from, to, facts) = (now, now + ns, Facts::default());
            history.push(
                Stretch { from, to, ns, cause, facts, is_scattered: false, is_summed: false },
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
            let (mut history, mut all, mut now) = (History::default(), Vec::new(), 0);
            for (cause, exponent) in steps {
                let (from, ns) = (now, 10_f64.powf(exponent) as Nanos);
                now += ns;
                all.push(Stretch { from, to: now, ns, cause: causes[cause], facts: Facts::default(), is_scattered: false, is_summed: false });
                history.push(all[all.len() - 1], 0);
            }
            prop_assert!(history.stretches.capacity() * size_of::<Stretch>() <= 4500);
            for length in [1, 10, 100, 1000].map(|it| it * MILLISECOND) {
                let on_disk = |it: Stretch| it.between(now - length, now).filter(|_| it.cause == Cause::Disk);
                let told: Nanos = history.after(now - length).filter_map(on_disk).map(|it| it.0.ns).sum();
                let truth: Nanos = all.iter().copied().filter_map(on_disk).map(|it| it.0.ns).sum();
                prop_assert!(told.abs_diff(truth) <= LEEWAY.max(length / 10), "{told} for {truth}");
            }
        }
    }
}
