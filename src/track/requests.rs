//! The requests that have been queued and have not ended.

use std::sync::Arc;

use crate::model::{Event, MAX_SLOTS, Nanos, Prior, Request, Share, Slot};

pub struct RequestTracker<T> {
    slots: Vec<Option<OpenRequest<T>>>,
}

#[derive(Clone)]
pub struct OpenRequest<T> {
    /// It has the sector and size of the first issue, not those of a retry.
    pub request: Request,
    /// Negative if it was queued before the run.
    pub queued: i64,
    /// Since when it has been on the device, if it is there now.
    pub issued: Option<Nanos>,
    /// Time on the device before `issued`.
    pub device_time: Nanos,
    pub retries: u32,
    /// The owners of its bytes, if `request` does not name them all.
    pub shares: Option<Arc<[Share]>>,
    pub data: T,
}

impl<T> OpenRequest<T> {
    #[inline]
    pub fn age(&self, now: Nanos) -> Nanos {
        (now as i64).saturating_sub(self.queued) as Nanos
    }

    #[inline]
    pub fn time_on_device(&self, now: Nanos) -> Nanos {
        self.device_time + self.issued.map_or(0, |issued| now - issued)
    }
}

impl<T> Default for RequestTracker<T> {
    fn default() -> Self {
        Self { slots: Vec::new() }
    }
}

impl<T> RequestTracker<T> {
    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&OpenRequest<T>> {
        self.slots.get(slot.0 as usize)?.as_ref()
    }

    #[inline]
    fn get_mut(&mut self, slot: Slot) -> Option<&mut OpenRequest<T>> {
        self.slots.get_mut(slot.0 as usize)?.as_mut()
    }

    /// Opens a request. It replaces any request that had its slot.
    #[inline(always)]
    pub fn queue(&mut self, now: Nanos, request: &Request, data: T) {
        let (index, prior) = (request.slot.0 as usize, request.prior);
        if index >= self.slots.len() {
            if request.slot.0 >= MAX_SLOTS {
                return;
            }
            self.slots.resize_with(index + 1, || None);
        }
        self.slots[index] = Some(OpenRequest {
            request: *request,
            queued: (now as i64).saturating_sub_unsigned(prior.age),
            issued: None,
            device_time: prior.device.min(prior.age),
            retries: prior.retries.into(),
            shares: None,
            data,
        });
    }

    pub fn share(&mut self, slot: Slot, shares: &Arc<[Share]>) -> Option<&mut OpenRequest<T>> {
        let open = self.get_mut(slot)?;
        open.shares = Some(shares.clone());
        Some(open)
    }

    /// Returns the request, unless it was on its device already.
    #[inline(always)]
    pub fn issue(
        &mut self,
        now: Nanos,
        slot: Slot,
        sector: u64,
        bytes: u32,
    ) -> Option<&mut OpenRequest<T>> {
        let open = self.get_mut(slot).filter(|open| open.issued.is_none())?;
        // A retry may carry only what is left of the request.
        if open.retries == 0 {
            (open.request.sector, open.request.bytes) = (sector, bytes);
        }
        open.issued = Some(now);
        Some(open)
    }

    /// Takes a request off its device unfinished. Returns it, unless it was not on the device.
    pub fn take_back(&mut self, now: Nanos, slot: Slot, retry: bool) -> Option<&OpenRequest<T>> {
        let open = self.get_mut(slot)?;
        open.retries = open.retries.saturating_add(retry.into());
        open.device_time += now - open.issued.take()?;
        Some(open)
    }

    /// Returns the absorbed request. As in the kernel, the surviving request keeps the earlier of
    /// the two starts.
    pub fn merge(&mut self, slot: Slot, into: Option<Slot>) -> Option<OpenRequest<T>> {
        let absorbed = self.remove(slot)?;
        if let Some(open) = into.and_then(|into| self.get_mut(into)) {
            open.queued = open.queued.min(absorbed.queued);
        }
        Some(absorbed)
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> Option<OpenRequest<T>> {
        self.slots.get_mut(slot.0 as usize)?.take()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = OpenRequest<T>> + use<T> {
        std::mem::take(&mut self.slots).into_iter().flatten()
    }

    pub fn iter(&self) -> impl Iterator<Item = &OpenRequest<T>> {
        self.slots.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut OpenRequest<T>> {
        self.slots.iter_mut().flatten()
    }

    /// Writes the open requests as events, in the order of their issue, so that each sees about the
    /// same queue depth as it first did.
    pub(super) fn as_events(&self, now: Nanos, events: &mut Vec<Event>) {
        let mut all = Vec::from_iter(self.slots.iter().flatten());
        all.sort_unstable_by_key(|open| (open.issued, open.queued, open.request.slot));
        for open in all {
            let Request { slot, sector, bytes, .. } = open.request;
            let retries = open.retries.try_into().unwrap_or(u16::MAX);
            let prior = Prior { age: open.age(now), device: open.time_on_device(now), retries };
            events.push(Event::Queued(Request { prior, ..open.request }));
            events.extend(open.shares.clone().map(|shares| Event::Shared { slot, shares }));
            events.extend(open.issued.map(|_| Event::Issued { slot, sector, bytes }));
        }
    }
}
