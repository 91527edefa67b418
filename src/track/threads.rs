//! What each thread waits for and, with `--sched`, whether and where it runs.
//!
//! A method that changes a thread returns the thread and its previous status.

use std::ops::{Deref, DerefMut};

use crate::model::{Cause, Event, Hold, IdMap, MAX_CPUS, Nanos, Reason, Site, ThreadId};

pub struct ThreadTracker<T> {
    all: IdMap<ThreadId, Tracked<T>>,
    sched: bool,
    /// The thread that is running on each CPU, as far as is known.
    occupants: Vec<Option<ThreadId>>,
}

/// A thread's state. It dereferences to the caller's attached data.
pub struct Tracked<T> {
    status: Status,
    site: Site,
    data: T,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Status {
    pub wait: Option<Wait>,
    pub hold: Option<Hold>,
    /// With `--sched`, once it is known.
    pub phase: Option<Phase>,
    /// Where it runs, or ran last.
    pub cpu: Option<u32>,
    pub exited: bool,
}

impl Status {
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        self.wait?.reason
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Wait {
    pub reason: Option<Reason>,
    /// When the system call began, if it is one that `--calls` follows.
    pub call: Option<Nanos>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Running,
    Runnable,
    Asleep,
}

type Changed<'a, T> = Option<(&'a mut Tracked<T>, Status)>;

impl<T> Tracked<T> {
    #[inline]
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The site of its present sleep, or else of an earlier one.
    #[inline]
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The cause of its wait, ignoring any [`Hold`].
    #[inline]
    pub fn cause_of_wait(&self) -> Option<Cause> {
        let wait = self.status.wait?;
        self.site.cause.or(wait.reason.map(Reason::cause))
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<T> DerefMut for Tracked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.data
    }
}

impl<T> ThreadTracker<T> {
    pub fn new(sched: bool) -> Self {
        Self { all: IdMap::default(), sched, occupants: Vec::new() }
    }

    /// A thread that is defined again keeps its status and its data.
    pub fn define(&mut self, id: ThreadId, data: impl FnOnce() -> T) -> &mut Tracked<T> {
        self.all.entry(id).or_insert_with(|| Tracked {
            status: Status::default(),
            site: Site::default(),
            data: data(),
        })
    }

    #[inline(always)]
    pub fn get(&self, id: ThreadId) -> Option<&Tracked<T>> {
        self.all.get(&id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: ThreadId) -> Option<&mut Tracked<T>> {
        self.all.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tracked<T>> {
        self.all.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Tracked<T>> {
        self.all.values_mut()
    }

    #[inline(always)]
    fn change(
        all: &mut IdMap<ThreadId, Tracked<T>>,
        id: ThreadId,
        change: impl FnOnce(&mut Status),
    ) -> Changed<'_, T> {
        let thread = all.get_mut(&id).filter(|thread| !thread.status.exited)?;
        let before = thread.status;
        change(&mut thread.status);
        Some((thread, before))
    }

    pub fn exit(&mut self, id: ThreadId) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| {
            *status = Status { exited: true, ..Status::default() }
        })
    }

    pub fn forget(&mut self, id: ThreadId) -> Option<Tracked<T>> {
        self.all.swap_remove(&id)
    }

