//! Cuts the stream into batches, the unit in which it is written, kept, dropped and lost.
//!
//! Every batch can be read alone: besides its events it holds what was open at its start and
//! the definitions that it uses. A checkpoint holds the unused definitions too. Events are
//! numbered through the run, so a reader knows exactly how many are missing between two batches.
//!
//! A stored batch begins with eight little-endian 64-bit words. `BatchHeader` describes the first
//! six: `run`, `first`, `count`, `start`, `end` and `checkpoint`. The seventh holds the flags
//! `AFTER_STALL` and `LAST`, and the eighth is the length of the state section. Times are
//! nanoseconds from the start of the run.
//!
//! Two sections follow, both lists of events. The *state* section repeats the definitions, and
//! then the CPUs, the open requests and the waiting or running threads as they were at `start`. If
//! the run follows context switches, a checkpoint also has one switch for each thread, to say
//! where the thread last ran. The *events* section holds the batch's own events.

use std::io;

use super::checkpoint::Checkpointer;
use super::encode::SectionEncoder;
use super::schema::MAX_TIME;
use crate::model::{ClockStep, ClockSteps, Event, MILLISECOND, Nanos, Run};

/// With capture's own delay, a killed recorder loses less than its last second. Only a batch's
/// last event may lie further from its start.
pub const BATCH_SPAN: Nanos = 500 * MILLISECOND;
const BATCH_EVENTS: usize = 1 << 15;
/// A batch or checkpoint is made only after this many events for each event of its state section,
/// so that state stays a small part of the file.
const EVENTS_PER_STATE_EVENT: usize = 100;
const CHECKPOINT_EVENTS: u64 = 2000;

const AFTER_STALL: u64 = 1;
const LAST: u64 = 2;
const HEAD_WORDS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BatchHeader {
    /// The run's `started_unix_ns`, which distinguishes its batches from those of other runs.
    pub run: i64,
    /// How many events of the run came before.
    pub first: u64,
    pub count: u64,
    /// The time of the last event before this batch. The state section describes this moment.
    pub start: Nanos,
    /// The time of its last event.
    pub end: Nanos,
    /// The `first` of the latest checkpoint, which may be this batch.
    pub checkpoint: u64,
    /// The batches before this one were dropped because the disk had stalled.
    pub after_stall: bool,
    /// This is the empty batch that closes a file.
    pub last: bool,
    /// The latest step of the wall clock before `end`. It is stored in a separate message beside
    /// the batch.
    pub clock_step: Option<ClockStep>,
}

impl BatchHeader {
    pub fn is_checkpoint(&self) -> bool {
        self.checkpoint == self.first
    }

    /// The `first` of the batch that follows.
    pub fn next(&self) -> u64 {
        self.first + self.count
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub head: BatchHeader,
    /// The two compressed sections: the state at `start`, and the batch's own events.
    pub state: Vec<u8>,
    pub events: Vec<u8>,
}

impl Batch {
    /// The batch that closes a file in which `head` came last.
    pub fn closing(head: BatchHeader) -> Self {
        let (first, start) = (head.next(), head.end);
        let head = BatchHeader { first, count: 0, start, after_stall: false, last: true, ..head };
        Self { head, ..Self::default() }
    }

    /// The batch's size in memory, which is also an upper bound on its size in a file.
    pub fn size(&self) -> usize {
        // A checkpoint comes with a copy of the header.
        let framing = if self.head.is_checkpoint() { 2048 } else { 256 };
        framing + self.state.len() + self.events.len()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let BatchHeader { run, first, count, start, end, checkpoint, after_stall, last, .. } =
            self.head;
        let flags = u64::from(after_stall) * AFTER_STALL + u64::from(last) * LAST;
        let words: [u64; HEAD_WORDS] =
            [run as u64, first, count, start, end, checkpoint, flags, self.state.len() as u64];
        [words.map(u64::to_le_bytes).as_flattened(), &self.state, &self.events].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (head, sections) = bytes.split_at_checked(HEAD_WORDS * 8)?;
        let words: [[u8; 8]; HEAD_WORDS] = head.as_chunks().0.try_into().ok()?;
        let [run, first, count, start, end, checkpoint, flags, state] =
            words.map(u64::from_le_bytes);
        let (state, events) = sections.split_at_checked(state.try_into().ok()?)?;
        let (after_stall, last) = (flags & AFTER_STALL != 0, flags & LAST != 0);
        let head = BatchHeader {
            run: run as i64,
            first,
            count,
            start,
            end,
            checkpoint,
            after_stall,
            last,
            clock_step: None,
        };
        let possible = start <= end && end.max(first).max(count) < MAX_TIME && checkpoint <= first;
        possible.then(|| Self { head, state: state.to_vec(), events: events.to_vec() })
    }
}

pub struct Batcher {
    checkpointer: Checkpointer,
    head: BatchHeader,
    clock_steps: ClockSteps,
    open: Vec<Event>,
    encoder: SectionEncoder,
}

impl Batcher {
    pub fn new(run: &Run) -> Self {
        Self {
            checkpointer: Checkpointer::new(run.features.follows_switches()),
            head: BatchHeader { run: run.started_unix_ns, ..BatchHeader::default() },
            clock_steps: run.clock_steps.clone(),
            open: Vec::new(),
            encoder: SectionEncoder::new(0),
        }
    }

    /// The time of the latest event.
    pub fn now(&self) -> Nanos {
        self.head.end
    }

    /// Returns whether it is time to call [`Self::finish_batch`].
    #[inline]
    pub fn push(&mut self, at: Nanos, event: &Event) -> bool {
        self.head.end = self.head.end.max(at);
        self.checkpointer.event(self.head.end, event);
        self.encoder.push(self.head.end, event);
        self.head.end - self.head.start >= BATCH_SPAN
            || self.encoder.events() >= BATCH_EVENTS.max(self.open.len() * EVENTS_PER_STATE_EVENT)
            || self.encoder.is_full()
    }

    /// Ends the batch, unless it is empty, and begins the next.
    pub fn finish_batch(&mut self) -> io::Result<Option<Batch>> {
        if self.encoder.events() == 0 {
            return Ok(None);
        }
        self.head.count = self.encoder.events() as u64;
        self.head.clock_step = self.clock_steps.before(self.head.end);
        let mut batch = Batch { head: self.head, ..Batch::default() };
        self.encoder.compress(&mut batch.events)?;
        let mut state = SectionEncoder::new(self.head.start);
        for event in self.checkpointer.end().iter().chain(&self.open) {
            // This takes over a quarter of a million items. A reader ignores ids without a
            // definition.
            if state.is_full() {
                break;
            }
            state.push(self.head.start, event);
        }
        state.compress(&mut batch.state)?;

        let (first, now) = (self.head.next(), self.head.end);
        self.head = BatchHeader { first, start: now, ..self.head };
        self.encoder.restart(now);
        self.open = self.checkpointer.begin(now);
        let worthwhile = (self.checkpointer.definitions() * EVENTS_PER_STATE_EVENT) as u64;
        if first - self.head.checkpoint >= worthwhile.max(CHECKPOINT_EVENTS) {
            self.head.checkpoint = first;
            self.checkpointer.make_checkpoint();
        }
        Ok(Some(batch))
    }
}
