//! Reduces the reports of one run to a [`Trial`].
//!
//! Rates leave out the time before the command's work began and after it ended, which would
//! otherwise count against short runs. Pauses in between stay in.

use std::collections::BTreeMap;

use super::measure::uses_devices;
use crate::model::sweep::{LinkUse, Occupancy, Trial};
use crate::model::{
    Activity, DeviceId, DeviceRow, Distribution, Name, Nanos, Op, Origin, PcieLink, Reason,
    Snapshot, counter_figures, percent,
};

/// How a run ended, as its parent saw it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    pub duration: Nanos,
    /// When `--duration` ran out, if it did.
    pub stopped_at: Option<Nanos>,
    pub call_bytes: Option<u64>,
    pub left_running: u32,
}

/// Collects the intervals of one run.
#[derive(Default)]
pub struct Observer {
    slices: Vec<Slice>,
}

/// The part of one interval, or of several, that is needed later. Every field adds up.
#[derive(Default)]
struct Slice {
    start: Nanos,
    duration: Nanos,
    /// `duration` without gaps.
    seen: Nanos,
    cpu_total: Nanos,
    cpu_busy: Nanos,
    io_wait: Nanos,
    command: Activity,
    /// The integral of each device's depth.
    depths: BTreeMap<DeviceId, f64>,
    /// Bytes across each link, in each direction.
    links: BTreeMap<(Name, Op), u64>,
}

impl Observer {
    pub fn interval(&mut self, snapshot: &Snapshot) {
        let seen = snapshot.duration_ns.saturating_sub(snapshot.gap_ns);
        let mut slice = Slice {
            start: snapshot.offset_ns,
            duration: snapshot.duration_ns,
            seen,
            cpu_total: snapshot.cpu_total_ns,
            cpu_busy: snapshot.cpu_busy_ns,
            io_wait: snapshot.io_wait_ns,
            command: snapshot.total.clone(),
            ..Slice::default()
        };
        for row in &snapshot.devices {
            slice.depths.extend(row.depth.map(|depth| (row.id, depth.mean * seen as f64)));
            let Some(link) = row.pcie.as_ref().filter(|_| row.disk.is_none()) else { continue };
            for (&op, figures) in
                row.ops.iter().filter(|(op, _)| matches!(op, Op::Read | Op::Write))
            {
                *slice.links.entry((link.address.clone(), op)).or_default() += figures.bytes;
            }
        }
        self.slices.push(slice);
    }

    pub fn finish(mut self, threads: u32, round: u32, summary: &Snapshot, ending: Ending) -> Trial {
        // What a command does once it is told to stop is not its usual work.
        let in_time = |slice: &&Slice| {
            ending.stopped_at.is_none_or(|end| slice.start + slice.duration <= end)
        };
        self.slices.truncate(self.slices.iter().take_while(in_time).count().max(1));

        let whole = Trial { threads, round, ..totals(summary, ending) };
        let on_devices = working(&self.slices, |command| command.traffic.requests);
        let trial = with_rates(whole.clone(), &sum(on_devices), summary);
        if uses_devices(&trial) {
            return trial;
        }
        let on_cpus = working(&self.slices, |command| command.sched.unwrap_or_default().cpu_ns);
        with_rates(whole, &sum(on_cpus), summary)
    }
}

/// The slices from the first with some `work` to the last, or all if none has any.
fn working(slices: &[Slice], work: impl Fn(&Activity) -> u64) -> &[Slice] {
    let work = |slice: &Slice| work(&slice.command);
    let busy = |slice: &Slice| work(slice) > 0;
    let (Some(first), Some(last)) = (slices.iter().position(busy), slices.iter().rposition(busy))
    else {
        return slices;
    };
    if last - first < 4 {
        return &slices[first..=last];
    }
    // The work began and ended somewhere within the first and the last slice, so those are dropped,
    // unless they hold a burst.
    let inner = &slices[first + 1..last];
    let mean = inner.iter().map(work).sum::<u64>() / inner.len() as u64;
    let is_partial = |index: usize| usize::from(work(&slices[index]) <= mean);
    &slices[first + is_partial(first)..=last - is_partial(last)]
}

