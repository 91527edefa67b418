//! Figures are kept for two spans: the current interval, and the whole run.

/// A figure kept for the current interval and for the whole run.
#[derive(Default)]
pub struct IntervalAndTotal<T> {
    pub interval: T,
    pub total: T,
}

impl<T> IntervalAndTotal<T> {
    pub fn both(&mut self) -> [&mut T; 2] {
        [&mut self.interval, &mut self.total]
    }

    pub fn get(&self, span: Span) -> &T {
        match span {
            Span::Interval => &self.interval,
            Span::Total => &self.total,
        }
    }
}

impl<T: Default> IntervalAndTotal<T> {
    pub fn clear(&mut self, span: Span) {
        self.interval = T::default();
        if span == Span::Total {
            self.total = T::default();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Span {
    Interval,
    Total,
}
