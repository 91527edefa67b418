//! This machine's answers to the decoder's questions.

use std::path::{Path, PathBuf};

use super::decode::{DiskFacts, Host, MountNames};
use crate::host::devices::{Block, Number};
use crate::host::limits::Limit;
use crate::host::mounts::{MountUser, Mounts};
use crate::host::{memory, pcie};
use crate::model::Name;

pub struct LiveHost {
    mounts: Mounts,
    reclaimed: u64,
}

impl LiveHost {
    pub fn new() -> Self {
        Self { mounts: Mounts::new(), reclaimed: memory::reclaimed_pages() }
    }
}

impl Host for LiveHost {
    fn identity(&self, disk: &str) -> Option<(u32, Option<Number>)> {
        let block = Block::new(disk);
        Some((block.sequence()?, block.number()))
    }

    fn facts(&self, disk: &str) -> DiskFacts {
        let block = Block::new(disk);
        DiskFacts {
            mapper: block.mapper().map(Into::into),
            below: block.below().into_iter().map(|lower| lower.name).collect(),
            has_requests: block.has_requests(),
            link: pcie::link(&block.folder()),
            partitions: if disk.starts_with("nvme") { block.partitions() } else { Vec::new() },
        }
    }

    fn disk_and_partition(&self, device: &str) -> Option<(String, u8)> {
        Block::new(device).disk_and_partition().map(|(disk, number)| (disk.name, number))
    }

    fn path(&mut self, filesystem: Number, within: &Path, user: MountUser) -> Option<PathBuf> {
        self.mounts.path(filesystem, within, user)
    }

    fn device(&mut self, filesystem: Number, user: MountUser) -> Option<String> {
        self.mounts.device(filesystem, user).map(|block| block.name)
    }

    fn mount(&mut self, filesystem: Number, user: MountUser) -> MountNames {
        let point = self.mounts.point(filesystem, user).map(|it| it.to_string_lossy().into());
        let (kind, server) =
            self.mounts.any(filesystem, user).map(|it| (it.kind, it.server)).unzip();
        MountNames { point, kind: kind.map(Name::from), server: server.flatten().map(Name::from) }
    }

    fn has_reclaimed(&mut self) -> bool {
        std::mem::replace(&mut self.reclaimed, memory::reclaimed_pages()) != self.reclaimed
    }

    fn limit(&self, limit: Limit, cgroup: &str) -> Option<(String, String)> {
        limit.find(cgroup)
    }

    fn comm(&self, pid: u32) -> Option<Name> {
        let comm = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(String::from_utf8_lossy(comm.strip_suffix(b"\n")?).into())
    }
}
