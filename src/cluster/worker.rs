//! A cluster's worker. It runs one work item at a time, in a subprocess.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_macros::activities;
use temporalio_sdk::{
    ApplicationFailure, Runtime, WorkerOptions,
    activities::{ActivityContext, ActivityError},
    runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
};

use super::{
    BATCH_SUFFIX, ClusterClient, ClusterSettings, client::TIMEOUT_FAILURE_TYPE,
    workflow::AnalyseSlide,
};
use crate::{
    error::{self, Error, ErrorKind},
    model::EngineSettings,
    pipeline::{WorkDirectory, WorkItem, Workload},
    subprocess::SubprocessPool,
};

/// A cancellation arrives in the response to a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A worker that fails at once must not use up an item's attempts while the others are busy.
/// Also, a cancelled job's work directory may be removed just before the cancellation arrives.
const DELAY_AFTER_ERROR: Duration = Duration::from_secs(1);
/// How long a work item may continue after a request to stop.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);

pub struct ClusterWorker {
    data_directory: PathBuf,
    subprocesses: SubprocessPool,
}

pub async fn run_worker(
    settings: ClusterSettings,
    data_directory: &Path,
    engine: EngineSettings,
    stall_timeout: Duration,
    stop_signal: impl Future<Output = ()> + Send + 'static,
) -> error::Result<()> {
    let subprocesses = SubprocessPool::new(Some(engine), stall_timeout, 1)?;
    subprocesses.acquire().await?.warm_up().await?;
    let activities = ClusterWorker { data_directory: data_directory.to_owned(), subprocesses };
    let ClusterClient { client, task_queue } = ClusterClient::connect(settings).await?;
    let poll_tasks = async {
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(8))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
        let options = WorkerOptions::new(&task_queue)
            .register_workflow::<AnalyseSlide>()?
            .register_activities(activities)
            .deployment_options(WorkerDeploymentOptions::from_build_id(
                env!("CARGO_PKG_VERSION").to_owned(),
            ))
            .tuner(tuner.build())
            .max_heartbeat_throttle_interval(HEARTBEAT_INTERVAL)
            .graceful_shutdown_period(SHUTDOWN_GRACE_PERIOD)
            .build();
        let runtime = Runtime::from_current_tokio(Default::default())?;
        let mut worker = temporalio_sdk::Worker::new(&runtime, client, options)?;
        let shut_down = worker.shutdown_handle();
        println!("Lamella is working for the task queue {task_queue}");
        let force_shutdown = async {
            stop_signal.await;
            shut_down();
            // A graceful shutdown needs Temporal, which may be unreachable.
            tokio::time::sleep(SHUTDOWN_GRACE_PERIOD * 2).await;
        };
        tokio::select! {
            outcome = worker.run() => outcome?,
            () = force_shutdown => {}
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    poll_tasks.await.map_err(|error| Error::internal(format!("Temporal: {error}")))
}

#[activities]
impl ClusterWorker {
    /// The histories of running workflows store the activity's name.
    #[activity(name = "Member::contribute")]
    pub async fn run_activity(
        self: Arc<Self>,
        context: ActivityContext,
        input: (String, WorkItem),
    ) -> Result<Workload, ActivityError> {
        let ((workflow_id, item), start_time) = (input, Instant::now());
        let job_id = workflow_id.split('.').next().unwrap_or_default();
        tracing::debug!(job_id, step = ?item, "started");
        let attempt = async {
            let outcome = self.run_work_item(&workflow_id, item).await;
            if outcome.as_ref().is_err_and(|error| error.kind != ErrorKind::InvalidInput) {
                tokio::time::sleep(DELAY_AFTER_ERROR).await;
            }
            outcome
        };
        let outcome = tokio::select! {
            outcome = attempt => outcome,
            never = send_heartbeats(&context) => match never {},
            () = context.cancelled() => {
                tracing::info!(job_id, step = ?item, "cancelled");
                return Err(ActivityError::cancelled());
            }
        };
        outcome
            .inspect(|_| tracing::info!(job_id, step = ?item, seconds = start_time.elapsed().as_secs_f32(), "done"))
            .inspect_err(|error| tracing::warn!(job_id, step = ?item, "failed: {error}"))
            .map_err(convert_to_activity_error)
    }
}

impl ClusterWorker {
    /// Dropping the future kills the subprocess.
    async fn run_work_item(&self, workflow_id: &str, item: WorkItem) -> error::Result<Workload> {
        if !workflow_id
            .trim_end_matches(BATCH_SUFFIX)
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || b"-.".contains(&byte))
        {
            return Err(Error::invalid(format!(
                "{workflow_id:?} is not the id of a Lamella workflow"
            )));
        }
        let directory = WorkDirectory::new(&self.data_directory, workflow_id);
        self.subprocesses.acquire().await?.run_work_item(directory, item).await
    }
}

/// Invalid input fails on every worker. Any other error is retried, possibly on another worker.
fn convert_to_activity_error(error: Error) -> ActivityError {
    if error.kind == ErrorKind::InvalidInput {
        return ActivityError::application(ApplicationFailure::non_retryable(error));
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let verb = if error.kind == ErrorKind::Conflict { "refused the job" } else { "failed" };
    let type_name = (error.kind == ErrorKind::Timeout).then(|| TIMEOUT_FAILURE_TYPE.to_owned());
    let failure = ApplicationFailure::builder(format!("the worker on {host} {verb}: {error}"));
    ActivityError::application(failure.maybe_type_name(type_name).build())
}

async fn send_heartbeats(context: &ActivityContext) -> ! {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        let _ = context.record_heartbeat(()).await;
    }
}
