//! The server's loop that starts admitted jobs, and aborts cancelled and preempted ones.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tokio::{
    task::{self, AbortHandle, JoinSet},
    time::sleep,
};
use tracing::Instrument;
use uuid::Uuid;

use super::{
    JobService, JobStatus,
    repository::{ClaimedJob, Queue},
    scheduler::{PREEMPTION_DELAY, get_batch_capacity, get_cost_limit},
};
use crate::{
    error::{ErrorKind, Result},
    pipeline::WorkDirectory,
};

/// The longest that the loop sleeps while a preemption or a retry is pending.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

struct RunningJob {
    id: Uuid,
    cost: f64,
    is_batch_job: bool,
    start_time: Instant,
    task: AbortHandle,
}

type RunningJobs = HashMap<task::Id, RunningJob>;

impl JobService {
    /// Fails only during start-up. Dropping the future kills the subprocesses.
    pub async fn run(self: Arc<Self>) -> Result<!> {
        tokio::select! {
            outcome = self.dispatch_jobs() => outcome,
            outcome = self.deliver_webhooks() => outcome,
            never = self.enforce_retention() => never,
        }
    }

    async fn dispatch_jobs(self: &Arc<Self>) -> Result<!> {
        self.readers.warm_up().await?;
        self.runner.subprocesses.acquire().await?.warm_up().await?;
        self.is_warm.store(true, Ordering::Relaxed);
        let (mut running, mut tasks, mut has_error) = (RunningJobs::new(), JoinSet::new(), false);
        self.clean_up_workflows().await;
        loop {
            self.stop_jobs(&running).await;
            let claim = self.claim_job(&running).await;
            match &claim {
                Err(error) if !has_error => tracing::error!("no job can be started: {error}"),
                _ => {}
            }
            has_error = claim.is_err();
            if let Ok(Some(job)) = claim {
                // A job that was requeued a moment ago may still have its previous task.
                running
                    .values()
                    .filter(|other| other.id == job.id)
                    .for_each(|other| other.task.abort());
                let (id, cost, is_batch_job) = (job.id, job.cost, job.batch_options_json.is_some());
                let span = tracing::info_span!("job", job_id = %id);
                let task = tasks.spawn(Arc::clone(self).run_job(job).instrument(span));
                running.insert(
                    task.id(),
                    RunningJob { id, cost, is_batch_job, start_time: Instant::now(), task },
                );
                continue;
            }
            tokio::select! {
                () = self.queue_changed.notified() => {}
                () = sleep(POLL_INTERVAL), if has_error || running.len() > 1 => {}
                Some(outcome) = tasks.join_next_with_id() => {
                    running.remove(&outcome.map_or_else(|error| error.id(), |(id, ())| id));
                    self.runner.subprocesses.trim_idle(self.settings.concurrency);
                    self.clean_up_workflows().await;
                }
            }
        }
    }

    async fn get_status(self: &Arc<Self>, id: Uuid) -> Result<JobStatus, ErrorKind> {
        let state = self.with_repository(move |repository| repository.get_status_and_key(id)).await;
        state.map(|(status, _)| status).map_err(|error| error.kind)
    }

    fn get_batch_capacity(&self, interactive_count: usize) -> usize {
        get_batch_capacity(
            interactive_count,
            self.settings.concurrency,
            self.settings.cluster.is_some(),
        )
    }

    async fn stop_jobs(self: &Arc<Self>, running: &RunningJobs) {
        let is_delayed =
            |job: &&RunningJob| !job.is_batch_job && job.start_time.elapsed() >= PREEMPTION_DELAY;
        let must_preempt =
            self.get_batch_capacity(running.values().filter(is_delayed).count()) == 0;
        for &RunningJob { id, is_batch_job, ref task, .. } in running.values() {
            if is_batch_job && must_preempt && self.get_status(id).await == Ok(JobStatus::Running) {
                // If this fails, the job continues.
                let _ = self.update_job(id, move |repository| repository.preempt_job(id)).await;
            }
            if let Ok(JobStatus::Cancelled | JobStatus::Queued) | Err(ErrorKind::NotFound) =
                self.get_status(id).await
            {
                task.abort();
            }
        }
    }

    async fn claim_job(self: &Arc<Self>, running: &RunningJobs) -> Result<Option<ClaimedJob>> {
        let costs: Vec<_> =
            running.values().filter(|job| !job.is_batch_job).map(|job| job.cost).collect();
        let queues = [
            get_cost_limit(&costs, self.settings.concurrency)
                .map(|cost_limit| Queue::Interactive { cost_limit }),
            (running.len() - costs.len() < self.get_batch_capacity(costs.len()))
                .then_some(Queue::Batch),
        ];
        for queue in queues.into_iter().flatten() {
            if let Some(job) =
                self.with_repository(move |repository| repository.claim_job(queue)).await?
            {
                self.update_job(job.id, |_| Ok(())).await?;
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// Cancels the workflows of jobs that have ended, and removes their work directories.
    async fn clean_up_workflows(self: &Arc<Self>) {
        let entries = fs::read_dir(WorkDirectory::get_parent(&self.settings.data_directory));
        for entry in entries.into_iter().flatten().flatten() {
            let workflow_id = entry.file_name().to_string_lossy().into_owned();
            let Some(Ok(id)) = workflow_id.split_once('.').map(|(id, _)| id.parse()) else {
                continue;
            };
            let delay = match self.get_status(id).await {
                // So that a workflow that is about to complete is not recorded as cancelled.
                Ok(JobStatus::Done) => Duration::from_secs(1),
                Ok(JobStatus::Failed | JobStatus::Cancelled) | Err(ErrorKind::NotFound) => {
                    Duration::ZERO
                }
                _ => continue,
            };
            self.settings
                .cluster
                .iter()
                .for_each(|client| client.cancel_workflow(&workflow_id, delay));
            // If a worker is writing there, the next call removes it.
            let _ = task::block_in_place(|| fs::remove_dir_all(entry.path()));
        }
    }
}
