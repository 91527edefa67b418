//! Compares what programs asked for in system calls with what reached the devices.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::interval_and_total::{IntervalAndTotal, Span};
use crate::model::{
    Call, CallKind, DeviceId, FileId, Layer, Layers, Op, Origin, Request, Traffic, percent, ratio,
};

#[derive(Default)]
pub struct CallsVsRequests {
    span_counts: IntervalAndTotal<LayerCounts>,
}

#[derive(Default)]
struct LayerCounts {
    read: Layer,
    write: Layer,
    syncs: u64,
    submissions: u64,
    faults: u64,
    disks: BTreeMap<DeviceId, DiskCounts>,
    /// By file, so that pages read for a mapping of one file do not count as misses of calls on
    /// another.
    cached: FxHashMap<FileId, Cached>,
    /// The sum over files that are forgotten.
    forgotten: Cached,
    /// Some read was of unknown purpose, and may have been a miss.
    unexplained: bool,
}

#[derive(Default)]
struct DiskCounts {
    written: bool,
    flushes: u64,
    shared_journal: Traffic,
}

#[derive(Clone, Copy, Default)]
struct Cached {
    asked: u64,
    fetched: u64,
}

impl Cached {
    /// Readahead past what was asked for is not a miss.
    fn plus(self, file: &Self) -> Self {
        Self {
            asked: self.asked + file.asked,
            fetched: self.fetched + file.fetched.min(file.asked),
        }
    }
}

impl CallsVsRequests {
    /// `read` and `written` are the call's files, where they are on a block device.
    pub fn add_call(&mut self, call: &Call, read: Option<FileId>, written: Option<FileId>) {
        let bytes = call.bytes.unwrap_or(0);
        for counts in self.span_counts.both() {
            match call.kind {
                CallKind::IoSubmit | CallKind::IoUringEnter => counts.submissions += 1,
                CallKind::PageFault => counts.faults += 1,
                kind if kind.is_sync() => counts.syncs += 1,
                _ => {}
            }
            if let Some(file) = read {
                counts.read.calls += 1;
                counts.read.asked_bytes += bytes;
                if !call.direct {
                    counts.cached.entry(file).or_default().asked += bytes;
                }
            }
            if written.is_some() {
                counts.write.calls += 1;
                counts.write.asked_bytes += bytes;
            }
        }
    }

    /// Counts a request at the top of its stack. `selected` says that it passes the filters.
    pub fn add_request(
        &mut self,
        request: &Request,
        disk: DeviceId,
        (selected, has_unknown_thread): (bool, bool),
        traffic: Traffic,
    ) {
        for counts in self.span_counts.both() {
            let layer = match request.op {
                Op::Flush => {
                    counts.disks.entry(disk).or_default().flushes += 1;
                    continue;
                }
                Op::Write if !selected && request.origin == Origin::Journal => {
                    counts.disks.entry(disk).or_default().shared_journal += traffic;
                    continue;
                }
                Op::Write if selected => {
                    counts.disks.entry(disk).or_default().written = true;
                    &mut counts.write
                }
                Op::Read if selected || has_unknown_thread => {
                    if let Some(file) = request.file.filter(|_| request.origin != Origin::Direct) {
                        counts.cached.entry(file).or_default().fetched += traffic.bytes;
                    }
                    if !selected {
                        continue;
                    }
                    counts.unexplained |= request.file.is_none()
                        && matches!(
                            request.origin,
                            Origin::Read | Origin::Readahead | Origin::Other
                        );
                    &mut counts.read
                }
                _ => continue,
            };
            layer.device += traffic;
            *layer.origins.entry(request.origin).or_default() += traffic;
        }
    }

    pub fn forget(&mut self, file: FileId) {
        for counts in self.span_counts.both() {
            if let Some(cached) = counts.cached.remove(&file) {
                counts.forgotten = counts.forgotten.plus(&cached);
            }
        }
    }

    pub fn clear(&mut self, span: Span) {
        self.span_counts.clear(span);
    }

    pub fn layers(&self, span: Span) -> Layers {
        let counts = self.span_counts.get(span);
        let mut layers = Layers {
            read: counts.read.clone(),
            write: counts.write.clone(),
            syncs: counts.syncs,
            unsized_calls: counts.submissions + counts.faults,
            ..Layers::default()
        };
        for disk in counts.disks.values().filter(|disk| disk.written) {
            layers.flushes += disk.flushes;
            layers.shared_journal += disk.shared_journal;
        }
        let cached = counts.cached.values().fold(counts.forgotten, Cached::plus);
        layers.cache_hit_percent =
            percent(cached.asked - cached.fetched, cached.asked).filter(|_| !counts.unexplained);
        if counts.submissions == 0 {
            layers.write_amplification = ratio(
                counts.write.device.bytes + layers.shared_journal.bytes,
                counts.write.asked_bytes,
            );
        }
        layers
    }
}
