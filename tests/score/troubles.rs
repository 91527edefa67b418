//! What can go wrong for a program. Each trouble sizes itself by the program's healthy rounds, so
//! that those take about [`Dose::strength`] times as long. Whether they did is for the clients to say.

use std::time::Duration;

use crate::common::*;
use crate::rig::{BANDWIDTH, Rig};

pub struct Trouble {
    pub name: &'static str,
    /// The kinds of finding that are true of it.
    pub kinds: &'static [&'static str],
    pub culprit: Culprit,
    /// Brings it about, until the result is dropped.
    pub begin: for<'a> fn(&'a Rig, &Dose) -> Undo<'a>,
    /// It stops all work, so it is turned on and off to make up its strength.
    pub is_pulsed: bool,
    pub is_io: bool,
    /// It is the program's own doing, and so may be called steady.
    pub is_own: bool,
    /// It may not be staged on a shared machine.
    pub needs_guest: bool,
    pub storage: Storage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Culprit {
    Disk,
    Mount,
    /// The program's own cgroup, or its limit.
    Service,
    /// The processes that [`Rig::offend`] starts.
    Offender,
}

/// What the program's data must be on.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Any,
    Ext4,
    Fuse,
}

/// What a healthy round takes, and how much longer one should.
pub struct Dose {
    pub strength: f64,
    pub round: Duration,
    pub cpu: Duration,
    pub requests: f64,
    /// The bytes that the service has, where the controller tells.
    pub memory: Option<u64>,
}

impl Dose {
    /// What a round should lose.
    pub fn extra(&self) -> Duration {
        self.round.mul_f64(self.strength - 1.0)
    }

    fn delay(&self) -> Duration {
        self.extra().div_f64(self.requests)
    }

    /// As many bytes as the disk moves in that delay.
    fn backlog(&self) -> u64 {
        let bytes = (self.delay().as_secs_f64() * BANDWIDTH as f64) as u64;
        bytes.next_multiple_of(64 * KIB).min(32 * MIB)
    }

    /// What is left of a healthy round's use of something, for each second.
    fn rate(&self, used: f64) -> f64 {
        used / (self.round.as_secs_f64() * self.strength)
    }
}

fn fault(rig: &Rig, rule: Rule) -> Undo<'_> {
    rig.disk.faults().add_first(rule);
    undo(|| rig.disk.faults().remove_first())
}

fn offender<'a>(rig: &'a Rig, script: &str) -> Undo<'a> {
    let process = rig.offend(script);
    undo(|| drop(process))
}

fn squeeze<'a>(rig: &'a Rig, dose: &Dose) -> Undo<'a> {
    let high = dose.memory.expect("the memory controller") as f64 / dose.strength.sqrt();
    rig.service.set("memory.high", &(high as u64).to_string());
    undo(|| rig.service.set("memory.high", "max"))
}

const ON_DISK: Trouble = Trouble {
    name: "none",
    kinds: &[],
    culprit: Culprit::Disk,
    begin: |_, _| Undo::default(),
    is_pulsed: false,
    is_io: true,
    is_own: false,
    needs_guest: false,
    storage: Storage::Any,
};

pub const NONE: &Trouble = &ON_DISK;

