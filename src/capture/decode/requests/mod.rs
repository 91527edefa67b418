//! Joins the records of each request and bio, and recovers from those that are missing.
//!
//! # How a request is counted
//!
//! | What happens to it | How it counts |
//! |---|---|
//! | Merged | Once. Each byte keeps its own owner. |
//! | Split | Each piece counts. |
//! | Completed in parts | Once, with all its bytes |
//! | Needs a cache flush | As one write, which includes the wait for the flush, and one flush |
//! | Is only a flush | As a write of no bytes, and one flush |
//! | Requeued, retried or timed out | Once, timed from its first start, with `retries` |
//! | Failed | In `count` and `errors`. Its marker names the error. |
//! | Declined with "not supported" or "try again" | In `count` only: the sender expects it |
//! | Passed through, as by `smartctl` or `nvme` | Not at all |
//! | On the device before the run | With its whole latency but no owner. It can be stuck. |
//! | In a scheduler's queue before the run | It is first seen when it is issued. |
//!
//! A bio that was in flight before the run is not seen, but the requests below it are.

mod unfollowed;

use rustc_hash::FxHashSet;

use super::Settings;
use super::claims::Claims;
use super::contexts::Contexts;
use super::disks::Disks;
use super::names::Names;
use super::open::{Open, OpenRequests, Source, Stage};
use super::out::Out;
use super::overflow::{Overflow, Totals};
use super::shares::{Piece, summed};
use super::throttles::{Awaited, Throttles};
use crate::capture::wire::{
    self, bio_complete_record, complete_flag, complete_record, remap_record, request_record,
    start_record, to_op,
};
use crate::model::{
    Event, Hold, Loss, MILLISECOND, Nanos, Op, Origin, Prior, Request, SECOND, Share, Slot,
    ThreadId, Timing,
};
pub use unfollowed::PresenceCheck;

/// A request is checked at this age, which is before it can count as stuck.
const CHECK_AGE: Nanos = 600 * MILLISECOND;
/// A merged bio that no request has taken by this age was in one whose issue went unseen.
const MERGED_AGE: Nanos = 600 * SECOND;

pub struct Requests {
    starts_by_bio: bool,
    light: bool,
    claims: Claims,
    open: OpenRequests,
    pub contexts: Contexts,
    pub throttles: Throttles,
    pub overflow: Overflow,
    /// One has begun since [`Self::is_quiet`] was last asked.
    any_began: bool,
}

/// What every record of a request says of it.
#[derive(Clone, Copy)]
struct Seen {
    address: u64,
    disk: u32,
    op: Op,
    sector: u64,
    bytes: u32,
}

macro_rules! seen {
    ($record:expr, $op:expr) => {
        Seen {
            address: $record.address,
            disk: $record.disk,
            op: $op,
            sector: $record.sector,
            bytes: $record.bytes,
        }
    };
}
use seen;

impl Seen {
    /// Whether an open request is of its kind, and starts within its extent.
    fn covers(&self, open: &Open) -> bool {
        let Request { op, sector, bytes, .. } = open.request;
        op == self.op && bytes > 0 && sector.wrapping_sub(self.sector) < u64::from(self.bytes / 512)
    }
}

impl Requests {
    pub fn new(settings: &Settings) -> Self {
        Self {
            starts_by_bio: settings.starts_by_bio,
            light: settings.features.light,
            claims: Claims::new(&settings.missing),
            open: OpenRequests::default(),
            contexts: Contexts::new(settings.features.follows_switches()),
            throttles: Throttles::default(),
            overflow: Overflow::new(settings.spans),
            any_began: false,
        }
    }

    #[inline]
    pub fn start(&mut self, record: &start_record, names: &mut Names, out: &mut Out) {
        self.open_owned(record, Source::Request, names, out);
    }

    #[inline(never)]
    pub fn piece(&mut self, record: &start_record, names: &mut Names, out: &mut Out) {
        if record.address == 0 {
            let seen = seen!(record, to_op(record.op));
            if let Some(blank) = self.blank(seen, Source::Request, &mut names.disks, out) {
                self.claims.merge(record, &blank, names, out);
            }
        } else if let Some(slot) = self.open.find(record.address) {
            let open = self.open.get(slot);
            self.claims.divide(record, open, names, out);
            let last =
                record.sector + u64::from(record.bytes / 512) == Piece::of(&open.request).end();
            if last && !open.inherited {
                self.share_bio(slot, out);
            }
        }
    }

