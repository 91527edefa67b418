//! Follows a wait from waiter to waker, to its root.
//!
//! Each step looks at what the next thread did during exactly the time for which the previous
//! thread waited. Where that is not known, the chain ends as unknown.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::culprits::{self, ComparisonCache, DiskWait};
use super::rules::{NOTABLE, is_most, is_notable, share};
use super::time_set::TimeRange;
use crate::analysis::measure::Measure;
use crate::analysis::measure::disk_history::CompletedRequest;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::thread_history::Stretch;
use crate::model::{
    CallKind, Cause, Causes, Chain, DeviceId, FileId, Link, Nanos, Note, NoteId, Op, Origin, Root,
    ThreadId,
};

const MAX_STEPS: usize = 16;
/// How many waiters are skipped in a queue in which each hands the lock to the next.
const MAX_HANDOFFS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Step {
    pub thread: ThreadId,
    pub stretch: Stretch,
}

/// The steps of a chain, of which there is at least one.
pub struct WaitChain {
    pub steps: Vec<Step>,
    pub root: Root,
}

impl WaitChain {
    pub fn new(mut step: Step, measure: &Measure) -> Self {
        let (mut steps, mut seen) = (Vec::new(), FxHashSet::default());
        loop {
            steps.push(step);
            let next = next(&step, false, &seen, measure);
            let root = match next {
                Ok(_) if steps.len() == MAX_STEPS => Root::TooDeep,
                Ok(next) => {
                    seen.insert(step.thread);
                    step = past_queue(&step, next, &mut seen, measure);
                    continue;
                }
                Err(root) => root.unwrap_or_else(|| root_of(&step.stretch, measure)),
            };
            return Self { steps, root };
        }
    }

    pub fn to_report(&self, comparisons: &mut ComparisonCache, measure: &Measure) -> Chain {
        let places = 0..self.steps.len();
        let mut links =
            Vec::from_iter(places.map(|at| link(&self.steps, at, comparisons, measure)));
        for (link, next) in links.iter_mut().zip(&self.steps[1..]) {
            if link.holder.is_some() {
                link.holder = measure.threads.who(Some(next.thread));
            }
        }
        let ends_in_sync = self.steps.last().and_then(|it| synced_device(it, measure)).is_some();
        let root =
            if ends_in_sync && self.root == Root::Unknown { Root::Device } else { self.root };
        Chain { links, root }
    }
}

/// Skips the threads that were only waiting for the same lock as `waiter`.
fn past_queue(
    waiter: &Step,
    mut step: Step,
    seen: &mut FxHashSet<ThreadId>,
    measure: &Measure,
) -> Step {
    for _ in 0..MAX_HANDOFFS {
        let is_same_queue =
            step.stretch.lock_id().is_some_and(|lock| Some(lock) == waiter.stretch.lock_id());
        if is_same_queue {
            step = head_of_queue(&step, measure).unwrap_or(step);
        }
        let Some(substitute_path) =
            is_same_queue.then(|| next(&step, true, seen, measure).ok()).flatten()
        else {
            break;
        };
        seen.insert(step.thread);
        step = substitute_path;
    }
    step
}

/// The wait of the thread furthest ahead in this step's queue that was itself only waiting.
fn head_of_queue(step: &Step, measure: &Measure) -> Option<Step> {
    let (threads, Stretch { from, to, .. }) = (&measure.threads, step.stretch);
    let (queue, number) = threads.get(Some(step.thread))?.timeline.last_lock_wait?;
    let head =
        threads.shared.lock_handoffs.ahead_of(number, (from, to)).take(MAX_HANDOFFS).last()?;
    let parts = threads.get(Some(head.thread))?.timeline.between(from, head.during.1);
    let waits = parts.map(|(part, _)| part).filter(|part| part.lock_id() == Some(queue));
    Some(Step { thread: head.thread, stretch: waits.max_by_key(|part| part.ns)? })
}

