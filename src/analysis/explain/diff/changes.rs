//! The figures that differ most between two runs, by cause, device, process, call and file.

use std::collections::{BTreeMap, BTreeSet};

use super::super::rules::FEW;
use super::compared_run::{ComparedRun, Operations};
use crate::model::diff::{Change, Scope};
use crate::model::{
    Blamed, Cause, DeviceRow, Finding, FindingKind, Kind, Name, Nanos, Op, OpRow, Victim,
};

/// A figure has changed if one of its values is this many times the other.
const MIN_FACTOR: f64 = 1.25;
/// A change is listed if it accounts for this many nanoseconds a second.
const MIN_WEIGHT: f64 = 1e6;
/// The weight of failed requests, which take no time but matter more than most delays.
const ERROR_WEIGHT: f64 = 1e9;
const MAX_PER_SCOPE: usize = 8;

const BYTES: &str = "bytes_per_second";
/// The figures of a process that show its waits, its I/O, and its use of CPUs.
const WAIT_FIGURES: &[&str] =
    &["stalled_ns_per_second", "stalled_per_request_ns", "reply_latency_ns"];
const IO_FIGURES: &[&str] = &[BYTES, "count_per_second"];
const CPU_FIGURES: &[&str] = &["cpu_ns_per_second"];

struct Changes<'a> {
    /// Before and after, as in every pair of figures here.
    runs: [&'a ComparedRun<'a>; 2],
    all: Vec<Change>,
}

