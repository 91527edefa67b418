//! The files of totals. Each holds an unbroken part of one run, at most a day long, and can be read
//! alone.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};

use super::TotalsSlice;
use super::database::{self, WritableDatabase, integer, salvage};
use crate::model::{Nanos, Run, SECOND};
use crate::recording::header;

const TABLES: &str = "
    CREATE TABLE run (header TEXT, light INTEGER);
    CREATE TABLE slices (from_ns INTEGER PRIMARY KEY, to_ns INTEGER, totals BLOB);";
/// A stored slice names this many processes and files, and has as many rows again for merged ones.
pub const ROWS: usize = 32;
const MINUTE: Nanos = 60 * SECOND;
/// Slices that are older than this are merged into minutes.
const FINE_FOR: Nanos = 60 * MINUTE;
/// The largest size of a slice after decompression.
const MOST_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatedSlice {
    pub from: Nanos,
    pub slice: TotalsSlice,
}

impl DatedSlice {
    pub fn to(&self) -> Nanos {
        self.from.saturating_add(self.slice.duration)
    }

    pub fn middle(&self) -> Nanos {
        self.from.midpoint(self.to())
    }

    /// Adds `next` if it follows without a gap, within the same `length`-long period of the wall
    /// clock.
    pub fn absorb(&mut self, next: &Self, length: Nanos) -> bool {
        let joins = self.to() == next.from && self.middle() / length == next.middle() / length;
        if joins {
            self.slice.add(&next.slice);
        }
        joins
    }

    fn pack(&mut self) -> Result<Vec<u8>> {
        self.slice.trim(ROWS);
        let json = serde_json::to_vec(self)?;
        let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
        encoder.include_checksum(true)?;
        encoder.set_pledged_src_size(Some(json.len() as u64))?;
        encoder.write_all(&json)?;
        Ok(encoder.finish()?)
    }

    fn unpack(row: &Row) -> Option<Self> {
        let packed = row.get_ref(0).ok()?.as_blob().ok()?;
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??.min(MOST_BYTES);
        serde_json::from_slice(&zstd::bulk::decompress(packed, size as usize).ok()?).ok()
    }
}

pub struct TotalsWriter {
    pub file: WritableDatabase,
    pub name: String,
    /// When its first slice begins, and its last ends.
    pub span: (Nanos, Nanos),
    merged_until: Nanos,
}

impl TotalsWriter {
    pub fn create(folder: &Path, run: &Run, from: Nanos, log_bytes: u64) -> Result<Self> {
        // After the clock is set back, the name may already be taken.
        let mut names = (from..).step_by(1_000_000).map(super::folder_layout::totals_name);
        let name = names.find(|name| !folder.join(name).exists()).context("no name is free")?;
        let header = String::from_utf8(header::write(run, 0)?)?;
        let file = WritableDatabase::open(&folder.join(&name), log_bytes, |new| {
            new.execute_batch(TABLES)?;
            Ok(new
                .execute("INSERT INTO run VALUES (?, ?)", (header, run.features.light))
                .map(drop)?)
        });
        let file = file.inspect_err(|_| {
            // Remove the empty file.
            let _ =
                super::folder_layout::remove(folder, super::folder_layout::FileKind::Totals, &name);
        })?;
        Ok(Self { file, name, span: (from, from), merged_until: 0 })
    }

    /// Returns the bytes that the slices take when stored.
    pub fn append(&mut self, slices: &mut [DatedSlice]) -> Result<u64> {
        let end = slices.last().map_or(self.span.1, DatedSlice::to);
        let transaction = self.file.0.transaction()?;
        let mut bytes = insert(&transaction, slices)?;
        let until = end.saturating_sub(FINE_FOR) / MINUTE * MINUTE;
        if until > self.merged_until {
            bytes += merge(&transaction, (self.merged_until, until))?;
        }
        transaction.commit()?;
        (self.span.1, self.merged_until) = (end, until);
        Ok(bytes)
    }
}

