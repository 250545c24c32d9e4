//! Detects a result file that was truncated or overwritten.

use std::collections::HashMap;

use rusqlite::params;

use super::{ResultStore, SideColumns, create_corrupt_error};
use crate::{analysis::Cell, error::Result};

impl ResultStore {
    /// Reads the whole result. No other process may be writing it.
    pub(in crate::results) fn verify(&self) -> Result<()> {
        if self.get_version()? == 1 { self.verify_structure() } else { self.verify_checksums() }
    }

    pub(super) fn put_checksum(&self, key: &str, checksum: u32) -> Result<()> {
        self.0
            .prepare_cached("INSERT OR REPLACE INTO checksums VALUES (?, ?)")?
            .execute(params![key, checksum])?;
        Ok(())
    }

    fn verify_checksums(&self) -> Result<()> {
        let mut actual = HashMap::new();
        let mut query = self.0.prepare("SELECT 'document ' || name, json FROM documents UNION ALL SELECT 'block ' || id, marks FROM parts")?;
        for entry in query.query_map([], |row| {
            Ok((row.get::<_, String>(0)?, crc32fast::hash(row.get_ref(1)?.as_bytes()?)))
        })? {
            actual.extend([entry?]);
        }
        for chunk in self.list_chunks()? {
            actual.insert(
                format!("chunk {}", chunk.id),
                chunk.compute_checksum(&self.read_chunk(chunk.id, SideColumns::ALL)?),
            );
        }
        for entry in self
            .0
            .prepare("SELECT key, crc FROM checksums")?
            .query_map([], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))?
        {
            let (key, expected) = entry?;
            if actual.remove(&key) != Some(expected) {
                return Err(create_corrupt_error(&key));
            }
        }
        // Documents are looked up through an index, which the scan above does not read.
        let is_indexed = self.0.query_row("PRAGMA integrity_check(documents)", [], |row| {
            Ok(row.get_ref(0)?.as_bytes()? == b"ok")
        })?;
        match actual.keys().next() {
            Some(key) => Err(create_corrupt_error(key)),
            None => is_indexed.ok_or_else(|| create_corrupt_error("an index")),
        }
    }

    /// Format version 1 has no checksums, but zeroed bytes give cells outside their chunk's bounds or without a score.
    fn verify_structure(&self) -> Result<()> {
        for chunk in self.list_chunks()? {
            let cells = self.read_chunk(chunk.id, SideColumns::NONE)?.cells;
            let is_valid = |cell: &Cell| {
                cell.score > 0.0
                    && !cell.bounds.is_empty()
                    && chunk.bounds.contains_box(&cell.bounding_box())
            };
            if cells.len() != chunk.cell_count || !cells.iter().all(is_valid) {
                return Err(create_corrupt_error(&format!("chunk {}", chunk.id)));
            }
        }
        Ok(())
    }
}
