//! Assesses focus on a systematic sample of the tissue, without the detector.

use euclid::{Size2D, point2};
use serde::{Deserialize, Serialize};

use crate::{
    analysis::{AnalysisError, Context, analyzers::GreyPatch},
    geometry::{Grid, GridBox, Mask, Mpp, SlidePoint},
    slide::Damage,
    util::parallel,
};

const FIELD_COUNT: u64 = 100;
const FIELD_MPP: Mpp = Mpp(0.5);
/// In pixels of `FIELD_MPP`.
const FIELD_SIDE: i32 = 128;
/// Coarser pixels cannot show the fine detail.
const MAX_SLIDE_MPP: Mpp = Mpp(0.75);
/// Sharp fields have over 0.07, and fields blurred by σ = 1 µm under 0.04.
const MIN_DETAIL_RATIO: f32 = 0.04;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FocusSample {
    /// The fields with enough contrast to assess. It is at least 1.
    pub field_count: u32,
    pub blurred_count: u32,
}

/// Also returns what could not be decoded.
pub fn sample_focus(
    context: Context<'_>,
    tissue: &Mask,
) -> Result<(Option<FocusSample>, Damage), AnalysisError> {
    let Context { slide, pixel_size, thread_count, .. } = context;
    let (mut sample, mut damage) = (FocusSample::default(), Damage::default());
    if pixel_size.x > MAX_SLIDE_MPP || pixel_size.y > MAX_SLIDE_MPP {
        return Ok((None, damage));
    }
    let grid = Grid::with_mpp(slide.metadata.size, pixel_size, FIELD_MPP);
    let reader = slide.create_reader(grid);
    let to_field = |centre: &SlidePoint| {
        let origin = grid.point_from_slide(*centre).to_i32() - Size2D::splat(FIELD_SIDE / 2);
        GridBox::from_origin_and_size(origin, Size2D::splat(FIELD_SIDE))
            .intersection_unchecked(&grid.bounds())
    };
    let fields: Vec<_> = select_centres(tissue).iter().map(to_field).collect();
    reader.plan_reads(fields.iter().copied());
    let assess_field = |&field: &GridBox| {
        let (canvas, damage) = reader.read(field)?;
        (context.send_heartbeat)();
        let patch = GreyPatch::downsample(&canvas, field, 2)
            .filter(|patch| damage.is_empty() && patch.has_contrast());
        Ok::<_, AnalysisError>((patch.map(|patch| patch.lacks_detail(MIN_DETAIL_RATIO)), damage))
    };
    parallel::for_each(&fields, thread_count, assess_field, |_, output| {
        let (is_blurred, field_damage) = output;
        sample.field_count += u32::from(is_blurred.is_some());
        sample.blurred_count += u32::from(is_blurred == Some(true));
        damage.extend(field_damage);
        Ok(())
    })?;
    Ok(((sample.field_count > 0).then_some(sample), damage))
}

/// One pixel from each of up to `FIELD_COUNT` equal parts of `tissue`.
fn select_centres(tissue: &Mask) -> Vec<SlidePoint> {
    // A field covers 64 pixels of the overview.
    let pixel_count = tissue.pixel_count();
    let count = pixel_count.div_ceil(64).min(FIELD_COUNT);
    // Offsets by the golden ratio keep the sample from lining up in a column.
    let mut ranks = (0..count)
        .map(|index| index as f64 + (0.5 + index as f64 * 0.618_034).fract())
        .map(|position| (position * pixel_count as f64 / count as f64) as u64)
        .peekable();
    let (mut centres, mut run_rank) = (Vec::new(), 0);
    for (y, (start, end)) in tissue.iter_runs() {
        let next_run_rank = run_rank + (end - start) as u64;
        while let Some(rank) = ranks.next_if(|rank| *rank < next_run_rank) {
            let x = f64::from(start) + (rank - run_rank) as f64;
            centres.push(tissue.grid.point_to_slide(point2(x + 0.5, f64::from(y) + 0.5)));
        }
        run_rank = next_run_rank;
    }
    centres
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_lies_on_tissue_and_is_proportional_to_area() {
        let grid = Grid::with_size(euclid::size2(400, 400), 400, 400);
        let tissue = Mask::from_fn(grid, |x, _| !(100..200).contains(&x));
        let centres = select_centres(&tissue);
        assert_eq!(centres.len(), 100);
        assert!(centres.iter().all(|centre| tissue.contains(*centre)));
        assert!((28..=38).contains(&centres.iter().filter(|centre| centre.x < 100.0).count()));
        assert!(select_centres(&Mask::empty(grid)).is_empty());
    }
}
