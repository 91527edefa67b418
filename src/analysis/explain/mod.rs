//! Why it happened: stalls and their chains, the culprits and stacks of slow calls, findings, and
//! the difference of two runs.

mod calm;
mod cases;
mod chains;
mod culprits;
pub mod diff;
mod findings;
mod interference;
mod remedies;
mod roots;
mod slow_requests;
mod stalls;
mod tally;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::cases::Cases;
use self::chains::Trail;
use super::measure::course::Episode;
use super::measure::thread::Account;
use super::measure::{Measure, Slow};
use crate::model::{
    Call, Cause, Finding, FindingKind, Name, Nanos, Report, SECOND, SlowCall, Snapshot, Stack,
    StackId, Stall, ThreadId,
};

/// Slow calls that may wait for their stacks at once. Past this the oldest goes without.
const AWAITING_LIMIT: usize = 4096;
/// A stall waits this long for the call that it is in to return.
const PARKING: Nanos = SECOND;
/// How often a run looks for new findings, and how many it remembers having told.
const ROUND: Nanos = 2 * SECOND;
const TOLD_LIMIT: usize = 4096;
/// A finding is current for this long after its last wait. That is worked out at most so often.
const CURRENT: Nanos = 5 * SECOND;
const FRESH: Nanos = SECOND / 5;

/// A slow call, and the stalls in it.
type Incident = (Box<SlowCall>, Vec<Stall>);

#[derive(Default)]
pub struct Explain {
    cases: Cases,
    /// The findings that have been told, by their kind and their names, and when to look for more.
    told: BTreeSet<(FindingKind, [Option<Name>; 4])>,
    next_round: Nanos,
    /// The findings that are current, and when they were found.
    current: Option<(Nanos, Vec<Finding>)>,
    pub blame: interference::Blame,
    /// Stalls in calls that have not returned, by the thread and the call's start.
    parked: BTreeMap<(ThreadId, Nanos), Vec<Stall>>,
    awaiting: BTreeMap<StackId, Incident>,
}

impl Explain {
    /// Takes the episodes that have ended or have been found to last, and the failed requests.
    #[inline(never)]
    pub fn episodes(&mut self, measure: &mut Measure) {
        for failure in std::mem::take(&mut measure.failures) {
            roots::enter_failure(&mut self.cases, failure, measure);
        }
        let (mut ended, counting) =
            (std::mem::take(&mut measure.threads.book.ended), measure.counting);
        for episode in ended.drain(..).filter(|_| counting) {
            let Some(step) = stalls::first_step(&episode) else { continue };
            let is_selected = measure.threads.get(Some(step.thread)).is_some_and(|it| it.selected);
            let followed = follow(&episode, measure);
            if is_selected && !episode.ongoing {
                let share =
                    followed.as_ref().map_or(stalls::own_share(&episode), |(.., share)| *share);
                self.blame.add(&step, (episode.weight.ns as f64 * share) as Nanos, measure);
            }
            let Some((trail, victim, selected)) = followed else { continue };
            let wait = roots::Wait { episode: &episode, trail: &trail, victim, selected, measure };
            let device = if episode.ongoing { None } else { wait.enter(&mut self.cases) };
            let stalled = episode.causes.stalled() + stalls::stalled_earlier(&episode);
            let is_stall = is_selected
                && !(episode.is_interrupted || stalls::may_be_long_poll(&step))
                && stalled as f64 * selected >= measure.run.slow as f64;
            let stall = is_stall.then(|| stalls::of(&episode, &trail, victim, measure));
            if let Some(device) = device.filter(|_| is_selected) {
                measure.devices.update(device, |device| device.touched = true);
            }
            let Some(stall) = stall else { continue };
            match episode.call.filter(|_| !episode.ongoing) {
                Some(call) => self.parked.entry((episode.thread, call)).or_default().push(*stall),
                None => measure.reports.push(Report::Stall(stall)),
            }
        }
        measure.threads.book.ended = ended;
    }

    /// Reports a call that was slow, unless it must wait for its stack, and the stalls in it.
    pub fn call(&mut self, call: &Call, measure: &mut Measure) {
        let stalls = self.parked.remove(&(call.thread, measure.now.saturating_sub(call.latency)));
        let stalls = stalls.unwrap_or_default();
        let Some(Slow { mut marker, device }) = measure.call(call) else {
            return measure.reports.extend(stalls.into_iter().map(|it| Report::Stall(it.into())));
        };
        let during =
            (marker.began.max(0) as Nanos, marker.latency_ns.saturating_add_signed(marker.began));
        let question =
            device.zip(measure.threads.get(Some(call.thread))).map(|(device, waiter)| {
                culprits::Question {
                    device,
                    during,
                    waiter,
                    file: call.file,
                    call: Some(call.kind),
                    in_journal: marker.causes_ns.worst() == Some(Cause::Journal),
                }
            });
        if let Some(served) = question.map(|it| culprits::on_disk(&it, measure)) {
            (marker.served_bytes, marker.own_bytes) = (served.bytes, served.own_bytes);
            (marker.served_ns, marker.culprits_partial) = (served.ns, served.partial);
            // A call that never waited for I/O was not held up by anyone's.
            marker.culprits = if marker.waits_ns.io() > 0 { served.culprits() } else { Vec::new() };
        }
        marker.chain = stalls.iter().max_by_key(|it| it.latency_ns).map(|it| it.chain.clone());
        let Some(id) = call.stack else { return report((marker, stalls), &mut measure.reports) };
        let mut ready = self.awaiting.insert(id, (marker, stalls));
        if self.awaiting.len() > AWAITING_LIMIT {
            ready = self.awaiting.pop_first().map(|(_, incident)| incident);
        }
        ready.into_iter().for_each(|incident| report(incident, &mut measure.reports));
    }

