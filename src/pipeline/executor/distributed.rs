//! Both ends of a distributed job: the server collects what the workers write.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::{
    BlockExecutor, JobManifest, LocalExecutor, StoreBlocks, WorkDirectory, WorkItem,
    sharding::split_into_shards,
};
use crate::{
    analysis::{Block, BlockResult, DetectionPlan, Options, SlideMasks},
    error::Result,
    pipeline::Pipeline,
    storage::SlideLocation,
};

/// The size of a job. Temporal's histories store these field names.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Workload {
    #[serde(rename = "shares")]
    pub shard_count: usize,
    #[serde(rename = "tiles")]
    pub tile_count: usize,
}

pub struct DistributedExecutor(WorkDirectory);

impl DistributedExecutor {
    /// Writes the manifest that the workers read.
    pub fn create(
        directory: WorkDirectory,
        slide: SlideLocation,
        pipeline: &Pipeline<'_>,
    ) -> Result<Self> {
        directory.create(&JobManifest {
            slide,
            // The server classifies the cells as it stores them, so the workers need no classifier.
            options: Options { classifier: None, hotspot_class: None, ..pipeline.options.clone() },
            environment: pipeline.get_environment(),
        })?;
        Ok(Self(directory))
    }
}

impl BlockExecutor for DistributedExecutor {
    fn compute_masks(&self, pipeline: &Pipeline<'_>) -> Result<SlideMasks> {
        self.0.wait_for_outputs(BTreeSet::from([WorkItem::Masks]), |_| {
            (pipeline.send_heartbeat)();
            Ok(())
        })?;
        self.0.read_output(WorkItem::Masks)
    }

    fn run_blocks(
        &self,
        pipeline: &Pipeline<'_>,
        plan: &DetectionPlan<'_>,
        blocks: &[&Block],
        store: StoreBlocks<'_>,
    ) -> Result<()> {
        let block_ids: HashSet<_> = blocks.iter().map(|block| block.id).collect();
        let shards = split_into_shards(plan).into_iter().enumerate();
        let shards =
            shards.filter(|(_, shard)| shard.iter().any(|block| block_ids.contains(&block.id)));
        self.0.wait_for_outputs(shards.map(|(index, _)| WorkItem::Shard(index)).collect(), |item| {
            (pipeline.send_heartbeat)();
            let mut results: Vec<BlockResult> =
                item.map_or(Ok(Vec::new()), |item| self.0.read_output(item))?;
            results.retain(|result| block_ids.contains(&result.id));
            store(results)
        })
    }
}

/// A worker's side. An item whose output exists is not computed again.
pub fn run_work_item(
    pipeline: &Pipeline<'_>,
    directory: &WorkDirectory,
    item: WorkItem,
) -> Result<Workload> {
    if !directory.has_output(WorkItem::Masks) {
        directory.write_output(WorkItem::Masks, &LocalExecutor.compute_masks(pipeline)?)?;
    }
    let masks = directory.read_output(WorkItem::Masks)?;
    let Some(plan) = pipeline.plan_detection(&masks) else { return Ok(Workload::default()) };
    let shards = split_into_shards(&plan);
    if let WorkItem::Shard(index) = item
        && !directory.has_output(item)
    {
        let mut results = Vec::new();
        LocalExecutor.run_blocks(
            pipeline,
            &plan,
            &Vec::from_iter(shards[index]),
            &mut |finished| {
                results.extend(finished);
                Ok(())
            },
        )?;
        directory.write_output(item, &results)?;
    }
    Ok(Workload { shard_count: shards.len(), tile_count: plan.tile_count() })
}
