//! Follows plain sleeps: interruptible ones that count as idle unless evidence shows a wait. Their
//! cause is known only at their end, or once they have lasted a while.
//!
//! A sleep that times out and is begun again at once is one wait in several *slices*. So an episode
//! is reported only when it is clear that no slice follows.

use super::cross_thread::CrossThreadState;
use super::sampler::Weight;
use super::sleep_evidence::{Judgement, Waker};
use super::thread_account::ThreadAccount;
use super::thread_history::{PackedId, Stretch, StretchFacts};
use super::threads::Threads;
use super::timeline::Episode;
use crate::model::{
    AwaitedSetId, Awaits, CallKind, Cause, Causes, LateWaitItem, MILLISECOND, Nanos, SECOND, Site,
    ThreadId, WakeKind,
};
use crate::track::Tracked;

/// A thread that has stayed awake for this long is not between two slices.
const MAX_SLICE_GAP: Nanos = 100 * MILLISECOND;

/// A thread's latest plain sleep, and what its earlier ones have shown.
#[derive(Default)]
pub struct SleepState {
    wait: SlicedWait,
    /// A wait on a condition variable that has timed out. It is kept here while the thread sleeps
    /// to retake the condition's mutex.
    timed_out_wait: Option<Box<SlicedWait>>,
    /// The latest futexes from which this thread alone was woken. `released` has those from which
    /// it woke one other thread.
    acquired: [u32; 4],
    released: [u32; 4],
    /// The last answer that it waited for from a local server was one that the server had parked.
    pub was_parked: bool,
}

#[derive(Default)]
struct SlicedWait {
    began: Nanos,
    began_earlier: bool,
    place: (Option<CallKind>, u32),
    /// The start of the wait's latest slice. `paused` is the end of that slice, if another may
    /// follow.
    slice: Option<Nanos>,
    paused: Option<Nanos>,
    /// When the thread last woke from that slice, or from a sleep on another futex after it.
    woke: Option<Nanos>,
    /// The start of the part that has no final judgement yet. `slept` is that part's time in slices
    /// that have ended.
    from: Nanos,
    slept: Nanos,
    /// How much of that part is already in the figures, as a wait for a thread and with any other
    /// cause. `counted_to` says up to when.
    counted: [Nanos; 2],
    counted_to: Nanos,
    /// The latest provisional judgement of the present slice, and the episode that follows from it.
    lasting: Option<Box<(Judgement, Episode)>>,
    /// The episode of the slices that have been judged.
    episode: Option<Box<Episode>>,
    is_reported: bool,
}

impl SlicedWait {
    /// Whether the sleep at `site` from `since` is this wait's next slice. The thread last woke at
    /// `woke`.
    fn is_continued_by(&self, site: &Site, since: Nanos, woke: Option<Nanos>) -> bool {
        self.place == (site.call, site.object)
            && self.slice.zip(self.paused).is_some_and(|(began, ended)| {
                match site.evidence.awaits {
                    Some(Awaits::Answer) => site.evidence.is_again,
                    _ => woke == self.woke && since.saturating_sub(ended) < ended - began,
                }
            })
    }

    fn may_be_condvar_wait(&self) -> bool {
        self.place.0 == Some(CallKind::Futex) && self.paused.is_some() && self.episode.is_none()
    }
}

fn remember(latest: &mut [u32; 4], futex: u32) {
    if !latest.contains(&futex) {
        latest.rotate_right(1);
        latest[0] = futex;
    }
}

impl SleepState {
    pub fn has_acquired(&self, futex: u32) -> bool {
        self.acquired.contains(&futex)
    }

    pub fn has_released(&self, futex: u32) -> bool {
        self.released.contains(&futex)
    }
}

impl ThreadAccount {
    pub(super) fn sleep_mut(&mut self) -> &mut SleepState {
        self.sleep.get_or_insert_default()
    }

