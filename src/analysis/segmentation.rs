//! Segments a slide a row of tiles at a time, fusing overlapping tiles by their maximum.

use std::mem::take;

use euclid::Box2D;

use super::{
    AnalysisError, Context,
    tiling::{TileIndex, iter_indices},
};
use crate::{
    geometry::{GridBox, Mask, Run, encode_runs},
    model::Network,
    slide::{Damage, RegionReader},
    util::parallel,
};

/// Adjacent tiles are read together, to share decoded pixels and fill a batch.
const MAX_TILES_PER_READ: usize = 32;

/// For each set of thresholds a mask for each class, and what could not be decoded. Only tiles
/// that intersect `search_area` are run, and each only once.
///
/// `reader` reads the slide on the segmenter's grid. A pixel takes the most probable of the classes
/// that reach their thresholds.
pub fn segment(
    context: Context<'_>,
    reader: &RegionReader<'_>,
    segmenter: &Network,
    threshold_sets: &[Vec<f32>],
    search_area: &Mask,
    mut report_progress: impl FnMut(f64),
) -> Result<(Vec<Vec<Mask>>, Damage), AnalysisError> {
    let tiling = context.create_tiling(segmenter);
    let (side, stride) = (tiling.side as usize, tiling.stride as usize);
    let class_count = segmenter.card().classes.len();
    let pitch = (tiling.count.width as usize - 1) * stride + side;
    // The rows that later tiles can still change, as [row][class][column].
    let mut band = vec![0f32; side * class_count * pitch];
    let mut rows = vec![vec![Vec::new(); class_count]; threshold_sets.len()];
    let mut damage = Damage::default();

    for row in 0..tiling.count.height {
        let indices = iter_indices(Box2D::new(
            TileIndex::new(0, row),
            TileIndex::new(tiling.count.width, row + 1),
        ));
        let tiles: Vec<_> = indices
            .map(|index| tiling.get_tile(index))
            .filter(|tile| search_area.intersects_box(tiling.grid.to_slide(tile.to_f64())))
            .collect();
        let group_size = tiles
            .len()
            .div_ceil(context.thread_count)
            .min(MAX_TILES_PER_READ)
            .max(segmenter.batch_size());
        let groups: Vec<_> = tiles
            .chunk_by(GridBox::intersects)
            .flat_map(|neighbours| neighbours.chunks(group_size))
            .collect();
        let run_group = |group: &&[GridBox]| {
            let (canvas, group_damage) = reader.read(group[0].union(&group[group.len() - 1]))?;
            let (corners, mut outputs): (Vec<_>, _) =
                (group.iter().map(|tile| tile.min).collect(), Vec::new());
            segmenter.run_tiles(&canvas, &corners, |corner, output| {
                (context.send_heartbeat)();
                outputs.push((corner.x as usize, output.probabilities().to_vec()))
            })?;
            Ok::<_, AnalysisError>((outputs, group_damage))
        };
        parallel::for_each(
            &groups,
            context.thread_count,
            run_group,
            |_, (outputs, group_damage)| {
                for (left, planes) in outputs {
                    for (line, values) in planes.chunks_exact(side).enumerate() {
                        let (class, y) = (line / side, line % side);
                        let fused = &mut band[(y * class_count + class) * pitch + left..][..side];
                        fused
                            .iter_mut()
                            .zip(values)
                            .for_each(|(fused, value)| *fused = fused.max(*value));
                    }
                }
                damage.extend(group_damage);
                Ok(())
            },
        )?;

        let finished_row_count = if row + 1 == tiling.count.height { side } else { stride };
        for line in band.chunks_exact(class_count * pitch).take(finished_row_count) {
            let planes: Vec<_> = line.chunks_exact(pitch).collect();
            for (thresholds, rows) in threshold_sets.iter().zip(&mut rows) {
                for (class, runs) in rows.iter_mut().enumerate() {
                    runs.push(encode_class_runs(&planes, thresholds, class));
                }
            }
        }
        band.copy_within(stride * class_count * pitch.., 0);
        band[(side - stride) * class_count * pitch..].fill(0.0);
        report_progress(f64::from(row + 1) / f64::from(tiling.count.height));
    }
    let to_mask = |mut rows: Vec<_>| Mask::from_runs(tiling.grid, |y| take(&mut rows[y as usize]));
    Ok((rows.into_iter().map(|set| set.into_iter().map(to_mask).collect()).collect(), damage))
}

fn encode_class_runs(planes: &[&[f32]], thresholds: &[f32], class: usize) -> Vec<Run> {
    let reaches_threshold = |class: usize, x: usize| planes[class][x] >= thresholds[class];
    let find_best_class = |x: usize| {
        (0..planes.len())
            .filter(|&other| reaches_threshold(other, x))
            .max_by(|&a, &b| planes[a][x].total_cmp(&planes[b][x]))
    };
    encode_runs(
        planes[class]
            .iter()
            .enumerate()
            .map(|(x, value)| *value >= thresholds[class] && find_best_class(x) == Some(class)),
    )
}
