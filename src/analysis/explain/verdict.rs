//! Keeps the verdict up to date. Waits are judged again and again while they are recent, since what
//! follows them can show what is usual; then they are settled. No interval enters into it.

use rustc_hash::FxHashSet;

use super::cases;
use super::culprits::Judged;
use super::incidents::{Stories, Story};
use super::news::News;
use super::no_incident::Totals;
use super::roots::{self, Followed};
use super::rules::CLOSING;
use super::stalls;
use super::waits::Waits;
use crate::analysis::measure::windows::WINDOW;
use crate::analysis::measure::{LateReply, Measure};
use crate::model::{DeviceId, Finding, LONG_WAIT, Nanos, SECOND, Snapshot, ThreadId};

/// How often a run looks for incidents that have opened or closed.
const ROUND: Nanos = 2 * SECOND;
/// A wait is settled when it is between one and two times this old.
const HINDSIGHT: Nanos = 10 * SECOND;
/// `top`'s findings are worked out at most so often.
const FRESH: Nanos = SECOND / 5;
/// The findings that are given; and the late replies in a window, or the open requests, that are
/// looked into.
const MOST_FINDINGS: usize = 16;
const MOST_REQUESTS: usize = 256;

#[derive(Default)]
pub struct Verdict {
    pub waits: Waits,
    pub news: News,
    pub judged: Judged,
    /// What the waits came to, up to when.
    settled: Stories,
    settled_to: Nanos,
    /// The waits that went on then, by their threads and their starts.
    carried: FxHashSet<(ThreadId, Nanos)>,
    /// The latest window that had late replies, and how many.
    late_replies: (Nanos, usize),
    next_round: Nanos,
    /// The findings that are current, and when they were found.
    current: Option<(Nanos, Vec<Finding>)>,
}

impl Verdict {
    /// What lies before this time has been counted, or is not asked about.
    fn since(&self, wait: (ThreadId, Nanos), measure: &Measure) -> Nanos {
        measure.run.from.max(if self.carried.contains(&wait) { self.settled_to } else { 0 })
    }

    /// Returns the device that it waited for.
    pub fn enter(&mut self, wait: &Followed, measure: &Measure) -> Option<DeviceId> {
        let since = self.since((wait.episode.thread, wait.episode.began), measure);
        let example = || stalls::of(wait, &mut self.judged, measure);
        wait.enter(&mut self.waits, since, example, measure)
    }

    pub fn replied_late(&mut self, reply: &LateReply, measure: &Measure) {
        let (window, (latest, count)) = (measure.now / WINDOW, self.late_replies);
        self.late_replies = (window, if window == latest { count + 1 } else { 1 });
        if self.late_replies.1 <= MOST_REQUESTS {
            self.enter_reply(reply, measure);
        }
    }

    fn enter_reply(&mut self, reply: &LateReply, measure: &Measure) {
        let since = self.since((reply.thread, reply.during.0), measure);
        roots::enter_reply(&mut self.waits, reply, since, measure);
    }

    /// Adds to `stories` the recent waits up to `until`, those that go on too. Returns the latter.
    fn judge(
        &mut self,
        stories: &mut Stories,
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
        for reply in measure.late_open_requests().iter().take(MOST_REQUESTS) {
            self.enter_reply(reply, measure);
            unfinished.insert((reply.thread, reply.during.0));
        }
        stories.add(cases::judge(&self.waits, (self.settled_to, until), whole, measure));
        self.waits.forget_unfinished();
        measure.devices.clear_open_requests();
        unfinished
    }

    /// Those that went on after `since`. The bottlenecks need `totals`.
    fn stories(
        &mut self,
        since: Nanos,
        totals: Option<&Totals>,
        measure: &mut Measure,
    ) -> Vec<Story> {
        let mut stories = self
            .settled
            .since(since.min(self.settled_to.saturating_sub(CLOSING)), totals.is_some());
        self.judge(&mut stories, Nanos::MAX, totals.is_some(), measure);
        stories.since(since, true).ranked(totals.is_some_and(Totals::is_io_bound), measure)
    }

    /// Call it as time passes.
    pub fn tick(&mut self, measure: &mut Measure) {
        let (now, from) = (measure.now, measure.run.from);
        if !measure.counting || now < self.next_round.max(from + ROUND) {
            return;
        }
        self.next_round = now + ROUND;
        self.tell(false, measure);
        if now >= self.settled_to.max(from) + 2 * HINDSIGHT {
            let (until, mut settled) =
                ((now - HINDSIGHT) / WINDOW * WINDOW, std::mem::take(&mut self.settled));
            self.carried = self.judge(&mut settled, until, true, measure);
            settled.tidy(until, measure);
            (self.settled, self.settled_to) = (settled, until);
            self.waits.forget_before(until);
            measure.coarsen_windows(until);
        }
    }

    /// Tells of the incidents that have opened or closed.
    pub fn tell(&mut self, end: bool, measure: &mut Measure) {
        let since = self.settled_to.saturating_sub(CLOSING);
        let mut stories = self.stories(since, None, measure);
        stories.retain(|story| story.is_incident);
        self.news.tell(&stories, since, end, measure);
    }

    fn findings(
        &mut self,
        since: Nanos,
        snapshot: &Snapshot,
        end: bool,
        measure: &mut Measure,
    ) -> Vec<Finding> {
        let run = measure.run.clone();
        let totals = Totals { summary: snapshot, run: &run };
        let stories = self.stories(since, Some(&totals), measure);
        let told = stories.iter().take(MOST_FINDINGS);
        let mut found =
            Vec::from_iter(told.map(|it| self.news.finding(it, &stories, end, measure)));
        totals.complete(&mut found, &stories, self.settled.forgotten, measure);
        found
    }

    /// The findings whose waits go on or have just ended, with their figures so far.
    pub fn current(&mut self, interval: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let now = measure.now;
        if let Some((_, found)) = self.current.as_ref().filter(|(at, _)| now < at + FRESH) {
            return found.clone();
        }
        let found = self.findings(
            now.saturating_sub(CLOSING).min(interval.offset_ns),
            interval,
            false,
            measure,
        );
        self.current.insert((now, found)).1.clone()
    }

    pub fn summary(&mut self, summary: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let mut found = self.findings(0, summary, true, measure);
        found.iter_mut().filter(|it| it.id == 0).for_each(|it| it.id = self.news.next_id());
        found
    }
}
