//! The flight recorder: decides when the window in memory is written out, and under what name.
//!
//! All times are those of events. Files are written by another thread, one at a time; while a
//! disk is stalled the next one stays due, and the window stays bounded.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::file::Claim;
use crate::app::args::{decimal_points, duration, positive_duration};
use crate::app::files::folder;
use crate::app::say;
use crate::model::{Nanos, Report, Run, SECOND, Who, units};
use crate::recording::{Batch, THREAD_NAME, Window};

const DEFAULT_AFTER: Nanos = 5 * SECOND;
const DEFAULT_COOLDOWN: Nanos = 60 * SECOND;
const DEFAULT_MAX_DISK: u64 = 1 << 30;
const SMALLEST_SIZE: u64 = 64 << 10;
/// Events reach the recorder a little late. This is long enough for those from before a signal.
const AFTER_SIGNAL: Nanos = SECOND / 2;
/// Room for a file's header and footer.
const SLACK: u64 = 16 << 10;
const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";

static SIGNALLED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Flight recorder")]
#[group(id = "flight")]
pub struct Args {
    /// Keep this much in memory, and write a file only for a stall, a slow call, a slow or stuck request, or on SIGUSR1
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    pub keep: Option<Nanos>,

    /// Go on this long after such a marker before writing [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, requires = "keep")]
    after: Option<Nanos>,

    /// After writing a file, let no marker start another for this long [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, requires = "keep")]
    cooldown: Option<Nanos>,

    /// Delete the oldest of these files to stay within this size [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "keep")]
    max_disk: Option<u64>,
}

/// Reads `500M`, `1.5 GiB` or `2gb`, all in powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    const HOW: &str = "write a number and a unit (K, M, G or T), such as 500M";
    let text = decimal_points(text)?.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(HOW)?);
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit).ok_or(HOW)?;
    let bytes = number.trim().parse::<f64>().map_err(|_| HOW)? * 1024f64.powi(power as i32);
    Some(bytes as u64)
        .filter(|&bytes| bytes >= SMALLEST_SIZE)
        .ok_or("it must be at least 64K".into())
}

/// The files of one flight recorder: its output's name, with a time before the ending.
#[derive(Clone)]
pub struct Series {
    folder: PathBuf,
    prefix: String,
    suffix: String,
}

impl Series {
    /// Fails now, not at the first stall, where files cannot be created.
    pub fn new(output: &Path) -> Result<Self> {
        let is_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        let output = if is_folder { &output.join("iowatch.iow") } else { output };
        let ending = output.extension().map(|ending| format!(".{}", ending.display()));
        let series = Self {
            folder: folder(output).to_owned(),
            prefix: format!("{}-", output.file_stem().unwrap_or_default().display()),
            suffix: ending.unwrap_or_default(),
        };
        Claim::new(&series.path(Timestamp::now()), true)?;
        Ok(series)
    }

    fn path(&self, time: Timestamp) -> PathBuf {
        self.folder.join(format!("{}{}{}", self.prefix, time.strftime(STAMP), self.suffix))
    }

    /// Deletes the oldest files, those of earlier runs too, until the rest fit in `room`.
    fn make_room(&self, room: u64) -> Result<Vec<PathBuf>> {
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let stamp = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
            let file = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((DateTime::strptime(STAMP, stamp).ok()?, entry.path(), file.len()))
        }));
        files.sort();
        let mut used: u64 = files.iter().map(|(_, _, bytes)| bytes).sum();
        let mut deleted = Vec::new();
        for (_, path, bytes) in files {
            if used <= room {
                break;
            }
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
            used -= bytes;
            deleted.push(path);
        }
        Ok(deleted)
    }
}

struct Incident {
    at: Nanos,
    due: Nanos,
    why: String,
}

pub struct Flight {
    run: Arc<Run>,
    series: Series,
    keep: Nanos,
    after: Nanos,
    cooldown: Nanos,
    max_disk: u64,
    quiet: bool,
    window: Window,
    incident: Option<Incident>,
    cool_at: Nanos,
    /// It returns whether the file was written.
    writer: Option<JoinHandle<bool>>,
    failed: bool,
}

