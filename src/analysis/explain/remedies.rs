//! What to do about each kind of finding. A setting is named with its value, where that is known.

use super::disks::{DiskCause, Doubt};
use super::waits::Path;
use crate::analysis::measure::cgroups;
use crate::model::units::shell_word;
use crate::model::{CallKind, Detail, Finding, FindingKind, Op, Origin, Root, Run};

/// Words in a limit, and the property by which systemd sets each.
const PROPERTIES: [(&[&str], &str); 9] = [
    (&["riops", "read_iops"], "IOReadIOPSMax"),
    (&["wiops", "write_iops"], "IOWriteIOPSMax"),
    (&["rbps", "read_bps"], "IOReadBandwidthMax"),
    (&["wbps", "write_bps"], "IOWriteBandwidthMax"),
    (&["io.latency"], "IODeviceLatencyTargetSec"),
    (&["io.cost"], "IOWeight"),
    (&["memory.high"], "MemoryHigh"),
    (&["memory.max", "memory.limit"], "MemoryMax"),
    (&["cpu."], "CPUQuota"),
];

/// `vm.swappiness (now 60)`, or `sda's scheduler (now none)`.
fn setting(run: &Run, disk: Option<&str>, name: &str) -> String {
    let (key, shown) = match disk {
        Some(disk) => (format!("{disk}/{name}"), format!("{disk}'s {name}")),
        None => (name.into(), name.into()),
    };
    shown + &run.settings.get(&key).map(|now| format!(" (now {now})")).unwrap_or_default()
}

/// The one of the two that is in force.
fn dirty_limit(run: &Run) -> String {
    let has_bytes = run.settings.get("vm.dirty_bytes").is_some_and(|it| it != "0");
    setting(run, None, if has_bytes { "vm.dirty_bytes" } else { "vm.dirty_ratio" })
}

pub fn commands(finding: &Finding) -> Vec<String> {
    let culprit = finding.culprit.clone().unwrap_or_default();
    // A name that was not UTF-8 has lost bytes, and would be another path.
    let mount = culprit.mount.as_ref().filter(|mount| !mount.contains(char::REPLACEMENT_CHARACTER));
    let frozen = mount.filter(|_| finding.kind == FindingKind::Frozen);
    Vec::from_iter(frozen.map(|mount| format!("fsfreeze --unfreeze {}", shell_word(mount))))
}

