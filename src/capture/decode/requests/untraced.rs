//! Requests that are not traced from their start to their end: those that a survey finds, those
//! with only a completion record, and those that the programs have summed.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{CHECK_AGE, RequestDecoder, RequestFields, fields};
use crate::capture::decode::disks::Disks;
use crate::capture::decode::emitter::Emitter;
use crate::capture::decode::in_flight::{InFlight, SeenAs, Stage};
use crate::capture::decode::names::Names;
use crate::capture::decode::untimed;
use crate::capture::request_totals::UndecodedSums;
use crate::capture::wire::{self, complete_flag, complete_record, found_request, to_op};
use crate::model::{Event, Loss, Nanos, Op, Prior, Slot, ThreadId, Timing};

/// A request that ought to be open, for the caller to look for in the kernel.
pub struct PresenceCheck {
    pub address: u64,
    pub since: Nanos,
    pub on_device: bool,
    /// For a bio, its disk. A bio cannot be examined safely, but its disk can.
    pub bio_disk: Option<String>,
}

/// What the kernel itself records about a request: two age fields, and its cgroup's id.
#[derive(Clone, Copy)]
struct AgesAndCgroup {
    age: u32,
    device_age: u32,
    cgroup: u32,
}

impl RequestDecoder {
    /// Opens a request that a survey found on its device.
    pub fn found_by_survey(&mut self, found: &found_request, names: &mut Names, out: &mut Emitter) {
        let found_request { age, device_age, cgroup, .. } = *found;
        let (fields, ages) =
            (fields!(found, to_op(found.op)), AgesAndCgroup { age, device_age, cgroup });
        if self.open.find(fields.address).is_none()
            && let Some(slot) = self.open_from(fields, SeenAs::Survey, ages, names, out)
        {
            self.put_on_device(slot, fields, out);
        }
    }

    /// With `--light`: ends the requests that the latest survey did not find. They have been
    /// summed, or are queued again.
    pub fn keep_only(&mut self, found: Vec<u64>, disks: &mut Disks, out: &mut Emitter) {
        let found = FxHashSet::from_iter(found);
        let gone = self.open.iter_mut().filter(|open| !found.contains(&open.address));
        for slot in Vec::from_iter(gone.map(|open| open.request.slot)) {
            self.end_unseen(slot, disks, out);
        }
    }

    /// A completion with no records before it: one in a gap, or a slow or failed one with `--light`.
    pub fn completion_only(
        &mut self,
        end: &complete_record,
        [device_age, cgroup]: [u32; 2],
        names: &mut Names,
        out: &mut Emitter,
    ) {
        let (fields, ages) =
            (fields!(end, end.op()), AgesAndCgroup { age: end.age, device_age, cgroup });
        let is_whole = end.has(complete_flag::COMPLETE_FINAL)
            && !end.has(complete_flag::COMPLETE_EMPTY)
            && (end.age != 0 || end.status != 0);
        let mut open = |this: &mut Self| this.open_from(fields, SeenAs::Request, ages, names, out);
        let Some(slot) =
            is_whole.then(|| self.open.find(fields.address).or_else(|| open(self))).flatten()
        else {
            return self.untimed.completed(end, &mut names.disks, out);
        };
        names.disks.count(fields.disk, fields.op, 1, fields.bytes.into());
        self.open.get(slot).done_bytes += fields.bytes;
        self.any_began = true;
        self.end(slot, wire::errno(end.status), out);
        out.lost[Loss::RequestDetail] += u64::from(!self.light);
    }

    /// Passes on what the programs have summed.
    pub fn summed(&mut self, summed: UndecodedSums, names: &mut Names, out: &mut Emitter) {
        let UndecodedSums { mut sums, disk, via, owner, file_region, sector } = summed;
        let count = sums.count();
        let Some(device) =
            untimed::count(disk, sums.op, [count, sums.bytes], &mut names.disks, out)
        else {
            return;
        };
        sums.device = device;
        if let Some(requests) = &mut sums.by_thread {
            let Some(resolved) = names.disks.resolve(disk, Some(sector), out) else { return };
            let above = names.disks.resolve(via, None, out).map(|above| above.device);
            (requests.file, requests.via) = (names.files.at(file_region), above.or(resolved.via));
            (sums.device, sums.owner) = (resolved.device, names.threads.recent(owner));
            self.any_began = true;
        } else {
            sums.owner = self.pseudo_owner(owner, names, out);
        }
        let lacks_detail = sums.by_thread.is_none() && !self.light;
        out.emit(Event::Sums(Arc::new(sums)));
        untimed::emit_lost_detail(if lacks_detail { count } else { 0 }, out);
    }

    pub fn presence_checks(&mut self, all: bool, now: Nanos, disks: &Disks) -> Vec<PresenceCheck> {
        let is_due = |open: &&mut InFlight| {
            let has_address = open.stage != Stage::New || !self.starts_by_bio;
            has_address && (all || (!open.verified && now - open.since > CHECK_AGE))
        };
        let check = |open: &mut InFlight| {
            open.verified = true;
            let bio_disk = if open.source == SeenAs::Bio {
                Some(disks.name(open.disk_key)?.into())
            } else {
                None
            };
            let on_device = open.stage == Stage::OnDevice;
            Some(PresenceCheck { address: open.address, since: open.since, on_device, bio_disk })
        };
        self.open.iter_mut().filter(is_due).filter_map(check).collect()
    }

    /// Ends a request that a check no longer found in the stage that it entered at `since`.
    pub fn absent(&mut self, address: u64, since: Nanos, disks: &mut Disks, out: &mut Emitter) {
        if let Some(slot) =
            self.open.find(address).filter(|&slot| self.open.get(slot).since == since)
        {
            self.end_unseen(slot, disks, out);
        }
    }

    fn open_from(
        &mut self,
        fields: RequestFields,
        source: SeenAs,
        ages: AgesAndCgroup,
        names: &mut Names,
        out: &mut Emitter,
    ) -> Option<Slot> {
        let mut open = self.unowned(fields, source, &mut names.disks, out)?;
        if self.light {
            // Use the device that sums use. They have no sector to find an NVMe path's partition
            // by.
            open.request.device = names.disks.resolve(fields.disk, None, out)?.device;
        }
        open.request.owner = self.pseudo_owner(ages.cgroup, names, out);
        let age = wire::age(ages.age);
        // The device's stamp is stale if it is older than the request.
        let device = wire::age(ages.device_age).filter(|&device| Some(device) <= age);
        open.timing = match (age, device) {
            (None, _) => Timing::Unknown,
            (_, None) => Timing::Total,
            _ => Timing::Whole,
        };
        // With no time of issue, all of the request's time counts towards the depth, as in the
        // sums.
        let unstamped = age.filter(|_| self.light && (fields.bytes > 0 || fields.op == Op::Flush));
        let (age, device) = (age.unwrap_or(0), device.or(unstamped).unwrap_or(0));
        open.request.prior = Prior { age, device, retries: 0 };
        out.emit(Event::Queued(open.request));
        self.open.insert(open);
        Some(open.request.slot)
    }

    /// The pseudo-owner for a cgroup. The root cgroup also gets the requests of cgroups without an
    /// I/O controller, so it is an owner only with `--light`, where no request has a thread.
    fn pseudo_owner(&self, cgroup: u32, names: &mut Names, out: &mut Emitter) -> Option<ThreadId> {
        let Names { pseudo_owners, threads, .. } = names;
        pseudo_owners.path(cgroup).filter(|path| self.light || &**path != "/")?;
        pseudo_owners.cgroup(cgroup, threads, out)
    }
}