    /// Whether an episode of a plain sleep is worth explaining. A writer that outruns its reader is
    /// not, until the reader has stopped. Nor is a wait for a remote server, unless it matters or a
    /// filter selects threads.
    fn is_notable(&self, episode: &Episode, shared: &CrossThreadState) -> bool {
        let length = episode.ended - episode.began;
        match (episode.causes.worst(), episode.facts.matters) {
            _ if !(self.selected || self.is_descendant) => false,
            (Some(Cause::Peer), matters) => {
                length >= shared.slow && (matters || shared.selects_threads)
            }
            (Some(Cause::Backpressure), false) => {
                !episode.is_for_client && length >= shared.slow.max(SECOND)
            }
            (cause, _) => cause.is_some(),
        }
    }

    /// Ends the wait, since no slice follows, and queues its episode if that is worth explaining.
    fn end_wait(&mut self, now: Nanos, shared: &mut CrossThreadState) {
        let episode = self.sleep.as_mut().and_then(|sleep| std::mem::take(&mut sleep.wait).episode);
        let Some(episode) = episode.filter(|episode| self.is_notable(episode, shared)) else {
            return;
        };
        let is_slow = episode.ended - episode.began >= shared.slow || episode.earlier.is_some();
        let weight = match episode.causes.worst() {
            Some(cause) if !is_slow => {
                shared.sampler.weigh(now, &mut self.timeline.sampler, cause, episode.weight.ns)
            }
            _ => Some(episode.weight),
        };
        shared.ended.extend(weight.map(|weight| Episode { weight, ..*episode }));
    }

    /// Adds a wait's time to the figures. If `during` began in an earlier interval, it is itemised
    /// as a late wait.
    fn count_late(
        &mut self,
        cause: Cause,
        ns: Nanos,
        during: (Nanos, Nanos),
        awaited: AwaitedSetId,
        shared: &mut CrossThreadState,
    ) {
        let is_late = ns > 0 && during.0 < shared.began && self.selected && self.selects(awaited);
        let late = shared.late.as_mut().filter(|_| is_late);
        self.add_cause(cause, ns, awaited, late.is_none());
        if let Some(late) = late {
            late.push(LateWaitItem { thread: self.thread.clone(), cause, during, ns, awaited });
        }
    }
}

impl Tracked<ThreadAccount> {
    /// Whether it is in a plain sleep that may be a wait.
    #[inline]
    fn may_wait(&self) -> bool {
        self.timeline.cause == Some(Cause::Idle)
            && self.site().call.is_some_and(CallKind::can_await_thread)
    }

    pub(super) fn awaits(&self, awaited: Awaits) -> bool {
        self.timeline.cause == Some(Cause::Idle) && self.site().evidence.awaits == Some(awaited)
    }

    /// Makes the thread's [`SlicedWait`] describe the present slice. Returns the start of the part
    /// that is still to be judged.
    #[inline]
    fn enter_slice(&mut self, now: Nanos, shared: &mut CrossThreadState) -> Nanos {
        let (site, since, woke) = (*self.site(), self.timeline.since, self.timeline.woke);
        let wait = &self.sleep_mut().wait;
        if wait.slice == Some(since) {
            return wait.from;
        }
        if !wait.is_continued_by(&site, since, woke) {
            // A mutex that is held briefly seldom names its owner, so any futex may be that mutex.
            let (sleep, is_futex) = (self.sleep_mut(), site.call == Some(CallKind::Futex));
            if is_futex && sleep.wait.may_be_condvar_wait() {
                sleep.timed_out_wait = Some(std::mem::take(&mut sleep.wait).into());
            }
            let resumed =
                sleep.timed_out_wait.take_if(|wait| wait.is_continued_by(&site, since, woke));
            sleep.timed_out_wait.take_if(|wait| !is_futex || wait.woke != woke);
            self.end_wait(now, shared);
            let (began_earlier, place) = (self.timeline.began_earlier, (site.call, site.object));
            let new = || SlicedWait {
                began: since,
                began_earlier,
                place,
                from: since,
                counted_to: since,
                ..SlicedWait::default()
            };
            self.sleep_mut().wait = resumed.map_or_else(new, |wait| *wait);
        }
        let wait = &mut self.sleep_mut().wait;
        (wait.slice, wait.paused) = (Some(since), None);
        wait.from
    }

