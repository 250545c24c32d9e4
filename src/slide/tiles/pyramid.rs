//! Finds the scale of each pyramid level, and rejects levels that do not show the base image.
//!
//! A level's size does not give its scale, because some writers pad each level to whole tiles.

use euclid::{Box2D, Size2D, Vector2D};
use image::RgbImage;

use super::{TileFile, TileGrid};
use crate::{
    geometry::{LevelBox, LevelPx, SlidePx, split_into_blocks},
    slide::{damage::TileError, source::Level},
};

const PROBE_COUNT: usize = 4;
/// Levels are compared by the mean colours of cells of this many pixels of the coarser level.
const CELL_SIDE: f64 = 6.0;
/// The error between unrelated images is about 1.4 times their contrast.
const MAX_RELATIVE_ERROR: f64 = 0.7;
/// Added to the contrast, so that the noise of bare glass does not count as a difference.
const NOISE_LEVEL: f64 = 6.0;
/// A less likely scale is preferred only if its error is under this fraction.
const PREFERENCE_FACTOR: f64 = 0.6;

type Step = Vector2D<f64, SlidePx>;

pub(in crate::slide) struct CandidateLevel {
    pub grid: TileGrid,
    /// From the pixel spacing that the file states for this level.
    pub stated_step: Option<Step>,
}

/// Returns the base and each accepted level with its step, from fine to coarse.
pub(super) fn build_pyramid(
    files: &[TileFile],
    base: TileGrid,
    mut candidates: Vec<CandidateLevel>,
) -> Result<Vec<(TileGrid, Step)>, TileError> {
    candidates.sort_by(|a, b| {
        let get_order = |level: &CandidateLevel| {
            (-(level.grid.size.to_f64().area()), level.stated_step.map_or(0.0, |step| step.x))
        };
        get_order(a).partial_cmp(&get_order(b)).unwrap_or(std::cmp::Ordering::Equal)
    });
    let mut pyramid = vec![(base, Step::one())];
    for mut candidate in candidates {
        let (base, (finer, finer_step)) = (&pyramid[0].0, &pyramid[pyramid.len() - 1]);
        let steps = list_possible_steps(&candidate, base, *finer_step);
        if steps.is_empty() {
            continue;
        }
        // Averaging lowers the maximum, so the bit depth is the base's.
        candidate.grid.calibrate(files)?;
        candidate.grid.format.significant_bits = base.format.significant_bits;
        let mut probes = Vec::new();
        let indices = finer.select_probes(PROBE_COUNT);
        finer.prefetch(files, indices.iter().copied());
        for index in indices {
            let tile = finer.probe(2, |reduction| finer.decode_tile(files, index, reduction))?;
            probes.extend(tile.map(|tile| (finer.get_tile_bounds(index), tile)));
        }
        let mut best: Option<(Step, f64)> = None;
        for step in steps {
            let error =
                measure_error(files, &probes, &candidate.grid, step.component_div(*finer_step))?;
            if best.is_none_or(|(_, best_error)| error < best_error * PREFERENCE_FACTOR) {
                best = Some((step, error));
            }
        }
        if let Some((step, ..=MAX_RELATIVE_ERROR)) = best {
            pyramid.push((candidate.grid, step));
        }
    }
    Ok(pyramid)
}

