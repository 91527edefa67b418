//! Cuts a run's intervals into the slices that are stored.

use super::TotalsSlice;
use crate::history::DatedSlice;
use crate::model::{Nanos, Run, SECOND, Snapshot};

/// The length of a slice. Including the time to write one, a power cut loses less than five
/// seconds. It divides a minute evenly.
const LENGTH: Nanos = 4 * SECOND;
/// A step of the wall clock that is larger than this ends the current slice, whose time would be
/// wrong.
const STEP: Nanos = SECOND / 10;

#[derive(Default)]
pub struct Slicer(Option<DatedSlice>);

impl Slicer {
    /// Returns the slices that are complete. A slice ends when the wall clock passes a multiple of
    /// `LENGTH`, so that a round time falls between two slices.
    pub fn add(
        &mut self,
        run: &Run,
        interval: &Snapshot,
    ) -> impl Iterator<Item = DatedSlice> + use<> {
        let to = run.unix_ns(interval.offset_ns + interval.duration_ns).max(0) as Nanos;
        let from = to.saturating_sub(interval.duration_ns);
        let earlier = self.0.take_if(|open| open.to().abs_diff(from) > STEP);
        let open = self.0.get_or_insert_with(|| DatedSlice { from, slice: TotalsSlice::default() });
        open.slice.add(&TotalsSlice::of(interval));
        let margin = run.interval / 2;
        let is_complete = (open.from + margin) / LENGTH < (to + margin) / LENGTH;
        earlier.into_iter().chain(self.0.take_if(|_| is_complete))
    }

    pub fn finish(&mut self) -> Option<DatedSlice> {
        self.0.take()
    }
}