/// From now on SIGUSR1 asks for a file, where it would have ended the process.
pub fn catch_signal() {
    extern "C" fn note(_: libc::c_int) {
        SIGNALLED.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is safe in a signal handler.
    unsafe { libc::signal(libc::SIGUSR1, note as *const () as libc::sighandler_t) };
}

impl Flight {
    pub fn new(run: Arc<Run>, series: Series, args: Args, max_memory: u64, quiet: bool) -> Self {
        let max_disk = args.max_disk.unwrap_or(DEFAULT_MAX_DISK);
        Self {
            run,
            series,
            keep: args.keep.unwrap_or_default(),
            after: args.after.unwrap_or(DEFAULT_AFTER),
            cooldown: args.cooldown.unwrap_or(DEFAULT_COOLDOWN),
            max_disk,
            quiet,
            window: Window::new(max_memory.min(max_disk - SLACK)),
            incident: None,
            cool_at: 0,
            writer: None,
            failed: false,
        }
    }

    /// Looks for a reason to write among `reports`, which came about at `now`.
    pub fn watch(&mut self, now: Nanos, reports: &[Report]) {
        if SIGNALLED.swap(false, Relaxed) {
            let due = now + AFTER_SIGNAL;
            let incident =
                self.incident.get_or_insert(Incident { at: now, due, why: "SIGUSR1".into() });
            incident.due = incident.due.max(due);
        }
        if self.incident.is_some() || now < self.cool_at {
            return;
        }
        // Otherwise, on a slow disk, writing one file would be the reason for the next.
        if let Some((_, why)) = reports.iter().filter_map(trigger).find(|(who, _)| !who.own) {
            self.incident = Some(Incident { at: now, due: now + self.after, why });
        }
    }

    /// Whether no file is due.
    pub fn is_at_rest(&self) -> bool {
        self.incident.is_none()
    }

    pub fn push(&mut self, batch: Batch) {
        let (start, now) = (batch.head.start, batch.head.end);
        // Markers are seen after their batch, so the window is reckoned from the batch's start.
        let latest = self.incident.as_ref().map_or(start, |incident| incident.at);
        self.window.push(batch, latest.saturating_sub(self.keep));
        if self.incident.as_ref().is_some_and(|incident| incident.due <= now)
            && self.writer.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.cool_at = now + self.cooldown;
            self.write();
        }
    }

    /// Writes what is still due, and returns whether every file was written.
    pub fn finish(mut self) -> bool {
        self.write();
        self.wait();
        !self.failed
    }

    fn wait(&mut self) {
        self.failed |= self.writer.take().is_some_and(|writer| !writer.join().unwrap_or(false));
    }

    fn write(&mut self) {
        let Some(incident) = self.incident.take() else { return };
        self.wait();
        let (run, series, window) = (self.run.clone(), self.series.clone(), self.window.clone());
        let (room, quiet) = (self.max_disk.saturating_sub(window.bytes() + SLACK), self.quiet);
        let writer = thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            let written = write(&run, &series, &window, &incident, room);
            match &written {
                Ok(_) if quiet => {}
                Ok(message) => say(message),
                Err(error) => say(format_args!("{error:#}")),
            }
            written.is_ok()
        });
        self.writer = writer.inspect_err(|error| say(format_args!("cannot write: {error}"))).ok();
        self.failed |= self.writer.is_none();
    }
}

/// Whose marker it is, and what to call it.
fn trigger(report: &Report) -> Option<(&Who, String)> {
    let of = |who: &Who| units::task(who.comm.as_deref().unwrap_or_default(), who.tid);
    let (how, request) = match report {
        Report::Slow(slow) => ("slow", &slow.request),
        Report::Stuck(stuck) => ("stuck", &stuck.request),
        Report::SlowCall(it) => {
            return Some((&it.caller, format!("a slow {} of {}", it.call, of(&it.caller))));
        }
        Report::Stall(stall) => {
            return Some((&stall.who, format!("a stall of {}", of(&stall.who))));
        }
        Report::SlowReply(reply) => {
            return Some((&reply.who, format!("a slow reply of {}", of(&reply.who))));
        }
        _ => return None,
    };
    Some((&request.owner, format!("a {how} {} on {}", request.op, request.device)))
}

/// Returns what to tell the user.
fn write(
    run: &Run,
    series: &Series,
    window: &Window,
    incident: &Incident,
    room: u64,
) -> Result<String> {
    let time = run.unix_ns(incident.at);
    let path = series.path(Timestamp::from_nanosecond(time)?);
    let deleted = series.make_room(room)?;
    let file = Claim::new(&path, false)?.take()?;
    window.save(&file, run).with_context(|| format!("cannot write all of {}", path.display()))?;
    let (from, to) = window.span().unwrap_or_default();
    let [span, from, at] = [to - from, from, incident.at].map(units::duration);
    let mut message = format!(
        "wrote {}: {span} from {from} on, for {} at {at}",
        path.display(),
        units::printable(&incident.why)
    );
    for path in deleted {
        message += &format!("; deleted {}", path.display());
    }
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["1536M", "1.5G", "1,5G", "1.5 GiB", "1.5gb", " 1572864k", "1610612736B"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "500", "G", "1e3M", "5 parsecs", "nanG"] {
            assert!(size(text).unwrap_err().contains("such as 500M"), "{text}");
        }
        assert!(size("1,500M").unwrap_err().contains("is ambiguous"));
        assert_eq!(size("-1G"), Err("it must be at least 64K".into()));
    }

    #[test]
    fn room_is_made_from_the_oldest_of_its_own_files_only() {
        let folder = tempfile::tempdir().unwrap();
        let series = Series::new(&folder.path().join("a.iow")).unwrap();
        let ours = [1, 2, 3].map(|second| series.path(Timestamp::from_second(second).unwrap()));
        let others =
            ["a.iow", "a-1.iow", "b-19700101T000000.000Z.iow", "a-19700101T000000.000Z.iow.keep"];
        for path in others.map(|name| folder.path().join(name)).iter().chain(&ours) {
            fs::write(path, [0; 10]).unwrap();
        }
        assert_eq!(series.make_room(19).unwrap(), ours[..2]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), others.len() + 1);
    }
}
