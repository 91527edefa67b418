//! Joins the records of each request and bio, and recovers from those that are missing.
//!
//! # How a request is counted
//!
//! | What happens to it | How it counts |
//! |---|---|
//! | Merged | Once. Each byte keeps its own owner. |
//! | Split | Each part counts. |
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

mod untraced;

use rustc_hash::FxHashSet;

use super::Settings;
use super::async_contexts::AsyncContexts;
use super::attribution::Attribution;
use super::disks::Disks;
use super::emitter::Emitter;
use super::in_flight::{InFlight, InFlightTable, SeenAs, Stage};
use super::names::Names;
use super::shares::{Extent, to_shares};
use super::throttles::{Awaited, Throttles};
use super::untimed::{RequestCounts, UntimedTotals};
use crate::capture::wire::{
    self, bio_complete_record, complete_flag, complete_record, remap_record, request_record,
    start_record, to_op,
};
use crate::model::{
    Event, Hold, Loss, MILLISECOND, Nanos, Op, Origin, Prior, Request, SECOND, Share, Slot,
    ThreadId, Timing,
};
pub use untraced::PresenceCheck;

/// A request's presence is checked at this age, which is before it can count as stuck.
const CHECK_AGE: Nanos = 600 * MILLISECOND;
/// If no request has taken a merged bio by this age, its request's issue was missed.
const MERGED_AGE: Nanos = 600 * SECOND;

pub struct RequestDecoder {
    starts_by_bio: bool,
    light: bool,
    attribution: Attribution,
    open: InFlightTable,
    pub contexts: AsyncContexts,
    pub throttles: Throttles,
    pub untimed: UntimedTotals,
    /// A request has begun since [`Self::is_quiet`] was last called.
    any_began: bool,
}

/// The fields that every record of a request has.
#[derive(Clone, Copy)]
struct RequestFields {
    address: u64,
    disk: u32,
    op: Op,
    sector: u64,
    bytes: u32,
}

macro_rules! fields {
    ($record:expr, $op:expr) => {
        RequestFields {
            address: $record.address,
            disk: $record.disk,
            op: $op,
            sector: $record.sector,
            bytes: $record.bytes,
        }
    };
}
use fields;

impl RequestFields {
    /// Whether an open request has the same operation, and starts within these sectors.
    fn covers(&self, open: &InFlight) -> bool {
        let Request { op, sector, bytes, .. } = open.request;
        op == self.op && bytes > 0 && sector.wrapping_sub(self.sector) < u64::from(self.bytes / 512)
    }
}

impl RequestDecoder {
    pub fn new(settings: &Settings) -> Self {
        Self {
            starts_by_bio: settings.starts_by_bio,
            light: settings.features.light,
            attribution: Attribution::new(&settings.missing),
            open: InFlightTable::default(),
            contexts: AsyncContexts::new(settings.features.follows_switches()),
            throttles: Throttles::default(),
            untimed: UntimedTotals::new(settings.spans),
            any_began: false,
        }
    }

    #[inline]
    pub fn start(&mut self, record: &start_record, names: &mut Names, out: &mut Emitter) {
        self.open_owned(record, SeenAs::Request, names, out);
    }

    #[inline(never)]
    pub fn extent(&mut self, record: &start_record, names: &mut Names, out: &mut Emitter) {
        if record.address == 0 {
            let fields = fields!(record, to_op(record.op));
            if let Some(unowned) = self.unowned(fields, SeenAs::Request, &mut names.disks, out) {
                self.attribution.merge(record, &unowned, names, out);
            }
        } else if let Some(slot) = self.open.find(record.address) {
            let open = self.open.get(slot);
            self.attribution.divide(record, open, names, out);
            let last =
                record.sector + u64::from(record.bytes / 512) == Extent::of(&open.request).end();
            if last && !open.inherited {
                self.share_bio(slot, out);
            }
        }
    }

    #[inline]
    pub fn issue(&mut self, record: &request_record, names: &mut Names, out: &mut Emitter) {
        let fields = fields!(record, to_op(record.op));
        let mut slot = self.find(fields, record.first_bio);
        // The last request at this address ended unseen. The new one has no start record, or one
        // under its bio's address.
        if let Some(stale) = slot.filter(|&slot| self.open.get(slot).stage == Stage::OnDevice) {
            self.end_unseen(stale, &mut names.disks, out);
            slot = self.find(fields, record.first_bio);
        }
        let late = || self.open_late(fields, record.age, &mut names.disks, out);
        let Some(slot) = slot.or_else(late) else { return };
        if !self.open.absorbed.is_empty() {
            let disk = self.open.get(slot).disk;
            self.end_merges(Some(slot), |open| open.disk == disk && fields.covers(open), out);
        }
        self.share_request(slot, fields, out);
        self.put_on_device(slot, fields, out);
    }

