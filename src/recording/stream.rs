//! Turns a range of a recording back into a valid stream of events.
//!
//! Where batches are missing, for whatever reason, the stream has a gap, the exact number of events
//! lost, and then the next batch's state. The stream always ends with a clock event.

use std::fmt;
use std::io;

use rustc_hash::FxHashSet;

use super::batch::{BATCH_SPAN, Batch, BatchHeader};
use super::checkpoint::remove_switches;
use super::columns::{Parsed, require};
use super::decode::decode;
use super::mcap_file::TrailingData;
use super::reader::Recording;
use crate::model::{Event, Loss, Nanos, SECOND, StackId, units};

/// How far past the end of a range to look for the stacks of its calls.
const STACK_DELAY: Nanos = 10 * SECOND;
/// Places with missing events past this many share one warning.
const MOST_FAULTS: usize = 8;

/// Something that the user should know about the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadWarning {
    Damaged { from: Nanos, to: Nanos, events: u64 },
    Stalled { from: Nanos, to: Nanos, events: u64 },
    More { places: u64 },
    Newer,
    Unfinished { end: Nanos },
}

impl fmt::Display for ReadWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |from, to| format!("from {} to {}", units::duration(from), units::duration(to));
        match *self {
            Self::Damaged { from, to, events } => {
                write!(f, "it is damaged {}; {events} events were skipped", span(from, to))
            }
            Self::Stalled { from, to, events } => write!(
                f,
                "its disk stalled while recording; {events} events {} are missing",
                span(from, to)
            ),
            Self::More { places } => write!(f, "events are missing in {places} more places"),
            Self::Newer => f.write_str(
                "a newer iowatch wrote it; the events that this one does not know were skipped, \
                 and count as lost",
            ),
            Self::Unfinished { end } => write!(
                f,
                "it is unfinished (still being written, cut short, or its recorder was killed or \
                 ran out of space); it is intact up to {}",
                units::duration(end)
            ),
        }
    }
}

pub struct EventStream {
    recording: Recording,
    from: Nanos,
    /// `None` is the end of the recording.
    to: Option<Nanos>,
    offset: u64,
    /// The number of the event that should come next, and the time of the one before it.
    expected: u64,
    now: Nanos,
    entered: bool,
    /// The consumer has every definition, so the batches' state sections can be skipped.
    knows_all: bool,
    /// No event of the run was left out.
    whole: bool,
    ends_with_clock: bool,
    /// Stacks that calls in the range still wait for.
    awaited: FxHashSet<StackId>,
    done: bool,
    /// An event of a later format version has been seen.
    newer: bool,
    faults: Vec<ReadWarning>,
    /// See [`decode`].
    totals_since: Option<Nanos>,
}

impl EventStream {
    /// Gives the events before `to`, starting early enough to know the state at `from`.
    pub fn new(recording: Recording, from: Nanos, to: Option<Nanos>) -> io::Result<Self> {
        let to = to.filter(|&to| to < recording.end());
        let (offset, expected, now) = match recording.entry(from)? {
            Some(entry) => (entry.offset, entry.batch.head.first, entry.batch.head.start),
            None => (0, recording.header.first_event, recording.run().from),
        };
        Ok(Self {
            recording,
            from,
            to,
            offset,
            expected,
            now,
            entered: expected == 0,
            knows_all: expected == 0,
            whole: from == 0 && to.is_none(),
            ends_with_clock: false,
            awaited: FxHashSet::default(),
            done: false,
            newer: false,
            faults: Vec::new(),
            totals_since: None,
        })
    }

    /// What was wrong with the part that has been read.
    pub fn faults(&self) -> &[ReadWarning] {
        &self.faults
    }

    /// What the file holds after this recording. An unfinished recording of the same run is found
    /// only by reading up to it.
    pub fn trailing_data(&self) -> Option<TrailingData> {
        self.recording.trailing_data()
    }

    /// Replaces the contents of `events` with the next ones, and returns false after the last.
    pub fn next(&mut self, events: &mut Vec<(Nanos, Event)>) -> io::Result<bool> {
        events.clear();
        if self.done {
            return Ok(false);
        }
        let mut state = Vec::new();
        let head = loop {
            let Some(found) = self.recording.next(self.offset, u64::MAX)? else { break None };
            self.offset = found.end;
            if self.unpack(&found.batch, &mut state, events).is_ok() {
                break Some(found.batch.head);
            }
            events.clear();
        };
        match head {
            Some(head) => self.join(&head, state, events),
            None if self.to.is_some_and(|to| to <= self.now) => {}
            None => self.faults.push(ReadWarning::Unfinished { end: self.now }),
        }
        if !self.newer && events.iter().any(|(_, event)| is_unknown(event)) {
            self.newer = true;
            self.faults.insert(0, ReadWarning::Newer);
        }
        if head.is_some_and(|head| head.last) {
            self.recording.end_at(self.offset)?;
        }
        self.done = head.is_none_or(|head| head.last);
        if !self.whole {
            events.retain(|(_, event)| !matches!(event, Event::Audit(_)));
        }
        if let Some(to) = self.to {
            self.cut(to, events);
        }
        if let Some((_, last)) = events.last() {
            self.ends_with_clock = matches!(last, Event::Clock);
        }
        let end = self.to.map_or(self.now, |to| to.min(self.now));
        if self.done && (self.to.is_some() || !self.ends_with_clock) {
            events.push((end, Event::Clock));
        }
        Ok(true)
    }

