//! Plays a recording through the analysis, for `report` and `top`.
//!
//! What is not asked for anew is as it was recorded, so a plain replay repeats the live run.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;

use super::Usage;
use super::args::Selection;
use super::part::{Part, Range, Timeline};
use crate::analysis::{Analysis, Extra};
use crate::model::{
    Event, Filter, MILLISECOND, Nanos, Report, Run, SECOND, Services, cgroups::is_selected, units,
};
use crate::recording::{Recording, Stream};

/// A recorder that runs writes ten events a second, so longer silences come from a suspended
/// one or from a forged file. Cutting them into more intervals than this is refused.
const MOST_SILENT_INTERVALS: u64 = 100_000;
/// Work that is shorter shows no progress.
const PATIENCE: Duration = Duration::from_millis(500);
const MOST_LISTED: usize = 20;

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
    /// Those that are known before it is played.
    pub warnings: Vec<String>,
    path: PathBuf,
    stream: Stream,
    unmatched: Unmatched,
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn warning(path: &Path, text: &str) -> String {
    format!("warning: {}: {text}", path.display())
}

impl Replay {
    pub fn open(path: &Path, selection: &Selection, part: Part) -> Result<Self> {
        let devices = selection.device.iter().map(|name| device(name)).collect::<Result<_>>()?;
        let asked = selection.filter(devices);
        let recording = Recording::open(path).with_context(|| cannot_read(path))?;
        let (recorded, end) = (recording.run().clone(), recording.end());
        let timeline = Timeline { run: recorded.clone(), end, zone: TimeZone::system() };
        let rest = recording.rest();
        let Range { from, to, warnings } =
            timeline.locate(part, &path.display().to_string()).map_err(|error| match rest {
                // The range may be in what follows.
                Some(rest) if !error.is::<Usage>() => anyhow!("{error}; {rest}"),
                _ => error,
            })?;
        let warnings = rest.iter().map(ToString::to_string).chain(warnings);
        let inherited = if part.all { Filter::default() } else { recorded.filter };
        let run = Run {
            slow: selection.slow.unwrap_or(recorded.slow),
            interval: selection.interval.unwrap_or(recorded.interval),
            from,
            filter: overlay(asked.clone(), inherited),
            ..recorded
        };
        Ok(Self {
            stream: Stream::new(recording, from, to).with_context(|| cannot_read(path))?,
            run,
            extra: None,
            end: to.unwrap_or(end),
            warnings: warnings.map(|text| warning(path, &text)).collect(),
            path: path.to_owned(),
            unmatched: Unmatched { filter: asked, ..Unmatched::default() },
        })
    }

    /// Returns further warnings. With `progress`, a terminal on standard error gets a bar.
    pub fn play(
        mut self,
        progress: bool,
        take: impl FnMut(Played<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (from, length, path) = (self.run.from, self.end - self.run.from, &self.path);
        let mut player = Player { now: from, silence: 0, run: Arc::new(self.run.clone()), take };
        let mut analysis = Analysis::new(player.run.clone());
        self.extra.into_iter().for_each(|extra| analysis.add(extra));
        let known_rest = self.stream.rest();
        let (stream, unmatched) = (&mut self.stream, &mut self.unmatched);
        thread::scope(|scope| -> Result<()> {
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
                player.play(&mut analysis, &events)?;
                // It has no use for it after the last batch.
                let _ = to_fill.send(events);
                if progress && began.elapsed() > PATIENCE {
                    bar.get_or_insert_with(|| progress_bar(length)).set_position(player.now - from);
                }
            }
            let read = reader.join().unwrap_or_else(|panic| resume_unwind(panic));
            read.with_context(|| cannot_read(path))
        })?;
        analysis
            .finish()
            .into_iter()
            .try_for_each(|report| (player.take)(Played::Report(report)))?;
        let faults = self.stream.faults().iter().map(ToString::to_string);
        let rest = self.stream.rest().filter(|&rest| Some(rest) != known_rest);
        let warnings = faults.chain(rest.map(|it| it.to_string())).chain(self.unmatched.warnings());
        Ok(warnings.map(|text| warning(path, &text)).collect())
    }
}

struct Player<F> {
    run: Arc<Run>,
    take: F,
    /// When reports were last passed on.
    now: Nanos,
    silence: Nanos,
}

