//! The files that events name, and the requests made for each.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::interval_and_total::IntervalAndTotal;
use super::table::{Row, Table};
use crate::model::{File, FileId, FileRow, Name, OTHER, Op, Traffic};

#[derive(Default)]
pub struct Files {
    known: FxHashMap<FileId, Arc<File>>,
    /// Keyed by id until the interval ends, since hashing a path for each request would be slow.
    recent: FxHashMap<FileId, FileRow>,
    /// Keyed by path, so that a file that is made again and again has one row.
    pub rows: IntervalAndTotal<Table<Name, FileRow>>,
}

impl Files {
    pub fn define(&mut self, file: &Arc<File>) {
        self.known.insert(file.id, file.clone());
    }

    pub fn get(&self, id: Option<FileId>) -> Option<&File> {
        self.known.get(&id?).map(Arc::as_ref)
    }

    pub fn path(&self, id: Option<FileId>) -> Option<Name> {
        self.get(id).map(|file| file.path.clone())
    }

    pub fn add(&mut self, id: FileId, op: Op, traffic: Traffic) {
        let row = self.recent.entry(id).or_default();
        row.traffic += traffic;
        match op {
            Op::Read => row.read_bytes += traffic.bytes,
            _ => row.write_bytes += traffic.bytes,
        }
    }

    pub fn forget(&mut self, id: FileId) {
        if let Some(row) = self.recent.remove(&id) {
            self.add_to_rows(id, row);
        }
        self.known.remove(&id);
    }

    pub fn end_interval(&mut self) {
        for (id, row) in std::mem::take(&mut self.recent) {
            self.add_to_rows(id, row);
        }
    }

    fn add_to_rows(&mut self, id: FileId, row: FileRow) {
        let Some(file) = self.path(Some(id)) else { return };
        let row = FileRow { file: file.clone(), ..row };
        for rows in self.rows.both() {
            rows.add(file.clone(), &row);
        }
    }
}

impl Row for FileRow {
    fn absorb(&mut self, later: &Self) {
        self.traffic += later.traffic;
        self.read_bytes += later.read_bytes;
        self.write_bytes += later.write_bytes;
    }

    fn weight(&self) -> (u64, u64) {
        (self.traffic.bytes, self.traffic.requests)
    }

    fn anonymous(self) -> Self {
        Self { file: OTHER.into(), ..self }
    }
}
