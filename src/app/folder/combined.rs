//! Replays a range that no single recording holds, by combining totals, recordings and stored
//! verdicts.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;

use super::extent::Span;
use super::intervals::Intervals;
use super::recordings::{self, Excerpt};
use super::{Folder, Verdicts};
use crate::analysis::Extra;
use crate::app::args::Selection;
use crate::app::replay::{self, Played};
use crate::history::{HistoryReader, ReportIds, SliceIndex};
use crate::model::{Features, Filter, Nanos, Report, Run, SECOND, units};
use crate::output::clock::Time;

/// Without `--interval`, a range is cut into at most this many intervals, of one of the `LENGTHS`
/// in seconds.
const INTERVALS: u64 = 120;
const LENGTHS: [u64; 10] = [1, 4, 20, 60, 300, 900, 3600, 21_600, 86_400, 604_800];
/// A slice belongs to a range if the overlap is more than 1/50 of the shorter of the two. If the
/// range ends at a whole minute, the overlap must also exceed half a second, since slices end that
/// close to a minute.
const OVERLAP_DIVISOR: Nanos = 50;

pub struct CombinedReplay {
    pub run: Run,
    pub end: Nanos,
    /// The length of the longest slice.
    pub min_interval: Nanos,
    pub warnings: Vec<String>,
    span: Span,
    history: Option<HistoryReader>,
    slice_indexes: Vec<SliceIndex>,
    excerpts: Vec<Excerpt>,
    verdicts: Verdicts,
    selection: Selection,
    /// The filters that were asked for now, without those of the recorded run.
    filter: Filter,
    all: bool,
}

impl CombinedReplay {
    /// Offsets count from `origin` if it is given, and otherwise from the earliest time in the
    /// report.
    pub(super) fn plan(
        mut folder: Folder,
        asked: Span,
        selection: &Selection,
        all: bool,
        origin: Option<Nanos>,
    ) -> Result<Self> {
        let (filter, history) = (replay::filter(selection)?, folder.history.as_mut());
        let slice_indexes =
            history.map(|it| it.slice_indexes(asked)).transpose()?.unwrap_or_default();
        let (span, min_interval) = round_to_slices(&slice_indexes, asked);
        if asked.0.abs_diff(span.0).max(asked.1.abs_diff(span.1)) > 2 * SECOND && origin.is_none() {
            let [from, to] =
                [span.0, span.1].map(|at| Time::new(at.into()).local(&TimeZone::system(), "%F %T"));
            let step = units::duration(min_interval);
            folder.warnings.push(format!(
                "its totals come in steps of {step}, so the figures are from {from} to {to}"
            ));
        }
        let verdicts = folder
            .history
            .as_mut()
            .map(|it| Verdicts::stored(it, span, &filter))
            .transpose()?
            .unwrap_or_default();
        let excerpts =
            recordings::choose(&folder.recordings, &folder.watched, span, &mut folder.warnings);

        let replayed = excerpts.iter().filter(|it| it.gives_figures).filter_map(Excerpt::run);
        let runs = Vec::from_iter(slice_indexes.iter().map(|it| it.run.clone()).chain(replayed));
        let mut run = common_run(&runs, &folder)?;
        if slice_indexes.is_empty() {
            run.slow = selection.slow.unwrap_or(run.slow);
            run.filter = if all { Filter::default() } else { run.filter };
        } else {
            folder.warnings.extend(limits_of_totals(selection, &filter, all, &runs));
        }
        let origin = origin.unwrap_or(span.0.min(verdicts.earliest()));
        let run = Run {
            started_unix_ns: origin as i64,
            clock_steps: Default::default(),
            interval: selection
                .interval
                .unwrap_or(round_interval(span, min_interval))
                .max(min_interval),
            from: span.0.saturating_sub(origin),
            filter: replay::overlay(filter.clone(), run.filter),
            ..run
        };
        let (end, selection, warnings) =
            (span.1.saturating_sub(origin), selection.clone(), folder.take_warnings());
        let history = folder.history;
        Ok(Self {
            run,
            end,
            min_interval,
            warnings,
            span,
            history,
            slice_indexes,
            excerpts,
            verdicts,
            selection,
            filter,
            all,
        })
    }

