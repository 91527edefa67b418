//! One thread's account: turns each change of its status into time waited, run and slept.

use std::sync::Arc;

use super::compact_activity::CompactActivity;
use super::plain_sleeps::SleepState;
use super::processes::Processes;
use super::system::System;
use super::timeline::ThreadTimeline;
use crate::model::{
    AwaitedSetId, Cause, Causes, DeviceId, Name, Nanos, Reason, Sched, Thread, ThreadId, WaitItem,
    Waits,
};
use crate::track::{Phase, Status, Tracked};

pub struct ThreadAccount {
    pub id: ThreadId,
    pub thread: Arc<Thread>,
    pub process: usize,
    /// `service` is the same for all the processes of one service, and `program` for all the
    /// processes of one name in one cgroup. Both also differ between threads that the filters
    /// select and those that they do not. A kernel thread's service is 0.
    pub service: u64,
    pub program: u32,
    /// The display name of its cgroup.
    pub service_name: Option<Name>,
    pub timeline: ThreadTimeline,
    /// Allocated at its first plain sleep.
    pub sleep: Option<Box<SleepState>>,
    /// It passes the filters on threads.
    pub selected: bool,
    /// It does not pass them, but would with `--children`.
    pub is_descendant: bool,
    /// There are no filters on requests, so all its waits count.
    pub is_unfiltered: bool,
    /// `is_unfiltered` is set, or it has had a request or a wait that passes the filters on
    /// requests. Only then does it get a row.
    pub involved: bool,
    /// Its waits in the interval, for an output that itemises them.
    pub wait_items: Vec<WaitItem>,
    /// The disk of its latest request.
    pub disk: Option<DeviceId>,
    /// What it has done since its activity was last added to the tables. Only a selected thread has
    /// any.
    pub activity: Option<CompactActivity>,
    /// Sleep in intervals in which it did nothing else, and so had no row. This goes only to the
    /// summary.
    pub quiet_sleep: Nanos,
    pub in_call: InCall,
    /// When its last two bursts of replies ended, the earlier first. A long wait parts two bursts.
    pub replied: [Nanos; 2],
    /// Up to when its wait is counted, on the clock of [`ThreadAccount::wait_clock`].
    wait_counted: Nanos,
    phase_counted: Nanos,
    phase_began: Nanos,
}

/// The system call in which a thread last slept.
#[derive(Clone, Copy, Default)]
pub struct InCall {
    pub began: Option<Nanos>,
    pub waits: Waits,
    /// The awaited devices of the last wait in the call that had any.
    pub awaited: AwaitedSetId,
}

impl ThreadAccount {
    pub fn new(thread: Arc<Thread>, process: usize, is_unfiltered: bool) -> Self {
        Self {
            id: thread.id,
            thread,
            process,
            service: 0,
            program: 0,
            service_name: None,
            is_descendant: false,
            timeline: ThreadTimeline::default(),
            sleep: None,
            selected: false,
            is_unfiltered,
            involved: is_unfiltered,
            wait_items: Vec::new(),
            disk: None,
            activity: None,
            quiet_sleep: 0,
            in_call: InCall::default(),
            replied: [0; 2],
            wait_counted: 0,
            phase_counted: 0,
            phase_began: 0,
        }
    }

    #[inline]
    fn activity(&mut self) -> Option<&mut CompactActivity> {
        self.selected.then(|| self.activity.get_or_insert_default())
    }

    #[inline]
    pub fn sched(&mut self) -> Option<&mut Sched> {
        Some(&mut self.activity()?.sched.get_or_insert_default().0)
    }

    /// Whether the filters on requests select a wait for `awaited`.
    #[inline]
    pub fn selects(&self, awaited: AwaitedSetId) -> bool {
        self.is_unfiltered || awaited != AwaitedSetId::NONE
    }

    /// Counts `time` under `cause`. For a wait, `awaited` has its devices. With `itemises`, the
    /// time is also added to the wait items.
    #[inline]
    pub fn add_cause(&mut self, cause: Cause, time: Nanos, awaited: AwaitedSetId, itemises: bool) {
        if time == 0 || !self.selected {
            return;
        }
        if cause.is_stall() && !self.selects(awaited) {
            self.activity.get_or_insert_default().left_out += time;
            return;
        }
        self.involved |= cause.is_stall();
        self.activity.get_or_insert_default().causes[cause] += time;
        if itemises && awaited.is_numbered() {
            self.wait_item(awaited).causes_ns[cause] += time;
        }
    }

    #[cold]
    fn wait_item(&mut self, awaited: AwaitedSetId) -> &mut WaitItem {
        let known = self.wait_items.iter().position(|item| item.awaited == awaited);
        let index = known.unwrap_or_else(|| {
            let (thread, causes_ns) = (self.thread.clone(), Causes::default());
            self.wait_items.push(WaitItem { thread, awaited, io_wait_ns: 0, causes_ns });
            self.wait_items.len() - 1
        });
        &mut self.wait_items[index]
    }

    #[inline]
    pub fn wait_clock(&self, now: Nanos, is_async: bool, processes: &Processes) -> Nanos {
        if is_async { processes.request_clock(now, self.process) } else { now }
    }

