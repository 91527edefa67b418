//! The whole machine: idle CPUs, threads in I/O wait, and the integral of the lesser of the two.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::future_samples::FutureSamples;
use super::gauge::Gauge;
use super::interval_and_total::{IntervalAndTotal, Span};
use crate::model::{CpuState, INSTANT, InstantBitmap, Nanos, Snapshot, percent};
use crate::track::CpuTracker;

/// One thread or CPU, in the fixed-point unit that is used for summed ones.
const ONE: u64 = 1 << 20;

#[inline]
fn scaled(time: Nanos, by: u64) -> Nanos {
    (u128::from(time) * u128::from(by) / u128::from(ONE)) as Nanos
}

#[derive(Default)]
pub struct System {
    cpus: CpuTracker,
    waiting: u64,
    /// The sums that are under way, each with its end and the mean number of idle CPUs that it
    /// adds. `summed_idle` is the total of those numbers.
    sums: BinaryHeap<Reverse<(Nanos, u64)>>,
    summed_idle: u64,
    /// What the sums add at each sampling instant: to the threads in I/O wait, and to the idle
    /// CPUs.
    samples: FutureSamples<[u64; 2]>,
    since: Nanos,
    times: IntervalAndTotal<CpuTimes>,
    /// The current interval has already been added to the total.
    total_has_interval: bool,
    pub runnable: Gauge,
}

#[derive(Default)]
struct CpuTimes {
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
        while let Some(&Reverse((until, idle))) =
            self.sums.peek().filter(|&&Reverse((end, _))| end <= now)
        {
            self.count_to(until);
            self.summed_idle -= idle;
            self.sums.pop();
        }
        self.count_to(now);
    }

    #[inline]
    fn count_to(&mut self, now: Nanos) {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        let (times, idle, busy) = (&mut self.times.interval, self.cpus.idle(), self.cpus.busy());
        if self.sums.is_empty() {
            times.io_wait += elapsed * self.waiting.min(idle);
        }
        while let Some([waiting, idling]) = self.samples.take(now) {
            let both = (self.waiting * ONE + waiting).min(idle * ONE + idling);
            times.io_wait += scaled(INSTANT, both);
        }
        let idled = scaled(elapsed, self.summed_idle.min(busy * ONE));
        times.idle += elapsed * idle + idled;
        times.busy += elapsed * busy - idled;
        times.gap += if self.cpus.in_gap() { elapsed } else { 0 };
    }

    /// A summed thread waits at these instants of the `length` that begins now. `share` of its
    /// waiting is I/O wait.
    pub fn summed_waits(&mut self, now: Nanos, length: Nanos, instants: InstantBitmap, share: f64) {
        self.advance(now);
        self.sums.push(Reverse((now + length, 0)));
        self.samples.mark(now, length, instants, |sample| sample[0] += (share * ONE as f64) as u64);
    }

    /// A summed CPU counts as busy for the `length` that begins now, less its `idle` time.
    pub fn summed_cpu(
        &mut self,
        now: Nanos,
        cpu: u32,
        length: Nanos,
        idle: Nanos,
        instants: InstantBitmap,
    ) {
        self.set_cpu(now, cpu, CpuState::Busy);
        let mean = (idle * ONE).checked_div(length).unwrap_or(0);
        self.summed_idle += mean;
        self.sums.push(Reverse((now + length, mean)));
        self.samples.mark(now, length, instants, |sample| sample[1] += ONE);
    }

    pub fn set_cpu(&mut self, now: Nanos, cpu: u32, state: CpuState) {
        self.advance(now);
        self.cpus.set(now, cpu, state);
    }

    /// Moves a CPU's latest busy time to the unseen time, back to at most the start of the
    /// interval, `began`.
    pub fn unseen(&mut self, now: Nanos, cpu: u32, began: Nanos) {
        self.advance(now);
        if let Some(since) = self.cpus.busy_since(cpu) {
            let stretch = (now - since.max(began)).min(self.times.interval.busy);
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
        (self.sums, self.summed_idle, self.samples) = Default::default();
    }

    #[inline]
    pub fn in_gap(&self) -> bool {
        self.cpus.in_gap()
    }

    pub fn gap_so_far(&self) -> Nanos {
        self.times.total.gap + if self.total_has_interval { 0 } else { self.times.interval.gap }
    }

    /// `cpus` is the number of CPUs, for a run that does not follow their states.
    pub fn kernel_io_wait(&mut self, io_wait: Nanos, span: Nanos, cpus: Option<u64>) {
        let times = &mut self.times.interval;
        if let cpus @ 1.. = cpus.unwrap_or(self.cpus.idle() + self.cpus.busy()) {
            times.kernel_io_wait = times.kernel_io_wait.saturating_add(io_wait);
            times.kernel_total = times.kernel_total.saturating_add(span.saturating_mul(cpus));
        }
    }

    pub fn end_interval(&mut self, now: Nanos) {
        self.advance(now);
        self.runnable.end_interval(now);
        self.total_has_interval = true;
        let IntervalAndTotal { interval, total } = &mut self.times;
        // A sampled figure can exceed the idle time that it is part of.
        interval.io_wait = interval.io_wait.min(interval.idle);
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
        self.total_has_interval = false;
        self.runnable.clear(span);
    }

    pub fn fill(&self, span: Span, sched: bool, snapshot: &mut Snapshot) {
        let times = self.times.get(span);
        snapshot.gap_ns = times.gap;
        snapshot.io_wait_ns = times.io_wait;
        snapshot.cpu_total_ns = times.idle + times.busy;
        snapshot.cpu_busy_ns = times.busy;
        snapshot.cpu_unseen_ns = times.unseen;
        // The kernel counts in ticks of 10 ms, so over a short span its iowait can exceed the span.
        snapshot.kernel_io_wait_percent =
            percent(times.kernel_io_wait.min(times.kernel_total), times.kernel_total);
        if sched {
            snapshot.runnable =
                self.runnable.level(span, snapshot.duration_ns.saturating_sub(times.gap));
        }
    }
}
