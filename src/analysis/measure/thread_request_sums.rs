//! Counts a thread's summed requests, and adds them to the same load windows as traced requests.
//!
//! Sums do not say what share of the device's busy time their requests took. That is estimated from
//! the sample at the start of each window, in which every request of the device was traced.

use super::device_load::{RequestClass, Usage};
use super::{Measure, Span};
use crate::model::{Estimate, Prior, Request, Slot, Sums, ThreadRequestSums, Traffic};

impl Measure {
    #[inline(never)]
    pub(super) fn summed_by_thread(&mut self, sums: &Sums, requests: &ThreadRequestSums) {
        let Sums { device: id, op, owner, bytes, ref latency, device_time, .. } = *sums;
        let ThreadRequestSums { length, origin, file, via, .. } = *requests;
        let (now, count, filter) = (self.now, sums.count(), &self.run.filter);
        let Some(size) = bytes.checked_div(count).filter(|_| self.devices.get(id).is_some()) else {
            return;
        };
        let (slot, size, prior) = (Slot(0), size.min(u32::MAX.into()) as u32, Prior::default());
        let like = Request {
            slot,
            device: id,
            op,
            origin,
            sector: 0,
            bytes: size,
            owner,
            flusher: None,
            file,
            via,
            prior,
        };
        let wanted = self.devices.is_selected(Some(id))
            && (filter.ops.is_empty() || filter.ops.contains(&op));
        let disk = self.devices.whole(id);
        let (payer, _) = self.threads.mark_involved(&like, disk, wanted);
        let selected = wanted && (payer.is_some() || !filter.selects_threads());

        let class = RequestClass::new(op, origin, size);
        let (key, _) = self.threads.load_key(&like, class, false);
        let load = self.devices.get(disk).map(|device| &device.load);
        let busy_time = load.map_or(0, |load| load.estimate_busy_time(now, key, device_time));
        let slow = latency.at_least(self.run.slow);
        self.devices.update(id, |device| {
            device.summed_until = device.summed_until.max(now + length);
            device.depth.add(Span::Interval, device_time);
            device.depth.add_busy(now, length, requests.on_device);
            if selected && device.selected {
                device.touched = true;
                let stats = &mut device.ops.interval[op];
                stats.count = stats.count.saturating_add(count);
                stats.bytes = stats.bytes.saturating_add(bytes);
                stats.slow += slow;
                stats.latency.record_all(latency);
                stats.queue.record_all(&requests.queue);
                stats.device.record_all(&requests.device);
            }
        });
        let traffic = Traffic { requests: count, bytes, slow, request_time_ns: latency.sum };
        if selected {
            self.itemise_like(&like, payer, sums, traffic);
            self.mark_estimated([Estimate::Interference]);
        }
        if selected && file.is_some() {
            self.mark_estimated([Estimate::Files]);
        }
        if self.devices.is_selected(Some(id)) {
            self.mark_estimated([Estimate::GreatestDepth, Estimate::BusyTime]);
        }
        self.charge(&like, disk, selected.then_some(payer), traffic, None);
        let queued = requests.queue.sum;
        let usage =
            Usage { count, bytes, latency: latency.sum, queued, busy_time, ..Usage::default() };
        self.add_summed_load(&like, disk, class, &usage, length);
    }
}
