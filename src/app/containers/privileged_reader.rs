//! A child process that reads containers' names, so that the process that serves the network cannot
//! read arbitrary files.
//!
//! Only root can read the runtimes' files, so the systemd unit grants `CAP_DAC_READ_SEARCH`.
//! iowatch starts the child with that capability, and then drops it. The child has no other
//! capability. It reads a line with containers' cgroups, and answers with a line that has only
//! their names.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::app::say;
use crate::host::containers;
use crate::model::Name;

const READ_ANY_FILE: CapabilitySet = CapabilitySet::DAC_READ_SEARCH;

static HELPER: Mutex<Option<Child>> = Mutex::new(None);

/// Starts the child if a service manager has granted the capability. Call it before any thread
/// starts, since each thread has capabilities of its own.
pub fn separate() -> Result<()> {
    let is_granted = thread::capability_is_in_ambient_set(READ_ANY_FILE).unwrap_or(false);
    if !is_granted || rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let child = std::env::current_exe().and_then(|program| {
        let mut command = Command::new(program);
        command.arg("read-names").env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    });
    let child = child.context("cannot start the process that reads containers' names")?;
    *HELPER.lock().expect("no other thread") = Some(child);
    keep_only(!READ_ANY_FILE)
}

fn keep_only(kept: CapabilitySet) -> Result<()> {
    let narrowed = thread::capabilities(None).and_then(|held| {
        let [effective, permitted, inheritable] =
            [held.effective, held.permitted, held.inheritable].map(|set| set & kept);
        thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })
    });
    narrowed.context("cannot give up capabilities")
}

/// The child's main loop, which ends when the parent exits.
pub fn serve() -> Result<ExitCode> {
    keep_only(READ_ANY_FILE)?;
    for line in io::stdin().lines() {
        let cgroups: Vec<Name> =
            serde_json::from_str(&line?).context("each line must be a JSON list of cgroups")?;
        writeln!(io::stdout(), "{}", serde_json::to_string(&containers::names(&cgroups))?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Like [`containers::names`], but asks the child if there is one.
pub fn names(cgroups: &[Name]) -> Vec<Option<Name>> {
    let mut helper = HELPER.lock().expect("no panic while it is held");
    match helper.as_mut().map(|child| ask(child, cgroups)) {
        Some(Ok(names)) => return names,
        Some(Err(error)) => {
            say(format_args!("new containers will go by their ids: {error:#}"));
            helper.take().into_iter().for_each(|mut child| drop(child.wait()));
        }
        None => {}
    }
    drop(helper);
    containers::names(cgroups)
}

fn ask(child: &mut Child, cgroups: &[Name]) -> Result<Vec<Option<Name>>> {
    const ENDED: &str = "the process that reads their names has ended";
    let (input, output) = child.stdin.as_mut().zip(child.stdout.as_mut()).context(ENDED)?;
    writeln!(input, "{}", serde_json::to_string(cgroups)?).context(ENDED)?;
    let line = BufReader::new(output).lines().next().context(ENDED)??;
    Ok(serde_json::from_str(&line)?)
}