impl<F: FnMut(Played<'_>) -> Result<()>> Player<F> {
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

/// It clears itself when dropped.
fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("iowatch: reading {wide_bar} {percent}%, {eta} left");
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// The recording may come from another machine, so this one's /dev and mounts say nothing.
fn device(text: &str) -> Result<String> {
    let name = text.strip_prefix("/dev/mapper/").or(text.strip_prefix("/dev/")).unwrap_or(text);
    ensure!(
        !name.contains('/') && !name.starts_with('.'),
        Usage(format!(
            "a recording does not know what {text} is on; give --device a name from its summary, \
             such as sda1 or dm-0"
        ))
    );
    Ok(name.to_owned())
}

/// `asked`, with the lists that it leaves empty taken from `recorded`.
fn overlay(asked: Filter, recorded: Filter) -> Filter {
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

/// The values of a filter that no definition has matched yet.
#[derive(Default)]
struct Unmatched {
    filter: Filter,
    /// Some of the devices that there are.
    devices: BTreeSet<String>,
    /// Some of the containers' names.
    containers: BTreeSet<String>,
}

impl Unmatched {
    #[inline]
    fn see(&mut self, event: &Event) {
        let Filter { pids, children, devices, comms, cgroups, ops: _ } = &mut self.filter;
        match event {
            Event::Device(device) => {
                devices.retain(|name| {
                    **name != *device.name && device.mapper.as_deref() != Some(name)
                });
                if self.devices.len() <= MOST_LISTED {
                    self.devices.insert(device.name.to_string());
                }
            }
            Event::Thread(thread) => {
                let family = thread.ancestors.iter().filter(|_| *children).chain([&thread.process]);
                pids.retain(|&pid| !family.clone().any(|process| process.pid == Some(pid)));
                comms.retain(|comm| **comm != *thread.comm && **comm != *thread.process_comm);
                if let Some(own) = thread.cgroup.as_deref().filter(|_| !cgroups.is_empty()) {
                    let name_in_path = Services::default().name(own);
                    cgroups.retain(|value| !is_selected(own, name_in_path.as_deref(), value));
                }
            }
            Event::Container(container) => {
                let name = container.name.as_deref();
                cgroups.retain(|value| !is_selected(&container.cgroup, name, value));
                if self.containers.len() <= MOST_LISTED {
                    self.containers.extend(name.map(String::from));
                }
            }
            _ => {}
        }
    }

    fn warnings(self) -> Vec<String> {
        let Filter { pids, devices, comms, cgroups, .. } = self.filter;
        let [known, containers] = [self.devices, self.containers].map(|names| {
            let mut names = Vec::from_iter(names);
            if let Some(last) = names.get_mut(MOST_LISTED) {
                *last = "and more".into();
            }
            if names.is_empty() { "none".into() } else { names.join(", ") }
        });
        let devices = devices.iter().map(|name| format!("--device {name}; it has {known}"));
        let pids = pids.iter().map(|pid| format!("--pid {pid}"));
        let comms = comms.iter().map(|comm| format!("--comm {comm}"));
        let cgroups = cgroups.iter().map(|value| match value.starts_with('/') {
            true => format!("--cgroup {value}"),
            false => format!("--cgroup {value}; of containers' names it has {containers}"),
        });
        let all = devices.chain(pids).chain(comms).chain(cgroups);
        all.map(|option| format!("nothing in it matches {option}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::app::moment::Moment::Offset;
    use crate::model::Features;
    use crate::recording::synthetic::{self, Workload};

    fn record(run: &Run, events: &[(Nanos, Event)]) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        let feed = |emit: &mut dyn FnMut(Nanos, &Event)| {
            events.iter().for_each(|(at, event)| emit(*at, event));
        };
        synthetic::record(file.reopen().unwrap(), run, feed).unwrap();
        file
    }

    fn replay(file: &NamedTempFile, selection: &Selection, part: Part) -> Result<Vec<Report>> {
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
            // It sleeps for long, and wakes on another CPU each time.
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
            let part = Part { from: Some(Offset(from)), to: Some(Offset(to)), all: false };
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
            match replay(&file, &Selection::default(), Part { from, to, all: false }).unwrap().pop()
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
        let error = replay(&file, &Selection::default(), Part::default()).unwrap_err();
        assert!(error.to_string().contains("without an event"), "{error}");
        let long = Selection { interval: Some(years / 2000), ..Selection::default() };
        assert_eq!(replay(&file, &long, Part::default()).unwrap().len(), 2002);
    }

    #[test]
    fn filters_that_are_not_given_are_those_recorded() {
        let recorded =
            Filter { pids: vec![7], children: true, comms: vec!["a".into()], ..Filter::default() };
        let run = Run { filter: recorded.clone(), ..synthetic::run() };
        let file = record(&run, &[(SECOND, Event::Clock)]);
        let filter = |pid, all| {
            let selection = Selection { pid, ..Selection::default() };
            Replay::open(file.path(), &selection, Part { all, ..Part::default() })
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
