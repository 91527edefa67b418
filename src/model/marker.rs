//! Single requests and calls that are reported as they happen. Field names are those of the JSON.

use std::sync::Arc;

use serde::Serialize;

use super::{
    AwaitedSetId, CallKind, Causes, Chain, Name, Nanos, Op, Origin, Stack, Thread, ThreadId, Waits,
};

/// A thread, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Who {
    #[serde(skip)]
    pub thread: Option<ThreadId>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<Name>,
    /// The role in its process's title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<Name>,
    /// Its unit or its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    /// One of iowatch's own threads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own: bool,
}

impl Who {
    pub fn new(thread: &Thread, title: Option<Name>, exited: bool) -> Self {
        Self {
            thread: Some(thread.id),
            pid: thread.process.pid,
            tid: thread.tid,
            comm: Some(thread.comm.clone()),
            title,
            service: None,
            exited,
            own: thread.own,
        }
    }
}

/// What slow and stuck requests have in common.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RequestMarker {
    /// When it was queued; negative if that was before the run.
    #[serde(skip)]
    pub queued: i64,
    pub device: Name,
    pub op: Op,
    /// `None` for a request with no extent, such as a flush.
    pub sector: Option<u64>,
    pub bytes: u64,
    /// Requests on the device when this one was issued, itself included. `None` in a gap, and with
    /// `--light`.
    pub depth: Option<u32>,
    pub retries: u32,
    pub error: Option<Name>,
    #[serde(flatten)]
    pub owner: Who,
    /// Who submitted it, where that is not the owner.
    pub flusher: Option<Who>,
    pub origin: Origin,
    pub cgroup: Option<Name>,
    pub file: Option<Name>,
    /// The stacked device whose request this one carries out.
    pub via: Option<Name>,
    /// If its bytes have several owners or files, a row for each. The one that the fields above
    /// name comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<ShareRow>,
}

impl RequestMarker {
    /// A key that is the same in a request's stuck marker and in its later slow marker.
    pub fn identity(&self) -> (i64, Name, Op) {
        (self.queued, self.device.clone(), self.op)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShareRow {
    #[serde(flatten)]
    pub owner: Who,
    pub origin: Origin,
    pub file: Option<Name>,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowRequest {
    #[serde(flatten)]
    pub request: RequestMarker,
    pub latency_ns: Nanos,
    pub queue_ns: Option<Nanos>,
    pub device_ns: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StuckRequest {
    #[serde(flatten)]
    pub request: RequestMarker,
    pub age_ns: Nanos,
    /// It is on the device, not waiting in the queue.
    pub issued: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowCall {
    /// When it began; negative if that was before the run.
    #[serde(skip)]
    pub began: i64,
    #[serde(skip)]
    pub thread: Arc<Thread>,
    #[serde(flatten)]
    pub caller: Who,
    pub cgroup: Option<Name>,
    pub call: CallKind,
    pub file: Option<Name>,
    pub device: Option<Name>,
    pub bytes: Option<u64>,
    pub latency_ns: Nanos,
    pub waits_ns: Waits,
    pub causes_ns: Causes,
    /// The awaited devices of the last wait in the call that had any.
    #[serde(skip)]
    pub awaited: AwaitedSetId,
    /// The chain of the call's longest stall, if it had one.
    #[serde(flatten)]
    pub chain: Option<Chain>,
    /// The total of which each culprit's `device_ns` is a part.
    pub served_ns: Nanos,
    /// All bytes that the disks under `device` served during the call.
    pub served_bytes: u64,
    /// The part of `served_bytes` that was the calling process's own.
    pub own_bytes: u64,
    /// The other processes that those disks served, by their share of the time.
    pub culprits: Vec<Culprit>,
    /// The call outlasted the history kept, so the four fields above cover only its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub culprits_partial: bool,
    pub stack: Option<Arc<Stack>>,
}

/// One process's requests for one file. A program with many processes and files has one entry for
/// all of them, named after the largest. `pid` and `comm` are `None` where the owner is unknown.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Culprit {
    pub pid: Option<u32>,
    pub comm: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
    pub exited: bool,
    pub file: Option<Name>,
    /// The origin of most of the bytes, and the operation of most of the time.
    pub origin: Origin,
    pub op: Op,
    pub bytes: u64,
    /// Their share of the device's time.
    pub device_ns: Nanos,
    pub processes: usize,
}
