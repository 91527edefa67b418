//! The parts of capture that a kernel may lack. Each is dropped alone; the core needs none of them.

use serde::Serialize;

use super::kinds::kinds;
use super::{Cause, Kind, Reason};

kinds! {
    /// Each feature is listed after the features that it depends on.
    Feature {
        Partitions = "partitions",
        StackedDevices = "stacked_devices",
        Merges = "merges",
        Origins = "origins",
        PageCache = "page_cache",
        Writeback = "writeback",
        Files = "files",
        DirectFiles = "direct_files",
        Deferred = "deferred",
        Cgroups = "cgroups",
        NamespaceIds = "namespace_ids",
        Processes = "processes",
        Ancestry = "ancestry",
        WaitReasons = "wait_reasons",
        WaitSites = "wait_sites",
        Locks = "locks",
        IoLimits = "io_limits",
        Memory = "memory",
        Stops = "stops",
        AsyncWaits = "async_waits",
        EarlierWaits = "earlier_waits",
        EarlierRequests = "earlier_requests",
        MissedEvents = "missed_events",
        Sched = "sched",
        Calls = "calls",
        Stacks = "stacks",
        Why = "why",
        Mutexes = "mutexes",
        Backpressure = "backpressure",
        Replies = "replies",
        Sums = "sums",
    }
}

impl Feature {
    /// What iowatch can report only with this feature.
    pub fn gives(self) -> &'static str {
        match self {
            Self::Partitions => "the partition of each request",
            Self::StackedDevices => "requests to device mapper, md and zram",
            Self::Merges => "the owners of bytes that were merged into a request",
            Self::Origins => "the origin of each request",
            Self::PageCache => "origins and files of cached I/O",
            Self::Writeback => "who dirtied the pages written back",
            Self::Files => "the paths of files",
            Self::DirectFiles => "the files of direct I/O",
            Self::Deferred => "the owners of requests that a throttle held back",
            Self::Cgroups => "the cgroup of each thread",
            Self::NamespaceIds => "process ids inside a PID namespace",
            Self::Processes => "the births and exits of processes",
            Self::Ancestry => "the parents of processes older than the run",
            Self::WaitReasons => "journal and dirty waits",
            Self::WaitSites => "a wait's call and file; lock and remote waits",
            Self::Locks => "frozen mounts, and who holds a lock",
            Self::IoLimits => "waits for a cgroup's I/O limit",
            Self::Memory => "waits for memory and swap",
            Self::Stops => "threads that are stopped or frozen",
            Self::AsyncWaits => "waits in libaio and io_uring",
            Self::EarlierWaits => "waits that began before the run",
            Self::EarlierRequests => "requests issued before the run",
            Self::MissedEvents => "whether a long request has ended unseen",
            Self::Sched => "CPU time and run-queue delay",
            Self::Calls => "system calls, and who delayed them",
            Self::Stacks => "kernel and user stacks",
            Self::Why => "who ended each sleep, and CPU quotas",
            Self::Mutexes => "the owners of mutexes, and deadlocks",
            Self::Backpressure => "waits to write to a pipe or socket",
            Self::Replies => "reply times, and waits for an answer",
            Self::Sums => "short requests and waits, summed under load",
        }
    }

    pub fn needs(self) -> &'static [Self] {
        match self {
            Self::PageCache | Self::DirectFiles | Self::Deferred => &[Self::Origins],
            Self::Writeback => &[Self::PageCache],
            Self::Ancestry | Self::EarlierWaits => &[Self::Processes],
            Self::WaitSites => &[Self::WaitReasons],
            Self::Locks | Self::IoLimits | Self::Memory | Self::Stops => &[Self::WaitSites],
            Self::Stacks => &[Self::Calls],
            Self::Why => &[Self::WaitSites, Self::Sched],
            Self::Mutexes | Self::Backpressure | Self::Sums => &[Self::Why],
            Self::Replies => &[Self::Backpressure],
            _ => &[],
        }
    }

    pub fn comes_with_why(self) -> bool {
        matches!(self, Self::Why | Self::Mutexes | Self::Backpressure | Self::Replies)
    }
}

/// A feature that a run wanted and does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Absence {
    pub feature: Feature,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Missing(pub Vec<Absence>);

impl Missing {
    pub fn get(&self, feature: Feature) -> Option<&Absence> {
        self.0.iter().find(|absence| absence.feature == feature)
    }

    pub fn contains(&self, feature: Feature) -> bool {
        self.get(feature).is_some()
    }

    pub fn hides(&self, cause: Cause) -> bool {
        cause.row().needs.is_some_and(|feature| self.contains(feature))
    }

    pub fn hides_reason(&self, reason: Reason) -> bool {
        self.hides(reason.cause())
    }

    /// Whether I/O wait may be too low.
    pub fn hides_waits(&self) -> bool {
        Reason::ALL.iter().any(|&reason| self.hides_reason(reason))
    }

    /// Whether a missing feature can leave a request without its file.
    pub fn hides_files(&self) -> bool {
        [Feature::Files, Feature::PageCache, Feature::DirectFiles]
            .iter()
            .any(|&feature| self.contains(feature))
    }

    /// One line that names all the missing features, if there are any.
    pub fn line(&self) -> Option<String> {
        let each = |Absence { feature, reason }: &Absence| format!("{feature} ({reason})");
        let all = Vec::from_iter(self.0.iter().map(each)).join(", ");
        (!all.is_empty()).then(|| format!("missing {all}; those figures are unknown"))
    }
}
