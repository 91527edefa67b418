//! A made-up machine that fills the rings as the programs would, for benchmarks of the collector.

use super::decode::{Decoder, Settings};
use super::notices::{Notice, Notices};
use super::rings::Rings;
use super::sysfs::Sysfs;
use super::wire::{
    Record, cgroup_record, complete_flag, complete_record, disk_record, request_record,
    shared_header, sleep_kind, start_record, switch_record, thread_record, wake_record,
};
use crate::model::{Event, Nanos};

/// The time between two records of one CPU. A larger machine makes more in the same time.
const STEP: Nanos = 25_600;
/// Requests that are open at any moment, for each CPU.
const DEPTH: u64 = 16;
const FIRST_TID: u64 = 1000;

pub struct Machine {
    cpus: u64,
    devices: u64,
    threads: u64,
    rings: Rings,
    notices: Notices,
    decoder: Decoder,
    time: Nanos,
    requests: u64,
}

impl Machine {
    pub fn new(cpus: u64, devices: u64, threads: u64) -> Self {
        let rings = Rings::simulated(&Rings::sizes(cpus as usize, &Vec::from_iter(0..cpus as u32)));
        let (notices, decoder) =
            (Notices::default(), Decoder::new(0, &Settings::default(), Box::new(Sysfs::new())));
        let mut machine =
            Self { cpus, devices, threads, rings, notices, decoder, time: 0, requests: 0 };
        let root = cgroup_record { id: 1, path_whole: 1, ..cgroup_record::default() };
        machine.notices.push(0, Notice::Cgroup(Box::new(root)));
        for sequence in 1..=devices as u32 {
            let mut disk = disk_record { sequence, ..disk_record::default() };
            disk.name[..8].copy_from_slice(format!("made{sequence:04}").as_bytes());
            machine.notices.push(0, Notice::Disk(disk));
        }
        machine
    }

    fn put(&mut self, cpu: u64, record: Record) {
        self.time += STEP / self.cpus;
        let cpu = (cpu % self.cpus) as u32;
        let position = self.rings.claim(cpu).expect("a fill is smaller than the rings");
        self.rings.seal(cpu, position, record.write(self.time));
    }

    /// The start of the nth request.
    fn request(&self, number: u64) -> start_record {
        start_record {
            address: 0xffff_8000_0000_0000 + number % (2 * DEPTH * self.cpus) * 384,
            sector: number.wrapping_mul(0x9e37_79b9) % (1 << 30),
            disk: ((number % self.devices + 1) as u32) << 8,
            bytes: 4096,
            tid: (FIRST_TID + number % self.threads) as u32,
            ..start_record::default()
        }
    }

    /// Adds requests, each a start, an issue, a sleep, a completion, a wake-up and a switch back.
    /// Returns the number of records.
    pub fn fill(&mut self, requests: u64) -> u64 {
        let began = self.time;
        for number in self.requests..self.requests + requests {
            let new = self.request(number);
            if number < self.threads {
                let (header, tgid) =
                    (shared_header { tid: new.tid, ..shared_header::default() }, new.tid & !7);
                let thread = thread_record {
                    header,
                    tgid,
                    local_tid: new.tid,
                    local_pid: tgid,
                    process_born: tgid.into(),
                    cgroup: 1,
                    ..thread_record::default()
                };
                self.notices.push(self.time, Notice::Thread(Box::new(thread)));
            }
            let start_record { address, sector, disk, bytes, tid: prev_tid, .. } = new;
            let issue =
                request_record { address, sector, disk, bytes, age: 1, ..Default::default() };
            let asleep = switch_record {
                prev_tid,
                sleep: sleep_kind::SLEEP_IO.0 as u8,
                ..Default::default()
            };
            self.put(number, Record::Start(new));
            self.put(number, Record::Issue(issue));
            self.put(number, Record::Switch(asleep));
            let Some(number) = number.checked_sub(DEPTH * self.cpus) else { continue };
            let start_record { address, sector, disk, bytes, tid, .. } = self.request(number);
            let flags = (complete_flag::COMPLETE_FINAL.0 | complete_flag::COMPLETE_ISSUED.0) as u8;
            let end = complete_record {
                address,
                sector,
                disk,
                bytes,
                age: 1,
                flags,
                ..Default::default()
            };
            self.put(number + 1, Record::Complete(end));
            self.put(number + 1, Record::Wake(wake_record { tid, ..Default::default() }));
            self.put(number, Record::Switch(switch_record { next_tid: tid, ..Default::default() }));
        }
        self.requests += requests;
        (self.time - began) / (STEP / self.cpus)
    }

    /// Does the collector's work on what was filled.
    pub fn drain(&mut self, emit: &mut super::Sink) {
        let rings = (&mut self.rings, &mut super::Held::new());
        super::decode_rings(rings, &mut self.notices, &mut self.decoder, [self.time; 2], emit);
        self.decoder.tidy(emit);
        emit(self.time, &Event::Clock);
    }
}
