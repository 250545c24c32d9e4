//! The tile score of Foucart et al., with overlap thresholds instead of visual assessment.

use euclid::Size2D;
use serde::Serialize;

use crate::geometry::{Mask, split_into_blocks};

/// The study's tiles are 400 to 800 px.
const TILE_SIZE: i32 = 512;
/// With fewer labelled pixels, a tile has no artefact to miss.
const MIN_LABELLED_PIXELS: f64 = 80.0;
/// Below these recalls of the labelled pixels, a tile is a false negative, and bad.
const MIN_RECALL: (f64, f64) = (0.5, 0.1);
/// Above these fractions of falsely flagged tissue, it is a false positive, and bad.
const MAX_FALSE_FRACTION: (f64, f64) = (0.02, 0.2);
/// A tile with less tissue is not scored.
const MIN_TISSUE_FRACTION: f64 = 0.1;

#[derive(Clone, Copy, Default, Serialize)]
pub struct TileScore {
    good: usize,
    false_positive: usize,
    false_negative: usize,
    bad: usize,
    /// The sum of the four outcomes' penalties: 0, 1, 2 and 3.
    penalty: usize,
}

impl TileScore {
    /// `background` is the tissue away from any label. All masks are on one grid.
    pub fn add(&mut self, labelled: &Mask, flagged: &Mask, background: &Mask, tissue: &Mask) {
        let (true_positive, false_positive) =
            (labelled.intersection(flagged), background.intersection(flagged));
        let bounds = tissue.grid.bounds();
        for tile in split_into_blocks(bounds, Size2D::splat(TILE_SIZE)) {
            let tile = tile.intersection_unchecked(&bounds);
            let [labelled, true_positive, false_positive, tissue] =
                [labelled, &true_positive, &false_positive, tissue].map(|mask| {
                    let runs = tile.y_range().flat_map(|y| mask.runs_within(y, tile.x_range()));
                    f64::from(runs.map(|(start, end)| end - start).sum::<i32>())
                });
            if tissue < MIN_TISSUE_FRACTION * f64::from(tile.area()) {
                continue;
            }
            let recall =
                if labelled < MIN_LABELLED_PIXELS { 1.0 } else { true_positive / labelled };
            let (count, penalty) = match false_positive / tissue {
                fraction if recall < MIN_RECALL.1 || fraction > MAX_FALSE_FRACTION.1 => {
                    (&mut self.bad, 3)
                }
                _ if recall < MIN_RECALL.0 => (&mut self.false_negative, 2),
                fraction if fraction > MAX_FALSE_FRACTION.0 => (&mut self.false_positive, 1),
                _ => (&mut self.good, 0),
            };
            *count += 1;
            self.penalty += penalty;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Grid;

    #[test]
    fn each_outcome_has_its_penalty() {
        let grid = Grid::with_size(euclid::size2(5 * 512, 1), 5 * 512, 1);
        let create_mask = |lengths: [i32; 5]| {
            Mask::from_runs(grid, |_| {
                (0..).zip(lengths).map(|(tile, length)| (tile * 512, tile * 512 + length))
            })
        };
        let (labelled, tissue) =
            (create_mask([100, 0, 100, 100, 0]), create_mask([512, 512, 512, 512, 9]));
        let mut score = TileScore::default();
        score.add(
            &labelled,
            &create_mask([60, 20, 30, 5, 9]),
            &tissue.difference(&labelled),
            &tissue,
        );
        let TileScore { good, false_positive, false_negative, bad, penalty } = score;
        assert_eq!([good, false_positive, false_negative, bad, penalty], [1, 1, 1, 1, 6]);
    }
}