pub const TROUBLES: &[Trouble] = &[
    Trouble {
        name: "reader",
        kinds: &["neighbour"],
        culprit: Culprit::Offender,
        begin: |rig, dose| {
            let read = format!("dd if=$DISK of=/dev/null iflag=direct bs={}", dose.backlog());
            offender(rig, &format!("while :; do {read}; done"))
        },
        ..ON_DISK
    },
    Trouble {
        name: "writer",
        kinds: &["neighbour"],
        culprit: Culprit::Offender,
        begin: |rig, dose| {
            let size = format!("bs={} count=64M iflag=count_bytes", dose.backlog());
            let write = format!("dd if=/dev/zero of=$DATA/backup oflag=dsync conv=notrunc {size}");
            offender(rig, &format!("while :; do {write}; done"))
        },
        ..ON_DISK
    },
    Trouble {
        name: "slower",
        kinds: &["device"],
        begin: |rig, dose| fault(rig, Rule::delay(rig.latency + dose.delay())),
        ..ON_DISK
    },
    Trouble {
        name: "pause",
        kinds: &["device"],
        begin: |rig, _| fault(rig, Rule::hold()),
        is_pulsed: true,
        ..ON_DISK
    },
    // A job of the service's own keeps more in flight than the disk takes.
    Trouble {
        name: "queueing",
        kinds: &["queueing", "neighbour"],
        culprit: Culprit::Service,
        begin: |rig, dose| {
            rig.disk.set("queue/scheduler", "mq-deadline");
            let size = (dose.backlog() / 128).next_multiple_of(4 * KIB);
            let job = rig.spawn(
                &rig.service,
                &format!(
                    "fio --name=scan --filename=$DISK --readonly --rw=randread --direct=1 --thread \
                     --ioengine=libaio --iodepth=384 --bs={size} --time_based --runtime=1h"
                ),
            );
            undo(|| drop(job))
        },
        is_own: true,
        ..ON_DISK
    },
    Trouble {
        name: "journal",
        kinds: &["journal", "device"],
        begin: |rig, dose| fault(rig, Rule::delay(dose.delay() * 2).offsets(rig.journal())),
        is_own: true,
        storage: Storage::Ext4,
        ..ON_DISK
    },
    Trouble {
        name: "dirty",
        kinds: &["dirty", "neighbour"],
        culprit: Culprit::Offender,
        begin: |rig, dose| {
            rig.disk.set("bdi/max_bytes", &(4 * MIB + dose.backlog()).to_string());
            rig.disk.set("bdi/strict_limit", "1");
            let write = "dd if=/dev/zero of=$DATA/dump bs=1M count=128 conv=notrunc";
            offender(rig, &format!("while :; do {write}; done"))
        },
        ..ON_DISK
    },
    Trouble {
        name: "errors",
        kinds: &["errors"],
        begin: |rig, _| fault(rig, Rule::fail()),
        needs_guest: true,
        ..ON_DISK
    },
    Trouble {
        name: "io-limit",
        kinds: &["io_limit"],
        culprit: Culprit::Service,
        begin: |rig, dose| {
            // Flushes and the journal's writes are not the cgroup's, and are most of the requests.
            let iops = dose.rate(dose.requests / 4.0).max(2.0);
            rig.service.limit_iops(&rig.disk.name, iops as u32);
            undo(|| rig.service.limit_iops(&rig.disk.name, 1_000_000))
        },
        ..ON_DISK
    },
    Trouble {
        name: "memory",
        kinds: &["memory"],
        culprit: Culprit::Service,
        begin: squeeze,
        needs_guest: true,
        ..ON_DISK
    },
    Trouble {
        name: "swap",
        kinds: &["swap", "memory"],
        culprit: Culprit::Service,
        begin: |rig, dose| {
            let swap = &rig.second_disk.path;
            if !std::fs::read_to_string("/proc/swaps").unwrap().contains(swap) {
                run(&format!("mkswap {swap}"));
                run(&format!("swapon {swap}"));
            }
            squeeze(rig, dose)
        },
        needs_guest: true,
        ..ON_DISK
    },
    Trouble {
        name: "cpu-limit",
        kinds: &["cpu_limit"],
        culprit: Culprit::Service,
        begin: |rig, dose| {
            rig.service.limit_cpu((dose.rate(dose.cpu.as_secs_f64()) * 100.0).max(1.0) as u64);
            undo(|| rig.service.limit_cpu(1000))
        },
        is_io: false,
        ..ON_DISK
    },
    Trouble {
        name: "cpu",
        kinds: &["cpu"],
        culprit: Culprit::Offender,
        begin: |rig, dose| {
            rig.offenders.weigh(10_000);
            rig.service.weigh((10_000.0 * dose.rate(dose.cpu.as_secs_f64())).max(1.0) as u64);
            offender(rig, "for _ in 1 2 3; do taskset -c $CPU md5sum /dev/zero & done; wait")
        },
        is_io: false,
        ..ON_DISK
    },
    Trouble {
        name: "lock",
        kinds: &["lock"],
        culprit: Culprit::Offender,
        begin: |rig, _| {
            let hold = "flock $DATA/lock sh -c 'until rm release; do sleep 0.05; done' 2>/dev/null";
            let holder = rig.offend(hold);
            undo(|| {
                std::fs::write(rig.folder.file("release"), "").unwrap();
                holder.wait();
            })
        },
        is_pulsed: true,
        is_io: false,
        ..ON_DISK
    },
    Trouble {
        name: "remote-fs",
        kinds: &["remote_fs"],
        culprit: Culprit::Mount,
        begin: |rig, _| {
            rig.daemon.set("cgroup.freeze", "1");
            undo(|| rig.daemon.set("cgroup.freeze", "0"))
        },
        is_pulsed: true,
        storage: Storage::Fuse,
        ..ON_DISK
    },
    Trouble {
        name: "frozen",
        kinds: &["frozen"],
        culprit: Culprit::Mount,
        begin: |rig, _| {
            run(&format!("fsfreeze --freeze {}", rig.data));
            undo(|| drop(run(&format!("fsfreeze --unfreeze {}", rig.data))))
        },
        is_pulsed: true,
        needs_guest: true,
        ..ON_DISK
    },
    Trouble {
        name: "stopped",
        kinds: &["stopped"],
        culprit: Culprit::Service,
        begin: |rig, _| {
            rig.service.set("cgroup.freeze", "1");
            undo(|| rig.service.set("cgroup.freeze", "0"))
        },
        is_pulsed: true,
        is_io: false,
        ..ON_DISK
    },
];