/// The most likely comes first.
fn list_possible_steps(level: &CandidateLevel, base: &TileGrid, finer_step: Step) -> Vec<Step> {
    let (size, base_size) = (level.grid.size.to_f64(), base.size.to_f64());
    let (tile_size, base_tile_size) = (level.grid.tile_size.to_f64(), base.tile_size.to_f64());
    // Whether the level spans the base, given that each has at most this much padding.
    let fits = |step: &Step, padding: Size2D<f64, LevelPx>, base_padding: Size2D<f64, LevelPx>| {
        let excess = Size2D::new(size.width * step.x, size.height * step.y) - base_size;
        (-base_padding.width - step.x..=padding.width * step.x).contains(&excess.width)
            && (-base_padding.height - step.y..=padding.height * step.y).contains(&excess.height)
    };
    let is_unpadded = |step: &Step| fits(step, Size2D::splat(2.0), Size2D::splat(step.x));
    let is_padded = |step: &Step| fits(step, tile_size, base_tile_size);

    let ratio = Level::new(level.grid.size, base.size.cast_unit()).step;
    let has_base_aspect = is_unpadded(&Step::splat(ratio.x)) || is_unpadded(&Step::splat(ratio.y));
    let round_step = |step: Step| {
        if (step - step.round()).length() < 2e-3 * step.x { step.round() } else { step }
    };
    let stated =
        level.stated_step.map(round_step).filter(|step| is_padded(step) && !is_unpadded(step));
    let is_whole = ratio == ratio.round();
    let nominal = [2.0, 4.0, 3.0, 8.0, 16.0].map(|factor| finer_step * factor);
    let is_tile_multiple =
        size.width % tile_size.width == 0.0 && size.height % tile_size.height == 0.0;

    let mut steps = Vec::from_iter(stated);
    steps.extend((has_base_aspect && (is_whole || !is_tile_multiple)).then_some(ratio));
    steps.extend(
        nominal.into_iter().filter(|step| is_padded(step) && (is_tile_multiple || !is_whole)),
    );
    steps.extend(has_base_aspect.then_some(ratio));
    let mut unique = Vec::new();
    for step in steps {
        if step.x > finer_step.x * 1.01 && !unique.contains(&step) {
            unique.push(step);
        }
    }
    unique
}

/// The difference between `probes` and the same areas of `coarser`, relative to their contrast.
/// It is 0 if nothing can be compared, since damage is handled when a tile is read.
fn measure_error(
    files: &[TileFile],
    probes: &[(LevelBox, (RgbImage, u32))],
    coarser: &TileGrid,
    factor: Step,
) -> Result<f64, TileError> {
    let (mut error, mut contrast) = (0.0, 0.0);
    let locate = |bounds: &LevelBox| {
        let area = bounds.to_f64().scale(1.0 / factor.x, 1.0 / factor.y).round_in();
        let (centre, tile_size) = (area.center().to_i32(), coarser.tile_size.to_i32());
        let index = coarser.find_tile(centre.x / tile_size.width, centre.y / tile_size.height);
        Some((area, index.filter(|index| coarser.is_stored(*index))?))
    };
    coarser.prefetch(files, probes.iter().filter_map(|(bounds, _)| Some(locate(bounds)?.1)));
    for (bounds, (pixels, reduction)) in probes {
        let Some((area, index)) = locate(bounds) else { continue };
        let Some((tile, _)) = coarser.probe(1, |_| coarser.decode_tile(files, index, 1))? else {
            continue;
        };
        let tile_bounds = coarser.get_tile_bounds(index);
        let Some(area) = area.to_i32().intersection(&tile_bounds) else { continue };

        let cells = split_into_blocks(area, Size2D::splat(CELL_SIDE as i32));
        let get_means = |cell: LevelBox| {
            let in_probe =
                cell.to_f64().scale(factor.x, factor.y).translate(-bounds.min.to_f64().to_vector());
            let in_tile = cell.translate(-tile_bounds.min.to_vector()).to_f64();
            Some((
                compute_mean(pixels, in_probe / f64::from(*reduction))?,
                compute_mean(&tile, in_tile)?,
            ))
        };
        let means: Vec<_> =
            cells.filter(|cell| area.contains_box(cell)).filter_map(get_means).collect();
        for channel in 0..3 {
            let average =
                means.iter().map(|(fine, _)| fine[channel]).sum::<f64>() / means.len() as f64;
            for (fine, coarse) in &means {
                error += (fine[channel] - coarse[channel]).abs();
                contrast += (fine[channel] - average).abs() + NOISE_LEVEL;
            }
        }
    }
    Ok(error / f64::max(contrast, 1.0))
}

fn compute_mean(image: &RgbImage, area: Box2D<f64, LevelPx>) -> Option<[f64; 3]> {
    let bounds = LevelBox::from_size(Size2D::new(image.width(), image.height()).to_i32());
    let area = area.round().to_i32().intersection(&bounds)?.to_u32();
    let mut sums = [0u64; 3];
    for y in area.y_range() {
        for x in area.x_range() {
            sums.iter_mut()
                .zip(image.get_pixel(x, y).0)
                .for_each(|(sum, value)| *sum += u64::from(value));
        }
    }
    Some(sums.map(|sum| sum as f64 / f64::from(area.area())))
}
