//! Fetches what the programs have summed, and places it in time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::decode::Spans;
use super::notices::Notice;
use super::programs::Programs;
use super::wire::{limit, to_op, totals, totals_key};
use crate::model::{DeviceId, Nanos, SECOND, Sums};

/// A span's totals are kept this long after its end, for a program that was preempted.
const GRACE: Nanos = SECOND;

#[derive(Default)]
pub struct Totals {
    /// What has been fetched of each key.
    fetched: FxHashMap<(u64, [u32; 3], [u8; 2], u16), totals>,
    /// The records that had been dropped at the last two looks. A drop is counted before its
    /// request joins the totals, so those are read once more afterwards.
    dropped: [u64; 2],
    /// The offset of the last look.
    looked: Nanos,
}

impl Totals {
    /// Whether a ring has been full of late, given how many records have been dropped by `now`.
    pub fn has_overflow(&mut self, dropped: u64, now: Nanos) -> bool {
        let changed = self.dropped[0] != dropped;
        self.dropped = [self.dropped[1], dropped];
        if !changed {
            self.looked = now;
        }
        changed
    }

    /// Whether a span has ended since the last look.
    pub fn has_ended_span(&self, spans: Spans, now: Nanos) -> bool {
        now >= spans.around(self.looked).end
    }

    /// The gains since the last look, each with the offset that it belongs at, in that order.
    pub fn fetch(
        &mut self,
        programs: &Programs,
        spans: Spans,
        slow: Nanos,
        now: impl Fn() -> Nanos,
        has_gone: impl Fn(u32) -> bool,
    ) -> Vec<(Nanos, Notice)> {
        let began = now();
        let looked = std::mem::replace(&mut self.looked, began);
        let all = Vec::from_iter(programs.totals());
        let (now, mut gains) = (now(), BTreeMap::new());
        for (key, sums) in all {
            let id = (key.until, [key.disk, key.cgroup, key.cpu], [key.op, key.octave], key.slow);
            let known = self.fetched.insert(id, sums).unwrap_or_default();
            let figures = |it: &totals| (it.bins, it.bytes, it.time, it.device_time, it.errors);
            let is_unchanged = figures(&sums) == figures(&known);
            // Those without a span last as long as their disk.
            let is_over = match key.until {
                0 => is_unchanged && has_gone(key.disk),
                until => until < began.saturating_sub(GRACE),
            };
            if is_over && programs.remove_totals(&key) {
                self.fetched.remove(&id);
            }
            if is_unchanged {
                continue;
            }
            let (since, at) = match key.until {
                0 => (looked.min(spans.end), now.min(spans.end)),
                Nanos::MAX => (spans.end, now.max(spans.end.saturating_add(1))),
                until => (spans.around(until - 1).start, now.min(until)),
            };
            let gain = gains.entry((at, since, key.disk, key.op, sums.cgroup));
            let gain = gain.or_insert_with(|| Sums::new(DeviceId(0), to_op(key.op), since));
            add_gain(gain, &key, [&known, &sums], slow);
        }
        let notice = |((at, _, disk, _, cgroup), mut sums): (_, Sums)| {
            let same = sums.latencies.chunk_by(|a, b| a.0 == b.0);
            sums.latencies = same.map(|it| (it[0].0, it.iter().map(|it| it.1).sum())).collect();
            (at, Notice::Sums { disk, cgroup, sums: Box::new(sums) })
        };
        gains.values_mut().for_each(|sums| sums.latencies.sort_unstable());
        gains.into_iter().map(notice).collect()
    }
}

/// Each bin stands for its middle, or for the nearest latency that is as slow as its requests were.
fn add_gain(gain: &mut Sums, key: &totals_key, [known, sums]: [&totals; 2], slow: Nanos) {
    gain.bytes += sums.bytes - known.bytes;
    gain.errors += u64::from(sums.errors.wrapping_sub(known.errors));
    gain.time += sums.time - known.time;
    gain.device_time += sums.device_time - known.device_time;
    let bits = limit::BIN_BITS.0;
    for ((&after, &before), bin) in sums.bins.iter().zip(&known.bins).zip(1_u64 << bits..) {
        let count = u64::from(after.wrapping_sub(before));
        if key.octave == 0 {
            gain.untimed += count;
        } else if count > 0 {
            let [low, high] = [bin, bin + 1].map(|edge| edge << key.octave >> bits);
            let max = sums.max.clamp(low, high);
            let middle = low.midpoint(high).min(max);
            let latency =
                if key.slow == 0 { middle.min(slow.saturating_sub(1)) } else { middle.max(slow) };
            gain.latencies.push((latency, count));
            gain.max = gain.max.max(max);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Op;

    proptest! {
        #![proptest_config(crate::model::seeded(500))]

        #[test]
        fn a_bin_is_near_its_requests_and_on_their_side_of_the_threshold(
            octave in 6..40_u32, part in 0.0..1.0, near in 0.97..1.03,
        ) {
            let latency = ((1.0 + part) * 2_f64.powi(octave as i32)) as Nanos;
            let (octave, slow) = (latency.ilog2(), (latency as f64 * near) as Nanos);
            let key = totals_key { octave: octave as u8, slow: (latency >= slow).into(), ..Default::default() };
            // An earlier look saw a longer one, and this bin is about to wrap.
            let mut known = totals { max: (2 << octave) - 1, ..Default::default() };
            let bin = (latency << 5 >> octave) as usize % 32;
            known.bins[bin] = u32::MAX;
            let mut sums = totals { time: 2 * latency, ..known };
            sums.bins[bin] = 1;
            let mut gain = Sums::new(DeviceId(0), Op::Read, 0);
            add_gain(&mut gain, &key, [&known, &sums], slow);
            let [(stated, 2)] = gain.latencies[..] else { panic!("{gain:?}") };
            prop_assert!(stated.abs_diff(latency) <= latency / 60 + 1);
            prop_assert_eq!((stated >= slow, gain.time), (latency >= slow, 2 * latency));
            prop_assert!(gain.max.abs_diff(latency) <= latency / 32 + 1);
        }
    }
}
