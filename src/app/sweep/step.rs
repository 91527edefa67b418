//! Runs the command once, and observes it. However the run ends, none of its processes is left.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, set_parent_process_death_signal};

use super::Args;
use super::descendants::{Descendants, GRACE, KILL_TIMEOUT, POLL, reaped_call_bytes};
use crate::analysis::sweep::{Ending, Observer};
use crate::app::args::{LiveArgs, Probes, Selection};
use crate::app::command;
use crate::app::live::Live;
use crate::app::signals::interrupted;
use crate::model::sweep::Trial;
use crate::model::{Feature, MILLISECOND, Nanos, Report, Run};

/// The precision with which the idle start and end of a run are trimmed.
const INTERVAL: Nanos = 100 * MILLISECOND;
const PLACEHOLDER: &[u8] = b"{}";
/// How much of a failed command's standard error is quoted.
const STDERR_TAIL_BYTES: usize = 400;

pub fn has_placeholder(word: &OsStr) -> bool {
    find_placeholder(word.as_bytes()).is_some()
}

fn find_placeholder(bytes: &[u8]) -> Option<usize> {
    bytes.windows(PLACEHOLDER.len()).position(|window| window == PLACEHOLDER)
}

fn with_count(word: &OsStr, count: u32) -> OsString {
    let mut bytes = word.as_bytes().to_vec();
    while let Some(at) = find_placeholder(&bytes) {
        bytes.splice(at..at + PLACEHOLDER.len(), count.to_string().into_bytes());
    }
    OsString::from_vec(bytes)
}

fn build(words: &[OsString], count: u32, args: &Args) -> Command {
    let words: Vec<OsString> = words.iter().map(|word| with_count(word, count)).collect();
    let mut command = command::prepare(&words);
    command.env("IOWATCH_THREADS", count.to_string()).stdin(Stdio::null());
    command.stdout(if args.show_output { io::stderr().into() } else { Stdio::null() });
    // SAFETY: the closure makes one system call and allocates nothing, which is safe after a fork.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    command
}

/// Runs `--prepare`. The script keeps the terminal, so that sudo can ask for a password. Anything
/// that it leaves running, such as a server, is left alone.
pub fn prepare(args: &Args, count: u32) -> Result<()> {
    let Some(script) = &args.prepare else { return Ok(()) };
    let descendants = Descendants::new();
    let words = ["sh".into(), "-c".into(), script.clone()];
    let mut child = command::spawn(build(&words, count, args))?;
    while !interrupted() {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) if !interrupted() => bail!("--prepare failed ({status})"),
            _ => thread::sleep(POLL),
        }
    }
    descendants.adopt_orphans()?;
    descendants.signal(Signal::TERM);
    descendants.end(Instant::now())?;
    bail!("interrupted")
}

pub fn run(args: &Args, count: u32, round: u32) -> Result<(Arc<Run>, Trial)> {
    ensure!(!interrupted(), "interrupted");
    let mut command = build(&args.command, count, args);
    // In its own process group, the command gets signals only from iowatch, not from the terminal.
    command.process_group(0);
    let mut stderr_tail = None;
    if !args.show_output {
        let (reader, writer) = io::pipe()?;
        command.stderr(writer);
        stderr_tail = Some(thread::spawn(|| tail(reader)));
    }

    let descendants = Descendants::new();
    descendants.adopt_orphans()?;
    let mut asked_to_end = None;
    let watched = watch(args, command, &descendants, &mut asked_to_end);
    descendants.end(asked_to_end.unwrap_or_else(Instant::now))?;
    let StepOutcome { run, reports, observer, status, mut ending, bytes_before } = watched?;
    ending.call_bytes =
        reaped_call_bytes().zip(bytes_before).map(|(now, before)| now.saturating_sub(before));

    if !status.success() && ending.stopped_at.is_none() {
        let name = args.command[0].to_string_lossy();
        bail!("{name} failed ({status}){}", stderr_tail.and_then(quote).unwrap_or_default());
    }
    let Some(Report::Summary(summary)) = reports.last() else { bail!("the run gave no summary") };
    Ok((run, observer.finish(count, round, summary, ending)))
}

