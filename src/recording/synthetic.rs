//! A seeded stream of events that looks like a busy machine's, for tests and benchmarks.
//!
//! Every thread does direct 4 KiB requests at random places of a 1 TiB disk, with jitter in every
//! time. Waiting threads have one request each and sleep on it; one more thread keeps many open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::{fs, io};

use super::Batcher;
use super::background_writer::save;
use crate::model::{
    CpuState, Device, DeviceId, Event, Features, File, FileId, Filter, MILLISECOND, Nanos, Op,
    Origin, Prior, Process, Reason, Request, Run, SECOND, Slot, Thread, ThreadId, Timing,
};

#[derive(Clone, Copy)]
pub struct Workload {
    pub requests: u64,
    /// Threads that sleep on each request.
    pub waiters: u32,
    /// Requests that the asynchronous thread keeps open.
    pub depth: u32,
    /// The typical latency. One request in ten thousand takes a thousand times as long.
    pub latency: Nanos,
}

pub fn run() -> Run {
    Run {
        started_unix_ns: 1_800_000_000 * SECOND as i64,
        clock_steps: Default::default(),
        settings: Default::default(),
        kernel: "6.12.0".into(),
        host: "synthetic".into(),
        cpus: 4,
        features: Features::default(),
        missing: Default::default(),
        slow: 100 * MILLISECOND,
        interval: SECOND,
        from: 0,
        filter: Filter::default(),
    }
}

/// Writes a recording of the events that `feed` emits.
pub fn record(
    file: fs::File,
    run: &Run,
    feed: impl FnOnce(&mut dyn FnMut(Nanos, &Event)),
) -> io::Result<()> {
    let (mut batcher, mut finished) = (Batcher::new(run), Vec::new());
    feed(&mut |at, event| {
        if batcher.push(at, event) {
            finished.push(batcher.finish_batch());
        }
    });
    finished.push(batcher.finish_batch());
    let batches = finished.into_iter().collect::<io::Result<Vec<_>>>()?;
    save(&file, run, 0, batches.into_iter().flatten())
}

/// Copies a recording, as if it had been made `later` nanoseconds later.
#[cfg(feature = "bench")]
pub fn copy(from: &std::path::Path, to: &std::path::Path, later: i64) -> anyhow::Result<()> {
    let (recording, mut offset, mut batches) = (super::Recording::open(from)?, 0, Vec::new());
    while let Some(mut found) = recording.next(offset, u64::MAX)?.filter(|it| !it.batch.head.last) {
        found.batch.head.run += later;
        offset = found.end;
        batches.push(found.batch);
    }
    let run = recording.run().clone();
    let run = Run { started_unix_ns: run.started_unix_ns + later, ..run };
    Ok(save(&fs::File::create(to)?, &run, recording.header.first_event, batches)?)
}

pub fn device(id: u32, name: &str) -> Event {
    let (id, name) = (DeviceId(id), name.into());
    Event::Device(Arc::new(Device {
        id,
        name,
        mapper: None,
        disk: None,
        below: vec![],
        link: None,
    }))
}

pub fn thread(id: u32, comm: &str) -> Event {
    Event::Thread(Arc::new(Thread {
        id: ThreadId(id),
        tid: Some(1000 + id),
        comm: comm.into(),
        process: Process { pid: Some(1000 + id), born: id.into() },
        process_comm: comm.into(),
        ancestors: vec![Process { pid: Some(1), born: 0 }],
        cgroup: Some(format!("/system.slice/{comm}.service").into()),
        kernel: false,
        own: false,
    }))
}

impl Workload {
    pub fn generate(self, mut emit: impl FnMut(Nanos, &Event)) {
        let mut seed = 0x9e37_79b9_7f4a_7c15_u64;
        let mut random = |below: u64| {
            seed ^= seed << 13;
            seed ^= seed >> 7;
            seed ^= seed << 17;
            (seed >> 11) % below
        };
        emit(0, &device(0, "nvme0n1"));
        for id in 0..=self.waiters {
            emit(0, &thread(id, &format!("worker{id}")));
            let (id, path) = (FileId(id), format!("/data/table{id}").into());
            emit(0, &Event::File(Arc::new(File { id, path, device: Some(DeviceId(0)) })));
        }
        (0..4).for_each(|cpu| emit(0, &Event::Cpu { cpu, state: CpuState::Busy }));

        // Each slot goes through these steps in turn, for request after request.
        let slots = self.waiters + self.depth;
        let mut next = BinaryHeap::from_iter((0..slots).map(|slot| Reverse((0, slot, 0, 0))));
        let (mut left, mut now, mut clock) = (self.requests, 0, 0);
        while let Some(Reverse((at, number, step, mut sector))) = next.pop() {
            now = at;
            while clock <= now {
                emit(clock, &Event::Clock);
                clock += 50 * MILLISECOND;
            }
            let (slot, cpu, bytes) = (Slot(number), number % 4, 4096);
            let (thread, waits) = (ThreadId(number.min(self.waiters)), number < self.waiters);
            let mut delay = 1000 + random(1000);
            match step {
                0 if left == 0 => continue,
                0 => {
                    (left, sector) = (left - 1, random(1 << 28) * 8);
                    let request = Request {
                        slot,
                        device: DeviceId(0),
                        op: if random(4) == 0 { Op::Write } else { Op::Read },
                        origin: Origin::Direct,
                        sector,
                        bytes,
                        owner: Some(thread),
                        flusher: None,
                        file: Some(FileId(thread.0)),
                        via: None,
                        prior: Prior::default(),
                    };
                    emit(at, &Event::Queued(request));
                }
                1 => emit(at, &Event::Issued { slot, sector, bytes }),
                2 if waits => {
                    emit(at, &Event::Sleep { thread, reason: Some(Reason::Disk), call: None });
                    emit(at, &Event::Cpu { cpu, state: CpuState::Idle });
                }
                3 => {
                    let scale = if random(10_000) == 0 { 1000 } else { 1 };
                    delay = scale * (self.latency / 2 + random(self.latency));
                }
                4 => emit(at, &Event::Completed { slot, bytes, errno: 0, timing: Timing::Whole }),
                5 if waits => emit(at, &Event::Wake { thread }),
                6 if waits => emit(at, &Event::Cpu { cpu, state: CpuState::Busy }),
                _ => delay = 0,
            }
            next.push(Reverse((at + delay, number, (step + 1) % 7, sector)));
        }
        emit(now, &Event::Clock);
    }
}
