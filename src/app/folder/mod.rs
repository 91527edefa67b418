//! Reads a range of a history's folder, or of a flight recorder's, as if it were one recording.
//!
//! A range that one recording holds is that recording's replay. Any other is pieced together: figures
//! from the totals, or from recordings where there are none; markers from the recordings; and verdicts
//! as they were stored. Times are since the Unix epoch, until they become offsets from `origin`.

mod extent;
mod intervals;
mod recordings;
mod shift;
mod verdicts;

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;

use super::args::Selection;
use super::part::Part;
use super::replay::{self, Played, Replay};
use crate::analysis::Extra;
use crate::history::{History, StandIns, Stretch};
use crate::model::{Features, Filter, Nanos, Report, Run, SECOND, units};
use crate::output::clock::Time;
use extent::Span;
pub use extent::{Extent, holes};
use intervals::Intervals;
use recordings::{Excerpt, Found};
pub use verdicts::Verdicts;

/// Without `--interval`, a range is cut into at most so many intervals, of one of these lengths.
const INTERVALS: u64 = 120;
const LENGTHS: [u64; 10] = [1, 4, 20, 60, 300, 900, 3600, 21_600, 86_400, 604_800];
/// A slice counts for a range if more than one part in this many lies within it.
const SLIVER: Nanos = 50;

/// `None` for a folder that holds no history.
pub fn history(folder: &Path) -> Result<Option<History>> {
    let opened = History::open(folder).map_err(|error| {
        let hint = match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => "; a history is private, so use sudo",
            Some(io::ErrorKind::NotFound) => {
                "; `iowatch --history FOLDER` keeps a history, as the service does"
            }
            _ => "",
        };
        anyhow::anyhow!("{error:#}{hint}")
    });
    opened.with_context(|| format!("cannot read {}", folder.display()))
}

/// Which time of a folder to read.
#[derive(Clone, Copy)]
pub enum Range {
    Asked(Part),
    /// A part of an earlier reading, whose offsets stay as they were.
    Again {
        origin: Nanos,
        span: Span,
        all: bool,
    },
}

pub enum Reading {
    /// With the history's verdicts, if the folder is one.
    Recording(Box<Replay>, Option<Verdicts>),
    Pieces(Box<Pieces>),
}

pub struct Pieces {
    pub run: Run,
    pub end: Nanos,
    /// The length of its longest slice. No interval can be shorter.
    pub grain: Nanos,
    pub warnings: Vec<String>,
    span: Span,
    history: Option<History>,
    stretches: Vec<Stretch>,
    excerpts: Vec<Excerpt>,
    verdicts: Verdicts,
    selection: Selection,
    /// What was asked for, without the filters that the run had.
    filter: Filter,
    all: bool,
}

