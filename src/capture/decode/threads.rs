//! Gives ids to threads, and remembers exited ones while requests may still be theirs.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::emitter::Emitter;
use super::host::Host;
use super::processes::{Processes, visible};
use super::throttles::Awaited;
use crate::capture::wire::{self, stack_record, task_record, thread_record, wait_facts};
use crate::model::{
    Event, FileId, Hold, IdMap, Name, Nanos, Origin, Process, Request, Site, Thread, ThreadId,
};

/// How many exited threads are remembered: those that dirtied pages, and the others.
const DEPARTED_DIRTIERS: usize = 8192;
const DEPARTED_OTHERS: usize = 2048;
/// How many threads can be between their exit and their last wake-up of another thread.
const DYING: usize = 128;

#[derive(Default)]
pub struct Threads {
    by_tid: IdMap<u32, KnownThread>,
    pub processes: Processes,
    /// Each thread that has dirtied pages and is remembered.
    dirtiers: FxHashMap<ThreadId, Process>,
    departed: [VecDeque<ThreadId>; 2],
    /// The latest to have exited, with their tids.
    dying: VecDeque<(u32, ThreadId)>,
    /// Threads that no new request will name.
    pub retired: Vec<ThreadId>,
    last_id: u32,
    own_pid: u32,
    /// Whether `processes` is kept at all.
    knows_processes: bool,
}

/// A living thread, with what the decoder remembers of it between records.
pub struct KnownThread {
    pub id: ThreadId,
    pub thread: Arc<Thread>,
    /// Its process, unless it is a kernel thread. This copy saves every request a load through
    /// `thread`.
    pub program: Option<Process>,
    born: Nanos,
    tgid: u32,
    /// A main thread that was defined along with another, and has not been seen itself.
    inferred: bool,
    /// The context or cgroup in its latest `works_for_record`.
    pub works_for: u64,
    /// The facts of its latest sleep, and the site that they gave.
    pub facts: wait_facts,
    pub site: Site,
    pub in_call: InCall,
}

/// What a thread has done in the call or fault that it is in.
#[derive(Default)]
pub struct InCall {
    /// When it last submitted a request.
    pub requested: Nanos,
    /// The file of the pages that it has asked for since it last woke or made a call.
    pub reading: Option<FileId>,
    pub fault: Option<Nanos>,
    /// The context of libaio or io_uring that it sleeps on.
    pub context: Option<u64>,
    pub stack: Option<Box<stack_record>>,
    /// Its latest request, since it last woke, was for swap.
    pub swapping: bool,
    /// The requests that it sleeps for, if a throttle may have them queued.
    pub throttled: Option<Awaited>,
    pub reclaiming: bool,
    /// The quota that has just stopped it, and the run queue in which it is listed.
    pub stopped: Option<Hold>,
    pub queue: u64,
    /// Whether it sleeps within a traced call; and when it last woke from such a sleep.
    pub asleep_in_call: bool,
    pub woke_in_call: Nanos,
    /// It has slept for something other than storage, as `open` does for a named pipe.
    pub idled: bool,
}

impl InCall {
    #[inline]
    pub fn note_request(&mut self, now: Nanos, request: &Request) {
        self.requested = now;
        self.swapping = request.origin == Origin::Swap;
        if matches!(request.origin, Origin::Read | Origin::Readahead) {
            self.reading = request.file;
        }
    }

    /// No tracepoint marks the end of a fault, so its sleep stands for it.
    pub fn begin_fault(&mut self, now: Nanos, awaited: Option<FileId>) -> Nanos {
        self.reading = awaited.or(self.reading);
        *self.fault.insert(now)
    }
}

impl Threads {
    pub fn new(own_pid: u32, knows_processes: bool) -> Self {
        Self { own_pid, knows_processes, ..Self::default() }
    }

    #[inline]
    pub fn get(&self, tid: u32) -> Option<&KnownThread> {
        self.by_tid.get(&tid)
    }

    #[inline]
    pub fn get_mut(&mut self, tid: u32) -> Option<&mut KnownThread> {
        self.by_tid.get_mut(&tid)
    }

