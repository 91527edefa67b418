//! Before Linux 6.18 a CPU quota stops a whole run queue at once, and only the running thread has
//! an event. This tracks the other threads that were waiting in the queue.

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use crate::model::{Event, Hold, ThreadId};

/// Past this many queues, those that are empty are forgotten.
const QUEUES: usize = 4096;

/// The preempted threads of each queue that has ever been stopped.
#[derive(Default)]
pub struct Quotas(FxHashMap<u64, Vec<ThreadId>>);

impl Quotas {
    /// Returns whether the thread is now listed in `queue`. `stop` is set if a quota has just
    /// stopped it.
    #[inline]
    pub fn preempted(
        &mut self,
        thread: ThreadId,
        queue: u64,
        stop: Option<Hold>,
        out: &mut Emitter,
    ) -> bool {
        let Some(stop) = stop else {
            return self.0.get_mut(&queue).map(|waiting| waiting.push(thread)).is_some();
        };
        if self.0.len() >= QUEUES {
            self.0.retain(|_, waiting| !waiting.is_empty());
        }
        for &other in &*self.0.entry(queue).or_default() {
            out.emit(Event::Held(other, Some(stop)));
        }
        self.preempted(thread, queue, None, out)
    }

    pub fn runs(&mut self, thread: ThreadId, queue: u64) {
        self.0.entry(queue).and_modify(|waiting| waiting.retain(|&other| other != thread));
    }
}
