//! Where the masks and blocks are computed: in this process, or by a cluster's workers.

mod distributed;
mod local;
mod sharding;
mod work_directory;

pub use self::{
    distributed::{DistributedExecutor, Workload, run_work_item},
    local::LocalExecutor,
    work_directory::{JobManifest, WorkDirectory, WorkItem},
};
use super::Pipeline;
use crate::{
    analysis::{Block, BlockResult, DetectionPlan, SlideMasks},
    error::Result,
};

pub type StoreBlocks<'a> = &'a mut dyn FnMut(Vec<BlockResult>) -> Result<()>;

pub trait BlockExecutor {
    fn compute_masks(&self, pipeline: &Pipeline<'_>) -> Result<SlideMasks>;

    /// Passes the result of each of `blocks` to `store` once, in any order. While it waits, it may
    /// pass none, which lets the caller commit.
    fn run_blocks(
        &self,
        pipeline: &Pipeline<'_>,
        plan: &DetectionPlan<'_>,
        blocks: &[&Block],
        store: StoreBlocks<'_>,
    ) -> Result<()>;
}
