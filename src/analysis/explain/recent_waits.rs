//! The recent waits of each service, grouped by the root that their chains ended at.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::time_set::TimeRange;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::windows::{Timings, WINDOW, Windows};
use crate::model::{
    COMPACTION, CallKind, ChainLock, DeviceId, FindingKind, Name, Nanos, Note, Op, Root, SECOND,
    Stall, TaskName, Thread,
};

/// Past this many waits in a series, similar ones are merged. Past `MAX_SERIES` series, those with
/// no waits left are dropped.
const CAPACITY: usize = 1 << 16;
const MAX_SERIES: usize = 4096;

/// Identifies a root: what all the waits with that root have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RootKey {
    pub kind: FindingKind,
    pub device: Option<DeviceId>,
    pub note: Note,
    /// The file that is locked.
    pub file: Option<Name>,
    /// The service that is to blame, or 0.
    pub party: u64,
}

impl RootKey {
    pub fn new(kind: FindingKind) -> Self {
        Self { kind, device: None, note: Note::default(), file: None, party: 0 }
    }
}

/// A process or a thread that a finding can name, with its service.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedTask {
    pub service: u64,
    pub cgroup: Option<Name>,
    pub who: TaskName,
}

impl NamedTask {
    pub fn process(service: u64, thread: &Thread) -> Self {
        let who =
            TaskName { pid: thread.process.pid, tid: None, comm: thread.process_comm.clone() };
        Self { service, cgroup: thread.cgroup.clone(), who }
    }

    pub fn thread(state: &ThreadAccount) -> Self {
        let Thread { process, tid, comm, cgroup, .. } = &*state.thread;
        let who = TaskName { pid: process.pid, tid: *tid, comm: comm.clone() };
        Self { service: state.service, cgroup: cgroup.clone(), who }
    }
}

/// How a wait got from its victim to its root.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaitPath {
    /// The kind of wait that the victim met. It can be narrower than the [`RootKey`]'s kind.
    pub kind: FindingKind,
    pub end: Root,
    pub through: Vec<TaskName>,
    pub lock: Option<ChainLock>,
    /// This and the next four say what the last waiting thread was doing, and give the names that
    /// go with its cause.
    pub call: Option<CallKind>,
    pub file: Option<Name>,
    pub subject: Option<Name>,
    pub device: Option<DeviceId>,
    pub note: Note,
    pub culprit: Option<NamedTask>,
    /// For a failed request, its error and its operation.
    pub failure: Option<(Name, Op)>,
    /// It waited for a kernel thread to write pages.
    pub awaits_flusher: bool,
    /// The last waiting thread belongs to the victim's own service.
    pub is_direct: bool,
    /// The last waiting thread is another thread of the victim's service, whose own wait is filed
    /// too.
    pub is_follower: bool,
    /// The wait is how the victim normally works, however long it takes.
    pub is_routine: bool,
    /// The wait counts as routine only because too little was seen of the thread's past, or of its
    /// CPU.
    pub is_unjudged: bool,
    /// The victim may be content to wait, as a standby or a supervisor is.
    pub may_be_harmless: bool,
    pub is_doubtful: bool,
    /// A remote filesystem answered nobody meanwhile.
    pub is_unanswered: bool,
    /// The thread that waited takes all the CPU that it can get, and serves no clients.
    pub is_cpu_hog: bool,
}

impl WaitPath {
    pub fn is_compaction(&self) -> bool {
        self.note.function.as_deref() == Some(COMPACTION)
    }

    pub fn new(kind: FindingKind, end: Root) -> Self {
        let (through, lock, call, file, subject, device, note, culprit, failure) =
            Default::default();
        Self {
            kind,
            end,
            through,
            lock,
            call,
            file,
            subject,
            device,
            note,
            culprit,
            failure,
            awaits_flusher: false,
            is_direct: true,
            is_follower: false,
            is_routine: false,
            is_unjudged: false,
            may_be_harmless: false,
            is_doubtful: false,
            is_unanswered: false,
            is_cpu_hog: false,
        }
    }
}

/// A long wait, or a sampled short one that represents `count` recent waits of its thread.
#[derive(Clone)]
pub struct RecentWait {
    /// Unknown for some failed requests.
    pub victim: Option<Arc<Thread>>,
    /// The program and the thread of the chain's last link.
    pub waiter: Option<(u32, Arc<Thread>)>,
    pub during: TimeRange,
    pub count: u64,
    pub longest: Nanos,
    pub is_ongoing: bool,
    /// The share of the wait in which the culprit had the CPU.
    pub culprit_cpu: f64,
    pub path: Arc<WaitPath>,
    pub example: Option<Arc<Stall>>,
}

