//! A table of bounded size: past its limit, the lightest rows are merged into one "(other)" row.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// How many rows are kept besides the pinned ones. Between two prunings, there can be twice as
/// many.
pub const ROW_LIMIT: usize = 1024;

pub trait Row: Clone {
    /// Adds the figures of a later row for the same thing, or of one that is merged in.
    fn absorb(&mut self, later: &Self);

    /// Takes what may change, such as a name, from a later row for the same thing.
    fn update(&mut self, _later: &Self) {}

    /// Heavier rows come first, and are kept.
    fn weight(&self) -> (u64, u64);

    /// A pinned row is never merged.
    fn is_pinned(&self) -> bool {
        false
    }

    /// The same figures, renamed as the "(other)" row.
    fn anonymous(self) -> Self;
}

pub struct Table<K, R> {
    rows: FxHashMap<K, Box<R>>,
    other: Option<R>,
    prune_at: usize,
}

impl<K, R> Default for Table<K, R> {
    fn default() -> Self {
        Self { rows: FxHashMap::default(), other: None, prune_at: 2 * ROW_LIMIT }
    }
}

impl<K: Hash + Ord + Clone, R: Row> Table<K, R> {
    pub fn add(&mut self, key: K, row: &R) {
        match self.rows.entry(key) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().absorb(row);
                entry.get_mut().update(row);
            }
            Entry::Vacant(entry) => drop(entry.insert(Box::new(row.clone()))),
        }
        if self.rows.len() >= self.prune_at {
            self.prune();
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut R> {
        self.rows.get_mut(key).map(Box::as_mut)
    }

    fn prune(&mut self) {
        let loose = self.rows.iter().filter(|(_, row)| !row.is_pinned());
        let mut loose: Vec<_> =
            loose.map(|(key, row)| (Reverse(row.weight()), key.clone())).collect();
        loose.sort_unstable();
        for row in loose.iter().skip(ROW_LIMIT).filter_map(|(_, key)| self.rows.remove(key)) {
            match &mut self.other {
                Some(other) => other.absorb(&row),
                None => self.other = Some(row.anonymous()),
            }
        }
        // Pinned rows widen the step, so that pruning stays linear in what is added.
        self.prune_at = self.rows.len() + ROW_LIMIT.max(self.rows.len() / 4);
    }

    /// Heaviest first, with the "(other)" row last.
    pub fn sorted(&self) -> impl Iterator<Item = &R> {
        let mut rows: Vec<_> =
            self.rows.iter().map(|(key, row)| (Reverse(row.weight()), key, &**row)).collect();
        rows.sort_unstable_by_key(|&(weight, key, _)| (weight, key));
        rows.into_iter().map(|(_, _, row)| row).chain(&self.other)
    }

    pub fn rows(&self) -> Vec<R> {
        self.sorted().cloned().collect()
    }
}