    #[inline(never)]
    pub fn requeue(&mut self, record: &request_record, out: &mut Emitter) {
        if let Some(slot) = self.open.find(record.address) {
            self.return_to_queue(slot, true, out);
        }
    }

    #[inline(never)]
    pub fn merge(&mut self, record: &request_record, out: &Emitter) {
        if let Some(slot) = self.find(fields!(record, to_op(record.op)), record.first_bio) {
            let InFlight { disk, request, .. } = *self.open.get(slot);
            for extent in self.attribution.shares.take(&request) {
                self.attribution.shares.merge(disk, request.op, extent, out.now);
            }
            self.open.absorb(slot);
        }
    }

    #[inline]
    pub fn complete(&mut self, record: &complete_record, names: &mut Names, out: &mut Emitter) {
        let (fields, disks) = (fields!(record, record.op()), &mut names.disks);
        let (found, last) =
            (self.find(fields, record.first_bio), record.has(complete_flag::COMPLETE_FINAL));
        if found.is_none() && record.has(complete_flag::COMPLETE_EMPTY) {
            return;
        }
        let Some(slot) = found.or_else(|| self.open_late(fields, record.age, disks, out)) else {
            return self.untimed.completed(record, disks, out);
        };
        disks.count(fields.disk, fields.op, last.into(), fields.bytes.into());
        if last {
            self.share_request(slot, fields, out);
        }
        let open = self.open.get(slot);
        open.done_bytes = open.done_bytes.saturating_add(fields.bytes);
        let issue_unseen = open.stage == Stage::New && record.has(complete_flag::COMPLETE_ISSUED);
        if open.timing == Timing::Whole && (issue_unseen || found.is_none()) {
            open.timing = Timing::Total;
        }
        if last {
            self.end(slot, wire::errno(record.status), out);
        } else if record.has(complete_flag::COMPLETE_DATA_DONE) {
            self.return_to_queue(slot, false, out);
        }
    }

    /// A bio has no queue to wait in: all its time is the device's.
    #[inline(never)]
    pub fn bio_start(&mut self, record: &start_record, names: &mut Names, out: &mut Emitter) {
        let Some(slot) = self.open_owned(record, SeenAs::Bio, names, out) else {
            return self.untimed.bio_started(record, &mut names.disks, out);
        };
        self.put_on_device(slot, fields!(record, to_op(record.op)), out);
        let open = self.open.get(slot);
        self.attribution.stacked_bios.begin(open.disk, &open.request, open.tid);
        self.share_bio(slot, out);
    }

    /// Parts that were split off a bio complete too, but have no start and are ignored.
    #[inline(never)]
    pub fn bio_complete(&mut self, record: &bio_complete_record, out: &mut Emitter) {
        self.end_bio(record.address, Timing::Whole, wire::errno(record.status), out);
    }

    /// If the bio itself is passed down, rather than a clone, its end will not be reported.
    #[inline(never)]
    pub fn remap(&mut self, record: &remap_record, disks: &Disks, out: &mut Emitter) {
        let itself = self.open_bio(record.address).is_some();
        self.attribution.stacked_bios.pass_down(record, itself, disks);
        self.end_bio(record.address, Timing::Unknown, 0, out);
    }

    pub fn sleep_throttled(
        &mut self,
        sleeper: (ThreadId, Hold),
        awaited: Awaited,
        out: &mut Emitter,
    ) {
        self.throttles.sleep(sleeper, awaited, self.open.iter_mut().map(|open| &*open), out);
    }

    /// Drops all open requests at a gap. A request will be counted when it completes, but a bio
    /// must be counted now.
    pub fn abandon(&mut self, out: &mut Emitter) {
        self.attribution.reset_for_gap();
        self.contexts.reset_for_gap();
        self.throttles = Throttles::default();
        for InFlight { request, done_bytes, source, .. } in
            std::mem::take(&mut self.open).iter_mut()
        {
            let (count, bytes) =
                if *source == SeenAs::Bio { (1, request.bytes) } else { (0, *done_bytes) };
            let totals = RequestCounts { count, bytes: bytes.into(), errors: 0 };
            self.untimed.add_counted(request.device, request.op, totals, out.now);
        }
    }

