//! Creates and checks output files: they are private, they never overwrite a recording unasked, and
//! a misleading extension gets a warning.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{command, say};
use crate::history;
use crate::recording::Recording;

/// Every format that some command writes.
#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum FileFormat {
    Text,
    Json,
    Csv,
    Prometheus,
    Html,
    Perfetto,
    Folded,
}

impl FileFormat {
    /// The format that the extension of `path` stands for.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
            "json" | "jsonl" | "ndjson" => Self::Json,
            "csv" => Self::Csv,
            "prom" => Self::Prometheus,
            "html" | "htm" => Self::Html,
            "pftrace" | "perfetto" | "perfetto-trace" => Self::Perfetto,
            "folded" | "collapsed" => Self::Folded,
            _ => return None,
        })
    }

    /// The name that `--format` accepts.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// The file that `-o` names, unless that is standard output.
pub fn unless_stdout(output: Option<&Path>) -> Option<&Path> {
    output.filter(|&path| path != "-")
}

/// Creates a file that only its owner can read, since it will hold other users' paths. Under sudo
/// the owner is the caller.
pub fn create_private(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    if let Some((uid, gid)) = command::sudo_caller()
        && let Err(error) = fchown(&file, Some(uid), Some(gid))
    {
        say(format_args!(
            "warning: the file in {} will be root's: {error}",
            folder(path).display()
        ));
    }
    Ok(file)
}

/// Like [`create_private`], but an existing file keeps its owner, its mode and, unless `truncate`,
/// its contents.
pub fn open_private(path: &Path, truncate: bool) -> io::Result<File> {
    match create_private(path) {
        // The path may be a symlink to a file that does not exist yet.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            File::options().write(true).create(true).truncate(truncate).mode(0o600).open(path)
        }
        created => created,
    }
}

/// Fails if `path` leads to a recording or a history's database, unless `force`. `option` is the
/// option that gave the path, for the message.
pub fn protect_recording(option: &str, path: &Path, force: bool) -> Result<()> {
    if force {
        return Ok(());
    }
    let shown = path.display();
    ensure!(
        !history::is_database(path),
        "{shown} is part of a history, and {option} would destroy it; choose another name"
    );
    let is_recording = Recording::is_at(path).with_context(|| {
        format!("cannot tell whether {shown} is a recording, which only --force may replace")
    })?;
    ensure!(
        !is_recording,
        "{shown} is a recording, and {option} would destroy it; choose another name, or add \
         --force. To make a recording, use `iowatch record -o FILE`"
    );
    Ok(())
}

/// The warning for an output that ends in `.iow` but will not be a recording.
pub fn warning_for_iow_ending(path: &Path) -> Option<String> {
    path.extension().filter(|ending| ending.eq_ignore_ascii_case("iow")).map(|_| {
        format!(
            "warning: {} is not written as a recording, so `iowatch report` cannot read it; to \
             make one, use `iowatch record -o FILE`",
            path.display()
        )
    })
}

/// Warns if a recording is given the extension of a report format.
pub fn check_name_of_recording(path: &Path) {
    if let Some(format) = FileFormat::of(path).map(FileFormat::name) {
        say(format_args!(
            "warning: {} is written as a recording, not as {format}; `iowatch report --format \
             {format}` converts it",
            path.display()
        ));
    }
}

/// Whether both paths lead to one file, or will once it is created.
pub fn are_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let place = |path: &Path| identity(folder(path)).zip(path.file_name().map(ToOwned::to_owned));
    match (identity(one), identity(other)) {
        (None, None) => place(one).is_some_and(|one| Some(one) == place(other)),
        (one, other) => one == other,
    }
}

pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|&folder| folder != "").unwrap_or(Path::new("."))
}
