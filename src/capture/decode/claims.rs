//! Says whose a new request or a piece of one is, and which layer above it works for.

use super::names::Names;
use super::open::Open;
use super::out::Out;
use super::owners::Owners;
use super::shares::{Piece, Shares};
use super::stacking::Stacking;
use crate::capture::wire::{start_record, to_origin};
use crate::model::{Feature, Missing, Origin, Request};

pub struct Claims {
    owners: Owners,
    follows_bios: bool,
    pub stacking: Stacking,
    pub shares: Shares,
}

impl Claims {
    pub fn new(missing: &Missing) -> Self {
        Self {
            owners: Owners::new(missing),
            follows_bios: !missing.contains(Feature::StackedDevices),
            stacking: Stacking::default(),
            shares: Shares::default(),
        }
    }

    /// Fills in an entry that has no owner yet.
    #[inline(always)]
    pub fn start(
        &mut self,
        record: &start_record,
        open: &mut Open,
        names: &mut Names,
        out: &mut Out,
    ) {
        open.tid = record.tid;
        if let Some(above) = self.carried_out(record, open) {
            return self.inherit(open, above);
        }
        let request = &mut open.request;
        let submitter = self.owners.attribute(record, request, names, out);
        open.context = submitter.context;
        // A resync is on no layer above.
        if let Some(holders) = names.disks.holders(request.device)
            && self.follows_bios
            && request.origin != Origin::Resync
        {
            request.via =
                self.stacking.holder(holders, record.tid, submitter.is_program).or(request.via);
        }
    }

    /// The bio above that an entry carries out. A resync may cross a program's bio by chance.
    #[inline(always)]
    fn carried_out(&self, record: &start_record, open: &Open) -> Option<(Request, u64)> {
        self.stacking.above(open.disk, &open.request).filter(|(bio, _)| {
            to_origin(record.flags) != Origin::Resync || bio.origin == Origin::Resync
        })
    }

    #[inline(never)]
    fn inherit(&mut self, open: &mut Open, above: (Request, u64)) {
        let pieces = self.inherited(&open.request, above);
        open.request =
            Request { via: Some(above.0.device), ..open.request.given_to(pieces[0].share) };
        (open.inherited, open.divided) = (true, pieces.len() > 1);
        if open.divided {
            pieces.into_iter().for_each(|piece| self.shares.divide(open.request.slot, piece));
        }
    }

    /// The pieces of a request that carries out a bio from this sector on; at least one.
    fn inherited(&self, request: &Request, (bio, sector): (Request, u64)) -> Vec<Piece> {
        let whole = Piece::of(&request.given_to(bio.whole()));
        let sectors = sector..Piece { sector, ..whole }.end();
        let above = self.shares.pieces(bio.slot).into_iter().flatten();
        let pieces = above.filter_map(|piece| piece.within(&sectors));
        let moved =
            |piece: Piece| Piece { sector: request.sector + (piece.sector - sector), ..piece };
        Some(Vec::from_iter(pieces.map(moved)))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| vec![whole])
    }

    /// A piece of an entry that has just started.
    pub fn divide(
        &mut self,
        record: &start_record,
        open: &mut Open,
        names: &mut Names,
        out: &mut Out,
    ) {
        if !open.inherited {
            let piece = self.attributed(record, &open.request, names, out);
            self.shares.divide(open.request.slot, piece);
            open.divided = true;
        }
    }

    /// A bio, or a piece of one, that has been merged. `blank` is what it would be as a request.
    pub fn merge(&mut self, record: &start_record, blank: &Open, names: &mut Names, out: &mut Out) {
        let pieces = match self.carried_out(record, blank) {
            Some(above) => self.inherited(&blank.request, above),
            None => vec![self.attributed(record, &blank.request, names, out)],
        };
        pieces
            .into_iter()
            .for_each(|piece| self.shares.merge(blank.disk, blank.request.op, piece, out.now));
    }

    fn attributed(
        &self,
        record: &start_record,
        like: &Request,
        names: &mut Names,
        out: &mut Out,
    ) -> Piece {
        let start_record { sector, bytes, .. } = *record;
        let mut request = Request { sector, bytes, owner: None, flusher: None, ..*like };
        self.owners.attribute(record, &mut request, names, out);
        Piece::of(&request)
    }

    pub fn lose_track(&mut self) {
        (self.stacking, self.shares) = Default::default();
    }
}