    pub fn tidy(&mut self, out: &mut Emitter) {
        // Merged discards need not be adjacent, so some are never matched to the request that
        // absorbed them.
        let now = out.now;
        self.end_merges(None, |open| now - open.since > CHECK_AGE, out);
        self.untimed.emit(out);
        self.contexts.tidy(now);
        self.attribution.stacked_bios.tidy();
        if self.attribution.shares.has_merged() {
            let waiting = self.open.iter_mut().filter(|open| open.stage == Stage::New);
            let disks = FxHashSet::from_iter(waiting.map(|open| open.disk));
            self.attribution
                .shares
                .retain_merged(|disk, since| disks.contains(&disk) && now - since < MERGED_AGE);
        }
    }

    /// Every share of every open request.
    pub fn shares(&mut self) -> impl Iterator<Item = Share> {
        self.open.iter_mut().map(|open| open.request.whole()).chain(self.attribution.shares.all())
    }

    /// The disk key of each open request.
    pub fn disks(&mut self) -> impl Iterator<Item = u32> {
        self.open.iter_mut().map(|open| open.disk_key)
    }

    pub fn is_quiet(&mut self) -> bool {
        !std::mem::take(&mut self.any_began) && self.open.is_empty()
    }

    pub fn has_open_bios(&self) -> bool {
        !self.attribution.stacked_bios.is_empty()
    }

