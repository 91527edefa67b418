//! Follows a request's owner down a stack of devices.
//!
//! When a device passes a bio down, the kernel reports its old and its new sector. The old sector
//! finds the bio above. Whatever then starts within the new range below carries that bio out,
//! whichever thread submits it. Some drivers report nothing, and then the stacking in sysfs
//! decides.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::disks::Disks;
use crate::capture::wire::{self, remap_record};
use crate::model::{DeviceId, Op, Request, Slot};

/// Ranges can overlap, so this many of the nearest are tried.
const NEAREST: usize = 8;
/// Stands for a bio that is no longer open, because it was passed down itself and not cloned.
const SENT_ON: Slot = Slot(u32::MAX);

/// A disk, the first sector of a range on it, and the bio that the range belongs to.
type Key = (DeviceId, u64, Slot);

#[derive(Default)]
pub struct StackedBios {
    /// The open bios.
    upper: BioRanges,
    /// The ranges that the open bios have passed down.
    lower: BioRanges,
    passed: FxHashMap<Slot, Vec<Key>>,
    /// The ranges of `SENT_ON` bios from before the last call of `tidy`.
    stale: Vec<Key>,
    /// How many bios each thread has open on each device.
    submitted: FxHashMap<(DeviceId, u32), u32>,
}

#[derive(Default)]
struct BioRanges(BTreeMap<Key, BioRange>);

#[derive(Clone, Copy)]
struct BioRange {
    bytes: u32,
    bio: Request,
    /// Where the range starts on the bio's own device.
    above: u64,
}

impl BioRanges {
    /// The bio whose range contains a sector, and that sector on the bio's device. An empty bio,
    /// which is a flush, matches only another empty one.
    fn holding(&self, disk: DeviceId, sector: u64, bytes: u32, op: Op) -> Option<(Request, u64)> {
        let mut nearest =
            self.0.range((disk, 0, Slot(0))..=(disk, sector, Slot(u32::MAX))).rev().take(NEAREST);
        let found = nearest.find(|&(&(_, start, _), &BioRange { bytes: length, bio, .. })| {
            // RAID reads in order to write, but never the other way round.
            let fits = bio.op == op || (op == Op::Read && bio.op == Op::Write);
            fits && if bytes == 0 { length == 0 } else { sector - start < u64::from(length / 512) }
        });
        found.map(|(&(_, start, _), range)| (range.bio, range.above.wrapping_add(sector - start)))
    }
}

impl StackedBios {
    /// The bio that `request` carries out, and where it starts on that bio's device.
    #[inline]
    pub fn above(&self, disk: DeviceId, request: &Request) -> Option<(Request, u64)> {
        if self.lower.0.is_empty() {
            return None;
        }
        self.lower.holding(disk, request.sector, request.bytes, request.op)
    }

    /// Of the `holders` of a device, the one that a request which carries out no known bio is for.
    /// A program that has no bio open on any of them uses the device itself. A kernel thread works
    /// for a holder, as when RAID's own thread writes parity.
    #[inline(never)]
    pub fn holder(&self, holders: &[DeviceId], tid: u32, is_program: bool) -> Option<DeviceId> {
        let used = holders.iter().find(|&&holder| self.submitted.contains_key(&(holder, tid)));
        used.or(holders.last().filter(|_| !is_program)).copied()
    }

    pub fn begin(&mut self, disk: DeviceId, bio: &Request, tid: u32) {
        let range = BioRange { bytes: bio.bytes, bio: *bio, above: bio.sector };
        self.upper.0.insert((disk, bio.sector, bio.slot), range);
        *self.submitted.entry((disk, tid)).or_default() += 1;
    }

    pub fn end(&mut self, disk: DeviceId, bio: &Request, tid: u32) {
        self.upper.0.remove(&(disk, bio.sector, bio.slot));
        for key in self.passed.remove(&bio.slot).unwrap_or_default() {
            self.lower.0.remove(&key);
        }
        if let Entry::Occupied(mut open) = self.submitted.entry((disk, tid)) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.upper.0.is_empty()
    }

    /// Notes that an open bio goes to a device below: `itself`, or as a clone of all or part of it.
    pub fn pass_down(&mut self, record: &remap_record, itself: bool, disks: &Disks) -> Option<()> {
        let upper = disks.with_number(wire::number(record.from_dev))?;
        let below = disks.known_device(record.disk)?;
        let [old, new] = [record.from_sector, record.sector]
            .map(|sector| if record.bytes > 0 { sector } else { 0 });
        let (mut bio, above) =
            self.upper.holding(upper, old, record.bytes, wire::to_op(record.op))?;
        if itself {
            bio.slot = SENT_ON;
        }
        let key = (below, new, bio.slot);
        self.lower.0.insert(key, BioRange { bytes: record.bytes, bio, above });
        self.passed.entry(bio.slot).or_default().push(key);
        Some(())
    }

    /// Drops the ranges of older `SENT_ON` bios. No record says when such a bio ends, but it
    /// arrives below at once.
    pub fn tidy(&mut self) {
        let recent = self.passed.remove(&SENT_ON).unwrap_or_default();
        let kept = FxHashSet::from_iter(&recent);
        for key in self.stale.iter().filter(|key| !kept.contains(key)) {
            self.lower.0.remove(key);
        }
        self.stale = recent;
    }
}
