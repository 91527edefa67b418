//! Files each wait under the root of its chain. It does the same for each late reply and each
//! failed request.

use std::sync::Arc;

use super::chains::{self, Step, WaitChain, device_of};
use super::culprits;
use super::recent_waits::{
    KeptWaiting, NamedTask, RecentWait, RecentWaits, RootKey, ServiceKey, WaitPath, WaitSeries,
};
use super::rules::{COMPUTING, is_most, share};
use super::server_delays::{self, Delay};
use super::time_set::TimeRange;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::thread_history::Stretch;
use crate::analysis::measure::timeline::Episode;
use crate::analysis::measure::windows::{Sum, Timings};
use crate::analysis::measure::{Failure, LateReply, Measure};
use crate::model::{
    CallKind, Cause, ChainLock, DeviceId, FileId, FindingKind as Kind, LONG_WAIT, MILLISECOND,
    Nanos, Note, Root, SECOND, Stall, ThreadId,
};

/// How many of a thread's latest stretches are searched for the threads that it works with.
const LATEST_STRETCHES: usize = 16;

/// Where a chain ends, as the verdict needs it.
struct ChainEnd<'a> {
    source: RootKey,
    path: WaitPath,
    /// The last thread that waited.
    waiter: &'a ThreadAccount,
    culprit_cpu: f64,
}

fn process(state: &ThreadAccount) -> NamedTask {
    NamedTask::process(state.service, &state.thread)
}

fn series<'a>(
    waits: &'a mut RecentWaits,
    victim: &ThreadAccount,
    source: RootKey,
) -> &'a mut WaitSeries {
    waits.0.entry((ServiceKey::of(victim), source)).or_default()
}