    /// Opens a request or a bio that is seen in its submitter's context.
    #[inline(always)]
    fn open_owned(
        &mut self,
        record: &start_record,
        source: SeenAs,
        names: &mut Names,
        out: &mut Emitter,
    ) -> Option<Slot> {
        if let Some(slot) = self.open.find(record.address) {
            self.end_unseen(slot, &mut names.disks, out);
        }
        self.any_began = true;
        let mut open =
            self.unowned(fields!(record, to_op(record.op)), source, &mut names.disks, out)?;
        self.attribution.start(record, &mut open, names, out);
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
        fields: RequestFields,
        age: u32,
        disks: &mut Disks,
        out: &mut Emitter,
    ) -> Option<Slot> {
        let mut open = self.unowned(fields, SeenAs::Request, disks, out)?;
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
    fn unowned(
        &self,
        fields: RequestFields,
        source: SeenAs,
        disks: &mut Disks,
        out: &mut Emitter,
    ) -> Option<InFlight> {
        let sector = (fields.bytes > 0).then_some(fields.sector);
        let Some(resolved) = disks.resolve(fields.disk, sector, out) else {
            out.lost[Loss::Unpaired] += 1;
            return None;
        };
        let Some(slot) = self.open.vacancy() else {
            out.lost[Loss::TableFull] += 1;
            return None;
        };
        let request = Request {
            slot,
            device: resolved.device,
            op: fields.op,
            origin: if fields.op == Op::Flush { Origin::Sync } else { Origin::Other },
            sector: sector.unwrap_or(0),
            bytes: fields.bytes,
            owner: None,
            flusher: None,
            file: None,
            via: resolved.via,
            prior: Prior::default(),
        };
        Some(InFlight {
            request,
            address: fields.address,
            disk_key: fields.disk,
            disk: resolved.disk,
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
    fn find(&mut self, fields: RequestFields, first_bio: u64) -> Option<Slot> {
        let by_address = self.open.find(fields.address);
        by_address.or_else(|| {
            (self.starts_by_bio && first_bio != 0).then(|| self.find_by_bio(fields, first_bio))?
        })
    }

    /// Before Linux 6.5 a request starts under its first bio's address. A front merge replaces
    /// that bio, but leaves its sector within the request.
    #[inline(never)]
    fn find_by_bio(&mut self, fields: RequestFields, first_bio: u64) -> Option<Slot> {
        let is_waiting = |open: &InFlight| {
            open.stage == Stage::New
                && open.disk_key >> 8 == fields.disk >> 8
                && open.request.op == fields.op
        };
        let slot =
            self.open.find(first_bio).filter(|&slot| is_waiting(self.open.get(slot))).or_else(
                || {
                    let covered =
                        self.open.iter_mut().filter(|open| is_waiting(open) && fields.covers(open));
                    Some(covered.min_by_key(|open| open.since)?.request.slot)
                },
            )?;
        self.open.readdress(slot, fields.address);
        Some(slot)
    }

    /// Emits a request's shares. Its sectors are final when it first leaves the queue.
    #[inline(always)]
    fn share_request(&mut self, slot: Slot, fields: RequestFields, out: &mut Emitter) {
        let open = self.open.get(slot);
        let is_mixed =
            open.divided || (fields.bytes > open.request.bytes && fields.op != Op::Discard);
        if is_mixed && open.stage == Stage::New && open.done_bytes == 0 {
            let sectors =
                fields.sector..fields.sector.saturating_add(u64::from(fields.bytes / 512));
            let shares = self.attribution.shares.gather(open.disk, &open.request, sectors);
            open.divided = self.attribution.shares.emit(&open.request, shares, out);
        }
    }

    /// Emits a bio's shares. The bio keeps its extents, for the requests below it.
    fn share_bio(&mut self, slot: Slot, out: &mut Emitter) {
        let open = self.open.get(slot);
        if open.source == SeenAs::Bio && open.divided {
            let shares = to_shares(self.attribution.shares.extents(slot).unwrap_or_default());
            self.attribution.shares.emit(&open.request, shares, out);
        }
    }

    #[inline(always)]
    fn put_on_device(
        &mut self,
        slot: Slot,
        RequestFields { sector, bytes, .. }: RequestFields,
        out: &mut Emitter,
    ) {
        let open = self.open.get(slot);
        (open.stage, open.since, open.verified) = (Stage::OnDevice, out.now, false);
        open.request.bytes = bytes;
        out.emit(Event::Issued { slot, sector: if bytes > 0 { sector } else { 0 }, bytes });
    }

    fn return_to_queue(&mut self, slot: Slot, retry: bool, out: &mut Emitter) {
        let open = self.open.get(slot);
        if open.stage == Stage::OnDevice {
            (open.stage, open.since, open.verified) = (Stage::Returned, out.now, false);
            out.emit(Event::Returned { slot, retry });
        }
    }

    #[inline(never)]
    fn end_merges(
        &mut self,
        into: Option<Slot>,
        ends: impl Fn(&InFlight) -> bool,
        out: &mut Emitter,
    ) {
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
        self.open.find(address).filter(|&slot| self.open.get(slot).source == SeenAs::Bio)
    }

    fn end_bio(&mut self, address: u64, timing: Timing, errno: u16, out: &mut Emitter) {
        let Some(slot) = self.open_bio(address) else { return };
        let open = self.open.get(slot);
        (open.timing, open.done_bytes) = (timing, open.request.bytes);
        self.end(slot, errno, out);
    }

    /// Ends a request whose completion was missed. It counts, with unknown latency, unless it may
    /// have been merged into another or counted already.
    #[cold]
    fn end_unseen(&mut self, slot: Slot, disks: &mut Disks, out: &mut Emitter) {
        let open = self.open.get(slot);
        let may_have_merged = open.stage == Stage::New && open.request.bytes > 0;
        if may_have_merged || open.source == SeenAs::Survey {
            out.lost[Loss::Unpaired] += u64::from(may_have_merged);
            self.remove(slot, out);
            return out.emit(Event::Merged { slot, into: None });
        }
        // The last issue was for all the bytes that remained.
        let rest = if open.stage == Stage::OnDevice { open.request.bytes } else { 0 };
        (open.timing, open.done_bytes) = (Timing::Unknown, open.done_bytes.saturating_add(rest));
        disks.count(open.disk_key, open.request.op, 1, rest.into());
        self.end(slot, 0, out);
    }

    #[inline(always)]
    fn end(&mut self, slot: Slot, errno: u16, out: &mut Emitter) {
        let InFlight { done_bytes: bytes, timing, .. } = self.remove(slot, out);
        out.lost[Loss::Unpaired] += u64::from(timing == Timing::Unknown);
        out.emit(Event::Completed { slot, bytes, errno, timing });
    }

    #[inline(always)]
    fn remove(&mut self, slot: Slot, out: &mut Emitter) -> InFlight {
        let open = self.open.remove(slot);
        if open.source == SeenAs::Bio {
            self.attribution.stacked_bios.end(open.disk, &open.request, open.tid);
        }
        if open.divided {
            self.attribution.shares.forget(slot);
        }
        self.throttles.count(&open, -1, out);
        if open.context != 0 {
            self.contexts.request_ended(open.context, out);
        }
        open
    }
}