fn insert(connection: &Connection, slices: &mut [DatedSlice]) -> Result<u64> {
    let mut insert = connection.prepare("REPLACE INTO slices VALUES (?, ?, ?)")?;
    slices.iter_mut().try_fold(0, |bytes, dated| {
        let packed = dated.pack()?;
        insert.execute((integer(dated.from), integer(dated.to()), &packed))?;
        Ok(bytes + packed.len() as u64)
    })
}

/// Merges the slices whose midpoints are in a span into slices of one minute.
fn merge(connection: &Connection, (from, to): (Nanos, Nanos)) -> Result<u64> {
    const WHICH: &str = "FROM slices WHERE from_ns BETWEEN ?1 - 60e9 AND ?2
        AND from_ns + (to_ns - from_ns) / 2 BETWEEN ?1 AND ?2 - 1";
    let (query, span) =
        (format!("SELECT totals {WHICH} ORDER BY from_ns"), (integer(from), integer(to)));
    let (mut slices, _) = salvage(connection, &query, span, DatedSlice::unpack);
    slices.dedup_by(|next, minute| minute.absorb(next, MINUTE));
    connection.execute(&format!("DELETE {WHICH}"), span)?;
    insert(connection, &mut slices)
}

pub struct TotalsReader {
    connection: Connection,
    pub run: Run,
}

impl TotalsReader {
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let Some(connection) = database::open_to_read(path)? else { return Ok(None) };
        let read = |row: &Row| Ok((row.get::<_, String>(0)?, row.get(1)?));
        let (json, light) = connection.query_row("SELECT header, light FROM run", (), read)?;
        let mut run = header::read(json.as_bytes())?.run;
        run.features.light = light;
        Ok(Some(Self { connection, run }))
    }

    /// From the start of the file's first slice to the end of its last. A file has no holes.
    pub fn span(&self) -> Result<Option<(Nanos, Nanos)>> {
        let time =
            |query| self.connection.query_row(query, (), |row| row.get::<_, i64>(0)).optional();
        let ends = time("SELECT from_ns FROM slices ORDER BY from_ns LIMIT 1").and_then(|from| {
            Ok(from.zip(time("SELECT to_ns FROM slices ORDER BY from_ns DESC LIMIT 1")?))
        });
        match ends {
            Ok(ends) => {
                Ok(ends.map(|(from, to)| (from.max(0) as Nanos, to.max(from).max(0) as Nanos)))
            }
            // One end is damaged, and the other may be whole.
            Err(error) => {
                let spans = self.spans((0, Nanos::MAX)).0;
                let ends = spans.first().zip(spans.last()).ok_or(error)?;
                Ok(Some((ends.0.0, ends.1.1)))
            }
        }
    }

    /// The spans of the slices that overlap `span`, and whether all of them could be read.
    pub fn spans(&self, span: (Nanos, Nanos)) -> (Vec<(Nanos, Nanos)>, bool) {
        let time = |row: &Row, column| row.get::<_, i64>(column).ok()?.try_into().ok();
        self.overlapping("from_ns, to_ns", span, |row| time(row, 0).zip(time(row, 1)))
    }

    /// Like [`Self::spans`], but returns the slices themselves.
    pub fn slices(&self, span: (Nanos, Nanos)) -> (Vec<DatedSlice>, bool) {
        self.overlapping("totals", span, DatedSlice::unpack)
    }

    fn overlapping<T>(
        &self,
        columns: &str,
        (from, to): (Nanos, Nanos),
        read: impl Fn(&Row) -> Option<T>,
    ) -> (Vec<T>, bool) {
        let query = format!(
            "SELECT {columns} FROM slices WHERE to_ns > ? AND from_ns < ? ORDER BY from_ns"
        );
        salvage(&self.connection, &query, (integer(from), integer(to)), read)
    }
}
