//! Turns records into events: gives things their ids, and joins each request's records.
//!
//! The events depend only on the records, the notices, and what the [`Host`] answers. This file
//! hands each record to the part that owns its state. Before the start and during a gap, only names
//! and processes are kept up to date. A completion in a gap is timed by its age field.

mod address_index;
mod async_contexts;
mod attribution;
mod calls;
mod cause_details;
mod disks;
mod emitter;
mod files;
mod host;
mod in_flight;
mod names;
mod owners;
mod processes;
mod pseudo_owners;
mod quotas;
mod reclaims;
mod replies;
mod requests;
mod sched;
mod shares;
mod sleep_stacks;
mod spans;
mod stacked_bios;
#[cfg(test)]
mod tests;
mod threads;
mod throttles;
mod untimed;
mod waits;

use rustc_hash::FxHashMap;

use super::notices::{Notice, Notices};
use super::wire::{Record, Words, task_record, to_wake_kind};
use crate::host::diskstats::Counts;
use crate::model::{Event, Feature, Features, Loss, Missing, Nanos, PerLoss, PerOp};
pub use calls::StackJob;
use emitter::Emitter;
pub use emitter::Sink;
pub use host::{DiskFacts, Host, MountNames};
use names::Names;
use replies::ReplyDecoder;
pub use requests::PresenceCheck;
use sched::DecoderParts;
pub use sched::is_active;
pub use spans::Spans;

#[derive(Default)]
pub struct Settings {
    pub features: Features,
    pub missing: Missing,
    pub slow: Nanos,
    pub spans: Spans,
    /// The kernel lacks `block_io_start`, so a request's start record has its first bio's address.
    pub starts_by_bio: bool,
    pub own_pid: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Before the start.
    Early,
    Following,
    /// In a gap whose end is not yet known.
    Full,
    /// In a gap that ends at `Decoder::resume`.
    Resuming,
}

pub struct Decoder {
    /// The time of offset zero.
    start: Nanos,
    /// The offset of the latest event.
    now: Nanos,
    mode: Mode,
    /// When the mode next becomes `Following`.
    resume: Nanos,
    lost: PerLoss,
    host: Box<dyn Host>,
    names: Names,
    requests: requests::RequestDecoder,
    sched: sched::SchedDecoder,
    calls: calls::CallDecoder,
    /// The latest list of unanswered requests was not empty.
    has_unanswered: bool,
}

/// A macro, so that the decoder's other fields can be borrowed beside it.
macro_rules! out {
    ($decoder:ident, $sink:ident) => {
        &mut Emitter {
            start: $decoder.start,
            now: $decoder.now,
            lost: &mut $decoder.lost,
            sink: $sink,
        }
    };
}

macro_rules! reply_decoder {
    ($decoder:ident) => {
        ReplyDecoder {
            names: &mut $decoder.names,
            notes: &mut $decoder.sched.waits.notes,
            host: &mut *$decoder.host,
        }
    };
}

impl Decoder {
    pub fn new(start: Nanos, settings: &Settings, host: Box<dyn Host>) -> Self {
        let knows_processes = !settings.missing.contains(Feature::Processes);
        let threads = threads::Threads::new(settings.own_pid, knows_processes);
        Self {
            start,
            now: 0,
            mode: Mode::Early,
            resume: start,
            lost: PerLoss::default(),
            host,
            names: Names {
                disks: disks::Disks::default(),
                threads,
                files: files::Files::default(),
                pseudo_owners: pseudo_owners::PseudoOwners::default(),
                addresses: replies::SocketAddresses::default(),
            },
            requests: requests::RequestDecoder::new(settings),
            sched: sched::SchedDecoder::new(settings.features),
            calls: calls::CallDecoder::new(settings.features, settings.slow),
            has_unanswered: false,
        }
    }

    #[inline]
    pub fn offset(&self, time: Nanos) -> Nanos {
        time.saturating_sub(self.start)
    }

    pub fn time(&self, offset: Nanos) -> Nanos {
        self.start.saturating_add(offset)
    }

    /// The offset up to which events have been emitted.
    pub fn reached(&self) -> Nanos {
        self.now
    }

    /// Decodes a record of a CPU's ring, after any notices that are not later than it.
    #[inline(always)]
    pub fn record(
        &mut self,
        cpu: u32,
        time: Nanos,
        words: &Words,
        notices: &mut Notices,
        emit: &mut Sink,
    ) {
        if time >= notices.due().min(self.resume) || self.offset(time) >= self.requests.untimed.due
        {
            self.catch_up(notices, time, emit);
        }
        self.now = self.now.max(self.offset(time));
        self.follow(cpu, words, emit);
    }

    #[inline(never)]
    fn follow_late_record(&mut self, cpu: u32, words: &Words, emit: &mut Sink) {
        self.follow(cpu, words, emit);
    }

