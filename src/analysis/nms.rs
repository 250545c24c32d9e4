//! Greedy non-maximum suppression (NMS), which is the max-fusion of boxes.
//!
//! Candidates are visited from best to worst, and each is accepted unless an accepted one overlaps
//! it. A block can be processed alone: a candidate whose outcome may depend on another block stays
//! pending, so the result equals that of one pass over the whole slide.

use std::{cmp::Ordering, iter};

use euclid::{Box2D, Size2D};

use super::Cell;
use crate::geometry::{SlidePx, compute_iou};

/// A truncated box is a fragment of a cell, so it is matched by the fraction of it that is covered.
const MIN_FRAGMENT_COVERAGE: f32 = 0.5;

struct Candidate {
    cell: Cell,
    /// In the input.
    index: usize,
}

impl Candidate {
    /// Best first. Ties are broken by position, so the order of the input does not matter.
    fn compare(&self, other: &Self) -> Ordering {
        let (a, b) = (&self.cell, &other.cell);
        let to_bits = |cell: &Cell| bytemuck::cast::<_, [u32; 6]>(*cell);
        a.is_truncated
            .cmp(&b.is_truncated)
            .then(b.score.total_cmp(&a.score))
            .then_with(|| to_bits(a).cmp(&to_bits(b)))
    }

    /// Ignores classes, because two detections of one cell may disagree about its class.
    fn suppresses(&self, worse: &Self, iou_threshold: f32) -> bool {
        if self.cell.tile_id != 0 && self.cell.tile_id == worse.cell.tile_id {
            return false;
        }
        let (a, b) = (&self.cell.bounds, &worse.cell.bounds);
        let is_covered = |shared: Box2D<f32, SlidePx>| {
            shared.area() > MIN_FRAGMENT_COVERAGE * a.area().min(b.area())
        };
        compute_iou(a, b) > iou_threshold
            || (worse.cell.is_truncated != 0 && a.intersection(b).is_some_and(is_covered))
    }
}

/// Indices into the input, best first.
#[derive(Debug, Default)]
pub struct Survivors {
    pub accepted: Vec<usize>,
    pub pending: Vec<usize>,
}

/// `is_on_boundary` tells whether a candidate that is not in `cells` may overlap a box.
pub fn suppress_duplicates(
    cells: &[Cell],
    iou_threshold: f32,
    is_on_boundary: impl Fn(&Cell) -> bool,
) -> Survivors {
    let mut candidates: Vec<_> =
        cells.iter().enumerate().map(|(index, &cell)| Candidate { cell, index }).collect();
    candidates.sort_unstable_by(Candidate::compare);
    let mut grid = SpatialGrid::new(cells);
    let mut is_pending = vec![false; cells.len()];
    let mut survivors = Survivors::default();
    'candidates: for (rank, candidate) in candidates.iter().enumerate() {
        for better in grid
            .query(&candidate.cell)
            .filter(|&better| candidates[better].suppresses(candidate, iou_threshold))
        {
            if !is_pending[better] {
                continue 'candidates;
            }
            is_pending[rank] = true;
        }
        is_pending[rank] |= is_on_boundary(&candidate.cell);
        grid.insert(rank, &candidate.cell);
        if is_pending[rank] { &mut survivors.pending } else { &mut survivors.accepted }
            .push(candidate.index);
    }
    survivors
}

/// A uniform grid of linked lists. Cells have similar sizes, so it is faster than a tree.
struct SpatialGrid {
    extent: Box2D<f32, SlidePx>,
    bucket_side: f32,
    column_count: usize,
    heads: Vec<Option<u32>>,
    /// A value, and the next node of its bucket.
    nodes: Vec<(u32, Option<u32>)>,
}

impl SpatialGrid {
    fn new(cells: &[Cell]) -> Self {
        let extent =
            Box2D::from_points(cells.iter().flat_map(|cell| [cell.bounds.min, cell.bounds.max]));
        let cell_count = cells.len().max(1) as f32;
        let mean_half_perimeter =
            cells.iter().map(|cell| cell.bounds.width() + cell.bounds.height()).sum::<f32>()
                / cell_count;
        let bucket_side =
            mean_half_perimeter.max((extent.area() / (4.0 * cell_count)).sqrt()).max(1.0);
        let size = (extent.size() / bucket_side).to_usize() + Size2D::splat(1);
        Self {
            extent,
            bucket_side,
            column_count: size.width,
            heads: vec![None; size.area()],
            nodes: Vec::new(),
        }
    }