/// `None` if nobody was waiting for anything.
fn chain_end<'a>(
    chain: &WaitChain,
    victim: &ThreadAccount,
    measure: &'a Measure,
) -> Option<ChainEnd<'a>> {
    let (steps, threads) = (&chain.steps, &measure.threads);
    let last = steps.last()?;
    let waits_for_other_thread =
        |step: &Step| matches!(step.stretch.cause, Cause::Lock | Cause::Backpressure | Cause::Peer);
    // The step that the root is named after.
    let at = match last.stretch.cause {
        _ if chain.root == Root::Cycle => steps.iter().position(waits_for_other_thread),
        Cause::Running | Cause::Idle => steps.iter().rposition(waits_for_other_thread),
        // The parent of a vfork waits for its child.
        Cause::Other if last.stretch.facts.call == Some(CallKind::Fork) => return None,
        _ => Some(steps.len() - 1),
    };
    let at = at.or(matches!(chain.root, Root::Unknown | Root::Cycle).then_some(steps.len() - 1))?;
    let (step, Stretch { cause, facts, .. }) = (&steps[at], steps[at].stretch);
    let program = |id| threads.get(id).filter(|state| !state.thread.kernel);
    // A kernel thread waits for a device on behalf of the program that waits for that thread.
    let on_behalf_of = steps[..=at].iter().rposition(|step| program(Some(step.thread)).is_some());
    let caller = on_behalf_of.filter(|_| cause.is_on_device()).unwrap_or(at);
    let (waiter, work) = (threads.get(Some(steps[caller].thread))?, steps[caller].stretch.facts);
    let note = chains::note_of(&step.stretch, measure);
    let (other, flushed) = (program(facts.by.get(ThreadId)), chains::flushed_device(step, measure));
    let kind = match cause {
        _ if flushed.is_some() => Kind::Device,
        Cause::Dirty if chain.root == Root::Limit => Kind::IoLimit,
        _ => Kind::of(cause),
    };
    let between = |step: &Step| Some(NamedTask::thread(threads.get(Some(step.thread))?).who);
    let mut path = WaitPath {
        through: steps[1..=at].iter().filter_map(between).collect(),
        lock: chain_lock(&steps[..=at], measure),
        call: work.call.filter(|&call| call != CallKind::Other),
        file: measure.files.path(work.file.get(FileId)),
        awaits_flusher: caller < at || flushed.is_some(),
        subject: measure.files.path(facts.subject.get(FileId)),
        device: flushed.map(|(device, _)| device).or(device_of(&step.stretch, measure)),
        note: Note {
            function: note
                .function
                .clone()
                .filter(|_| matches!(kind, Kind::Unknown | Kind::Memory)),
            ..note
        },
        is_direct: waiter.service == victim.service || waiter.thread.kernel,
        is_follower: waiter.service == victim.service && waiter.id != victim.id,
        may_be_harmless: steps[..at].iter().any(|step| is_supervising(step, waiter, measure)),
        ..WaitPath::new(kind, chain.root)
    };
    let (mut source, mut culprit_cpu) =
        (RootKey { note: Note { limit: None, ..path.note.clone() }, ..RootKey::new(kind) }, 0.0);
    let is_seen_to_end = matches!(chain.root, Root::Running | Root::Idle | Root::Cycle);
    match kind {
        Kind::Device | Kind::Journal | Kind::Dirty => {
            path.is_doubtful = path.device.is_none() || flushed.is_some_and(|(_, guess)| guess);
            let device = path.device.map(|device| measure.devices.whole(device));
            source = RootKey { device, ..RootKey::new(Kind::Device) };
        }
        Kind::Cpu => culprit_cpu = blame_rival(step, waiter, &mut path, measure),
        Kind::Lock => {
            let end = steps[at + 1..].last().filter(|_| chain.root != Root::Cycle);
            let holder = end.map_or(other, |end| program(Some(end.thread)));
            (path.culprit, path.is_doubtful) =
                (holder.map(|state| NamedTask::thread(state)), !is_seen_to_end);
            source.file = path.subject.clone().or(path.file.clone());
            // A process that waits for a file lock of its own shows nothing of why the lock is
            // held.
            if !is_seen_to_end
                && holder.is_some_and(|state| state.process == waiter.process)
                && matches!(path.call, Some(CallKind::Flock | CallKind::Fcntl))
            {
                path.kind = Kind::Unknown;
            }
            source.party =
                holder.filter(|_| source.file.is_none()).map_or(0, |state| state.service);
        }
        Kind::Peer | Kind::Backpressure => {
            (path.culprit, path.is_doubtful) = (other.map(|state| process(state)), other.is_none());
            path.is_routine = !steps[0].stretch.holds_up();
            source.party = other.map_or(0, |other| other.service);
        }
        Kind::RemoteFs => {
            let is_fuse =
                path.note.filesystem.as_ref().is_some_and(|kind| kind.starts_with("fuse"));
            path.culprit = other.filter(|_| is_fuse).map(|state| process(state));
            path.is_unanswered = threads.shared.was_silent(&step.stretch);
        }
        Kind::Stopped => {
            path.culprit = other.map(|state| process(state));
            // A job that its user stopped from the terminal is not in trouble.
            path.is_routine =
                at == 0 && path.note.signal.as_deref().is_some_and(|signal| signal != "SIGSTOP");
            if let Some(remote) = steps.iter().rfind(|step| step.stretch.cause == Cause::RemoteFs) {
                let Note { mount, filesystem, .. } = chains::note_of(&remote.stretch, measure);
                (path.kind, path.is_unanswered) = (Kind::RemoteFs, true);
                (path.note.mount, path.note.filesystem) = (mount, filesystem);
                path.culprit = Some(process(waiter));
            }
        }
        Kind::CpuLimit => path.is_cpu_hog = is_cpu_hog(waiter, measure),
        // Reclaim, compaction and swapping have one root.
        Kind::Memory | Kind::Swap => (source.kind, source.note.function) = (Kind::Memory, None),
        Kind::Unknown => path.is_doubtful = true,
        _ => {}
    }
    Some(ChainEnd { source, path, waiter, culprit_cpu })
}

/// Whether the step is an event loop that another service woke. Such a loop may have been waiting
/// for anything.
fn is_supervising(step: &Step, woken_by: &ThreadAccount, measure: &Measure) -> bool {
    let Stretch { cause, facts, .. } = step.stretch;
    cause == Cause::Thread
        && matches!(facts.call, Some(CallKind::Poll | CallKind::Select | CallKind::EpollWait))
        && measure
            .threads
            .get(Some(step.thread))
            .is_some_and(|state| state.service != woken_by.service)
}

