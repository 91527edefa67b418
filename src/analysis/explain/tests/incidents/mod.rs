//! Incidents: their roots, their victims, their time, and how sure they are.

mod cpus;
mod disks;
mod services;

use std::sync::Arc;

use super::script::{MS, Script};
use crate::model::CallKind::{EpollWait, Futex, Poll, Syncfs};
use crate::model::{Detail as D, FindingKind as K, *};

/// Thread 1 writes back to back, each taking as many milliseconds as `latency` says for its start.
fn writer(end: Nanos, latency: impl Fn(Nanos) -> Nanos) -> Script {
    let (mut script, mut now) = (Script::new(1), 0);
    while now < end {
        script.writes([now, now + latency(now)], 1);
        now += latency(now) + 1;
    }
    script.ticks(end);
    script
}

fn incidents(script: &mut Script, end: Nanos) -> Vec<Finding> {
    script.summary(end).findings.iter().filter(|finding| !finding.steady).cloned().collect()
}

/// Threads 1 to `count` are one process, which has answered promptly.
fn server(count: u32) -> Script {
    let mut script = Script::new(0);
    (1..=count).for_each(|id| _ = script.born(0, id, 1));
    for (_, event) in &mut script.0 {
        if let Event::Thread(thread) = event {
            *thread = Arc::new(Thread { process_comm: "db".into(), ..Thread::clone(thread) });
        }
    }
    (0..100).for_each(|at| _ = script.at(at * 10, [reply(1, 2)]));
    script
}

fn reply(id: u32, milliseconds: Nanos) -> Event {
    let (thread, latency) = (Some(ThreadId(id)), milliseconds * MS);
    Event::Reply(Reply { thread, reader: thread, connection: id, latency, ..Reply::default() })
}

fn held(id: u32, cause: Option<Cause>) -> [Event; 1] {
    [Event::Held(ThreadId(id), cause.map(|cause| Hold { cause, note: None }))]
}
