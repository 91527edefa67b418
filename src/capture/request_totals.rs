//! Takes the requests that the programs have summed, and places them in time.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::decode::Spans;
use super::mapped::{self, Mapped, WORD};
use super::wire::{limit, to_op, to_origin, totals, totals_key, totals_part};
use crate::model::{DeviceId, InstantBitmap, MILLISECOND, Nanos, Sums, ThreadRequestSums, Times};

const _: () = assert!(crate::model::INSTANT == 1 << limit::INSTANT_BITS.0);

/// A span's rows are kept this long after its end, for a program that was preempted.
const GRACE: Nanos = 100 * MILLISECOND;
/// Special values of a key's `until`, for rows that have no span.
const WITHIN_RUN: Nanos = Nanos::MAX - 1;
const AFTER_RUN: Nanos = Nanos::MAX;

const ROW_WORDS: usize = size_of::<totals>() / WORD;
const BINS: usize = offset_of!(totals, bins) / WORD;
/// The words that programs add to.
const ADDED: [usize; 4] = [
    offset_of!(totals, bytes) / WORD,
    offset_of!(totals, time) / WORD,
    offset_of!(totals, device_time) / WORD,
    offset_of!(totals, errors) / WORD,
];

/// Sums whose ids the decoder has yet to fill in.
pub struct UndecodedSums {
    pub sums: Sums,
    /// Two disk keys; the second is that of the bio above, or 0.
    pub disk: u32,
    pub via: u32,
    /// With `by_thread` a thread's id, and otherwise a cgroup's.
    pub owner: u32,
    /// With `by_thread`, the file region and the sector of the first request.
    pub file_region: u64,
    pub sector: u64,
}

/// The programs' `totals` map, and how far it has been read.
pub struct TotalsTable {
    rows: Mapped,
    tags: Mapped,
    /// The count of dropped records at the last two checks. A drop is counted before its request is
    /// added to the totals, so the totals are read once more afterwards.
    dropped: [u64; 2],
    /// The offset at which the table was last read.
    last_read: Nanos,
}

impl TotalsTable {
    pub fn new(rows: Mapped, tags: Mapped) -> Self {
        Self { rows, tags, dropped: [0; 2], last_read: 0 }
    }

    /// Whether a ring has been full lately, given how many records have been dropped.
    pub fn has_overflow(&mut self, dropped: u64) -> bool {
        let changed = self.dropped[0] != dropped;
        self.dropped = [self.dropped[1], dropped];
        changed
    }

    /// Moves on to `now` without reading the table, when nothing has been summed.
    pub fn skip_to(&mut self, now: Nanos) {
        self.last_read = now;
    }

    /// Whether a span has ended since the table was last read.
    pub fn has_ended_span(&self, spans: Spans, now: Nanos) -> bool {
        now >= spans.around(self.last_read).end
    }

    /// Takes what has been added since the last read, each with the offset that it belongs at.
    /// Threads' rows are left unless their spans end by the offset `ended`. The run began at
    /// `start`.
    pub fn take(
        &mut self,
        spans: Spans,
        slow: Nanos,
        [start, now, ended]: [Nanos; 3],
        has_gone: impl Fn(u32) -> bool,
    ) -> Vec<(Nanos, UndecodedSums)> {
        let last_read = std::mem::replace(&mut self.last_read, now);
        let mut by_key = BTreeMap::new();
        let rows = self.rows.words().as_chunks::<ROW_WORDS>().0;
        for (tag, words) in self.tags.words().iter().zip(rows) {
            if tag.load(Relaxed) == 0 || words[0].load(Acquire) == 0 {
                continue;
            }
            let key = mapped::copy::<totals_key>(words);
            if key.by_thread != 0 && key.until > ended {
                continue;
            }
            let row = take_row(words);
            let is_empty = row.bins == [0; _] && row.bytes == 0 && row.device_time == 0;
            // Rows without a span last as long as their disk.
            let is_over = match key.until {
                WITHIN_RUN => is_empty && has_gone(key.disk),
                until => until < now.saturating_sub(GRACE),
            };
            if is_over {
                words.iter().for_each(|word| word.store(0, Relaxed));
                tag.store(0, Release);
            }
            if is_empty {
                continue;
            }
            let (since, at) = match key.until {
                WITHIN_RUN => (last_read.min(spans.end), now.min(spans.end)),
                AFTER_RUN => (spans.end, now.max(spans.end.saturating_add(1))),
                until if key.by_thread != 0 => (until, until),
                until => (spans.around(until - 1).start, now.min(until)),
            };
            let totals_key { disk, via, op, by_thread, origin, size, file, .. } = key;
            let owner = if by_thread != 0 { key.owner } else { row.cgroup as u32 };
            let (at, undecoded) = by_key
                .entry((at, since, [disk, via, owner], [op, by_thread, origin, size, file]))
                .or_insert_with(|| {
                    let sums = Sums::new(DeviceId(0), to_op(op), since);
                    (at, UndecodedSums { sums, disk, via, owner, file_region: 0, sector: 0 })
                });
            add_row(undecoded, &row, slow, start);
            if by_thread != 0 {
                *at = undecoded.sums.since;
            }
        }
        by_key.into_values().map(|(at, undecoded)| (at, with_merged_latencies(undecoded))).collect()
    }
}

