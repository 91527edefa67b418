//! Which threads ran on each CPU lately, so that a wait for a CPU can name who had that CPU.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::windows::WINDOW;
use crate::model::{MAX_CPUS, Nanos, ThreadId, ratio};

/// How many slices are kept for each CPU.
const MAX_SLICES: usize = 1024;

pub struct CpuHistory {
    /// Traced slices are kept only in a run that follows chains.
    keeps_traced: bool,
    /// By CPU number.
    traced: Vec<VecDeque<CpuSlice>>,
    /// By CPU number: the threads whose time there was summed, each with how long it ran.
    summed: FxHashMap<u32, VecDeque<(CpuSlice, Nanos)>>,
}

/// A time in which one thread ran on a CPU. `to` is `Nanos::MAX` until the slice ends.
#[derive(Clone, Copy)]
pub struct CpuSlice {
    pub thread: ThreadId,
    pub from: Nanos,
    pub to: Nanos,
}

impl CpuHistory {
    pub fn new(keeps_traced: bool) -> Self {
        Self { keeps_traced, traced: Vec::new(), summed: FxHashMap::default() }
    }

    #[inline]
    pub fn slice_began(&mut self, now: Nanos, cpu: u32, thread: ThreadId) {
        if !self.keeps_traced || cpu >= MAX_CPUS {
            return;
        }
        if cpu as usize >= self.traced.len() {
            self.traced.resize_with(cpu as usize + 1, VecDeque::new);
        }
        self.lose_slice(cpu);
        let slices = &mut self.traced[cpu as usize];
        if slices.len() == MAX_SLICES {
            slices.pop_front();
        }
        slices.push_back(CpuSlice { thread, from: now, to: Nanos::MAX });
    }

    #[inline]
    pub fn slice_ended(&mut self, now: Nanos, cpu: Option<u32>, thread: ThreadId) {
        let slice = cpu.and_then(|cpu| self.traced.get_mut(cpu as usize)?.back_mut());
        if let Some(slice) = slice.filter(|slice| slice.thread == thread) {
            slice.to = slice.to.min(now);
        }
    }

    /// Drops the CPU's open slice, if it has one, because the slice has ended unseen.
    #[inline]
    pub fn lose_slice(&mut self, cpu: u32) {
        if let Some(slices) = self.traced.get_mut(cpu as usize) {
            slices.pop_back_if(|slice| slice.to == Nanos::MAX);
        }
    }

    pub fn lose_track(&mut self) {
        self.traced.clear();
        self.summed.clear();
    }

    pub fn add_summed_slices(&mut self, cpu: u32, during: CpuSlice, ran: Nanos) {
        let slices = self.summed.entry(cpu).or_default();
        if slices.len() == MAX_SLICES {
            slices.pop_front();
        }
        slices.push_back((during, ran));
    }

    /// The threads that had a CPU between two times in which it was never idle, and for how long.
    /// The time that no traced thread had is divided among the summed threads, up to the time that
    /// each ran.
    pub fn slices(&self, cpu: u32, (from, to): (Nanos, Nanos)) -> Vec<(ThreadId, Nanos)> {
        let inside = |slice: &CpuSlice| slice.to.min(to).saturating_sub(slice.from.max(from));
        let traced =
            self.traced.get(cpu as usize).into_iter().flat_map(|slices| slices.iter().rev());
        let mut all = Vec::from_iter(
            traced.take_while(|slice| slice.to > from).map(|slice| (slice.thread, inside(slice))),
        );
        let summed = self.summed.get(&cpu).into_iter().flat_map(|slices| slices.iter().rev());
        let summed = summed.take_while(|(slice, _)| slice.from + WINDOW > from);
        let part =
            |ns: Nanos, part, whole| (ns as f64 * ratio(part, whole).unwrap_or(0.0)) as Nanos;
        let summed =
            Vec::from_iter(summed.map(|(slice, ran)| {
                (slice, *ran, part(*ran, inside(slice), slice.to - slice.from))
            }));
        let rest = to.saturating_sub(from).saturating_sub(all.iter().map(|(_, ns)| ns).sum());
        let total = summed.iter().map(|(.., even)| even).sum();
        all.extend(summed.iter().map(|&(slice, ran, even)| {
            (slice.thread, part(rest, even, total).min(ran).min(inside(slice)))
        }));
        all
    }
}