/// The last lock that a thread waited for, before the last of these steps. A futex also counts as a
/// lock if its waiter earlier made the same call on the same file as the holder: that is how a
/// language runtime's own lock shows.
fn chain_lock(steps: &[Step], measure: &Measure) -> Option<ChainLock> {
    let work = |stretch: &Stretch| (stretch.facts.call, stretch.facts.file.get(FileId));
    let takes_turns = |waiter: &Step, holder: &Step| {
        let history = measure
            .threads
            .get(Some(waiter.thread))
            .into_iter()
            .flat_map(|state| state.timeline.history.after(0));
        let mut earlier =
            history.filter(|stretch| stretch.cause.is_on_device() && work(stretch).1.is_some());
        waiter.stretch.facts.call == Some(CallKind::Futex)
            && earlier.any(|stretch| work(&stretch) == work(&holder.stretch))
    };
    let is_lock =
        |[waiter, holder]: &&[Step; 2]| waiter.stretch.is_for_lock() || takes_turns(waiter, holder);
    let [waiter, holder] = steps.array_windows().rfind(is_lock)?;
    let (facts, note) = (waiter.stretch.facts, chains::note_of(&waiter.stretch, measure));
    Some(ChainLock {
        lock: note.lock,
        file: measure.files.path(facts.subject.get(FileId).or(facts.file.get(FileId))),
        holder: measure.threads.get(Some(holder.thread)).map(|state| NamedTask::thread(state).who),
    })
}

/// Whether either thread's program has just woken the other, as a client and its server do, or the
/// two ends of a pipe.
fn works_with(one: &ThreadAccount, other: &ThreadAccount, measure: &Measure) -> bool {
    let was_woken = |sleeper: &ThreadAccount, by: &ThreadAccount| {
        let sleeps = sleeper.timeline.history.after(0).take(LATEST_STRETCHES);
        let mut wakers =
            sleeps.filter_map(|stretch| measure.threads.get(stretch.facts.by.get(ThreadId)));
        wakers.any(|waker| waker.program == by.program)
    };
    was_woken(one, other) || was_woken(other, one)
}

fn is_cpu_hog(state: &ThreadAccount, measure: &Measure) -> bool {
    state.timeline.ran.is_none_or(|ran| ran >= COMPUTING)
        && !measure.threads.processes.server(state.process).has_replied
}

/// Names in `path` the program that had the CPU. Returns the share of the wait in which that
/// program had it.
fn blame_rival(step: &Step, waiter: &ThreadAccount, path: &mut WaitPath, measure: &Measure) -> f64 {
    let Stretch { from, to, ns, facts, .. } = step.stretch;
    let cpu = facts.place.get(|cpu| cpu);
    let rivals =
        cpu.map_or(Vec::new(), |cpu| culprits::on_cpu(cpu, (from, to), step.thread, measure));
    let is_other =
        |rival: &ThreadAccount| rival.program != waiter.program && rival.process != waiter.process;
    let time = |counts: &dyn Fn(&ThreadAccount) -> bool| -> Nanos {
        rivals.iter().filter(|rival| counts(rival.thread)).map(|rival| rival.ns).sum()
    };
    let all = time(&|_| true);
    let top = rivals.iter().filter(|rival| is_other(rival.thread)).min_by_key(|rival| rival.rank());
    let top = top.map(|rival| rival.thread).filter(|_| is_most(time(&is_other), ns));
    path.is_doubtful = !is_most(all, ns);
    path.culprit = top.map(process);
    // A thread that takes all the CPU it can get must expect to share it, unless a filter singles
    // that thread out.
    let is_cpu_hog = is_cpu_hog(waiter, measure);
    // iowatch's own use of the CPU is reported, but not as the trouble that is being looked for.
    let is_observer = |top: &ThreadAccount| {
        rivals
            .iter()
            .map(|rival| rival.thread)
            .any(|state| state.thread.own && state.program == top.program)
    };
    let rival = top.filter(|top| {
        top.service != waiter.service && !is_observer(top) && !works_with(waiter, top, measure)
    });
    path.is_routine = rival.is_none_or(|rival| is_cpu_hog && (rival.selected || !waiter.selected));
    path.is_unjudged =
        path.is_routine && (cpu.is_none() || rival.is_some() && waiter.timeline.ran.is_none());
    top.map_or(0.0, |top| share(time(&|rival| rival.program == top.program), ns))
}

