//! Enters each wait in the case of its victim and its root, and each failed request too.

use super::cases::{Case, Cases, Key, Party, Source};
use super::chains::{self, Step, Trail, device_of};
use super::culprits::{self, Answer};
use super::stalls;
use crate::analysis::measure::course::Episode;
use crate::analysis::measure::history::Stretch;
use crate::analysis::measure::thread::Account;
use crate::analysis::measure::{Failure, Measure};
use crate::model::{
    Between, CallKind, Cause, DeviceId, FileId, FindingKind, MILLISECOND, Nanos, Note, NoteId, Op,
    Root, Thread, ThreadId,
};

/// A thread that has not slept for this long wants all the CPU that it can get.
const COMPUTING: Nanos = 200 * MILLISECOND;
/// A healthy disk can take this long for a request that it finds hard.
const SLIGHT: Nanos = 20 * MILLISECOND;
/// The name of a culprit that is the filesystem, trimming what was deleted.
const DISCARDS: &str = "(discards)";

/// A wait on its way into the cases.
pub struct Wait<'a> {
    pub episode: &'a Episode,
    pub trail: &'a Trail,
    pub victim: &'a Account,
    /// The share of it that the filters on requests select.
    pub selected: f64,
    pub measure: &'a Measure,
}

fn party(thread: &Thread) -> Party {
    Party { cgroup: thread.cgroup.clone(), comm: thread.process_comm.clone() }
}

fn between(thread: &Thread) -> Between {
    Between { pid: thread.process.pid, tid: thread.tid, comm: thread.comm.clone() }
}

fn process(thread: &Thread) -> Between {
    Between { pid: thread.process.pid, tid: None, comm: thread.process_comm.clone() }
}

fn add_victim(case: &mut Case, thread: &Thread, amount: u64) {
    case.threads.add(thread.id, amount);
    case.processes.add(process(thread), amount);
}

