//! Who was held up for how long by what, and what to do about it. Field names are those of the
//! JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kinds::kinds;
use super::{Cause, Kind, Name, Nanos, Op, Stall};

kinds! {
    /// The root cause.
    FindingKind {
        Neighbour = "neighbour",
        Journal = "journal",
        Queueing = "queueing",
        Device = "device",
        Cpu = "cpu",
        NotIoBound = "not_io_bound",
        IoLimit = "io_limit",
        CpuLimit = "cpu_limit",
        Memory = "memory",
        Swap = "swap",
        RemoteFs = "remote_fs",
        Frozen = "frozen",
        Lock = "lock",
        Dirty = "dirty",
        Stopped = "stopped",
        Backpressure = "backpressure",
        Peer = "peer",
        Application = "application",
        Errors = "errors",
        Unknown = "unknown",
    }
}

impl FindingKind {
    /// The kind of finding for a wait with this cause, where no more is known.
    pub fn of(cause: Cause) -> Self {
        match cause {
            Cause::Disk | Cause::Async => Self::Device,
            Cause::CpuQueue => Self::Cpu,
            _ => Self::from_name(cause.name()).unwrap_or(Self::Unknown),
        }
    }
}

kinds! {
    Severity {
        /// A fault, a limit or another party held the victim up, or it became much slower.
        Incident = "incident",
        /// The victim's own work is limited by this resource.
        Bottleneck = "bottleneck",
        Normal = "normal",
    }
}

kinds! {
    /// Narrows a finding's kind.
    Detail {
        Paused = "paused",
        Slower = "slower",
        Member = "member",
        Full = "full",
        Amplified = "amplified",
        Cap = "cap",
        Computing = "computing",
        Waiting = "waiting",
        Compaction = "compaction",
        Realtime = "realtime",
    }
}

/// One root cause over one stretch of time, with all its victims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// 0 until it has been reported.
    pub id: u64,
    pub severity: Severity,
    pub open: bool,
    /// It was reported, and later evidence did not bear it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    pub kind: FindingKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
    /// One short sentence. It may hold names from the system, as may `evidence` and `remedy`.
    pub text: String,
    /// The figures behind `text`.
    pub evidence: String,
    pub victim: Option<Victim>,
    /// The other victims.
    pub also: Vec<Victim>,
    pub culprit: Option<Blamed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<VictimReplies>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<AwaitedRequests>,
    /// A lock on the way from the victim to the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<ChainLock>,
    /// The threads between the victim and the root. Those that passed on most of the wait come
    /// first.
    pub through: Vec<TaskName>,
    /// The wall-clock time in which any of the victim's threads waited. `lost_ns` is the sum over
    /// those threads.
    pub held_ns: Nanos,
    pub lost_ns: Nanos,
    /// How many waits that was; for `errors`, how many requests.
    pub count: u64,
    pub from_ns: Nanos,
    pub to_ns: Nanos,
    pub certain: bool,
    /// It is no incident.
    pub steady: bool,
    pub remedy: Option<String>,
    /// Shell commands that apply the remedy. Outputs never wrap or shorten one.
    pub commands: Vec<String>,
    /// Shell commands that undo the remedy.
    pub undo: Vec<String>,
    /// The longest of the victim's waits, however short, if the page or `top` asks.
    #[serde(skip)]
    pub example: Option<Arc<Stall>>,
    /// In a run's summary: the same incident as it was for each victim in `also`.
    #[serde(skip)]
    pub for_other_victims: Vec<Finding>,
    /// It is reported as the run ends, just before the summary.
    #[serde(skip)]
    pub is_last_word: bool,
}

impl Finding {
    /// A finding with no victim and no culprit.
    pub fn plain(kind: FindingKind, text: String, evidence: String, span: (Nanos, Nanos)) -> Self {
        Self {
            id: 0,
            severity: Severity::Normal,
            open: false,
            withdrawn: false,
            kind,
            detail: None,
            text,
            evidence,
            victim: None,
            also: Vec::new(),
            culprit: None,
            replies: None,
            requests: None,
            lock: None,
            through: Vec::new(),
            held_ns: 0,
            lost_ns: 0,
            count: 0,
            from_ns: span.0,
            to_ns: span.1,
            certain: true,
            steady: true,
            remedy: None,
            commands: Vec::new(),
            undo: Vec::new(),
            example: None,
            for_other_victims: Vec::new(),
            is_last_word: false,
        }
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, steady: severity != Severity::Incident, ..self }
    }
}

/// A service, or the processes that have one name. `pid` and `comm` are those of the process that
/// lost most time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Victim {
    pub pid: Option<u32>,
    pub comm: Name,
    pub cgroup: Option<Name>,
    /// The display name of `cgroup`: a unit, a container, or `namespace/pod/container`.
    pub service: Option<Name>,
    pub threads: usize,
    pub processes: usize,
    pub held_ns: Nanos,
}

/// The replies that the victim sent while it was held up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VictimReplies {
    pub count: u64,
    pub slow: u64,
    /// The mean reply time in the service's quickest stretch of time. `None` if it has had no
    /// stretch better than this finding's.
    pub usual_ns: Option<Nanos>,
    pub worst_ns: Nanos,
}

/// The requests of the one operation that the victim waited for most, on the culprit's device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitedRequests {
    pub op: Op,
    pub count: u64,
    pub mean_ns: Nanos,
    pub usual_ns: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChainLock {
    /// The kind of lock, as in [`super::Note::lock`].
    pub lock: Option<Name>,
    pub file: Option<Name>,
    pub holder: Option<TaskName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blamed {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Set for a lock's holder. `comm` is then the name of that thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<Name>,
    /// The process's cgroup, or the cgroup that has the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<Name>,
    /// The display name of `cgroup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    /// `file`, or else the folder that holds a neighbour's many `files`. For a container, it is the
    /// path inside the container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Name>,
    /// The NFS server, or the peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
    /// The culprit's share of the device's or the CPU's time meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskName {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Name,
}
