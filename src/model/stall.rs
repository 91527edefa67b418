//! A long wait, and the chain from it to its root. Field names are those of the JSON.

use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kinds::kinds;
use super::{
    AwaitedSetId, CallKind, Cause, Causes, Culprit, Kind, Name, Nanos, Note, OTHER, Stack, Who,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stall {
    #[serde(skip)]
    pub began: Nanos,
    #[serde(flatten)]
    pub who: Who,
    pub cgroup: Option<Name>,
    pub latency_ns: Nanos,
    pub ongoing: bool,
    /// It was under way when it was first seen, so it is longer than `latency_ns` says.
    #[serde(skip_serializing_if = "Not::not")]
    pub began_earlier: bool,
    /// Events are missing for this long within it. Its other times leave that out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_ns: Option<Nanos>,
    pub call: Option<CallKind>,
    pub file: Option<Name>,
    pub causes_ns: Causes,
    #[serde(flatten)]
    pub chain: Chain,
    pub stack: Option<Arc<Stack>>,
    /// The slow call that it is part of is reported right after it.
    #[serde(skip)]
    pub in_slow_call: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Chain {
    /// The stalled thread comes first, and is always there.
    #[serde(rename = "chain")]
    pub links: Vec<Link>,
    pub root: Root,
}

kinds! {
    /// Why a chain ends where it does.
    Root {
        Device = "device",
        /// A cgroup's limit on I/O, memory or CPU time.
        Limit = "limit",
        /// Memory or swap, with no limit to blame.
        Memory = "memory",
        Frozen = "frozen",
        Remote = "remote",
        Stopped = "stopped",
        /// The other end of a pipe or a connection, of which no more is known.
        Reader = "reader",
        Peer = "peer",
        /// Others had the CPU.
        Cpu = "cpu",
        Running = "running",
        Idle = "idle",
        Unknown = "unknown",
        Cycle = "cycle",
        TooDeep = "too_deep",
    }
}

/// A thread, and what it mostly did while the previous link's thread waited for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    #[serde(flatten)]
    pub who: Who,
    pub cause: Cause,
    pub ns: Nanos,
    /// The start and the end of the time in which `ns` lies.
    #[serde(skip)]
    pub during: (Nanos, Nanos),
    #[serde(skip)]
    pub awaited: AwaitedSetId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<CallKind>,
    /// The file whose page or lock it waited for, or else that of the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(flatten)]
    pub note: Note,
    /// The display name of `note.cgroup`.
    #[serde(skip)]
    pub cgroup_label: Option<Name>,
    /// Who had the lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Who>,
    /// Who answered for a FUSE mount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Who>,
    /// Who sent the signal that stopped it, or the debugger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<Who>,
    /// Who should have read what it wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader: Option<Who>,
    /// Who owed it an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<Who>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub culprits: Vec<Culprit>,
    /// The total of which each culprit's `device_ns` is a part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_ns: Option<Nanos>,
    #[serde(rename = "culprits", skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Rival>,
}

/// A process that had the CPU for which a thread waited.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rival {
    pub pid: Option<u32>,
    pub comm: Name,
    pub exited: bool,
    pub cgroup: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
    pub cpu_ns: Nanos,
}

kinds! {
    /// What one cgroup can make another wait for.
    Resource {
        Disk = "disk",
        Cpu = "cpu",
        Lock = "lock",
        Thread = "thread",
        /// Used in the row that sums all the rows past the table's limit.
        Other = "other",
    }
}

/// Waiting that one cgroup caused another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interference {
    pub cgroup: Name,
    pub culprit: Name,
    /// The display names of `cgroup` and `culprit`.
    pub service: Option<Name>,
    pub culprit_service: Option<Name>,
    pub resource: Resource,
    pub ns: Nanos,
}

impl Interference {
    /// The row that sums all the rows past the table's limit.
    pub fn rest(ns: Nanos) -> Self {
        let [cgroup, culprit] = [OTHER; 2].map(Name::from);
        Self {
            cgroup,
            culprit,
            service: None,
            culprit_service: None,
            resource: Resource::Other,
            ns,
        }
    }
}
