//! `iowatch report`: a recording, or a part of it, in any format.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;

use super::args::{self, Selection, SummaryOptions};
use super::output_files::{self, FileFormat};
use super::replay::{Played, Replay};
use super::time_range::RangeArgs;
use super::{UsageError, formats, say};
use crate::analysis::Extra;
use crate::model::{Event, Nanos};
use crate::output::Output;
use crate::output::folded::Folded;
use crate::output::html::Html;
use crate::output::perfetto::Perfetto;

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or the folder of a history or a flight recorder
    #[arg(value_hint = ValueHint::AnyPath)]
    recording: PathBuf,

    /// The format [default: from the extension of --output, or else text]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    format: Option<FileFormat>,

    #[command(flatten)]
    summary: SummaryOptions,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,

    /// Let --output overwrite a recording
    #[arg(long, help_heading = "Output")]
    force: bool,

    /// Print nothing but the report, warnings and errors
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,

    #[command(flatten)]
    part: RangeArgs,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = output_files::unless_stdout(args.output.as_deref());
    let format = args.format.or(path.and_then(FileFormat::of)).unwrap_or(FileFormat::Text);
    let to_terminal = path.is_none() && io::stdout().is_terminal();
    ensure!(
        !(to_terminal && matches!(format, FileFormat::Perfetto | FileFormat::Html)),
        UsageError("that format is not for a terminal; name a file with -o".into())
    );
    if let Some(path) = path {
        ensure!(
            !(path.exists() && output_files::are_same(path, &args.recording)),
            UsageError("-o names the recording itself; give the report another name".into())
        );
        output_files::protect_recording("-o", path, args.force)?;
    }

    let mut replay = Replay::open(&args.recording, &args.selection, args.part)?;
    replay
        .warnings
        .drain(..)
        .chain(path.and_then(output_files::warning_for_iow_ending))
        .for_each(say);
    // No bar if the report goes to the terminal: it would garble the lines, which show progress
    // anyway.
    let progress = !args.quiet && !to_terminal;
    let out = || formats::destination(path).map(|(out, _)| out);
    let open = |format| formats::open(format, args.summary.tables, path);
    let warnings = match format {
        FileFormat::Text => write(replay, progress, open(args::StreamFormat::Text)?),
        FileFormat::Json => write(replay, progress, open(args::StreamFormat::Json)?),
        FileFormat::Csv => write(replay, progress, open(args::StreamFormat::Csv)?),
        FileFormat::Prometheus => write(replay, progress, open(args::StreamFormat::Prometheus)?),
        FileFormat::Perfetto => write(replay, progress, Box::new(Perfetto::new(out()?))),
        FileFormat::Folded => write(replay, progress, Box::new(Folded::new(out()?))),
        FileFormat::Html => {
            let step =
                Html::step(replay.end - replay.run.from).next_multiple_of(replay.min_interval);
            let page = Html::new(Arc::new(replay.run.clone()), step, replay.end, out()?);
            (replay.run.interval, replay.extra) = (step, Some(Extra::Items));
            play(replay, progress, Box::new(page), Html::event)
        }
    };
    warnings?.into_iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}

fn write(replay: Replay, progress: bool, output: Box<dyn Output>) -> Result<Vec<String>> {
    play(replay, progress, output, |_, _, _| {})
}

/// `see` is for an output that takes events as well as reports.
fn play<O: Output + ?Sized>(
    replay: Replay,
    progress: bool,
    mut output: Box<O>,
    see: impl Fn(&mut O, Nanos, &Event),
) -> Result<Vec<String>> {
    const CANNOT_WRITE: &str = "cannot write the report";
    let warnings = replay.play(progress, |played| {
        match played {
            Played::Event(at, event) => see(&mut output, at, event),
            Played::Report(report) => output.write(&report).context(CANNOT_WRITE)?,
        }
        Ok(())
    })?;
    output.flush().context(CANNOT_WRITE)?;
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use clap::ValueEnum;
    use proptest::prelude::*;

    use super::*;
    use crate::app::time_argument::TimeArgument;
    use crate::model::{Features, Run};
    use crate::recording::{arbitrary, synthetic};

    proptest! {
        #![proptest_config(crate::model::seeded(6))]

        #[test]
        fn any_recording_can_be_written_in_every_format(
            events in arbitrary::stream(),
            from in 0..3_usize,
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (recording, output) = (folder.path().join("in"), folder.path().join("out"));
            let features = Features { sched: true, calls: true, stacks: true, counters: true, why: true, ..Features::default() };
            let file = fs::File::create(&recording).unwrap();
            synthetic::record(file, &Run { features, slow: 0, ..synthetic::run() }, |emit| {
                events.iter().for_each(|(at, event)| emit(*at, event));
            })
            .unwrap();
            let from = Some(events.last().unwrap().0 / 3 * from as u64).filter(|&from| from > 0);
            for &format in FileFormat::value_variants() {
                let outcome = run(Args {
                    recording: recording.clone(),
                    format: Some(format),
                    output: Some(output.clone()),
                    summary: SummaryOptions::default(),
                    force: false,
                    quiet: true,
                    part: RangeArgs { from: from.map(TimeArgument::Offset), ..RangeArgs::default() },
                    selection: Selection::default(),
                });
                prop_assert!(outcome.is_ok(), "{format:?}: {outcome:?}");
            }
        }
    }
}
