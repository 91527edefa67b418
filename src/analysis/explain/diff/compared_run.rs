//! One side of a comparison: a run's processes grouped into programs, under names that hold in both
//! runs.

use std::collections::{BTreeMap, BTreeSet};

use super::Summary;
use crate::analysis::measure::cgroups;
use crate::model::{
    Activity, Cause, Causes, Finding, FindingKind, Kind, Nanos, ProcessRow, Reason, Snapshot,
    Victim,
};

/// A number of requests, calls or replies, with their total time and size.
#[derive(Clone, Copy, Default)]
pub struct Operations {
    pub count: u64,
    pub time: Nanos,
    pub bytes: u64,
}

impl std::ops::AddAssign for Operations {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.time += other.time;
        self.bytes += other.bytes;
    }
}

/// The processes of one name, and of one unit or container if they are in one.
pub struct Program<'a> {
    /// The process that was held up longest, which stands for all of them in a sentence.
    pub main: &'a ProcessRow,
    pub pids: Vec<Option<u32>>,
    /// The time that it was held up, by the causes that both runs tell apart.
    pub stalls: Causes,
    pub requests: Operations,
    pub replies: Operations,
    /// 0 without `--sched`.
    pub cpu_time: Nanos,
}

impl Program<'_> {
    /// A victim is the processes of one name, or all those of a service.
    pub fn is_part_of(&self, victim: &Victim) -> bool {
        let [own, victims] =
            [&self.main.cgroup, &victim.cgroup].map(|it| it.as_deref().and_then(cgroups::service));
        let is_same_name = victim.comm == self.main.comm;
        is_same_name && self.pids.contains(&victim.pid)
            || own == victims && (is_same_name || victim.processes > 1 && own.is_some())
    }
}

pub struct ComparedRun<'a> {
    pub summary: &'a Summary<'a>,
    /// Its length without gaps.
    pub observed: Nanos,
    pub programs: BTreeMap<String, Program<'a>>,
}

impl<'a> ComparedRun<'a> {
    pub fn new(summary: &'a Summary<'a>, other: &Summary) -> Self {
        let services = other.figures.processes.iter().filter_map(|row| row.service.as_deref());
        let (others_services, other) = (BTreeSet::from_iter(services), other.run);
        let Summary { run, figures, .. } = *summary;
        let comparable_stalls = |activity: &Activity| {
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
            // In the other run, a container may have had another name or none.
            let is_container = row.cgroup.as_deref().and_then(cgroups::container).is_some();
            let container =
                row.service.as_deref().filter(|it| is_container && others_services.contains(it));
            let service = container.or(unit);
            let name = service.map_or(row.comm.to_string(), |it| format!("{} ({it})", row.comm));
            let program = programs.entry(name).or_insert_with(|| {
                let (pids, stalls, requests, replies, cpu_time) = Default::default();
                Program { main: row, pids, stalls, requests, replies, cpu_time }
            });
            if row.activity.causes_ns.stalled() > program.main.activity.causes_ns.stalled() {
                program.main = row;
            }
            let traffic = row.activity.traffic;
            program.pids.push(row.pid);
            program.stalls += comparable_stalls(&row.activity);
            program.requests += Operations {
                count: traffic.requests,
                time: traffic.request_time_ns,
                bytes: traffic.bytes,
            };
            if let Some(latency) = row.replies.as_ref().and_then(|it| it.latency_ns.as_ref()) {
                program.replies += Operations { count: latency.count, time: latency.sum, bytes: 0 };
            }
            program.cpu_time += row.activity.sched.map_or(0, |sched| sched.cpu_ns);
        }
        let observed = figures.duration_ns.saturating_sub(figures.gap_ns).max(1);
        Self { summary, observed, programs }
    }

    pub fn per_second(&self, amount: u64) -> f64 {
        amount as f64 * 1e9 / self.observed as f64
    }

    pub fn span(&self) -> (Nanos, Nanos) {
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary.figures;
        (offset_ns, offset_ns + duration_ns)
    }

    /// The name of the program that has this process, or else of one with this `comm`.
    pub fn program_name(&self, pid: Option<u32>, comm: &str) -> Option<&String> {
        let has_pid = self.programs.iter().find(|(_, it)| pid.is_some() && it.pids.contains(&pid));
        let has_comm = || self.programs.iter().find(|(_, it)| &*it.main.comm == comm);
        has_pid.or_else(has_comm).map(|(name, _)| name)
    }

    /// The findings that have `program` among their victims, each with that victim's own figures
    /// where the summary has them.
    pub fn findings_of(&self, program: &Program) -> impl Iterator<Item = &'a Finding> {
        self.summary.figures.findings.iter().filter_map(move |finding| {
            let is_its = |victim: &Victim| program.is_part_of(victim);
            let own = for_each_victim(finding).find(|it| it.victim.as_ref().is_some_and(is_its));
            own.or(finding.also.iter().any(is_its).then_some(finding))
        })
    }

    pub fn incidents(&self) -> impl Iterator<Item = &'a Finding> + use<'a> {
        let findings = self.summary.figures.findings.iter();
        findings.filter(|it| !it.steady && it.kind != FindingKind::Errors)
    }
}

/// A finding as it was for its first victim, and then for each of the others.
pub fn for_each_victim(finding: &Finding) -> impl Iterator<Item = &Finding> {
    std::iter::once(finding).chain(&finding.for_other_victims)
}
