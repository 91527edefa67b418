//! `iowatch record`: a live run whose events also go to a file, or to the flight recorder.
//!
//! The collector thread only encodes and compresses. Other threads write to disk.

mod flight;
mod flight_files;
mod reserved_file;

use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Result, anyhow, ensure};

use super::args::{LiveArgs, StreamFormat, SummaryOptions, size};
use super::live::{FinishedRun, Live};
use super::output_queue::OutputQueues;
use super::{UsageError, command, export, formats, output_files, say, watch};
use crate::model::{Event, Loss, Nanos, Report, units};
use crate::output::Output;
use crate::recording::{BackgroundWriter, Batcher};
use flight::FlightRecorder;
use flight_files::FlightFiles;
use reserved_file::ReservedFile;

#[derive(clap::Args)]
#[group(id = "record")]
#[command(mut_arg("light", |refused| refused.hide(true)))]
pub struct Args {
    /// The recording's file. With --keep: a folder, or a file name to which each file's time is
    /// added
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: PathBuf,

    /// Overwrite FILE if it exists, and let --textfile overwrite a recording
    #[arg(long, help_heading = "Output")]
    force: bool,

    /// Also print slow events and intervals, in this format [default: only the summary, as text]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    format: Option<StreamFormat>,

    #[command(flatten)]
    summary: SummaryOptions,

    /// Print nothing but warnings and errors
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,

    /// Buffer at most this much in memory, while the disk is stalled or for --keep
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "64MiB", help_heading = "Output")]
    max_memory: u64,

    #[command(flatten)]
    flight: flight::Args,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    export: export::Args,
}

/// The recording of a whole run.
struct FullRecorder {
    batcher: Batcher,
    writer: BackgroundWriter,
    /// Dropped events: those that analysis has not counted as lost yet, and all of them.
    unreported_drops: u64,
    dropped: u64,
    error: Option<io::Error>,
}

impl FullRecorder {
    fn event(&mut self, at: Nanos, event: &Event) {
        // A reader derives these losses from the missing batches, and would count them twice.
        let own_loss = matches!(event, Event::Lost { loss: Loss::Recording, .. });
        if !own_loss && self.batcher.push(at, event) {
            self.finish_batch();
        }
    }

    fn finish_batch(&mut self) {
        match self.batcher.finish_batch() {
            // After a write error, send nothing: the dropped batches would be reported as a stalled
            // disk.
            Ok(Some(batch)) if self.writer.failure().is_none() => {
                let dropped = self.writer.send(batch);
                self.unreported_drops += dropped;
                self.dropped += dropped;
            }
            Ok(_) => {}
            Err(error) => self.error = Some(error),
        }
    }

    /// Returns how long the run was.
    fn finish(mut self, path: &Path) -> Result<Nanos> {
        self.finish_batch();
        let shown = path.display();
        if self.dropped > 0 {
            say(format_args!(
                "warning: {shown} lacks {} events, because its disk stalled; record to another \
                 disk, or raise --max-memory",
                self.dropped
            ));
        }
        let written =
            self.writer.finish(|| say(format_args!("waiting for the disk to take {shown}")));
        // Turned into text, or `main` would take a closed pipe for the harmless end of standard
        // output.
        written.and(self.error.map_or(Ok(()), Err)).map_err(|error| {
            anyhow!("cannot write {shown}: {error}; what was written before can still be read")
        })?;
        Ok(self.batcher.now())
    }
}

enum Recorder {
    Full(Box<FullRecorder>),
    Flight(Box<FlightRecorder>),
}

impl Recorder {
    fn event(&mut self, at: Nanos, event: &Event) {
        match self {
            Self::Full(full) => full.event(at, event),
            Self::Flight(flight) => flight.clipper.event(at, event),
        }
    }

    fn watch(&mut self, reports: &[Report]) {
        if let Self::Flight(flight) = self {
            flight.watch(reports);
        }
    }

    fn failure(&self) -> Option<String> {
        match self {
            Self::Full(full) => full
                .error
                .as_ref()
                .map(ToString::to_string)
                .or(full.writer.failure().map(Into::into)),
            Self::Flight(flight) => flight.clipper.error.as_ref().map(ToString::to_string),
        }
    }

