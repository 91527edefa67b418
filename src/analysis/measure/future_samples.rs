//! Values at the sampling instants that are still to come. Sums arrive at the start of the time
//! that they cover.

use std::collections::VecDeque;

use crate::model::{INSTANT, InstantBitmap, Nanos};

#[derive(Default)]
pub struct FutureSamples<T> {
    /// The number of the instant that the first value is for.
    first: u64,
    values: VecDeque<T>,
}

impl<T: Default> FutureSamples<T> {
    /// Applies `change` to the `marked` instants in the `length` that begins now. The values up to
    /// `now` must have been taken.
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

    /// Takes the next instant's value, if that instant has come.
    #[inline]
    pub fn take(&mut self, now: Nanos) -> Option<T> {
        let value = self.values.pop_front_if(|_| self.first * INSTANT <= now)?;
        self.first += 1;
        Some(value)
    }
}
