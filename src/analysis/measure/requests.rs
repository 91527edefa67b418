//! Counts each request, keeps its device's depth, and marks the slow and stuck ones.

use std::sync::Arc;

use super::device_load::{RequestClass, Usage};
use super::itemiser::Outcome;
use super::request_shares::FilteredShare;
use super::{Measure, errno};
use crate::model::{
    DeviceId, MAX_SLOTS, Name, Nanos, Report, Request, RequestMarker, SECOND, Share, Slot,
    SlowRequest, StuckRequest, ThreadId, Timing, Traffic, is_failure,
};
use crate::track;

pub(super) type OpenRequest = track::OpenRequest<RequestState>;

/// What analysis keeps of a request, besides what the tracker keeps.
#[derive(Clone, Copy)]
pub struct RequestState {
    /// Its time in the queue before its first issue.
    pub(super) queue_time: Option<Nanos>,
    pub(super) depth: u32,
    /// Only its completion was seen; see [`Measure::is_completion_only`].
    pub(super) is_completion_only: bool,
    /// Whether it passes the filters on requests.
    wanted: bool,
    /// Whether it passes all filters. `payer` is then the thread that it is counted for.
    selected: bool,
    payer: Option<ThreadId>,
    /// The submitter's process, whose asynchronous waits count while the request is open.
    process: Option<usize>,
    /// It came with no data, only to flush.
    is_flush_only: bool,
    stuck: bool,
}

/// A selected request that failed.
pub struct Failure {
    pub request: Request,
    pub error: Name,
    pub latency: Nanos,
}

impl Measure {
    #[inline(never)]
    pub(super) fn queued(&mut self, request: &Request) {
        if self.requests.get(request.slot).is_some() {
            self.merged(request.slot, None);
        }
        let Some(device) = self.devices.get(request.device).filter(|_| request.slot.0 < MAX_SLOTS)
        else {
            return;
        };
        let filter = &self.run.filter;
        let wanted = device.selected && (filter.ops.is_empty() || filter.ops.contains(&request.op));
        let disk = device.device.disk.unwrap_or(request.device);
        let claim = self.threads.request_queued(self.now, request, disk, wanted, &mut self.system);
        let notes = RequestState {
            queue_time: (request.prior.device > 0).then_some(0),
            depth: device.depth.value(),
            is_completion_only: self.is_completion_only(),
            wanted,
            selected: wanted && (claim.payer.is_some() || !filter.selects_threads()),
            payer: claim.payer,
            process: claim.process,
            is_flush_only: request.bytes == 0,
            stuck: false,
        };
        if notes.selected && !device.touched {
            self.devices.update(request.device, |device| device.touched = true);
        }
        if self.run.features.light {
            self.add_earlier_depth(request.device, request.prior.device);
        }
        if self.awaited.is_some() {
            self.count_awaited(request, notes.process, notes.is_flush_only, true);
        }
        self.requests.queue(self.now, request, notes);
    }

    pub(super) fn shared(&mut self, slot: Slot, shares: &Arc<[Share]>) {
        let Some(open) = self.requests.share(slot, shares) else { return };
        let OpenRequest { request, data, .. } = open;
        let disk = self
            .devices
            .get(request.device)
            .and_then(|state| state.device.disk)
            .unwrap_or(request.device);
        data.selected = data.wanted && !self.run.filter.selects_threads();
        for &share in shares.iter() {
            let (payer, _) =
                self.threads.mark_involved(&request.given_to(share), disk, data.wanted);
            data.selected |= data.wanted && payer.is_some();
        }
    }

    #[inline(never)]
    pub(super) fn issued(&mut self, slot: Slot, sector: u64, bytes: u32) {
        let now = self.now;
        let Some(open) = self.requests.issue(now, slot, sector, bytes) else { return };
        let mut depth = 0;
        // The disk comes last, so the depth is that of the queue that partitions share.
        self.devices.update(open.request.device, |device| {
            if device.depth.value() == 0 {
                device.busy_since = now;
            }
            device.depth.raise(now);
            depth = device.depth.value();
        });
        if open.data.queue_time.is_none() || open.retries == 0 {
            (open.data.queue_time, open.data.depth) =
                (open.data.queue_time.or(Some(open.age(now))), depth);
        }
    }

    #[inline(never)]
    pub(super) fn returned(&mut self, slot: Slot, retry: bool) {
        let issued = self.requests.get(slot).and_then(|open| open.issued);
        let Some(open) = self.requests.take_back(self.now, slot, retry).cloned() else { return };
        self.devices.update(open.request.device, |device| device.depth.lower(self.now));
        // The device has done its part of a write that now waits for a flush.
        if let Some(issued) = issued.filter(|_| !retry) {
            let (disk, class, usage) =
                self.left_device(&open, open.request.bytes, Some((issued, issued)));
            self.add_load(
                &open.request,
                disk,
                class,
                Usage { bytes: open.request.bytes.into(), ..usage },
            );
        }
    }

