//! Reads much of a slide at a coarse scale, in bounded blocks on all cores.

use euclid::Size2D;
use image::RgbImage;

use super::{Damage, RegionReader, SlideError};
use crate::{
    geometry::{GridBox, split_into_blocks},
    util::parallel,
};

/// Small enough that a block of a slide with no pyramid takes seconds at most.
const BLOCK_SIDE: i32 = 256;

/// The pixels, and what could not be decoded. `report_progress` receives the fraction that is done.
pub fn read_in_parallel(
    reader: &RegionReader<'_>,
    bounds: GridBox,
    thread_count: usize,
    mut report_progress: impl FnMut(f64),
) -> Result<(RgbImage, Damage), SlideError> {
    let blocks: Vec<_> = split_into_blocks(bounds, Size2D::splat(BLOCK_SIDE))
        .map(|block| block.intersection_unchecked(&bounds))
        .collect();
    reader.plan_reads(blocks.iter().copied());
    let (mut canvas, mut damage, mut done_count) =
        (reader.create_canvas(bounds), Damage::default(), 0);
    parallel::for_each(
        &blocks,
        thread_count,
        |block| reader.read(*block),
        |block, (block_canvas, block_damage)| {
            canvas.paste(&block_canvas.pixels, block.min);
            damage.extend(block_damage);
            done_count += 1;
            report_progress(f64::from(done_count) / blocks.len() as f64);
            Ok(())
        },
    )?;
    Ok((canvas.pixels, damage))
}
