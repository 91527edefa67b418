//! Cuts a run's intervals into the slices that are stored.

use super::TotalsSlice;
use crate::history::DatedSlice;
use crate::model::{Nanos, Run, SECOND, Snapshot};

/// With the time to write it, a power cut then costs less than five seconds. It divides a minute.
const LENGTH: Nanos = 4 * SECOND;
/// Once the wall clock has been set by more than this, the slice so far would be out of place.
const STEP: Nanos = SECOND / 10;

#[derive(Default)]
pub struct Slicer(Option<DatedSlice>);

impl Slicer {
    /// Returns the slices that are complete. They end as the wall clock passes a multiple of their
    /// length, so that a round time falls between two.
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
