//! Names and writes the flight recorder's files, and deletes the oldest to stay within
//! `--max-disk`.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::reserved_file::ReservedFile;
use crate::app::output_files::folder;
use crate::app::say;
use crate::app::writer_thread::WriteJob;
use crate::model::units;
use crate::recording::{Clip, ClipProgress, ClipWriter, HIDDEN_ENDING, STAMP};

/// Room for a file's header and footer.
pub const SLACK: u64 = 16 << 10;

/// The pattern of the files' names: the name given to `-o`, with a time before the extension.
#[derive(Clone)]
pub struct FlightFiles {
    folder: PathBuf,
    prefix: String,
    suffix: String,
}

impl FlightFiles {
    /// Fails at once if files cannot be created, instead of at the first stall.
    pub fn new(output: &Path) -> Result<Self> {
        let is_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_folder {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(output);
            made.with_context(|| format!("cannot create {}", output.display()))?;
        }
        let output = if is_folder { &output.join("iowatch.iow") } else { output };
        let ending = output.extension().map(|ending| format!(".{}", ending.display()));
        let series = Self {
            folder: folder(output).to_owned(),
            prefix: format!("{}-", output.file_stem().unwrap_or_default().display()),
            suffix: ending.unwrap_or_default(),
        };
        ReservedFile::new(&series.path(Timestamp::now()), true)?;
        Ok(series)
    }

    pub fn path(&self, time: Timestamp) -> PathBuf {
        self.folder.join(format!("{}{}{}", self.prefix, time.strftime(STAMP), self.suffix))
    }

    /// Deletes the oldest files, including those of earlier runs, until the rest fit in `room`
    /// bytes. Files in `open` are kept.
    fn make_room(&self, room: u64, open: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut files = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let hidden = name.strip_prefix('.').and_then(|name| name.strip_suffix(HIDDEN_ENDING));
            let name = hidden.unwrap_or(&name);
            let stamp = name.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?;
            let file = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            let is_open = open.contains(&self.folder.join(name));
            Some((is_open, DateTime::strptime(STAMP, stamp).ok()?, entry.path(), file.len()))
        }));
        files.sort();
        let mut used: u64 = files.iter().map(|(.., bytes)| bytes).sum();
        let mut deleted = Vec::new();
        for (is_open, _, path, bytes) in files {
            if used <= room || is_open {
                break;
            }
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
            used -= bytes;
            deleted.push(path);
        }
        Ok(deleted)
    }

    pub fn describe(&self) -> String {
        format!("the flight recorder's files in {}", self.folder.display())
    }
}

pub struct FlightWriter {
    pub series: FlightFiles,
    pub clips: ClipWriter,
    pub max_disk: u64,
    pub quiet: bool,
    /// Deleted files that have not been logged yet.
    pub deleted: Vec<PathBuf>,
}

impl FlightWriter {
    fn announce(
        &mut self,
        Clip { path, span: (from, to), cause, is_ended, .. }: &Clip,
        is_new: bool,
    ) {
        let [span, from] = [to - from, *from].map(units::duration);
        let verb = if is_new { "wrote" } else { "finished" };
        let mut message = format!("{verb} {}: {span} from {from} on, for {cause}", path.display());
        if !is_ended {
            message += "; it grows until the incident ends";
        }
        for path in self.deleted.drain(..) {
            message += &format!("; deleted {}", path.display());
        }
        if !self.quiet {
            say(message);
        }
    }
}

impl WriteJob for FlightWriter {
    fn work(&mut self) -> Result<()> {
        let backlog = self.clips.backlog();
        let open = Vec::from_iter(backlog.clips.values().map(|clip| clip.path.clone()));
        if let incoming @ 1.. = backlog.waiting_bytes() {
            let room = self.max_disk.saturating_sub(incoming + SLACK);
            self.deleted.extend(self.series.make_room(room, &open)?);
        }
        let mut failure = None;
        for ClipProgress { clip, outcome } in self.clips.write(backlog) {
            match outcome {
                Ok(is_new) if is_new || clip.is_ended => self.announce(&clip, is_new),
                Ok(_) => {}
                Err(error) => {
                    failure = Some(anyhow!("cannot write {}: {error}", clip.path.display()))
                }
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn finish(self) -> Result<()> {
        let dropped = self.clips.queue.lock().dropped;
        ensure!(
            dropped == 0,
            "{dropped} of {} gave way to worse ones while the disk took nothing",
            self.series.describe()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_made_from_the_oldest_of_its_own_files_only() {
        let folder = tempfile::tempdir().unwrap();
        let series = FlightFiles::new(&folder.path().join("a.iow")).unwrap();
        let ours = [1, 2, 3].map(|second| series.path(Timestamp::from_second(second).unwrap()));
        let others =
            ["a.iow", "a-1.iow", "b-19700101T000000.000Z.iow", "a-19700101T000000.000Z.iow.keep"];
        for path in others.map(|name| folder.path().join(name)).iter().chain(&ours) {
            fs::write(path, [0; 10]).unwrap();
        }
        assert_eq!(series.make_room(19, &[]).unwrap(), ours[..2]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), others.len() + 1);
        assert!(series.make_room(0, &ours[2..]).unwrap().is_empty());
    }
}
