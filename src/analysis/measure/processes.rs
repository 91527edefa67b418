//! What a process's threads share: its title; how it serves clients; and its open block requests,
//! which decide when a sleep in libaio or io_uring is I/O wait.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use slab::Slab;

use super::answer_tracker::AnswerTracker;
use super::system::System;
use crate::model::{LONG_WAIT, Name, Nanos, Process, ThreadId};

#[derive(Default)]
pub struct Processes {
    indexes: FxHashMap<Process, usize>,
    states: Slab<ProcessState>,
    /// Returned for a process of which nothing is known.
    no_server: Server,
}

/// The evidence on whether a process was working on a client's request.
#[derive(Default)]
pub struct Server {
    /// The process's living threads.
    pub threads: IndexSet<ThreadId, FxBuildHasher>,
    pub has_replied: bool,
    /// Tracks the gaps between its prompt replies.
    pub prompt: AnswerTracker,
}

/// Kept while a thread or a request refers to it.
struct ProcessState {
    process: Process,
    threads: u32,
    living: u32,
    requests: u32,
    async_sleepers: u32,
    /// The time for which it has had a request open, up to `since`.
    requesting: Nanos,
    since: Nanos,
    title: Option<Name>,
    server: Option<Box<Server>>,
}

impl Processes {
    pub fn add_thread(&mut self, process: Process) -> usize {
        let (threads, living, requests, async_sleepers, requesting, since, title, server) =
            Default::default();
        let new = ProcessState {
            process,
            threads,
            living,
            requests,
            async_sleepers,
            requesting,
            since,
            title,
            server,
        };
        let index = *self.indexes.entry(process).or_insert_with(|| self.states.insert(new));
        let state = &mut self.states[index];
        state.threads += 1;
        state.living += 1;
        index
    }

    pub fn thread_exited(&mut self, index: usize, id: ThreadId) {
        let state = &mut self.states[index];
        state.living -= 1;
        state.server.iter_mut().for_each(|server| _ = server.threads.swap_remove(&id));
    }

    pub fn list_thread(&mut self, index: usize, id: ThreadId) {
        self.states[index].server.get_or_insert_default().threads.insert(id);
    }

    pub fn server(&self, index: usize) -> &Server {
        self.states[index].server.as_deref().unwrap_or(&self.no_server)
    }

    pub fn replied(&mut self, now: Nanos, index: usize, is_prompt: bool) {
        let server = self.states[index].server.get_or_insert_default();
        server.has_replied = true;
        if is_prompt {
            server.prompt.answered(now, LONG_WAIT);
        }
    }

    pub fn remove_thread(&mut self, index: usize) {
        self.states[index].threads -= 1;
        self.release(index);
    }

    /// Capture defines a process's main thread along with any other thread, so the process is never
    /// taken to have exited too early.
    pub fn has_exited(&self, index: usize) -> bool {
        self.states[index].living == 0
    }

    #[inline]
    pub fn living(&self, index: usize) -> u32 {
        self.states[index].living
    }

    pub fn title(&self, index: usize) -> Option<Name> {
        self.states[index].title.clone()
    }

    pub fn set_title(&mut self, index: usize, title: &Option<Name>) {
        self.states[index].title.clone_from(title);
    }

    fn release(&mut self, index: usize) {
        let state = &self.states[index];
        if state.threads == 0 && state.requests == 0 {
            self.indexes.remove(&self.states.remove(index).process);
        }
    }

    /// A clock that runs only while the process has a request open.
    #[inline]
    pub fn request_clock(&self, now: Nanos, index: usize) -> Nanos {
        let state = &self.states[index];
        state.requesting + if state.requests > 0 { now - state.since } else { 0 }
    }

    #[inline]
    pub fn request_began(&mut self, now: Nanos, index: usize, system: &mut System) {
        let state = &mut self.states[index];
        state.requests += 1;
        if state.requests == 1 {
            state.since = now;
            if state.async_sleepers > 0 {
                system.add_waiting(now, state.async_sleepers.into());
            }
        }
    }

    #[inline]
    pub fn request_ended(&mut self, now: Nanos, index: usize, system: &mut System) {
        let state = &mut self.states[index];
        state.requests -= 1;
        if state.requests == 0 {
            state.requesting += now - state.since;
            if state.async_sleepers > 0 {
                system.add_waiting(now, -i64::from(state.async_sleepers));
            }
            self.release(index);
        }
    }

    /// A thread begins (1) or ends (-1) a sleep in libaio or io_uring.
    #[inline]
    pub fn add_async_sleeper(
        &mut self,
        now: Nanos,
        index: usize,
        change: i32,
        system: &mut System,
    ) {
        let state = &mut self.states[index];
        state.async_sleepers = state.async_sleepers.saturating_add_signed(change);
        if state.requests > 0 {
            system.add_waiting(now, change.into());
        }
    }
}
