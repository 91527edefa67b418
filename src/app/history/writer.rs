//! Opens a history's folder for a run, and writes to it from the history's own thread.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::{HistoryOptions, now};
use crate::app::say;
use crate::app::writer_thread::WriteJob;
use crate::history::{PendingWrites, RecordingRow, RetentionLimits, Store};
use crate::model::{Nanos, Run};
use crate::recording::{Clip, ClipProgress, ClipWriter};

/// The name under which these writes appear in iowatch's own tables.
pub const THREAD_NAME: &str = "iowatch-history";
/// A run waits this long for its history's disk, and then starts without it.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// What the collector and the writer share. No lock is held across I/O.
#[derive(Default)]
pub struct WriterInbox {
    pending: Mutex<PendingWrites>,
    /// Added to the run's incident ids to give the history's. It is zero, unless the run started
    /// before the history could be opened.
    pub id_offset: OnceLock<u64>,
}

impl WriterInbox {
    pub fn pending(&self) -> MutexGuard<'_, PendingWrites> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A history that is locked for this run, or will be once its disk answers.
pub struct OpenedHistory {
    pub(super) folder: PathBuf,
    pub(super) limits: RetentionLimits,
    /// The id of its last incident, if that is known yet.
    pub last_id: Option<u64>,
    store: Receiver<Store>,
}

fn cannot_keep(folder: &Path) -> String {
    format!("cannot keep a history in {}", folder.display())
}

impl OpenedHistory {
    /// Fails if the folder is in use or unusable, but not if its disk is full or stalled.
    pub fn open(options: &HistoryOptions) -> Result<Option<Self>> {
        let Some(folder) = options.history.clone() else { return Ok(None) };
        let ((send_outcome, outcomes), (send_store, store)) = (mpsc::channel(), mpsc::channel());
        let (limits, mut opening) =
            (options.limits(), Store::new(&folder, options.limits(), now()));
        thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            let claimed = opening.claim();
            let is_claimed = claimed.is_ok();
            // If the run has already started, nobody receives this. The writer then reports the
            // failure.
            let _ = send_outcome.send(claimed.map(Some));
            if is_claimed {
                let _ = send_outcome.send(opening.prepare(now()).map(|()| None));
            }
            drop(send_outcome);
            let _ = send_store.send(opening);
        })?;
        let mut last_id = None;
        loop {
            match outcomes.recv_timeout(OPEN_TIMEOUT) {
                Ok(Ok(id)) => last_id = last_id.or(id),
                Ok(Err(error)) if Store::is_transient(&error) => {}
                Ok(Err(error)) => return Err(error.context(cannot_keep(&folder))),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let shown = folder.display();
                    say(format_args!(
                        "warning: the disk of {shown} is slow to answer; the run goes on meanwhile"
                    ));
                    break;
                }
            }
        }
        Ok(Some(Self { folder, limits, last_id, store }))
    }

    pub(super) fn writer(
        self,
        run: Arc<Run>,
        clips: ClipWriter,
        shared: Arc<WriterInbox>,
    ) -> HistoryWriter {
        if self.last_id.is_some() {
            shared.id_offset.get_or_init(|| 0);
        }
        HistoryWriter { opened: self, store: None, run, clips, shared }
    }
}

pub struct HistoryWriter {
    opened: OpenedHistory,
    store: Option<Store>,
    run: Arc<Run>,
    clips: ClipWriter,
    shared: Arc<WriterInbox>,
}

fn file_name(clip: &Clip) -> String {
    clip.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl HistoryWriter {
    fn write(&mut self, store: &mut Store, pending: &mut PendingWrites) -> Result<()> {
        let last_id = store.claim()?;
        let id_offset = *self.shared.id_offset.get_or_init(|| last_id);
        let unix = |offset: Nanos| self.run.unix_ns(offset).max(0) as Nanos;
        let backlog = self.clips.backlog();
        let (incoming, open) =
            (backlog.waiting_bytes(), Vec::from_iter(backlog.clips.values().map(file_name)));
        // Rows are stored before their files, since pruning deletes a recording without a row
        // first.
        for clip in backlog.clips.values() {
            let span = (unix(clip.span.0), unix(clip.span.1));
            pending.add_recording(RecordingRow { name: file_name(clip), span, harm: clip.harm });
        }
        // Prune even if saving has failed.
        let saved = store.save(&self.run, pending, id_offset, now());
        let pruned = store.make_room(incoming, &open, now());
        // On a nearly full disk, verdicts and totals get the space before recordings do.
        saved?;
        for ClipProgress { clip, outcome } in self.clips.write(backlog) {
            outcome.with_context(|| file_name(&clip))?;
        }
        pruned
    }
}

impl WriteJob for HistoryWriter {
    fn work(&mut self) -> Result<()> {
        let store = self.store.take().or_else(|| self.opened.store.recv().ok());
        let mut store = store.ok_or_else(|| anyhow!("the writer of the history crashed"))?;
        let mut pending = std::mem::take(&mut *self.shared.pending());
        let outcome = self.write(&mut store, &mut pending);
        let mut later = self.shared.pending();
        pending.extend(std::mem::take(&mut later));
        *later = pending;
        drop(later);
        store.warnings.drain(..).for_each(|warning| say(format_args!("warning: {warning}")));
        let dropped = std::mem::take(&mut self.clips.queue.lock().dropped);
        if dropped > 0 {
            say(format_args!(
                "warning: while the history's disk took nothing, {dropped} of the least harmful recordings found no room in memory"
            ));
        }
        self.store = Some(store);
        outcome.with_context(|| {
            format!("cannot write the history in {}", self.opened.folder.display())
        })
    }

    fn finish(self) -> Result<()> {
        self.store.into_iter().for_each(Store::close);
        Ok(())
    }
}
