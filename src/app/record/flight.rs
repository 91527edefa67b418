//! The flight recorder: decides when a file begins, and when it ends. All times are event times.
//!
//! A marker or SIGUSR1 begins a file. The file gets its final name after `--after`, and keeps
//! growing while an incident lasts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use jiff::Timestamp;

use super::flight_files::{FlightFiles, FlightWriter, SLACK};
use crate::app::args::{duration, positive_duration, size};
use crate::app::output_files::create_private;
use crate::app::writer_thread::WriterThread;
use crate::model::{Finding, Nanos, Report, RequestMarker, Run, SECOND, Who, units};
use crate::recording::{Clip, ClipWriter, Clipper, THREAD_NAME};

const DEFAULT_AFTER: Nanos = 5 * SECOND;
const DEFAULT_COOLDOWN: Nanos = 60 * SECOND;
const DEFAULT_MAX_DISK: u64 = 1 << 30;
/// Events reach the recorder a little late. This delay lets those from before a signal arrive.
const AFTER_SIGNAL: Nanos = SECOND / 2;
/// Further signals delay a file by this much at most. Later signals start the next file.
const SIGNAL_DELAY: Nanos = SECOND;
/// Analysis reports an ongoing incident within this time.
const VERDICT_DELAY: Nanos = 3 * SECOND;
/// A stall counts as worse than another only if it is 1/4 longer. A smaller difference is jitter.
const WORSE_DIVISOR: Nanos = 4;

static SIGNALLED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Flight recorder")]
#[group(id = "flight")]
pub struct Args {
    /// Keep this much recent time in memory, and write a file only on a stall, a stuck request, a
    /// slow request, call or reply, or SIGUSR1
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    pub keep: Option<Nanos>,

    /// Write the file this long after its trigger, and extend it until the incident ends [default:
    /// 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, requires = "keep")]
    after: Option<Nanos>,

    /// For this long after writing a file, start another only for a worse stall [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, requires = "keep")]
    cooldown: Option<Nanos>,

    /// Delete the oldest files to keep their total within this size [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "keep")]
    max_disk: Option<u64>,
}

/// A file that has not ended.
struct OpenFile {
    number: u64,
    /// When the file gets its final name, or `None` once it has it; and how far signals can delay
    /// that.
    due: Option<Nanos>,
    latest_due: Nanos,
    /// The file stays open at least until this time, and while any of `incidents` is open.
    until: Nanos,
    incidents: BTreeSet<u64>,
    /// The processes whose stalls the file is about.
    pids: BTreeSet<u32>,
}

/// The facts of a marker that decide whether it begins a file.
struct Trigger<'a> {
    who: &'a Who,
    cause: String,
    length: Nanos,
    goes_on: bool,
}

pub struct FlightRecorder {
    run: Arc<Run>,
    series: FlightFiles,
    keep: Nanos,
    after: Nanos,
    cooldown: Nanos,
    max_disk: u64,
    pub clipper: Clipper,
    open: Vec<OpenFile>,
    /// The open incidents that have had a file. An incident that outlasts its file gets no second
    /// one.
    recorded: BTreeSet<u64>,
    cooldown_end: Nanos,
    /// The longest marker and the worst incident that a file has held since the cooldown began.
    worst: Worst,
    /// Whether the cooldown has kept a marker from starting a file.
    has_skipped: bool,
    last_end: Nanos,
    writer: WriterThread,
}

#[derive(Default)]
struct Worst {
    marker: Nanos,
    incident: Nanos,
}

