//! The colour against which optical densities are measured.

use euclid::Size2D;

use super::{AnalysisError, Context};
use crate::{
    geometry::{Grid, GridBox, GridPoint, Mask, Mpp},
    util::parallel,
};

const FIELD_COUNT: u64 = 16;
/// Fine enough to resolve the gaps between cells.
const SAMPLE_MPP: Mpp = Mpp(1.0);
const GLASS_FIELD_SIDE: i32 = 16;
const TISSUE_FIELD_SIDE: i32 = 96;
/// Glass is sampled in this band around the tissue: nearer is debris, and farther may be unscanned.
const GLASS_BAND_MICRONS: [f64; 2] = [40.0, 120.0];
const BAND_MPP: Mpp = Mpp(20.0);
/// With less glass than this fraction of the tissue's area, the image is treated as all tissue.
const MIN_GLASS_FRACTION: f64 = 0.01;
const WHITE_QUANTILE: f64 = 0.99;
/// A darker pixel outside the tissue is fill, pen or dirt.
const MIN_GLASS_VALUE: u8 = 100;

/// The median colour of the glass beside `tissue`. An image without glass gives its 99th percentile.
/// It does not depend on the job's region.
pub fn estimate_white_point(context: Context<'_>, tissue: &Mask) -> Result<[u8; 3], AnalysisError> {
    let tissue = tissue.resample_to(Grid::with_mpp(
        context.slide.metadata.size,
        context.pixel_size,
        BAND_MPP,
    ));
    let [inner, outer] =
        GLASS_BAND_MICRONS.map(|microns| tissue.dilate((microns / BAND_MPP.0) as i32));
    let glass = outer.difference(&inner);
    if glass.area() > MIN_GLASS_FRACTION * tissue.area() {
        let mut pixels = sample_pixels(context, &glass, GLASS_FIELD_SIDE)?;
        let sample_count = pixels.len();
        pixels.retain(|pixel| pixel.iter().all(|value| *value >= MIN_GLASS_VALUE));
        // Pure white is usually unscanned fill, unless all of the glass is saturated.
        let scanned: Vec<_> =
            pixels.iter().copied().filter(|pixel| *pixel != [u8::MAX; 3]).collect();
        if let Some(pixels) =
            [scanned, pixels].into_iter().find(|pixels| pixels.len() * 4 > sample_count)
        {
            return Ok(compute_quantile(pixels, 0.5));
        }
    }
    Ok(compute_quantile(sample_pixels(context, &tissue, TISSUE_FIELD_SIDE)?, WHITE_QUANTILE))
}

/// The pixels of fields that are spread evenly over `mask`.
fn sample_pixels(
    context: Context<'_>,
    mask: &Mask,
    field_side: i32,
) -> Result<Vec<[u8; 3]>, AnalysisError> {
    let grid = Grid::with_mpp(context.slide.metadata.size, context.pixel_size, SAMPLE_MPP);
    let spacing = (mask.pixel_count() / FIELD_COUNT).max(1) as usize;
    let positions = (0..mask.grid.size.height).flat_map(|y| {
        mask.row(y)
            .iter()
            .flat_map(move |&(start, end)| (start..end).map(move |x| GridPoint::new(x, y)))
    });
    let fields = positions.skip(spacing / 2).step_by(spacing).filter_map(|position| {
        let centre = grid
            .point_from_slide(mask.grid.point_to_slide(position.to_f64() + euclid::vec2(0.5, 0.5)))
            .to_i32();
        GridBox::from_origin_and_size(
            centre - Size2D::splat(field_side / 2),
            Size2D::splat(field_side),
        )
        .intersection(&grid.bounds())
    });
    let (reader, mut pixels) = (context.slide.create_reader(grid), Vec::new());
    let fields: Vec<_> = fields.collect();
    reader.plan_reads(fields.iter().copied());
    parallel::for_each(
        &fields,
        context.thread_count,
        |field| reader.read(*field),
        |_, (canvas, damage)| {
            (context.send_heartbeat)();
            pixels.extend(canvas.pixels.as_chunks::<3>().0.iter().filter(|_| damage.is_empty()));
            Ok(())
        },
    )?;
    Ok(pixels)
}

/// For each channel. No pixels give pure white.
fn compute_quantile(mut pixels: Vec<[u8; 3]>, quantile: f64) -> [u8; 3] {
    if pixels.is_empty() {
        return [u8::MAX; 3];
    }
    let rank = ((pixels.len() - 1) as f64 * quantile) as usize;
    [0, 1, 2].map(|channel| {
        pixels.select_nth_unstable_by_key(rank, |pixel| pixel[channel]).1[channel].max(1)
    })
}
