//! What held programs up longer in one run than in the other: incidents that the other run lacks,
//! and waits that take longer throughout.

use std::cmp::Reverse;

use super::super::rules::{FEW, LEAST_HARM, NOTABLE, SLIGHT, exceeds, is_most, is_notable, share};
use super::compared_run::{ComparedRun, Program, for_each_victim};
use super::{SLOWER, changes, is_slower};
use crate::model::units::duration;
use crate::model::{
    Blamed, Cause, Detail, Finding, FindingKind, Name, Nanos, Severity, Victim, ratio,
};

/// Each list has its main finding first.
#[derive(Default)]
pub struct Slowdowns {
    /// Of programs that are in both runs, and so are known to have become slower.
    pub measured: Vec<Finding>,
    /// The incidents of programs that only this run has, and the waits that may have grown only
    /// because a program did more.
    pub circumstantial: Vec<Finding>,
}

impl Slowdowns {
    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.measured.iter().chain(&self.circumstantial)
    }

    /// Those already there keep the order of the run's own verdict, which weighs more than length.
    fn insert_by_length(&mut self, finding: Finding) {
        let longer = self.measured.iter().rposition(|it| it.held_ns >= finding.held_ns);
        self.measured.insert(longer.map_or(0, |place| place + 1), finding);
    }
}

/// The run whose slowdowns are sought, and the run that it is compared with.
pub struct Comparison<'a> {
    pub run: &'a ComparedRun<'a>,
    pub other: &'a ComparedRun<'a>,
    /// What a sentence calls the other run: "before" or "now".
    pub other_name: &'a str,
}

/// What one problem's incidents have in common in any run.
fn identity(finding: &Finding) -> impl PartialEq {
    let culprit = finding.culprit.as_ref().map(|it| (&it.comm, &it.mount, &it.limit));
    (finding.kind, finding.victim.as_ref().map(|victim| &victim.comm), culprit)
}

