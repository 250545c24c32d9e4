//! Detects a wrong pixel size, from the size of the nuclei or from their count at other scales.

use std::{collections::BTreeMap, convert::Infallible};

use image::RgbImage;

use super::{AnalysisError, CellTable, Context, DetectionPlan, Options};
use crate::{
    geometry::{Grid, Mask, Mpp, PixelSize},
    model::Network,
    slide::Slide,
};

/// The pixel sizes of 40x and 20x scans.
const COMMON_MPP: [f64; 2] = [0.25, 0.5];
/// Quantiles of nuclear area, in µm². A tissue with large nuclei has stromal cells and lymphocytes
/// too, and a uniform one, such as liver, has no giant nuclei. So no section exceeds all three.
const MAX_AREAS_UM2: [(&str, f64); 3] = [("p25", 40.0), ("p50", 60.0), ("p95", 140.0)];
/// Not even lymphoid tissue is under both.
const MIN_AREAS_UM2: [(&str, f64); 2] = [("p50", 9.0), ("p95", 20.0)];
/// A few dozen cells may all be of one large type.
const MIN_COUNT_FOR_MAX_AREAS: u64 = 150;
/// A sparser result is compared with other scales.
const MIN_TYPICAL_PER_MM2: f64 = 500.0;
const PATCH_COUNT: usize = 4;
/// Another pixel size fits better if it gives this many times the cells.
const MIN_COUNT_RATIO: usize = 3;
/// Fewer cells are no evidence of a scale.
const MIN_COUNT: usize = 20;

/// Returns a warning. Only the default detector is known to find the nuclei of any tissue.
pub fn check_pixel_size(
    context: Context<'_>,
    detector: &Network,
    cell_count: u64,
    per_mm2: Option<f64>,
    area_quantiles: Option<&BTreeMap<String, f64>>,
) -> Result<Option<String>, AnalysisError> {
    if context.options.detector != Options::default().detector {
        return Ok(None);
    }
    let has_sample = cell_count >= MIN_COUNT as u64;
    let evidence = match area_quantiles.and_then(|areas| find_implausible_median(areas, cell_count))
    {
        Some(area) => Some(format!("the median nucleus has {area:.1} µm²")),
        None if has_sample && per_mm2.is_some_and(|density| density >= MIN_TYPICAL_PER_MM2) => None,
        None => compare_scales(context, detector)?,
    };
    let mpp = context.pixel_size.mean().0;
    Ok(evidence.map(|evidence| {
        format!("the pixel size of {mpp:.4} µm does not fit the image: {evidence}; check it, and give the true one with the `mpp` option")
    }))
}

/// The median area, if the sizes of the nuclei are those of no tissue.
fn find_implausible_median(quantiles: &BTreeMap<String, f64>, cell_count: u64) -> Option<f64> {
    let is_above =
        |(name, limit): (&str, f64)| quantiles.get(name).is_some_and(|area| *area > limit);
    let is_too_large =
        cell_count >= MIN_COUNT_FOR_MAX_AREAS && MAX_AREAS_UM2.into_iter().all(is_above);
    let is_too_small = cell_count >= MIN_COUNT as u64 && !MIN_AREAS_UM2.into_iter().any(is_above);
    quantiles.get("p50").copied().filter(|_| is_too_large || is_too_small)
}

/// Describes a common pixel size at which the darkest patches have far more cells, if there is one.
fn compare_scales(
    context: Context<'_>,
    detector: &Network,
) -> Result<Option<String>, AnalysisError> {
    let mut patches = context.slide.sample_patches()?;
    patches.sort_by_cached_key(|patch| {
        patch.iter().map(|value| u64::from(*value)).sum::<u64>() / patch.len() as u64
    });
    patches.truncate(PATCH_COUNT);
    let count_at = |mpp| -> Result<usize, AnalysisError> {
        patches.iter().map(|patch| count_cells(context, detector, patch, mpp)).sum()
    };
    let stated_mpp = context.pixel_size.mean().0;
    let stated_count = count_at(stated_mpp)?;
    let (mut best_mpp, mut best_count) = (stated_mpp, stated_count);
    for mpp in COMMON_MPP.into_iter().filter(|mpp| (mpp / stated_mpp).log2().abs() > 0.5) {
        let count = count_at(mpp)?;
        if count > best_count {
            (best_mpp, best_count) = (mpp, count);
        }
    }
    Ok((best_count >= MIN_COUNT.max(stated_count * MIN_COUNT_RATIO)).then(|| {
        format!("a sample has {stated_count} cells at that size, and {best_count} at {best_mpp} µm")
    }))
}

fn count_cells(
    context: Context<'_>,
    detector: &Network,
    patch: &RgbImage,
    mpp: f64,
) -> Result<usize, AnalysisError> {
    let slide = Slide::from_pixels(patch.clone())?;
    let (pixel_size, options) = (PixelSize::square(Mpp(mpp)), Options::default());
    let context = Context { slide: &slide, pixel_size, options: &options, ..context };
    let tissue = Mask::full(Grid::with_max_side(slide.metadata.size, 32));
    let plan = DetectionPlan::new(context, detector, &[], &tissue);
    let blocks: Vec<_> =
        plan.blocks.iter().map(|block| plan.run_block(block)).collect::<Result<_, _>>()?;
    let thresholds = options.get_thresholds(detector);
    let count_table = |table: &CellTable| {
        table.cells.iter().filter(|cell| cell.score >= thresholds[usize::from(cell.class)]).count()
    };
    let mut count = blocks.iter().map(|block| count_table(&block.accepted)).sum();
    let Ok(()) = plan.merge_boundaries::<Infallible>(
        |block| Ok(blocks[block.id].pending.clone()),
        |table| {
            count += count_table(&table);
            Ok(())
        },
    );
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_areas_that_no_tissue_has_are_implausible() {
        let is_implausible = |areas: [f64; 3], factor: f64| {
            let names = ["p25", "p50", "p95"].map(str::to_owned);
            let quantiles = names.into_iter().zip(areas.map(|area| area * factor.powi(2)));
            find_implausible_median(&quantiles.collect(), 1000).is_some()
        };
        let (lymphoid, stroma, carcinoma, liver) =
            ([10.0, 12.0, 16.0], [13.0, 19.0, 51.0], [39.0, 53.0, 150.0], [49.0, 65.0, 84.0]);
        for areas in [lymphoid, stroma, carcinoma, liver] {
            assert!(!is_implausible(areas, 1.0), "{areas:?}");
        }
        assert!([stroma, carcinoma, liver].iter().all(|areas| is_implausible(*areas, 2.0)));
        assert!([lymphoid, stroma].iter().all(|areas| is_implausible(*areas, 0.5)));
    }
}