/// The next step: what the awaited thread was doing. An error ends the chain, and has the root if
/// the step's own cause does not imply it.
fn next(
    step: &Step,
    is_same_queue: bool,
    seen: &FxHashSet<ThreadId>,
    measure: &Measure,
) -> Result<Step, Option<Root>> {
    let Stretch { from, to, ns, cause, facts, .. } = step.stretch;
    let threads = &measure.threads;
    let is_open = threads
        .get(Some(step.thread))
        .and_then(|state| state.timeline.present(to))
        .is_some_and(|present| present.from <= from);
    match cause {
        Cause::Thread | Cause::Lock | Cause::Other | Cause::RemoteFs => {}
        Cause::Backpressure | Cause::Peer | Cause::Journal => {}
        Cause::Idle if is_same_queue && !is_open => {}
        // A program such as flock(1) holds a lock for its child.
        Cause::Idle if facts.call == Some(CallKind::Wait) => {}
        // Only the thread's wake-up will show whether this sleep is a wait.
        Cause::Idle if is_open && facts.call.is_some_and(CallKind::can_await_thread) => {
            return Err(Some(Root::Unknown));
        }
        _ => return Err(None),
    }
    let committer = || {
        let device = (cause == Cause::Journal).then(|| device_of(&step.stretch, measure))??;
        threads.shared.throttled.get(&measure.devices.whole(device)).copied()
    };
    let waker = facts.by.get(ThreadId).filter(|_| measure.run.features.why);
    let thread = waker.or_else(committer).ok_or(None)?;
    if thread == step.thread || seen.contains(&thread) {
        return Err(Some(Root::Cycle));
    }
    let other = threads.get(Some(thread)).ok_or(Some(Root::Unknown))?;
    // A file lock or a pipe belongs to a process, and only the wake-up shows which thread had it.
    // That does not matter if the process is stopped, since a stop holds all its threads.
    let is_of_process = cause == Cause::Backpressure
        || matches!(facts.call, Some(CallKind::Flock | CallKind::Fcntl));
    let is_stopped =
        other.timeline.present(to).is_some_and(|present| present.cause == Cause::Stopped);
    if is_open && is_of_process && !is_stopped && threads.processes.living(other.process) > 1 {
        return Err(None);
    }
    let mut causes = Causes::default();
    other.timeline.between(from, to).for_each(|(part, _)| causes[part.cause] += part.ns);
    let (held, is_program) = (causes.stalled(), !other.thread.kernel);
    let unblocked = [Cause::Idle, Cause::Running].into_iter().max_by_key(|&cause| causes[cause]);
    let chosen = match cause {
        // A brief wait of the other thread does not explain a long wait of this one, whatever
        // became of the rest of the time.
        Cause::Thread => causes.worst().filter(|_| is_notable(held, ns)),
        // A commit always waits for its own device, so only another cause continues the chain.
        Cause::Journal => causes.worst().filter(|&cause| {
            !cause.is_on_device() && cause != Cause::Other && is_most(causes[cause], ns)
        }),
        _ if is_most(held, ns) => causes.worst(),
        Cause::Lock | Cause::Idle | Cause::Backpressure | Cause::Peer
            if is_program && is_most(causes.total(), ns) =>
        {
            unblocked.filter(|&cause| causes[cause] > held).or(causes.worst())
        }
        _ => None,
    };
    chosen.and_then(|chosen| step_of(other, (from, to), chosen)).ok_or(None)
}

/// A step made of a thread's time with the `chosen` cause.
pub fn step_of(other: &ThreadAccount, (from, to): TimeRange, chosen: Cause) -> Option<Step> {
    let parts = || {
        other.timeline.between(from, to).map(|(part, _)| part).filter(|part| part.cause == chosen)
    };
    let longest = parts().max_by_key(|part| part.ns)?;
    // Stretches that waited for another thread or disk than the longest did must not be added to
    // the longest.
    let alike = parts().filter(|part| match chosen.is_on_device() {
        true => part.facts.place == longest.facts.place,
        false => part.facts.by == longest.facts.by,
    });
    let stretch = alike.fold(Stretch { ns: 0, ..longest }, |sum, part| Stretch {
        from: sum.from.min(part.from),
        to: sum.to.max(part.to),
        ns: sum.ns + part.ns,
        ..sum
    });
    Some(Step { thread: other.id, stretch })
}

