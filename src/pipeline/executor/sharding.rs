//! Groups blocks into the shards that a cluster's workers take one at a time.

use crate::analysis::{Block, DetectionPlan};

/// A few seconds of one core, which outweighs the cost of scheduling a shard.
const TARGET_SHARD_TILES: usize = 2048;
const MIN_SHARD_TILES: usize = 128;
/// So that several workers can speed up even a biopsy.
const TARGET_SHARD_COUNT: usize = 8;
/// Temporal allows a workflow 2,000 pending activities.
const MAX_SHARD_COUNT: usize = 500;

pub(super) fn split_into_shards<'a>(plan: &'a DetectionPlan<'_>) -> Vec<&'a [Block]> {
    let min_count = (plan.tile_count() / MIN_SHARD_TILES).clamp(1, TARGET_SHARD_COUNT);
    let shard_count = (plan.tile_count() / TARGET_SHARD_TILES).clamp(min_count, MAX_SHARD_COUNT);
    plan.blocks.chunks(plan.blocks.len().div_ceil(shard_count).max(1)).collect()
}
