//! An interval's requests, waits and calls, itemised so that a reader can filter them afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{CallKind, Cause, Causes, Name, Nanos, Op, Thread, Traffic};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Items {
    pub flows: Vec<Flow>,
    pub calls: Vec<CallItem>,
    pub waits: Vec<WaitItem>,
    pub late: Vec<LateWaitItem>,
    /// The sets of awaited devices that have been given an [`AwaitedSetId`] since the last
    /// interval, in the order of their ids.
    pub awaited: Vec<Vec<(Place, Option<Op>)>>,
    /// For each cgroup that lies in a service, that service's display name.
    pub services: BTreeMap<Name, Name>,
}

/// Identifies the set of devices and operations that a wait is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AwaitedSetId(pub u16);

impl AwaitedSetId {
    /// The wait is for no device, or for none that the filters select.
    pub const NONE: Self = Self(0);
    /// The filters select one of the wait's devices, but the set has no id of its own.
    pub const SELECTED: Self = Self(1);
    pub const FIRST: u16 = 2;

    #[inline]
    pub fn is_numbered(self) -> bool {
        self.0 >= Self::FIRST
    }
}

/// One thread's waits for one set of awaited devices.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitItem {
    pub thread: Arc<Thread>,
    pub awaited: AwaitedSetId,
    pub io_wait_ns: Nanos,
    pub causes_ns: Causes,
}

/// A device by name, with its disk if it is a partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub device: Name,
    pub disk: Option<Name>,
}

/// A group of selected requests that have the same device, operation, threads and file.
#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    pub place: Place,
    /// A layer above has counted them too.
    pub is_lower: bool,
    pub op: Op,
    /// `payer` is the thread that they are counted for. `sender` is another selected thread that
    /// submitted them.
    pub payer: Option<Arc<Thread>>,
    pub sender: Option<Arc<Thread>>,
    pub file: Option<Name>,
    /// If set, they completed at an unknown time within this span, which is longer than an
    /// interval. So no interval's rows have them.
    pub during: Option<(Nanos, Nanos)>,
    /// Counts the completed requests. If there are none, the flow represents requests that are
    /// still open.
    pub traffic: Traffic,
    pub errors: u64,
    pub max_ns: Nanos,
    /// Counts by [`latency_edge`].
    pub latencies: BTreeMap<Nanos, u64>,
}

/// The upper end of a latency's bucket. There are four buckets to each doubling from 256 ns, and
/// one bucket ends just under `slow`.
pub fn latency_edge(latency: Nanos, slow: Nanos) -> Nanos {
    let edge = if latency < 256 { 255 } else { latency | ((1 << (latency.ilog2() - 2)) - 1) };
    if latency < slow { edge.min(slow - 1) } else { edge }
}

/// One thread's calls of one kind on one file.
#[derive(Clone, Debug, PartialEq)]
pub struct CallItem {
    pub thread: Arc<Thread>,
    pub call: CallKind,
    pub file: Option<Name>,
    pub place: Option<Place>,
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    pub slow: u64,
    pub time_ns: Nanos,
    pub max_ns: Nanos,
}

/// A wait that is counted late. A plain sleep is known to be a wait only when it ends or has lasted
/// a while, so this interval's rows have all of its time so far, though it began in an earlier
/// interval.
#[derive(Clone, Debug, PartialEq)]
pub struct LateWaitItem {
    pub thread: Arc<Thread>,
    pub cause: Cause,
    pub during: (Nanos, Nanos),
    pub ns: Nanos,
    /// No [`WaitItem`] has this time, so the set is given here.
    pub awaited: AwaitedSetId,
}
