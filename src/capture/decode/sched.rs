//! Turns the scheduler's records into sleeps, wake-ups, reclaim and throttling, idle CPUs and
//! exits.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::calls::CallDecoder;
use super::emitter::Emitter;
use super::host::Host;
use super::names::Names;
use super::quotas::Quotas;
use super::requests::RequestDecoder;
use super::threads::{KnownThread, Threads};
use super::throttles::Awaited;
use super::waits::{Diagnosis, SleepFacts, WaitClassifier};
use crate::capture::wire::{
    hold_kind, hold_record, limit, sleep_kind, summed_thread, switch_flag, switch_record,
    task_record, task_state, wait_facts, wait_mark,
};
use crate::model::{
    Awaits, Cause, CpuState, Event, Features, Hold, InstantBitmap, Nanos, Reason, SummedThread,
    WaitSum, WakeKind,
};

/// The id of every CPU's idle task.
const IDLE: u32 = 0;
const NO_WAKER: (u32, WakeKind) = (0, WakeKind::Plain);

pub struct SchedDecoder {
    /// Every switch has a record, or is summed.
    all: bool,
    why: bool,
    /// The state last emitted for each CPU.
    cpus: Vec<Option<CpuState>>,
    pub waits: WaitClassifier,
    quotas: Quotas,
    /// The threads that wait to write to a pipe or a socket, each with the start of that wait.
    blocked: FxHashMap<u32, Nanos>,
}

/// Whether a surveyed task is running, runnable or in a reported sleep.
pub fn is_active(task: &task_record) -> bool {
    task_state(task.state) != task_state::TASK_IS_ASLEEP
        || sleep_kind(task.sleep) != sleep_kind::SLEEP_NONE
}

/// The other parts of the decoder that a sleep needs.
pub struct DecoderParts<'a> {
    pub names: &'a mut Names,
    pub calls: &'a mut CallDecoder,
    pub requests: &'a mut RequestDecoder,
    pub host: &'a mut dyn Host,
}

/// A sleep, as a switch or a survey reports it.
struct ObservedSleep {
    tid: u32,
    how: sleep_kind,
    facts: wait_facts,
    /// As in the switch's record.
    call: u64,
    context: u64,
}

#[inline]
pub fn exit_if_dead(record: &switch_record, threads: &mut Threads, out: &mut Emitter) {
    if record.has(switch_flag::SWITCH_DEAD) {
        let tgid = record.has(switch_flag::SWITCH_PROCESS_DEAD).then_some(record.prev_tgid);
        threads.exit(record.prev_tid, record.prev_born, tgid, out);
    }
}

impl SchedDecoder {
    pub fn new(features: Features) -> Self {
        let (all, why) = (features.follows_switches(), features.why);
        let (cpus, waits, quotas, blocked) = Default::default();
        Self { all, why, cpus, waits, quotas, blocked }
    }

    /// `waker` is 0 if it is no thread, or not known.
    #[inline]
    pub fn wake(
        &mut self,
        tid: u32,
        (waker, how): (u32, WakeKind),
        parts: &mut DecoderParts,
        out: &mut Emitter,
    ) {
        let by = (waker != 0 && waker != tid).then(|| parts.names.threads.recent(waker)).flatten();
        if !self.blocked.is_empty() {
            self.blocked.remove(&tid);
        }
        let Some(known) = parts.names.threads.get_mut(tid) else { return };
        let thread = known.id;
        if let Some(by) = by {
            out.emit(Event::Woken { thread, by, how });
        }
        let context = known.in_call.context.take();
        if context.is_none_or(|context| parts.requests.contexts.wake(context, thread)) || self.all {
            out.emit(Event::Wake { thread });
        }
        if let Some(awaited) = known.in_call.throttled.take() {
            parts.requests.throttles.wake(thread, awaited, out);
        }
        known.in_call.swapping = false;
        parts.calls.woken(known, out);
    }

