//! Everything that the metrics show, added up from a run's intervals.
//!
//! Rows are keyed by their label values, so that no two series can have the same labels.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use super::devices::DeviceTable;
use super::histogram::{RunningHistogram, seconds};
use super::incidents::IncidentCounters;
use super::labels::label;
use super::series_limit::{LimitedSeries, SeriesValue};
use crate::model::{
    Activity, Cause, Estimate, Kind, Name, Nanos, OTHER, Per, PerLoss, PerOp, PerReason, Resource,
    Run, SECOND, Snapshot, counter,
};

pub const PROCESS_LIMIT: usize = 128;
pub const THREAD_LIMIT: usize = 256;
pub const CGROUP_LIMIT: usize = 256;
pub const INTERFERENCE_LIMIT: usize = 256;
pub const SERVICE_LIMIT: usize = 64;
pub const READING_LIMIT: usize = 1024;

const UNKNOWN: &str = "(unknown)";

/// Completed requests. Times here are in seconds, since sums over many threads or requests
/// would overflow nanoseconds within a service's lifetime.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnerRequestCounters {
    pub requests: u64,
    pub bytes: u64,
    pub slow: u64,
    pub seconds: f64,
}

impl AddAssign for OwnerRequestCounters {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.slow += other.slow;
        self.seconds += other.seconds;
    }
}

/// The requests and waits of a thread, or of a group of threads.
#[derive(Debug, Default)]
pub struct OwnerCounters {
    pub ops: PerOp<OwnerRequestCounters>,
    pub wait_seconds: PerReason<f64>,
    pub runqueue_seconds: f64,
    pub cause_seconds: Per<Cause, f64, { Cause::ALL.len() }>,
}

impl From<&Activity> for OwnerCounters {
    fn from(activity: &Activity) -> Self {
        let mut usage = Self::default();
        for (op, traffic) in activity.ops.iter() {
            let (requests, bytes, slow) = (traffic.requests, traffic.bytes, traffic.slow);
            usage.ops[op] = OwnerRequestCounters {
                requests,
                bytes,
                slow,
                seconds: seconds(traffic.request_time_ns),
            };
        }
        for (reason, &wait) in activity.waits_ns.iter() {
            usage.wait_seconds[reason] = seconds(wait);
        }
        for (cause, &time) in activity.causes_ns.iter() {
            usage.cause_seconds[cause] = seconds(time);
        }
        usage.runqueue_seconds = activity.sched.map_or(0.0, |sched| seconds(sched.runqueue_ns));
        usage
    }
}

impl AddAssign<&Self> for OwnerCounters {
    fn add_assign(&mut self, other: &Self) {
        self.ops += other.ops;
        self.wait_seconds += other.wait_seconds;
        self.cause_seconds += other.cause_seconds;
        self.runqueue_seconds += other.runqueue_seconds;
    }
}

impl SeriesValue for OwnerCounters {
    /// Time spent waiting marks a victim, and time that its requests took marks a culprit.
    fn weight(&self) -> f64 {
        let waits = self.wait_seconds.iter().map(|(_, wait)| wait);
        let requests = self.ops.iter().map(|(_, transfers)| &transfers.seconds);
        let stalls = self.cause_seconds.iter().filter(|(cause, _)| cause.is_stall());
        let stalled = stalls.map(|(_, time)| time).sum::<f64>();
        requests.sum::<f64>() + stalled.max(waits.sum::<f64>() + self.runqueue_seconds)
    }
}

#[derive(Debug, Default)]
pub struct Seconds(pub f64);

