//! Handles the events that concern only threads' timelines, and finds the episodes that are still
//! going on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::lock_handoffs::LockWait;
use super::sleep_evidence::Waker;
use super::thread_account::ThreadAccount;
use super::thread_history::PackedId;
use super::threads::Threads;
use super::timeline::Episode;
use crate::model::{AwaitedSetId, CallKind, Cause, Hold, Nanos, Thread, ThreadId};
use crate::track::Tracked;

impl Threads {
    pub(super) fn hold(&mut self, now: Nanos, id: ThreadId, hold: Option<Hold>) {
        if let Some((state, _)) = self.states.hold(id, hold) {
            state.update_timeline(now, &self.processes, &mut self.shared);
            let is_throttled =
                state.thread.kernel && hold.is_some_and(|hold| hold.cause == Cause::IoLimit);
            self.shared
                .throttled
                .extend(state.disk.filter(|_| is_throttled).map(|disk| (disk, id)));
        }
    }

    pub(super) fn backdate(&mut self, now: Nanos, id: ThreadId, since: Option<Nanos>) {
        if let Some(state) = self.states.get_mut(id) {
            state.backdate(now, since);
        }
    }

    /// From now on, the thread's wait is for `awaited`.
    pub(super) fn set_awaited(&mut self, now: Nanos, id: ThreadId, awaited: AwaitedSetId) {
        if let Some(state) = self.states.get_mut(id) {
            state.count_waits(now, &self.processes);
            state.timeline.facts.awaited = awaited;
        }
    }

    /// Notes who is waking a thread. Returns whether the waker's history was too short or too
    /// coarse to judge the sleep fully.
    #[inline]
    pub(super) fn woken(&mut self, now: Nanos, id: ThreadId, waker: Waker) -> bool {
        let Some(last_lock_wait) =
            self.states.get(waker.thread).map(|state| state.timeline.last_lock_wait)
        else {
            return false;
        };
        let Some(sleeper) = self.states.get_mut(id).filter(|state| state.timeline.is_asleep())
        else {
            return false;
        };
        if let Some(lock_id) = sleeper.timeline.present(now).and_then(|sleep| sleep.lock_id()) {
            let before =
                last_lock_wait.filter(|(lock, _)| *lock == lock_id).map(|(_, number)| number);
            let wait = LockWait { thread: id, during: (sleeper.timeline.since, now), before };
            sleeper.timeline.last_lock_wait = Some((lock_id, self.shared.lock_handoffs.add(wait)));
        }
        sleeper.timeline.waker.replace(waker.thread).is_none()
            && self.end_slice(now, id, Some(waker))
    }

    /// Adds the episodes that have lasted for `limit` to the ended episodes, each once. Returns the
    /// earliest time at which another may have lasted that long.
    pub(super) fn find_ongoing(&mut self, now: Nanos, limit: Nanos) -> Nanos {
        let mut next = now.saturating_add(limit);
        for state in self.states.iter_mut().filter(|state| state.selected) {
            match state.timeline.report_due_at(limit) {
                Some(due) if due < now => {
                    state.timeline.is_reported = true;
                    self.shared.ended.extend(state.ongoing(now, &self.processes));
                }
                Some(due) => next = next.min(due),
                None => {}
            }
        }
        self.shared.ended.sort_by_key(|episode| (episode.began, episode.thread));
        next
    }

    /// The episodes that have lasted for `limit`, whether they have been reported or not.
    pub fn unfinished(&mut self, now: Nanos, limit: Nanos) -> Vec<Episode> {
        let mut all = self.lasting();
        all.retain(|episode| episode.ended - episode.began >= limit);
        all.extend(self.known_waits(now, limit));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }

    /// For each selected process that sends no replies, its longest sleep that may have been a wait
    /// for another thread, if that lasted for `slow`. The longest comes first.
    pub fn long_sleeps(
        &self,
        (from, to): (Nanos, Nanos),
        slow: Nanos,
    ) -> Vec<(Nanos, &Thread, CallKind)> {
        let mut longest = BTreeMap::new();
        let is_unjudged = |state: &&Tracked<ThreadAccount>| {
            state.selected
                && !state.thread.kernel
                && !state.thread.own
                && !self.processes.server(state.process).has_replied
        };
        for state in self.states.iter().filter(is_unjudged) {
            for (sleep, _) in state.timeline.between(from, to) {
                let is_long =
                    sleep.cause == Cause::Idle && sleep.ns >= slow && !sleep.is_many_short;
                // Outside a futex or a semaphore, a sleep that no thread ended was a wait for
                // input, and so idle.
                let may_be_wait = |call: &CallKind| {
                    call.can_await_thread()
                        && (matches!(call, CallKind::Futex | CallKind::Semop)
                            || sleep.facts.by != PackedId::default())
                };
                if let Some(call) = sleep.facts.call.filter(|call| is_long && may_be_wait(call)) {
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
        let followed = self.states.iter_mut().filter(|state| state.selected || state.is_descendant);
        let waiting = followed.filter(|state| state.timeline.has_waited(now, limit));
        let mut all =
            Vec::from_iter(waiting.filter_map(|state| state.ongoing(now, &self.processes)));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }
}
