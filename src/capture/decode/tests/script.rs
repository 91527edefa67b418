//! A made-up host, a decoder, and short ways to write records and to read what came of them.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::capture::decode::MountNames;
use crate::capture::decode::{Decoder, DiskFacts, Host, Settings};
use crate::capture::notices::{Notice, Notices};
use crate::capture::wire::{
    self, Record, bio_complete_record, complete_flag, complete_record, disk_record, number,
    remap_record, request_record, start_record, thread_record,
};
use crate::host::devices::Number;
use crate::host::limits::Limit;
use crate::host::mounts::MountUser;
use crate::model::{Event, Features, Loss, Name, Nanos, Request, Timing};

pub const READ: u8 = wire::op::OP_READ.0 as u8;
pub const WRITE: u8 = wire::op::OP_WRITE.0 as u8;
pub const FLUSH: u8 = wire::op::OP_FLUSH.0 as u8;
pub const FINAL: u8 = (complete_flag::COMPLETE_FINAL.0 | complete_flag::COMPLETE_ISSUED.0) as u8;
pub const PART: u8 = complete_flag::COMPLETE_ISSUED.0 as u8;
pub const DATA_DONE: u8 = PART | complete_flag::COMPLETE_DATA_DONE.0 as u8;
pub const EMPTY: u8 = complete_flag::COMPLETE_EMPTY.0 as u8;

/// Thread ids. The last is a kernel thread.
pub const ANN: u32 = 10;
pub const BOB: u32 = 11;
pub const WORKER: u32 = 12;

/// Each record comes this long after the one before.
pub const STEP: Nanos = 1000;

thread_local! {
    pub static HOST_IS_SHORT: Cell<bool> = const { Cell::new(false) };
}

