//! Histograms of durations: fine ones for devices, sparse ones for replies, and coarse ones where
//! many histograms are needed.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use crate::model::{Bin, Distribution, Nanos, Times};

/// With two significant digits, bins are then under 1% wide from 1 µs up.
const NARROWEST_BIN: Nanos = 8;
/// Longer durations, of three days and more, share the last bin.
const LONGEST: Nanos = 1 << 48;

/// Accurate to 1%. Its memory grows only with the longest duration that it has seen.
#[derive(Clone, Default)]
pub struct FineHistogram {
    histogram: Option<Histogram<u64>>,
    sum: Nanos,
    max: Nanos,
}

impl FineHistogram {
    #[inline]
    fn histogram(&mut self) -> &mut Histogram<u64> {
        self.histogram.get_or_insert_with(Self::narrowest)
    }

    #[cold]
    #[inline(never)]
    fn narrowest() -> Histogram<u64> {
        let mut histogram = Histogram::new_with_bounds(NARROWEST_BIN, 2 * NARROWEST_BIN, 2)
            .expect("the bounds are valid");
        histogram.auto(true);
        histogram
    }

    #[inline]
    pub fn record(&mut self, duration: Nanos) {
        self.histogram().record(duration.min(LONGEST)).expect("the histogram grows to fit");
        self.sum = self.sum.saturating_add(duration);
        self.max = self.max.max(duration);
    }

    pub fn record_all(&mut self, &Times { ref counts, sum, max }: &Times) {
        for &(duration, count) in counts.iter().filter(|&&(_, count)| count > 0) {
            let recorded = self.histogram().record_n(duration.min(LONGEST), count);
            recorded.expect("the histogram grows to fit");
        }
        self.sum = self.sum.saturating_add(sum);
        self.max = self.max.max(max);
    }

    pub fn add(&mut self, other: &Self) {
        if let Some(histogram) = &other.histogram {
            self.histogram().add(histogram).expect("the histogram grows to fit");
            self.sum = self.sum.saturating_add(other.sum);
            self.max = self.max.max(other.max);
        }
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let bins = self.histogram.as_ref()?.iter_recorded();
        let bins =
            bins.map(|bin| Bin { le_ns: bin.value_iterated_to(), count: bin.count_at_value() });
        Distribution::of(bins.collect(), self.sum, self.max)
    }

    /// The distribution, with the bin that spans `threshold` split so that exactly `slow` durations
    /// lie above the threshold.
    pub fn split_at(&self, threshold: Nanos, slow: u64) -> Option<Distribution> {
        let mut distribution = self.distribution()?;
        let bins = &mut distribution.bins;
        let first = bins.partition_point(|bin| bin.le_ns < threshold);
        let fast = bins[first..].iter().map(|bin| bin.count).sum::<u64>().saturating_sub(slow);
        if fast > 0 {
            bins[first].count -= fast.min(bins[first].count);
            bins.insert(first, Bin { le_ns: threshold.saturating_sub(1), count: fast });
            bins.retain(|bin| bin.count > 0);
        }
        Some(distribution)
    }
}

/// Buckets that end at powers of two.
#[derive(Clone, Default)]
pub struct CoarseHistogram {
    counts: Vec<u64>,
    sum: Nanos,
    max: Nanos,
}

impl CoarseHistogram {
    pub fn record(&mut self, duration: Nanos) {
        let bucket = (Nanos::BITS - duration.min(LONGEST).leading_zeros()) as usize;
        if bucket >= self.counts.len() {
            self.counts.resize(bucket + 1, 0);
        }
        self.counts[bucket] += 1;
        self.sum = self.sum.saturating_add(duration);
        self.max = self.max.max(duration);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        self.counts.iter_mut().zip(&other.counts).for_each(|(mine, theirs)| *mine += theirs);
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
    }

    pub fn sum(&self) -> Nanos {
        self.sum
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let bins = self.counts.iter().zip(0..).filter(|(count, _)| **count > 0);
        let bins = bins.map(|(&count, bits)| Bin { le_ns: (1 << bits) - 1, count }).collect();
        let distribution = Distribution::of(bins, self.sum, self.max)?;
        Some(Distribution { bins: Vec::new(), ..distribution })
    }
}

/// Accurate to 2%. It takes memory only for the bins that it uses.
#[derive(Clone, Default)]
pub struct SparseHistogram {
    /// Counts, keyed by the upper end of each bin. There are 64 bins to each doubling.
    counts: BTreeMap<Nanos, u64>,
    sum: Nanos,
    max: Nanos,
}

impl SparseHistogram {
    /// Adds pairs of an approximate duration and a count, with the true sum and maximum of the
    /// durations.
    pub fn record_all(&mut self, durations: &[(Nanos, u64)], sum: Nanos, max: Nanos) {
        for &(duration, count) in durations.iter().filter(|(_, count)| *count > 0) {
            let width = 1 << duration.max(1).ilog2().saturating_sub(6);
            *self.counts.entry(duration | (width - 1)).or_default() += count;
        }
        self.sum = self.sum.saturating_add(sum);
        self.max = self.max.max(max);
    }

    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(&end, count)| *self.counts.entry(end).or_default() += count);
        self.record_all(&[], other.sum, other.max);
    }

    pub fn distribution(&self) -> Option<Distribution> {
        Distribution::of(
            self.counts.iter().map(|(&le_ns, &count)| Bin { le_ns, count }).collect(),
            self.sum,
            self.max,
        )
    }
}
