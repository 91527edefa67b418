//! Sums the requests that the decoder can neither follow nor time, so that counts stay exact.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::disks::Disks;
use super::emitter::Emitter;
use super::spans::Spans;
use crate::capture::wire::{complete_flag, complete_record, errno, start_record, to_op};
use crate::model::{DeviceId, Event, Loss, Nanos, Op, Sums, is_failure};

#[derive(Clone, Copy, Default)]
pub struct RequestCounts {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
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

    /// This method and the next count a record as the BPF program would have if the ring had been
    /// full.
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

    /// Adds requests that are already in their disk's count.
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
            emit_lost_detail(count, out);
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

pub fn emit_lost_detail(count: u64, out: &mut Emitter) {
    if count > 0 {
        out.emit(Event::Lost { loss: Loss::RequestDetail, count });
    }
}