    /// A thread that is alive, or has just exited. A thread closes its files, and wakes whoever
    /// waits for it, after its exit is recorded.
    #[inline]
    pub fn recent(&self, tid: u32) -> Option<ThreadId> {
        let dying = || self.dying.iter().rfind(|&&(exited, _)| exited == tid).map(|&(_, id)| id);
        self.get(tid).map(|known| known.id).or_else(dying)
    }

    pub fn announce(&mut self, record: &thread_record, cgroup: Option<Name>, out: &mut Emitter) {
        let seen = Process { pid: visible(record.local_pid), born: record.process_born };
        let (process, ancestors) =
            self.processes.get(record.tgid, seen.born).unwrap_or((seen, &[]));
        let thread = Thread {
            id: ThreadId(0),
            tid: visible(record.local_tid),
            comm: wire::name(&record.comm),
            process,
            process_comm: wire::name(&record.process_comm),
            ancestors: ancestors.to_vec(),
            cgroup,
            kernel: record.kernel != 0,
            own: process.pid == Some(self.own_pid),
        };
        // Define the main thread too, so that a process has exited once all its known threads have.
        let lives =
            !self.knows_processes || self.processes.get(record.tgid, process.born).is_some();
        if lives
            && record.header.tid != record.tgid
            && self.get(record.tgid).is_none_or(|main| main.born != process.born)
        {
            let main =
                Thread { tid: process.pid, comm: thread.process_comm.clone(), ..thread.clone() };
            self.define(record.tgid, record.tgid, process.born, main, out);
            self.by_tid.entry(record.tgid).and_modify(|main| main.inferred = true);
        }
        self.define(record.header.tid, record.tgid, record.born, thread, out);
    }

    fn define(&mut self, tid: u32, tgid: u32, born: Nanos, mut thread: Thread, out: &mut Emitter) {
        if let Some(known) = self.by_tid.get_mut(&tid).filter(|known| known.born == born) {
            known.inferred = false;
            // An exiting thread has lost its ids, so it keeps those that it had.
            let Thread { id, tid, process, .. } = *known.thread;
            thread =
                Thread { id, tid, process, ancestors: known.thread.ancestors.clone(), ..thread };
            if *known.thread != thread {
                known.program = (!thread.kernel).then_some(thread.process);
                known.thread = Arc::new(thread);
                out.emit(Event::Thread(known.thread.clone()));
            }
            return;
        }
        self.depart(tid, out);
        self.last_id = self.last_id.wrapping_add(1);
        thread.id = ThreadId(self.last_id);
        let known = KnownThread {
            id: thread.id,
            program: (!thread.kernel).then_some(thread.process),
            thread: Arc::new(thread),
            born,
            tgid,
            inferred: false,
            works_for: 0,
            facts: wait_facts::default(),
            site: Site::default(),
            in_call: InCall::default(),
        };
        out.emit(Event::Thread(known.thread.clone()));
        self.by_tid.insert(tid, known);
    }

    /// The thread with an id or, if no program has announced it, the main one of that process.
    pub fn find_or_infer(
        &mut self,
        tid: u32,
        host: &dyn Host,
        out: &mut Emitter,
    ) -> Option<ThreadId> {
        if self.get(tid).is_none() {
            let (process, ancestors) = self.processes.current(tid)?;
            let comm = host.comm(process.pid?)?;
            let main = Thread {
                id: ThreadId(0),
                tid: process.pid,
                comm: comm.clone(),
                process,
                process_comm: comm,
                ancestors: ancestors.to_vec(),
                cgroup: None,
                kernel: false,
                own: process.pid == Some(self.own_pid),
            };
            self.define(tid, tid, process.born, main, out);
            self.by_tid.entry(tid).and_modify(|main| main.inferred = true);
        }
        self.get(tid).map(|known| known.id)
    }

    /// The files of each thread's latest sleep.
    pub fn awaited_files(&self) -> impl Iterator<Item = FileId> {
        self.by_tid.values().flat_map(|known| [known.site.file, known.site.subject]).flatten()
    }

    pub fn define_pseudo_owner(
        &mut self,
        name: &str,
        cgroup: Option<Name>,
        out: &mut Emitter,
    ) -> ThreadId {
        self.last_id = self.last_id.wrapping_add(1);
        let (id, comm) = (ThreadId(self.last_id), Name::from(name));
        out.emit(Event::Thread(Arc::new(Thread {
            id,
            tid: None,
            comm: comm.clone(),
            // No real process is born at such a time.
            process: Process { pid: None, born: Nanos::MAX - Nanos::from(id.0) },
            process_comm: comm,
            ancestors: Vec::new(),
            cgroup,
            kernel: false,
            own: false,
        })));
        id
    }

