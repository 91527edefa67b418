//! Carries waits over a gap in the events, which takes only its own length from each.
//!
//! The part before a gap is explained when the gap begins, while its evidence is still there. If
//! the thread is found in the same wait afterwards, the two parts make one stall.

use super::course::Episode;
use super::history::Facts;
use super::processes::Processes;
use super::thread::{Account, InCall};
use super::threads::Threads;
use crate::model::{Cause, Causes, MILLISECOND, Nanos};
use crate::track::Tracked;

/// A shorter wait is given up. Gaps come with overload, and explaining thousands would add to that.
const SHORTEST_KEPT: Nanos = 10 * MILLISECOND;

/// The parts of an episode that lie before a gap.
#[derive(Clone)]
pub struct Earlier {
    pub began: Nanos,
    pub began_earlier: bool,
    /// The time that has been explained already.
    pub causes: Causes,
    /// All the time within the episode for which events are missing.
    pub gap: Nanos,
}

/// An episode as it stood when a gap began.
pub struct Interrupted {
    at: Nanos,
    earlier: Earlier,
    cause: Cause,
    facts: Facts,
    /// The start of its stretch, and the time in that.
    stretch: (Nanos, Nanos),
    in_call: InCall,
    is_reported: bool,
}

impl Threads {
    /// A gap is about to begin. Adds to the book's episodes the waits that are under way.
    pub fn interrupt_waits(&mut self, now: Nanos) {
        let waiting = self.known_waits(now, SHORTEST_KEPT.min(self.book.slow));
        let part = |episode| Episode { ongoing: false, is_interrupted: true, ..episode };
        self.book.ended.extend(waiting.into_iter().map(part));
    }
}

impl Tracked<Account> {
    /// What it will take to go on with its episode after a gap that begins now.
    pub fn interruption(&mut self, now: Nanos, processes: &Processes) -> Option<Box<Interrupted>> {
        let cause = self.course.cause.filter(|&cause| cause.is_stall() || cause == Cause::Idle)?;
        let Episode { began, began_earlier, causes, earlier, .. } = self.ongoing(now, processes)?;
        let first = || Earlier { began, began_earlier, causes: Causes::default(), gap: 0 };
        let mut earlier = earlier.map_or_else(first, |earlier| *earlier);
        // What an idle sleep was for is known only at its end.
        if cause != Cause::Idle {
            earlier.causes += causes;
        }
        let course = &self.course;
        Some(Box::new(Interrupted {
            at: now,
            earlier,
            cause,
            facts: course.facts,
            stretch: (course.since, course.ns),
            in_call: self.in_call,
            is_reported: course.is_reported,
        }))
    }

    /// The episode that has just been stated began before that: at `since`, if that is known.
    pub fn backdate(&mut self, now: Nanos, since: Option<Nanos>) {
        let course = &mut self.course;
        let place = |facts: &Facts| (facts.call, facts.file, facts.object);
        let is_same = |before: &Interrupted| match since {
            Some(since) => since <= before.at,
            None => {
                course.cause == Some(before.cause) && place(&course.facts) == place(&before.facts)
            }
        };
        let Some(before) =
            course.interrupted.as_deref().filter(|it| course.began == now && is_same(it))
        else {
            return course.backdate(now, since);
        };
        let gap = before.earlier.gap + (now - before.at);
        course.earlier = Some(Box::new(Earlier { gap, ..before.earlier }));
        (course.is_reported, course.call) = (before.is_reported, before.in_call.began);
        if before.cause == Cause::Idle && course.cause == Some(Cause::Idle) {
            (course.since, course.ns) = before.stretch;
        }
        self.in_call = before.in_call;
        self.course.interrupted = None;
    }
}