fn root_of(stretch: &Stretch, measure: &Measure) -> Root {
    let note = measure.note(stretch.facts.note.get(NoteId));
    match stretch.cause {
        Cause::IoLimit | Cause::CpuLimit => Root::Limit,
        Cause::Swap | Cause::Memory | Cause::Dirty
            if note.is_some_and(|note| note.cgroup.is_some()) =>
        {
            Root::Limit
        }
        Cause::Swap | Cause::Memory => Root::Memory,
        Cause::Frozen => Root::Frozen,
        Cause::Stopped => Root::Stopped,
        Cause::Backpressure => Root::Reader,
        Cause::Peer => Root::Peer,
        Cause::RemoteFs => Root::Remote,
        Cause::CpuQueue => Root::Cpu,
        Cause::Running => Root::Running,
        Cause::Idle => Root::Idle,
        cause if cause.is_on_device() && device_of(stretch, measure).is_some() => Root::Device,
        _ => Root::Unknown,
    }
}

/// The device that a stretch concerns: the one that its cause names, that of its file, or else the
/// disk of its latest request, if that was in use meanwhile.
pub fn device_of(stretch: &Stretch, measure: &Measure) -> Option<DeviceId> {
    let Stretch { cause, facts, from, .. } = *stretch;
    let named = measure.note(facts.note.get(NoteId)).and_then(|note| note.device);
    let files = [facts.subject, facts.file].map(|id| measure.files.get(id.get(FileId)));
    let of_file = || files.iter().flatten().find_map(|file| file.device);
    let latest = || facts.place.get(DeviceId).filter(|&id| measure.devices.was_busy(id, from));
    match cause {
        Cause::Swap => latest(),
        Cause::Memory => files[0].and_then(|file| file.device),
        // The journal's own thread ends a wait for a commit.
        Cause::Journal => {
            of_file().or_else(|| measure.threads.get(facts.by.get(ThreadId))?.disk).or_else(latest)
        }
        _ if cause.is_on_device() || cause == Cause::IoLimit => {
            of_file().or_else(|| disk_of_filesystem_sync(stretch, measure)).or_else(latest)
        }
        _ => named,
    }
}

/// The device that the kernel's flusher threads were writing to while this step waited for them,
/// and whether that device is a guess. The kernel does not flag such a wait as I/O.
pub fn flushed_device(step: &Step, measure: &Measure) -> Option<(DeviceId, bool)> {
    let Stretch { from, to, cause, facts, .. } = step.stretch;
    let function = measure.note(facts.note.get(NoteId)).and_then(|note| note.function.as_deref());
    let awaits_flusher = facts.call.is_some_and(CallKind::awaits_writeback)
        || function == Some("wb_wait_for_completion");
    if cause != Cause::Other || !awaits_flusher && measure.run.knows(Cause::Lock) {
        return None;
    }
    let of_file = measure.files.get(facts.file.get(FileId)).and_then(|file| file.device);
    if let Some(device) = of_file.or_else(|| disk_of_filesystem_sync(&step.stretch, measure)) {
        return Some((device, false));
    }
    let process = measure.threads.info(Some(step.thread))?.process;
    let is_its = |owner| measure.threads.info(owner).is_some_and(|it| it.process == process);
    let is_awaited = |served: &CompletedRequest| facts.call.is_some() || is_its(served.owner);
    Some((disk_writing((from, to), is_awaited, measure)?, true))
}

/// The disk that spent nearly all of a time on writes that are `awaited`.
fn disk_writing(
    (from, to): TimeRange,
    awaited: impl Fn(&CompletedRequest) -> bool,
    measure: &Measure,
) -> Option<DeviceId> {
    let writing = |disk| {
        let served = measure.disk_history.between(disk, (from, to));
        let served = served.into_iter().flat_map(|(requests, _)| requests);
        let writes = served.filter(|request| request.op != Op::Read && awaited(request));
        (writes.map(|request| request.busy_time).sum::<Nanos>(), disk)
    };
    let (busy, disk) = measure.disk_history.disks().map(writing).max()?;
    (share(busy, to - from) >= 1.0 - NOTABLE).then_some(disk)
}

/// `sync` and `umount` have no open file to show their device, and may make no request of their
/// own. `sync` waits for any write but a direct one, and `umount` for those of the files under its
/// path. While a disk is silent, `sync` may be waiting for that disk instead.
pub fn disk_of_filesystem_sync(stretch: &Stretch, measure: &Measure) -> Option<DeviceId> {
    let Stretch { from, to, facts, .. } = *stretch;
    match facts.call? {
        CallKind::Sync if !measure.devices.is_any_silent(from) => {
            let is_awaited = |served: &CompletedRequest| {
                served.origin != Origin::Direct && served.op != Op::Discard
            };
            disk_writing((from, to), is_awaited, measure)
        }
        CallKind::Umount => {
            let mount = measure.files.path(facts.file.get(FileId))?;
            let is_below = |served: &CompletedRequest| {
                let file = measure.files.path(served.file);
                file.is_some_and(|file| Path::new(&*file).starts_with(&*mount))
            };
            disk_writing((from, to), is_below, measure)
        }
        _ => None,
    }
}

