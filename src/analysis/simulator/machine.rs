//! A simulated machine: programs whose threads make requests and sleep on them, and the events
//! that capture would give for that with `--why`. Every thread has a CPU to itself.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::disk::{Design, Disk};
use crate::model::*;
use crate::recording::synthetic;

#[derive(Clone, Debug)]
pub struct Program {
    pub name: &'static str,
    pub disk: usize,
    pub threads: u32,
    /// A thread sends this many requests at once, and sleeps until all have completed.
    pub batch: u32,
    pub op: Op,
    /// Each request has one of these sizes.
    pub sizes: Vec<u32>,
    /// The mean time that a thread computes between batches.
    pub think: Nanos,
    /// After this many batches a thread exits, and a new process takes its place.
    pub lifetime: Option<u32>,
    pub during: Range<Nanos>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub disks: Vec<Design>,
    pub programs: Vec<Program>,
    pub end: Nanos,
}

/// What happened on a machine.
#[derive(Default)]
pub struct Trace {
    /// In order of time.
    pub events: Vec<(Nanos, Event)>,
    /// For each program, when its threads waited, by their own clock.
    pub waits: Vec<Vec<Range<Nanos>>>,
}

pub const SCOPE: &str = "/simulated";

pub fn cgroup(program: &str) -> String {
    format!("{SCOPE}/{program}")
}

pub fn disk_name(disk: usize) -> String {
    format!("sd{}", char::from(b'a' + disk as u8))
}

/// A position for one of a program's threads. A new thread fills it when the last one exits.
struct Worker {
    program: usize,
    rng: Rng,
    /// The thread that has the position, and how many batches it has sent.
    thread: Option<(ThreadId, u32)>,
    first_slot: u32,
}

impl Machine {
    pub fn cpus(&self) -> u32 {
        self.programs.iter().map(|program| program.threads).sum()
    }

    pub fn run(&self, seed: u64) -> Trace {
        let mut trace = Trace { events: Vec::new(), waits: vec![Vec::new(); self.programs.len()] };
        let mut emit = |at: Nanos, event: Event| trace.events.push((at, event));
        let mut disks = Vec::from_iter(self.disks.iter().cloned().map(Disk::new));
        (0..disks.len()).for_each(|disk| emit(0, synthetic::device(disk as u32, &disk_name(disk))));

        let (mut seeds, mut slots, mut threads) = (Rng::with_seed(seed), 0, 0);
        let (mut workers, mut due) = (Vec::new(), BinaryHeap::new());
        for (index, program) in self.programs.iter().enumerate() {
            for _ in 0..program.threads {
                let (cpu, mut rng) = (workers.len() as u32, seeds.fork());
                emit(0, Event::Cpu { cpu, state: CpuState::Idle });
                due.push(Reverse((program.during.start + rng.u64(..=program.think), cpu)));
                workers.push(Worker { program: index, rng, thread: None, first_slot: slots });
                slots += program.batch;
            }
        }
        while let Some(Reverse((now, cpu))) = due.pop() {
            let worker = &mut workers[cpu as usize];
            let (program, rng) = (&self.programs[worker.program], &mut worker.rng);
            let is_over = now >= program.during.end.min(self.end);
            let is_old =
                |(_, batches): &mut (_, u32)| is_over || Some(*batches) == program.lifetime;
            if let Some((thread, _)) = worker.thread.take_if(is_old) {
                emit(now, Event::OffCpu { thread, runnable: false });
                emit(now, Event::ThreadExit(thread));
                emit(now, Event::Cpu { cpu, state: CpuState::Idle });
            }
            if is_over {
                continue;
            }
            let (thread, batches) = worker.thread.get_or_insert_with(|| {
                threads += 1;
                let thread = ThreadId(threads);
                emit(now, Event::Thread(Arc::new(describe(thread, program, worker.program, now))));
                get_cpu(thread, cpu).into_iter().for_each(|event| emit(now, event));
                (thread, 0)
            });
            *batches += 1;

            let (thread, mut woken) = (*thread, now);
            for slot in (worker.first_slot..).take(program.batch as usize).map(Slot) {
                let bytes = *rng.choice(&program.sizes).expect("a program has a size");
                let sector = rng.u64(..1 << 28) * 8;
                let (issued, done) = disks[program.disk].submit(now, bytes, rng);
                let request = Request {
                    slot,
                    device: DeviceId(program.disk as u32),
                    op: program.op,
                    origin: Origin::Direct,
                    sector,
                    bytes,
                    owner: Some(thread),
                    flusher: None,
                    file: None,
                    via: None,
                    prior: Prior::default(),
                };
                emit(now, Event::Queued(request));
                emit(issued, Event::Issued { slot, sector, bytes });
                emit(done, Event::Completed { slot, bytes, errno: 0, timing: Timing::Whole });
                woken = woken.max(done);
            }
            emit(now, Event::OffCpu { thread, runnable: false });
            emit(now, Event::Sleep { thread, reason: Some(Reason::Disk), call: None });
            emit(now, Event::Cpu { cpu, state: CpuState::Idle });
            emit(woken, Event::Wake { thread });
            get_cpu(thread, cpu).into_iter().for_each(|event| emit(woken, event));
            trace.waits[worker.program].push(now..woken.min(self.end));
            due.push(Reverse((woken + 1 + rng.u64(..=2 * program.think), cpu)));
        }
        let ticks = (0..self.end).step_by(100 * MILLISECOND as usize).chain([self.end]);
        ticks.for_each(|at| emit(at, Event::Clock));
        trace.events.retain(|&(at, _)| at <= self.end);
        trace.events.sort_by_key(|&(at, _)| at);
        trace
    }
}

fn get_cpu(thread: ThreadId, cpu: u32) -> [Event; 2] {
    [Event::Cpu { cpu, state: CpuState::Busy }, Event::OnCpu { thread, cpu }]
}

/// Long-lived threads share a process.
fn describe(id: ThreadId, program: &Program, index: usize, now: Nanos) -> Thread {
    let tid = 1000 + id.0;
    let process = match program.lifetime {
        Some(_) => Process { pid: Some(tid), born: now },
        None => Process { pid: Some(100 + index as u32), born: 0 },
    };
    Thread {
        id,
        tid: Some(tid),
        comm: program.name.into(),
        process,
        process_comm: program.name.into(),
        ancestors: vec![Process { pid: Some(1), born: 0 }],
        cgroup: Some(cgroup(program.name).into()),
        kernel: false,
        own: false,
    }
}
