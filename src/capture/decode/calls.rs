//! Turns records into system calls and page faults, and pairs them with their stacks.

use super::emitter::Emitter;
use super::names::Names;
use super::threads::{KnownThread, Threads};
use crate::capture::syscalls::call_kind;
use crate::capture::wire::{call_flag, call_record, maps_record, stack_record};
use crate::model::{Call, CallKind, Event, Features, Loss, Nanos, Process, StackId};

/// Work for `symbols`.
pub enum StackJob {
    /// Read a process's mappings, of this generation.
    Map(Process, u64),
    Resolve(StackId, Process, Box<stack_record>),
}

pub struct CallDecoder {
    features: Features,
    slow: Nanos,
    jobs: Vec<StackJob>,
    stacks_taken: u32,
}

impl CallDecoder {
    pub fn new(features: Features, slow: Nanos) -> Self {
        Self { features, slow, jobs: Vec::new(), stacks_taken: 0 }
    }

    #[inline(never)]
    pub fn call(&mut self, record: &call_record, names: &mut Names, out: &mut Emitter) {
        let (began, kind) = (out.offset(record.start), call_kind(record.number));
        let Some(known) = names.threads.get_mut(record.tid) else {
            return out.lost[Loss::Calls] += 1;
        };
        known.in_call.reading = None;
        let idled = std::mem::take(&mut known.in_call.idled) && kind.is_metadata();
        // An io_uring may serve anything, so only a call that reached a disk is reported.
        if idled || (kind == CallKind::IoUringEnter && known.in_call.requested < began) {
            known.in_call.stack = None;
            return;
        }
        let has_task_work = record.has(call_flag::CALL_HAS_TASK_WORK);
        if has_task_work {
            out.emit(Event::CallEnded(out.offset(record.source).max(known.in_call.woke_in_call)));
        }
        let call = Call {
            thread: known.id,
            kind,
            file: names.files.id(record.file),
            source: names.files.id(if has_task_work { 0 } else { record.source }),
            latency: out.now.saturating_sub(began),
            bytes: (kind.is_read() || kind.is_write()).then_some(record.result.into()),
            failed: record.has(call_flag::CALL_FAILED),
            direct: record.has(call_flag::CALL_DIRECT),
            stack: record.has(call_flag::CALL_STACK).then(|| self.take_stack(known, out)).flatten(),
        };
        out.emit(Event::Call(call));
    }

    /// Handles a thread's wake-up, which ends any page fault that it was in.
    #[inline]
    pub fn woken(&mut self, known: &mut KnownThread, out: &mut Emitter) {
        if !self.features.calls {
            return;
        }
        if std::mem::take(&mut known.in_call.asleep_in_call) {
            known.in_call.woke_in_call = out.now;
        }
        let file = known.in_call.reading.take();
        let Some(began) = known.in_call.fault.take() else { return };
        let latency = out.now - began;
        let wanted = self.features.stacks && latency >= self.slow;
        let stack = wanted.then(|| self.take_stack(known, out)).flatten();
        known.in_call.stack = None;
        out.emit(Event::Call(Call {
            thread: known.id,
            kind: CallKind::PageFault,
            file,
            source: None,
            latency,
            bytes: None,
            failed: false,
            direct: false,
            stack,
        }));
    }

    /// Takes the stack that was sent for the thread's call, or counts it as lost.
    fn take_stack(&mut self, known: &mut KnownThread, out: &mut Emitter) -> Option<StackId> {
        out.lost[Loss::Stacks] += u64::from(known.in_call.stack.is_none());
        let record = known.in_call.stack.take()?;
        self.stacks_taken = self.stacks_taken.wrapping_add(1);
        let id = StackId(self.stacks_taken);
        self.jobs.push(StackJob::Resolve(id, known.thread.process, record));
        Some(id)
    }

    pub fn request_maps(&mut self, record: &maps_record, threads: &Threads) {
        if let Some(known) = threads.get(record.header.tid) {
            self.jobs.push(StackJob::Map(known.thread.process, record.generation));
        }
    }

    pub fn stack_jobs(&mut self) -> impl Iterator<Item = StackJob> {
        self.jobs.drain(..)
    }
}
