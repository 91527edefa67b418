//! The time that each program has lost to each root, with the evidence. No interval enters into it.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::tally::Tally;
use crate::model::{
    Between, CallKind, DeviceId, FindingKind, Name, Nanos, Note, Op, Origin, Root, SECOND, Stall,
    ThreadId,
};

/// Past this many cases, the lighter half is forgotten.
const ROOM: usize = 1024;

/// The processes of one name in one cgroup.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party {
    pub cgroup: Option<Name>,
    pub comm: Name,
}

/// What waits have in common that have one root.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub kind: FindingKind,
    /// It is the victim's own work, or its usual rate.
    pub steady: bool,
    pub device: Option<DeviceId>,
    pub note: Note,
    pub culprit: Option<Party>,
}

impl Source {
    pub fn new(kind: FindingKind) -> Self {
        Self { kind, steady: false, device: None, note: Note::default(), culprit: None }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub victim: Party,
    /// `--pid` selects only an ancestor of it.
    pub is_offspring: bool,
    pub source: Source,
}

/// Those that a victim waited for: their latency in all, and what that would have been with the
/// disk to themselves.
#[derive(Clone, Copy, Default)]
pub struct Requests {
    pub count: u64,
    pub latency: Nanos,
    pub due: Nanos,
}

/// Every amount is time lost, unless it says otherwise.
#[derive(Clone, Default)]
pub struct Case {
    pub lost: Nanos,
    pub count: u64,
    pub longest: Nanos,
    pub from: Nanos,
    pub to: Nanos,
    /// The time in which at least one thread was losing it: in all, in the worst second, and in the
    /// latest, with its start.
    pub covered: Nanos,
    pub worst_second: Nanos,
    second: (Nanos, Nanos),
    pub lasts: bool,
    /// Its device still has requests, and answers none.
    pub is_silent: bool,
    /// The part in which a remote filesystem answered nobody.
    pub unanswered: Nanos,
    /// The parts that rest on thin evidence, and in which the victim was a heavy user itself.
    pub doubtful: Nanos,
    pub bulk: Nanos,
    /// The parts in which it waited for the journal, was throttled for dirtying pages, and had its
    /// requests wait for their turn.
    pub journal: Nanos,
    pub dirty: Nanos,
    pub queued: Nanos,
    /// What the culprit had of the device or the CPU, and the time that this is a part of.
    pub taken: (Nanos, Nanos),
    pub requests: Requests,
    pub threads: Tally<ThreadId, 4096>,
    pub processes: Tally<Between, 1024>,
    pub through: Tally<Between>,
    pub culprits: Tally<Between>,
    /// What the victim, or the last thread between, was doing.
    pub calls: Tally<(CallKind, Option<Name>)>,
    /// The culprit's requests, or the victim's that failed.
    pub work: Tally<(Op, Origin)>,
    pub files: Tally<Name>,
    pub devices: Tally<DeviceId>,
    /// Where the chains from a lock, a pipe or a connection ended.
    pub roots: Tally<Root>,
    /// Of failed requests, by their count.
    pub errors: Tally<Name>,
    pub cgroups: Tally<Name>,
    /// The wait that lost most, with what it lost.
    pub example: Option<(Nanos, Arc<Stall>)>,
}

impl Case {
    fn is_empty(&self) -> bool {
        self.count == 0 && self.lost == 0
    }

    /// Adds `count` waits that lost `lost` in all, the last of them `during` that time.
    pub fn add(&mut self, lost: Nanos, count: u64, (from, to): (Nanos, Nanos)) {
        let is_first = self.is_empty();
        let covered = if is_first { lost } else { lost.min(to.saturating_sub(self.to)) };
        self.from = if is_first { from } else { self.from.min(from) };
        self.to = self.to.max(to);
        self.lost += lost;
        self.count += count;
        self.longest = self.longest.max(lost.min(to - from));
        self.covered += covered;
        if is_first || to > self.second.0 + SECOND {
            self.second = (to.saturating_sub(covered), 0);
        }
        self.second.1 += covered;
        self.worst_second = self.worst_second.max(self.second.1);
    }

    /// Adds the victim's side of another case.
    pub fn absorb_loss(&mut self, other: &Self) {
        self.from = if self.is_empty() { other.from } else { self.from.min(other.from) };
        self.to = self.to.max(other.to);
        self.lost += other.lost;
        self.count += other.count;
        self.longest = self.longest.max(other.longest);
        self.covered = (self.covered + other.covered).min(self.to - self.from);
        self.worst_second = self.worst_second.max(other.worst_second);
        self.lasts |= other.lasts;
        self.doubtful += other.doubtful;
        self.bulk += other.bulk;
        self.unanswered += other.unanswered;
        self.journal += other.journal;
        self.dirty += other.dirty;
        self.queued += other.queued;
        self.requests.count += other.requests.count;
        self.requests.latency += other.requests.latency;
        self.requests.due += other.requests.due;
        self.threads.absorb(&other.threads);
        self.processes.absorb(&other.processes);
        self.through.absorb(&other.through);
        self.calls.absorb(&other.calls);
    }

    /// Adds a case with the same root.
    pub fn absorb(&mut self, other: &Self) {
        self.absorb_loss(other);
        self.taken = (self.taken.0 + other.taken.0, self.taken.1 + other.taken.1);
        self.culprits.absorb(&other.culprits);
        self.work.absorb(&other.work);
        self.files.absorb(&other.files);
        self.devices.absorb(&other.devices);
        self.roots.absorb(&other.roots);
        self.errors.absorb(&other.errors);
        self.cgroups.absorb(&other.cgroups);
        self.is_silent |= other.is_silent;
        if other.example.as_ref().is_some_and(|it| self.wants_example(it.0)) {
            self.example.clone_from(&other.example);
        }
    }

    /// For a remote filesystem: it did not answer, and was not merely slow.
    pub fn was_unanswered(&self) -> bool {
        self.unanswered > self.lost / 2
    }

    pub fn wants_example(&self, lost: Nanos) -> bool {
        self.example.as_ref().is_none_or(|it| it.0 < lost)
    }
}

#[derive(Default)]
pub struct Cases {
    cases: FxHashMap<Key, Box<Case>>,
    /// The most that any forgotten case had lost.
    pub forgotten: Nanos,
}

impl Cases {
    pub fn entry(&mut self, key: Key) -> &mut Case {
        if self.cases.len() >= ROOM {
            let weight =
                |key: &Key, case: &Case| (key.source.kind == FindingKind::Errors, case.lost);
            let mut all = Vec::from_iter(self.cases.drain());
            all.sort_by_cached_key(|(key, case)| (Reverse(weight(key, case)), key.clone()));
            self.forgotten = self.forgotten.max(all[ROOM / 2].1.lost);
            self.cases.extend(all.into_iter().take(ROOM / 2));
        }
        self.cases.entry(key).or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Case)> {
        self.cases.iter().map(|(key, case)| (key, &**case))
    }
}
