//! A map that stores only the keys that have been used. It holds figures that every thread has,
//! most of them zero.

use std::ops::{AddAssign, Index, IndexMut};

use super::{Kind, Nanos, Traffic};

/// A type with a zero value, which an unused key reads as.
pub trait Zero: Copy + 'static {
    const ZERO: &'static Self;
}

impl Zero for Nanos {
    const ZERO: &'static Self = &0;
}

impl Zero for (u32, u32) {
    const ZERO: &'static Self = &(0, 0);
}

impl Zero for Traffic {
    const ZERO: &'static Self = &Self { requests: 0, bytes: 0, slow: 0, request_time_ns: 0 };
}

#[derive(Clone, Debug)]
pub struct SparseMap<K, V> {
    first: Option<(K, V)>,
    rest: Box<[(K, V)]>,
}

impl<K, V> Default for SparseMap<K, V> {
    fn default() -> Self {
        Self { first: None, rest: Box::default() }
    }
}

impl<K: Copy + Eq, V: Zero> SparseMap<K, V> {
    /// The used keys with their values, in the order of first use.
    #[inline]
    pub fn used(&self) -> impl Iterator<Item = (K, V)> {
        self.first.iter().chain(&self.rest).copied()
    }

    #[inline(never)]
    fn among_rest(&mut self, key: K) -> &mut V {
        let index = self.rest.iter().position(|&(known, _)| known == key).unwrap_or_else(|| {
            self.rest = self.rest.iter().copied().chain([(key, *V::ZERO)]).collect();
            self.rest.len() - 1
        });
        &mut self.rest[index].1
    }
}

impl<K: Kind, V: Zero> SparseMap<K, V> {
    /// Every key with its value, used or not, in the order of [`super::Per`].
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        K::ALL.iter().map(|&key| (key, &self[key]))
    }
}

impl<K: Copy + Eq, V: Zero> Index<K> for SparseMap<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        self.first
            .iter()
            .chain(&self.rest)
            .find(|&&(known, _)| known == key)
            .map_or(V::ZERO, |(_, value)| value)
    }
}

impl<K: Copy + Eq, V: Zero> IndexMut<K> for SparseMap<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        if self.first.is_some_and(|first| first.0 != key) {
            return self.among_rest(key);
        }
        &mut self.first.get_or_insert((key, *V::ZERO)).1
    }
}

impl<K: Copy + Eq, V: Zero + AddAssign> AddAssign<&Self> for SparseMap<K, V> {
    fn add_assign(&mut self, other: &Self) {
        other.used().for_each(|(key, value)| self[key] += value);
    }
}

impl<K: Kind, V: Zero + PartialEq> PartialEq for SparseMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Op, PerOp};

    proptest! {
        #![proptest_config(crate::model::seeded(100))]

        #[test]
        fn it_adds_up_as_a_full_table_does_in_any_order(
            steps in prop::collection::vec((prop::sample::select(Op::ALL), 0..3_u64), 0..12),
        ) {
            let (mut few, mut reversed, mut full) = (SparseMap::default(), SparseMap::default(), PerOp::<u64>::default());
            for (&(op, more), &(back, less)) in steps.iter().zip(steps.iter().rev()) {
                few[op] += more;
                full[op] += more;
                reversed[back] += less;
            }
            prop_assert_eq!(&few, &reversed);
            few += &reversed;
            full += full;
            prop_assert!(few.iter().eq(full.iter()));
        }
    }
}
