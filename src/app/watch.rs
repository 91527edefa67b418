//! `iowatch` with no subcommand: watch live, and end with a summary.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::args::{DEFAULT_INTERVAL, Destination, LiveArgs, StreamFormat};
use super::live::Live;
use super::output_queue::OutputQueues;
use super::{command, export, formats, output_files, say};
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
    let Destination { format, summary, output, force, quiet } = destination;
    let file = output_files::unless_stdout(output.as_deref());
    file.iter().try_for_each(|path| output_files::protect_recording("-o", path, force))?;
    export.protect_recording(force)?;
    let misnamed = file.and_then(|path| misnamed(path, format));
    let format = format.unwrap_or_default();
    if format == StreamFormat::Prometheus && live.command.is_empty() {
        live.duration = live.duration.or(live.selection.interval).or(Some(DEFAULT_INTERVAL));
    }
    // Whatever can be checked is checked before a file is emptied or a command is started.
    let attached = Live::attach(&live, !live.command.is_empty())?;
    let mut outputs = export::open(&export)?;
    if output.is_some() || !quiet || format == StreamFormat::Prometheus {
        outputs.push((formats::name(file), formats::open(format, summary.tables, file)?));
    }
    let command = (!live.command.is_empty()).then(|| command::prepare(&live.command));
    let (has_command, keeps_history) = (command.is_some(), live.history.history.is_some());
    misnamed.iter().for_each(say);
    let mut live = attached.begin(command)?;
    let queues = OutputQueues::new(outputs, has_command || !export.is_empty() || keeps_history);
    live.allow_idle_sleep(true);
    if !quiet {
        say(ready_line(live.run()));
    }
    while !live.is_done() && !queues.is_closed() {
        let dropped = queues.send(live.step(&mut |_, _| {}));
        live.lose(Loss::Output, dropped);
    }
    let (reports, finished) = live.finish(&mut |_, _| {});
    // Repeat the warning, since the command's output may have buried it.
    misnamed.iter().filter(|_| has_command).for_each(say);
    finished.exit_code(queues.finish_with(&reports))
}

/// The warning for a file whose extension names another format. The output stays text, since
/// scripts rely on that.
fn misnamed(path: &Path, format: Option<StreamFormat>) -> Option<String> {
    let Some(promised) = output_files::FileFormat::of(path).filter(|_| format.is_none()) else {
        return output_files::warning_for_iow_ending(path);
    };
    let (shown, name) = (path.display(), promised.name());
    let remedy = match promised {
        output_files::FileFormat::Json | output_files::FileFormat::Csv => {
            format!("add --format {name}")
        }
        output_files::FileFormat::Prometheus => "add --format prometheus, or use --textfile".into(),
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