impl Wait<'_> {
    /// Returns the device that it waited for.
    pub fn enter(&self, cases: &mut Cases) -> Option<DeviceId> {
        let (steps, measure) = (&self.trail.steps, self.measure);
        let last = steps.last()?;
        let Stretch { cause, facts, .. } = last.stretch;
        let note = measure.note(facts.note.get(NoteId)).cloned().unwrap_or_default();
        let device = device_of(&last.stretch, measure);
        if let Some((device, is_guess)) = chains::flushed(last, measure) {
            return self.on_device(cases, last, Some(device), is_guess);
        }
        let is_for_another = |step: &Step| {
            matches!(step.stretch.cause, Cause::Lock | Cause::Backpressure | Cause::Peer)
        };
        let kind = match cause {
            _ if self.trail.root == Root::Cycle
                && let Some(at) = steps.iter().position(|it| it.stretch.cause == Cause::Lock) =>
            {
                return self.on_lock(cases, at).and(None);
            }
            Cause::Running | Cause::Idle | Cause::Lock | Cause::Backpressure | Cause::Peer => {
                match steps.iter().rposition(is_for_another) {
                    Some(at) if steps[at].stretch.cause == Cause::Lock => {
                        return self.on_lock(cases, at).and(None);
                    }
                    Some(at) => return self.on_other_end(cases, at).and(None),
                    None if self.trail.root == Root::Unknown => FindingKind::Unknown,
                    None => return None,
                }
            }
            Cause::CpuQueue => return self.on_cpu(cases, last).and(None),
            Cause::Dirty if self.trail.root == Root::Limit => FindingKind::IoLimit,
            _ if cause.is_on_device() => return self.on_device(cases, last, device, false),
            // The parent of a vfork waits for its child.
            Cause::Other if facts.call == Some(CallKind::Fork) => return None,
            Cause::Stopped => FindingKind::Stopped,
            Cause::Frozen => FindingKind::Frozen,
            Cause::IoLimit => FindingKind::IoLimit,
            Cause::CpuLimit => FindingKind::CpuLimit,
            Cause::Memory => FindingKind::Memory,
            Cause::Swap => FindingKind::Swap,
            Cause::RemoteFs => FindingKind::RemoteFs,
            _ => FindingKind::Unknown,
        };
        let is_fuse = note.filesystem.as_ref().is_some_and(|it| it.starts_with("fuse"));
        let function = note.function.clone().filter(|_| kind == FindingKind::Unknown);
        // A job that was stopped from its terminal is where its user wants it.
        let steady = steps.len() == 1 && note.signal.as_deref().is_some_and(|it| it != "SIGSTOP");
        let source = Source { steady, note: Note { function, ..note }, ..Source::new(kind) };
        let (case, lost) = self.case(cases, source, 1.0, steps.len())?;
        case.devices.add_any(device, lost);
        case.files.add_any(measure.files.path(facts.subject.get(FileId)), lost);
        let is_named = |it: &&Thread| (is_fuse || cause == Cause::Stopped) && !it.kernel;
        case.culprits.add_any(
            measure.threads.info(facts.by.get(ThreadId)).filter(is_named).map(process),
            lost,
        );
        if cause == Cause::RemoteFs && measure.threads.book.was_silent(&last.stretch) {
            case.unanswered += lost;
        }
        device
    }

    /// Adds `share` of the wait. The first `steps` are the victim's, and those between.
    fn case<'c>(
        &self,
        cases: &'c mut Cases,
        source: Source,
        share: f64,
        steps: usize,
    ) -> Option<(&'c mut Case, Nanos)> {
        let Self { episode, trail, victim, selected, measure } = *self;
        let (from, to) = episode.during;
        // What lies before the part that is asked about does not count.
        let before = measure.run.from.saturating_sub(from);
        let weight = if before > 0 {
            episode.weight.ns.min(to.saturating_sub(from + before))
        } else {
            episode.weight.ns
        };
        let lost = Some((weight as f64 * share * selected) as Nanos).filter(|&lost| lost > 0)?;
        let key = Key { victim: party(&victim.thread), is_offspring: !victim.selected, source };
        let case = cases.entry(key);
        // The part before a gap has been counted as a wait.
        let earlier = (stalls::stalled_earlier(episode) as f64 * share * selected) as Nanos;
        case.add(
            lost,
            if earlier > 0 { 0 } else { episode.weight.count.into() },
            (from + before, to),
        );
        let length = lost.min(to - from) + earlier;
        case.longest = case.longest.max(length);
        case.lasts |= episode.ongoing;
        if measure.gives_examples && case.wants_example(length) {
            let stall = stalls::of(episode, trail, victim, measure);
            case.example = Some((length, stall.into()));
        }
        add_victim(case, &victim.thread, lost);
        for step in &trail.steps[1..steps] {
            case.through.add_any(measure.threads.info(Some(step.thread)).map(between), lost);
        }
        let facts = trail.steps[steps - 1].stretch.facts;
        let file = measure.files.path(facts.file.get(FileId));
        case.calls
            .add_any(facts.call.filter(|&it| it != CallKind::Other).map(|it| (it, file)), lost);
        Some((case, lost))
    }

    /// `at` is the step that waited for the lock.
    fn on_lock(&self, cases: &mut Cases, at: usize) -> Option<()> {
        let (steps, measure, root) = (&self.trail.steps, self.measure, self.trail.root);
        let facts = steps[at].stretch.facts;
        let last = steps[at + 1..].last().filter(|_| root != Root::Cycle);
        let holder = last.map(|it| it.thread).or(facts.by.get(ThreadId));
        let holder = measure.threads.info(holder).filter(|it| !it.kernel);
        let source = Source {
            note: Note { function: None, ..chains::note_of(&steps[at].stretch, measure) },
            culprit: holder.map(party),
            ..Source::new(FindingKind::Lock)
        };
        let is_sure = matches!(root, Root::Running | Root::Idle | Root::Cycle);
        let (case, lost) = self.case(cases, source, 1.0, at + 1)?;
        case.doubtful += if is_sure { 0 } else { lost };
        case.culprits.add_any(holder.map(between), lost);
        let file = facts.subject.get(FileId).or(facts.file.get(FileId));
        case.files.add_any(measure.files.path(file), lost);
        case.roots.add(root, lost);
        Some(())
    }

    /// `at` is the step that waited for a reader or an answer.
    fn on_other_end(&self, cases: &mut Cases, at: usize) -> Option<()> {
        let (stretch, measure, root) =
            (&self.trail.steps[at].stretch, self.measure, self.trail.root);
        let other = measure.threads.info(stretch.facts.by.get(ThreadId));
        let kind = if stretch.cause == Cause::Peer {
            FindingKind::Peer
        } else {
            FindingKind::Backpressure
        };
        let source = Source {
            steady: !self.trail.steps[0].stretch.holds_up(),
            note: chains::note_of(stretch, measure),
            culprit: other.map(party),
            ..Source::new(kind)
        };
        let (case, lost) = self.case(cases, source, 1.0, at + 1)?;
        case.doubtful += if other.is_none() { lost } else { 0 };
        case.culprits.add_any(other.map(process), lost);
        case.roots.add(root, lost);
        Some(())
    }

    fn on_cpu(&self, cases: &mut Cases, step: &Step) -> Option<()> {
        let Stretch { from, to, ns, facts, .. } = step.stretch;
        let waiter = self.measure.threads.get(Some(step.thread))?;
        let cpu = facts.place.get(|cpu| cpu);
        let mut rivals = cpu
            .map_or(Vec::new(), |cpu| culprits::on_cpu(cpu, (from, to), step.thread, self.measure));
        let all: Nanos = rivals.iter().map(|(rival, _)| rival.cpu_ns).sum();
        let pid = waiter.thread.process.pid;
        rivals.retain(|(it, family)| *family != waiter.family && (it.pid != pid || pid.is_none()));
        let others: Nanos = rivals.iter().map(|(rival, _)| rival.cpu_ns).sum();
        let top = rivals.first().filter(|_| others >= all.max(ns) / 2);
        let culprit = top.map(|(it, _)| Party { cgroup: it.cgroup.clone(), comm: it.comm.clone() });
        let source = Source {
            steady: top.is_none(),
            culprit: culprit.clone(),
            ..Source::new(FindingKind::Cpu)
        };
        let (case, lost) = self.case(cases, source, 1.0, self.trail.steps.len())?;
        case.doubtful += if all < ns / 2 { lost } else { 0 };
        case.bulk += if waiter.course.woke.is_none_or(|woke| from.saturating_sub(woke) > COMPUTING)
        {
            lost
        } else {
            0
        };
        case.taken.1 += lost;
        for (rival, _) in rivals {
            if culprit.as_ref().is_some_and(|it| it.comm == rival.comm && it.cgroup == rival.cgroup)
            {
                let taken = scaled(lost, rival.cpu_ns, all.max(ns));
                case.taken.0 += taken;
                case.culprits.add(Between { pid: rival.pid, tid: None, comm: rival.comm }, taken);
            }
        }
        Some(())
    }

    fn on_device(
        &self,
        cases: &mut Cases,
        step: &Step,
        device: Option<DeviceId>,
        is_guess: bool,
    ) -> Option<DeviceId> {
        let (measure, steps, cause) = (self.measure, self.trail.steps.len(), step.stretch.cause);
        let question = device.and_then(|device| chains::question(step, device, measure));
        let answer = question.map(|it| culprits::on_disk(&it, measure)).unwrap_or_default();
        let is_covered = answer.own.latency >= step.stretch.ns / 2;
        // Partitions, and a volume with one disk under it, go by that disk.
        let disk = device.map(|device| match measure.devices.bottom(device)[..] {
            [disk] if is_covered || answer.own_count == 0 || answer.behind >= 0.5 => disk,
            _ => measure.devices.get(device).and_then(|it| it.device.disk).unwrap_or(device),
        });
        let mut add = |source, share, finish: &dyn Fn(&mut Case, Nanos)| {
            let Some((case, lost)) = self.case(cases, source, share, steps) else { return };
            let times = u64::from(self.episode.weight.count);
            case.requests.latency += answer.own.latency * times;
            case.requests.due += answer.own.due * times;
            case.requests.count += u64::from(answer.own_count) * times;
            case.doubtful += if is_guess || disk.is_none() { lost } else { 0 };
            finish(case, lost);
        };
        let mut rest = 1.0;
        if let Some((layer, is_silent)) = answer.slow_layer.filter(|_| answer.slowed >= 0.5) {
            rest -= answer.slowed;
            let source = Source { device: Some(layer), ..Source::new(FindingKind::Device) };
            add(source, answer.slowed, &|case, lost| {
                case.is_silent |= is_silent && !self.episode.is_interrupted;
                let is_own_only = answer.own.excess as f64 > answer.slowed * answer.ns as f64 * 0.9;
                let is_slight = answer.own.latency < SLIGHT * u64::from(answer.own_count);
                case.doubtful += if is_own_only && is_slight { lost } else { 0 };
            });
        } else if let Some(source) = neighbour(&answer, cause, disk) {
            rest = answer.needed;
            add(source, 1.0 - rest, &|case, lost| add_neighbour(case, lost, &answer));
        }
        let source = Source { steady: true, device: disk, ..Source::new(FindingKind::Device) };
        add(source, rest, &|case, lost| {
            case.journal += if cause == Cause::Journal { lost } else { 0 };
            case.dirty += if cause == Cause::Dirty { lost } else { 0 };
            case.queued += scaled(lost, answer.own.queued, answer.own.latency);
        });
        device
    }
}

