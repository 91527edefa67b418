//! `iowatch top`: the full-screen view, of the live machine or of a recording.
//!
//! This thread supplies the reports; the screen has its own.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;

use super::args::{LiveArgs, Probes, Selection, StreamFormat, SummaryOptions, positive_duration};
use super::history;
use super::live::Live;
use super::replay::{Played, Replay};
use super::signals::{catch_signals, interrupted};
use super::time_range::RangeArgs;
use super::{UsageError, formats, say};
use crate::analysis::Extra;
use crate::model::{Nanos, Report};
use crate::tui::{Screen, View};

const CANNOT_DRAW: &str = "cannot use the terminal";
/// How often a recording's reader looks whether the user needs more of it.
const NAP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// Show this recording, or this folder of a history or a flight recorder, instead of the live machine
    #[arg(value_hint = ValueHint::AnyPath)]
    recording: Option<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    /// Stop after this long [default: until you quit]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    duration: Option<Nanos>,

    #[command(flatten)]
    probes: Probes,

    #[command(flatten)]
    history: history::HistoryOptions,

    #[command(flatten)]
    part: RangeArgs,

    #[command(flatten)]
    summary: SummaryOptions,
}

pub fn run(
    Args { recording, selection, duration, probes, history, part, summary }: Args,
) -> Result<ExitCode> {
    let for_live = duration.is_some() || probes != Probes::default();
    let for_recording = part.from.is_some() || part.to.is_some() || part.all;
    ensure!(
        !(for_live && recording.is_some()),
        UsageError(
            "--duration, --sched, --calls, --stacks, --why, --exact, --counters and --light are for a live run; \
               a recording shows what it was made with"
                .into()
        )
    );
    ensure!(
        !(history.history.is_some() && recording.is_some()),
        UsageError(
            "--history keeps a history of a live run; to show one, name its folder alone".into()
        )
    );
    ensure!(
        !(for_recording && recording.is_none()),
        UsageError("--from, --to and --all need a recording".into())
    );
    ensure!(
        io::stdout().is_terminal(),
        UsageError(
            "top needs a terminal; for a pipe or a file, use iowatch or iowatch report".into()
        )
    );
    catch_signals();
    match recording {
        Some(path) => replay(&path, &selection, part)?,
        None => {
            watch(&LiveArgs { selection, duration, probes, history, command: Vec::new() }, summary)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The screen vanishes at the end, so the summary is printed to keep something of the run.
fn watch(args: &LiveArgs, summary: SummaryOptions) -> Result<()> {
    let mut live = Live::attach(args, false)?.without_incident_log().begin(None)?;
    live.add(Extra::Findings);
    let run = live.run().clone();
    let screen = Screen::open(View::new(run.clone(), None)).context(CANNOT_DRAW)?;
    while !(live.is_done() || screen.is_closed()) {
        let reports = live.step(&mut |_, _| {});
        let mut view = screen.view();
        reports.into_iter().for_each(|report| view.report(report));
    }
    screen.close().context(CANNOT_DRAW)?;
    let (mut reports, finished) = live.finish(&mut |_, _| {});
    let mut text = formats::open(StreamFormat::Text, summary.tables, None)?;
    [Report::Start(run)].into_iter().chain(reports.pop()).try_for_each(|last| text.write(&last))?;
    text.flush()?;
    finished.wait().map(drop)
}

/// Why reading stops: to start again from an offset, or for good.
#[derive(Debug)]
struct Stop(Option<Nanos>);

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("reading was stopped")
    }
}

impl std::error::Error for Stop {}

fn replay(path: &Path, selection: &Selection, part: RangeArgs) -> Result<()> {
    let mut replay = Replay::open(path, selection, part)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let view = View::new(Arc::new(replay.run.clone()), Some(name));
    let screen = Screen::open(view).context(CANNOT_DRAW)?;
    replay.warnings.iter().take(1).for_each(|first| screen.view().warn(first.clone()));
    let mut warnings = BTreeSet::from_iter(replay.warnings.drain(..));
    let bookmark = replay.bookmark(selection, part);
    loop {
        replay.extra = Some(Extra::Findings);
        let played = replay.play(false, |played| {
            if let Played::Report(report) = played {
                wait(&screen, View::has_room)?;
                screen.view().report(report);
            }
            Ok(())
        });
        let stop = match played {
            Ok(found) => {
                if let Some(first) = found.first() {
                    screen.view().warn(first.clone());
                }
                warnings.extend(found);
                wait(&screen, |_| false).err()
            }
            Err(error) => Some(error.downcast::<Stop>()?),
        };
        let Some(Stop(Some(from))) = stop else { break };
        replay = bookmark.reopen(from)?;
    }
    screen.close().context(CANNOT_DRAW)?;
    warnings.into_iter().for_each(say);
    Ok(())
}

fn wait(screen: &Screen, ready: impl Fn(&View) -> bool) -> Result<(), Stop> {
    while !(interrupted() || screen.is_closed()) {
        let mut view = screen.view();
        if let Some(from) = view.take_rewind() {
            return Err(Stop(Some(from)));
        }
        if ready(&view) {
            return Ok(());
        }
        drop(view);
        std::thread::sleep(NAP);
    }
    Err(Stop(None))
}
