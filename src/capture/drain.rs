//! Fetches what the programs have written or summed, and feeds it to the decoder in order of time.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::Duration;

use super::decode::{Decoder, Sink};
use super::notices::{Notice, Notices};
use super::{Capture, SUM_DELAY, replies, rings, wire};
use crate::model::{MILLISECOND, Nanos, SECOND};

/// From Linux 7.0 a program can be preempted in the middle of a record, perhaps by the collector
/// itself. The collector then sleeps, for twice as long each time, between these bounds.
const BACKOFF: (Nanos, Nanos) = (MILLISECOND / 20, 10 * MILLISECOND);
/// How long the start and the end of a run wait for such a program.
const PATIENCE: Nanos = 3 * SECOND;

/// Records, each with its CPU.
pub(super) type Backlog = VecDeque<(u32, wire::Words)>;

/// Empties the rings up to the time `until`, and decodes everything up to the time `known`, which
/// is no later. False if it had to stop short.
pub(super) fn decode_rings(
    (rings, backlog): (&mut rings::Rings, &mut Backlog),
    notices: &mut Notices,
    decoder: &mut Decoder,
    [known, until]: [Nanos; 2],
    emit: &mut Sink,
) -> bool {
    while let Some((cpu, words)) = backlog.pop_front_if(|(_, words)| words[0] <= known) {
        decoder.record(cpu, words[0], &words, notices, emit);
    }
    let whole = rings.drain(until, |cpu, time, words| match time <= known && backlog.is_empty() {
        true => decoder.record(cpu, time, words, notices, emit),
        false => backlog.push_back((cpu, *words)),
    });
    if whole {
        decoder.catch_up(notices, known, emit);
    }
    whole
}

impl Capture {
    /// Takes what the programs have summed and held back, and returns the time up to which nothing
    /// is missing. With `--light` it does so once for each span, unless `all` asks for everything
    /// so far.
    pub(super) fn take_sums(&mut self, all: bool, now: Nanos) -> Nanos {
        let (offset, summed_until) = (self.decoder.offset(now), self.rings.summed_until());
        let is_summing = summed_until > self.taken_until;
        let ended = self.decoder.time(self.spans.around(offset.saturating_sub(SUM_DELAY)).start);
        let has_ended_span = is_summing && ended > self.taken_until;
        if has_ended_span {
            self.unsent.take(ended, &mut self.shared.queue());
            self.taken_until = ended;
        }
        let is_due = match self.long_requests {
            Some(_) => all || self.totals.has_ended_span(self.spans, offset),
            None => self.totals.has_overflow(self.rings.lost(wire::loss::LOSS_RECORDS)),
        };
        if is_due || has_ended_span {
            self.take_totals(self.decoder.offset(ended));
        } else if self.long_requests.is_none() {
            self.totals.skip_to(offset);
        }
        if summed_until > self.taken_until { self.taken_until } else { now }
    }

    /// Threads' rows are taken if their spans end by the offset `ended`.
    pub(super) fn take_totals(&mut self, ended: Nanos) {
        let times = [self.decoder.time(0), self.now(), ended];
        let Self { totals, spans, slow, decoder, shared, .. } = self;
        for (at, summed) in totals.take(*spans, *slow, times, |disk| decoder.has_gone(disk)) {
            shared.queue().push(decoder.time(at), Notice::RequestSums(Box::new(summed)));
        }
    }

    /// Queues the summed replies at the time `at`, or at the end of the run if that is earlier.
    pub(super) fn fetch_replies(&mut self, at: Nanos) {
        let at = at.min(self.decoder.time(self.spans.end));
        for notice in self.replies.iter_mut().flat_map(replies::ReplyTables::take_sums) {
            self.shared.queue().push(at, notice);
        }
    }

    /// Reads the ring buffers, and returns the time up to which they have been read.
    pub(super) fn fetch_names(&mut self) -> Nanos {
        let fetched = self.shared.fetch(self.clock.now());
        self.shared.queue().name_frames(|addresses| self.frames.name(addresses, &self.programs));
        fetched
    }

    /// As [`decode_rings`].
    pub(super) fn drain(&mut self, times @ [_, until]: [Nanos; 2], emit: &mut Sink) -> bool {
        // A record may need a name that was sent before it.
        let named = self.fetch_names().min(until);
        let Self { rings, backlog, shared, decoder, .. } = self;
        let times = times.map(|time| time.min(named));
        let whole = decode_rings((rings, backlog), &mut shared.queue(), decoder, times, emit)
            && named == until;
        self.backoff =
            (!whole).then(|| self.backoff.map_or(BACKOFF.0, |backoff| BACKOFF.1.min(2 * backoff)));
        if self.decoder.has_forgotten_files() {
            self.programs.forget_files();
        }
        whole
    }

    /// Tries until it succeeds or [`PATIENCE`] runs out.
    pub(super) fn retry(&mut self, mut attempt: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.clock.now() + PATIENCE;
        while !attempt(self) {
            if self.clock.now() > deadline {
                return false;
            }
            sleep(Duration::from_nanos(self.backoff.unwrap_or(MILLISECOND)));
        }
        true
    }
}
