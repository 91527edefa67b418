//! The remedy for a neighbour on a disk: a limit at a fraction of the rate that it was seen to use.

use super::super::request_rates::{DiskRival, Rate};
use super::super::rules::LARGE_REQUEST;
use super::cgroups::{Cgroup, Memory, Runtime, Setting, Unit};
use super::{Remedy, RemedyInput, round};
use crate::analysis::measure::cgroups;
use crate::model::units::{self, shell_word};
use crate::model::{Op, Origin};

/// The culprit's rate is divided by this, so that it has the disk for too little of the time to be
/// an incident.
const SLOWDOWN: f64 = 6.0;
/// The lowest limit on requests a second that the kernel accepts.
const LEAST_RATE: u64 = 2;

impl<'a> RemedyInput<'a> {
    pub(super) fn for_neighbour(&self) -> Remedy {
        let rivals = self.disk.map_or(&[][..], |disk| &disk.rivals);
        let work =
            self.disk.and_then(|disk| disk.neighbour.as_ref()).map(|neighbour| neighbour.class);
        let disk = self.device();
        let who = self.culprit.comm.as_deref().unwrap_or("the writer");
        match work.map(|class| (class.op, class.origin)) {
            Some((_, Origin::Resync)) => self.slow_resync(who, rivals.first()),
            Some((Op::Discard, _)) => Remedy::advice(format!(
                "Trim at a quiet time{}, or lower {} so that other requests get between the discards.",
                if self.culprit.pid.is_none() {
                    ", with fstrim in place of the mount option discard"
                } else {
                    ""
                },
                self.setting(self.culprit.device.as_deref(), "discard_max_bytes")
            )),
            Some((_, Origin::Swap)) => {
                Remedy::advice(format!("Free memory, or move the swap off {disk}."))
            }
            Some((_, Origin::Writeback)) if self.syncs_culprits_file() => Remedy::advice(format!(
                "The sync writes out what {who} left in the page cache, so a limit would slow it more. Have {who} sync as it writes, or write with O_DIRECT."
            )),
            _ => {
                let mut limits = rivals.iter().map(|rival| self.limit(rival));
                match limits.next() {
                    Some(Ok(first)) => limits.flatten().fold(first, |all, next| {
                        let text = format!("{} {}", all.text, next.text);
                        Remedy { text, ..all }.then(Some([next.commands, next.undo]))
                    }),
                    first => self.without_limit(first.and_then(Result::err), who, disk),
                }
            }
        }
    }

    fn syncs_culprits_file(&self) -> bool {
        let file = self.path.file.as_ref().or(self.path.subject.as_ref());
        self.path.call.is_some_and(|call| call.is_sync() && !call.flushes_filesystem())
            && file.is_some()
            && file == self.culprit.file.as_ref()
    }

