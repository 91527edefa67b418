//! Clips: recordings of a part of a run, for the flight recorder and the history.
//!
//! The collector begins a clip with recent batches, and adds each new batch until it ends the clip.
//! Batches wait in memory, within a limit, for a [`super::ClipWriter`] on another thread.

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
    /// What triggered the clip, in words.
    pub cause: String,
    /// While the disk is stalled and memory is full, clips with less harm are dropped first.
    pub harm: Nanos,
    /// Until this is set, the file has a hidden name.
    pub is_due: bool,
    pub is_ended: bool,
    /// From the start of its first batch to the end of its last, and their size.
    pub span: (Nanos, Nanos),
    pub bytes: u64,
    pub(super) waiting: Vec<Arc<Batch>>,
    /// The latest batch was dropped for lack of memory.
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
    /// How many clips were dropped before they could be written.
    pub dropped: u64,
}

#[derive(Clone, Default)]
pub struct SharedQueue(Arc<Mutex<ClipQueue>>);

impl SharedQueue {
    /// The lock is never held across I/O.
    pub fn lock(&self) -> MutexGuard<'_, ClipQueue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClipQueue {
    pub fn waiting_bytes(&self) -> u64 {
        self.clips.values().map(Clip::waiting_bytes).sum()
    }

    /// Drops ended clips of at most this `harm`, the least harmful first, until at most `limit`
    /// bytes are waiting. Returns whether that was enough.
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
    /// The times of the last two calls of [`Self::end_step`], the earlier first.
    steps: [Nanos; 2],
    /// The writer has something new to do.
    has_news: bool,
    pub error: Option<io::Error>,
}

impl Clipper {
    /// `memory` limits the recent batches, and separately the batches that wait for the disk.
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
        // These losses are those of a full recording made by the same run, not the clips'.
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

    /// Begins a clip at `from`, or as early as `room` bytes allow. The clip always includes the
    /// events behind the latest reports. Returns the clip's number.
    pub fn begin(&mut self, mut clip: Clip, from: Nanos, room: u64) -> u64 {
        self.finish_batch();
        self.window.since(from, self.steps[0], room).into_iter().for_each(|batch| clip.add(batch));
        let mut queue = self.queue.lock();
        // The new clip's harm is not known yet, so it may exceed the limit until a later clip
        // begins.
        if !queue.make_room(clip.harm, self.memory) {
            queue.make_room(Nanos::MAX, 2 * self.memory);
        }
        (self.last_number, self.has_news) = (self.last_number + 1, true);
        queue.clips.insert(self.last_number, clip);
        self.last_number
    }

    /// Calls `look` on a clip, if the clip is still queued.
    pub fn with<T>(&self, number: u64, look: impl FnOnce(&mut Clip) -> T) -> Option<T> {
        self.queue.lock().clips.get_mut(&number).map(look)
    }

    /// Asks for the clip's file to get its final name, with every event so far. With `ends`, also
    /// ends the clip.
    pub fn publish(&mut self, number: u64, ends: bool) {
        self.finish_batch();
        self.with(number, |clip| (clip.is_due, clip.is_ended) = (true, ends));
        self.has_news = true;
    }

    /// Call it after handling the reports of one step of the run. Keeps the last `span` of recent
    /// batches. Returns whether the writer has new work.
    pub fn end_step(&mut self, span: Nanos) -> bool {
        self.steps = [self.steps[1], self.now()];
        self.window.trim(self.now().saturating_sub(span));
        std::mem::take(&mut self.has_news)
    }
}
