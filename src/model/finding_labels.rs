//! A finding in a few words, for a list, a log or a label. Names have no pids, so that they are the
//! same from night to night.

use super::{Blamed, Detail, Filter, Finding, FindingKind as Kind, Name, Nanos, Victim, cgroups};

impl Victim {
    pub fn name(&self) -> Name {
        self.service.as_ref().unwrap_or(&self.comm).clone()
    }
}

impl Finding {
    pub fn victims(&self) -> impl Iterator<Item = &Victim> {
        self.victim.iter().chain(&self.also)
    }

    pub fn victim_name(&self) -> Name {
        self.victim.as_ref().map_or_else(|| "(unknown)".into(), Victim::name)
    }

    /// The longest time for which any victim was held up. Each failed request counts as a wait of
    /// `slow`.
    pub fn harm(&self, slow: Nanos) -> Nanos {
        let failed = if self.kind == Kind::Errors { self.count.saturating_mul(slow) } else { 0 };
        let held = self.victims().map(|victim| victim.held_ns).fold(self.held_ns, Nanos::max);
        if self.withdrawn { 0 } else { held.max(failed) }
    }

    /// Whether `filter` selects this finding. A victim that `filter` selects is moved to the first
    /// place.
    pub fn narrow(&mut self, filter: &Filter) -> bool {
        let device = self.culprit.as_ref().and_then(|culprit| culprit.device.as_deref());
        let has_device = filter.devices.iter().any(|asked| Some(&**asked) == device);
        let has_op = self.requests.is_some_and(|requests| filter.ops.contains(&requests.op));
        let selects = |victim: &Victim| {
            filter.selects(
                victim.pid,
                Some(&victim.comm),
                victim.cgroup.as_deref(),
                victim.service.as_deref(),
            )
        };
        if let Some(first) = self.victim.as_mut().filter(|first| !selects(first))
            && let Some(other) = self.also.iter_mut().find(|other| selects(other))
        {
            std::mem::swap(first, other);
            self.held_ns = first.held_ns;
        }
        (filter.devices.is_empty() || has_device)
            && (filter.ops.is_empty() || has_op)
            && (!filter.selects_threads() || self.victim.as_ref().is_some_and(selects))
    }

    /// The service, limit, mount, address or device that is to blame.
    pub fn culprit_name(&self) -> Option<Name> {
        let Blamed { service, comm, cgroup, mount, address, device, file, .. } =
            self.culprit.as_ref()?;
        let group = &cgroup.clone().filter(|path| cgroups::service(path).is_some());
        let names: &[&Option<Name>] = match self.kind {
            Kind::RemoteFs | Kind::Frozen => &[mount, address, service, comm],
            Kind::Stopped => &[comm, service, group],
            _ => &[service, comm, group, address, device, mount, file],
        };
        names.iter().find_map(|&name| name.clone())
    }

    /// The root cause as a short sentence: `backup.service had sdb`.
    pub fn reason(&self) -> String {
        let Blamed { comm, device, limit, address, mount, .. } =
            self.culprit.clone().unwrap_or_default();
        let (name, device) = (self.culprit_name(), device.as_deref().unwrap_or("a disk"));
        let with = |before: &str, name: &Option<Name>, after: &str| {
            name.as_ref().map(|name| format!("{before}{name}{after}")).unwrap_or_default()
        };
        let who = |unknown| name.as_deref().filter(|name| *name != device).unwrap_or(unknown);
        let reason = match (self.kind, self.detail) {
            (Kind::Neighbour, _) => format!("{} had {device}", who("others")),
            (Kind::Dirty, _) => format!("{} wrote faster than {device} could", who("it")),
            (Kind::Journal, _) => format!("the journal on {device} was committing"),
            (Kind::Queueing, _) => format!("requests queued for {device}"),
            (Kind::Device | Kind::Errors, Some(Detail::Full)) => format!("{device} was full"),
            (Kind::Device, Some(Detail::Paused)) => format!("{device} stopped answering"),
            (Kind::Device, Some(Detail::Cap)) => format!("{device} was capped"),
            (Kind::Device, Some(Detail::Amplified)) => format!("{device} multiplied requests"),
            (Kind::Device, _) => format!("{device} was slow"),
            (Kind::Errors, _) => format!("{device} failed {} of its requests", self.count),
            (Kind::Cpu, _) => format!("{} had the CPU", who("others")),
            (Kind::IoLimit | Kind::CpuLimit | Kind::Memory, _) if limit.is_some() => {
                format!("{} reached {}", who("its cgroup"), limit.unwrap_or_default())
            }
            (Kind::IoLimit, _) => "an I/O limit was reached".into(),
            (Kind::CpuLimit, _) => "a CPU quota was used up".into(),
            (Kind::Memory, Some(Detail::Compaction)) => "memory was being compacted".into(),
            (Kind::Memory, _) => "memory was short".into(),
            (Kind::Swap, _) => "its memory was in swap".into(),
            (Kind::RemoteFs, detail) => {
                let how =
                    if detail == Some(Detail::Paused) { "stopped answering" } else { "was slow" };
                let server = with(" (", &address.filter(|_| mount.is_some()), ")");
                format!("{}{server} {how}", who("a remote mount"))
            }
            (Kind::Frozen, _) => format!("{} was frozen", who("a filesystem")),
            (Kind::Lock, _) => format!("{} held a lock", who("another thread")),
            (Kind::Stopped, _) if comm.is_none() && name.is_some() => {
                format!("{} was frozen", who(""))
            }
            (Kind::Stopped, _) => format!("it was stopped{}", with(" by ", &name, "")),
            (Kind::Backpressure, _) => format!("{} did not read", who("its reader")),
            (Kind::Peer, _) => format!("{} was slow to answer", who("a peer")),
            (Kind::Application, Some(Detail::Computing)) => "it was computing".into(),
            (Kind::Application, _) => "its own code was waiting".into(),
            (Kind::Unknown | Kind::NotIoBound, _) => {
                return format!("undetermined{}", with(", on ", &name, ""));
            }
        };
        if self.certain { reason } else { format!("perhaps {reason}") }
    }
}
