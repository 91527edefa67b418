//! Tracks every process that a sweep's step starts, so that none outlives the step.
//!
//! A process group is not enough, since workers such as fio's leave theirs. While a [`Descendants`]
//! exists, iowatch is a subreaper, so orphans remain its descendants. Every child that it did not
//! have before the step belongs to the step.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use procfs::process::{Io, Process, all_processes};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};

/// The time between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_millis(400);
/// When to give up on a killed process. One that is blocked on a device cannot be ended at all.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(10);
pub const POLL: Duration = Duration::from_millis(10);

pub struct Descendants {
    /// The children that iowatch already had, which are left alone.
    inherited: Vec<i32>,
}

#[derive(Clone, Copy)]
struct Descendant {
    pid: Pid,
    ended: bool,
}

impl Descendants {
    /// Call it before starting anything.
    pub fn new() -> Self {
        let children = by_parent().remove(&getpid().as_raw_pid()).unwrap_or_default();
        Self { inherited: children.iter().map(|child| child.pid.as_raw_pid()).collect() }
    }

    pub fn adopt_orphans(&self) -> Result<()> {
        set_child_subreaper(Some(getpid())).context("cannot keep track of the command's processes")
    }

    /// Parents come before their children.
    fn members(&self) -> Vec<Descendant> {
        let mut children = by_parent();
        let mut members = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
        members.retain(|child| !self.inherited.contains(&child.pid.as_raw_pid()));
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(children.remove(&member.pid.as_raw_pid()).unwrap_or_default());
            next += 1;
        }
        members
    }

    /// Sends `signal` to every descendant. Returns how many were still running.
    pub fn signal(&self, signal: Signal) -> u32 {
        let running = self.members().into_iter().filter(|member| !member.ended);
        running.filter(|member| kill_process(member.pid, signal).is_ok()).count() as u32
    }

    /// Kills and reaps the remaining processes, so collect the command's own status first. `asked`
    /// is when they were sent SIGTERM.
    pub fn end(&self, asked: Instant) -> Result<()> {
        loop {
            let members = self.members();
            let Some(survivor) = members.first() else { return Ok(()) };
            anyhow::ensure!(
                asked.elapsed() < KILL_TIMEOUT,
                "process {} did not end when killed; it may be waiting for a stuck device",
                survivor.pid.as_raw_pid(),
            );
            for Descendant { pid, .. } in members {
                if asked.elapsed() >= GRACE {
                    // The process may have ended since it was listed.
                    let _ = kill_process(pid, Signal::KILL);
                }
                // This fails while the process's parent is alive. iowatch inherits it later.
                let _ = waitpid(Some(pid), WaitOptions::NOHANG);
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        // Turning it off cannot fail where turning it on worked.
        let _ = set_child_subreaper(None);
    }
}

fn by_parent() -> BTreeMap<i32, Vec<Descendant>> {
    let mut children: BTreeMap<i32, Vec<Descendant>> = BTreeMap::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat()) {
        // A main thread that has ended shows as a zombie while the others run on.
        let ended = stat.state == 'Z' && stat.num_threads <= 1;
        let member = Pid::from_raw(stat.pid).map(|pid| Descendant { pid, ended });
        children.entry(stat.ppid).or_default().extend(member);
    }
    children
}

/// The bytes in read and write calls of every process that iowatch has reaped, including their own
/// reaped children. The kernel adds those to the process's total but to no thread's, so they are
/// the difference between the two.
pub fn reaped_call_bytes() -> Option<u64> {
    let bytes = |io: Io| io.rchar + io.wchar;
    let myself = Process::myself().ok()?;
    let own: u64 = myself.tasks().ok()?.flatten().flat_map(|task| task.io()).map(bytes).sum();
    Some(bytes(myself.io().ok()?).saturating_sub(own))
}
