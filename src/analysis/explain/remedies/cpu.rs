//! The remedy for a rival on a CPU. A policy or a nice value acts only among the threads of one
//! group, and a weight only among sibling groups, so the remedy applies where the victim's and the
//! rival's cgroups branch apart.

use super::cgroups::{Cgroup, Runtime, Setting};
use super::{Remedy, RemedyInput};
use crate::analysis::measure::cgroups;
use crate::model::{Policy, SECOND, Scheduling};

/// The victim's weight is made this many times the culprit's. `SHARED_WEIGHT_RATIO` applies if the
/// culprit's group holds other services too.
const WEIGHT_RATIO: u64 = 100;
const SHARED_WEIGHT_RATIO: u64 = 10;
const MAX_NICE: i32 = 19;
/// The most processes that get a command each.
const MAX_COMMANDS: usize = 8;

impl<'a> RemedyInput<'a> {
    /// The threads of the culprit's processes that are known to have competed for a CPU.
    fn rivals(&self) -> Vec<&'a Scheduling> {
        let is_culprit = |comm| self.culprit.comm.as_ref() == Some(comm);
        let culprits = self.impact.paths.by(|path| path.culprit.clone());
        let culprits = culprits.ranked();
        let pids = culprits
            .iter()
            .filter(|(task, _)| is_culprit(&task.who.comm))
            .filter_map(|(task, _)| task.who.pid);
        pids.flat_map(|pid| self.threads_of(pid)).collect()
    }

    fn threads_of(&self, pid: u32) -> Vec<&'a Scheduling> {
        self.measure.settings.threads(pid, self.impact.during.0.saturating_sub(SECOND))
    }

    pub fn has_realtime_rival(&self) -> bool {
        self.rivals().iter().any(|thread| thread.policy.is_realtime())
    }

    pub(super) fn for_cpu(&self) -> Remedy {
        let Some(who) = self.culprit.comm.as_deref() else {
            return Remedy::advice(
                "Run fewer threads, or let it use more CPUs (taskset, cpuset.cpus).",
            );
        };
        let apart = Remedy::advice(format!(
            "If that is too slow, keep it and {who} on different CPUs (taskset, cpuset.cpus)."
        ));
        if self.finding.steady {
            return apart;
        }
        let (rivals, victim) =
            (self.rivals(), self.finding.victim.as_ref().and_then(|victim| victim.pid));
        let victim = victim.and_then(|pid| self.threads_of(pid).first().copied());
        // In version 1 the CPU controller has a hierarchy of its own.
        let is_legacy = self.cgroup("/").is_legacy(Setting::Weight);
        let place = |thread: Option<&'a Scheduling>, path: Option<&'a str>| {
            let thread = thread.filter(|_| is_legacy);
            Some(self.cgroup(thread.and_then(|thread| thread.cgroup.as_deref()).or(path)?))
        };
        let own = place(victim, self.victims_cgroup().map(|cgroup| cgroup.path));
        let Some((own, other)) =
            own.zip(place(rivals.first().copied(), self.culprit.cgroup.as_deref()))
        else {
            return apart;
        };
        // In version 1, systemd gives a unit a group only when it has a setting.
        let named =
            self.victims_cgroup().zip(self.culprit.cgroup.as_deref().map(|path| self.cgroup(path)));
        let units =
            named.filter(|(one, two)| own.path == other.path && one.is_unit() && two.is_unit());
        let (own, other) = units.unwrap_or((own, other));
        let branch = |of: Cgroup<'a>, without: Cgroup| {
            of.lineage().find(|ancestor| !ancestor.contains(without.path))
        };
        let (own_branch, others_branch) = (branch(own, other), branch(other, own));
        // The victim's cgroup was read before the victim was moved. It lies in the culprit's
        // branch, and would get the lower weight too.
        if others_branch.zip(named).is_some_and(|(branch, (own, _))| branch.contains(own.path)) {
            return apart;
        }
        if own_branch.is_some_and(|branch| branch.number("cpu.idle") == Some(1))
            || victim.is_some_and(|thread| thread.policy == Policy::Idle) && others_branch.is_none()
        {
            return Remedy::advice(
                "It is set to run only on an idle CPU (SCHED_IDLE, or cpu.idle). Change that if it should not wait.",
            );
        }
        let by_weight = others_branch.and_then(|branch| self.by_weight(own_branch, branch, other));
        let is_grouped = others_branch.is_some_and(|branch| branch.has(Setting::Weight));
        let remedy = match by_weight {
            Some(remedy) => remedy,
            None if is_grouped => apart,
            None => {
                // The kernel's autogroups apply only to threads that are in no cgroup with the CPU
                // controller.
                let [own, other] = [own, other]
                    .map(|cgroup| !cgroup.lineage().any(|ancestor| ancestor.has(Setting::Weight)));
                let shared = victim
                    .and_then(|thread| thread.autogroup)
                    .filter(|_| own)
                    .map(|(number, _)| number);
                let session = |thread: &Scheduling| {
                    thread.autogroup.filter(|&(number, _)| other && Some(number) != shared)
                };
                let known = if victim.is_some() || !own { &rivals[..] } else { &[] };
                self.by_policy(who, known, session)
            }
        };
        self.without_realtime(who, &rivals, remedy)
    }

    /// No weight holds a real-time thread back, so that policy has to go first.
    fn without_realtime(&self, who: &str, rivals: &[&Scheduling], rest: Remedy) -> Remedy {
        let realtime = Vec::from_iter(rivals.iter().filter(|thread| thread.policy.is_realtime()));
        if realtime.is_empty() {
            return rest;
        }
        let text =
            format!("{who} has a real-time policy, which no weight or nice value holds back.");
        if !self.is_recent() || realtime.iter().any(|thread| thread.policy == Policy::Deadline) {
            return Remedy::advice(format!("{text} Run it without one, or on a CPU of its own."));
        }
        let text =
            format!("{text} Take that away, and it will have to wait its turn. {}", rest.text);
        let step = |Scheduling { tid, policy, priority, .. }: &Scheduling| {
            [
                format!("chrt --other --pid 0 {tid}"),
                format!("chrt --{policy} --pid {priority} {tid}"),
            ]
            .map(|line| vec![line])
        };
        let first = realtime
            .into_iter()
            .fold(Remedy::advice(text), |all, thread| all.then(Some(step(thread))));
        first.then(Some([rest.commands, rest.undo]))
    }

    /// `branch` is the cgroup that holds the culprit. It is a sibling of the victim's branch `own`,
    /// or with `None` of the victim itself.
    fn by_weight(&self, own: Option<Cgroup>, branch: Cgroup, culprit: Cgroup) -> Option<Remedy> {
        if culprit.runtime() == Some(Runtime::Kubelet) {
            return Some(Remedy::advice(format!(
                "Raise resources.requests.cpu in the victim's spec, which sets its weight, or set resources.limits.cpu in that of {}.",
                culprit.name()
            )));
        }
        let service = cgroups::service(culprit.path).unwrap_or(culprit.path);
        let is_alone = branch.path.len() >= service.len();
        let (least, default) = if branch.is_legacy(Setting::Weight) { (2, 1024) } else { (1, 100) };
        let [own_weight, now] = [own, Some(branch)].map(|cgroup| {
            cgroup.and_then(|cgroup| cgroup.value(Setting::Weight)).unwrap_or(default)
        });
        let ratio = if is_alone { WEIGHT_RATIO } else { SHARED_WEIGHT_RATIO };
        let lowered = (own_weight / ratio).clamp(least, now.max(least));
        let raised =
            own.map(|own| (own, lowered * ratio)).filter(|(_, weight)| *weight / 2 > own_weight);
        let mut remedy = Remedy::default();
        if lowered < now {
            remedy = remedy.then(Some(branch.change(Setting::Weight, Some(now), Some(lowered))?));
        }
        if let Some((own, weight)) = raised.filter(|(own, _)| own.has(Setting::Weight)) {
            remedy = remedy.then(own.change(Setting::Weight, Some(own_weight), Some(weight)));
        }
        let (name, percent) = (branch.name(), 100 / ratio);
        let why = if is_alone {
            String::new()
        } else {
            format!(" A weight acts only among siblings, so this holds for all of {name}.")
        };
        let text = format!(
            "Give {name} a lower CPU weight than the victim's. It will get about {percent}% of a CPU that both want, and still all idle time.{why}"
        );
        (!remedy.commands.is_empty()).then_some(Remedy { text, ..remedy })
    }

    /// For rivals that no cgroup's weight applies to. `session` gives the autogroup that a rival
    /// has instead.
    fn by_policy(
        &self,
        who: &str,
        rivals: &[&Scheduling],
        session: impl Fn(&Scheduling) -> Option<(u32, i32)>,
    ) -> Remedy {
        let mut processes = rivals.to_vec();
        processes.retain(|thread| {
            session(thread).map_or(thread.policy != Policy::Idle, |(_, nice)| nice < MAX_NICE)
        });
        processes.dedup_by_key(|thread| session(thread).ok_or(thread.pid));
        if !self.is_recent() || !(1..=MAX_COMMANDS).contains(&processes.len()) {
            return Remedy::advice(format!(
                "Start {who} in a unit or a cgroup of its own with a low CPU weight, or keep the two on different CPUs (taskset)."
            ));
        }
        let step = |thread: &Scheduling| {
            let Scheduling { pid, policy, .. } = *thread;
            let before = if policy == Policy::Batch { policy } else { Policy::Other };
            let lines = match session(thread) {
                Some((_, nice)) => {
                    [MAX_NICE, nice].map(|value| format!("echo {value} > /proc/{pid}/autogroup"))
                }
                None => [Policy::Idle, before]
                    .map(|name| format!("chrt --all-tasks --{name} --pid 0 {pid}")),
            };
            lines.map(|line| vec![line])
        };
        let whom = if processes.iter().any(|thread| session(thread).is_some()) {
            "'s session"
        } else {
            ""
        };
        let text = format!(
            "Have {who}{whom} give way. It will get little of a CPU that the victim wants, and still all idle time."
        );
        processes.into_iter().fold(Remedy::advice(text), |all, thread| all.then(Some(step(thread))))
    }
}
