//! Compares two runs. Ids differ between them, and so may their lengths, so things are matched by
//! name, and time is compared for each request or each second. docs/diff.md states the rules.

mod changes;
mod course;

use std::collections::{BTreeMap, BTreeSet};

pub use self::course::add_moment;
use super::rules::{FEW, LEAST_HARM, NOISE, NOTABLE, SLIGHT, exceeds, share};
use crate::analysis::measure::cgroups;
use crate::model::diff::{Diff, Side, Trend};
use crate::model::units::duration;
use crate::model::{
    Activity, Blamed, Cause, Causes, Detail, Finding, FindingKind, Kind, Name, Nanos, ProcessRow,
    Reason, Run, Severity, Snapshot, Victim,
};

/// Like runs differ by less than this factor and [`NOISE`].
const SLOWER: f64 = 1.5;

pub struct Summary<'a> {
    pub name: &'a str,
    pub run: &'a Run,
    pub figures: &'a Snapshot,
}

/// The processes of one name, and of one unit or container if they are in one.
struct Program<'a> {
    /// The one that was held up longest.
    first: &'a ProcessRow,
    processes: usize,
    causes: Causes,
    requests: u64,
    bytes: u64,
    /// How many, and their time.
    replies: (u64, Nanos),
}

struct View<'a> {
    summary: &'a Summary<'a>,
    observed: Nanos,
    programs: BTreeMap<String, Program<'a>>,
}

/// What is the same for one root's incidents in any run.
fn identity(finding: &Finding) -> impl PartialEq {
    let culprit = finding.culprit.as_ref().map(|it| (&it.comm, &it.mount, &it.limit));
    (finding.kind, finding.victim.as_ref().map(|victim| &victim.comm), culprit)
}

fn is_slower(time: f64, usual: f64) -> bool {
    time >= (usual * SLOWER).max(usual + NOISE)
}

