//! Plays a recording or a folder through the analysis, for `report`, `top` and `diff`.
//!
//! An option that is not given keeps its recorded value, so a plain replay repeats the live run.

mod player;
mod unmatched_filters;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;

use super::UsageError;
use super::args::Selection;
use super::folder::{self, CombinedReplay, FolderReplay, Verdicts};
use super::time_argument::TimeArgument;
use super::time_range::{RangeArgs, RecordedSpan, ResolvedRange};
use crate::analysis::Extra;
use crate::model::{Event, Filter, Nanos, Report, Run};
use crate::recording::{EventStream, Recording};
use player::Player;
use unmatched_filters::UnmatchedFilters;

/// What a replay gives, in order. An event comes before the reports that it leads to.
pub enum Played<'a> {
    Event(Nanos, &'a Event),
    Report(Report),
}

pub struct Replay {
    /// These two may be changed before [`Replay::play`].
    pub run: Run,
    pub extra: Option<Extra>,
    /// Where the part that is played ends.
    pub end: Nanos,
    /// The warnings that are known before playing.
    pub warnings: Vec<String>,
    /// Every interval must be a multiple of this.
    pub min_interval: Nanos,
    path: PathBuf,
    source: ReplaySource,
}

enum ReplaySource {
    /// One recording, and the stored verdicts if it is part of a history.
    Recording(Box<(EventStream, UnmatchedFilters)>, Option<Verdicts>),
    Folder(Box<CombinedReplay>),
}

/// What is needed to reopen a replay, with the same offsets.
pub struct Bookmark {
    path: PathBuf,
    selection: Selection,
    all: bool,
    to: Option<Nanos>,
    /// For a folder, the time of offset zero.
    origin: Option<Nanos>,
}