    #[inline]
    pub fn issue(&mut self, record: &request_record, names: &mut Names, out: &mut Out) {
        let seen = seen!(record, to_op(record.op));
        let mut slot = self.find(seen, record.first_bio);
        // Its last life ended unseen. This one has no start, or one under its bio's address.
        if let Some(stale) = slot.filter(|&slot| self.open.get(slot).stage == Stage::OnDevice) {
            self.end_unseen(stale, &mut names.disks, out);
            slot = self.find(seen, record.first_bio);
        }
        let late = || self.open_late(seen, record.age, &mut names.disks, out);
        let Some(slot) = slot.or_else(late) else { return };
        if !self.open.absorbed.is_empty() {
            let disk = self.open.get(slot).disk;
            self.end_merges(Some(slot), |open| open.disk == disk && seen.covers(open), out);
        }
        self.share_request(slot, seen, out);
        self.put_on_device(slot, seen, out);
    }

    #[inline(never)]
    pub fn requeue(&mut self, record: &request_record, out: &mut Out) {
        if let Some(slot) = self.open.find(record.address) {
            self.take_back(slot, true, out);
        }
    }

    #[inline(never)]
    pub fn merge(&mut self, record: &request_record, out: &Out) {
        if let Some(slot) = self.find(seen!(record, to_op(record.op)), record.first_bio) {
            let Open { disk, request, .. } = *self.open.get(slot);
            for piece in self.claims.shares.take(&request) {
                self.claims.shares.merge(disk, request.op, piece, out.now);
            }
            self.open.absorb(slot);
        }
    }

    #[inline]
    pub fn complete(&mut self, record: &complete_record, names: &mut Names, out: &mut Out) {
        let (seen, disks) = (seen!(record, record.op()), &mut names.disks);
        let (found, last) =
            (self.find(seen, record.first_bio), record.has(complete_flag::COMPLETE_FINAL));
        if found.is_none() && record.has(complete_flag::COMPLETE_EMPTY) {
            return;
        }
        let Some(slot) = found.or_else(|| self.open_late(seen, record.age, disks, out)) else {
            return self.overflow.completed(record, disks, out);
        };
        disks.count(seen.disk, seen.op, last.into(), seen.bytes.into());
        if last {
            self.share_request(slot, seen, out);
        }
        let open = self.open.get(slot);
        open.done_bytes = open.done_bytes.saturating_add(seen.bytes);
        let issue_unseen = open.stage == Stage::New && record.has(complete_flag::COMPLETE_ISSUED);
        if open.timing == Timing::Whole && (issue_unseen || found.is_none()) {
            open.timing = Timing::Total;
        }
        if last {
            self.end(slot, wire::errno(record.status), out);
        } else if record.has(complete_flag::COMPLETE_DATA_DONE) {
            self.take_back(slot, false, out);
        }
    }

    /// A bio has no queue to wait in: all its time is the device's.
    #[inline(never)]
    pub fn bio_start(&mut self, record: &start_record, names: &mut Names, out: &mut Out) {
        let Some(slot) = self.open_owned(record, Source::Bio, names, out) else {
            return self.overflow.bio_started(record, &mut names.disks, out);
        };
        self.put_on_device(slot, seen!(record, to_op(record.op)), out);
        let open = self.open.get(slot);
        self.claims.stacking.begin(open.disk, &open.request, open.tid);
        self.share_bio(slot, out);
    }

    /// Pieces that were split off a bio complete too, but were never started.
    #[inline(never)]
    pub fn bio_complete(&mut self, record: &bio_complete_record, out: &mut Out) {
        self.end_bio(record.address, Timing::Whole, wire::errno(record.status), out);
    }

    /// If the bio itself is sent on, rather than a clone of it, its end will not be reported.
    #[inline(never)]
    pub fn remap(&mut self, record: &remap_record, disks: &Disks, out: &mut Out) {
        let itself = self.open_bio(record.address).is_some();
        self.claims.stacking.pass_down(record, itself, disks);
        self.end_bio(record.address, Timing::Unknown, 0, out);
    }

    pub fn sleep_throttled(&mut self, sleeper: (ThreadId, Hold), awaited: Awaited, out: &mut Out) {
        self.throttles.sleep(sleeper, awaited, self.open.iter_mut().map(|open| &*open), out);
    }

    /// At a gap. A request will be counted when it completes, but a bio must be counted now.
    pub fn abandon(&mut self, out: &mut Out) {
        self.claims.lose_track();
        self.contexts.lose_track();
        self.throttles = Throttles::default();
        for Open { request, done_bytes, source, .. } in std::mem::take(&mut self.open).iter_mut() {
            let (count, bytes) =
                if *source == Source::Bio { (1, request.bytes) } else { (0, *done_bytes) };
            let totals = Totals { count, bytes: bytes.into(), errors: 0 };
            self.overflow.add_counted(request.device, request.op, totals, out.now);
        }
    }

