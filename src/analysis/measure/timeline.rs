//! Gives each moment of a thread its cause. Time with one cause is a *stretch*. Stretches join into
//! *episodes*: one sleep, one wait for a CPU, or one round of reclaim.

use super::cross_thread::CrossThreadState;
use super::gaps::{BeforeGap, Interrupted};
use super::lock_handoffs::LockWaitRef;
use super::processes::Processes;
use super::sampler::{self, Weight};
use super::thread_account::ThreadAccount;
use super::thread_history::{PackedId, Stretch, StretchFacts, ThreadHistory};
use crate::model::{AwaitedSetId, Cause, Causes, Nanos, ThreadId};
use crate::track::{Phase, Tracked};

#[derive(Clone, Copy, PartialEq, Eq)]
enum EpisodeKind {
    Sleep,
    Queue,
    Reclaim,
}

#[derive(Clone)]
pub struct Episode {
    pub thread: ThreadId,
    pub began: Nanos,
    pub ended: Nanos,
    pub began_earlier: bool,
    pub ongoing: bool,
    pub causes: Causes,
    /// The facts of the cause with the most stalled time. `during` is when that time lies.
    pub facts: StretchFacts,
    pub during: (Nanos, Nanos),
    /// When its system call began, if `--calls` follows that call.
    pub call: Option<Nanos>,
    /// The waits with its worst cause that this episode represents as a sample.
    pub weight: Weight,
    /// It is a wait for a client to read.
    pub is_for_client: bool,
    /// The part of its stalled time that the filters on requests select.
    pub selected_ns: Nanos,
    /// A gap has begun, so this is only its first part.
    pub is_interrupted: bool,
    /// Set if this is the rest of an episode that a gap interrupted.
    pub earlier: Option<Box<BeforeGap>>,
}

type EndedStretches = (Causes, Vec<(Cause, StretchFacts)>);

#[derive(Default)]
pub struct ThreadTimeline {
    /// This and the next three describe the present stretch: its cause, its start, its time so far,
    /// and up to when that time is counted, on the clock of [`ThreadAccount::wait_clock`].
    pub(super) cause: Option<Cause>,
    pub(super) since: Nanos,
    pub(super) ns: Nanos,
    counted: Nanos,
    pub(super) facts: StretchFacts,
    /// This and the next five describe the present episode.
    episode_kind: Option<EpisodeKind>,
    pub(super) began: Nanos,
    pub(super) began_earlier: bool,
    pub(super) call: Option<Nanos>,
    selected_ns: Nanos,
    pub(super) earlier: Option<Box<BeforeGap>>,
    /// The episode that the latest gap interrupted, until the thread is heard of again.
    pub(super) interrupted: Option<Box<Interrupted>>,
    /// The present episode's finished stretches, if it has any: the time of each cause, and each
    /// cause's facts with the latest last.
    ended_stretches: Option<Box<EndedStretches>>,
    pub is_reported: bool,
    /// The thread that is about to wake this one.
    pub(super) waker: Option<ThreadId>,
    /// The provisional judgement of its present idle stretch: the cause, the awaited thread, and
    /// [`StretchFacts::matters`].
    pub(super) judged: Option<(Cause, Option<ThreadId>, bool)>,
    pub last_lock_wait: Option<LockWaitRef>,
    pub history: ThreadHistory,
    pub sampler: sampler::ThreadSampler,
    /// When its latest sleep ended.
    pub woke: Option<Nanos>,
    /// How long it has run since `woke`, or since it was born. `None` if neither was seen.
    pub ran: Option<Nanos>,
}

