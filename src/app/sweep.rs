//! `iowatch sweep`: runs a command at several thread counts, and says which is best and why.
//!
//! However a sweep ends, the runs that finished are reported.

mod args;
mod descendants;
mod output;
mod step;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

pub use self::args::Args;
use self::output::SweepOutput;
use super::{UsageError, say, signals};
use crate::analysis::sweep::{Counts, judge, next_count};
use crate::model::Run;
use crate::model::sweep::{Sweep, Trial, threads};
use crate::output::sweep::progress;

pub fn run(args: Args) -> Result<ExitCode> {
    let counts = args.counts().map_err(|reason| UsageError(format!("--threads: {reason}")))?;
    let mut report = SweepOutput::open(&args)?;
    if !args.command.iter().any(|word| step::has_placeholder(word)) {
        say("warning: COMMAND has no {}, so it learns the count only from IOWATCH_THREADS");
    }
    signals::catch_signals();

    let (mut trials, mut run) = (Vec::new(), None);
    let outcome = sweep(&args, &counts, &mut report, &mut trials, &mut run);
    let mut written = Ok(());
    if let Some((run, verdict)) = run.zip(judge(&trials, args.goal())) {
        let command = args.command.iter().map(|word| word.to_string_lossy().into()).collect();
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        written = report.finish(&Sweep { command, run, verdict, error });
    }
    outcome.and(written).map(|()| ExitCode::SUCCESS)
}

fn sweep(
    args: &Args,
    counts: &Counts,
    report: &mut SweepOutput,
    trials: &mut Vec<Trial>,
    first_run: &mut Option<Arc<Run>>,
) -> Result<()> {
    while let Some(count) = next_count(counts, args.repeat, trials, args.goal()) {
        let round = trials.iter().filter(|trial| trial.threads == count).count() as u32 + 1;
        let place = match counts {
            Counts::Auto => format!("[{}]", trials.len() + 1),
            Counts::List(list) => {
                format!("[{}/{}]", trials.len() + 1, list.len() * args.repeat as usize)
            }
        };
        let spinner = spinner(args, format!("{place} {}", threads(count)));
        let result = step::prepare(args, count).and_then(|()| step::run(args, count, round));
        spinner.finish_and_clear();
        let (run, trial) = result.with_context(|| format!("with {}", threads(count)))?;
        if !args.quiet {
            say(format_args!("{place} {}", progress(&trial)));
        }
        first_run.get_or_insert(run);
        report.step(&trial)?;
        trials.push(trial);
    }
    Ok(())
}

/// The spinner draws only on a terminal.
fn spinner(args: &Args, message: String) -> ProgressBar {
    if args.quiet || args.show_output {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("iowatch: {msg}: {elapsed} {spinner}");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    spinner.set_message(message);
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}
