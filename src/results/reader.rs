//! A stored result, opened for queries.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Mutex, OnceLock},
};

use super::{
    Header, ResultQuery, ResultStore, SideColumns, Summary, TableClassifier,
    columns::{CellRow, Column, RowDecoder},
    hotspots::HotspotCache,
    staining::Staining,
    store::{Chunk, create_not_started_error},
};
use crate::{
    analysis::{CellTable, Options, OutlineCodec, SlideMasks, StainVectors},
    error::Result,
    geometry::{Mask, Shape},
    model::Class,
    util::lock,
};

/// About 10 MB. A sample of a whole large slide would otherwise read a page for each chunk and column.
const CACHED_SAMPLE_SIZE: usize = 150_000;

/// A snapshot: blocks that a running job stores later are not in it.
pub struct SlideResult {
    pub header: Header,
    pub masks: SlideMasks,
    pub summary: Option<Summary>,
    /// The job's region, clipped to the slide.
    pub region_shape: Option<Shape>,
    /// The same on the tissue mask's grid.
    pub region_mask: Option<Mask>,
    pub(super) hotspot_cache: HotspotCache,
    estimated_vectors: OnceLock<StainVectors>,
    chunks: Vec<Chunk>,
    /// The first cells of each chunk, by its id, with all side columns.
    cached_sample: OnceLock<HashMap<i64, CellTable>>,
    store: Mutex<ResultStore>,
}

impl SlideResult {
    /// Verifies the checksums of a complete result.
    pub fn open(path: &Path) -> Result<Self> {
        let result = Self::read(ResultStore::open(path)?)?;
        if result.summary.is_some() {
            lock(&result.store).verify()?;
        }
        Ok(result)
    }

    pub fn read(store: ResultStore) -> Result<Self> {
        // The summary first: if it exists, everything that is read after it is final.
        let summary = store.summary()?;
        let (mut header, masks) =
            store.header()?.zip(store.masks()?).ok_or_else(create_not_started_error)?;
        if let Some(summary) = &summary {
            header.options = summary.options.clone();
        }
        let region_shape = header.region.as_ref().map(|region| region.get_union(header.size()));
        Ok(Self {
            region_mask: region_shape.as_ref().map(|shape| shape.rasterize(masks.tissue.grid)),
            hotspot_cache: HotspotCache::default(),
            estimated_vectors: OnceLock::new(),
            cached_sample: OnceLock::new(),
            chunks: store.list_chunks()?,
            store: Mutex::new(store),
            header,
            masks,
            summary,
            region_shape,
        })
    }

    /// Makes the result complete.
    pub fn finish(&mut self, summary: Summary) -> Result<()> {
        let store = lock(&self.store);
        store.put_summary(&summary)?;
        store.commit()?;
        self.summary = Some(summary);
        Ok(())
    }

    /// What a visited cell's `class` indexes.
    pub(super) fn get_cell_classes<'a>(&'a self, query: &'a ResultQuery) -> Result<&'a [Class]> {
        match &query.classifier {
            Some(classifier) => Ok(&classifier.classes),
            None => self.header.get_cell_classes(),
        }
    }

    /// The columns after the class.
    pub fn list_measurements(&self, query: &ResultQuery) -> Vec<Column> {
        self.create_decoder(query).list_measurements()
    }

    /// Visits the selected cells, always in the same order, holding one chunk at a time.
    pub fn for_each_cell(
        &self,
        query: &ResultQuery,
        columns: SideColumns,
        mut visit: impl FnMut(&CellRow<'_>) -> Result<()>,
    ) -> Result<()> {
        let (decoder, classifier) = (self.create_decoder(query), self.create_classifier(query));
        let columns = columns.union(query.get_side_columns());
        for chunk in self.iter_chunks(query) {
            for mut table in self.read_tables(&[(chunk, chunk.cell_count)], columns)? {
                if let Some(classifier) = &classifier {
                    classifier
                        .assign_classes(&mut table, |cell| query.selects_box(cell.bounding_box()));
                }
                iter_selected_rows(&decoder, &table, query).try_for_each(|row| visit(&row))?;
            }
        }
        Ok(())
    }

    /// Reads about `sample_size` cells at most, and visits the selected ones, each with the number
    /// of cells that it represents.
    pub fn sample_cells(
        &self,
        query: &ResultQuery,
        columns: SideColumns,
        sample_size: usize,
        mut visit: impl FnMut(&CellRow<'_>, f32),
    ) -> Result<()> {
        let cell_count: usize = self.iter_chunks(query).map(|chunk| chunk.cell_count).sum();
        let fraction = (sample_size as f64 / cell_count as f64).min(1.0);
        let requests = list_prefixes(self.iter_chunks(query), fraction);
        let columns = columns.union(query.get_side_columns());
        let tables = match self.get_cached_sample(fraction)? {
            Some(sample) => {
                let copy = |(chunk, count): &(&Chunk, usize)| {
                    copy_prefix(&sample[&chunk.id], *count, columns)
                };
                requests.iter().map(copy).collect()
            }
            None => self.read_tables(&requests, columns)?,
        };
        let (decoder, classifier) = (self.create_decoder(query), self.create_classifier(query));
        for ((chunk, _), mut table) in requests.iter().zip(tables) {
            classifier
                .iter()
                .for_each(|classifier| classifier.assign_classes(&mut table, |_| true));
            let weight = chunk.cell_count as f32 / table.cells.len() as f32;
            iter_selected_rows(&decoder, &table, query).for_each(|row| visit(&row, weight));
        }
        Ok(())
    }

    pub(super) fn get_options<'a>(&'a self, query: &'a ResultQuery) -> &'a Options {
        query.options.as_ref().unwrap_or(&self.header.options)
    }

    pub(super) fn get_staining(&self, query: &ResultQuery) -> Option<Staining> {
        // If the sample cannot be read, the query that follows fails with the same error.
        let estimate = || {
            let densities = self.sample_optical_densities().ok()?;
            Some(*self.estimated_vectors.get_or_init(|| {
                StainVectors::estimate(densities.iter().map(|[nucleus, _]| *nucleus))
            }))
        };
        Staining::new(
            &self.header,
            self.get_cell_classes(query).ok()?,
            self.get_options(query),
            || self.estimated_vectors.get().copied().or_else(estimate).unwrap_or_default(),
        )
    }

    pub(super) fn is_graded(&self, query: &ResultQuery) -> bool {
        self.get_staining(query).is_some_and(|staining| staining.is_graded())
    }

    fn create_decoder(&self, query: &ResultQuery) -> RowDecoder {
        RowDecoder {
            codec: OutlineCodec::new(self.header.pixel_size(), self.header.ray_count),
            staining: self.get_staining(query),
        }
    }

    fn iter_chunks(&self, query: &ResultQuery) -> impl Iterator<Item = &Chunk> {
        self.chunks.iter().filter(|chunk| query.selects_box(chunk.bounds))
    }

    fn create_classifier<'a>(&self, query: &'a ResultQuery) -> Option<TableClassifier<'a>> {
        Some(TableClassifier::new(&self.header, query.classifier.as_deref()?))
    }

