//! A run-length encoded binary mask, whose memory grows with the perimeter and not the area.

use std::{borrow::Cow, ops::Range};

use serde::{Deserialize, Serialize};

use super::{Grid, GridBox, SlideBox, SlidePoint};

/// A half-open range of columns.
pub type Run = (i32, i32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mask {
    pub grid: Grid,
    /// The runs of each row are sorted, non-empty and not adjacent.
    rows: Vec<Vec<Run>>,
}

impl Mask {
    /// The runs of a row may be unsorted, overlap, and extend beyond the grid.
    pub fn from_runs<R: IntoIterator<Item = Run>>(
        grid: Grid,
        mut get_runs: impl FnMut(i32) -> R,
    ) -> Self {
        let rows =
            (0..grid.size.height).map(|y| normalize_runs(get_runs(y), grid.size.width)).collect();
        Self { grid, rows }
    }

    pub fn from_fn(grid: Grid, is_set: impl Fn(i32, i32) -> bool) -> Self {
        Self::from_runs(grid, |y| encode_runs((0..grid.size.width).map(|x| is_set(x, y))))
    }

    pub fn empty(grid: Grid) -> Self {
        Self::from_runs(grid, |_| None)
    }

    pub fn full(grid: Grid) -> Self {
        Self::from_runs(grid, |_| Some((0, grid.size.width)))
    }

    /// Every pixel that intersects one of `boxes`.
    pub fn from_boxes(grid: Grid, boxes: impl IntoIterator<Item = SlideBox>) -> Self {
        let mut rows = vec![Vec::new(); grid.size.height as usize];
        for area in boxes.into_iter().filter_map(|area| grid.get_covering_pixels(area)) {
            area.y_range().for_each(|y| rows[y as usize].push((area.min.x, area.max.x)));
        }
        Self::from_runs(grid, |y| std::mem::take(&mut rows[y as usize]))
    }

    /// Empty beyond the grid.
    pub fn row(&self, y: i32) -> &[Run] {
        usize::try_from(y).ok().and_then(|y| self.rows.get(y)).map_or(&[], Vec::as_slice)
    }

    /// The runs of row `y` that intersect `columns`, clipped to them.
    pub fn runs_within(&self, y: i32, columns: Range<i32>) -> impl Iterator<Item = Run> {
        let row = self.row(y);
        let remaining = &row[row.partition_point(|run| run.1 <= columns.start)..];
        remaining
            .iter()
            .take_while(move |run| run.0 < columns.end)
            .map(move |run| (run.0.max(columns.start), run.1.min(columns.end)))
    }

    /// Every run as `(y, run)`, in row-major order.
    pub fn iter_runs(&self) -> impl Iterator<Item = (i32, Run)> {
        (0..).zip(&self.rows).flat_map(|(y, row)| row.iter().map(move |run| (y, *run)))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.iter().all(Vec::is_empty)
    }

    pub fn pixel_count(&self) -> u64 {
        self.rows.iter().flatten().map(|(start, end)| (end - start) as u64).sum()
    }

    /// In slide pixels.
    pub fn area(&self) -> f64 {
        self.pixel_count() as f64 * self.grid.step.x * self.grid.step.y
    }

    pub fn contains(&self, point: SlidePoint) -> bool {
        let pixel = self.grid.point_from_slide(point).floor();
        let (x, y) = (pixel.x as i32, pixel.y as i32);
        self.runs_within(y, x..x.saturating_add(1)).next().is_some()
    }

    pub fn intersects_box(&self, area: SlideBox) -> bool {
        let has_run = |area: GridBox| {
            area.y_range().any(|y| self.runs_within(y, area.x_range()).next().is_some())
        };
        self.grid.get_covering_pixels(area).is_some_and(has_run)
    }

    /// The same area on another grid, by nearest-neighbour sampling.
    pub fn resample_to(&self, grid: Grid) -> Self {
        let ratio = self.grid.step.component_div(grid.step);
        let scale_column = |x: i32| (f64::from(x) * ratio.x).round() as i32;
        Self::from_runs(grid, |y| {
            let source_y = ((f64::from(y) + 0.5) / ratio.y) as i32;
            self.row(source_y).iter().map(|&(start, end)| (scale_column(start), scale_column(end)))
        })
    }

    pub fn inverse(&self) -> Self {
        Self::from_runs(self.grid, |y| subtract_runs(&[(0, self.grid.size.width)], self.row(y)))
    }

    /// Like the other set operations, this returns a mask on the grid of `self`.
    pub fn union(&self, other: &Self) -> Self {
        let other = other.borrow_on(self.grid);
        Self::from_runs(self.grid, |y| self.row(y).iter().chain(other.row(y)).copied())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let other = other.borrow_on(self.grid);
        Self::from_runs(self.grid, |y| subtract_runs(self.row(y), other.row(y)))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let other = other.borrow_on(self.grid);
        Self::from_runs(self.grid, |y| {
            self.row(y)
                .iter()
                .flat_map(|&(start, end)| other.runs_within(y, start..end))
                .collect::<Vec<_>>()
        })
    }

    pub fn union_of<'a>(grid: Grid, masks: impl IntoIterator<Item = &'a Self>) -> Self {
        masks.into_iter().fold(Self::empty(grid), |union, mask| union.union(mask))
    }

    pub(super) fn borrow_on(&self, grid: Grid) -> Cow<'_, Self> {
        if self.grid == grid { Cow::Borrowed(self) } else { Cow::Owned(self.resample_to(grid)) }
    }
}

