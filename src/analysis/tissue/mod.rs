//! Separates tissue from glass: on the overview at 8 µm/px, and along the boundary at 2 µm/px.

mod coarse;
mod coverslip;
mod glass;
mod plane;
mod refinement;
#[cfg(test)]
mod tests;

use image::{Rgb, RgbImage};

use self::glass::{compute_saturation, is_black};
pub use self::{
    coarse::CoarseTissue,
    glass::{Glass, find_black_fill},
    refinement::refine_boundary,
};
use crate::geometry::{Grid, Mask};

/// Foucart et al. (2020): glass has a lower saturation, in the overview downsampled by 8.
const FIXED_MIN_SATURATION: f32 = 0.04;
const FIXED_DOWNSAMPLE: u32 = 8;

/// A brightfield scan is mostly bright, or at least shows some bright glass.
pub fn is_fluorescence(overview: &RgbImage, background: Rgb<u8>) -> bool {
    let (mut scanned_count, mut dark_count, mut bright_count) = (0u64, 0u64, 0u64);
    let mut non_black_count = 0u64;
    let is_scanned = |pixel: &&Rgb<u8>| **pixel != background || background == Rgb([0; 3]);
    for Rgb(pixel) in overview.pixels().step_by(3).filter(is_scanned) {
        let min = pixel[0].min(pixel[1]).min(pixel[2]);
        scanned_count += 1;
        // Even the densest stain transmits some light in every channel.
        let is_unlit = min < 15 && pixel.iter().map(|value| u32::from(*value)).sum::<u32>() < 210;
        dark_count += u64::from(is_unlit || pixel.iter().all(|value| *value < 40));
        bright_count += u64::from(min > 130);
        non_black_count += u64::from(!is_black(*pixel));
    }
    let unscanned_count = (overview.pixels().len() as u64).div_ceil(3) - scanned_count;
    // A few dark pixels in a pure white image are marks on glass, not a dark-field scan.
    dark_count * 10 > scanned_count * 6
        && bright_count * 50 < scanned_count
        // A small brightfield scan within black fill.
        && bright_count * 10 <= non_black_count
        && scanned_count * 20 > unscanned_count
}

pub fn apply_fixed_rule(overview: &RgbImage, grid: Grid) -> Mask {
    let [width, height] =
        [overview.width(), overview.height()].map(|side| side.div_ceil(FIXED_DOWNSAMPLE));
    let block_grid = Grid {
        size: euclid::size2(width, height).to_i32(),
        step: grid.step * f64::from(FIXED_DOWNSAMPLE),
    };
    let mask = Mask::from_fn(block_grid, |x, y| {
        let get_span = |index: i32, length: u32| {
            index as u32 * FIXED_DOWNSAMPLE..((index as u32 + 1) * FIXED_DOWNSAMPLE).min(length)
        };
        let block = get_span(y, overview.height())
            .flat_map(|y| get_span(x, overview.width()).map(move |x| overview.get_pixel(x, y)));
        // Saturation is a ratio, so the sum gives the same value as the mean.
        compute_saturation(block.fold([0.0; 3], |sum, pixel| {
            [0, 1, 2].map(|channel| sum[channel] + f32::from(pixel[channel]))
        })) >= FIXED_MIN_SATURATION
    });
    mask.resample_to(grid)
}
