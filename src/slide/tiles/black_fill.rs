//! Replaces the black with which some writers fill unscanned areas.

use euclid::{Size2D, point2};
use image::{Rgb, RgbImage};

use crate::{
    geometry::LevelBox,
    slide::{Slide, SlideError, inspection::is_grey},
};

/// JPEG compression leaves black no brighter than this, away from an edge.
const MAX_BLACK: u8 = 8;
/// JPEG ringing beside an edge is no brighter than this.
const MAX_RINGING: u8 = 40;
const MAX_RINGING_DISTANCE: usize = 7;
const MIN_RUN_LENGTH: usize = 16;
/// The scanned pixels of a fluorescence image, whose background is black too, are darker on average.
const MIN_BRIGHTFIELD_MEAN: u64 = 120;

fn is_darker(pixel: &Rgb<u8>, limit: u8) -> bool {
    pixel.0.iter().all(|value| *value <= limit)
}

/// Whether a brightfield image is black at a corner or at the middle of an edge.
pub(in crate::slide) fn has_black_fill(slide: &Slide) -> Result<bool, SlideError> {
    let bounds = slide.get_base_bounds();
    let side = 4.min(bounds.width()).min(bounds.height());
    let (last, middle) =
        (bounds.max - Size2D::splat(side), bounds.center() - Size2D::splat(side / 2));
    let rows = [bounds.min.y, middle.y, last.y].into_iter();
    let corners = rows.flat_map(|y| [bounds.min.x, middle.x, last.x].map(|x| point2(x, y)));
    let areas: Vec<_> = corners
        .filter(|corner| *corner != middle)
        .map(|corner| LevelBox::from_origin_and_size(corner, Size2D::splat(side)))
        .collect();
    let is_black = |patch: &RgbImage| patch.pixels().all(|pixel| is_darker(pixel, MAX_BLACK / 2));
    if !slide.read_patches(&areas)?.iter().flatten().any(is_black) {
        return Ok(false);
    }
    let patches = slide.sample_patches()?;
    let pixels = patches.iter().flat_map(|patch| patch.pixels());
    let values = pixels.filter(|pixel| !is_darker(pixel, MAX_BLACK)).flat_map(|pixel| pixel.0);
    let (sum, count) =
        values.fold((0, 0), |(sum, count), value| (sum + u64::from(value), count + 1));
    Ok(sum > MIN_BRIGHTFIELD_MEAN * count && !patches.iter().all(is_grey))
}

/// Flood-fills from each run of black on the border of `image`. The pixels around the filled area
/// are replaced too, because resampling and compression mix them with black.
pub(in crate::slide) fn remove_black_fill(image: &mut RgbImage, background: Rgb<u8>) {
    let (width, height) = image.dimensions();
    let borders: [Vec<_>; 4] = [
        (0..width).map(|x| (x, 0)).collect(),
        (0..width).map(|x| (x, height - 1)).collect(),
        (0..height).map(|y| (0, y)).collect(),
        (0..height).map(|y| (width - 1, y)).collect(),
    ];
    let runs = borders.iter().flat_map(|border| border.windows(MIN_RUN_LENGTH.min(border.len())));
    let is_black =
        |run: &&[(u32, u32)]| run.iter().all(|&(x, y)| is_darker(image.get_pixel(x, y), MAX_BLACK));
    let mut pending: Vec<_> = runs.filter(is_black).map(|run| run[0]).collect();
    if is_darker(&background, MAX_RINGING) {
        return;
    }
    // Past the black itself, the fill advances only across one JPEG block, to spare dark nuclei.
    for distance in 0..=MAX_RINGING_DISTANCE {
        let mut next = Vec::new();
        while let Some((x, y)) = pending.pop() {
            for (x, y) in [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)] {
                let Some(pixel) = image.get_pixel_mut_checked(x, y) else { continue };
                if distance == 0 && is_darker(pixel, MAX_BLACK) {
                    pending.push((x, y));
                } else if is_darker(pixel, MAX_RINGING) {
                    next.push((x, y));
                }
                *pixel = background;
            }
        }
        pending = next;
    }
}