    #[inline(never)]
    pub(super) fn merged(&mut self, slot: Slot, into: Option<Slot>) {
        if let Some(open) = self.requests.merge(slot, into) {
            self.release(&open);
        }
    }

    /// Takes an ended request out of its device's depth, the awaited devices and its process's open
    /// requests.
    #[inline(always)]
    pub(super) fn release(&mut self, open: &OpenRequest) {
        self.devices.update(open.request.device, |device| {
            if open.issued.is_some() {
                device.depth.lower(self.now);
            }
            device.stuck = device.stuck.saturating_sub(open.data.stuck.into());
        });
        if self.awaited.is_some() {
            self.count_awaited(&open.request, open.data.process, open.data.is_flush_only, false);
        }
        if let Some(process) = open.data.process {
            self.threads.processes.request_ended(self.now, process, &mut self.system);
        }
    }

    #[inline(never)]
    pub(super) fn completed(&mut self, slot: Slot, bytes: u32, errno: u16, timing: Timing) {
        let Some(open) = &self.requests.remove(slot) else { return };
        let device_time = open.time_on_device(self.now);
        let request = &open.request;
        let latency = (timing != Timing::Unknown).then(|| open.age(self.now));
        let split = latency
            .filter(|_| timing == Timing::Whole)
            .map(|latency| (latency.saturating_sub(device_time), device_time));
        let slow = latency.is_some_and(|latency| latency >= self.run.slow);
        let filtered_shares =
            open.shares.as_ref().map(|shares| self.filtered_shares(shares, bytes));
        let selected_bytes = |filtered_shares: &Vec<FilteredShare>| {
            filtered_shares
                .iter()
                .filter(|filtered| filtered.selected)
                .map(|filtered| filtered.share.bytes)
                .sum()
        };
        let traffic = Traffic {
            requests: 1,
            bytes: filtered_shares.as_ref().map_or(bytes, selected_bytes).into(),
            slow: slow.into(),
            request_time_ns: latency.unwrap_or(0),
        };
        let queued = latency.map(|latency| self.now.saturating_sub(latency));
        let (disk, class, mut usage) = self.left_device(open, bytes, queued.zip(open.issued));
        let is_load = open.issued.is_some();
        self.devices.update(request.device, |device| {
            if !(open.data.selected && device.selected) {
                return;
            }
            device.touched = true;
            let stats = &mut device.ops.interval[request.op];
            stats.count += 1;
            stats.bytes += traffic.bytes;
            stats.errors += u64::from(is_failure(errno));
            stats.slow += traffic.slow;
            stats.retries += u64::from(open.retries);
            match latency {
                Some(latency) => stats.latency.record(latency),
                None => stats.untimed += 1,
            }
            if self.run.features.light {
                stats.summed_device += device_time;
            } else if let Some((queue, device)) = split.filter(|_| !open.data.is_completion_only) {
                stats.queue.record(queue);
                stats.device.record(device);
            }
        });
        if self.items.is_some() && open.data.selected {
            let outcome = Outcome { latency, failed: is_failure(errno) };
            let mut rest = traffic;
            for filtered in filtered_shares.iter().flatten().filter(|filtered| filtered.selected) {
                let FilteredShare { share, payer, .. } = *filtered;
                let traffic = Traffic { bytes: share.bytes.into(), ..std::mem::take(&mut rest) };
                self.itemise_request(&request.given_to(share), payer, traffic, outcome);
            }
            if filtered_shares.is_none() {
                self.itemise_request(request, open.data.payer, traffic, outcome);
            }
        }
        match filtered_shares {
            None => self.charge(
                request,
                disk,
                open.data.selected.then_some(open.data.payer),
                traffic,
                is_load.then_some((class, usage)),
            ),
            // The request's count and time go to the first share.
            Some(filtered_shares) => {
                let (mut rest, whole) = (traffic, usage.busy_time);
                for FilteredShare { share, selected, payer } in filtered_shares {
                    let traffic =
                        Traffic { bytes: share.bytes.into(), ..std::mem::take(&mut rest) };
                    let busy_time = u128::from(whole) * u128::from(share.bytes.min(bytes))
                        / u128::from(bytes.max(1));
                    let part =
                        Usage { busy_time: busy_time as Nanos, ..std::mem::take(&mut usage) };
                    let class = RequestClass { origin: share.origin, ..class };
                    let payer = (selected && open.data.wanted).then_some(payer);
                    self.charge(
                        &request.given_to(share),
                        disk,
                        payer,
                        traffic,
                        is_load.then_some((class, part)),
                    );
                }
            }
        }
        if is_failure(errno) && open.data.selected && self.counting {
            let (request, latency) = (*request, traffic.request_time_ns);
            self.failures.extend(errno::name(errno).map(|error| Failure {
                request,
                error,
                latency,
            }));
        }
        if slow && open.data.selected && self.counting {
            let marker = RequestMarker { error: errno::name(errno), ..self.marker(open, bytes) };
            self.reports.push(Report::Slow(Box::new(SlowRequest {
                request: marker,
                latency_ns: traffic.request_time_ns,
                queue_ns: split.map(|(queue, _)| queue),
                device_ns: split.map(|(_, device)| device),
            })));
        }
        self.release(open);
    }

