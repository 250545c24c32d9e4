//! Cells as chunks of neighbours, with one blob for each column.

use bytemuck::Pod;
use rusqlite::{MAIN_DB, OptionalExtension, params};

use super::ResultStore;
use crate::{
    analysis::{Cell, CellTable},
    error::Result,
    geometry::SlideBox,
};

const _: () = assert!(cfg!(target_endian = "little"), "cells are stored as little-endian bytes");

const COLUMN_TABLES: [&str; 4] = ["chunks", "chunk_outlines", "chunk_densities", "chunk_features"];
/// The first schema version with `chunk_features`. Opening a complete result does not migrate it.
const FEATURES_VERSION: usize = 3;

/// Which side columns to load.
#[derive(Clone, Copy, Debug, Default)]
pub struct SideColumns {
    pub outlines: bool,
    pub optical_densities: bool,
    pub features: bool,
}

impl SideColumns {
    pub const NONE: Self = Self { outlines: false, optical_densities: false, features: false };
    pub const OUTLINES: Self = Self { outlines: true, ..Self::NONE };
    pub const DENSITIES: Self = Self { optical_densities: true, ..Self::NONE };
    pub const MEASUREMENTS: Self = Self { features: false, ..Self::ALL };
    pub const ALL: Self = Self { outlines: true, optical_densities: true, features: true };

    pub fn union(self, other: Self) -> Self {
        Self {
            outlines: self.outlines | other.outlines,
            optical_densities: self.optical_densities | other.optical_densities,
            features: self.features | other.features,
        }
    }
}

pub struct Chunk {
    pub id: i64,
    pub bounds: SlideBox,
    pub cell_count: usize,
}

impl Chunk {
    pub(super) fn compute_checksum(&self, table: &CellTable) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(bytemuck::bytes_of(&self.bounds));
        hasher.update(&(self.cell_count as u64).to_le_bytes());
        get_blobs(table).into_iter().for_each(|blob| hasher.update(blob));
        hasher.finalize()
    }
}

impl ResultStore {
    pub fn put_cells(&self, chunk_id: usize, table: &CellTable) -> Result<()> {
        self.put_chunk(chunk_id as i64, table)
    }

    pub(super) fn put_pending(&self, block_id: usize, table: &CellTable) -> Result<()> {
        self.put_chunk(get_pending_chunk_id(block_id), table)
    }

    /// Removes and returns a block's pending candidates.
    pub fn take_pending(&self, block_id: usize) -> Result<CellTable> {
        let id = get_pending_chunk_id(block_id);
        let table = self.read_chunk(id, SideColumns::ALL)?;
        for name in COLUMN_TABLES.into_iter().chain(["chunk_bounds"]) {
            self.begin_write()?
                .prepare_cached(&format!("DELETE FROM {name} WHERE id = ?"))?
                .execute([id])?;
        }
        self.0
            .prepare_cached("DELETE FROM checksums WHERE key = ?")?
            .execute([format!("chunk {id}")])?;
        Ok(table)
    }

    pub(in crate::results) fn list_chunks(&self) -> Result<Vec<Chunk>> {
        let mut query =
            self.0.prepare("SELECT id, x0, y0, x1, y1, count FROM chunk_bounds ORDER BY id")?;
        let chunks = query.query_map([], |row| {
            let bounds =
                SlideBox::new((row.get(1)?, row.get(2)?).into(), (row.get(3)?, row.get(4)?).into());
            Ok(Chunk { id: row.get(0)?, bounds, cell_count: row.get(5)? })
        })?;
        Ok(chunks.collect::<Result<_, _>>()?)
    }

    /// A chunk that does not exist is empty.
    pub(super) fn read_chunk(&self, id: i64, columns: SideColumns) -> Result<CellTable> {
        Ok(CellTable {
            cells: self.read_column(0, id, true)?,
            outlines: self.read_column(1, id, columns.outlines)?,
            optical_densities: self.read_column(2, id, columns.optical_densities)?,
            features: self.read_column(
                3,
                id,
                columns.features && self.get_version()? >= FEATURES_VERSION,
            )?,
        })
    }

