//! Finds who owns each byte of a request that spans files or dirtiers, or that others were merged
//! into.
//!
//! The kernel does not say into which request it merges a bio, so merged bios wait here, by sector,
//! until a request that covers them is issued.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use crate::model::{DeviceId, Event, Nanos, Op, Origin, Request, Share, Slot};

/// A share that lies in consecutive sectors of a disk.
#[derive(Clone, Copy)]
pub struct Extent {
    pub sector: u64,
    pub share: Share,
}

impl Extent {
    pub fn of(request: &Request) -> Self {
        Self { sector: request.sector, share: request.whole() }
    }

    pub fn end(&self) -> u64 {
        self.sector.wrapping_add(u64::from(self.share.bytes / 512))
    }

    /// The part of it that lies within `sectors`.
    pub fn within(&self, sectors: &Range<u64>) -> Option<Self> {
        let (sector, end) = (self.sector.max(sectors.start), self.end().min(sectors.end));
        let bytes = (end > sector).then(|| (end - sector) as u32 * 512)?;
        Some(Self { sector, share: Share { bytes, ..self.share } })
    }
}

/// The extents and shares of the requests that have several owners, files or origins.
#[derive(Default)]
pub struct Shares {
    /// The extents of each open request or bio that had several from its start.
    divided: FxHashMap<Slot, Vec<Extent>>,
    /// Merged extents by disk, op, first sector and order of arrival; each with its time of
    /// arrival.
    merged: BTreeMap<(DeviceId, Op, u64, u64), (Share, Nanos)>,
    arrivals: u64,
    /// The shares that have been emitted for open requests.
    emitted: FxHashMap<Slot, Arc<[Share]>>,
}

impl Shares {
    /// The extents of a request must come in order.
    pub fn divide(&mut self, slot: Slot, extent: Extent) {
        self.divided.entry(slot).or_default().push(extent);
    }

    pub fn extents(&self, slot: Slot) -> Option<&[Extent]> {
        self.divided.get(&slot).map(Vec::as_slice)
    }

    pub fn forget(&mut self, slot: Slot) {
        self.divided.remove(&slot);
        self.emitted.remove(&slot);
    }

    /// Emits a request's shares, unless they add nothing to the request itself. True if it did.
    pub fn emit(&mut self, request: &Request, shares: Vec<Share>, out: &mut Emitter) -> bool {
        if shares.iter().all(|&share| request.given_to(share) == *request) {
            return false;
        }
        let shares = Arc::<[Share]>::from(shares);
        self.emitted.insert(request.slot, shares.clone());
        out.emit(Event::Shared { slot: request.slot, shares });
        true
    }

    /// Every share that an event has named or may name, of a request that has not ended.
    pub fn all(&self) -> impl Iterator<Item = Share> {
        let own = self.divided.values().flatten().map(|extent| extent.share);
        let merged = self.merged.values().map(|&(share, _)| share);
        own.chain(merged).chain(self.emitted.values().flat_map(|shares| shares.iter().copied()))
    }

    /// The extents that a request started with.
    pub fn take(&mut self, request: &Request) -> Vec<Extent> {
        self.divided.remove(&request.slot).unwrap_or_else(|| vec![Extent::of(request)])
    }

    pub fn merge(&mut self, disk: DeviceId, op: Op, extent: Extent, now: Nanos) {
        // Merged discards need not be adjacent, and the kernel does not trace them all.
        if op != Op::Discard {
            self.arrivals += 1;
            self.merged.insert((disk, op, extent.sector, self.arrivals), (extent.share, now));
        }
    }

    /// The shares of a request that started as `request`, and has grown to `sectors`.
    pub fn gather(&mut self, disk: DeviceId, request: &Request, sectors: Range<u64>) -> Vec<Share> {
        let own = Extent::of(request);
        let mut extents = self.take(request);
        for gap in [sectors.start..own.sector, own.end()..sectors.end] {
            self.fill(disk, request.op, gap, &mut extents);
        }
        let mut shares = to_shares(&extents);
        let known: u64 = shares.iter().map(|share| u64::from(share.bytes)).sum();
        if let bytes @ 1.. = ((sectors.end - sectors.start) * 512).saturating_sub(known) as u32 {
            shares.push(Share {
                bytes,
                origin: Origin::Other,
                owner: None,
                flusher: None,
                file: None,
            });
        }
        shares
    }

    /// Moves the merged extents within `gap` to `extents`. Of several at one sector the latest is
    /// taken, since any stale one is older.
    fn fill(&mut self, disk: DeviceId, op: Op, mut gap: Range<u64>, extents: &mut Vec<Extent>) {
        while !gap.is_empty() {
            let mut inside = self.merged.range((disk, op, gap.start, 0)..(disk, op, gap.end, 0));
            let Some((&(_, _, sector, _), _)) = inside.next() else { return };
            let here = self.merged.range((disk, op, sector, 0)..=(disk, op, sector, u64::MAX));
            let mut here = here.rev().map(|(&key, &(share, _))| (key, Extent { sector, share }));
            gap.start = sector + 1;
            if let Some((key, extent)) = here.find(|(_, extent)| extent.end() <= gap.end) {
                self.merged.remove(&key);
                extents.push(extent);
                gap.start = gap.start.max(extent.end());
            }
        }
    }

    pub fn has_merged(&self) -> bool {
        !self.merged.is_empty()
    }

    /// Drops the merged extents for whose disk and time of arrival `keep` is false.
    pub fn retain_merged(&mut self, keep: impl Fn(DeviceId, Nanos) -> bool) {
        self.merged.retain(|&(disk, ..), &mut (_, since)| keep(disk, since));
    }
}

/// Adds up the extents that differ only in their sectors.
pub fn to_shares(extents: &[Extent]) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for &Extent { share, .. } in extents {
        match shares.iter_mut().rfind(|it| **it == Share { bytes: it.bytes, ..share }) {
            Some(sum) => sum.bytes = sum.bytes.saturating_add(share.bytes),
            None => shares.push(share),
        }
    }
    shares
}
