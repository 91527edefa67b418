//! Counts the time of a thread that the kernel has summed, and enters it in the thread's history.
//!
//! Sums have no files, wakers or devices. Those come from the thread's latest traced waits, which
//! also show how much of its plain sleep is a wait for another thread.

use super::Measure;
use super::book::{Book, Slice};
use super::history::{Facts, Packed, Stretch};
use super::sampler::Weight;
use super::thread::Account;
use super::windows::WINDOW;
use crate::model::{
    CallKind, Cause, Estimate, LONG_WAIT, Nanos, Reason, SummedThread, WaitSum, ratio,
};

/// From when to when.
type During = (Nanos, Nanos);

impl Measure {
    #[inline(never)]
    pub(super) fn summed_thread(&mut self, sums: &SummedThread) {
        let (now, length, threads) = (self.now, sums.length(), &mut self.threads);
        let Some((state, before)) = threads.states.leave_to_sums(sums.thread) else { return };
        state.changed(now, before, &mut threads.processes, &mut self.system);
        state.break_off(now, &threads.processes, &mut threads.book);
        threads.book.slice_ended(now, before.cpu, sums.thread);
        let during = Slice { thread: sums.thread, from: now, to: now + length };
        threads.book.add_summed_slices(sums.cpu, during, sums.running);
        state.add_sums((now, now + length), sums, &threads.book);

        let is_selected = state.selected;
        let time = |counts: fn(Reason) -> bool| {
            sums.waits.iter().filter(|it| it.reason.is_some_and(counts)).map(|it| it.time).sum()
        };
        if let Some(share) = ratio(time(Reason::is_io), time(|_| true)).filter(|&it| it > 0.0) {
            self.system.summed_waits(now, length, sums.waiting, share);
            self.estimate([Estimate::SystemIoWait, Estimate::SystemIoWaitTime]);
            if is_selected && self.run.filter.selects_requests() {
                self.estimate([Estimate::SelectedWaits]);
            }
        }
        if is_selected {
            self.estimate([Estimate::Causes]);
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
    is_plain && (stretch.is_scattered || stretch.ns < LONG_WAIT)
}

impl Account {
    fn add_sums(&mut self, during: During, sums: &SummedThread, book: &Book) {
        let asleep = during.1 - during.0 - sums.running - sums.runnable;
        if let Some(sched) = self.sched() {
            sched.cpu_ns += sums.running;
            sched.runqueue_ns += sums.runnable;
            sched.sleep_ns += asleep;
        }
        // Before the history has grown by these sums.
        let sleeps = self.divide_sleep(during.0, sums.asleep);
        let on_cpu = Facts { place: Packed::new(Some(sums.cpu)), ..Facts::default() };
        let mut parts = vec![
            (Cause::Running, Weight { ns: sums.running, count: 0 }, Facts::default()),
            (Cause::CpuQueue, Weight { ns: sums.runnable, count: sums.turns }, on_cpu),
        ];
        for &WaitSum { reason, cause, count, time } in &sums.waits {
            let like = self.course.history.after(0).find(|stretch| stretch.cause == cause);
            let on_disk =
                Facts { place: Packed::new(self.disk.map(|disk| disk.0)), ..Facts::default() };
            let facts = like.map_or(on_disk, |like| like.facts);
            reason.inspect(|&reason| self.add_wait(reason, time, facts.targets));
            parts.push((cause, Weight { ns: time, count }, facts));
        }
        for (cause, weight, facts) in parts.into_iter().chain(sleeps).filter(|part| part.1.ns > 0) {
            if cause != Cause::Idle {
                self.add_cause(cause, weight.ns, facts.targets, true);
            }
            if cause.is_stall() {
                self.course.sampler.add_summed(during, cause, weight);
            }
            if book.keeps_history {
                let ((from, to), ns) = (during, weight.ns);
                let stretch =
                    Stretch { from, to, ns, cause, facts, is_scattered: true, is_summed: true };
                self.course.history.push(stretch, 0);
            }
        }
        if asleep > 0 {
            (self.course.woke, self.course.ran) = (Some(during.1), Some(0));
        } else {
            self.course.ran = self.course.ran.map(|ran| ran + sums.running);
        }
    }

    /// Divides plain sleep among causes as its short sleeps in the window before `now` were.
    fn divide_sleep(&self, now: Nanos, asleep: Nanos) -> Vec<(Cause, Weight, Facts)> {
        let recent = self.course.history.after(now.saturating_sub(WINDOW)).filter(is_short_sleep);
        let (summed, traced): (Vec<_>, Vec<_>) = recent.partition(|it| it.is_summed);
        let sample = if traced.is_empty() { summed } else { traced };
        let total = sample.iter().map(|it| it.ns).sum();
        let mut parts = Vec::<(Cause, Weight, Facts)>::new();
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
            parts.push((Cause::Idle, Weight { ns: asleep, count: 0 }, Facts::default()));
        }
        parts
    }
}
