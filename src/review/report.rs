//! A slide's corrections applied to one result: corrected counts, and the matching score threshold.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Correction, ReviewStore, SavedRegion, SlideKey,
    correction::{ModelCell, ReviewedCell, apply_corrections},
};
use crate::{
    analysis::Cell,
    error::{Error, Result},
    geometry::{Shape, SlideBox, SlidePoint},
    results::{CellRow, ResultQuery, SideColumns, SlideResult},
    util::round_to,
};

/// Corrections are grouped into squares of this side, in pixels, with one query for each.
const QUERY_BLOCK_SIDE: f64 = 1024.0;
const MAX_SNAPSHOT_CELLS: usize = 50_000;
/// Allows for the rounding of coordinates in polygon clipping.
const MIN_ANALYSED_FRACTION: f64 = 0.999;

/// It ignores the cell filters.
#[derive(Serialize, ToSchema)]
pub struct ReviewReport {
    /// The cells that a correction applies to, within the analysed area.
    cells: Vec<ReviewedCell>,
    /// The corrected number of cells of each class.
    by_class: BTreeMap<String, u64>,
    /// By saved region's id: its corrected count minus the model's.
    region_count_changes: BTreeMap<String, i64>,
    /// Null if the analysed area contains no fully reviewed region.
    threshold: Option<ThresholdSuggestion>,
    /// Made on an earlier version of the slide's files, and not applied.
    outdated_correction_count: usize,
}

#[derive(Serialize, ToSchema)]
pub struct ThresholdSuggestion {
    /// In the fully reviewed regions, as are the other fields.
    reviewed_count: usize,
    model_count: usize,
    /// The threshold at which the model's count equals `reviewed_count`. Null if the result stores
    /// too few cells; a job with a lower `min_score` stores more.
    min_score: Option<f64>,
}

/// Everything that the store has on one slide.
pub struct SlideReview {
    pub(super) corrections: Vec<Correction>,
    regions: Vec<SavedRegion>,
    snapshots: BTreeMap<Uuid, Vec<ModelCell>>,
}

impl SlideReview {
    pub fn load(store: &ReviewStore, slide: &SlideKey) -> Result<Self> {
        let regions = store.list_regions(slide)?;
        let snapshots = regions
            .iter()
            .filter(|region| region.is_reviewed)
            .map(|region| Ok((region.id, store.get_snapshot(slide, region.id)?)))
            .collect::<Result<_>>()?;
        Ok(Self { corrections: store.list_corrections(slide)?, regions, snapshots })
    }

    pub fn create_report(&self, result: &SlideResult) -> Result<ReviewReport> {
        let cells = self.find_corrected_cells(result)?;
        let model_counts =
            result.summary.as_ref().and_then(|summary| summary.measures.cells.as_ref());
        let mut by_class = model_counts.map(|counts| counts.by_class.clone()).unwrap_or_default();
        for cell in &cells {
            if let Some(count) = cell.model_class.as_ref().and_then(|class| by_class.get_mut(class))
            {
                *count = count.saturating_sub(1);
            }
            if let Some(class) = &cell.class {
                *by_class.entry(class.clone()).or_default() += 1;
            }
        }
        let compute_count_change = |region: &SavedRegion| {
            let index = region.shape.index();
            let changes = cells.iter().filter(|cell| index.contains(cell.centre())).map(|cell| {
                i64::from(cell.class.is_some()) - i64::from(cell.model_class.is_some())
            });
            (region.id.to_string(), changes.sum())
        };
        Ok(ReviewReport {
            region_count_changes: self.regions.iter().map(compute_count_change).collect(),
            cells,
            by_class,
            threshold: self.suggest_threshold(result)?,
            outdated_correction_count: self
                .corrections
                .iter()
                .filter(|item| item.slide_changed)
                .count(),
        })
    }

    pub(super) fn find_corrected_cells(&self, result: &SlideResult) -> Result<Vec<ReviewedCell>> {
        let (points, mut candidates) =
            (self.corrections.iter().map(|item| SlidePoint::new(item.x, item.y)), Vec::new());
        visit_cells_at(result, points, SideColumns::NONE, |row| {
            candidates.push(to_model_cell(result, row.cell)?);
            Ok(())
        })?;
        let mut cells =
            apply_corrections(candidates, &self.corrections, result.header.pixel_size());
        let analysed_area = result.region_shape.as_ref().map(Shape::index);
        cells.retain(|cell| {
            cell.is_corrected
                && analysed_area.as_ref().is_none_or(|area| area.contains(cell.centre()))
        });
        Ok(cells)
    }

    /// Each fully reviewed region with its cells: the snapshot under the current corrections.
    pub(super) fn get_reviewed_regions(
        &self,
        result: &SlideResult,
    ) -> impl Iterator<Item = (&SavedRegion, Vec<ReviewedCell>)> {
        let pixel_size = result.header.pixel_size();
        self.regions.iter().filter_map(move |region| {
            let snapshot = self.snapshots.get(&region.id)?.clone();
            let mut cells = apply_corrections(snapshot, &self.corrections, pixel_size);
            let index = region.shape.index();
            cells.retain(|cell| cell.class.is_some() && index.contains(cell.centre()));
            Some((region, cells))
        })
    }