    /// Classifies the sleep that a thread is about to begin, and emits its site if that has
    /// changed.
    #[inline]
    fn report_site(
        &mut self,
        asleep: &ObservedSleep,
        swapping: bool,
        parts: &mut DecoderParts,
        out: &mut Emitter,
    ) -> Diagnosis {
        let ObservedSleep { tid, how, ref facts, .. } = *asleep;
        let diagnosis = self.waits.diagnose(
            &SleepFacts { tid, how, facts, swapping },
            parts.names,
            parts.host,
            out,
        );
        let Some(known) = parts.names.threads.get_mut(tid) else { return diagnosis };
        if known.site != diagnosis.site {
            known.site = diagnosis.site;
            out.emit(Event::Site(known.id, known.site));
        }
        if matches!(known.site.evidence.awaits, Some(Awaits::Reader | Awaits::Client)) {
            self.blocked.insert(tid, out.now);
        }
        // The end of its reclaim went unseen.
        if known.in_call.reclaiming && !facts.has(wait_mark::MARK_RECLAIMING) {
            known.in_call.reclaiming = false;
            out.emit(Event::Held(known.id, None));
        }
        diagnosis
    }

    #[inline]
    fn sleep(
        asleep: &ObservedSleep,
        found: &Diagnosis,
        parts: &mut DecoderParts,
        out: &mut Emitter,
    ) {
        let Diagnosis { reason, ref site, mut throttle } = *found;
        let Some(known) = parts.names.threads.get_mut(asleep.tid) else { return };
        let (thread, in_call) = (known.id, &mut known.in_call);
        if reason.is_none() && site.cause.is_none() {
            return in_call.idled |= asleep.call > limit::IN_FAULT.0.into();
        }
        let call = match asleep.call {
            0 => None,
            call if call == u64::from(limit::IN_FAULT.0) => (reason.is_none()
                || reason == Some(Reason::Disk))
            .then(|| in_call.begin_fault(out.now, site.subject)),
            call => Some(out.offset(call)),
        };
        in_call.asleep_in_call = call.is_some() && in_call.fault.is_none();
        if let Some(earlier) = in_call.context.take() {
            parts.requests.contexts.wake(earlier, thread);
        }
        if let Some(earlier) = in_call.throttled.take() {
            parts.requests.throttles.wake(thread, earlier, out);
        }
        let awaited = if reason == Some(Reason::Async) {
            let context = *in_call.context.insert(asleep.context);
            // A context that has never reached a disk is waiting for something else.
            let is_used = parts.requests.contexts.sleep(context, thread, call, out);
            throttle = throttle.filter(|_| is_used);
            Awaited::Context(context)
        } else {
            out.emit(Event::Sleep { thread, reason, call });
            let cached =
                site.subject.or(site.file).filter(|_| !asleep.facts.has(wait_mark::MARK_DIRECT));
            cached.map_or(Awaited::Own(thread), Awaited::File)
        };
        if let Some(hold) = throttle.filter(|_| !in_call.reclaiming) {
            in_call.throttled = Some(awaited);
            parts.requests.sleep_throttled((thread, hold), awaited, out);
        }
    }

    #[inline(never)]
    pub fn hold(&mut self, record: &hold_record, parts: &mut DecoderParts, out: &mut Emitter) {
        let hold = self.waits.hold(
            hold_kind(record.hold.into()),
            record.cgroup,
            parts.names,
            parts.host,
            out,
        );
        let Some(known) = parts.names.threads.get_mut(record.tid) else { return };
        match hold {
            Some(Hold { cause: Cause::CpuLimit, .. }) if known.in_call.reclaiming => return,
            Some(Hold { cause: Cause::CpuLimit, .. }) => known.in_call.stopped = hold,
            _ => known.in_call.reclaiming = hold.is_some(),
        }
        out.emit(Event::Held(known.id, hold));
    }

