//! A made-up machine that does what the programs would, for benchmarks of the collector. Its
//! threads make direct reads one at a time: a sample of those is traced in each span, and the rest
//! is summed.

use super::decode::{Decoder, Settings};
use super::drain::{Backlog, decode_rings};
use super::live_host::LiveHost;
use super::notices::{Notice, Notices};
use super::request_totals::UndecodedSums;
use super::rings::Rings;
use super::wire::{
    Record, cgroup_record, complete_flag, complete_record, disk_record, request_record,
    shared_header, sleep_kind, stamp_bits, start_record, summed_thread, switch_record,
    thread_record, wake_record,
};
use super::{late_records, programs};
use crate::model::{
    DeviceId, Event, Features, InstantBitmap, MILLISECOND, Nanos, Op, Origin, Sums,
    ThreadRequestSums, Times,
};

pub const SPAN: Nanos = 100 * MILLISECOND;
const FIRST_TID: u64 = 1000;
/// The fewest and the most requests in a thread's sample, as in bpf/trace_budget.h. Each request is
/// two events.
const SAMPLE: (u64, u64) = (2, 32);
/// The rings take this many requests at a time.
const BATCH: u64 = 500;
/// How many bins the times of a thread's requests fall in.
const BINS: u64 = 64;

#[derive(Clone, Copy)]
pub struct Size {
    pub cpus: u64,
    pub devices: u64,
    pub threads: u64,
    /// The requests of each thread in each span.
    pub requests: u64,
}

pub struct Simulation {
    size: Size,
    rings: Rings,
    notices: Notices,
    decoder: Decoder,
    time: Nanos,
    /// The time between two records.
    step: Nanos,
    /// How many of each thread's requests in a span are traced.
    sample: u64,
}

impl Simulation {
    pub fn new(size: Size, features: Features) -> Self {
        let Size { cpus, devices, threads, requests } = size;
        let rings = Rings::simulated(&Rings::sizes(cpus as usize, &Vec::from_iter(0..cpus as u32)));
        let decoder = Decoder::new(
            0,
            &Settings { features, ..Settings::default() },
            Box::new(LiveHost::new()),
        );
        let budget = u64::from(programs::budget(cpus as usize, false)) * cpus / 2;
        let sample = match features.sums {
            true => (budget / threads).clamp(SAMPLE.0, SAMPLE.1).min(requests),
            false => requests,
        };
        let step = SPAN / (7 * threads * sample.max(requests.min(2 * sample)));
        let mut simulation =
            Self { size, rings, notices: Notices::default(), decoder, time: 0, step, sample };
        let root = cgroup_record { id: 1, path_whole: 1, ..cgroup_record::default() };
        simulation.notices.push(0, Notice::Cgroup(Box::new(root)));
        for sequence in 1..=devices as u32 {
            let mut disk = disk_record { sequence, ..disk_record::default() };
            disk.name[..8].copy_from_slice(format!("made{sequence:04}").as_bytes());
            simulation.notices.push(0, Notice::Disk(disk));
        }
        for tid in (FIRST_TID..FIRST_TID + threads).map(|tid| tid as u32) {
            let (header, tgid) = (shared_header { tid, ..shared_header::default() }, tid & !7);
            let (local_tid, local_pid, process_born) = (tid, tgid, tgid.into());
            let thread = thread_record {
                header,
                tgid,
                local_tid,
                local_pid,
                process_born,
                cgroup: 1,
                ..Default::default()
            };
            simulation.notices.push(0, Notice::Thread(Box::new(thread)));
        }
        simulation
    }

    fn put(&mut self, cpu: u64, record: Record) {
        self.time += self.step;
        let position = self.rings.claim(cpu as u32).expect("a batch is smaller than the rings");
        self.rings.commit(cpu as u32, position, record.write(self.time));
    }

    /// The CPU, the id and the disk key of the nth thread.
    fn cpu_tid_and_disk(&self, thread: u64) -> (u64, u32, u32) {
        (
            thread % self.size.cpus,
            (FIRST_TID + thread) as u32,
            ((thread % self.size.devices + 1) as u32) << 8,
        )
    }

