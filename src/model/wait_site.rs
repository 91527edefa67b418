//! The evidence on a wait: where the thread sleeps, and the names that go with its cause.

use serde::Serialize;

use super::{CallKind, Cause, DeviceId, FileId, Name, ThreadId};

/// How many notes are kept. A note replaces the one whose id is the same modulo this.
pub const NOTES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NoteId(pub u32);

/// Where a thread sleeps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Site {
    pub call: Option<CallKind>,
    /// The file that the call names.
    pub file: Option<FileId>,
    /// Set where the sleep has no `reason`, or where the reason does not imply this cause.
    pub cause: Option<Cause>,
    pub note: Option<NoteId>,
    /// The file whose page or lock it waits for.
    pub subject: Option<FileId>,
    /// The thread that has the lock, reads what the sleeper writes, or has stopped the sleeper.
    /// Where only a process is known, as for a file lock, this is its main thread.
    pub holder: Option<ThreadId>,
    /// Identifies what is slept on. Threads have the same value if they sleep on one futex, or on
    /// one descriptor of one process.
    pub object: u32,
    pub evidence: Evidence,
}

/// Signs that a plain (interruptible) sleep may be a wait and not idleness. Analysis decides which
/// it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Evidence {
    pub awaits: Option<Awaits>,
    /// The thread has read a request, and has neither answered it nor set it aside.
    pub is_handling_request: bool,
    /// These three describe an [`Awaits::Answer`]. `is_sole`: the thread watches nothing else.
    /// `is_again`: it has slept for the same answer before. `is_local`: the server's address is one
    /// of this machine's.
    pub is_sole: bool,
    pub is_again: bool,
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    /// A mutex that records its owner.
    Mutex,
    /// Room in a pipe or a socket.
    Reader,
    /// Room in a connection that the thread's process has accepted.
    Client,
    /// The answer to what the thread sent on a connection that it opened.
    Answer,
}

/// Something that keeps a thread from its work, whether it sleeps or not: reclaim, a throttle or a
/// quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub cause: Cause,
    pub note: Option<NoteId>,
}

/// The [`Note::function`] of a wait for contiguous pages of memory.
pub const COMPACTION: &str = "compact_zone";

/// The names that go with a wait's cause. Field names are those of the JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Note {
    /// The kernel function that waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<Name>,
    /// The kind of lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount: Option<Name>,
    /// The mount's type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Name>,
    /// The cgroup that has the limit, or is frozen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<Name>,
    /// The setting, with its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Name>,
    /// The address of a socket, or of a remote filesystem's server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
    /// The signal that stopped the thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Name>,
    #[serde(skip)]
    pub device: Option<DeviceId>,
}

/// Whether a kernel function is generic sleeping machinery, and so says nothing of why a thread
/// sleeps.
pub fn only_sleeps(function: &str) -> bool {
    const STARTS: [&str; 12] = [
        "schedule",
        "io_schedule",
        "preempt_schedule",
        "switch_to",
        "wait_for_co",
        "wait_on_bit",
        "out_of_line_wait_on_bit",
        "bit_wait",
        "folio_wait_bit",
        "msleep",
        "usleep_range",
        "wait_woken",
    ];
    let function = function.trim_start_matches('_');
    function != "wait_for_commit" && STARTS.iter().any(|start| function.starts_with(start))
}
