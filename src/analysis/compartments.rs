//! Divides the tissue into compartments, such as tumour and stroma, with a second segmenter.

use euclid::Size2D;

use super::{AnalysisError, Context, SlideMasks, segmentation::segment};
use crate::{
    geometry::{GridBox, Mask, split_into_blocks},
    model::{Network, OutputLayout},
    slide::{Damage, RegionReader},
    util::parallel,
};

/// Fills `masks.compartments` with disjoint masks on the tissue's grid, one for each class.
pub fn compute_compartments(
    context: Context<'_>,
    network: &Network,
    masks: &mut SlideMasks,
) -> Result<(), AnalysisError> {
    let grid = masks.tissue.grid;
    let region = (context.options.region.as_ref())
        .map(|region| region.get_union(context.slide.metadata.size).rasterize_touched(grid));
    let search_area =
        region.map_or_else(|| masks.tissue.clone(), |region| masks.tissue.intersection(&region));
    let reader = context.slide.create_reader(context.select_grid(network));
    let (class_masks, damage) = if network.card().output.layout == OutputLayout::PatchClasses {
        classify_patches(context, &reader, network, &search_area)?
    } else {
        let thresholds = std::slice::from_ref(&network.file.thresholds);
        let (mask_sets, damage) =
            segment(context, &reader, network, thresholds, &search_area, |_| {})?;
        (mask_sets.into_iter().flatten().collect(), damage)
    };
    masks.mark_unread(damage);
    let mut unassigned = masks.tissue.intersection(&search_area);
    for mask in class_masks {
        let compartment = unassigned.intersection(&mask);
        unassigned = unassigned.difference(&compartment);
        masks.compartments.push(compartment);
    }
    Ok(())
}

/// Patches do not overlap: fusing their probabilities by the maximum would dilate every class.
fn classify_patches(
    context: Context<'_>,
    reader: &RegionReader<'_>,
    classifier: &Network,
    search_area: &Mask,
) -> Result<(Vec<Mask>, Damage), AnalysisError> {
    let (grid, thresholds) = (reader.grid, &classifier.file.thresholds);
    let patches: Vec<_> =
        split_into_blocks(grid.bounds(), Size2D::splat(classifier.card().tile as i32))
            .filter(|patch| search_area.intersects_box(grid.to_slide(patch.to_f64())))
            .collect();
    let batches: Vec<_> = (patches.chunk_by(|a, b| (a.max.x, a.min.y) == b.min.to_tuple()))
        .flat_map(|neighbours| neighbours.chunks(classifier.batch_size()))
        .collect();
    let classify_batch = |batch: &&[GridBox]| {
        let (canvas, damage) = reader.read(batch[0].union(&batch[batch.len() - 1]))?;
        let (corners, mut classes): (Vec<_>, _) =
            (batch.iter().map(|patch| patch.min).collect(), Vec::new());
        classifier.run_tiles(&canvas, &corners, |_, output| {
            let scores = output.decode_class_map().into_iter().enumerate();
            let best = scores
                .filter(|(class, score)| *score >= thresholds[*class])
                .max_by(|a, b| a.1.total_cmp(&b.1));
            classes.push(best.map(|(class, _)| class));
        })?;
        (context.send_heartbeat)();
        Ok::<_, AnalysisError>((batch.iter().copied().zip(classes).collect::<Vec<_>>(), damage))
    };
    let (mut boxes_by_class, mut damage) = (vec![Vec::new(); thresholds.len()], Damage::default());
    parallel::for_each(
        &batches,
        context.thread_count,
        classify_batch,
        |_, (classified, batch_damage)| {
            for (patch, class) in classified {
                class
                    .into_iter()
                    .for_each(|class| boxes_by_class[class].push(grid.to_slide(patch.to_f64())));
            }
            damage.extend(batch_damage);
            Ok(())
        },
    )?;
    Ok((boxes_by_class.into_iter().map(|boxes| Mask::from_boxes(grid, boxes)).collect(), damage))
}
