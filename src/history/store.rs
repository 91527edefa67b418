//! Writes a history. What cannot be written to a full or failing disk stays pending, and is
//! retried.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::database;
use super::folder_layout::{self, FileKind};
use super::incidents_file::{self, IncidentsFile, IncidentsState, RecordingRow};
use super::retention::{Pruning, RetentionLimits};
use super::totals_file::{self, DatedSlice, TotalsWriter};
use crate::model::{Finding, Nanos, Run, SECOND};

/// Limits on what waits in memory. Past them, the least harmful incidents are dropped and slices
/// are merged.
const MOST_INCIDENTS: usize = 4096;
const MOST_SLICES: usize = 256;
/// The most that a commit adds to the folder, besides its rows.
const COMMIT_BYTES: u64 = 24 << 10;
const FINDING_BYTES: u64 = 4 << 10;
/// The folder is checked for expired data at least this often.
const PRUNE_EVERY: Nanos = 600 * SECOND;

/// What is still to be stored.
#[derive(Default)]
pub struct PendingWrites {
    /// By id, each with its harm.
    findings: BTreeMap<u64, (Finding, Nanos)>,
    slices: Vec<DatedSlice>,
    recordings: BTreeMap<String, RecordingRow>,
    /// The end time of the latest incident that was dropped for lack of memory.
    dropped_until: Nanos,
}

impl PendingWrites {
    pub fn add_finding(&mut self, finding: Finding, harm: Nanos) {
        self.findings.insert(finding.id, (finding, harm));
        if self.findings.len() > MOST_INCIDENTS
            && let Some((&id, _)) = self.findings.iter().min_by_key(|(_, (_, harm))| *harm)
            && let Some((dropped, _)) = self.findings.remove(&id)
        {
            self.dropped_until = self.dropped_until.max(dropped.to_ns);
        }
    }

    pub fn add_slice(&mut self, mut dated: DatedSlice) {
        dated.slice.trim(totals_file::ROWS);
        self.slices.push(dated);
        if self.slices.len().is_multiple_of(MOST_SLICES) {
            let span: Nanos = self.slices.iter().map(|dated| dated.slice.duration).sum();
            let minutes = (4 * span / MOST_SLICES as u64).div_ceil(60 * SECOND).max(1);
            self.slices.dedup_by(|next, earlier| earlier.absorb(next, minutes * 60 * SECOND));
            self.slices.iter_mut().for_each(|dated| dated.slice.trim(totals_file::ROWS));
        }
    }

    pub fn add_recording(&mut self, row: RecordingRow) {
        self.recordings.insert(row.name.clone(), row);
    }

    /// Adds what arrived while this was being stored.
    pub fn extend(&mut self, later: Self) {
        later.findings.into_values().for_each(|(finding, harm)| self.add_finding(finding, harm));
        later.slices.into_iter().for_each(|dated| self.add_slice(dated));
        self.recordings.extend(later.recordings);
        self.dropped_until = self.dropped_until.max(later.dropped_until);
    }
}

fn follows(end: Nanos, start: Nanos) -> bool {
    (end..end + SECOND / 10).contains(&start)
}

pub struct Store {
    folder: PathBuf,
    limits: RetentionLimits,
    /// The folder's lock, and the initial state for a new database of incidents.
    claim: Option<(File, IncidentsState)>,
    incidents: Option<IncidentsFile>,
    totals: Option<TotalsWriter>,
    /// An upper bound on the folder's size, and when the folder was last measured.
    used: u64,
    pruned_at: Option<Nanos>,
    started: Nanos,
    /// For the caller to take and print.
    pub warnings: Vec<String>,
}

impl Store {
    /// Touches no file yet.
    pub fn new(folder: &Path, limits: RetentionLimits, now: Nanos) -> Self {
        let (claim, incidents, totals, used, pruned_at, warnings) = Default::default();
        let folder = folder.to_owned();
        Self { folder, limits, claim, incidents, totals, used, pruned_at, started: now, warnings }
    }

    /// Whether an error may clear by itself, as when a disk is full.
    pub fn is_transient(error: &anyhow::Error) -> bool {
        database::is_transient(error)
    }

    /// Locks the folder, unless this store already has. Returns the id of the last incident before
    /// this run.
    pub fn claim(&mut self) -> Result<u64> {
        if let Some((lock, state)) = &mut self.claim {
            let identity = |file: Metadata| (file.dev(), file.ino());
            // The folder has been moved or deleted, so create it again. Ids continue where they
            // were.
            if self.folder.metadata().map(identity).ok() != Some(identity(lock.metadata()?)) {
                (self.incidents, self.totals, self.pruned_at) = Default::default();
                *lock = folder_layout::claim(&self.folder)?;
            }
            return Ok(state.first_open_id - 1);
        }
        let lock = folder_layout::claim(&self.folder)?;
        // SQLite is told to follow no symlink, so the path must contain none.
        self.folder = self.folder.canonicalize()?;
        let mut last_id = 0;
        for entry in folder_layout::list(&self.folder)? {
            last_id = last_id.max(match entry.kind {
                FileKind::Recording(id) => id,
                FileKind::Totals => 0,
                FileKind::Incidents | FileKind::SetAside => {
                    match incidents_file::last_id(&self.folder.join(&entry.name)) {
                        Err(error) if database::is_damage(&error) => 0,
                        id => id.with_context(|| format!("cannot read {}", entry.name))?,
                    }
                }
            });
        }
        let state =
            IncidentsState { last_id, first_open_id: last_id + 1, complete_since: self.started };
        self.claim = Some((lock, state));
        Ok(last_id)
    }

