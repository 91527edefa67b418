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
    /// The sets that have been numbered since the last interval, in order.
    pub awaited: Vec<Vec<(Place, Option<Op>)>>,
    /// What to call the service that a cgroup lies in, for those that lie in one.
    pub services: BTreeMap<Name, Name>,
}

/// The devices and operations that a wait is for, as the number of that set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AwaitedSetId(pub u16);

impl AwaitedSetId {
    /// There are none, or none that the filters select.
    pub const NONE: Self = Self(0);
    /// The filters select one, and the set has no number of its own.
    pub const SELECTED: Self = Self(1);
    pub const FIRST: u16 = 2;

    #[inline]
    pub fn is_numbered(self) -> bool {
        self.0 >= Self::FIRST
    }
}

/// One thread's waits for one set of targets.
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

/// The selected requests that have all this in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    pub place: Place,
    /// A layer above has counted them too.
    pub is_lower: bool,
    pub op: Op,
    /// The thread that they are counted for, and another selected one that sent them.
    pub payer: Option<Arc<Thread>>,
    pub sender: Option<Arc<Thread>>,
    pub file: Option<Name>,
    /// They completed at some time in this longer span, so no interval's rows have them.
    pub during: Option<(Nanos, Nanos)>,
    /// Of those that completed. With none, the flow stands for requests that are still open.
    pub traffic: Traffic,
    pub errors: u64,
    pub max_ns: Nanos,
    /// Counts by [`latency_edge`].
    pub latencies: BTreeMap<Nanos, u64>,
}

/// The upper end of a latency's bucket. There are four to each doubling from 256 ns, and one ends
/// just under `slow`.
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

/// A plain sleep is known to be a wait only when it ends, or has lasted. This interval's rows have
/// all of its time so far, though it began in an earlier one.
#[derive(Clone, Debug, PartialEq)]
pub struct LateWaitItem {
    pub thread: Arc<Thread>,
    pub cause: Cause,
    pub during: (Nanos, Nanos),
    pub ns: Nanos,
    /// No [`WaitItem`] has this time.
    pub awaited: AwaitedSetId,
}
