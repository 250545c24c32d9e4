//! Verifies the segmenter's candidates on rotated tiles.
//!
//! A real fold is one in any orientation. Dark epithelium passes for one only in some.

use euclid::Size2D;
use image::imageops;

use crate::{
    analysis::{AnalysisError, Context},
    geometry::{Component, GridBox, Mask},
    model::Network,
    slide::{Canvas, RegionReader},
    util::parallel,
};

const VERIFIED_CLASSES: [&str; 3] = ["fold", "dirt", "bubble"];
/// In these classes and in tears, a smaller component is noise at the threshold.
const MIN_PIXELS: u64 = 8;
/// A candidate under this fraction of the tissue cannot move a count, and is not worth three tiles.
const MIN_TISSUE_FRACTION: f64 = 0.001;
/// The mean probability over a candidate that every rotation must reach.
const MIN_PROBABILITY: f32 = 0.3;

/// `mask` of the segmenter's class `class_index`, without the candidates that fail.
///
/// `tissue_area` is in slide pixels. A candidate too large to have context in a tile is kept.
pub fn verify_candidates(
    context: Context<'_>,
    reader: &RegionReader<'_>,
    segmenter: &Network,
    class_index: usize,
    mask: Mask,
    tissue_area: f64,
) -> Result<Mask, AnalysisError> {
    let card = segmenter.card();
    match card.classes[class_index].name.as_str() {
        "tear" => return Ok(mask.remove_small_components(MIN_PIXELS)),
        name if !VERIFIED_CLASSES.contains(&name) => return Ok(mask),
        _ => {}
    }
    let min_pixels = MIN_TISSUE_FRACTION * tissue_area / (mask.grid.step.x * mask.grid.step.y);
    let (candidates, accepted): (Vec<_>, Vec<_>) = (mask.find_components().into_iter())
        .filter(|component| component.pixel_count >= MIN_PIXELS)
        .partition(|component| {
            let length = component.bounds.width().max(component.bounds.height());
            component.pixel_count as f64 >= min_pixels && length <= card.tile as i32 * 3 / 4
        });
    let mut runs: Vec<_> = accepted.into_iter().flat_map(|component| component.runs).collect();
    let verify = |candidate: &Component| {
        (context.send_heartbeat)();
        is_confirmed(reader, segmenter, class_index, candidate)
    };
    parallel::for_each(&candidates, context.thread_count, verify, |candidate, is_confirmed| {
        runs.extend(candidate.runs.iter().filter(|_| is_confirmed));
        Ok(())
    })?;
    Ok(Mask::from_row_runs(mask.grid, runs))
}

fn is_confirmed(
    reader: &RegionReader<'_>,
    segmenter: &Network,
    class_index: usize,
    candidate: &Component,
) -> Result<bool, AnalysisError> {
    let side = segmenter.card().tile as i32;
    let origin = candidate.bounds.center() - Size2D::splat(side / 2);
    let (mut tile, _) = reader.read(GridBox::from_origin_and_size(origin, Size2D::splat(side)))?;
    let mut pixels: Vec<_> =
        candidate.iter_pixels().map(|(x, y)| (x - origin.x, y - origin.y)).collect();
    for _ in 0..3 {
        tile = Canvas { area: tile.area, pixels: imageops::rotate90(&tile.pixels) };
        pixels.iter_mut().for_each(|pixel| *pixel = (side - 1 - pixel.1, pixel.0));
        let mut sum = 0.0;
        segmenter.run_tiles(&tile, &[origin], |_, output| {
            let plane = &output.probabilities()[class_index * (side * side) as usize..];
            sum = pixels.iter().map(|(x, y)| plane[(y * side + x) as usize]).sum();
        })?;
        if sum < MIN_PROBABILITY * pixels.len() as f32 {
            return Ok(false);
        }
    }
    Ok(true)
}