    pub fn tidy(&mut self, out: &mut Out) {
        // Merged discards need not be adjacent, so some absorbed requests never find their new home.
        let now = out.now;
        self.end_merges(None, |open| now - open.since > CHECK_AGE, out);
        self.overflow.emit(out);
        self.contexts.tidy(now);
        self.claims.stacking.tidy();
        if self.claims.shares.has_merged() {
            let waiting = self.open.iter_mut().filter(|open| open.stage == Stage::New);
            let disks = FxHashSet::from_iter(waiting.map(|open| open.disk));
            self.claims
                .shares
                .retain_merged(|disk, since| disks.contains(&disk) && now - since < MERGED_AGE);
        }
    }

    /// All that the open requests are charged to.
    pub fn shares(&mut self) -> impl Iterator<Item = Share> {
        self.open.iter_mut().map(|open| open.request.whole()).chain(self.claims.shares.all())
    }

    /// The disk field of each open request.
    pub fn disks(&mut self) -> impl Iterator<Item = u32> {
        self.open.iter_mut().map(|open| open.field)
    }

    pub fn is_quiet(&mut self) -> bool {
        !std::mem::take(&mut self.any_began) && self.open.is_empty()
    }

    pub fn has_open_bios(&self) -> bool {
        !self.claims.stacking.is_empty()
    }

    /// Opens a request or a bio that is seen in its submitter's context.
    #[inline(always)]
    fn open_owned(
        &mut self,
        record: &start_record,
        source: Source,
        names: &mut Names,
        out: &mut Out,
    ) -> Option<Slot> {
        if let Some(slot) = self.open.find(record.address) {
            self.end_unseen(slot, &mut names.disks, out);
        }
        self.any_began = true;
        let mut open =
            self.blank(seen!(record, to_op(record.op)), source, &mut names.disks, out)?;
        self.claims.start(record, &mut open, names, out);
        out.emit(Event::Queued(open.request));
        if open.context != 0 {
            self.contexts.request_began(open.context, out);
        }
        self.throttles.count(&open, 1, out);
        self.open.insert(open);
        Some(open.request.slot)
    }

    /// Opens a request whose start was not seen: a flush, a clone, or one older than the run.
    #[cold]
    fn open_late(
        &mut self,
        seen: Seen,
        age: u32,
        disks: &mut Disks,
        out: &mut Out,
    ) -> Option<Slot> {
        let mut open = self.blank(seen, Source::Request, disks, out)?;
        match wire::age(age) {
            Some(age) => open.request.prior.age = age,
            None => open.timing = Timing::Unknown,
        }
        out.emit(Event::Queued(open.request));
        self.open.insert(open);
        Some(open.request.slot)
    }

    /// An entry with no owner, for the vacant slot.
    #[inline(always)]
    fn blank(&self, seen: Seen, source: Source, disks: &mut Disks, out: &mut Out) -> Option<Open> {
        let sector = (seen.bytes > 0).then_some(seen.sector);
        let Some(target) = disks.target(seen.disk, sector, out) else {
            out.lost[Loss::Unpaired] += 1;
            return None;
        };
        let Some(slot) = self.open.vacancy() else {
            out.lost[Loss::TableFull] += 1;
            return None;
        };
        let request = Request {
            slot,
            device: target.device,
            op: seen.op,
            origin: if seen.op == Op::Flush { Origin::Sync } else { Origin::Other },
            sector: sector.unwrap_or(0),
            bytes: seen.bytes,
            owner: None,
            flusher: None,
            file: None,
            via: target.via,
            prior: Prior::default(),
        };
        Some(Open {
            request,
            address: seen.address,
            field: seen.disk,
            disk: target.disk,
            stage: Stage::New,
            since: out.now,
            done_bytes: 0,
            timing: Timing::Whole,
            source,
            tid: 0,
            context: 0,
            inherited: false,
            divided: false,
            verified: false,
        })
    }

    #[inline(always)]
    fn find(&mut self, seen: Seen, first_bio: u64) -> Option<Slot> {
        let by_address = self.open.find(seen.address);
        by_address.or_else(|| {
            (self.starts_by_bio && first_bio != 0).then(|| self.find_by_bio(seen, first_bio))?
        })
    }

    /// Before Linux 6.5 a request starts under its first bio's address. A front merge replaces
    /// that bio, but leaves its sector within the request.
    #[inline(never)]
    fn find_by_bio(&mut self, seen: Seen, first_bio: u64) -> Option<Slot> {
        let is_waiting = |open: &Open| {
            open.stage == Stage::New
                && open.field >> 8 == seen.disk >> 8
                && open.request.op == seen.op
        };
        let slot =
            self.open.find(first_bio).filter(|&slot| is_waiting(self.open.get(slot))).or_else(
                || {
                    let covered =
                        self.open.iter_mut().filter(|open| is_waiting(open) && seen.covers(open));
                    Some(covered.min_by_key(|open| open.since)?.request.slot)
                },
            )?;
        self.open.readdress(slot, seen.address);
        Some(slot)
    }

