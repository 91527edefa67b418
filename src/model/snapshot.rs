//! The figures for a span of time: one interval, or the whole run. Field names are those of the
//! JSON. Rows that saw no activity are left out, and what was not measured is `None`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize};

use super::{
    Bin, CallKind, Causes, DeviceId, Distribution, Estimate, Finding, Interference, Items, Name,
    Nanos, Op, Origin, PcieLink, PerLoss, Process, Reading, Replies, SparseMap, Waits, Who,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Snapshot {
    /// With `--light`: waits, CPU time, threads, files, origins and retries are unknown, as are a
    /// device's busy time and its requests in flight.
    #[serde(skip)]
    pub light: bool,
    /// The figures come from a history folder's totals. Percentiles are less exact, each process is
    /// one row of `threads`, and the least active processes may be merged.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub coarse: bool,
    /// When the span began.
    pub offset_ns: Nanos,
    pub duration_ns: Nanos,
    /// The part of the span with events missing. Depth, waits and CPU times cover only the rest.
    pub gap_ns: Nanos,
    /// In a report on a history folder, the parts of `gap_ns` for which the folder has no data. No
    /// figure covers them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unwatched: Vec<Unwatched>,
    /// System I/O wait: the integral of min(threads in I/O wait, idle CPUs).
    pub io_wait_ns: Nanos,
    /// The time of all online CPUs together, of which `io_wait_ns` and `cpu_busy_ns` are parts.
    pub cpu_total_ns: Nanos,
    pub cpu_busy_ns: Nanos,
    /// CPU time that is left out of those three, because the kernel withheld a switch to idle.
    pub cpu_unseen_ns: Nanos,
    /// The kernel's own iowait, as a percentage of all CPUs' time.
    pub kernel_io_wait_percent: Option<f64>,
    /// With `--sched`: threads running or waiting for a CPU, on the whole machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runnable: Option<Level>,
    /// With `--sched`: the run-queue delays of the selected threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runqueue_ns: Option<Distribution>,
    /// In the order of their ids.
    pub devices: Vec<DeviceRow>,
    /// Everything selected, with each byte counted once however many layers it passes through.
    /// The rows of `processes` add up to it, as do those of `cgroups` and of `threads`, except
    /// for `unowned`.
    pub total: Activity,
    /// The requests in `total` whose owner is unknown.
    pub unowned: Traffic,
    /// Longest I/O wait first, then most bytes; so are `processes` and `cgroups`.
    pub threads: Vec<ThreadRow>,
    pub processes: Vec<ProcessRow>,
    pub cgroups: Vec<CgroupRow>,
    /// Longest first.
    pub interference: Vec<Interference>,
    /// Most bytes first.
    pub files: Vec<FileRow>,
    /// With `--calls`. Most time first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<CallRow>>,
    /// With `--calls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Layers>,
    /// With `--counters`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Reading>,
    /// The first is the verdict. Only the summary has them, unless `top` asks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// In the summary of a whole run only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diskstats: Option<Audit>,
    pub lost: Lost,
    /// The figures that come from samples, since short requests or waits were summed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub estimated: BTreeSet<Estimate>,
    /// The itemised requests, waits and calls of an interval, if the page asks for them.
    #[serde(skip)]
    pub items: Option<Box<Items>>,
}

impl Snapshot {
    /// System I/O wait as a percentage of all CPUs' time.
    pub fn io_wait_percent(&self) -> Option<f64> {
        percent(self.io_wait_ns, self.cpu_total_ns)
    }

    pub fn cpu_busy_percent(&self) -> Option<f64> {
        percent(self.cpu_busy_ns, self.cpu_total_ns)
    }

    /// Leaves out the figures that only `--sched` shows.
    pub fn hide_sched(&mut self) {
        (self.runnable, self.runqueue_ns, self.total.sched) = (None, None, None);
        for row in &mut self.threads {
            (row.activity.sched, row.runqueue_delay_ns) = (None, None);
        }
        self.processes.iter_mut().for_each(|row| row.activity.sched = None);
        self.cgroups.iter_mut().for_each(|row| row.activity.sched = None);
    }

    pub fn middle(&self) -> Nanos {
        self.offset_ns + self.duration_ns / 2
    }

    pub fn unwatched_ns(&self) -> Nanos {
        self.unwatched.iter().map(|range| range.to_ns - range.from_ns).sum()
    }

    /// `amount` as a rate a second, over the part of the span that was watched.
    pub fn per_second(&self, amount: u64) -> Option<f64> {
        ratio(amount, self.duration_ns.saturating_sub(self.unwatched_ns())).map(|rate| rate * 1e9)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Unwatched {
    pub from_ns: Nanos,
    pub to_ns: Nanos,
}

/// `None` where `whole` is zero.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn percent(part: u64, whole: u64) -> Option<f64> {
    ratio(part, whole).map(|share| share * 100.0)
}

/// A count that rises and falls: its time-weighted mean and its true maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Level {
    pub mean: f64,
    /// `None` with `--light`.
    pub max: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeviceRow {
    #[serde(skip)]
    pub id: DeviceId,
    /// Not unique: a removed device's name can be given to a new one.
    pub device: Name,
    pub mapper: Option<Name>,
    /// For a partition, its disk, whose row includes this one's requests.
    pub disk: Option<Name>,
    /// The devices that it is stacked on.
    pub below: Vec<Name>,
    pub removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie: Option<PcieLink>,
    /// Of all requests, whatever the filters. `None` where the whole span is a gap.
    pub depth: Option<Level>,
    /// The part of the span with at least one request on the device.
    pub busy_ns: Nanos,
    /// Requests on the device at the end of the span.
    pub in_flight: u32,
    /// Requests that are stuck at the end of the span.
    pub stuck: u32,
    pub ops: BTreeMap<Op, OpRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OpRow {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    pub slow: u64,
    pub retries: u64,
    /// The part of `count` whose latency is unknown, and so is in no distribution.
    pub untimed: u64,
    pub latency_ns: Option<Distribution>,
    pub queue_ns: Option<Distribution>,
    pub device_ns: Option<Distribution>,
    /// With `--light`, in place of `queue_ns` and `device_ns`: the sum of the times on the device.
    #[serde(skip)]
    pub summed_device_ns: Nanos,
    /// Total latency, in buckets that end at powers of two.
    pub histogram: Vec<Bin>,
}

/// Completed requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: u64,
    pub bytes: u64,
    pub slow: u64,
    /// The sum of their latencies.
    pub request_time_ns: Nanos,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.slow += other.slow;
        self.request_time_ns = self.request_time_ns.saturating_add(other.request_time_ns);
    }
}

/// What a thread, or a group of them, asked for and waited for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Activity {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub io_wait_ns: Nanos,
    pub waits_ns: Waits,
    pub causes_ns: Causes,
    #[serde(serialize_with = "used")]
    pub ops: SparseMap<Op, Traffic>,
    #[serde(serialize_with = "used")]
    pub origins: SparseMap<Origin, Traffic>,
    /// With `--sched`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sched: Option<Sched>,
}

