//! Keeps the verdict up to date. Recent waits are judged again and again, since what follows them
//! can show what is usual. After that they are finalized. The verdict does not depend on the
//! intervals.

use rustc_hash::FxHashSet;

use super::culprits::ComparisonCache;
use super::findings;
use super::impacts;
use super::incident_reporter::IncidentReporter;
use super::no_incident::SummaryFigures;
use super::problems::{Problem, Problems};
use super::recent_waits::RecentWaits;
use super::roots::{self, FollowedWait};
use super::rules::CLOSE_AFTER;
use super::stalls;
use crate::analysis::measure::windows::WINDOW;
use crate::analysis::measure::{LateReply, Measure};
use crate::model::{DeviceId, Finding, LONG_WAIT, Nanos, SECOND, Snapshot, ThreadId};

/// How often a run looks for incidents that have opened or closed.
const CHECK_PERIOD: Nanos = 2 * SECOND;
/// A wait is finalized when it is between one and two times this old.
const HINDSIGHT: Nanos = 10 * SECOND;
/// `top`'s findings are worked out at most this often.
const TOP_REFRESH: Nanos = SECOND / 5;
/// How many findings are listed. `MAX_REQUESTS` is how many late replies in one window, or
/// unanswered requests, are examined.
const MAX_FINDINGS: usize = 16;
const MAX_REQUESTS: usize = 256;

#[derive(Default)]
pub struct VerdictBuilder {
    pub waits: RecentWaits,
    pub reporter: IncidentReporter,
    pub comparisons: ComparisonCache,
    /// The problems that the waits up to `finalized_to` came to.
    finalized: Problems,
    finalized_to: Nanos,
    /// The waits that were still going on at `finalized_to`, by thread and start.
    carried: FxHashSet<(ThreadId, Nanos)>,
    /// The latest window that had late replies, and how many.
    late_replies: (Nanos, usize),
    next_check: Nanos,
    /// When the current findings were worked out, and those findings.
    current: Option<(Nanos, Vec<Finding>)>,
}

impl VerdictBuilder {
    /// The time from which a wait counts. What lies before has been counted already, or is before
    /// the start of the report.
    fn since(&self, wait: (ThreadId, Nanos), measure: &Measure) -> Nanos {
        measure.run.from.max(if self.carried.contains(&wait) { self.finalized_to } else { 0 })
    }

    /// Adds a wait to the recent ones. Returns the device that it waited for.
    pub fn enter(&mut self, wait: &FollowedWait, measure: &Measure) -> Option<DeviceId> {
        let since = self.since((wait.episode.thread, wait.episode.began), measure);
        let example = || stalls::of(wait, &mut self.comparisons, measure);
        wait.enter(&mut self.waits, since, example, measure)
    }

    pub fn replied_late(&mut self, reply: &LateReply, measure: &Measure) {
        let (window, (latest, count)) = (measure.now / WINDOW, self.late_replies);
        self.late_replies = (window, if window == latest { count + 1 } else { 1 });
        if self.late_replies.1 <= MAX_REQUESTS {
            self.enter_reply(reply, measure);
        }
    }

    fn enter_reply(&mut self, reply: &LateReply, measure: &Measure) {
        let since = self.since((reply.thread, reply.during.0), measure);
        roots::enter_reply(&mut self.waits, reply, since, measure);
    }

    /// Adds to `problems` the recent waits up to `until`, including those that are still going on.
    /// Returns the thread and start of each wait that is still going on.
    fn judge(
        &mut self,
        problems: &mut Problems,
        until: Nanos,
        whole: bool,
        measure: &mut Measure,
    ) -> FxHashSet<(ThreadId, Nanos)> {
        measure.list_open_requests();
        let (episodes, mut unfinished) = (
            measure.threads.unfinished(measure.now, if whole { 0 } else { LONG_WAIT }),
            FxHashSet::default(),
        );
        for wait in episodes.iter().filter_map(|episode| stalls::follow(episode, measure)) {
            self.enter(&wait, measure);
            unfinished.insert((wait.episode.thread, wait.episode.began));
        }
        for reply in measure.late_open_requests().iter().take(MAX_REQUESTS) {
            self.enter_reply(reply, measure);
            unfinished.insert((reply.thread, reply.during.0));
        }
        problems.add(impacts::judge(&self.waits, (self.finalized_to, until), whole, measure));
        self.waits.forget_unfinished();
        measure.devices.clear_open_requests();
        unfinished
    }

