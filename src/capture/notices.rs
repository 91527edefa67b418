//! Notices: the records of the BPF ring buffers, and what surveys found. They wait here, in order
//! of time, until the CPUs' rings have caught up with them.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::{AsRawLibbpf, MapCore, RingBuffer, RingBufferBuilder, libbpf_sys};

use super::late_records;
use super::request_totals::UndecodedSums;
use super::wire::{
    self, Words, address_record, cgroup_record, completion_only_record, connection, disk_record,
    file_record, found_request, frames_record, maps_record, pending_record, record_kind,
    shared_header, stack_record, summed_thread, summed_thread_record, task_record, thread_record,
};
use crate::model::{Frame, Nanos, ReplySums};

/// Anything that the decoder learns from outside the CPUs' rings.
pub enum Notice {
    Thread(Box<thread_record>),
    Cgroup(Box<cgroup_record>),
    Disk(disk_record),
    File(Box<file_record>),
    Maps(maps_record),
    Stack(Box<stack_record>),
    /// The kernel stack of sleeps that give this key.
    Frames(u32, Vec<Frame>),
    /// Every task, as a survey listed them.
    TaskList(Vec<task_record>),
    /// One of those tasks, which was waiting or runnable.
    Task(task_record),
    /// The survey that began at this time has ended: an older task that it did not list has exited.
    TaskListEnd {
        began: Nanos,
        listed: Vec<task_record>,
    },
    /// A request that was on a device.
    Found(found_request),
    /// A request is no longer in the stage that it entered at `since`.
    Absent {
        address: u64,
        since: Nanos,
    },
    /// With `--light`: these are all the long requests that are on devices.
    LongRequests(Vec<u64>),
    /// The completion of a request that has no record in a ring.
    CompletionOnly(completion_only_record),
    /// A record that was held back, and its CPU.
    Late(u32, Words),
    RequestSums(Box<UndecodedSums>),
    /// The summed time of a thread or a CPU, from now to its stamp.
    ThreadSums(Box<summed_thread>),
    Address(Box<address_record>),
    /// The summed replies of the process with this id. The decoder fills in the thread.
    ReplySums(u32, Box<ReplySums>),
    /// The connections with an open request, each with the process that has its socket, or 0.
    Unanswered(Vec<(connection, u32)>),
    /// The process that alone reads each of these pipes and sockets.
    Readers(Vec<(u32, u32)>),
    /// The fewest requests that each of these disks can have completed in the run, by diskstats.
    Diskstats(Vec<(String, u64)>),
}

/// The ring buffers that all CPUs share, and the queue that they are read into.
pub struct SharedRings {
    ring: RingBuffer<'static>,
    queue: Rc<RefCell<Notices>>,
    /// One for each ring.
    progress: Vec<Progress>,
}

/// Turns positions in the ring into the time up to which it has been read.
#[derive(Default)]
struct Progress {
    complete: Nanos,
    /// A position that has not been read yet, and the time at which it was the ring's end. It is
    /// kept until it is reached, since on a busy machine the reader may never reach the latest end.
    awaited: Option<(u64, Nanos)>,
}

impl Progress {
    fn advance(&mut self, now: Nanos, sent: u64, read: u64) -> Nanos {
        if let Some((_, time)) = self.awaited.take_if(|(position, _)| *position <= read) {
            self.complete = time;
        }
        if read >= sent {
            self.complete = now;
        } else {
            self.awaited.get_or_insert((sent, now));
        }
        self.complete
    }
}

impl SharedRings {
    pub fn open(maps: &[&dyn MapCore]) -> Result<Self> {
        let queue = Rc::new(RefCell::new(Notices::default()));
        let mut builder = RingBufferBuilder::new();
        for &map in maps {
            let filled = queue.clone();
            builder.add(map, move |bytes| {
                filled.borrow_mut().read(bytes);
                0
            })?;
        }
        Ok(Self {
            ring: builder.build().context("cannot open the ring buffers")?,
            queue,
            progress: maps.iter().map(|_| Progress::default()).collect(),
        })
    }

    /// Reads what has been sent, and returns the time up to which every record has now been read.
    /// That is `now`, unless a program is still writing one, which holds up those behind it.
    pub fn fetch(&mut self, now: Nanos) -> Nanos {
        // SAFETY: `open` gave the buffer a ring for each index of `progress`, and they live as long
        // as `self`. The calls only load their positions.
        let positions = |index| unsafe {
            let ring = libbpf_sys::ring_buffer__ring(self.ring.as_libbpf_object().as_ptr(), index);
            (libbpf_sys::ring__consumer_pos(ring), libbpf_sys::ring__producer_pos(ring))
        };
        let sent = Vec::from_iter((0..self.progress.len() as u32).map(|index| positions(index).1));
        self.ring.consume_raw();
        let each = self.progress.iter_mut().zip(sent).zip(0..);
        each.map(|((progress, sent), index)| progress.advance(now, sent, positions(index).0))
            .fold(now, Nanos::min)
    }