fn used<S: serde::Serializer, K: super::Kind>(
    table: &SparseMap<K, Traffic>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let used = table.iter().filter(|(_, traffic)| **traffic != Traffic::default());
    serializer.collect_map(used.map(|(kind, traffic)| (kind.name(), traffic)))
}

impl AddAssign<&Activity> for Activity {
    fn add_assign(&mut self, other: &Self) {
        self.traffic += other.traffic;
        self.io_wait_ns += other.io_wait_ns;
        self.waits_ns += other.waits_ns;
        self.causes_ns += other.causes_ns;
        self.ops += &other.ops;
        self.origins += &other.origins;
        if let Some(sched) = other.sched {
            *self.sched.get_or_insert_default() += sched;
        }
    }
}

/// `cpu_ns`, `runqueue_ns` and `sleep_ns` add up to the time for which the thread was observed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sched {
    pub cpu_ns: Nanos,
    pub runqueue_ns: Nanos,
    /// Asleep for any reason, I/O wait included.
    pub sleep_ns: Nanos,
    /// Times that it left a CPU.
    pub switches: u64,
    /// The part of `switches` after which it was still runnable.
    pub preemptions: u64,
    /// Times that it ran on another CPU than the time before.
    pub migrations: u64,
}

impl Sched {
    pub fn mean_slice_ns(&self) -> Option<Nanos> {
        self.cpu_ns.checked_div(self.switches)
    }

    /// CPU time as a percentage of the time observed.
    pub fn utilisation_percent(&self) -> Option<f64> {
        percent(self.cpu_ns, self.observed_ns())
    }

    pub fn observed_ns(&self) -> Nanos {
        self.cpu_ns + self.runqueue_ns + self.sleep_ns
    }
}

