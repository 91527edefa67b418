//! Adds requests to their devices' load windows and to the disks' histories.

use super::Measure;
use super::device_load::{Completion, CompletionOrder, MIN_SILENCE, RequestClass, Usage};
use super::devices::DeviceState;
use super::requests::OpenRequest;
use crate::model::{DeviceId, Nanos, Request};

impl Measure {
    /// Accounts for a request that has left its device. `times` are when it was queued and issued,
    /// if known. Returns the whole device, and the request's class and usage.
    #[inline(always)]
    pub(super) fn left_device(
        &mut self,
        open: &OpenRequest,
        bytes: u32,
        times: Option<(Nanos, Nanos)>,
    ) -> (DeviceId, RequestClass, Usage) {
        let (now, request) = (self.now, &open.request);
        let class = RequestClass::new(request.op, request.origin, bytes);
        let (mut disk, mut usage, mut refused) = (request.device, Usage::default(), (0, 0));
        self.devices.update(request.device, |device| {
            let last_done =
                std::mem::replace(&mut device.last_done, now).max(device.summed_until.min(now));
            disk = device.device.id;
            let is_timed = device.device.disk.is_none() && !open.data.is_completion_only;
            let Some((queued, issued)) = times.filter(|_| is_timed) else { return };
            let found_empty = open.data.depth <= 1 && open.retries == 0 && last_done <= queued;
            let queue_time = open.data.queue_time.unwrap_or(0).min(issued.saturating_sub(queued));
            let busy_since = device.busy_since;
            let times =
                Completion { queued, issued, queue_time, found_empty, last_done, busy_since };
            (usage, refused.1) = device.load.time_completion(now, class, bytes, &times);
            // The previous completion may be hidden in sums, so the busy time has to be estimated.
            if now < device.summed_until {
                let (key, _) = self.threads.load_key(request, class, false);
                let busy_time = device.load.estimate_busy_time(now, key, now - issued);
                usage = Usage { busy_time, order: CompletionOrder::default(), ..usage };
            }
            refused.0 = issued.min(busy_since);
        });
        if refused.1 > 0 {
            self.disk_history.refused(now, disk, refused.0, refused.1);
        }
        (disk, class, usage)
    }

    #[inline(always)]
    pub(super) fn add_load(
        &mut self,
        request: &Request,
        disk: DeviceId,
        class: RequestClass,
        usage: Usage,
    ) {
        if !self.is_completion_only() {
            let program = self.add_to_load(
                request,
                disk,
                class,
                &usage,
                self.now.saturating_sub(usage.latency),
            );
            let busy_time = usage.busy_time.saturating_sub(usage.silent);
            self.disk_history.add(self.now, disk, request, program, (usage.bytes, busy_time));
        }
    }

    /// Adds summed requests, which resemble `like` and complete over the `length` that begins now.
    pub(super) fn add_summed_load(
        &mut self,
        like: &Request,
        disk: DeviceId,
        class: RequestClass,
        usage: &Usage,
        length: Nanos,
    ) {
        let program = self.add_to_load(like, disk, class, usage, self.now);
        self.disk_history.add_sums((self.now, self.now + length), disk, like, program, usage);
    }

    /// `since` is when the earliest of the requests was queued. Returns the program that the load
    /// is charged to.
    #[inline(always)]
    fn add_to_load(
        &mut self,
        request: &Request,
        disk: DeviceId,
        class: RequestClass,
        usage: &Usage,
        since: Nanos,
    ) -> u32 {
        let (key, user) = self.threads.load_key(request, class, usage.silent > 0);
        if let Some(DeviceState { load, .. }) = self.devices.get_mut(disk) {
            load.add((since, self.now), key, usage, || {
                (user.cloned(), self.files.path(request.file))
            });
            if let Some(file) = request.file {
                load.files.add(self.now, (key.program, file), || self.files.path(Some(file)));
            }
        }
        key.program
    }

    /// Gives each device the list of its requests that have been open for long.
    pub fn list_open_requests(&mut self) {
        let now = self.now;
        for open in self.requests.iter().filter(|open| open.age(now) >= MIN_SILENCE) {
            let (request, latency) = (&open.request, open.age(now).min(now));
            let disk = self.devices.whole(request.device);
            let Some(device) = self.devices.get_mut(disk) else { continue };
            let (queued, bytes) = (open.data.queue_time.unwrap_or(latency), request.bytes.into());
            let usage = Usage { count: 1, bytes, latency, queued, ..Usage::default() };
            let class = RequestClass::new(request.op, request.origin, request.bytes);
            let (key, user) = self.threads.load_key(request, class, true);
            let names = || (user.cloned(), self.files.path(request.file));
            device.load.add_open(
                (device.last_done.max(device.summed_until.min(now)), now),
                key,
                usage,
                names,
            );
        }
    }
}
