//! Detects out-of-focus tissue.
//!
//! Blur attenuates fine detail far more than coarse detail, whereas smooth tissue has little of
//! either. So a patch is blurred if it has contrast, but too little detail at 1 µm relative to its
//! detail at 4 µm.

use euclid::Size2D;

use super::{BlockAnalyzer, BlockPixels, BlockQuality};
use crate::{
    analysis::{BlockResult, SlideMasks},
    geometry::{GridBox, GridPx, Mask, Mpp, PixelSize},
    model::{Card, Class},
    slide::Canvas,
};

pub(super) const CLASS_NAME: &str = "blur";
/// Coarser pixels cannot show the fine detail.
const MAX_MPP: Mpp = Mpp(0.75);
/// A patch's side, in samples of about 1 µm.
const SAMPLES: usize = 32;
const COARSE_SPACING: usize = 4;
/// Sharp tissue has over 0.05, and tissue blurred by σ = 2 µm about 0.01.
const MIN_DETAIL_RATIO: f32 = 0.022;
/// The fine detail that noise and JPEG leave in any patch, in squared grey levels.
const NOISE_DETAIL: f32 = 2.5;
/// In squared grey levels.
const MIN_VARIANCE: f32 = 12.0;
/// About five patches, in the overview's pixels.
const MIN_COMPONENT_PIXELS: u64 = 100;

pub fn create_blur_class() -> Class {
    Class { name: CLASS_NAME.to_owned(), color: [0, 120, 90] }
}

/// A segmenter's own class of the same name replaces this analyzer.
pub(super) fn is_applicable(pixel_size: PixelSize, detector: &Card, segmenter: &Card) -> bool {
    [detector.mpp, pixel_size.x, pixel_size.y].iter().all(|mpp| *mpp <= MAX_MPP)
        && segmenter.classes.iter().all(|class| class.name != CLASS_NAME)
}

pub(super) struct BlurAnalyzer;

impl BlockAnalyzer for BlurAnalyzer {
    fn analyze(&self, pixels: &BlockPixels<'_>, result: &mut BlockResult) {
        let patches = pixels.pieces.iter().flat_map(|piece| {
            find_blurred_patches(
                pixels.canvas,
                pixels.mpp,
                piece.core,
                piece.input.intersection_unchecked(&pixels.grid.bounds()),
            )
        });
        let areas = patches.map(|patch| pixels.grid.to_slide(patch.to_f64()).round());
        result.quality.flagged_areas.insert(CLASS_NAME.to_owned(), areas.collect());
    }

    fn get_artefact_class(&self) -> Option<Class> {
        Some(create_blur_class())
    }

    /// Restricted to tissue that is in no other artefact.
    fn build_artefact_mask(&self, quality: &BlockQuality, masks: &SlideMasks) -> Option<Mask> {
        let patches = quality.flagged_areas.get(CLASS_NAME).into_iter().flatten().copied();
        let blur = Mask::from_boxes(masks.get_overview_grid(), patches)
            .remove_small_components(MIN_COMPONENT_PIXELS);
        // A patch on a component's boundary holds some sharp tissue, and so is not flagged.
        let blur = blur
            .close(2)
            .fill_small_holes(MIN_COMPONENT_PIXELS)
            .dilate(1)
            .intersection(&masks.tissue);
        let blur = blur.resample_to(masks.artefacts.first().map_or(blur.grid, |other| other.grid));
        Some(masks.artefacts.iter().fold(blur, |blur, other| blur.difference(other)))
    }
}

/// The blurred patches whose centres lie in `core`, assessed on their pixels within `decoded`.
fn find_blurred_patches(
    canvas: &Canvas<GridPx>,
    mpp: Mpp,
    core: GridBox,
    decoded: GridBox,
) -> impl Iterator<Item = GridBox> {
    let pitch = (1.0 / mpp.0).round().max(1.0) as i32;
    let side = pitch * SAMPLES as i32;
    let get_starts = move |from: i32, to: i32| {
        (from / side * side..to)
            .step_by(side as usize)
            .filter(move |start| (from..to).contains(&(start + side / 2)))
    };
    get_starts(core.min.y, core.max.y)
        .flat_map(move |y| get_starts(core.min.x, core.max.x).map(move |x| (x, y)))
        .map(move |corner| GridBox::from_origin_and_size(corner.into(), Size2D::splat(side)))
        .filter(move |patch| {
            let visible = patch.intersection(&decoded).unwrap_or_default();
            GreyPatch::downsample(canvas, visible, pitch as usize)
                .is_some_and(|grey| grey.is_blurred())
        })
}