fn sum(slices: &[Slice]) -> Slice {
    let mut sum = Slice::default();
    for slice in slices {
        sum.duration += slice.duration;
        sum.seen += slice.seen;
        sum.cpu_total += slice.cpu_total;
        sum.cpu_busy += slice.cpu_busy;
        sum.io_wait += slice.io_wait;
        sum.command += &slice.command;
        for (&device, depth) in &slice.depths {
            *sum.depths.entry(device).or_default() += depth;
        }
        for (link, bytes) in &slice.links {
            *sum.links.entry(link.clone()).or_default() += bytes;
        }
    }
    sum
}

fn totals(summary: &Snapshot, ending: Ending) -> Trial {
    let cpu = |activity: &Activity| activity.sched.unwrap_or_default().cpu_ns;
    let single = summary.threads.iter().filter(|row| row.who.thread.is_some());
    let busiest = single.map(|row| cpu(&row.activity)).max().unwrap_or(0);
    let devices = outermost(&summary.devices);
    let latencies: Vec<&Distribution> = devices.iter().flat_map(|row| latencies(row)).collect();
    Trial {
        duration_ns: ending.duration,
        stopped: ending.stopped_at.is_some(),
        p50_ns: percentile(&latencies, 50),
        p99_ns: percentile(&latencies, 99),
        busiest_thread_percent: percent(busiest, ending.duration).unwrap_or(0.0).min(100.0),
        runqueue_mean_ns: summary.runqueue_ns.as_ref().map(|delays| delays.mean),
        runqueue_p99_ns: summary.runqueue_ns.as_ref().map(|delays| delays.p99),
        bytes: summary.total.traffic.bytes,
        metadata_bytes: summary.total.origins[Origin::Metadata].bytes,
        swap_bytes: summary.total.origins[Origin::Swap].bytes,
        call_bytes: ending.call_bytes,
        cpu_ns: cpu(&summary.total),
        counters: counter_figures(&summary.counters, summary.duration_ns),
        lost: summary.lost,
        left_running: ending.left_running,
        ..Trial::default()
    }
}

fn with_rates(whole: Trial, span: &Slice, summary: &Snapshot) -> Trial {
    let per_second = |amount: u64| amount as f64 * 1e9 / span.duration.max(1) as f64;
    let mean = |time: Nanos| time as f64 / span.seen.max(1) as f64;
    let (traffic, waits) = (span.command.traffic, span.command.waits_ns);
    let sched = span.command.sched.unwrap_or_default();

    let request_time = |row: &&DeviceRow| latencies(row).map(|latency| latency.sum).sum::<Nanos>();
    let device = outermost(&summary.devices).into_iter().max_by_key(request_time);
    let link_use = |link: &PcieLink| {
        let directions = span.links.iter().filter(|((address, _), _)| *address == link.address);
        let rate =
            per_second(directions.map(|(_, &bytes)| bytes).max().filter(|&bytes| bytes > 0)?);
        Some(LinkUse { link: link.clone(), percent: link.percent(rate) })
    };
    let links = summary.devices.iter().filter_map(|row| link_use(row.pcie.as_ref()?));
    Trial {
        measured_ns: span.duration,
        bytes_per_second: per_second(traffic.bytes),
        iops: per_second(traffic.requests),
        outstanding: mean(traffic.request_time_ns),
        device: device.map(|row| row.device.clone()),
        depth: device.and_then(|row| Some(span.depths.get(&row.id)? / span.seen.max(1) as f64)),
        pcie: links.max_by(|a, b| a.percent.total_cmp(&b.percent)),
        cpu_percent: percent(sched.cpu_ns, span.cpu_total),
        cpu_busy_percent: percent(span.cpu_busy, span.cpu_total),
        io_wait_percent: percent(span.io_wait, span.cpu_total),
        mean_threads: Occupancy {
            running: mean(sched.cpu_ns),
            runnable: mean(sched.runqueue_ns),
            device: mean(waits.io() - waits[Reason::Journal]),
            journal: mean(waits[Reason::Journal]),
            asleep: mean(sched.sleep_ns.saturating_sub(waits.io())),
        },
        ..whole
    }
}

fn latencies(row: &DeviceRow) -> impl Iterator<Item = &Distribution> {
    row.ops.values().filter_map(|op| op.latency_ns.as_ref())
}

/// The rows in which each request appears once, with the latency that the command felt: not the
/// disk of a partition in use, nor what lies under a stacked device in use.
fn outermost(rows: &[DeviceRow]) -> Vec<&DeviceRow> {
    let used = || rows.iter().filter(|row| row.ops.values().any(|op| op.count > 0));
    let covered =
        |name: &Name| used().any(|row| row.disk.as_ref() == Some(name) || row.below.contains(name));
    used().filter(|row| !covered(&row.device)).collect()
}