fn scaled(amount: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    (u128::from(amount) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as Nanos
}

fn neighbour(answer: &Answer, cause: Cause, device: Option<DeviceId>) -> Option<Source> {
    let program = answer.programs.first().filter(|_| answer.behind >= 0.5)?;
    let top = &program.entries[0];
    let culprit = match top.comm.clone() {
        _ if program.kernel && top.op == Op::Discard => {
            Some(Party { cgroup: None, comm: DISCARDS.into() })
        }
        // A worker of the kernel's does another's work.
        Some(comm) if !(program.kernel && comm.starts_with("kworker/")) => {
            Some(Party { cgroup: program.cgroup.clone().filter(|_| !program.kernel), comm })
        }
        _ => None,
    };
    let kind = if cause == Cause::Dirty { FindingKind::Dirty } else { FindingKind::Neighbour };
    Some(Source { device, culprit, ..Source::new(kind) })
}

fn add_neighbour(case: &mut Case, lost: Nanos, answer: &Answer) {
    let share = |ns| scaled(lost, ns, answer.ns);
    let program = &answer.programs[0];
    case.taken = (case.taken.0 + share(program.device_ns), case.taken.1 + lost);
    case.bulk += if answer.own.taken >= answer.ns / 5 { lost } else { 0 };
    case.doubtful += scaled(lost, answer.own.guessed, answer.own.latency);
    for entry in &program.entries {
        let process = |comm| Between { pid: entry.pid, tid: None, comm };
        let comm = entry.comm.clone().filter(|_| !program.kernel);
        case.culprits.add_any(comm.map(process), share(entry.device_ns));
        case.work.add((entry.op, entry.origin), share(entry.device_ns));
        case.files.add_any(entry.file.clone(), share(entry.device_ns));
    }
}

pub fn enter_failure(cases: &mut Cases, failure: Failure, measure: &Measure) {
    let Failure { request, error, latency } = failure;
    let source = Source { device: Some(request.device), ..Source::new(FindingKind::Errors) };
    let case = cases.entry(Key { victim: Party::default(), is_offspring: false, source });
    let from = measure.now.saturating_sub(latency).max(measure.run.from);
    case.add(measure.now - from, 1, (from, measure.now));
    if let Some(owner) = measure.threads.info(request.owner) {
        add_victim(case, owner, 1);
        case.cgroups.add_any(owner.cgroup.clone(), 1);
    }
    case.errors.add(error, 1);
    case.work.add((request.op, request.origin), 1);
    case.files.add_any(measure.files.path(request.file), 1);
}
