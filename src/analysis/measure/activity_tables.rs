//! The tables of threads, processes and cgroups for one span, all fed from threads' activity.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cgroups;
use super::compact_activity::CompactActivity;
use super::histogram::FineHistogram;
use super::table::{Row, Table};
use crate::model::{
    CgroupRow, Name, OTHER, Op, Origin, Process, ProcessRow, Replies, Services, Snapshot, Thread,
    ThreadId, ThreadRow, Traffic, WaitItem, Who,
};

#[derive(Default)]
pub struct ActivityTables {
    threads: Table<ThreadId, ActivityRow>,
    processes: Table<Process, ActivityRow>,
    cgroups: Table<Option<Name>, ActivityRow>,
    total: CompactActivity,
    unowned: Traffic,
    pub delays: FineHistogram,
    pub wait_items: Vec<WaitItem>,
}

/// A row of the table of threads, processes or cgroups.
#[derive(Clone)]
pub struct ActivityRow {
    /// The latest thread that added to the row, from which the row takes its names. `None` in the
    /// "(other)" row.
    pub thread: Option<Arc<Thread>>,
    pub title: Option<Name>,
    pub exited: bool,
    pub activity: CompactActivity,
}

impl ActivityTables {
    /// Adds a thread's row to all three tables. `entry` is changed along the way, and restored.
    pub fn add(&mut self, thread: &Thread, entry: &mut ActivityRow, process_exited: bool) {
        self.total += &entry.activity;
        self.threads.add(thread.id, entry);
        let exited = std::mem::replace(&mut entry.exited, process_exited);
        self.processes.add(thread.process, entry);
        // Marking the row as exited unpins it: any cgroup's row may be merged into "(other)".
        entry.exited = true;
        self.cgroups.add(thread.cgroup.clone(), entry);
        entry.exited = exited;
    }

    pub fn add_unowned(&mut self, op: Op, origin: Origin, traffic: Traffic) {
        self.total.traffic[(op, origin)] += traffic;
        self.unowned += traffic;
    }

    pub fn mark_exited(&mut self, thread: &Thread, process_exited: bool) {
        if let Some(entry) = self.threads.get_mut(&thread.id) {
            entry.exited = true;
        }
        if let Some(entry) = self.processes.get_mut(&thread.process) {
            entry.exited = process_exited;
        }
    }

    pub fn set_title(&mut self, main: &Thread, title: &Option<Name>) {
        let entries = [self.threads.get_mut(&main.id), self.processes.get_mut(&main.process)];
        entries.into_iter().flatten().for_each(|entry| entry.title.clone_from(title));
    }

    /// `interval` is the number of the latest interval.
    pub fn fill(&self, snapshot: &mut Snapshot, why: bool, interval: u64, services: &Services) {
        snapshot.threads = self.threads.sorted().map(|row| row.thread_row(why)).collect();
        snapshot.processes =
            self.processes.sorted().map(|row| row.process_row(why, interval)).collect();
        snapshot.cgroups = self.cgroups.sorted().map(|row| row.cgroup_row(why, interval)).collect();
        // Rows are named last, since a container's name can arrive after its activity.
        let mut names = FxHashMap::default();
        let mut name = |cgroup: &Option<Name>| {
            let cgroup = cgroup.as_ref()?;
            names.entry(cgroup.clone()).or_insert_with(|| services.name(cgroup)).clone()
        };
        snapshot.threads.iter_mut().for_each(|row| row.who.service = name(&row.cgroup));
        snapshot.processes.iter_mut().for_each(|row| row.service = name(&row.cgroup));
        snapshot.cgroups.iter_mut().for_each(|row| row.service = name(&row.cgroup));
        snapshot.total = self.total.to_activity(why);
        snapshot.unowned = self.unowned;
        snapshot.runqueue_ns = self.delays.distribution();
    }
}

impl ActivityRow {
    fn replies(&self, interval: u64) -> Option<Box<Replies>> {
        let replies = self.activity.replies.as_ref()?.replies(interval);
        (replies != Replies::default()).then(|| replies.into())
    }

    fn thread_row(&self, why: bool) -> ThreadRow {
        let (thread, sched) = (self.thread.as_deref(), self.activity.sched.as_ref());
        let other = || Who { comm: Some(OTHER.into()), exited: true, ..Who::default() };
        ThreadRow {
            who: thread
                .map_or_else(other, |thread| Who::new(thread, self.title.clone(), self.exited)),
            process: thread.map(|thread| thread.process),
            cgroup: thread.and_then(|thread| thread.cgroup.clone()),
            kernel: thread.is_some_and(|thread| thread.kernel),
            activity: self.activity.to_activity(why),
            runqueue_delay_ns: sched.and_then(|sched| sched.1.distribution()).map(Box::new),
        }
    }

    fn process_row(&self, why: bool, interval: u64) -> ProcessRow {
        let thread = self.thread.as_deref();
        ProcessRow {
            process: thread.map(|thread| thread.process),
            pid: thread.and_then(|thread| thread.process.pid),
            comm: thread.map_or_else(|| OTHER.into(), |thread| thread.process_comm.clone()),
            title: self.title.clone(),
            service: None,
            cgroup: thread.and_then(|thread| thread.cgroup.clone()),
            kernel: thread.is_some_and(|thread| thread.kernel),
            own: thread.is_some_and(|thread| thread.own),
            exited: self.exited,
            activity: self.activity.to_activity(why),
            replies: self.replies(interval),
        }
    }

    fn cgroup_row(&self, why: bool, interval: u64) -> CgroupRow {
        let cgroup =
            self.thread.as_ref().map_or(Some(OTHER.into()), |thread| thread.cgroup.clone());
        CgroupRow {
            unit: cgroup.as_deref().and_then(cgroups::unit).map(Name::from),
            container: cgroup.as_deref().and_then(cgroups::container).map(Name::from),
            cgroup,
            service: None,
            activity: self.activity.to_activity(why),
            replies: self.replies(interval),
        }
    }
}

impl Row for ActivityRow {
    fn absorb(&mut self, later: &Self) {
        self.activity += &later.activity;
    }

    fn update(&mut self, later: &Self) {
        self.thread.clone_from(&later.thread);
        (self.title, self.exited) = (later.title.clone(), later.exited);
    }

    fn weight(&self) -> (u64, u64) {
        self.activity.weight()
    }

    fn is_pinned(&self) -> bool {
        !self.exited
    }

    fn anonymous(self) -> Self {
        Self { thread: None, title: None, exited: true, ..self }
    }
}