impl ThreadTimeline {
    #[inline]
    pub fn awaited(&self) -> AwaitedSetId {
        self.facts.awaited
    }

    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.episode_kind == Some(EpisodeKind::Sleep)
    }

    /// The present stretch, which is still growing.
    #[inline]
    pub fn present(&self, now: Nanos) -> Option<Stretch> {
        let (from, to) = (self.since, now.max(self.since));
        let (cause, facts) = match self.judged {
            Some((cause, by, matters)) => (
                cause,
                StretchFacts { by: PackedId::new(by.map(|by| by.0)), matters, ..self.facts },
            ),
            None => (self.cause?, self.facts),
        };
        Some(Stretch {
            from,
            to,
            ns: to - from,
            cause,
            facts,
            is_many_short: false,
            is_summed: false,
        })
    }

    /// The thread's stretches between two times, each with whether its time is only a lower bound.
    #[inline]
    pub fn between(&self, from: Nanos, to: Nanos) -> impl Iterator<Item = (Stretch, bool)> {
        let present = self.present(to);
        present
            .into_iter()
            .chain(self.history.after(from))
            .filter_map(move |stretch| stretch.between(from, to))
    }

    /// Moves the start of the episode that has just been stated back to `since`. With `None`, the
    /// episode began at an unknown earlier time.
    pub fn backdate(&mut self, now: Nanos, since: Option<Nanos>) {
        match since.map(|since| since.min(now)) {
            _ if self.episode_kind.is_none() || self.began != now => {}
            Some(since) => (self.began, self.since, self.ns) = (since, since, now - since),
            None => self.began_earlier = true,
        }
    }

    /// When the episode will have lasted for `limit`, if it is a stall that has not been reported.
    pub fn report_due_at(&self, limit: Nanos) -> Option<Nanos> {
        let is_stall = self.cause.is_some_and(Cause::is_stall) && !self.is_reported;
        is_stall.then(|| self.began.saturating_add(limit))
    }

    /// Whether it is held up now, and has been for `limit`.
    pub fn has_waited(&self, now: Nanos, limit: Nanos) -> bool {
        self.cause.is_some_and(Cause::is_stall) && now.saturating_sub(self.began) >= limit
    }

    /// The present episode, of which `last` is the last stretch.
    fn episode(&self, thread: ThreadId, last: Stretch) -> Episode {
        let (mut causes, earlier) = match self.ended_stretches.as_deref() {
            Some((causes, facts)) => (*causes, &facts[..]),
            None => (Causes::default(), &[][..]),
        };
        causes[last.cause] += last.ns;
        let worst = causes.worst();
        let earlier =
            earlier.iter().find(|&&(cause, _)| Some(cause) == worst && cause != last.cause);
        let Self { began, began_earlier, call, selected_ns, .. } = *self;
        Episode {
            thread,
            began,
            ended: last.to,
            began_earlier,
            ongoing: false,
            causes,
            facts: earlier.map_or(last.facts, |&(_, facts)| facts),
            during: (began, last.to),
            call,
            weight: Weight { ns: worst.map_or(0, |worst| causes[worst]), count: 1 },
            is_for_client: false,
            selected_ns,
            is_interrupted: false,
            earlier: self.earlier.clone(),
        }
    }
}

impl Tracked<ThreadAccount> {
    /// The cause and the kind of episode that its status implies.
    #[inline(always)]
    fn current_state(&self, why: bool) -> (Option<Cause>, Option<EpisodeKind>) {
        let status = self.status();
        let (cause, episode_kind) = match (self.cause_of_wait(), status.phase.filter(|_| why)) {
            (Some(cause), _) => (Some(cause), Some(EpisodeKind::Sleep)),
            (_, Some(Phase::Asleep)) => (Some(Cause::Idle), Some(EpisodeKind::Sleep)),
            (_, Some(Phase::Runnable)) => (Some(Cause::CpuQueue), Some(EpisodeKind::Queue)),
            (_, Some(Phase::Running)) => (Some(Cause::Running), None),
            (None, None) => (None, None),
        };
        let Some(hold) = status.hold else { return (cause, episode_kind) };
        let episode_kind = match hold.cause {
            Cause::CpuLimit => episode_kind,
            Cause::Memory => Some(EpisodeKind::Reclaim),
            _ => Some(EpisodeKind::Sleep),
        };
        (Some(cause.map_or(hold.cause, |cause| cause.min(hold.cause))), episode_kind)
    }

