//! Opens SQLite databases and migrates their schemas.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::error::{Error, Result};

pub const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub fn open_database(path: &Path, flags: OpenFlags, migrations: &[M<'_>]) -> Result<Connection> {
    let mut connection = connect(path, flags)?;
    migrate(&mut connection, migrations)?;
    Ok(connection)
}

pub fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// `migrations` is append-only: a database's `user_version` is the number of them applied to it.
pub fn migrate(connection: &mut Connection, migrations: &[M<'_>]) -> Result<()> {
    let version: usize = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > migrations.len() {
        return Err(Error::invalid(format!(
            "the database has schema version {version}, so a later Lamella wrote it; this one reads up to version {}",
            migrations.len()
        )));
    }
    if version < migrations.len() {
        Migrations::from_slice(migrations).to_latest(connection).map_err(|error| {
            Error::internal(format!(
                "the database cannot be migrated from schema version {version}: {error}"
            ))
        })?;
    }
    Ok(())
}
