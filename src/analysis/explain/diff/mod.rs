//! Compares two runs. Ids differ between them, and so may their lengths, so things are matched by
//! name, and time is compared for each request or each second. docs/diff.md states the rules.

mod changes;
mod course;

use std::collections::BTreeMap;

pub use self::course::add_moment;
use crate::analysis::measure::cgroups;
use crate::model::diff::{Diff, Side, Trend};
use crate::model::units::{duration, task};
use crate::model::{
    Activity, Blamed, Cause, Causes, Finding, FindingKind, Kind, MILLISECOND, Name, Nanos,
    ProcessRow, Reason, Run, Snapshot, Victim,
};

/// With fewer requests or waits than this, their mean says little.
const FEW: u64 = 5;
/// Less than this for each request is within what like runs differ by.
const NOISE: f64 = 50_000.0;

pub struct Summary<'a> {
    pub name: &'a str,
    pub run: &'a Run,
    pub figures: &'a Snapshot,
}

/// The processes of one name, and of one unit if they are in a service's.
struct Program<'a> {
    /// The one that was held up longest.
    first: &'a ProcessRow,
    processes: usize,
    causes: Causes,
    requests: u64,
    bytes: u64,
}

struct View<'a> {
    summary: &'a Summary<'a>,
    observed: Nanos,
    programs: BTreeMap<String, Program<'a>>,
}

/// Time that a program lost in one run, beyond what it would have at its pace in the other.
struct Excess {
    lost: Nanos,
    finding: Finding,
}

impl<'a> View<'a> {
    /// Only the causes that the `other` run knows too are kept.
    fn new(summary: &'a Summary<'a>, other: &Run) -> Self {
        let Summary { run, figures, .. } = *summary;
        let comparable = |activity: &Activity| {
            let mut causes = activity.causes_ns;
            if run.features.reasons_only != other.features.reasons_only {
                causes = Causes::default();
                Reason::ALL.iter().for_each(|&it| causes[it.cause()] = activity.waits_ns[it]);
            }
            for (cause, ns) in causes.iter_mut() {
                *ns *= u64::from(cause.is_stall() && run.knows(cause) && other.knows(cause));
            }
            causes
        };
        let mut programs = BTreeMap::<_, Program>::new();
        for row in figures.processes.iter().filter(|row| !row.kernel && !row.own) {
            let unit = row
                .cgroup
                .as_deref()
                .and_then(cgroups::unit)
                .filter(|it| it.ends_with(".service") && !it.starts_with("run-"));
            let name = unit.map_or(row.comm.to_string(), |unit| format!("{} ({unit})", row.comm));
            let new = Program {
                first: row,
                processes: 0,
                causes: Causes::default(),
                requests: 0,
                bytes: 0,
            };
            let program = programs.entry(name).or_insert(new);
            if row.activity.causes_ns.stalled() > program.first.activity.causes_ns.stalled() {
                program.first = row;
            }
            program.processes += 1;
            program.causes += comparable(&row.activity);
            program.requests += row.activity.traffic.requests;
            program.bytes += row.activity.traffic.bytes;
        }
        Self {
            summary,
            observed: figures.duration_ns.saturating_sub(figures.gap_ns).max(1),
            programs,
        }
    }

    fn rate(&self, amount: u64) -> f64 {
        amount as f64 * 1e9 / self.observed as f64
    }

