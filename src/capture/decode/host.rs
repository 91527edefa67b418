//! What the decoder needs to know about the machine. It finds out nothing by itself.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::host::devices::Number;
use crate::host::limits::Limit;
use crate::host::mounts::MountUser;
use crate::model::{Name, PcieLink};

/// Disks and partitions are identified by the kernel's names. One that has gone gives `None`.
pub trait Host {
    /// A disk's sequence number, and its device number if it has one.
    fn identity(&self, disk: &str) -> Option<(u32, Option<Number>)>;

    fn facts(&self, disk: &str) -> DiskFacts;

    /// A device's disk and its partition number; 0 for a whole disk.
    fn disk_and_partition(&self, device: &str) -> Option<(String, u8)>;

    /// A file's full path, given its path within its filesystem and the thread that used it.
    fn path(&mut self, filesystem: Number, within: &Path, user: MountUser) -> Option<PathBuf>;

    /// The device that holds a filesystem.
    fn device(&mut self, filesystem: Number, user: MountUser) -> Option<String>;

    fn mount(&mut self, filesystem: Number, user: MountUser) -> MountNames;

    /// The cgroup that has the limit, and its setting.
    fn limit(&self, limit: Limit, cgroup: &str) -> Option<(String, String)>;

    /// Whether the machine as a whole has had to reclaim memory since this was last asked.
    fn has_reclaimed(&mut self) -> bool;

    /// The name of a process.
    fn comm(&self, pid: u32) -> Option<Name>;
}

#[derive(Clone, Default)]
pub struct DiskFacts {
    pub mapper: Option<Name>,
    /// The devices that it is stacked on.
    pub below: Vec<String>,
    pub has_requests: bool,
    pub link: Option<PcieLink>,
    /// For an NVMe namespace: the number and the sectors of each partition.
    pub partitions: Vec<(u8, Range<u64>)>,
}

#[derive(Default)]
pub struct MountNames {
    pub point: Option<Name>,
    pub kind: Option<Name>,
    /// The server of a network filesystem.
    pub server: Option<Name>,
}