    /// Divides the time that a judgement covers into two stretches: the wait for a held-up thread,
    /// and the rest.
    fn divide(&mut self, now: Nanos, judgement: &Judgement) -> [Stretch; 2] {
        let Judgement { by, held, rest, matters } = *judgement;
        let facts =
            StretchFacts { by: PackedId::new(by.map(|by| by.0)), matters, ..self.timeline.facts };
        let in_slice = self.timeline.ns;
        let wait = &self.sleep_mut().wait;
        let (slept, from) = (wait.slept + in_slice, wait.from);
        let ns = held.ns.min(slept);
        let cause = rest.unwrap_or(Cause::Idle);
        let rest = Stretch {
            from,
            to: now,
            ns: rest.map_or(0, |_| slept - ns),
            cause,
            facts,
            is_many_short: false,
            is_summed: false,
        };
        let ((from, to), facts) = (
            held.during,
            StretchFacts { awaited: held.awaited, matters: cause == Cause::Lock, ..facts },
        );
        [Stretch { from, to, ns, cause: Cause::Thread, facts, ..rest }, rest]
    }

    /// Adds to the figures what they lack of `parts`. What an earlier judgement added is not taken
    /// back.
    fn count_judged(&mut self, now: Nanos, parts: &[Stretch; 2], shared: &mut CrossThreadState) {
        let [thread, rest] =
            parts.map(|part| part.between(shared.counted_from, now).map_or(0, |(part, _)| part.ns));
        let wait = &mut self.sleep_mut().wait;
        let gain = (thread + rest).saturating_sub(wait.counted.iter().sum());
        let for_thread = thread.saturating_sub(wait.counted[0]).min(gain);
        let gains = [for_thread, if rest > 0 { gain - for_thread } else { 0 }];
        wait.counted = [wait.counted[0] + gains[0], wait.counted[1] + gains[1]];
        let since = std::mem::replace(&mut wait.counted_to, now);
        for (part, ns) in parts.iter().zip(gains) {
            self.count_late(
                part.cause,
                ns,
                (part.from.max(since).min(part.to), part.to),
                part.facts.awaited,
                shared,
            );
        }
    }

    /// The episode of all the wait's slices. The last slice consists of `parts`.
    fn episode_with(&mut self, now: Nanos, parts: &[Stretch; 2]) -> Episode {
        let (thread, earlier, is_for_client) =
            (self.id, self.timeline.earlier.clone(), self.awaits(Awaits::Client));
        let selected: Nanos =
            parts.iter().filter(|part| self.selects(part.facts.awaited)).map(|part| part.ns).sum();
        let wait = &self.sleep_mut().wait;
        let before = wait.episode.as_deref();
        let mut causes = before.map_or_else(Causes::default, |before| before.causes);
        parts.iter().for_each(|part| causes[part.cause] += part.ns);
        let worst = causes.worst();
        let last = parts.iter().find(|part| part.ns > 0 && Some(part.cause) == worst);
        let (facts, during) = match (before, last) {
            (Some(before), None) => (before.facts, before.during),
            (Some(before), Some(last)) => (last.facts, (before.during.0, last.to)),
            (None, last) => last
                .or(parts.last())
                .map(|part| (part.facts, (part.from, part.to)))
                .unwrap_or_default(),
        };
        Episode {
            thread,
            began: wait.began,
            ended: now,
            began_earlier: wait.began_earlier,
            ongoing: false,
            causes,
            facts,
            during,
            call: None,
            weight: Weight { ns: worst.map_or(0, |worst| causes[worst]), count: 1 },
            is_for_client,
            selected_ns: selected + before.map_or(0, |before| before.selected_ns),
            is_interrupted: false,
            earlier,
        }
    }

