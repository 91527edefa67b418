//! The requests and bios that have begun and not ended, by slot and by kernel address.

use slab::Slab;

use super::address_index::AddressIndex;
use crate::model::{DeviceId, MAX_SLOTS, Nanos, Request, Slot, Timing};

#[derive(Default)]
pub struct InFlightTable {
    slots: Slab<InFlight>,
    by_address: AddressIndex,
    /// Requests that were merged into another, which is unknown until it is issued. Their address
    /// is 0.
    pub absorbed: Vec<Slot>,
}

/// A request or a bio that has begun and not ended.
#[derive(Clone, Copy)]
pub struct InFlight {
    pub request: Request,
    pub address: u64,
    /// The disk key in its records, and the id of that disk.
    pub disk_key: u32,
    pub disk: DeviceId,
    pub stage: Stage,
    /// When it entered that stage.
    pub since: Nanos,
    pub done_bytes: u32,
    pub timing: Timing,
    pub source: SeenAs,
    /// The thread that submitted it, and its context of libaio or io_uring; 0 where there is none.
    pub tid: u32,
    pub context: u64,
    /// It inherited its owners from a bio above.
    pub inherited: bool,
    /// `Shares` has extents or shares for it.
    pub divided: bool,
    /// A presence check has been made since it entered its stage.
    pub verified: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has not been issued yet.
    New,
    OnDevice,
    Returned,
}

/// How a request first came to the decoder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SeenAs {
    Request,
    Bio,
    /// A survey saw it, perhaps just after its completion was reported.
    Survey,
}

impl InFlightTable {
    /// The slot that the next entry will get; `None` at the limit.
    #[inline]
    pub fn vacancy(&self) -> Option<Slot> {
        Some(Slot(self.slots.vacant_key() as u32)).filter(|slot| slot.0 < MAX_SLOTS)
    }

    /// `open` must carry the vacant slot, and an address that no other entry has.
    #[inline(always)]
    pub fn insert(&mut self, open: InFlight) {
        self.by_address.insert(open.address, open.request.slot);
        self.slots.insert(open);
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<Slot> {
        self.by_address.get(address)
    }

    #[inline]
    pub fn get(&mut self, slot: Slot) -> &mut InFlight {
        &mut self.slots[slot.0 as usize]
    }

    pub fn readdress(&mut self, slot: Slot, address: u64) {
        let earlier = std::mem::replace(&mut self.get(slot).address, address);
        self.by_address.remove(earlier);
        self.by_address.insert(address, slot);
    }

    pub fn absorb(&mut self, slot: Slot) {
        let address = std::mem::take(&mut self.get(slot).address);
        self.by_address.remove(address);
        self.absorbed.push(slot);
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> InFlight {
        let open = self.slots.remove(slot.0 as usize);
        self.by_address.remove(open.address);
        open
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// All but the absorbed ones.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut InFlight> {
        self.slots.iter_mut().map(|(_, open)| open).filter(|open| open.address != 0)
    }
}