pub fn encode_runs(pixels: impl Iterator<Item = bool>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (x, _) in (0..).zip(pixels).filter(|(_, is_set)| *is_set) {
        match runs.last_mut() {
            Some(last) if last.1 == x => last.1 += 1,
            _ => runs.push((x, x + 1)),
        }
    }
    runs
}

fn normalize_runs(runs: impl IntoIterator<Item = Run>, width: i32) -> Vec<Run> {
    let clipped = runs.into_iter().map(|(start, end)| (start.max(0), end.min(width)));
    let mut runs: Vec<Run> = clipped.filter(|(start, end)| start < end).collect();
    runs.sort();
    runs.dedup_by(|next, last| {
        let is_adjacent = next.0 <= last.1;
        if is_adjacent {
            last.1 = last.1.max(next.1);
        }
        is_adjacent
    });
    runs.shrink_to_fit();
    runs
}

pub(super) fn subtract_runs(runs: &[Run], holes: &[Run]) -> Vec<Run> {
    let mut difference = Vec::new();
    for &(mut start, end) in runs {
        let remaining = &holes[holes.partition_point(|hole| hole.1 <= start)..];
        for hole in remaining.iter().take_while(|hole| hole.0 < end) {
            difference.push((start, hole.0));
            start = hole.1;
        }
        difference.push((start, end));
    }
    difference.retain(|(start, end)| start < end);
    difference
}

#[cfg(test)]
pub(super) mod tests {
    use euclid::{point2, size2};

    use super::*;

    /// Up to 24 pixels a side, each 3.37 by 2.11 slide pixels, at a random density.
    pub fn create_random_mask(rng: &mut fastrand::Rng, template: Option<&Mask>) -> Mask {
        let size = size2(rng.i32(1..24), rng.i32(1..24));
        let grid = template.map_or(Grid { size, step: euclid::vec2(3.37, 2.11) }, |mask| mask.grid);
        let density = rng.f32();
        Mask::from_runs(grid, |_| encode_runs((0..grid.size.width).map(|_| rng.f32() < density)))
    }

    pub fn is_set(mask: &Mask, x: i32, y: i32) -> bool {
        mask.contains(mask.grid.point_to_slide(point2(f64::from(x) + 0.5, f64::from(y) + 0.5)))
    }

    #[test]
    fn set_operations_agree_with_pixel_logic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let a = create_random_mask(&mut rng, None);
            let b = create_random_mask(&mut rng, Some(&a));
            let apply = |operator: fn(bool, bool) -> bool| {
                Mask::from_fn(a.grid, |x, y| operator(is_set(&a, x, y), is_set(&b, x, y)))
            };
            assert_eq!(a.union(&b), apply(|a, b| a || b));
            assert_eq!(a.difference(&b), apply(|a, b| a && !b));
            assert_eq!(a.intersection(&b), apply(|a, b| a && b));
            assert_eq!(a.inverse(), apply(|a, _| !a));
        }
    }

    #[test]
    fn upsampling_preserves_area_and_round_trips() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let mask = create_random_mask(&mut rng, None);
            let finer =
                mask.resample_to(Grid { size: mask.grid.size * 3, step: mask.grid.step / 3.0 });
            assert_eq!(finer.pixel_count(), mask.pixel_count() * 9);
            assert_eq!(finer.resample_to(mask.grid), mask);
        }
    }
}
