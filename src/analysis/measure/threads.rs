//! All threads: passes each change on to the thread's account, and adds each thread's activity to
//! the tables.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::activity_tables::{ActivityRow, ActivityTables};
use super::cgroups::{of_container, service};
use super::compact_activity::CompactActivity;
use super::cross_thread::CrossThreadState;
use super::device_load::{LoadKey, RequestClass, UNOWNED};
use super::filter::ThreadFilter;
use super::interval_and_total::{IntervalAndTotal, Span};
use super::processes::Processes;
use super::system::System;
use super::thread_account::ThreadAccount;
use crate::model::{
    Container, DeviceId, Name, Nanos, Op, Origin, Request, Run, Services, Snapshot, Thread,
    ThreadId, Traffic, WaitItem, Who,
};
use crate::track::{self, Tracked, Wait};

pub struct Threads {
    pub(super) states: track::ThreadTracker<ThreadAccount>,
    pub processes: Processes,
    pub shared: CrossThreadState,
    /// The cgroup that iowatch was started in.
    pub own_cgroup: Option<Name>,
    pub services: Services,
    filter: ThreadFilter,
    is_unfiltered: bool,
    span_tables: IntervalAndTotal<ActivityTables>,
}

/// The thread and the process that a new request is attributed to.
pub struct Attribution {
    /// The selected thread that it is counted for: its owner, or else its flusher.
    pub payer: Option<ThreadId>,
    /// The submitter's process, which now counts the request as open.
    pub process: Option<usize>,
}

impl Threads {
    pub fn new(run: &Run) -> Self {
        Self {
            states: track::ThreadTracker::new(run.features.follows_switches()),
            processes: Processes::default(),
            shared: CrossThreadState::new(run),
            own_cgroup: None,
            services: Services::default(),
            filter: ThreadFilter::new(&run.filter),
            is_unfiltered: !run.filter.selects_requests(),
            span_tables: IntervalAndTotal::default(),
        }
    }

    pub fn define(&mut self, now: Nanos, thread: &Arc<Thread>) {
        let service = thread.cgroup.as_deref().and_then(|cgroup| self.services.name(cgroup));
        let selected = self.filter.selects(thread, service.as_deref());
        let state = self.states.define(thread.id, || {
            let process = self.processes.add_thread(thread.process);
            if self.shared.why {
                self.processes.list_thread(process, thread.id);
            }
            let mut state = ThreadAccount::new(thread.clone(), process, self.is_unfiltered);
            // A thread that is first seen within the run has just been born or woken.
            state.timeline.ran = (now > self.shared.counted_from).then_some(0);
            state
        });
        // The thread's activity so far belongs to its old cgroup, and was selected under its old
        // name.
        if state.selected != selected || state.thread.cgroup != thread.cgroup {
            state.count_up_to(now, &self.processes);
            flush_activity(state, &self.processes, &mut self.span_tables);
        }
        (state.thread, state.selected) = (thread.clone(), selected);
        state.is_descendant =
            !selected && self.filter.selects_with_children(thread, service.as_deref());
        state.service_name = service;
        set_service_and_program(state, self.own_cgroup.as_ref());
        if thread.own && self.own_cgroup != thread.cgroup {
            self.own_cgroup.clone_from(&thread.cgroup);
            self.states
                .iter_mut()
                .for_each(|state| set_service_and_program(state, thread.cgroup.as_ref()));
        }
    }

    /// Gives the container's name to its threads, since the filter may select them by that name.
    pub fn define_container(&mut self, now: Nanos, container: &Arc<Container>) {
        let before = self.services.name(&container.cgroup);
        self.services.define(container);
        if self.services.name(&container.cgroup) == before {
            return;
        }
        let is_inside = |cgroup: &str| {
            cgroup.starts_with(&*container.cgroup)
                && of_container(cgroup) == Some(&container.cgroup)
        };
        let threads = self.states.iter().map(|state| &state.thread);
        let inside = threads.filter(|thread| thread.cgroup.as_deref().is_some_and(is_inside));
        Vec::from_iter(inside.cloned()).iter().for_each(|thread| self.define(now, thread));
    }

    pub fn set_title(&mut self, id: ThreadId, title: &Option<Name>) {
        let Some(state) = self.states.get(id) else { return };
        self.processes.set_title(state.process, title);
        self.span_tables
            .both()
            .into_iter()
            .for_each(|tables| tables.set_title(&state.thread, title));
    }

    /// Whether there is no filter at all.
    pub fn selects_all(&self) -> bool {
        self.is_unfiltered && self.filter.selects_all()
    }

    pub fn get(&self, id: Option<ThreadId>) -> Option<&Tracked<ThreadAccount>> {
        self.states.get(id?)
    }