impl Changes<'_> {
    fn add(&mut self, scope: Scope, name: &str, figure: &str, values: [f64; 2], weight: f64) {
        let [before, after] = values;
        if before.max(after) >= MIN_FACTOR * before.min(after)
            && before != after
            && weight >= MIN_WEIGHT
        {
            let (name, figure) = (name.into(), figure.into());
            self.all.push(Change { scope, name, figure, before, after, weight });
        }
    }

    fn per_second(&self, amounts: [u64; 2]) -> [f64; 2] {
        [0, 1].map(|side| self.runs[side].per_second(amounts[side]))
    }

    fn add_stalls(&mut self, scope: Scope, name: &str, times: [u64; 2]) {
        let rates = self.per_second(times);
        self.add(scope, name, "stalled_ns_per_second", rates, (rates[1] - rates[0]).abs());
    }

    fn add_mean_time(&mut self, scope: Scope, name: &str, figure: &str, both: [Operations; 2]) {
        if both.iter().all(|it| it.count > 0) {
            let means = both.map(|it| (it.time / it.count) as f64);
            let (fast, slow) = if means[0] < means[1] { (0, 1) } else { (1, 0) };
            let busy = self.runs[slow].per_second(both[slow].time);
            self.add(scope, name, figure, means, busy * (1.0 - means[fast] / means[slow].max(1.0)));
        }
    }

    /// Extra load weighs half of the time that it takes, so that it ranks below a delay of that
    /// size.
    fn add_load(&mut self, scope: Scope, name: &str, prefix: &str, both: [Operations; 2]) {
        let (rates, unit) = match self.per_second(both.map(|it| it.bytes)) {
            [0.0, 0.0] => (self.per_second(both.map(|it| it.count)), "count"),
            bytes => (bytes, "bytes"),
        };
        let more = usize::from(rates[1] > rates[0]);
        let busy = self.runs[more].per_second(both[more].time);
        let weight = busy * (1.0 - rates[1 - more] / rates[more].max(1e-9)) / 2.0;
        self.add(scope, name, &format!("{prefix}{unit}_per_second"), rates, weight);
    }

    /// The latency and the load, under names that start with `prefix`.
    fn add_operations(&mut self, scope: Scope, name: &str, prefix: &str, both: [Operations; 2]) {
        self.add_mean_time(scope, name, &format!("{prefix}latency_ns"), both);
        self.add_load(scope, name, prefix, both);
    }

    fn add_by_name(
        &mut self,
        scope: Scope,
        rows: impl Fn(&ComparedRun) -> Vec<(String, Operations)>,
    ) {
        let mut sums = BTreeMap::<_, [Operations; 2]>::new();
        for (side, run) in self.runs.into_iter().enumerate() {
            for (name, operations) in rows(run) {
                sums.entry(name).or_default()[side] += operations;
            }
        }
        sums.into_iter().for_each(|(name, both)| self.add_operations(scope, &name, "", both));
    }

    fn add_devices(&mut self) {
        for pair in device_pairs(self.runs) {
            let Some(DeviceRow { device, .. }) = pair.iter().flatten().last() else { continue };
            for &op in Op::ALL {
                let rows = pair.map(|row| row.and_then(|row| row.ops.get(&op)));
                let requests = rows.map(|row| {
                    let latency = row.and_then(|row| row.latency_ns.as_ref());
                    let (count, time) = latency.map_or((0, 0), |it| (it.count, it.sum));
                    Operations { count, time, bytes: row.map_or(0, |row| row.bytes) }
                });
                self.add_operations(Scope::Device, device, &format!("{op}_"), requests);
                let errors = self.per_second(rows.map(|row| row.map_or(0, |row| row.errors)));
                let figure = format!("{op}_errors_per_second");
                self.add(Scope::Device, device, &figure, errors, ERROR_WEIGHT);
            }
        }
    }

    fn add_programs(&mut self) {
        let (runs, scope) = (self.runs, Scope::Process);
        for name in BTreeSet::from_iter(runs.iter().flat_map(|run| run.programs.keys())) {
            let programs = runs.map(|run| run.programs.get(name));
            let stalled = programs.map(|it| it.map_or(0, |it| it.stalls.total()));
            self.add_stalls(scope, name, stalled);
            let requests = programs.map(|it| it.map(|it| it.requests).unwrap_or_default());
            let waits = [0, 1].map(|side| Operations { time: stalled[side], ..requests[side] });
            self.add_mean_time(scope, name, "stalled_per_request_ns", waits);
            // By the requests' own time: a program that only fills the page cache waits for
            // nothing.
            self.add_load(scope, name, "", requests);
            let replies = programs.map(|it| it.map(|it| it.replies).unwrap_or_default());
            if replies.iter().all(|it| it.count > 0) {
                self.add_operations(scope, name, "reply_", replies);
            }
            if runs.iter().all(|it| it.summary.run.features.sched) {
                let cpu = self.per_second(programs.map(|it| it.map_or(0, |it| it.cpu_time)));
                self.add(scope, name, "cpu_ns_per_second", cpu, (cpu[1] - cpu[0]).abs() / 2.0);
            }
        }
    }

    /// Removes the first change of a process that is `wanted`.
    fn take(&mut self, wanted: impl Fn(&Change) -> bool) -> Option<Change> {
        let place = self.all.iter().position(|it| it.scope == Scope::Process && wanted(it))?;
        Some(self.all.remove(place))
    }

    fn take_figure(&mut self, name: &str, figures: &[&str]) -> Option<Change> {
        self.take(|change| change.name == name && figures.contains(&&*change.figure))
    }

    /// A row from the runs' findings, each of which counts with the time that `held` gives it.
    fn of_findings(
        &self,
        name: &str,
        figure: &str,
        held: impl Fn(&Finding) -> Nanos,
    ) -> Option<Change> {
        let times = self.runs.map(|run| run.summary.figures.findings.iter().map(&held).sum());
        let [before, after] = self.per_second(times);
        let (name, figure, weight) = (name.into(), figure.into(), (after - before).abs());
        (weight > 0.0).then_some(Change {
            scope: Scope::Process,
            name,
            figure,
            before,
            after,
            weight,
        })
    }

    /// The change in a victim's waits. If an incident is too small a part of them to show there, it
    /// is the victim's time in incidents.
    fn take_victim(&mut self, name: &str, comm: &Name) -> Option<Change> {
        self.take_figure(name, WAIT_FIGURES).or_else(|| {
            self.of_findings(name, "in_incidents_ns_per_second", |finding| {
                let victims = finding.victims().filter(|it| !finding.steady && it.comm == *comm);
                victims.map(|victim| victim.held_ns).sum()
            })
        })
    }

    /// The change in a culprit's load. For a lock's holder, or a process that the filters leave
    /// out, it is the time for which the culprit held others up.
    fn take_culprit(&mut self, name: &str, comm: &Name, kind: FindingKind) -> Option<Change> {
        let figures = match kind {
            FindingKind::Cpu => CPU_FIGURES,
            FindingKind::Neighbour | FindingKind::Dirty => IO_FIGURES,
            _ => &[],
        };
        self.take_figure(name, figures).or_else(|| {
            self.of_findings(name, "held_up_others_ns_per_second", |finding| {
                let blames_it =
                    finding.culprit.as_ref().is_some_and(|it| it.comm.as_ref() == Some(comm));
                finding.victims().filter(|_| blames_it).map(|it| it.held_ns).max().unwrap_or(0)
            })
        })
    }

    /// Moves a row for the finding's victim and one for its culprit to `leading`, unless they have
    /// one.
    fn lead_with(&mut self, finding: &Finding, slower: &ComparedRun, leading: &mut Vec<Change>) {
        let unlisted = |pid, comm: &Name, rows: &[Change]| {
            let name = slower.program_name(pid, comm).cloned().unwrap_or_else(|| comm.to_string());
            rows.iter().all(|row| row.name != name).then_some(name)
        };
        if let Some(Victim { pid, comm, .. }) = &finding.victim
            && let Some(name) = unlisted(*pid, comm, leading)
        {
            leading.extend(self.take_victim(&name, comm));
        }
        if let Some(Blamed { pid, comm: Some(comm), .. }) = &finding.culprit
            && let Some(name) = unlisted(*pid, comm, leading)
        {
            leading.extend(self.take_culprit(&name, comm, finding.kind));
        }
    }

    /// Removes the rows that other programs' larger figures must not crowd out, in this order:
    /// - the main finding's victim and culprit;
    /// - the largest change in bytes among programs that only the slower run has, and among all;
    /// - the weightiest row of another program that only the slower run has;
    /// - the other findings' victims and culprits.
    fn take_leading(&mut self, slower: &ComparedRun, findings: &[Finding]) -> Vec<Change> {
        let runs = self.runs;
        let is_new = |name: &String| {
            slower.programs.contains_key(name)
                && runs.iter().any(|run| !run.programs.contains_key(name))
        };
        let growth = |change: &Change| (change.after - change.before).abs();
        let heaviest = [true, false].map(|only_new| {
            let bytes =
                self.all.iter().filter(|it| it.scope == Scope::Process && it.figure == BYTES);
            let among = bytes.filter(|change| !only_new || is_new(&change.name));
            among
                .max_by(|one, other| growth(one).total_cmp(&growth(other)))
                .map(|it| it.name.clone())
        });

        let mut leading = Vec::new();
        findings.iter().take(1).for_each(|main| self.lead_with(main, slower, &mut leading));
        for name in heaviest.into_iter().flatten() {
            leading.extend(self.take_figure(&name, &[BYTES]));
        }
        let newcomer =
            self.take(|it| is_new(&it.name) && leading.iter().all(|row| row.name != it.name));
        leading.extend(newcomer);
        findings.iter().skip(1).for_each(|finding| self.lead_with(finding, slower, &mut leading));
        leading
    }
}

