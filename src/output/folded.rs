//! Folded stacks for flame-graph tools: one line for each stack, with its wait in microseconds.
//!
//! A line runs from the process through the thread and its frames to the reason for the wait.
//! Only slow calls have frames. The rest of a thread's wait goes directly under the thread, so
//! that the widths add up to the summary's waits.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use rustc_hash::FxHashMap;

use super::Output;
use crate::model::{Frame, Nanos, OTHER, Reason, Report, SlowCall, Snapshot, ThreadId, units};

/// A limit on memory. Past it, the wait in a new stack is shown under its thread, without frames.
const MOST_STACK_BYTES: usize = 64 << 20;

/// The key is the stack's frames, each preceded by `;`.
type WaitByStack = BTreeMap<String, Nanos>;

pub struct Folded {
    out: BufWriter<Box<dyn Write + Send>>,
    calls: FxHashMap<(ThreadId, Reason), WaitByStack>,
    stack_bytes: usize,
}

/// `name` as one frame. The format has no escapes, so its separator becomes a colon.
fn frame(name: &str) -> String {
    units::printable(name).replace(';', ":")
}

fn function(frame: &Frame) -> String {
    let module = frame.module.as_deref().and_then(|path| path.rsplit('/').next());
    match &frame.function {
        Some(function) => self::frame(function),
        None => format!("[{}]", self::frame(module.unwrap_or("unknown"))),
    }
}

fn frames(call: &SlowCall) -> String {
    let mut frames = Vec::new();
    if let Some(stack) = &call.stack {
        frames.extend(stack.truncated.then(|| "[truncated]".to_owned()));
        frames.extend(stack.user.iter().rev().map(function));
        // Flame-graph tools colour frames with this suffix as the kernel's.
        frames.extend(stack.kernel.iter().rev().map(|frame| function(frame) + "_[k]"));
    }
    if frames.is_empty() {
        frames.push(call.call.to_string());
    }
    format!(";{}", frames.join(";"))
}

impl Folded {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        Self { out: BufWriter::new(out), calls: FxHashMap::default(), stack_bytes: 0 }
    }

    fn call(&mut self, call: &SlowCall) {
        let Some(thread) = call.caller.thread else { return };
        let frames = frames(call);
        for (reason, &wait) in call.waits_ns.iter().filter(|&(_, &wait)| wait > 0) {
            let stacks = self.calls.entry((thread, reason)).or_default();
            if let Some(sum) = stacks.get_mut(&frames) {
                *sum += wait;
            } else if self.stack_bytes < MOST_STACK_BYTES {
                self.stack_bytes += frames.len();
                stacks.insert(frames.clone(), wait);
            }
        }
    }

    fn summary(&mut self, summary: &Snapshot) -> io::Result<()> {
        let processes: FxHashMap<_, _> =
            summary.processes.iter().map(|row| (row.process, &*row.comm)).collect();
        let mut lines = WaitByStack::new();
        for row in &summary.threads {
            let comm = row.who.comm.as_deref().unwrap_or(OTHER);
            let process = processes.get(&row.process).copied().unwrap_or(comm);
            let root = format!("{};{}", frame(process), frame(comm));
            for (reason, &wait) in row.activity.waits_ns.iter() {
                let stacks = row.who.thread.and_then(|id| self.calls.remove(&(id, reason)));
                let mut left = wait;
                for (frames, wait) in stacks.into_iter().flatten().chain([(String::new(), wait)]) {
                    // A call that began before the range has more wait than the summary counts.
                    let wait = wait.min(left);
                    left -= wait;
                    *lines.entry(format!("{root}{frames};[{reason}]")).or_default() += wait;
                }
            }
        }
        for (stack, wait) in lines {
            let micros = (wait + 500) / 1000;
            if micros > 0 {
                writeln!(self.out, "{stack} {micros}")?;
            }
        }
        Ok(())
    }
}

impl Output for Folded {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::SlowCall(call) => self.call(call),
            Report::Summary(summary) => self.summary(summary)?,
            Report::Start(_)
            | Report::Slow(_)
            | Report::Stuck(_)
            | Report::Stall(_)
            | Report::SlowReply(_)
            | Report::Finding(_)
            | Report::Revised(_)
            | Report::Interval(_) => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
