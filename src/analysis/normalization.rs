//! Measures a slide's intensity percentiles, for a model whose card states `percentiles`.

use std::sync::Arc;

use euclid::{Size2D, point2};

use super::{AnalysisError, Context};
use crate::{
    geometry::{GridBox, split_into_blocks},
    model::Network,
    util::parallel,
};

/// An image with at most this many pixels at the model's scale is read whole.
const MAX_WHOLE_PIXEL_COUNT: i64 = 1 << 22;
const BLOCK_SIDE: i32 = 512;
const FIELDS_PER_AXIS: i64 = 32;
const FIELD_SIDE: i32 = 32;
/// A sampled field whose mean green value is above this is glass. Glass is left out, so that the
/// percentiles do not depend on how much of it was scanned.
const MAX_TISSUE_GREEN: u64 = 215;

type Histograms = [[u64; 256]; 3];

/// Returns `network` with its input scaled for this slide. The job's region has no effect.
pub fn normalize_for_slide(
    context: Context<'_>,
    network: &Arc<Network>,
) -> Result<Arc<Network>, AnalysisError> {
    let Some(percentiles) = network.card().input.percentiles else {
        return Ok(Arc::clone(network));
    };
    let reader = context.slide.create_reader(context.select_grid(network));
    let bounds = reader.grid.bounds();
    let is_whole = bounds.to_i64().area() <= MAX_WHOLE_PIXEL_COUNT;
    let fields: Vec<_> = match is_whole {
        true => split_into_blocks(bounds, Size2D::splat(BLOCK_SIDE)).collect(),
        false => iter_fields(bounds).collect(),
    };
    let (mut tissue, mut glass): (Histograms, Histograms) = ([[0; 256]; 3], [[0; 256]; 3]);
    let read_field = |field: &GridBox| reader.read(field.intersection_unchecked(&bounds));
    parallel::for_each(&fields, context.thread_count, read_field, |_, (canvas, damage)| {
        (context.send_heartbeat)();
        let pixels = canvas.pixels.as_chunks::<3>().0;
        let green_sum: u64 = pixels.iter().map(|pixel| u64::from(pixel[1])).sum();
        let is_tissue = is_whole || green_sum <= MAX_TISSUE_GREEN * pixels.len() as u64;
        let histograms = if is_tissue { &mut tissue } else { &mut glass };
        for pixel in pixels.iter().filter(|_| damage.is_empty()) {
            (0..3).for_each(|channel| histograms[channel][usize::from(pixel[channel])] += 1);
        }
        Ok(())
    })?;
    let histograms = if tissue[0].iter().any(|count| *count > 0) { tissue } else { glass };
    let ranges = histograms
        .map(|counts| percentiles.map(|percentile| compute_percentile(&counts, percentile)));
    Ok(Arc::new(network.with_input_range(ranges)))
}

fn iter_fields(bounds: GridBox) -> impl Iterator<Item = GridBox> {
    let get_offset = |index: i64, length: i32| {
        ((2 * index + 1) * i64::from(length) / (2 * FIELDS_PER_AXIS)) as i32
    };
    (0..FIELDS_PER_AXIS.pow(2)).map(move |index| {
        let corner = point2(
            get_offset(index % FIELDS_PER_AXIS, bounds.width()),
            get_offset(index / FIELDS_PER_AXIS, bounds.height()),
        );
        GridBox::from_origin_and_size(corner, Size2D::splat(FIELD_SIDE))
    })
}

/// Interpolates linearly between ranks, as NumPy does.
fn compute_percentile(counts: &[u64; 256], percentile: f64) -> f32 {
    let rank = counts.iter().sum::<u64>().saturating_sub(1) as f64 * percentile / 100.0;
    let [low, high] = [rank.floor(), rank.ceil()].map(|rank| {
        let mut cumulative_count = 0;
        let value = counts.iter().position(|count| {
            cumulative_count += count;
            cumulative_count > rank as u64
        });
        value.unwrap_or_default() as f64
    });
    (low + (high - low) * rank.fract()) as f32
}
