//! `iowatch` with no subcommand: watch live, and end with a summary.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{DEFAULT_INTERVAL, Destination, Format, LiveArgs};
use super::live::Live;
use super::outlet::Outlets;
use super::{command, export, files, formats, say};
use crate::model::{Loss, Run, units};

#[derive(clap::Args)]
#[group(id = "watch")]
pub struct Args {
    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    destination: Destination,

    #[command(flatten)]
    export: export::Args,
}

pub fn run(Args { mut live, destination, export }: Args) -> Result<ExitCode> {
    let Destination { format, output, force, quiet } = destination;
    let file = files::named(output.as_deref());
    file.iter().try_for_each(|path| files::spare_recording("-o", path, force))?;
    export.spare_recording(force)?;
    let misnamed = file.and_then(|path| misnamed(path, format));
    let format = format.unwrap_or_default();
    if format == Format::Prometheus && live.command.is_empty() {
        live.duration = live.duration.or(live.selection.interval).or(Some(DEFAULT_INTERVAL));
    }
    // Whatever can be checked is checked before a file is emptied or a command is started.
    let attached = Live::attach(&live, !live.command.is_empty())?;
    let mut outputs = export::open(&export)?;
    if output.is_some() || !quiet || format == Format::Prometheus {
        outputs.push((formats::name(file), formats::open(format, file)?));
    }
    let command = (!live.command.is_empty()).then(|| command::prepare(&live.command));
    let (has_command, keeps_history) = (command.is_some(), live.history.history.is_some());
    misnamed.iter().for_each(say);
    let mut live = attached.begin(command)?;
    let outlets = Outlets::new(outputs, has_command || !export.is_empty() || keeps_history);
    live.allow_dozing(true);
    if !quiet {
        say(ready_line(live.run()));
    }
    while !live.is_done() && !outlets.is_closed() {
        let dropped = outlets.send(live.step(&mut |_, _| {}));
        live.lose(Loss::Output, dropped);
    }
    let (reports, aftermath) = live.finish(&mut |_, _| {});
    // What the command printed may have buried it.
    misnamed.iter().filter(|_| has_command).for_each(say);
    aftermath.exit_code(outlets.finish_with(&reports))
}

/// The warning for a file whose ending promises what it will not hold. Scripts rely on its being
/// text all the same.
fn misnamed(path: &Path, format: Option<Format>) -> Option<String> {
    let Some(promised) = files::Format::of(path).filter(|_| format.is_none()) else {
        return files::not_a_recording(path);
    };
    let (shown, name) = (path.display(), promised.name());
    let remedy = match promised {
        files::Format::Json | files::Format::Csv => format!("add --format {name}"),
        files::Format::Prometheus => "add --format prometheus, or use --textfile".into(),
        _ => "use `iowatch record`, and then `iowatch report`".into(),
    };
    Some(format!(
        "warning: {shown} is written as text, not as {name}, since a live run does not go by the \
         ending; for {name}, {remedy}"
    ))
}

pub fn ready_line(run: &Run) -> String {
    let filter = &run.filter;
    let devices =
        if filter.devices.is_empty() { "all devices".into() } else { filter.devices.join(", ") };
    let pids: Vec<_> = filter.pids.iter().map(u32::to_string).collect();
    let whose =
        if pids.is_empty() { String::new() } else { format!("pid {} on ", pids.join(", ")) };
    format!("watching {whose}{devices}; slow is {}; Ctrl-C ends", units::duration(run.slow))
}
