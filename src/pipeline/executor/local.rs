//! Computes on the threads of this process.

use std::cmp::Reverse;

use super::{BlockExecutor, StoreBlocks};
use crate::{
    analysis::{Block, DetectionPlan, SlideMasks, compute_compartments, compute_masks},
    error::Result,
    pipeline::{MASKS_FRACTION, Pipeline, PipelineEvent},
    util::{lock, parallel},
};

/// The last blocks run from largest to smallest, so that the threads finish together.
const SORTED_BLOCKS_PER_THREAD: usize = 8;

pub struct LocalExecutor;

impl BlockExecutor for LocalExecutor {
    fn compute_masks(&self, pipeline: &Pipeline<'_>) -> Result<SlideMasks> {
        let report_progress =
            |fraction| (pipeline.emit)(PipelineEvent::Progress(fraction * MASKS_FRACTION));
        let (tissue, segmenter) = (lock(&pipeline.tissue).take(), pipeline.segmenter.as_deref());
        let mut masks = compute_masks(pipeline.get_context(), tissue, segmenter, report_progress)?;
        if let Some(network) = &pipeline.compartments {
            compute_compartments(pipeline.get_context(), network, &mut masks)?;
        }
        Ok(masks)
    }

    fn run_blocks(
        &self,
        pipeline: &Pipeline<'_>,
        plan: &DetectionPlan<'_>,
        blocks: &[&Block],
        store: StoreBlocks<'_>,
    ) -> Result<()> {
        let thread_count = pipeline.engine.threads;
        // The others stay in row-major order, so that neighbours share decoded tiles.
        let mut blocks = blocks.to_vec();
        let tail_start = blocks.len().saturating_sub(SORTED_BLOCKS_PER_THREAD * thread_count);
        blocks[tail_start..].sort_by_key(|block| Reverse(block.tile_count));
        plan.plan_reads(&blocks);
        parallel::for_each(
            &blocks,
            thread_count,
            |block| Ok(plan.run_block(block)?),
            |_, result| store(vec![result]),
        )
    }
}
