//! A histogram of durations that is small when stored: 16 bins to each doubling, so within 7%.

use serde::{Deserialize, Serialize};

use crate::model::{Bin, Distribution, Nanos};

const BITS: u32 = 4;
const LAST_BIN: usize = bin(1 << 48);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompactHistogram {
    /// The number of the bin that `counts` begins with.
    first: u16,
    counts: Vec<u64>,
    pub sum: Nanos,
    pub max: Nanos,
}

const fn bin(duration: Nanos) -> usize {
    let shift = (duration | 1).ilog2().saturating_sub(BITS);
    ((shift as usize) << BITS) + (duration >> shift) as usize
}

/// The shortest duration in a bin.
fn lower_end(bin: usize) -> Nanos {
    let shift = (bin >> BITS).saturating_sub(1);
    ((bin - (shift << BITS)) as Nanos) << shift
}

impl CompactHistogram {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Adds `counts`, which are pairs of an approximate duration and a count. `sum` and `max` are
    /// exact.
    pub fn record(&mut self, counts: impl Iterator<Item = (Nanos, u64)>, sum: Nanos, max: Nanos) {
        for (duration, count) in counts.filter(|&(_, count)| count > 0) {
            let bin = bin(duration).min(LAST_BIN);
            let first = if self.is_empty() { bin } else { self.first.into() };
            self.counts.splice(..0, std::iter::repeat_n(0, first.saturating_sub(bin)));
            self.first = first.min(bin) as u16;
            let place = bin - usize::from(self.first);
            self.counts.resize(self.counts.len().max(place + 1), 0);
            self.counts[place] = self.counts[place].saturating_add(count);
        }
        self.sum = self.sum.saturating_add(sum);
        self.max = self.max.max(max);
    }

    pub fn of(distribution: Option<&Distribution>) -> Self {
        let mut histogram = Self::default();
        if let Some(Distribution { bins, sum, max, .. }) = distribution {
            histogram.record(bins.iter().map(|bin| (bin.le_ns, bin.count)), *sum, *max);
        }
        histogram
    }

    pub fn add(&mut self, other: &Self) {
        self.record(other.lower_ends(), other.sum, other.max);
    }

    fn used(&self) -> impl Iterator<Item = (usize, u64)> {
        let all = (usize::from(self.first)..=LAST_BIN).zip(self.counts.iter().copied());
        all.filter(|&(_, count)| count > 0)
    }

    /// The shortest duration of each bin that is used, with its count.
    pub fn lower_ends(&self) -> impl Iterator<Item = (Nanos, u64)> {
        self.used().map(|(bin, count)| (lower_end(bin), count))
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let bins = self.used().map(|(bin, count)| Bin { le_ns: lower_end(bin + 1) - 1, count });
        Distribution::of(bins.collect(), self.sum, self.max)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(200))]

        #[test]
        fn a_median_of_added_histograms_is_at_most_a_sixteenth_high(
            durations in prop::collection::vec((0..40_u32, 0..1000_u64), 1..40),
        ) {
            let mut durations = Vec::from_iter(durations.iter().map(|(shift, base)| base << shift >> 2));
            let mut all = CompactHistogram::default();
            for &duration in &durations {
                let mut one = CompactHistogram::default();
                one.record([(duration, 1)].into_iter(), duration, duration);
                all.add(&one);
            }
            durations.sort_unstable();
            let (found, median) = (all.distribution().unwrap(), durations[(durations.len() - 1) / 2]);
            prop_assert!((median..=median + median / 16).contains(&found.p50));
            prop_assert_eq!((found.count, found.sum), (durations.len() as u64, durations.iter().sum()));
        }
    }
}
