//! Runs the blocks that are not stored yet, stores them, and merges their boundaries.

use std::time::{Duration, Instant};

use super::{BlockExecutor, MASKS_FRACTION, Pipeline, PipelineEvent, report::to_seconds};
use crate::{
    analysis::{BlockResult, DetectionPlan},
    error::Result,
    results::{ResultStore, TableClassifier, Timings},
};

/// Each commit waits for the disk, so several blocks share one.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

impl Pipeline<'_> {
    /// Leaves the boundary cells uncommitted, so that they are stored atomically with the summary.
    pub(super) fn detect_cells(
        &self,
        plan: &DetectionPlan<'_>,
        executor: &dyn BlockExecutor,
        store: &ResultStore,
        timings: &mut Timings,
    ) -> Result<()> {
        let start_time = Instant::now();
        let finished_ids = store.get_finished_blocks()?;
        let blocks: Vec<_> =
            plan.blocks.iter().filter(|block| !finished_ids.contains(&block.id)).collect();
        timings.tiles = blocks.iter().map(|block| block.tile_count).sum();
        let (total_tile_count, mut remaining_tile_count) =
            (plan.tile_count().max(1), timings.tiles);
        let report_progress = |remaining_tile_count: usize| {
            let remaining_fraction = remaining_tile_count as f64 / total_tile_count as f64;
            (self.emit)(PipelineEvent::Progress(1.0 - remaining_fraction * (1.0 - MASKS_FRACTION)));
        };
        report_progress(remaining_tile_count);

        let (mut read_time, mut network_time, mut commit_time) =
            (Duration::ZERO, Duration::ZERO, Instant::now());
        let classifier = store.header()?.zip(self.classifier.as_ref());
        let classifier = classifier.map(|(header, model)| TableClassifier::new(&header, model));
        executor.run_blocks(self, plan, &blocks, &mut |results: Vec<BlockResult>| {
            for mut result in results {
                if let Some(classifier) = &classifier {
                    classifier.assign_classes(&mut result.accepted, |_| true);
                    classifier.assign_classes(&mut result.pending, |_| true);
                }
                timings.network_pixels += result.network_pixel_count;
                read_time += result.read_time;
                network_time += result.network_time;
                remaining_tile_count -= plan.blocks[result.id].tile_count;
                store.put_block(result)?;
            }
            if commit_time.elapsed() >= COMMIT_INTERVAL {
                store.commit()?;
                commit_time = Instant::now();
                report_progress(remaining_tile_count);
            }
            Ok(())
        })?;
        let mut chunk_ids = plan.blocks.len()..;
        plan.merge_boundaries(
            |block| store.take_pending(block.id),
            |table| {
                (self.send_heartbeat)();
                store.put_cells(chunk_ids.next().unwrap_or_default(), &table)
            },
        )?;
        timings.read_thread_s = to_seconds(read_time);
        timings.network_thread_s = to_seconds(network_time);
        timings.cells_s = to_seconds(start_time.elapsed());
        Ok(())
    }
}