    /// `None` unless the result is complete and large, and the sample has `fraction` of each chunk.
    fn get_cached_sample(&self, fraction: f64) -> Result<Option<&HashMap<i64, CellTable>>> {
        let cell_count: usize = self.chunks.iter().map(|chunk| chunk.cell_count).sum();
        let cached_fraction = CACHED_SAMPLE_SIZE as f64 / cell_count as f64;
        if self.summary.is_none() || !(fraction..1.0).contains(&cached_fraction) {
            return Ok(None);
        }
        if self.cached_sample.get().is_none() {
            let requests = list_prefixes(self.chunks.iter(), cached_fraction);
            let tables = self.read_tables(&requests, SideColumns::ALL)?;
            self.cached_sample
                .get_or_init(|| self.chunks.iter().map(|chunk| chunk.id).zip(tables).collect());
        }
        Ok(self.cached_sample.get())
    }

    fn read_tables(
        &self,
        requests: &[(&Chunk, usize)],
        mut columns: SideColumns,
    ) -> Result<Vec<CellTable>> {
        columns.outlines &= self.header.ray_count > 0;
        columns.optical_densities &= self.header.white_point.is_some();
        columns.features &= self.header.feature_count > 0;
        lock(&self.store).read_prefixes(
            requests,
            columns,
            OutlineCodec::get_encoded_length(self.header.ray_count),
            self.header.feature_count,
        )
    }
}

fn list_prefixes<'a>(
    chunks: impl Iterator<Item = &'a Chunk>,
    fraction: f64,
) -> Vec<(&'a Chunk, usize)> {
    chunks.map(|chunk| (chunk, (chunk.cell_count as f64 * fraction).ceil() as usize)).collect()
}

fn copy_prefix(table: &CellTable, cell_count: usize, columns: SideColumns) -> CellTable {
    let get_length = |length: usize, is_selected: bool| {
        if is_selected { length / table.cells.len() * cell_count } else { 0 }
    };
    let CellTable { cells, outlines, optical_densities: densities, features } = table;
    CellTable {
        cells: cells[..cell_count].to_vec(),
        outlines: outlines[..get_length(outlines.len(), columns.outlines)].to_vec(),
        optical_densities: densities[..get_length(densities.len(), columns.optical_densities)]
            .to_vec(),
        features: features[..get_length(features.len(), columns.features)].to_vec(),
    }
}

fn iter_selected_rows<'a>(
    decoder: &'a RowDecoder,
    table: &'a CellTable,
    query: &'a ResultQuery,
) -> impl Iterator<Item = CellRow<'a>> {
    (0..table.cells.len())
        .map(|index| decoder.get_row(table, index))
        .filter(|row| query.selects_row(row))
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::analysis::{Cell, OpticalDensities};

    #[test]
    fn prefix_has_the_first_rows_of_the_selected_columns() {
        let table = CellTable {
            cells: (0..3).map(|class| Cell { class, ..Cell::zeroed() }).collect(),
            outlines: (0..12).collect(),
            optical_densities: vec![OpticalDensities::zeroed(); 3],
            features: (0..6).collect(),
        };
        assert_eq!(copy_prefix(&table, 2, SideColumns::ALL), table.select(&[0, 1]));
        let expected = CellTable { cells: table.cells[..1].to_vec(), ..CellTable::default() };
        assert_eq!(copy_prefix(&table, 1, SideColumns::NONE), expected);
    }
}
