//! Says what a server was doing while a request waited for its reply.

use rustc_hash::FxHashSet;

use super::chains::{self, Step};
use super::keyed_totals::KeyedTotals;
use super::rules::is_most;
use super::time_set::TimeRange;
use crate::analysis::measure::Measure;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::thread_history::Stretch;
use crate::model::{Cause, Nanos, ThreadId};

/// How far wakers are followed. `MAX_THREADS` is how many of a process's threads are looked at.
const MAX_WAKERS: usize = 256;
const MAX_THREADS: usize = 256;

pub enum Delay<'a> {
    /// The kernel, a lock or another server held this thread up.
    Held(Step),
    Computing(&'a ThreadAccount),
    /// The thread that the request's thread was in the end waiting for, and the client that this
    /// other thread waited for.
    Waiting(&'a ThreadAccount, Option<&'a ThreadAccount>),
}

fn stretches(thread: &ThreadAccount, (from, to): TimeRange) -> impl Iterator<Item = Stretch> {
    thread.timeline.between(from, to).map(|(stretch, _)| stretch)
}

fn time(thread: &ThreadAccount, during: TimeRange, counts: fn(&Stretch) -> bool) -> Nanos {
    stretches(thread, during).filter(counts).map(|stretch| stretch.ns).sum()
}

fn is_running(stretch: &Stretch) -> bool {
    stretch.cause == Cause::Running
}

fn held(thread: &ThreadAccount, during: TimeRange) -> Option<Delay<'_>> {
    let waits = stretches(thread, during).filter(Stretch::holds_up);
    let cause = waits.map(|wait| (wait.cause, wait.ns)).collect::<KeyedTotals<_>>().top()?;
    chains::step_of(thread, during, cause).map(Delay::Held)
}

/// Why a server delayed a reply. `first` is the thread that read the request, or should have.
pub fn delay(first: ThreadId, during: TimeRange, measure: &Measure) -> Option<Delay<'_>> {
    let (threads, length) = (&measure.threads, during.1 - during.0);
    let first: &ThreadAccount = threads.get(Some(first))?;
    let (mut thread, mut seen, mut client) = (first, FxHashSet::default(), None);
    while seen.insert(thread.id) && seen.len() < MAX_WAKERS {
        let [running, stalled] =
            [is_running, Stretch::holds_up].map(|counts| time(thread, during, counts));
        if is_most(running + stalled, length) {
            return if running > stalled {
                Some(Delay::Computing(thread))
            } else {
                held(thread, during)
            };
        }
        // A long sleep may be made of slices, of which only the last has a waker.
        let sleeps = || stretches(thread, during).filter(|stretch| stretch.cause == Cause::Idle);
        let call = sleeps()
            .map(|stretch| (stretch.facts.call, stretch.ns))
            .collect::<KeyedTotals<_>>()
            .top()
            .flatten();
        let woken = sleeps().filter(|stretch| {
            stretch.facts.call == call && stretch.facts.by.get(ThreadId).is_some()
        });
        let waker =
            woken.max_by_key(|sleep| sleep.ns).and_then(|stretch| stretch.facts.by.get(ThreadId));
        let Some(waker) = threads.get(waker).filter(|waker| !waker.thread.kernel) else { break };
        if waker.program != first.program {
            let handling_time = time(first, during, |stretch| {
                stretch.cause == Cause::Idle && stretch.facts.matters
            });
            client = (thread.id != first.id && is_most(handling_time, length)).then_some(&**waker);
            break;
        }
        thread = waker;
    }
    if client.is_some() {
        return Some(Delay::Waiting(thread, client));
    }
    // The request may have passed to other threads without a wake-up that shows it.
    let server = threads.processes.server(first.process);
    let all = || server.threads.iter().take(MAX_THREADS).filter_map(|&id| threads.get(Some(id)));
    let most = |counts: fn(&Stretch) -> bool| {
        let times = Vec::from_iter(all().map(|thread| (time(thread, during, counts), &**thread)));
        let total = times.iter().map(|(ns, _)| ns).sum();
        let top = times.into_iter().max_by_key(|(ns, thread)| (*ns, thread.id));
        top.map(|(_, thread)| thread).filter(|_| is_most(total, length))
    };
    // A server that answers other requests meanwhile is busy with those, so its threads' time
    // explains nothing.
    let is_silent = server.prompt.covers(during.0, during.1);
    match (most(is_running), most(Stretch::holds_up)) {
        (Some(thread), _) if is_silent => Some(Delay::Computing(thread)),
        (_, Some(thread)) if is_silent => held(thread, during),
        _ => Some(Delay::Waiting(thread, None)),
    }
}