impl Bookmark {
    pub fn reopen(&self, from: Nanos) -> Result<Replay> {
        let Self { ref path, ref selection, all, to, origin } = *self;
        match origin.zip(to) {
            Some((origin, to)) => {
                let span = (origin + from, origin + to);
                Replay::open_folder(
                    path,
                    selection,
                    folder::FolderRange::Again { origin, span, all },
                )
            }
            None => Replay::open(
                path,
                selection,
                RangeArgs {
                    from: Some(TimeArgument::Offset(from)),
                    to: to.map(TimeArgument::Offset),
                    all,
                },
            ),
        }
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn warning(path: &Path, text: &str) -> String {
    format!("warning: {}: {text}", path.display())
}

impl Replay {
    pub fn open(path: &Path, selection: &Selection, part: RangeArgs) -> Result<Self> {
        if path.is_dir() {
            return Self::open_folder(path, selection, folder::FolderRange::Asked(part));
        }
        let asked = filter(selection)?;
        let recording = Recording::open(path).with_context(|| cannot_read(path))?;
        let (recorded, end) = (recording.run().clone(), recording.end());
        let timeline = RecordedSpan { run: recorded.clone(), end, zone: TimeZone::system() };
        let trailing = recording.trailing_data();
        let ResolvedRange { from, to, warnings } =
            timeline.locate(part, &path.display().to_string()).map_err(|error| match trailing {
                // The range may be in the data that follows the first recording.
                Some(trailing) if !error.is::<UsageError>() => anyhow!("{error}; {trailing}"),
                _ => error,
            })?;
        let warnings = trailing.iter().map(ToString::to_string).chain(warnings);
        let inherited = if part.all { Filter::default() } else { recorded.filter };
        let run = Run {
            slow: selection.slow.unwrap_or(recorded.slow),
            interval: selection.interval.unwrap_or(recorded.interval),
            from,
            filter: overlay(asked.clone(), inherited),
            ..recorded
        };
        let stream = EventStream::new(recording, from, to).with_context(|| cannot_read(path))?;
        let unmatched = UnmatchedFilters::new(asked);
        Ok(Self {
            run,
            extra: None,
            end: to.unwrap_or(end),
            warnings: warnings.map(|text| warning(path, &text)).collect(),
            path: path.to_owned(),
            min_interval: 1,
            source: ReplaySource::Recording((stream, unmatched).into(), None),
        })
    }

    fn open_folder(path: &Path, selection: &Selection, range: folder::FolderRange) -> Result<Self> {
        Ok(match folder::open(path, selection, range)? {
            FolderReplay::Recording(mut replay, stored) => {
                if let ReplaySource::Recording(_, verdicts) = &mut replay.source {
                    *verdicts = stored;
                }
                *replay
            }
            FolderReplay::Combined(combined) => Self {
                run: combined.run.clone(),
                extra: None,
                end: combined.end,
                warnings: combined.warnings.iter().map(|text| warning(path, text)).collect(),
                min_interval: combined.min_interval,
                path: path.to_owned(),
                source: ReplaySource::Folder(combined),
            },
        })
    }

    /// `selection` and `part` must be those that the replay was opened with.
    pub fn bookmark(&self, selection: &Selection, part: RangeArgs) -> Bookmark {
        let origin = matches!(self.source, ReplaySource::Folder(_))
            .then_some(self.run.started_unix_ns as Nanos);
        Bookmark {
            path: self.path.clone(),
            selection: Selection { interval: Some(self.run.interval), ..selection.clone() },
            all: part.all,
            to: Some(self.end).filter(|_| part.to.is_some() || origin.is_some()),
            origin,
        }
    }

    /// Turns off the warning about a filter that matches nothing.
    pub fn forget_unmatched(&mut self) {
        if let ReplaySource::Recording(reader, _) = &mut self.source {
            reader.1 = UnmatchedFilters::default();
        }
    }

    /// Returns further warnings. With `progress`, a terminal on standard error gets a bar.
    pub fn play(
        self,
        progress: bool,
        mut take: impl FnMut(Played<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let Self { run, extra, end, path, source, .. } = self;
        let run = Arc::new(run);
        let (reader, verdicts) = match source {
            ReplaySource::Folder(combined) => {
                return combined.play(run, extra, progress, &mut take);
            }
            ReplaySource::Recording(reader, verdicts) => (reader, verdicts),
        };
        let numbered = |mut played: Played<'_>| {
            match (&mut played, &verdicts) {
                (
                    Played::Report(Report::Finding(finding) | Report::Revised(finding)),
                    Some(stored),
                ) => {
                    finding.id = stored.id_of(finding, &run);
                }
                (Played::Report(Report::Summary(summary)), Some(stored)) => {
                    stored.complete(&mut Arc::make_mut(summary).findings, &run);
                }
                _ => {}
            }
            take(played)
        };
        Player::new(run.clone(), numbered).play_all(*reader, extra, end, &path, progress)
    }
}

pub fn filter(selection: &Selection) -> Result<Filter> {
    Ok(selection.filter(selection.device.iter().map(|name| device(name)).collect::<Result<_>>()?))
}

/// Parses `--device`. The recording may be from another machine, so /dev and the mounts are not
/// consulted.
fn device(text: &str) -> Result<String> {
    let name = text.strip_prefix("/dev/mapper/").or(text.strip_prefix("/dev/")).unwrap_or(text);
    ensure!(
        !name.contains('/') && !name.starts_with('.'),
        UsageError(format!(
            "a recording does not know what {text} is on; give --device a name from its summary, \
             such as sda1 or dm-0"
        ))
    );
    Ok(name.to_owned())
}

/// `asked`, with the lists that it leaves empty taken from `recorded`.
pub fn overlay(asked: Filter, recorded: Filter) -> Filter {
    fn or<T>(asked: Vec<T>, recorded: Vec<T>) -> Vec<T> {
        if asked.is_empty() { recorded } else { asked }
    }
    Filter {
        children: if asked.pids.is_empty() { recorded.children } else { asked.children },
        pids: or(asked.pids, recorded.pids),
        devices: or(asked.devices, recorded.devices),
        ops: or(asked.ops, recorded.ops),
        comms: or(asked.comms, recorded.comms),
        cgroups: or(asked.cgroups, recorded.cgroups),
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::analysis::Analysis;
    use crate::app::time_argument::TimeArgument::Offset;
    use crate::model::{Features, MILLISECOND, SECOND};
    use crate::recording::synthetic::{self, Workload};

    fn record(run: &Run, events: &[(Nanos, Event)]) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let feed = |emit: &mut dyn FnMut(Nanos, &Event)| {
            events.iter().for_each(|(at, event)| emit(*at, event));
        };
        synthetic::record(file.reopen().unwrap(), run, feed).unwrap();
        file
    }

    fn replay(file: &NamedTempFile, selection: &Selection, part: RangeArgs) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        let warnings = Replay::open(file.path(), selection, part)?.play(false, |played| {
            if let Played::Report(report) = played {
                reports.push(report);
            }
            Ok(())
        })?;
        assert_eq!(warnings, [""; 0]);
        Ok(reports)
    }

    #[test]
    fn a_range_gives_the_reports_that_the_whole_stream_gives_for_it() {
        let features = Features { sched: true, ..Features::default() };
        let run = Run { features, ..synthetic::run() };
        let mut events = vec![(0, synthetic::thread(99, "dozer"))];
        let workload = Workload { requests: 6000, waiters: 3, depth: 2, latency: 60 * MILLISECOND };
        let (dozer, mut naps) = (crate::model::ThreadId(99), 0);
        workload.generate(|at, event| {
            events.push((at, event.clone()));
            // This thread sleeps for a long time, and wakes on another CPU each time.
            if at >= naps * 15 * SECOND {
                naps += 1;
                events.push((at, Event::OnCpu { thread: dozer, cpu: naps as u32 % 2 }));
                events.push((at, Event::OffCpu { thread: dozer, runnable: false }));
            }
        });
        let file = record(&run, &events);
        for from in [0, 1, 13, 29, 44, 59].map(|seconds| seconds * SECOND + 7) {
            let to = from + 2500 * MILLISECOND;
            let mut analysis = Analysis::new(Arc::new(Run { from, ..run.clone() }));
            let before = events.iter().take_while(|&&(at, _)| at < to);
            before.for_each(|(at, event)| analysis.event(*at, event));
            analysis.event(to, &Event::Clock);
            let part = RangeArgs { from: Some(Offset(from)), to: Some(Offset(to)), all: false };
            let replayed = replay(&file, &Selection::default(), part).unwrap();
            assert_eq!(replayed, analysis.finish(), "from {from}");
        }
    }

    #[test]
    fn totals_that_end_where_a_range_does_count_in_it_and_not_in_the_next() {
        use crate::model::{DeviceId, Op, Sums};
        let (device, op) = (DeviceId(0), Op::Read);
        let mut events = Vec::new();
        let workload = Workload { requests: 1, waiters: 1, depth: 1, latency: MILLISECOND };
        workload.generate(|_, event| {
            events.extend(matches!(event, Event::Device(_)).then(|| (0, event.clone())));
        });
        events.extend([
            (2 * SECOND, Event::Sums(Sums { untimed: 7, ..Sums::new(device, op, SECOND) }.into())),
            (3 * SECOND, Event::Clock),
        ]);
        let file = record(&synthetic::run(), &events);
        let requests = [1, 2].map(|second| {
            let [from, to] = [second, second + 1].map(|it| Some(Offset(it * SECOND)));
            match replay(&file, &Selection::default(), RangeArgs { from, to, all: false })
                .unwrap()
                .pop()
            {
                Some(Report::Summary(summary)) => summary.total.traffic.requests,
                last => panic!("{last:?}"),
            }
        });
        assert_eq!(requests, [7, 0]);
    }

    #[test]
    fn years_of_silence_are_refused_unless_the_intervals_are_long() {
        let years = 200_000_000 * SECOND;
        let file = record(&synthetic::run(), &[(0, Event::Clock), (years, Event::Clock)]);
        let error = replay(&file, &Selection::default(), RangeArgs::default()).unwrap_err();
        assert!(error.to_string().contains("without an event"), "{error}");
        let long = Selection { interval: Some(years / 2000), ..Selection::default() };
        assert_eq!(replay(&file, &long, RangeArgs::default()).unwrap().len(), 2002);
    }

    #[test]
    fn filters_that_are_not_given_are_those_recorded() {
        let recorded =
            Filter { pids: vec![7], children: true, comms: vec!["a".into()], ..Filter::default() };
        let run = Run { filter: recorded.clone(), ..synthetic::run() };
        let file = record(&run, &[(SECOND, Event::Clock)]);
        let filter = |pid, all| {
            let selection = Selection { pid, ..Selection::default() };
            Replay::open(file.path(), &selection, RangeArgs { all, ..RangeArgs::default() })
                .unwrap()
                .run
                .filter
        };
        assert_eq!(filter(vec![], false), recorded);
        let one = Filter { pids: vec![8], children: false, ..recorded };
        assert_eq!(filter(vec![vec![8]], false), one);
        assert_eq!(filter(vec![], true), Filter::default());
    }
}
