//! Decides when a sleep in libaio or io_uring is a wait for a disk: while the context that it
//! sleeps on has block requests open.

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use crate::model::{Event, Nanos, Reason, SECOND, ThreadId};

/// A context that has reached a disk is remembered this long, unless there are too many.
const IDLE_MEMORY: Nanos = 60 * SECOND;
const IDLE_CONTEXTS: usize = 4096;

pub struct AsyncContexts {
    /// Switches are traced, so the end of a wait must not be emitted as a wake-up.
    sched: bool,
    all: FxHashMap<u64, Context>,
}

#[derive(Default)]
struct Context {
    requests: u32,
    /// When it last began a request.
    used: Option<Nanos>,
    /// Each sleeping thread, with the start of its call if that is traced.
    sleepers: Vec<(ThreadId, Option<Nanos>)>,
}

impl AsyncContexts {
    pub fn new(sched: bool) -> Self {
        Self { sched, all: FxHashMap::default() }
    }

    #[inline]
    pub fn request_began(&mut self, context: u64, out: &mut Emitter) {
        let context = self.all.entry(context).or_default();
        context.requests += 1;
        context.used = Some(out.now);
        if context.requests == 1 {
            for &(thread, call) in &context.sleepers {
                out.emit(Event::Sleep { thread, reason: Some(Reason::Async), call });
            }
        }
    }

    #[inline]
    pub fn request_ended(&mut self, context: u64, out: &mut Emitter) {
        let Some(context) = self.all.get_mut(&context) else { return };
        context.requests -= 1;
        if context.requests == 0 {
            for &(thread, _) in &context.sleepers {
                out.emit(if self.sched {
                    Event::WaitEnded { thread }
                } else {
                    Event::Wake { thread }
                });
            }
        }
    }

    /// Returns whether the context has had requests lately.
    pub fn sleep(
        &mut self,
        context: u64,
        thread: ThreadId,
        call: Option<Nanos>,
        out: &mut Emitter,
    ) -> bool {
        let context = self.all.entry(context).or_default();
        context.sleepers.push((thread, call));
        if context.requests > 0 {
            out.emit(Event::Sleep { thread, reason: Some(Reason::Async), call });
        }
        context.used.is_some()
    }

    /// True if the thread was in a wait until now.
    pub fn wake(&mut self, context: u64, thread: ThreadId) -> bool {
        self.all.get_mut(&context).is_some_and(|context| {
            context.sleepers.retain(|&(sleeper, _)| sleeper != thread);
            context.requests > 0
        })
    }

    pub fn reset_for_gap(&mut self) {
        self.all.clear();
    }

    pub fn tidy(&mut self, now: Nanos) {
        let memory = if self.all.len() < IDLE_CONTEXTS { IDLE_MEMORY } else { 0 };
        self.all.retain(|_, context| {
            let is_recent = context.used.is_some_and(|used| now - used < memory);
            context.requests > 0 || !context.sleepers.is_empty() || is_recent
        });
    }
}
