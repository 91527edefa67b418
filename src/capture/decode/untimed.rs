//! Keeps counts exact for what the decoder can neither follow nor time, by summing it.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::disks::Disks;
use super::emitter::Emitter;
use crate::capture::wire::{complete_flag, complete_record, errno, start_record, to_op};
use crate::model::{DeviceId, Event, Loss, MILLISECOND, Nanos, Op, SECOND, Sums, is_failure};

/// The ends of the run and of its intervals, which no sum may cross.
#[derive(Clone, Copy)]
pub struct Spans {
    pub interval: Nanos,
    pub end: Nanos,
    /// No span is longer.
    pub step: Nanos,
}

#[derive(Clone, Copy, Default)]
pub struct RequestCounts {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
}

impl Default for Spans {
    fn default() -> Self {
        Self::new(SECOND, Nanos::MAX, false)
    }
}

impl Spans {
    /// A replay may cut finer than its run did, but a `light` run has no recording.
    pub fn new(interval: Nanos, end: Nanos, light: bool) -> Self {
        Self { interval, end, step: if light { SECOND } else { 100 * MILLISECOND } }
    }

    /// The span that holds an offset. `span_end` in bpf/request_totals.h agrees.
    pub fn around(self, at: Nanos) -> Range<Nanos> {
        if at >= self.end {
            return self.end..Nanos::MAX;
        }
        let [short, long] = [self.step, self.interval]
            .map(|step: Nanos| at - at % step..(at - at % step).saturating_add(step));
        short.start.max(long.start)..short.end.min(long.end).min(self.end)
    }
}

pub struct UntimedTotals {
    spans: Spans,
    /// The totals that have not been emitted yet, and when the first was added.
    sums: FxHashMap<(DeviceId, Op), RequestCounts>,
    since: Nanos,
    /// The offset by which they must be emitted.
    pub due: Nanos,
}

impl UntimedTotals {
    pub fn new(spans: Spans) -> Self {
        Self { spans, sums: FxHashMap::default(), since: 0, due: Nanos::MAX }
    }

    /// This and the next count a record as its program would have, had the ring been full.
    pub fn completed(&mut self, record: &complete_record, disks: &mut Disks, out: &mut Emitter) {
        if !record.has(complete_flag::COMPLETE_EMPTY) {
            let count = u64::from(record.has(complete_flag::COMPLETE_FINAL));
            let errors = if is_failure(errno(record.status)) { count } else { 0 };
            let more = RequestCounts { count, bytes: record.bytes.into(), errors };
            self.add(record.disk, record.op(), more, disks, out);
        }
    }

    pub fn bio_started(&mut self, record: &start_record, disks: &mut Disks, out: &mut Emitter) {
        let more = RequestCounts { count: 1, bytes: record.bytes.into(), errors: 0 };
        self.add(record.disk, to_op(record.op), more, disks, out);
    }

    fn add(
        &mut self,
        disk_key: u32,
        op: Op,
        more: RequestCounts,
        disks: &mut Disks,
        out: &mut Emitter,
    ) {
        if let Some(device) = count(disk_key, op, [more.count, more.bytes], disks, out) {
            self.add_counted(device, op, more, out.now);
        }
    }

    /// For what is in its disk's count already.
    pub fn add_counted(&mut self, device: DeviceId, op: Op, more: RequestCounts, now: Nanos) {
        if more.count == 0 && more.bytes == 0 {
            return;
        }
        if self.sums.is_empty() {
            (self.since, self.due) = (now, self.spans.around(now).end);
        }
        let sums = self.sums.entry((device, op)).or_default();
        sums.count += more.count;
        sums.bytes += more.bytes;
        sums.errors += more.errors;
    }

    pub fn emit(&mut self, out: &mut Emitter) {
        self.due = Nanos::MAX;
        for ((device, op), RequestCounts { count, bytes, errors }) in self.sums.drain() {
            let sums = Sums { untimed: count, bytes, errors, ..Sums::new(device, op, self.since) };
            out.emit(Event::Sums(Arc::new(sums)));
            lose_detail(count, out);
        }
    }
}

/// Adds requests and bytes to their disk's count, and returns their device.
pub fn count(
    disk_key: u32,
    op: Op,
    [count, bytes]: [u64; 2],
    disks: &mut Disks,
    out: &mut Emitter,
) -> Option<DeviceId> {
    disks.count(disk_key, op, count, bytes);
    let device = disks.resolve(disk_key, None, out).map(|resolved| resolved.device);
    out.lost[Loss::Unpaired] += if device.is_none() { count } else { 0 };
    device
}

pub fn lose_detail(count: u64, out: &mut Emitter) {
    if count > 0 {
        out.emit(Event::Lost { loss: Loss::RequestDetail, count });
    }
}