/// Makes SIGUSR1 ask for a file, instead of ending the process.
pub fn catch_signal() {
    extern "C" fn note(_: libc::c_int) {
        SIGNALLED.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is safe in a signal handler.
    unsafe { libc::signal(libc::SIGUSR1, note as *const () as libc::sighandler_t) };
}

fn is_worse(harm: Nanos, than: Nanos) -> bool {
    harm > than.saturating_add(than / WORSE_DIVISOR)
}

impl FlightRecorder {
    pub fn new(
        run: Arc<Run>,
        series: FlightFiles,
        args: Args,
        max_memory: u64,
        quiet: bool,
    ) -> Result<Self> {
        let max_disk = args.max_disk.unwrap_or(DEFAULT_MAX_DISK);
        let clipper = Clipper::new(&run, max_memory);
        let clips = ClipWriter::new(run.clone(), clipper.queue.clone(), create_private);
        let job =
            FlightWriter { series: series.clone(), clips, max_disk, quiet, deleted: Vec::new() };
        Ok(Self {
            run,
            writer: WriterThread::start(THREAD_NAME, series.describe(), job)?,
            series,
            keep: args.keep.unwrap_or_default(),
            after: args.after.unwrap_or(DEFAULT_AFTER),
            cooldown: args.cooldown.unwrap_or(DEFAULT_COOLDOWN),
            max_disk,
            clipper,
            open: Vec::new(),
            recorded: BTreeSet::new(),
            cooldown_end: 0,
            worst: Worst::default(),
            has_skipped: false,
            last_end: 0,
        })
    }

    /// Takes the reports that analysis has made since the last call.
    pub fn watch(&mut self, reports: &[Report]) {
        self.step(reports, SIGNALLED.swap(false, Relaxed));
    }

    fn step(&mut self, reports: &[Report], is_signalled: bool) {
        let now = self.clipper.now();
        if now >= self.cooldown_end && self.open.is_empty() {
            (self.worst, self.has_skipped) = Default::default();
        }
        if is_signalled {
            self.signalled(now);
        }
        for report in reports {
            match report {
                Report::Finding(finding) | Report::Revised(finding) => self.incident(now, finding),
                // Ignore iowatch's own I/O, or on a slow disk each file would trigger the next.
                _ => trigger(report)
                    .into_iter()
                    .filter(|trigger| !trigger.who.own)
                    .for_each(|trigger| self.marker(now, trigger)),
            }
        }
        for mut open in std::mem::take(&mut self.open) {
            let bytes = self.clipper.with(open.number, |clip| clip.bytes).unwrap_or(u64::MAX);
            // An incident that never ends must not push out every other file.
            let lasts =
                (now < open.until || !open.incidents.is_empty()) && bytes < self.max_disk / 4;
            let is_due = open.due.is_none_or(|due| now >= due) || bytes >= self.max_disk - SLACK;
            if is_due && (open.due.is_some() || !lasts) {
                self.clipper.publish(open.number, !lasts);
                (open.due, self.cooldown_end) = (None, now + self.cooldown);
            }
            if is_due && !lasts { self.last_end = now } else { self.open.push(open) }
        }
        if self.clipper.end_step(self.keep) {
            self.writer.wake();
        }
    }

    fn begin(&mut self, now: Nanos, cause: &str, due: Nanos) -> &mut OpenFile {
        let time = Timestamp::from_nanosecond(self.run.unix_ns(now)).unwrap_or_default();
        let clip =
            Clip::new(self.series.path(time), format!("{cause} at {}", units::duration(now)));
        let number = self.clipper.begin(clip, now.saturating_sub(self.keep), self.max_disk / 2);
        let (incidents, pids) = Default::default();
        let latest_due = due + SIGNAL_DELAY;
        self.open.push_mut(OpenFile {
            number,
            due: Some(due),
            latest_due,
            until: due,
            incidents,
            pids,
        })
    }

    fn signalled(&mut self, now: Nanos) {
        const CAUSE: &str = "SIGUSR1";
        let due = now + AFTER_SIGNAL;
        let joins = |open: &&mut OpenFile| open.due.is_some() && due <= open.latest_due;
        let Some(open) = self.open.iter_mut().find(joins) else {
            self.begin(now, CAUSE, due);
            return;
        };
        open.due = open.due.max(Some(due));
        self.clipper.with(open.number, |clip| {
            if !clip.cause.contains(CAUSE) {
                clip.cause += &format!(", and {CAUSE}");
            }
        });
    }

    fn marker(&mut self, now: Nanos, Trigger { who, cause, length, goes_on }: Trigger) {
        let is_worst = is_worse(length, self.worst.marker);
        let is_about_it = |open: &OpenFile| {
            open.due.is_some() || who.pid.is_some_and(|pid| open.pids.contains(&pid))
        };
        if !self.open.iter().any(is_about_it) {
            if now >= self.cooldown_end || is_worst && self.open.is_empty() {
                self.begin(now, &cause, now + self.after);
            } else if self.open.is_empty() {
                self.has_skipped = true;
                return;
            }
        }
        let Some(open) = self.open.last_mut() else { return };
        let wanted =
            if goes_on { VERDICT_DELAY } else { 0 }.max(if is_worst { self.after } else { 0 });
        // An endless series of markers must not keep a file open for ever.
        if is_worst || open.due.is_some() {
            open.until = open.until.max(now + wanted);
        }
        open.pids.extend(who.pid.filter(|_| open.due.is_some()));
        self.worst.marker = self.worst.marker.max(length);
        self.clipper.with(open.number, |clip| clip.harm = clip.harm.max(length));
    }

    fn incident(&mut self, now: Nanos, finding: &Finding) {
        let (id, harm) = (finding.id, finding.harm(self.run.slow));
        let is_new = finding.to_ns > self.last_end && !self.recorded.contains(&id);
        let is_worst = is_worse(harm, self.worst.incident.max(self.worst.marker));
        if self.open.is_empty() && self.has_skipped && is_new && is_worst {
            let cause = format!("a worse stall of {}", finding.victim_name());
            self.begin(now, &cause, now + self.after);
        }
        if !self.open.is_empty() || finding.to_ns <= self.last_end {
            self.worst.incident = self.worst.incident.max(harm);
        }
        if let Some(open) = self.open.last_mut().filter(|_| finding.open && is_new) {
            open.incidents.insert(id);
            open.pids.extend(finding.victims().filter_map(|victim| victim.pid));
            self.recorded.insert(id);
        }
        for open in self.open.iter_mut().filter(|open| open.incidents.contains(&id)) {
            self.clipper.with(open.number, |clip| clip.harm = clip.harm.max(harm));
            open.incidents.retain(|&other| other != id || finding.open);
        }
        self.recorded.retain(|&other| other != id || finding.open);
    }

    /// Whether no file is open.
    pub fn has_no_open_file(&self) -> bool {
        self.open.is_empty()
    }

    /// Ends the open files, and waits until all are written.
    pub fn finish(mut self) -> Result<()> {
        self.open.iter().for_each(|open| self.clipper.publish(open.number, true));
        self.writer.finish()?;
        Ok(self.clipper.error.map_or(Ok(()), Err)?)
    }
}

fn trigger(report: &Report) -> Option<Trigger<'_>> {
    let of = |who: &Who| units::task(who.comm.as_deref().unwrap_or_default(), who.tid);
    let on = |how, request: &RequestMarker| format!("a {how} {} on {}", request.op, request.device);
    let (who, cause, length, goes_on) = match report {
        Report::Slow(slow) => {
            (&slow.request.owner, on("slow", &slow.request), slow.latency_ns, false)
        }
        Report::Stuck(stuck) => {
            (&stuck.request.owner, on("stuck", &stuck.request), stuck.age_ns, true)
        }
        Report::SlowCall(call) => (
            &call.caller,
            format!("a slow {} of {}", call.call, of(&call.caller)),
            call.latency_ns,
            false,
        ),
        Report::Stall(stall) => {
            (&stall.who, format!("a stall of {}", of(&stall.who)), stall.latency_ns, stall.ongoing)
        }
        Report::SlowReply(reply) => (
            &reply.who,
            format!("a slow reply of {}", of(&reply.who)),
            reply.latency_ns,
            reply.ongoing,
        ),
        _ => return None,
    };
    Some(Trigger { who, cause, length, goes_on })
}

#[cfg(test)]
mod tests;
