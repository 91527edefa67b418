//! Decides whether a plain sleep was a wait, and for whom. It is idle unless there is positive
//! evidence.
//!
//! | Evidence | Cause |
//! |---|---|
//! | Its mutex has an owner that is not idle | `thread` while the owner is held up, else `lock` |
//! | It takes turns at a futex with a waker that is not idle | The same |
//! | It has read a request, and not answered | `thread` while the waker was held up |
//! | It is no server, and long waits held its waker up for half of the sleep | The same |
//! | It is writing, and there is no room | `backpressure` |
//! | It has asked a local server, which has not parked the request | `peer` |
//! | It has asked a remote server, and watches nothing else or owes a reply | `peer` |
//!
//! A wake-up by an exit, a signal, an interrupt or a kernel thread is no evidence, so
//! `pthread_join` is idle. The time counts in the interval in which the evidence comes: earlier
//! intervals had it as idle, but the summary does not.

use super::thread_account::ThreadAccount;
use super::thread_history::Stretch;
use super::threads::Threads;
use crate::model::{
    AwaitedSetId, Awaits, CallKind, Cause, Evidence, LONG_WAIT, Nanos, ThreadId, WakeKind,
};
use crate::track::Tracked;

/// How far wakers and the owners of mutexes are followed. `MAX_THREADS` is how many of a process's
/// threads are looked at.
const MAX_DEPTH: usize = 16;
const MAX_THREADS: usize = 256;

/// The thread that ended a sleep.
#[derive(Clone, Copy)]
pub struct Waker {
    pub thread: ThreadId,
    pub how: WakeKind,
}

/// What a sleep was for.
#[derive(Clone, Copy)]
pub struct Judgement {
    pub by: Option<ThreadId>,
    /// The part in which the thread `by` was held up. That part gets [`Cause::Thread`].
    pub held: HeldUp,
    /// The cause of the remainder, unless that is idle.
    pub rest: Option<Cause>,
    /// As [`super::thread_history::StretchFacts::matters`].
    pub matters: bool,
}

/// How much a thread was held up between two times, and from when to when.
#[derive(Clone, Copy, Default)]
pub struct HeldUp {
    pub ns: Nanos,
    pub during: (Nanos, Nanos),
    /// The thread's history is no longer exact for this time, so `ns` may be too low.
    pub is_incomplete: bool,
    /// The awaited devices of its longest wait.
    pub awaited: AwaitedSetId,
}

/// The total time of a thread's long waits, or its longest wait if that is more. Many short waits
/// are how a busy thread works, and hold up nobody else.
fn in_long_waits(waits: impl Iterator<Item = Stretch>) -> Nanos {
    let unbroken = waits.filter(|wait| !wait.is_many_short).map(|wait| wait.ns);
    let (sum, longest) = unbroken.fold((0, 0), |(sum, longest), ns| {
        (sum + if ns >= LONG_WAIT { ns } else { 0 }, ns.max(longest))
    });
    longest.max(sum)
}

fn is_most(part: Nanos, (from, to): (Nanos, Nanos)) -> bool {
    part >= (to - from).div_ceil(2)
}

impl Tracked<ThreadAccount> {
    fn stretches(&self, (from, to): (Nanos, Nanos)) -> impl Iterator<Item = Stretch> {
        self.timeline.between(from, to).map(|(stretch, _)| stretch)
    }

    /// How much the thread was held up between two times. Its waits for the futex `queue` are left
    /// out, since it was only queueing there like the sleeper.
    pub(super) fn held_up(&self, (from, to): (Nanos, Nanos), queue: u32) -> HeldUp {
        let is_incomplete = self.timeline.history.kept_from > from;
        let mut held =
            HeldUp { ns: 0, during: (to, from), is_incomplete, awaited: AwaitedSetId::NONE };
        let mut longest = 0;
        for (part, is_incomplete) in self.timeline.between(from, to) {
            if !part.holds_up() || part.is_queued_on(queue) {
                continue;
            }
            held.ns += part.ns;
            held.during = (held.during.0.min(part.from), held.during.1.max(part.to));
            held.is_incomplete |= is_incomplete;
            if part.ns > longest {
                (longest, held.awaited) = (part.ns, part.facts.awaited);
            }
        }
        HeldUp { ns: held.ns.min(to - from), ..held }
    }

