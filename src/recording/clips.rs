//! Clips: recordings of a part of a run, for the flight recorder and the history.
//!
//! The collector begins one from its window, and adds each batch until it ends the clip. Batches wait
//! in memory, within a limit, for another thread's [`super::ClipWriter`].

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::batch::{Batch, Batcher};
use super::recent_batches::RecentBatches;
use crate::model::{Event, Loss, Nanos, Run};

#[derive(Clone, Default)]
pub struct Clip {
    pub path: PathBuf,
    /// What it was begun for, in words.
    pub cause: String,
    /// While the disk takes nothing, clips of less harm give way to it.
    pub harm: Nanos,
    /// Until this is set, its file has a hidden name.
    pub is_due: bool,
    pub is_ended: bool,
    /// From the start of its first batch to the end of its last, and their size.
    pub span: (Nanos, Nanos),
    pub bytes: u64,
    pub(super) waiting: Vec<Arc<Batch>>,
    /// The latest batch found no room.
    is_dropping: bool,
}

impl Clip {
    pub fn new(path: PathBuf, cause: String) -> Self {
        Self { path, cause, ..Self::default() }
    }

    fn add(&mut self, mut batch: Arc<Batch>) {
        if std::mem::take(&mut self.is_dropping) {
            Arc::make_mut(&mut batch).head.after_stall = true;
        }
        self.span = (if self.bytes == 0 { batch.head.start } else { self.span.0 }, batch.head.end);
        self.bytes += batch.size() as u64;
        self.waiting.push(batch);
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.iter().map(|batch| batch.size() as u64).sum()
    }
}

/// The clips that are open or not yet written, by their numbers.
#[derive(Clone, Default)]
pub struct ClipQueue {
    pub clips: BTreeMap<u64, Clip>,
    /// How many gave way before they were written.
    pub dropped: u64,
}

#[derive(Clone, Default)]
pub struct SharedQueue(Arc<Mutex<ClipQueue>>);

impl SharedQueue {
    /// It is never held across I/O.
    pub fn lock(&self) -> MutexGuard<'_, ClipQueue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClipQueue {
    pub fn waiting_bytes(&self) -> u64 {
        self.clips.values().map(Clip::waiting_bytes).sum()
    }

    /// Drops ended clips of at most this `harm`, the least first, until what waits is within `limit`.
    fn make_room(&mut self, harm: Nanos, limit: u64) -> bool {
        while self.waiting_bytes() > limit {
            let ended = self.clips.iter().filter(|(_, clip)| clip.is_ended && clip.harm <= harm);
            let Some((&number, _)) = ended.min_by_key(|(_, clip)| clip.harm) else { return false };
            self.clips.remove(&number);
            self.dropped += 1;
        }
        true
    }
}

pub struct Clipper {
    batcher: Batcher,
    window: RecentBatches,
    pub queue: SharedQueue,
    memory: u64,
    last_number: u64,
    /// The time of the last event before the latest step, and of the step before.
    steps: [Nanos; 2],
    /// The writer has something new to do.
    has_news: bool,
    pub error: Option<io::Error>,
}

impl Clipper {
    /// `memory` bounds the window, and likewise what waits for the disk.
    pub fn new(run: &Run, memory: u64) -> Self {
        let (queue, last_number, steps, has_news, error) = Default::default();
        let (batcher, window) = (Batcher::new(run), RecentBatches::new(memory));
        Self { batcher, window, queue, memory, last_number, steps, has_news, error }
    }

    /// The time of the latest event.
    pub fn now(&self) -> Nanos {
        self.batcher.now()
    }

    #[inline]
    pub fn event(&mut self, at: Nanos, event: &Event) {
        // Those are another recording's losses.
        let is_foreign = matches!(event, Event::Lost { loss: Loss::Recording, .. });
        if !is_foreign && self.batcher.push(at, event) {
            self.finish_batch();
        }
    }

    fn finish_batch(&mut self) {
        let batch = match self.batcher.finish_batch() {
            Ok(Some(batch)) => Arc::new(batch),
            Ok(None) => return,
            Err(error) => return self.error = Some(error),
        };
        let mut queue = self.queue.lock();
        let open = queue.clips.values().filter(|clip| !clip.is_ended);
        if let Some(harm) = open.map(|clip| clip.harm).max() {
            let has_room = queue.make_room(harm, self.memory);
            for clip in queue.clips.values_mut().filter(|clip| !clip.is_ended) {
                if has_room { clip.add(batch.clone()) } else { clip.is_dropping = true }
            }
            self.has_news = true;
        }
        self.window.push(batch);
    }

    /// Begins a clip at `from`, or as early as `room` bytes allow. It always has the events that
    /// have led to the latest reports. Returns its number.
    pub fn begin(&mut self, mut clip: Clip, from: Nanos, room: u64) -> u64 {
        self.finish_batch();
        self.window.since(from, self.steps[0], room).into_iter().for_each(|batch| clip.add(batch));
        let mut queue = self.queue.lock();
        // Its harm is still to be seen, so it may pass the limit until a later one begins.
        if !queue.make_room(clip.harm, self.memory) {
            queue.make_room(Nanos::MAX, 2 * self.memory);
        }
        (self.last_number, self.has_news) = (self.last_number + 1, true);
        queue.clips.insert(self.last_number, clip);
        self.last_number
    }

    /// Looks at a clip, or changes it.
    pub fn with<T>(&self, number: u64, look: impl FnOnce(&mut Clip) -> T) -> Option<T> {
        self.queue.lock().clips.get_mut(&number).map(look)
    }

    /// Gives a clip's file its name, with every event so far; and with `ends`, no later one.
    pub fn publish(&mut self, number: u64, ends: bool) {
        self.finish_batch();
        self.with(number, |clip| (clip.is_due, clip.is_ended) = (true, ends));
        self.has_news = true;
    }

    /// Call it when a step's reports have been seen to. The window then keeps `span` of the run.
    /// Returns whether the writer has something new to do.
    pub fn end_step(&mut self, span: Nanos) -> bool {
        self.steps = [self.steps[1], self.now()];
        self.window.trim(self.now().saturating_sub(span));
        std::mem::take(&mut self.has_news)
    }
}