    /// Records `live` to its end, and returns the result of [`Live::finish`]. With `goes_on`, the
    /// run continues if writing to `path` fails.
    fn follow(
        &mut self,
        mut live: Live,
        queues: &OutputQueues,
        path: &Path,
        goes_on: bool,
    ) -> (Vec<Report>, FinishedRun) {
        let mut has_warned = false;
        while !live.is_done() {
            match self.failure().filter(|_| !has_warned) {
                Some(_) if !goes_on => break,
                Some(why) => {
                    let shown = path.display();
                    say(format_args!("cannot write {shown}: {why}; the run goes on without it"));
                    has_warned = true;
                }
                None => {}
            }
            live.allow_idle_sleep(
                matches!(self, Self::Flight(flight) if flight.has_no_open_file()),
            );
            let reports = live.step(&mut |at, event| self.event(at, event));
            self.watch(&reports);
            live.lose(Loss::Output, queues.send(reports));
            if let Self::Full(full) = self {
                live.lose(Loss::Recording, std::mem::take(&mut full.unreported_drops));
            }
        }
        // Analysis could not count a loss after this point, so nothing more may be dropped.
        if let Self::Full(full) = self {
            full.writer.lift_limit();
        }
        let (reports, finished) = live.finish(&mut |at, event| self.event(at, event));
        self.watch(&reports);
        (reports, finished)
    }

    /// Returns the length of the recording, or `None` for the flight recorder.
    fn finish(self, path: &Path) -> Result<Option<Nanos>> {
        match self {
            Self::Full(full) => full.finish(path).map(Some),
            Self::Flight(flight) => flight.finish().map(|()| None),
        }
    }
}

/// Passes on only the summary, and the `Start` report that the summary needs.
struct SummaryOnly(Box<dyn Output>);

impl Output for SummaryOnly {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::Start(_) | Report::Summary(_) => self.0.write(report),
            _ => Ok(()),
        }
    }

    fn takes_markers(&self) -> bool {
        false
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Where the events will go, once the run has started.
enum RecordingTarget {
    File(ReservedFile),
    Flight(FlightFiles),
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let Args { output: path, force, format, quiet, max_memory, .. } = args;
    ensure!(&path != "-", UsageError("a recording needs a file or a named pipe, not -".into()));
    ensure!(
        !args
            .export
            .textfile
            .as_ref()
            .is_some_and(|textfile| output_files::are_same(textfile, &path)),
        UsageError("--textfile names the recording itself; give the metrics another name".into())
    );
    ensure!(
        !args.live.probes.light,
        UsageError("a recording holds every request, and --light keeps only their sums; leave out --light, or keep its figures with `iowatch --light --format json -o FILE`".into())
    );
    args.export.protect_recording(force)?;
    let target = if args.flight.keep.is_some() {
        flight::catch_signal();
        RecordingTarget::Flight(FlightFiles::new(&path)?)
    } else {
        RecordingTarget::File(ReservedFile::new(&path, force)?)
    };
    args.live.probes.exact |= args.flight.keep.is_none();
    let attached = Live::attach(&args.live, !args.live.command.is_empty())?;
    let mut outputs = export::open(&args.export)?;
    if !quiet {
        let output = formats::open(format.unwrap_or_default(), args.summary.tables, None)?;
        let output = if format.is_some() { output } else { Box::new(SummaryOnly(output)) };
        outputs.push((formats::name(None), output));
    }
    output_files::check_name_of_recording(&path);
    let argv = &args.live.command;
    let mut live = attached.begin((!argv.is_empty()).then(|| command::prepare(argv)))?;
    let run = live.run().clone();
    let recorder = match target {
        RecordingTarget::File(claim) => claim.take().and_then(|file| {
            let (batcher, writer) =
                (Batcher::new(&run), BackgroundWriter::start(file, run.clone(), max_memory)?);
            Ok(Recorder::Full(
                FullRecorder { batcher, writer, unreported_drops: 0, dropped: 0, error: None }
                    .into(),
            ))
        }),
        RecordingTarget::Flight(series) => {
            FlightRecorder::new(run.clone(), series, args.flight, max_memory, quiet)
                .map(|flight| Recorder::Flight(flight.into()))
        }
    };
    let mut recorder = match recorder {
        Ok(recorder) => recorder,
        Err(error) => {
            live.fail(error);
            return live.finish(&mut |_, _| {}).1.exit_code(Ok(()));
        }
    };
    let queues = OutputQueues::new(outputs, true);
    if !quiet {
        say(watch::ready_line(&run));
    }

    let goes_on =
        !argv.is_empty() || !args.export.is_empty() || args.live.history.history.is_some();
    let (last_reports, finished) = recorder.follow(live, &queues, &path, goes_on);
    // In parallel, so that a stalled disk cannot delay the summary, and a pager cannot delay the
    // file.
    let (recorded, printed) = thread::scope(|scope| {
        let printer = scope.spawn(|| queues.finish_with(&last_reports));
        (recorder.finish(&path), printer.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    if let Ok(&Some(span)) = recorded.as_ref()
        && !quiet
    {
        let (span, path) = (units::duration(span), units::shell_word(&path.to_string_lossy()));
        say(format_args!("recorded {span}; to see it: iowatch report {path} -o report.html"));
    }
    finished.exit_code(recorded.and(printed))
}
