//! A count that rises and falls, integrated over time.

use super::spans::{Span, Spans};
use super::upcoming::Upcoming;
use crate::model::{INSTANT, Instants, Level, Nanos};

#[derive(Default)]
pub struct Gauge {
    value: u32,
    since: Nanos,
    settled: Nanos,
    tallies: Spans<Tally>,
    /// Whether what is summed keeps it above zero.
    summed: Upcoming<bool>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    area: u128,
    busy: Nanos,
    max: u32,
}

impl Gauge {
    #[inline]
    pub fn value(&self) -> u32 {
        self.value
    }

    #[inline]
    pub fn raise(&mut self, now: Nanos) {
        self.advance(now);
        self.value += 1;
        self.tallies.interval.max = self.tallies.interval.max.max(self.value);
    }

    #[inline]
    pub fn lower(&mut self, now: Nanos) {
        self.advance(now);
        self.value = self.value.saturating_sub(1);
    }

    #[inline]
    fn advance(&mut self, now: Nanos) {
        let elapsed = now - self.since;
        self.since = now;
        self.tallies.interval.area += u128::from(elapsed) * u128::from(self.value);
        self.tallies.interval.busy += if self.value > 0 { elapsed } else { 0 };
        while let Some(is_busy) = self.summed.take(now) {
            self.tallies.interval.busy += if is_busy && self.value == 0 { INSTANT } else { 0 };
        }
    }

    /// Counts `time` more at a value of one, in the interval or only in the total.
    pub fn add(&mut self, span: Span, time: Nanos) {
        let Spans { interval, total } = &mut self.tallies;
        (if span == Span::Total { total } else { interval }).area += u128::from(time);
    }

    /// It is above zero at these instants of the `length` that begins now.
    pub fn add_busy(&mut self, now: Nanos, length: Nanos, instants: Instants) {
        self.advance(now);
        self.summed.mark(now, length, instants, |is_busy| *is_busy = true);
    }

    /// Ends the interval, and adds it to the total.
    pub fn settle(&mut self, now: Nanos) {
        self.advance(now);
        let Spans { interval, total } = &mut self.tallies;
        // What was added is a sample, and may have been deeper than what was traced.
        let length = now - std::mem::replace(&mut self.settled, now);
        interval.busy = interval.busy.min(length);
        let mean = interval.area.checked_div(length.into()).unwrap_or(0);
        interval.max = interval.max.max(mean.try_into().unwrap_or(u32::MAX));
        total.area += interval.area;
        total.busy += interval.busy;
        total.max = total.max.max(interval.max);
    }

    pub fn clear(&mut self, span: Span) {
        self.tallies.clear(span);
        self.tallies.interval.max = self.value;
    }

    /// `None` if it was never observed.
    pub fn level(&self, span: Span, observed: Nanos) -> Option<Level> {
        let tally = self.tallies.get(span);
        (observed > 0)
            .then(|| Level { mean: tally.area as f64 / observed as f64, max: Some(tally.max) })
    }

    /// The time for which it was above zero.
    pub fn busy(&self, span: Span) -> Nanos {
        self.tallies.get(span).busy
    }

    pub fn max(&self, span: Span) -> u32 {
        self.tallies.get(span).max
    }
}
