//! One job as a Temporal workflow: the masks, and then all shards concurrently.

use std::time::Duration;

use temporalio_common::{Priority, RetryPolicy};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult, workflows::join_all};

use super::{BATCH_SUFFIX, worker::ClusterWorker};
use crate::pipeline::{WorkItem, Workload};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// Temporal requires a value. A worker's stall timeout stops a hung item far sooner.
const ACTIVITY_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// An interactive job's priority falls by one at each of these tile counts.
const PRIORITY_THRESHOLDS: [usize; 2] = [1_000, 16_000];
const BATCH_PRIORITY: u32 = 5;
const MAX_ATTEMPTS: u32 = 10;
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// The histories of running workflows store this type's name.
#[workflow]
#[derive(Default)]
pub struct AnalyseSlide;

#[workflow_methods]
impl AnalyseSlide {
    #[run]
    pub async fn run(
        context: &mut WorkflowContext<Self>,
        workflow_id: String,
    ) -> WorkflowResult<()> {
        let is_batch_job = workflow_id.ends_with(BATCH_SUFFIX);
        let start_activity = |item, priority| {
            context.execute_activity(
                ClusterWorker::run_activity,
                (workflow_id.clone(), item),
                create_options(if is_batch_job { BATCH_PRIORITY } else { priority }),
            )
        };
        let Workload { shard_count, tile_count } = start_activity(WorkItem::Masks, 1).await?;
        // Smaller slides go first, so that a biopsy does not wait for a resection.
        let priority =
            2 + PRIORITY_THRESHOLDS.partition_point(|threshold| *threshold < tile_count) as u32;
        let shards = (0..shard_count).map(|index| start_activity(WorkItem::Shard(index), priority));
        for outcome in join_all(shards).await {
            outcome?;
        }
        Ok(())
    }
}

/// `priority` runs from 1, the highest, to 5.
fn create_options(priority: u32) -> ActivityOptions {
    let retry_policy = RetryPolicy::builder()
        .initial_interval(RETRY_DELAY)
        .backoff_coefficient(1.0)
        .maximum_attempts(MAX_ATTEMPTS);
    ActivityOptions::with_start_to_close_timeout(ACTIVITY_TIMEOUT)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(retry_policy.build())
        .priority(Priority::builder().priority_key(priority).build())
        .do_not_eagerly_execute(true)
        .build()
}