impl Serialize for Sched {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Sched", 8)?;
        object.serialize_field("cpu_ns", &self.cpu_ns)?;
        object.serialize_field("runqueue_ns", &self.runqueue_ns)?;
        object.serialize_field("sleep_ns", &self.sleep_ns)?;
        object.serialize_field("switches", &self.switches)?;
        object.serialize_field("preemptions", &self.preemptions)?;
        object.serialize_field("migrations", &self.migrations)?;
        object.serialize_field("mean_slice_ns", &self.mean_slice_ns())?;
        object.serialize_field("utilisation_percent", &self.utilisation_percent())?;
        object.end()
    }
}

impl AddAssign for Sched {
    fn add_assign(&mut self, other: Self) {
        self.cpu_ns += other.cpu_ns;
        self.runqueue_ns += other.runqueue_ns;
        self.sleep_ns += other.sleep_ns;
        self.switches += other.switches;
        self.preemptions += other.preemptions;
        self.migrations += other.migrations;
    }
}

/// In a summary, the least active exited threads past the limit share one row, named
/// [`super::OTHER`]. The same goes for the other tables.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ThreadRow {
    #[serde(flatten)]
    pub who: Who,
    #[serde(skip)]
    pub process: Option<Process>,
    pub cgroup: Option<Name>,
    pub kernel: bool,
    #[serde(flatten)]
    pub activity: Activity,
    /// With `--sched`: its run-queue delays. Percentiles are the upper ends of power-of-two buckets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runqueue_delay_ns: Option<Box<Distribution>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ProcessRow {
    #[serde(skip)]
    pub process: Option<Process>,
    pub pid: Option<u32>,
    pub comm: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<Name>,
    pub cgroup: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
    pub kernel: bool,
    /// iowatch itself.
    pub own: bool,
    pub exited: bool,
    #[serde(flatten)]
    pub activity: Activity,
    /// `None` if it has no replies to count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Box<Replies>>,
}

impl ProcessRow {
    /// The process's name in a sentence: `shop (api/812)`.
    pub fn name(&self) -> String {
        super::units::in_service(self.service.as_deref(), super::units::task(&self.comm, self.pid))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CgroupRow {
    /// `None` for threads whose cgroup is unknown.
    pub cgroup: Option<Name>,
    /// The systemd unit and the container's id, where the path gives them.
    pub unit: Option<Name>,
    pub container: Option<Name>,
    /// The cgroup's display name.
    pub service: Option<Name>,
    #[serde(flatten)]
    pub activity: Activity,
    /// `None` if it has no replies to count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Box<Replies>>,
}

/// Block requests for one file's data.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FileRow {
    pub file: Name,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

/// One kind of call on one file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CallRow {
    pub call: CallKind,
    pub file: Option<Name>,
    pub count: u64,
    /// `None` for a call that does not say what it transferred.
    pub bytes: Option<u64>,
    pub errors: u64,
    pub slow: u64,
    pub time_ns: Nanos,
    /// `mean` and `max` are exact. Percentiles are the upper ends of power-of-two buckets.
    pub latency_ns: Distribution,
}

/// What programs asked for, against what reached the devices.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Layers {
    pub read: Layer,
    pub write: Layer,
    /// Calls of the sync family.
    pub syncs: u64,
    /// Cache flushes on the devices that were written, whoever asked for them.
    pub flushes: u64,
    /// Journal writes on those devices that a filter leaves out, since all processes share them.
    pub shared_journal: Traffic,
    /// The share of bytes read through the page cache that needed no request.
    pub cache_hit_percent: Option<f64>,
    /// Bytes written to the devices, `shared_journal` included, for each byte that programs wrote.
    pub write_amplification: Option<f64>,
    /// Calls that moved data without saying how much (asynchronous submissions and page faults).
    /// Where they could distort `cache_hit_percent` or `write_amplification`, that ratio is `None`.
    pub unsized_calls: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Layer {
    pub calls: u64,
    pub asked_bytes: u64,
    /// What reached the devices.
    pub device: Traffic,
    pub origins: BTreeMap<Origin, Traffic>,
}

/// Capture's unfiltered counts for the whole run, compared with /proc/diskstats.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Audit {
    /// How many devices were compared.
    pub checked: u32,
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub device: Name,
    pub op: Op,
    pub count: u64,
    pub diskstats_count: u64,
    pub bytes: u64,
    pub diskstats_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Lost {
    pub total: u64,
    #[serde(flatten)]
    pub causes: PerLoss,
}
