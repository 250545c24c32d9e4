//! Classifies the overview's pixels as glass, tissue, or undecided at this scale.
//!
//! Lengths and areas are in pixels of 8 µm, and densities are those of [`super::glass::Stain`].

use image::RgbImage;

use super::{
    coverslip::find_edges,
    glass::Glass,
    plane::{Plane, compute_quantile},
};
use crate::geometry::{Grid, Mask, encode_runs};

/// The density, and its range within 3 x 3 pixels, from which a pixel counts in the statistics.
const MIN_SAMPLE_DENSITY: u8 = 10;
/// 0.03 mm²: a gland's lumen, or a few fat cells.
const MAX_HOLE_PIXELS: u64 = 470;
/// 0.13 mm²: fat cells whose membranes are torn.
const MAX_FAT_HOLE_PIXELS: u64 = 2000;
const MIN_FAT_PIXELS: u64 = 1000;
/// Gaps between villi and between fragments are narrower than a lobule of fat.
const MIN_FAT_RADIUS: i32 = 5;
/// A smaller component is a free cell or dust, and encloses nothing.
const MIN_ENCLOSURE_PIXELS: u64 = 40;

pub struct CoarseTissue {
    pub glass: Glass,
    pub density: Plane,
    pub saturated: Mask,
    /// The density from which a pixel is stained.
    pub threshold: u8,
    /// The best estimate at this scale, before holes are filled and dust is removed.
    pub estimate: Mask,
    /// Tissue at any scale.
    pub interior: Mask,
    /// Stained but without texture, and continuous with the glass.
    pub film: Mask,
    /// There is no tissue outside this mask and `film`.
    pub candidates: Mask,
    /// The part of `estimate` that is stained, which fat is not.
    pub solid: Mask,
    /// Of the coverslip and the slide.
    pub edges: Mask,
    pub max_hole_pixels: u64,
}

impl CoarseTissue {
    /// `texture_scale` is below 1 if the overview was upsampled, which lowers its texture.
    pub fn classify(overview: &RgbImage, grid: Grid, glass: Glass, texture_scale: f32) -> Self {
        let (density, saturated) = measure_stain(overview, grid, &glass);
        let local_min = density.erode();
        let range = density.dilate().combine(&local_min, |max, min| max - min);
        let [median, upper_quartile] = [0.5, 0.75].map(|quantile| {
            let pairs = density.values.iter().zip(&range.values);
            let textured =
                pairs.filter(|(density, range)| **density.min(range) >= MIN_SAMPLE_DENSITY);
            compute_quantile(textured.map(|(density, _)| *density), quantile)
        });
        let threshold = (median / 4).clamp(8, 20);
        // In a small image, a larger hole could be all of the glass.
        let max_hole_pixels = MAX_HOLE_PIXELS.min(grid.size.area() as u64 / 20);

        let dense = density.select(|density| density >= threshold);
        let background = find_background(
            &density,
            &range,
            &dense,
            upper_quartile,
            texture_scale,
            max_hole_pixels,
        );
        let stained = dense.difference(&background);
        // The top-hat transform. Its threshold rises with the background, since film is noisy.
        let membranes = density
            .select_with(&local_min.dilate(), |density, base| density - base >= 3 + base / 2);
        let fat = find_fat(&stained, &membranes, max_hole_pixels);
        let estimate = stained.union(&fat);
        let candidates = estimate.union(&membranes.intersection(&stained.dilate(2)));
        let edges = find_edges(&density, &saturated, &candidates);
        let interior = (density.select(|density| density >= 2 * threshold))
            .intersection(&stained)
            .remove_small_components(MIN_ENCLOSURE_PIXELS)
            .union(&fat)
            .fill_small_holes(max_hole_pixels)
            .erode(1)
            .union(&fat);
        let candidates = candidates.difference(&edges).dilate(1);
        Self {
            estimate: estimate.difference(&edges),
            interior: interior.difference(&edges),
            film: dense.difference(&candidates).difference(&edges.dilate(2)),
            solid: stained.difference(&edges),
            edges,
            candidates,
            glass,
            density,
            saturated,
            threshold,
            max_hole_pixels,
        }
    }

    /// The optical density of the darkest stain within `area`: the 95th percentile.
    pub fn measure_optical_density(&self, area: &Mask) -> f64 {
        let densities = (area.iter_runs())
            .flat_map(|(y, (start, end))| &self.density.get_row(y)[start as usize..end as usize]);
        let density = compute_quantile(densities.copied(), 0.95);
        (255.0 / f64::from(255 - density.min(254))).log10()
    }
}

fn measure_stain(overview: &RgbImage, grid: Grid, glass: &Glass) -> (Plane, Mask) {
    let (pixels, width) = (overview.as_chunks::<3>().0, grid.size.width as usize);
    let mut values = Vec::with_capacity(pixels.len());
    let saturated = Mask::from_runs(grid, |y| {
        encode_runs(pixels[y as usize * width..][..width].iter().map(|pixel| {
            let stain = glass.measure_stain(*pixel);
            values.push(stain.density);
            stain.is_saturated
        }))
    });
    (Plane { grid, values }, saturated)
}

/// Glass, with the film and shading on it: what is connected to clear glass through pixels that
/// are pale and smooth relative to `tissue_density`.
fn find_background(
    density: &Plane,
    range: &Plane,
    dense: &Mask,
    tissue_density: u8,
    texture_scale: f32,
    min_pixels: u64,
) -> Mask {
    let tissue_density = f32::from(tissue_density);
    let max_density = (tissue_density * 0.4).clamp(30.0, 80.0) as u8;
    let max_range = (tissue_density * 0.1 * texture_scale).clamp(5.0, 20.0) as u8;
    let select_smooth = |range: &Plane, max_range: u8| {
        density.select_with(range, |density, range| density <= max_density && range <= max_range)
    };
    let clear_glass = dense.inverse().open(2);
    let core =
        select_smooth(&range.blur().blur(), max_range).open(2).filter_components(|component| {
            component.pixel_count >= min_pixels && component.measure_overlap(&clear_glass) > 0.0
        });
    // Blurring the range moved the boundary away from the tissue.
    core.dilate(2).intersection(&select_smooth(range, max_range + max_range / 2))
}

/// Wide areas in which thin membranes enclose empty cells.
fn find_fat(stained: &Mask, membranes: &Mask, max_hole_pixels: u64) -> Mask {
    let enclosed = (stained.union(membranes))
        .remove_small_components(MIN_ENCLOSURE_PIXELS)
        .close(2)
        .fill_small_holes(max_hole_pixels);
    let solid = stained.open(1).remove_small_components(100);
    let fat =
        enclosed.difference(&solid).open(MIN_FAT_RADIUS).remove_small_components(MIN_FAT_PIXELS);
    let max_pixels = MAX_FAT_HOLE_PIXELS.min(stained.grid.size.area() as u64 / 10);
    let holes = enclosed.fill_small_holes(max_pixels).difference(&enclosed);
    let rims = holes.dilate(2).difference(&holes);
    let fat_rims = rims.filter_components(|rim| rim.measure_overlap(&fat) > 0.4).dilate(1);
    let fat_holes = holes.filter_components(|hole| hole.measure_overlap(&fat_rims) > 0.0);
    fat.union(&fat_holes.dilate(2)).erode(1)
}
