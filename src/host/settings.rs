//! Reads the machine's settings that a remedy may name or needs to know.

use std::collections::BTreeMap;
use std::fs;

use procfs::{Current, Meminfo};

use super::cgroups;
use super::devices::Block;
use super::mount_table::{self, MountTable};

const SYSCTLS: [&str; 4] =
    ["vm.dirty_bytes", "vm.dirty_ratio", "vm.swappiness", "vm.compaction_proactiveness"];
/// Each setting's name, and its file.
const OTHERS: [(&str, &str); 3] = [
    ("init", "/proc/1/comm"),
    ("hugepages.enabled", "/sys/kernel/mm/transparent_hugepage/enabled"),
    ("hugepages.defrag", "/sys/kernel/mm/transparent_hugepage/defrag"),
];
/// The same for the files in each disk's sysfs folder.
const OF_DISKS: [(&str, &str); 6] = [
    ("dev", "dev"),
    ("scheduler", "queue/scheduler"),
    ("nr_requests", "queue/nr_requests"),
    ("discard_max_bytes", "queue/discard_max_bytes"),
    ("sync_speed_max", "md/sync_speed_max"),
    ("sync_speed_min", "md/sync_speed_min"),
];
const MOST_DISKS: usize = 256;
/// The filesystems whose writeback a cgroup's throttle sees. FUSE's daemon does its own writing.
const WITH_CGROUP_WRITEBACK: [&str; 7] =
    ["ext2", "ext3", "ext4", "btrfs", "f2fs", "xfs", "fuseblk"];

pub fn read() -> BTreeMap<String, String> {
    let sysctls = SYSCTLS.map(|it| (it.to_owned(), format!("/proc/sys/{}", it.replace('.', "/"))));
    let others = OTHERS.map(|(name, path)| (name.to_owned(), path.to_owned()));
    let of_disks = names_in("/sys/block").flat_map(|disk| {
        OF_DISKS.map(|(name, file)| (format!("{disk}/{name}"), format!("/sys/block/{disk}/{file}")))
    });
    let read = |(name, path)| Some((name, value(&fs::read_to_string(path).ok()?)?.to_owned()));
    let files = sysctls.into_iter().chain(others).chain(of_disks).filter_map(read);
    let of_filesystems = ext4_data_commits().chain(root_cgroup_writeback());
    files.chain(hierarchies()).chain(memory()).chain(of_filesystems).collect()
}

fn names_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_DISKS);
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// The choice in brackets, or else the first word. An array that inherits its resync speed gives
/// `system`.
fn value(text: &str) -> Option<&str> {
    let inherited = text.contains("(system)").then_some("system");
    inherited.or(text.split(['[', ']']).nth(1)).or(text.split_whitespace().next())
}

/// Where each controller is mounted, as `cgroup1/blkio` or `cgroup2/io`. `cgroup2/core` stands for
/// what version 2 does without a controller.
fn hierarchies() -> Vec<(String, String)> {
    let legacy =
        ["blkio", "cpu", "memory"].map(|it| (format!("cgroup1/{it}"), cgroups::mount(Some(it))));
    let mount = cgroups::mount(None);
    let listed =
        mount.as_ref().and_then(|it| fs::read_to_string(it.join("cgroup.controllers")).ok());
    let controllers = listed.iter().flat_map(|it| it.split_whitespace()).chain(["core"]);
    let unified = controllers.map(|it| (format!("cgroup2/{it}"), mount.clone()));
    let all = legacy.into_iter().chain(unified);
    all.filter_map(|(name, mount)| Some((name, mount?.to_string_lossy().into_owned()))).collect()
}

fn memory() -> impl Iterator<Item = (String, String)> {
    let figures = Meminfo::current().into_iter().flat_map(|info| {
        [("memory.total", info.mem_total), ("memory.available", info.mem_available.unwrap_or(0))]
    });
    figures.map(|(name, bytes)| (name.into(), bytes.to_string()))
}

/// The devices whose ext4 commits wait for everyone's new data, as `sda1/commits_data`.
fn ext4_data_commits() -> impl Iterator<Item = (String, String)> {
    names_in("/proc/fs/ext4").filter_map(|device| {
        let options = fs::read_to_string(format!("/proc/fs/ext4/{device}/options")).ok()?;
        let has = |option| options.lines().any(|line| line == option);
        let does = has("data=journal") || has("data=ordered") && !has("dioread_nolock");
        does.then(|| (format!("{device}/commits_data"), "1".into()))
    })
}

/// The disks whose only filesystem writes back in the name of the root cgroup, as
/// `sdb/root_writeback`, each with the type of that filesystem.
fn root_cgroup_writeback() -> impl Iterator<Item = (String, String)> {
    let table = MountTable::read(&mount_table::path_of("self")).unwrap_or_default();
    table.0.into_iter().filter_map(|(number, mut mounts)| {
        let kind = mounts.pop()?.kind;
        let (disk, _) = Block::with_number(number)?.disk_and_partition()?;
        (!WITH_CGROUP_WRITEBACK.contains(&&*kind) && disk.partitions().len() <= 1)
            .then(|| (format!("{}/root_writeback", disk.name), kind))
    })
}