impl<'a> View<'a> {
    /// Only the causes that the `other` run knows too are kept.
    fn new(summary: &'a Summary<'a>, other: &Summary) -> Self {
        let services = other.figures.processes.iter().filter_map(|row| row.service.as_deref());
        let (others_services, other) = (BTreeSet::from_iter(services), other.run);
        let Summary { run, figures, .. } = *summary;
        let comparable = |activity: &Activity| {
            let mut causes = activity.causes_ns;
            if run.knows(Cause::Lock) != other.knows(Cause::Lock) {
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
            // A container may have had another name then, or none.
            let is_container = row.cgroup.as_deref().and_then(cgroups::container).is_some();
            let container =
                row.service.as_deref().filter(|it| is_container && others_services.contains(it));
            let service = container.or(unit);
            let name = service.map_or(row.comm.to_string(), |it| format!("{} ({it})", row.comm));
            let new = Program {
                first: row,
                processes: 0,
                causes: Causes::default(),
                requests: 0,
                bytes: 0,
                replies: (0, 0),
            };
            let program = programs.entry(name).or_insert(new);
            if row.activity.causes_ns.stalled() > program.first.activity.causes_ns.stalled() {
                program.first = row;
            }
            program.processes += 1;
            program.causes += comparable(&row.activity);
            program.requests += row.activity.traffic.requests;
            if let Some(timed) = row.replies.as_ref().and_then(|it| it.latency_ns.as_ref()) {
                program.replies = (program.replies.0 + timed.count, program.replies.1 + timed.sum);
            }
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

    fn findings(&self, program: &Program) -> impl Iterator<Item = &'a Finding> {
        let is_its = |it: &Victim| {
            it.comm == program.first.comm || (it.processes > 1 && it.cgroup == program.first.cgroup)
        };
        let all = self.summary.figures.findings.iter();
        all.filter(move |finding| finding.victim.iter().chain(&finding.also).any(is_its))
    }

    fn incidents(&self) -> impl Iterator<Item = &'a Finding> + use<'a> {
        self.summary
            .figures
            .findings
            .iter()
            .filter(|it| !it.steady && it.kind != FindingKind::Errors)
    }

    /// What it has beyond the `other` run, most first: its incidents, and else a slower pace.
    fn excesses(&self, other: &Self, other_name: &str) -> Vec<Finding> {
        let held = |view: &Self, like: &Finding| {
            let alike = view.incidents().filter(|it| identity(it) == identity(like));
            view.rate(alike.map(|it| it.held_ns).sum())
        };
        let new =
            Vec::from_iter(self.incidents().filter(|it| exceeds(held(self, it), held(other, it))));
        let mut paces = Vec::new();
        for (name, program) in &self.programs {
            let is_told = |finding: &Finding| new.iter().any(|it| it.id == finding.id);
            // Blame runs one way.
            let is_culprit = |it: &&Finding| {
                it.culprit.as_ref().is_some_and(|it| it.comm.as_ref() == Some(&program.first.comm))
            };
            let twin = other.programs.get(name);
            let Some(twin) = twin
                .filter(|_| !self.findings(program).any(is_told) && !new.iter().any(is_culprit))
            else {
                continue;
            };
            let causes = program.causes.iter().filter(|(_, ns)| **ns > 0);
            let slower = Vec::from_iter(causes.filter_map(|(cause, _)| {
                self.slower_pace(program, cause, (other, twin), other_name)
            }));
            paces.extend(
                slower.is_empty().then(|| self.slower_replies(program, twin, other_name)).flatten(),
            );
            paces.extend(slower);
        }
        paces.sort_by_key(|finding| std::cmp::Reverse(finding.held_ns));
        new.into_iter().cloned().chain(paces).collect()
    }

    fn span(&self) -> (Nanos, Nanos) {
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary.figures;
        (offset_ns, offset_ns + duration_ns)
    }

    /// The program became slower than it was, by `lost` over its threads. By the clock that is the
    /// same share of the time for which its `source` held it.
    fn slower(
        &self,
        program: &Program,
        lost: Nanos,
        source: Option<&Finding>,
        kind: FindingKind,
    ) -> Finding {
        let plain = || Finding {
            victim: Some(self.victim(program)),
            ..Finding::plain(kind, String::new(), String::new(), self.span())
        };
        let by_clock = source.map_or(1.0, |source| share(source.held_ns, source.lost_ns));
        let held_ns = ((lost as f64 * by_clock) as Nanos).min(self.observed);
        let mut finding =
            Finding { held_ns, lost_ns: lost, ..source.cloned().unwrap_or_else(plain) };
        finding.victim.iter_mut().for_each(|victim| victim.held_ns = held_ns);
        finding.with_severity(Severity::Incident)
    }

    fn slower_pace(
        &self,
        program: &Program,
        cause: Cause,
        (other, twin): (&Self, &Program),
        other_name: &str,
    ) -> Option<Finding> {
        let fits = |it: &&Finding| match cause {
            _ if cause.is_on_device() => {
                it.culprit.as_ref().is_some_and(|it| it.device.is_some() && it.limit.is_none())
            }
            _ => it.kind == FindingKind::of(cause),
        };
        let (ns, source) = (program.causes[cause], self.findings(program).find(fits));
        // One that waits all the time does so in both runs, and what differs is how much it gets done.
        let done = match cause {
            _ if cause.is_on_device() && twin.requests == 0 => return None,
            _ if cause.is_on_device() || cause == Cause::IoLimit => {
                Some((program.requests, twin.requests, "a request"))
            }
            Cause::RemoteFs => source
                .zip(other.findings(twin).find(fits))
                .map(|(here, there)| (here.count, there.count, "a wait")),
            _ => None,
        };
        let done = done.filter(|&(here, there, _)| {
            here.min(there) >= FEW || exceeds(there as f64, here.max(FEW) as f64)
        });
        let (here, there, each) = match done {
            Some((here, there, each)) => (here.max(1) as f64, there as f64, each),
            None => (self.observed as f64 / 1e9, other.observed as f64 / 1e9, "a second"),
        };
        let (pace, usual) = (ns as f64 / here, twin.causes[cause] as f64 / there);
        let lost = ((pace - usual).max(0.0) * here) as Nanos;
        // What is not counted for each request varies from run to run, unless it made a finding.
        if !is_slower(pace, usual) || done.is_none() && source.is_none() || !self.is_harm(lost) {
            return None;
        }
        let mut finding = self.slower(program, lost, source, FindingKind::of(cause));
        if cause.is_on_device() && source.is_none_or(|source| source.steady) {
            self.blame_device(&mut finding, other);
        }
        let (who, held) = (program.first.name(), duration(finding.held_ns));
        let [pace, usual] = [pace, usual].map(|it| duration(it as Nanos));
        let text = format!("{who} spent {held} more {}.", cause.row().label);
        Some(Finding {
            text,
            evidence: format!("That took {pace} {each}, against {usual} {other_name}."),
            ..finding
        })
    }

    fn is_harm(&self, lost: Nanos) -> bool {
        lost >= LEAST_HARM && share(lost, self.observed) >= SLIGHT * NOTABLE
    }

    /// Where none of its waits became longer.
    fn slower_replies(
        &self,
        program: &Program,
        twin: &Program,
        other_name: &str,
    ) -> Option<Finding> {
        let [(count, time), (usual_count, usual_time)] = [program.replies, twin.replies];
        let (mean, usual) = (time.checked_div(count)?, usual_time.checked_div(usual_count)?);
        let lost = mean.saturating_sub(usual) * count;
        if count.min(usual_count) < FEW
            || !is_slower(mean as f64, usual as f64)
            || !self.is_harm(lost)
        {
            return None;
        }
        let (who, [mean, usual]) = (program.first.name(), [mean, usual].map(duration));
        Some(Finding {
            text: format!("{who} answered in {mean} on average, against {usual} {other_name}."),
            evidence: "None of its waits in the kernel became longer. Undetermined: whether it was asked for \
                more, or does the same more slowly. Its own log would settle it.".into(),
            certain: false,
            ..self.slower(program, lost, None, FindingKind::Application)
        })
    }

    fn victim(&self, Program { first, processes, .. }: &Program) -> Victim {
        let threads = self.summary.figures.threads.iter().filter(|it| it.process == first.process);
        let (pid, comm, cgroup) = (first.pid, first.comm.clone(), first.cgroup.clone());
        let (service, threads) = (first.service.clone(), threads.count());
        Victim { pid, comm, cgroup, service, threads, processes: *processes, held_ns: 0 }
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
                (finding.kind, finding.detail) = (FindingKind::Device, Some(Detail::Slower));
                finding.culprit = Some(Blamed { device: Some(device), ..Blamed::default() });
            }
            None => finding.certain &= finding.culprit.is_some(),
        }
    }

