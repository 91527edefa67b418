//! Counts the time of a thread that the kernel has summed, and adds it to the thread's history.
//!
//! Sums have no files, wakers or devices. Those come from the thread's latest traced waits, which
//! also show how much of its plain sleep is a wait for another thread.

use super::Measure;
use super::cpu_history::CpuSlice;
use super::cross_thread::CrossThreadState;
use super::sampler::Weight;
use super::thread_account::ThreadAccount;
use super::thread_history::{PackedId, Stretch, StretchFacts};
use super::windows::WINDOW;
use crate::model::{
    CallKind, Cause, Estimate, LONG_WAIT, Nanos, Reason, SummedThread, WaitSum, ratio,
};

/// A start and an end.
type TimeRange = (Nanos, Nanos);

impl Measure {
    #[inline(never)]
    pub(super) fn summed_thread(&mut self, sums: &SummedThread) {
        let (now, length, threads) = (self.now, sums.length(), &mut self.threads);
        let Some((state, before)) = threads.states.leave_to_sums(sums.thread) else { return };
        state.changed(now, before, &mut threads.processes, &mut self.system);
        state.abandon_episode(now, &threads.processes, &mut threads.shared);
        threads.shared.cpus.slice_ended(now, before.cpu, sums.thread);
        let during = CpuSlice { thread: sums.thread, from: now, to: now + length };
        threads.shared.cpus.add_summed_slices(sums.cpu, during, sums.running);
        state.add_sums((now, now + length), sums, &threads.shared);

        let is_selected = state.selected;
        let time = |counts: fn(Reason) -> bool| {
            sums.waits
                .iter()
                .filter(|wait| wait.reason.is_some_and(counts))
                .map(|wait| wait.time)
                .sum()
        };
        if let Some(share) = ratio(time(Reason::is_io), time(|_| true)).filter(|&share| share > 0.0)
        {
            self.system.summed_waits(now, length, sums.waiting, share);
            self.mark_estimated([Estimate::SystemIoWait, Estimate::SystemIoWaitTime]);
            if is_selected && self.run.filter.selects_requests() {
                self.mark_estimated([Estimate::SelectedWaits]);
            }
        }
        if is_selected {
            self.mark_estimated([Estimate::Causes]);
        }
    }
}

/// Whether it was a short plain sleep, whatever it has been judged to be.
fn is_short_sleep(stretch: &Stretch) -> bool {
    let is_plain = match stretch.cause {
        Cause::Idle | Cause::Thread | Cause::Backpressure | Cause::Peer => true,
        Cause::Lock => stretch.facts.call == Some(CallKind::Futex),
        _ => false,
    };
    is_plain && (stretch.is_many_short || stretch.ns < LONG_WAIT)
}

impl ThreadAccount {
    fn add_sums(&mut self, during: TimeRange, sums: &SummedThread, shared: &CrossThreadState) {
        let asleep = during.1 - during.0 - sums.running - sums.runnable;
        if let Some(sched) = self.sched() {
            sched.cpu_ns += sums.running;
            sched.runqueue_ns += sums.runnable;
            sched.sleep_ns += asleep;
        }
        // This must come before these sums are added to the history.
        let sleeps = self.divide_sleep(during.0, sums.asleep);
        let on_cpu =
            StretchFacts { place: PackedId::new(Some(sums.cpu)), ..StretchFacts::default() };
        let mut parts = vec![
            (Cause::Running, Weight { ns: sums.running, count: 0 }, StretchFacts::default()),
            (Cause::CpuQueue, Weight { ns: sums.runnable, count: sums.turns }, on_cpu),
        ];
        for &WaitSum { reason, cause, count, time } in &sums.waits {
            let like = self.timeline.history.after(0).find(|stretch| stretch.cause == cause);
            let on_disk = StretchFacts {
                place: PackedId::new(self.disk.map(|disk| disk.0)),
                ..StretchFacts::default()
            };
            let facts = like.map_or(on_disk, |like| like.facts);
            reason.inspect(|&reason| self.add_wait(reason, time, facts.awaited));
            parts.push((cause, Weight { ns: time, count }, facts));
        }
        for (cause, weight, facts) in parts.into_iter().chain(sleeps).filter(|part| part.1.ns > 0) {
            if cause != Cause::Idle {
                self.add_cause(cause, weight.ns, facts.awaited, true);
            }
            if cause.is_stall() {
                self.timeline.sampler.add_summed(during, cause, weight);
            }
            if shared.keeps_history {
                let ((from, to), ns) = (during, weight.ns);
                let stretch =
                    Stretch { from, to, ns, cause, facts, is_many_short: true, is_summed: true };
                self.timeline.history.push(stretch, 0);
            }
        }
        if asleep > 0 {
            (self.timeline.woke, self.timeline.ran) = (Some(during.1), Some(0));
        } else {
            self.timeline.ran = self.timeline.ran.map(|ran| ran + sums.running);
        }
    }

    /// Divides summed plain sleep among causes, in the proportions of the thread's short sleeps in
    /// the window before `now`.
    fn divide_sleep(&self, now: Nanos, asleep: Nanos) -> Vec<(Cause, Weight, StretchFacts)> {
        let recent = self.timeline.history.after(now.saturating_sub(WINDOW)).filter(is_short_sleep);
        let (summed, traced): (Vec<_>, Vec<_>) = recent.partition(|stretch| stretch.is_summed);
        let sample = if traced.is_empty() { summed } else { traced };
        let total = sample.iter().map(|stretch| stretch.ns).sum();
        let mut parts = Vec::<(Cause, Weight, StretchFacts)>::new();
        for Stretch { cause, ns, facts, .. } in sample {
            let share = ratio(ns, total).unwrap_or(0.0);
            let (ns, count) =
                ((asleep as f64 * share) as Nanos, ratio(asleep, total).unwrap_or(0.0) as u32);
            match parts.iter_mut().find(|part| part.0 == cause) {
                Some((_, sum, _)) => {
                    (sum.ns, sum.count) = (sum.ns + ns, sum.count.saturating_add(count))
                }
                None => parts.push((cause, Weight { ns, count }, facts)),
            }
        }
        if parts.is_empty() {
            parts.push((Cause::Idle, Weight { ns: asleep, count: 0 }, StretchFacts::default()));
        }
        parts
    }
}
