//! A map for ids that are handed out in sequence, and looked up for every event.
//!
//! An id's low bits index a cache of positions in the map. A cached position is checked before use,
//! so any change to the map is safe, and only a miss costs a hash.

use std::hash::Hash;
use std::ops::{Deref, DerefMut};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub struct IdMap<K, V> {
    entries: IndexMap<K, V, FxBuildHasher>,
    /// Its length is a power of two.
    guesses: Vec<u32>,
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self { entries: IndexMap::default(), guesses: vec![0; 256] }
    }
}

impl<K: Copy + Eq + Hash + Into<u32>, V> IdMap<K, V> {
    #[inline(always)]
    fn cell(&self, id: K) -> usize {
        id.into() as usize & (self.guesses.len() - 1)
    }

    #[inline(always)]
    fn guess(&self, id: K) -> Option<usize> {
        let index = self.guesses[self.cell(id)] as usize;
        (*self.entries.get_index(index)?.0 == id).then_some(index)
    }

    #[cold]
    fn learn(&mut self, id: K) -> Option<usize> {
        let index = self.entries.get_index_of(&id)?;
        if self.guesses.len() < 2 * self.entries.len() {
            self.guesses.resize((2 * self.entries.len()).next_power_of_two(), 0);
        }
        let cell = self.cell(id);
        self.guesses[cell] = index as u32;
        Some(index)
    }

    #[inline(always)]
    pub fn get(&self, id: &K) -> Option<&V> {
        match self.guess(*id) {
            Some(index) => Some(&self.entries[index]),
            None => self.entries.get(id),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: &K) -> Option<&mut V> {
        let index = self.guess(*id).or_else(|| self.learn(*id))?;
        Some(&mut self.entries[index])
    }
}

impl<K, V> Deref for IdMap<K, V> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K, V> DerefMut for IdMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(100))]

        #[test]
        fn it_answers_as_a_plain_map_does(steps in prop::collection::vec((0..4, 0..40u32, 0..40u32), 0..1500)) {
            let (mut map, mut plain) = (IdMap::default(), BTreeMap::new());
            for (value, (step, low, high)) in steps.into_iter().enumerate() {
                let id = high << 8 | low;
                match step {
                    0 | 1 => prop_assert_eq!(map.insert(id, value), plain.insert(id, value)),
                    2 => prop_assert_eq!(map.swap_remove(&id), plain.remove(&id)),
                    _ => {}
                }
                prop_assert_eq!(map.get(&id), plain.get(&id));
                prop_assert_eq!(map.get_mut(&id), plain.get_mut(&id));
            }
        }
    }
}