/// Copies a row, and zeroes the words that the programs add to.
fn take_row(words: &[AtomicU64; ROW_WORDS]) -> totals {
    let take = |index: usize| match words[index].load(Relaxed) {
        sum if sum != 0 && (index >= BINS || ADDED.contains(&index)) => {
            words[index].swap(0, Relaxed)
        }
        other => other,
    };
    mapped::copy(&std::array::from_fn::<_, ROW_WORDS, _>(|index| take(index).into()))
}

/// Adds a row to the sums. A thread's sums run from its first completion to its last.
fn add_row(undecoded: &mut UndecodedSums, row: &totals, slow: Nanos, start: Nanos) {
    let (sums, key) = (&mut undecoded.sums, &row.key);
    if key.by_thread == 0 {
        sums.device_time += row.device_time;
    } else {
        let requests = sums.by_thread.get_or_insert_with(|| {
            let (length, file, via, queue, device, on_device) = Default::default();
            let origin = to_origin(key.origin);
            ThreadRequestSums { length, origin, file, via, queue, device, on_device }
        });
        match totals_part(key.part.into()) {
            totals_part::PART_QUEUE => return add_times(&mut requests.queue, row, slow),
            totals_part::PART_DEVICE => {
                sums.device_time += row.time;
                requests.on_device.add(InstantBitmap(row.instants));
                return add_times(&mut requests.device, row, slow);
            }
            _ => {}
        }
        let [first, last] = [row.first, row.last].map(|time| time.saturating_sub(start));
        let known = (!sums.latency.counts.is_empty()).then_some(sums.since + requests.length);
        if known.is_none() || first < sums.since {
            (sums.since, undecoded.file_region, undecoded.sector) =
                (first, row.file_region, row.sector);
        }
        requests.length = last.max(known.unwrap_or(0)).saturating_sub(sums.since);
    }
    sums.bytes += row.bytes;
    sums.errors += row.errors;
    match key.exponent {
        0 => sums.untimed += row.bins.iter().copied().map(u64::from).sum::<u64>(),
        _ => add_times(&mut sums.latency, row, slow),
    }
}

/// Each bin stands for its middle, moved if need be to the same side of the `slow` threshold as its
/// requests.
fn add_times(times: &mut Times, row: &totals, slow: Nanos) {
    let bits = limit::BIN_BITS.0;
    times.sum += row.time;
    for (&count, bin) in row.bins.iter().zip(1_u64 << bits..).filter(|(count, _)| **count > 0) {
        let [low, high] = [bin, bin + 1].map(|edge| edge << row.key.exponent >> bits);
        let max = if row.max == 0 { 0 } else { row.max.clamp(low, high) };
        let middle = low.midpoint(high).min(max);
        let time =
            if row.key.slow == 0 { middle.min(slow.saturating_sub(1)) } else { middle.max(slow) };
        times.counts.push((time, count.into()));
        times.max = times.max.max(max);
    }
}

/// Sorts the latencies, and merges the counts of equal ones.
fn with_merged_latencies(mut undecoded: UndecodedSums) -> UndecodedSums {
    let counts = &mut undecoded.sums.latency.counts;
    counts.sort_unstable();
    counts.dedup_by(|later, kept| {
        let is_same = later.0 == kept.0;
        kept.1 += if is_same { later.1 } else { 0 };
        is_same
    });
    undecoded
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(500))]

        #[test]
        fn a_bin_is_near_its_requests_and_on_their_side_of_the_threshold(
            exponent in 6..40_u32, part in 0.0..1.0, near in 0.97..1.03,
        ) {
            let latency = ((1.0 + part) * 2_f64.powi(exponent as i32)) as Nanos;
            let (exponent, slow) = (latency.ilog2(), (latency as f64 * near) as Nanos);
            let key = totals_key { exponent: exponent as u8, slow: (latency >= slow).into(), ..Default::default() };
            // `max` is left over from a longer request before the last read.
            let mut row = totals { key, time: 2 * latency, max: (2 << exponent) - 1, ..Default::default() };
            row.bins[(latency << 5 >> exponent) as usize % 32] = 2;
            let mut times = Times::default();
            add_times(&mut times, &row, slow);
            let [(stated, 2)] = times.counts[..] else { panic!("{times:?}") };
            prop_assert!(stated.abs_diff(latency) <= latency / 60 + 1);
            prop_assert_eq!((stated >= slow, times.sum), (latency >= slow, 2 * latency));
            prop_assert!(times.max.abs_diff(latency) <= latency / 32 + 1);
        }
    }
}