/// The end of a chain. A wait for a server is followed on to whatever kept that server from
/// answering.
fn through_server<'a>(
    chain: &WaitChain,
    victim: &ThreadAccount,
    measure: &'a Measure,
) -> Option<ChainEnd<'a>> {
    let mut found = chain_end(chain, victim, measure)?;
    let asked = chain.steps.iter().rposition(|step| step.stretch.cause == Cause::Peer);
    let Some(at) = asked.filter(|_| found.path.kind == Kind::Peer) else { return Some(found) };
    let Stretch { from, to, facts, .. } = chain.steps[at].stretch;
    match facts
        .by
        .get(ThreadId)
        .and_then(|server| server_delays::delay(server, (from, to), measure))
    {
        Some(Delay::Held(step)) => {
            let mut rest = WaitChain::new(step, measure);
            rest.steps.splice(..0, chain.steps[..=at].iter().copied());
            return chain_end(&rest, victim, measure).or(Some(found));
        }
        Some(Delay::Computing(_)) => found.path.end = Root::Running,
        _ => {}
    }
    Some(found)
}

/// A wait with its chain.
pub struct FollowedWait<'a> {
    pub episode: &'a Episode,
    pub chain: WaitChain,
    pub victim: &'a ThreadAccount,
    /// The share of it that the filters on requests select.
    pub selected: f64,
}

impl FollowedWait<'_> {
    /// Adds to `waits` the part of this wait after `since`. Returns the device that it waited for.
    pub fn enter(
        &self,
        waits: &mut RecentWaits,
        since: Nanos,
        example: impl FnOnce() -> Box<Stall>,
        measure: &Measure,
    ) -> Option<DeviceId> {
        let Self { episode, ref chain, victim, selected } = *self;
        let ChainEnd { mut source, mut path, waiter, culprit_cpu } =
            through_server(chain, victim, measure)?;
        let (weight, (began, to), device) = (episode.weight, episode.during, path.device);
        let length = (weight.ns as f64 * selected) as Nanos;
        let during = (to.saturating_sub(length).max(since), to);
        if during.0 >= to {
            return device;
        }
        if source == RootKey::new(Kind::Device) {
            let was_busy = |&id: &DeviceId| measure.devices.was_busy(id, began);
            let busy = Vec::from_iter(waits.devices(ServiceKey::of(victim)).filter(was_busy));
            source.device = busy.first().copied().filter(|_| busy.len() == 1);
        }
        // A standby waits for its lock from its start, and for ever, and is in no trouble.
        if matches!(path.call, Some(CallKind::Flock | CallKind::Fcntl)) && path.kind == Kind::Lock {
            path.may_be_harmless =
                episode.ongoing && matches!(path.end, Root::Idle | Root::Unknown);
            let is_asked_about = measure.run.filter.selects_threads();
            path.is_routine = path.may_be_harmless && episode.began_earlier && !is_asked_about;
        }
        // The part before a gap has already been counted as a wait.
        let earlier = episode.earlier.as_ref().map(|earlier| earlier.causes.stalled());
        let longest = length.min(to - began) + earlier.unwrap_or(0);
        let is_compared = matches!(source.kind, Kind::Lock | Kind::RemoteFs)
            && !episode.ongoing
            && longest < LONG_WAIT;
        let series = series(waits, victim, source);
        if is_compared {
            let timings = Timings { count: weight.count.into(), time: length, longest, slow: 0 };
            series.timings.entry(path.call).or_default().at(measure.now).absorb(timings);
        }
        let is_client = chain.steps[0].stretch.cause == Cause::Peer && !path.is_routine;
        if longest >= measure.run.slow && (is_client || path.lock.is_some()) {
            let asked = chain.steps[0].stretch.facts.by.get(ThreadId).filter(|_| is_client);
            series.add_kept(KeptWaiting {
                during,
                is_ongoing: episode.ongoing,
                program: waiter.program,
                server: measure.threads.get(asked).map_or(victim.service, |state| state.service),
            });
        }
        let is_example = longest >= series.example.0 || to > series.example.1 + SECOND;
        if is_example && !episode.ongoing {
            series.example = (longest, to);
        }
        let known = series.waits.iter().rev().take(4).find(|wait| *wait.path == path);
        series.add(RecentWait {
            victim: Some(victim.thread.clone()),
            waiter: Some((waiter.program, waiter.thread.clone())),
            during,
            count: if earlier.is_some() { 0 } else { weight.count.into() },
            longest,
            is_ongoing: episode.ongoing,
            culprit_cpu,
            path: known.map_or_else(|| Arc::new(path), |wait| wait.path.clone()),
            example: (is_example && measure.gives_examples).then(|| example().into()),
        });
        device
    }
}