    /// Returns further warnings.
    pub fn play(
        mut self,
        run: Arc<Run>,
        extra: Option<Extra>,
        progress: bool,
        take: &mut dyn FnMut(Played<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (origin, mut ids, mut warnings) =
            (run.started_unix_ns as Nanos, ReportIds::default(), Vec::new());
        let (mut markers, mut replayed) = (Vec::new(), VecDeque::new());
        for excerpt in &self.excerpts {
            let read = excerpt.read(&self.selection, self.all, origin, &mut ids, progress);
            match read {
                Ok(mut read) => {
                    markers.append(&mut read.markers);
                    replayed.extend(read.slices);
                    self.verdicts.add_replayed(read.incidents, origin, excerpt.gives_figures);
                    warnings.append(&mut read.warnings);
                }
                Err(error) => warnings.push(format!("warning: {error:#}")),
            }
        }
        let findings = self.verdicts.at_offsets(origin, run.slow);
        let mut take = |report: Report| take(Played::Report(report));
        take(Report::Start(run.clone()))?;
        let mut intervals = Intervals::new(run.clone(), extra, ids, markers, &findings, &mut take);
        let mut is_complete = true;
        for index in &self.slice_indexes {
            let Some(history) = &mut self.history else { break };
            for mut dated in history.slices(index, self.span)? {
                while let Some(earlier) = replayed.pop_front_if(|it| it.from < dated.from) {
                    intervals.add(earlier)?;
                }
                is_complete &= dated.slice.select(&self.filter);
                if index.run.features.light && !run.features.light {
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
            later
                .chain((!is_complete).then(|| merged.into()))
                .map(|text| format!("warning: {text}")),
        );
        Ok(warnings)
    }
}

/// The run that describes the report: the latest of `runs`, or else any run in the folder. It has
/// only the features whose figures are stored in slices.
fn common_run(runs: &[Run], folder: &Folder) -> Result<Run> {
    let latest =
        runs.last().cloned().or(folder.history.as_ref().and_then(HistoryReader::latest_run));
    let latest =
        latest.or_else(|| folder.recordings.iter().find_map(|it| Excerpt::of(it, it.span).run()));
    let latest =
        latest.with_context(|| format!("nothing in {} can be read", folder.path.display()))?;
    let features = || runs.iter().chain([&latest]).map(|run| run.features);
    let (why, light) = (features().any(|it| it.why), features().all(|it| it.light));
    let features = Features { why, light, sums: latest.features.sums, ..Features::default() };
    Ok(Run { features, ..latest })
}

fn round_interval((from, to): Span, min_interval: Nanos) -> Nanos {
    let mut lengths = LENGTHS.into_iter().map(|seconds| seconds * SECOND);
    let fits = |&length: &Nanos| length + SECOND > min_interval && length * INTERVALS >= to - from;
    lengths.find(fits).unwrap_or((to - from) / INTERVALS)
}

/// Returns the span, rounded to the boundaries of slices, and the length of the longest slice.
fn round_to_slices(slice_indexes: &[SliceIndex], asked: Span) -> (Span, Nanos) {
    let mut span = asked;
    let slices = || slice_indexes.iter().flat_map(|index| index.spans.iter().copied());
    for (from, to) in slices() {
        let within = to.min(asked.1).saturating_sub(from.max(asked.0));
        let counts = |end: Nanos| {
            let is_round = end.is_multiple_of(60 * SECOND) && within <= SECOND / 2;
            !is_round && within * OVERLAP_DIVISOR > (to - from).min(asked.1 - asked.0)
        };
        if from < asked.0 {
            span.0 = if counts(asked.0) { from } else { to };
        }
        if to > asked.1 {
            span.1 = if counts(asked.1) { to } else { from };
        }
    }
    ((span.0, span.1.max(span.0)), slices().map(|(from, to)| to - from).max().unwrap_or(SECOND))
}

/// Warnings about options that totals cannot honour, and about runs with different settings.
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
