//! What the view shows, and how reports and time change it. No I/O.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::interval_buffer::{IntervalBuffer, StoredInterval};
use super::marker_groups::Root;
use crate::model::{Cause, DeviceId, Figure, Nanos, Op, Report, Run};
use crate::output::clock::Time;

/// Stepping back past what is held of a recording reads it again from this many intervals earlier.
const REWIND_INTERVALS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Processes,
    Threads,
    Stalls,
    Replies,
}

pub enum Mode {
    Main,
    Typing,
    /// With the number of lines scrolled.
    Overlay(Overlay, usize),
}

/// A page that covers the main screen.
pub enum Overlay {
    Help,
    Findings,
    /// A root's markers, each with the offset of its interval, and the place of the one in view.
    Markers {
        title: String,
        all: Vec<(Report, Nanos)>,
        place: usize,
    },
}

/// A position in a tab's list, the list's length, and the number of rows that were not kept.
pub type Extent = (usize, usize, u64);

pub struct View {
    pub(super) run: Arc<Run>,
    /// The recording's name; `None` for a live run.
    pub(super) recording: Option<String>,
    pub(super) zone: TimeZone,
    pub(super) buffer: IntervalBuffer,
    /// The offset of the interval in view; `None` follows the newest.
    pub(super) cursor: Option<Nanos>,
    /// While a recording plays, the time spent on the interval in view.
    pub(super) playing: Option<Nanos>,
    pub(super) mode: Mode,
    pub(super) tab: Tab,
    pub(super) order: Figure,
    pub(super) reversed: bool,
    pub(super) scroll: usize,
    /// `None` follows the first.
    pub(super) root: Option<Root>,
    /// `None` follows the device with most to show.
    pub(super) device: Option<DeviceId>,
    pub(super) op: Option<Op>,
    pub(super) filter: String,
    /// The terminal's columns and rows.
    pub(super) size: (usize, usize),
    /// No more reports will come.
    pub(super) ended: bool,
    pub(super) warning: Option<String>,
    /// Something happened since the last frame.
    pub(super) changed: bool,
    pub(super) closed: bool,
    rewind: Option<Nanos>,
}

impl View {
    /// Each with its title.
    pub(super) fn tabs(&self) -> &'static [(Tab, &'static str)] {
        const TABS: [(Tab, &str); 4] = [
            (Tab::Processes, "1 Processes"),
            (Tab::Threads, "2 Threads"),
            (Tab::Stalls, "3 Stalls"),
            (Tab::Replies, "4 Replies"),
        ];
        &TABS[..if self.run.knows(Cause::Peer) { 4 } else { 3 }]
    }

    pub fn new(run: Arc<Run>, recording: Option<String>) -> Self {
        Self {
            cursor: recording.as_ref().map(|_| run.from),
            buffer: IntervalBuffer::new(run.from),
            order: if run.features.light { Figure::Requests } else { Figure::IoWait },
            run,
            recording,
            zone: TimeZone::system(),
            playing: None,
            mode: Mode::Main,
            tab: Tab::Processes,
            reversed: false,
            scroll: 0,
            root: None,
            device: None,
            op: None,
            filter: String::new(),
            size: (80, 24),
            ended: false,
            warning: None,
            changed: true,
            closed: false,
            rewind: None,
        }
    }

    pub fn report(&mut self, report: Report) {
        self.changed = true;
        match report {
            // A recording that is read again starts again, but the view stays as it was.
            Report::Start(run) => {
                (self.buffer, self.ended) = (IntervalBuffer::new(run.from), false)
            }
            Report::Interval(snapshot) => self.buffer.add_interval(&snapshot),
            Report::Summary(_) => self.ended = true,
            Report::Revised(_) => {}
            marker => self.buffer.add_marker(marker),
        }
    }

    /// Shows `warning` until the next key.
    pub fn warn(&mut self, warning: String) {
        (self.warning, self.changed) = (Some(warning), true);
    }

    /// Whether to read on in a recording. Once the buffer is full, reading keeps pace with the cursor.
    pub fn has_room(&self) -> bool {
        !self.buffer.is_full() || self.index() >= self.buffer.intervals.len() / 2
    }

    /// The offset from which the user needs the recording read again.
    pub fn take_rewind(&mut self) -> Option<Nanos> {
        self.rewind.take()
    }

    /// The position in the buffer of the interval in view.
    pub(super) fn index(&self) -> usize {
        let intervals = &self.buffer.intervals;
        let reached = |at| intervals.partition_point(|stored| stored.snapshot.offset_ns <= at);
        self.cursor.map_or(intervals.len(), reached).saturating_sub(1)
    }

    pub(super) fn interval_in_view(&self) -> Option<&StoredInterval> {
        self.buffer.intervals.get(self.index())
    }

    pub(super) fn time(&self, offset: impl Into<i128>, format: &str) -> String {
        Time::new(self.run.unix_ns(offset)).local(&self.zone, format)
    }

    /// The columns that rows can be sorted by, the wait first.
    pub(super) fn orders(&self) -> Vec<Figure> {
        let others = Figure::measured(self.run.features.sched).filter(|&it| it != Figure::IoWait);
        [Figure::IoWait].into_iter().chain(others).collect()
    }

    /// Plays a recording on by `elapsed`.
    pub(super) fn tick(&mut self, elapsed: Nanos) {
        let Some(spent) = self.playing.map(|spent| spent + elapsed) else { return };
        let steps = spent / self.run.interval;
        if steps > 0 {
            self.step(steps as isize);
            self.changed = true;
        }
        let at_end = self.ended && self.index() + 1 >= self.buffer.intervals.len();
        self.playing = (!at_end).then_some(spent % self.run.interval);
    }

    pub(super) fn step(&mut self, by: isize) {
        let intervals = &self.buffer.intervals;
        let Some(last) = intervals.len().checked_sub(1) else { return };
        let offset = match self.index().checked_add_signed(by) {
            Some(index) => intervals[index.min(last)].snapshot.offset_ns,
            None => {
                let back = by.unsigned_abs() as u64 * self.run.interval;
                intervals[self.index()].snapshot.offset_ns.saturating_sub(back)
            }
        };
        self.seek(offset.max(self.run.from));
    }

    pub(super) fn seek(&mut self, offset: Nanos) {
        self.cursor = Some(offset);
        let oldest = self.buffer.intervals.front().map(|stored| stored.snapshot.offset_ns);
        if self.recording.is_some() && oldest.is_some_and(|oldest| offset < oldest) {
            let margin = REWIND_INTERVALS.saturating_mul(self.run.interval);
            self.rewind = Some(offset.saturating_sub(margin).max(self.run.from));
        }
    }
}
