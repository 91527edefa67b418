//! A table that is small while few of its keys are used, for figures that every thread has.

use std::ops::{AddAssign, Index, IndexMut};

use super::{Kind, Nanos, Traffic};

/// A value that an unused key can stand for.
pub trait Figures: Copy + 'static {
    const NONE: &'static Self;
}

impl Figures for Nanos {
    const NONE: &'static Self = &0;
}

impl Figures for (u32, u32) {
    const NONE: &'static Self = &(0, 0);
}

impl Figures for Traffic {
    const NONE: &'static Self = &Self { requests: 0, bytes: 0, slow: 0, request_time_ns: 0 };
}

#[derive(Clone, Debug)]
pub struct Few<K, V> {
    first: Option<(K, V)>,
    rest: Box<[(K, V)]>,
}

impl<K, V> Default for Few<K, V> {
    fn default() -> Self {
        Self { first: None, rest: Box::default() }
    }
}

impl<K: Copy + Eq, V: Figures> Few<K, V> {
    /// In the order of their first use.
    #[inline]
    pub fn used(&self) -> impl Iterator<Item = (K, V)> {
        self.first.iter().chain(&self.rest).copied()
    }

    #[inline(never)]
    fn among_rest(&mut self, key: K) -> &mut V {
        let index = self.rest.iter().position(|it| it.0 == key).unwrap_or_else(|| {
            self.rest = self.rest.iter().copied().chain([(key, *V::NONE)]).collect();
            self.rest.len() - 1
        });
        &mut self.rest[index].1
    }
}

impl<K: Kind, V: Figures> Few<K, V> {
    /// Every key, as [`super::Per`] has them.
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        K::ALL.iter().map(|&key| (key, &self[key]))
    }
}

impl<K: Copy + Eq, V: Figures> Index<K> for Few<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        self.first.iter().chain(&self.rest).find(|it| it.0 == key).map_or(V::NONE, |it| &it.1)
    }
}

impl<K: Copy + Eq, V: Figures> IndexMut<K> for Few<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        if self.first.is_some_and(|first| first.0 != key) {
            return self.among_rest(key);
        }
        &mut self.first.get_or_insert((key, *V::NONE)).1
    }
}

impl<K: Copy + Eq, V: Figures + AddAssign> AddAssign<&Self> for Few<K, V> {
    fn add_assign(&mut self, other: &Self) {
        other.used().for_each(|(key, value)| self[key] += value);
    }
}

impl<K: Kind, V: Figures + PartialEq> PartialEq for Few<K, V> {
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
            let (mut few, mut reversed, mut full) = (Few::default(), Few::default(), PerOp::<u64>::default());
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