    #[inline(always)]
    fn follow(&mut self, cpu: u32, words: &Words, emit: &mut Sink) {
        if self.mode != Mode::Following {
            return self.untraced(words, emit);
        }
        let out = out!(self, emit);
        let Self { names, requests, sched, calls, host, .. } = self;
        let host = &mut **host;
        match Record::read(words) {
            Some(Record::Start(record)) => requests.start(&record, names, out),
            Some(Record::Issue(record)) => requests.issue(&record, names, out),
            Some(Record::Complete(record)) => requests.complete(&record, names, out),
            Some(Record::Switch(record)) => {
                sched.switch(cpu, &record, &mut DecoderParts { names, calls, requests, host }, out)
            }
            Some(Record::Wake(record)) => {
                let sleepers = &mut DecoderParts { names, calls, requests, host };
                sched.wake(record.tid, (record.waker, to_wake_kind(record.how)), sleepers, out)
            }
            Some(Record::Hold(record)) => {
                sched.hold(&record, &mut DecoderParts { names, calls, requests, host }, out)
            }
            Some(Record::Call(record)) => calls.call(&record, names, out),
            Some(Record::Reply(record)) => {
                ReplyDecoder { names, notes: &mut sched.waits.notes, host }.reply(&record, out)
            }
            Some(Record::Requeue(record)) => requests.requeue(&record, out),
            Some(Record::Merge(record)) => requests.merge(&record, out),
            Some(Record::Extent(record)) => requests.extent(&record, names, out),
            Some(Record::BioStart(record)) => requests.bio_start(&record, names, out),
            Some(Record::BioComplete(record)) => requests.bio_complete(&record, out),
            Some(Record::Remap(record)) => requests.remap(&record, &names.disks, out),
            Some(Record::Cpu(record)) => sched.surveyed(cpu, record.running_tid, out),
            _ => self.untraced(words, emit),
        }
    }

    /// Decodes the records that make sense on their own, and so also in a gap.
    #[inline(never)]
    fn untraced(&mut self, words: &Words, emit: &mut Sink) {
        let out = out!(self, emit);
        let Names { disks, threads, files, .. } = &mut self.names;
        match Record::read(words) {
            Some(Record::Fork(record)) => threads.processes.fork(&record),
            Some(Record::Dirty(record)) => {
                files.dirtied(record.file_region, threads.note_dirtier(record.tid))
            }
            Some(Record::WorksFor(record)) => threads
                .get_mut(record.tid)
                .into_iter()
                .for_each(|known| known.works_for = record.works_for),
            Some(Record::Wait(record)) => {
                threads.get_mut(record.tid).into_iter().for_each(|known| known.facts = record.facts)
            }
            Some(Record::Switch(record)) => sched::exit_if_dead(&record, threads, out),
            Some(Record::Gap(_)) => {
                if matches!(self.mode, Mode::Following | Mode::Early) {
                    self.requests.abandon(out);
                    threads.reset_for_gap();
                    self.sched.reset_for_gap();
                    out.emit(Event::Gap);
                }
                (self.mode, self.resume) = (Mode::Full, Nanos::MAX);
            }
            _ if self.mode == Mode::Early => {}
            Some(Record::Complete(record)) => {
                self.requests.completion_only(&record, [0, 0], &mut self.names, out)
            }
            Some(Record::BioStart(record)) => {
                self.requests.untimed.bio_started(&record, disks, out)
            }
            Some(Record::Call(_)) => out.lost[Loss::Calls] += 1,
            Some(Record::Reply(_)) => out.lost[Loss::Replies] += 1,
            _ => {}
        }
    }

    /// Takes the notices up to the time `until`, and moves on to that time.
    #[inline(never)]
    pub fn catch_up(&mut self, notices: &mut Notices, until: Nanos, emit: &mut Sink) {
        while let Some((time, notice)) = notices.pop(until) {
            self.advance(time, emit);
            self.notice(notice, emit);
        }
        self.advance(until, emit);
    }

    fn advance(&mut self, time: Nanos, emit: &mut Sink) {
        self.emit_due_totals(time.min(self.resume), emit);
        if time >= self.resume {
            if self.mode == Mode::Resuming {
                self.now = self.now.max(self.offset(self.resume));
                emit(self.now, &Event::Resume);
            }
            (self.mode, self.resume) = (Mode::Following, Nanos::MAX);
        }
        self.emit_due_totals(time, emit);
        self.now = self.now.max(self.offset(time));
    }

    fn emit_due_totals(&mut self, time: Nanos, emit: &mut Sink) {
        let due = self.requests.untimed.due;
        if self.offset(time) >= due {
            self.now = self.now.max(due);
            self.requests.untimed.emit(out!(self, emit));
        }
    }