    /// Records a provisional judgement of a slice that goes on. The wait is reported once it has
    /// lasted for `limit`.
    fn keep_lasting(
        &mut self,
        now: Nanos,
        judgement: Judgement,
        limit: Nanos,
        shared: &mut CrossThreadState,
    ) {
        let parts = self.divide(now, &judgement);
        self.count_judged(now, &parts, shared);
        let episode = Episode { ongoing: true, ..self.episode_with(now, &parts) };
        let is_due =
            self.selected && now - episode.began >= limit && self.is_notable(&episode, shared);
        let wait = &mut self.sleep_mut().wait;
        if is_due && !std::mem::replace(&mut wait.is_reported, true) {
            shared.ended.push(episode.clone());
        }
        wait.lasting = Some(Box::new((judgement, episode)));
    }

    /// Records the final judgement of the present slice.
    fn keep_judged(&mut self, now: Nanos, judgement: &Judgement, shared: &mut CrossThreadState) {
        let parts = self.divide(now, judgement);
        self.count_judged(now, &parts, shared);
        for part in parts.into_iter().filter(|part| part.ns > 0) {
            // The history is ordered by end time, and already has the time between the slices.
            let to = part.to.max(self.timeline.since);
            self.timeline.history.push(Stretch { to, ..part }, 0);
            self.timeline.ns = self.timeline.ns.saturating_sub(part.ns);
        }
        let episode =
            (self.selected || self.is_descendant).then(|| self.episode_with(now, &parts).into());
        let wait = &mut self.sleep_mut().wait;
        (wait.episode, wait.from, wait.slept, wait.counted) = (episode, now, 0, [0; 2]);
    }
}

impl Threads {
    /// Ends a thread's plain sleep, since it is being woken. Returns whether the waker's history
    /// was too short or too coarse to judge it fully.
    #[inline(never)]
    pub(super) fn end_slice(&mut self, now: Nanos, id: ThreadId, waker: Option<Waker>) -> bool {
        let Some(sleeper) = self.states.get_mut(id).filter(|sleeper| sleeper.may_wait()) else {
            return false;
        };
        sleeper.count_cause(now, &self.processes);
        sleeper.timeline.judged = None;
        let (from, site) = (sleeper.enter_slice(now, &mut self.shared), *sleeper.site());
        let judgement = self.judge(id, (from, now), waker);
        let answerer = waker.filter(|waker| waker.how != WakeKind::NoAnswer);
        if let Some(Waker { thread, how: WakeKind::Plain }) =
            answerer.filter(|_| site.call == Some(CallKind::Futex))
        {
            self.record_handoff(now, site.object, thread, id);
        }
        let Some(sleeper) = self.states.get_mut(id) else { return false };
        // A sleep that has already been judged a wait stays one, however it ends.
        let lasting = sleeper.sleep_mut().wait.lasting.take().map(|lasting| lasting.0);
        match judgement.or(lasting) {
            Some(judgement) => sleeper.keep_judged(now, &judgement, &mut self.shared),
            None => sleeper.sleep_mut().wait.slept += sleeper.timeline.ns,
        }
        if answerer.is_some()
            || matches!(site.evidence.awaits, Some(Awaits::Reader | Awaits::Client))
        {
            sleeper.end_wait(now, &mut self.shared);
        } else {
            let wait = &mut sleeper.sleep_mut().wait;
            (wait.paused, wait.woke) = (Some(now), Some(now));
        }
        if let Some(wait) = &mut sleeper.sleep_mut().timed_out_wait {
            wait.woke = Some(now);
        }
        judgement.is_some_and(|judgement| judgement.held.is_incomplete)
    }

