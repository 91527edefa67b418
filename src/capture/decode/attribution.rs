//! Decides who owns a new request or extent, and which stacked device above it came through.

use super::emitter::Emitter;
use super::in_flight::InFlight;
use super::names::Names;
use super::owners::Owners;
use super::shares::{Extent, Shares};
use super::stacked_bios::StackedBios;
use crate::capture::wire::{start_record, to_origin};
use crate::model::{Feature, Missing, Origin, Request};

pub struct Attribution {
    owners: Owners,
    follows_bios: bool,
    pub stacked_bios: StackedBios,
    pub shares: Shares,
}

impl Attribution {
    pub fn new(missing: &Missing) -> Self {
        Self {
            owners: Owners::new(missing),
            follows_bios: !missing.contains(Feature::StackedDevices),
            stacked_bios: StackedBios::default(),
            shares: Shares::default(),
        }
    }

    /// Fills in an entry that has no owner yet.
    #[inline(always)]
    pub fn start(
        &mut self,
        record: &start_record,
        open: &mut InFlight,
        names: &mut Names,
        out: &mut Emitter,
    ) {
        open.tid = record.tid;
        if let Some(above) = self.carried_out(record, open) {
            return self.inherit(open, above);
        }
        let request = &mut open.request;
        let submitter = self.owners.attribute(record, request, names, out);
        open.context = submitter.context;
        // A resync comes through no device above.
        if let Some(holders) = names.disks.holders(request.device)
            && self.follows_bios
            && request.origin != Origin::Resync
        {
            request.via =
                self.stacked_bios.holder(holders, record.tid, submitter.is_program).or(request.via);
        }
    }

    /// The bio above that a request carries out. A resync may overlap a program's bio by chance.
    #[inline(always)]
    fn carried_out(&self, record: &start_record, open: &InFlight) -> Option<(Request, u64)> {
        self.stacked_bios.above(open.disk, &open.request).filter(|(bio, _)| {
            to_origin(record.flags) != Origin::Resync || bio.origin == Origin::Resync
        })
    }

    #[inline(never)]
    fn inherit(&mut self, open: &mut InFlight, above: (Request, u64)) {
        let extents = self.inherited(&open.request, above);
        open.request =
            Request { via: Some(above.0.device), ..open.request.given_to(extents[0].share) };
        (open.inherited, open.divided) = (true, extents.len() > 1);
        if open.divided {
            extents.into_iter().for_each(|extent| self.shares.divide(open.request.slot, extent));
        }
    }

    /// The extents of a request that carries out a bio from this sector on; at least one.
    fn inherited(&self, request: &Request, (bio, sector): (Request, u64)) -> Vec<Extent> {
        let whole = Extent::of(&request.given_to(bio.whole()));
        let sectors = sector..Extent { sector, ..whole }.end();
        let above = self.shares.extents(bio.slot).into_iter().flatten();
        let extents = above.filter_map(|extent| extent.within(&sectors));
        let moved =
            |extent: Extent| Extent { sector: request.sector + (extent.sector - sector), ..extent };
        Some(Vec::from_iter(extents.map(moved)))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| vec![whole])
    }

    /// Adds an extent to a request or a bio that has just started.
    pub fn divide(
        &mut self,
        record: &start_record,
        open: &mut InFlight,
        names: &mut Names,
        out: &mut Emitter,
    ) {
        if !open.inherited {
            let extent = self.attributed(record, &open.request, names, out);
            self.shares.divide(open.request.slot, extent);
            open.divided = true;
        }
    }

    /// Handles a merged bio, or an extent of one. `unowned` is what it would be as a request.
    pub fn merge(
        &mut self,
        record: &start_record,
        unowned: &InFlight,
        names: &mut Names,
        out: &mut Emitter,
    ) {
        let extents = match self.carried_out(record, unowned) {
            Some(above) => self.inherited(&unowned.request, above),
            None => vec![self.attributed(record, &unowned.request, names, out)],
        };
        extents.into_iter().for_each(|extent| {
            self.shares.merge(unowned.disk, unowned.request.op, extent, out.now)
        });
    }

    fn attributed(
        &self,
        record: &start_record,
        like: &Request,
        names: &mut Names,
        out: &mut Emitter,
    ) -> Extent {
        let start_record { sector, bytes, .. } = *record;
        let mut request = Request { sector, bytes, owner: None, flusher: None, ..*like };
        self.owners.attribute(record, &mut request, names, out);
        Extent::of(&request)
    }

    pub fn reset_for_gap(&mut self) {
        (self.stacked_bios, self.shares) = Default::default();
    }
}
