//! Records which thread handed each lock to which, so that a chain can skip a long queue of waiters
//! without looking at the history of each.

use std::collections::VecDeque;

use super::thread_history::LockId;
use crate::model::{Nanos, ThreadId};

/// How many of the latest waits are kept, for all locks together.
const CAPACITY: usize = 1 << 14;

/// A wait for a lock, which another thread ended.
#[derive(Clone, Copy)]
pub struct LockWait {
    pub thread: ThreadId,
    pub during: (Nanos, Nanos),
    /// The number of that other thread's own wait for the same lock.
    pub before: Option<u64>,
}

/// A thread's latest wait for a lock: the lock, and the wait's number.
pub type LockWaitRef = (LockId, u64);

#[derive(Default)]
pub struct LockHandoffs {
    latest: VecDeque<LockWait>,
    /// The number of the first wait in `latest`.
    first: u64,
}

impl LockHandoffs {
    /// Returns the wait's number.
    pub fn add(&mut self, wait: LockWait) -> u64 {
        if self.latest.len() == CAPACITY {
            self.latest.pop_front();
            self.first += 1;
        }
        self.latest.push_back(wait);
        self.first + self.latest.len() as u64 - 1
    }

    fn get(&self, number: u64) -> Option<&LockWait> {
        self.latest.get(number.checked_sub(self.first)? as usize)
    }

    /// The waits that were ahead of the one with this `number`, which must end at `to`; the latest
    /// first. The list goes back only while each thread was itself waiting for most of the time
    /// from `from` until it released the lock.
    pub fn ahead_of(
        &self,
        number: u64,
        (from, to): (Nanos, Nanos),
    ) -> impl Iterator<Item = &LockWait> {
        let first = self.get(number).filter(|wait| wait.during.1 == to);
        let before = move |wait: &&LockWait| {
            let before = self.get(wait.before?)?;
            let waited = before.during.1.checked_sub(before.during.0.max(from))?;
            (2 * waited > wait.during.1.saturating_sub(from)).then_some(before)
        };
        std::iter::successors(first, before).skip(1)
    }
}
