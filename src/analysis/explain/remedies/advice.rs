//! What to do where no setting helps.

use super::super::disk_causes::Doubt;
use super::super::keyed_totals::KeyedTotals;
use super::RemedyInput;
use crate::model::{CallKind, Detail, FindingKind as Kind, Root};

impl RemedyInput<'_> {
    pub(super) fn advice(&self) -> String {
        let (finding, culprit, path, cause) = (self.finding, self.culprit, self.path, self.disk);
        let (disk, who) = (self.device(), culprit.comm.as_deref());
        let syncs = path.call.is_some_and(CallKind::is_sync);
        let unlock = match finding.lock {
            Some(_) if syncs => " Do not sync under that lock.",
            Some(_) => " Do not wait for the disk under that lock.",
            None => "",
        };
        match (finding.kind, finding.detail) {
            (_, Some(Detail::Full)) => {
                format!(
                    "Extend the pool {disk} (lvextend), or free space in it: delete snapshots, or run fstrim."
                )
            }
            (_, Some(Detail::Member)) => {
                format!(
                    "Check {disk} (dmesg, smartctl -a), and replace it or fail it out of its array."
                )
            }
            (_, Some(Detail::Amplified)) => {
                "Write in the layer's own chunk size, or do without that layer or snapshot.".into()
            }
            (_, Some(Detail::Cap)) => {
                format!(
                    "Compare that rate with what {disk} is provisioned for, and raise that or ask less of it."
                )
            }
            (Kind::Device | Kind::NotIoBound, None)
                if cause.is_none_or(|cause| cause.slowness < 1.0) =>
            {
                let less = match syncs {
                    true => "sync less often, or use a device that syncs faster",
                    false => {
                        "make fewer or larger requests, more of them at once, or use a faster device"
                    }
                };
                format!("If that is too slow, {less}.{unlock}")
            }
            (Kind::Device, _) => format!(
                "Look for resets and timeouts of {disk} in dmesg, and check its health (smartctl -a), its link, and any quota on the volume.{unlock}"
            ),
            (Kind::Queueing, _) => format!(
                "Keep fewer requests in flight, or use a faster device. Lowering {} only moves the wait.",
                self.setting(culprit.device.as_deref(), "nr_requests")
            ),
            (Kind::Journal, _) => format!(
                "Sync less often, overwrite allocated space in place of appending, or put the journal on a faster device.{unlock}"
            ),
            (Kind::Dirty, _) => match who {
                Some(who) => format!(
                    "Have {who} write with O_DIRECT or to another disk, or bound its dirty pages by a limit on its memory. A limit on its writes would only keep them dirty for longer."
                ),
                None => format!(
                    "Write less, or to a faster device. Raising {} helps only with bursts.",
                    self.dirty_limit()
                ),
            },
            (Kind::Errors, _) => self.for_errors(disk),
            (Kind::Application, Some(Detail::Computing)) if who.is_some() => format!(
                "Profile {}; if it collects garbage, give the program a larger heap or a concurrent collector.",
                who.unwrap_or_default()
            ),
            (Kind::Application, _) => match who {
                Some(client) => format!(
                    "Have {client} end its transaction sooner, or set the server's timeout for idle ones."
                ),
                None => "Look at the server's own locks, and at its log of slow requests.".into(),
            },
            (Kind::RemoteFs, detail) => self.for_remote(detail == Some(Detail::Paused)),
            (Kind::Lock, _) => self.for_lock(who),
            (Kind::Backpressure, _) => {
                format!(
                    "Have {} keep up, or write less, to a file, or without blocking.",
                    who.unwrap_or("the reader")
                )
            }
            (Kind::Peer, _) => match culprit.pid {
                Some(pid) => format!(
                    "Look at that server: iowatch --pid {pid} shows its replies and its waits."
                ),
                None => "Run iowatch on that server, and check the network to it.".into(),
            },
            _ if cause.is_some_and(|cause| cause.doubt == Some(Doubt::Neighbour)) => {
                "Pause that neighbour for a second while iowatch runs (kill -STOP, then -CONT)."
                    .into()
            }
            _ => "Run again with --stacks, or read /proc/PID/stack while it waits.".into(),
        }
    }

    /// Advice that follows the block layer's meaning of the commonest error.
    fn for_errors(&self, disk: &str) -> String {
        let mut errors = KeyedTotals::default();
        for impact in &self.problem.victims {
            errors.absorb(&impact.paths.by(|path| path.failure.clone().map(|(error, _)| error)));
        }
        match errors.top().as_deref() {
            Some("ENOSPC") => format!(
                "The storage behind {disk} is full, whatever df says of {disk} itself. Free space in the pool, the array or the filesystem that holds its image, or extend that."
            ),
            Some("ENOLINK" | "ETIMEDOUT" | "ENODEV" | "EREMCHG") => {
                format!(
                    "Check the way to {disk}: its cable, fabric or session, and its paths. dmesg says which failed."
                )
            }
            Some("EBADE") => format!(
                "Another host has reserved {disk}. See who has, with sg_persist or nvme resv-report."
            ),
            Some("ENOMEM" | "EBUSY" | "EINVAL") => format!(
                "The driver refused those requests. dmesg may say why; {disk} itself may be sound."
            ),
            _ => format!(
                "Copy what matters off {disk}; then read dmesg, and check its health (smartctl -a) and its link."
            ),
        }
    }

    fn for_remote(&self, is_silent: bool) -> String {
        let is_fuse =
            self.path.note.filesystem.as_deref().is_some_and(|kind| kind.starts_with("fuse"));
        let server = self.culprit.address.as_deref().unwrap_or("the server");
        match (is_fuse, is_silent) {
            (true, true) => "See whether the daemon hangs, or what it reads from does. Ending the daemon fails the calls that wait.".into(),
            (true, false) => "Look at the daemon's load and at what it reads from, or keep these files on a local disk.".into(),
            (false, true) => format!(
                "See that {server} is up, and that the network to it is. Calls on a hard mount wait until it answers; umount -f fails them, and can lose their writes."
            ),
            (false, false) => format!(
                "Look at the disks and the load of {server}, and for retransmissions (nfsiostat). Or keep these files on a local disk."
            ),
        }
    }

    fn for_lock(&self, holder: Option<&str>) -> String {
        match (self.path.note.lock.as_deref(), holder) {
            _ if self.path.end == Root::Cycle => "End one of the two, and have them take their locks in the same order.".into(),
            (Some("inode"), _) => "Have them use different files or folders: the kernel lets one thread at a time change either.".into(),
            (Some("address space"), _) => "Have the process map and unmap memory less often, or in smaller pieces.".into(),
            (_, Some(holder)) => format!("Have {holder} do less while it holds the lock, or split the lock."),
            (Some("flock" | "fcntl" | "file" | "lease"), _) if self.culprit.address.is_some() => {
                "The holder may be on another machine. Find it with lslocks on the server.".into()
            }
            (Some("flock" | "fcntl" | "file" | "lease"), _) => "Find the holder with lslocks, and have it let go sooner.".into(),
            _ => "Run again with --stacks, to see who holds the lock and where.".into(),
        }
    }
}