    /// The error says why no limit would help.
    fn limit(&self, rival: &'a DiskRival) -> Result<Remedy, Obstacle<'a>> {
        let disk = &self.measure.devices.name(Some(rival.device)).ok_or(Obstacle::NoCgroup)?;
        let any = Setting::Throttle(disk, Op::Write, Unit::Bytes);
        let own = self.cgroup(rival.cgroup.as_deref().ok_or(Obstacle::NoCgroup)?);
        let is_legacy = own.is_legacy(any);
        let waited_for = self.measure.devices.name(self.path.device).unwrap_or_default();
        let is_in_commits = self.value(&format!("{waited_for}/commits_data")).is_some()
            && matches!(rival.origin, Origin::Writeback | Origin::Sync);
        if rival.is_awaited || is_in_commits {
            return Err(Obstacle::Awaited);
        }
        let filesystem = self.value(&format!("{disk}/root_writeback"));
        if rival.origin == Origin::Writeback && (is_legacy || filesystem.is_some()) {
            return Err(Obstacle::Writeback(filesystem));
        }
        // In cgroup version 1, a limit does not apply to the cgroups below.
        let above = cgroups::service(own.path).map(|path| self.cgroup(path));
        let unit =
            own.lineage().find(|cgroup| cgroup.is_unit() && !cgroup.path.ends_with(".slice"));
        // A container runtime keeps a container's limits in the cgroup that has its processes.
        let above = above.filter(|_| !is_legacy && own.runtime().is_none());
        let places = [above, Some(own), unit.filter(|_| !is_legacy)];
        let mut places = places.into_iter().flatten().filter(|&cgroup| !self.has_victim(cgroup));
        places.find_map(|cgroup| throttle(cgroup, disk, rival)).ok_or(Obstacle::NoCgroup)
    }

    fn without_limit(&self, obstacle: Option<Obstacle>, who: &str, disk: &str) -> Remedy {
        Remedy::advice(match obstacle {
            Some(Obstacle::Awaited) => format!(
                "Syncs on that filesystem wait for the data of {who}, so a limit on that would slow them more. Move either to another filesystem, or have {who} write with O_DIRECT."
            ),
            Some(Obstacle::Writeback(filesystem)) => format!(
                "Limit {who} by its own options, or have it write with O_DIRECT: {}. Or move it off {disk}. A lower {} makes its bursts shorter.",
                match filesystem {
                    Some(kind) => format!("no cgroup's throttle sees the writeback of {kind}"),
                    None => "the throttles of cgroup version 1 never see writeback".into(),
                },
                self.dirty_limit()
            ),
            _ => {
                let name = self.culprit.device.as_deref();
                let scheduler = name.and_then(|name| self.value(&format!("{name}/scheduler")));
                let is_ordered = matches!(scheduler, Some("bfq" | "mq-deadline"));
                let origin =
                    self.disk.and_then(|disk| disk.rivals.first()).map(|rival| rival.origin);
                let ionice = match is_ordered {
                    _ if origin == Some(Origin::Writeback) => String::new(),
                    true => " ionice -c 3 puts its requests last, among those that the disk has not yet taken.".into(),
                    false => {
                        format!(" ionice needs bfq or mq-deadline as {}.", self.setting(name, "scheduler"))
                    }
                };
                format!(
                    "Limit {who} in a unit or a cgroup of its own, or move it off {disk}.{ionice}"
                )
            }
        })
    }

    /// A RAID check runs at `sync_speed_min` or more whoever waits, and at `sync_speed_max` when it
    /// thinks that nobody does. So both are lowered.
    fn slow_resync(&self, who: &str, rival: Option<&DiskRival>) -> Remedy {
        let array = who.trim_start_matches('(').split(' ').next().unwrap_or_default();
        let fastest = rival
            .into_iter()
            .flat_map(|rival| &rival.rates)
            .map(|rate| rate.bytes)
            .fold(0.0, f64::max);
        let speed = round(fastest / 1024.0 / SLOWDOWN).max(1);
        let text = format!(
            "Hold {array}'s check or rebuild to {}/s, or run it at a quiet time. It will take {SLOWDOWN} times as long, and an array that is rebuilt is at risk meanwhile.",
            units::bytes(speed as f64 * 1024.0)
        );
        let step = |file: &str| {
            let now = self.value(&format!("{array}/{file}"))?;
            let is_lower = now.parse().is_ok_and(|now: u64| now <= speed);
            let line = |value: &str| {
                vec![format!(
                    "echo {value} > {}",
                    shell_word(&format!("/sys/block/{array}/md/{file}"))
                )]
            };
            (!is_lower && fastest > 0.0).then(|| [line(&speed.to_string()), line(now)])
        };
        Remedy::advice(text).then(step("sync_speed_min")).then(step("sync_speed_max"))
    }
}

enum Obstacle<'a> {
    /// The rival has no cgroup without a victim in it, or none that can be limited.
    NoCgroup,
    /// No throttle sees the rival's writeback: because of this type of filesystem, or with `None`
    /// because of cgroup version 1.
    Writeback(Option<&'a str>),
    /// The victim waits for the rival's data.
    Awaited,
}

fn throttle(cgroup: Cgroup, disk: &str, rival: &DiskRival) -> Option<Remedy> {
    let (mut remedy, mut limits) = (Remedy::default(), Vec::new());
    // Pages are written back in the name of the cgroup that is charged for their memory.
    let charged = Setting::Memory(Memory::Max);
    if rival.origin == Origin::Writeback && !cgroup.has(charged) {
        remedy = remedy.then(Some(cgroup.enable(charged)?));
    }
    for &Rate { op, requests, bytes } in &rival.rates {
        let by = |unit, rate: f64| {
            let (setting, limit) =
                (Setting::Throttle(disk, op, unit), round(rate / SLOWDOWN).max(LEAST_RATE));
            let words = match unit {
                Unit::Requests => format!("{limit} {op}s a second, from {}", round(rate)),
                Unit::Bytes => format!(
                    "{}/s of {op}s, from {}/s",
                    units::bytes(limit as f64),
                    units::bytes(rate)
                ),
            };
            let now = cgroup.value(setting);
            let is_limited = now.is_some_and(|now| now <= 2 * limit);
            Some((cgroup.change(setting, now, Some(limit))?, words, is_limited))
        };
        let is_small = bytes < requests * LARGE_REQUEST as f64;
        let by_requests = by(Unit::Requests, requests).filter(|_| is_small);
        let (step, words, is_limited) = by_requests.or_else(|| by(Unit::Bytes, bytes))?;
        if is_limited {
            return Some(Remedy::advice(format!("{} has been limited since.", cgroup.name())));
        }
        remedy = remedy.then(Some(step));
        limits.push(words);
    }
    let lasting = match cgroup.runtime() {
        Some(Runtime::Kubelet) => {
            " No field of a pod's spec limits I/O, so this lasts only as long as the container."
        }
        _ => "",
    };
    let text = format!(
        "Limit {} to {}. Its I/O on that disk will take {SLOWDOWN} times as long.{lasting}",
        cgroup.name(),
        limits.join(", and ")
    );
    (!limits.is_empty()).then_some(Remedy { text, ..remedy })
}
