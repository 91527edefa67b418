//! Limits the number of series for things that come and go: process names, threads and cgroups.
//!
//! - At most `limit` keys have their own series. The activity of all others is added to one shared
//!   series.
//! - When a key is evicted, its totals are not moved to the shared series, where they would look
//!   like a burst of activity.
//! - A key is not evicted until it has had its series for `linger`, which bounds the churn that
//!   Prometheus sees.
//! - A key that returns within `linger` continues from its old totals, so a scraper that missed its
//!   absence sees no counter fall.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::histogram::seconds;
use crate::model::{Nanos, SECOND};

/// An idle key keeps its series this long, since `rate()` misses a new series' first step.
const IDLE: Nanos = 3600 * SECOND;
/// The time constant of the moving average that decides which key to evict.
const MEMORY_SECONDS: f64 = 60.0;
/// A new key must be this many times busier than the key that it evicts, so that equals do not
/// swap.
const MARGIN: f64 = 2.0;

pub trait SeriesValue: Default + for<'a> AddAssign<&'a Self> {
    /// How much this activity deserves a series of its own. Zero means not at all.
    fn weight(&self) -> f64;
}

#[derive(Debug)]
struct SeriesEntry<V> {
    total: V,
    since: Nanos,
    active: Nanos,
    /// A moving average of weight for each second.
    rate: f64,
}

#[derive(Debug)]
pub struct LimitedSeries<K, V> {
    limit: usize,
    linger: Nanos,
    entries: BTreeMap<K, SeriesEntry<V>>,
    /// The totals of evicted or expired keys, and when they were removed.
    retired: BTreeMap<K, (V, Nanos)>,
    other: (K, V),
}

impl<K: Ord + Clone, V: SeriesValue> LimitedSeries<K, V> {
    /// `other` is the key of the shared series.
    pub fn new(limit: usize, linger: Nanos, other: K) -> Self {
        let other = (other, V::default());
        Self { limit, linger, entries: BTreeMap::new(), retired: BTreeMap::new(), other }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        let entries = self.entries.iter().map(|(key, entry)| (key, &entry.total));
        entries.chain([(&self.other.0, &self.other.1)])
    }

    /// Adds what happened in the `duration` that ended at `now`. Keys may repeat.
    pub fn add(&mut self, now: Nanos, duration: Nanos, rows: impl Iterator<Item = (K, V)>) {
        let span = seconds(duration.max(1));
        let kept = (-span / MEMORY_SECONDS).exp();
        self.entries.values_mut().for_each(|entry| entry.rate *= kept);

        let mut newcomers: BTreeMap<K, V> = BTreeMap::new();
        for (key, gain) in rows {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.total += &gain;
                if gain.weight() > 0.0 {
                    entry.rate += gain.weight() / span * (1.0 - kept);
                    entry.active = now;
                }
            } else if key == self.other.0 || gain.weight() <= 0.0 {
                self.other.1 += &gain;
            } else {
                *newcomers.entry(key).or_default() += &gain;
            }
        }

        self.retired.retain(|_, (_, at)| now.saturating_sub(*at) < self.linger);
        let idle = IDLE.max(self.linger);
        let expired =
            self.entries.extract_if(.., |_, entry| now.saturating_sub(entry.active) >= idle);
        self.retired.extend(expired.map(|(key, entry)| (key, (entry.total, now))));

        let mut newcomers = Vec::from_iter(newcomers);
        newcomers.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
        let mut weakest = self.replaceable(now);
        for (key, gain) in newcomers {
            let rate = gain.weight() / span;
            if self.entries.len() >= self.limit {
                let loser = weakest.pop_if(|(held, _)| rate > *held * MARGIN);
                let Some((loser, entry)) =
                    loser.and_then(|(_, key)| self.entries.remove_entry(&key))
                else {
                    self.other.1 += &gain;
                    continue;
                };
                self.retired.insert(loser, (entry.total, now));
            }
            let mut total = self.retired.remove(&key).unwrap_or_default().0;
            total += &gain;
            self.entries.insert(key, SeriesEntry { total, since: now, active: now, rate });
        }
    }

    /// The rates and keys of the series that are old enough to be evicted, the least busy last.
    fn replaceable(&self, now: Nanos) -> Vec<(f64, K)> {
        let old =
            self.entries.iter().filter(|(_, entry)| now.saturating_sub(entry.since) >= self.linger);
        let mut rates: Vec<_> = old.map(|(key, entry)| (entry.rate, key.clone())).collect();
        rates.sort_by(|a, b| b.0.total_cmp(&a.0));
        rates
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl SeriesValue for u64 {
        fn weight(&self) -> f64 {
            *self as f64
        }
    }

    fn shown(series: &LimitedSeries<u32, u64>) -> BTreeMap<u32, u64> {
        series.iter().map(|(key, total)| (*key, *total)).collect()
    }

    #[test]
    fn a_heavy_newcomer_displaces_the_lightest_once_that_has_had_its_time() {
        let mut series = LimitedSeries::new(2, 3 * SECOND, 0);
        series.add(SECOND, SECOND, [(1, 1), (2, 50)].into_iter());
        for now in 2..=4 {
            series.add(now * SECOND, SECOND, [(1, 1), (2, 50), (3, 60)].into_iter());
        }
        assert_eq!(shown(&series), BTreeMap::from([(0, 120), (2, 200), (3, 60)]));
    }

    #[test]
    fn idle_keys_expire() {
        let mut series = LimitedSeries::new(2, SECOND, 0);
        series.add(SECOND, SECOND, [(1, 5), (2, 5)].into_iter());
        series.add(SECOND + IDLE, IDLE, [(1, 0), (2, 1)].into_iter());
        assert_eq!(shown(&series), BTreeMap::from([(0, 0), (2, 6)]));
    }

    proptest! {
        #![proptest_config(crate::model::seeded(256))]

        #[test]
        fn tables_stay_bounded_and_no_scraper_sees_a_fall(
            intervals in prop::collection::vec(prop::collection::vec((0..12u32, 0..12u32), 0..8), 1..60),
        ) {
            const LINGER: usize = 4;
            let mut series = LimitedSeries::new(3, LINGER as u64 * SECOND, 0);
            let mut scrapes: Vec<BTreeMap<u32, u64>> = Vec::new();
            for (now, rows) in (1..).zip(intervals) {
                let rows = rows.into_iter().map(|(key, power)| (key, (1 << power) - 1));
                let sum = |series: &LimitedSeries<u32, u64>| {
                    let retired = series.retired.values().filter(|(_, at)| (now * SECOND - at) < series.linger);
                    shown(series).values().chain(retired.map(|(total, _)| total)).sum::<u64>()
                };
                let expected = sum(&series) + rows.clone().map(|(_, gain)| gain).sum::<u64>();
                series.add(now * SECOND, SECOND, rows);
                prop_assert_eq!(sum(&series), expected);
                prop_assert!(series.entries.len() <= 3 && series.retired.len() <= 3);
                let scrape = shown(&series);
                for earlier in scrapes.iter().rev().take(LINGER) {
                    for (key, total) in &scrape {
                        prop_assert!(earlier.get(key).is_none_or(|before| before <= total));
                    }
                }
                scrapes.push(scrape);
            }
        }
    }
}