impl Comparison<'_> {
    pub fn slowdowns(&self) -> Slowdowns {
        let (mut found, mut for_other_victims) = (Slowdowns::default(), Vec::new());
        for incident in self.run.incidents() {
            let new = || for_each_victim(incident).filter(|it| !it.steady && self.is_new(it));
            match new().find(|it| self.victim_waited_longer(it) == Some(true)) {
                Some(it) if std::ptr::eq(it, incident) => found.measured.push(it.clone()),
                Some(it) => for_other_victims.push(it.clone()),
                None => found
                    .circumstantial
                    .extend(new().find(|it| self.victim_waited_longer(it).is_none()).cloned()),
            }
        }
        for_other_victims.into_iter().for_each(|finding| found.insert_by_length(finding));
        let (mut per_operation, mut per_second, mut replies) = (Vec::new(), Vec::new(), Vec::new());
        for (name, program) in &self.run.programs {
            let is_reported = |finding: &Finding| found.all().any(|it| it.id == finding.id);
            // A culprit is not also reported as a victim.
            let blames_it = |finding: &Finding| {
                let culprit = finding.culprit.as_ref();
                culprit.is_some_and(|it| it.comm.as_ref() == Some(&program.main.comm))
            };
            let Some(counterpart) = self.other.programs.get(name) else { continue };
            if self.run.findings_of(program).any(is_reported) || found.all().any(blames_it) {
                continue;
            }
            let causes = program.stalls.iter().filter(|(_, ns)| **ns > 0);
            let longer = Vec::from_iter(
                causes.filter_map(|(cause, _)| self.longer_waits(program, counterpart, cause)),
            );
            if longer.is_empty() {
                replies.extend(self.slower_replies(program, counterpart));
            }
            for (finding, is_per_operation) in longer {
                if is_per_operation { &mut per_operation } else { &mut per_second }.push(finding);
            }
        }
        for findings in [&mut per_second, &mut replies] {
            findings.sort_by_key(|finding| Reverse(finding.held_ns));
        }
        per_operation.into_iter().for_each(|finding| found.insert_by_length(finding));
        found.measured.extend(replies);
        found.circumstantial.extend(per_second);
        found
    }

    /// Whether incidents like this one take at least twice the share of this run that they take of
    /// the other.
    fn is_new(&self, incident: &Finding) -> bool {
        let held_per_second = |run: &ComparedRun| {
            let all = run.incidents().flat_map(for_each_victim).filter(|it| !it.steady);
            let alike = all.filter(|it| identity(it) == identity(incident));
            run.per_second(alike.map(|it| it.held_ns).sum())
        };
        exceeds(held_per_second(self.run), held_per_second(self.other))
    }

    /// False if the totals show that the incident's victim waited about as long in the other run,
    /// whatever it waited for there. `None` if the victim is not in both runs.
    fn victim_waited_longer(&self, incident: &Finding) -> Option<bool> {
        let victim = incident.victim.as_ref()?;
        let programs = self.run.programs.iter().filter(|(_, program)| program.is_part_of(victim));
        let pairs = programs.filter_map(|(name, it)| Some([it, self.other.programs.get(name)?]));
        let pairs = Some(Vec::from_iter(pairs)).filter(|pairs| !pairs.is_empty())?;
        let totals = |figure: &dyn Fn(&Program) -> u64| {
            [0, 1].map(|side| pairs.iter().map(|pair| figure(pair[side])).sum::<u64>())
        };
        let is_for_cpu = matches!(incident.kind, FindingKind::Cpu | FindingKind::CpuLimit);
        let [waited, others_wait] = totals(&|program| {
            program.stalls.total() - if is_for_cpu { 0 } else { program.stalls[Cause::CpuQueue] }
        });
        // The totals cannot refute an incident that they leave out, or that is a small part of
        // them.
        if incident.kind == FindingKind::Application
            || !is_most(waited, incident.lost_ns)
            || !is_notable(incident.lost_ns, waited)
        {
            return Some(true);
        }
        let by_length = self.run.observed as f64 / self.other.observed as f64;
        let scale = match (is_for_cpu, totals(&|it| it.cpu_time), totals(&|it| it.requests.count)) {
            // Whoever computes more also waits more for a CPU.
            (true, [used, others_use @ (1..)], _) => used as f64 / others_use as f64,
            // A program that waits all the time does so in both runs, but gets less done in one.
            (false, _, [requests, others_requests @ (FEW..)]) => {
                by_length.min(requests as f64 / others_requests as f64)
            }
            _ => by_length,
        };
        let growth = waited.saturating_sub((others_wait as f64 * scale) as Nanos);
        Some(is_notable(growth, incident.lost_ns))
    }

    /// The finding that `program` lost this much more time, summed over its threads. `source` is
    /// the run's own finding on those waits, which shows how far the threads' waits overlapped.
    fn finding(
        &self,
        program: &Program,
        lost: Nanos,
        source: Option<&Finding>,
        kind: FindingKind,
    ) -> Finding {
        let plain = || Finding::plain(kind, String::new(), String::new(), self.run.span());
        let by_clock = source.map_or(1.0, |source| share(source.held_ns, source.lost_ns));
        let held_ns = ((lost as f64 * by_clock) as Nanos).min(self.run.observed);
        let finding = source.cloned().unwrap_or_else(plain);
        let victim = finding.victim.clone().filter(|victim| victim.comm == program.main.comm);
        let victim = Some(Victim { held_ns, ..victim.unwrap_or_else(|| self.victim(program)) });
        Finding { victim, held_ns, lost_ns: lost, ..finding }.with_severity(Severity::Incident)
    }

    /// Also returns whether the waits were compared for each request or wait, and not for each
    /// second.
    fn longer_waits(
        &self,
        program: &Program,
        counterpart: &Program,
        cause: Cause,
    ) -> Option<(Finding, bool)> {
        let Self { run, other, other_name } = *self;
        let has_cause = |finding: &&Finding| match cause {
            _ if cause.is_on_device() => {
                finding.culprit.as_ref().is_some_and(|it| it.device.is_some() && it.limit.is_none())
            }
            _ => finding.kind == FindingKind::of(cause),
        };
        let source = run.findings_of(program).find(has_cause);
        // A program that waits all the time does so in both runs, but gets less done in one.
        let operations = match cause {
            _ if cause.is_on_device() && counterpart.requests.count == 0 => return None,
            _ if cause.is_on_device() || cause == Cause::IoLimit => {
                Some((program.requests.count, counterpart.requests.count, "per request"))
            }
            Cause::RemoteFs => source
                .zip(other.findings_of(counterpart).find(has_cause))
                .map(|(here, there)| (here.count, there.count, "per wait")),
            _ => None,
        };
        let operations = operations.filter(|&(here, there, _)| {
            here.min(there) >= FEW || exceeds(there as f64, here.max(FEW) as f64)
        });
        let (here, there, unit) = match operations {
            Some((here, there, unit)) => (here.max(1) as f64, there as f64, unit),
            None => (run.observed as f64 / 1e9, other.observed as f64 / 1e9, "per second"),
        };
        let each = program.stalls[cause] as f64 / here;
        let usual = counterpart.stalls[cause] as f64 / there;
        let lost = ((each - usual).max(0.0) * here) as Nanos;
        // The wait per second varies from run to run, so it counts only if it made a finding.
        if !is_slower(each, usual)
            || operations.is_none() && source.is_none()
            || !self.is_harm(lost)
        {
            return None;
        }
        // Whoever computes more also waits more for a CPU.
        let per_cpu_time = |it: &Program| ratio(it.stalls[cause], it.cpu_time);
        if cause == Cause::CpuQueue
            && per_cpu_time(program)
                .zip(per_cpu_time(counterpart))
                .is_some_and(|(here, there)| here < SLOWER * there)
        {
            return None;
        }
        let mut finding = self.finding(program, lost, source, FindingKind::of(cause));
        if cause.is_on_device() && source.is_none_or(|source| source.steady) {
            self.blame_device(&mut finding);
        }
        let (who, held) = (program.main.name(), duration(finding.held_ns));
        let [each, usual] = [each, usual].map(|it| duration(it as Nanos));
        finding.text = format!("{who} spent {held} more {}.", cause.row().label);
        finding.evidence = format!("It waited {each} {unit}, against {usual} {other_name}.");
        Some((finding, operations.is_some()))
    }

    fn is_harm(&self, lost: Nanos) -> bool {
        lost >= LEAST_HARM && share(lost, self.run.observed) >= SLIGHT * NOTABLE
    }

    /// For a program none of whose waits became longer.
    fn slower_replies(&self, program: &Program, counterpart: &Program) -> Option<Finding> {
        let [here, there] = [program.replies, counterpart.replies];
        let (mean, usual) =
            (here.time.checked_div(here.count)?, there.time.checked_div(there.count)?);
        let lost = mean.saturating_sub(usual) * here.count;
        if here.count.min(there.count) < FEW
            || !is_slower(mean as f64, usual as f64)
            || !self.is_harm(lost)
        {
            return None;
        }
        let (who, [mean, usual]) = (program.main.name(), [mean, usual].map(duration));
        Some(Finding {
            text: format!("{who} answered in {mean} on average, against {usual} {}.", self.other_name),
            evidence: "None of its waits in the kernel became longer. Either its clients ask for more, or \
                its own code became slower. Its log may show which.".into(),
            certain: false,
            ..self.finding(program, lost, None, FindingKind::Application)
        })
    }

    fn victim(&self, Program { main, pids, .. }: &Program) -> Victim {
        let threads = self.run.summary.figures.threads.iter();
        let threads = threads.filter(|thread| thread.process == main.process).count();
        let (comm, cgroup, service) =
            (main.comm.clone(), main.cgroup.clone(), main.service.clone());
        Victim { pid: main.pid, comm, cgroup, service, threads, processes: pids.len(), held_ns: 0 }
    }

    /// Blames the device for waits that looked normal within this run, if its requests were faster
    /// in the other.
    fn blame_device(&self, finding: &mut Finding) {
        let named = finding.culprit.as_ref().and_then(|it| it.device.clone());
        // Without a finding, the program's device is known only if the run has just one.
        let mut disks = self.run.summary.figures.devices.iter().filter(|it| it.disk.is_none());
        let only = disks.next().filter(|_| disks.next().is_none()).map(|it| it.device.clone());
        let slower = changes::slower_devices(self.run, self.other);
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
    pub fn slower_devices(&self) -> Vec<Finding> {
        let finding = |device: Name| {
            let text = format!("Requests on {device} take longer.");
            let evidence = "No program is in both runs, so the work may differ too.".into();
            let plain = Finding::plain(FindingKind::Device, text, evidence, self.run.span());
            let culprit = Some(Blamed { device: Some(device), ..Blamed::default() });
            Finding { culprit, certain: false, ..plain.with_severity(Severity::Incident) }
        };
        changes::slower_devices(self.run, self.other).into_iter().map(finding).collect()
    }
}
