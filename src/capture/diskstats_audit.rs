//! Checks a run's counts against /proc/diskstats.
//!
//! The two cannot be read at one instant, so diskstats is read just before and just after each end
//! of the run. Counts differ only if they lie outside the range that those readings allow.
//!
//! Bio-based devices are not compared, because each driver counts in its own way. md may count a
//! bio once for each part that it splits off, and dm-raid may count it twice. bcache leaves out the
//! bytes of writes that bypass its cache, zram leaves out discards, and device mapper leaves out
//! bios that its target refuses. With `queue/iostats` at 0 the kernel counts only flushes. For NVMe
//! multipath each path is compared, since the namespace's line is empty on Linux 6.1.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::devices::Block;
use crate::host::diskstats::{self, Counts};
use crate::model::{Audit, Difference, PerOp};

type Diskstats = FxHashMap<String, PerOp<Counts>>;

/// Diskstats as read just before and just after an instant.
pub struct DiskstatsAround {
    before: Diskstats,
    after: Diskstats,
}

impl DiskstatsAround {
    pub fn around<T>(instant: impl FnOnce() -> T) -> (Self, T) {
        let before = diskstats::read();
        let result = instant();
        (Self { before, after: diskstats::read() }, result)
    }
}

/// The fewest requests that each disk can have completed since the start.
pub fn minimum_so_far(start: &DiskstatsAround, removed: &FxHashSet<String>) -> Vec<(String, u64)> {
    let requests = |ops: &PerOp<Counts>| ops.iter().map(|(_, counts)| counts.requests).sum::<u64>();
    let gain = |(name, ops): (String, PerOp<Counts>)| {
        let gain = requests(&ops).saturating_sub(start.after.get(&name).map_or(0, requests));
        (gain > 0 && is_comparable(&Block::new(&name), removed)).then_some((name, gain))
    };
    diskstats::read().into_iter().filter_map(gain).collect()
}

fn is_comparable(disk: &Block, removed: &FxHashSet<String>) -> bool {
    !removed.contains(&disk.name) && disk.has_requests() && disk.has_statistics()
}

/// Compares every disk that makes requests and counts them, except those that were `removed`.
pub fn compare(
    start: &DiskstatsAround,
    end: &DiskstatsAround,
    counted: &Diskstats,
    removed: &FxHashSet<String>,
) -> Audit {
    let mut audit = Audit::default();
    for disk in Block::disks() {
        let of = |reading: &Diskstats| reading.get(&disk.name).copied().unwrap_or_default();
        if !end.before.contains_key(&disk.name) || !is_comparable(&disk, removed) {
            continue;
        }
        let (counted, least, most) =
            (of(counted), (of(&start.after), of(&end.before)), (of(&start.before), of(&end.after)));
        if counted == PerOp::default() && most.0 == most.1 {
            continue;
        }
        audit.checked += 1;
        for (op, ours) in counted.iter() {
            // The nearest figure that diskstats allows.
            let nearest = |field: fn(&Counts) -> u64| {
                let gain = |(from, to): (PerOp<Counts>, PerOp<Counts>)| {
                    field(&to[op]).saturating_sub(field(&from[op]))
                };
                field(ours).max(gain(least)).min(gain(most))
            };
            let theirs = Counts {
                requests: nearest(|counts| counts.requests),
                bytes: nearest(|counts| counts.bytes),
            };
            if theirs != *ours {
                audit.differences.push(Difference {
                    device: disk.name.as_str().into(),
                    op,
                    count: ours.requests,
                    diskstats_count: theirs.requests,
                    bytes: ours.bytes,
                    diskstats_bytes: theirs.bytes,
                });
            }
        }
    }
    audit
}