    fn unpack(
        &mut self,
        batch: &Batch,
        state: &mut Vec<(Nanos, Event)>,
        events: &mut Vec<(Nanos, Event)>,
    ) -> Parsed<()> {
        let (head, kinds) = (&batch.head, &self.recording.header.kinds);
        let follows = head.first == self.expected;
        require(head.first >= self.expected && head.start >= self.now)?;
        state.clear();
        if !(follows && self.knows_all) {
            decode(&batch.state, head.start, kinds, &mut self.totals_since, state)?;
            require(state.last().is_none_or(|&(at, _)| at == head.start))?;
            state.retain(|(_, event)| !is_unknown(event));
        }
        decode(&batch.events, head.start, kinds, &mut self.totals_since, events)?;
        // Otherwise a few forged bytes could stand for days, and so for millions of intervals.
        require(events.iter().nth_back(1).is_none_or(|&(at, _)| at - head.start < BATCH_SPAN))?;
        let end = events.last().map_or(head.start, |&(at, _)| at);
        require(events.len() as u64 == head.count && end == head.end)
    }

    /// Puts before `events` what is needed to continue the stream: any gap and loss, and state.
    fn join(
        &mut self,
        head: &BatchHeader,
        mut state: Vec<(Nanos, Event)>,
        events: &mut Vec<(Nanos, Event)>,
    ) {
        let missing = head.first - self.expected;
        if head.start >= self.from {
            remove_switches(&mut state);
        }
        if missing > 0 {
            let lost = Event::Lost { loss: Loss::Recording, count: missing };
            // A range that ends within the gap must count the loss too.
            let counted = self.from.clamp(self.now, head.start);
            state.splice(
                ..0,
                [(self.now, Event::Gap), (counted, lost), (head.start, Event::Resume)],
            );
            if head.start >= self.from && self.to.is_none_or(|to| self.now < to) {
                self.note_missing(head, missing);
            }
            (self.knows_all, self.whole) = (false, false);
        } else if self.entered {
            state.retain(|(_, event)| is_definition(event));
        }
        if !state.is_empty() {
            events.splice(..0, state);
        }
        self.knows_all |= head.is_checkpoint();
        (self.entered, self.expected, self.now) = (true, head.next(), head.end);
    }

    fn note_missing(&mut self, next: &BatchHeader, events: u64) {
        let (from, to) = (self.now, next.start);
        let listed = self.faults.len();
        match self.faults.last_mut() {
            Some(ReadWarning::More { places }) => *places += 1,
            _ if listed >= MOST_FAULTS => self.faults.push(ReadWarning::More { places: 1 }),
            _ if next.after_stall => self.faults.push(ReadWarning::Stalled { from, to, events }),
            _ => self.faults.push(ReadWarning::Damaged { from, to, events }),
        }
    }

    /// Leaves out what comes at or after `to`, except for the stacks of earlier calls.
    fn cut(&mut self, to: Nanos, events: &mut Vec<(Nanos, Event)>) {
        events.retain_mut(|(at, event)| match *event {
            Event::Call(call) if *at < to => {
                self.awaited.extend(call.stack);
                true
            }
            Event::Stack(id, _) => {
                *at = to.min(*at);
                self.awaited.remove(&id)
            }
            _ if event.closes_span() => *at <= to,
            _ => *at < to,
        });
        self.done |= self.now > to && (self.awaited.is_empty() || self.now >= to + STACK_DELAY);
    }
}

fn is_unknown(event: &Event) -> bool {
    matches!(event, Event::Lost { loss: Loss::Unknown, .. })
}

fn is_definition(event: &Event) -> bool {
    use Event::{
        Container, Device, DeviceGone, File, Note, Site, Stacking, Thread, ThreadExit, Title,
    };
    matches!(
        event,
        Device(_)
            | DeviceGone(_)
            | Stacking(..)
            | Container(_)
            | Thread(_)
            | ThreadExit(_)
            | File(_)
            | Note(..)
            | Title(..)
            | Site(..)
            | Event::Settings(_)
    )
}
