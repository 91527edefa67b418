//! The times at which the wall clock was set during a run, or the machine was suspended. Offsets
//! are on the monotonic clock, which takes no notice of either.

use std::sync::{Arc, PoisonError, RwLock};

use super::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockStep {
    /// The step applies to the offsets after this one.
    pub at: Nanos,
    /// How far the wall clock is then ahead of where the run's start would put it.
    pub ahead_ns: i64,
}

/// The steps in order of time. Clones share the list, so that a live run's outputs see each step
/// that the run adds.
#[derive(Clone, Debug, Default)]
pub struct ClockSteps(Arc<RwLock<Vec<ClockStep>>>);

impl ClockSteps {
    pub fn push(&self, step: ClockStep) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).push(step);
    }

    pub fn all(&self) -> Vec<ClockStep> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The latest step before an offset.
    pub fn before(&self, offset: impl Into<i128>) -> Option<ClockStep> {
        let (steps, offset) =
            (self.0.read().unwrap_or_else(PoisonError::into_inner), offset.into());
        steps[..steps.partition_point(|step| i128::from(step.at) < offset)].last().copied()
    }

    pub fn ahead_ns(&self, offset: impl Into<i128>) -> i64 {
        self.before(offset).map_or(0, |step| step.ahead_ns)
    }
}

impl PartialEq for ClockSteps {
    fn eq(&self, other: &Self) -> bool {
        self.all() == other.all()
    }
}