    fn record_handoff(&mut self, now: Nanos, futex: u32, from: ThreadId, to: ThreadId) {
        if let Some(releaser) = self.states.get_mut(from) {
            remember(&mut releaser.sleep_mut().released, futex);
        }
        if let Some(acquirer) = self.states.get_mut(to) {
            remember(&mut acquirer.sleep_mut().acquired, futex);
            if acquirer.awaits(Awaits::Mutex) {
                self.shared.mutex_owners.insert(futex, (to, now));
            }
        }
    }

    /// Judges the sleeps that have lasted for `age`, and reports, once each, those that have lasted
    /// for `limit`. At the `end` of the run, no further slice is expected.
    pub(super) fn judge_lasting(&mut self, now: Nanos, [age, limit]: [Nanos; 2], end: bool) {
        let mut awaiting = Vec::new();
        for state in self.states.iter_mut() {
            let wait = state.sleep.as_ref().map(|sleep| &sleep.wait);
            let paused = wait.filter(|wait| wait.episode.is_some()).and_then(|wait| wait.paused);
            if state.may_wait() && state.site().evidence.awaits.is_some() {
                let from = state.enter_slice(now, &mut self.shared);
                awaiting.push((state.id, from, now - state.sleep_mut().wait.began >= age));
            } else if paused.is_some_and(|paused| end || now - paused >= MAX_SLICE_GAP) {
                state.end_wait(now, &mut self.shared);
            }
        }
        awaiting.sort_unstable();
        self.update_mutex_owners(awaiting.iter().map(|&(id, ..)| id));
        // All the sleeps are judged first, so that the judgement of each old one sees which other
        // threads are held up.
        let old = Vec::from_iter(awaiting.iter().filter(|(.., is_old)| *is_old));
        for &(id, from, _) in awaiting.iter().filter(|_| !old.is_empty()) {
            self.judge_for_now(now, id, from);
        }
        for &(id, from, _) in old {
            let judgement = self.judge_for_now(now, id, from);
            if let Some((sleeper, judgement)) = self.states.get_mut(id).zip(judgement) {
                sleeper.count_cause(now, &self.processes);
                sleeper.keep_lasting(now, judgement, limit, &mut self.shared);
            }
        }
    }

    /// Judges a sleep that goes on. Other threads then see the judgement as the cause of its
    /// present stretch.
    fn judge_for_now(&mut self, now: Nanos, id: ThreadId, from: Nanos) -> Option<Judgement> {
        let judgement = self.judge(id, (from, now), None);
        self.states.get_mut(id)?.timeline.judged = judgement
            .and_then(|judgement| Some((judgement.rest?, judgement.by, judgement.matters)));
        judgement
    }

    /// Keeps the latest known owner of each mutex that one of `sleepers` sleeps on, and forgets all
    /// other mutexes.
    fn update_mutex_owners(&mut self, sleepers: impl Iterator<Item = ThreadId>) {
        let earlier = std::mem::take(&mut self.shared.mutex_owners);
        for state in sleepers.filter_map(|id| self.states.get(id)) {
            let Some(owner) = state.site().holder.filter(|_| state.awaits(Awaits::Mutex)) else {
                continue;
            };
            let (futex, named) = (state.site().object, (owner, state.timeline.since));
            let latest = self
                .shared
                .mutex_owners
                .entry(futex)
                .or_insert(*earlier.get(&futex).unwrap_or(&named));
            if named.1 > latest.1 {
                *latest = named;
            }
        }
    }

    /// The episodes of the sleeps that were last judged to be waits, and go on.
    pub(super) fn lasting(&mut self) -> Vec<Episode> {
        let episode = |state: &mut Tracked<ThreadAccount>| {
            let lasting = state
                .sleep
                .as_ref()?
                .wait
                .lasting
                .as_ref()
                .filter(|_| state.timeline.judged.is_some())?;
            state.is_notable(&lasting.1, &self.shared).then(|| lasting.1.clone())
        };
        self.states.iter_mut().filter_map(episode).collect()
    }
}
