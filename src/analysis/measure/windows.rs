//! Sums over time: the recent past in windows of 100 ms, and the hour before in wider ones.

use std::collections::VecDeque;

use crate::model::{MILLISECOND, Nanos, SECOND};

pub const WINDOW: Nanos = 100 * MILLISECOND;
/// How far back the windows reach. `WIDE_WINDOWS` is about how many of the wider ones there are.
pub const RETENTION: Nanos = 3600 * SECOND;
const WIDE_WINDOWS: Nanos = 48;

pub trait Sum: Default {
    fn absorb(&mut self, later: Self);
}

/// The sum of what ended between two times.
pub struct Window<T> {
    pub from: Nanos,
    pub to: Nanos,
    pub sum: T,
}

/// In order of time. A window in which nothing ended is left out.
#[derive(Default)]
pub struct Windows<T>(VecDeque<Window<T>>);

impl<T: Sum> Windows<T> {
    #[inline]
    pub fn is_current(&self, now: Nanos) -> bool {
        self.0.back().is_some_and(|last| now < last.to)
    }

    #[inline]
    pub fn at(&mut self, now: Nanos) -> &mut T {
        if !self.is_current(now) {
            let from = now - now % WINDOW;
            self.0.push_back(Window { from, to: from + WINDOW, sum: T::default() });
        }
        let last = self.0.len() - 1;
        &mut self.0[last].sum
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Window<T>> + Clone {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Merges the windows that ended before this time, and drops the oldest.
    pub fn coarsen(&mut self, before: Nanos) {
        while self.0.pop_front_if(|first| first.to + RETENTION < before).is_some() {}
        let width =
            self.0.front().map_or(0, |first| before.saturating_sub(first.from)) / WIDE_WINDOWS;
        for window in std::mem::take(&mut self.0) {
            match self.0.back_mut() {
                Some(last) if window.to <= before && window.to - last.from <= width => {
                    last.to = window.to;
                    last.sum.absorb(window.sum);
                }
                _ => self.0.push_back(window),
            }
        }
    }
}

/// The count and the times of some waits or replies.
#[derive(Clone, Copy, Default)]
pub struct Timings {
    pub count: u64,
    pub time: Nanos,
    pub longest: Nanos,
    /// How many were slow.
    pub slow: u64,
}

impl Sum for Timings {
    #[inline]
    fn absorb(&mut self, later: Self) {
        self.count = self.count.saturating_add(later.count);
        self.time = self.time.saturating_add(later.time);
        self.longest = self.longest.max(later.longest);
        self.slow = self.slow.saturating_add(later.slow);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_leaves_few_windows_which_hold_all_of_the_last_hour() {
        let mut windows = Windows::<Timings>::default();
        for now in (0..24 * 3600 * SECOND).step_by(SECOND as usize) {
            windows.at(now).count += 1;
            if now % (10 * SECOND) == 0 {
                windows.coarsen(now);
            }
        }
        assert!(windows.iter().count() <= 110, "{}", windows.iter().count());
        assert!((3600..3700).contains(&windows.iter().map(|window| window.sum.count).sum::<u64>()));
    }
}
