//! The table of causes: where a thread's time goes. Outputs walk it, so a new cause is a row here,
//! its detection, and its test. docs/architecture.md has the steps.

use std::ops::{AddAssign, Deref, DerefMut};

use serde::{Serialize, Serializer};

use super::kinds::{kinds, table};
use super::{Feature, Kind, Nanos, Per};

table! {
    /// Where two causes apply at once, the one listed first is used.
    Cause: CauseRow {
        /// By a signal or a debugger, or in a frozen cgroup.
        Stopped = "stopped" {
            label: "stopped",
            colours: ["#3d3d3d", "#e8e8e8"],
            is_stall: true,
            needs: Some(Feature::Stops),
        }
        Frozen = "frozen" {
            label: "waiting for a frozen filesystem or device",
            colours: ["#3b528b", "#7f9be0"],
            is_stall: true,
            needs: Some(Feature::Locks),
        }
        IoLimit = "io_limit" {
            label: "held by an I/O limit",
            colours: ["#b8860b", "#e6b422"],
            is_stall: true,
            needs: Some(Feature::IoLimits),
        }
        Swap = "swap" {
            label: "waiting for swap",
            colours: ["#8c564b", "#c08a7d"],
            is_stall: true,
            needs: Some(Feature::Memory),
        }
        Memory = "memory" {
            label: "short of memory",
            colours: ["#7b3294", "#b07cc6"],
            is_stall: true,
            needs: Some(Feature::Memory),
        }
        RemoteFs = "remote_fs" {
            label: "waiting for a remote filesystem",
            colours: ["#008080", "#3cb8b8"],
            is_stall: true,
            needs: Some(Feature::WaitSites),
        }
        Dirty = "dirty" {
            label: "throttled for dirtying pages",
            colours: ["#cc79a7", "#cc79a7"],
            is_stall: true,
            needs: Some(Feature::WaitReasons),
        }
        Journal = "journal" {
            label: "waiting for the journal",
            colours: ["#d55e00", "#f07c28"],
            is_stall: true,
            needs: Some(Feature::WaitReasons),
        }
        /// In libaio or io_uring, while that has requests in flight.
        Async = "async" {
            label: "waiting for asynchronous I/O",
            colours: ["#56b4e9", "#a5dcfa"],
            is_stall: true,
            needs: Some(Feature::AsyncWaits),
        }
        Disk = "disk" {
            label: "waiting for the disk",
            colours: ["#0072b2", "#2f8ad0"],
            is_stall: true,
            needs: None,
        }
        Lock = "lock" {
            label: "waiting for a lock",
            colours: ["#b2182b", "#ef6a74"],
            is_stall: true,
            needs: Some(Feature::WaitSites),
        }
        /// It also stands for a recording's causes that this version does not know.
        Other = "other" {
            label: "blocked on something else",
            colours: ["#a3a9b3", "#68717e"],
            is_stall: true,
            needs: None,
        }
        Running = "running" {
            label: "running",
            colours: ["#009e73", "#2cc295"],
            is_stall: false,
            needs: Some(Feature::Why),
        }
        CpuLimit = "cpu_limit" {
            label: "held by a CPU quota",
            colours: ["#808000", "#bcbd22"],
            is_stall: true,
            needs: Some(Feature::Why),
        }
        CpuQueue = "cpu_queue" {
            label: "waiting for a CPU",
            colours: ["#e69f00", "#f0c05a"],
            is_stall: true,
            needs: Some(Feature::Why),
        }
        /// Blocked writing to a full pipe or socket.
        Backpressure = "backpressure" {
            label: "waiting for a reader",
            colours: ["#5e4fa2", "#9e9ac8"],
            is_stall: true,
            needs: Some(Feature::Backpressure),
        }
        /// Waiting for the answer to what it sent on a connection that it opened.
        Peer = "peer" {
            label: "waiting for an answer",
            colours: ["#17687a", "#6cd4e8"],
            is_stall: true,
            needs: Some(Feature::Replies),
        }
        /// Asleep waiting for another thread, while that thread was itself held up.
        Thread = "thread" {
            label: "waiting for another thread",
            colours: ["#e7298a", "#f781bf"],
            is_stall: true,
            needs: Some(Feature::Why),
        }
        Idle = "idle" {
            label: "idle",
            colours: ["#e3e6ea", "#30363d"],
            is_stall: false,
            needs: Some(Feature::Why),
        }
    }
}