    /// Makes sure that incidents can be stored.
    pub fn prepare(&mut self, now: Nanos) -> Result<()> {
        self.with_incidents(now, |_| Ok(()))
    }

    /// A database that turns out to be damaged is set aside, and `work` is done in a new one.
    fn with_incidents<T>(
        &mut self,
        now: Nanos,
        mut work: impl FnMut(&mut IncidentsFile) -> Result<T>,
    ) -> Result<T> {
        self.claim()?;
        let path = self.folder.join(folder_layout::INCIDENTS);
        let mut attempt = |this: &mut Self| {
            let state = this.claim.as_ref().map(|(_, state)| *state).unwrap_or_default();
            // Reopen if the file was deleted, since nobody could read further writes to it.
            let mut file = match this.incidents.take().filter(|_| path.exists()) {
                Some(file) => file,
                None => IncidentsFile::open(&path, this.limits.log_bytes(), state)?,
            };
            let outcome = work(&mut file);
            this.incidents =
                Some(file).filter(|_| !outcome.as_ref().is_err_and(database::is_damage));
            outcome
        };
        match attempt(self) {
            Err(error) if database::is_damage(&error) => {
                let name = folder_layout::set_aside(&self.folder, now)?;
                self.warnings.push(format!(
                    "{} is damaged ({error}); it is kept as {name}, and a new one begins",
                    path.display()
                ));
                self.claim.iter_mut().for_each(|(_, state)| state.complete_since = now);
                attempt(self)
            }
            outcome => outcome,
        }
    }

    /// Makes room for the next commits, and for `incoming` bytes of the recordings that are `open`.
    pub fn make_room(&mut self, incoming: u64, open: &[String], now: Nanos) -> Result<()> {
        let incoming = incoming + 2 * COMMIT_BYTES;
        let every = PRUNE_EVERY.min(self.limits.totals_span());
        let is_due = self.pruned_at.is_none_or(|at| now.abs_diff(at) >= every);
        if is_due || self.used + incoming > self.limits.size {
            self.claim()?;
            let totals = self.totals.iter().map(|totals| totals.name.clone());
            let in_use = &Vec::from_iter(totals.chain(open.iter().cloned()));
            let (folder, limits) = (&self.folder.clone(), self.limits);
            let pruning = Pruning { folder, limits, in_use, incoming, now };
            self.used = self.with_incidents(now, |file| pruning.prune(file))?;
            self.pruned_at = Some(now);
        }
        self.used += incoming;
        Ok(())
    }

    /// Stores what is in `pending`, and removes whatever it has stored. `id_offset` is added to
    /// findings' ids.
    pub fn save(
        &mut self,
        run: &Run,
        pending: &mut PendingWrites,
        id_offset: u64,
        now: Nanos,
    ) -> Result<()> {
        let incidents = self.save_incidents(pending, id_offset, now);
        incidents.and(self.save_slices(run, &mut pending.slices))
    }

    fn save_incidents(
        &mut self,
        pending: &mut PendingWrites,
        id_offset: u64,
        now: Nanos,
    ) -> Result<()> {
        let PendingWrites { findings, recordings, dropped_until, .. } = pending;
        if findings.is_empty() && recordings.is_empty() && self.incidents.is_some() {
            return Ok(());
        }
        self.with_incidents(now, |file| {
            let shifted = |(finding, harm): &(Finding, Nanos)| {
                (Finding { id: finding.id + id_offset, ..finding.clone() }, *harm)
            };
            file.lacks_until(*dropped_until)?;
            file.save(findings.values().map(shifted), recordings.values())
        })?;
        if let Some(((_, state), id)) = self.claim.as_mut().zip(findings.keys().next_back()) {
            state.last_id = state.last_id.max(id + id_offset);
        }
        self.used += findings.len() as u64 * FINDING_BYTES;
        (*findings, *recordings) = Default::default();
        Ok(())
    }

    fn save_slices(&mut self, run: &Run, slices: &mut Vec<DatedSlice>) -> Result<()> {
        self.claim()?;
        while let Some(from) = slices.first().map(|first| first.from) {
            let (limits, folder) = (self.limits, &self.folder);
            let is_done = |open: &mut TotalsWriter| {
                let fits = open.file.bytes().is_ok_and(|bytes| bytes < limits.totals_bytes());
                let is_young = from < open.span.0 + limits.totals_span();
                !(fits
                    && is_young
                    && follows(open.span.1, from)
                    && folder.join(&open.name).exists())
            };
            self.totals.take_if(is_done).into_iter().for_each(|done| done.file.close());
            let open = match &mut self.totals {
                Some(open) => open,
                none => none.insert(TotalsWriter::create(folder, run, from, limits.log_bytes())?),
            };
            // After a suspend, or a step of the clock, a new file begins.
            let in_order =
                slices.windows(2).take_while(|pair| follows(pair[0].to(), pair[1].from)).count();
            match open.append(&mut slices[..=in_order]) {
                Ok(bytes) => self.used += 2 * bytes,
                Err(error) => {
                    self.totals.take_if(|_| database::is_damage(&error));
                    return Err(error);
                }
            }
            slices.drain(..=in_order);
        }
        Ok(())
    }

    pub fn close(self) {
        self.totals.into_iter().for_each(|totals| totals.file.close());
        self.incidents.into_iter().for_each(|incidents| incidents.0.close());
    }
}