    /// False if the thread was mostly waiting for work, as the leader of a pool does in `accept`.
    /// Threads that wait for its mutex are then idle too.
    fn was_at_work(&self, span: (Nanos, Nanos)) -> bool {
        let for_work = self
            .stretches(span)
            .filter(|stretch| stretch.cause == Cause::Idle && !stretch.is_pause());
        let waited = self.stretches(span).filter(Stretch::holds_up);
        is_most(waited.map(|stretch| stretch.ns).sum(), span)
            || !is_most(for_work.map(|stretch| stretch.ns).sum(), span)
    }

    /// Whether long waits held it up for most of that time.
    fn was_stalled(&self, span: (Nanos, Nanos)) -> bool {
        is_most(in_long_waits(self.stretches(span).filter(Stretch::holds_up)), span)
    }

    /// Whether the thread was stalled for most of `span`, and did not wait for work before the last
    /// tenth. A writer may also have paused for a tenth of the span, since its reader can have no
    /// other source.
    fn was_stalled_throughout(&self, span @ (from, to): (Nanos, Nanos), is_writer: bool) -> bool {
        // A thread that answered one client after another was not stuck on the sleeper's work.
        if !self.was_stalled(span) || self.replied[0] > from {
            return false;
        }
        // The earlier slices of a wait for a thread, and that wait's remainder, appear as idle
        // stretches that overlap the wait.
        let waits = || self.stretches(span).filter(|wait| wait.holds_up() && !wait.is_many_short);
        let is_slice =
            |rest: &Stretch| waits().any(|wait| wait.from < rest.to && rest.from < wait.to);
        let (tenth, mut paused) = ((to - from) / 10, 0);
        let is_unblocked_sleep =
            |stretch: &Stretch| stretch.cause != Cause::Running && !stretch.holds_up();
        let mut sleeps = self.stretches(span).filter(|stretch| {
            is_unblocked_sleep(stretch) && stretch.from < to - tenth && !is_slice(stretch)
        });
        sleeps.all(|rest| {
            paused += rest.ns;
            is_writer && rest.is_pause() && paused <= tenth
        })
    }
}

impl Threads {
    /// Judges the plain sleep of `id` over `span`. `None` if nothing shows it to be a wait.
    pub(super) fn judge(
        &mut self,
        id: ThreadId,
        span: (Nanos, Nanos),
        waker: Option<Waker>,
    ) -> Option<Judgement> {
        let sleeper = self.states.get(id)?;
        // A kernel thread is no evidence as a waker: its earlier work was for other threads.
        let program = waker
            .filter(|waker| self.info(Some(waker.thread)).is_some_and(|thread| !thread.kernel));
        let answerer = program.filter(|waker| waker.how != WakeKind::NoAnswer);
        match sleeper.site().evidence.awaits {
            None => self.judge_by_waker(sleeper, span, answerer?),
            Some(Awaits::Mutex) => {
                self.judge_mutex_wait(sleeper, span, answerer.map(|waker| waker.thread))
            }
            Some(Awaits::Reader | Awaits::Client) => {
                self.judge_wait_for_reader(sleeper, span, answerer.map(|waker| waker.thread))
            }
            Some(Awaits::Answer) => {
                // A Unix socket's client is also woken when the server reads, and may then find
                // the answer without sleeping again.
                let server = if span.1 - span.0 < LONG_WAIT { program } else { answerer };
                let judgement =
                    self.judge_wait_for_answer(sleeper, span, server.map(|waker| waker.thread));
                if answerer.is_some() {
                    self.states.get_mut(id)?.sleep_mut().was_parked = judgement.is_none();
                }
                judgement
            }
        }
    }

