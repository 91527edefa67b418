//! A count that rises and falls, integrated over time.

use super::future_samples::FutureSamples;
use super::interval_and_total::{IntervalAndTotal, Span};
use crate::model::{INSTANT, InstantBitmap, Level, Nanos};

#[derive(Default)]
pub struct Gauge {
    value: u32,
    since: Nanos,
    interval_start: Nanos,
    integrals: IntervalAndTotal<Integral>,
    /// For each coming sampling instant, whether summed activity keeps the count above zero.
    summed: FutureSamples<bool>,
}

#[derive(Clone, Copy, Default)]
struct Integral {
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
        self.integrals.interval.max = self.integrals.interval.max.max(self.value);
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
        self.integrals.interval.area += u128::from(elapsed) * u128::from(self.value);
        self.integrals.interval.busy += if self.value > 0 { elapsed } else { 0 };
        while let Some(is_busy) = self.summed.take(now) {
            self.integrals.interval.busy += if is_busy && self.value == 0 { INSTANT } else { 0 };
        }
    }

    /// Adds `time` at a value of one to the integral: to the interval's, or with `Span::Total` only
    /// to the total's.
    pub fn add(&mut self, span: Span, time: Nanos) {
        let IntervalAndTotal { interval, total } = &mut self.integrals;
        (if span == Span::Total { total } else { interval }).area += u128::from(time);
    }

    /// Notes that summed activity keeps the count above zero at these instants of the `length` that
    /// begins now.
    pub fn add_busy(&mut self, now: Nanos, length: Nanos, instants: InstantBitmap) {
        self.advance(now);
        self.summed.mark(now, length, instants, |is_busy| *is_busy = true);
    }

    /// Ends the interval, and adds it to the total.
    pub fn end_interval(&mut self, now: Nanos) {
        self.advance(now);
        let IntervalAndTotal { interval, total } = &mut self.integrals;
        // Summed busy time is a sample, so it can exceed the interval. Summed activity may also
        // have been deeper than any that was traced.
        let length = now - std::mem::replace(&mut self.interval_start, now);
        interval.busy = interval.busy.min(length);
        let mean = interval.area.checked_div(length.into()).unwrap_or(0);
        interval.max = interval.max.max(mean.try_into().unwrap_or(u32::MAX));
        total.area += interval.area;
        total.busy += interval.busy;
        total.max = total.max.max(interval.max);
    }

    pub fn clear(&mut self, span: Span) {
        self.integrals.clear(span);
        self.integrals.interval.max = self.value;
    }

    /// `None` if it was never observed.
    pub fn level(&self, span: Span, observed: Nanos) -> Option<Level> {
        let integral = self.integrals.get(span);
        (observed > 0).then(|| Level {
            mean: integral.area as f64 / observed as f64,
            max: Some(integral.max),
        })
    }

    /// The time for which it was above zero.
    pub fn busy(&self, span: Span) -> Nanos {
        self.integrals.get(span).busy
    }

    pub fn max(&self, span: Span) -> u32 {
        self.integrals.get(span).max
    }
}
