//! The remedy for a limit that holds the victim, and for a shortage of memory.

use super::cgroups::{Cgroup, Memory, Runtime, Setting, Unit};
use super::managers::size;
use super::{Remedy, RemedyInput, round};
use crate::analysis::measure::cgroups::service;
use crate::model::units;
use crate::model::{Detail, FindingKind as Kind, Op};

const MIB: u64 = 1 << 20;
/// A limit is at least doubled. To cover pages that were read back, a memory limit is raised by at
/// most this factor, since the same pages are read again and again.
const MAX_REREAD_FACTOR: u64 = 8;

impl<'a> RemedyInput<'a> {
    pub(super) fn for_limit(&self) -> Remedy {
        let limit = self.culprit.limit.as_deref().unwrap_or("that limit");
        let cgroup = self.culprit.cgroup.as_deref().map(|path| self.cgroup(path));
        let has = |name| limit.contains(name);
        match (self.finding.kind, cgroup) {
            _ if self.finding.detail == Some(Detail::Compaction) => self.defer_compaction(),
            (Kind::Memory | Kind::Swap, None) => self.protect_memory(),
            _ if self.finding.steady => Remedy::advice(
                "The limit holds only this bulk work. Keep it, unless the work has to end sooner.",
            ),
            _ if has("io.latency") && has("io.cost") => Remedy::advice(
                "See which holds it: io.cost.qos in the root cgroup, or the io.latency of a sibling. Relax that.",
            ),
            _ if has("io.latency") => Remedy::advice(
                "It yields to a sibling cgroup that misses its io.latency target (systemd: IODeviceLatencyTargetSec). Relax that target, or move one of the two to another disk.",
            ),
            _ if has("io.cost") => Remedy::advice(
                "If others use the disk too, raise its io.weight (systemd: IOWeight) among its siblings. If the disk is mostly idle, raise the rates in the root cgroup's io.cost.model, or max in io.cost.qos.",
            ),
            (_, cgroup) => cgroup
                .and_then(|cgroup| self.raise(cgroup, limit))
                .unwrap_or(Remedy::advice(format!("Raise or remove {limit}."))),
        }
    }

    fn raise(&self, cgroup: Cgroup<'a>, limit: &'a str) -> Option<Remedy> {
        let (mut remedy, mut values, name) = (Remedy::default(), Vec::new(), cgroup.name());
        let mut field = None;
        for (setting, was) in settings(cgroup, limit) {
            let is_newer = self.measure.settings.changed(cgroup.path) > Some(self.impact.during.0);
            if is_newer
                && cgroup.has(setting)
                && cgroup.value(setting).is_none_or(|now| now >= 2 * was)
            {
                return Some(Remedy::advice(format!(
                    "The limit of {name} has been raised since. Find what had set it."
                )));
            }
            let (to, words) = match setting {
                Setting::Throttle(_, op, unit) => {
                    let to = round(was as f64 * self.throttled_times());
                    let bytes = format!("{}/s of {op}s", units::bytes(to as f64));
                    (to, if unit == Unit::Bytes { bytes } else { format!("{to} {op}s a second") })
                }
                Setting::Quota(period) => {
                    let to = self.cpu_wanted(was, period);
                    field = Some(format!("resources.limits.cpu to {}m", to * 1000 / period));
                    (to, format!("{}% of a CPU", to * 100 / period))
                }
                _ => {
                    let Some(to) = self.memory_wanted(cgroup, was) else {
                        return Some(Remedy::advice(format!(
                            "Make {name} use less memory. The machine has too little free for a higher limit."
                        )));
                    };
                    field = Some(format!("resources.limits.memory to {}Mi", to / MIB));
                    remedy = self.make_room(remedy, cgroup, setting, to);
                    (to, units::bytes(to as f64))
                }
            };
            remedy = remedy.then(cgroup.change(setting, Some(was), Some(to)));
            values.push(words);
        }
        if let Some(field) = field.filter(|_| cgroup.runtime() == Some(Runtime::Kubelet)) {
            return Some(Remedy::advice(format!("Raise {field} in the spec of {name}.")));
        }
        let cost = match self.finding.kind {
            Kind::IoLimit => "Others on that disk will get less of it",
            Kind::CpuLimit => "Others will get less CPU time",
            _ => "That memory is then not there for others",
        };
        let text = format!("Raise the limit of {name} to {}. {cost}.", values.join(" and "));
        (!values.is_empty()).then_some(Remedy { text, ..remedy })
    }

    /// The factor to raise a throttle by: twice the ratio of the victim's mean wait to the device's
    /// time for a request.
    fn throttled_times(&self) -> f64 {
        let usual = self.path.device.and_then(|device| self.measure.devices.usual_request(device));
        let wait = self.impact.lost as f64 / self.impact.count.max(1) as f64;
        2.0 * usual.map_or(1.0, |(_, ns)| wait / ns.max(1) as f64).max(1.0)
    }

    /// The quota to suggest. The victim used up its quota in the part of each period in which it
    /// did not wait, and it cannot use more than one CPU for each thread.
    fn cpu_wanted(&self, quota: u64, period: u64) -> u64 {
        let ran = period.saturating_sub(self.impact.longest / 1000).max(1);
        let cpus =
            self.impact.threads.notable().clamp(1, self.measure.run.cpus.max(1) as usize) as u64;
        (quota * period / ran)
            .min(cpus * period)
            .max(2 * quota)
            .next_multiple_of((period / 10).max(1))
    }

