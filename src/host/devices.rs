//! Block devices as sysfs shows them, with their stacking.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::model::nvme_namespace;

/// A device number, as major and minor.
pub type Number = (u32, u32);

const ALL: &str = "/sys/class/block";

/// A whole disk or a partition, by its kernel name. It may have gone; then nothing can be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub name: String,
}

impl Block {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned() }
    }

    pub fn with_number((major, minor): Number) -> Option<Self> {
        Self::at(&fs::read_link(format!("/sys/dev/block/{major}:{minor}")).ok()?)
    }

    fn at(folder: &Path) -> Option<Self> {
        Some(Self::new(&folder.file_name()?.to_string_lossy().replace('!', "/")))
    }

    pub fn disks() -> Vec<Self> {
        Self::listed(Path::new("/sys/block"))
    }

    fn listed(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut blocks: Vec<_> = entries.filter_map(|entry| Self::at(&entry.path())).collect();
        blocks.sort_by(|a, b| a.name.cmp(&b.name));
        blocks
    }

    pub fn folder(&self) -> PathBuf {
        Path::new(ALL).join(self.name.replace('/', "!"))
    }

    fn read<T: FromStr>(&self, attribute: &str) -> Option<T> {
        fs::read_to_string(self.folder().join(attribute)).ok()?.trim_end_matches('\n').parse().ok()
    }

    /// The low 24 bits of the number that the kernel gives to each new disk or medium.
    pub fn sequence(&self) -> Option<u32> {
        self.read::<u64>("diskseq").map(|sequence| sequence as u32 & 0xff_ffff)
    }

    pub fn number(&self) -> Option<Number> {
        parse_number(&self.read::<String>("dev")?)
    }

    pub fn sectors(&self) -> u64 {
        self.read("size").unwrap_or(0)
    }

    pub fn mapper(&self) -> Option<String> {
        self.read("dm/name")
    }

    pub fn below(&self) -> Vec<Self> {
        Self::listed(&self.folder().join("slaves"))
    }

    /// Its disk and its partition number; 0 for a whole disk.
    pub fn disk_and_partition(&self) -> Option<(Self, u8)> {
        match self.read("partition") {
            Some(number) => {
                Some((Self::at(fs::canonicalize(self.folder()).ok()?.parent()?)?, number))
            }
            None => Some((self.clone(), 0)),
        }
    }

    /// The number and the sectors of each partition.
    pub fn partitions(&self) -> Vec<(u8, Range<u64>)> {
        let extent = |block: &Self| {
            let start = block.read("start")?;
            Some((block.read("partition")?, start..start + block.sectors()))
        };
        Self::listed(&self.folder())
            .iter()
            .filter(|block| block.name.starts_with(&self.name))
            .filter_map(extent)
            .collect()
    }

    pub fn has_requests(&self) -> bool {
        self.folder().join("mq").exists()
    }

    /// Whether it handles bios without making requests. An NVMe namespace's paths do make requests.
    pub fn is_bio_based(&self) -> bool {
        !self.has_requests() && !self.name.starts_with("nvme")
    }

    /// Whether /proc/diskstats counts its requests.
    pub fn has_statistics(&self) -> bool {
        self.read("queue/iostats") == Some(1)
    }

    pub fn is_idle(&self) -> bool {
        self.read::<String>("inflight")
            .is_some_and(|counts| counts.split_whitespace().all(|count| count == "0"))
    }

    /// For a hidden path, the NVMe namespace that users know.
    pub fn namespace(&self) -> Option<Self> {
        nvme_namespace(&self.name).map(|name| Self { name })
    }
}

pub fn parse_number(text: &str) -> Option<Number> {
    let (major, minor) = text.split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

pub fn split_number(dev: u64) -> Number {
    (rustix::fs::major(dev), rustix::fs::minor(dev))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_kernels_rules() {
        assert_eq!(Block::new("nvme3c12n2").namespace(), Some(Block::new("nvme3n2")));
        assert_eq!(Block::new("nvme3n2").namespace(), None);
    }
}