    /// Begins a new stretch if its status has changed the cause or the kind of episode.
    #[inline(always)]
    pub fn update_timeline(
        &mut self,
        now: Nanos,
        processes: &Processes,
        shared: &mut CrossThreadState,
    ) {
        let current_state = self.current_state(shared.why);
        if current_state != (self.timeline.cause, self.timeline.episode_kind) {
            self.begin_stretch(now, current_state, processes, shared);
        }
    }

    /// Updates the timeline without reporting an episode, because what the thread was doing has
    /// ended unseen or become unknown.
    pub fn abandon_episode(
        &mut self,
        now: Nanos,
        processes: &Processes,
        shared: &mut CrossThreadState,
    ) {
        let kept_len = shared.ended.len();
        self.update_timeline(now, processes, shared);
        shared.ended.truncate(kept_len);
    }

    /// Leaves out the part of its present stretch that is not counted yet.
    pub fn drop_stretch(&mut self) {
        self.timeline.cause = None;
    }

    #[inline]
    fn begin_stretch(
        &mut self,
        now: Nanos,
        (cause, episode_kind): (Option<Cause>, Option<EpisodeKind>),
        processes: &Processes,
        shared: &mut CrossThreadState,
    ) {
        let (ends, was_running) = (
            episode_kind != self.timeline.episode_kind,
            self.timeline.cause == Some(Cause::Running),
        );
        self.end_stretch(now, ends, processes, shared);
        let (status, mut facts) = (*self.status(), StretchFacts::default());
        if status.wait.is_some() || episode_kind == Some(EpisodeKind::Sleep) {
            facts = StretchFacts::of(self.site());
        }
        if let Some(hold) = status.hold.filter(|hold| Some(hold.cause) == cause) {
            facts.note = PackedId::new(hold.note.map(|note| note.0));
        }
        if episode_kind == Some(EpisodeKind::Sleep) {
            facts.place = PackedId::new(self.disk.map(|disk| disk.0));
        }
        // Only a preempted thread's CPU is known. A woken thread may be sent to any CPU.
        if episode_kind == Some(EpisodeKind::Queue) && was_running {
            facts.place = PackedId::new(status.cpu);
        }
        let counted =
            cause.map_or(now, |cause| self.wait_clock(now, cause == Cause::Async, processes));
        let timeline = &mut self.timeline;
        (timeline.cause, timeline.since, timeline.ns, timeline.counted) = (cause, now, 0, counted);
        timeline.facts = facts;
        if ends {
            (timeline.episode_kind, timeline.began, timeline.ended_stretches) =
                (episode_kind, now, None);
            (timeline.began_earlier, timeline.is_reported, timeline.call) = (false, false, None);
            (timeline.selected_ns, timeline.earlier) = (0, None);
        }
        timeline.call = status.wait.and_then(|wait| wait.call).or(timeline.call);
    }

