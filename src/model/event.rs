//! The stream that analysis consumes. It holds everything that analysis knows, so a replay equals
//! the live run.
//!
//! Each event comes with its time, and times never decrease. A device, thread or file is defined
//! before it is used, and defined again when it changes. A consumer ignores an event whose id or
//! slot it does not know, so the stream can be entered at any point by restating the definitions,
//! the open requests (with their [`Prior`]), the sleeping and running threads, and the CPUs.

use std::sync::Arc;

use super::{
    Audit, CallKind, CgroupSettings, Container, Device, DeviceId, File, FileId, Hold, Loss, Name,
    Nanos, Note, NoteId, Op, Origin, Reading, Reason, Reply, ReplySums, Scheduling, Site, Stack,
    StackId, Stacking, SummedThread, Sums, Thread, ThreadId,
};

/// Names a request while it is open. Slots are small numbers, and are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u32);

/// Slots are below this; it is the limit on requests in flight.
pub const MAX_SLOTS: u32 = 1 << 20;

/// Added to a block status whose meaning differs between kernels, to stand in for an errno.
pub const RAW_STATUS: u16 = 0x8000;

/// Whether a request that ended with this errno has failed. "Not supported" and "try again" are
/// answers that the sender expects, and works around.
#[inline]
pub fn is_failure(errno: u16) -> bool {
    ![0, libc::EOPNOTSUPP, libc::EAGAIN].contains(&errno.into())
}

/// CPU numbers are below this.
pub const MAX_CPUS: u32 = 8192;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Device(Arc<Device>),
    /// The device was removed. Its open requests may still end.
    DeviceGone(DeviceId),
    Stacking(DeviceId, Arc<Stacking>),
    /// It can come after the container's first threads. One with no name and no volumes means that
    /// the container is to be forgotten.
    Container(Arc<Container>),
    Thread(Arc<Thread>),
    /// The thread ended. Requests, such as the writeback of its pages, may still name it.
    ThreadExit(ThreadId),
    /// No later event names this thread.
    ForgetThread(ThreadId),
    File(Arc<File>),
    /// No later event names this file.
    ForgetFile(FileId),
    /// Follows the one [`Call`] that names it, since finding names takes time.
    Stack(StackId, Arc<Stack>),
    Note(NoteId, Arc<Note>),
    /// The role in a watched process's title. The thread is its main one.
    Title(ThreadId, Option<Name>),
    /// Where the thread sleeps, from its next sleep until this is sent again.
    Site(ThreadId, Site),
    /// A cgroup's settings are new, or have changed.
    Settings(Arc<CgroupSettings>),
    /// With `--sched`. It comes again each second while the thread competes for a CPU.
    Scheduling(Arc<Scheduling>),

    /// A request entered the block layer.
    Queued(Request),
    /// A request went to the device. Merges may have changed its sector and size.
    Issued {
        slot: Slot,
        sector: u64,
        bytes: u32,
    },
    /// A request's bytes do not all belong to the owner and file that it was queued with. `shares`
    /// replace those.
    Shared {
        slot: Slot,
        shares: Arc<[Share]>,
    },
    /// A request left the device unfinished: to be tried again, or to wait for a flush.
    Returned {
        slot: Slot,
        retry: bool,
    },
    /// A request ended without being counted: it became part of `into`, or it was not a request
    /// after all.
    Merged {
        slot: Slot,
        into: Option<Slot>,
    },
    /// `errno` is zero for success; see [`is_failure`].
    Completed {
        slot: Slot,
        bytes: u32,
        errno: u16,
        timing: Timing,
    },
    /// Completed requests of which only sums are known.
    Sums(Arc<Sums>),

    /// A thread began to wait. `call` is when its system call began, if `--calls` follows that
    /// call.
    Sleep {
        thread: ThreadId,
        /// `None` for an interruptible sleep. The thread's [`Site`] then has the cause, unless the
        /// thread is idle.
        reason: Option<Reason>,
        call: Option<Nanos>,
    },
    /// The wait in the previous event began earlier: at this time, if that is known.
    Since(ThreadId, Option<Nanos>),
    /// Reclaim, a throttle or a quota holds the thread up from now on, or with `None` no longer
    /// does. A hold by a CPU quota also ends when the thread runs.
    Held(ThreadId, Option<Hold>),
    /// The wake-up of `thread` that follows was made by the thread `by`.
    Woken {
        thread: ThreadId,
        by: ThreadId,
        how: WakeKind,
    },
    /// A thread became runnable. Without `--sched`, only a thread in [`Event::Sleep`] has this.
    Wake {
        thread: ThreadId,
    },
    /// With `--sched`: a thread sleeps on, but what it was waiting for is over.
    WaitEnded {
        thread: ThreadId,
    },
    Cpu {
        cpu: u32,
        state: CpuState,
    },
    /// A CPU that was taken to be busy went idle at some time since its last [`Event::Cpu`].
    CpuUnseen {
        cpu: u32,
    },
    /// With `--sched`: a thread got a CPU.
    OnCpu {
        thread: ThreadId,
        cpu: u32,
    },
    /// With `--sched`: a thread left its CPU, still runnable or not. A `Sleep` may follow.
    OffCpu {
        thread: ThreadId,
        runnable: bool,
    },
    SummedThread(Arc<SummedThread>),
    /// Of the `length` that begins now, a CPU spends `idle` idle, in short stretches.
    SummedCpu {
        cpu: u32,
        length: Nanos,
        idle: Nanos,
        instants: Arc<super::InstantBitmap>,
    },
    /// With `--calls`: a system call returned, or a page fault ended.
    Call(Call),
    /// The call in the next event really ended at this time, which was not known until now.
    CallEnded(Nanos),

    /// A server sent a reply.
    Reply(Reply),
    /// A server sent replies that the kernel has summed into a histogram.
    ReplySums(Arc<ReplySums>),
    /// Data keeps arriving on one of this thread's connections, and the thread does not answer.
    OneWay(ThreadId),
    /// The servers' requests that have been unanswered for a while; at the end of a run, all that
    /// are unanswered. Each comes with the number of similar requests that it represents, itself
    /// included.
    Unanswered(Arc<[(Reply, u32)]>),

    /// Events are missing from here on. Open requests end uncounted, and the states of threads and
    /// CPUs become unknown. Definitions and totals still come. So do completion-only requests, each
    /// queued and completed at once.
    Gap,
    /// The gap ends. What is still open is repeated by the events that follow.
    Resume,
    Lost {
        loss: Loss,
        count: u64,
    },
    /// Time has passed. It comes ten times a second, or less often while the machine is idle. A run
    /// ends with one.
    Clock,
    /// The kernel's own iowait, summed over CPUs, during the `span` that ends here.
    KernelIoWait {
        io_wait: Nanos,
        span: Nanos,
    },
    /// With `--counters`: what each counter gained since its last reading.
    Counters(Arc<[Reading]>),
    /// At the end: the whole run's counts, compared with /proc/diskstats.
    Audit(Arc<Audit>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub slot: Slot,
    pub device: DeviceId,
    pub op: Op,
    pub origin: Origin,
    /// From the start of the whole disk, in units of 512 bytes.
    pub sector: u64,
    pub bytes: u32,
    /// Who it is charged to: the submitter, or for page-cache writes whoever dirtied the pages.
    pub owner: Option<ThreadId>,
    /// Who submitted it, where that is not the owner.
    pub flusher: Option<ThreadId>,
    pub file: Option<FileId>,
    /// The stacked device whose request this one carries out.
    pub via: Option<DeviceId>,
    pub prior: Prior,
}