    /// The memory limit to suggest: the cgroup's peak, or its limit plus what it read back. `None`
    /// if too little memory is free.
    fn memory_wanted(&self, cgroup: Cgroup, limit: u64) -> Option<u64> {
        let peak = cgroup.number("memory.peak").or(cgroup.number("memory.max_usage_in_bytes"));
        let with_rereads = (limit + self.impact.reread).min(MAX_REREAD_FACTOR * limit);
        let free = self.value("memory.available")?.parse::<u64>().ok()?;
        let wanted = (2 * limit).max(with_rereads).max(peak.unwrap_or(0)).min(limit + free / 2);
        (wanted > limit + limit / 4).then(|| wanted.next_multiple_of(MIB))
    }

    /// Also raises the other of `memory.high` and `memory.max`, if that would be met next or the
    /// kernel keeps this one below it.
    fn make_room(&self, remedy: Remedy, cgroup: Cgroup, setting: Setting, bytes: u64) -> Remedy {
        let other = Setting::Memory(if setting == Setting::Memory(Memory::High) {
            Memory::Max
        } else {
            Memory::High
        });
        let now = cgroup.value(other).filter(|&now| now < bytes);
        remedy.then(now.and_then(|now| cgroup.change(other, Some(now), Some(bytes))))
    }

    /// Suggests `memory.low` for the victim and its ancestors, since a cgroup has no more
    /// protection than each cgroup above it.
    fn protect_memory(&self) -> Remedy {
        let (low, victim) = (Setting::Memory(Memory::Low), self.victims_cgroup());
        let swap = match self.finding.kind {
            Kind::Swap => format!(
                " A lower {} spares programs at the cost of cached files.",
                self.setting(None, "vm.swappiness")
            ),
            _ => String::new(),
        };
        let plain = || Remedy::advice(format!("Free or add memory.{swap}"));
        let Some(own) =
            victim.and_then(|cgroup| service(cgroup.path)).map(|path| self.cgroup(path))
        else {
            return plain();
        };
        let half = self
            .value("memory.total")
            .and_then(|text| text.parse::<u64>().ok())
            .map(|total| total / 2 / MIB * MIB);
        let Some(bytes) = own.number("memory.peak").min(half) else { return plain() };
        if own.runtime() == Some(Runtime::Kubelet) {
            return Remedy::advice(format!(
                "The node is short of memory. Set resources.requests.memory in each pod's spec to what it uses, up to {}Mi for {}, so that fewer are placed on it.",
                bytes / MIB,
                own.name()
            ));
        }
        let lacking = own
            .lineage()
            .map(|cgroup| (cgroup, cgroup.value(low)))
            .filter(|(_, now)| now.is_some_and(|now| now < bytes));
        let steps = Option::<Vec<_>>::from_iter(
            lacking.map(|(cgroup, now)| cgroup.change(low, now, Some(bytes))),
        );
        let Some(steps) = steps.filter(|steps| !steps.is_empty()) else { return plain() };
        let text = format!(
            "Free or add memory, or protect {} for {} with memory.low, which each cgroup above it needs too. Others will lose their pages in its place.",
            size(bytes),
            own.name()
        );
        steps.into_iter().fold(Remedy::advice(text), |all, step| all.then(Some(step)))
    }

    fn defer_compaction(&self) -> Remedy {
        let who = self.finding.victim.as_ref().map_or("the victim", |victim| &victim.comm);
        let line =
            |value| vec![format!("echo {value} > /sys/kernel/mm/transparent_hugepage/defrag")];
        let is_on = self.value("hugepages.enabled").is_some_and(|mode| mode != "never");
        match self.value("hugepages.defrag").filter(|mode| is_on && !matches!(*mode, "defer" | "never")) {
            Some(now) => Remedy::advice(format!(
                "Have the kernel compact memory for huge pages in the background. All programs will get fewer of those; to spare only {who}, turn its own use of them off."
            ))
            .then(Some([line("defer"), line(now)])),
            None => Remedy::advice(format!(
                "It is not for transparent huge pages. A higher {} keeps more runs of pages free.",
                self.setting(None, "vm.compaction_proactiveness")
            )),
        }
    }
}

/// Parses the values from a limit's text, as `host::limits` wrote it.
fn settings<'a>(cgroup: Cgroup, limit: &'a str) -> Vec<(Setting<'a>, u64)> {
    let of_file = |text: &'a str| {
        let (text, disk) = text.split_once(" on ").unwrap_or((text, ""));
        let (file, values) = text.split_once(' ').unwrap_or_default();
        let number = |word: &str| match word.strip_suffix('M') {
            Some(mebibytes) => mebibytes.parse::<u64>().ok()?.checked_mul(MIB),
            None => word.parse().ok(),
        };
        let period =
            values.split(' ').nth(1).and_then(number).or(cgroup.number("cpu.cfs_period_us"));
        let sides = [Op::Read, Op::Write]
            .map(|op| [Unit::Requests, Unit::Bytes].map(|unit| Setting::Throttle(disk, op, unit)));
        let others = [Memory::High, Memory::Max]
            .map(Setting::Memory)
            .into_iter()
            .chain(period.filter(|&period| period > 0).map(Setting::Quota));
        let value = move |setting: Setting<'a>| {
            let (_, key) = [false, true]
                .map(|is_legacy| setting.file(is_legacy))
                .into_iter()
                .find(|(name, _)| name == file)?;
            let key = key.map(|key| key + "=").unwrap_or_default();
            let value = number(values.split(' ').find_map(|word| word.strip_prefix(&key))?)?;
            // Anything larger is no limit, and sums of it could overflow.
            Some((setting, value)).filter(|_| value < 1 << 44)
        };
        sides.into_iter().flatten().chain(others).filter_map(value)
    };
    limit.split(", ").flat_map(of_file).collect()
}