struct StepOutcome {
    run: Arc<Run>,
    /// The reports from the end of the run.
    reports: Vec<Report>,
    observer: Observer,
    status: ExitStatus,
    ending: Ending,
    bytes_before: Option<u64>,
}

fn watch(
    args: &Args,
    command: Command,
    descendants: &Descendants,
    asked_to_end: &mut Option<Instant>,
) -> Result<StepOutcome> {
    let options = LiveArgs {
        selection: Selection {
            interval: Some(INTERVAL),
            device: args.device.clone(),
            ..Default::default()
        },
        probes: Probes { sched: true, counters: args.counters, ..Default::default() },
        ..Default::default()
    };
    let attached = Live::attach(&options, true)?;
    if let Some(absence) = attached.missing().get(Feature::Sched) {
        bail!("sweep needs sched, which is missing ({}); upgrade iowatch", absence.reason);
    }
    let (bytes_before, started) = (reaped_call_bytes(), Instant::now());
    let mut live = attached.begin(Some(command))?;
    let exit = exit_time(live.child_id().context("the command did not start")?)?;
    let run = live.run().clone();
    let since_start = |time: Instant| (time - started).as_nanos() as Nanos;

    let (mut observer, mut ending) = (Observer::default(), Ending::default());
    let mut observe = |reports: &[Report]| {
        for report in reports {
            if let Report::Interval(snapshot) = report {
                observer.interval(snapshot);
            }
        }
    };
    while !exit.is_finished() {
        let now = Instant::now();
        match asked_to_end.map(|asked| now - asked) {
            None if interrupted() || args.duration.is_some_and(|most| since_start(now) >= most) => {
                (*asked_to_end, ending.stopped_at) = (Some(now), Some(since_start(now)));
                descendants.signal(Signal::TERM);
            }
            Some(waited) if waited >= KILL_TIMEOUT => bail!("the command did not end when killed"),
            Some(waited) if waited >= GRACE => _ = descendants.signal(Signal::KILL),
            _ => {}
        }
        observe(&live.step(&mut |_, _| {}));
    }
    ending.duration = since_start(exit.join().expect("waiting does not panic"));
    if asked_to_end.is_none() {
        *asked_to_end = Some(Instant::now());
        ending.left_running = descendants.signal(Signal::TERM);
    }
    let (reports, finished) = live.finish(&mut |_, _| {});
    let status = finished.wait()?;
    ensure!(!(ending.stopped_at.is_some() && interrupted()), "interrupted");
    observe(&reports);
    let status = status.context("the command's status is unknown")?;
    Ok(StepOutcome { run, reports, observer, status, ending, bytes_before })
}

/// Starts a thread that returns the exact time at which the process ends. The observer's loop would
/// notice the end later.
fn exit_time(pid: u32) -> Result<JoinHandle<Instant>> {
    let pid = Pid::from_raw(pid as i32).expect("a child's id is positive");
    let process = pidfd_open(pid, PidfdFlags::empty()).context("cannot wait for the command")?;
    Ok(thread::spawn(move || {
        while poll(&mut [PollFd::new(&process, PollFlags::IN)], None)
            == Err(rustix::io::Errno::INTR)
        {}
        Instant::now()
    }))
}

fn tail(mut pipe: io::PipeReader) -> Vec<u8> {
    let (mut tail, mut buffer) = (VecDeque::new(), [0; 8192]);
    while let Ok(count @ 1..) = pipe.read(&mut buffer) {
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    tail.into()
}

fn quote(stderr_tail: JoinHandle<Vec<u8>>) -> Option<String> {
    // The pipe stays open if the command passed it to some other program.
    let deadline = Instant::now() + Duration::from_millis(200);
    while !stderr_tail.is_finished() && Instant::now() < deadline {
        thread::sleep(POLL);
    }
    let bytes = stderr_tail.is_finished().then(|| stderr_tail.join().ok())??;
    let text = String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ");
    let cut = if bytes.len() == STDERR_TAIL_BYTES { "…" } else { "" };
    (!text.is_empty()).then(|| format!(": {cut}{text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_placeholder_gets_the_count_and_other_bytes_stay() {
        let word = OsStr::from_bytes(b"-j{}\xff{{}} { }");
        assert_eq!(with_count(word, 12).as_bytes(), b"-j12\xff{12} { }");
    }
}