pub fn open(folder: &Path, selection: &Selection, range: Range) -> Result<Reading> {
    let (mut history, mut warnings, zone) = (history(folder)?, Vec::new(), TimeZone::system());
    let (rows, watched) = match &mut history {
        Some(history) => (history.incidents((0, 0))?.recordings, history.watched()),
        None => Default::default(),
    };
    let found = recordings::find(folder, rows, &mut warnings)?;
    let spans = watched.iter().copied().chain(found.iter().map(|it| it.span));
    let is_growing = history.as_ref().is_some_and(History::is_being_written);
    let Some(extent) = Extent::of(spans, is_growing) else {
        let damage = warnings.first().or(history.as_ref().and_then(|it| it.warnings.first()));
        match (damage, &history) {
            (Some(damage), _) => {
                bail!("{} has no figures that can be read: {damage}", folder.display())
            }
            (None, Some(_)) => {
                bail!("{} has no figures yet; try again in five seconds", folder.display())
            }
            (None, None) => {
                bail!("{} is a folder, and holds no recording and no history", folder.display())
            }
        }
    };
    let (mut span, all) = match range {
        Range::Asked(part) => {
            let (span, doubts) = extent.locate(part.from, part.to, &zone)?;
            warnings.extend(doubts);
            (span, part.all)
        }
        Range::Again { span, all, .. } => (span, all),
    };
    let filter = replay::filter(selection)?;

    let is_whole = |it: &&Found| it.span.0 <= span.0 && span.1 <= it.span.1 && span.0 < span.1;
    if let Some(whole) = found.iter().find(is_whole).filter(|_| matches!(range, Range::Asked(_)))
        && let Ok(mut replay) = Excerpt::of(whole, span).open(selection, all)
    {
        let verdicts =
            history.as_mut().map(|it| Verdicts::stored(it, span, &filter)).transpose()?;
        warnings.extend(history.into_iter().flat_map(|history| history.warnings));
        replay.warnings.extend(warnings.iter().map(|text| replay::warning(folder, text)));
        return Ok(Reading::Recording(replay.into(), verdicts));
    }

    let stretches = history.as_mut().map(|it| it.stretches(span)).transpose()?.unwrap_or_default();
    let asked = span;
    let grain = round_to_slices(&stretches, &mut span);
    if asked.0.abs_diff(span.0).max(asked.1.abs_diff(span.1)) > 2 * SECOND
        && matches!(range, Range::Asked(_))
    {
        let [from, to] = [span.0, span.1].map(|at| Time::new(at.into()).local(&zone, "%F %T"));
        let step = units::duration(grain);
        warnings.push(format!(
            "its totals come in steps of {step}, so the figures are from {from} to {to}"
        ));
    }
    let verdicts = match &mut history {
        Some(history) => Verdicts::stored(history, span, &filter)?,
        None => Verdicts::default(),
    };
    let excerpts = recordings::choose(&found, &watched, span, &mut warnings);
    let runs = Vec::from_iter(
        stretches
            .iter()
            .map(|it| it.run.clone())
            .chain(excerpts.iter().filter(|it| it.gives_figures).filter_map(Excerpt::run)),
    );
    let model = runs
        .last()
        .cloned()
        .or(history.as_ref().and_then(History::latest_run))
        .or_else(|| found.iter().find_map(|it| Excerpt::of(it, it.span).run()));
    let model = model.with_context(|| format!("nothing in {} can be read", folder.display()))?;
    if !stretches.is_empty() {
        warnings.extend(limits_of_totals(selection, &filter, all, &runs));
    }
    let origin = match range {
        Range::Asked(_) => span.0.min(verdicts.earliest()),
        Range::Again { origin, .. } => origin,
    };
    let light = model.features.light && runs.iter().all(|run| run.features.light);
    let why = runs.iter().chain([&model]).any(|run| run.features.why);
    let round = LENGTHS.map(|seconds| seconds * SECOND).into_iter();
    let mut lengths =
        round.filter(|&length| length + SECOND > grain && length * INTERVALS >= span.1 - span.0);
    let interval = selection.interval.or(lengths.next()).unwrap_or((span.1 - span.0) / INTERVALS);
    let run = Run {
        started_unix_ns: origin as i64,
        clock_steps: Default::default(),
        features: Features { why, light, sums: model.features.sums, ..Features::default() },
        slow: selection.slow.filter(|_| stretches.is_empty()).unwrap_or(model.slow),
        interval: interval.max(grain),
        from: span.0.saturating_sub(origin),
        filter: replay::overlay(
            filter.clone(),
            if all && stretches.is_empty() { Filter::default() } else { model.filter.clone() },
        ),
        ..model
    };
    warnings.extend(history.iter_mut().flat_map(|history| history.warnings.drain(..)));
    let (end, selection) = (span.1.saturating_sub(origin), selection.clone());
    let pieces = Pieces {
        run,
        end,
        grain,
        warnings,
        span,
        history,
        stretches,
        excerpts,
        verdicts,
        selection,
        filter,
        all,
    };
    Ok(Reading::Pieces(pieces.into()))
}

