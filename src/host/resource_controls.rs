//! Reads a cgroup's limits and weights, and a thread's scheduling settings.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use procfs::process::{Process, StatFlags};

use super::cgroups;
use super::devices::{Block, parse_number};
use crate::model::{CgroupSettings, Name, Policy, Scheduling};

/// The files of cgroup v2, and of each hierarchy of cgroup v1.
const FILES: [(Option<&str>, &[&str]); 4] = [
    (
        None,
        &[
            "io.max",
            "cpu.weight",
            "cpu.idle",
            "cpu.max",
            "memory.low",
            "memory.high",
            "memory.max",
            "memory.peak",
            "memory.swap.max",
        ],
    ),
    (
        Some("blkio"),
        &[
            "blkio.throttle.read_bps_device",
            "blkio.throttle.write_bps_device",
            "blkio.throttle.read_iops_device",
            "blkio.throttle.write_iops_device",
        ],
    ),
    (Some("cpu"), &["cpu.shares", "cpu.idle", "cpu.cfs_quota_us", "cpu.cfs_period_us"]),
    (
        Some("memory"),
        &["memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "memory.max_usage_in_bytes"],
    ),
];

static MOUNTS: LazyLock<[Option<PathBuf>; 4]> =
    LazyLock::new(|| FILES.map(|(hierarchy, _)| cgroups::mount(hierarchy)));

pub fn of_cgroup(path: Name) -> CgroupSettings {
    let mut found = None::<BTreeMap<Name, Name>>;
    for (mount, (_, files)) in MOUNTS.iter().zip(FILES) {
        let folder = mount.as_ref().map(|it| it.join(path.trim_start_matches('/')));
        let Some(folder) = folder.filter(|folder| folder.exists()) else { continue };
        let read = |&file: &&str| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            Some((file.into(), shown(file, &text).into()))
        };
        found.get_or_insert_default().extend(files.iter().filter_map(read));
    }
    CgroupSettings { path, files: found }
}

fn shown(file: &str, text: &str) -> String {
    let by_name = |line: &str| {
        let (number, values) = line.split_once(' ')?;
        Some(format!("{} {values}", Block::with_number(parse_number(number)?)?.name))
    };
    match text.trim().parse::<u64>() {
        // Rounded up, or each reading would count as a change.
        Ok(bytes) if matches!(file, "memory.peak" | "memory.max_usage_in_bytes") => {
            bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(1 << 20)).to_string()
        }
        _ => Vec::from_iter(text.lines().map(|it| by_name(it).unwrap_or(it.into()))).join("\n"),
    }
}

pub fn of_thread(pid: u32, tid: u32) -> Option<Scheduling> {
    let thread = Process::new(tid as i32).ok()?;
    let (hierarchies, stat) = (thread.cgroups().ok()?.0, thread.stat().ok()?);
    // Version 1 shows a thread that exits in the root cgroup.
    if stat.flags & StatFlags::PF_EXITING.bits() != 0 {
        return None;
    }
    let policy = match stat.policy? as i32 {
        libc::SCHED_FIFO => Policy::Fifo,
        libc::SCHED_RR => Policy::RoundRobin,
        libc::SCHED_BATCH => Policy::Batch,
        libc::SCHED_IDLE => Policy::Idle,
        libc::SCHED_DEADLINE => Policy::Deadline,
        _ => Policy::Other,
    };
    let legacy = hierarchies.iter().find(|it| it.controllers.iter().any(|it| it == "cpu"));
    let cgroup = legacy.or(hierarchies.iter().find(|it| it.hierarchy == 0));
    // From inside a cgroup namespace, the path of a cgroup outside it begins with `/..`.
    let cgroup = cgroup.filter(|it| !it.pathname.starts_with("/.."));
    let is_grouped =
        fs::read("/proc/sys/kernel/sched_autogroup_enabled").is_ok_and(|it| it == b"1\n");
    Some(Scheduling {
        pid,
        tid,
        policy,
        priority: stat.rt_priority?,
        cgroup: cgroup.map(|it| it.pathname.as_str().into()),
        autogroup: thread.autogroup().ok().filter(|_| is_grouped).and_then(|it| autogroup(&it)),
    })
}

/// From `/autogroup-12 nice 0`.
fn autogroup(text: &str) -> Option<(u32, i32)> {
    let (number, nice) = text.trim().strip_prefix("/autogroup-")?.split_once(" nice ")?;
    number.parse().ok().zip(nice.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_is_rounded_up_and_other_values_are_kept() {
        assert_eq!(shown("memory.peak", "100000000\n"), (96 << 20).to_string());
        assert_eq!(shown("memory.max", "100000000\n"), "100000000");
        assert_eq!(shown("cpu.max", "max 100000\n"), "max 100000");
        assert_eq!(autogroup("/autogroup-12 nice -3\n"), Some((12, -3)));
    }
}