    /// The finding that explains a program's time with this cause.
    fn finding(&self, program: &Program, cause: Cause) -> Option<&'a Finding> {
        use FindingKind::*;
        let is_its = |it: &Victim| {
            it.comm == program.first.comm || (it.processes > 1 && it.cgroup == program.first.cgroup)
        };
        let fits = |it: &Finding| match cause {
            Cause::Thread | Cause::Lock | Cause::Other if !it.through.is_empty() => true,
            _ if cause.is_on_device() => {
                matches!(it.kind, Neighbour | Device | Journal | Queueing | Dirty)
            }
            Cause::Other => it.lost_ns > 0,
            _ => it.kind == kind_of(cause),
        };
        let its = self
            .summary
            .figures
            .findings
            .iter()
            .filter(|it| it.victim.as_ref().is_some_and(is_its));
        its.filter(|it| fits(it)).max_by_key(|it| it.lost_ns * if it.steady { 1 } else { 4 })
    }

    /// What its programs lost beyond their pace in the `other` run, most first.
    fn excesses(&self, other: &Self, other_name: &str) -> Vec<Excess> {
        let mut all = Vec::new();
        for (name, program) in &self.programs {
            for (cause, _) in program.causes.iter().filter(|(_, ns)| **ns > 0) {
                all.extend(self.excess(
                    program,
                    cause,
                    (other, other.programs.get(name)),
                    other_name,
                ));
            }
        }
        all.sort_by_key(|it| std::cmp::Reverse(it.lost));
        all
    }

    fn excess(
        &self,
        program: &Program,
        cause: Cause,
        (other, twin): (&Self, Option<&Program>),
        other_name: &str,
    ) -> Option<Excess> {
        let (ns, source) = (program.causes[cause], self.finding(program, cause));
        // A program that is at work only in this run is not slower, unless something stalled it.
        let was_idle = |twin: &Program| cause.is_on_device() && twin.requests == 0;
        if twin.is_none_or(was_idle) && source.is_none_or(|it| it.steady) {
            return None;
        }
        // One that waits all the time does so in both runs, and what differs is how much it gets done.
        let done = twin.and_then(|twin| match cause {
            _ if cause.is_on_device() || cause == Cause::IoLimit => {
                Some((program.requests, twin.requests, "a request"))
            }
            Cause::RemoteFs => Some((source?.count, other.finding(twin, cause)?.count, "a wait")),
            _ => None,
        });
        let done = done.filter(|&(here, there, _)| here.min(there) >= FEW || here < there / 4);
        let (here, there, each) = match done {
            Some((here, there, each)) => (here.max(1) as f64, there as f64, each),
            None => (self.observed as f64 / 1e9, other.observed as f64 / 1e9, "a second"),
        };
        let (pace, usual) =
            (ns as f64 / here, twin.map_or(0, |it| it.causes[cause]) as f64 / there);
        let lost = ((pace - usual).max(0.0) * here) as Nanos;
        // A machine's scheduling varies from run to run, as do a few requests.
        let is_erratic = matches!(cause, Cause::CpuQueue | Cause::Thread | Cause::Other)
            || (cause.is_on_device() && done.is_none());
        let part = match pace / usual {
            ..1.5 => return None,
            _ if is_erratic && source.is_none() => return None,
            3.0.. if !is_erratic => 100,
            _ => 20,
        };
        if lost < (self.observed / part).max(20 * MILLISECOND) || pace - usual < NOISE {
            return None;
        }

        let row = program.first;
        let text = format!(
            "{} lost {} more, {}.",
            task(&row.comm, row.pid),
            duration(lost),
            cause.row().label
        );
        let [pace, usual] = [pace, usual].map(|it| duration(it as Nanos));
        let evidence = format!("That took {pace} {each}, against {usual} {other_name}.");
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary.figures;
        let span = (offset_ns, offset_ns + duration_ns);
        let mut finding = source.cloned().unwrap_or_else(|| Finding {
            victim: Some(self.victim(program)),
            ..Finding::plain(kind_of(cause), String::new(), String::new(), span)
        });
        if finding.steady && cause.is_on_device() {
            self.blame_device(&mut finding, other);
        }
        let story =
            source.filter(|it| !it.steady).map(|it| format!(" {} {}", it.text, it.evidence));
        let evidence = evidence + &story.unwrap_or_default();
        Some(Excess {
            lost,
            finding: Finding { text, evidence, lost_ns: lost, steady: false, ..finding },
        })
    }

    fn victim(&self, Program { first, processes, .. }: &Program) -> Victim {
        let threads = self.summary.figures.threads.iter().filter(|it| it.process == first.process);
        let (pid, comm, cgroup) = (first.pid, first.comm.clone(), first.cgroup.clone());
        Victim { pid, comm, cgroup, threads: threads.count(), processes: *processes }
    }

    /// What was steady in one run is the device's doing after all, if it was faster in the other.
    fn blame_device(&self, finding: &mut Finding, other: &Self) {
        let named = finding.culprit.as_ref().and_then(|it| it.device.clone());
        // Without a finding, the program's device is known only if there was just the one.
        let mut disks = self.summary.figures.devices.iter().filter(|it| it.disk.is_none());
        let only = disks.next().filter(|_| disks.next().is_none()).map(|it| it.device.clone());
        let slower = changes::slower_devices(self, other);
        match named.or(only).filter(|it| slower.contains(it)) {
            Some(device) => {
                finding.remedy = Some(format!(
                    "Compare the requests' sizes and depth. If they are alike, {device} itself is slower: check its health (smartctl -a), its settings, and any quota on the volume."
                ));
                finding.kind = FindingKind::Device;
                finding.culprit = Some(Blamed { device: Some(device), ..Blamed::default() });
            }
            None => finding.certain &= finding.culprit.is_some(),
        }
    }

    /// For runs that have no program in common.
    fn slower_devices(&self, other: &Self) -> Vec<Excess> {
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary.figures;
        let excess = |device: Name| {
            let text = format!("Requests on {device} take longer.");
            let evidence = "No program is in both runs, so the work may differ too.".into();
            let plain = Finding::plain(
                FindingKind::Device,
                text,
                evidence,
                (offset_ns, offset_ns + duration_ns),
            );
            let culprit = Some(Blamed { device: Some(device), ..Blamed::default() });
            Excess {
                lost: self.observed,
                finding: Finding { culprit, certain: false, steady: false, ..plain },
            }
        };
        changes::slower_devices(self, other).into_iter().map(excess).collect()
    }
}