    /// A switch to the thread, a start, an issue, a sleep, a completion and a wake-up.
    fn trace(&mut self, thread: u64) {
        let (cpu, tid, disk) = self.cpu_tid_and_disk(thread);
        let (address, sector, bytes) =
            (0xffff_8000_0000_0000 + thread * 384, self.time % (1 << 30), 4096);
        let flags = (complete_flag::COMPLETE_FINAL.0 | complete_flag::COMPLETE_ISSUED.0) as u8;
        let sleep = sleep_kind::SLEEP_IO.0 as u8;
        for record in [
            Record::Switch(switch_record { next_tid: tid, ..Default::default() }),
            Record::Start(start_record { address, sector, disk, bytes, tid, ..Default::default() }),
            Record::Issue(request_record {
                address,
                sector,
                disk,
                bytes,
                age: 1,
                ..Default::default()
            }),
            Record::Switch(switch_record { prev_tid: tid, sleep, ..Default::default() }),
            Record::Complete(complete_record {
                address,
                sector,
                disk,
                bytes,
                age: 1,
                flags,
                ..Default::default()
            }),
            Record::Wake(wake_record { tid, ..Default::default() }),
        ] {
            self.put(cpu, record);
        }
    }

    /// Sums the rest of a thread's span, which ends at `end`.
    fn sum(&mut self, thread: u64, end: Nanos) {
        let ((cpu, tid, disk), count) =
            (self.cpu_tid_and_disk(thread), self.size.requests - self.sample);
        let (from, stamp) = (self.time, end - 4 + u64::from(stamp_bits::PHASE_ASLEEP.0));
        let (length, sleep) = ((end - 4 - from) as u32, sleep_kind::SLEEP_IO.0);
        let mut sums = summed_thread {
            stamp,
            from,
            tid,
            cpu: cpu as u16,
            sleep: sleep as u8,
            ..Default::default()
        };
        let waiting = InstantBitmap::of([[from, from.midpoint(end)]]);
        (sums.running, sums.instants) = (length / 2, waiting.0);
        let wait = &mut sums.waits[0];
        (wait.sleep, wait.count, wait.time) = (sleep, count as u32, length - length / 2);
        late_records::queue_thread_sums(&sums, &mut self.notices);

        let (bins, latency) = (count.min(BINS), Nanos::from(length) / 2 / count);
        let counts = (0..bins).map(|bin| (latency + latency * bin / BINS, (count + bin) / bins));
        let times = Times { counts: counts.collect(), sum: latency * count, max: 2 * latency };
        let (queue, device) = (times.clone(), times.clone());
        let requests = ThreadRequestSums {
            length: length.into(),
            origin: Origin::Direct,
            file: None,
            via: None,
            queue,
            device,
            on_device: waiting,
        };
        let (bytes, device_time, by_thread) = (4096 * count, times.sum, Some(requests));
        let sums = Sums {
            bytes,
            latency: times,
            device_time,
            by_thread,
            ..Sums::new(DeviceId(0), Op::Read, from)
        };
        let summed = UndecodedSums { sums, disk, via: 0, owner: tid, file_region: 0, sector: 0 };
        self.notices.push(from, Notice::RequestSums(Box::new(summed)));
    }

    /// Lets one span pass. `collect` is to call [`Self::drain`], and is what a benchmark times.
    pub fn run_span(&mut self, mut collect: impl FnMut(&mut Self, bool)) {
        let (threads, end) = (self.size.threads, self.time + SPAN);
        for number in 0..threads * self.sample {
            self.trace(number % threads);
            if number % BATCH == BATCH - 1 {
                collect(self, false);
            }
        }
        if self.sample < self.size.requests {
            (0..threads).for_each(|thread| self.sum(thread, end));
        }
        self.time = end;
        collect(self, true);
    }

    /// Does the collector's work so far and, with `ends_span`, its work at the end of a span.
    pub fn drain(&mut self, emit: &mut super::Sink, ends_span: bool) {
        let rings = (&mut self.rings, &mut Backlog::new());
        decode_rings(rings, &mut self.notices, &mut self.decoder, [self.time; 2], emit);
        if ends_span {
            self.decoder.tidy(emit);
            emit(self.time, &Event::Clock);
        }
    }
}