fn plain_wait(
    victim: Option<&ThreadAccount>,
    during: TimeRange,
    is_ongoing: bool,
    path: WaitPath,
) -> RecentWait {
    let (victim, longest) = (victim.map(|state| state.thread.clone()), during.1 - during.0);
    let (waiter, path, example) = (None, Arc::new(path), None);
    RecentWait {
        victim,
        waiter,
        during,
        count: 1,
        longest,
        is_ongoing,
        culprit_cpu: 0.0,
        path,
        example,
    }
}

/// Files a late reply. If the server was held up, its own waits are filed separately, so this only
/// notes that they kept a client waiting.
pub fn enter_reply(
    waits: &mut RecentWaits,
    reply: &LateReply,
    since: Nanos,
    measure: &Measure,
) -> Option<()> {
    let LateReply { thread, during: (from, to), is_open } = *reply;
    let (server, during) = (measure.threads.get(Some(thread))?, (from.max(since).min(to), to));
    let (end, agent, client) = match server_delays::delay(thread, (from, to), measure)? {
        Delay::Held(step) => {
            let ChainEnd { source, waiter, .. } =
                chain_end(&WaitChain::new(step, measure), server, measure)?;
            let kept = (to - from >= measure.run.slow).then_some(KeptWaiting {
                during,
                is_ongoing: is_open,
                program: waiter.program,
                server: server.service,
            })?;
            series(waits, server, source).add_kept(kept);
            return None;
        }
        Delay::Computing(agent) => (Root::Running, agent, None),
        Delay::Waiting(agent, client) => (Root::Idle, agent, client),
    };
    let sleeps =
        server.timeline.between(from, to).filter(|(stretch, _)| stretch.cause == Cause::Idle);
    let sleep = sleeps.max_by_key(|(stretch, _)| stretch.ns).filter(|_| end == Root::Idle);
    let path = WaitPath {
        through: Vec::from_iter((agent.id != thread).then(|| NamedTask::thread(agent).who)),
        call: sleep.and_then(|(sleep, _)| sleep.facts.call),
        culprit: client.map(process).or((end == Root::Running).then(|| NamedTask::thread(agent))),
        is_doubtful: end == Root::Idle && client.is_none(),
        ..WaitPath::new(Kind::Application, end)
    };
    let source = RootKey { party: server.service, ..RootKey::new(Kind::Application) };
    let wait = plain_wait(Some(server), during, is_open, path);
    series(waits, server, source).add(RecentWait { longest: to - from, ..wait });
    None
}

pub fn enter_failure(waits: &mut RecentWaits, failure: Failure, measure: &Measure) {
    let Failure { request, error, latency } = failure;
    let owner = measure.threads.get(request.owner).filter(|owner| !owner.thread.kernel);
    let path = WaitPath {
        subject: measure.files.path(request.file),
        device: Some(request.device),
        failure: Some((error, request.op)),
        ..WaitPath::new(Kind::Errors, Root::Device)
    };
    let during = (measure.now.saturating_sub(latency).max(measure.run.from), measure.now);
    let service = ServiceKey { is_descendant: false, id: owner.map_or(0, |owner| owner.service) };
    let device = Some(measure.devices.whole(request.device));
    let series =
        waits.0.entry((service, RootKey { device, ..RootKey::new(Kind::Errors) })).or_default();
    // A dead disk fails requests as fast as they come, so consecutive failures share an entry.
    match series
        .waits
        .last_mut()
        .filter(|last| *last.path == path && last.during.1 + MILLISECOND >= during.0)
    {
        Some(last) => (last.count, last.during.1) = (last.count + 1, during.1),
        None => series.add(plain_wait(owner.map(|state| &**state), during, false, path)),
    }
}
