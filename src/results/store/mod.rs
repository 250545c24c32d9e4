//! One result as one SQLite file, written block by block.

mod checksums;
mod chunks;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, path::Path};

use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use rusqlite_migration::M;
use serde::{Serialize, de::DeserializeOwned};

pub(super) use self::chunks::Chunk;
pub use self::chunks::SideColumns;
use super::{Header, Summary, directory::remove_result_file};
use crate::{
    analysis::{BlockQuality, BlockResult, SlideMasks},
    error::{Error, ErrorKind, Result},
    util::sqlite::open_database,
};

const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("../migrations/1_initial.sql")),
    M::up(include_str!("../migrations/2_side_tables.sql")),
    M::up(include_str!("../migrations/3_features.sql")),
];
const HEADER: &str = "header";
const MASKS: &str = "survey";
const SUMMARY: &str = "summary";

pub struct ResultStore(Connection);

impl ResultStore {
    /// A corrupt file is replaced by an empty one. The caller must hold the file's `WriterLock`.
    pub fn create_or_resume(path: &Path) -> Result<Self> {
        let open = || open_database(path, OpenFlags::SQLITE_OPEN_CREATE, MIGRATIONS).map(Self);
        match open().and_then(|store| store.verify().map(|()| store)) {
            Err(error) if error.kind == ErrorKind::Corrupt => {
                tracing::warn!("a stored result is corrupt, and is computed again: {error}");
                remove_result_file(path)?;
                open()
            }
            outcome => outcome,
        }
    }

    pub fn in_memory() -> Result<Self> {
        Self::create_or_resume(Path::new(":memory:"))
    }

    /// Never writes, so it works on a full disk, and leaves a file of format version 1 unchanged.
    pub fn open(path: &Path) -> Result<Self> {
        // The process that is creating the file also creates its tables.
        if !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Err(create_not_started_error());
        }
        let store = Self(Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?);
        store.0.busy_timeout(crate::util::sqlite::BUSY_TIMEOUT)?;
        match store.get_version()? {
            0 => Err(create_not_started_error()),
            version if version > MIGRATIONS.len() => Err(Error::invalid(format!(
                "the result has format version {version}, so a later Lamella wrote it"
            ))),
            _ => Ok(store),
        }
    }

    pub fn header(&self) -> Result<Option<Header>> {
        self.get_document(HEADER)
    }

    pub fn masks(&self) -> Result<Option<SlideMasks>> {
        self.get_document(MASKS)
    }

    /// `None` until the result is complete.
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.get_document(SUMMARY)
    }

    /// All writes since the previous call are stored atomically.
    pub fn commit(&self) -> Result<()> {
        if !self.0.is_autocommit() {
            self.0.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    pub fn put_header(&self, header: &Header) -> Result<()> {
        self.put_document(HEADER, header)
    }

    pub fn put_masks(&self, masks: &SlideMasks) -> Result<()> {
        self.put_document(MASKS, masks)
    }

    pub(super) fn put_summary(&self, summary: &Summary) -> Result<()> {
        self.begin_write()?
            .execute_batch("DELETE FROM parts; DELETE FROM checksums WHERE key LIKE 'block %'")?;
        self.put_document(SUMMARY, summary)
    }

    pub fn put_block(&self, block: BlockResult) -> Result<()> {
        let json = serde_json::to_string(&block.quality)?;
        self.begin_write()?
            .prepare_cached("INSERT OR REPLACE INTO parts VALUES (?, ?)")?
            .execute(params![block.id, json])?;
        self.put_checksum(&format!("block {}", block.id), crc32fast::hash(json.as_bytes()))?;
        self.put_pending(block.id, &block.pending)?;
        self.put_cells(block.id, &block.accepted)
    }

    pub fn get_finished_blocks(&self) -> Result<HashSet<usize>> {
        Ok(self
            .0
            .prepare("SELECT id FROM parts")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// Merged over all blocks.
    pub fn get_block_quality(&self) -> Result<BlockQuality> {
        let mut quality = BlockQuality::default();
        for json in self
            .0
            .prepare("SELECT marks FROM parts")?
            .query_map([], |row| row.get::<_, String>(0))?
        {
            quality.extend(serde_json::from_str(&json?)?);
        }
        Ok(quality)
    }

    fn get_version(&self) -> Result<usize> {
        Ok(self.0.pragma_query_value(None, "user_version", |row| row.get(0))?)
    }

    fn begin_write(&self) -> Result<&Connection> {
        if self.0.is_autocommit() {
            self.0.execute_batch("BEGIN IMMEDIATE")?;
        }
        Ok(&self.0)
    }

    fn get_document<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |row: &rusqlite::Row<'_>| {
            Ok(row.get_ref(0)?.as_bytes().ok().map(serde_json::from_slice))
        };
        match self
            .0
            .query_one("SELECT json FROM documents WHERE name = ?", [name], parse)
            .optional()?
        {
            None => Ok(None),
            Some(Some(Ok(document))) => Ok(Some(document)),
            Some(_) => Err(create_corrupt_error(&format!("document {name}"))),
        }
    }

    fn put_document(&self, name: &str, document: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(document)?;
        self.begin_write()?
            .execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", [name, &json])?;
        self.put_checksum(&format!("document {name}"), crc32fast::hash(json.as_bytes()))
    }
}

pub(super) fn create_not_started_error() -> Error {
    Error::new(ErrorKind::Conflict, "nothing has been stored yet")
}

fn create_corrupt_error(item: &str) -> Error {
    Error::new(
        ErrorKind::Corrupt,
        format!("the stored result is corrupt ({item}); analyse the slide again"),
    )
}
