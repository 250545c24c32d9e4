//! The colour of a slide's glass, and a pixel's stain relative to it.

use image::{Rgb, RgbImage};

use super::plane::compute_quantile;
use crate::geometry::{Grid, Mask};

/// In grey levels, the largest range of glass within 3 x 3 pixels.
const MAX_GLASS_RANGE: u8 = 5;
/// Assumed if the image shows no glass.
const DEFAULT_GLASS: Rgb<u8> = Rgb([245; 3]);
const SAMPLE_COUNT: f64 = 250_000.0;
/// Maximum saturation, minimum brightness, and the fraction of the image that must match. A
/// stronger tint needs a larger fraction, because smooth stroma is tinted too.
const GLASS_CRITERIA: [(f32, f32, f64); 4] =
    [(0.04, 170.0, 0.02), (0.08, 170.0, 0.03), (0.15, 150.0, 0.1), (0.3, 110.0, 0.3)];
/// No stain is this dark in every channel. Some converters fill unscanned areas with black.
const MAX_BLACK_LEVEL: u8 = 6;
const MIN_CHROMA: u8 = 20;

pub struct Glass {
    pub colour: Rgb<u8>,
    /// For each channel and value, the fraction of the glass's light that is absorbed, of 255.
    absorption: [[u8; 256]; 3],
}

#[derive(Clone, Copy, Default)]
pub struct Stain {
    /// The largest absorption of the three channels, of 255.
    pub density: u8,
    /// Whether the channels differ as they do under a stain. Dust is grey.
    pub is_saturated: bool,
}

impl Glass {
    pub fn estimate(overview: &RgbImage) -> Self {
        let colour = estimate_colour(overview).unwrap_or(DEFAULT_GLASS);
        let absorption = colour.0.map(|glass| {
            std::array::from_fn(|value| (255.0 * (1.0 - value as f32 / f32::from(glass))) as u8)
        });
        Self { colour, absorption }
    }

    #[inline]
    pub fn measure_stain(&self, pixel: [u8; 3]) -> Stain {
        if is_black(pixel) {
            return Stain::default();
        }
        let absorb = |channel: usize| self.absorption[channel][usize::from(pixel[channel])];
        let (red, green, blue) = (absorb(0), absorb(1), absorb(2));
        let density = red.max(green).max(blue);
        let chroma = density - red.min(green).min(blue);
        Stain { density, is_saturated: chroma >= MIN_CHROMA.max(density / 4) }
    }
}

/// Black areas that reach the image's border, with the pixels that are partly black.
pub fn find_black_fill(overview: &RgbImage, grid: Grid) -> Mask {
    let interior = grid.bounds().inflate(-1, -1);
    Mask::from_fn(grid, |x, y| is_black(overview.get_pixel(x as u32, y as u32).0))
        .open(1)
        .filter_components(|component| !interior.contains_box(&component.bounds))
        .dilate(1)
}

#[inline]
pub fn is_black([red, green, blue]: [u8; 3]) -> bool {
    red.max(green).max(blue) <= MAX_BLACK_LEVEL
}

/// The median of the smooth, bright pixels. Pure white is excluded: it is usually unscanned.
fn estimate_colour(overview: &RgbImage) -> Option<Rgb<u8>> {
    let spacing = ((overview.pixels().len() as f64 / SAMPLE_COUNT).sqrt() as usize).max(1);
    let positions = (0..overview.height())
        .step_by(spacing)
        .flat_map(|y| (0..overview.width()).step_by(spacing).map(move |x| (x, y)));
    let (mut sample_count, mut smooth_pixels) = (0, Vec::new());
    for (x, y) in positions {
        let Rgb(pixel) = *overview.get_pixel(x, y);
        if pixel.iter().any(|value| *value < 254) && !is_black(pixel) {
            sample_count += 1;
            smooth_pixels.extend(is_smooth(overview, x, y).then_some(pixel));
        }
    }
    GLASS_CRITERIA.into_iter().find_map(|(max_saturation, min_brightness, min_fraction)| {
        let is_glass = |pixel: &&[u8; 3]| {
            let pixel = pixel.map(f32::from);
            compute_saturation(pixel) <= max_saturation
                && pixel.iter().sum::<f32>() >= 3.0 * min_brightness
        };
        let glass: Vec<_> = smooth_pixels.iter().filter(is_glass).collect();
        let get_median =
            |channel: usize| compute_quantile(glass.iter().map(|pixel| pixel[channel]), 0.5);
        (glass.len() as f64 > min_fraction * f64::from(sample_count))
            .then(|| Rgb([0, 1, 2].map(get_median)))
    })
}

fn is_smooth(overview: &RgbImage, x: u32, y: u32) -> bool {
    let get_window = |centre: u32, length: u32| centre.saturating_sub(1)..(centre + 2).min(length);
    let greens = get_window(y, overview.height())
        .flat_map(|y| get_window(x, overview.width()).map(move |x| overview.get_pixel(x, y)[1]));
    let (min, max) =
        greens.fold((u8::MAX, 0), |(min, max), green| (min.min(green), max.max(green)));
    max - min <= MAX_GLASS_RANGE
}

/// As in HSV.
pub fn compute_saturation([red, green, blue]: [f32; 3]) -> f32 {
    let max = red.max(green).max(blue);
    if max > 0.0 { 1.0 - red.min(green).min(blue) / max } else { 0.0 }
}
