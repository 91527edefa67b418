//! Notices devices and CPUs that come and go.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::host::cpus::Online;
use crate::host::devices::Block;
use crate::host::uevents::Uevents;
use crate::model::{MILLISECOND, Nanos, SECOND};

/// Some sandboxes get no uevents, so sysfs is read this often in any case.
const RESCAN: Nanos = 10 * SECOND;
/// After an event, sysfs is read again this soon, and then ever less often: a driver may link the
/// devices below a disk only after it has announced the disk, as bcache does.
const SOON: Nanos = 50 * MILLISECOND;
/// How many removals of disks are remembered for the audit.
const REMOVED_LIMIT: usize = 4096;
/// How many disks of size 0 are watched through an open file. Others wait for the next scan.
const EMPTY_LIMIT: usize = 128;

/// False too for a disk that has gone.
fn is_zero(size: &File) -> bool {
    let mut first = [0];
    size.read_at(&mut first, 0).is_ok() && first == *b"0"
}

pub struct Hotplug {
    uevents: Option<Uevents>,
    has_uevent: Cell<bool>,
    online: Online,
    pub cpus: Vec<u32>,
    next_scan: Nanos,
    pause: Nanos,
    /// The `size` files of bio-based disks of size 0. The kernel sends no event when they get a
    /// size.
    empty: Vec<File>,
    expected_until: Nanos,
    pub has_bio_disks: bool,
    /// Disks whose counts in diskstats have been lost or have started again.
    pub removed: FxHashSet<String>,
}

impl Hotplug {
    pub fn open() -> Result<Self> {
        let online = Online::open()?;
        let (uevents, cpus, removed) = (Uevents::open(), online.read(), FxHashSet::default());
        Ok(Self {
            uevents,
            has_uevent: Cell::new(false),
            online,
            cpus,
            next_scan: 0,
            pause: RESCAN,
            empty: Vec::new(),
            expected_until: 0,
            has_bio_disks: false,
            removed,
        })
    }

    /// Readable when a device has changed.
    pub fn signal(&self) -> Option<BorrowedFd<'_>> {
        self.uevents.as_ref().map(Uevents::as_fd)
    }

    /// Notes that [`Self::signal`] was readable.
    pub fn note_uevent(&self) {
        self.has_uevent.set(true);
    }

    pub fn has_uevent(&self) -> bool {
        self.has_uevent.get()
    }

    /// True if disks may have changed since the last call.
    pub fn check_disks(&mut self, now: Nanos) -> bool {
        self.has_uevent.set(false);
        let changes = self.uevents.as_ref().map(Uevents::changes).unwrap_or_default();
        self.removed.extend(
            changes.removed.into_iter().take(REMOVED_LIMIT.saturating_sub(self.removed.len())),
        );
        if !changes.any && now < self.next_scan && self.empty.iter().all(is_zero) {
            return false;
        }
        self.pause = if changes.any { SOON } else { RESCAN.min(2 * self.pause) };
        let first = std::mem::replace(&mut self.next_scan, now + self.pause) == 0;
        let (sized, empty): (Vec<_>, Vec<_>) = Block::disks()
            .into_iter()
            .filter(Block::is_bio_based)
            .partition(|disk| disk.sectors() > 0);
        let size = |disk: &Block| File::open(disk.folder().join("size")).ok();
        let empty = Vec::from_iter(empty.iter().filter_map(size).take(EMPTY_LIMIT));
        // A mapped or RAID device gets its size moments after it appears, and I/O at once after that.
        if !first && empty.len() > self.empty.len() {
            self.expected_until = now + RESCAN / 2;
        }
        self.has_bio_disks = !sized.is_empty() || now < self.expected_until;
        self.empty = empty;
        true
    }

    /// The CPUs that have come online, and those that have gone.
    pub fn check_cpus(&mut self) -> (Vec<u32>, Vec<u32>) {
        let before = std::mem::replace(&mut self.cpus, self.online.read());
        let missing = |all: &[u32], from: &[u32]| {
            all.iter().copied().filter(|cpu| from.binary_search(cpu).is_err()).collect()
        };
        (missing(&self.cpus, &before), missing(&before, &self.cpus))
    }
}
