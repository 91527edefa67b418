//! Asks the kernel what is in progress, through the programs that the collector runs itself.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{Iter, MapCore, MapFlags, ProgramInput, ProgramMut, libbpf_sys};

use super::programs::Programs;
use super::wire::{self, found_request, limit, owner, task_record};
use crate::host::devices::Block;
use crate::model::{Feature, Name, Nanos};

const MUTEX_PATIENCE: Duration = Duration::from_millis(200);

/// Runs a program, and returns its result.
fn run(program: &ProgramMut, arguments: &[u64], cpu: Option<u32>) -> Option<i32> {
    let mut context: Vec<u8> =
        arguments.iter().flat_map(|argument| argument.to_ne_bytes()).collect();
    let input = ProgramInput {
        context_in: (!context.is_empty()).then_some(&mut context[..]),
        cpu: cpu.unwrap_or(0),
        flags: cpu.map_or(0, |_| libbpf_sys::BPF_F_TEST_RUN_ON_CPU),
        ..ProgramInput::default()
    };
    program.test_run(input).ok().map(|output| output.return_value as i32)
}

impl Programs {
    /// Makes a CPU put its state in its ring. One that has just gone offline does not.
    pub fn survey_cpu(&self, cpu: u32) {
        if self.skeleton.progs.survey_cpu.autoload() {
            run(&self.skeleton.progs.survey_cpu, &[], Some(cpu));
        }
    }

    /// Every task that is visible in this PID namespace. `pause` is called every few hundred.
    pub fn survey_tasks(&self, mut pause: impl FnMut()) -> Result<Vec<task_record>> {
        if !self.has(Feature::Processes) {
            return Ok(Vec::new());
        }
        let link =
            self.skeleton.progs.survey_tasks.attach().context("cannot attach the task iterator")?;
        let mut tasks = Iter::new(&link).context("cannot list the tasks")?;
        let mut bytes = Vec::new();
        while (&mut tasks)
            .take(32 << 10)
            .read_to_end(&mut bytes)
            .context("cannot list the tasks")?
            > 0
        {
            pause();
        }
        Ok(bytes.chunks(size_of::<task_record>()).filter_map(wire::read).collect())
    }

    /// Notes who owns each mutex that a thread sleeps on, for [`Self::survey_tasks`]. This reads
    /// other processes' memory, which can stall, so it runs on a thread that is waited for only
    /// briefly.
    pub fn survey_mutexes(&self) {
        let program = &self.skeleton.progs.survey_mutexes;
        let Some(Ok(mut tasks)) = program.autoload().then(|| Iter::new(&program.attach()?)) else {
            return;
        };
        let (done, has_ended) = mpsc::channel();
        let read = move || done.send(tasks.read_to_end(&mut Vec::new()));
        if thread::Builder::new().spawn(read).is_ok() {
            let _ = has_ended.recv_timeout(MUTEX_PATIENCE);
        }
    }

    /// Marks the connections that have had a request open since `before`, and counts them. It looks
    /// at a few entries, from `first` on.
    pub fn survey_connections(&self, before: Nanos, first: usize) -> i32 {
        run(&self.skeleton.progs.survey_connections, &[before, first as u64], None).unwrap_or(0)
    }

    /// Who has each of these sockets, or reads each of these pipes. It looks at every open file.
    pub fn survey_owners(&self, keys: &[u32]) -> Vec<(u32, owner)> {
        let (owners, unknown) = (&self.skeleton.maps.owners, [0; size_of::<owner>()]);
        let is_entered =
            |key: &&u32| owners.update(&key.to_ne_bytes(), &unknown, MapFlags::ANY).is_ok();
        let entered = Vec::from_iter(keys.iter().filter(is_entered));
        if let Ok(mut files) =
            self.skeleton.progs.survey_owners.attach().and_then(|link| Iter::new(&link))
        {
            // The iterator pauses with an error after each million files.
            while files.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}
        }
        let take = |&key: &u32| {
            let found = owners.lookup(&key.to_ne_bytes(), MapFlags::ANY);
            owners.delete(&key.to_ne_bytes()).ok()?;
            Some((key, wire::read(&found.ok()??)?))
        };
        entered.into_iter().filter_map(take).collect()
    }

    /// The requests that are on a disk now.
    pub fn survey_requests(&self, disk: &Block) -> Vec<found_request> {
        let mut found = Vec::new();
        let (true, Ok(folder)) = (self.has(Feature::EarlierRequests), File::open(disk.folder()))
        else {
            return found;
        };
        for queue in 0.. {
            for first in (0..).step_by(limit::SURVEYED_TAGS.0 as usize) {
                let arguments = [folder.as_raw_fd() as u64, queue, first];
                let (Some(tags @ 0..), Some(answers)) = (
                    run(&self.skeleton.progs.survey_requests, &arguments, None),
                    &self.skeleton.maps.bss_data,
                ) else {
                    return found;
                };
                found.extend(answers.found_requests.iter().take(answers.found_count as usize));
                if first + u64::from(limit::SURVEYED_TAGS.0) >= tags as u64 {
                    break;
                }
            }
        }
        found
    }

    /// Whether the request at a kernel address has left its device or, if it was not there, ended.
    pub fn is_absent(&self, request: u64, on_device: bool) -> bool {
        self.has(Feature::MissedEvents)
            && run(&self.skeleton.progs.survey_presence, &[request, on_device.into()], None)
                == Some(0)
    }

    /// The kernel function at an address, followed by ` [module]` if it is in one.
    pub fn symbol(&self, address: u64) -> Option<Name> {
        run(&self.skeleton.progs.survey_symbol, &[address], None).filter(|&length| length > 0)?;
        Some(wire::name(&self.skeleton.maps.bss_data.as_ref()?.symbol))
    }
}
