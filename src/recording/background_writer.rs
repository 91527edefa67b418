//! Writes a recording from a thread of its own, so that a stalled disk never stalls capture.
//!
//! Batches wait in memory up to a limit. Past it whole batches are dropped, which a reader sees
//! from the numbers of the events.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::batch::Batch;
use super::mcap_file::McapWriter;
use crate::model::Run;

/// The name under which these writes appear in iowatch's own tables.
pub const THREAD_NAME: &str = "iowatch-record";
const NOTICE_DELAY: Duration = Duration::from_secs(2);
const CRASHED: &str = "its writer crashed";

pub struct BackgroundWriter {
    batches: Sender<Batch>,
    waiting_bytes: Arc<AtomicUsize>,
    limit: u64,
    /// The latest batch was dropped.
    dropping: bool,
    writer: JoinHandle<io::Result<()>>,
    /// Why the writer gave up.
    failure: Arc<OnceLock<String>>,
    /// Disconnects when the writer ends.
    ended: Receiver<()>,
}

impl BackgroundWriter {
    pub fn start(file: File, run: Arc<Run>, limit: u64) -> io::Result<Self> {
        let (batches, queue) = mpsc::channel::<Batch>();
        let waiting_bytes = Arc::new(AtomicUsize::new(0));
        let waiting = waiting_bytes.clone();
        let failure = Arc::new(OnceLock::new());
        let failed = failure.clone();
        let (running, ended) = mpsc::channel();
        let writer = thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
            let _running = running;
            let taken = queue.into_iter().inspect(|batch| {
                waiting.fetch_sub(batch.size(), Relaxed);
            });
            save(&file, &run, 0, taken).inspect_err(|error| _ = failed.set(error.to_string()))
        })?;
        Ok(Self { batches, waiting_bytes, limit, dropping: false, writer, failure, ended })
    }

    /// Never waits. Returns how many events were dropped.
    pub fn send(&mut self, mut batch: Batch) -> u64 {
        // After a drop, wait until the buffer is half empty: one long gap is better than many short
        // ones.
        let limit = if self.dropping { self.limit / 2 } else { self.limit };
        if self.waiting_bytes.load(Relaxed) as u64 > limit {
            self.dropping = true;
            return batch.head.count;
        }
        batch.head.after_stall = std::mem::take(&mut self.dropping);
        self.waiting_bytes.fetch_add(batch.size(), Relaxed);
        // If the writer has failed, `finish` returns why.
        let _ = self.batches.send(batch);
        0
    }

    /// From now on nothing is dropped. A file's last batch must never be, since a reader learns of
    /// a loss only from a later batch.
    pub fn lift_limit(&mut self) {
        self.limit = u64::MAX;
    }

    /// Why the writer has stopped, if it has.
    pub fn failure(&self) -> Option<&str> {
        let crashed = self.writer.is_finished().then_some(CRASHED);
        self.failure.get().map(String::as_str).or(crashed)
    }

    /// Waits for the writer to finish the file, and calls `on_delay` if that takes long.
    pub fn finish(self, on_delay: impl FnOnce()) -> io::Result<()> {
        drop(self.batches);
        if self.ended.recv_timeout(NOTICE_DELAY) == Err(RecvTimeoutError::Timeout) {
            on_delay();
        }
        self.writer.join().map_err(|_| io::Error::other(CRASHED))?
    }
}

/// Writes a whole file, and waits until it is on the disk.
pub fn save(
    file: &File,
    run: &Run,
    first_event: u64,
    batches: impl IntoIterator<Item = impl std::borrow::Borrow<Batch>>,
) -> io::Result<()> {
    let mut writer = McapWriter::new(file, run, first_event)?;
    for batch in batches {
        writer.write(batch.borrow())?;
    }
    writer.finish()?;
    if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
}
