//! Turns what is sent late into ordinary records, each at its own time. That is the sums of threads
//! and CPUs, and the requests whose records were held back.
//!
//! The programs send most of it themselves. When a span is over, the collector takes the rest from
//! their tables.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use plain::Plain;

use super::mapped::{self, Mapped, WORD};
use super::notices::{Notice, Notices};
use super::wire::{
    Record, pending, remap_record, request_record, sleep_kind, stamp_bits, start_record,
    summed_thread, switch_flag, switch_record, wait_record,
};
use crate::model::Nanos;

const BITS: u64 = stamp_bits::STAMP_BITS.0 as u64;
const SENT: u64 = stamp_bits::STAMP_SENT.0 as u64;
/// Stands for whatever runs on a CPU that is not idle.
const SOME_THREAD: u32 = 1;

// `take` expects the stamp and the span's end in the first two words.
const _: () = assert!(offset_of!(pending, stamp) == 0 && offset_of!(pending, until) == WORD);
const _: () =
    assert!(offset_of!(summed_thread, stamp) == 0 && offset_of!(summed_thread, until) == WORD);

/// The programs' tables of summed threads and of pending requests.
pub struct UnsentRecords {
    pub threads: Mapped,
    pub requests: Mapped,
}

impl UnsentRecords {
    /// Takes what is left in the programs' tables from the spans that have ended by the time
    /// `ended`.
    pub fn take(&self, ended: Nanos, notices: &mut Notices) {
        take(&self.threads, ended, |_| Some(0)).for_each(|it| queue_thread_sums(&it, notices));
        let sent = |stamp| (stamp & BITS == 0).then_some(stamp | SENT);
        take(&self.requests, ended, sent).for_each(|it| queue_request(&it, notices));
    }
}

/// Copies entries out of a table. `next` gives the stamp that marks an entry as sent, or `None` if
/// it is marked already.
fn take<T: Plain + Default>(
    table: &Mapped,
    ended: Nanos,
    next: impl Fn(u64) -> Option<u64>,
) -> impl Iterator<Item = T> {
    let take = move |entry: &[AtomicU64]| {
        let stamp = entry[0].load(Acquire);
        let next = next(stamp).filter(|_| stamp > BITS && entry[1].load(Relaxed) <= ended)?;
        let copy = mapped::copy(entry);
        entry[0].compare_exchange(stamp, next, AcqRel, Relaxed).ok().map(|_| copy)
    };
    table.words().chunks_exact(size_of::<T>() / WORD).filter_map(take)
}

fn push(notices: &mut Notices, time: Nanos, cpu: u16, record: Record) {
    notices.push(time, Notice::Late(cpu.into(), record.write(time)));
}

/// Queues a thread's or a CPU's sums, and then the switch with which its current phase began.
pub fn queue_thread_sums(sums: &summed_thread, notices: &mut Notices) {
    let (since, phase) = (sums.stamp & !BITS, stamp_bits((sums.stamp & BITS) as u32));
    if since > sums.from {
        notices
            .push(sums.from, Notice::ThreadSums(Box::new(summed_thread { stamp: since, ..*sums })));
    }
    let [prev, next, cpu, runnable] = [
        switch_flag::SWITCH_PREV_SUMMED,
        switch_flag::SWITCH_NEXT_SUMMED,
        switch_flag::SWITCH_CPU_SUMMED,
        switch_flag::SWITCH_RUNNABLE,
    ]
    .map(|flag| flag.0 as u8);
    let mut switch = switch_record::default();
    match (sums.tid, phase) {
        (0, stamp_bits::PHASE_ASLEEP) => {
            (switch.flags, switch.prev_tid) = (prev | next, SOME_THREAD)
        }
        (0, _) => (switch.flags, switch.next_tid) = (prev | next, SOME_THREAD),
        (tid, stamp_bits::PHASE_RUNNING) => (switch.flags, switch.next_tid) = (prev | cpu, tid),
        (tid, stamp_bits::PHASE_RUNNABLE) => {
            (switch.flags, switch.prev_tid) = (next | cpu | runnable, tid);
            let was_preempted = sleep_kind(sums.sleep.into()) == sleep_kind::SLEEP_NONE;
            switch.queue = if was_preempted { sums.context } else { 0 };
        }
        (tid, _) => {
            let wait = wait_record { tid, facts: sums.facts, ..Default::default() };
            push(notices, since, sums.cpu, Record::Wait(wait));
            (switch.flags, switch.prev_tid, switch.sleep) = (next | cpu, tid, sums.sleep);
        }
    }
    push(notices, since, sums.cpu, Record::Switch(switch));
}

pub fn queue_request(request: &pending, notices: &mut Notices) {
    let pending { address, sector, file_region, tid, disk, bytes, flags, op, .. } = *request;
    let (began, is_bio) = (request.stamp & !BITS, request.is_bio != 0);
    let start = start_record {
        address,
        sector,
        file_region,
        tid,
        disk,
        bytes,
        flags,
        op,
        ..Default::default()
    };
    push(notices, began, 0, if is_bio { Record::BioStart(start) } else { Record::Start(start) });
    if request.lower_disk != 0 {
        let (sector, disk, from_dev, from_sector) =
            (request.lower_sector, request.lower_disk, request.from_dev, sector);
        let remap =
            remap_record { sector, disk, from_dev, from_sector, bytes, op, ..Default::default() };
        push(notices, began, 0, Record::Remap(remap));
    }
    if request.issued != 0 {
        let (address, first_bio) = (request.request, address);
        let issue =
            request_record { address, first_bio, sector, disk, bytes, op, ..Default::default() };
        push(notices, request.issued, 0, Record::Issue(issue));
    }
}
