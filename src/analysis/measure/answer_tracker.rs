//! Tracks a server's answers, to tell whether it was silent during a wait.

use crate::model::Nanos;

#[derive(Clone, Copy, Default)]
pub struct AnswerTracker {
    last_answer: Option<Nanos>,
    /// The start and the end of the latest long gap between two answers.
    latest: (Nanos, Nanos),
}

impl AnswerTracker {
    /// A pause between answers is remembered if it is at least `long`.
    #[inline]
    pub fn answered(&mut self, now: Nanos, long: Nanos) {
        let before = self.last_answer.replace(now).unwrap_or(0);
        if now.saturating_sub(before) >= long {
            self.latest = (before, now);
        }
    }

    pub fn has_answered(&self) -> bool {
        self.last_answer.is_some()
    }

    /// Whether one silence covers at least half of the time from `from` to `to`.
    pub fn covers(&self, from: Nanos, to: Nanos) -> bool {
        let overlap =
            |(began, ended): (Nanos, Nanos)| ended.min(to).saturating_sub(began.max(from));
        overlap(self.latest).max(overlap((self.last_answer.unwrap_or(0), to))) >= (to - from) / 2
    }
}