fn awaits_flusher_in_sync(Step { stretch, .. }: &Step) -> bool {
    stretch.cause == Cause::Other && stretch.facts.call.is_some_and(CallKind::awaits_writeback)
}

/// The device on which a sync waited for the kernel's flusher threads, if that is certain.
pub fn synced_device(step: &Step, measure: &Measure) -> Option<DeviceId> {
    let (device, is_guess) =
        awaits_flusher_in_sync(step).then(|| flushed_device(step, measure))??;
    (!is_guess).then_some(device)
}

/// Describes a step as a wait for `device`.
pub fn disk_wait<'a>(step: &Step, device: DeviceId, measure: &'a Measure) -> Option<DiskWait<'a>> {
    let Stretch { from, to, cause, facts, .. } = step.stretch;
    Some(DiskWait {
        device,
        during: (from, to),
        waiter: measure.threads.get(Some(step.thread))?,
        call: facts.call,
        file: facts.subject.get(FileId).or(facts.file.get(FileId)),
        cause,
    })
}

/// The names that go with a stretch's cause.
pub fn note_of(stretch: &Stretch, measure: &Measure) -> Note {
    let note = measure.note(stretch.facts.note.get(NoteId)).cloned().unwrap_or_default();
    let is_futex = stretch.is_for_lock() && stretch.facts.call == Some(CallKind::Futex);
    Note { lock: note.lock.or(is_futex.then(|| "futex".into())), ..note }
}

fn link(steps: &[Step], at: usize, comparisons: &mut ComparisonCache, measure: &Measure) -> Link {
    let step = &steps[at];
    let Stretch { from, to, ns, cause, facts, .. } = step.stretch;
    let (threads, during) = (&measure.threads, (from, to));
    let synced = (at + 1 == steps.len()).then(|| synced_device(step, measure)).flatten();
    let (by, device) = (facts.by.get(ThreadId), synced.or(device_of(&step.stretch, measure)));
    let note = note_of(&step.stretch, measure);
    let program = threads.info(by).filter(|thread| !thread.kernel).and(threads.who(by));
    let is_fuse = note.filesystem.as_ref().is_some_and(|kind| kind.starts_with("fuse"));
    // A flusher thread waits on behalf of the program whose sync it carries out.
    let is_kernels = threads.info(Some(step.thread)).is_some_and(|thread| thread.kernel);
    let syncer = steps[..at].last().filter(|before| is_kernels && awaits_flusher_in_sync(before));
    let asked = device
        .filter(|_| cause.is_on_device() || synced.is_some())
        .and_then(|device| disk_wait(syncer.unwrap_or(step), device, measure))
        .map(|wait| DiskWait { during, cause, ..wait });
    let served = asked.map(|wait| culprits::on_disk(&wait, comparisons, measure));
    let cpu = facts.place.get(|cpu| cpu).filter(|_| cause == Cause::CpuQueue);
    Link {
        who: threads.who(Some(step.thread)).unwrap_or_default(),
        cause,
        ns,
        during,
        awaited: facts.awaited,
        call: facts.call,
        file: measure.files.path(facts.subject.get(FileId).or(facts.file.get(FileId))),
        device: measure.devices.name(device),
        cgroup_label: note.cgroup.as_ref().map(|cgroup| threads.services.label(cgroup).into()),
        note,
        holder: program.clone().filter(|_| cause == Cause::Lock),
        sender: program.clone().filter(|_| cause == Cause::Stopped),
        reader: program.clone().filter(|_| cause == Cause::Backpressure),
        peer: program.clone().filter(|_| cause == Cause::Peer),
        daemon: program.filter(|_| is_fuse),
        served_ns: served.as_ref().map(|disk_use| disk_use.ns),
        culprits: served.map(|served| served.culprits).unwrap_or_default(),
        rivals: cpu
            .map(|cpu| culprits::rivals(cpu, during, step.thread, measure))
            .unwrap_or_default(),
    }
}
