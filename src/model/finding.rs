//! Who lost how much time to what, and what to do about it. Field names are those of the JSON.

use std::sync::Arc;

use serde::Serialize;

use super::kinds::kinds;
use super::{Kind, Name, Nanos, Stall};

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
        Errors = "errors",
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// Narrows `kind`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'static str>,
    /// One short sentence. It may hold names from the system, as may `evidence` and `remedy`.
    pub text: String,
    /// The figures behind it.
    pub evidence: String,
    pub victim: Option<Victim>,
    pub culprit: Option<Blamed>,
    /// The threads between them, those that passed on most of the wait first.
    pub through: Vec<Between>,
    /// The sum over the victim's threads.
    pub lost_ns: Nanos,
    /// How many waits that was; for `errors`, how many requests.
    pub count: u64,
    pub from_ns: Nanos,
    pub to_ns: Nanos,
    pub certain: bool,
    /// It is the victim's own work, or its usual rate, and no stall by something else.
    pub steady: bool,
    pub remedy: Option<String>,
    /// Lines of shell that apply it. Outputs never wrap or shorten one.
    pub commands: Vec<String>,
    /// The longest of those waits, however short, if the page or `top` asks.
    #[serde(skip)]
    pub example: Option<Arc<Stall>>,
}

impl Finding {
    /// One with no victim and no culprit.
    pub fn plain(kind: FindingKind, text: String, evidence: String, span: (Nanos, Nanos)) -> Self {
        Self {
            kind,
            detail: None,
            text,
            evidence,
            victim: None,
            culprit: None,
            through: Vec::new(),
            lost_ns: 0,
            count: 0,
            from_ns: span.0,
            to_ns: span.1,
            certain: true,
            steady: true,
            remedy: None,
            commands: Vec::new(),
            example: None,
        }
    }
}

/// A service, or the processes that have one name. It goes by the one that lost most.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Victim {
    pub pid: Option<u32>,
    pub comm: Name,
    pub cgroup: Option<Name>,
    pub threads: usize,
    pub processes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Blamed {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// For a lock's holder, whose own name `comm` then is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<Name>,
    /// That of the process, or the one that has the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Name>,
    /// The NFS server, or the peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Between {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Name,
}
