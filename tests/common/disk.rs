//! Loop devices in memory. Each is a new kernel device, so no setting or count carries over.
//!
//! This process serves a faulty disk, so do the I/O from a child: a process that is killed while
//! it waits for itself can never end.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Diskstats, Faults, MIB, Scratch, command, fio, fuse, ms, run, wait_until};

/// The sum of its reads' latencies, in milliseconds.
pub const READ_TIME: usize = 3;

const LOOP_CONTROL: &str = "/dev/loop-control";
const LOOP_CTL_ADD: libc::Ioctl = 0x4C80;
const LOOP_CTL_REMOVE: libc::Ioctl = 0x4C81;

pub struct Disk {
    /// Such as `loop412`.
    pub name: String,
    /// Such as `/dev/loop412`.
    pub path: String,
    number: u32,
    fuse: Option<(Arc<Faults>, fuser::BackgroundSession)>,
    folder: Scratch,
}

impl Disk {
    /// As fast as memory, with no faults.
    pub fn plain(mebibytes: u64) -> Self {
        Self::new(mebibytes, None)
    }

    /// A plain one on which each request stays apart, and has all its events on the CPU that made it.
    pub fn for_floods() -> Self {
        let disk = Self::plain(16);
        disk.set("queue/nomerges", "2");
        disk.set("queue/rq_affinity", "2");
        disk
    }

    /// So many requests at full speed, in one of fio's patterns. They all go to the first CPU's ring.
    pub fn flood(&self, pattern: &str, requests: u64) {
        let job =
            "--bs=512 --direct=1 --ioengine=libaio --iodepth=32 --cpus_allowed=0 --norandommap";
        fio(&format!("--filename={} {job} --rw={pattern} --io_size={}", self.path, requests * 512));
    }

    /// A faulty disk that serves one request at a time, so that delays add up.
    pub fn serial(mebibytes: u64) -> Self {
        Self::new(mebibytes, Some(Faults::new(true)))
    }

    /// A faulty disk whose delays overlap, at any depth.
    pub fn parallel(mebibytes: u64) -> Self {
        Self::new(mebibytes, Some(Faults::new(false)))
    }

    fn new(mebibytes: u64, faults: Option<Arc<Faults>>) -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root: use scripts/test");
        for (node, module) in [(LOOP_CONTROL, "loop"), ("/dev/fuse", "fuse")] {
            if !Path::new(node).exists() {
                run(&format!("modprobe {module}"));
            }
        }
        let folder = Scratch::new();
        let image = folder.file("image");
        File::create(&image).unwrap().set_len(mebibytes * MIB).unwrap();
        let fuse = faults.map(|faults| (faults.clone(), fuse::mount(&image, faults)));

        // High numbers keep clear of `losetup --find`, and of tests in another process.
        static MADE: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id() % 89 * 10 + MADE.fetch_add(1, Ordering::Relaxed);
        let mut numbers = (first..first + 900).map(|number| 100 + number % 900);
        let number = numbers.find(|&number| control(LOOP_CTL_ADD, number)).expect("a loop device");
        let name = format!("loop{number}");
        let disk = Self { path: format!("/dev/{name}"), name, number, fuse, folder };

        // With direct I/O and this size limit, one block request is one asynchronous FUSE request.
        let direct = if disk.fuse.is_some() { "on" } else { "off" };
        run(&format!("losetup --direct-io={direct} {} {image}", disk.path));
        disk.set("queue/max_sectors_kb", "512");
        disk.set("queue/scheduler", "none");
        disk.settle();
        disk
    }

    #[track_caller]
    pub fn faults(&self) -> &Faults {
        &self.fuse.as_ref().expect("a plain disk has no faults").0
    }

    pub(super) fn clear_faults(&self) {
        if let Some((faults, _)) = &self.fuse {
            faults.clear();
        }
    }

    /// Writes a sysfs setting, such as `queue/scheduler` or `bdi/max_ratio`.
    #[track_caller]
    pub fn set(&self, setting: &str, value: &str) {
        fs::write(format!("/sys/block/{}/{setting}", self.name), value).expect(setting);
    }

    pub fn stats(&self) -> Diskstats {
        Diskstats::read(&self.name)
    }

    /// A field of its line in diskstats, such as [`READ_TIME`].
    pub fn statistic(&self, field: usize) -> f64 {
        let line = fs::read_to_string(format!("/sys/block/{}/stat", self.name)).unwrap();
        line.split_whitespace().nth(field).unwrap().parse().unwrap()
    }

    /// Waits until nothing is in flight, and until udev has probed the disk where there is udev.
    #[track_caller]
    pub fn settle(&self) -> Diskstats {
        if Path::new("/run/udev/control").exists() {
            run("udevadm settle");
        }
        let mut last = None;
        wait_until("the disk is idle", || {
            let now = self.stats();
            last.replace(now) == Some(now) && now.in_flight == 0
        });
        self.stats()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.clear_faults();
        let _ = command(&format!("losetup --detach {}", self.path)).output();
        // The kernel detaches it only when its last user has gone.
        for _ in 0..500 {
            if control(LOOP_CTL_REMOVE, self.number) {
                break;
            }
            std::thread::sleep(ms(10));
        }
        if let Some((faults, session)) = self.fuse.take() {
            faults.close();
            let _ = session.umount_and_join();
        }
    }
}

fn control(request: libc::Ioctl, number: u32) -> bool {
    let control = File::open(LOOP_CONTROL).unwrap();
    // SAFETY: both requests take a plain number, and touch no memory of ours.
    unsafe { libc::ioctl(control.as_raw_fd(), request, libc::c_ulong::from(number)) >= 0 }
}