    #[inline]
    pub fn switch(
        &mut self,
        cpu: u32,
        record: &switch_record,
        parts: &mut DecoderParts,
        out: &mut Emitter,
    ) {
        let (prev, next, how) = (record.prev_tid, record.next_tid, sleep_kind(record.sleep.into()));
        if record.has(switch_flag::SWITCH_PREV_WOKE) {
            self.wake(prev, NO_WAKER, parts, out);
        }
        let concerned = (self.all || how != sleep_kind::SLEEP_NONE)
            && !record.has(switch_flag::SWITCH_PREV_SUMMED);
        if let Some(known) = concerned.then(|| parts.names.threads.get_mut(prev)).flatten() {
            let (thread, runnable) = (known.id, record.has(switch_flag::SWITCH_RUNNABLE));
            let off = self.all.then_some(Event::OffCpu { thread, runnable });
            if how == sleep_kind::SLEEP_NONE {
                off.into_iter().for_each(|off| out.emit(off));
                let (queue, stop) = (record.queue, known.in_call.stopped.take());
                if queue != 0 && self.quotas.preempted(thread, queue, stop, out) {
                    known.in_call.queue = queue;
                }
            } else {
                let (facts, context, swapping) =
                    (known.facts, known.works_for, known.in_call.swapping);
                let asleep = ObservedSleep { tid: prev, how, facts, call: record.call, context };
                let diagnosis = self.report_site(&asleep, swapping, parts, out);
                off.into_iter().for_each(|off| out.emit(off));
                Self::sleep(&asleep, &diagnosis, parts, out);
            }
        }
        exit_if_dead(record, &mut parts.names.threads, out);
        let idles = (prev == IDLE || next == IDLE) && !record.has(switch_flag::SWITCH_CPU_SUMMED);
        if idles && *self.state(cpu) != Some(CpuState::Offline) {
            self.runs(cpu, prev, next, out);
        }
        if record.has(switch_flag::SWITCH_NEXT_SUMMED) {
            return;
        }
        // The programs flag no wake-up for a sleep that was sent late.
        let in_context = |known: &KnownThread| known.in_call.context.is_some();
        if record.has(switch_flag::SWITCH_NEXT_WOKE)
            || parts.names.threads.get(next).is_some_and(in_context)
        {
            self.wake(next, NO_WAKER, parts, out);
        }
        if let Some(known) = self.all.then(|| parts.names.threads.get_mut(next)).flatten() {
            known.in_call.stopped = None;
            if known.in_call.queue != 0 {
                self.quotas.runs(known.id, std::mem::take(&mut known.in_call.queue));
            }
            out.emit(Event::OnCpu { thread: known.id, cpu });
        }
    }

    /// Emits the summed time of a thread or a CPU, from now to its stamp.
    #[inline(never)]
    pub fn summed(&mut self, sums: &summed_thread, parts: &mut DecoderParts, out: &mut Emitter) {
        let (tid, cpu, mut asleep) = (sums.tid, sums.cpu.into(), sums.idle.into());
        if tid == IDLE {
            let length = sums.stamp - sums.from;
            if self.state(cpu).take_if(|state| *state != CpuState::Offline).is_some() {
                out.emit(Event::SummedCpu {
                    cpu,
                    length,
                    idle: length.min(asleep),
                    instants: Arc::new(InstantBitmap(sums.instants)),
                });
            }
            return;
        }
        let mut waits = Vec::new();
        for sum in sums.waits.iter().filter(|sum| sum.time > 0) {
            let sleep =
                SleepFacts { tid, how: sleep_kind(sum.sleep), facts: &sum.facts, swapping: false };
            let Diagnosis { reason, site, .. } =
                self.waits.diagnose(&sleep, parts.names, parts.host, out);
            match site.cause.or(reason.map(Reason::cause)) {
                Some(cause) => {
                    waits.push(WaitSum { reason, cause, count: sum.count, time: sum.time.into() })
                }
                None => asleep += Nanos::from(sum.time),
            }
        }
        let Some(thread) = parts.names.threads.get(tid).map(|known| known.id) else { return };
        let (running, runnable, turns) = (sums.running.into(), sums.runnable.into(), sums.turns);
        let waiting = InstantBitmap(sums.instants);
        let sums = SummedThread { thread, cpu, running, runnable, turns, asleep, waits, waiting };
        out.emit(Event::SummedThread(Arc::new(sums)));
    }

