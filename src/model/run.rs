//! What is fixed for a whole run: the machine, what is captured, and what is asked about it.

use std::collections::BTreeMap;

use super::cgroups::is_selected;
use super::{Cause, ClockSteps, Feature, Missing, Nanos, Op};

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// The wall-clock time of offset zero, in nanoseconds since the Unix epoch.
    pub started_unix_ns: i64,
    pub clock_steps: ClockSteps,
    pub kernel: String,
    pub host: String,
    /// CPUs online at the start.
    pub cpus: u32,
    /// As asked for, less what is `missing`.
    pub features: Features,
    pub missing: Missing,
    pub slow: Nanos,
    pub interval: Nanos,
    /// Events before this offset set up the state, but are not counted or reported.
    pub from: Nanos,
    pub filter: Filter,
    /// The host's settings that a remedy may name, as they were at the start: `vm.swappiness`,
    /// `sda/scheduler`.
    pub settings: BTreeMap<String, String>,
}

impl Run {
    /// What the wall clock showed at an offset, which is negative before the run.
    pub fn unix_ns(&self, offset: impl Into<i128>) -> i128 {
        let offset = offset.into();
        i128::from(self.started_unix_ns) + offset + i128::from(self.clock_steps.ahead_ns(offset))
    }

    /// Whether this run can tell time with this cause from other time.
    pub fn knows(&self, cause: Cause) -> bool {
        !self.features.light
            && !self.missing.hides(cause)
            && (self.features.why || !cause.needs_why())
    }

    /// Whether a figure is unknown, by the name of its field in reports. Outputs then leave it out,
    /// whatever the field holds. For waits by reason and by cause, see [`Self::knows`].
    pub fn lacks(&self, field: &str) -> bool {
        const NEED_THREADS: [&str; 14] = [
            "io_wait_ns",
            "cpu_total_ns",
            "cpu_busy_ns",
            "cpu_unseen_ns",
            "processes.bytes",
            "origin",
            "origins",
            "files",
            "interference",
            "retries",
            "ops.queue_ns",
            "busy_ns",
            "in_flight",
            "depth.max",
        ];
        let has_no_files = [Feature::Files, Feature::Origins]
            .iter()
            .any(|&feature| self.missing.contains(feature));
        self.features.light && NEED_THREADS.contains(&field) || field == "files" && has_no_files
    }
}

/// The parts of capture that an option switches on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub sched: bool,
    pub calls: bool,
    pub stacks: bool,
    pub counters: bool,
    /// Chains, waits for a CPU or a quota, and replies are followed.
    pub why: bool,
    /// Short requests and waits are summed under load.
    pub sums: bool,
    /// Requests are summed in the kernel, and no thread is followed.
    pub light: bool,
}

impl Features {
    /// A feature that has no option is always wanted, unless the run is light.
    pub fn wants(self, feature: Feature) -> bool {
        match feature {
            Feature::Sched => self.follows_switches(),
            Feature::Sums => self.sums,
            Feature::Calls => self.calls,
            Feature::Stacks => self.stacks,
            _ if feature.comes_with_why() => self.why,
            Feature::Partitions
            | Feature::Cgroups
            | Feature::EarlierRequests
            | Feature::MissedEvents => true,
            _ => !self.light,
        }
    }

    /// Whether every context switch is accounted for. The resulting figures are shown only with
    /// `sched`.
    pub fn follows_switches(self) -> bool {
        self.sched || self.why
    }

    /// Whether the run has everything that `--why` switches on.
    pub fn has_all_of_why(self) -> bool {
        self.why && self.sched && self.calls
    }

    pub fn without(self, missing: &Missing) -> Self {
        let [switches, calls, stacks, why, sums] =
            [Feature::Sched, Feature::Calls, Feature::Stacks, Feature::Why, Feature::Sums]
                .map(|feature| self.wants(feature) && !missing.contains(feature));
        Self { sched: self.sched && switches, calls, stacks, why, sums, ..self }
    }
}

/// What to count. An empty list lets everything through; the lists combine with "and".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub pids: Vec<u32>,
    /// Descendants of `pids` count too.
    pub children: bool,
    /// Kernel or device-mapper names. A disk includes its partitions.
    pub devices: Vec<String>,
    pub ops: Vec<Op>,
    pub comms: Vec<String>,
    /// Paths from the root of the hierarchy or, with no leading slash, names too. Each includes its
    /// subtree.
    pub cgroups: Vec<String>,
}

impl Filter {
    /// Whether it selects by who made a request.
    pub fn selects_threads(&self) -> bool {
        !(self.pids.is_empty() && self.comms.is_empty() && self.cgroups.is_empty())
    }

    /// Whether the filter selects a process of which only these names are known.
    pub fn selects(
        &self,
        pid: Option<u32>,
        comm: Option<&str>,
        cgroup: Option<&str>,
        service: Option<&str>,
    ) -> bool {
        let is_under =
            |value: &String| cgroup.is_some_and(|path| is_selected(path, service, value));
        (self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid)))
            && (self.comms.is_empty() || self.comms.iter().any(|asked| Some(&**asked) == comm))
            && (self.cgroups.is_empty() || self.cgroups.iter().any(is_under))
    }

    /// Whether it selects by what was requested.
    pub fn selects_requests(&self) -> bool {
        !(self.devices.is_empty() && self.ops.is_empty())
    }
}
