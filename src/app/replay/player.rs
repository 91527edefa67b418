//! Feeds a recording's events to the analysis, and passes on the resulting reports.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::unmatched_filters::UnmatchedFilters;
use super::{Played, cannot_read, warning};
use crate::analysis::{Analysis, Extra};
use crate::model::{Event, MILLISECOND, Nanos, Run, SECOND, units};
use crate::recording::EventStream;

/// A running recorder writes ten events a second, so a long silence means a suspended recorder or a
/// forged file. Silences that add up to more intervals than this are refused.
const MOST_SILENT_INTERVALS: u64 = 100_000;
/// The progress bar appears only after this long.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);

pub struct Player<F> {
    run: Arc<Run>,
    take: F,
    /// When reports were last passed on.
    now: Nanos,
    silence: Nanos,
}

impl<F: FnMut(Played<'_>) -> Result<()>> Player<F> {
    pub fn new(run: Arc<Run>, take: F) -> Self {
        Self { now: run.from, silence: 0, run, take }
    }

    /// Returns warnings.
    pub fn play_all(
        mut self,
        (mut stream, mut unmatched): (EventStream, UnmatchedFilters),
        extra: Option<Extra>,
        end: Nanos,
        path: &Path,
        progress: bool,
    ) -> Result<Vec<String>> {
        let (from, length) = (self.run.from, end - self.run.from);
        let mut analysis = Analysis::new(self.run.clone());
        extra.into_iter().for_each(|extra| analysis.add(extra));
        let known_trailing = stream.trailing_data();
        thread::scope(|scope| -> Result<()> {
            let (stream, unmatched) = (&mut stream, &mut unmatched);
            // Decoding is nearly half of the work, so it runs one batch ahead on another core.
            let (to_fill, empty) = mpsc::channel();
            let (to_play, filled) = mpsc::channel();
            let reader = scope.spawn(move || -> io::Result<()> {
                for mut events in [Vec::new(), Vec::new()].into_iter().chain(empty) {
                    if !stream.next(&mut events)? {
                        break;
                    }
                    events.iter().for_each(|(_, event)| unmatched.see(event));
                    if to_play.send(events).is_err() {
                        break;
                    }
                }
                Ok(())
            });
            let (began, mut bar) = (Instant::now(), None);
            for events in filled {
                self.play(&mut analysis, &events)?;
                // Return the buffer for reuse. This fails after the last batch, when the reader has
                // ended.
                let _ = to_fill.send(events);
                if progress && began.elapsed() > PROGRESS_DELAY {
                    bar.get_or_insert_with(|| progress_bar(length)).set_position(self.now - from);
                }
            }
            let read = reader.join().unwrap_or_else(|panic| resume_unwind(panic));
            read.with_context(|| cannot_read(path))
        })?;
        analysis.finish().into_iter().try_for_each(|report| (self.take)(Played::Report(report)))?;
        let faults = stream.faults().iter().map(ToString::to_string);
        let trailing = stream.trailing_data().filter(|&trailing| Some(trailing) != known_trailing);
        let warnings = faults.chain(trailing.map(|it| it.to_string())).chain(unmatched.warnings());
        Ok(warnings.map(|text| warning(path, &text)).collect())
    }

    fn play(&mut self, analysis: &mut Analysis, events: &[(Nanos, Event)]) -> Result<()> {
        for &(at, ref event) in events {
            if at > self.now + MILLISECOND {
                self.advance(analysis, at)?;
            }
            (self.take)(Played::Event(at, event))?;
            analysis.event(at, event);
        }
        self.pass_on(analysis)
    }

    fn pass_on(&mut self, analysis: &mut Analysis) -> Result<()> {
        analysis.reports().try_for_each(|report| (self.take)(Played::Report(report)))
    }

    fn advance(&mut self, analysis: &mut Analysis, to: Nanos) -> Result<()> {
        let from = std::mem::replace(&mut self.now, to);
        if to - from > SECOND {
            self.silence += to - from;
            ensure!(
                self.silence / self.run.interval <= MOST_SILENT_INTERVALS,
                "the recording claims {} without an event, which is too many intervals; \
                 choose a longer --interval, or a range with --from and --to",
                units::duration(self.silence),
            );
            // In steps, so that the intervals do not pile up in memory.
            for at in (from..to).step_by(self.run.interval.saturating_mul(1000) as usize).skip(1) {
                analysis.event(at, &Event::Clock);
                self.pass_on(analysis)?;
            }
        }
        self.pass_on(analysis)
    }
}

/// The bar clears itself when dropped.
fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("iowatch: reading {wide_bar} {percent}%, {eta} left");
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