pub fn remedy(finding: &Finding, path: &Path, cause: Option<&DiskCause>, run: &Run) -> String {
    let culprit = finding.culprit.clone().unwrap_or_default();
    let victims = finding.victim.as_ref().and_then(|victim| victim.cgroup.as_deref());
    let work = cause.and_then(|it| it.neighbour.as_ref()).map(|it| (it.class.op, it.class.origin));
    let disk = culprit.device.as_deref().unwrap_or("the device");
    let limit = culprit.limit.as_deref().unwrap_or("that limit");
    let is_set = |words: &[&str]| words.iter().any(|word| limit.contains(word));
    let properties = Vec::from_iter(PROPERTIES.iter().filter(|it| is_set(it.0)).map(|it| it.1));
    let systemd = match properties.join(", ") {
        none if none.is_empty() => none,
        all => format!(" (systemd: {all})"),
    };
    let who = culprit.comm.as_deref().unwrap_or("the writer");
    let own_cgroup = culprit
        .cgroup
        .as_deref()
        .filter(|&it| cgroups::service(it).is_some() && Some(it) != victims);
    let place = own_cgroup.map_or("in a cgroup of its own".into(), |it| format!("on {it}"));
    let unlock =
        if finding.lock.is_some() { " Do not wait for the disk under that lock." } else { "" };
    match finding.kind {
        _ if finding.detail == Some(Detail::Full) => {
            format!("Extend the pool {disk} (lvextend), or free space in it: delete snapshots, or run fstrim.")
        }
        FindingKind::Unknown if cause.is_some_and(|it| it.doubt == Some(Doubt::Neighbour)) => {
            "Pause that neighbour for a second while iowatch runs (kill -STOP, then -CONT).".into()
        }
        FindingKind::IoLimit if limit.contains("io.latency") => {
            format!("Relax the io.latency target of the cgroup that it yields to, or give it one{systemd}.")
        }
        FindingKind::IoLimit if limit.contains("io.cost") => {
            format!("Raise its io.weight{systemd}, or the rates in io.cost.model and io.cost.qos.")
        }
        FindingKind::IoLimit | FindingKind::CpuLimit => format!("Raise or remove {limit}{systemd}."),
        FindingKind::Memory | FindingKind::Swap if culprit.cgroup.is_some() => {
            format!("Raise {limit}{systemd}, or make it use less.")
        }
        FindingKind::Memory => "Free or add memory, or protect it with memory.low (systemd: MemoryLow).".into(),
        FindingKind::Swap => format!(
            "Free or add memory, lower {}, or keep it out of swap with memory.swap.max.",
            setting(run, None, "vm.swappiness")
        ),
        FindingKind::Neighbour => match work {
            Some((_, Origin::Resync)) => {
                let array = who.trim_start_matches('(').split(' ').next();
                let [least, most] = ["sync_speed_min", "sync_speed_max"].map(|it| setting(run, array, it));
                format!("Lower {least} and {most}, or run the check at a quiet time.")
            }
            Some((Op::Discard, _)) => format!(
                "Trim at a quiet time, with fstrim in place of the mount option discard, or lower {}.",
                setting(run, Some(disk), "discard_max_bytes")
            ),
            Some((_, Origin::Swap)) => format!("Free memory, or move the swap off {disk}."),
            Some((_, Origin::Writeback | Origin::Sync)) => format!(
                "Limit {who} with io.max {place} (systemd: IOWriteBandwidthMax), move it off {disk}, or lower {} so that it writes in smaller bursts.",
                dirty_limit(run)
            ),
            work => format!(
                "Limit {who} with io.max {place} (systemd: IO{}BandwidthMax), or move it off {disk}. ionice works only with bfq as {}.",
                if matches!(work, Some((Op::Read, _))) { "Read" } else { "Write" },
                setting(run, Some(disk), "scheduler")
            ),
        },
        FindingKind::Dirty if culprit.comm.is_some() => format!(
            "Limit {who} with io.max {place}, have it write with O_DIRECT, or raise {}.",
            dirty_limit(run)
        ),
        FindingKind::Dirty => {
            format!("Write less, or to a faster device. Raising {} helps only with bursts.", dirty_limit(run))
        }
        FindingKind::Device | FindingKind::NotIoBound => match finding.detail {
            Some(Detail::Member) => format!("Check {disk} (dmesg, smartctl -a), and replace it or fail it out of its array."),
            Some(Detail::Amplified) => "Write in the layer's own chunk size, or do without that layer or snapshot.".into(),
            Some(Detail::Cap) => format!("Compare that rate with what {disk} is provisioned for, and raise that or ask less of it."),
            None if cause.is_some_and(|it| it.slowness < 1.0) && path.call.is_some_and(CallKind::is_sync) => {
                format!("If that is too slow, sync less often, or use a device that syncs faster.{unlock}")
            }
            None if cause.is_none_or(|it| it.slowness < 1.0) => {
                format!("If that is too slow, make fewer or larger requests, more of them at once, or use a faster device.{unlock}")
            }
            _ => format!(
                "Look for resets and timeouts of {disk} in dmesg, and check its health (smartctl -a), its link, and any quota on the volume.{unlock}"
            ),
        },
        FindingKind::Application => match (finding.detail, &culprit.comm) {
            (Some(Detail::Computing), Some(thread)) => format!("Profile {thread}; if it collects garbage, give the program a larger heap or a concurrent collector."),
            (_, Some(client)) => format!("Have {client} end its transaction sooner, or set the server's timeout for idle ones."),
            _ => "Look at the server's own locks, and at its log of slow requests.".into(),
        },
        FindingKind::Queueing => format!(
            "Keep fewer requests in flight, or use a faster device. Lowering {} only moves the wait.",
            setting(run, Some(disk), "nr_requests")
        ),
        FindingKind::Journal => {
            format!("Sync less often, overwrite allocated space in place of appending, or put the journal on a faster device.{unlock}")
        }
        FindingKind::Cpu if culprit.comm.is_some() => format!(
            "Renice {who}, lower its cpu.weight {place} (systemd: CPUWeight), or keep the two on different CPUs (taskset)."
        ),
        FindingKind::Cpu => "Run fewer threads, or let it use more CPUs (taskset, cpuset.cpus).".into(),
        FindingKind::RemoteFs if path.end == Root::Stopped => "Let its daemon go on: thaw its cgroup, or send it SIGCONT.".into(),
        FindingKind::RemoteFs => {
            let what = match path.note.filesystem.as_deref() {
                Some(kind) if kind.starts_with("fuse") => "the daemon, and what it reads from",
                _ => "the server, and the network to it",
            };
            format!("Check {what}, or keep these files on a local disk.")
        }
        FindingKind::Frozen if path.note.filesystem.is_some() => {
            "Finish the snapshot or backup that froze it, or thaw it.".into()
        }
        FindingKind::Frozen => {
            "Finish what suspended it; `dmsetup info` shows which device, and `dmsetup resume` ends it.".into()
        }
        FindingKind::Lock if path.end == Root::Cycle => {
            "End one of the two, and have them take their locks in the same order.".into()
        }
        FindingKind::Lock if culprit.comm.is_some() => {
            format!("Have {who} do less while it holds the lock, or split the lock.")
        }
        FindingKind::Lock => "Find the holder (lslocks lists file locks), and have it let go sooner.".into(),
        FindingKind::Stopped if culprit.cgroup.is_some() => {
            "Thaw the cgroup: unpause its container or its unit, or write 0 to its cgroup.freeze.".into()
        }
        FindingKind::Stopped if path.note.signal.is_some() => "Let it go on with SIGCONT.".into(),
        FindingKind::Stopped => "Let it go on in the debugger, or detach that.".into(),
        FindingKind::Backpressure => format!(
            "Have {} keep up, or write less, to a file, or without blocking.",
            culprit.comm.as_deref().unwrap_or("the reader")
        ),
        FindingKind::Peer => match culprit.pid {
            Some(pid) => format!("Look at that server: iowatch --why --pid {pid} shows its replies and its waits."),
            None => "Run iowatch --why on that server, and check the network to it.".into(),
        },
        FindingKind::Errors => format!(
            "Copy what matters off {disk}; then read dmesg, and check its health (smartctl -a) and its link."
        ),
        FindingKind::Unknown => "Run again with --why --stacks, or read /proc/PID/stack while it waits.".into(),
    }
}
