//! The events that concern only threads' courses, and the episodes that last.

use super::course::Episode;
use super::evidence::Waker;
use super::threads::Threads;
use crate::model::{Hold, Nanos, TargetsId, ThreadId};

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

    /// Returns whether the waker's history fell short.
    #[inline]
    pub(super) fn woken(&mut self, now: Nanos, id: ThreadId, waker: Waker) -> bool {
        if self.states.get(waker.thread).is_none() {
            return false;
        }
        let Some(sleeper) = self.states.get_mut(id).filter(|it| it.course.is_asleep()) else {
            return false;
        };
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

    /// The same without plain sleeps, whose cause can still change.
    pub(super) fn known_waits(&mut self, now: Nanos, limit: Nanos) -> Vec<Episode> {
        let followed = self.states.iter_mut().filter(|it| it.selected || it.is_offspring);
        let waiting = followed.filter(|it| it.course.has_waited(now, limit));
        let mut all = Vec::from_iter(waiting.filter_map(|it| it.ongoing(now, &self.processes)));
        all.sort_by_key(|episode| (episode.began, episode.thread));
        all
    }
}
