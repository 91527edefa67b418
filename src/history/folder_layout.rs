//! The names of the files in a history's folder, and the folder's lock.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::model::Nanos;
use crate::recording::STAMP;

pub const INCIDENTS: &str = "incidents.sqlite";
/// The suffixes of the files that SQLite keeps beside a database.
const COMPANIONS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// Locking is retried, since a reader briefly holds the lock to learn whether there is a writer.
const LOCK_TRIES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Incidents,
    /// A database of incidents that was damaged and renamed. It is still read, but not written.
    SetAside,
    Totals,
    /// With the id of the incident that began it.
    Recording(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryFile {
    /// The time in the file's name.
    pub time: Nanos,
    pub kind: FileKind,
    pub name: String,
}

fn stamp(time: Nanos) -> impl std::fmt::Display {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default().strftime(STAMP)
}

pub fn totals_name(from: Nanos) -> String {
    format!("totals-{}.sqlite", stamp(from))
}

pub fn set_aside_name(now: Nanos) -> String {
    format!("damaged-{}.sqlite", stamp(now))
}

pub fn recording_path(folder: &Path, id: u64, from: Nanos) -> PathBuf {
    folder.join(format!("incident-{id}-{}.iow", stamp(from)))
}

fn parse(name: &str) -> Option<HistoryFile> {
    if name == INCIDENTS {
        return Some(HistoryFile {
            time: Nanos::MAX,
            kind: FileKind::Incidents,
            name: name.into(),
        });
    }
    let (stem, ending) = name.rsplit_once('.')?;
    let (kind, stamp) = match (stem.rsplit_once('-')?, ending) {
        (("totals", stamp), "sqlite") => (FileKind::Totals, stamp),
        (("damaged", stamp), "sqlite") => (FileKind::SetAside, stamp),
        ((start, stamp), "iow") => {
            (FileKind::Recording(start.strip_prefix("incident-")?.parse().ok()?), stamp)
        }
        _ => return None,
    };
    let time = Offset::UTC.to_timestamp(DateTime::strptime(STAMP, stamp).ok()?).ok()?;
    Some(HistoryFile { time: time.as_nanosecond().try_into().ok()?, kind, name: name.into() })
}

/// Whether `path` leads to one of a history's databases, by its name.
pub fn is_database(path: &Path) -> bool {
    let entry = path.canonicalize().ok().and_then(|path| parse(path.file_name()?.to_str()?));
    entry.is_some_and(|entry| !matches!(entry.kind, FileKind::Recording(_)))
}

/// The history's own files, the oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<HistoryFile>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let mut entries = Vec::from_iter(names.iter().filter_map(|name| parse(name.to_str()?)));
    entries.sort();
    Ok(entries)
}

/// The suffixes of all the files that make up an entry, including the empty suffix.
fn parts(kind: FileKind) -> impl Iterator<Item = &'static str> {
    COMPANIONS.into_iter().filter(move |_| !matches!(kind, FileKind::Recording(_))).chain([""])
}

pub fn size(folder: &Path, kind: FileKind, name: &str) -> u64 {
    let parts = parts(kind).filter_map(|part| folder.join(format!("{name}{part}")).metadata().ok());
    parts.map(|file| file.len()).sum()
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn remove(folder: &Path, kind: FileKind, name: &str) -> io::Result<()> {
    let remove = |part| unless_missing(fs::remove_file(folder.join(format!("{name}{part}"))));
    parts(kind).try_for_each(remove)
}

pub fn set_aside(folder: &Path, now: Nanos) -> io::Result<String> {
    let name = set_aside_name(now);
    for part in parts(FileKind::Incidents) {
        let [from, to] = [INCIDENTS, &name].map(|name| folder.join(format!("{name}{part}")));
        unless_missing(fs::rename(from, to))?;
    }
    Ok(name)
}

pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Creates the folder if need be, makes it private, and returns the lock that keeps other writers
/// out.
pub fn claim(folder: &Path) -> Result<File> {
    ensure!(!folder.is_file(), "it is a file; name a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    for tries in 1.. {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if tries < LOCK_TRIES => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another iowatch is writing to it; stop that one, or name another folder")
            }
            Err(TryLockError::Error(error)) => return Err(error).context("it cannot be locked"),
        }
    }
    let is_foreign = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let stem = COMPANIONS.iter().find_map(|part| name.strip_suffix(part)).unwrap_or(&name);
        parse(stem).is_none() && name != "lost+found"
    };
    let mode = lock.metadata()?.permissions().mode();
    // A folder that holds other files keeps its mode. The history's own files are private anyway.
    if fs::read_dir(folder)?.flatten().any(is_foreign) {
        ensure!(
            mode & 0o022 == 0,
            "it holds other files, and other users can write to it; name a new folder in it"
        );
    } else if mode & 0o077 != 0 {
        lock.set_permissions(Permissions::from_mode(0o700)).context("it cannot be made private")?;
    }
    Ok(lock)
}

pub fn has_writer(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