    fn judge_by_waker(
        &self,
        sleeper: &Tracked<ThreadAccount>,
        span: (Nanos, Nanos),
        waker: Waker,
    ) -> Option<Judgement> {
        let (site, other) = (sleeper.site(), self.states.get(waker.thread)?);
        let source =
            site.evidence.is_handling_request.then(|| self.stalled_source(other, span)).flatten();
        let held = source.unwrap_or(other).held_up(span, site.object);
        let takes_turns = waker.how == WakeKind::Plain
            && sleeper.sleep.as_ref().zip(other.sleep.as_ref()).is_some_and(|(own, other)| {
                site.call == Some(CallKind::Futex)
                    && own.has_released(site.object)
                    && other.has_acquired(site.object)
            });
        let is_using_lock = |stretch: &Stretch| {
            stretch.cause == Cause::Running || stretch.holds_up() || stretch.is_pause()
        };
        let is_contended = takes_turns
            && is_most(
                other.stretches(span).filter(is_using_lock).map(|stretch| stretch.ns).sum(),
                span,
            );
        // A server's threads wait for requests, which stop coming whenever its clients are held up.
        let is_server = self.processes.server(sleeper.process).has_replied;
        let is_wait = is_contended
            || (held.ns > 0 || held.is_incomplete)
                && (site.evidence.is_handling_request
                    || !is_server
                        && other.was_stalled_throughout(span, site.call != Some(CallKind::Futex)));
        let rest = is_contended.then_some(Cause::Lock);
        is_wait.then_some(Judgement {
            by: Some(source.unwrap_or(other).id),
            held,
            rest,
            matters: true,
        })
    }