    fn notice(&mut self, notice: Notice, emit: &mut Sink) {
        let (out, following) = (out!(self, emit), self.mode == Mode::Following);
        let Names { disks, threads, files, pseudo_owners, addresses } = &mut self.names;
        match notice {
            Notice::Thread(record) => {
                threads.announce(&record, pseudo_owners.path(record.cgroup), out)
            }
            Notice::Cgroup(record) => pseudo_owners.announce(&record, threads, out),
            Notice::Disk(record) => disks.announce(&record, &*self.host, out),
            Notice::File(record) => {
                let thread = threads.get(record.header.tid).map(|known| &*known.thread);
                files.announce(&record, thread, disks, &mut *self.host, out);
            }
            Notice::Maps(record) => self.calls.request_maps(&record, threads),
            Notice::Stack(record) => threads.keep_stack(record),
            Notice::Frames(key, frames) => self.sched.waits.add_stack(key, &frames),
            Notice::TaskList(listed) => threads.take_task_list(&listed, out),
            Notice::TaskListEnd { began, listed } => threads.keep_only(began, &listed, out),
            Notice::Task(task) if following => {
                let Self { names, calls, requests, host, .. } = self;
                self.sched.found_by_survey(
                    &task,
                    &mut DecoderParts { names, calls, requests, host: &mut **host },
                    out,
                )
            }
            Notice::Found(found) if following => {
                self.requests.found_by_survey(&found, &mut self.names, out)
            }
            Notice::LongRequests(found) => self.requests.keep_only(found, disks, out),
            Notice::CompletionOnly(record) if self.mode != Mode::Early => {
                self.requests.completion_only(
                    &record.end,
                    [record.device_age, record.cgroup],
                    &mut self.names,
                    out,
                )
            }
            Notice::Absent { address, since } => self.requests.absent(address, since, disks, out),
            Notice::Late(cpu, words) => self.follow_late_record(cpu, &words, emit),
            Notice::RequestSums(summed) => self.requests.summed(*summed, &mut self.names, out),
            Notice::ThreadSums(sums) if following => {
                let Self { names, calls, requests, host, .. } = self;
                self.sched.summed(
                    &sums,
                    &mut DecoderParts { names, calls, requests, host: &mut **host },
                    out,
                )
            }
            Notice::Address(record) => addresses.announce(&record),
            Notice::Readers(readers) => self.sched.name_readers(&readers, threads, out),
            Notice::ReplySums(tgid, sums) => reply_decoder!(self).sums(tgid, *sums, out),
            Notice::Unanswered(open) => {
                if std::mem::replace(&mut self.has_unanswered, !open.is_empty()) || !open.is_empty()
                {
                    reply_decoder!(self).unanswered(open, out)
                }
            }
            Notice::Diskstats(minimum) => {
                out.lost[Loss::Unseen] += disks.audit(minimum, self.requests.disks())
            }
            Notice::Task(_)
            | Notice::Found(_)
            | Notice::CompletionOnly(_)
            | Notice::ThreadSums(_) => {}
        }
    }

    /// Whether the decoder is in a gap whose end is not yet known.
    pub fn is_in_open_gap(&self) -> bool {
        self.mode == Mode::Full
    }

    /// No request is open, and none has begun since the last call.
    pub fn is_quiet(&mut self) -> bool {
        self.requests.is_quiet() && self.mode == Mode::Following
    }

    /// The keys of the pipes and sockets that a thread has been waiting to write to since `before`.
    pub fn full_since(&self, before: Nanos) -> impl Iterator<Item = u32> {
        self.sched.full_since(self.offset(before), &self.names.threads)
    }

    pub fn has_open_bios(&self) -> bool {
        self.requests.has_open_bios()
    }

    pub fn resume_at(&mut self, time: Nanos) {
        (self.mode, self.resume) = (Mode::Resuming, time);
    }

    pub fn take_task_list(&mut self, listed: &[task_record], emit: &mut Sink) {
        self.names.threads.take_task_list(listed, out!(self, emit));
    }

    pub fn processes(&self) -> &processes::Processes {
        &self.names.threads.processes
    }

    pub fn check_disks(&mut self, emit: &mut Sink) {
        self.names.disks.check(&*self.host, out!(self, emit));
    }

    /// Whether the disk of a disk key is known to have been removed.
    pub fn has_gone(&self, disk_key: u32) -> bool {
        self.names.disks.has_gone(disk_key)
    }

    pub fn cpu_offline(&mut self, cpu: u32, emit: &mut Sink) {
        self.sched.offline(cpu, out!(self, emit));
    }

    /// The requests to look for in the kernel: each old one once or, with `all`, every open one.
    pub fn presence_checks(&mut self, all: bool) -> Vec<PresenceCheck> {
        self.requests.presence_checks(all, self.now, &self.names.disks)
    }

    /// True once each time that a generation of files has aged.
    pub fn has_forgotten_files(&mut self) -> bool {
        std::mem::take(&mut self.names.files.aged)
    }

    pub fn stack_jobs(&mut self) -> impl Iterator<Item = StackJob> {
        self.calls.stack_jobs()
    }

    /// What each disk has completed since the start, by its name in diskstats.
    pub fn counted(&self) -> FxHashMap<String, PerOp<Counts>> {
        self.names.disks.counted()
    }

    /// Emits the totals and losses that have gathered, and forgets what is no longer needed.
    pub fn tidy(&mut self, emit: &mut Sink) {
        let out = out!(self, emit);
        self.requests.tidy(out);
        self.names.forget_retired(self.requests.shares(), out);
        for (loss, &count) in std::mem::take(out.lost).iter().filter(|&(_, &count)| count > 0) {
            out.emit(Event::Lost { loss, count });
        }
    }
}