    /// Ends the present stretch, and with `ends` its episode.
    #[inline]
    fn end_stretch(
        &mut self,
        now: Nanos,
        ends: bool,
        processes: &Processes,
        shared: &mut CrossThreadState,
    ) {
        let waker = self.timeline.waker.take();
        self.timeline.judged = None;
        let Some(cause) = self.timeline.cause else { return };
        if ends {
            self.timeline.interrupted = None;
        }
        // The last stretch of a throttled wait runs from the last request to the wake-up. The
        // throttle has no part in that, so the stretch gets the previous cause.
        if cause == Cause::IoLimit && ends {
            let served = self
                .timeline
                .ended_stretches
                .as_ref()
                .and_then(|ended_stretches| ended_stretches.1.last().copied());
            if let Some((served, facts)) =
                served.filter(|&(cause, _)| cause != Cause::Async && cause.is_stall())
            {
                (self.timeline.cause, self.timeline.facts) = (Some(served), facts);
            }
        }
        self.count_cause(now, processes);
        let Some(mut last) = self.last_stretch(now) else { return };
        // The thread that resumes a stopped thread is not the one that stopped it.
        if let Some(waker) = waker.filter(|_| cause != Cause::Stopped) {
            last.facts.by = PackedId::new(Some(waker.0));
        }
        if (shared.keeps_history || cause == Cause::IoLimit && self.thread.kernel) && last.ns > 0 {
            let boundary = self.in_call.began.unwrap_or(0);
            self.timeline.history.push(last, boundary);
        }
        if cause == Cause::Running {
            self.timeline.ran = self.timeline.ran.map(|ran| ran + last.ns);
        }
        if cause == Cause::RemoteFs {
            shared.remote_wait_ended(&last);
        }
        if self.timeline.episode_kind.is_none() {
            return;
        }
        if !ends {
            return self.keep_in_episode(last);
        }
        if self.timeline.is_asleep() {
            (self.timeline.woke, self.timeline.ran) = (Some(now), Some(0));
        }
        if !(self.selected || self.is_descendant) {
            return;
        }
        let id = self.id;
        let is_slow = now - self.timeline.began >= shared.slow || self.timeline.earlier.is_some();
        let timeline = &mut self.timeline;
        let mut weigh = |timeline: &mut ThreadTimeline, cause, ns| match is_slow {
            true => Some(Weight { ns, count: 1 }),
            false => shared.sampler.weigh(now, &mut timeline.sampler, cause, ns),
        };
        if timeline.ended_stretches.is_some() {
            let episode = timeline.episode(id, last);
            let worst = episode.causes.worst();
            let weight = worst.and_then(|cause| weigh(timeline, cause, episode.weight.ns));
            shared.ended.extend(weight.map(|weight| Episode { weight, ..episode }));
        } else if last.cause.is_stall()
            && let Some(weight) = weigh(timeline, last.cause, last.ns)
        {
            shared.ended.push(Episode { weight, ..timeline.episode(id, last) });
        }
    }

    /// The present stretch, with its CPU or disk. Its time must have been counted.
    #[inline]
    fn last_stretch(&self, now: Nanos) -> Option<Stretch> {
        let mut last = Stretch { ns: self.timeline.ns, ..self.timeline.present(now)? };
        if self.timeline.episode_kind != Some(EpisodeKind::Queue) {
            last.facts.place = PackedId::new(self.disk.map(|disk| disk.0));
        } else if last.facts.place == PackedId::default() {
            last.facts.place = PackedId::new(self.status().cpu);
        }
        Some(last)
    }

    fn keep_in_episode(&mut self, stretch: Stretch) {
        if stretch.ns > 0 {
            let (causes, facts) = &mut **self.timeline.ended_stretches.get_or_insert_default();
            causes[stretch.cause] += stretch.ns;
            facts.retain(|&(cause, _)| cause != stretch.cause);
            facts.push((stretch.cause, stretch.facts));
        }
    }

    /// Brings the present stretch up to `now`. Idle time is not counted here: it is what the other
    /// causes leave.
    #[inline]
    pub fn count_cause(&mut self, now: Nanos, processes: &Processes) {
        let Some(cause) = self.timeline.cause else { return };
        let clock = self.wait_clock(now, cause == Cause::Async, processes);
        let elapsed = clock - std::mem::replace(&mut self.timeline.counted, clock);
        self.timeline.ns += elapsed;
        if cause != Cause::Idle {
            let awaited = self.timeline.awaited();
            self.timeline.selected_ns += if self.selects(awaited) { elapsed } else { 0 };
            self.add_cause(cause, elapsed, awaited, true);
        }
    }

    /// The episode so far.
    pub fn ongoing(&mut self, now: Nanos, processes: &Processes) -> Option<Episode> {
        self.count_cause(now, processes);
        let last = self.last_stretch(now)?;
        // A chain that passes through this wait needs its disk. For a wait for a CPU, the CPU that
        // it will get is not known yet.
        let mut episode = self.timeline.episode(self.id, last);
        match self.timeline.episode_kind {
            Some(EpisodeKind::Queue) => episode.facts.place = self.timeline.facts.place,
            _ => self.timeline.facts.place = last.facts.place,
        }
        Some(Episode { ongoing: true, ..episode })
    }
}
