//! What can be said from totals alone: that programs were I/O-bound between them, that they were
//! bound by CPU, or that nothing held them up.

use super::slow_requests;
use crate::model::units::{duration, task};
use crate::model::{
    Cause, Feature, Finding, FindingKind, Kind, Loss, Nanos, ProcessRow, Run, Snapshot, ThreadRow,
    Victim, percent,
};

pub struct Totals<'a> {
    pub summary: &'a Snapshot,
    pub run: &'a Run,
}

impl Totals<'_> {
    pub fn observed(&self) -> Nanos {
        self.summary.duration_ns.saturating_sub(self.summary.gap_ns)
    }

    /// Kernel threads wait on programs' behalf; that is no delay to anyone by itself.
    fn programs(&self) -> impl Iterator<Item = &ProcessRow> {
        self.summary.processes.iter().filter(|row| !row.kernel && !row.own)
    }

    fn waited(&self) -> Nanos {
        self.programs().map(|row| row.activity.io_wait_ns).sum()
    }

    pub fn is_io_bound(&self) -> bool {
        let cpu = self.summary.total.sched.map_or(self.summary.cpu_busy_ns, |sched| sched.cpu_ns);
        let on_device = |row: &ProcessRow| -> Nanos {
            row.activity.causes_ns.iter().filter(|it| it.0.is_on_device()).map(|it| it.1).sum()
        };
        self.programs().map(on_device).sum::<Nanos>() >= (self.observed().max(cpu) / 5).max(1)
    }

    fn plain(&self, kind: FindingKind, text: &str, evidence: String) -> Finding {
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary;
        Finding::plain(kind, text.into(), evidence, (offset_ns, offset_ns + duration_ns))
    }

    /// Adds to the findings from waits. `forgotten` is the most that a case which found no room had lost.
    pub fn complete(&self, findings: &mut Vec<Finding>, forgotten: Nanos) {
        if self.run.features.light {
            let blindness = "--light follows no waits, so it cannot tell who was held up, or why.";
            let remedy = "To learn that, run again without --light.";
            return findings.push(slow_requests::finding(
                self.summary,
                self.run,
                blindness,
                remedy,
            ));
        }
        if let Some(unexplained) = self.unexplained(findings) {
            return findings.insert(0, unexplained);
        }
        // With most of the run missing, any more would be a guess.
        if self.observed() == 0 || self.observed() < self.summary.gap_ns {
            return;
        }
        let is_calm = findings.iter().all(|it| it.steady && it.kind == FindingKind::Cpu);
        if is_calm && self.run.missing.hides_waits() {
            return;
        }
        if !self.run.features.why
            && let Some(short) = self.short_of_cpu()
        {
            let place = findings.partition_point(|it| !it.steady || it.lost_ns > short.lost_ns);
            findings.insert(place, short);
        }
        if is_calm {
            if findings.is_empty() {
                findings.extend(self.bound_by_cpu());
            }
            findings.push(self.all_clear(findings.is_empty(), forgotten));
        }
    }

    /// What is missing that waits may have gone unseen for.
    fn loss(&self) -> Option<String> {
        match (self.summary.gap_ns, self.summary.lost.causes[Loss::Names]) {
            (0, 0) => None,
            (0, _) => Some("The names of some threads or files were lost".into()),
            (gap, _) => Some(format!("Events are missing for {}", duration(gap))),
        }
    }

    /// Slow requests that no finding accounts for, where their waits may have been lost.
    fn unexplained(&self, findings: &[Finding]) -> Option<Finding> {
        let (loss, worst) = (self.loss()?, slow_requests::worst_device(self.summary)?);
        let is_about_it = |finding: &Finding| {
            let device = finding.culprit.as_ref().and_then(|culprit| culprit.device.as_ref());
            device.is_some_and(|device| *device == worst.device || worst.below.contains(device))
        };
        let blindness = format!("{loss}, so who waited for that device is not known.");
        let remedy = "Look at the slow requests' markers. iowatch fell behind, so see that it gets CPU time.";
        (self.run.slow > 0 && findings.iter().all(|it| it.steady && !is_about_it(it)))
            .then(|| slow_requests::finding(self.summary, self.run, &blindness, remedy))
    }

    fn short_of_cpu(&self) -> Option<Finding> {
        let (sched, waited) = (self.summary.total.sched?, self.waited());
        let delay = sched.runqueue_ns;
        if delay < self.observed() / 5 || delay < sched.cpu_ns / 4 || delay <= waited {
            return None;
        }
        let delay_of = |row: &ProcessRow| row.activity.sched.map_or(0, |it| it.runqueue_ns);
        let top = self.programs().max_by_key(|row| delay_of(row))?;
        let [delay, running, waited] = [delay, sched.cpu_ns, waited].map(duration);
        let evidence = format!(
            "Threads waited {delay} for a CPU, ran for {running}, and waited {waited} for I/O. \
             --why would tell a quota from a rival, and name either."
        );
        let text =
            format!("{} waited {} to run.", task(&top.comm, top.pid), duration(delay_of(top)));
        let threads = self.summary.threads.iter().filter(|it| it.process == top.process).count();
        let (pid, comm, cgroup) = (top.pid, top.comm.clone(), top.cgroup.clone());
        Some(Finding {
            victim: Some(Victim { pid, comm, cgroup, threads, processes: 1 }),
            lost_ns: delay_of(top),
            certain: false,
            remedy: Some("Run again with --why.".into()),
            ..self.plain(FindingKind::Cpu, &text, evidence)
        })
    }

    fn bound_by_cpu(&self) -> Option<Finding> {
        let (summary, observed, filter) = (self.summary, self.observed(), &self.run.filter);
        let running = |row: &ThreadRow| row.activity.sched.map_or(0, |sched| sched.cpu_ns);
        let threads = summary.threads.iter().filter(|row| row.who.tid.is_some());
        let evidence = match threads.max_by_key(|row| running(row)) {
            Some(row) if running(row) >= observed / 5 * 4 && running(row) > 0 => format!(
                "The thread {} ran for {:.0}% of the time.",
                task(row.who.comm.as_deref().unwrap_or_default(), row.who.tid),
                percent(running(row), observed)?,
            ),
            _ if filter.selects_threads() || filter.selects_requests() => return None,
            _ => {
                let busy = summary.cpu_busy_percent().filter(|&busy| busy >= 90.0)?;
                format!("The CPUs were busy {busy:.0}% of the time.")
            }
        };
        Some(self.plain(FindingKind::Cpu, "Bound by CPU.", evidence))
    }

    /// The server whose clients were most often kept waiting, if any were.
    fn late_replies(&self) -> Option<String> {
        let late = |row: &&ProcessRow| row.replies.as_ref().map_or(0, |it| it.slow + it.overdue);
        let top = self.programs().max_by_key(late).filter(|top| late(top) > 0)?;
        Some(format!(
            "But {} kept {} of its requests waiting for {} or more, which no wait in the kernel explains.",
            task(&top.comm, top.pid),
            late(&top),
            duration(self.run.slow),
        ))
    }

    fn all_clear(&self, is_alone: bool, forgotten: Nanos) -> Finding {
        let (summary, run, observed) = (self.summary, self.run, duration(self.observed()));
        let top = self.programs().max_by_key(|row| row.activity.io_wait_ns);
        let mut evidence = match top.filter(|top| top.activity.io_wait_ns > 0) {
            Some(top) => format!(
                "The most that a process waited for I/O in {observed} was {} ({}).",
                duration(top.activity.io_wait_ns),
                task(&top.comm, top.pid),
            ),
            None => format!("No program waited for I/O in {observed}."),
        };
        let hidden = Cause::ALL.iter().any(|&it| it != Cause::Peer && run.missing.hides(it));
        let doubt = if let Some(loss) = self.loss() {
            Some(format!("{loss}, which may hide a stall."))
        } else if let Some(late) = self.late_replies() {
            Some(late)
        } else if hidden {
            Some("This kernel hides some waits; `iowatch doctor` says which.".into())
        } else if let Some(absence) = run.missing.get(Feature::Replies) {
            Some(format!(
                "It could not see replies, so clients may have been kept waiting: {}.",
                absence.reason
            ))
        } else if summary.lost.causes[Loss::Replies] > 0 {
            Some("Some replies could not be timed.".into())
        } else if forgotten >= run.slow.max(1) {
            Some(
                "There were too many programs to keep track of; --cgroup would narrow them.".into(),
            )
        } else if run.filter.selects_threads() && summary.threads.is_empty() {
            Some("Nothing that the filters select was seen to do anything.".into())
        } else if !run.features.why {
            Some(
                "Waits for a CPU, a quota or another thread were not followed; --why does that."
                    .into(),
            )
        } else {
            None
        };
        let text =
            if doubt.is_none() && is_alone { "Nothing was held up." } else { "Not I/O-bound." };
        evidence.extend(doubt.iter().map(|doubt| format!(" {doubt}")));
        Finding { certain: doubt.is_none(), ..self.plain(FindingKind::NotIoBound, text, evidence) }
    }
}
