//! How a cgroup or a thread is set up, as far as a remedy changes that or must put it back.

use std::collections::BTreeMap;

use super::kinds::kinds;
use super::{Kind, Name};

/// Version 1 of cgroups says "no limit" with the largest multiple of a page, which is above this.
pub const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq)]
pub struct CgroupSettings {
    pub path: Name,
    /// The text of each of its control files, in any hierarchy, with disks by name: `io.max` may be
    /// `sda rbps=max wbps=max riops=10 wiops=max`. `None` once the cgroup has gone.
    pub files: Option<BTreeMap<Name, Name>>,
}

kinds! {
    /// A scheduling policy, by its name in chrt(1). Recordings depend on the order.
    Policy {
        Other = "other",
        Fifo = "fifo",
        RoundRobin = "rr",
        Batch = "batch",
        Idle = "idle",
        Deadline = "deadline",
    }
}

impl Policy {
    pub fn is_realtime(self) -> bool {
        matches!(self, Self::Fifo | Self::RoundRobin | Self::Deadline)
    }
}

/// The scheduling settings of a thread that has just competed for a CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Scheduling {
    pub pid: u32,
    pub tid: u32,
    pub policy: Policy,
    /// For a real-time policy.
    pub priority: u32,
    /// The thread's cgroup in the hierarchy that has the CPU controller.
    pub cgroup: Option<Name>,
    /// The number and the nice value of its session's group, if the kernel groups by session.
    pub autogroup: Option<(u32, i32)>,
}