impl Request {
    /// The whole request as one share.
    #[inline]
    pub fn whole(&self) -> Share {
        let Self { bytes, origin, owner, flusher, file, .. } = *self;
        Share { bytes, origin, owner, flusher, file }
    }

    #[inline]
    pub fn given_to(self, Share { origin, owner, flusher, file, .. }: Share) -> Self {
        Self { origin, owner, flusher, file, ..self }
    }
}

/// Some of a request's bytes. The other fields are as in [`Request`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub bytes: u32,
    pub origin: Origin,
    pub owner: Option<ThreadId>,
    pub flusher: Option<ThreadId>,
    pub file: Option<FileId>,
}

/// What a request went through before its `Queued` event. All zero when it is seen from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prior {
    pub age: Nanos,
    /// The part of `age` spent on the device.
    pub device: Nanos,
    pub retries: u16,
}

/// Which of a request's times were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Whole,
    /// The latency, but not how it divides into queue and device time.
    Total,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeKind {
    Plain,
    /// All the threads that slept on the futex were woken at once.
    Broadcast,
    /// The thread was woken by an exit or a signal, or for something other than the answer that it
    /// waits for.
    NoAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuState {
    Idle,
    Busy,
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub thread: ThreadId,
    pub kind: CallKind,
    /// The file read or synced; for a write or a copy, the file written.
    pub file: Option<FileId>,
    /// For a copy, the file read.
    pub source: Option<FileId>,
    /// It began this long before the event.
    pub latency: Nanos,
    /// What it transferred, where the call says.
    pub bytes: Option<u64>,
    pub failed: bool,
    /// The file was opened with O_DIRECT.
    pub direct: bool,
    pub stack: Option<StackId>,
}

impl Event {
    /// Whether the event describes the time before it, and so belongs to the span that ends at its
    /// time.
    pub fn closes_span(&self) -> bool {
        if let Self::Sums(sums) = self {
            return sums.by_thread.is_none();
        }
        matches!(
            self,
            Self::KernelIoWait { .. }
                | Self::Counters(_)
                | Self::ReplySums(_)
                | Self::Lost { loss: Loss::RequestDetail, .. }
        )
    }
}
