//! What is open now: requests, and the state of each thread and CPU.
//!
//! This is the only such state machine. Analysis attaches its own data to each request and thread,
//! and accounts for each change. A recording repeats the state as events, so that a reader can
//! begin in the middle. Events for an unknown slot or thread change nothing.

mod cpus;
mod requests;
mod threads;

pub use cpus::CpuTracker;
pub use requests::{OpenRequest, RequestTracker};
pub use threads::{Phase, Status, ThreadTracker, Tracked, Wait};

use crate::model::{CpuState, Event, Nanos};

/// Tracks requests, threads and CPUs, with only the data that it takes to repeat them as events.
pub struct Tracker {
    requests: RequestTracker<()>,
    /// Each thread's data is the start of its wait, if that is known.
    threads: ThreadTracker<Option<Nanos>>,
    cpus: CpuTracker,
}

impl Tracker {
    pub fn new(sched: bool) -> Self {
        Self {
            requests: RequestTracker::default(),
            threads: ThreadTracker::new(sched),
            cpus: CpuTracker::default(),
        }
    }

    pub fn event(&mut self, now: Nanos, event: &Event) {
        let Self { requests, threads, cpus } = self;
        match *event {
            Event::Queued(ref request) => requests.queue(now, request, ()),
            Event::Issued { slot, sector, bytes } => _ = requests.issue(now, slot, sector, bytes),
            Event::Shared { slot, ref shares } => _ = requests.share(slot, shares),
            Event::Returned { slot, retry } => _ = requests.take_back(now, slot, retry),
            Event::Merged { slot, into } => _ = requests.merge(slot, into),
            Event::Completed { slot, .. } => _ = requests.remove(slot),
            Event::Thread(ref thread) => _ = threads.define(thread.id, || None),
            Event::ThreadExit(id) => _ = threads.exit(id),
            Event::ForgetThread(id) => _ = threads.forget(id),
            Event::Sleep { thread, reason, call } => {
                note_start(threads.sleep(thread, Wait { reason, call }), now)
            }
            Event::Held(thread, hold) => note_start(threads.hold(thread, hold), now),
            Event::Since(thread, since) => {
                threads.get_mut(thread).into_iter().for_each(|thread| **thread = since)
            }
            Event::Site(thread, ref site) => threads.set_site(thread, site),
            Event::Wake { thread } => _ = threads.wake(thread),
            Event::WaitEnded { thread } => _ = threads.end_wait(thread),
            Event::OnCpu { thread, cpu } => _ = threads.on_cpu(thread, cpu, |_, _| {}),
            Event::OffCpu { thread, runnable } => {
                threads.got_cpu_unseen(thread);
                threads.off_cpu(thread, runnable);
            }
            Event::Cpu { cpu, state } => cpus.set(now, cpu, state),
            Event::SummedThread(ref sums) => _ = threads.leave_to_sums(sums.thread),
            Event::SummedCpu { cpu, .. } => cpus.set(now, cpu, CpuState::Busy),
            Event::CpuUnseen { cpu } => _ = threads.vacate(cpu),
            Event::Gap => {
                requests.drain().for_each(drop);
                threads.lose_track(|_, _| {});
                cpus.set_gap(true);
            }
            Event::Resume => cpus.set_gap(false),
            _ => {}
        }
    }

    /// Events that open again what is open at `now`.
    pub fn as_events(&self, now: Nanos) -> Vec<Event> {
        let mut events = Vec::from_iter(self.cpus.as_events());
        self.requests.as_events(now, &mut events);
        self.threads.as_events(&mut events, |&since| since);
        events
    }

    /// With `--sched`, events that tell where each thread ran last. They go before those of
    /// [`Self::as_events`], and are switches that never happened, so they must not be counted.
    pub fn placement_as_events(&self) -> Vec<Event> {
        self.threads.placement_as_events()
    }
}

#[inline]
fn note_start(changed: Option<(&mut Tracked<Option<Nanos>>, Status)>, now: Nanos) {
    if let Some((thread, Status { wait: None, hold: None, .. })) = changed {
        **thread = Some(now);
    }
}
