//! What each disk served lately, and how much of the disk's busy time each request took.

use std::collections::VecDeque;

use super::device_load::Usage;
use super::windows::WINDOW;
use crate::model::{
    DeviceId, FileId, IdMap, MILLISECOND, Nanos, Op, Origin, Request, ThreadId, ratio,
};

/// Entries kept for each disk: with `--calls`, and without.
const CAPACITY: (usize, usize) = (16_384, 4096);
/// Similar requests that complete this close together share an entry, if that entry is among the
/// latest `MERGE_LOOKBACK`.
const MERGE_WITHIN: Nanos = MILLISECOND;
const MERGE_LOOKBACK: usize = 4;
/// When a driver accepts no requests, the blame goes to the owner that moved most bytes in this
/// many of the latest entries, within this time.
const BURST: (usize, Nanos) = (16, 25 * MILLISECOND);

pub struct DiskHistory {
    capacity: usize,
    disks: IdMap<DeviceId, VecDeque<CompletedRequest>>,
    /// The requests that the kernel has summed, in the order of their starts. No entry lasts past
    /// its window.
    sums: IdMap<DeviceId, VecDeque<CompletedRequest>>,
}

#[derive(Clone, Copy)]
pub struct CompletedRequest {
    /// An entry can hold several requests. `from` is when the first began to take the disk's time,
    /// `at` is when the first completed, and `to` is when the last did.
    pub from: Nanos,
    at: Nanos,
    to: Nanos,
    pub owner: Option<ThreadId>,
    pub flusher: Option<ThreadId>,
    pub file: Option<FileId>,
    pub origin: Origin,
    pub op: Op,
    /// As in [`super::device_load::LoadKey`].
    pub program: u32,
    pub bytes: u64,
    pub busy_time: Nanos,
}

impl DiskHistory {
    pub fn new(calls: bool) -> Self {
        let capacity = if calls { CAPACITY.0 } else { CAPACITY.1 };
        Self { capacity, disks: IdMap::default(), sums: IdMap::default() }
    }

    #[inline]
    pub fn add(
        &mut self,
        now: Nanos,
        disk: DeviceId,
        request: &Request,
        program: u32,
        (bytes, busy_time): (u64, Nanos),
    ) {
        let Request { owner, flusher, file, origin, op, .. } = *request;
        let history = match self.disks.get_mut(&disk) {
            Some(history) => history,
            None => self.disks.entry(disk).or_default(),
        };
        let mut latest = history
            .iter_mut()
            .rev()
            .take(MERGE_LOOKBACK)
            .take_while(|served| now - served.at < MERGE_WITHIN);
        if let Some(served) = latest.find(|entry| {
            (entry.owner, entry.flusher, entry.file, entry.origin, entry.op)
                == (owner, flusher, file, origin, op)
        }) {
            (served.to, served.bytes, served.busy_time) =
                (now, served.bytes + bytes, served.busy_time + busy_time);
            return;
        }
        if history.len() == self.capacity {
            history.pop_front();
        }
        history.push_back(CompletedRequest {
            from: now - busy_time,
            at: now,
            to: now,
            owner,
            flusher,
            file,
            origin,
            op,
            program,
            bytes,
            busy_time,
        });
    }

    /// Adds summed requests, which resemble `like` and complete between two times.
    pub fn add_sums(
        &mut self,
        (from, to): (Nanos, Nanos),
        disk: DeviceId,
        like: &Request,
        program: u32,
        usage: &Usage,
    ) {
        let (Request { owner, flusher, file, origin, op, .. }, Usage { bytes, busy_time, .. }) =
            (*like, *usage);
        self.disks.entry(disk).or_default();
        let sums = self.sums.entry(disk).or_default();
        if sums.len() == self.capacity {
            sums.pop_front();
        }
        sums.push_back(CompletedRequest {
            from,
            at: from,
            to,
            owner,
            flusher,
            file,
            origin,
            op,
            program,
            bytes,
            busy_time,
        });
    }

    /// For the `busy_time` up to `to`, the disk had requests waiting and accepted none. A driver
    /// that limits its rate does that after a burst, so the time is charged to the burst's owner.
    #[cold]
    pub fn refused(&mut self, now: Nanos, disk: DeviceId, to: Nanos, busy_time: Nanos) {
        let Some(history) = self.disks.get_mut(&disk) else { return };
        let from = to - busy_time;
        let burst =
            || history.iter().rev().take(BURST.0).take_while(|entry| entry.at + BURST.1 >= from);
        let bytes = |of: &&CompletedRequest| -> u64 {
            burst().filter(|entry| entry.owner == of.owner).map(|entry| entry.bytes).sum()
        };
        let Some(&most) = burst().max_by_key(bytes) else { return };
        if history.len() == self.capacity {
            history.pop_front();
        }
        history.push_back(CompletedRequest { from, at: now, to, bytes: 0, busy_time, ..most });
    }

    pub fn forget(&mut self, disk: DeviceId) {
        self.disks.swap_remove(&disk);
        self.sums.swap_remove(&disk);
    }

    pub fn disks(&self) -> impl Iterator<Item = DeviceId> {
        self.disks.iter().map(|(&id, _)| id)
    }

    /// What a disk served between two times, and whether the history covers only the end of that
    /// time. For a request that completed later, only its busy time up to `to` is given.
    pub fn between(
        &self,
        disk: DeviceId,
        (from, to): (Nanos, Nanos),
    ) -> Option<(impl Iterator<Item = CompletedRequest>, bool)> {
        let history = self.disks.get(&disk)?;
        let partial = history.len() == self.capacity && history[0].at > from;
        let end = match history.back() {
            Some(last) if last.at > to => {
                history.partition_point(|entry| entry.at <= to) + MERGE_LOOKBACK
            }
            _ => history.len(),
        };
        let end = end.min(history.len());
        let recent =
            history.range(..end).rev().take_while(move |entry| entry.at + MERGE_WITHIN >= from);
        let part = move |served: &CompletedRequest| {
            let inside = served.to.min(to).checked_sub(served.from.max(from))?;
            let share = inside as f64 / (served.to - served.from).max(1) as f64;
            let bytes = if (from..=to).contains(&served.at) { served.bytes } else { 0 };
            Some(CompletedRequest {
                busy_time: (served.busy_time as f64 * share) as Nanos,
                bytes,
                ..*served
            })
        };
        let spread = move |served: &CompletedRequest| {
            let inside = served.to.min(to).checked_sub(served.from.max(from))?;
            let share = ratio(inside, served.to - served.from).unwrap_or(1.0);
            let [busy_time, bytes] =
                [served.busy_time, served.bytes].map(|amount| (amount as f64 * share) as u64);
            Some(CompletedRequest { busy_time, bytes, ..*served })
        };
        let sums = self.sums.get(&disk).into_iter().flat_map(|sums| sums.iter().rev());
        let sums = sums.take_while(move |entry| entry.from + WINDOW >= from).filter_map(spread);
        Some((recent.filter_map(part).chain(sums), partial))
    }
}