/// The nth disk, counting from 1, has that sequence number and that device number.
struct Disks(Vec<(&'static str, DiskFacts)>);

impl Host for Disks {
    fn identity(&self, disk: &str) -> Option<(u32, Option<Number>)> {
        let sequence = self.0.iter().position(|&(name, _)| name == disk)? as u32 + 1;
        Some((sequence, Some(number(sequence))))
    }

    fn facts(&self, disk: &str) -> DiskFacts {
        self.0.iter().find(|&&(name, _)| name == disk).unwrap().1.clone()
    }

    fn disk_and_partition(&self, device: &str) -> Option<(String, u8)> {
        if self.identity(device).is_some() {
            return Some((device.into(), 0));
        }
        let (disk, partition) = device.split_at(device.len() - 1);
        Some((disk.into(), partition.parse().ok()?))
    }

    fn path(&mut self, _: Number, within: &Path, _: MountUser) -> Option<PathBuf> {
        Some(within.into())
    }

    fn device(&mut self, _: Number, _: MountUser) -> Option<String> {
        None
    }

    fn mount(&mut self, (_, minor): Number, _: MountUser) -> MountNames {
        MountNames {
            point: Some(format!("/mnt/{minor}").into()),
            kind: Some("madeup".into()),
            server: None,
        }
    }

    fn has_reclaimed(&mut self) -> bool {
        HOST_IS_SHORT.get()
    }

    fn limit(&self, _: Limit, cgroup: &str) -> Option<(String, String)> {
        Some((cgroup.into(), "a limit".into()))
    }

    fn comm(&self, _: u32) -> Option<Name> {
        None
    }
}

pub fn plain_disk() -> DiskFacts {
    DiskFacts { has_requests: true, ..DiskFacts::default() }
}

/// A device that takes bios.
pub fn stacked_on(below: &[&str]) -> DiskFacts {
    DiskFacts { below: below.iter().map(|&name| name.into()).collect(), ..DiskFacts::default() }
}

/// A request or a bio, as each of its records describes it.
#[derive(Clone, Copy)]
pub struct Io {
    pub address: u64,
    pub first_bio: u64,
    pub disk: u32,
    pub op: u8,
    pub sector: u64,
    pub bytes: u32,
    /// The kernel's age of it, in steps. `None` where the kernel has no timestamp.
    pub age: Option<u32>,
}

impl Io {
    /// On the nth disk.
    pub fn new(address: u64, disk: u32, op: u8, sector: u64, bytes: u32) -> Self {
        let first_bio = if bytes > 0 { address + 1000 } else { 0 };
        Self { address, first_bio, disk: disk << 8, op, sector, bytes, age: Some(0) }
    }

    pub fn start(self, tid: u32) -> start_record {
        let Self { address, disk, op, sector, bytes, .. } = self;
        let origin =
            if tid == WORKER { wire::origin::ORIGIN_OTHER } else { wire::origin::ORIGIN_DIRECT };
        let flags = origin.0 as u8;
        start_record { address, disk, op, sector, bytes, tid, flags, ..Default::default() }
    }

    fn request(self) -> request_record {
        let Self { address, first_bio, disk, op, sector, bytes, age } = self;
        let age = age.map_or(0, |age| wire::to_age(Nanos::from(age) * STEP));
        request_record { address, first_bio, disk, op, sector, bytes, age, ..Default::default() }
    }
}

pub struct Script {
    pub decoder: Decoder,
    pub notices: Notices,
    pub events: Vec<(Nanos, Event)>,
    pub time: Nanos,
    starts_by_bio: bool,
}

impl Script {
    pub fn new(starts_by_bio: bool, disks: &[(&'static str, DiskFacts)]) -> Self {
        Self::with(Settings { starts_by_bio, ..Settings::default() }, disks)
    }

    pub fn with_features(features: Features) -> Self {
        Self::with(Settings { features, ..Settings::default() }, &[])
    }

    pub fn with(settings: Settings, disks: &[(&'static str, DiskFacts)]) -> Self {
        let starts_by_bio = settings.starts_by_bio;
        let decoder = Decoder::new(0, &settings, Box::new(Disks(disks.to_vec())));
        let mut notices = Notices::default();
        for (&(name, _), sequence) in disks.iter().zip(1..) {
            let mut disk = disk_record { sequence, dev: sequence, ..Default::default() };
            disk.name[..name.len()].copy_from_slice(name.as_bytes());
            notices.push(0, Notice::Disk(disk));
        }
        for (tid, name) in [(ANN, "ann"), (BOB, "bob"), (WORKER, "worker")] {
            let mut thread = thread_record { tgid: tid, local_pid: tid, ..Default::default() };
            (thread.header.tid, thread.kernel) = (tid, (tid == WORKER).into());
            thread.comm[..name.len()].copy_from_slice(name.as_bytes());
            notices.push(0, Notice::Thread(Box::new(thread)));
        }
        Self { decoder, notices, events: Vec::new(), time: 0, starts_by_bio }
    }

    /// Runs `test` with the records of Linux 6.5 and later, and with those of earlier kernels.
    pub fn on_each_kernel(disks: &[(&'static str, DiskFacts)], test: impl Fn(&mut Self)) {
        for starts_by_bio in [false, true] {
            println!("starts_by_bio: {starts_by_bio}");
            test(&mut Self::new(starts_by_bio, disks));
        }
    }

    pub fn put(&mut self, record: Record) -> &mut Self {
        self.time += STEP;
        let emit = &mut |at, event: &Event| self.events.push((at, event.clone()));
        self.decoder.record(0, self.time, &record.write(self.time), &mut self.notices, emit);
        self
    }

    pub fn notice(&mut self, notice: Notice) -> &mut Self {
        self.time += STEP;
        self.notices.push(self.time, notice);
        self
    }

    pub fn start(&mut self, io: Io, tid: u32) -> &mut Self {
        let address = if self.starts_by_bio { io.first_bio } else { io.address };
        self.put(Record::Start(Io { address, ..io }.start(tid)))
    }

    pub fn issue(&mut self, io: Io) -> &mut Self {
        self.put(Record::Issue(io.request()))
    }

    pub fn requeue(&mut self, io: Io) -> &mut Self {
        self.put(Record::Requeue(io.request()))
    }

    pub fn merge(&mut self, io: Io) -> &mut Self {
        self.put(Record::Merge(io.request()))
    }

    pub fn complete(&mut self, io: Io, flags: u8, status: u8) -> &mut Self {
        let request_record { address, first_bio, disk, op, sector, bytes, age, .. } = io.request();
        let record = complete_record { address, first_bio, disk, sector, ..Default::default() };
        let flags = flags | op;
        self.put(Record::Complete(complete_record { bytes, age, flags, status, ..record }))
    }

    /// Starts, issues and completes a request, in three steps.
    pub fn serve(&mut self, io: Io, tid: u32) -> &mut Self {
        self.start(io, tid).issue(io).complete(io, FINAL, 0)
    }

    /// A bio that joins some request.
    pub fn merge_bio(&mut self, io: Io, tid: u32) -> &mut Self {
        self.put(Record::Extent(Io { address: 0, ..io }.start(tid)))
    }

    pub fn bio_start(&mut self, io: Io, tid: u32) -> &mut Self {
        self.put(Record::BioStart(io.start(tid)))
    }

    pub fn bio_complete(&mut self, io: Io) -> &mut Self {
        let address = io.address;
        self.put(Record::BioComplete(bio_complete_record { address, ..Default::default() }))
    }

    /// The bio at `to.address` is sent to `to`, from that sector of `from`'s disk.
    pub fn remap(&mut self, from: Io, from_sector: u64, to: Io) -> &mut Self {
        let Io { address, disk, op, sector, bytes, .. } = to;
        let record = remap_record { address, disk, op, sector, bytes, ..Default::default() };
        self.put(Record::Remap(remap_record { from_dev: from.disk >> 8, from_sector, ..record }))
    }

    pub fn tidy(&mut self) -> &mut Self {
        let emit = &mut |at, event: &Event| self.events.push((at, event.clone()));
        self.decoder.catch_up(&mut self.notices, self.time, emit);
        self.decoder.tidy(emit);
        self
    }

    /// A line for each request that has ended, with times in steps, then one for each total and
    /// each loss. It panics on a stream that breaks the model's rules, or leaves a request open.
    #[track_caller]
    pub fn outcome(&mut self) -> Vec<String> {
        self.tidy();
        let (mut devices, mut threads) = (HashMap::new(), HashMap::new());
        let (mut open, mut lines) = (crate::track::RequestTracker::default(), Vec::new());
        for &(at, ref event) in &self.events {
            match *event {
                Event::Device(ref it) => drop(devices.insert(it.id, it.name.clone())),
                Event::Thread(ref it) => drop(threads.insert(it.id, it.comm.clone())),
                Event::ForgetThread(id) => drop(threads.remove(&id).unwrap()),
                Event::Queued(request) => {
                    assert!(open.get(request.slot).is_none());
                    open.queue(at, &request, ());
                }
                Event::Issued { slot, sector, bytes } => {
                    open.issue(at, slot, sector, bytes).unwrap();
                }
                Event::Shared { slot, ref shares } => _ = open.share(slot, shares).unwrap(),
                Event::Returned { slot, retry } => _ = open.take_back(at, slot, retry).unwrap(),
                Event::Merged { slot, into } => _ = open.merge(slot, into).unwrap(),
                Event::Completed { slot, bytes, errno, timing } => {
                    let ended = open.remove(slot).unwrap();
                    let Request { device, op, sector, owner, via, .. } = ended.request;
                    let (age, on_device) = (ended.age(at) / STEP, ended.time_on_device(at) / STEP);
                    let name = |id: Option<_>| id.map_or("nobody", |id| &threads[&id]);
                    let shares = ended.shares.as_ref().map(|shares| {
                        let each =
                            shares.iter().map(|it| format!("{} {}", name(it.owner), it.bytes));
                        format!("for {}", Vec::from_iter(each).join(" and "))
                    });
                    let parts = [
                        Some(format!("{} {op:?} {sector}+{bytes}", devices[&device])),
                        shares.or(owner.map(|owner| format!("for {}", threads[&owner]))),
                        via.map(|via| format!("via {}", devices[&via])),
                        (timing != Timing::Unknown).then(|| format!("took {age}")),
                        (timing == Timing::Whole).then(|| format!("device {on_device}")),
                        (ended.retries > 0).then(|| format!("retries {}", ended.retries)),
                        (errno > 0).then(|| format!("errno {errno}")),
                    ];
                    lines.push(Vec::from_iter(parts.into_iter().flatten()).join(", "));
                }
                Event::Gap => open.drain().for_each(drop),
                Event::Sums(ref sums) => {
                    let (device, op, count, bytes) =
                        (sums.device, sums.op, sums.count(), sums.bytes);
                    lines.push(format!("{} {op:?} totals {count}, {bytes}", devices[&device]));
                }
                Event::Lost { loss, count } => lines.push(lost(loss, count)),
                _ => {}
            }
        }
        assert_eq!(open.drain().count(), 0, "requests are left open after {lines:?}");
        lines
    }

    /// The requests and bytes that would be compared with a disk's line in diskstats.
    pub fn counted(&self, disk: &str) -> (u64, u64) {
        let ops = self.decoder.counted()[disk];
        ops.iter().fold((0, 0), |sums, (_, it)| (sums.0 + it.requests, sums.1 + it.bytes))
    }
}

pub fn lost(loss: Loss, count: u64) -> String {
    format!("lost {count} {loss:?}")
}
