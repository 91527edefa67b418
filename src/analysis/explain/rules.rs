//! The comparisons that the verdict rests on, and all their constants.
//!
//! Times count as late if they are twice the usual, and e^12 times likelier with a change than
//! without one. The usual time is that of the stretch, within the last hour, that is surest to be
//! quick; it may come after the trouble. No rule depends on `--interval`, so every output and every
//! replay has the same findings. `wait_parts` applies these rules to waits, `disk_causes` to
//! devices, and `problems` says how much harm makes an incident.

use std::ops::Range;

use crate::analysis::measure::device_load::NANOS_PER_BYTE;
use crate::model::{MILLISECOND, Nanos, SECOND};

/// The effect size: a figure has changed if it is this many times what it was.
pub const CONTRAST: f64 = 2.0;
/// The evidence needed: the natural logarithm of how much likelier the times must be with a change
/// than without one. Times are assumed to scatter as widely as exponential ones, which real ones
/// seldom do.
const EVIDENCE: f64 = 12.0;
/// The ratio to the usual time that the search for late stretches is tuned to find.
const TUNED_RATIO: f64 = 3.0;
/// Fewer requests or waits than this show no pattern.
pub const FEW: u64 = 5;

/// Short waits count as harm if they fill this share of some second, and add up to this share of a
/// second.
pub const NOTABLE: f64 = 0.2;
/// Waits that are known to be longer than usual need fill only this share.
pub const SLIGHT: f64 = 0.05;
/// Nothing shorter is an incident, unless it is a tenth of the run.
pub const LEAST_HARM: Nanos = 50 * MILLISECOND;
/// An incident closes when nobody has been held up for this long.
pub const CLOSE_AFTER: Nanos = 5 * SECOND;
/// A thread that has run for this long without a sleep is assumed to take all the CPU that it can
/// get.
pub const COMPUTING: Nanos = 200 * MILLISECOND;
/// Requests of this size move data in bulk, and their bytes cost more than their number.
pub const LARGE_REQUEST: u64 = 64 << 10;
/// A read that is quicker than this may have come from a cache, since no spinning disk is this
/// quick.
pub const CACHE_HIT: Nanos = 2 * MILLISECOND;
/// A request's time varies by this many nanoseconds with the state of the CPUs alone: how deeply
/// they sleep, how fast they run, and what their caches hold.
pub const NOISE: f64 = 50_000.0;

/// The longest that a healthy disk of any kind takes for a request of this size, when it has no
/// other request: a seek, a turn of the platter, and 50 MB a second.
pub fn slowest_healthy(bytes: u64) -> Nanos {
    20 * MILLISECOND + bytes * 20
}

/// The longest that this many requests and bytes keep even a poor disk busy.
pub fn most_time_for(count: u64, bytes: u64) -> Nanos {
    count * slowest_healthy(0) * CONTRAST as u64 + bytes * NANOS_PER_BYTE
}

pub fn share(part: u64, whole: u64) -> f64 {
    (part as f64 / whole.max(1) as f64).min(1.0)
}

pub fn is_most(part: u64, whole: u64) -> bool {
    part > 0 && part >= whole / 2
}

pub fn is_notable(part: u64, whole: u64) -> bool {
    share(part, whole) >= NOTABLE
}

pub fn exceeds(amount: f64, usual: f64) -> bool {
    amount > 0.0 && amount >= CONTRAST * usual
}

/// Whether something that happened `count` times out of `all` is the normal state: it is frequent,
/// and has never stopped for long.
pub fn is_recurring(count: u64, all: u64, longest_run: u64) -> bool {
    count > 2 && share(count, all) >= 2.0 * SLIGHT && is_unbroken(count, all, longest_run)
}

/// Whether chance explains the `longest_run` of trials without an event that happened `count` times
/// out of `all`.
pub fn is_unbroken(count: u64, all: u64, longest_run: u64) -> bool {
    (1.0 - share(count, all)).powf(longest_run as f64) > (-EVIDENCE / 2.0).exp()
}

/// Whether one time is too long to be chance, among times with that mean.
pub fn stands_out(time: Nanos, mean: Nanos) -> bool {
    time as f64 >= EVIDENCE * mean as f64
}

/// Some requests, waits or replies: their number, their total time, and the time that a baseline
/// predicts for them.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub count: f64,
    pub time: f64,
    pub expected: f64,
}

