//! What sums have said of the instants that are still to come.

use std::collections::VecDeque;

use crate::model::{INSTANT, InstantBitmap, Nanos};

#[derive(Default)]
pub struct FutureSamples<T> {
    /// The number of the first.
    first: u64,
    values: VecDeque<T>,
}

impl<T: Default> FutureSamples<T> {
    /// Changes the marked ones in the `length` that begins now. Those up to now must have been taken.
    pub fn mark(
        &mut self,
        now: Nanos,
        length: Nanos,
        marked: InstantBitmap,
        change: impl Fn(&mut T),
    ) {
        self.first = now / INSTANT + 1;
        let count = ((now + length) / INSTANT + 1 - self.first) as usize;
        self.values.resize_with(count.max(self.values.len()), T::default);
        for number in marked.within(now, now + length) {
            change(&mut self.values[(number - self.first) as usize]);
        }
    }

    /// The next one, if it has come.
    #[inline]
    pub fn take(&mut self, now: Nanos) -> Option<T> {
        let value = self.values.pop_front_if(|_| self.first * INSTANT <= now)?;
        self.first += 1;
        Some(value)
    }
}
