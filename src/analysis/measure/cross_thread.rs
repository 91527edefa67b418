//! The state that all threads' timelines share: the episodes that have ended, who had each CPU, and
//! what is known of the mutexes and the servers that threads wait for.

use rustc_hash::FxHashMap;

use super::answer_tracker::AnswerTracker;
use super::cpu_history::CpuHistory;
use super::lock_handoffs::LockHandoffs;
use super::replies::UnansweredRequests;
use super::sampler;
use super::thread_history::Stretch;
use super::timeline::Episode;
use crate::model::{DeviceId, LateWaitItem, Nanos, NoteId, Run, SECOND, ThreadId};

/// Past this many remote filesystems, what is known of them is forgotten.
const MAX_REMOTES: usize = 256;

pub struct CrossThreadState {
    pub why: bool,
    pub keeps_history: bool,
    /// Every episode that is this long is reported, without sampling.
    pub slow: Nanos,
    pub sampler: sampler::MachineSampler,
    /// The ended episodes of selected threads and their descendants, for the caller to take.
    pub ended: Vec<Episode>,
    /// When the interval began. `late` has the waits counted in it that began in earlier intervals,
    /// if an output wants those.
    pub began: Nanos,
    pub late: Option<Vec<LateWaitItem>>,
    pub cpus: CpuHistory,
    /// Time counts in the figures from here on.
    pub counted_from: Nanos,
    /// A filter chooses whose waits are reported.
    pub selects_threads: bool,
    /// By futex: who last took each mutex that has sleepers, and when.
    pub mutex_owners: FxHashMap<u32, (ThreadId, Nanos)>,
    pub lock_handoffs: LockHandoffs,
    pub unanswered: UnansweredRequests,
    /// By disk: the kernel thread that an I/O limit last held up there.
    pub throttled: FxHashMap<DeviceId, ThreadId>,
    /// When each remote filesystem answered, keyed by its mount's note.
    remotes: FxHashMap<NoteId, AnswerTracker>,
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
            cpus: CpuHistory::new(run.features.why),
            counted_from: run.from,
            selects_threads: run.filter.selects_threads(),
            mutex_owners: FxHashMap::default(),
            lock_handoffs: LockHandoffs::default(),
            unanswered: UnansweredRequests::default(),
            throttled: FxHashMap::default(),
            remotes: FxHashMap::default(),
        }
    }

    /// Only a short wait shows that the server answered: a long one may have ended just to try
    /// again.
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
            && known.is_none_or(|server| server.covers(wait.from, wait.to))
    }
}
