//! Opens a recording, and finds where to start reading for a given time.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::batch::{Batch, BatchHeader};
use super::decode::decode;
use super::header::{self, Header};
use super::mcap_file::{Chunks, SIGNATURE_BYTES, TrailingData, is_signature};
use crate::model::{Event, Nanos, Reason, Run, SECOND};

/// Reading starts this long before the oldest request or wait that is open at the start of a range,
/// so that depth, waits and culprits come out as they do from the whole file.
const LEAD_IN: Nanos = SECOND;
const LONGEST_LEAD_IN: Nanos = 60 * SECOND;

pub struct Recording {
    chunks: Chunks,
    pub(super) header: Header,
    end: Nanos,
    trailing_data: Option<TrailingData>,
}

/// A batch, and the range of bytes that it occupies in the file.
pub(super) struct LocatedBatch {
    pub batch: Batch,
    pub offset: u64,
    pub end: u64,
}

impl Recording {
    /// Whether `path` leads to a recording, complete or not. Only a regular file is opened.
    pub fn is_at(path: &Path) -> io::Result<bool> {
        let mut start = [0; SIGNATURE_BYTES];
        if !fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() >= start.len() as u64)
        {
            return Ok(false);
        }
        File::open(path)?.read_exact_at(&mut start, 0)?;
        Ok(is_signature(&start))
    }

    /// Opens the first recording in the file.
    pub fn open(path: &Path) -> Result<Self> {
        // Checked before opening, since opening a pipe waits for a writer.
        let kind = fs::metadata(path)?.file_type();
        ensure!(kind.is_file(), "it is not a regular file; save the recording to one first");
        let chunks = Chunks::open(File::open(path)?)?;
        let mut offset = 0;
        let header = loop {
            let chunk = chunks
                .find(offset, u64::MAX)?
                .context("it is cut short or damaged, and no header is left in it")?;
            match chunk.header {
                Some(json) => break header::read(&json)?,
                None => offset = chunk.end,
            }
        };
        let mut recording = Self { chunks, end: header.run.from, header, trailing_data: None };
        let mut last = recording.last()?;
        // Concatenated files of one run, such as the flight recorder's, differ only in their
        // footers.
        while let Some(closing) = last.as_ref().filter(|last| last.batch.head.last)
            && let Some(offset) = recording.chunks.later_start(closing.end)?
        {
            recording.leave_out(TrailingData::Recording { offset });
            last = recording.last()?;
        }
        recording.end_at(last.as_ref().map_or(SIGNATURE_BYTES as u64, |last| last.end))?;
        recording.end = recording.end.max(last.as_ref().map_or(0, |last| last.batch.head.end));
        recording.find_clock_steps(last)?;
        Ok(recording)
    }

    /// Each batch stores only the latest clock step, so walk backwards from one step to the one
    /// before.
    fn find_clock_steps(&self, mut last: Option<LocatedBatch>) -> io::Result<()> {
        let mut steps = Vec::new();
        while let Some(LocatedBatch { batch, offset, .. }) = last
            && let Some(step) = batch.head.clock_step
        {
            steps.push(step);
            last = self.last_where(0, offset, |head| head.end <= step.at)?;
        }
        steps.into_iter().rev().for_each(|step| self.run().clock_steps.push(step));
        Ok(())
    }

    fn last(&self) -> io::Result<Option<LocatedBatch>> {
        let mut tail = 1 << 12;
        // Backwards in growing steps: what follows the last batch is short, unless it is damaged.
        let (mut before, mut last) = (self.chunks.length, None);
        while last.is_none() && before > 0 {
            let from = before.saturating_sub(tail);
            last = self.last_where(from, before, |_| true)?;
            (before, tail) = (from, tail * 2);
        }
        Ok(last)
    }

    /// Ignores any data that follows the recording whose last batch ends at `offset`.
    pub(super) fn end_at(&mut self, offset: u64) -> io::Result<()> {
        if let Some(trailing_data) = self.chunks.data_after(offset)? {
            self.leave_out(trailing_data);
        }
        Ok(())
    }

    fn leave_out(&mut self, trailing_data: TrailingData) {
        (self.chunks.length, self.trailing_data) = (trailing_data.offset(), Some(trailing_data));
    }

    /// What the file holds after this recording.
    pub fn trailing_data(&self) -> Option<TrailingData> {
        self.trailing_data
    }

    /// The run as it was recorded. Its `from` is where the recording begins.
    pub fn run(&self) -> &Run {
        &self.header.run
    }

    /// The time of the last event that is intact.
    pub fn end(&self) -> Nanos {
        self.end
    }

    /// The first intact batch of this run that starts in `offset..before`.
    pub(super) fn next(&self, mut offset: u64, before: u64) -> io::Result<Option<LocatedBatch>> {
        while let Some(chunk) = self.chunks.find(offset, before)? {
            if let Some(batch) = chunk.batch
                && batch.head.run == self.run().started_unix_ns
            {
                return Ok(Some(LocatedBatch { batch, offset: chunk.offset, end: chunk.end }));
            }
            offset = chunk.end;
        }
        Ok(None)
    }

    /// Bisects `low..high` for the last batch that is `early`.
    fn last_where(
        &self,
        mut low: u64,
        mut high: u64,
        early: impl Fn(&BatchHeader) -> bool,
    ) -> io::Result<Option<LocatedBatch>> {
        let mut last = None;
        while low < high {
            let middle = low + (high - low) / 2;
            match self.next(middle, high)? {
                Some(found) if early(&found.batch.head) => {
                    low = found.end;
                    last = Some(found);
                }
                _ => high = middle,
            }
        }
        Ok(last)
    }

    /// The batch at which to start reading, for correct figures from `from` on. `None` is the start
    /// of the file.
    pub(super) fn entry(&self, from: Nanos) -> io::Result<Option<LocatedBatch>> {
        if from <= self.run().from + LEAD_IN {
            return Ok(None);
        }
        let Some(at_from) = self.last_where(0, self.chunks.length, |head| head.start < from)?
        else {
            return Ok(None);
        };
        let early = self.oldest_open(&at_from.batch).max(from.saturating_sub(LONGEST_LEAD_IN));
        let early = early.min(from).saturating_sub(LEAD_IN);
        let Some(lead) = self.last_where(0, at_from.offset, |head| head.start <= early)? else {
            return Ok(None);
        };
        let checkpoint = lead.batch.head.checkpoint;
        self.last_where(0, lead.end, |head| head.first <= checkpoint)
    }

    /// When the oldest request, call or wait that is open at the start of `batch` began.
    fn oldest_open(&self, batch: &Batch) -> Nanos {
        let mut state = Vec::new();
        // If the state is malformed, reading the batch later reports that.
        let _ = decode(&batch.state, batch.head.start, &self.header.kinds, &mut None, &mut state);
        let began = state.iter().filter_map(|(at, event)| match *event {
            Event::Queued(request) => Some(at.saturating_sub(request.prior.age)),
            Event::Sleep { reason, call, .. } if reason != Some(Reason::Async) => call,
            Event::Since(_, since) => since,
            _ => None,
        });
        began.fold(batch.head.start, Nanos::min)
    }
}
