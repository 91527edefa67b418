//! The command line: parses it, runs one command, and turns the outcome into an exit status.

mod args;
#[cfg(feature = "bench")]
mod bench;
mod command;
mod containers;
mod demo;
mod diff;
mod doctor;
mod environment;
mod export;
mod folder;
mod formats;
mod history;
mod light_checks;
mod live;
mod man_pages;
mod output_files;
mod output_queue;
mod record;
mod replay;
mod report;
mod settings_poller;
mod signals;
mod stacked_device_poller;
mod sweep;
#[cfg(feature = "bench")]
mod synthesize;
mod time_argument;
mod time_range;
mod title_poller;
mod top;
mod watch;
mod writer_thread;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use environment::Variables;

const EXAMPLES: &str = "\
Examples:
  iowatch --slow 30ms            report every request that takes 30 ms or more
  iowatch --pid 1234 --calls     explain the slow calls of one process
  iowatch --why                  add each slow system call, and each thread's CPU time
  iowatch --light --listen 9477  export latency at the least cost
  iowatch history --from today   list the incidents that the service has stored
  iowatch -- cp -r src dst       watch a command from start to end

Every option can also be set in the environment: --slow is IOWATCH_SLOW.";

/// Is it the disk, who is waiting, and whose fault is it?
///
/// Watches block requests and sleeping threads on the whole machine, and ends with a summary.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, max_term_width = 100, after_help = EXAMPLES)]
#[command(subcommand_value_name = "SUBCOMMAND", subcommand_help_heading = "Subcommands")]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Command>,

    #[command(flatten)]
    watch: watch::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Show the live machine, a recording or a history in a full-screen view
    Top(top::Args),
    /// List the incidents stored by the service, or by any run with --history
    History(history::list::Args),
    /// Check which features work on this machine, and say how to get the rest
    Doctor(doctor::Args),
    /// Stage a small incident on a disk in memory, and show the verdict on it
    Demo,
    /// Record every event to a file, or with --keep only the time around each stall
    Record(record::Args),
    /// Turn a recording or a history into text, HTML or another format; needs no privileges
    Report(report::Args),
    /// Compare two recordings, or two parts of one: same, slower or faster, and why
    Diff(diff::Args),
    /// Find the thread count at which a command runs fastest, and what limits it
    Sweep(sweep::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual(man_pages::Args),
    /// Read containers' names for the iowatch that started this process
    #[command(hide = true)]
    ReadNames,
    /// Be one of the programs of `iowatch demo`
    #[command(hide = true)]
    DemoProgram { program: demo::programs::Program },
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    BenchMetrics,
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    Synthesize(synthesize::Args),
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    RepeatHistory(synthesize::HistoryArgs),
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    Bench,
}

/// An error in the command line. iowatch exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub fn main() -> ExitCode {
    let arguments = args::join_pids(std::env::args_os());
    let (command, variables) = Variables::apply(command(), &arguments);
    match parse(command, &arguments, &variables).and_then(run) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            let source = variables.sources_of(&message).map(|source| format!(" ({source})"));
            say(message + &source.unwrap_or_default());
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

/// Prints one line on standard error. Control characters in it, which names can hold, are escaped.
pub fn say(message: impl fmt::Display) {
    let line = crate::model::units::printable(&message.to_string());
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "iowatch: {line}");
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn run(cli: Cli) -> Result<ExitCode> {
    match cli.subcommand {
        None => containers::privileged_reader::separate().and_then(|()| watch::run(cli.watch)),
        Some(Command::Top(args)) => top::run(args),
        Some(Command::History(args)) => history::list::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Demo) => demo::run(),
        Some(Command::DemoProgram { program }) => program.run(),
        Some(Command::Record(args)) => record::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        #[cfg(feature = "bench")]
        Some(Command::Synthesize(args)) => synthesize::run(args),
        #[cfg(feature = "bench")]
        Some(Command::RepeatHistory(args)) => synthesize::history(args),
        Some(Command::Sweep(args)) => sweep::run(args),
        Some(Command::Manual(args)) => man_pages::run(args),
        Some(Command::ReadNames) => containers::privileged_reader::serve(),
        #[cfg(feature = "bench")]
        Some(Command::BenchMetrics) => export::bench::run(),
        #[cfg(feature = "bench")]
        Some(Command::Bench) => bench::run(),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "iowatch", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn parse(command: clap::Command, arguments: &[OsString], variables: &Variables) -> Result<Cli> {
    let matches = command.try_get_matches_from(arguments);
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        let text = error.to_string();
        if error.kind() == ErrorKind::ValueValidation {
            let cause = text.split("\n\nFor more").next().unwrap_or_default();
            return UsageError(cause.trim_start_matches("error: ").trim_end().to_owned()).into();
        }
        variables.sources_of(&text).filter(|_| error.use_stderr()).into_iter().for_each(say);
        error.exit()
    })
}

pub fn command() -> clap::Command {
    Cli::command()
}