/// Moves the ends of `span` to those of slices. Returns the length of the longest.
fn round_to_slices(stretches: &[Stretch], span: &mut Span) -> Nanos {
    let asked = *span;
    let slices = || stretches.iter().flat_map(|stretch| stretch.spans.iter().copied());
    for (from, to) in slices() {
        let within = to.min(asked.1).saturating_sub(from.max(asked.0));
        let counts = within * SLIVER > (to - from).min(asked.1 - asked.0);
        if from < asked.0 {
            span.0 = if counts { from } else { to };
        }
        if to > asked.1 {
            span.1 = if counts { to } else { from };
        }
    }
    span.1 = span.1.max(span.0);
    slices().map(|(from, to)| to - from).max().unwrap_or(SECOND)
}

/// What was asked for that totals cannot give.
fn limits_of_totals(
    selection: &Selection,
    filter: &Filter,
    all: bool,
    runs: &[Run],
) -> Vec<String> {
    let differ =
        |same: fn(&Run, &Run) -> bool| runs.windows(2).any(|pair| !same(&pair[0], &pair[1]));
    let limits = [
        (
            selection.slow.is_some(),
            "its totals count what was slow by the threshold of the time, so --slow applies to markers only",
        ),
        (
            filter.selects_requests(),
            "its totals have each process's waits for all requests together, so --device and --op narrow only requests and incidents",
        ),
        (
            filter.children,
            "its totals do not know who descends from whom, so --children applies to markers only",
        ),
        (
            all && runs.iter().any(|run| run.filter != Filter::default()),
            "its totals have only what the run's filters selected, so --all applies to markers only",
        ),
        (
            differ(|one, next| one.slow == next.slow),
            "--slow was changed during this time, so its counts of slow requests mix thresholds",
        ),
        (
            differ(|one, next| one.filter == next.filter),
            "the filters were changed during this time, so its figures are not all about the same",
        ),
        (
            differ(|one, next| one.missing == next.missing),
            "not all of this time was watched with the same features; those named are the latest",
        ),
    ];
    limits.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

impl Pieces {
    /// Returns further warnings.
    pub fn play(
        mut self,
        run: Arc<Run>,
        extra: Option<Extra>,
        progress: bool,
        take: &mut dyn FnMut(Played<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (origin, mut ids, mut warnings) =
            (run.started_unix_ns as Nanos, StandIns::default(), Vec::new());
        let (mut markers, mut replayed) = (Vec::new(), VecDeque::new());
        for excerpt in &self.excerpts {
            let read = excerpt.read(&self.selection, self.all, origin, &mut ids, progress);
            match read {
                Ok(mut read) => {
                    markers.append(&mut read.markers);
                    replayed.extend(read.slices);
                    self.verdicts.learn(read.incidents, origin, excerpt.gives_figures);
                    warnings.append(&mut read.warnings);
                }
                Err(error) => warnings.push(format!("warning: {error:#}")),
            }
        }
        let findings = self.verdicts.at_offsets(origin, run.slow);
        let mut take = |report: Report| take(Played::Report(report));
        take(Report::Start(run.clone()))?;
        let mut intervals = Intervals::new(run.clone(), extra, ids, markers, &findings, &mut take);
        let mut is_whole = true;
        for stretch in &self.stretches {
            let Some(history) = &mut self.history else { break };
            for mut dated in history.slices(stretch, self.span)? {
                while let Some(earlier) = replayed.pop_front_if(|it| it.from < dated.from) {
                    intervals.add(earlier)?;
                }
                is_whole &= dated.slice.select(&self.filter);
                if stretch.run.features.light && !run.features.light {
                    dated.slice.count_as_gap();
                }
                intervals.add(dated)?;
            }
        }
        replayed.into_iter().try_for_each(|dated| intervals.add(dated))?;
        let mut summary = intervals.finish(self.end)?;
        summary.findings = self.verdicts.summarise(findings, &summary, &run);
        take(Report::Summary(summary.into()))?;
        let merged = "some light processes were merged in its totals, so the figures of those that the filters select may be low";
        let later = self.history.into_iter().flat_map(|history| history.warnings);
        warnings.extend(
            later.chain((!is_whole).then(|| merged.into())).map(|text| format!("warning: {text}")),
        );
        Ok(warnings)
    }
}