    pub fn info(&self, id: Option<ThreadId>) -> Option<&Thread> {
        self.get(id).map(|state| &*state.thread)
    }

    pub fn who(&self, id: Option<ThreadId>) -> Option<Who> {
        self.get(id).map(|state| who(state, &self.processes))
    }

    pub fn exit(&mut self, now: Nanos, id: ThreadId, system: &mut System) {
        let Some((state, before)) = self.states.exit(id) else { return };
        state.changed(now, before, &mut self.processes, system);
        state.abandon_episode(now, &self.processes, &mut self.shared);
        state.timeline.history.shrink(now);
        self.shared.cpus.slice_ended(now, before.cpu, id);
        self.processes.thread_exited(state.process, id);
        flush_activity(state, &self.processes, &mut self.span_tables);
        for tables in self.span_tables.both() {
            tables.mark_exited(&state.thread, self.processes.has_exited(state.process));
        }
    }

    pub fn forget(&mut self, now: Nanos, id: ThreadId, system: &mut System) {
        self.exit(now, id, system);
        if let Some(mut state) = self.states.forget(id) {
            flush_activity(&mut state, &self.processes, &mut self.span_tables);
            self.processes.remove_thread(state.process);
        }
    }

    #[inline(never)]
    pub(super) fn sleep(&mut self, now: Nanos, id: ThreadId, wait: Wait, system: &mut System) {
        if let Some((state, before)) = self.states.sleep(id, wait) {
            state.changed(now, before, &mut self.processes, system);
            state.update_timeline(now, &self.processes, &mut self.shared);
        }
    }

    /// Ends the thread's plain sleep, if it is in one and no waker has been named.
    #[inline]
    fn end_unanswered_slice(&mut self, now: Nanos, id: ThreadId) {
        if self.shared.why
            && self.states.get(id).is_some_and(|state| state.timeline.waker.is_none())
        {
            self.end_slice(now, id, None);
        }
    }

    #[inline(never)]
    pub(super) fn wake(&mut self, now: Nanos, id: ThreadId, system: &mut System) {
        self.end_unanswered_slice(now, id);
        if let Some((state, before)) = self.states.wake(id) {
            state.changed(now, before, &mut self.processes, system);
            state.update_timeline(now, &self.processes, &mut self.shared);
        }
    }

    pub(super) fn end_wait(&mut self, now: Nanos, id: ThreadId, system: &mut System) {
        if let Some((state, before)) = self.states.end_wait(id) {
            state.changed(now, before, &mut self.processes, system);
            state.update_timeline(now, &self.processes, &mut self.shared);
        }
    }

    #[inline(never)]
    pub(super) fn on_cpu(&mut self, now: Nanos, id: ThreadId, cpu: u32, system: &mut System) {
        // The kernel may have withheld the thread's wake-up.
        self.end_unanswered_slice(now, id);
        let Self { processes, shared, .. } = self;
        let changed = self.states.on_cpu(id, cpu, |other, before| {
            other.displaced(now, before, processes, system);
            other.abandon_episode(now, processes, shared);
        });
        let Some((state, before)) = changed else { return };
        if let Some(delay) = state.started(now, before, processes, system) {
            self.span_tables.interval.delays.record(delay);
        }
        state.update_timeline(now, processes, shared);
        shared.cpus.slice_began(now, cpu, id);
    }

    pub(super) fn vacate(&mut self, now: Nanos, cpu: u32, system: &mut System) {
        if let Some((state, before)) = self.states.vacate(cpu) {
            state.displaced(now, before, &mut self.processes, system);
            state.abandon_episode(now, &self.processes, &mut self.shared);
        }
        self.shared.cpus.lose_slice(cpu);
    }

    /// Leaves out the wait for a CPU of a thread that turns out to have run. Returns whether a
    /// switch is surely missing: a thread that was never seen on a CPU may have been running when it
    /// was woken.
    #[inline]
    pub(super) fn drop_unseen_run(
        &mut self,
        now: Nanos,
        id: ThreadId,
        system: &mut System,
    ) -> bool {
        let Some((state, before)) = self.states.got_cpu_unseen(id) else { return false };
        state.displaced(now, before, &mut self.processes, system);
        state.abandon_episode(now, &self.processes, &mut self.shared);
        before.cpu.is_some()
    }

    #[inline(never)]
    pub(super) fn off_cpu(
        &mut self,
        now: Nanos,
        id: ThreadId,
        runnable: bool,
        system: &mut System,
    ) {
        let Some((state, before)) = self.states.off_cpu(id, runnable) else { return };
        state.changed(now, before, &mut self.processes, system);
        state.update_timeline(now, &self.processes, &mut self.shared);
        self.shared.cpus.slice_ended(now, before.cpu, id);
        if let Some(sched) = state.sched() {
            sched.switches += 1;
            sched.preemptions += u64::from(runnable);
        }
    }

