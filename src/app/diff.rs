//! `iowatch diff`: how one recording, or a part of it, differs from another.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, ValueHint};

use super::args::Selection;
use super::replay::{Played, Replay};
use super::time_argument::TimeArgument;
use super::time_range::RangeArgs;
use super::{UsageError, formats, output_files, say};
use crate::analysis::Extra;
use crate::analysis::diff::{self, Summary};
use crate::model::diff::Timeline;
use crate::model::{MILLISECOND, Nanos, Report, Run, SECOND, Snapshot};
use crate::output;

/// The fewest and most steps in the page's chart of the longer run. Within that range, each step
/// gets enough requests for a steady line.
const STEPS: (u64, u64) = (12, 80);
const REQUESTS_A_STEP: u64 = 20;

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
    Html,
}

#[derive(clap::Args)]
pub struct Args {
    /// A recording or a history folder, with an optional time range: night.iow@5s..7s,
    /// /var/lib/iowatch@03:00..04:00
    #[arg(value_hint = ValueHint::AnyPath)]
    before: PathBuf,

    /// The recording, folder or range to compare with BEFORE
    #[arg(value_hint = ValueHint::AnyPath)]
    after: PathBuf,

    /// The format [default: from the extension of --output, or else text]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,

    /// Let --output overwrite a recording
    #[arg(long, help_heading = "Output")]
    force: bool,

    /// Print nothing but the comparison, warnings and errors
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,

    #[command(flatten)]
    selection: Selection,

    /// Ignore the filters that the recordings were made with, and compare the whole machine
    #[arg(long, help_heading = "What to count")]
    all: bool,
}

/// Splits `FILE@FROM..TO` into a file and a range, unless a file has that whole name.
fn split(given: &Path, all: bool) -> Result<(&Path, RangeArgs)> {
    let whole = RangeArgs { all, ..RangeArgs::default() };
    let Some((file, range)) = given.to_str().and_then(|it| it.rsplit_once('@')) else {
        return Ok((given, whole));
    };
    if given.exists() || !(range.contains("..") || Path::new(file).exists()) {
        return Ok((given, whole));
    }
    let bad =
        |why: &str| UsageError(format!("cannot read the range in {}: {why}", given.display()));
    let (from, to) =
        range.split_once("..").ok_or_else(|| bad("write FROM..TO, such as 5s..7s or 5s.."))?;
    let moment = |text: &str| {
        let given = Some(text).filter(|it| !it.trim().is_empty());
        given.map(TimeArgument::parse).transpose().map_err(|why| bad(&why))
    };
    Ok((Path::new(file), RangeArgs { from: moment(from)?, to: moment(to)?, all }))
}

fn open(given: &Path, (file, part): (&Path, RangeArgs), selection: &Selection) -> Result<Replay> {
    let opened =
        Replay::open(file, selection, part).map_err(|error| match error.is::<UsageError>() {
            // The message names `--from` and `--to`, which only `report` has.
            true => {
                let why =
                    error.to_string().replace("--to", "its end").replace("--from", "its start");
                UsageError(format!("{}: {why}", given.display())).into()
            }
            false => error,
        });
    let mut replay = opened?;
    replay.warnings.drain(..).for_each(say);
    Ok(replay)
}

fn summarise(mut replay: Replay, progress: bool) -> Result<(Run, Arc<Snapshot>)> {
    // No interval is shown, so one long interval is enough.
    replay.run.interval = replay.end.max(SECOND);
    let (run, mut summary) = (replay.run.clone(), Arc::default());
    let warnings = replay.play(progress, |played| {
        if let Played::Report(Report::Summary(figures)) = played {
            summary = figures;
        }
        Ok(())
    })?;
    warnings.into_iter().for_each(say);
    Ok((run, summary))
}

/// The series for the page's charts. It takes a second replay, so that the charts' intervals cannot
/// change the verdict.
fn timeline(mut replay: Replay, step: Nanos, progress: bool) -> Result<Timeline> {
    let (from, mut timeline) = (replay.run.from, Timeline::new());
    replay.run.interval = step.next_multiple_of(replay.min_interval);
    replay.extra = Some(Extra::Items);
    replay.play(progress, |played| {
        if let Played::Report(Report::Interval(interval)) = played {
            diff::add_interval(&mut timeline, &interval, from);
        }
        Ok(())
    })?;
    Ok(timeline)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = output_files::unless_stdout(args.output.as_deref());
    let by_ending = match path.and_then(output_files::FileFormat::of) {
        Some(output_files::FileFormat::Json) => Format::Json,
        Some(output_files::FileFormat::Html) => Format::Html,
        _ => Format::Text,
    };
    let format = args.format.unwrap_or(by_ending);
    ensure!(
        !(format == Format::Html && path.is_none() && io::stdout().is_terminal()),
        UsageError("that format is not for a terminal; name a file with -o".into())
    );
    let parts = [split(&args.before, args.all)?, split(&args.after, args.all)?];
    let [before, after] = parts;
    if let Some(path) = path {
        ensure!(
            !(path.exists()
                && [before.0, after.0].iter().any(|it| output_files::are_same(path, it))),
            UsageError("-o names one of the recordings; give the comparison another name".into())
        );
        output_files::protect_recording("-o", path, args.force)?;
        output_files::warning_for_iow_ending(path).into_iter().for_each(say);
    }

    let (before, after) =
        (open(&args.before, before, &args.selection)?, open(&args.after, after, &args.selection)?);
    let (before, after) = (summarise(before, !args.quiet)?, summarise(after, !args.quiet)?);
    for (given, (_, summary)) in [(&args.before, &before), (&args.after, &after)] {
        ensure!(
            summary.unwatched.is_empty() || summary.unwatched_ns() < summary.duration_ns,
            "nothing was watching during {}, so there is nothing to compare",
            given.display()
        );
    }
    let names = [&args.before, &args.after].map(|it| it.to_string_lossy());
    let diff = diff::compare(
        &Summary { name: &names[0], run: &before.0, figures: &before.1 },
        &Summary { name: &names[1], run: &after.0, figures: &after.1 },
    );

    let requests = before.1.total.traffic.requests.min(after.1.total.traffic.requests);
    let steps = (requests / REQUESTS_A_STEP).clamp(STEPS.0, STEPS.1);
    let step = before.1.duration_ns.max(after.1.duration_ns).div_ceil(steps).max(MILLISECOND);
    let mut timelines = [Timeline::new(), Timeline::new()];
    for (drawn, (file, part)) in timelines.iter_mut().zip(parts).filter(|_| format == Format::Html)
    {
        *drawn = timeline(Replay::open(file, &args.selection, part)?, step, !args.quiet)?;
    }

    let (mut out, colour) = formats::destination(path)?;
    let written = match format {
        Format::Text => output::diff::text(&mut out, &diff, colour),
        Format::Json => output::diff::json(&mut out, &diff),
        Format::Html => output::diff::html::write(&mut out, &diff, &timelines),
    };
    written
        .and_then(|()| out.flush())
        .with_context(|| format!("cannot write {}", formats::name(path)))?;
    Ok(ExitCode::SUCCESS)
}
