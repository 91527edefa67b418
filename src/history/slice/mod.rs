//! A slice: the coarse totals of a period of time. Slices can be added up, and are stored as the
//! JSON of these structs, so their field names must not change.
//!
//! All the threads of a process are one owner. Past a limit, the least active owners and files are
//! merged.

mod histogram;
mod select;
mod slicer;
mod to_snapshot;
mod trim;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use indexmap::IndexMap;
use indexmap::map::serde_seq;
use serde::{Deserialize, Serialize};

use crate::model::{
    Cause, DeviceRow, Estimate, Interference, Loss, Name, Nanos, Op, OpRow, Origin, Process,
    ProcessRow, Reason, Resource, Snapshot, Traffic,
};
use histogram::CompactHistogram;
pub use slicer::Slicer;
pub use to_snapshot::ReportIds;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TotalsSlice {
    pub duration: Nanos,
    gap: Nanos,
    io_wait: Nanos,
    cpu_total: Nanos,
    cpu_busy: Nanos,
    cpu_unseen: Nanos,
    /// The kernel's own iowait for each CPU, and the time for which that is known.
    kernel_io_wait: Nanos,
    kernel_known: Nanos,
    lost: BTreeMap<Loss, u64>,
    estimated: BTreeSet<Estimate>,
    devices: BTreeMap<Name, DeviceTotals>,
    #[serde(with = "serde_seq")]
    owners: IndexMap<OwnerKey, OwnerTotals>,
    #[serde(with = "serde_seq")]
    interference: IndexMap<(Name, Name, Resource), Interference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DeviceTotals {
    mapper: Option<Name>,
    disk: Option<Name>,
    below: Vec<Name>,
    /// The mean depth, times the time that was observed.
    depth: Nanos,
    max_depth: Option<u32>,
    busy: Nanos,
    /// These two are the values at the end of the slice.
    in_flight: u32,
    stuck: u32,
    ops: BTreeMap<Op, RequestTotals>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RequestTotals {
    count: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    errors: u64,
    #[serde(skip_serializing_if = "is_default")]
    slow: u64,
    #[serde(skip_serializing_if = "is_default")]
    retries: u64,
    #[serde(skip_serializing_if = "is_default")]
    untimed: u64,
    latency: CompactHistogram,
    /// Only devices have these two. With `--light`, `device` has only a sum.
    #[serde(skip_serializing_if = "is_default")]
    queue: CompactHistogram,
    #[serde(skip_serializing_if = "is_default")]
    device: CompactHistogram,
}

/// Whose requests and waits a row holds. The default value is for requests with an unknown owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
struct OwnerKey {
    /// `None` if several processes were merged.
    process: Option<Process>,
    comm: Option<Name>,
    cgroup: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    kernel: bool,
    #[serde(skip_serializing_if = "is_default")]
    own: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct OwnerTotals {
    #[serde(skip_serializing_if = "is_default")]
    service: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    waits: BTreeMap<Reason, Nanos>,
    causes: BTreeMap<Cause, Nanos>,
    #[serde(skip_serializing_if = "is_default")]
    origins: BTreeMap<Origin, Traffic>,
    #[serde(with = "serde_seq", skip_serializing_if = "is_default")]
    flows: IndexMap<FlowKey, RequestTotals>,
    #[serde(skip_serializing_if = "is_default")]
    replies: ReplyTotals,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct FlowKey {
    device: Name,
    op: Op,
    /// A layer above has counted these requests too.
    #[serde(default, skip_serializing_if = "is_default")]
    is_lower: bool,
    #[serde(skip_serializing_if = "is_default")]
    file: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ReplyTotals {
    count: u64,
    slow: u64,
    parked: u64,
    one_way: u64,
    /// The value at the end of the slice.
    waiting: u64,
    latency: CompactHistogram,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Saturates, since a month's sum over many threads can exceed 64 bits.
fn grow(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn grow_all<K: Ord + Copy>(sums: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    more.iter().for_each(|(key, more)| grow(sums.entry(*key).or_default(), *more));
}

fn used<'a, K: Ord, V: Default + PartialEq + Copy + 'a>(
    all: impl Iterator<Item = (K, &'a V)>,
) -> BTreeMap<K, V> {
    all.filter(|(_, value)| !is_default(*value)).map(|(key, value)| (key, *value)).collect()
}

impl TotalsSlice {
    /// `interval` must include its `items`, which hold the flows.
    pub fn of(interval: &Snapshot) -> Self {
        let (duration, kernel) = (interval.duration_ns, interval.kernel_io_wait_percent);
        let key = |row: &Interference| (row.cgroup.clone(), row.culprit.clone(), row.resource);
        let mut slice = Self {
            duration,
            gap: interval.gap_ns,
            io_wait: interval.io_wait_ns,
            cpu_total: interval.cpu_total_ns,
            cpu_busy: interval.cpu_busy_ns,
            cpu_unseen: interval.cpu_unseen_ns,
            kernel_io_wait: (kernel.unwrap_or(0.0) / 100.0 * duration as f64) as Nanos,
            kernel_known: if kernel.is_some() { duration } else { 0 },
            lost: used(interval.lost.causes.iter()),
            estimated: interval.estimated.clone(),
            interference: interval.interference.iter().map(|it| (key(it), it.clone())).collect(),
            ..Self::default()
        };
        for row in &interval.devices {
            let device = DeviceTotals::of(row, duration.saturating_sub(interval.gap_ns));
            *slice.devices.entry(row.device.clone()).or_default() += &device;
        }
        for row in &interval.processes {
            let ProcessRow { process, kernel, own, .. } = *row;
            let (comm, cgroup) = (Some(row.comm.clone()), row.cgroup.clone());
            let owner = OwnerKey { process, comm, cgroup, kernel, own };
            *slice.owners.entry(owner).or_default() += &OwnerTotals::of(row);
        }
        let flows = interval.items.iter().flat_map(|items| &items.flows);
        for flow in flows.filter(|flow| flow.during.is_none() && !is_default(&flow.traffic)) {
            let owner = flow.payer.as_ref().map_or_else(OwnerKey::default, |thread| OwnerKey {
                process: Some(thread.process),
                comm: Some(thread.process_comm.clone()),
                cgroup: thread.cgroup.clone(),
                kernel: thread.kernel,
                own: thread.own,
            });
            let (device, file) = (flow.place.device.clone(), flow.file.clone());
            let route = FlowKey { device, op: flow.op, is_lower: flow.is_lower, file };
            let requests = slice.owners.entry(owner).or_default().flows.entry(route).or_default();
            let Traffic { requests: count, bytes, slow, request_time_ns } = flow.traffic;
            *requests +=
                &RequestTotals { count, bytes, slow, errors: flow.errors, ..Default::default() };
            let counts = flow.latencies.iter().map(|(&edge, &count)| (edge, count));
            requests.latency.record(counts, request_time_ns, flow.max_ns);
        }
        slice
    }

    /// Adds a later slice to this one.
    pub fn add(&mut self, later: &Self) {
        for (sum, more) in [
            (&mut self.duration, later.duration),
            (&mut self.gap, later.gap),
            (&mut self.io_wait, later.io_wait),
            (&mut self.cpu_total, later.cpu_total),
            (&mut self.cpu_busy, later.cpu_busy),
            (&mut self.cpu_unseen, later.cpu_unseen),
            (&mut self.kernel_io_wait, later.kernel_io_wait),
            (&mut self.kernel_known, later.kernel_known),
        ] {
            grow(sum, more);
        }
        grow_all(&mut self.lost, &later.lost);
        self.estimated.extend(&later.estimated);
        self.devices.values_mut().for_each(|device| (device.in_flight, device.stuck) = (0, 0));
        for (name, device) in &later.devices {
            *self.devices.entry(name.clone()).or_default() += device;
        }
        self.owners.values_mut().for_each(|totals| totals.replies.waiting = 0);
        for (owner, totals) in &later.owners {
            *self.owners.entry(owner.clone()).or_default() += totals;
        }
        for (key, row) in &later.interference {
            let earlier = self.interference.get(key).map_or(0, |row| row.ns);
            let ns = row.ns.saturating_add(earlier);
            self.interference.insert(key.clone(), Interference { ns, ..row.clone() });
        }
    }

    /// Marks the slice as having no waits or depth: for a `--light` slice in a report that
    /// otherwise has them.
    pub fn count_as_gap(&mut self) {
        self.gap = self.duration;
        self.devices.values_mut().for_each(|device| device.depth = 0);
    }
}

impl DeviceTotals {
    fn of(row: &DeviceRow, observed: Nanos) -> Self {
        Self {
            mapper: row.mapper.clone(),
            disk: row.disk.clone(),
            below: row.below.clone(),
            depth: row.depth.map_or(0, |depth| (depth.mean * observed as f64) as Nanos),
            max_depth: row.depth.and_then(|depth| depth.max),
            busy: row.busy_ns,
            in_flight: row.in_flight,
            stuck: row.stuck,
            ops: row.ops.iter().map(|(&op, row)| (op, RequestTotals::of(row))).collect(),
        }
    }
}

impl AddAssign<&Self> for DeviceTotals {
    fn add_assign(&mut self, later: &Self) {
        self.mapper.clone_from(&later.mapper);
        self.disk.clone_from(&later.disk);
        self.below.clone_from(&later.below);
        grow(&mut self.depth, later.depth);
        grow(&mut self.busy, later.busy);
        self.max_depth = self.max_depth.max(later.max_depth);
        (self.in_flight, self.stuck) = (later.in_flight, later.stuck);
        later.ops.iter().for_each(|(&op, requests)| *self.ops.entry(op).or_default() += requests);
    }
}

impl RequestTotals {
    fn of(row: &OpRow) -> Self {
        let OpRow { count, bytes, errors, slow, retries, untimed, .. } = *row;
        let [latency, queue, mut device] = [&row.latency_ns, &row.queue_ns, &row.device_ns]
            .map(|it| CompactHistogram::of(it.as_ref()));
        grow(&mut device.sum, row.summed_device_ns);
        Self { count, bytes, errors, slow, retries, untimed, latency, queue, device }
    }

    fn traffic(&self) -> Traffic {
        let Self { count, bytes, slow, .. } = *self;
        Traffic { requests: count, bytes, slow, request_time_ns: self.latency.sum }
    }
}

impl AddAssign<&Self> for RequestTotals {
    fn add_assign(&mut self, other: &Self) {
        grow(&mut self.count, other.count);
        grow(&mut self.bytes, other.bytes);
        grow(&mut self.errors, other.errors);
        grow(&mut self.slow, other.slow);
        grow(&mut self.retries, other.retries);
        grow(&mut self.untimed, other.untimed);
        self.latency.add(&other.latency);
        self.queue.add(&other.queue);
        self.device.add(&other.device);
    }
}

impl OwnerTotals {
    /// Everything except the flows, which the caller adds.
    fn of(ProcessRow { activity, service, replies, .. }: &ProcessRow) -> Self {
        Self {
            service: service.clone(),
            waits: used(activity.waits_ns.iter()),
            causes: used(activity.causes_ns.iter()),
            origins: used(activity.origins.iter()),
            flows: IndexMap::new(),
            replies: replies.as_ref().map_or_else(ReplyTotals::default, |replies| ReplyTotals {
                count: replies.count,
                slow: replies.slow,
                parked: replies.parked,
                one_way: replies.one_way,
                waiting: replies.waiting,
                latency: CompactHistogram::of(replies.latency_ns.as_ref()),
            }),
        }
    }

    /// How much the owner deserves its own row: time stalled marks a victim, and time in requests a
    /// culprit.
    fn weight(&self) -> Nanos {
        let stalls = self.causes.iter().filter(|(cause, _)| cause.is_stall()).map(|(_, &ns)| ns);
        let requests = self.flows.values().map(|requests| requests.latency.sum);
        stalls.chain(requests).fold(self.replies.latency.sum, Nanos::saturating_add)
    }
}

impl AddAssign<&Self> for OwnerTotals {
    fn add_assign(&mut self, other: &Self) {
        self.service = other.service.clone().or(self.service.take());
        grow_all(&mut self.waits, &other.waits);
        grow_all(&mut self.causes, &other.causes);
        for (&origin, &traffic) in &other.origins {
            *self.origins.entry(origin).or_default() += traffic;
        }
        for (route, requests) in &other.flows {
            *self.flows.entry(route.clone()).or_default() += requests;
        }
        let (sum, more) = (&mut self.replies, &other.replies);
        grow(&mut sum.count, more.count);
        grow(&mut sum.slow, more.slow);
        grow(&mut sum.parked, more.parked);
        grow(&mut sum.one_way, more.one_way);
        grow(&mut sum.waiting, more.waiting);
        sum.latency.add(&more.latency);
    }
}
