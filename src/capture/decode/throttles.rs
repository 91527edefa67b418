//! Divides the sleep of a thread whose cgroup is throttled. The time is the limit's, except while
//! the device has a request that the thread waits for.

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use super::in_flight::InFlight;
use crate::model::{Event, FileId, Hold, ThreadId};

/// Whose requests a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    Own(ThreadId),
    Context(u64),
    /// A request for the page cache does not say who asked, once a throttle has queued it.
    File(FileId),
}

impl Awaited {
    fn all_of(open: &InFlight) -> impl Iterator<Item = Self> {
        let context = (open.context != 0).then_some(Self::Context(open.context));
        let request = open.request;
        [request.owner.map(Self::Own), context, request.file.map(Self::File)].into_iter().flatten()
    }
}

#[derive(Default)]
pub struct Throttles(FxHashMap<Awaited, Group>);

/// The throttled threads that wait for the same requests, and how many of those are open.
struct Group {
    requests: usize,
    sleepers: Vec<(ThreadId, Hold)>,
}

impl Throttles {
    pub fn sleep<'a>(
        &mut self,
        (thread, hold): (ThreadId, Hold),
        awaited: Awaited,
        open: impl Iterator<Item = &'a InFlight>,
        out: &mut Emitter,
    ) {
        let group = self.0.entry(awaited).or_insert_with(|| Group {
            requests: open.flat_map(Awaited::all_of).filter(|&it| it == awaited).count(),
            sleepers: Vec::new(),
        });
        group.sleepers.push((thread, hold));
        if group.requests == 0 {
            out.emit(Event::Held(thread, Some(hold)));
        }
    }

    pub fn wake(&mut self, thread: ThreadId, awaited: Awaited, out: &mut Emitter) {
        let Some(group) = self.0.get_mut(&awaited) else { return };
        group.sleepers.retain(|&(sleeper, _)| sleeper != thread);
        if group.requests == 0 {
            out.emit(Event::Held(thread, None));
        }
        if group.sleepers.is_empty() {
            self.0.remove(&awaited);
        }
    }

    /// Counts a request that has begun, with a `change` of 1, or ended, with -1.
    #[inline(always)]
    pub fn count(&mut self, open: &InFlight, change: isize, out: &mut Emitter) {
        if !self.0.is_empty() {
            self.count_for_sleepers(open, change, out);
        }
    }

    #[inline(never)]
    fn count_for_sleepers(&mut self, open: &InFlight, change: isize, out: &mut Emitter) {
        for awaited in Awaited::all_of(open) {
            let Some(group) = self.0.get_mut(&awaited) else { continue };
            let was_held = group.requests == 0;
            group.requests = group.requests.saturating_add_signed(change);
            if was_held != (group.requests == 0) {
                for &(thread, hold) in &group.sleepers {
                    out.emit(Event::Held(thread, (!was_held).then_some(hold)));
                }
            }
        }
    }
}