    /// The ranked problems that went on after `since`. Bottlenecks are included only with
    /// `figures`.
    fn problems(
        &mut self,
        since: Nanos,
        figures: Option<&SummaryFigures>,
        measure: &mut Measure,
    ) -> Vec<Problem> {
        let mut problems = self
            .finalized
            .since(since.min(self.finalized_to.saturating_sub(CLOSE_AFTER)), figures.is_some());
        self.judge(&mut problems, Nanos::MAX, figures.is_some(), measure);
        problems
            .since(since, true)
            .ranked(figures.is_some_and(SummaryFigures::is_io_bound), measure)
    }

    /// Reports incidents and finalizes old waits, when either is due. Call it as time passes.
    pub fn tick(&mut self, measure: &mut Measure) {
        let (now, from) = (measure.now, measure.run.from);
        if !measure.counting || now < self.next_check.max(from + CHECK_PERIOD) {
            return;
        }
        self.next_check = now + CHECK_PERIOD;
        self.report_incidents(false, measure);
        if now >= self.finalized_to.max(from) + 2 * HINDSIGHT {
            let (until, mut finalized) =
                ((now - HINDSIGHT) / WINDOW * WINDOW, std::mem::take(&mut self.finalized));
            self.carried = self.judge(&mut finalized, until, true, measure);
            finalized.prune(until, measure);
            (self.finalized, self.finalized_to) = (finalized, until);
            self.waits.forget_before(until);
            measure.coarsen_windows(until);
        }
    }

    /// Reports the incidents that have opened or closed.
    pub fn report_incidents(&mut self, end: bool, measure: &mut Measure) {
        let since = self.finalized_to.saturating_sub(CLOSE_AFTER);
        let mut problems = self.problems(since, None, measure);
        problems.retain(|problem| problem.is_incident);
        self.reporter.report_incidents(&problems, since, end, measure);
    }

    fn findings(
        &mut self,
        since: Nanos,
        snapshot: &Snapshot,
        end: bool,
        measure: &mut Measure,
    ) -> Vec<Finding> {
        let run = measure.run.clone();
        let figures = SummaryFigures { summary: snapshot, run: &run };
        let problems = self.problems(since, Some(&figures), measure);
        let worst = problems.iter().take(MAX_FINDINGS);
        let mut found = Vec::from_iter(
            worst.map(|problem| self.reporter.finding(problem, &problems, end, measure)),
        );
        for (finding, problem) in found.iter_mut().zip(&problems).filter(|_| end) {
            finding.for_other_victims = findings::for_other_victims(finding, problem, measure);
        }
        figures.complete(&mut found, &problems, self.finalized.forgotten, measure);
        found
    }

    /// The findings whose waits go on or have just ended, with their figures so far.
    pub fn current(&mut self, interval: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let now = measure.now;
        if let Some((_, found)) = self.current.as_ref().filter(|(at, _)| now < at + TOP_REFRESH) {
            return found.clone();
        }
        let found = self.findings(
            now.saturating_sub(CLOSE_AFTER).min(interval.offset_ns),
            interval,
            false,
            measure,
        );
        self.current.insert((now, found)).1.clone()
    }

    pub fn summary(&mut self, summary: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let mut found = self.findings(0, summary, true, measure);
        found
            .iter_mut()
            .filter(|finding| finding.id == 0)
            .for_each(|finding| finding.id = self.reporter.next_id());
        found
    }
}
