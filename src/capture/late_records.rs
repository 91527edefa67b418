//! What is told late: the sums of hot threads and CPUs, and the requests whose records were held
//! back. Each becomes the records that it stands for, at their own times.
//!
//! The programs tell most of that themselves. When a span is over, the collector takes the rest.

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

// Where `take` finds these.
const _: () = assert!(offset_of!(pending, stamp) == 0 && offset_of!(pending, until) == WORD);
const _: () =
    assert!(offset_of!(summed_thread, stamp) == 0 && offset_of!(summed_thread, until) == WORD);

pub struct UnsentRecords {
    pub threads: Mapped,
    pub requests: Mapped,
}

impl UnsentRecords {
    /// Takes all that the programs still hold of the spans that have ended by the time `ended`.
    pub fn take(&self, ended: Nanos, notices: &mut Notices) {
        take(&self.threads, ended, |_| Some(0)).for_each(|it| queue_thread_sums(&it, notices));
        let sent = |stamp| (stamp & BITS == 0).then_some(stamp | SENT);
        take(&self.requests, ended, sent).for_each(|it| queue_request(&it, notices));
    }
}

/// `next` gives the stamp that says that a place has been told, unless it has been already.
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

/// Its sums, and then the switch with which its present phase began.
pub fn queue_thread_sums(it: &summed_thread, notices: &mut Notices) {
    let (since, phase) = (it.stamp & !BITS, stamp_bits((it.stamp & BITS) as u32));
    if since > it.from {
        notices.push(it.from, Notice::ThreadSums(Box::new(summed_thread { stamp: since, ..*it })));
    }
    let [prev, next, cpu, runnable] = [
        switch_flag::SWITCH_PREV_SUMMED,
        switch_flag::SWITCH_NEXT_SUMMED,
        switch_flag::SWITCH_CPU_SUMMED,
        switch_flag::SWITCH_RUNNABLE,
    ]
    .map(|flag| flag.0 as u8);
    let mut switch = switch_record::default();
    match (it.tid, phase) {
        (0, stamp_bits::PHASE_ASLEEP) => {
            (switch.flags, switch.prev_tid) = (prev | next, SOME_THREAD)
        }
        (0, _) => (switch.flags, switch.next_tid) = (prev | next, SOME_THREAD),
        (tid, stamp_bits::PHASE_RUNNING) => (switch.flags, switch.next_tid) = (prev | cpu, tid),
        (tid, stamp_bits::PHASE_RUNNABLE) => {
            (switch.flags, switch.prev_tid) = (next | cpu | runnable, tid);
            let was_preempted = sleep_kind(it.sleep.into()) == sleep_kind::SLEEP_NONE;
            switch.queue = if was_preempted { it.context } else { 0 };
        }
        (tid, _) => {
            let wait = wait_record { tid, facts: it.facts, ..Default::default() };
            push(notices, since, it.cpu, Record::Wait(wait));
            (switch.flags, switch.prev_tid, switch.sleep) = (next | cpu, tid, it.sleep);
        }
    }
    push(notices, since, it.cpu, Record::Switch(switch));
}

pub fn queue_request(it: &pending, notices: &mut Notices) {
    let pending { address, sector, file_region, tid, disk, bytes, flags, op, .. } = *it;
    let (began, is_bio) = (it.stamp & !BITS, it.is_bio != 0);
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
    if it.lower_disk != 0 {
        let (sector, disk, from_dev, from_sector) =
            (it.lower_sector, it.lower_disk, it.from_dev, sector);
        let remap =
            remap_record { sector, disk, from_dev, from_sector, bytes, op, ..Default::default() };
        push(notices, began, 0, Record::Remap(remap));
    }
    if it.issued != 0 {
        let (address, first_bio) = (it.request, address);
        let issue =
            request_record { address, first_bio, sector, disk, bytes, op, ..Default::default() };
        push(notices, it.issued, 0, Record::Issue(issue));
    }
}
