//! Opens the SQLite files of a history, and reads what is left of a damaged one.

use std::fmt;
use std::io;
use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use rustix::fs::{Access, AtFlags, CWD};

use super::folder_layout;

/// The format version of every database in the folder.
const VERSION: u32 = 1;
/// SQLite's `application_id`: "iowh" in ASCII.
const APPLICATION: u32 = 0x696f_7768;
const PAGE_BYTES: u64 = 4096;

/// The error for a file that only a later release can read.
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

/// Whether the file is damaged, so that writing needs a new one. A missing table gives SQLite's
/// generic code.
pub fn is_damage(error: &anyhow::Error) -> bool {
    has_code(error, &[ErrorCode::DatabaseCorrupt, ErrorCode::NotADatabase, ErrorCode::Unknown])
}

/// Whether the error means a full or failing disk, which may recover. `CannotOpen` is what SQLite
/// gives when no inode is left for its log.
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

/// Whether this user may not open the file. That is no sign of damage.
pub fn is_permission_denied(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether a reader would have to create the database's write-ahead log, and is not allowed to.
pub fn needs_writing(error: &anyhow::Error) -> bool {
    has_code(error, &[ErrorCode::CannotOpen, ErrorCode::ReadOnly])
}

fn open(path: &Path, flags: OpenFlags) -> Result<(Connection, u32)> {
    // Check access first, since SQLite's message would not give the reason. Opening and closing the
    // file instead would drop SQLite's locks on it.
    let may_write = flags != OpenFlags::SQLITE_OPEN_READ_ONLY;
    let access = if may_write { Access::WRITE_OK } else { Access::READ_OK };
    rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS).map_err(io::Error::from)?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NOFOLLOW)?;
    connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")?;
    // Without this pragma, SQLite refuses to read what is left of a truncated file.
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
    /// `create` makes the tables of a new database. The write-ahead log is kept to about
    /// `log_bytes`.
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

    /// Returns the space of deleted rows to the filesystem.
    pub fn shrink(&self) -> Result<()> {
        self.0
            .prepare("PRAGMA incremental_vacuum")?
            .query_map((), |_| Ok(()))?
            .try_for_each(|it| it)?;
        Ok(self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// Leaves one plain file, which can be read from read-only storage. That fails while a reader
    /// has the file open. The log then stays beside the file, which is just as readable.
    pub fn close(self) {
        let _ = self.0.busy_timeout(std::time::Duration::ZERO);
        let _ = self.0.execute_batch("PRAGMA journal_mode = DELETE");
    }
}

/// Returns the readable rows of a query that ends in `ORDER BY`, and whether those are all the
/// rows. After a damaged page, it also reads from the other end. `read` returns `None` for a
/// damaged row.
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
        // If the descending scan succeeds, it has the first rows too.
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
