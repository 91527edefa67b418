//! Why it happened: stalls and their chains, the culprits and stacks of slow calls, findings, and
//! the difference of two runs.

mod chains;
mod culprits;
mod device_stacks;
mod device_view;
pub mod diff;
mod disk_causes;
mod findings;
mod impacts;
mod incident_reporter;
mod keyed_totals;
mod latency_baseline;
mod merge_roots;
mod no_incident;
mod problems;
mod recent_waits;
mod remedies;
mod request_rates;
mod roots;
mod rules;
mod server_delays;
mod slow_requests;
mod stalls;
#[cfg(test)]
mod tests;
mod time_set;
mod verdict;
mod wait_parts;
mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::measure::{Measure, PendingSlowCall};
use crate::model::{Call, Cause, Nanos, Report, SECOND, SlowCall, Stack, StackId, Stall, ThreadId};

/// How many slow calls may wait for their stacks at once. Past this, the oldest is reported without
/// its stack.
const AWAITING_LIMIT: usize = 4096;
/// A stall's report is held this long for the call that it is in to return.
const CALL_GRACE: Nanos = SECOND;

/// A slow call, and the stalls in it.
type Marker = (Box<SlowCall>, Vec<Stall>);

#[derive(Default)]
pub struct Explain {
    pub verdict: verdict::VerdictBuilder,
    /// Stalls in calls that have not returned, by the thread and the call's start.
    parked: BTreeMap<(ThreadId, Nanos), Vec<Stall>>,
    awaiting: BTreeMap<StackId, Marker>,
}

impl Explain {
    /// Takes the episodes that have ended or have been found to be long, the late replies and the
    /// failed requests.
    #[inline(never)]
    pub fn episodes(&mut self, measure: &mut Measure) {
        let verdict = &mut self.verdict;
        for failure in std::mem::take(&mut measure.failures) {
            roots::enter_failure(&mut verdict.waits, failure, measure);
        }
        for reply in std::mem::take(&mut measure.late_replies) {
            verdict.replied_late(&reply, measure);
        }
        let (mut ended, counting) =
            (std::mem::take(&mut measure.threads.shared.ended), measure.counting);
        for episode in ended.drain(..).filter(|_| counting) {
            let Some(wait) = stalls::follow(&episode, measure) else { continue };
            let device = if episode.ongoing { None } else { verdict.enter(&wait, measure) };
            let stall = stalls::is_stall(&wait, measure)
                .then(|| stalls::of(&wait, &mut verdict.comparisons, measure));
            if let Some(device) = device.filter(|_| wait.victim.selected) {
                measure.devices.update(device, |device| device.touched = true);
            }
            let Some(stall) = stall else { continue };
            match episode.call.filter(|_| !episode.ongoing) {
                Some(call) => self.parked.entry((episode.thread, call)).or_default().push(*stall),
                None => measure.reports.push(Report::Stall(stall)),
            }
        }
        measure.threads.shared.ended = ended;
    }

    /// Reports the stalls in a call that has returned, and the call if it was slow. A slow call
    /// that has a stack is held until the stack comes.
    pub fn call(&mut self, call: &Call, measure: &mut Measure) {
        let stalls = self.parked.remove(&(call.thread, measure.now.saturating_sub(call.latency)));
        let stalls = stalls.unwrap_or_default();
        let Some(PendingSlowCall { mut marker, device }) = measure.call(call) else {
            return measure
                .reports
                .extend(stalls.into_iter().map(|stall| Report::Stall(stall.into())));
        };
        let during =
            (marker.began.max(0) as Nanos, marker.latency_ns.saturating_add_signed(marker.began));
        let waiter = measure.threads.get(Some(call.thread));
        let synced = waiter
            .filter(|_| call.kind.awaits_writeback())
            .zip(marker.causes_ns.worst())
            .and_then(|(waiter, cause)| chains::step_of(waiter, during, cause))
            .and_then(|step| match step.stretch.cause.is_on_device() {
                true => chains::disk_of_filesystem_sync(&step.stretch, measure),
                false => chains::synced_device(&step, measure),
            });
        let device = synced.or(device);
        marker.device = measure.devices.name(device);
        let disk_wait = device.zip(waiter).map(|(device, waiter)| culprits::DiskWait {
            device,
            during,
            waiter,
            file: call.file,
            call: Some(call.kind),
            cause: marker.causes_ns.worst().unwrap_or(Cause::Disk),
        });
        if let Some(served) =
            disk_wait.map(|wait| culprits::on_disk(&wait, &mut self.verdict.comparisons, measure))
        {
            (marker.served_bytes, marker.own_bytes) = (served.bytes, served.own_bytes);
            (marker.served_ns, marker.culprits_partial) = (served.ns, served.partial);
            // A call that never waited for I/O was not held up by anyone's.
            let has_waited = marker.waits_ns.io() > 0 || synced.is_some();
            marker.culprits = if has_waited { served.culprits } else { Vec::new() };
        }
        marker.chain =
            stalls.iter().max_by_key(|stall| stall.latency_ns).map(|stall| stall.chain.clone());
        let Some(id) = call.stack else { return report((marker, stalls), &mut measure.reports) };
        let mut ready = self.awaiting.insert(id, (marker, stalls));
        if self.awaiting.len() > AWAITING_LIMIT {
            ready = self.awaiting.pop_first().map(|(_, marker)| marker);
        }
        ready.into_iter().for_each(|marker| report(marker, &mut measure.reports));
    }

    pub fn stack(&mut self, id: StackId, stack: &Arc<Stack>, reports: &mut Vec<Report>) {
        let Some((mut call, mut stalls)) = self.awaiting.remove(&id) else { return };
        call.stack = Some(stack.clone());
        // The kernel stack is that of the call's longest sleep, so the other stalls get only the
        // user stack.
        let longest = stalls.iter().map(|stall| stall.latency_ns).max();
        for stall in &mut stalls {
            stall.stack = Some(match Some(stall.latency_ns) == longest {
                true => stack.clone(),
                false => Arc::new(Stack { kernel: Vec::new(), ..Stack::clone(stack) }),
            });
        }
        report((call, stalls), reports);
    }

    /// Reports the stalls that ended `CALL_GRACE` ago, and whose calls have still not returned.
    pub fn release_stalls(&mut self, now: Nanos, reports: &mut Vec<Report>) {
        let is_late = |first: &Stall| {
            now - (first.began + first.latency_ns + first.gap_ns.unwrap_or(0)) >= CALL_GRACE
        };
        let late = self.parked.extract_if(.., |_, stalls| stalls.first().is_none_or(is_late));
        reports
            .extend(late.flat_map(|(_, stalls)| stalls).map(|stall| Report::Stall(stall.into())));
    }

    /// At the end of the run, reports the stalls whose calls never returned, and the calls whose
    /// stacks never came.
    pub fn release_all(&mut self, reports: &mut Vec<Report>) {
        std::mem::take(&mut self.awaiting).into_values().for_each(|marker| report(marker, reports));
        self.release_stalls(Nanos::MAX, reports);
    }
}

fn report((call, stalls): Marker, reports: &mut Vec<Report>) {
    let in_call = |stall| Report::Stall(Box::new(Stall { in_slow_call: true, ..stall }));
    reports.extend(stalls.into_iter().map(in_call).chain([Report::SlowCall(call)]));
}
