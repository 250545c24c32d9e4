//! `lamella worker`.

use std::path::PathBuf;

use super::{StallTimeout, listen_for_stop_signal};
use crate::{
    cluster::{ClusterSettings, run_worker},
    error::Error,
    model::EngineSettings,
};

#[derive(clap::Args)]
pub struct Worker {
    /// The Temporal server that `lamella serve --temporal` uses
    #[arg(long, env = "LAMELLA_TEMPORAL", value_name = "ADDRESS")]
    temporal: String,

    /// The server's data directory. Its slides must have the same paths here as there
    #[arg(long, env = "LAMELLA_DATA", value_name = "DIR", default_value = "lamella-data")]
    data: PathBuf,

    #[command(flatten)]
    task_queue: TaskQueue,

    #[command(flatten)]
    stall_timeout: StallTimeout,

    #[command(flatten)]
    engine: EngineSettings,
}

#[derive(clap::Args)]
pub(super) struct TaskQueue {
    /// Temporal's name for one server and its workers
    #[arg(long, env = "LAMELLA_TASK_QUEUE", value_name = "NAME", default_value = "lamella")]
    task_queue: String,
}

impl TaskQueue {
    pub fn into_settings(self, address: String) -> ClusterSettings {
        ClusterSettings { address, task_queue: self.task_queue }
    }
}

impl Worker {
    pub async fn run(self) -> Result<(), Error> {
        if !self.data.is_dir() {
            return Err(Error::invalid(format!(
                "there is no directory {}; give the server's data directory as --data",
                self.data.display()
            )));
        }
        let (cluster, stall_timeout) =
            (self.task_queue.into_settings(self.temporal), self.stall_timeout.to_duration());
        run_worker(cluster, &self.data, self.engine, stall_timeout, listen_for_stop_signal()?).await
    }
}