    #[inline(always)]
    pub fn sleep(&mut self, id: ThreadId, wait: Wait) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| {
            status.wait = Some(wait);
            status.phase = status.phase.or(self.sched.then_some(Phase::Asleep));
        })
    }

    #[inline(always)]
    pub fn wake(&mut self, id: ThreadId) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| {
            status.wait = None;
            // A thread can be woken before it has left its CPU.
            if self.sched && matches!(status.phase, None | Some(Phase::Asleep)) {
                status.phase = Some(Phase::Runnable);
            }
        })
    }

    #[inline]
    pub fn set_site(&mut self, id: ThreadId, site: &Site) {
        if let Some(thread) = self.all.get_mut(&id) {
            thread.site = *site;
        }
    }

    pub fn hold(&mut self, id: ThreadId, hold: Option<Hold>) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| status.hold = hold)
    }

    pub fn end_wait(&mut self, id: ThreadId) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| status.wait = None)
    }

    /// If another thread was believed to be still on the CPU, `displaced` is called with that
    /// thread; see [`Self::vacate`].
    #[inline(always)]
    pub fn on_cpu(
        &mut self,
        id: ThreadId,
        cpu: u32,
        displaced: impl FnOnce(&mut Tracked<T>, Status),
    ) -> Changed<'_, T> {
        if cpu >= MAX_CPUS || !self.sched {
            return None;
        }
        self.occupants.resize(self.occupants.len().max(cpu as usize + 1), None);
        if self.occupants[cpu as usize] != Some(id) {
            if let Some((other, before)) = self.vacate(cpu) {
                displaced(other, before);
            }
            self.occupants[cpu as usize] = Some(id);
        }
        Self::change(&mut self.all, id, |status| {
            (status.wait, status.phase, status.cpu) = (None, Some(Phase::Running), Some(cpu));
            status.hold.take_if(|hold| hold.cause == Cause::CpuLimit);
        })
    }

    #[inline(always)]
    pub fn off_cpu(&mut self, id: ThreadId, runnable: bool) -> Changed<'_, T> {
        if !self.sched {
            return None;
        }
        Self::change(&mut self.all, id, |status| {
            status.phase = Some(if runnable { Phase::Runnable } else { Phase::Asleep });
            status.hold.take_if(|hold| hold.cause == Cause::CpuLimit && !runnable);
            if let Some(cpu) = status.cpu {
                self.occupants[cpu as usize].take_if(|occupant| *occupant == id);
            }
        })
    }

    /// Makes a thread's status unknown, since its time from here on is known only as sums.
    pub fn leave_to_sums(&mut self, id: ThreadId) -> Changed<'_, T> {
        Self::change(&mut self.all, id, |status| {
            if let Some(cpu) = std::mem::take(status).cpu {
                self.occupants[cpu as usize].take_if(|occupant| *occupant == id);
            }
        })
    }

    /// Whichever thread was running on the CPU has left it unseen, so its state is unknown.
    #[inline]
    pub fn vacate(&mut self, cpu: u32) -> Changed<'_, T> {
        let id = self.occupants.get_mut(cpu as usize)?.take()?;
        let Status { phase, cpu: place, .. } = self.get(id)?.status;
        if (phase, place) != (Some(Phase::Running), Some(cpu)) {
            return None;
        }
        Self::change(&mut self.all, id, |status| *status = Status::default())
    }

    /// For a thread that is leaving a CPU. If it was last seen waiting for one, then it got the CPU
    /// unseen, and what it did since is unknown.
    #[inline(always)]
    pub fn got_cpu_unseen(&mut self, id: ThreadId) -> Changed<'_, T> {
        self.get(id).filter(|thread| thread.status.phase == Some(Phase::Runnable))?;
        Self::change(&mut self.all, id, |status| {
            *status = Status { cpu: status.cpu, ..Status::default() }
        })
    }

    /// At a gap: what each thread does is unknown until its next event.
    pub fn lose_track(&mut self, mut changed: impl FnMut(&mut Tracked<T>, Status)) {
        for thread in self.all.values_mut().filter(|thread| !thread.status.exited) {
            let before = std::mem::take(&mut thread.status);
            changed(thread, before);
        }
    }

    fn sorted(&self, wanted: impl Fn(&Tracked<T>) -> bool) -> Vec<(ThreadId, &Tracked<T>)> {
        let all = self.all.iter().map(|(&id, thread)| (id, thread));
        let mut all = Vec::from_iter(all.filter(|(_, thread)| wanted(thread)));
        all.sort_unstable_by_key(|&(id, _)| id);
        all
    }

    /// `since` tells when a thread began to wait.
    pub(super) fn as_events(&self, events: &mut Vec<Event>, since: impl Fn(&T) -> Option<Nanos>) {
        let is_active = |status: &Status| {
            status.reason().is_some()
                || status.hold.is_some()
                || status.phase.is_some_and(|phase| phase != Phase::Asleep)
        };
        let wanted =
            |tracked: &Tracked<T>| is_active(&tracked.status) || tracked.cause_of_wait().is_some();
        for (thread, tracked) in self.sorted(wanted) {
            let status = tracked.status;
            events.extend(match (status.phase, status.cpu) {
                (Some(Phase::Running), Some(cpu)) => Some(Event::OnCpu { thread, cpu }),
                (Some(Phase::Runnable), _) => Some(Event::Wake { thread }),
                _ => None,
            });
            let sleep = |Wait { reason, call }| Event::Sleep { thread, reason, call };
            events.extend(status.wait.map(sleep));
            events.extend(status.hold.map(|hold| Event::Held(thread, Some(hold))));
            if status.wait.is_some() || status.hold.is_some() {
                events.push(Event::Since(thread, since(tracked)));
            }
        }
    }

    pub(super) fn placement_as_events(&self) -> Vec<Event> {
        let switch = |(thread, tracked): (ThreadId, &Tracked<T>)| {
            let Status { cpu, phase, wait, .. } = tracked.status;
            let on = cpu.map(|cpu| Event::OnCpu { thread, cpu });
            let rests =
                phase == Some(Phase::Asleep) && wait.is_none_or(|wait| wait.reason.is_none());
            let since = (rests && tracked.site.call.is_some() && tracked.site.cause.is_none())
                .then_some(Event::Since(thread, None));
            on.into_iter().chain([Event::OffCpu { thread, runnable: false }]).chain(since)
        };
        self.sorted(|tracked| tracked.status.phase.is_some()).into_iter().flat_map(switch).collect()
    }
}