    /// A request's extent is final when it first leaves the queue.
    #[inline(always)]
    fn share_request(&mut self, slot: Slot, seen: Seen, out: &mut Out) {
        let open = self.open.get(slot);
        let is_mixed = open.divided || (seen.bytes > open.request.bytes && seen.op != Op::Discard);
        if is_mixed && open.stage == Stage::New && open.done_bytes == 0 {
            let sectors = seen.sector..seen.sector.saturating_add(u64::from(seen.bytes / 512));
            let shares = self.claims.shares.gather(open.disk, &open.request, sectors);
            open.divided = self.claims.shares.tell(&open.request, shares, out);
        }
    }

    /// A bio keeps its pieces, for the requests below it.
    fn share_bio(&mut self, slot: Slot, out: &mut Out) {
        let open = self.open.get(slot);
        if open.source == Source::Bio && open.divided {
            let shares = summed(self.claims.shares.pieces(slot).unwrap_or_default());
            self.claims.shares.tell(&open.request, shares, out);
        }
    }

    #[inline(always)]
    fn put_on_device(&mut self, slot: Slot, Seen { sector, bytes, .. }: Seen, out: &mut Out) {
        let open = self.open.get(slot);
        (open.stage, open.since, open.verified) = (Stage::OnDevice, out.now, false);
        open.request.bytes = bytes;
        out.emit(Event::Issued { slot, sector: if bytes > 0 { sector } else { 0 }, bytes });
    }

    fn take_back(&mut self, slot: Slot, retry: bool, out: &mut Out) {
        let open = self.open.get(slot);
        if open.stage == Stage::OnDevice {
            (open.stage, open.since, open.verified) = (Stage::Returned, out.now, false);
            out.emit(Event::Returned { slot, retry });
        }
    }

    #[inline(never)]
    fn end_merges(&mut self, into: Option<Slot>, ends: impl Fn(&Open) -> bool, out: &mut Out) {
        let mut absorbed = std::mem::take(&mut self.open.absorbed);
        absorbed.retain(|&slot| {
            let ended = ends(self.open.get(slot));
            if ended {
                self.remove(slot, out);
                out.emit(Event::Merged { slot, into });
            }
            !ended
        });
        self.open.absorbed = absorbed;
    }

    fn open_bio(&mut self, address: u64) -> Option<Slot> {
        self.open.find(address).filter(|&slot| self.open.get(slot).source == Source::Bio)
    }

    fn end_bio(&mut self, address: u64, timing: Timing, errno: u16, out: &mut Out) {
        let Some(slot) = self.open_bio(address) else { return };
        let open = self.open.get(slot);
        (open.timing, open.done_bytes) = (timing, open.request.bytes);
        self.end(slot, errno, out);
    }

    /// It counts, with unknown latency, unless it may have been merged into another or counted
    /// already.
    #[cold]
    fn end_unseen(&mut self, slot: Slot, disks: &mut Disks, out: &mut Out) {
        let open = self.open.get(slot);
        let may_have_merged = open.stage == Stage::New && open.request.bytes > 0;
        if may_have_merged || open.source == Source::Survey {
            out.lost[Loss::Unpaired] += u64::from(may_have_merged);
            self.remove(slot, out);
            return out.emit(Event::Merged { slot, into: None });
        }
        // What was issued last is what was left to do.
        let rest = if open.stage == Stage::OnDevice { open.request.bytes } else { 0 };
        (open.timing, open.done_bytes) = (Timing::Unknown, open.done_bytes.saturating_add(rest));
        disks.count(open.field, open.request.op, 1, rest.into());
        self.end(slot, 0, out);
    }

    #[inline(always)]
    fn end(&mut self, slot: Slot, errno: u16, out: &mut Out) {
        let Open { done_bytes: bytes, timing, .. } = self.remove(slot, out);
        out.lost[Loss::Unpaired] += u64::from(timing == Timing::Unknown);
        out.emit(Event::Completed { slot, bytes, errno, timing });
    }

    #[inline(always)]
    fn remove(&mut self, slot: Slot, out: &mut Out) -> Open {
        let open = self.open.remove(slot);
        if open.source == Source::Bio {
            self.claims.stacking.end(open.disk, &open.request, open.tid);
        }
        if open.divided {
            self.claims.shares.forget(slot);
        }
        self.throttles.count(&open, -1, out);
        if open.context != 0 {
            self.contexts.request_ended(open.context, out);
        }
        open
    }
}
