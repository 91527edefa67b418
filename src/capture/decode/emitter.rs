//! Where the parts of the decoder emit events and count losses.

use crate::model::{Event, Nanos, PerLoss};

/// Takes events, with their offsets.
pub type Sink<'a> = dyn FnMut(Nanos, &Event) + 'a;

pub struct Emitter<'a, 's> {
    /// The time of offset zero.
    pub start: Nanos,
    /// The offset of what is being decoded.
    pub now: Nanos,
    /// Losses that have not been emitted yet.
    pub lost: &'a mut PerLoss,
    pub sink: &'a mut Sink<'s>,
}

impl Emitter<'_, '_> {
    #[inline(always)]
    pub fn emit(&mut self, event: Event) {
        (self.sink)(self.now, &event);
    }

    #[inline]
    pub fn offset(&self, time: Nanos) -> Nanos {
        time.saturating_sub(self.start)
    }
}
