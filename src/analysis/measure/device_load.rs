//! What each whole device was asked to do, window by window: by owner, operation and size.
//!
//! A request's *busy time* runs from the previous completion, or from its own issue if that is
//! later, to its own completion. Those times add up to the time for which the device was busy. Two
//! requests that complete together can be seen in either order, so the time before both goes to the
//! one issued first.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::used_files::UsedFiles;
use super::windows::{Sum, Window, Windows};
use crate::model::{MILLISECOND, Name, Nanos, Op, Origin, PerOp, Thread, ratio};

/// A working device answers within this time, plus `NANOS_PER_BYTE` for each byte, which is 2 MB a
/// second. A longer time is a silence.
pub const MIN_SILENCE: Nanos = 100 * MILLISECOND;
pub const NANOS_PER_BYTE: Nanos = 500;
/// How many of the latest silences are kept.
const KEPT_SILENCES: usize = 256;
/// Past the first number of cells in a window, processes are no longer told apart. Past the second,
/// nor are programs.
const CELL_LIMITS: (usize, usize) = (48, 192);
/// The `program` of requests that have no known owner, or that came past the limit on cells. Real
/// programs have odd numbers.
pub const UNOWNED: u32 = 2;
/// Two completions count as simultaneous if the time between them is this many times shorter than
/// the time before the first.
const SIMULTANEOUS_RATIO: Nanos = 10;
/// The first class is up to 4 KiB, and each next one is four times as large.
const SIZE_CLASSES: usize = 5;

/// Requests that should take about as long as each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestClass {
    pub op: Op,
    pub origin: Origin,
    pub size: u8,
}

