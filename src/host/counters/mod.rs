//! Hardware counters, through perf_event.
//!
//! Every counter gives a reading every time. One that cannot be counted has no value and says why;
//! it is never zero, and never the sum of only some of its parts.

mod catalogue;
mod meter;
mod plan;
mod pmu;
#[cfg(test)]
mod tests;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use procfs::Current;
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::catalogue::{CounterSpec, Processor};
use self::meter::{Gain, Meter, Scope};
use self::plan::PmuTopology;
use crate::model::{Name, Reading};

pub struct Counters {
    counters: Vec<Counter>,
    /// The original limit on open files, which commands started later should inherit.
    file_limit: Rlimit,
}

struct Counter {
    name: Name,
    unit: Name,
    scope: Option<Name>,
    meters: Result<Vec<Meter>, Name>,
}

/// What this machine can count: a reading with a value for each counter that works.
pub fn probe() -> Vec<Reading> {
    Counters::open(&[std::process::id()], None).read()
}

impl Counters {
    /// Starts counting. Cache events and page faults follow `pids` and their descendants, present
    /// and future, or the whole machine if there are none. The rest always cover the machine.
    ///
    /// They also follow `command` from its first instruction, if this thread spawns it next.
    pub fn open(pids: &[u32], command: Option<&mut Command>) -> Self {
        let mut scopes = Vec::from_iter(threads(pids).into_iter().map(Scope::Thread));
        scopes.extend(command.is_some().then_some(Scope::NextProgram));
        let scopes = (command.is_some() || !pids.is_empty()).then_some(&scopes[..]);
        let topology = PmuTopology::read(Path::new("/sys"));
        let counters = Self::open_wanted(&topology, &catalogue::wanted(processor()), scopes);
        if let Some(command) = command {
            let limit = counters.file_limit;
            // SAFETY: between fork and exec it makes one system call, and allocates nothing.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        }
        counters
    }

    /// Without `scopes`, all counters cover the whole machine.
    fn open_wanted(
        topology: &PmuTopology,
        wanted: &[CounterSpec],
        scopes: Option<&[Scope]>,
    ) -> Self {
        // A large server needs more descriptors than the usual soft limit. If this fails, so does
        // opening, and the readings say so.
        let file_limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit });

        // Threads come first, before they start others that `scopes` does not list.
        let mut order: Vec<&CounterSpec> = wanted.iter().collect();
        order.sort_by_key(|wanted| !wanted.follows_threads);
        let counters = order.into_iter().flat_map(|wanted| Counter::open(topology, wanted, scopes));
        Self { counters: counters.collect(), file_limit }
    }

    /// What each counter gained since the last call, or since it was opened.
    pub fn read(&mut self) -> Vec<Reading> {
        self.counters.iter_mut().map(Counter::read).collect()
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // Lowering a soft limit cannot fail.
        let _ = setrlimit(Resource::Nofile, self.file_limit);
    }
}

impl Counter {
    /// Opens one counter or, if it is counted by socket, one for each socket.
    fn open(topology: &PmuTopology, wanted: &CounterSpec, scopes: Option<&[Scope]>) -> Vec<Self> {
        let counter = |scope, meters: Result<Vec<Meter>>| Self {
            name: wanted.name.into(),
            unit: wanted.unit.into(),
            scope,
            meters: meters.map_err(reason),
        };
        match topology.sources(wanted) {
            Err(error) => vec![counter(None, Err(error))],
            Ok(sources) if !wanted.follows_threads => {
                let sockets = topology.by_socket(&sources).into_iter();
                sockets.map(|(scope, sources)| counter(scope, meter::on_cpus(&sources))).collect()
            }
            Ok(sources) => match scopes {
                None => vec![counter(None, meter::on_cpus(&sources))],
                Some(scopes) => vec![counter(None, meter::on_threads(&sources, scopes))],
            },
        }
    }

    fn read(&mut self) -> Reading {
        let gain = self.meters.as_mut().map_err(|reason| reason.clone()).and_then(|meters| {
            // All are read even if one fails, so that they begin the next span together.
            let gains: Vec<Result<Gain>> = meters.iter_mut().map(Meter::read).collect();
            gains.into_iter().try_fold(Gain::default(), |sum, gain| {
                let Gain { value, multiplexed } = gain.map_err(reason)?;
                Ok(Gain { value: sum.value + value, multiplexed: sum.multiplexed || multiplexed })
            })
        });
        Reading {
            name: self.name.clone(),
            scope: self.scope.clone(),
            unit: self.unit.clone(),
            value: gain.as_ref().ok().map(|gain| gain.value),
            multiplexed: gain.as_ref().is_ok_and(|gain| gain.multiplexed),
            unavailable: gain.err(),
        }
    }
}

fn reason(error: anyhow::Error) -> Name {
    format!("{error:#}").into()
}

fn processor() -> Processor {
    let identify = |info: procfs::CpuInfo| {
        let number = |field| info.get_field(0, field)?.parse().ok();
        Some(Processor::identify(info.vendor_id(0)?, number("cpu family")?, number("model")?))
    };
    procfs::CpuInfo::current().ok().and_then(identify).unwrap_or(Processor::Other)
}

/// The present threads of `pids` and of their descendants, each once.
fn threads(pids: &[u32]) -> Vec<u32> {
    let (mut pending, mut threads) = (pids.to_vec(), Vec::new());
    while let Some(pid) = pending.pop() {
        let tasks = Process::new(pid as i32).and_then(|process| process.tasks());
        for task in tasks.into_iter().flatten().flatten() {
            threads.push(task.tid as u32);
            pending.extend(task.children().unwrap_or_default());
        }
    }
    threads.sort_unstable();
    threads.dedup();
    threads
}
