//! Cuts a run into spans, the periods over which requests and waits are summed.

use std::ops::Range;

use crate::model::{MILLISECOND, Nanos, SECOND};

/// No span crosses the end of an interval or of the run.
#[derive(Clone, Copy)]
pub struct Spans {
    pub interval: Nanos,
    pub end: Nanos,
    /// The greatest length of a span.
    pub step: Nanos,
}

impl Default for Spans {
    fn default() -> Self {
        Self::new(SECOND, Nanos::MAX, false)
    }
}

impl Spans {
    /// Spans are short because a replay may use shorter intervals, but a `light` run has no
    /// recording.
    pub fn new(interval: Nanos, end: Nanos, light: bool) -> Self {
        Self { interval, end, step: if light { SECOND } else { 100 * MILLISECOND } }
    }

    /// The span that contains an offset. This must agree with `span_end` in bpf/trace_budget.h.
    pub fn around(self, at: Nanos) -> Range<Nanos> {
        if at >= self.end {
            return self.end..Nanos::MAX;
        }
        let [short, long] = [self.step, self.interval]
            .map(|step: Nanos| at - at % step..(at - at % step).saturating_add(step));
        short.start.max(long.start)..short.end.min(long.end).min(self.end)
    }
}