pub struct GreyPatch {
    values: Vec<f32>,
    width: usize,
}

impl GreyPatch {
    /// Means of `pitch` by `pitch` pixels. None if `area` is too small to assess.
    pub fn downsample(canvas: &Canvas<GridPx>, area: GridBox, pitch: usize) -> Option<Self> {
        let area = area.translate(-canvas.area.min.to_vector()).to_usize();
        let (width, height) = (area.width() / pitch, area.height() / pitch);
        if width.min(height) < SAMPLES / 2 {
            return None;
        }
        let lines = canvas.pixels.as_raw().chunks_exact(canvas.pixels.width() as usize * 3);
        let mut lines = lines.skip(area.min.y).map(|line| &line[area.min.x * 3..]);
        let (mut values, mut sums) =
            (Vec::with_capacity(width * height), vec![0; width * pitch * 3]);
        let scale = 1.0 / (3 * pitch * pitch) as f32;
        for _ in 0..height {
            sums.fill(0);
            for line in lines.by_ref().take(pitch) {
                sums.iter_mut().zip(line).for_each(|(sum, byte)| *sum += u16::from(*byte));
            }
            values.extend(sums.chunks_exact(pitch * 3).map(|sample| {
                let (pixels, _) = sample.as_chunks();
                let greys = pixels.iter().map(|&[r, g, b]| u32::from(r + g + b));
                greys.sum::<u32>() as f32 * scale
            }));
        }
        Some(Self { values, width })
    }

    fn is_blurred(&self) -> bool {
        self.lacks_detail(MIN_DETAIL_RATIO) && self.has_contrast()
    }

    pub fn lacks_detail(&self, min_ratio: f32) -> bool {
        self.measure_detail(1) < NOISE_DETAIL + min_ratio * self.measure_detail(COARSE_SPACING)
    }

    pub fn has_contrast(&self) -> bool {
        self.compute_variance() > MIN_VARIANCE
    }

    /// The mean square of the second differences along rows and columns.
    fn measure_detail(&self, spacing: usize) -> f32 {
        let measure_second_differences = |values: &[f32], step: usize| {
            let triples = values.iter().zip(&values[step..]).zip(&values[2 * step..]);
            compute_mean(triples.map(|((a, b), c)| (a - 2.0 * b + c).powi(2)))
        };
        let horizontal = compute_mean(
            self.values
                .chunks_exact(self.width)
                .map(|row| measure_second_differences(row, spacing)),
        );
        (horizontal + measure_second_differences(&self.values, spacing * self.width)) / 2.0
    }

    fn compute_variance(&self) -> f32 {
        let mean = compute_mean(self.values.iter().copied());
        compute_mean(self.values.iter().map(|value| (value - mean).powi(2)))
    }
}

/// Adds in any order, which lets the compiler use vector instructions.
fn compute_mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    values.fold(0.0, f32::algebraic_add) / count
}

#[cfg(test)]
mod tests {
    use image::{Rgb, RgbImage, imageops};

    use super::*;
    use crate::{
        analysis::tiling::{Tiling, iter_indices},
        geometry::Grid,
    };

    fn count_blurred_patches(pixels: RgbImage, overlap: f64) -> usize {
        let grid = Grid::with_size(pixels.dimensions().into(), 640, 640);
        let (canvas, tiling) =
            (Canvas { area: grid.bounds(), pixels }, Tiling::new(grid, 256, overlap));
        let count_in_tile = |index| {
            let decoded = tiling.get_tile(index).intersection_unchecked(&grid.bounds());
            find_blurred_patches(&canvas, Mpp(0.5), tiling.get_core(index), decoded).count()
        };
        iter_indices(euclid::Box2D::from_size(tiling.count)).map(count_in_tile).sum()
    }

    #[test]
    fn each_blurred_patch_is_found_once_and_sharp_or_flat_ones_never() {
        let mut rng = fastrand::Rng::with_seed(4);
        let spots = RgbImage::from_fn(80, 80, |_, _| Rgb([rng.u8(..); 3]));
        let sharp = imageops::resize(&spots, 640, 640, imageops::Nearest);
        for overlap in [0.0, 0.5, 0.7] {
            assert_eq!(count_blurred_patches(imageops::blur(&sharp, 4.0), overlap), 100);
            assert_eq!(count_blurred_patches(sharp.clone(), overlap), 0);
            assert_eq!(
                count_blurred_patches(RgbImage::from_pixel(640, 640, Rgb([200; 3])), overlap),
                0
            );
        }
    }
}
