//! Finds the recordings in a folder, chooses those that a range needs, and reads them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::extent::{Span, holes};
use super::translate_markers::MarkerTranslator;
use crate::analysis::Extra;
use crate::app::args::Selection;
use crate::app::replay::{Played, Replay};
use crate::app::time_argument::TimeArgument;
use crate::app::time_range::RangeArgs;
use crate::history::{DatedSlice, RecordingRow, ReportIds, Slicer};
use crate::model::{Event, Finding, Nanos, Report, Run, SECOND, Severity};
use crate::output::text::words::counted;
use crate::recording::Recording;

/// Where totals exist, recordings are read only for their markers, and only up to this many bytes.
const MARKER_BYTES: u64 = 16 << 20;
/// The most markers that are taken from one recording.
const MOST_MARKERS: usize = 20_000;

pub struct RecordingFile {
    path: PathBuf,
    pub span: Span,
    harm: Nanos,
    bytes: u64,
}

/// The folder's recordings, sorted by start. Those that `rows` describes need not be opened.
pub fn find(
    folder: &Path,
    rows: Vec<RecordingRow>,
    warnings: &mut Vec<String>,
) -> Result<Vec<RecordingFile>> {
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.name.clone(), row)).collect();
    let mut found = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?.flatten()
    {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let Some(bytes) = path.metadata().ok().filter(fs::Metadata::is_file).map(|it| it.len())
        else {
            continue;
        };
        if let Some(RecordingRow { span, harm, .. }) = rows.remove(&name) {
            found.push(RecordingFile { path, span, harm, bytes });
        // Never open a database here: closing the file would drop SQLite's locks on it.
        } else if name.ends_with(".iow")
            || !name.contains(".sqlite") && Recording::is_at(&path).unwrap_or(false)
        {
            match Recording::open(&path) {
                Ok(recording) => {
                    let unix = |offset: Nanos| recording.run().unix_ns(offset).max(0) as Nanos;
                    let span = (unix(recording.run().from), unix(recording.end()));
                    found.extend((span.0 < span.1).then_some(RecordingFile {
                        path,
                        span,
                        harm: 0,
                        bytes,
                    }));
                }
                Err(error) => warnings.push(format!("cannot read {name}: {error:#}")),
            }
        }
    }
    found.sort_by_key(|it| (it.span.0, Reverse(it.span.1)));
    Ok(found)
}

/// A part of a recording.
pub struct Excerpt {
    path: PathBuf,
    /// `None` for the recording's own start or end.
    from: Option<Nanos>,
    to: Option<Nanos>,
    /// No totals cover this time, so the figures come from the recording.
    pub gives_figures: bool,
}

/// The excerpts for `span`, in order. None overlaps another.
pub fn choose(
    found: &[RecordingFile],
    watched: &[Span],
    span: Span,
    warnings: &mut Vec<String>,
) -> Vec<Excerpt> {
    let (mut reached, mut chosen, mut for_markers) = (span.0, Vec::new(), Vec::new());
    for file in found {
        let part = (file.span.0.max(reached), file.span.1.min(span.1));
        if part.0 >= part.1 {
            continue;
        }
        reached = part.1;
        match holes(watched, part) == [part] || watched.is_empty() {
            true => chosen.push((part, Excerpt { gives_figures: true, ..Excerpt::of(file, part) })),
            false => for_markers.push((file, part)),
        }
    }
    for_markers.sort_by_key(|(file, _)| Reverse(file.harm));
    let (mut room, mut left_out) = (MARKER_BYTES as f64, 0);
    for (file, (from, to)) in for_markers {
        let rate = file.bytes as f64 / (file.span.1 - file.span.0) as f64;
        let length = (to - from).min((room / rate) as Nanos);
        room -= rate * length as f64;
        left_out += u64::from(length < to - from);
        if length >= SECOND.min(to - from) {
            chosen.push(((from, to), Excerpt::of(file, (from, from + length))));
        }
    }
    if left_out > 0 {
        let recordings = counted(left_out, "recording");
        warnings.push(format!(
            "to save time, the markers of {recordings} are not all read; a shorter range has them"
        ));
    }
    chosen.sort_by_key(|(part, _)| *part);
    chosen.into_iter().map(|(_, excerpt)| excerpt).collect()
}

/// What an excerpt holds. The times of its markers and incidents are offsets from the folder's
/// origin.
#[derive(Default)]
pub struct ExcerptContents {
    pub markers: Vec<Report>,
    pub incidents: Vec<Finding>,
    pub slices: Vec<DatedSlice>,
    pub warnings: Vec<String>,
}

impl Excerpt {
    pub fn of(found: &RecordingFile, (from, to): Span) -> Self {
        let (from, to) =
            (Some(from).filter(|&at| at > found.span.0), Some(to).filter(|&at| at < found.span.1));
        Self { path: found.path.clone(), from, to, gives_figures: false }
    }

    pub fn run(&self) -> Option<Run> {
        Recording::open(&self.path).ok().map(|recording| recording.run().clone())
    }

    pub fn open(&self, selection: &Selection, all: bool) -> Result<Replay> {
        let moment = |at: Nanos| {
            TimeArgument::Exact(Timestamp::from_nanosecond(at.into()).unwrap_or_default())
        };
        let part = RangeArgs { from: self.from.map(moment), to: self.to.map(moment), all };
        Replay::open(&self.path, selection, part)
    }

    pub fn read(
        &self,
        selection: &Selection,
        all: bool,
        origin: Nanos,
        ids: &mut ReportIds,
        progress: bool,
    ) -> Result<ExcerptContents> {
        let mut replay = self.open(selection, all)?;
        // No warning about unmatched filters, since another recording may match them.
        replay.forget_unmatched();
        (replay.extra, replay.run.interval) = match self.gives_figures {
            true => (Some(Extra::Items), SECOND),
            false => (Some(Extra::Findings), replay.end.max(SECOND)),
        };
        let (run, mut contents, mut slicer) =
            (replay.run.clone(), ExcerptContents::default(), Slicer::default());
        let mut translator =
            MarkerTranslator::new((run.unix_ns(run.from) - i128::from(run.from + origin)) as i64);
        let mut left_out = 0;
        contents.warnings = replay.play(progress, |played| {
            match played {
                Played::Event(_, Event::Thread(thread)) => {
                    translator.note_process(thread.id, thread.process)
                }
                Played::Event(..)
                | Played::Report(Report::Start(_) | Report::Finding(_) | Report::Revised(_)) => {}
                Played::Report(Report::Interval(interval)) if self.gives_figures => {
                    contents.slices.extend(slicer.add(&run, &interval).chain(slicer.finish()));
                }
                Played::Report(Report::Interval(_)) => {}
                Played::Report(Report::Summary(summary)) => {
                    let incidents =
                        summary.findings.iter().filter(|it| it.severity == Severity::Incident);
                    contents.incidents.extend(incidents.map(|it| translator.finding(it, ids)));
                }
                Played::Report(_) if contents.markers.len() == MOST_MARKERS => left_out += 1,
                Played::Report(marker) => contents.markers.push(translator.marker(marker, ids)),
            }
            Ok(())
        })?;
        if left_out > 0 {
            let (path, markers) = (self.path.display(), counted(left_out, "more marker"));
            contents
                .warnings
                .push(format!("warning: {path} has {markers}; a report on that file has all"));
        }
        Ok(contents)
    }
}
