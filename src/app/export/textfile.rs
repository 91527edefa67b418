//! `--textfile`: rewrites a file of metrics from its own thread, since the file's disk may hang.
//!
//! The file is replaced atomically. A failed write leaves the old file, and is tried again at the
//! next interval.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::NamedTempFile;

use crate::app::say;
use crate::output::prometheus::{Metrics, MetricsEncoding};

/// How long the end of a run waits for the last write.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Textfile {
    path: PathBuf,
    /// Holds at most one wake-up, since a late write takes the newest totals anyway.
    wake: SyncSender<()>,
    outcome: Receiver<io::Result<()>>,
}

impl Textfile {
    /// Checks that a file can be created in the folder. The old file stays until the run has
    /// started.
    pub fn open(path: &Path, metrics: Metrics) -> Result<Self> {
        let shown = path.display();
        let found = fs::symlink_metadata(path).map(|found| found.file_type());
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            bail!(
                "{shown} is a folder; give --textfile a file, such as {}",
                path.join("iowatch.prom").display()
            );
        } else if found.is_ok_and(|kind| !kind.is_file()) {
            bail!(
                "{shown} is not a regular file, and --textfile would replace it; name another, or use --format prometheus to print"
            );
        }
        let path = path::absolute(path)?;
        write_temporary(&path, &metrics).map_err(|error| explain(&path, &error))?;
        if path.extension().is_none_or(|ending| ending != "prom") {
            say(format_args!("node_exporter will not read {shown}: its name must end in .prom"));
        }

        let (wake, woken) = mpsc::sync_channel(1);
        let (done, outcome) = mpsc::channel();
        let target = path.clone();
        let writer = move || done.send(keep_fresh(&target, &metrics, &woken));
        thread::Builder::new().name("iowatch-file".into()).spawn(writer)?;
        Ok(Self { path, wake, outcome })
    }

    pub fn refresh(&self) {
        // A full channel means that a write is already due.
        let _ = self.wake.try_send(());
    }

    /// Waits for the last write, and returns its outcome.
    pub fn close(self) -> io::Result<()> {
        drop(self.wake);
        self.outcome.recv_timeout(LAST_WRITE_TIMEOUT).unwrap_or_else(|_| {
            let path = self.path.display();
            Err(io::Error::other(format!("cannot write {path}: its filesystem does not answer; keep it on a tmpfs, such as /run")))
        })
    }
}

/// Writes the file at each wake-up. Logs only the first failure, and the recovery.
fn keep_fresh(path: &Path, metrics: &Metrics, woken: &Receiver<()>) -> io::Result<()> {
    let mut last = Ok(());
    for () in woken {
        let outcome = write_temporary(path, metrics)
            .and_then(|file| Ok(file.persist(path).map(drop)?))
            .map_err(|error| explain(path, &error));
        match (&last, &outcome) {
            (Ok(()), Err(error)) => say(format_args!("{error} (trying again every interval)")),
            (Err(_), Ok(())) => say(format_args!("{} is up to date again", path.display())),
            _ => {}
        }
        last = outcome;
    }
    last
}

/// Writes the metrics beside `path`, under a name that node_exporter ignores. There is no fsync:
/// it would add to the load being measured, and after a crash the counters start again anyway.
fn write_temporary(path: &Path, metrics: &Metrics) -> io::Result<NamedTempFile> {
    let text = metrics.encode(MetricsEncoding::Text)?;
    let folder = path.parent().unwrap_or(path);
    let file = tempfile::Builder::new().prefix(".iowatch-").suffix(".tmp").tempfile_in(folder)?;
    // node_exporter runs as another user, so the umask must not apply.
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().write_all(&text)?;
    Ok(file)
}

fn explain(path: &Path, error: &io::Error) -> io::Error {
    let advice = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => "its folder does not exist; create it",
        ErrorKind::PermissionDenied => "permission denied; let this user write to its folder",
        ErrorKind::ReadOnlyFilesystem => "its filesystem is read-only; choose another folder",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "no space left in its folder; free some, or choose another"
        }
        _ => &format!("{error}; choose another folder"),
    };
    io::Error::new(error.kind(), format!("cannot write {}: {advice}", path.display()))
}
