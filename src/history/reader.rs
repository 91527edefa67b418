//! Reads a history, whether a run is writing it or it is a copy. A damaged file gives a warning,
//! and whatever can still be read of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::database::{self, NewerFormat};
use super::folder_layout::{self, FileKind, HistoryFile};
use super::incidents_file::{self, IncidentsState, RecordingRow};
use super::totals_file::{DatedSlice, TotalsReader};
use crate::model::{Incident, Nanos, Run};

pub struct HistoryReader {
    folder: PathBuf,
    entries: Vec<HistoryFile>,
    /// The name, the run and the span of each file of totals, in order.
    totals: Vec<(String, Run, (Nanos, Nanos))>,
    /// For the caller to take and print.
    pub warnings: Vec<String>,
}

pub struct StoredIncidents {
    /// Sorted by start, including withdrawn incidents.
    pub all: Vec<Incident>,
    pub recordings: Vec<RecordingRow>,
    /// No incident since this time is missing. `None` if the database is damaged or gone.
    pub complete_since: Option<Nanos>,
    pub last_id: u64,
}

/// The time spans of the slices that one file of totals has in some range.
pub struct SliceIndex {
    name: String,
    pub run: Run,
    pub spans: Vec<(Nanos, Nanos)>,
}

impl HistoryReader {
    /// `None` for a folder that holds no history.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let (folder, entries) = (folder.canonicalize()?, folder_layout::list(folder)?);
        let is_history = entries.iter().any(|entry| !matches!(entry.kind, FileKind::Recording(_)));
        let mut history = Self { folder, entries, totals: Vec::new(), warnings: Vec::new() };
        for HistoryFile { name, .. } in history.of_kinds(&[FileKind::Totals]) {
            let Some(reader) = history.open_totals(&name)? else { continue };
            match reader.span() {
                Ok(span) => history.totals.extend(span.map(|span| (name, reader.run, span))),
                Err(error) => {
                    history.warn(&name, format_args!("nothing in it can be read ({error})"))
                }
            }
        }
        Ok(is_history.then_some(history))
    }

    pub fn is_being_written(&self) -> bool {
        folder_layout::has_writer(&self.folder)
    }

    /// The spans that have totals, sorted by start.
    pub fn watched(&self) -> Vec<(Nanos, Nanos)> {
        self.totals.iter().map(|(.., span)| *span).collect()
    }

    pub fn latest_run(&self) -> Option<Run> {
        self.totals.last().map(|(_, run, _)| run.clone())
    }

    fn warn(&mut self, name: &str, what: impl std::fmt::Display) {
        let warning = format!("{name} is damaged: {what}");
        if !self.warnings.iter().any(|known| known.starts_with(name)) {
            self.warnings.push(warning);
        }
    }

    /// Turns damage to one file into a warning. A missing file is ignored, since the writer may
    /// have just deleted it.
    fn tolerate<T>(&mut self, name: &str, opened: Result<Option<T>>) -> Result<Option<T>> {
        match opened {
            Err(_) if !self.folder.join(name).exists() => Ok(None),
            Err(error) if error.is::<NewerFormat>() || database::is_permission_denied(&error) => {
                Err(error.context(name.to_owned()))
            }
            Err(error) if database::needs_writing(&error) => bail!(
                "{name} was in use, and lacks its -wal or -shm file; copy the whole folder, or to where you can write"
            ),
            Err(error) => {
                self.warn(name, format_args!("nothing in it can be read ({error})"));
                Ok(None)
            }
            opened => opened,
        }
    }

    /// The incidents that overlap `span`.
    pub fn incidents(&mut self, span: (Nanos, Nanos)) -> Result<StoredIncidents> {
        let (mut all, mut recordings, mut complete_since) = (BTreeMap::new(), Vec::new(), None);
        let mut last_id = 0;
        let has_writer = self.is_being_written();
        // The current database is read last, so its rows replace those of damaged ones.
        for HistoryFile { kind, name, .. } in
            self.of_kinds(&[FileKind::SetAside, FileKind::Incidents])
        {
            let opened = database::open_to_read(&self.folder.join(&name));
            let Some(connection) = self.tolerate(&name, opened)? else { continue };
            let (findings, is_complete) = incidents_file::findings(&connection, span);
            let state =
                incidents_file::state(&connection).ok().filter(|_| kind == FileKind::Incidents);
            if !is_complete {
                self.warn(&name, "some of its incidents cannot be read");
            }
            complete_since = state.filter(|_| is_complete).map(|state| state.complete_since);
            last_id = state.map_or(last_id, |state| state.last_id);
            for mut finding in findings {
                let is_watched =
                    |state: IncidentsState| has_writer && finding.id >= state.first_open_id;
                let unfinished = finding.open && !state.is_some_and(is_watched);
                finding.open &= !unfinished;
                let incident =
                    Incident { finding, unfinished, recurs: None, recordings: Vec::new() };
                all.insert((incident.finding.id, incident.finding.from_ns), incident);
            }
            recordings.extend(incidents_file::recordings(&connection));
        }
        // A writer creates the database of incidents before any totals, so it should exist.
        if complete_since.is_none() && !self.totals.is_empty() {
            self.warn(folder_layout::INCIDENTS, "it is missing or incomplete");
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_key(|incident| incident.finding.from_ns);
        Ok(StoredIncidents { all, recordings, complete_since, last_id })
    }

    fn of_kinds(&self, kinds: &[FileKind]) -> Vec<HistoryFile> {
        self.entries.iter().filter(|entry| kinds.contains(&entry.kind)).cloned().collect()
    }

    fn open_totals(&mut self, name: &str) -> Result<Option<TotalsReader>> {
        let opened = TotalsReader::open(&self.folder.join(name));
        self.tolerate(name, opened)
    }

    /// An index for each file that has totals in `span`, in order.
    pub fn slice_indexes(&mut self, span: (Nanos, Nanos)) -> Result<Vec<SliceIndex>> {
        let needed = self.totals.iter().filter(|(.., (from, to))| *from < span.1 && *to > span.0);
        let mut slice_indexes = Vec::new();
        for name in Vec::from_iter(needed.map(|(name, ..)| name.clone())) {
            let Some(reader) = self.open_totals(&name)? else { continue };
            let (spans, is_complete) = reader.spans(span);
            if !is_complete {
                self.warn(&name, "some of its totals cannot be read");
            }
            slice_indexes.extend((!spans.is_empty()).then_some(SliceIndex {
                name,
                run: reader.run,
                spans,
            }));
        }
        Ok(slice_indexes)
    }

    /// The slices in the file of `index` whose midpoints are in `span`.
    pub fn slices(&mut self, index: &SliceIndex, span: (Nanos, Nanos)) -> Result<Vec<DatedSlice>> {
        let Some(reader) = self.open_totals(&index.name)? else { return Ok(Vec::new()) };
        let (mut slices, is_complete) = reader.slices(span);
        if !is_complete {
            self.warn(&index.name, "some of its totals cannot be read");
        }
        slices.retain(|dated| (span.0..span.1).contains(&dated.middle()));
        Ok(slices)
    }
}
