//! Starts and ends the COMMAND that a run watches.

use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::unistd::{self, Gid, Uid, User};
use rustix::process::{Pid, Signal, kill_process};

use super::signals::interrupted;

/// The time between SIGTERM and SIGKILL, for a command that is still running when the run ends.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

/// The user and group that called sudo, if iowatch is running as root through sudo.
pub fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::geteuid().is_root())
}

/// The command for `argv`, which must not be empty. Under sudo it runs as the calling user.
pub fn prepare(argv: &[OsString]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    let Some((uid, gid)) = sudo_caller() else { return command };
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let mut groups = vec![gid];
    if let Ok(Some(user)) = User::from_uid(uid) {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        let listed =
            CString::new(user.name).ok().and_then(|name| unistd::getgrouplist(&name, gid).ok());
        groups = listed.unwrap_or(groups);
    }
    let become_caller = move || {
        unistd::setgroups(&groups)?;
        unistd::setgid(gid)?;
        Ok(unistd::setuid(uid)?)
    };
    // SAFETY: between fork and exec it only makes three system calls, and allocates nothing.
    unsafe { command.pre_exec(become_caller) };
    command
}

pub fn spawn(mut command: Command) -> Result<Child> {
    command
        .spawn()
        .with_context(|| format!("cannot start '{}'", command.get_program().to_string_lossy()))
}

/// A started command. Only `--duration` or a signal stops it early. If the run ends in any other
/// way, even by a panic, iowatch waits for the command.
pub struct Spawned {
    child: Child,
    deadline: Option<Instant>,
}

impl Spawned {
    /// The command may run for `time_left`.
    pub fn new(child: Child, time_left: Duration) -> Self {
        Self { child, deadline: Instant::now().checked_add(time_left) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the command now. Returns its status, or `None` if `--duration` is what ended it.
    pub fn stop(&mut self) -> Result<Option<ExitStatus>> {
        let by_itself = !self.is_running();
        // A signal to iowatch ends the command too, and iowatch then exits with the command's
        // status.
        Ok(Some(stop(&mut self.child)?).filter(|_| by_itself || interrupted()))
    }

    /// Waits until the command ends, its time is up or a signal arrives, then calls [`Self::stop`].
    pub fn wait(&mut self) -> Result<Option<ExitStatus>> {
        let has_time = |deadline: Option<Instant>| deadline.is_none_or(|at| Instant::now() < at);
        while self.is_running() && has_time(self.deadline) && !interrupted() {
            std::thread::sleep(POLL);
        }
        self.stop()
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

/// Ends a command that outlives the run: with SIGTERM, and then SIGKILL.
fn stop(child: &mut Child) -> Result<ExitStatus> {
    if child.try_wait()?.is_none() {
        kill_process(Pid::from_child(child), Signal::TERM)?;
    }
    let asked = Instant::now();
    while child.try_wait()?.is_none() {
        if asked.elapsed() > GRACE {
            child.kill()?;
        }
        std::thread::sleep(POLL);
    }
    Ok(child.wait()?)
}

/// The exit status of a run. An error of iowatch's own takes precedence over the command's status,
/// and its message then includes that status.
pub fn conclude(outcome: Result<()>, status: Option<ExitStatus>) -> Result<ExitCode> {
    match (outcome, status) {
        (Ok(()), _) => Ok(status.map_or(ExitCode::SUCCESS, exit_code)),
        (Err(error), Some(status)) if !status.success() => {
            bail!("{error:#}; the command failed too ({status})")
        }
        (Err(error), _) => Err(error),
    }
}

/// A command's status as a shell would give it.
fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
