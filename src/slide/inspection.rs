//! Measures a few patches of an image: which focal plane is sharpest, and whether it has colour.

use euclid::Size2D;
use image::RgbImage;

use super::{Slide, SlideError, source::Canvas};
use crate::geometry::{LevelBox, split_into_blocks};

const PATCH_COUNT: usize = 12;
const PATCH_SIDE: i32 = 256;
/// JPEG rounding separates the channels of a grey pixel by up to this much.
const MAX_GREY_SPREAD: u8 = 2;
/// Bare glass, which is grey in any image, is less sharp than this.
const MIN_DETAIL_SHARPNESS: f64 = 1e-3;

impl Slide {
    /// The scanned area, in the base level.
    pub(super) fn get_base_bounds(&self) -> LevelBox {
        let origin = self.metadata.origin.to_i32().cast_unit();
        LevelBox::from_origin_and_size(origin, self.metadata.size.to_i32().cast_unit())
    }

    /// Areas of the base level, spread over the image, and on tissue if the source can tell.
    fn select_patches(&self) -> Vec<LevelBox> {
        let bounds = self.get_base_bounds();
        let areas = self.source.find_detailed_areas(PATCH_COUNT).unwrap_or_else(|| {
            let cell_size = (bounds.size() / 4).max(Size2D::splat(PATCH_SIDE));
            split_into_blocks(bounds, cell_size).collect()
        });
        let to_patch = |area: LevelBox| {
            let area = area.intersection(&bounds)?;
            // A patch stays within a tile of nearly its size, so that it needs no other.
            let is_large = area.width().min(area.height()) > PATCH_SIDE / 2;
            let patch =
                LevelBox::new(area.center(), area.center()).inflate(PATCH_SIDE / 2, PATCH_SIDE / 2);
            patch.intersection(if is_large { &area } else { &bounds })
        };
        areas.into_iter().filter_map(to_patch).collect()
    }

    /// A patch with a damaged tile is `None`.
    pub(super) fn read_patches(
        &self,
        areas: &[LevelBox],
    ) -> Result<Vec<Option<RgbImage>>, SlideError> {
        let read_patch = |area: &LevelBox| {
            let mut canvas = Canvas::filled(*area, self.metadata.background);
            let damaged_tiles = self.source.read_into(0, &mut canvas).map_err(SlideError::Io)?;
            Ok(damaged_tiles.is_empty().then_some(canvas.pixels))
        };
        self.source.prefetch(0, areas);
        areas.iter().map(read_patch).collect()
    }

    /// A few undamaged patches at full resolution, spread over the image.
    pub fn sample_patches(&self) -> Result<Vec<RgbImage>, SlideError> {
        Ok(self.read_patches(&self.select_patches())?.into_iter().flatten().collect())
    }

    /// The reader's warnings, and those about the pixels.
    pub fn collect_warnings(&self) -> Result<Vec<String>, SlideError> {
        let (mut warnings, mut has_detail) = (self.metadata.warnings.clone(), false);
        for area in self.select_patches() {
            let Some(patch) = self.read_patches(&[area])?.remove(0) else { continue };
            if !is_grey(&patch) {
                return Ok(warnings);
            }
            has_detail |= measure_sharpness(&patch) > MIN_DETAIL_SHARPNESS;
        }
        if has_detail {
            warnings.push(
                "the image is greyscale, and the models need colour, so counts and masks are unreliable"
                    .to_owned(),
            );
        }
        Ok(warnings)
    }
}

pub(super) fn is_grey(image: &RgbImage) -> bool {
    let mut pixels = image.as_chunks::<3>().0.iter();
    pixels.all(|[red, green, blue]| {
        red.abs_diff(*green).max(blue.abs_diff(*green)) <= MAX_GREY_SPREAD
    })
}

/// Compares the same patches in every plane. Of equally sharp planes, the first is returned.
pub(super) fn find_sharpest_plane(
    plane_count: usize,
    open_plane: impl Fn(usize) -> Result<Slide, SlideError>,
) -> Result<usize, SlideError> {
    let areas = open_plane(plane_count / 2)?.select_patches();
    let (mut best_plane, mut best_sharpness) = (0, 0.0);
    for plane in 0..plane_count {
        let patches = open_plane(plane)?.read_patches(&areas)?;
        let sharpness = patches.iter().flatten().map(measure_sharpness).sum::<f64>()
            / patches.iter().flatten().count().max(1) as f64;
        if sharpness > best_sharpness {
            (best_plane, best_sharpness) = (plane, sharpness);
        }
    }
    Ok(best_plane)
}

/// Brenner's focus measure on the green channel, relative to the image's energy.
fn measure_sharpness(image: &RgbImage) -> f64 {
    let green: Vec<_> = image.pixels().map(|pixel| i64::from(pixel[1])).collect();
    let rows = green.chunks_exact(image.width() as usize);
    let gradients =
        rows.flat_map(|row| row.windows(3)).map(|window| (window[2] - window[0]).pow(2));
    gradients.sum::<i64>() as f64
        / green.iter().map(|value| value * value).sum::<i64>().max(1) as f64
}