    pub(super) fn lose_track(&mut self, now: Nanos, system: &mut System) {
        self.states.lose_track(|state, before| {
            state.changed(now, before, &mut self.processes, system);
            let interrupted = state.interruption(now, &self.processes);
            state.abandon_episode(now, &self.processes, &mut self.shared);
            state.timeline.interrupted = interrupted;
        });
        self.shared.cpus.lose_track();
    }

    /// `wanted` says whether the request passes the filters on requests.
    #[inline(always)]
    pub fn request_queued(
        &mut self,
        now: Nanos,
        request: &Request,
        disk: DeviceId,
        wanted: bool,
        system: &mut System,
    ) -> Attribution {
        let (payer, process) = self.mark_involved(request, disk, wanted);
        if let Some(process) = process {
            self.processes.request_began(now, process, system);
        }
        Attribution { payer, process }
    }

    /// Notes that the request's owner and flusher use `disk`, and with `wanted` that they get a
    /// row. Returns the fields of an [`Attribution`].
    #[inline(always)]
    pub fn mark_involved(
        &mut self,
        request: &Request,
        disk: DeviceId,
        wanted: bool,
    ) -> (Option<ThreadId>, Option<usize>) {
        let (mut payer, mut process) = (None, None);
        let may_pay = self.may_pay(request.owner);
        let mut mark_involved = |id| {
            let Some(state) = self.states.get_mut(id) else { return };
            if request.via.is_none() {
                state.disk = Some(disk);
            }
            state.involved |= wanted;
            payer = payer.or((state.selected && may_pay).then_some(id));
            process = Some(state.process);
        };
        request.owner.map(&mut mark_involved);
        request.flusher.map(&mut mark_involved);
        (payer, process)
    }

    /// As [`Attribution::payer`].
    pub fn payer(&self, owner: Option<ThreadId>, flusher: Option<ThreadId>) -> Option<ThreadId> {
        let is_selected = |&id: &ThreadId| self.states.get(id).is_some_and(|state| state.selected);
        owner.into_iter().chain(flusher).find(is_selected).filter(|_| self.may_pay(owner))
    }

    /// Forgets which threads have made requests that pass the filters, except the threads of
    /// `requests`.
    pub(super) fn reset_involved(&mut self, requests: &[Request]) {
        self.states.iter_mut().for_each(|state| state.involved = self.is_unfiltered);
        for id in requests.iter().flat_map(|request| [request.owner, request.flusher]).flatten() {
            self.states.get_mut(id).into_iter().for_each(|state| state.involved = true);
        }
    }

    /// Writeback of pages with no known owner is not charged to the flusher, unless a filter on
    /// threads asks about the flusher.
    #[inline(always)]
    fn may_pay(&self, owner: Option<ThreadId>) -> bool {
        owner.is_some() || !self.filter.selects_all()
    }

    /// The key of a request in its device's load, and the thread that counts as using the disk.
    /// Pages that one program dirtied and another syncs are the dirtier's writeback, as if the
    /// kernel had written them.
    #[inline(always)]
    pub fn load_key(
        &self,
        request: &Request,
        class: RequestClass,
        met_silence: bool,
    ) -> (LoadKey, Option<&Arc<Thread>>) {
        let owner = self.get(request.owner);
        let (user, class) = match self.get(request.flusher).filter(|state| !state.thread.kernel) {
            Some(syncer) if owner.is_some_and(|dirtier| dirtier.program != syncer.program) => {
                (owner, RequestClass { origin: Origin::Writeback, ..class })
            }
            syncer => (syncer.or(owner), class),
        };
        let is_kernels = user.is_none_or(|state| state.thread.kernel);
        let is_bookkeeping = matches!(request.origin, Origin::Journal | Origin::Metadata);
        let is_shared =
            request.op == Op::Flush || is_kernels && (is_bookkeeping || request.via.is_some());
        let (program, pid) = match user {
            _ if is_shared => (0, None),
            Some(state) => (state.program, state.thread.process.pid),
            None => (UNOWNED, None),
        };
        (LoadKey { program, pid, class, met_silence }, user.map(|state| &state.thread))
    }

    /// Counts a request for its `payer`, or as unowned if it has none.
    #[inline(always)]
    pub fn request_completed(
        &mut self,
        request: &Request,
        payer: Option<ThreadId>,
        traffic: Traffic,
    ) {
        match payer.and_then(|id| self.states.get_mut(id)) {
            Some(state) => {
                state.activity.get_or_insert_default().traffic[(request.op, request.origin)] +=
                    traffic
            }
            None => self.add_unowned(Span::Interval, request.op, request.origin, traffic),
        }
    }