    /// Charges a request to its thread, its file and its device's load. `payer` is `None` if the
    /// filters leave the request out, and `Some(None)` if it has no owner.
    #[inline(always)]
    pub(super) fn charge(
        &mut self,
        request: &Request,
        disk: DeviceId,
        payer: Option<Option<ThreadId>>,
        traffic: Traffic,
        load: Option<(RequestClass, Usage)>,
    ) {
        // The layer above has counted these bytes, unless it is filtered out.
        let top = !self.is_lower(request);
        let payer = payer.filter(|_| top);
        if let Some((class, usage)) = load {
            self.add_load(request, disk, class, Usage { bytes: traffic.bytes, ..usage });
        }
        if let Some(payer) = payer {
            self.threads.request_completed(request, payer, traffic);
        }
        if let Some(file) = request.file.filter(|_| payer.is_some()) {
            self.files.add(file, request.op, traffic);
        }
        if let Some(calls) = self.calls.as_mut().filter(|_| top) {
            let has_unknown_thread =
                self.threads.info(request.owner).is_none_or(|owner| owner.tid.is_none());
            calls.layers.add_request(request, disk, (payer.is_some(), has_unknown_thread), traffic);
        }
    }

    /// Whether a selected layer above counts the request's bytes too. For a completion-only
    /// request, only the stacking of the devices can tell.
    #[inline(always)]
    pub(super) fn is_lower(&self, request: &Request) -> bool {
        match self.is_completion_only() {
            true => self.devices.has_selected_above(request.device),
            false => self.devices.is_selected(request.via),
        }
    }

    /// The open requests that pass the filters on requests, once for each of their owners.
    pub(super) fn open_requests(&self) -> Vec<Request> {
        let each = |open: &OpenRequest| match &open.shares {
            Some(shares) => shares.iter().map(|&share| open.request.given_to(share)).collect(),
            None => vec![open.request],
        };
        self.requests.iter().filter(|open| open.data.wanted).flat_map(each).collect()
    }

    pub fn find_stuck(&mut self) {
        let (now, limit) = (self.now, self.run.slow.max(SECOND));
        let is_new = |open: &&mut OpenRequest| {
            self.counting && open.data.selected && !open.data.stuck && open.age(now) > limit
        };
        let found = Vec::from_iter(self.requests.iter_mut().filter(is_new).map(|open| {
            open.data.stuck = true;
            open.clone()
        }));
        for open in found {
            let age_ns = open.age(now);
            self.devices.update(open.request.device, |device| device.stuck += 1);
            let request = self.marker(&open, open.request.bytes);
            let issued = open.issued.is_some();
            self.reports.push(Report::Stuck(Box::new(StuckRequest { request, age_ns, issued })));
        }
    }

    #[cold]
    fn marker(&self, open: &OpenRequest, bytes: u32) -> RequestMarker {
        let filtered_shares =
            open.shares.as_ref().map_or(Vec::new(), |shares| self.filtered_shares(shares, bytes));
        let request = filtered_shares
            .first()
            .map_or(open.request, |filtered| open.request.given_to(filtered.share));
        let shares = filtered_shares.iter().filter(|_| filtered_shares.len() > 1);
        RequestMarker {
            queued: open.queued,
            device: self.devices.name(Some(request.device)).unwrap_or_default(),
            op: request.op,
            sector: (request.bytes > 0 || bytes > 0).then_some(request.sector),
            bytes: bytes.into(),
            depth: (!open.data.is_completion_only).then_some(open.data.depth),
            retries: open.retries,
            error: None,
            owner: self.threads.who(request.owner).unwrap_or_default(),
            flusher: self.threads.who(request.flusher),
            origin: request.origin,
            cgroup: self.threads.info(request.owner).and_then(|thread| thread.cgroup.clone()),
            file: self.files.path(request.file),
            via: self.devices.name(request.via),
            shares: shares.map(|filtered| self.share_row(&filtered.share)).collect(),
        }
    }
}