    pub fn retire_pseudo_owner(&mut self, id: ThreadId, out: &mut Emitter) {
        out.emit(Event::ThreadExit(id));
        self.retired.push(id);
    }

    /// `tgid` is given if its process has ended too.
    pub fn exit(&mut self, tid: u32, born: Nanos, tgid: Option<u32>, out: &mut Emitter) {
        if self.get(tid).is_some_and(|known| known.born == born) {
            self.depart(tid, out);
        }
        let Some(tgid) = tgid else { return };
        self.processes.exit(tgid, born);
        // A main thread that ended before it was defined has no exit of its own to come.
        if self.get(tgid).is_some_and(|main| main.born <= born && main.inferred) {
            self.depart(tgid, out);
        }
    }

    fn depart(&mut self, tid: u32, out: &mut Emitter) {
        let Some(KnownThread { id, .. }) = self.by_tid.swap_remove(&tid) else { return };
        out.emit(Event::ThreadExit(id));
        if self.dying.len() == DYING {
            self.dying.pop_front();
        }
        self.dying.push_back((tid, id));
        let dirtier = self.dirtiers.contains_key(&id);
        let departed = &mut self.departed[usize::from(dirtier)];
        departed.push_back(id);
        let limit = if dirtier { DEPARTED_DIRTIERS } else { DEPARTED_OTHERS };
        if let Some(oldest) = (departed.len() > limit).then(|| departed.pop_front()).flatten() {
            self.dirtiers.remove(&oldest);
            self.retired.push(oldest);
        }
    }

    pub fn note_dirtier(&mut self, tid: u32) -> Option<ThreadId> {
        let known = self.by_tid.get(&tid)?;
        self.dirtiers.insert(known.id, known.thread.process);
        Some(known.id)
    }

    /// The process of a thread that dirtied pages, unless it has been forgotten.
    pub fn dirtier_process(&self, id: ThreadId) -> Option<Process> {
        self.dirtiers.get(&id).copied()
    }

    /// Keeps a stack for the call or fault that it was taken in.
    pub fn keep_stack(&mut self, record: Box<stack_record>) {
        if let Some(known) = self.get_mut(record.header.tid) {
            known.in_call.stack = Some(record);
        }
    }

    pub fn reset_for_gap(&mut self) {
        self.by_tid.values_mut().for_each(|known| known.in_call = InCall::default());
    }

    /// Learns of processes whose birth was missed, and gives their threads their ancestors.
    pub fn take_task_list(&mut self, listed: &[task_record], out: &mut Emitter) {
        let added: FxHashSet<_> = self.processes.add_listed(listed).into_iter().collect();
        for known in self.by_tid.values_mut().filter(|known| added.contains(&known.tgid)) {
            if let Some((_, ancestors)) = self.processes.get(known.tgid, known.thread.process.born)
            {
                known.thread =
                    Arc::new(Thread { ancestors: ancestors.to_vec(), ..(*known.thread).clone() });
                out.emit(Event::Thread(known.thread.clone()));
            }
        }
    }

    /// Ends the threads and processes that are older than a survey, and that it did not list.
    pub fn keep_only(&mut self, began: Nanos, listed: &[task_record], out: &mut Emitter) {
        let living = listed.iter().filter(|task| task.process_alive != 0);
        let tgids: FxHashSet<_> = living.map(|task| (task.tgid, task.process_born)).collect();
        self.processes.retain(|tgid, process| {
            process.pid.is_none() || process.born >= began || tgids.contains(&(tgid, process.born))
        });
        let tids: FxHashSet<_> = listed.iter().map(|task| (task.header.tid, task.born)).collect();
        let missed = |(&tid, known): (&u32, &KnownThread)| {
            (known.thread.tid.is_some() && known.born < began && !tids.contains(&(tid, known.born)))
                .then_some(tid)
        };
        for tid in self.by_tid.iter().filter_map(missed).collect::<Vec<_>>() {
            self.depart(tid, out);
        }
    }
}