pub struct KeptWaiting {
    pub during: TimeRange,
    pub is_ongoing: bool,
    /// The program whose waits kept the client or the thread waiting.
    pub program: u32,
    /// The service whose replies show how long such a wait usually is.
    pub server: u64,
}

#[derive(Default)]
pub struct WaitSeries {
    pub waits: Vec<RecentWait>,
    /// How many waits were left after they were last merged.
    len_after_merging: usize,
    /// The times when these waits kept a client, or a thread behind a lock, waiting for `--slow` or
    /// longer.
    pub kept_waiting: Vec<KeptWaiting>,
    /// The times of the short waits in each call, for the roots whose waits are compared with their
    /// usual length.
    pub timings: BTreeMap<Option<CallKind>, Windows<Timings>>,
    /// The length and the end of the latest wait that was given an example.
    pub example: (Nanos, Nanos),
}

impl WaitSeries {
    pub fn add(&mut self, wait: RecentWait) {
        self.waits.push(wait);
        if self.waits.len() >= CAPACITY.max(2 * self.len_after_merging) {
            self.merge_similar();
        }
    }

    pub fn add_kept(&mut self, kept: KeptWaiting) {
        let is_known = |last: &KeptWaiting| {
            (last.program, last.server, last.is_ongoing)
                == (kept.program, kept.server, kept.is_ongoing)
                && last.during.0 <= kept.during.0
                && kept.during.1 <= last.during.1 + WINDOW
        };
        if !self.kept_waiting.last().is_some_and(is_known) {
            self.kept_waiting.push(kept);
        }
    }

    /// Merges each thread's similar waits in each second into one.
    #[cold]
    fn merge_similar(&mut self) {
        let key = |wait: &RecentWait| {
            (
                wait.during.1 / SECOND,
                wait.victim.as_ref().map(|victim| victim.id),
                wait.is_ongoing,
                wait.path.clone(),
            )
        };
        self.waits.sort_by_cached_key(key);
        self.waits.dedup_by(|later, merged| {
            let is_like = key(later) == key(merged);
            if is_like {
                let (length, to) =
                    (merged.during.1 - merged.during.0, later.during.1.max(merged.during.1));
                merged.during = (to.saturating_sub(length + later.during.1 - later.during.0), to);
                (merged.count, merged.longest) =
                    (merged.count + later.count, merged.longest.max(later.longest));
                merged.example = later.example.take().or(merged.example.take());
            }
            is_like
        });
        self.len_after_merging = self.waits.len();
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceKey {
    /// The filter does not select the service, but `--pid` selects one of its ancestors.
    pub is_descendant: bool,
    pub id: u64,
}

impl ServiceKey {
    pub fn of(state: &ThreadAccount) -> Self {
        Self { is_descendant: !state.selected, id: state.service }
    }
}

#[derive(Default)]
pub struct RecentWaits(pub BTreeMap<(ServiceKey, RootKey), WaitSeries>);

impl RecentWaits {
    /// The devices that a service has waited for lately.
    pub fn devices(&self, service: ServiceKey) -> impl Iterator<Item = DeviceId> {
        let sources =
            self.0.range((service, RootKey::new(FindingKind::Device))..).map(|(key, _)| key);
        let own =
            sources.take_while(move |(of, key)| *of == service && key.kind == FindingKind::Device);
        own.filter_map(|(_, source)| source.device)
    }

    /// Drops the waits that are still going on. They are added anew at each judgement, since their
    /// ends may show more.
    pub fn forget_unfinished(&mut self) {
        for series in self.0.values_mut() {
            series.waits.retain(|wait| !wait.is_ongoing);
            series.kept_waiting.retain(|kept| !kept.is_ongoing);
        }
    }

    pub fn forget_before(&mut self, time: Nanos) {
        let is_full = self.0.len() > MAX_SERIES;
        self.0.retain(|_, series| {
            series.waits.retain(|wait| wait.during.1 > time);
            series.waits.iter_mut().for_each(|wait| wait.during.0 = wait.during.0.max(time));
            series.kept_waiting.retain(|kept| kept.during.1 > time);
            series.timings.values_mut().for_each(|windows| windows.coarsen(time));
            series.timings.retain(|_, windows| !windows.is_empty());
            series.len_after_merging = 0;
            !(series.waits.is_empty() && (series.timings.is_empty() || is_full))
        });
    }
}
