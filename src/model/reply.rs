//! Reply times: from the arrival of data on a connection that a process has accepted, to that
//! process's next send on it. Field names in reports are those of the JSON.

use serde::Serialize;

use super::{Distribution, MILLISECOND, Name, Nanos, NoteId, ThreadId, Who};

/// A reply or a wait that is shorter than this is never examined on its own. It is independent of
/// `--slow`, so that a recording gives the same figures at any threshold.
pub const LONG_WAIT: Nanos = 30 * MILLISECOND;

/// A reply that has just been sent, or a request that is still open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reply {
    /// The thread that sent the reply. For an open request: the thread that read it, or else the
    /// main thread of the process that has the socket.
    pub thread: Option<ThreadId>,
    pub reader: Option<ThreadId>,
    /// Where the server listens.
    pub address: Option<NoteId>,
    /// Equals the [`super::Site::object`] of a client that waits for this reply.
    pub connection: u32,
    /// The request arrived this long before the event.
    pub latency: Nanos,
    /// The part of `latency` before the request was read.
    pub unread: Nanos,
    /// The server went on watching the connection for input, as an event loop does.
    pub is_watched: bool,
    /// The sender had just read another server's answer, which took most of the time.
    pub is_relayed: bool,
}

/// Replies that the kernel has summed. All are shorter than [`LONG_WAIT`].
#[derive(Clone, Debug, PartialEq)]
pub struct ReplySums {
    /// The main thread of their process.
    pub thread: ThreadId,
    /// Pairs of an approximate latency and how many replies took that long.
    pub latencies: Vec<(Nanos, u64)>,
    /// The sum and the maximum of their true times.
    pub time: Nanos,
    pub max: Nanos,
}

/// The replies of a process or a cgroup.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Replies {
    pub count: u64,
    pub slow: u64,
    /// The requests that are unanswered at the end of the span, without parked ones.
    pub waiting: u64,
    /// The part of `waiting` that has waited long enough to be slow.
    #[serde(skip)]
    pub overdue: u64,
    /// The part of `count` that the server put off on purpose, as for a long poll. Their times
    /// mean nothing, and are in neither `slow` nor `latency_ns`.
    pub parked: u64,
    /// The times that data kept coming on a connection with no answer, as in an upload.
    pub one_way: u64,
    pub latency_ns: Option<Distribution>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowReply {
    /// When the request arrived; negative if that was before the run.
    #[serde(skip)]
    pub began: i64,
    #[serde(skip)]
    pub connection: u32,
    #[serde(flatten)]
    pub who: Who,
    pub cgroup: Option<Name>,
    pub address: Option<Name>,
    pub latency_ns: Nanos,
    pub unread_ns: Nanos,
    pub ongoing: bool,
}

impl SlowReply {
    /// A key that is the same while the request is unanswered and once the reply has been sent.
    pub fn identity(&self) -> (i64, u32) {
        (self.began, self.connection)
    }
}
