//! Turns raw user stacks into named frames, on threads of its own.
//!
//! No method but `finish` blocks. Every `resolve` gets exactly one answer. Stack bytes go no
//! further than this module. The first thread only opens the files that a process has mapped, so
//! that it never waits for the second, which may spend seconds on one binary's debug information.

mod binary;
mod debug_info;
mod mappings;
#[cfg(test)]
mod tests;
mod unwind;
mod walk;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::model::{Frame, Process, Stack, StackId};
use mappings::{Layout, Layouts};
use walk::Walker;

/// How many stacks may wait for their names.
const MAX_PENDING: usize = 512;
/// How many requests of both kinds may wait for the first thread.
const MAX_REQUESTS: usize = 4096;
/// How often each thread lets go of the files of processes that have gone.
const SWEEP: Duration = Duration::from_secs(1);
/// How long `finish` waits. The binaries may be on the very disk that has stalled.
const PATIENCE: Duration = Duration::from_secs(10);

/// A thread's user registers and stack, as the kernel saw them.
pub struct RawStack {
    pub process: Process,
    /// Changes whenever the process's mappings may have.
    pub generation: u64,
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register; x86-64 has none.
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    pub lr: u64,
    /// Copied upward from `sp`.
    pub bytes: Vec<u8>,
    pub kernel: Vec<Frame>,
}

enum MappingRequest {
    Map(Process, u64),
    Resolve(StackId, RawStack),
}

type Job = (StackId, RawStack, Option<Arc<Layout>>);

pub struct Symbols {
    requests: SyncSender<MappingRequest>,
    answers: Receiver<(StackId, Stack)>,
    /// The kernel frames of the stacks that the threads are working on.
    pending: RefCell<BTreeMap<StackId, Vec<Frame>>>,
    refused: RefCell<Vec<(StackId, Stack)>>,
}

impl Symbols {
    pub fn start() -> Self {
        let (requests, to_pin) = sync_channel(MAX_REQUESTS);
        let (jobs, to_name) = channel();
        let (named, answers) = channel();
        thread::spawn(move || pin(&to_pin, &jobs));
        thread::spawn(move || name(&to_name, &named));
        Self { requests, answers, pending: RefCell::default(), refused: RefCell::default() }
    }

    /// Notes what the process has mapped now, so that its stacks resolve after it has gone.
    pub fn map(&self, process: Process, generation: u64) {
        // If the queue is full, `resolve` still tries to read the mappings itself.
        let _ = self.requests.try_send(MappingRequest::Map(process, generation));
    }

    pub fn resolve(&self, id: StackId, mut raw: RawStack) {
        let kernel = std::mem::take(&mut raw.kernel);
        let mut pending = self.pending.borrow_mut();
        // A stack with no user half has no instruction pointer.
        if raw.ip != 0
            && pending.len() < MAX_PENDING
            && self.requests.try_send(MappingRequest::Resolve(id, raw)).is_ok()
        {
            pending.insert(id, kernel);
        } else {
            self.refused.borrow_mut().push((id, kernel_only(kernel)));
        }
    }

    /// The stacks finished since the last call.
    pub fn ready(&self) -> impl Iterator<Item = (StackId, Stack)> + use<> {
        let mut ready = self.refused.take();
        ready.extend(self.answers.try_iter().map(|answer| self.add_kernel_frames(answer)));
        ready.into_iter()
    }

    /// Every stack that `ready` has not yet given.
    pub fn finish(self) -> Vec<(StackId, Stack)> {
        let deadline = Instant::now() + PATIENCE;
        let mut rest = self.refused.take();
        while !self.pending.borrow().is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok(answer) = self.answers.recv_timeout(left) else { break };
            rest.push(self.add_kernel_frames(answer));
        }
        rest.extend(self.pending.take().into_iter().map(|(id, kernel)| (id, kernel_only(kernel))));
        rest
    }

    fn add_kernel_frames(&self, (id, user): (StackId, Stack)) -> (StackId, Stack) {
        let kernel = self.pending.borrow_mut().remove(&id).unwrap_or_default();
        (id, Stack { kernel, ..user })
    }
}

fn kernel_only(kernel: Vec<Frame>) -> Stack {
    Stack { kernel, user: Vec::new(), truncated: true }
}

fn pin(requests: &Receiver<MappingRequest>, jobs: &Sender<Job>) {
    let mut layouts = Layouts::new();
    serve(requests, &mut layouts, Layouts::sweep, |layouts, request| match request {
        MappingRequest::Map(process, generation) => drop(layouts.get(process, generation)),
        MappingRequest::Resolve(id, raw) => {
            let layout = layouts.get(raw.process, raw.generation);
            let _ = jobs.send((id, raw, layout));
        }
    });
}

fn name(jobs: &Receiver<Job>, named: &Sender<(StackId, Stack)>) {
    serve(jobs, &mut Walker::default(), Walker::sweep, |walker, (id, raw, layout)| {
        // Any user can run a malformed binary. A parser's panic must cost only that stack.
        let stack = layout.and_then(|layout| {
            catch_unwind(AssertUnwindSafe(|| walker.walk(&raw, &layout)))
                .inspect_err(|_| *walker = Walker::default())
                .ok()
        });
        let _ = named.send((id, stack.unwrap_or_else(|| kernel_only(Vec::new()))));
    });
}

/// Handles messages until the sender has gone, and sweeps whether or not any come.
fn serve<M, S>(
    messages: &Receiver<M>,
    state: &mut S,
    sweep: fn(&mut S),
    mut handle: impl FnMut(&mut S, M),
) {
    let mut swept = Instant::now();
    loop {
        match messages.recv_timeout(SWEEP) {
            Ok(message) => handle(state, message),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if swept.elapsed() >= SWEEP {
            sweep(state);
            swept = Instant::now();
        }
    }
}
