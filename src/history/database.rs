//! Opens the SQLite files of a history, and reads what a damaged one still has.

use std::fmt;
use std::io;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use rustix::fs::{Access, AtFlags, CWD};

use super::folder_layout;

/// The format of every database in the folder.
const VERSION: u32 = 1;
/// "iowh"
const APPLICATION: u32 = 0x696f_7768;
const PAGE_BYTES: u64 = 4096;

/// A file that only a later release can read.
#[derive(Debug)]
pub struct NewerFormat(u32);

impl fmt::Display for NewerFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = self.0;
        write!(
            f,
            "it has format version {found}, and this iowatch knows version {VERSION}; upgrade"
        )
    }
}

impl std::error::Error for NewerFormat {}

fn has_code(error: &anyhow::Error, codes: &[ErrorCode]) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    code.is_some_and(|code| codes.contains(&code))
}

/// Whether writing can go on only in a new file. A table that is missing gives SQLite's general code.
pub fn is_damage(error: &anyhow::Error) -> bool {
    has_code(error, &[ErrorCode::DatabaseCorrupt, ErrorCode::NotADatabase, ErrorCode::Unknown])
}

/// Whether a disk is full or failing, which may pass. With no inode left, SQLite cannot open its log.
pub fn is_transient(error: &anyhow::Error) -> bool {
    let errno = error.downcast_ref().and_then(io::Error::raw_os_error);
    errno.is_some_and(|errno| [libc::ENOSPC, libc::EDQUOT, libc::EIO].contains(&errno))
        || has_code(
            error,
            &[
                ErrorCode::DiskFull,
                ErrorCode::SystemIoFailure,
                ErrorCode::DatabaseBusy,
                ErrorCode::CannotOpen,
            ],
        )
}

/// Whether a file is closed to this user, which says nothing of what it holds.
pub fn is_permission_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether a reader would have to create a database's log, and may not.
pub fn needs_writing(error: &anyhow::Error) -> bool {
    has_code(error, &[ErrorCode::CannotOpen, ErrorCode::ReadOnly])
}

fn open(path: &Path, flags: OpenFlags) -> Result<(Connection, u32)> {
    // SQLite's own message would not say why. Closing a descriptor would drop its locks on the file.
    let may_write = flags != OpenFlags::SQLITE_OPEN_READ_ONLY;
    let access = if may_write { Access::WRITE_OK } else { Access::READ_OK };
    rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS).map_err(io::Error::from)?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NOFOLLOW)?;
    connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")?;
    // Only with this does SQLite read what is left of a file that was cut short.
    connection.pragma_update(None, "writable_schema", !may_write)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        version @ ..=VERSION => Ok((connection, version)),
        newer => Err(NewerFormat(newer).into()),
    }
}

/// `None` for a file that has only just been created.
pub fn open_to_read(path: &Path) -> Result<Option<Connection>> {
    let (connection, version) = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    Ok((version > 0).then_some(connection))
}

/// A database in write-ahead mode, so that readers and the writer never wait for each other.
pub struct WritableDatabase(pub Connection);

impl WritableDatabase {
    /// `create` makes the tables of a new one. Its log is kept to about `log_bytes`.
    pub fn open(
        path: &Path,
        log_bytes: u64,
        create: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<Self> {
        if path.symlink_metadata().is_err() {
            folder_layout::create_private(path)?;
        }
        let (mut connection, version) = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let pages = (log_bytes / PAGE_BYTES).clamp(4, 256);
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;
             PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {};",
            pages * PAGE_BYTES
        ))?;
        if version == 0 {
            let transaction = connection.transaction()?;
            create(&transaction)?;
            transaction.pragma_update(None, "application_id", APPLICATION)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        Ok(Self(connection))
    }

    pub fn bytes(&self) -> Result<u64> {
        let pages: u32 = self.0.pragma_query_value(None, "page_count", |row| row.get(0))?;
        Ok(u64::from(pages) * PAGE_BYTES)
    }

    /// Gives the room of deleted rows back to the filesystem.
    pub fn shrink(&self) -> Result<()> {
        self.0
            .prepare("PRAGMA incremental_vacuum")?
            .query_map((), |_| Ok(()))?
            .try_for_each(|it| it)?;
        Ok(self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// Leaves one plain file, which can be read where nothing may be written. While a reader has it
    /// open that fails, and the log stays beside it, which does as well.
    pub fn close(self) {
        let _ = self.0.busy_timeout(std::time::Duration::ZERO);
        let _ = self.0.execute_batch("PRAGMA journal_mode = DELETE");
    }
}

/// The rows of a query that ends in an `ORDER BY`, and whether those are all. Where a page is
/// damaged it also reads from the other end. `read` gives `None` for a row that is damaged.
pub fn salvage<T>(
    connection: &Connection,
    query: &str,
    parameters: impl Params + Copy,
    read: impl Fn(&Row) -> Option<T>,
) -> (Vec<T>, bool) {
    let mut is_complete = true;
    let mut scan = |order: &str, rows: &mut Vec<T>| -> rusqlite::Result<()> {
        let mut statement = connection.prepare(&format!("{query} {order}"))?;
        for row in statement.query_map(parameters, |row| Ok(read(row)))? {
            let row = row?;
            is_complete &= row.is_some();
            rows.extend(row);
        }
        Ok(())
    };
    let (mut rows, mut last) = (Vec::new(), Vec::new());
    if scan("ASC", &mut rows).is_err() {
        // If this one gets through, it has the first rows too.
        if scan("DESC", &mut last).is_ok() {
            rows.clear();
        }
        rows.extend(last.into_iter().rev());
        is_complete = false;
    }
    (rows, is_complete)
}

/// SQLite's integers are signed.
pub fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
