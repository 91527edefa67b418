//! One live run: capture feeding analysis, from attaching to the summary.

use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::args::{DEFAULT_INTERVAL, DEFAULT_SLOW, LiveArgs};
use super::command::{self, Spawned};
use super::containers::ContainerPoller;
use super::history::{HistoryRecorder, OpenedHistory};
use super::settings_poller::SettingsPoller;
use super::signals::{self, catch_signals, interrupted};
use super::stacked_device_poller::StackedDevicePoller;
use super::title_poller::TitlePoller;
use super::{light_checks, say};
use crate::analysis::{Analysis, Extra};
use crate::capture::{Capture, Options, Spans};
use crate::host::counters::Counters;
use crate::host::{cpus, device_names, devices};
use crate::model::{
    ClockStep, Event, Feature, Filter, Loss, MILLISECOND, Missing, Nanos, PerLoss, Process, Report,
    Run, SECOND,
};

/// The longest that a request's events wait in a ring.
const TICK: Nanos = 100 * MILLISECOND;
/// The collector's longest sleep while there are no requests.
const IDLE_SLEEP: Nanos = SECOND;
/// How often to check whether the command has ended.
const COMMAND_TICK: Nanos = 20 * MILLISECOND;
/// The kernel's iowait counts in steps of 10 ms, so it is read no more often than this.
const SHORTEST_READING: Nanos = 95 * MILLISECOND;
const SMALLEST_CLOCK_STEP: Nanos = 10 * MILLISECOND;

pub struct Live {
    capture: Capture,
    analysis: Analysis,
    run: Arc<Run>,
    child: Option<Spawned>,
    /// The processes of `--pid`.
    watched: Vec<Process>,
    end: Nanos,
    /// The offset up to which events have been analysed, and that of the next `Clock` event.
    reached: Nanos,
    next_tick: Nanos,
    may_idle_sleep: bool,
    readings: HostReadings,
    titles: Option<TitlePoller>,
    stacked_devices: StackedDevicePoller,
    /// `None` with `--light`, which gives no remedy.
    controls: Option<SettingsPoller>,
    containers: ContainerPoller,
    recorder: Option<HistoryRecorder>,
    lost: PerLoss,
    /// Why capture stopped early, if it did.
    failure: Option<anyhow::Error>,
}

/// What remains to be waited for after a run's last report.
#[must_use]
pub struct FinishedRun {
    /// The command's exit status, if iowatch should exit with it.
    status: Result<Option<ExitStatus>>,
    /// The command, if it has outlived capture.
    running: Option<Spawned>,
    /// The history, which may still be being written.
    recorder: Option<HistoryRecorder>,
    failure: Option<anyhow::Error>,
}

impl FinishedRun {
    /// Waits for a command that has outlived capture. Returns an error if capture failed. Otherwise
    /// returns the command's status, unless `--duration` ended the command.
    pub fn wait(self) -> Result<Option<ExitStatus>> {
        let (status, captured) = self.split();
        captured.map(|()| status)
    }

    /// Like [`Self::wait`], but returns iowatch's exit status. `outcome` is that of the outputs.
    pub fn exit_code(self, outcome: Result<()>) -> Result<ExitCode> {
        let (status, captured) = self.split();
        command::conclude(outcome.and(captured), status)
    }

    fn split(self) -> (Option<ExitStatus>, Result<()>) {
        let kept = self.recorder.map_or(Ok(()), HistoryRecorder::finish);
        match self.running.map_or(self.status, |mut command| command.wait()) {
            Ok(status) => (status, self.failure.map_or(kept, Err)),
            Err(error) => (None, Err(self.failure.unwrap_or(error))),
        }
    }
}

/// What is read from the host at the end of each interval.
struct HostReadings {
    counters: Option<Counters>,
    /// The kernel's iowait when it was last read, and the offset then.
    io_wait: Option<Nanos>,
    at: Nanos,
}

impl HostReadings {
    /// Takes the readings at `now`, and emits them with the time `at`.
    fn emit(&mut self, at: Nanos, now: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        let span = now.saturating_sub(self.at);
        if span >= SHORTEST_READING {
            let before = std::mem::replace(&mut self.io_wait, cpus::kernel_io_wait());
            if let Some((before, after)) = before.zip(self.io_wait) {
                emit(at, &Event::KernelIoWait { io_wait: after.saturating_sub(before), span });
            }
            self.at = now;
        }
        if let Some(counters) = &mut self.counters {
            emit(at, &Event::Counters(counters.read().into()));
        }
    }
}