    fn suggest_threshold(&self, result: &SlideResult) -> Result<Option<ThresholdSuggestion>> {
        let (mut scores, mut reviewed_count) = (Vec::new(), None);
        for (region, cells) in self.get_reviewed_regions(result) {
            if is_analysed(result, &region.shape) {
                *reviewed_count.get_or_insert(0) += cells.len();
                let index = region.shape.index();
                let model_cells = query_cells(result, region.shape.bounds())?;
                let inside = model_cells.iter().filter(|cell| index.contains(cell.centre()));
                scores.extend(inside.map(|cell| cell.score));
            }
        }
        Ok(reviewed_count.map(|reviewed_count| ThresholdSuggestion {
            reviewed_count,
            model_count: scores.len(),
            min_score: find_matching_threshold(scores, reviewed_count),
        }))
    }
}

/// The model's cells that reach into `region`, to store when it is marked as fully reviewed.
pub fn take_snapshot(result: &SlideResult, region: &SavedRegion) -> Result<Vec<ModelCell>> {
    let name = &region.name;
    if !is_analysed(result, &region.shape) {
        return Err(Error::invalid(format!(
            "region {name:?} is not wholly within the analysed area"
        )));
    }
    result.header.detector()?;
    let mut cells = Vec::new();
    let query = ResultQuery::default().with_bbox(region.shape.bounds());
    result.for_each_cell(&query, SideColumns::NONE, |row| {
        cells.push(to_model_cell(result, row.cell)?);
        (cells.len() <= MAX_SNAPSHOT_CELLS).ok_or_else(|| {
            Error::invalid(format!(
                "the bounding box of region {name:?} has more than {MAX_SNAPSHOT_CELLS} cells, the limit for a reviewed region"
            ))
        })
    })?;
    Ok(cells)
}

/// Visits once each cell whose box contains one of `points`.
pub(super) fn visit_cells_at(
    result: &SlideResult,
    points: impl Iterator<Item = SlidePoint>,
    columns: SideColumns,
    mut visit: impl FnMut(&CellRow<'_>) -> Result<()>,
) -> Result<()> {
    let mut blocks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for point in points {
        let block = point.to_array().map(|value| (value / QUERY_BLOCK_SIDE) as u32);
        blocks.entry(block).or_default().push(point);
    }
    // A cell on the border of two blocks is in both queries.
    let mut seen_cells = BTreeSet::new();
    for points in blocks.values() {
        let query =
            ResultQuery::default().with_bbox(SlideBox::from_points(points).inflate(1.0, 1.0));
        result.for_each_cell(&query, columns, |row| {
            let is_new_match =
                points.iter().any(|point| row.cell.bounding_box().contains_inclusive(*point))
                    && seen_cells.insert(bytemuck::bytes_of(row.cell).to_vec());
            if is_new_match { visit(row) } else { Ok(()) }
        })?;
    }
    Ok(())
}

fn is_analysed(result: &SlideResult, shape: &Shape) -> bool {
    let on_slide = shape.intersection(&Shape::from_box(result.header.bounds()));
    result.region_shape.as_ref().is_none_or(|outline| {
        on_slide.intersection(outline).area() >= MIN_ANALYSED_FRACTION * on_slide.area()
    })
}

fn query_cells(result: &SlideResult, bbox: SlideBox) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    result.for_each_cell(&ResultQuery::default().with_bbox(bbox), SideColumns::NONE, |row| {
        cells.push(*row.cell);
        Ok(())
    })?;
    Ok(cells)
}

fn to_model_cell(result: &SlideResult, cell: &Cell) -> Result<ModelCell> {
    Ok(ModelCell {
        bounds: round_bounds(cell),
        class: result.header.get_cell_classes()?[usize::from(cell.class)].name.clone(),
    })
}

pub(super) fn round_bounds(cell: &Cell) -> [f64; 4] {
    let SlideBox { min, max } = cell.bounding_box();
    [min.x, min.y, max.x, max.y].map(|value| round_to(value, 2))
}

/// The midpoint between the last score that counts and the first that does not.
fn find_matching_threshold(mut scores: Vec<f32>, expected_count: usize) -> Option<f64> {
    scores.sort_unstable_by(|a, b| b.total_cmp(a));
    let last_counted = match expected_count.checked_sub(1) {
        Some(index) => f64::from(*scores.get(index)?),
        None => 1.0,
    };
    Some(match scores.get(expected_count) {
        Some(&first_excluded) => round_to(last_counted.midpoint(first_excluded.into()), 4),
        None => (last_counted * 1e4).floor() / 1e4,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threshold_reproduces_each_reachable_count() {
        let scores = vec![0.3, 0.9, 0.55555, 0.42];
        for expected_count in 0..=scores.len() {
            let threshold = find_matching_threshold(scores.clone(), expected_count).unwrap() as f32;
            assert_eq!(scores.iter().filter(|score| **score >= threshold).count(), expected_count);
        }
        assert_eq!(find_matching_threshold(scores, 5), None);
    }
}
