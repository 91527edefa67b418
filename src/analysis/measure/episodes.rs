//! The events that concern only threads' courses, and the episodes that last.

use super::course::{Episode, HeldUp, Waking};
use super::threads::Threads;
use crate::model::{CallKind, Hold, Nanos, TargetsId, ThreadId};

impl Threads {
    pub(super) fn hold(&mut self, now: Nanos, id: ThreadId, hold: Option<Hold>) {
        if let Some((state, _)) = self.states.hold(id, hold) {
            state.follow(now, &self.processes, &mut self.book);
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

    /// Works out how much of an idle sleep was a wait for its waker. Time from `counted_from` on
    /// counts in the figures. Returns whether the waker's history fell short.
    #[inline(never)]
    pub(super) fn woken(
        &mut self,
        now: Nanos,
        id: ThreadId,
        by: ThreadId,
        counted_from: Nanos,
    ) -> bool {
        let (Some(sleeper), Some(waker)) = (self.states.get(id), self.states.get(by)) else {
            return false;
        };
        if !sleeper.course.is_asleep() {
            return false;
        }
        let site = sleeper.site();
        // What a kernel thread did before was for others.
        let can_wait = site.call.is_some_and(CallKind::can_await_thread) && !waker.thread.kernel;
        let mut waking = Waking { by, held: HeldUp::default(), counted: 0 };
        if let Some(since) = sleeper.course.idle_since().filter(|_| can_wait) {
            let held = waker.course.held_up(since, now);
            // A pool sleeps while its waker is at ease too, or while others of it are given work.
            let last_left = self.book.last_left_crowd(now, sleeper.process, site.object);
            let is_pool = !site.mutex
                && last_left.is_some_and(|left| left > since || held.ns < (now - since) / 10 * 9);
            if !is_pool {
                let from = counted_from.min(now);
                let counted = if since >= from { held } else { waker.course.held_up(from, now) };
                waking = Waking { by, held, counted: counted.ns };
            }
        }
        if let Some(sleeper) = self.states.get_mut(id) {
            sleeper.course.waking = Some(waking);
        }
        waking.held.is_vague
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
        let followed = self.states.iter_mut().filter(|it| it.selected || it.is_offspring);
        let waiting = followed.filter(|it| it.course.has_waited(now, limit));
        let mut all = Vec::from_iter(waiting.filter_map(|it| it.ongoing(now, &self.processes)));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }
}
