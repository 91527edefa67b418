//! Writes clips to their files. Each write ends with a footer, which the next write replaces, so a
//! file is a complete recording at all times. After a failed write, the batches stay queued for the
//! next try.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clips::{Clip, ClipQueue, SharedQueue};
use super::mcap_file::McapWriter;
use crate::model::{Nanos, Run, SECOND};

/// A growing file is synced once it has gained this much of the run.
const SYNC_EVERY: Nanos = 3 * SECOND;
/// A file's hidden name is a dot, its final name, and this suffix.
pub const HIDDEN_ENDING: &str = ".part";

/// The result of one attempt to write a clip.
pub struct ClipProgress {
    pub clip: Clip,
    /// Whether the file has just been given its final name.
    pub outcome: io::Result<bool>,
}

pub struct ClipWriter {
    run: Arc<Run>,
    pub queue: SharedQueue,
    create: fn(&Path) -> io::Result<File>,
    files: BTreeMap<u64, ClipFile>,
}

struct ClipFile {
    file: File,
    path: PathBuf,
    writer: McapWriter<Vec<u8>>,
    /// Where the footer begins, and the time up to which the file is on the disk.
    length: u64,
    synced: Option<Nanos>,
}

impl ClipWriter {
    pub fn new(run: Arc<Run>, queue: SharedQueue, create: fn(&Path) -> io::Result<File>) -> Self {
        Self { run, queue, create, files: BTreeMap::new() }
    }

    /// A copy of the queue. The queue can change a lot while a disk is stalled, so the caller must
    /// make room for, and [`Self::write`], the same copy.
    pub fn backlog(&self) -> ClipQueue {
        self.queue.lock().clone()
    }

    /// Tries to write all that waits in `backlog`, the most harmful clip first.
    pub fn write(&mut self, backlog: ClipQueue) -> Vec<ClipProgress> {
        let mut clips = Vec::from_iter(backlog.clips);
        self.files.retain(|number, _| clips.iter().any(|(other, _)| other == number));
        clips.sort_by_key(|(_, clip)| std::cmp::Reverse(clip.harm));
        clips.retain(|(_, clip)| clip.bytes > 0);
        let write = |(number, clip)| ClipProgress { outcome: self.write_clip(number, &clip), clip };
        clips.into_iter().map(write).collect()
    }

    fn write_clip(&mut self, number: u64, clip: &Clip) -> io::Result<bool> {
        let is_new = !self.files.contains_key(&number);
        if is_new {
            let file = ClipFile::create(&self.run, clip, self.create)?;
            self.files.insert(number, file);
        }
        let Some(file) = self.files.get_mut(&number) else { return Ok(false) };
        if let Err(error) = file.append(clip) {
            if is_new {
                // The file holds no event yet, so the next try starts afresh.
                let _ = fs::remove_file(&file.path);
                self.files.remove(&number);
            }
            return Err(error);
        }
        if let Some(queued) = self.queue.lock().clips.get_mut(&number) {
            queued.waiting.drain(..clip.waiting.len());
        }
        let is_named = file.sync(clip)?;
        if clip.is_ended {
            self.files.remove(&number);
            self.queue.lock().clips.remove(&number);
        }
        Ok(is_named)
    }
}

impl ClipFile {
    fn create(run: &Run, clip: &Clip, create: fn(&Path) -> io::Result<File>) -> io::Result<Self> {
        let first = clip.waiting.first().map(|batch| batch.head).unwrap_or_default();
        // A clip keeps the run's offsets, and so begins later than zero.
        let writer =
            McapWriter::new(Vec::new(), &Run { from: first.start, ..run.clone() }, first.first)?;
        let mut name = OsString::from(".");
        name.extend([clip.path.file_name().unwrap_or_default(), HIDDEN_ENDING.as_ref()]);
        let path = if clip.is_due { clip.path.clone() } else { clip.path.with_file_name(name) };
        Ok(Self { file: create(&path)?, path, writer, length: 0, synced: None })
    }

    fn append(&mut self, clip: &Clip) -> io::Result<()> {
        if clip.waiting.is_empty() {
            return Ok(());
        }
        let mut writer = self.writer.clone();
        clip.waiting.iter().try_for_each(|batch| writer.write(batch))?;
        let batches = writer.take_bytes();
        let bytes = [&batches[..], &writer.clone().finish()?].concat();
        if let Err(error) = self.file.write_all_at(&bytes, self.length) {
            // Restore the old footer. If that fails too, the file reads as unfinished.
            let footer = self.writer.clone().finish()?;
            let _ = self.file.set_len(self.length + footer.len() as u64);
            let _ = self.file.write_all_at(&footer, self.length);
            return Err(error);
        }
        (self.writer, self.length) = (writer, self.length + batches.len() as u64);
        Ok(())
    }

    /// Returns whether the file has just been given its final name.
    fn sync(&mut self, clip: &Clip) -> io::Result<bool> {
        let is_named = clip.is_due && self.synced.is_none();
        let is_behind = self.synced.is_some_and(|synced| clip.span.1 >= synced + SYNC_EVERY);
        if !(is_named || is_behind || clip.is_ended) {
            return Ok(false);
        }
        self.file.sync_data()?;
        if is_named {
            fs::rename(&self.path, &clip.path)?;
            self.path.clone_from(&clip.path);
            let folder = self.path.parent().filter(|&folder| folder != "");
            File::open(folder.unwrap_or(Path::new(".")))?.sync_all()?;
        }
        self.synced = Some(clip.span.1);
        Ok(is_named)
    }
}
