//! The intervals and markers that can be stepped through, within a budget of memory.
//!
//! Each interval is cut down to what the view shows. Past the budget, the oldest ones go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::bunches::{Bunch, Bunches, Identity, identify};
use crate::model::{
    Activity, Bin, DeviceRow, Figure, Kind, Nanos, OpRow, ProcessRow, Replies, Report, Snapshot,
};

const BUDGET_BYTES: usize = 32 << 20;
/// An interval keeps the threads and processes that come this high in any of the orders.
const ROWS: usize = 100;
const FINDINGS: usize = 4;
/// An allowance for the names, culprits and share of a stack of a marker or a finding.
const MARKER_BYTES: usize = 2048;
/// Markers whose ends are awaited.
const MOST_LASTING: usize = 4096;

#[derive(Default)]
pub struct Moment {
    pub snapshot: Snapshot,
    pub bunches: Bunches,
    pub threads_left_out: usize,
    pub processes_left_out: usize,
    /// As it was when the interval ended.
    bytes: usize,
}

impl Moment {
    fn measure(&self) -> usize {
        let Snapshot { devices, threads, processes, findings, .. } = &self.snapshot;
        let markers: usize = self.bunches.all.iter().map(|it| it.kept.len()).sum();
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
pub struct History {
    /// Oldest first.
    pub moments: VecDeque<Moment>,
    /// The markers of the interval that has not ended yet.
    open: Moment,
    bytes: usize,
    /// Those that were told while they lasted, each with the offset of its interval.
    lasting: BTreeMap<Identity, (Nanos, Report)>,
}

impl History {
    pub fn new(from: Nanos) -> Self {
        let mut history = Self::default();
        history.open.snapshot.offset_ns = from;
        history
    }

    pub fn add_marker(&mut self, report: Report) {
        match identify(&report) {
            Some((identity, true)) => {
                self.lasting.insert(identity, (self.open.snapshot.offset_ns, report.clone()));
                if self.lasting.len() > MOST_LASTING {
                    self.lasting.pop_first();
                }
            }
            Some((identity, false)) => {
                if let Some((offset, earlier)) = self.lasting.remove(&identity) {
                    let mut all = self.moments.iter_mut().chain([&mut self.open]).rev();
                    let moment = all.find(|it| it.snapshot.offset_ns <= offset);
                    moment.into_iter().for_each(|it| it.bunches.remove(&earlier));
                }
            }
            None => {}
        }
        self.open.bunches.add(report);
    }

    pub fn add_interval(&mut self, whole: &Snapshot) {
        let mut moment = std::mem::take(&mut self.open);
        self.open.snapshot.offset_ns = whole.offset_ns + whole.duration_ns;
        moment.snapshot = Snapshot {
            devices: whole.devices.iter().map(without_bins).collect(),
            threads: leaders(&whole.threads, |row| &row.activity, |_| 0),
            processes: leaders(&whole.processes, |row| &row.activity, served),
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
        moment.snapshot.runqueue_ns.iter_mut().for_each(|delays| delays.bins = Vec::new());
        moment.snapshot.threads.iter_mut().for_each(|row| row.runqueue_delay_ns = None);
        let replies = moment.snapshot.processes.iter_mut().filter_map(|row| row.replies.as_mut());
        replies.filter_map(|it| it.latency_ns.as_mut()).for_each(|times| times.bins = Vec::new());
        moment.threads_left_out = whole.threads.len() - moment.snapshot.threads.len();
        moment.processes_left_out = whole.processes.len() - moment.snapshot.processes.len();
        moment.bytes = moment.measure();
        self.bytes += moment.bytes;
        while self.bytes > BUDGET_BYTES
            && let Some(oldest) = self.moments.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
        self.moments.push_back(moment);
    }

    /// Whether more intervals would soon push out the oldest.
    pub fn is_full(&self) -> bool {
        self.bytes > BUDGET_BYTES / 8 * 7
    }

    /// Oldest first, each with the offset of its interval.
    pub fn bunches(&self) -> impl Iterator<Item = (Nanos, &Bunch)> {
        let moments = self.moments.iter().chain([&self.open]);
        moments.flat_map(|it| it.bunches.all.iter().map(|bunch| (it.snapshot.offset_ns, bunch)))
    }

    pub fn markers_left_out(&self) -> u64 {
        self.moments.iter().chain([&self.open]).map(|moment| moment.bunches.left_out).sum()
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
fn served(row: &ProcessRow) -> u64 {
    row.replies.as_ref().map_or(0, |it| ((it.slow + it.waiting) << 32).saturating_add(it.count))
}

/// `served` gives one more order.
fn leaders<R: Clone>(
    rows: &[R],
    activity: impl Fn(&R) -> &Activity,
    served: impl Fn(&R) -> u64,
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
    let key = |&index: &usize| (Reverse(served(&rows[index])), index);
    let servers = ranking.select_nth_unstable_by_key(ROWS, key).0.iter();
    kept.extend(servers.filter(|&&index| served(&rows[index]) > 0));
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().map(|index| rows[index].clone()).collect()
}
