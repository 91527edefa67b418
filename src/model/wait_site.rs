//! The evidence on a wait: where the thread sleeps, and the names that go with its cause.

use serde::Serialize;

use super::{CallKind, Cause, DeviceId, FileId, Name, ThreadId};

/// A note replaces the one whose id is the same modulo this.
pub const NOTES: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NoteId(pub u32);

/// Where a thread sleeps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Site {
    pub call: Option<CallKind>,
    /// The file that the call names.
    pub file: Option<FileId>,
    /// Where the sleep's reason does not say it, or it has none.
    pub cause: Option<Cause>,
    pub note: Option<NoteId>,
    /// The file whose page or lock it waits for.
    pub subject: Option<FileId>,
    /// Who has that lock, reads what it writes, or has stopped it. Where only a process is known,
    /// as for a file lock, it is the main thread.
    pub holder: Option<ThreadId>,
    /// The same for threads that sleep on one futex, or in one process on one descriptor.
    pub object: u32,
    pub evidence: Evidence,
}

/// What may show that a plain sleep is a wait. Analysis decides whether it does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Evidence {
    pub awaits: Option<Awaits>,
    /// The thread has read a request, and has neither answered it nor set it aside.
    pub is_handling_request: bool,
    /// These three are about [`Awaits::Answer`]: it watches nothing else; it has slept for that
    /// same answer before; and the server's address is one of this machine's.
    pub is_sole: bool,
    pub is_again: bool,
    pub is_local: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaits {
    /// One that names its owner.
    Mutex,
    /// Room in a pipe or a socket.
    Reader,
    /// The same in a connection that it has accepted.
    Client,
    /// To what it sent on a connection that it opened.
    Answer,
}

/// What keeps a thread from its work, whether it sleeps or not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub cause: Cause,
    pub note: Option<NoteId>,
}

/// The `function` of a wait for memory that is for pages that lie together.
pub const COMPACTION: &str = "compact_zone";

/// What a cause names. Field names are those of the JSON.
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
    /// That of a socket, or of a remote filesystem's server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
    /// The one that stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Name>,
    #[serde(skip)]
    pub device: Option<DeviceId>,
}

/// Whether a kernel function is part of how threads sleep, and so says nothing of why.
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
