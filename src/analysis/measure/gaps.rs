//! Carries waits over a gap in the events, so that each wait loses only the length of the gap.
//!
//! The part before a gap is explained when the gap begins, while its evidence is still there. If
//! the thread is found in the same wait afterwards, the two parts make one stall.

use super::processes::Processes;
use super::thread_account::{InCall, ThreadAccount};
use super::thread_history::StretchFacts;
use super::threads::Threads;
use super::timeline::Episode;
use crate::model::{Cause, Causes, MILLISECOND, Nanos};
use crate::track::Tracked;

/// A shorter wait is not carried over. Gaps come with overload, and explaining thousands of waits
/// would add to the overload.
const SHORTEST_KEPT: Nanos = 10 * MILLISECOND;

/// The parts of an episode that lie before a gap.
#[derive(Clone)]
pub struct BeforeGap {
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
    earlier: BeforeGap,
    cause: Cause,
    facts: StretchFacts,
    /// The start of its present stretch, and the time counted in that stretch.
    stretch: (Nanos, Nanos),
    in_call: InCall,
    is_reported: bool,
}

impl Threads {
    /// Adds the waits that are under way to the ended episodes, since a gap is about to begin.
    pub fn interrupt_waits(&mut self, now: Nanos) {
        let waiting = self.known_waits(now, SHORTEST_KEPT.min(self.shared.slow));
        let part = |episode| Episode { ongoing: false, is_interrupted: true, ..episode };
        self.shared.ended.extend(waiting.into_iter().map(part));
    }
}

impl Tracked<ThreadAccount> {
    /// The state that is needed to continue the thread's episode after a gap that begins now.
    pub fn interruption(&mut self, now: Nanos, processes: &Processes) -> Option<Box<Interrupted>> {
        let cause =
            self.timeline.cause.filter(|&cause| cause.is_stall() || cause == Cause::Idle)?;
        let Episode { began, began_earlier, causes, earlier, .. } = self.ongoing(now, processes)?;
        let first = || BeforeGap { began, began_earlier, causes: Causes::default(), gap: 0 };
        let mut earlier = earlier.map_or_else(first, |earlier| *earlier);
        // What an idle sleep was for is known only at its end.
        if cause != Cause::Idle {
            earlier.causes += causes;
        }
        let timeline = &self.timeline;
        Some(Box::new(Interrupted {
            at: now,
            earlier,
            cause,
            facts: timeline.facts,
            stretch: (timeline.since, timeline.ns),
            in_call: self.in_call,
            is_reported: timeline.is_reported,
        }))
    }

    /// The episode that has just been stated began earlier: at `since`, if that is known. If a gap
    /// interrupted the same wait, the two are joined.
    pub fn backdate(&mut self, now: Nanos, since: Option<Nanos>) {
        let timeline = &mut self.timeline;
        let place = |facts: &StretchFacts| (facts.call, facts.file, facts.object);
        let is_same = |before: &Interrupted| match since {
            Some(since) => since <= before.at,
            None => {
                timeline.cause == Some(before.cause)
                    && place(&timeline.facts) == place(&before.facts)
            }
        };
        let Some(before) = timeline
            .interrupted
            .as_deref()
            .filter(|before| timeline.began == now && is_same(before))
        else {
            return timeline.backdate(now, since);
        };
        let gap = before.earlier.gap + (now - before.at);
        timeline.earlier = Some(Box::new(BeforeGap { gap, ..before.earlier }));
        (timeline.is_reported, timeline.call) = (before.is_reported, before.in_call.began);
        if before.cause == Cause::Idle && timeline.cause == Some(Cause::Idle) {
            (timeline.since, timeline.ns) = before.stretch;
        }
        self.in_call = before.in_call;
        self.timeline.interrupted = None;
    }
}
