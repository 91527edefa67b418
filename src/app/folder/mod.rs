//! Reads a range of a history's or flight recorder's folder as if it were one recording.
//!
//! If one recording holds the whole range, that recording is replayed. Otherwise several sources
//! are combined: figures come from the totals, or from recordings where there are no totals;
//! markers come from the recordings; and verdicts are used as they were stored. Times are since the
//! Unix epoch, until they are turned into offsets from `origin`.

mod combined;
mod extent;
mod intervals;
mod recordings;
mod translate_markers;
mod verdicts;

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;

use super::args::Selection;
use super::replay::{self, Replay};
use super::time_range::RangeArgs;
use crate::history::HistoryReader;
use crate::model::Nanos;
pub use combined::CombinedReplay;
use extent::Span;
pub use extent::{FolderExtent, holes};
use recordings::{Excerpt, RecordingFile};
pub use verdicts::Verdicts;

/// `None` for a folder that holds no history.
pub fn history(folder: &Path) -> Result<Option<HistoryReader>> {
    let opened = HistoryReader::open(folder).map_err(|error| {
        let hint = match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => "; a history is private, so use sudo",
            Some(io::ErrorKind::NotFound) => {
                "; `iowatch --history FOLDER` keeps a history, as the service does"
            }
            Some(io::ErrorKind::NotADirectory) => "; name the history's folder",
            _ => "",
        };
        anyhow!("{error:#}{hint}")
    });
    opened.with_context(|| format!("cannot read {}", folder.display()))
}

/// Which time of a folder to read.
#[derive(Clone, Copy)]
pub enum FolderRange {
    Asked(RangeArgs),
    /// A part of a range that was read before. Offsets count from the same `origin` as then.
    Again {
        origin: Nanos,
        span: Span,
        all: bool,
    },
}

pub enum FolderReplay {
    /// One recording, and the stored verdicts if the folder is a history.
    Recording(Box<Replay>, Option<Verdicts>),
    Combined(Box<CombinedReplay>),
}

/// What a folder holds.
struct Folder<'a> {
    path: &'a Path,
    history: Option<HistoryReader>,
    /// The spans that have totals.
    watched: Vec<Span>,
    recordings: Vec<RecordingFile>,
    warnings: Vec<String>,
}

impl<'a> Folder<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let (mut history, mut warnings) = (history(path)?, Vec::new());
        let rows =
            history.as_mut().map(|it| it.incidents((0, 0))).transpose()?.map(|it| it.recordings);
        let recordings = recordings::find(path, rows.unwrap_or_default(), &mut warnings)?;
        let watched = history.as_ref().map(HistoryReader::watched).unwrap_or_default();
        Ok(Self { path, history, watched, recordings, warnings })
    }

    fn extent(&mut self) -> Result<FolderExtent> {
        let spans = self.watched.iter().copied().chain(self.recordings.iter().map(|it| it.span));
        let is_growing = self.history.as_ref().is_some_and(HistoryReader::is_being_written);
        FolderExtent::of(spans, is_growing).ok_or_else(|| {
            let why = match self.take_warnings().first() {
                Some(damage) => format!("is a folder with no figures that can be read: {damage}"),
                None if is_growing => "has no figures yet; try again in five seconds".into(),
                None if self.history.is_some() => "has no figures".into(),
                None => "is a folder, and holds no recording and no history".into(),
            };
            anyhow!("{} {why}", self.path.display())
        })
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let of_history = self.history.iter_mut().flat_map(|history| history.warnings.drain(..));
        self.warnings.drain(..).chain(of_history).collect()
    }
}

pub fn open(path: &Path, selection: &Selection, range: FolderRange) -> Result<FolderReplay> {
    let mut folder = Folder::open(path)?;
    let part = match range {
        FolderRange::Asked(part) => part,
        FolderRange::Again { origin, span, all } => {
            return Ok(FolderReplay::Combined(
                CombinedReplay::plan(folder, span, selection, all, Some(origin))?.into(),
            ));
        }
    };
    let extent = folder.extent()?;
    let (span, mut doubts) = extent.locate(part.from, part.to, &TimeZone::system())?;
    ensure!(
        !extent.is_growing || span.0 < extent.span.1,
        "{} has no figures for that time yet; try again in five seconds",
        path.display()
    );
    folder.warnings.append(&mut doubts);
    let is_complete =
        |it: &&RecordingFile| it.span.0 <= span.0 && span.1 <= it.span.1 && span.0 < span.1;
    let whole = folder.recordings.iter().find(is_complete).map(|whole| Excerpt::of(whole, span));
    // If that recording is damaged or cut short, fall back on the totals.
    let is_intact =
        |replay: &Replay| replay.end - replay.run.from + extent::LEAST_HOLE >= span.1 - span.0;
    let Some(mut replay) = whole.and_then(|it| it.open(selection, part.all).ok()).filter(is_intact)
    else {
        return Ok(FolderReplay::Combined(
            CombinedReplay::plan(folder, span, selection, part.all, None)?.into(),
        ));
    };
    let filter = replay::filter(selection)?;
    let verdicts =
        folder.history.as_mut().map(|it| Verdicts::stored(it, span, &filter)).transpose()?;
    replay.warnings.extend(folder.take_warnings().iter().map(|text| replay::warning(path, text)));
    Ok(FolderReplay::Recording(replay.into(), verdicts))
}