/// A percentile of all the durations in `parts` together.
fn percentile(parts: &[&Distribution], percent: u64) -> Option<Nanos> {
    let mut bins: Vec<_> = parts.iter().flat_map(|part| &part.bins).collect();
    bins.sort_by_key(|bin| bin.le_ns);
    let rank = (bins.iter().map(|bin| bin.count).sum::<u64>() * percent).div_ceil(100);
    let mut passed = 0;
    let bin = bins.into_iter().find(|bin| {
        passed += bin.count;
        passed >= rank
    })?;
    Some(bin.le_ns.min(parts.iter().map(|part| part.max).max()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bin, Level, MILLISECOND, OpRow, SECOND};

    const TICK: Nanos = 100 * MILLISECOND;

    /// A device that read `count` requests of 1,000 bytes, each in `latency` milliseconds.
    fn row(id: u32, name: &str, count: u64, latency: Nanos) -> DeviceRow {
        let max = latency * MILLISECOND;
        let bins = vec![Bin { le_ns: max, count }];
        let latency_ns = Some(Distribution { max, sum: max * count, bins, ..Default::default() });
        DeviceRow {
            id: DeviceId(id),
            device: name.into(),
            depth: Some(Level { mean: count as f64 / 10.0, max: Some(0) }),
            ops: [(
                Op::Read,
                OpRow { count, bytes: count * 1000, latency_ns, ..Default::default() },
            )]
            .into(),
            ..DeviceRow::default()
        }
    }

    /// A run with these numbers of requests in its intervals, on each of two disks that share a link.
    fn observe(requests: &[u64], stopped_at: Option<Nanos>) -> Trial {
        let snapshot = |index: usize, count: u64| {
            let pcie = Some(PcieLink {
                address: "0000:01:00.0".into(),
                gigatransfers: 2.5,
                lanes: 1,
                max_gigatransfers: 2.5,
                max_lanes: 1,
                bytes_per_second: 1_000_000,
            });
            let disk = |id, name| DeviceRow { pcie: pcie.clone(), ..row(id, name, count, 10) };
            let mut snapshot = Snapshot {
                offset_ns: index as u64 * TICK,
                duration_ns: TICK,
                ..Default::default()
            };
            snapshot.devices = vec![disk(0, "sda"), disk(1, "sdb")];
            snapshot.total.traffic.requests = 2 * count;
            snapshot.total.traffic.bytes = 2 * count * 1000;
            snapshot.total.traffic.request_time_ns = 2 * count * 10 * MILLISECOND;
            snapshot
        };
        let mut observer = Observer::default();
        requests
            .iter()
            .enumerate()
            .for_each(|(index, &count)| observer.interval(&snapshot(index, count)));
        let ending = Ending { duration: SECOND, stopped_at, ..Default::default() };
        observer.finish(1, 1, &snapshot(0, requests.iter().sum()), ending)
    }

    #[test]
    fn rates_leave_out_starting_and_ending_but_not_pauses_or_bursts() {
        let steady = observe(&[0, 0, 7, 40, 40, 40, 40, 3, 0], None);
        assert_eq!((steady.iops, steady.depth, steady.measured_ns), (800.0, Some(4.0), 4 * TICK));
        assert_eq!(steady.pcie.unwrap().percent, 80.0);
        assert_eq!(observe(&[0, 50, 0, 0, 0, 50, 0], None).iops, 400.0);
        assert_eq!(observe(&[40, 40, 40, 900, 900], Some(3 * TICK + 5)).iops, 800.0);
    }

    #[test]
    fn latency_is_that_of_the_outermost_devices_together() {
        let devices = vec![
            row(0, "sda", 98, 1),
            DeviceRow { disk: Some("sda".into()), ..row(1, "sda1", 98, 1) },
            DeviceRow { below: vec!["sda1".into()], ..row(2, "dm-0", 98, 5) },
            row(3, "sdb", 2, 70),
        ];
        let summary = Snapshot { devices, ..Default::default() };
        let trial = Observer::default().finish(1, 1, &summary, Ending::default());
        assert_eq!([trial.p50_ns, trial.p99_ns], [Some(5 * MILLISECOND), Some(70 * MILLISECOND)]);
        assert_eq!(trial.device.as_deref(), Some("dm-0"));
    }
}
