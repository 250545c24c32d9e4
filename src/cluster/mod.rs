//! Distributes jobs over machines. Temporal does the queueing, the retries and the heartbeats.

#[cfg(feature = "cluster")]
mod client;
#[cfg(not(feature = "cluster"))]
mod disabled;
#[cfg(feature = "cluster")]
mod worker;
#[cfg(feature = "cluster")]
mod workflow;

#[cfg(not(feature = "cluster"))]
pub use self::disabled::{ClusterClient, run_worker};
#[cfg(feature = "cluster")]
pub use self::{client::ClusterClient, worker::run_worker};

/// A workflow's only input is its id, so the id carries the priority.
const BATCH_SUFFIX: &str = ".batch";

pub fn create_workflow_id(job_id: uuid::Uuid, cache_key: &str, is_batch_job: bool) -> String {
    format!("{job_id}.{cache_key}{}", if is_batch_job { BATCH_SUFFIX } else { "" })
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub struct ClusterSettings {
    pub address: String,
    pub task_queue: String,
}
