//! The verdict where there is no incident: what was ruled out, and what was not.

use super::problems::Problem;
use super::rules::{NOTABLE, SLIGHT, is_notable, share};
use super::slow_requests;
use crate::analysis::measure::Measure;
use crate::model::units::{duration, task};
use crate::model::{
    Cause, Feature, Finding, FindingKind, Kind, Loss, Nanos, ProcessRow, Run, Severity, Snapshot,
    ThreadRow, Victim, percent,
};

/// How many long sleeps an all-clear lists.
const MAX_SLEEPS_LISTED: usize = 3;
/// Without chains, a wait must fill this share of a program's time before it is surely what limits
/// the program.
const BINDING: f64 = 2.0 / 3.0;

pub struct SummaryFigures<'a> {
    pub summary: &'a Snapshot,
    pub run: &'a Run,
}

impl SummaryFigures<'_> {
    pub fn observed(&self) -> Nanos {
        self.summary.duration_ns.saturating_sub(self.summary.gap_ns)
    }

    /// The processes other than iowatch and kernel threads. Kernel threads wait on programs'
    /// behalf, which by itself delays nobody.
    fn programs(&self) -> impl Iterator<Item = &ProcessRow> {
        self.summary.processes.iter().filter(|row| !row.kernel && !row.own)
    }

    fn waited(&self) -> Nanos {
        self.programs().map(|row| row.activity.io_wait_ns).sum()
    }

    pub fn is_io_bound(&self) -> bool {
        let cpu = self.summary.total.sched.map_or(self.summary.cpu_busy_ns, |sched| sched.cpu_ns);
        let on_device = |row: &ProcessRow| -> Nanos {
            row.activity
                .causes_ns
                .iter()
                .filter(|(cause, _)| cause.is_on_device())
                .map(|(_, ns)| ns)
                .sum()
        };
        self.programs().map(on_device).sum::<Nanos>() as f64
            >= NOTABLE * self.observed().max(cpu).max(1) as f64
    }

    fn plain(&self, kind: FindingKind, text: &str, evidence: String) -> Finding {
        let Snapshot { offset_ns, duration_ns, .. } = *self.summary;
        Finding::plain(kind, text.into(), evidence, (offset_ns, offset_ns + duration_ns))
    }

    /// Adds to the `findings` of `problems` what the totals show: an all-clear, a limit of the CPU,
    /// or a doubt. `forgotten` is the longest that a forgotten incident held anyone up.
    pub fn complete(
        &self,
        findings: &mut Vec<Finding>,
        problems: &[Problem],
        forgotten: Nanos,
        measure: &Measure,
    ) {
        if self.run.features.light {
            let limitation =
                "Undetermined: whether anyone was held up, since --light follows no waits.";
            let remedy = "To learn that, run again without --light.";
            return findings.push(slow_requests::finding(
                self.summary,
                self.run,
                limitation,
                remedy,
            ));
        }
        if let Some(unexplained) = self.unexplained(findings) {
            return findings.insert(0, unexplained);
        }
        // With most of the run missing, saying more would be a guess.
        if self.observed() == 0 || self.observed() < self.summary.gap_ns {
            return;
        }
        let is_standby = |problem: &Problem| problem.victims[0].may_be_idle();
        let is_quiet = problems.iter().all(|problem| {
            !problem.is_incident && (problem.root.kind == FindingKind::Cpu || is_standby(problem))
        });
        if is_quiet && self.run.missing.hides_waits() {
            return;
        }
        if !self.run.features.why
            && let Some(short) = self.short_of_cpu()
        {
            let place = findings
                .partition_point(|finding| !finding.steady || finding.lost_ns > short.lost_ns);
            findings.insert(place, short);
        }
        if is_quiet {
            if findings.is_empty() {
                findings.extend(self.bound_by_cpu());
            }
            let place = findings.iter().position(|finding| finding.kind != FindingKind::Cpu);
            let clear = self.all_clear(place == Some(0) || findings.is_empty(), forgotten, measure);
            findings.insert(place.unwrap_or(findings.len()), clear);
        } else if problems.first().is_some_and(|first| self.may_hide_more(first))
            && findings[0].kind != FindingKind::Cpu
        {
            let text = "No incident was seen among the waits for I/O, locks and limits.";
            let evidence = "Undetermined: whether anyone waited for a CPU, a quota or another thread, or \
                was slow to answer. --why would settle it.";
            findings.insert(
                0,
                Finding {
                    certain: false,
                    ..self.plain(FindingKind::Unknown, text, evidence.into())
                },
            );
        }
    }

    /// Whether a bottleneck may be beside the point, since not all of a thread's time is known.
    fn may_hide_more(&self, problem: &Problem) -> bool {
        let (impact, filter) = (&problem.victims[0], &self.run.filter);
        let is_asked_about = filter.selects_threads() || filter.selects_requests();
        let binds =
            is_asked_about && share(impact.held, impact.during.1 - impact.during.0) >= BINDING;
        let is_slow = impact
            .disk
            .as_ref()
            .is_some_and(|(_, disk)| disk.slowness >= 1.0 || disk.doubt.is_some());
        // If even the waits for locks are unknown, the list of missing features already says what
        // may be hidden.
        !(problem.is_incident || self.run.features.why || binds || is_slow)
            && self.run.knows(Cause::Lock)
    }

    /// A sentence on a loss that may have hidden waits, if there is one.
    fn loss(&self) -> Option<String> {
        match (self.summary.gap_ns, self.summary.lost.causes[Loss::Names]) {
            (0, 0) => None,
            (0, _) => Some("The names of some threads or files were lost".into()),
            (gap, _) => Some(format!("Events are missing for {}", duration(gap))),
        }
    }

    /// A finding for slow requests that no other finding accounts for, if their waits may have been
    /// lost.
    fn unexplained(&self, findings: &[Finding]) -> Option<Finding> {
        let (loss, worst) = (self.loss()?, slow_requests::worst_device(self.summary)?);
        let is_about_device = |finding: &Finding| {
            let device = finding.culprit.as_ref().and_then(|culprit| culprit.device.as_ref());
            device.is_some_and(|device| *device == worst.device || worst.below.contains(device))
        };
        let limitation = format!("Undetermined: who waited for that device. {loss}.");
        let remedy = "Look at the slow requests' markers. iowatch fell behind, so see that it gets CPU time.";
        (self.run.slow > 0
            && findings.iter().all(|finding| finding.steady && !is_about_device(finding)))
        .then(|| slow_requests::finding(self.summary, self.run, &limitation, remedy))
    }

    fn short_of_cpu(&self) -> Option<Finding> {
        let (sched, waited) = (self.summary.total.sched?, self.waited());
        let delay = sched.runqueue_ns;
        if !is_notable(delay, self.observed().max(delay + sched.cpu_ns)) || delay <= waited {
            return None;
        }
        let delay_of = |row: &ProcessRow| row.activity.sched.map_or(0, |sched| sched.runqueue_ns);
        let top = self.programs().max_by_key(|row| delay_of(row))?;
        let [delay, running, waited] = [delay, sched.cpu_ns, waited].map(duration);
        let evidence = format!(
            "Threads waited {delay} for a CPU, ran for {running}, and waited {waited} for I/O. \
             --why would tell a quota from a rival, and name either."
        );
        let text = format!("{} waited {} to run.", top.name(), duration(delay_of(top)));
        let threads = self.summary.threads.iter().filter(|row| row.process == top.process).count();
        let (pid, comm, cgroup) = (top.pid, top.comm.clone(), top.cgroup.clone());
        let service = top.service.clone();
        let held_ns = delay_of(top) / threads.max(1) as Nanos;
        Some(Finding {
            victim: Some(Victim { pid, comm, cgroup, service, threads, processes: 1, held_ns }),
            held_ns,
            lost_ns: delay_of(top),
            certain: false,
            remedy: Some("Run again with --why.".into()),
            ..self.plain(FindingKind::Cpu, &text, evidence).with_severity(Severity::Bottleneck)
        })
    }

    fn bound_by_cpu(&self) -> Option<Finding> {
        let (summary, observed, filter) = (self.summary, self.observed(), &self.run.filter);
        let running = |row: &ThreadRow| row.activity.sched.map_or(0, |sched| sched.cpu_ns);
        let threads = summary.threads.iter().filter(|row| row.who.tid.is_some());
        let mut evidence = match threads.max_by_key(|row| running(row)) {
            Some(row) if share(running(row), observed) >= 1.0 - NOTABLE => format!(
                "The thread {} ran for {:.0}% of the time.",
                task(row.who.comm.as_deref().unwrap_or_default(), row.who.tid),
                percent(running(row), observed)?,
            ),
            _ if filter.selects_threads() || filter.selects_requests() => return None,
            _ => {
                let busy = summary
                    .cpu_busy_percent()
                    .filter(|&busy| busy >= 100.0 * (1.0 - 2.0 * SLIGHT))?;
                format!("The CPUs were busy {busy:.0}% of the time.")
            }
        };
        let certain = self.run.features.follows_switches();
        if !certain {
            evidence += " Undetermined: whether that kept anyone waiting. --why would settle it.";
        }
        let finding = self.plain(FindingKind::Cpu, "Bound by CPU.", evidence);
        Some(Finding { certain, ..finding.with_severity(Severity::Bottleneck) })
    }

    /// The server whose clients were most often kept waiting, if any were.
    fn late_replies(&self) -> Option<String> {
        let late = |row: &&ProcessRow| {
            row.replies.as_ref().map_or(0, |replies| replies.slow + replies.overdue)
        };
        let top = self.programs().max_by_key(late).filter(|top| late(top) > 0)?;
        Some(format!(
            "But {} kept {} of its requests waiting for {} or more.",
            top.name(),
            late(&top),
            duration(self.run.slow),
        ))
    }

    fn all_clear(&self, is_first: bool, forgotten: Nanos, measure: &Measure) -> Finding {
        let (summary, run, observed) = (self.summary, self.run, duration(self.observed()));
        let top = self.programs().max_by_key(|row| row.activity.io_wait_ns);
        let mut evidence = match top.filter(|top| top.activity.io_wait_ns > 0) {
            Some(top) => format!(
                "The most that a process waited for I/O in {observed} was {} ({}).",
                duration(top.activity.io_wait_ns),
                top.name(),
            ),
            None => format!("No program waited for I/O in {observed}."),
        };
        let replies = self.programs().filter_map(|row| row.replies.as_ref()?.latency_ns.as_ref());
        let (count, longest) = replies
            .fold((0, 0), |(count, most), latency| (count + latency.count, latency.max.max(most)));
        if count > 0 {
            evidence += &format!(" The longest of {count} replies took {}.", duration(longest));
        }
        let parked = self.programs().filter_map(|row| Some(row.replies.as_ref()?.parked));
        if let parked @ 1.. = parked.sum::<u64>() {
            evidence += &format!(" Servers put off {parked} more, as for a long poll or a timer.");
        }
        let hidden =
            Cause::ALL.iter().any(|&cause| cause != Cause::Peer && run.missing.hides(cause));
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
        } else if count == 0 || run.filter.selects_threads() {
            unjudged_sleeps(measure)
        } else {
            None
        };
        let text =
            if doubt.is_none() && is_first { "Nobody was kept waiting." } else { "Not I/O-bound." };
        let followed = if run.features.why { "a CPU, a quota, another thread, " } else { "" };
        if self.loss().is_none() && !hidden {
            evidence += &format!(
                " No incident came from {followed}a disk, memory, a lock or an I/O limit."
            );
        }
        evidence.extend(doubt.iter().map(|doubt| format!(" {doubt}")));
        Finding { certain: doubt.is_none(), ..self.plain(FindingKind::NotIoBound, text, evidence) }
    }
}

/// A sentence on the long sleeps of programs that sent no replies. Such a program may get requests
/// in ways that iowatch does not see.
fn unjudged_sleeps(measure: &Measure) -> Option<String> {
    let sleeps = measure.threads.long_sleeps((measure.run.from, measure.now), measure.run.slow);
    let listed = sleeps.iter().take(MAX_SLEEPS_LISTED).map(|(ns, thread, call)| {
        format!("{} for {} in {call}", task(&thread.comm, thread.tid), duration(*ns))
    });
    let list = Some(Vec::from_iter(listed).join("; ")).filter(|list| !list.is_empty())?;
    Some(format!(
        "Undetermined: whether these sleeps were idle, since their programs sent no replies: {list}. \
         /proc/PID/stack and the program's own log would settle it."
    ))
}