    /// For runs that have no program in common.
    fn slower_devices(&self, other: &Self) -> Vec<Finding> {
        let finding = |device: Name| {
            let text = format!("Requests on {device} take longer.");
            let evidence = "No program is in both runs, so the work may differ too.".into();
            let plain = Finding::plain(FindingKind::Device, text, evidence, self.span());
            let culprit = Some(Blamed { device: Some(device), ..Blamed::default() });
            Finding { culprit, certain: false, ..plain.with_severity(Severity::Incident) }
        };
        changes::slower_devices(self, other).into_iter().map(finding).collect()
    }
}

pub fn compare(before: &Summary, after: &Summary) -> Diff {
    let (old, new) = (View::new(before, after), View::new(after, before));
    let (mut worse, mut better) = (new.excesses(&old, "before"), old.excesses(&new, "now"));
    let works_in_both = |(name, it): (&String, &Program)| {
        it.requests > 0 && old.programs.get(name).is_some_and(|twin| twin.requests > 0)
    };
    if worse.is_empty() && better.is_empty() && !new.programs.iter().any(works_in_both) {
        (worse, better) = (new.slower_devices(&old), old.slower_devices(&new));
    }
    let share =
        |all: &[Finding], view: &View| view.rate(all.iter().map(|it| it.held_ns.max(1)).sum());
    let (verdict, found) = match (share(&worse, &new), share(&better, &old)) {
        (0.0, 0.0) => (Trend::Same, Vec::new()),
        (more, less) if more >= less => (Trend::Slower, worse),
        _ => (Trend::Faster, better),
    };
    let mut findings = Vec::from_iter(found.into_iter().take(8));
    let text = match (verdict, findings.first()) {
        (Trend::Slower, Some(first)) => format!("Slower. {}", first.text),
        (Trend::Faster, Some(first)) => format!("Faster. In the run before: {}", first.text),
        _ => "The same. Neither run has an incident that the other lacks, and no program waits or answers markedly slower.".into(),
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
        if let unwatched @ 1.. = figures.unwatched_ns() {
            all.push(format!("Nothing was watching for {} of {name}.", duration(unwatched)));
        }
        if let gap @ 1.. = figures.gap_ns - figures.unwatched_ns() {
            all.push(format!("{name} has events missing for {}.", duration(gap)));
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
