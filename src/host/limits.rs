//! Reads the setting by which a cgroup limits a resource.

use std::fs;
use std::path::Path;

use super::cgroups;
use super::devices::{Block, Number, parse_number};
use crate::model::UNLIMITED;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Limit {
    /// On this disk, if that is known.
    Throttle(Option<Number>),
    Latency,
    Cost,
    Memory,
    Quota,
}

impl Limit {
    /// Its hierarchy in version 1, and its files in both versions.
    fn files(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Throttle(_) => (
                "blkio",
                &[
                    "io.max",
                    "blkio.throttle.read_iops_device",
                    "blkio.throttle.write_iops_device",
                    "blkio.throttle.read_bps_device",
                    "blkio.throttle.write_bps_device",
                ],
            ),
            Self::Latency => ("blkio", &["io.latency"]),
            Self::Cost => ("blkio", &["io.weight"]),
            Self::Memory => ("memory", &["memory.high", "memory.max", "memory.limit_in_bytes"]),
            Self::Quota => ("cpu", &["cpu.max", "cpu.cfs_quota_us"]),
        }
    }

    /// The cgroup that sets the limit, and its settings. For a throttle and for memory, the
    /// programs have found that cgroup and it is `path`; for the others it is the nearest from
    /// `path` upward.
    pub fn find(self, path: &str) -> Option<(String, String)> {
        let (hierarchy, files) = self.files();
        let mounts = ["", "unified", hierarchy].map(|name| Path::new("/sys/fs/cgroup").join(name));
        let roots = Vec::from_iter(mounts.iter().filter(|mount| cgroups::is_root(mount)));
        let levels = if matches!(self, Self::Throttle(_) | Self::Memory) { 1 } else { usize::MAX };
        Path::new(path).ancestors().take(levels).find_map(|cgroup| {
            let folder = cgroup.strip_prefix("/").ok()?;
            let read = |&file| {
                let mut paths = roots.iter().map(|root| root.join(folder).join(file));
                Some((file, paths.find_map(|path| fs::read_to_string(path).ok())?))
            };
            let device = |number: &str| Block::with_number(parse_number(number)?).map(|it| it.name);
            let binding = self.binding(files.iter().filter_map(read).collect());
            let all = binding.iter().flat_map(|(file, text)| settings(file, text, device));
            let all = Vec::from_iter(all).join(", ");
            (!all.is_empty()).then(|| (cgroup.to_string_lossy().into_owned(), all))
        })
    }

    /// Of a cgroup's files and their texts, keeps only the setting that delayed the thread.
    fn binding(self, mut texts: Vec<(&str, String)>) -> Vec<(&str, String)> {
        match self {
            Self::Throttle(Some(disk)) => {
                let is_its =
                    |line: &&str| line.split(' ').next().and_then(parse_number) == Some(disk);
                for (_, text) in &mut texts {
                    *text = text.lines().find(is_its).unwrap_or_default().to_owned();
                }
            }
            Self::Memory => {
                texts.sort_by_key(|(_, text)| text.trim().parse().unwrap_or(u64::MAX));
                texts.truncate(1);
            }
            _ => {}
        }
        texts
    }
}

/// Each line of a file that sets something, as `io.max riops=10 on sda`.
fn settings(file: &str, text: &str, device: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let line = |line: &str| {
        let (number, values) =
            line.split_once(' ').filter(|(first, _)| first.contains(':')).unzip();
        let values = values.unwrap_or(line);
        let bytes = values.parse::<u64>().ok().filter(|_| file.starts_with("memory."));
        if values.starts_with(['m', '-']) || bytes >= Some(UNLIMITED) {
            return None;
        }
        let values = match bytes {
            Some(bytes) if bytes % (1 << 20) == 0 => format!("{}M", bytes >> 20),
            _ => Vec::from_iter(values.split(' ').filter(|it| !it.ends_with("=max"))).join(" "),
        };
        let on = number.map(|it| format!(" on {}", device(it).unwrap_or(it.into())));
        Some(format!("{file} {values}{}", on.unwrap_or_default()))
    };
    text.lines().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_disk_that_is_held_and_the_lower_memory_limit_bind() {
        let lines = vec![("io.max", "8:16 riops=5\n8:0 riops=10\n".into())];
        assert_eq!(
            Limit::Throttle(Some((8, 0))).binding(lines),
            [("io.max", "8:0 riops=10".into())]
        );
        for (high, lower) in [("max\n", "memory.max"), ("4096\n", "memory.high")] {
            let both = vec![("memory.high", high.into()), ("memory.max", "8192\n".into())];
            assert_eq!(Vec::from_iter(Limit::Memory.binding(both).iter().map(|it| it.0)), [lower]);
        }
    }

    #[test]
    fn only_what_is_set_is_named() {
        for (file, text, expected) in [
            ("io.max", "8:0 rbps=max wbps=max riops=10 wiops=max\n", "io.max riops=10 on sda"),
            (
                "blkio.throttle.read_bps_device",
                "8:16 4096",
                "blkio.throttle.read_bps_device 4096 on 8:16",
            ),
            ("memory.max", "33554432\n", "memory.max 32M"),
            ("memory.high", "max\n", ""),
            ("memory.limit_in_bytes", "9223372036854771712\n", ""),
            ("cpu.max", "10000 100000\n", "cpu.max 10000 100000"),
            ("cpu.max", "max 100000\n", ""),
            ("cpu.cfs_quota_us", "-1\n", ""),
        ] {
            let device = |number: &str| (number == "8:0").then(|| "sda".into());
            assert_eq!(settings(file, text, device).concat(), expected);
        }
    }
}
