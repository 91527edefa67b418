//! Gives each moment of a thread its cause, and joins moments into episodes: one sleep, one wait
//! for a CPU, or one round of reclaim.

use super::book::Book;
use super::gaps::{Earlier, Interrupted};
use super::history::{Facts, History, Packed, Stretch};
use super::processes::Processes;
use super::queues::Ticket;
use super::sampler::{self, Weight};
use super::thread::Account;
use crate::model::{Cause, Causes, Nanos, TargetsId, ThreadId};
use crate::track::{Phase, Tracked};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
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
    /// Those of its worst cause, and when that time lies.
    pub facts: Facts,
    pub during: (Nanos, Nanos),
    /// When its system call began, if `--calls` follows that one.
    pub call: Option<Nanos>,
    /// What its worst cause stands for.
    pub weight: Weight,
    /// It is a wait for a client to read.
    pub is_for_client: bool,
    /// The part of its stalled time that the filters on requests select.
    pub selected_ns: Nanos,
    /// A gap has begun, so this is only its first part.
    pub is_interrupted: bool,
    /// It is the rest of one that a gap interrupted.
    pub earlier: Option<Box<Earlier>>,
}

type Past = (Causes, Vec<(Cause, Facts)>);

#[derive(Default)]
pub struct Course {
    /// The present stretch: its cause, its start, its time so far, and up to when that is counted,
    /// on the clock of [`Account::wait_clock`].
    pub(super) cause: Option<Cause>,
    pub(super) since: Nanos,
    pub(super) ns: Nanos,
    counted: Nanos,
    pub(super) facts: Facts,
    /// The present episode.
    manner: Option<Manner>,
    pub(super) began: Nanos,
    pub(super) began_earlier: bool,
    pub(super) call: Option<Nanos>,
    selected_ns: Nanos,
    pub(super) earlier: Option<Box<Earlier>>,
    /// The episode that the latest gap interrupted, until the thread is heard of again.
    pub(super) interrupted: Option<Box<Interrupted>>,
    /// Its finished stretches, if it has any: their times, and each cause's facts, the latest last.
    past: Option<Box<Past>>,
    pub is_reported: bool,
    /// The thread whose wake-up of it is about to come.
    pub(super) waker: Option<ThreadId>,
    /// What its present idle stretch has been judged to be so far: the cause, for whom it waits, and
    /// whether that matters.
    pub(super) judged: Option<(Cause, Option<ThreadId>, bool)>,
    pub ticket: Option<Ticket>,
    pub history: History,
    pub sampler: sampler::OfThread,
    /// When its latest sleep ended.
    pub woke: Option<Nanos>,
    /// How long it has run since then, or since it was born. `None` if neither was seen.
    pub ran: Option<Nanos>,
}

