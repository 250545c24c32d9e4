//! The separate pieces of tissue, such as biopsy fragments and TMA cores, each with its figures.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ResultQuery, SlideResult, StatisticsCalculator, statistics::Measures};
use crate::{
    error::Result,
    geometry::{Component, GridBox, Mask, Run, SlidePoint},
    util::round_to,
};

/// A smaller component is part of a nearby fragment, unless it is the largest.
const MIN_FRAGMENT_MM2: f64 = 0.02;
const MAX_ATTACHMENT_MICRONS: f64 = 100.0;
/// A dense TMA has about 1,000 cores. Beyond this count, the smallest are not listed.
const MAX_FRAGMENT_COUNT: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Fragment {
    /// From 1, in rows from the top, and from the left within a row.
    pub id: usize,
    /// `[x0, y0, x1, y1]` in slide pixels.
    #[schema(value_type = Vec<f64>, min_items = 4, max_items = 4)]
    pub bounds: [f64; 4],
    pub area_mm2: f64,
    #[serde(flatten)]
    pub measures: Measures,
}

pub(super) fn measure_fragments(
    result: &SlideResult,
    query: &ResultQuery,
    calculator: &StatisticsCalculator<'_>,
) -> Result<Vec<Fragment>> {
    let tissue = &result.masks.tissue;
    let clipped = result.region_mask.as_ref().map(|region| tissue.intersection(region));
    let (grid, pixel_area) = (tissue.grid, tissue.grid.step.x * tissue.grid.step.y);
    let pixel_mm2 = result.header.pixel_size().square_millimetres(pixel_area);
    let components = group_components(
        clipped.as_ref().unwrap_or(tissue),
        (MIN_FRAGMENT_MM2 / pixel_mm2) as u64,
        (MAX_ATTACHMENT_MICRONS / 1e3 / pixel_mm2.sqrt()).round() as i32,
    );
    let fragments = components.iter().zip(1..).map(|(component, id)| {
        let bounds = grid.to_slide(component.bounds.to_f64());
        // A mask on another grid is the unread area, which is not tissue.
        let measure_area = |mask: &Mask| match mask.grid == grid {
            true => component.measure_overlap(mask) * component.pixel_count as f64 * pixel_area,
            false => 0.0,
        };
        let contains = |point: SlidePoint| {
            let (x, y) = grid.point_from_slide(point).floor().to_i32().to_tuple();
            let index = component.runs.partition_point(|&(row, (_, end))| (row, end) <= (y, x));
            component.runs.get(index).is_some_and(|&(row, (start, _))| row == y && start <= x)
        };
        let measures = calculator.calculate(&query.with_bbox(bounds), measure_area, contains)?;
        let corners = [bounds.min.x, bounds.min.y, bounds.max.x, bounds.max.y];
        let bounds = corners.map(|coordinate| round_to(coordinate, 2));
        Ok(Fragment { id, bounds, area_mm2: measures.tissue.area_mm2, measures })
    });
    fragments.collect()
}

/// The components of at least `min_pixels`, each with the smaller ones within `max_distance`.
fn group_components(tissue: &Mask, min_pixels: u64, max_distance: i32) -> Vec<Component> {
    let mut fragments = tissue.find_components();
    fragments.sort_by_key(|component| Reverse(component.pixel_count));
    let count = fragments.partition_point(|component| component.pixel_count >= min_pixels);
    let small_components =
        fragments.split_off(count.clamp(1, MAX_FRAGMENT_COUNT).min(fragments.len()));

    let mut rows = vec![Vec::new(); tissue.grid.size.height as usize];
    for (index, fragment) in fragments.iter().enumerate() {
        fragment.runs.iter().for_each(|&(y, run)| rows[y as usize].push((run, index)));
    }
    rows.iter_mut().for_each(|row| row.sort_unstable());
    for component in small_components {
        if let Some(index) = find_nearest_fragment(&rows, component.bounds, max_distance) {
            component.runs.into_iter().for_each(|(y, run)| fragments[index].push(y, run));
        }
    }
    fragments.iter_mut().for_each(|fragment| fragment.runs.sort_unstable());
    sort_in_reading_order(&mut fragments);
    fragments
}

/// `rows` holds each row's sorted runs, with the indices of their fragments.
fn find_nearest_fragment(
    rows: &[Vec<(Run, usize)>],
    bounds: GridBox,
    max_distance: i32,
) -> Option<usize> {
    let window = bounds.inflate(max_distance, max_distance);
    let distances = (window.min.y.max(0)..window.max.y.min(rows.len() as i32)).flat_map(|y| {
        let row = &rows[y as usize];
        let runs = &row[row.partition_point(|(run, _)| run.1 <= window.min.x)..];
        runs.iter().take_while(move |(run, _)| run.0 < window.max.x).map(
            move |&((start, end), index)| {
                let dx = (start - bounds.max.x).max(bounds.min.x - end).max(0);
                let dy = (y - bounds.max.y).max(bounds.min.y - y - 1).max(0);
                (dx * dx + dy * dy, index)
            },
        )
    });
    distances.min().map(|(_, index)| index)
}

/// A row is the highest remaining fragment and those whose centres are above its bottom.
fn sort_in_reading_order(mut fragments: &mut [Component]) {
    fragments.sort_by_key(|fragment| fragment.bounds.center().y);
    while let Some(bottom) = fragments.first().map(|fragment| fragment.bounds.max.y) {
        let count = fragments.partition_point(|fragment| fragment.bounds.center().y < bottom);
        let (row, remaining) = fragments.split_at_mut(count);
        row.sort_by_key(|fragment| fragment.bounds.center().x);
        fragments = remaining;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{Grid, SlideBox};

    #[test]
    fn cores_are_in_reading_order_with_their_nearby_pieces() {
        let grid = Grid::with_size(euclid::size2(200, 200), 200, 200);
        let squares = [(60, 5, 20), (10, 9, 21), (10, 60, 22), (36, 62, 2), (150, 150, 3)];
        let boxes = squares.map(|(x, y, side): (i32, i32, i32)| {
            SlideBox::from_origin_and_size(
                euclid::point2(x, y).to_f64(),
                euclid::size2(side, side).to_f64(),
            )
        });
        let get_areas = |min_pixels| {
            let fragments = group_components(&Mask::from_boxes(grid, boxes), min_pixels, 10);
            fragments.iter().map(|fragment| fragment.pixel_count).collect::<Vec<_>>()
        };
        assert_eq!(get_areas(100), [441, 400, 488]);
        assert_eq!(get_areas(1000), [488]);
        assert!(group_components(&Mask::empty(grid), 100, 10).is_empty());
    }
}