    pub fn queue(&self) -> RefMut<'_, Notices> {
        self.queue.borrow_mut()
    }

    /// Readable when a program has asked for the collector.
    pub fn signal(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring buffer owns the descriptor, and lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw(self.ring.epoll_fd()) }
    }
}

#[derive(Default)]
pub struct Notices {
    /// By time, and then by order of arrival.
    queue: BTreeMap<(Nanos, u64), Notice>,
    arrivals: u64,
    /// The time of the first notice, cached since every record is compared with it.
    first: Option<Nanos>,
    /// Stacks whose frames have no names yet. They join the queue in [`Self::name_frames`].
    unnamed: Vec<frames_record>,
}

impl Notices {
    /// Takes a record from a ring buffer.
    fn read(&mut self, bytes: &[u8]) {
        let Some(header) = wire::read::<shared_header>(bytes) else { return };
        let notice = match record_kind(header.kind) {
            record_kind::RECORD_THREAD => wire::read(bytes).map(Box::new).map(Notice::Thread),
            record_kind::RECORD_CGROUP => wire::read(bytes).map(Box::new).map(Notice::Cgroup),
            record_kind::RECORD_DISK => wire::read(bytes).map(Notice::Disk),
            record_kind::RECORD_FILE => wire::read(bytes).map(Box::new).map(Notice::File),
            record_kind::RECORD_COMPLETION_ONLY => wire::read(bytes).map(Notice::CompletionOnly),
            record_kind::RECORD_ADDRESS => wire::read(bytes).map(Box::new).map(Notice::Address),
            record_kind::RECORD_MAPS => wire::read(bytes).map(Notice::Maps),
            record_kind::RECORD_STACK => wire::read(bytes).map(Box::new).map(Notice::Stack),
            record_kind::RECORD_FRAMES => {
                return self.unnamed.extend(wire::read::<frames_record>(bytes));
            }
            record_kind::RECORD_SUMMED_THREAD => {
                let record = wire::read::<summed_thread_record>(bytes);
                return record
                    .iter()
                    .for_each(|it| late_records::queue_thread_sums(&it.thread, self));
            }
            record_kind::RECORD_PENDING => {
                let record = wire::read::<pending_record>(bytes);
                return record.iter().for_each(|it| late_records::queue_request(&it.pending, self));
            }
            _ => None,
        };
        if let Some(notice) = notice {
            self.push(header.time, notice);
        }
    }

    pub fn name_frames(&mut self, mut name: impl FnMut(&[u64]) -> Vec<Frame>) {
        for record in std::mem::take(&mut self.unnamed) {
            self.push(record.header.time, Notice::Frames(record.key, name(&record.addresses)));
        }
    }

    pub fn push(&mut self, time: Nanos, notice: Notice) {
        self.arrivals += 1;
        self.queue.insert((time, self.arrivals), notice);
        self.first = Some(self.due().min(time));
    }

    /// Makes the names that have been announced so far known by `time`.
    pub fn bring_names_forward(&mut self, time: Nanos) {
        for ((due, _), notice) in std::mem::take(&mut self.queue) {
            let is_name = matches!(
                notice,
                Notice::Thread(_)
                    | Notice::Cgroup(_)
                    | Notice::Disk(_)
                    | Notice::File(_)
                    | Notice::Address(_)
                    | Notice::Frames(..)
            );
            self.push(if is_name { time.min(due) } else { due }, notice);
        }
    }

    /// When the next one is due.
    #[inline]
    pub fn due(&self) -> Nanos {
        self.first.unwrap_or(Nanos::MAX)
    }

    /// The next one, if it is due by `until`.
    pub fn pop(&mut self, until: Nanos) -> Option<(Nanos, Notice)> {
        let ((time, _), notice) =
            self.queue.first_entry().filter(|it| it.key().0 <= until)?.remove_entry();
        self.first = self.queue.first_key_value().map(|(&(time, _), _)| time);
        Some((time, notice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_stands_at_an_unfinished_record_and_moves_on_even_if_there_is_always_one() {
        let mut progress = Progress::default();
        let steps = [
            (10, 100, 100),
            (20, 300, 200),
            (30, 400, 200),
            (40, 600, 500),
            (50, 800, 700),
            (60, 800, 800),
        ];
        let reached = steps.map(|(now, sent, read)| progress.advance(now, sent, read));
        assert_eq!(reached, [10, 10, 10, 20, 40, 60]);
    }
}