fn kind_of(cause: Cause) -> FindingKind {
    match cause {
        Cause::Disk | Cause::Async => FindingKind::Device,
        Cause::CpuQueue => FindingKind::Cpu,
        _ => FindingKind::from_name(cause.name()).unwrap_or(FindingKind::Unknown),
    }
}

pub fn compare(before: &Summary, after: &Summary) -> Diff {
    let (old, new) = (View::new(before, after.run), View::new(after, before.run));
    let (mut worse, mut better) = (new.excesses(&old, "before"), old.excesses(&new, "now"));
    let works_in_both = |(name, it): (&String, &Program)| {
        it.requests > 0 && old.programs.get(name).is_some_and(|twin| twin.requests > 0)
    };
    if worse.is_empty() && better.is_empty() && !new.programs.iter().any(works_in_both) {
        (worse, better) = (new.slower_devices(&old), old.slower_devices(&new));
    }
    let share = |all: &[Excess], view: &View| view.rate(all.iter().map(|it| it.lost).sum());
    let (verdict, found) = match (share(&worse, &new), share(&better, &old)) {
        (0.0, 0.0) => (Trend::Same, Vec::new()),
        (more, less) if more >= less => (Trend::Slower, worse),
        _ => (Trend::Faster, better),
    };
    let mut findings = Vec::from_iter(found.into_iter().take(8).map(|it| it.finding));
    let text = match (verdict, findings.first()) {
        (Trend::Slower, Some(first)) => format!("Slower. {}", first.text),
        (Trend::Faster, Some(first)) => format!("Faster. In the run before: {}", first.text),
        _ => "The same. No program waits markedly longer or shorter for what it does.".into(),
    };
    let is_error = |it: &&Finding| it.kind == FindingKind::Errors;
    if !before.figures.findings.iter().any(|it| is_error(&it)) {
        findings.extend(after.figures.findings.iter().filter(is_error).cloned());
    }
    let side = |&Summary { name, run, figures }: &Summary| Side {
        name: name.into(),
        host: run.host.clone(),
        kernel: run.kernel.clone(),
        unix_ns: run.unix_ns(figures.offset_ns),
        offset_ns: figures.offset_ns,
        duration_ns: figures.duration_ns,
    };
    let (changes, warnings) = (changes::between(&old, &new), warnings(&old, &new));
    Diff { verdict, text, before: side(before), after: side(after), findings, changes, warnings }
}

fn warnings(old: &View, new: &View) -> Vec<String> {
    let mut all = Vec::new();
    for (one, other) in [(old, new), (new, old)] {
        let Summary { name, run, figures } = *one.summary;
        let lacks = |&it: &Cause| it.is_stall() && !run.knows(it) && other.summary.run.knows(it);
        let lacking = Vec::from_iter(Cause::ALL.iter().copied().filter(lacks).map(Kind::name));
        if !lacking.is_empty() {
            all.push(format!(
                "{name} does not tell {} apart, so they are not compared.",
                lacking.join(", ")
            ));
        }
        if figures.gap_ns > 0 {
            all.push(format!("{name} has events missing for {}.", duration(figures.gap_ns)));
        }
        if one.programs.is_empty() {
            all.push(format!("No program waited or made a request in {name}."));
        }
    }
    let shape = |view: &View| {
        let filter = &view.summary.run.filter;
        (filter.selects_threads(), filter.selects_requests(), filter.ops.clone())
    };
    if shape(old) != shape(new) {
        all.push("Their filters differ; --all drops both.".into());
    }
    all
}