impl RequestClass {
    #[inline]
    pub fn new(op: Op, origin: Origin, bytes: u32) -> Self {
        let size = (bytes.saturating_sub(1) >> 12).checked_ilog2().map_or(0, |log| log / 2 + 1);
        Self { op, origin, size: size.min(SIZE_CLASSES as u32 - 1) as u8 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LoadKey {
    /// As in [`super::thread_account::ThreadAccount`]. 0 for requests that a filesystem or a layer
    /// makes for everyone.
    pub program: u32,
    pub pid: Option<u32>,
    pub class: RequestClass,
    /// The requests were open during a silence.
    pub met_silence: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub count: u64,
    pub bytes: u64,
    pub latency: Nanos,
    /// The part of `latency` before the first issue. `silent` is the part during silences.
    pub queued: Nanos,
    pub silent: Nanos,
    pub busy_time: Nanos,
    /// The count and the latency of the requests that found the device empty.
    pub unloaded_count: u64,
    pub unloaded_latency: Nanos,
    pub order: CompletionOrder,
}

/// Describes the requests that were on the device when another request completed. Each is compared
/// with the previous such request of its operation and size.
#[derive(Clone, Copy, Default)]
pub struct CompletionOrder {
    pub count: u64,
    /// How many were issued before the request that completed ahead of them.
    pub overtaken: u64,
    pub device_time: Nanos,
    pub busy_time: Nanos,
    /// The summed differences from the previous request, in `device_time` and in `busy_time`. One
    /// long request does not dominate the first.
    pub device_time_change: Nanos,
    pub busy_time_change: Nanos,
}

impl AddAssign<&Self> for Usage {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.latency += other.latency;
        self.queued += other.queued;
        self.silent += other.silent;
        self.busy_time += other.busy_time;
        self.unloaded_count += other.unloaded_count;
        self.unloaded_latency += other.unloaded_latency;
        self.order.count += other.order.count;
        self.order.overtaken += other.order.overtaken;
        self.order.device_time += other.order.device_time;
        self.order.busy_time += other.order.busy_time;
        self.order.device_time_change += other.order.device_time_change;
        self.order.busy_time_change += other.order.busy_time_change;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Usage {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|usage| sum += usage);
        sum
    }
}

pub struct LoadCell {
    pub key: LoadKey,
    /// The owner and the file of the cell's first request.
    pub owner: Option<Arc<Thread>>,
    pub file: Option<Name>,
    /// When the cell's earliest request was queued.
    pub since: Nanos,
    pub usage: Usage,
}

#[derive(Default)]
pub struct Load {
    pub cells: Vec<LoadCell>,
    /// The time in which requests were waiting, and the driver accepted none.
    pub refused: Nanos,
}

type CellIndexes = FxHashMap<LoadKey, usize>;
/// The owner and the file of a new cell.
pub type CellNames = (Option<Arc<Thread>>, Option<Name>);

impl Load {
    /// Returns the index of the cell.
    #[inline]
    fn add(
        &mut self,
        cell_indexes: &mut CellIndexes,
        since: Nanos,
        mut key: LoadKey,
        usage: &Usage,
        names: impl FnOnce() -> CellNames,
    ) -> usize {
        let count = self.cells.len();
        let mut index = cell_indexes.get(&key).copied();
        if index.is_none() && count >= CELL_LIMITS.0 {
            key.pid = None;
            index = cell_indexes.get(&key).copied();
        }
        if index.is_none() && count >= CELL_LIMITS.1 {
            key.program = UNOWNED;
            index = cell_indexes.get(&key).copied();
        }
        match index.and_then(|index| self.cells.get_mut(index)) {
            Some(cell) => {
                cell.since = cell.since.min(since);
                cell.usage += usage;
            }
            None => {
                let (owner, file) = if key.program == UNOWNED { (None, None) } else { names() };
                cell_indexes.insert(key, count);
                self.cells.push(LoadCell { key, owner, file, since, usage: *usage });
            }
        }
        index.unwrap_or(count)
    }
}

impl Sum for Load {
    fn absorb(&mut self, later: Self) {
        self.refused += later.refused;
        let (earlier, cell_indexes) =
            (std::mem::take(&mut self.cells), &mut CellIndexes::default());
        for LoadCell { key, owner, file, since, usage } in earlier.into_iter().chain(later.cells) {
            self.add(cell_indexes, since, LoadKey { pid: None, ..key }, &usage, || (owner, file));
        }
    }
}

/// A time in which the device had requests, and answered none.
#[derive(Clone, Copy)]
pub struct DeviceSilence {
    pub from: Nanos,
    pub to: Nanos,
    /// The operation of the request that ended the silence. `None` while the silence lasts.
    pub op: Option<Op>,
}

/// The times of a request that has just completed.
pub struct Completion {
    pub queued: Nanos,
    pub issued: Nanos,
    /// Its time in the queue before its first issue.
    pub queue_time: Nanos,
    pub found_empty: bool,
    /// When the device completed the previous request. `busy_since` is when the device last got a
    /// request while it had none.
    pub last_done: Nanos,
    pub busy_since: Nanos,
}

/// What the latest request has added to the current window.
struct LatestRequest {
    at: Nanos,
    index: usize,
    /// Its busy time outside silences. `in_order` is the part of that which is in
    /// `CompletionOrder::busy_time`.
    busy_time: Nanos,
    in_order: Nanos,
}

#[derive(Default)]
pub struct DeviceLoad {
    pub windows: Windows<Load>,
    pub silences: VecDeque<DeviceSilence>,
    pub files: UsedFiles,
    /// The requests that have been open for long, counted as if they had just completed.
    /// `open_silence` is the silence that is going on. Both are as of the last listing of open
    /// requests.
    pub open: Load,
    pub open_silence: Option<DeviceSilence>,
    /// The index of each key's cell in the latest window, and in `open`.
    cell_indexes: CellIndexes,
    open_cell_indexes: CellIndexes,
    /// When the latest request was issued. `last` has, by operation and size, the device time and
    /// the busy time of the latest request that overlapped another.
    last_issued: Nanos,
    last: PerOp<[(Nanos, Nanos); SIZE_CLASSES]>,
    latest: Option<LatestRequest>,
    /// The bytes written since the last flush, which a flush may have to write out.
    unflushed: u64,
}

impl DeviceLoad {
    /// How long a working device may take for a request.
    #[inline]
    fn answer_deadline(&self, op: Op, bytes: u64) -> Nanos {
        let bytes = if op == Op::Flush { self.unflushed } else { bytes };
        MIN_SILENCE.saturating_add(bytes.saturating_mul(NANOS_PER_BYTE))
    }

    /// Divides the time of a request that has just completed. Returns the request's usage, without
    /// its bytes, and the time for which the driver refused it.
    #[inline]
    pub fn time_completion(
        &mut self,
        now: Nanos,
        class: RequestClass,
        bytes: u32,
        completion: &Completion,
    ) -> (Usage, Nanos) {
        let (began, latency) =
            (completion.issued.max(completion.last_done), now - completion.queued);
        let mut usage = Usage {
            count: 1,
            latency,
            queued: completion.queue_time,
            busy_time: now - began,
            ..Usage::default()
        };
        let waiting_since = completion.queued.max(completion.last_done);
        let mut refused =
            completion.issued.min(completion.busy_since).saturating_sub(waiting_since);
        if refused > MIN_SILENCE {
            self.note_silence(
                waiting_since,
                waiting_since + std::mem::take(&mut refused),
                class.op,
            );
        }
        if usage.busy_time > self.answer_deadline(class.op, bytes.into()) && class.op != Op::Discard
        {
            self.note_silence(began, now, class.op);
        }
        let silences =
            self.silences.iter().rev().take_while(|silence| silence.to > completion.queued);
        usage.silent =
            silences.map(|silence| silence.to - silence.from.max(completion.queued)).sum();
        match class.op {
            Op::Flush => self.unflushed = 0,
            Op::Write => self.unflushed += u64::from(bytes),
            _ => {}
        }
        let is_overtaken =
            std::mem::replace(&mut self.last_issued, completion.issued) > completion.issued;
        let latest =
            self.latest.take().filter(|latest| is_overtaken && latest.at == completion.last_done);
        if let Some(latest) =
            latest.filter(|latest| latest.busy_time / SIMULTANEOUS_RATIO > usage.busy_time)
        {
            usage.busy_time += self.reassign_busy_time(now, &latest, usage.busy_time);
        }
        if usage.silent == 0 && completion.found_empty {
            (usage.unloaded_count, usage.unloaded_latency) =
                (1, latency - completion.queue_time.min(latency));
        } else if usage.silent == 0 && completion.issued < completion.last_done {
            let times = (now - completion.issued, usage.busy_time);
            let last = std::mem::replace(&mut self.last[class.op][usize::from(class.size)], times);
            let last = if last.0 == 0 { times } else { last };
            usage.order = CompletionOrder {
                count: 1,
                overtaken: is_overtaken.into(),
                device_time: times.0,
                busy_time: times.1,
                device_time_change: times.0.abs_diff(last.0).min(times.0.min(last.0)),
                busy_time_change: times.1.abs_diff(last.1),
            };
        }
        // A driver takes a moment to start in any case.
        let refused = if refused >= MILLISECOND { refused } else { 0 };
        self.current(now).refused += refused;
        (usage, refused)
    }

    /// Cuts the `latest` request's busy time to the time `between` the two completions. Returns
    /// what was cut.
    fn reassign_busy_time(&mut self, now: Nanos, latest: &LatestRequest, between: Nanos) -> Nanos {
        let Some(LoadCell { usage, .. }) = self.current(now).cells.get_mut(latest.index) else {
            return 0;
        };
        let moved = latest.busy_time - between;
        usage.busy_time -= moved;
        usage.order.busy_time -= moved.min(latest.in_order);
        moved
    }

    #[cold]
    fn note_silence(&mut self, from: Nanos, to: Nanos, op: Op) {
        if self.silences.len() == KEPT_SILENCES {
            self.silences.pop_front();
        }
        self.silences.push_back(DeviceSilence { from, to, op: Some(op) });
    }

    #[inline]
    fn current(&mut self, now: Nanos) -> &mut Load {
        if !self.windows.is_current(now) {
            self.cell_indexes.clear();
        }
        self.windows.at(now)
    }

    #[inline]
    pub fn add(
        &mut self,
        (since, now): (Nanos, Nanos),
        key: LoadKey,
        usage: &Usage,
        names: impl FnOnce() -> CellNames,
    ) {
        self.current(now);
        let index = self.windows.at(now).add(&mut self.cell_indexes, since, key, usage, names);
        let (busy_time, in_order) =
            (usage.busy_time.saturating_sub(usage.silent), usage.order.busy_time);
        self.latest =
            (usage.count == 1).then_some(LatestRequest { at: now, index, busy_time, in_order });
    }

    /// Estimates the busy time of requests that were on the device for `device_time`. It uses the
    /// ratio of similar requests in this window, or else that of all requests.
    pub fn estimate_busy_time(&self, now: Nanos, key: LoadKey, device_time: Nanos) -> Nanos {
        let Some(Window { sum: Load { cells, .. }, .. }) = self.windows.iter().next_back() else {
            return device_time;
        };
        let like = self.cell_indexes.get(&key).filter(|_| self.windows.is_current(now));
        let usage = match like.and_then(|&index| cells.get(index)) {
            Some(cell) => cell.usage,
            None => cells.iter().map(|cell| &cell.usage).sum(),
        };
        let share = ratio(usage.busy_time, usage.latency.saturating_sub(usage.queued));
        (device_time as f64 * share.unwrap_or(1.0).min(1.0)) as Nanos
    }

    pub fn clear_open(&mut self) {
        (self.open, self.open_silence, self.open_cell_indexes) = Default::default();
    }

    /// Adds a request that is still open `now`.
    pub fn add_open(
        &mut self,
        (last_done, now): (Nanos, Nanos),
        key: LoadKey,
        mut usage: Usage,
        names: impl FnOnce() -> CellNames,
    ) {
        let (from, op) = (last_done.max(now - usage.latency), key.class.op);
        if now - from > self.answer_deadline(op, usage.bytes) && op != Op::Discard {
            usage.silent = now - from;
            let from = self.open_silence.map_or(from, |known| known.from.min(from));
            self.open_silence = Some(DeviceSilence { from, to: now, op: None });
        }
        self.open.add(
            &mut self.open_cell_indexes,
            now.saturating_sub(usage.latency),
            key,
            &usage,
            names,
        );
    }
}
