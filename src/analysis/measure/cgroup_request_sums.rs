//! Counts the requests of which only sums by cgroup are known.

use super::{Measure, Span};
use crate::model::{DeviceId, Loss, Nanos, Origin, Sums, Traffic};

impl Measure {
    /// Only the requests' cgroup is known, so any other filter on threads has to leave them out.
    /// They count in an interval only if all of them completed in it.
    #[inline(never)]
    pub(super) fn summed_by_cgroup(&mut self, sums: &Sums) {
        let Sums { device: id, op, since, bytes, .. } = *sums;
        let span = if since >= self.began { Span::Interval } else { Span::Total };
        let (filter, light) = (&self.run.filter, self.run.features.light);
        if light && since >= self.run.from {
            self.devices.update(id, |device| device.depth.add(span, sums.device_time));
        }
        let payer = self.threads.payer(sums.owner, None);
        let wanted = self.devices.is_selected(Some(id))
            && (filter.ops.is_empty() || filter.ops.contains(&op));
        if !wanted || (filter.selects_threads() && payer.is_none()) {
            return;
        }
        let (requests, slow) = (sums.count(), sums.latency.at_least(self.run.slow));
        if span == Span::Total {
            self.count_loss(Loss::Unplaced, requests);
        }
        if since < self.run.from {
            return;
        }
        self.devices.update(id, |device| {
            if device.selected {
                device.touched = true;
                let ops = &mut device.ops;
                let stats =
                    &mut (if span == Span::Total { &mut ops.total } else { &mut ops.interval })[op];
                stats.count = stats.count.saturating_add(requests);
                stats.untimed = stats.untimed.saturating_add(sums.untimed);
                stats.bytes = stats.bytes.saturating_add(bytes);
                stats.errors = stats.errors.saturating_add(sums.errors);
                stats.slow += slow;
                stats.summed_device += if light { sums.device_time } else { 0 };
                stats.latency.record_all(&sums.latency);
            }
        });
        let traffic = Traffic { requests, bytes, slow, request_time_ns: sums.latency.sum };
        let payer = payer.filter(|_| span == Span::Interval);
        self.itemise_sums(sums, payer, span, traffic);
        if self.devices.has_selected_above(id) {
            return;
        }
        match payer {
            Some(payer) => self.threads.add_owned(payer, op, traffic),
            None => self.threads.add_unowned(span, op, Origin::Other, traffic),
        }
    }

    /// With `--light`, a request is first seen when it has already been on its device for `time`.
    /// Like a summed request, it adds that time to the depth of the interval in which it ends. A
    /// long time would inflate that interval, so the part before the interval goes only to the
    /// total.
    pub(super) fn add_earlier_depth(&mut self, id: DeviceId, time: Nanos) {
        let all = time.min(self.now.saturating_sub(self.run.from));
        let is_long = all >= self.run.interval / 2;
        let here = if is_long { all.min(self.now - self.began) } else { all };
        self.devices.update(id, |device| {
            device.depth.add(Span::Interval, here);
            device.depth.add(Span::Total, all - here);
        });
    }
}