    pub fn stack(&mut self, id: StackId, stack: &Arc<Stack>, reports: &mut Vec<Report>) {
        let Some((mut call, mut stalls)) = self.awaiting.remove(&id) else { return };
        call.stack = Some(stack.clone());
        // The kernel's half is that of the longest sleep.
        let longest = stalls.iter().map(|stall| stall.latency_ns).max();
        for stall in &mut stalls {
            stall.stack = Some(match Some(stall.latency_ns) == longest {
                true => stack.clone(),
                false => Arc::new(Stack { kernel: Vec::new(), ..Stack::clone(stack) }),
            });
        }
        report((call, stalls), reports);
    }

    /// Reports the stalls whose calls have gone on for long since.
    pub fn release_stalls(&mut self, now: Nanos, reports: &mut Vec<Report>) {
        let is_late = |first: &Stall| {
            now - (first.began + first.latency_ns + first.gap_ns.unwrap_or(0)) >= PARKING
        };
        let late = self.parked.extract_if(.., |_, stalls| stalls.first().is_none_or(is_late));
        reports.extend(late.flat_map(|(_, stalls)| stalls).map(|it| Report::Stall(it.into())));
    }

    /// At the end: the stalls whose calls never returned, and the calls whose stacks never came.
    pub fn release_all(&mut self, reports: &mut Vec<Report>) {
        std::mem::take(&mut self.awaiting).into_values().for_each(|it| report(it, reports));
        self.release_stalls(Nanos::MAX, reports);
    }

    /// Now and then, reports the stalls' findings that are new.
    pub fn tell_findings(&mut self, measure: &mut Measure) {
        let (now, from) = (measure.now, measure.run.from);
        if !measure.counting || now < self.next_round.max(from + ROUND) {
            return;
        }
        self.next_round = now + ROUND;
        let unfinished = unfinished(SECOND, measure);
        let cases =
            self.cases.iter().chain(unfinished.iter()).filter(|(key, _)| !key.source.steady);
        let found = findings::find(cases, now - from, false, measure);
        if self.told.len() > TOLD_LIMIT {
            self.told.clear();
        }
        for finding in found.into_iter().filter(|it| !it.steady) {
            let (victim, culprit) =
                (finding.victim.as_ref(), finding.culprit.clone().unwrap_or_default());
            let victim = victim.map(|it| it.comm.clone());
            let names = [victim, culprit.comm, culprit.mount.or(culprit.device), culprit.cgroup];
            if self.told.insert((finding.kind, names)) {
                measure.reports.push(Report::Finding(Box::new(finding)));
            }
        }
    }

    /// The findings whose waits go on or have just ended, with their figures for the run so far.
    pub fn current(&mut self, interval: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let (now, from) = (measure.now, measure.run.from);
        if let Some((_, found)) = self.current.as_ref().filter(|it| now < it.0 + FRESH) {
            return found.clone();
        }
        let unfinished = unfinished(measure.run.slow, measure);
        let totals = calm::Totals { summary: interval, run: &measure.run };
        let since = now.saturating_sub(CURRENT).min(interval.offset_ns);
        let cases = self.cases.iter().chain(unfinished.iter()).filter(|it| it.1.to >= since);
        let mut found = findings::find(cases, now - from, totals.is_io_bound(), measure);
        totals.complete(&mut found, self.cases.forgotten);
        self.current.insert((now, found)).1.clone()
    }

    pub fn findings(&self, summary: &Snapshot, measure: &mut Measure) -> Vec<Finding> {
        let unfinished = unfinished(0, measure);
        let totals = calm::Totals { summary, run: &measure.run };
        let cases = self.cases.iter().chain(unfinished.iter());
        let mut found = findings::find(cases, totals.observed(), totals.is_io_bound(), measure);
        totals.complete(&mut found, self.cases.forgotten);
        found
    }
}

/// An episode's chain, its thread and the share of it that is selected, unless it is of no concern.
fn follow<'a>(episode: &Episode, measure: &'a Measure) -> Option<(Trail, &'a Account, f64)> {
    let state = measure.threads.get(Some(episode.thread))?;
    let step = stalls::first_step(episode).filter(|_| !stalls::is_bystander(state, measure))?;
    let trail = Trail::new(step, measure);
    let selected = stalls::selected_share(episode, &trail, measure);
    (selected > 0.0).then_some((trail, state, selected))
}

/// The cases of the waits that have lasted for `limit`, and go on. Their ends may tell more, so they
/// are not kept.
fn unfinished(limit: Nanos, measure: &mut Measure) -> Cases {
    let mut cases = Cases::default();
    for episode in &measure.threads.unfinished(measure.now, limit) {
        if let Some((trail, victim, selected)) = follow(episode, measure) {
            roots::Wait { episode, trail: &trail, victim, selected, measure }.enter(&mut cases);
        }
    }
    cases
}

fn report((call, stalls): Incident, reports: &mut Vec<Report>) {
    let told = |stall| Report::Stall(Box::new(Stall { in_slow_call: true, ..stall }));
    reports.extend(stalls.into_iter().map(told).chain([Report::SlowCall(call)]));
}
