//! What the kernel has summed in place of records: requests, and the time of threads and CPUs.

use super::kinds::kinds;
use super::{Cause, DeviceId, FileId, InstantBitmap, Kind, Nanos, Op, Origin, Reason, ThreadId};

/// Some durations, as a histogram with their true sum and maximum.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times {
    /// Pairs of an approximate duration and how many took that long.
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

/// Totals of requests that completed between `since` and the time of the event. With `by_thread`,
/// they complete from the time of the event on instead.
#[derive(Clone, Debug, PartialEq)]
pub struct Sums {
    pub device: DeviceId,
    pub op: Op,
    /// The requests' thread, or the pseudo-owner that represents their cgroup.
    pub owner: Option<ThreadId>,
    pub since: Nanos,
    pub bytes: u64,
    pub errors: u64,
    /// How many have no known latency.
    pub untimed: u64,
    pub latency: Times,
    /// The sum of their times on the device.
    pub device_time: Nanos,
    pub by_thread: Option<ThreadRequestSums>,
}

/// The further details of a [`Sums`] that holds one thread's short requests of about one size.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadRequestSums {
    /// From the first completion to the last.
    pub length: Nanos,
    pub origin: Origin,
    /// The file of the first request. If the thread uses many files, the other requests may have
    /// been for others.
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

/// How a thread spends its time from the event on, summed because every stretch is short. The parts
/// add up to the length of that time, and an event at its end says what the thread does next.
#[derive(Clone, Debug, PartialEq)]
pub struct SummedThread {
    pub thread: ThreadId,
    /// The last CPU that it runs on.
    pub cpu: u32,
    pub running: Nanos,
    /// Its time waiting for a CPU. `turns` is the number of those waits.
    pub runnable: Nanos,
    pub turns: u32,
    /// Its time in interruptible sleeps that have no cause.
    pub asleep: Nanos,
    pub waits: Vec<WaitSum>,
    /// The sampling instants at which it is in a wait that has a `reason`.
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
    /// The figure's name in a sentence. The two forms of system I/O wait have one name.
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