    /// The first cells of each chunk, up to its count, all read in one transaction.
    pub(in crate::results) fn read_prefixes(
        &self,
        requests: &[(&Chunk, usize)],
        columns: SideColumns,
        outline_length: usize,
        feature_count: usize,
    ) -> Result<Vec<CellTable>> {
        let _transaction =
            self.0.is_autocommit().then(|| self.0.unchecked_transaction()).transpose()?;
        let mut tables = vec![CellTable::default(); requests.len()];
        self.read_column_prefixes(0, requests, 1, |index, values| tables[index].cells = values)?;
        if columns.outlines {
            self.read_column_prefixes(1, requests, outline_length, |index, values| {
                tables[index].outlines = values
            })?;
        }
        if columns.optical_densities {
            self.read_column_prefixes(2, requests, 1, |index, values| {
                tables[index].optical_densities = values
            })?;
        }
        if columns.features {
            self.read_column_prefixes(3, requests, feature_count, |index, values| {
                tables[index].features = values
            })?;
        }
        Ok(tables)
    }

    fn read_column_prefixes<T: Pod>(
        &self,
        column: usize,
        requests: &[(&Chunk, usize)],
        values_per_cell: usize,
        mut store: impl FnMut(usize, Vec<T>),
    ) -> Result<()> {
        let mut open_blob = None;
        for (index, (chunk, cell_count)) in requests.iter().enumerate() {
            let value_count = cell_count * values_per_cell;
            if chunk.id < 0 {
                // The job may have finished, and removed this chunk, since the chunks were listed.
                store(
                    index,
                    self.read_column(column, chunk.id, true)?
                        .into_iter()
                        .take(value_count)
                        .collect(),
                );
                continue;
            }
            let blob = match &mut open_blob {
                Some(blob) => blob,
                None => open_blob.insert(self.0.blob_open(
                    MAIN_DB,
                    COLUMN_TABLES[column],
                    "cells",
                    chunk.id,
                    true,
                )?),
            };
            let mut values: Vec<T> = bytemuck::zeroed_vec(value_count);
            blob.reopen(chunk.id)?;
            blob.read_at_exact(bytemuck::cast_slice_mut(&mut values), 0)?;
            store(index, values);
        }
        Ok(())
    }

    fn read_column<T: Pod>(&self, column: usize, id: i64, is_selected: bool) -> Result<Vec<T>> {
        if !is_selected {
            return Ok(Vec::new());
        }
        let mut query = self
            .0
            .prepare_cached(&format!("SELECT cells FROM {} WHERE id = ?", COLUMN_TABLES[column]))?;
        let values = query
            .query_one([id], |row| Ok(bytemuck::pod_collect_to_vec(row.get_ref(0)?.as_blob()?)));
        Ok(values.optional()?.unwrap_or_default())
    }

    fn put_chunk(&self, id: i64, table: &CellTable) -> Result<()> {
        let Some(bounds) =
            table.cells.iter().map(Cell::bounding_box).reduce(|union, next| union.union(&next))
        else {
            return Ok(());
        };
        // In hashed order any prefix is a fair sample, which is all that a density map needs.
        let mut order: Vec<_> = (0..table.cells.len()).collect();
        order.sort_by_cached_key(|&index| {
            let corner = table.cells[index].bounds.min;
            let position = u64::from(corner.x.to_bits()) << 32 | u64::from(corner.y.to_bits());
            (0..2).fold(position, |hash, _| (hash ^ hash >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15))
        });
        let (table, chunk) = (table.select(&order), Chunk { id, bounds, cell_count: order.len() });
        let row =
            params![id, bounds.min.x, bounds.min.y, bounds.max.x, bounds.max.y, chunk.cell_count];
        self.begin_write()?
            .prepare_cached("INSERT OR REPLACE INTO chunk_bounds VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
        for (name, blob) in
            COLUMN_TABLES.into_iter().zip(get_blobs(&table)).filter(|(_, blob)| !blob.is_empty())
        {
            self.0
                .prepare_cached(&format!("INSERT OR REPLACE INTO {name} VALUES (?, ?)"))?
                .execute(params![id, blob])?;
        }
        self.put_checksum(&format!("chunk {id}"), chunk.compute_checksum(&table))
    }
}

/// In the order of `COLUMN_TABLES`.
fn get_blobs(table: &CellTable) -> [&[u8]; 4] {
    [
        bytemuck::cast_slice(&table.cells),
        &table.outlines,
        bytemuck::cast_slice(&table.optical_densities),
        bytemuck::cast_slice(&table.features),
    ]
}

fn get_pending_chunk_id(block_id: usize) -> i64 {
    -1 - block_id as i64
}
