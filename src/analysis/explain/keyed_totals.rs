//! Totals by key, of which only the largest matter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Past this many keys, the half with the smaller totals is forgotten.
const CAPACITY: usize = 4096;

#[derive(Clone)]
pub struct KeyedTotals<K>(BTreeMap<K, u64>);

impl<K> Default for KeyedTotals<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> FromIterator<(K, u64)> for KeyedTotals<K> {
    fn from_iter<I: IntoIterator<Item = (K, u64)>>(amounts: I) -> Self {
        let mut totals = Self::default();
        amounts.into_iter().for_each(|(key, amount)| totals.add(key, amount));
        totals
    }
}

impl<K: Ord + Clone> KeyedTotals<K> {
    pub fn add(&mut self, key: K, amount: u64) {
        *self.0.entry(key).or_default() += amount;
        if self.0.len() > CAPACITY {
            self.0 = self.ranked().into_iter().take(CAPACITY / 2).collect();
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, &amount)| self.add(key.clone(), amount));
    }

    /// Regroups the totals under the new keys that `keys` gives for each key.
    pub fn by<L: Ord + Clone, I: IntoIterator<Item = L>>(
        &self,
        keys: impl Fn(&K) -> I,
    ) -> KeyedTotals<L> {
        let each = |(key, &amount)| keys(key).into_iter().map(move |key| (key, amount));
        self.0.iter().flat_map(each).collect()
    }

    pub fn sum(&self, counts: impl Fn(&K) -> bool) -> u64 {
        self.0.iter().filter(|(key, _)| counts(key)).map(|(_, amount)| amount).sum()
    }

    /// How many keys have at least a twentieth of what the largest has.
    pub fn notable(&self) -> usize {
        let most = self.0.values().max().unwrap_or(&0);
        self.0.values().filter(|&&amount| amount >= most / 20).count()
    }

    /// Largest first.
    pub fn ranked(&self) -> Vec<(K, u64)> {
        let mut all = Vec::from_iter(self.0.iter().map(|(key, &amount)| (key.clone(), amount)));
        all.sort_by_key(|&(_, amount)| Reverse(amount));
        all
    }

    pub fn top(&self) -> Option<K> {
        self.top_above(0)
    }

    /// The key with the largest total, if that total is at least `minimum`.
    pub fn top_above(&self, minimum: u64) -> Option<K> {
        let top = self.0.iter().min_by_key(|&(_, amount)| Reverse(amount));
        top.filter(|&(_, &amount)| amount >= minimum).map(|(key, _)| key.clone())
    }
}
