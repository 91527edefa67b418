//! The markers that the page shows one by one: all of them, or else the slowest of each stretch of time.
//!
//! Every stretch has the same quota, so a storm of slow requests cannot hide a lone one elsewhere.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::template::size;
use crate::model::Nanos;

/// Less than any marker takes in the page. It bounds memory until the true size is measured.
const MIN_BYTES: usize = 250;

pub struct Slowest<T> {
    /// For each stretch, its markers by latency and order of arrival.
    stretches: Vec<BTreeMap<(Nanos, u64), T>>,
    quota: usize,
    held: usize,
    offered: u64,
    budget: usize,
}

impl<T: Serialize> Slowest<T> {
    pub fn new(budget: usize) -> Self {
        Self { stretches: Vec::new(), quota: usize::MAX, held: 0, offered: 0, budget }
    }

    /// `marker` is called only if the marker is slow enough to be kept.
    pub fn offer(&mut self, stretch: usize, latency: Nanos, marker: impl FnOnce() -> T) {
        self.offered += 1;
        if self.stretches.len() <= stretch {
            self.stretches.resize_with(stretch + 1, BTreeMap::new);
        }
        let markers = &mut self.stretches[stretch];
        if markers.len() >= self.quota {
            let Some(least) = markers.first_entry().filter(|least| least.key().0 < latency) else {
                return;
            };
            least.remove();
            self.held -= 1;
        }
        markers.insert((latency, self.offered), marker());
        self.held += 1;
        if self.held > self.budget / MIN_BYTES {
            self.thin();
        }
    }

    /// Brings the true size within the budget.
    pub fn fit(&mut self) {
        while self.held > 0 && size(self) > self.budget {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let fullest = self.stretches.iter().map(BTreeMap::len).max().unwrap_or(0);
        self.quota = (fullest * 7 / 8).max(1);
        if fullest <= 1 {
            // Long names have made even one for each stretch too many.
            let used = self.stretches.iter_mut().filter(|markers| !markers.is_empty());
            let mut used: Vec<_> = used.collect();
            used.sort_by_key(|markers| markers.keys().next().copied());
            used.into_iter().take(self.held.div_ceil(8)).for_each(BTreeMap::clear);
        }
        for markers in &mut self.stretches {
            while markers.len() > self.quota {
                markers.pop_first();
            }
        }
        self.held = self.stretches.iter().map(BTreeMap::len).sum();
    }
}

impl<T: Serialize> Serialize for Slowest<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kept: Vec<_> = self.stretches.iter().flat_map(BTreeMap::values).collect();
        let mut markers = serializer.serialize_struct("Slowest", 2)?;
        markers.serialize_field("total", &self.offered)?;
        markers.serialize_field("kept", &kept)?;
        markers.end()
    }
}
