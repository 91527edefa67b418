//! Who was handed each lock by whom, so that a chain can pass over a long queue without asking each
//! thread in it what it did.

use std::collections::VecDeque;

use super::thread_history::LockId;
use crate::model::{Nanos, ThreadId};

/// The latest waits that are kept, of all queues together.
const CAPACITY: usize = 1 << 14;

/// A wait in a queue that another thread has ended.
#[derive(Clone, Copy)]
pub struct LockWait {
    pub thread: ThreadId,
    pub during: (Nanos, Nanos),
    /// The number of the wait that this other thread had in the same queue.
    pub before: Option<u64>,
}

/// A thread's latest turn: its queue and its number.
pub type LockWaitRef = (LockId, u64);

#[derive(Default)]
pub struct LockHandoffs {
    latest: VecDeque<LockWait>,
    /// The number of the first.
    first: u64,
}

impl LockHandoffs {
    /// Returns its number.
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

    /// The turns before the one that has this number and ends at `to`, the latest first, as far as
    /// each thread was itself waiting for most of the time from `from` until it let go.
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