/// A run whose programs are attached, and whose command is still to be started.
pub struct AttachedRun {
    capture: Capture,
    run: Run,
    watched: Vec<Process>,
    end: Nanos,
    readings: HostReadings,
    containers: ContainerPoller,
    history: Option<OpenedHistory>,
    /// Whether a history's incidents are also logged to standard error.
    logs_incidents: bool,
}

impl AttachedRun {
    /// For a full-screen run, where log lines would garble the screen.
    pub fn without_incident_log(self) -> Self {
        Self { logs_incidents: false, ..self }
    }

    pub fn missing(&self) -> &Missing {
        &self.run.missing
    }

    pub fn begin(self, mut command: Option<Command>) -> Result<Live> {
        let Self {
            capture,
            mut run,
            watched,
            end,
            mut readings,
            containers,
            history,
            logs_incidents,
        } = self;
        readings.counters =
            run.features.counters.then(|| Counters::open(&run.filter.pids, command.as_mut()));
        let child = command
            .map(|command| capture.watch_spawned(|| command::spawn(command)))
            .transpose()?
            .map(|child| {
                Spawned::new(child, Duration::from_nanos(end.saturating_sub(capture.now())))
            });
        run.filter.pids.extend(child.as_ref().map(Spawned::id));
        let run = Arc::new(run);
        let (mut analysis, lost) = (Analysis::new(run.clone()), PerLoss::default());
        history.iter().for_each(|history| analysis.feed_history(history.last_id.unwrap_or(0)));
        let recorder = history
            .map(|history| HistoryRecorder::start(history, run.clone(), logs_incidents))
            .transpose()?;
        Ok(Live {
            capture,
            analysis,
            titles: TitlePoller::start(&run.filter),
            stacked_devices: StackedDevicePoller::default(),
            controls: (!run.features.light)
                .then(|| SettingsPoller::start(run.features.follows_switches())),
            containers,
            run,
            child,
            watched,
            end,
            reached: 0,
            next_tick: 0,
            may_idle_sleep: false,
            readings,
            recorder,
            lost,
            failure: None,
        })
    }
}

impl Live {
    pub fn add(&mut self, extra: Extra) {
        self.analysis.add(extra);
    }