    /// Counts requests that were summed for a cgroup's pseudo-owner.
    pub fn add_owned(&mut self, payer: ThreadId, op: Op, traffic: Traffic) {
        if let Some(state) = self.states.get_mut(payer) {
            state.involved = true;
            state.activity.get_or_insert_default().traffic[(op, Origin::Other)] += traffic;
        }
    }

    /// Counts unowned requests in the total, and with `Span::Interval` in the interval too.
    pub fn add_unowned(&mut self, span: Span, op: Op, origin: Origin, traffic: Traffic) {
        self.span_tables.total.add_unowned(op, origin, traffic);
        if span == Span::Interval {
            self.span_tables.interval.add_unowned(op, origin, traffic);
        }
    }

    pub fn end_interval(&mut self, now: Nanos) {
        for state in self.states.iter_mut() {
            state.end_interval(now, &self.processes);
            if state.activity.is_some() {
                flush_activity(state, &self.processes, &mut self.span_tables);
            }
        }
        self.span_tables.total.delays.add(&self.span_tables.interval.delays);
    }

    /// At the end of the run, adds to the total the sleep that no interval has a row for.
    pub fn count_quiet_sleep(&mut self) {
        for state in self.states.iter_mut() {
            flush_quiet_sleep(state, &self.processes, &mut self.span_tables.total);
        }
    }

    pub fn clear(&mut self, span: Span) {
        self.span_tables.clear(span);
        if span == Span::Total {
            self.shared.sampler = Default::default();
            for state in self.states.iter_mut() {
                (state.quiet_sleep, state.timeline.sampler) = Default::default();
                (state.timeline.woke, state.timeline.ran) = Default::default();
            }
        }
    }

    /// The wait items of the interval that has just ended.
    pub fn take_wait_items(&mut self) -> Vec<WaitItem> {
        std::mem::take(&mut self.span_tables.interval.wait_items)
    }

    /// `interval` is the number of the latest interval.
    pub fn fill(&self, span: Span, interval: u64, snapshot: &mut Snapshot) {
        self.span_tables.get(span).fill(snapshot, self.shared.why, interval, &self.services);
    }
}

/// Programs that were started by hand share iowatch's `own_cgroup` and nothing else, so that cgroup
/// makes no service.
fn set_service_and_program(state: &mut ThreadAccount, own_cgroup: Option<&Name>) {
    let Thread { cgroup, process_comm, kernel, .. } = &*state.thread;
    let chosen = (state.selected, state.is_descendant);
    let program = FxBuildHasher.hash_one((cgroup, process_comm, chosen));
    let unit = cgroup
        .as_ref()
        .filter(|&cgroup| Some(cgroup) != own_cgroup)
        .and_then(|cgroup| service(cgroup));
    state.program = program as u32 | 1;
    state.service = match unit {
        _ if *kernel => 0,
        Some(unit) => FxBuildHasher.hash_one((unit, chosen)),
        None => program,
    };
}

fn who(state: &Tracked<ThreadAccount>, processes: &Processes) -> Who {
    let who = Who::new(&state.thread, processes.title(state.process), state.status().exited);
    Who { service: state.service_name.clone(), ..who }
}

fn flush_activity(
    state: &mut Tracked<ThreadAccount>,
    processes: &Processes,
    span_tables: &mut IntervalAndTotal<ActivityTables>,
) {
    let activity =
        state.activity.take().filter(|activity| state.involved && activity.has_figures());
    span_tables.interval.wait_items.append(&mut state.wait_items);
    flush_quiet_sleep(state, processes, &mut span_tables.total);
    if let Some(activity) = activity {
        add_to(span_tables.both(), state, processes, activity);
    }
}

fn flush_quiet_sleep(
    state: &mut Tracked<ThreadAccount>,
    processes: &Processes,
    total: &mut ActivityTables,
) {
    let sleep_ns = std::mem::take(&mut state.quiet_sleep);
    if sleep_ns > 0 && state.selected && state.involved {
        let mut activity = CompactActivity::default();
        activity.sched.get_or_insert_default().0.sleep_ns = sleep_ns;
        add_to([total], state, processes, activity);
    }
}

fn add_to<const N: usize>(
    span_tables: [&mut ActivityTables; N],
    state: &Tracked<ThreadAccount>,
    processes: &Processes,
    activity: CompactActivity,
) {
    let (thread, title) = (Some(state.thread.clone()), processes.title(state.process));
    let mut entry = ActivityRow { thread, title, exited: state.status().exited, activity };
    for tables in span_tables {
        tables.add(&state.thread, &mut entry, processes.has_exited(state.process));
    }
}
