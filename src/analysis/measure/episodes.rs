//! The events that concern only threads' courses, and the episodes that last.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::course::Episode;
use super::evidence::Waker;
use super::history::Packed;
use super::queues::Turn;
use super::thread::Account;
use super::threads::Threads;
use crate::model::{CallKind, Cause, Hold, Nanos, TargetsId, Thread, ThreadId};
use crate::track::Tracked;

impl Threads {
    pub(super) fn hold(&mut self, now: Nanos, id: ThreadId, hold: Option<Hold>) {
        if let Some((state, _)) = self.states.hold(id, hold) {
            state.follow(now, &self.processes, &mut self.book);
            let is_throttled =
                state.thread.kernel && hold.is_some_and(|it| it.cause == Cause::IoLimit);
            self.book.throttled.extend(state.disk.filter(|_| is_throttled).map(|disk| (disk, id)));
        }
    }

    pub(super) fn backdate(&mut self, now: Nanos, id: ThreadId, since: Option<Nanos>) {
        if let Some(state) = self.states.get_mut(id) {
            state.backdate(now, since);
        }
    }

    /// From now on, its wait is for these.
    pub(super) fn set_targets(&mut self, now: Nanos, id: ThreadId, targets: TargetsId) {
        if let Some(state) = self.states.get_mut(id) {
            state.count_waits(now, &self.processes);
            state.course.facts.targets = targets;
        }
    }

    /// Returns whether the waker's history fell short.
    #[inline]
    pub(super) fn woken(&mut self, now: Nanos, id: ThreadId, waker: Waker) -> bool {
        let Some(ticket) = self.states.get(waker.thread).map(|it| it.course.ticket) else {
            return false;
        };
        let Some(sleeper) = self.states.get_mut(id).filter(|it| it.course.is_asleep()) else {
            return false;
        };
        if let Some(queue) = sleeper.course.present(now).and_then(|sleep| sleep.queue()) {
            let before = ticket.filter(|(its, _)| *its == queue).map(|(_, number)| number);
            let turn = Turn { thread: id, during: (sleeper.course.since, now), before };
            sleeper.course.ticket = Some((queue, self.book.turns.add(turn)));
        }
        sleeper.course.waker.replace(waker.thread).is_none() && self.end_slice(now, id, Some(waker))
    }

    /// Adds to the book's episodes those that have lasted for `limit`, each once. Returns when the
    /// next may have.
    pub(super) fn find_ongoing(&mut self, now: Nanos, limit: Nanos) -> Nanos {
        let mut next = now.saturating_add(limit);
        for state in self.states.iter_mut().filter(|state| state.selected) {
            match state.course.due(limit) {
                Some(due) if due < now => {
                    state.course.is_reported = true;
                    self.book.ended.extend(state.ongoing(now, &self.processes));
                }
                Some(due) => next = next.min(due),
                None => {}
            }
        }
        self.book.ended.sort_by_key(|episode| (episode.began, episode.thread));
        next
    }

    /// The episodes that have lasted for `limit`, whether they have been told or not.
    pub fn unfinished(&mut self, now: Nanos, limit: Nanos) -> Vec<Episode> {
        let mut all = self.lasting();
        all.retain(|episode| episode.ended - episode.began >= limit);
        all.extend(self.known_waits(now, limit));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }

    /// Of each selected process that sends no replies, the longest sleep that may have been a wait
    /// for another thread, if that was `slow`; the longest first.
    pub fn long_sleeps(
        &self,
        (from, to): (Nanos, Nanos),
        slow: Nanos,
    ) -> Vec<(Nanos, &Thread, CallKind)> {
        let mut longest = BTreeMap::new();
        let is_unjudged = |state: &&Tracked<Account>| {
            state.selected
                && !state.thread.kernel
                && !state.thread.own
                && !self.processes.server(state.process).has_replied
        };
        for state in self.states.iter().filter(is_unjudged) {
            for (sleep, _) in state.course.between(from, to) {
                let is_long = sleep.cause == Cause::Idle && sleep.ns >= slow && !sleep.is_scattered;
                // Input would have ended any other sleep, and been its reason.
                let is_open = |call: &CallKind| {
                    call.can_await_thread()
                        && (matches!(call, CallKind::Futex | CallKind::Semop)
                            || sleep.facts.by != Packed::default())
                };
                if let Some(call) = sleep.facts.call.filter(|call| is_long && is_open(call)) {
                    let known =
                        longest.entry(state.thread.process).or_insert((0, &*state.thread, call));
                    if (sleep.ns, state.id) > (known.0, known.1.id) {
                        *known = (sleep.ns, &state.thread, call);
                    }
                }
            }
        }
        let mut all = Vec::from_iter(longest.into_values());
        all.sort_by_key(|&(ns, ..)| Reverse(ns));
        all
    }

    /// As [`Self::unfinished`], without plain sleeps, whose cause can still change.
    pub(super) fn known_waits(&mut self, now: Nanos, limit: Nanos) -> Vec<Episode> {
        let followed = self.states.iter_mut().filter(|it| it.selected || it.is_offspring);
        let waiting = followed.filter(|it| it.course.has_waited(now, limit));
        let mut all = Vec::from_iter(waiting.filter_map(|it| it.ongoing(now, &self.processes)));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }
}