    /// The keys of the pipes and sockets that a thread has been waiting to write to since `before`.
    pub fn full_since(&self, before: Nanos, threads: &Threads) -> impl Iterator<Item = u32> {
        let old = self.blocked.iter().filter(move |&(_, &since)| since <= before);
        old.filter_map(|(&tid, _)| Some(threads.get(tid)?.site.object))
    }

    /// Names the readers that blocked writers wait for. `readers` has each key and its process.
    pub fn name_readers(
        &mut self,
        readers: &[(u32, u32)],
        threads: &mut Threads,
        out: &mut Emitter,
    ) {
        let mut blocked = Vec::from_iter(self.blocked.keys().copied());
        blocked.sort_unstable();
        for tid in blocked {
            let key = threads.get(tid).map(|known| known.site.object);
            let tgid = readers.iter().find(|(full, _)| Some(*full) == key).map(|&(_, tgid)| tgid);
            let Some(reader) = tgid.and_then(|tgid| threads.get(tgid)).map(|known| known.id) else {
                continue;
            };
            if let Some(known) =
                threads.get_mut(tid).filter(|known| known.site.holder != Some(reader))
            {
                known.site.holder = Some(reader);
                out.emit(Event::Site(known.id, known.site));
            }
        }
    }

    /// A CPU switches to its idle task even after it is listed as offline, so its switches are
    /// ignored until a survey finds it again.
    pub fn offline(&mut self, cpu: u32, out: &mut Emitter) {
        *self.state(cpu) = Some(CpuState::Offline);
        out.emit(Event::Cpu { cpu, state: CpuState::Offline });
    }

    pub fn surveyed(&mut self, cpu: u32, running: u32, out: &mut Emitter) {
        self.runs(cpu, running, running, out);
    }

    pub fn reset_for_gap(&mut self) {
        self.quotas = Quotas::default();
        self.blocked.clear();
        for state in &mut self.cpus {
            state.take_if(|state| *state != CpuState::Offline);
        }
    }

    #[inline]
    fn state(&mut self, cpu: u32) -> &mut Option<CpuState> {
        if cpu as usize >= self.cpus.len() {
            self.cpus.resize(cpu as usize + 1, None);
        }
        &mut self.cpus[cpu as usize]
    }

    /// The CPU ran `prev`, and now runs `next`.
    #[inline]
    fn runs(&mut self, cpu: u32, prev: u32, next: u32, out: &mut Emitter) {
        let state = if next == IDLE { CpuState::Idle } else { CpuState::Busy };
        if self.state(cpu).replace(state) == Some(CpuState::Busy) && prev == IDLE {
            out.emit(Event::CpuUnseen { cpu });
        }
        out.emit(Event::Cpu { cpu, state });
    }

    /// Emits the state of a task that a survey found waiting or runnable.
    pub fn found_by_survey(
        &mut self,
        task: &task_record,
        parts: &mut DecoderParts,
        out: &mut Emitter,
    ) {
        let tid = task.header.tid;
        let Some(thread) = parts.names.threads.get(tid).map(|known| known.id) else { return };
        match (sleep_kind(task.sleep), task_state(task.state)) {
            (sleep_kind::SLEEP_NONE, _) if !self.all => {}
            (sleep_kind::SLEEP_NONE, task_state::TASK_IS_RUNNING) => {
                out.emit(Event::OnCpu { thread, cpu: task.cpu })
            }
            (sleep_kind::SLEEP_NONE, _) => out.emit(Event::Wake { thread }),
            (how, _) => {
                let asleep =
                    ObservedSleep { tid, how, facts: task.facts, call: 0, context: task.context };
                let diagnosis = self.report_site(&asleep, false, parts, out);
                if self.why && matches!(diagnosis.reason, None | Some(Reason::Async)) {
                    out.emit(Event::Sleep { thread, reason: None, call: None });
                }
                Self::sleep(&asleep, &diagnosis, parts, out);
                out.emit(Event::Since(thread, None));
            }
        }
    }
}
