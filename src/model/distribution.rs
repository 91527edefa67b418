//! How some durations are spread: their percentiles and their bins.

use serde::Serialize;

use super::Nanos;

/// At least one duration. `mean` and `max` are exact; percentiles are within 1%, or 3% where the
/// kernel has summed the requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Distribution {
    pub mean: Nanos,
    pub p50: Nanos,
    pub p90: Nanos,
    pub p99: Nanos,
    pub p999: Nanos,
    pub max: Nanos,
    #[serde(skip)]
    pub count: u64,
    #[serde(skip)]
    pub sum: Nanos,
    /// The occupied bins, each under 1% wide, in rising order. No bin spans a power of two.
    /// Only replies and requests have them; in total latency no bin spans the slow threshold.
    #[serde(skip)]
    pub bins: Vec<Bin>,
}

/// The durations above the previous bin and up to `le_ns`. Counts are not cumulative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bin {
    pub le_ns: Nanos,
    pub count: u64,
}

impl Distribution {
    /// `None` if the bins are empty.
    pub fn of(bins: Vec<Bin>, sum: Nanos, max: Nanos) -> Option<Self> {
        let count: u64 = bins.iter().map(|bin| bin.count).sum();
        let percentile = |per_mille: u64| {
            let (rank, mut seen) = ((count * per_mille).div_ceil(1000), 0);
            let reached = bins.iter().find(|bin| {
                seen += bin.count;
                seen >= rank
            });
            reached.map_or(max, |bin| bin.le_ns.min(max))
        };
        Some(Self {
            mean: sum.checked_div(count)?,
            p50: percentile(500),
            p90: percentile(900),
            p99: percentile(990),
            p999: percentile(999),
            max,
            count,
            sum,
            bins,
        })
    }
}

/// Gathers bins into buckets that end at powers of two.
pub fn powers_of_two(bins: &[Bin]) -> Vec<Bin> {
    let mut buckets: Vec<Bin> = Vec::new();
    for bin in bins {
        let le_ns = (bin.le_ns + 1).next_power_of_two();
        match buckets.last_mut() {
            Some(last) if last.le_ns == le_ns => last.count += bin.count,
            _ => buckets.push(Bin { le_ns, count: bin.count }),
        }
    }
    buckets
}