impl Course {
    #[inline]
    pub fn targets(&self) -> TargetsId {
        self.facts.targets
    }

    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.manner == Some(Manner::Sleep)
    }

    /// The present stretch, which is still growing.
    #[inline]
    pub fn present(&self, now: Nanos) -> Option<Stretch> {
        let (from, to) = (self.since, now.max(self.since));
        let (cause, facts) = match self.judged {
            Some((cause, by, matters)) => {
                (cause, Facts { by: Packed::new(by.map(|by| by.0)), matters, ..self.facts })
            }
            None => (self.cause?, self.facts),
        };
        Some(Stretch {
            from,
            to,
            ns: to - from,
            cause,
            facts,
            is_scattered: false,
            is_summed: false,
        })
    }

    /// What it did between two times, each part with whether it may have been more.
    #[inline]
    pub fn between(&self, from: Nanos, to: Nanos) -> impl Iterator<Item = (Stretch, bool)> {
        let present = self.present(to);
        present
            .into_iter()
            .chain(self.history.after(from))
            .filter_map(move |it| it.between(from, to))
    }

    /// The episode that has just been stated began before that: at `since`, if that is known.
    pub fn backdate(&mut self, now: Nanos, since: Option<Nanos>) {
        match since.map(|since| since.min(now)) {
            _ if self.manner.is_none() || self.began != now => {}
            Some(since) => (self.began, self.since, self.ns) = (since, since, now - since),
            None => self.began_earlier = true,
        }
    }

    /// When the episode will have lasted for `limit`, if it is a stall that has not been reported.
    pub fn due(&self, limit: Nanos) -> Option<Nanos> {
        let is_stall = self.cause.is_some_and(Cause::is_stall) && !self.is_reported;
        is_stall.then(|| self.began.saturating_add(limit))
    }

    /// Whether it is held up now, and has been for `limit`.
    pub fn has_waited(&self, now: Nanos, limit: Nanos) -> bool {
        self.cause.is_some_and(Cause::is_stall) && now.saturating_sub(self.began) >= limit
    }

    /// `last` is its last stretch.
    fn episode(&self, thread: ThreadId, last: Stretch) -> Episode {
        let (mut causes, earlier) = match self.past.as_deref() {
            Some((causes, facts)) => (*causes, &facts[..]),
            None => (Causes::default(), &[][..]),
        };
        causes[last.cause] += last.ns;
        let worst = causes.worst();
        let earlier = earlier.iter().find(|it| Some(it.0) == worst && it.0 != last.cause);
        let Self { began, began_earlier, call, selected_ns, .. } = *self;
        Episode {
            thread,
            began,
            ended: last.to,
            began_earlier,
            ongoing: false,
            causes,
            facts: earlier.map_or(last.facts, |it| it.1),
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

impl Tracked<Account> {
    /// What its status amounts to.
    #[inline(always)]
    fn doing(&self, why: bool) -> (Option<Cause>, Option<Manner>) {
        let status = self.status();
        let (cause, manner) = match (self.cause_of_wait(), status.phase.filter(|_| why)) {
            (Some(cause), _) => (Some(cause), Some(Manner::Sleep)),
            (_, Some(Phase::Asleep)) => (Some(Cause::Idle), Some(Manner::Sleep)),
            (_, Some(Phase::Runnable)) => (Some(Cause::CpuQueue), Some(Manner::Queue)),
            (_, Some(Phase::Running)) => (Some(Cause::Running), None),
            (None, None) => (None, None),
        };
        let Some(hold) = status.hold else { return (cause, manner) };
        let manner = match hold.cause {
            Cause::CpuLimit => manner,
            Cause::Memory => Some(Manner::Reclaim),
            _ => Some(Manner::Sleep),
        };
        (Some(cause.map_or(hold.cause, |cause| cause.min(hold.cause))), manner)
    }

    /// Follows a change of its status.
    #[inline(always)]
    pub fn follow(&mut self, now: Nanos, processes: &Processes, book: &mut Book) {
        let doing = self.doing(book.why);
        if doing != (self.course.cause, self.course.manner) {
            self.turn(now, doing, processes, book);
        }
    }

    /// What it is doing has ended unseen, or has become unknown, so there is no episode to tell.
    pub fn break_off(&mut self, now: Nanos, processes: &Processes, book: &mut Book) {
        let told = book.ended.len();
        self.follow(now, processes, book);
        book.ended.truncate(told);
    }

    /// Leaves out the part of its present stretch that is not counted yet.
    pub fn drop_stretch(&mut self) {
        self.course.cause = None;
    }

    #[inline]
    fn turn(
        &mut self,
        now: Nanos,
        (cause, manner): (Option<Cause>, Option<Manner>),
        processes: &Processes,
        book: &mut Book,
    ) {
        let (ends, was_running) =
            (manner != self.course.manner, self.course.cause == Some(Cause::Running));
        self.close(now, ends, processes, book);
        let (status, mut facts) = (*self.status(), Facts::default());
        if status.wait.is_some() || manner == Some(Manner::Sleep) {
            facts = Facts::of(self.site());
        }
        if let Some(hold) = status.hold.filter(|hold| Some(hold.cause) == cause) {
            facts.note = Packed::new(hold.note.map(|note| note.0));
        }
        if manner == Some(Manner::Sleep) {
            facts.place = Packed::new(self.disk.map(|disk| disk.0));
        }
        // A thread that is woken may be sent to any CPU.
        if manner == Some(Manner::Queue) && was_running {
            facts.place = Packed::new(status.cpu);
        }
        let counted =
            cause.map_or(now, |cause| self.wait_clock(now, cause == Cause::Async, processes));
        let course = &mut self.course;
        (course.cause, course.since, course.ns, course.counted) = (cause, now, 0, counted);
        course.facts = facts;
        if ends {
            (course.manner, course.began, course.past) = (manner, now, None);
            (course.began_earlier, course.is_reported, course.call) = (false, false, None);
            (course.selected_ns, course.earlier) = (0, None);
        }
        course.call = status.wait.and_then(|wait| wait.call).or(course.call);
    }

    /// Ends the present stretch, and with `ends` its episode.
    #[inline]
    fn close(&mut self, now: Nanos, ends: bool, processes: &Processes, book: &mut Book) {
        let waker = self.course.waker.take();
        self.course.judged = None;
        let Some(cause) = self.course.cause else { return };
        if ends {
            self.course.interrupted = None;
        }
        // After the last request comes the wake-up, and no more of the throttle.
        if cause == Cause::IoLimit && ends {
            let served = self.course.past.as_ref().and_then(|past| past.1.last().copied());
            if let Some((served, facts)) =
                served.filter(|it| it.0 != Cause::Async && it.0.is_stall())
            {
                (self.course.cause, self.course.facts) = (Some(served), facts);
            }
        }
        self.count_cause(now, processes);
        let Some(mut last) = self.last_stretch(now) else { return };
        // Whoever lets a stopped thread go on is not who stopped it.
        if let Some(waker) = waker.filter(|_| cause != Cause::Stopped) {
            last.facts.by = Packed::new(Some(waker.0));
        }
        if (book.keeps_history || cause == Cause::IoLimit && self.thread.kernel) && last.ns > 0 {
            let fence = self.in_call.began.unwrap_or(0);
            self.course.history.push(last, fence);
        }
        if cause == Cause::Running {
            self.course.ran = self.course.ran.map(|ran| ran + last.ns);
        }
        if cause == Cause::RemoteFs {
            book.remote_wait_ended(&last);
        }
        if self.course.manner.is_none() {
            return;
        }
        if !ends {
            return self.keep_in_episode(last);
        }
        if self.course.is_asleep() {
            (self.course.woke, self.course.ran) = (Some(now), Some(0));
        }
        if !(self.selected || self.is_offspring) {
            return;
        }
        let id = self.id;
        let is_slow = now - self.course.began >= book.slow || self.course.earlier.is_some();
        let course = &mut self.course;
        let mut weigh = |course: &mut Course, cause, ns| match is_slow {
            true => Some(Weight { ns, count: 1 }),
            false => book.sampler.weigh(now, &mut course.sampler, cause, ns),
        };
        if course.past.is_some() {
            let episode = course.episode(id, last);
            let worst = episode.causes.worst();
            let weight = worst.and_then(|it| weigh(course, it, episode.weight.ns));
            book.ended.extend(weight.map(|weight| Episode { weight, ..episode }));
        } else if last.cause.is_stall()
            && let Some(weight) = weigh(course, last.cause, last.ns)
        {
            book.ended.push(Episode { weight, ..course.episode(id, last) });
        }
    }

    /// The present stretch, with its place. Its time must have been counted.
    #[inline]
    fn last_stretch(&self, now: Nanos) -> Option<Stretch> {
        let mut last = Stretch { ns: self.course.ns, ..self.course.present(now)? };
        if self.course.manner != Some(Manner::Queue) {
            last.facts.place = Packed::new(self.disk.map(|disk| disk.0));
        } else if last.facts.place == Packed::default() {
            last.facts.place = Packed::new(self.status().cpu);
        }
        Some(last)
    }

    fn keep_in_episode(&mut self, stretch: Stretch) {
        if stretch.ns > 0 {
            let (causes, facts) = &mut **self.course.past.get_or_insert_default();
            causes[stretch.cause] += stretch.ns;
            facts.retain(|it| it.0 != stretch.cause);
            facts.push((stretch.cause, stretch.facts));
        }
    }

    /// Brings the present stretch up to `now`. Idle time is worked out from what the others leave.
    #[inline]
    pub fn count_cause(&mut self, now: Nanos, processes: &Processes) {
        let Some(cause) = self.course.cause else { return };
        let clock = self.wait_clock(now, cause == Cause::Async, processes);
        let elapsed = clock - std::mem::replace(&mut self.course.counted, clock);
        self.course.ns += elapsed;
        if cause != Cause::Idle {
            let targets = self.course.targets();
            self.course.selected_ns += if self.selects(targets) { elapsed } else { 0 };
            self.add_cause(cause, elapsed, targets, true);
        }
    }

    /// The episode so far.
    pub fn ongoing(&mut self, now: Nanos, processes: &Processes) -> Option<Episode> {
        self.count_cause(now, processes);
        let last = self.last_stretch(now)?;
        // Chains that pass through it need its disk. Which CPU it will get is not known yet.
        let mut episode = self.course.episode(self.id, last);
        match self.course.manner {
            Some(Manner::Queue) => episode.facts.place = self.course.facts.place,
            _ => self.course.facts.place = last.facts.place,
        }
        Some(Episode { ongoing: true, ..episode })
    }
}