pub struct CauseRow {
    /// Follows a duration: "12 ms waiting for the disk".
    pub label: &'static str,
    /// On a light page, and on a dark one.
    pub colours: [&'static str; 2],
    /// The thread is held up.
    pub is_stall: bool,
    /// The feature without which such time goes unseen, or is counted under another cause.
    pub needs: Option<Feature>,
}

impl Cause {
    #[inline]
    pub fn is_stall(self) -> bool {
        self.row().is_stall
    }

    /// Whether the thread waits for a device's requests.
    pub fn is_on_device(self) -> bool {
        matches!(self, Self::Dirty | Self::Journal | Self::Async | Self::Disk)
    }

    pub fn needs_why(self) -> bool {
        self.row().needs.is_some_and(Feature::comes_with_why)
    }
}

/// Time by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Causes {
    nanos: Per<Cause, Nanos, { Cause::ALL.len() }>,
    /// The causes cover all of the thread's time, as they do when chains are followed.
    whole: bool,
}

impl Causes {
    /// The part in which the thread was held up.
    pub fn stalled(&self) -> Nanos {
        self.iter().filter(|(cause, _)| cause.is_stall()).map(|(_, nanos)| nanos).sum()
    }

    /// The stall cause with the most time.
    pub fn worst(&self) -> Option<Cause> {
        let stalls = self.iter().filter(|&(cause, &nanos)| cause.is_stall() && nanos > 0);
        stalls.max_by_key(|&(_, nanos)| nanos).map(|(cause, _)| cause)
    }

    /// Makes the causes add up to `time`, by giving `cause` whatever the others leave.
    pub fn complete(&mut self, cause: Cause, time: Nanos) {
        self[cause] = 0;
        self[cause] = time.saturating_sub(self.total());
        self.whole = true;
    }
}

impl Deref for Causes {
    type Target = Per<Cause, Nanos, { Cause::ALL.len() }>;

    fn deref(&self) -> &Self::Target {
        &self.nanos
    }
}

impl DerefMut for Causes {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.nanos
    }
}

impl AddAssign for Causes {
    fn add_assign(&mut self, other: Self) {
        self.nanos += other.nanos;
        self.whole |= other.whole;
    }
}

impl Serialize for Causes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().filter(|(cause, _)| self.whole || !cause.needs_why()))
    }
}

kinds! {
    /// The five kinds of sleep that `waits_ns`, the CSV's columns and the metrics' `reason` label
    /// have. Scripts add them up, so there will be no more. All but `Other` are I/O wait.
    Reason {
        Disk = "disk",
        Journal = "journal",
        Dirty = "dirty",
        Async = "async",
        Other = "other",
    }
}

impl Reason {
    #[inline]
    pub fn is_io(self) -> bool {
        self != Self::Other
    }

    /// The cause of such a sleep, where no more is known.
    #[inline]
    pub fn cause(self) -> Cause {
        match self {
            Self::Disk => Cause::Disk,
            Self::Journal => Cause::Journal,
            Self::Dirty => Cause::Dirty,
            Self::Async => Cause::Async,
            Self::Other => Cause::Other,
        }
    }
}

pub type PerReason<V> = Per<Reason, V, { Reason::ALL.len() }>;
pub type Waits = PerReason<Nanos>;

impl Waits {
    /// The part that is I/O wait.
    pub fn io(&self) -> Nanos {
        self.total() - self[Reason::Other]
    }
}
