//! The database of incidents. It also stores each recording's time span and harm.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, Row};

use super::database::{self, WritableDatabase, integer, salvage};
use crate::model::{Finding, Nanos};

/// No incident since `complete_since` has been dropped. Incidents with an id below `first_open_id`
/// belong to earlier runs, so they cannot still be open.
const TABLES: &str = "
    CREATE TABLE state (last_id INTEGER, first_open_id INTEGER, complete_since INTEGER);
    CREATE TABLE incidents (id INTEGER PRIMARY KEY, from_ns INTEGER, to_ns INTEGER, harm_ns INTEGER,
        checksum INTEGER, finding TEXT);
    CREATE TABLE recordings (name TEXT PRIMARY KEY, from_ns INTEGER, to_ns INTEGER, harm_ns INTEGER);";
/// When verdicts must be dropped for space, 1/8 of them go at a time.
const DROP_DIVISOR: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct RecordingRow {
    pub name: String,
    pub span: (Nanos, Nanos),
    /// The harm of the worst incident in the recording.
    pub harm: Nanos,
}

#[derive(Clone, Copy, Default)]
pub struct IncidentsState {
    pub last_id: u64,
    pub first_open_id: u64,
    pub complete_since: Nanos,
}

fn number(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(|value: i64| value.max(0) as u64)
}

pub fn state(connection: &Connection) -> rusqlite::Result<IncidentsState> {
    connection.query_row("SELECT last_id, first_open_id, complete_since FROM state", (), |row| {
        let [last_id, first_open_id, complete_since] = [0, 1, 2].map(|at| number(row, at));
        Ok(IncidentsState {
            last_id: last_id?,
            first_open_id: first_open_id?,
            complete_since: complete_since?,
        })
    })
}

/// The findings that overlap a span, and whether all of them could be read.
pub fn findings(connection: &Connection, (from, to): (Nanos, Nanos)) -> (Vec<Finding>, bool) {
    let query =
        "SELECT checksum, finding FROM incidents WHERE to_ns >= ? AND from_ns < ? ORDER BY id";
    salvage(connection, query, (integer(from), integer(to)), |row| {
        let (checksum, json): (u32, String) = (row.get(0).ok()?, row.get(1).ok()?);
        serde_json::from_str(&json).ok().filter(|_| crc32fast::hash(json.as_bytes()) == checksum)
    })
}

pub fn recordings(connection: &Connection) -> Vec<RecordingRow> {
    let query = "SELECT name, from_ns, to_ns, harm_ns FROM recordings ORDER BY rowid";
    let read = |row: &Row| {
        let [from, to, harm] = [1, 2, 3].map(|column| number(row, column).ok());
        Some(RecordingRow { name: row.get(0).ok()?, span: (from?, to?), harm: harm? })
    };
    salvage(connection, query, (), read).0
}

pub struct IncidentsFile(pub WritableDatabase);

impl IncidentsFile {
    /// A new database is initialised with `state`. An existing one takes only
    /// `state.first_open_id`.
    pub fn open(path: &Path, log_bytes: u64, state: IncidentsState) -> Result<Self> {
        let [last_id, first_open_id, since] =
            [state.last_id, state.first_open_id, state.complete_since].map(integer);
        let file = WritableDatabase::open(path, log_bytes, |new| {
            new.execute_batch(TABLES)?;
            new.execute("INSERT INTO state VALUES (?, ?, ?)", (last_id, first_open_id, since))?;
            Ok(())
        })?;
        file.0.execute("UPDATE state SET first_open_id = ?", [first_open_id])?;
        Ok(Self(file))
    }

    /// Stores each finding with its harm, and each recording. They replace any earlier versions.
    pub fn save<'a>(
        &mut self,
        findings: impl Iterator<Item = (Finding, Nanos)>,
        recordings: impl Iterator<Item = &'a RecordingRow>,
    ) -> Result<()> {
        let transaction = self.0.0.transaction()?;
        for RecordingRow { name, span: (from, to), harm } in recordings {
            let row = (name, integer(*from), integer(*to), integer(*harm));
            transaction.execute("REPLACE INTO recordings VALUES (?, ?, ?, ?)", row)?;
        }
        for (finding, harm) in findings {
            let json = serde_json::to_string(&finding)?;
            let [id, from, to, harm] =
                [finding.id, finding.from_ns, finding.to_ns, harm].map(integer);
            let row = (id, from, to, harm, crc32fast::hash(json.as_bytes()), json);
            transaction.execute("REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?)", row)?;
            // An incident's harm can grow after the recording of its start has ended.
            let raise = "UPDATE recordings SET harm_ns = ?2 WHERE ?1 BETWEEN from_ns AND to_ns AND harm_ns < ?2";
            transaction.execute(raise, (from, harm))?;
            transaction.execute("UPDATE state SET last_id = ?1 WHERE last_id < ?1", [id])?;
        }
        Ok(transaction.commit()?)
    }

    /// Notes that some incident up to this time is not stored.
    pub fn lacks_until(&self, time: Nanos) -> Result<()> {
        let update = "UPDATE state SET complete_since = ?1 WHERE complete_since < ?1";
        Ok(self.0.0.execute(update, [integer(time)]).map(drop)?)
    }

    pub fn forget_recordings(&mut self, names: &[String]) -> Result<()> {
        let transaction = self.0.0.transaction()?;
        for name in names {
            transaction.execute("DELETE FROM recordings WHERE name = ?", [name])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn drop_before(&mut self, time: Nanos) -> Result<bool> {
        self.drop_all(&format!("SELECT id FROM incidents WHERE to_ns < {}", integer(time)))
    }

    pub fn drop_least_harmful(&mut self) -> Result<bool> {
        self.drop_all(&format!(
            "SELECT id FROM incidents ORDER BY harm_ns, id
             LIMIT (SELECT (count(*) + {DROP_DIVISOR} - 2) / {DROP_DIVISOR} FROM incidents)"
        ))
    }

    /// Deletes the incidents that the query `ids` selects. Returns whether there were any.
    fn drop_all(&mut self, ids: &str) -> Result<bool> {
        let latest = format!("SELECT max(to_ns) FROM incidents WHERE id IN ({ids})");
        let Some(latest) = self.0.0.query_row(&latest, (), |row| row.get::<_, Option<i64>>(0))?
        else {
            return Ok(false);
        };
        self.lacks_until(latest.max(0) as Nanos)?;
        self.0.0.execute(&format!("DELETE FROM incidents WHERE id IN ({ids})"), ())?;
        self.0.shrink().map(|()| true)
    }
}

/// The highest incident id that a database has assigned, as far as the file can be read.
pub fn last_id(path: &Path) -> Result<u64> {
    let Some(connection) = database::open_to_read(path)? else { return Ok(0) };
    let of_rows = || {
        let query = "SELECT id FROM incidents ORDER BY id";
        salvage(&connection, query, (), |row| number(row, 0).ok()).0.into_iter().max()
    };
    Ok(state(&connection).ok().map(|state| state.last_id).or_else(of_rows).unwrap_or(0))
}
