//! A thread that writes to disk for the collector. The collector only wakes it, and so never
//! blocks.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, anyhow};

use super::say;

/// After this long, the end of a run prints what it is waiting for.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

pub trait WriteJob: Send + 'static {
    /// Writes what is new since the last call, and retries what failed before.
    fn work(&mut self) -> Result<()>;

    /// Called after the last [`WriteJob::work`].
    fn finish(self) -> Result<()>;
}

pub struct WriterThread {
    /// `None` once the thread has been asked to finish.
    wake_up: Option<SyncSender<()>>,
    outcome: Receiver<Result<()>>,
    /// What the thread writes, for messages.
    subject: String,
}

impl WriterThread {
    pub fn start(thread_name: &str, subject: String, job: impl WriteJob) -> io::Result<Self> {
        let ((wake_up, wake_ups), (sender, outcome)) = (mpsc::sync_channel(1), mpsc::channel());
        let name = subject.clone();
        let work = move || drop(sender.send(run(job, &wake_ups, &name)));
        thread::Builder::new().name(thread_name.into()).spawn(work)?;
        Ok(Self { wake_up: Some(wake_up), outcome, subject })
    }

    /// Never blocks. If a wake-up is already pending, that one is enough.
    pub fn wake(&self) {
        self.wake_up.iter().for_each(|wake_up| _ = wake_up.try_send(()));
    }

    /// Asks the thread to do its last work and finish, without waiting for it.
    pub fn close(&mut self) {
        self.wake_up = None;
    }

    pub fn finish(mut self) -> Result<()> {
        self.close();
        let outcome = self.outcome.recv_timeout(NOTICE_DELAY).or_else(|error| {
            if error == RecvTimeoutError::Timeout {
                say(format_args!("waiting for the disk to take {}", self.subject));
            }
            self.outcome.recv()
        });
        outcome.map_err(|_| anyhow!("the writer of {} crashed", self.subject))?
    }
}

/// The thread's loop. Logs only the first failure, and the recovery.
fn run(mut job: impl WriteJob, wake_ups: &Receiver<()>, subject: &str) -> Result<()> {
    let mut failed_at = None;
    loop {
        let wake_up = match failed_at {
            Some(_) => wake_ups.recv_timeout(RETRY),
            None => wake_ups.recv().map_err(Into::into),
        };
        if wake_up == Err(RecvTimeoutError::Disconnected) {
            let outcome = job.work();
            return outcome.and(job.finish());
        }
        if failed_at.is_some_and(|at: Instant| at.elapsed() < RETRY) {
            continue;
        }
        match (job.work(), failed_at.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => say(format_args!("{subject} can be written again")),
            (Err(error), earlier) => {
                if earlier.is_none() {
                    say(format_args!("{error:#}; the run goes on, and tries again"));
                }
                failed_at = Some(Instant::now());
            }
        }
    }
}
