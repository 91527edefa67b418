//! What the threads' courses share: the episodes that have ended, who had each CPU, and what is
//! known of the mutexes and the servers that they wait for.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::answer_tracker::AnswerTracker;
use super::lock_handoffs::LockHandoffs;
use super::replies::UnansweredRequests;
use super::sampler;
use super::thread_history::Stretch;
use super::timeline::Episode;
use super::windows::WINDOW;
use crate::model::{DeviceId, LateWaitItem, MAX_CPUS, Nanos, NoteId, Run, SECOND, ThreadId, ratio};

/// Past this many remote filesystems, what is known of them is forgotten.
const MAX_REMOTES: usize = 256;
/// Kept for each CPU.
const MAX_SLICES: usize = 1024;

pub struct CrossThreadState {
    pub why: bool,
    pub keeps_history: bool,
    /// Every episode that is this long is told.
    pub slow: Nanos,
    pub sampler: sampler::MachineSampler,
    /// Of selected threads and their offspring; for the caller to take.
    pub ended: Vec<Episode>,
    /// When the interval began, and what it has of earlier ones if that is wanted.
    pub began: Nanos,
    pub late: Option<Vec<LateWaitItem>>,
    cpus: Vec<VecDeque<CpuSlice>>,
    /// By CPU: the threads whose time there was summed, each with how long it ran.
    summed: FxHashMap<u32, VecDeque<(CpuSlice, Nanos)>>,
    /// Time counts in the figures from here on.
    pub counted_from: Nanos,
    /// A filter chooses whose waits are told.
    pub selects_threads: bool,
    /// By futex: who last took each mutex that has sleepers, and when.
    pub mutex_owners: FxHashMap<u32, (ThreadId, Nanos)>,
    pub lock_handoffs: LockHandoffs,
    pub unanswered: UnansweredRequests,
    /// By disk: the kernel's thread that an I/O limit last held up there.
    pub throttled: FxHashMap<DeviceId, ThreadId>,
    /// By the notes of their mounts.
    remotes: FxHashMap<NoteId, AnswerTracker>,
}

/// One that has not ended does so at the end of time.
#[derive(Clone, Copy)]
pub struct CpuSlice {
    pub thread: ThreadId,
    pub from: Nanos,
    pub to: Nanos,
}

impl CrossThreadState {
    pub fn new(run: &Run) -> Self {
        Self {
            why: run.features.why,
            keeps_history: run.features.why || run.features.calls,
            slow: run.slow,
            sampler: sampler::MachineSampler::default(),
            ended: Vec::new(),
            began: 0,
            late: None,
            cpus: Vec::new(),
            summed: FxHashMap::default(),
            counted_from: run.from,
            selects_threads: run.filter.selects_threads(),
            mutex_owners: FxHashMap::default(),
            lock_handoffs: LockHandoffs::default(),
            unanswered: UnansweredRequests::default(),
            throttled: FxHashMap::default(),
            remotes: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn slice_began(&mut self, now: Nanos, cpu: u32, thread: ThreadId) {
        if !self.why || cpu >= MAX_CPUS {
            return;
        }
        if cpu as usize >= self.cpus.len() {
            self.cpus.resize_with(cpu as usize + 1, VecDeque::new);
        }
        self.lose_slice(cpu);
        let slices = &mut self.cpus[cpu as usize];
        if slices.len() == MAX_SLICES {
            slices.pop_front();
        }
        slices.push_back(CpuSlice { thread, from: now, to: Nanos::MAX });
    }

    #[inline]
    pub fn slice_ended(&mut self, now: Nanos, cpu: Option<u32>, thread: ThreadId) {
        let slice = cpu.and_then(|cpu| self.cpus.get_mut(cpu as usize)?.back_mut());
        if let Some(slice) = slice.filter(|slice| slice.thread == thread) {
            slice.to = slice.to.min(now);
        }
    }

    /// The CPU's slice, if it has one, has ended unseen.
    #[inline]
    pub fn lose_slice(&mut self, cpu: u32) {
        if let Some(slices) = self.cpus.get_mut(cpu as usize) {
            slices.pop_back_if(|slice| slice.to == Nanos::MAX);
        }
    }

    pub fn lose_track(&mut self) {
        self.cpus.clear();
        self.summed.clear();
    }

    pub fn add_summed_slices(&mut self, cpu: u32, during: CpuSlice, ran: Nanos) {
        let slices = self.summed.entry(cpu).or_default();
        if slices.len() == MAX_SLICES {
            slices.pop_front();
        }
        slices.push_back((during, ran));
    }

    /// Who had a CPU between two times in which it was never idle, and for how long. The time that
    /// no traced thread had is divided among those that were summed, as far as they ran at all.
    pub fn slices(&self, cpu: u32, (from, to): (Nanos, Nanos)) -> Vec<(ThreadId, Nanos)> {
        let inside = |it: &CpuSlice| it.to.min(to).saturating_sub(it.from.max(from));
        let traced = self.cpus.get(cpu as usize).into_iter().flat_map(|slices| slices.iter().rev());
        let mut all =
            Vec::from_iter(traced.take_while(|it| it.to > from).map(|it| (it.thread, inside(it))));
        let summed = self.summed.get(&cpu).into_iter().flat_map(|slices| slices.iter().rev());
        let summed = summed.take_while(|(it, _)| it.from + WINDOW > from);
        let part =
            |ns: Nanos, part, whole| (ns as f64 * ratio(part, whole).unwrap_or(0.0)) as Nanos;
        let summed = Vec::from_iter(
            summed.map(|(it, ran)| (it, *ran, part(*ran, inside(it), it.to - it.from))),
        );
        let rest = to.saturating_sub(from).saturating_sub(all.iter().map(|(_, ns)| ns).sum());
        let total = summed.iter().map(|(.., even)| even).sum();
        all.extend(
            summed.iter().map(|&(it, ran, even)| {
                (it.thread, part(rest, even, total).min(ran).min(inside(it)))
            }),
        );
        all
    }

    /// A long wait can end only to try again, so it takes a short one to show an answer.
    #[cold]
    pub fn remote_wait_ended(&mut self, wait: &Stretch) {
        if self.remotes.len() > MAX_REMOTES {
            self.remotes.clear();
        }
        if let Some(note) = wait.facts.note.get(NoteId).filter(|_| wait.ns < SECOND) {
            self.remotes.entry(note).or_default().answered(wait.to, SECOND);
        }
    }

    /// Whether a remote filesystem answered nobody for most of a long wait for it.
    pub fn was_silent(&self, wait: &Stretch) -> bool {
        let known = wait.facts.note.get(NoteId).and_then(|note| self.remotes.get(&note));
        wait.ns >= SECOND
            && !wait.is_many_short
            && known.is_none_or(|it| it.covers(wait.from, wait.to))
    }
}
