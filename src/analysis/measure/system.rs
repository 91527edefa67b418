//! The machine as a whole: idle CPUs, threads in I/O wait, and the integral of the lesser of the two.

use super::gauge::Gauge;
use super::spans::{Span, Spans};
use crate::model::{CpuState, Nanos, Snapshot, percent};
use crate::track::Cpus;

#[derive(Default)]
pub struct System {
    cpus: Cpus,
    waiting: u64,
    since: Nanos,
    times: Spans<Times>,
    /// The total has the interval in it.
    is_settled: bool,
    pub runnable: Gauge,
}

#[derive(Default)]
struct Times {
    io_wait: Nanos,
    idle: Nanos,
    busy: Nanos,
    unseen: Nanos,
    gap: Nanos,
    kernel_io_wait: Nanos,
    /// The time of all CPUs that `kernel_io_wait` is a part of.
    kernel_total: Nanos,
}

impl System {
    #[inline]
    fn advance(&mut self, now: Nanos) {
        let elapsed = now - self.since;
        self.since = now;
        let times = &mut self.times.interval;
        times.io_wait += elapsed * self.waiting.min(self.cpus.idle());
        times.idle += elapsed * self.cpus.idle();
        times.busy += elapsed * self.cpus.busy();
        times.gap += if self.cpus.in_gap() { elapsed } else { 0 };
    }

    pub fn set_cpu(&mut self, now: Nanos, cpu: u32, state: CpuState) {
        self.advance(now);
        self.cpus.set(now, cpu, state);
    }

    /// Takes back a CPU's latest busy time, as far as the start of the interval, which `began` then.
    pub fn unseen(&mut self, now: Nanos, cpu: u32, began: Nanos) {
        self.advance(now);
        if let Some(since) = self.cpus.busy_since(cpu) {
            let stretch = now - since.max(began);
            self.cpus.set(now, cpu, CpuState::Busy);
            self.times.interval.busy -= stretch;
            self.times.interval.unseen += stretch;
        }
    }

    /// Changes the number of threads in I/O wait.
    #[inline]
    pub fn add_waiting(&mut self, now: Nanos, change: i64) {
        self.advance(now);
        self.waiting = self.waiting.saturating_add_signed(change);
    }

    pub fn set_gap(&mut self, now: Nanos, in_gap: bool) {
        self.advance(now);
        self.cpus.set_gap(in_gap);
    }

    #[inline]
    pub fn in_gap(&self) -> bool {
        self.cpus.in_gap()
    }

    pub fn gap_so_far(&self) -> Nanos {
        self.times.total.gap + if self.is_settled { 0 } else { self.times.interval.gap }
    }

    /// `cpus` is given where they are not followed.
    pub fn kernel_io_wait(&mut self, io_wait: Nanos, span: Nanos, cpus: Option<u64>) {
        let times = &mut self.times.interval;
        if let cpus @ 1.. = cpus.unwrap_or(self.cpus.idle() + self.cpus.busy()) {
            times.kernel_io_wait = times.kernel_io_wait.saturating_add(io_wait);
            times.kernel_total = times.kernel_total.saturating_add(span.saturating_mul(cpus));
        }
    }

    pub fn settle(&mut self, now: Nanos) {
        self.advance(now);
        self.runnable.settle(now);
        self.is_settled = true;
        let Spans { interval, total } = &mut self.times;
        total.io_wait += interval.io_wait;
        total.idle += interval.idle;
        total.busy += interval.busy;
        total.unseen += interval.unseen;
        total.gap += interval.gap;
        total.kernel_io_wait = total.kernel_io_wait.saturating_add(interval.kernel_io_wait);
        total.kernel_total = total.kernel_total.saturating_add(interval.kernel_total);
    }

    pub fn clear(&mut self, span: Span) {
        self.times.clear(span);
        self.is_settled = false;
        self.runnable.clear(span);
    }

    pub fn fill(&self, span: Span, sched: bool, snapshot: &mut Snapshot) {
        let times = self.times.get(span);
        snapshot.gap_ns = times.gap;
        snapshot.io_wait_ns = times.io_wait;
        snapshot.cpu_total_ns = times.idle + times.busy;
        snapshot.cpu_busy_ns = times.busy;
        snapshot.cpu_unseen_ns = times.unseen;
        // The kernel counts in ticks of 10 ms, so over a short span it can pass the whole.
        snapshot.kernel_io_wait_percent =
            percent(times.kernel_io_wait.min(times.kernel_total), times.kernel_total);
        if sched {
            snapshot.runnable =
                self.runnable.level(span, snapshot.duration_ns.saturating_sub(times.gap));
        }
    }
}