impl AddAssign<&Self> for Seconds {
    fn add_assign(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

impl SeriesValue for Seconds {
    fn weight(&self) -> f64 {
        self.0
    }
}

impl SeriesValue for RunningHistogram {
    fn weight(&self) -> f64 {
        self.seconds()
    }
}

/// The label values `pid`, `tid` and `comm`.
pub type ThreadKey = (Option<u32>, Option<u32>, Name);
/// The label values `cgroup`, `unit` and `container`. The last two follow from the first.
pub type CgroupKey = (Name, Option<Name>, Option<Name>);
/// The label values `event`, `scope` and `unit`.
pub type ReadingKey = (Name, Option<Name>, Name);

#[derive(Debug)]
pub struct MetricValues {
    linger: Nanos,
    /// `None` until the run starts.
    pub run: Option<Arc<Run>>,
    pub io_wait_seconds: f64,
    pub cpu_seconds: f64,
    pub cpu_busy_seconds: f64,
    pub gap_seconds: f64,
    pub lost: PerLoss,
    /// The length of the intervals in which each figure was estimated.
    pub estimated_seconds: Per<Estimate, f64, { Estimate::ALL.len() }>,
    pub devices: DeviceTable,
    pub processes: LimitedSeries<Name, OwnerCounters>,
    pub threads: LimitedSeries<ThreadKey, OwnerCounters>,
    pub cgroups: LimitedSeries<CgroupKey, OwnerCounters>,
    /// The service name of each cgroup. It is not part of the key, since a name can change.
    pub services: BTreeMap<Name, Name>,
    /// By the label values `cgroup`, `culprit` and `resource`.
    pub interference: LimitedSeries<(Name, Name, Resource), Seconds>,
    /// Reply times, by service.
    pub replies: LimitedSeries<Name, RunningHistogram>,
    pub readings: BTreeMap<ReadingKey, f64>,
    pub incidents: IncidentCounters,
    /// When the latest interval ended.
    now: Nanos,
}

impl MetricValues {
    pub fn new(linger: Nanos) -> Self {
        Self {
            linger,
            run: None,
            io_wait_seconds: 0.0,
            cpu_seconds: 0.0,
            cpu_busy_seconds: 0.0,
            gap_seconds: 0.0,
            lost: PerLoss::default(),
            estimated_seconds: Per::default(),
            devices: DeviceTable::default(),
            processes: LimitedSeries::new(PROCESS_LIMIT, linger, OTHER.into()),
            threads: LimitedSeries::new(THREAD_LIMIT, linger, (None, None, OTHER.into())),
            cgroups: LimitedSeries::new(CGROUP_LIMIT, linger, (OTHER.into(), None, None)),
            services: BTreeMap::new(),
            interference: LimitedSeries::new(
                INTERFERENCE_LIMIT,
                linger,
                (OTHER.into(), OTHER.into(), Resource::Other),
            ),
            replies: LimitedSeries::new(SERVICE_LIMIT, linger, OTHER.into()),
            readings: BTreeMap::new(),
            incidents: IncidentCounters::new(linger),
            now: 0,
        }
    }

    pub fn start(&mut self, run: &Arc<Run>) {
        self.run = Some(run.clone());
    }

    /// Threads have series only where the user chose their processes.
    pub fn has_threads(&self) -> bool {
        self.run.as_ref().is_some_and(|run| !run.filter.pids.is_empty())
    }

    /// Counts the incidents that were reported after the last interval. Returns whether there were
    /// any.
    pub fn finish(&mut self) -> bool {
        self.incidents.advance(self.now, SECOND)
    }

    pub fn add(&mut self, interval: &Snapshot) {
        let (now, duration) = (interval.offset_ns + interval.duration_ns, interval.duration_ns);
        self.now = now;
        self.incidents.advance(now, duration);
        self.io_wait_seconds += seconds(interval.io_wait_ns);
        self.cpu_seconds += seconds(interval.cpu_total_ns);
        self.cpu_busy_seconds += seconds(interval.cpu_busy_ns);
        self.gap_seconds += seconds(interval.gap_ns);
        self.lost += interval.lost.causes;
        interval.estimated.iter().for_each(|&it| self.estimated_seconds[it] += seconds(duration));

        let asked = self.run.as_ref().map_or(&[][..], |run| &run.filter.devices);
        self.devices.add(now, &interval.devices, asked, self.linger);

        let processes = interval.processes.iter();
        self.processes.add(
            now,
            duration,
            processes.map(|row| (label(&row.comm), (&row.activity).into())),
        );

        let named = |name: &Option<Name>| name.as_ref().map_or_else(|| UNKNOWN.into(), label);
        let cgroups = interval.cgroups.iter().map(|row| {
            let (unit, container) =
                (row.unit.as_ref().map(label), row.container.as_ref().map(label));
            ((named(&row.cgroup), unit, container), (&row.activity).into())
        });
        self.cgroups.add(now, duration, cgroups);
        let mut services = std::mem::take(&mut self.services);
        let rows = interval.cgroups.iter();
        services
            .extend(rows.filter_map(|it| Some((named(&it.cgroup), label(it.service.as_ref()?)))));
        self.services
            .extend(self.cgroups.iter().filter_map(|(key, _)| services.remove_entry(&key.0)));

        let interference = interval.interference.iter().map(|row| {
            ((label(&row.cgroup), label(&row.culprit), row.resource), Seconds(seconds(row.ns)))
        });
        self.interference.add(now, duration, interference);

        let replies = interval.processes.iter().filter_map(|row| {
            let (replies, mut histogram) = (row.replies.as_ref()?, RunningHistogram::default());
            histogram.add(replies.latency_ns.as_ref()?);
            Some((label(row.service.as_ref().unwrap_or(&row.comm)), histogram))
        });
        self.replies.add(now, duration, replies);

        if self.has_threads() {
            let threads = interval.threads.iter().map(|row| {
                ((row.who.pid, row.who.tid, named(&row.who.comm)), (&row.activity).into())
            });
            self.threads.add(now, duration, threads);
        }

        for reading in &interval.counters {
            let (unit, scale) = match &*reading.unit {
                counter::NANOSECONDS => ("seconds".into(), 1e9),
                _ => (reading.unit.clone(), 1.0),
            };
            let key = (reading.name.clone(), reading.scope.clone(), unit);
            let has_room = self.readings.len() < READING_LIMIT || self.readings.contains_key(&key);
            if let Some(gain) = reading.value.filter(|_| has_room) {
                *self.readings.entry(key).or_default() += gain.max(0.0) / scale;
            }
        }
    }
}
