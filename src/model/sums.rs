//! What the kernel has summed in place of records: requests, and the time of threads and CPUs.

use super::kinds::kinds;
use super::{Cause, DeviceId, FileId, InstantBitmap, Kind, Nanos, Op, Origin, Reason, ThreadId};

/// Some durations, as a histogram with their true sum and maximum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times {
    /// How many took about each time.
    pub counts: Vec<(Nanos, u64)>,
    pub sum: Nanos,
    pub max: Nanos,
}

impl Times {
    /// How many took this long or longer.
    pub fn at_least(&self, time: Nanos) -> u64 {
        self.counts.iter().filter(|&&(duration, _)| duration >= time).map(|&(_, count)| count).sum()
    }
}

/// Requests that completed between `since` and the time of the event; or, with `by_thread`, from
/// the time of the event on.
#[derive(Clone, Debug, PartialEq)]
pub struct Sums {
    pub device: DeviceId,
    pub op: Op,
    /// Their thread, or the stand-in for their cgroup.
    pub owner: Option<ThreadId>,
    pub since: Nanos,
    pub bytes: u64,
    pub errors: u64,
    /// Those of unknown latency.
    pub untimed: u64,
    pub latency: Times,
    /// The sum of their times on the device.
    pub device_time: Nanos,
    pub by_thread: Option<ThreadRequestSums>,
}

/// What else is known of the short requests that one thread has made, of about one size.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadRequestSums {
    /// From the first completion to the last.
    pub length: Nanos,
    pub origin: Origin,
    /// That of the first. With many files, the others may have had another.
    pub file: Option<FileId>,
    pub via: Option<DeviceId>,
    pub queue: Times,
    pub device: Times,
    pub on_device: InstantBitmap,
}

impl Sums {
    pub fn new(device: DeviceId, op: Op, since: Nanos) -> Self {
        let (owner, latency, by_thread, [bytes, errors, untimed, device_time]) = Default::default();
        Self { device, op, owner, since, bytes, errors, untimed, latency, device_time, by_thread }
    }

    pub fn count(&self) -> u64 {
        self.untimed.saturating_add(self.latency.at_least(0))
    }
}

/// What a thread does from the time of the event on, all in short stretches. The parts add up to
/// the length of that time, and an event at its end says what the thread does next.
#[derive(Clone, Debug, PartialEq)]
pub struct SummedThread {
    pub thread: ThreadId,
    /// Where it runs last.
    pub cpu: u32,
    pub running: Nanos,
    /// Its time in waits for a CPU, and their number.
    pub runnable: Nanos,
    pub turns: u32,
    /// In plain sleeps.
    pub asleep: Nanos,
    pub waits: Vec<WaitSum>,
    /// When it is in those that have a reason.
    pub waiting: InstantBitmap,
}

impl SummedThread {
    pub fn length(&self) -> Nanos {
        let waits: Nanos = self.waits.iter().map(|wait| wait.time).sum();
        self.running + self.runnable + self.asleep + waits
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaitSum {
    /// `None` for an interruptible sleep.
    pub reason: Option<Reason>,
    pub cause: Cause,
    pub count: u32,
    pub time: Nanos,
}

kinds! {
    /// The figures that come from samples where something was summed, by their names in JSON.
    Estimate {
        SystemIoWait = "io_wait_percent",
        SystemIoWaitTime = "io_wait_ns",
        GreatestDepth = "devices.depth.max",
        BusyTime = "devices.busy_ns",
        Files = "files",
        Interference = "interference",
        Causes = "causes_ns",
        SelectedWaits = "waits_ns",
    }
}

impl Estimate {
    /// What a sentence calls it. The two forms of system I/O wait have one name.
    pub fn words(self) -> Option<&'static str> {
        Some(match self {
            Self::SystemIoWait => "system I/O wait",
            Self::SystemIoWaitTime => return None,
            Self::GreatestDepth => "greatest depth",
            Self::BusyTime => "busy time",
            Self::Files => "files",
            Self::Interference => "interference",
            Self::Causes => "waits for other threads",
            Self::SelectedWaits => "waits by device",
        })
    }
}