    /// The stalled thread that in the end handed its work on to `waker`, through wake-ups within
    /// their process. The leader of a group commit does that to a pool.
    fn stalled_source<'a>(
        &'a self,
        waker: &'a Tracked<ThreadAccount>,
        (from, to): (Nanos, Nanos),
    ) -> Option<&'a Tracked<ThreadAccount>> {
        let (mut thread, mut until) = (waker, to);
        for _ in 0..MAX_DEPTH {
            if thread.was_stalled((from, to)) {
                return Some(thread);
            }
            let sleeps =
                thread.stretches((from, until)).filter(|stretch| stretch.cause == Cause::Idle);
            let rest = sleeps
                .max_by_key(|stretch| stretch.to)
                .filter(|stretch| stretch.to < until && is_most(stretch.to - from, (from, to)))?;
            thread = self
                .get(rest.facts.by.get(ThreadId))
                .filter(|state| state.process == waker.process)?;
            until = rest.to;
        }
        None
    }

    fn judge_mutex_wait(
        &self,
        sleeper: &Tracked<ThreadAccount>,
        span: (Nanos, Nanos),
        releaser: Option<ThreadId>,
    ) -> Option<Judgement> {
        let owner = self.states.get(releaser.or_else(|| self.owner_for(sleeper))?)?;
        let held = match self.last_owner(owner) {
            None => HeldUp::default(),
            Some(last) if sleeper.site().evidence.is_handling_request || last.was_at_work(span) => {
                owner.held_up(span, sleeper.site().object)
            }
            Some(_) => return None,
        };
        Some(Judgement { by: Some(owner.id), held, rest: Some(Cause::Lock), matters: true })
    }

    /// The owner that the sleeper's mutex recorded, or a later owner if the mutex has been seen to
    /// change hands.
    pub(super) fn owner_for(&self, sleeper: &Tracked<ThreadAccount>) -> Option<ThreadId> {
        let later = self.shared.mutex_owners.get(&sleeper.site().object);
        let later = later.filter(|&&(_, since)| since >= sleeper.timeline.since);
        later.map(|&(owner, _)| owner).or(sleeper.site().holder)
    }

    /// Follows owners that wait for other mutexes, to the first owner that waits for none. `None`
    /// in a deadlock.
    fn last_owner<'a>(
        &'a self,
        mut owner: &'a Tracked<ThreadAccount>,
    ) -> Option<&'a Tracked<ThreadAccount>> {
        for _ in 0..MAX_DEPTH {
            match self.get(self.owner_for(owner)).filter(|_| owner.awaits(Awaits::Mutex)) {
                Some(next) => owner = next,
                None => return Some(owner),
            }
        }
        None
    }

    /// A writer that outruns its reader is in no trouble, unless it has clients of its own or the
    /// reader is stalled. Nor is a server whose client reads slowly.
    fn judge_wait_for_reader(
        &self,
        writer: &Tracked<ThreadAccount>,
        span: (Nanos, Nanos),
        waker: Option<ThreadId>,
    ) -> Option<Judgement> {
        let (site, by) = (writer.site(), waker.or(writer.site().holder));
        let is_server =
            site.evidence.is_handling_request || self.processes.server(writer.process).has_replied;
        let matters = site.evidence.awaits == Some(Awaits::Reader)
            && (is_server || self.get(by).is_some_and(|reader| reader.was_stalled(span)));
        Some(Judgement { by, held: HeldUp::default(), rest: Some(Cause::Backpressure), matters })
    }

    /// For a server on this machine, its threads show whether it worked on the request or parked
    /// it. For a remote server that is unknown, and the wait matters only if the asker has a client
    /// waiting in turn.
    fn judge_wait_for_answer(
        &self,
        asker: &Tracked<ThreadAccount>,
        span @ (from, to): (Nanos, Nanos),
        answerer: Option<ThreadId>,
    ) -> Option<Judgement> {
        let Evidence { is_handling_request, is_sole, is_local, .. } = asker.site().evidence;
        let peer = |by, matters| Judgement {
            by,
            held: HeldUp::default(),
            rest: Some(Cause::Peer),
            matters,
        };
        match (answerer, self.shared.unanswered.get(&asker.site().object)) {
            (Some(server), _) if to - from >= LONG_WAIT => {
                Some(peer(Some(self.delaying_thread(server, span)?), true))
            }
            (Some(server), _) => (is_sole || is_handling_request).then(|| peer(Some(server), true)),
            (None, Some(open)) => (!open.is_parked).then(|| peer(open.delaying_thread, true)),
            (None, None) => (!is_local && (is_sole || is_handling_request))
                .then(|| peer(None, is_handling_request)),
        }
    }

    /// The server thread that did most to keep a request waiting during `span`. `first` is the
    /// thread that read or answered the request. `None` if the server was not working on any
    /// request, and so had parked this one.
    pub(super) fn delaying_thread(
        &self,
        first: ThreadId,
        span @ (from, to): (Nanos, Nanos),
    ) -> Option<ThreadId> {
        let process = self.states.get(first)?.process;
        let server = self.processes.server(process);
        let delays_request = |thread: ThreadId, stretch: &Stretch| match stretch.cause {
            // If a server never answers promptly, waiting on a condition is its purpose and no
            // delay.
            Cause::Idle if stretch.facts.call == Some(CallKind::Futex) => {
                stretch.facts.matters && server.prompt.has_answered()
            }
            Cause::Idle => stretch.facts.matters || (thread == first && stretch.is_pause()),
            Cause::Running => true,
            _ => stretch.holds_up() || thread == first,
        };
        // A server that answers other requests meanwhile is busy with those, so only its long waits
        // count.
        let is_overtaken = !server.prompt.covers(from, to);
        let time = |thread: ThreadId| {
            let kept = self
                .states
                .get(thread)?
                .stretches(span)
                .filter(|stretch| delays_request(thread, stretch));
            Some(match is_overtaken {
                true => in_long_waits(kept.filter(|stretch| stretch.cause != Cause::Running)),
                false => kept.map(|stretch| stretch.ns).sum(),
            })
        };
        let own = time(first)?;
        if is_most(own, span) {
            return Some(first);
        }
        let others =
            server.threads.iter().copied().filter(|&thread| thread != first).take(MAX_THREADS);
        let times = Vec::from_iter(
            others.filter_map(|thread| Some((time(thread)?, thread))).chain([(own, first)]),
        );
        let counted =
            times.iter().map(|&(ns, _)| ns).filter(|&ns| !is_overtaken || ns >= LONG_WAIT / 2);
        is_most(counted.sum(), span).then(|| times.into_iter().max().map(|(_, thread)| thread))?
    }
}
