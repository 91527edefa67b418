//! A running latency histogram in both of Prometheus's forms: fixed buckets, and native ones.
//!
//! Each bin from the analysis goes into the bucket that holds the bin's upper end. So no request is
//! counted as faster than it was, and a request within 1% below a bound may be counted above it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use prometheus_client::encoding::{
    MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
};

use crate::model::{Distribution, Nanos};

/// The upper ends of the fixed buckets, in seconds. Dashboards depend on them.
pub const BOUNDS: [f64; 21] = [
    10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 10e-3, 25e-3, 50e-3, 0.1,
    0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];

/// Native bucket `i` ends at 2^(i / 2^SCHEMA) seconds, so each is 9% wider than the last.
const SCHEMA: i32 = 3;
/// Less than a nanosecond. It must be above zero, since that is how Prometheus recognises an empty
/// native histogram.
const ZERO_THRESHOLD: f64 = 1.0 / (1u64 << 30) as f64;

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

#[derive(Clone, Debug, Default)]
pub struct RunningHistogram {
    count: u64,
    /// In seconds: at a depth of 1,000, nanoseconds would overflow within a year.
    sum: f64,
    /// Not cumulative. The last is for everything above the bounds.
    fixed: [u64; BOUNDS.len() + 1],
    zeros: u64,
    native: BTreeMap<i32, u64>,
}

impl AddAssign<&Self> for RunningHistogram {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.zeros += other.zeros;
        self.fixed.iter_mut().zip(other.fixed).for_each(|(count, more)| *count += more);
        other
            .native
            .iter()
            .for_each(|(&index, more)| *self.native.entry(index).or_default() += more);
    }
}

impl RunningHistogram {
    pub fn seconds(&self) -> f64 {
        self.sum
    }

    pub fn add(&mut self, latency: &Distribution) {
        self.sum += seconds(latency.sum);
        for bin in &latency.bins {
            let end = seconds(bin.le_ns.min(latency.max));
            self.count += bin.count;
            self.fixed[BOUNDS.partition_point(|&bound| bound < end)] += bin.count;
            if end <= ZERO_THRESHOLD {
                self.zeros += bin.count;
            } else {
                let index = (end.log2() * f64::from(1 << SCHEMA)).ceil() as i32;
                *self.native.entry(index).or_default() += bin.count;
            }
        }
    }

    pub fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let fixed: Vec<_> = BOUNDS.into_iter().chain([f64::INFINITY]).zip(self.fixed).collect();
        // A span is a gap and a run of buckets; each count is relative to the one before.
        let mut spans: Vec<(i32, u32)> = Vec::new();
        let mut deltas = Vec::with_capacity(self.native.len());
        let (mut next, mut previous) = (0, 0);
        for (&index, &count) in &self.native {
            match spans.last_mut() {
                Some((_, length)) if index == next => *length += 1,
                _ => spans.push((index - next, 1)),
            }
            deltas.push(count as i64 - previous);
            (next, previous) = (index + 1, count as i64);
        }
        let native = NativeHistogram {
            schema: SCHEMA,
            zero_threshold: ZERO_THRESHOLD,
            zero_count: self.zeros,
            negative: NativeHistogramBuckets { spans: &[], deltas: &[] },
            positive: NativeHistogramBuckets { spans: &spans, deltas: &deltas },
            created: None,
        };
        encoder
            .encode_histogram_with_native::<NoLabelSet>(self.sum, self.count, &fixed, None, native)
    }
}
