//! The name, help text and labels of every metric. docs/metrics.md lists the same.
//!
//! Series that alerts watch exist at zero before anything happens, since `increase()` cannot see
//! the step that creates a series.

use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};

use super::devices::{DeviceCounters, DeviceTable, RequestCounters};
use super::histogram::seconds;
use super::incidents::{IncidentCounters, IncidentKey};
use super::values::{MetricValues, OwnerCounters, OwnerRequestCounters};
use crate::model::{Cause, Feature, FindingKind, Kind, Op, PcieLink, Reason, Run};

/// A metric with one number for each `T`: its type, its name, its field in reports if a run can
/// lack that, its help text, and how to get the number. The encoder adds `iowatch_` to each name,
/// and `_total` to those of counters.
type Family<T> = (MetricType, &'static str, Option<&'static str>, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const RUN: &[Family<Run>] = &[
    (Gauge, "start_time_seconds", None, "When iowatch started, since the Unix epoch.", |run| run.started_unix_ns as f64 / 1e9),
    (Gauge, "slow_threshold_seconds", None, "The latency from which a request counts as slow.", |run| seconds(run.slow)),
    (Gauge, "interval_seconds", None, "How often the metrics are updated.", |run| seconds(run.interval)),
];

#[rustfmt::skip]
const SYSTEM: &[Family<MetricValues>] = &[
    (Counter, "io_wait_seconds", Some("io_wait_ns"), "CPU time left idle while threads waited for I/O.", |all| all.io_wait_seconds),
    (Counter, "cpu_seconds", Some("cpu_total_ns"), "The observed time of all online CPUs, busy or idle.", |all| all.cpu_seconds),
    (Counter, "cpu_busy_seconds", Some("cpu_busy_ns"), "CPU time spent running threads.", |all| all.cpu_busy_seconds),
    (Counter, "gap_seconds", None, "Time with events missing, which waits and CPU times leave out.", |all| all.gap_seconds),
];

#[rustfmt::skip]
const REQUESTS: &[Family<RequestCounters>] = &[
    (Counter, "requests", None, "Completed requests, those of unknown latency included.", |op| op.count as f64),
    (Counter, "request_bytes", None, "Bytes in completed requests.", |op| op.bytes as f64),
    (Counter, "request_errors", None, "Requests that failed.", |op| op.errors as f64),
    (Counter, "request_retries", Some("retries"), "Times that a request was issued again.", |op| op.retries as f64),
    (Counter, "slow_requests", None, "Requests that took at least the slow threshold.", |op| op.slow as f64),
    (Counter, "request_queue_seconds", Some("ops.queue_ns"), "Time that completed requests spent queued.", |op| op.queue_seconds),
    (Counter, "request_device_seconds", None, "Time that completed requests spent on the device. Its rate is the mean depth.", |op| op.device_seconds),
];

#[rustfmt::skip]
const DEVICE: &[Family<DeviceCounters>] = &[
    (Counter, "device_busy_seconds", Some("busy_ns"), "Time with at least one request on the device.", |device| seconds(device.busy_ns)),
    (Gauge, "queue_depth", Some("in_flight"), "Requests on the device at the end of the last interval.", |device| device.in_flight.into()),
    (Gauge, "queue_depth_max", Some("depth.max"), "The most requests on the device at once in the last minute.", |device| device.max_depth().into()),
    (Gauge, "stuck_requests", None, "Requests in flight for longer than both the slow threshold and one second.", |device| device.stuck.into()),
];

#[rustfmt::skip]
const PCIE: &[Family<PcieLink>] = &[
    (Gauge, "pcie_bandwidth_bytes_per_second", None, "The usable bandwidth, each way, of the narrowest PCIe link to the device.", |link| link.bytes_per_second as f64),
    (Gauge, "pcie_transfers_per_second", None, "The signalling rate of each lane of that link.", |link| link.gigatransfers * 1e9),
    (Gauge, "pcie_max_transfers_per_second", None, "The signalling rate that the link's downstream end supports.", |link| link.max_gigatransfers * 1e9),
    (Gauge, "pcie_lanes", None, "The lanes in use on that link.", |link| link.lanes.into()),
    (Gauge, "pcie_max_lanes", None, "The lanes that the link's downstream end supports.", |link| link.max_lanes.into()),
];

#[rustfmt::skip]
const CGROUP: &[Family<OwnerRequestCounters>] = &[
    (Counter, "cgroup_requests", None, "Completed requests, by the cgroup that owns them.", |op| op.requests as f64),
    (Counter, "cgroup_request_bytes", None, "Bytes in those requests.", |op| op.bytes as f64),
    (Counter, "cgroup_request_seconds", None, "The sum of those requests' latencies.", |op| op.seconds),
    (Counter, "cgroup_slow_requests", None, "Those requests that took at least the slow threshold.", |op| op.slow as f64),
];

const NO_LABELS: [(&str, &str); 0] = [];

pub fn encode(totals: &MetricValues, encoder: DescriptorEncoder) -> fmt::Result {
    let mut page = FamilyWriter { encoder, run: totals.run.clone() };
    let version = [([("version", env!("CARGO_PKG_VERSION"))], 1.0)];
    page.numbers(Gauge, "build_info", "The version of iowatch.", version)?;
    let Some(run) = &totals.run else { return Ok(()) };
    page.table(RUN, [(NO_LABELS, &**run)].into_iter())?;
    let features = Feature::ALL.iter().filter_map(|&feature| {
        let missing = run.missing.contains(feature);
        (missing || run.features.wants(feature))
            .then(|| ([("feature", feature.name())], u8::from(!missing).into()))
    });
    page.numbers(
        Gauge,
        "feature_available",
        "Whether a wanted feature works on this kernel.",
        features,
    )?;
    page.table(SYSTEM, [(NO_LABELS, totals)].into_iter())?;
    let lost = totals.lost.iter().map(|(cause, &count)| ([("cause", cause.name())], count as f64));
    page.numbers(Counter, "lost", "What iowatch could not observe or deliver.", lost)?;
    let estimated = totals.estimated_seconds.iter().filter(|_| run.features.sums);
    page.numbers(
        Counter,
        "estimated_seconds",
        "Time in which a figure came from samples, since short requests or waits were summed.",
        estimated.map(|(figure, &time)| ([("figure", figure.name())], time)),
    )?;
    if !run.features.light {
        incidents(&mut page, &totals.incidents)?;
    }
    devices(&mut page, &totals.devices)?;
    owners(&mut page, totals, run)?;
    let readings = totals.readings.iter().map(|((event, scope, unit), &total)| {
        let scope = scope.as_deref().unwrap_or_default();
        ([("event", &**event), ("scope", scope), ("unit", &**unit)], total)
    });
    page.numbers(Counter, "hardware_events", "What a hardware counter has counted.", readings)
}

fn incidents(page: &mut FamilyWriter, incidents: &IncidentCounters) -> fmt::Result {
    fn labels((kind, victim, culprit): &IncidentKey) -> [(&'static str, &str); 3] {
        [("kind", kind), ("victim", victim), ("culprit", culprit)]
    }
    let counts = incidents.count.iter().filter(|&(kind, _)| kind != FindingKind::NotIoBound);
    let counts = counts.map(|(kind, &count)| ([("kind", kind.name())], count as f64));
    page.numbers(Counter, "incidents", "Incidents that have opened, by their kind then.", counts)?;
    page.numbers(
        Counter,
        "incident_held_seconds",
        "Time by the clock for which a culprit held up a victim.",
        incidents.held.iter().map(|(key, held)| (labels(key), held.seconds)),
    )?;
    let open = incidents.open().map(|(key, is_open)| (labels(key), u8::from(is_open).into()));
    page.numbers(Gauge, "incident_open", "Whether such an incident lasts now.", open)
}

fn devices(page: &mut FamilyWriter, devices: &DeviceTable) -> fmt::Result {
    let ops = devices.iter().flat_map(|(name, device)| {
        Op::ALL.iter().map(move |&op| (op, [("device", name), ("op", op.name())], &device.ops[op]))
    });
    let used = ops.clone().filter(|(op, _, requests)| is_shown(*op, requests.count));
    page.family(
        (Histogram, "request_duration_seconds", "Request latency, from queueing to completion."),
        used.map(|(_, labels, requests)| (labels, &requests.latency)),
        |histogram, encoder| histogram.encode(encoder),
    )?;
    page.table(REQUESTS, ops.map(|(_, labels, requests)| (labels, requests)))?;
    page.table(DEVICE, devices.iter().map(|(name, device)| ([("device", name)], device)))?;
    let info = devices.iter().map(|(name, device)| {
        let mapper = device.mapper.as_deref().unwrap_or_default();
        ([("device", name), ("mapper", mapper), ("below", &device.below)], 1.0)
    });
    page.numbers(Gauge, "device_info", "A device's mapper name, and what it is stacked on.", info)?;
    let links = devices.iter().filter_map(|(name, device)| {
        device.pcie.as_ref().map(|link| ([("device", name), ("address", &*link.address)], link))
    });
    page.table(PCIE, links)
}

fn owners(page: &mut FamilyWriter, totals: &MetricValues, run: &Run) -> fmt::Result {
    let processes = totals.processes.iter().map(|(comm, usage)| ([("comm", &**comm)], usage));
    page.waits("process", processes.clone(), run)?;
    page.stalls("process", processes.clone(), run)?;
    let bytes = processes.filter(|_| !run.lacks("processes.bytes")).flat_map(|(labels, usage)| {
        [Op::Read, Op::Write].map(|op| ((labels, [("op", op.name())]), usage.ops[op].bytes as f64))
    });
    page.numbers(Counter, "process_request_bytes", "Bytes in requests, by process name.", bytes)?;

    let services = totals.replies.iter().filter(|_| run.knows(Cause::Peer));
    page.family(
        (
            Histogram,
            "reply_duration_seconds",
            "The time from a request's arrival to its reply, by service.",
        ),
        services.map(|(service, histogram)| ([("service", &**service)], histogram)),
        |histogram, encoder| histogram.encode(encoder),
    )?;

    if totals.has_threads() {
        let threads = totals.threads.iter().map(|((pid, tid, comm), usage)| {
            (([("pid", *pid), ("tid", *tid)], [("comm", &**comm)]), usage)
        });
        page.waits("thread", threads, run)?;
    }

    let cgroups = totals.cgroups.iter().map(|((path, ..), usage)| ([("cgroup", &**path)], usage));
    page.waits("cgroup", cgroups.clone(), run)?;
    page.stalls("cgroup", cgroups.clone(), run)?;
    let interference = totals.interference.iter().map(|((cgroup, culprit, resource), time)| {
        ([("cgroup", &**cgroup), ("culprit", &**culprit), ("resource", resource.name())], time.0)
    });
    page.numbers(
        Counter,
        "cgroup_interference_seconds",
        "Waiting that one cgroup caused another.",
        interference.filter(|_| !run.lacks("interference")),
    )?;
    let ops = cgroups.flat_map(|(labels, usage)| {
        let used = Op::ALL.iter().filter(|&&op| is_shown(op, usage.ops[op].requests));
        used.map(move |&op| ((labels, [("op", op.name())]), &usage.ops[op]))
    });
    page.table(CGROUP, ops)?;
    let info = totals.cgroups.iter().map(|((path, unit, container), _)| {
        let [unit, container] = [unit, container].map(|name| name.as_deref().unwrap_or_default());
        let service = totals.services.get(path).map_or("", |name| name);
        (
            [
                ("cgroup", &**path),
                ("unit", unit),
                ("container_id", container),
                ("service", service),
            ],
            1.0,
        )
    });
    page.numbers(Gauge, "cgroup_info", "A cgroup's systemd unit, container and name.", info)
}

/// Many devices and most cgroups never flush or discard, so those series appear only once used.
fn is_shown(op: Op, requests: u64) -> bool {
    requests > 0 || matches!(op, Op::Read | Op::Write)
}

struct FamilyWriter<'a> {
    encoder: DescriptorEncoder<'a>,
    run: Option<Arc<Run>>,
}

impl FamilyWriter<'_> {
    /// A family with no series is left out: Prometheus fails a protobuf scrape that has one.
    fn family<L: EncodeLabelSet, V>(
        &mut self,
        (kind, name, help): (MetricType, &str, &str),
        series: impl IntoIterator<Item = (L, V)>,
        encode: impl Fn(V, MetricEncoder) -> fmt::Result,
    ) -> fmt::Result {
        let mut series = series.into_iter().peekable();
        if series.peek().is_none() {
            return Ok(());
        }
        let mut family = self.encoder.encode_descriptor(name, help, None, kind)?;
        series.try_for_each(|(labels, value)| encode(value, family.encode_family(&labels)?))
    }

    fn numbers<L: EncodeLabelSet>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        self.family((kind, name, help), series, |value, mut encoder| match kind {
            // Counts read better without a decimal point.
            Counter if value == (value as u64) as f64 => {
                encoder.encode_counter::<NoLabelSet, _, f64>(&(value as u64), None)
            }
            Counter => encoder.encode_counter::<NoLabelSet, _, f64>(&value, None),
            _ if value == (value as i64) as f64 => encoder.encode_gauge(&(value as i64)),
            _ => encoder.encode_gauge(&value),
        })
    }

    fn table<'a, L: EncodeLabelSet, T: 'a>(
        &mut self,
        families: &[Family<T>],
        rows: impl Iterator<Item = (L, &'a T)> + Clone,
    ) -> fmt::Result {
        families.iter().try_for_each(|&(kind, name, field, help, value)| {
            if field.zip(self.run.as_ref()).is_some_and(|(field, run)| run.lacks(field)) {
                return Ok(());
            }
            self.numbers(kind, name, help, rows.clone().map(|(labels, row)| (labels, value(row))))
        })
    }

    fn stalls<'a, L: EncodeLabelSet + Copy>(
        &mut self,
        owner: &str,
        rows: impl Iterator<Item = (L, &'a OwnerCounters)>,
        run: &Run,
    ) -> fmt::Result {
        let series = rows.flat_map(|(labels, usage)| {
            let known =
                usage.cause_seconds.iter().filter(|&(it, _)| it.is_stall() && run.knows(it));
            known.map(move |(cause, &time)| ((labels, [("cause", cause.name())]), time))
        });
        let help = format!("Time that threads were held up, by {owner} and cause.");
        self.numbers(Counter, &format!("{owner}_stall_seconds"), &help, series)
    }

    /// Sleep that is not I/O wait has a metric of its own, so that a sum over `reason` is I/O wait.
    fn waits<'a, L: EncodeLabelSet + Copy>(
        &mut self,
        owner: &str,
        rows: impl Iterator<Item = (L, &'a OwnerCounters)> + Clone,
        run: &Run,
    ) -> fmt::Result {
        let io = rows.clone().flat_map(|(labels, usage)| {
            let io = usage
                .wait_seconds
                .iter()
                .filter(|&(reason, _)| reason != Reason::Other && run.knows(reason.cause()));
            io.map(move |(reason, &wait)| ((labels, [("reason", reason.name())]), wait))
        });
        let help = format!("Time that threads slept waiting for I/O, by {owner}.");
        self.numbers(Counter, &format!("{owner}_io_wait_seconds"), &help, io)?;

        let other = rows
            .clone()
            .filter(|_| run.knows(Cause::Other))
            .map(|(labels, usage)| (labels, usage.wait_seconds[Reason::Other]));
        let help = format!("Uninterruptible sleep that is not I/O wait, by {owner}.");
        self.numbers(Counter, &format!("{owner}_other_wait_seconds"), &help, other)?;

        let delays = rows
            .filter(|_| run.features.sched)
            .map(|(labels, usage)| (labels, usage.runqueue_seconds));
        let help = format!("Time that runnable threads waited for a CPU, by {owner}.");
        self.numbers(Counter, &format!("{owner}_runqueue_seconds"), &help, delays)
    }
}
