//! Loads what coming events will need. A completion leads to its request, and that to its thread,
//! so each is asked for in turn as the event draws near.

use super::Measure;
use crate::model::{Event, Nanos};

/// The events between two of those steps.
const STRIDE: usize = 8;

impl Measure {
    /// `coming` begins with the next event.
    #[inline(always)]
    pub fn prefetch(&self, coming: &[(Nanos, Event)]) {
        let (threads, at) =
            (&self.threads.states, |steps: usize| coming.get(steps * STRIDE).map(|it| &it.1));
        let owner = |slot| self.requests.get(slot)?.request.owner;
        if let Some(&Event::Completed { slot, .. }) = at(2) {
            self.requests.prefetch(slot);
        }
        let thread = match at(1) {
            Some(Event::Queued(request)) => request.owner,
            Some(&Event::Completed { slot, .. }) => owner(slot),
            Some(
                &(Event::Wake { thread }
                | Event::OnCpu { thread, .. }
                | Event::OffCpu { thread, .. }),
            ) => Some(thread),
            _ => None,
        };
        thread.into_iter().for_each(|thread| threads.prefetch(thread));
    }
}