    /// The first half of starting: attaches the programs, and fails if the machine or a filter is
    /// unsuitable.
    pub fn attach(args: &LiveArgs, for_command: bool) -> Result<AttachedRun> {
        light_checks::check_options(args)?;
        let selection = &args.selection;
        let devices = selection.device.iter().map(|device| device_names::resolve(device));
        let mut filter = selection.filter(devices.collect::<Result<_>>()?);
        let (mut containers, mut selected) = (ContainerPoller::start(), Vec::new());
        for value in &mut filter.cgroups {
            let (resolved, cgroups) = containers.resolve(value)?;
            *value = resolved;
            selected.extend(cgroups);
        }
        filter.children |= for_command;
        if args.probes.light {
            light_checks::check_machine(&filter, &selected)?;
        }
        let (features, slow) = (args.features(), selection.slow.unwrap_or(DEFAULT_SLOW));
        let selects_processes = for_command || !filter.pids.is_empty();
        let interval = selection.interval.unwrap_or(DEFAULT_INTERVAL);
        let end = args.duration.unwrap_or(Nanos::MAX);
        catch_signals();
        let history = OpenedHistory::open(&args.history)?;
        let capture = Capture::start(&Options {
            features,
            slow,
            spans: Spans::new(interval, end, args.probes.light),
            budget: args.probes.budget,
            keeps_events: history.is_some(),
            selects_processes,
            children: filter.children,
        })?;
        let missing = capture.missing().clone();
        check_filter(&filter, for_command, &missing)?;
        // Warn only once, since a sweep attaches again for each step.
        static WARNED: Once = Once::new();
        WARNED.call_once(|| missing.line().into_iter().for_each(say));
        let started_unix_ns = wall_clock_at_zero(&capture);
        let readings =
            HostReadings { counters: None, io_wait: cpus::kernel_io_wait(), at: capture.now() };
        let watched = filter
            .pids
            .iter()
            .map(|&pid| capture.watch(pid, filter.children).ok_or_else(|| no_process(pid)));
        let watched = watched.collect::<Result<_>>()?;
        let system = rustix::system::uname();
        let run = Run {
            started_unix_ns,
            clock_steps: Default::default(),
            kernel: system.release().to_string_lossy().into_owned(),
            host: system.nodename().to_string_lossy().into_owned(),
            cpus: capture.cpus(),
            features: features.without(&missing),
            missing,
            slow,
            interval,
            from: 0,
            filter,
            settings: crate::host::settings::read(),
        };
        Ok(AttachedRun {
            capture,
            run,
            watched,
            end,
            readings,
            containers,
            history,
            logs_incidents: true,
        })
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    pub fn child_id(&self) -> Option<u32> {
        self.child.as_ref().map(Spawned::id)
    }

    /// Whether the run's time is up, its processes have ended, a signal has arrived, or it has
    /// failed.
    pub fn is_done(&mut self) -> bool {
        let ended = match &mut self.child {
            Some(child) => !child.is_running(),
            None => {
                !self.watched.is_empty()
                    && !self
                        .watched
                        .iter()
                        .any(|&process| self.capture.is_alive(process, self.run.filter.children))
            }
        };
        ended || self.reached >= self.end || interrupted() || self.failure.is_some()
    }

    /// Stops capture. The command keeps running.
    pub fn fail(&mut self, error: anyhow::Error) {
        if self.child.as_mut().is_some_and(Spawned::is_running) {
            say(format_args!("{error:#}; the command goes on, unwatched"));
        }
        self.failure = Some(error);
    }

    /// Counts a loss that happened outside capture.
    pub fn lose(&mut self, loss: Loss, count: u64) {
        self.lost[loss] += count;
    }

    /// Lets a step sleep for up to [`IDLE_SLEEP`] on an idle machine, unless the end of a process
    /// or a slow call could then be reported late.
    pub fn allow_idle_sleep(&mut self, allow: bool) {
        self.may_idle_sleep = allow && self.run.filter.pids.is_empty() && !self.run.features.calls;
    }

    /// Waits for a [`TICK`] at most, and returns the reports that are then ready. `tap` sees every
    /// event, and must not block.
    pub fn step(&mut self, tap: &mut impl FnMut(Nanos, &Event)) -> Vec<Report> {
        if self.failure.is_some() {
            thread::sleep(Duration::from_nanos(COMMAND_TICK));
        } else if let Err(error) = self.advance(tap) {
            self.fail(error.context("capture has failed"));
        }
        let reports = Vec::from_iter(self.analysis.reports());
        self.lost[Loss::Output] +=
            self.recorder.as_mut().map_or(0, |recorder| recorder.take(&reports));
        reports
    }

    fn advance(&mut self, tap: &mut impl FnMut(Nanos, &Event)) -> Result<()> {
        let interval = self.run.interval;
        let interval_end = (self.reached / interval + 1) * interval;
        let stop = interval_end.min(self.end);
        let soon = if self.child.is_some() { self.reached + COMMAND_TICK } else { Nanos::MAX };
        if self.may_idle_sleep && self.capture.can_sleep_idle() {
            self.capture.wait(
                stop.min((self.reached / IDLE_SLEEP + 1) * IDLE_SLEEP),
                signals::interrupt_fd(),
            );
        } else {
            self.capture.wait(self.next_tick.min(stop).min(soon), None);
        }
        self.follow_wall_clock();
        let now = self.capture.now();
        // If the collector is more than an interval behind, drain the rings up to now. Analysis
        // still cuts the intervals at the right times.
        let until = if now >= stop + interval { now.min(self.end) } else { now.min(stop) };
        let mut emit = |at: Nanos, event: &Event| {
            tap(at, event);
            self.recorder.iter_mut().for_each(|recorder| recorder.event(at, event));
            self.analysis.event(at, event);
        };
        self.containers.refresh(self.reached, &mut emit);
        self.stacked_devices.pass_on(self.reached, &mut emit);
        self.controls.iter_mut().for_each(|it| it.refresh(self.reached, &mut emit));
        self.titles.iter_mut().for_each(|titles| titles.refresh(self.reached, &mut emit));
        self.reached = self.capture.pump(until, &mut |at, event| {
            self.containers.see(at, event, &mut emit);
            emit(at, event);
            self.stacked_devices.see(event);
            self.controls.iter_mut().for_each(|controls| controls.see(at, event));
            if let Some(titles) = &mut self.titles {
                titles.see(at, event, &self.containers.services, &mut emit);
            }
        })?;
        report_losses(&mut self.lost, self.reached, &mut emit);
        // The last readings are taken when the run ends.
        if self.reached >= interval_end && self.reached < self.end {
            self.readings.emit(self.reached, now, &mut emit);
        }
        if self.reached >= self.next_tick.min(interval_end) && self.reached < self.end {
            emit(self.reached, &Event::Clock);
            self.next_tick = (self.reached / TICK + 1) * TICK;
        }
        Ok(())
    }

    /// Notes a step of the wall clock. The step is dated before every event that has not been
    /// reported yet.
    fn follow_wall_clock(&self) {
        let ahead_ns = wall_clock_at_zero(&self.capture) - self.run.started_unix_ns;
        if ahead_ns.abs_diff(self.run.clock_steps.ahead_ns(Nanos::MAX)) >= SMALLEST_CLOCK_STEP {
            self.run.clock_steps.push(ClockStep { at: self.reached, ahead_ns });
        }
    }

    /// Returns the last reports. A command that still runs is ended, unless the run has failed.
    pub fn finish(self, tap: &mut impl FnMut(Nanos, &Event)) -> (Vec<Report>, FinishedRun) {
        let Self {
            capture,
            mut analysis,
            mut child,
            end,
            mut readings,
            mut lost,
            failure,
            mut recorder,
            ..
        } = self;
        let mut emit = |at: Nanos, event: &Event| {
            tap(at, event);
            recorder.iter_mut().for_each(|recorder| recorder.event(at, event));
            analysis.event(at, event);
        };
        let mut last = Vec::new();
        readings.emit(0, capture.now(), &mut |_, event| last.push(event.clone()));
        let end = capture.finish(end, &mut emit);
        report_losses(&mut lost, end, &mut emit);
        last.iter().chain([&Event::Clock]).for_each(|event| emit(end, event));
        let running = child.take_if(|_| failure.is_some());
        let status = child.map_or(Ok(None), |mut child| child.stop());
        let reports = analysis.finish();
        recorder.iter_mut().for_each(|recorder| recorder.close(&reports));
        (reports, FinishedRun { status, running, recorder, failure })
    }
}

/// The wall-clock time of offset zero, according to the wall clock's present setting.
fn wall_clock_at_zero(capture: &Capture) -> i64 {
    loop {
        let (before, wall, after) = (capture.now(), jiff::Timestamp::now(), capture.now());
        // Preemption between the readings would look like a step of the clock.
        if after - before < SMALLEST_CLOCK_STEP / 10 {
            return wall.as_nanosecond() as i64 - after as i64;
        }
    }
}

/// Refuses a filter that needs a missing feature. It would select nothing, and look like a quiet
/// machine.
fn check_filter(filter: &Filter, for_command: bool, missing: &Missing) -> Result<()> {
    let by_pid = !filter.pids.is_empty();
    let blocks = Vec::from_iter(filter.devices.iter().map(|name| devices::Block::new(name)));
    let is_partition =
        |block: &devices::Block| block.disk_and_partition().is_some_and(|(_, number)| number > 0);
    let is_stacked = |block: &devices::Block| {
        block.disk_and_partition().is_some_and(|(disk, _)| disk.is_bio_based())
    };
    for (used, what, feature) in [
        (by_pid, "--pid", Feature::Processes),
        (by_pid, "--pid", Feature::NamespaceIds),
        (for_command, "watching a command", Feature::Processes),
        (for_command, "watching a command", Feature::NamespaceIds),
        (by_pid && filter.children, "--children", Feature::Ancestry),
        (!filter.cgroups.is_empty(), "--cgroup", Feature::Cgroups),
        (blocks.iter().any(is_partition), "--device with a partition", Feature::Partitions),
        (blocks.iter().any(is_stacked), "that --device", Feature::StackedDevices),
    ] {
        if let Some(absence) = missing.get(feature).filter(|_| used) {
            bail!(
                "{what} needs {feature}, which is missing ({}); select by --comm or by whole \
                 physical disks, or upgrade iowatch",
                absence.reason,
            );
        }
    }
    Ok(())
}

fn report_losses(lost: &mut PerLoss, at: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
    for (loss, &count) in std::mem::take(lost).iter().filter(|&(_, &count)| count > 0) {
        emit(at, &Event::Lost { loss, count });
    }
}

fn no_process(pid: u32) -> anyhow::Error {
    let status = procfs::process::Process::new(pid as i32).and_then(|process| process.status());
    match status {
        Ok(status) if status.tgid as u32 != pid => {
            anyhow!("{pid} is a thread of process {0}; use --pid {0}", status.tgid)
        }
        Ok(status) if !status.state.starts_with('Z') => {
            anyhow!(
                "this kernel does not show process {pid} to BPF programs, so it cannot be watched"
            )
        }
        _ => anyhow!(
            "there is no process {pid}; find its id with pgrep, or select it by name with --comm"
        ),
    }
}