impl Sample {
    pub fn sum(samples: impl IntoIterator<Item = Self>) -> Self {
        samples.into_iter().fold(Self::default(), |sum, next| Self {
            count: sum.count + next.count,
            time: sum.time + next.time,
            expected: sum.expected + next.expected,
        })
    }

    pub fn ratio(self) -> f64 {
        if self.expected > 0.0 { self.time / self.expected } else { 1.0 }
    }

    /// The part of the time that is beyond what was expected.
    pub fn excess(self) -> f64 {
        (1.0 - 1.0 / self.ratio()).max(0.0)
    }

    /// Whether these took significantly longer than expected. `known` is the size of the sample
    /// that the expectation comes from.
    pub fn is_late(self, known: f64) -> bool {
        let (count, ratio) = (self.count, self.ratio());
        let pooled = (known + count * ratio) / (known + count);
        ratio >= CONTRAST && known * pooled.ln() + count * (pooled / ratio).ln() >= EVIDENCE
    }
}

/// The stretch that is most surely quick: its ratio to the expected time, raised by what chance
/// could hide, is the lowest. It has at least `shortest` samples.
pub fn quickest_stretch(samples: &[Sample], shortest: usize) -> Range<usize> {
    let mut sums = vec![Sample::default()];
    samples.iter().for_each(|&next| sums.push(Sample::sum([sums[sums.len() - 1], next])));
    let bound = |range: &Range<usize>| {
        let (first, last) = (sums[range.start], sums[range.end]);
        let (time, expected) = (last.time - first.time, last.expected - first.expected);
        let count = last.count - first.count;
        Sample { count, time, expected }.ratio() * (3.0 * EVIDENCE / count).sqrt().exp()
    };
    let lengths = std::iter::successors(Some(shortest.max(1)), |length| Some(length * 2));
    let lengths = lengths.take_while(|&length| length < samples.len()).chain([samples.len()]);
    let ranges = lengths
        .flat_map(|length| (0..=samples.len() - length).map(move |start| start..start + length));
    let bounds = ranges.map(|range| (bound(&range), range));
    bounds.min_by(|one, other| one.0.total_cmp(&other.0)).map_or(0..0, |(_, range)| range)
}

/// The stretches that took longer than expected, found by a cumulative sum (CUSUM) of each sample's
/// evidence for that.
pub fn late_stretches(samples: &[Sample], known: f64) -> Vec<Range<usize>> {
    let (mut found, mut stretch, mut sum, mut peak) = (Vec::new(), 0..0, 0.0, 0.0);
    for (index, sample) in samples.iter().enumerate().filter(|(_, sample)| sample.count > 0.0) {
        if peak == 0.0 {
            stretch = index..index;
        }
        sum += sample.count * (sample.ratio() * (1.0 - 1.0 / TUNED_RATIO) - TUNED_RATIO.ln());
        if sum > peak {
            (peak, stretch.end) = (sum, index + 1);
        } else if sum <= 0.0 || peak - sum >= EVIDENCE {
            found.push(std::mem::take(&mut stretch));
            (sum, peak) = (0.0, 0.0);
        }
    }
    found.push(stretch);
    found.retain(|stretch| Sample::sum(samples[stretch.clone()].iter().copied()).is_late(known));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Windows of ten exponential times each, which are `factor` times as long from 20 to 40.
    fn late(factor: f64, seed: u64) -> Vec<Range<usize>> {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut samples = Vec::from_iter((0..60).map(|window| {
            let time: f64 = (0..10).map(|_| -(1.0 - random.f64()).ln()).sum();
            let time = time * if (20..40).contains(&window) { factor } else { 1.0 };
            Sample { count: 10.0, time, expected: 10.0 }
        }));
        let quickest = Sample::sum(samples[quickest_stretch(&samples, 1)].iter().copied());
        samples.iter_mut().for_each(|sample| sample.expected *= quickest.ratio());
        late_stretches(&samples, quickest.count)
    }

    #[test]
    fn chance_is_no_change_and_a_threefold_one_is_found_where_it_lies() {
        let is_found = |&seed: &u64| matches!(&late(3.0, seed)[..], [found] if found.start.abs_diff(20) <= 4 && found.end.abs_diff(40) <= 4);
        assert!((0..300).all(|seed| late(1.0, seed).is_empty()));
        assert!((0..300).filter(is_found).count() >= 285);
    }
}