    fn iter_buckets(&self, cell: &Cell) -> impl Iterator<Item = usize> + use<> {
        let [first, last] = [cell.bounds.min, cell.bounds.max]
            .map(|corner| (corner - self.extent.min) / self.bucket_side);
        let column_count = self.column_count;
        (first.y as usize..=last.y as usize).flat_map(move |y| {
            (first.x as usize..=last.x as usize).map(move |x| y * column_count + x)
        })
    }

    fn insert(&mut self, value: usize, cell: &Cell) {
        for bucket in self.iter_buckets(cell) {
            let next = self.heads[bucket].replace(self.nodes.len() as u32);
            self.nodes.push((value as u32, next));
        }
    }

    /// The values that share a bucket with `cell`, possibly repeated.
    fn query(&self, cell: &Cell) -> impl Iterator<Item = usize> {
        let iter_nodes = |bucket: usize| {
            iter::successors(self.heads[bucket], |&node| self.nodes[node as usize].1)
        };
        self.iter_buckets(cell)
            .flat_map(iter_nodes)
            .map(|node| self.nodes[node as usize].0 as usize)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use euclid::{point2, size2};

    use super::*;

    fn create_cell(x: f32, y: f32, width: f32, score: f32, is_truncated: bool) -> Cell {
        Cell {
            bounds: Box2D::from_origin_and_size(point2(x, y), size2(width, 12.0)),
            score,
            class: 0,
            is_truncated: is_truncated.into(),
            tile_id: 0,
        }
    }

    pub fn sort_by_rank(cells: &mut [Cell]) {
        cells.sort_by(|&a, &b| {
            Candidate { cell: a, index: 0 }.compare(&Candidate { cell: b, index: 0 })
        });
    }

    /// The quadratic definition of NMS.
    pub fn suppress_by_brute_force(mut cells: Vec<Cell>, iou_threshold: f32) -> Vec<Cell> {
        sort_by_rank(&mut cells);
        let mut accepted: Vec<Candidate> = Vec::new();
        for candidate in cells.into_iter().map(|cell| Candidate { cell, index: 0 }) {
            if !accepted.iter().any(|better| better.suppresses(&candidate, iou_threshold)) {
                accepted.push(candidate);
            }
        }
        accepted.into_iter().map(|candidate| candidate.cell).collect()
    }

    /// The accepted and the pending cells.
    fn suppress(cells: &[Cell], is_on_boundary: impl Fn(&Cell) -> bool) -> [Vec<Cell>; 2] {
        let Survivors { accepted, pending } = suppress_duplicates(cells, 0.35, is_on_boundary);
        [accepted, pending].map(|indices| indices.into_iter().map(|index| cells[index]).collect())
    }

    #[test]
    fn suppression_in_two_blocks_equals_brute_force() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..200 {
            let cells: Vec<_> = (0..rng.usize(..400))
                .map(|_| {
                    create_cell(
                        rng.f32() * 200.0,
                        rng.f32() * 100.0,
                        4.0 + rng.f32() * 30.0,
                        f32::from(rng.u8(..20)) / 20.0,
                        rng.u8(..8) == 0,
                    )
                })
                .collect();
            let (left, right): (Vec<_>, Vec<_>) =
                cells.iter().partition(|cell| cell.bounds.min.x < 100.0);
            let [left, left_pending] = suppress(&left, |cell| cell.bounds.max.x > 100.0);
            let [right, right_pending] = suppress(&right, |cell| cell.bounds.min.x < 134.0);
            let [boundary, _] = suppress(&[left_pending, right_pending].concat(), |_| false);
            let mut actual = [left, right, boundary].concat();
            sort_by_rank(&mut actual);
            assert_eq!(actual, suppress_by_brute_force(cells, 0.35));
        }
    }

    #[test]
    fn best_untruncated_candidate_is_accepted_and_its_neighbour_is_not_suppressed() {
        let best = create_cell(0.0, 0.0, 12.0, 0.6, false);
        let neighbour = create_cell(9.0, 0.0, 12.0, 0.5, false);
        let duplicate = Cell { class: 1, ..create_cell(1.0, 0.0, 12.0, 0.55, false) };
        let fragment = create_cell(0.0, 0.0, 3.0, 0.9, true);
        assert_eq!(
            suppress(&[fragment, duplicate, neighbour, best], |_| false)[0],
            [best, neighbour]
        );
    }
}
