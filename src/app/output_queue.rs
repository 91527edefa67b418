//! Gives each output a thread and a bounded queue, so that a blocked output stops neither capture
//! nor the other outputs. Reports that do not fit are dropped and counted, but the summary is never
//! dropped. An output that fails stops only itself.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::{is_closed_pipe, say};
use crate::model::Report;
use crate::output::Output;

/// The limit on the total weight of queued reports. A marker weighs 1, and takes about 300 bytes.
const QUEUE_WEIGHT: usize = 50_000;

/// An output, and its name for error messages.
pub type NamedOutput = (String, Box<dyn Output>);

pub struct OutputQueues {
    queues: Vec<OutputQueue>,
    /// Whether the run continues after an output fails.
    goes_on: Arc<AtomicBool>,
}

struct OutputQueue {
    sender: Sender<Vec<Report>>,
    /// The queued weight of markers, and of intervals and findings. Each has its own limit, so that
    /// neither crowds the other out.
    waiting: Arc<[AtomicUsize; 2]>,
    takes_markers: bool,
    writer: JoinHandle<Result<()>>,
}

/// Returns the index in `waiting` that a report counts against, and the report's weight.
fn load(report: &Report) -> (usize, usize) {
    match report {
        Report::Start(_) | Report::Summary(_) => (1, 0),
        Report::Finding(_) | Report::Revised(_) => (1, 5),
        Report::Interval(snapshot) => (
            1,
            10 + 2 * (snapshot.threads.len() + snapshot.processes.len())
                + 20 * snapshot.devices.len(),
        ),
        _ => (0, 1),
    }
}

impl OutputQueues {
    /// With `goes_on`, the run continues after an output fails. The failure is then logged when it
    /// happens, as well as at the end.
    pub fn new(outputs: Vec<NamedOutput>, goes_on: bool) -> Self {
        let goes_on = Arc::new(AtomicBool::new(goes_on));
        let start = |(name, output): NamedOutput| {
            let (sender, reports) = channel();
            let (waiting, takes_markers) =
                (Arc::<[AtomicUsize; 2]>::default(), output.takes_markers());
            let (written, goes_on) = (waiting.clone(), goes_on.clone());
            let writer = thread::spawn(move || {
                let outcome = write(output, &reports, &written);
                outcome.with_context(|| format!("cannot write {name}")).inspect_err(|error| {
                    if goes_on.load(Ordering::Relaxed) {
                        say(format_args!("{error:#}; the run goes on without it"));
                    }
                })
            });
            OutputQueue { sender, waiting, takes_markers, writer }
        };
        Self { queues: outputs.into_iter().map(start).collect(), goes_on }
    }

    /// Never blocks. Returns the number of reports that were dropped.
    pub fn send(&self, mut reports: Vec<Report>) -> u64 {
        let mut dropped = 0;
        for (index, queue) in self.queues.iter().enumerate() {
            // Skip a failed output. Its queue would fill, and the other outputs would report those
            // losses.
            if queue.writer.is_finished() {
                continue;
            }
            let is_wanted = |report: &Report| queue.takes_markers || load(report).0 == 1;
            let mut batch = if index + 1 == self.queues.len() {
                std::mem::take(&mut reports)
            } else {
                reports.iter().filter(|report| is_wanted(report)).cloned().collect()
            };
            batch.retain(|report| {
                let (limit, weight) = load(report);
                let fits =
                    weight == 0 || queue.waiting[limit].load(Ordering::Relaxed) < QUEUE_WEIGHT;
                dropped += u64::from(!fits && is_wanted(report));
                let kept = fits && is_wanted(report);
                queue.waiting[limit].fetch_add(if kept { weight } else { 0 }, Ordering::Relaxed);
                kept
            });
            // If the writer has failed, `finish_with` returns its error.
            if !batch.is_empty() {
                let _ = queue.sender.send(batch);
            }
        }
        dropped
    }

    /// Whether the run should end because its output has failed or the pipe's reader has gone.
    pub fn is_closed(&self) -> bool {
        !self.goes_on.load(Ordering::Relaxed)
            && self.queues.iter().any(|queue| queue.writer.is_finished())
    }

    /// Sends the last reports, ignoring the limits, and waits until all are written. A closed pipe
    /// is not an error.
    pub fn finish_with(self, reports: &[Report]) -> Result<()> {
        self.goes_on.store(false, Ordering::Relaxed);
        let close = |queue: OutputQueue| {
            let wanted = reports.iter().filter(|report| queue.takes_markers || load(report).0 == 1);
            let _ = queue.sender.send(wanted.cloned().collect());
            queue.writer
        };
        let writers: Vec<_> = self.queues.into_iter().map(close).collect();
        let results: Vec<_> = writers
            .into_iter()
            .map(|writer| writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect();
        results.into_iter().filter(|result| !result.as_ref().is_err_and(is_closed_pipe)).collect()
    }
}

fn write(
    mut output: Box<dyn Output>,
    receiver: &Receiver<Vec<Report>>,
    waiting: &[AtomicUsize; 2],
) -> io::Result<()> {
    while let Ok(first) = receiver.recv() {
        for report in [first].into_iter().chain(receiver.try_iter()).flatten() {
            output.write(&report)?;
            let (limit, weight) = load(&report);
            let _ = waiting[limit].fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                Some(left.saturating_sub(weight))
            });
        }
        output.flush()?;
    }
    Ok(())
}