    #[inline]
    fn count_waiter(
        &self,
        now: Nanos,
        reason: Reason,
        change: i32,
        processes: &mut Processes,
        system: &mut System,
    ) {
        if reason == Reason::Async {
            processes.add_async_sleeper(now, self.process, change, system);
        } else if reason.is_io() {
            system.add_waiting(now, change.into());
        }
    }

    #[inline]
    fn count_wait(&mut self, now: Nanos, reason: Reason, processes: &Processes) {
        let clock = self.wait_clock(now, reason == Reason::Async, processes);
        let waited = clock - std::mem::replace(&mut self.wait_counted, clock);
        if waited == 0 {
            return;
        }
        let awaited = self.timeline.awaited();
        self.in_call.waits[reason] += waited;
        if awaited != AwaitedSetId::NONE {
            self.in_call.awaited = awaited;
        }
        self.add_wait(reason, waited, awaited);
    }

    #[inline]
    pub fn add_wait(&mut self, reason: Reason, waited: Nanos, awaited: AwaitedSetId) {
        if self.selected && self.selects(awaited) {
            self.activity.get_or_insert_default().waits[reason] += waited;
            if awaited.is_numbered() && reason.is_io() {
                self.wait_item(awaited).io_wait_ns += waited;
            }
        }
    }

    #[inline]
    fn count_phase(&mut self, now: Nanos, phase: Option<Phase>) {
        let elapsed = now - std::mem::replace(&mut self.phase_counted, now);
        let Some(phase) = phase.filter(|_| elapsed > 0) else { return };
        let Some(sched) = self.sched() else { return };
        match phase {
            Phase::Running => sched.cpu_ns += elapsed,
            Phase::Runnable => sched.runqueue_ns += elapsed,
            Phase::Asleep => sched.sleep_ns += elapsed,
        }
    }

    /// Its waits in the call that began at `began`.
    pub fn in_call_from(&self, began: Nanos) -> InCall {
        if self.in_call.began == Some(began) { self.in_call } else { InCall::default() }
    }
}

impl Tracked<ThreadAccount> {
    /// Stops counting time for the status `before`, and starts counting for the present one.
    #[inline(always)]
    pub fn changed(
        &mut self,
        now: Nanos,
        before: Status,
        processes: &mut Processes,
        system: &mut System,
    ) {
        let after = *self.status();
        if let Some(reason) = before.reason() {
            self.count_wait(now, reason, processes);
            self.count_waiter(now, reason, -1, processes, system);
        }
        if let Some(wait) = after.wait.filter(|wait| wait.call != self.in_call.began) {
            self.in_call = InCall { began: wait.call, ..InCall::default() };
        }
        if let Some(reason) = after.reason() {
            self.wait_counted = self.wait_clock(now, reason == Reason::Async, processes);
            self.count_waiter(now, reason, 1, processes, system);
        }
        if before.phase != after.phase {
            self.count_phase(now, before.phase);
            self.phase_began = now;
            let is_runnable = |phase| matches!(phase, Some(Phase::Running | Phase::Runnable));
            match (is_runnable(before.phase), is_runnable(after.phase)) {
                (false, true) => system.runnable.raise(now),
                (true, false) => system.runnable.lower(now),
                _ => {}
            }
        }
    }

    /// It has got a CPU. Returns the run-queue delay that this ends, if it is one to count.
    #[inline(always)]
    pub fn started(
        &mut self,
        now: Nanos,
        before: Status,
        processes: &mut Processes,
        system: &mut System,
    ) -> Option<Nanos> {
        let delay = (before.phase == Some(Phase::Runnable)).then(|| now - self.phase_began);
        let migrated = before.cpu.is_some() && before.cpu != self.status().cpu;
        self.changed(now, before, processes, system);
        self.sched()?.migrations += u64::from(migrated);
        self.activity()?.sched.as_mut()?.1.record(delay?);
        delay.filter(|_| self.involved)
    }

    /// It has got or left a CPU unseen, so the time since its last event is not counted.
    #[cold]
    pub fn displaced(
        &mut self,
        now: Nanos,
        before: Status,
        processes: &mut Processes,
        system: &mut System,
    ) {
        self.phase_counted = now;
        self.drop_stretch();
        self.changed(now, before, processes, system);
    }

    /// Brings its wait and its cause up to `now`. Returns its phase.
    pub fn count_waits(&mut self, now: Nanos, processes: &Processes) -> Option<Phase> {
        if let Some(reason) = self.status().reason() {
            self.count_wait(now, reason, processes);
        }
        self.count_cause(now, processes);
        self.status().phase
    }

    /// Brings its wait and its phase up to `now`.
    pub fn count_up_to(&mut self, now: Nanos, processes: &Processes) {
        let phase = self.count_waits(now, processes);
        self.count_phase(now, phase);
    }

    /// As [`Self::count_up_to`], but a thread that has only slept gets no row.
    pub fn end_interval(&mut self, now: Nanos, processes: &Processes) {
        let phase = self.count_waits(now, processes);
        if self.activity.is_none() && phase == Some(Phase::Asleep) {
            let counted = std::mem::replace(&mut self.phase_counted, now);
            self.quiet_sleep += now - counted;
        }
        self.count_phase(now, phase);
    }
}
