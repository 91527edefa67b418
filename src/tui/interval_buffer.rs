//! The intervals and markers that can be stepped through, within a budget of memory.
//!
//! Each interval is cut down to what the view shows. Past the budget, the oldest ones are dropped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::marker_groups::{Identity, MarkerGroup, MarkerGroups, identify};
use crate::model::{
    Activity, Bin, DeviceRow, Figure, Kind, Nanos, OpRow, ProcessRow, Replies, Report, Snapshot,
};

const BUDGET_BYTES: usize = 32 << 20;
/// An interval keeps the threads and processes that come this high in any of the orders.
const ROWS: usize = 100;
const FINDINGS: usize = 4;
/// An allowance for the names, culprits and share of a stack of a marker or a finding.
const MARKER_BYTES: usize = 2048;
/// The limit on markers of stalls, requests and replies that have not ended.
const MAX_ONGOING: usize = 4096;

#[derive(Default)]
/// One interval's figures, cut down to what the view shows, and its markers.
pub struct StoredInterval {
    pub snapshot: Snapshot,
    pub groups: MarkerGroups,
    pub threads_left_out: usize,
    pub processes_left_out: usize,
    /// The memory that it took when the interval ended.
    bytes: usize,
}

impl StoredInterval {
    fn size_in_memory(&self) -> usize {
        let Snapshot { devices, threads, processes, findings, .. } = &self.snapshot;
        let markers: usize = self.groups.all.iter().map(|it| it.kept.len()).sum();
        let op = |row: &OpRow| row.histogram.len() * size_of::<Bin>();
        // A B-tree allocates room for eleven entries at once.
        let device =
            |row: &DeviceRow| 11 * size_of::<OpRow>() + row.ops.values().map(op).sum::<usize>();
        size_of::<Self>()
            + size_of_val(&devices[..])
            + devices.iter().map(device).sum::<usize>()
            + size_of_val(&threads[..])
            + size_of_val(&processes[..])
            + processes.iter().filter(|row| row.replies.is_some()).count() * size_of::<Replies>()
            + (markers + findings.len()) * MARKER_BYTES
    }
}

#[derive(Default)]
pub struct IntervalBuffer {
    /// Oldest first.
    pub intervals: VecDeque<StoredInterval>,
    /// The markers of the interval that has not ended yet.
    open: StoredInterval,
    bytes: usize,
    /// Markers that were reported before their end, each with the offset of its interval.
    ongoing: BTreeMap<Identity, (Nanos, Report)>,
}

impl IntervalBuffer {
    pub fn new(from: Nanos) -> Self {
        let mut buffer = Self::default();
        buffer.open.snapshot.offset_ns = from;
        buffer
    }

    pub fn add_marker(&mut self, report: Report) {
        match identify(&report) {
            Some((identity, true)) => {
                self.ongoing.insert(identity, (self.open.snapshot.offset_ns, report.clone()));
                if self.ongoing.len() > MAX_ONGOING {
                    self.ongoing.pop_first();
                }
            }
            Some((identity, false)) => {
                if let Some((offset, earlier)) = self.ongoing.remove(&identity) {
                    let mut all = self.intervals.iter_mut().chain([&mut self.open]).rev();
                    let stored = all.find(|it| it.snapshot.offset_ns <= offset);
                    stored.into_iter().for_each(|it| it.groups.remove(&earlier));
                }
            }
            None => {}
        }
        self.open.groups.add(report);
    }

    pub fn add_interval(&mut self, whole: &Snapshot) {
        let mut stored = std::mem::take(&mut self.open);
        self.open.snapshot.offset_ns = whole.offset_ns + whole.duration_ns;
        stored.snapshot = Snapshot {
            devices: whole.devices.iter().map(without_bins).collect(),
            threads: top_rows(&whole.threads, |row| &row.activity, |_| 0),
            processes: top_rows(&whole.processes, |row| &row.activity, server_rank),
            runqueue_ns: whole.runqueue_ns.clone(),
            total: whole.total.clone(),
            cgroups: Vec::new(),
            interference: Vec::new(),
            files: Vec::new(),
            calls: None,
            layers: None,
            counters: Vec::new(),
            findings: whole.findings.iter().take(FINDINGS).cloned().collect(),
            items: None,
            diskstats: None,
            unwatched: whole.unwatched.clone(),
            estimated: whole.estimated.clone(),
            ..*whole
        };
        stored.snapshot.runqueue_ns.iter_mut().for_each(|delays| delays.bins = Vec::new());
        stored.snapshot.threads.iter_mut().for_each(|row| row.runqueue_delay_ns = None);
        let replies = stored.snapshot.processes.iter_mut().filter_map(|row| row.replies.as_mut());
        replies.filter_map(|it| it.latency_ns.as_mut()).for_each(|times| times.bins = Vec::new());
        stored.threads_left_out = whole.threads.len() - stored.snapshot.threads.len();
        stored.processes_left_out = whole.processes.len() - stored.snapshot.processes.len();
        stored.bytes = stored.size_in_memory();
        self.bytes += stored.bytes;
        while self.bytes > BUDGET_BYTES
            && let Some(oldest) = self.intervals.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
        self.intervals.push_back(stored);
    }

    /// Whether more intervals would soon push out the oldest.
    pub fn is_full(&self) -> bool {
        self.bytes > BUDGET_BYTES / 8 * 7
    }

    /// Oldest first, each with the offset of its interval.
    pub fn groups(&self) -> impl Iterator<Item = (Nanos, &MarkerGroup)> {
        let intervals = self.intervals.iter().chain([&self.open]);
        intervals.flat_map(|it| it.groups.all.iter().map(|group| (it.snapshot.offset_ns, group)))
    }

    pub fn markers_left_out(&self) -> u64 {
        self.intervals.iter().chain([&self.open]).map(|stored| stored.groups.left_out).sum()
    }
}

fn without_bins(device: &DeviceRow) -> DeviceRow {
    let mut device = device.clone();
    let latencies = device
        .ops
        .values_mut()
        .flat_map(|row| [&mut row.latency_ns, &mut row.queue_ns, &mut row.device_ns])
        .flatten();
    latencies.for_each(|latency| latency.bins = Vec::new());
    device
}

/// Ranks a server by the clients that it kept waiting, and then by its replies.
fn server_rank(row: &ProcessRow) -> u64 {
    row.replies.as_ref().map_or(0, |it| ((it.slow + it.waiting) << 32).saturating_add(it.count))
}

/// The rows that are among the first in any sort order, or by `extra_rank`.
fn top_rows<R: Clone>(
    rows: &[R],
    activity: impl Fn(&R) -> &Activity,
    extra_rank: impl Fn(&R) -> u64,
) -> Vec<R> {
    if rows.len() <= ROWS {
        return rows.to_vec();
    }
    let mut ranking: Vec<usize> = (0..rows.len()).collect();
    let mut kept = Vec::new();
    for order in Figure::ALL {
        let key = |&index: &usize| (Reverse(order.of(activity(&rows[index]))), index);
        kept.extend_from_slice(ranking.select_nth_unstable_by_key(ROWS, key).0);
    }
    let key = |&index: &usize| (Reverse(extra_rank(&rows[index])), index);
    let servers = ranking.select_nth_unstable_by_key(ROWS, key).0.iter();
    kept.extend(servers.filter(|&&index| extra_rank(&rows[index]) > 0));
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().map(|index| rows[index].clone()).collect()
}
