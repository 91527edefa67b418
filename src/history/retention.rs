//! Keeps a history within its limits of age and size. To make room, it deletes recordings first,
//! starting with the least harmful; then totals, starting with the oldest; and verdicts last, again
//! starting with the least harmful.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::folder_layout::{self, FileKind, HistoryFile};
use super::incidents_file::{self, IncidentsFile};
use super::totals_file::TotalsReader;
use crate::model::{Nanos, SECOND};

const DAY: Nanos = 86_400 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct RetentionLimits {
    pub size: u64,
    pub age: Nanos,
}

impl RetentionLimits {
    /// The two databases that are open, with their logs, need most of this.
    pub const SMALLEST_SIZE: u64 = 512 << 10;

    /// The limit on one recording. A file is never deleted while it is being written, so this limit
    /// and those below must leave room for each other.
    pub fn recording_bytes(self) -> u64 {
        self.size / 4
    }

    pub(super) fn totals_bytes(self) -> u64 {
        self.size / 16
    }

    pub(super) fn log_bytes(self) -> u64 {
        self.size / 64
    }

    fn verdict_bytes(self) -> u64 {
        self.size / 3
    }

    /// The longest time in one file of totals. A file is deleted as a whole, so totals can outlive
    /// the age limit by this much.
    pub(super) fn totals_span(self) -> Nanos {
        (self.age / 8).min(DAY)
    }
}

pub struct Pruning<'a> {
    pub folder: &'a Path,
    pub limits: RetentionLimits,
    /// The names of the files that are being written.
    pub in_use: &'a [String],
    /// The bytes that are about to be added.
    pub incoming: u64,
    pub now: Nanos,
}

impl Pruning<'_> {
    /// Returns the history's size after pruning.
    pub fn prune(&self, incidents: &mut IncidentsFile) -> Result<u64> {
        let (folder, oldest) = (self.folder, self.now.saturating_sub(self.limits.age));
        incidents.drop_before(oldest)?;
        let rows = incidents_file::recordings(&incidents.0.0);
        let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.name.clone(), row)).collect();
        let size = |entry: &HistoryFile| folder_layout::size(folder, entry.kind, &entry.name);
        let (mut used, mut candidates) = (0, Vec::new());
        for entry in folder_layout::list(folder)? {
            let (bytes, row) = (size(&entry), rows.remove(&entry.name));
            used += bytes;
            let end = || match entry.kind {
                FileKind::Totals => {
                    Some(TotalsReader::open(&folder.join(&entry.name)).ok()??.span().ok()??.1)
                }
                _ => row.as_ref().map(|row| row.span.1),
            };
            let is_old = entry.time < oldest && end().unwrap_or(entry.time) < oldest;
            let worth = match entry.kind {
                _ if self.in_use.contains(&entry.name) => continue,
                FileKind::Incidents => continue,
                FileKind::Recording(_) => (0, row.map_or(0, |row| row.harm)),
                FileKind::Totals => (1, 0),
                FileKind::SetAside => (2, 0),
            };
            candidates.push((!is_old, worth, entry, bytes));
        }
        candidates.sort();

        // Leave some spare room, so that the folder need not be listed again at once.
        let room = (self.limits.size - self.limits.size / 32).saturating_sub(self.incoming);
        let mut gone = Vec::from_iter(rows.into_keys().filter(|name| !self.in_use.contains(name)));
        for (is_recent, _, HistoryFile { kind, name, .. }, bytes) in candidates {
            if is_recent && used <= room {
                break;
            }
            folder_layout::remove(folder, kind, &name)?;
            used -= bytes;
            gone.push(name);
        }
        incidents.forget_recordings(&gone)?;
        let verdicts =
            || folder_layout::size(folder, FileKind::Incidents, folder_layout::INCIDENTS);
        let others = used.saturating_sub(verdicts());
        while others + verdicts() > room
            && incidents.0.bytes()? > self.limits.verdict_bytes()
            && incidents.drop_least_harmful()?
        {}
        Ok(others + verdicts())
    }
}
