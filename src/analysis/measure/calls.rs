//! `--calls`: counts system calls for each file, and marks the slow ones.

use rustc_hash::FxHashMap;

use super::Measure;
use super::calls_vs_requests::CallsVsRequests;
use super::files::Files;
use super::histogram::CoarseHistogram;
use super::interval_and_total::{IntervalAndTotal, Span};
use super::table::{Row, Table};
use super::thread_account::InCall;
use crate::model::{
    Call, CallKind, CallRow, Cause, Causes, DeviceId, FileId, Kind, Name, OTHER, SlowCall, Snapshot,
};

#[derive(Default)]
pub struct Calls {
    pub layers: CallsVsRequests,
    /// Keyed by file id. When the interval ends, these move to `rows`, which are keyed by path.
    recent: FxHashMap<(Option<FileId>, CallKind), CallCounts>,
    rows: IntervalAndTotal<Table<(Option<Name>, CallKind), FileCalls>>,
}

#[derive(Clone, Default)]
struct CallCounts {
    bytes: Option<u64>,
    errors: u64,
    slow: u64,
    latency: CoarseHistogram,
}

#[derive(Clone)]
struct FileCalls {
    call: CallKind,
    file: Option<Name>,
    counts: CallCounts,
}

/// A slow call, still without its culprits and its stack.
pub struct PendingSlowCall {
    pub marker: Box<SlowCall>,
    pub device: Option<DeviceId>,
}

impl Measure {
    pub fn call(&mut self, call: &Call) -> Option<PendingSlowCall> {
        let began = self.now.saturating_sub(call.latency);
        let ended = self.call_ended.take().map_or(self.now, |at| at.clamp(began, self.now));
        let call = &Call { latency: call.latency - (self.now - ended), ..*call };
        let (calls, state) = (self.calls.as_mut()?, self.threads.get(Some(call.thread))?);
        let [file, source] = [call.file, call.source].map(|id| self.files.get(id));
        let InCall { waits: waits_ns, awaited, .. } = state.in_call_from(began);
        let (filter, of_file) = (&self.run.filter, file.or(source).and_then(|file| file.device));
        let on_selected = match of_file {
            _ if filter.devices.is_empty() => true,
            Some(_) => {
                [file, source].iter().flatten().any(|file| self.devices.is_selected(file.device))
            }
            None => state.selects(awaited),
        };
        if !state.selected || !on_selected {
            return None;
        }
        let device = of_file.or(state.disk.filter(|_| waits_ns.io() > 0));
        // A call has no block operation, so `--op` is applied to what the call waited for.
        let is_marked = self.counting && (filter.ops.is_empty() || state.selects(awaited));
        // Most of the time in io_uring_enter can be spent waiting for a network or for nothing.
        let slow = self.run.slow
            <= if call.kind == CallKind::IoUringEnter { waits_ns.io() } else { call.latency };
        if call.kind != CallKind::Other {
            let counts = calls.recent.entry((call.file.or(call.source), call.kind)).or_default();
            counts.bytes =
                call.bytes.map(|bytes| counts.bytes.unwrap_or(0) + bytes).or(counts.bytes);
            counts.errors += u64::from(call.failed);
            counts.slow += u64::from(slow);
            counts.latency.record(call.latency);
            let [file, source] = [file, source]
                .map(|file| file.filter(|file| file.device.is_some()).map(|file| file.id));
            let read = if call.kind.is_read() { file } else { source };
            calls.layers.add_call(call, read, file.filter(|_| call.kind.is_write()));
        }
        if self.items.is_some() && call.kind != CallKind::Other {
            self.itemise_call(call, device, slow);
        }
        if !slow || !is_marked {
            return None;
        }
        let state = self.threads.get(Some(call.thread))?;
        let mut causes_ns = Causes::default();
        state.timeline.between(began, ended).for_each(|(part, _)| causes_ns[part.cause] += part.ns);
        if self.run.features.why {
            causes_ns.complete(Cause::Running, call.latency);
        }
        let marker = Box::new(SlowCall {
            began: (ended as i64).saturating_sub_unsigned(call.latency),
            thread: state.thread.clone(),
            caller: self.threads.who(Some(call.thread))?,
            cgroup: state.thread.cgroup.clone(),
            call: call.kind,
            file: self.files.path(call.file).or(self.files.path(call.source)),
            device: self.devices.name(device),
            bytes: call.bytes,
            latency_ns: call.latency,
            waits_ns,
            causes_ns,
            awaited,
            chain: None,
            served_ns: 0,
            served_bytes: 0,
            own_bytes: 0,
            culprits: Vec::new(),
            culprits_partial: false,
            stack: None,
        });
        Some(PendingSlowCall { marker, device })
    }
}

impl Calls {
    /// Moves a file's counts to the rows. Call it before the file is forgotten.
    pub fn flush_file(&mut self, id: FileId, files: &Files) {
        self.layers.forget(id);
        for &kind in CallKind::ALL {
            if let Some(counts) = self.recent.remove(&(Some(id), kind)) {
                self.add_to_rows(files.path(Some(id)), kind, counts);
            }
        }
    }

    pub fn end_interval(&mut self, files: &Files) {
        for ((id, kind), counts) in std::mem::take(&mut self.recent) {
            self.add_to_rows(files.path(id), kind, counts);
        }
    }

    fn add_to_rows(&mut self, file: Option<Name>, call: CallKind, counts: CallCounts) {
        let entry = FileCalls { call, file, counts };
        for rows in self.rows.both() {
            rows.add((entry.file.clone(), call), &entry);
        }
    }

    pub fn clear(&mut self, span: Span) {
        self.rows.clear(span);
        self.layers.clear(span);
    }

    pub fn fill(&self, span: Span, snapshot: &mut Snapshot) {
        let row = |FileCalls { call, file, counts }: &FileCalls| {
            let latency_ns = counts.latency.distribution()?;
            Some(CallRow {
                call: *call,
                file: file.clone(),
                count: latency_ns.count,
                bytes: counts.bytes,
                errors: counts.errors,
                slow: counts.slow,
                time_ns: latency_ns.sum,
                latency_ns,
            })
        };
        snapshot.calls = Some(self.rows.get(span).sorted().filter_map(row).collect());
        snapshot.layers = Some(self.layers.layers(span));
    }
}

impl Row for FileCalls {
    fn absorb(&mut self, later: &Self) {
        let (mine, theirs) = (&mut self.counts, &later.counts);
        mine.bytes = theirs.bytes.map(|bytes| mine.bytes.unwrap_or(0) + bytes).or(mine.bytes);
        mine.errors += theirs.errors;
        mine.slow += theirs.slow;
        mine.latency.add(&theirs.latency);
    }

    fn weight(&self) -> (u64, u64) {
        (self.counts.latency.sum(), self.counts.bytes.unwrap_or(0))
    }

    fn anonymous(self) -> Self {
        Self { call: CallKind::Other, file: Some(OTHER.into()), ..self }
    }
}