/// Matches devices by their device-mapper names or the kernel's. If each run then has one left,
/// that is one device under two names.
fn device_pairs<'a>(runs: [&ComparedRun<'a>; 2]) -> Vec<[Option<&'a DeviceRow>; 2]> {
    let mut all = BTreeMap::<_, [Option<&DeviceRow>; 2]>::new();
    for (side, run) in runs.into_iter().enumerate() {
        for row in run.summary.figures.devices.iter().filter(|row| !row.ops.is_empty()) {
            all.entry(row.mapper.as_ref().unwrap_or(&row.device)).or_default()[side] = Some(row);
        }
    }
    let (mut paired, single): (Vec<_>, Vec<_>) =
        all.into_values().partition(|pair| pair.iter().all(Option::is_some));
    match single[..] {
        [[Some(one), None], [None, Some(other)]] | [[None, Some(other)], [Some(one), None]] => {
            paired.push([Some(one), Some(other)]);
        }
        _ => paired.extend(single),
    }
    paired
}

/// The devices of `run` whose requests take at least 1.5 times as long as in the `other` run.
pub(super) fn slower_devices(run: &ComparedRun, other: &ComparedRun) -> Vec<Name> {
    let is_slower = |here: &OpRow, there: &OpRow| {
        let (here, there) = (here.latency_ns.as_ref()?, there.latency_ns.as_ref()?);
        let is_longer = |here: u64, there: u64| super::is_slower(here as f64, there as f64);
        Some(
            here.count.min(there.count) >= FEW
                && is_longer(here.mean, there.mean)
                && is_longer(here.p90, there.p90),
        )
    };
    let slower = |[here, there]: [Option<&DeviceRow>; 2]| {
        let (here, there) = (here?, there?);
        let mut ops = here.ops.iter().filter_map(|(op, row)| is_slower(row, there.ops.get(op)?));
        ops.any(|it| it).then(|| here.device.clone())
    };
    device_pairs([run, other]).into_iter().filter_map(slower).collect()
}

/// `findings` are those of the `slower` run.
pub(super) fn between<'a>(
    runs: [&'a ComparedRun<'a>; 2],
    slower: &ComparedRun,
    findings: &[Finding],
) -> Vec<Change> {
    let mut changes = Changes { runs, all: Vec::new() };
    for &cause in Cause::ALL {
        let times = runs.map(|run| run.programs.values().map(|it| it.stalls[cause]).sum());
        changes.add_stalls(Scope::Cause, cause.name(), times);
    }
    changes.add_devices();
    changes.add_programs();
    if runs.iter().all(|run| run.summary.figures.calls.is_some()) {
        changes.add_by_name(Scope::Call, |run| {
            let rows = run.summary.figures.calls.iter().flatten().map(|row| {
                let name = row
                    .file
                    .as_ref()
                    .map_or(row.call.to_string(), |file| format!("{}({file})", row.call));
                (name, Operations { count: row.count, time: row.time_ns, bytes: 0 })
            });
            rows.collect()
        });
    }
    changes.add_by_name(Scope::File, |run| {
        let rows = run.summary.figures.files.iter().map(|row| {
            let (count, bytes) = (row.traffic.requests, row.traffic.bytes);
            (row.file.to_string(), Operations { count, time: row.traffic.request_time_ns, bytes })
        });
        rows.collect()
    });

    changes.all.sort_by(|one, other| other.weight.total_cmp(&one.weight));
    let (mut all, mut listed) =
        (changes.take_leading(slower, findings), BTreeMap::<_, usize>::new());
    all.append(&mut changes.all);
    all.retain(|change| {
        let count = listed.entry(change.scope).or_default();
        *count += 1;
        *count <= MAX_PER_SCOPE
    });
    all
}
