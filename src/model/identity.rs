//! The things that events refer to. An id is never reused within a run, unlike the kernel's numbers.

use serde::{Deserialize, Serialize};

use super::{Name, Nanos};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl From<DeviceId> for u32 {
    fn from(id: DeviceId) -> Self {
        id.0
    }
}

impl From<ThreadId> for u32 {
    fn from(id: ThreadId) -> Self {
        id.0
    }
}

/// A disk, a partition, or one layer of a stack.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub id: DeviceId,
    /// The kernel's name: `sda1`, `dm-0`. All paths of an NVMe namespace share the namespace's.
    pub name: Name,
    /// The device-mapper name.
    pub mapper: Option<Name>,
    /// For a partition, its disk. A request to a partition counts in both rows.
    pub disk: Option<DeviceId>,
    /// The devices that this one is stacked on.
    pub below: Vec<DeviceId>,
    pub link: Option<PcieLink>,
}

/// What a device does with the devices below it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stacking {
    /// The RAID level, or the device mapper's target: `raid1`, `thin-pool`.
    pub kind: Name,
    /// It is a pool that has run out of space.
    pub is_full: bool,
}

/// The narrowest PCIe link between a device and the CPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PcieLink {
    /// The PCI address of the link's downstream end. Devices with the same one share the link.
    pub address: Name,
    pub gigatransfers: f64,
    pub lanes: u32,
    /// The speed and (in `max_lanes`) the width that the downstream end is capable of.
    pub max_gigatransfers: f64,
    pub max_lanes: u32,
    /// Usable bandwidth in each direction.
    pub bytes_per_second: u64,
}

impl PcieLink {
    /// A rate in bytes a second, as a percentage of what the link carries in one direction.
    pub fn percent(&self, rate: f64) -> f64 {
        rate / self.bytes_per_second as f64 * 100.0
    }
}

/// For a hidden path such as `nvme0c1n2`, the namespace that users know: `nvme0n2`.
pub fn nvme_namespace(disk: &str) -> Option<String> {
    let (subsystem, rest) = disk.strip_prefix("nvme")?.split_once('c')?;
    let (_controller, namespace) = rest.split_once('n')?;
    Some(format!("nvme{subsystem}n{namespace}"))
}

/// A process: a pid alone is ambiguous, since the kernel reuses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Process {
    /// `None` where it is not visible in iowatch's PID namespace.
    pub pid: Option<u32>,
    /// When it started, on the kernel's monotonic clock.
    pub born: Nanos,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub id: ThreadId,
    /// `None` where it is not visible in iowatch's PID namespace.
    pub tid: Option<u32>,
    pub comm: Name,
    pub process: Process,
    /// The name of the process's main thread.
    pub process_comm: Name,
    /// The process's parent at its birth, then the parent's parent, and so on.
    pub ancestors: Vec<Process>,
    pub cgroup: Option<Name>,
    pub kernel: bool,
    /// One of iowatch's own threads.
    pub own: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub id: FileId,
    pub path: Name,
    /// The device that holds its filesystem, where there is exactly one.
    pub device: Option<DeviceId>,
}

/// Call stacks, innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stack {
    pub kernel: Vec<Frame>,
    pub user: Vec<Frame>,
    /// The user stack ends before its outermost frame.
    pub truncated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    /// Demangled. `None` where no symbol covers the address.
    pub function: Option<Name>,
    /// The binary or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<Name>,
    /// The offset in the module's file, given where the function is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}
