//! Runs one job in a subprocess, with retries, for the server and the command line alike.

use std::{path::PathBuf, sync::Arc, time::Duration};

use uuid::Uuid;

use crate::{
    analysis::Options,
    cluster::{ClusterClient, create_workflow_id},
    error::Result,
    model::EngineSettings,
    pipeline::{PipelineEvent, WorkDirectory},
    results::Summary,
    storage::SlideLocation,
    subprocess::{ResultIdentity, SubprocessPool},
};

/// Consecutive attempts without progress. A crash or a timeout may have nothing to do with the slide.
const MAX_ATTEMPTS: u32 = 3;

/// What differs between the server and the command line.
pub trait JobHost: Send {
    /// Called before each attempt, because a link may have changed while the job waited.
    fn locate_slide(&self) -> impl Future<Output = Result<SlideLocation>> + Send;

    /// Returns the path at which the result is stored.
    fn attach_result(
        &mut self,
        slide: &SlideLocation,
        identity: &ResultIdentity,
    ) -> impl Future<Output = Result<PathBuf>> + Send;

    fn handle_event(&mut self, event: PipelineEvent);

    /// `None` runs the job on this machine.
    fn get_distribution(&self) -> Option<Distribution> {
        None
    }
}

pub struct Distribution {
    pub client: Arc<ClusterClient>,
    pub data_directory: PathBuf,
    pub job_id: Uuid,
    pub is_batch_job: bool,
}

pub struct JobRunner {
    pub subprocesses: SubprocessPool,
}

impl JobRunner {
    pub fn new(
        engine: EngineSettings,
        stall_timeout: Duration,
        max_concurrent_jobs: usize,
    ) -> Result<Self> {
        Ok(Self {
            subprocesses: SubprocessPool::new(Some(engine), stall_timeout, max_concurrent_jobs)?,
        })
    }

    /// Dropping the future kills the subprocess.
    pub async fn run_job(&self, options: &Options, host: &mut impl JobHost) -> Result<Summary> {
        let (mut attempt_count, mut progress) = (0, 0.0);
        loop {
            let previous_progress = progress;
            let outcome = self.run_attempt(options, host, &mut progress).await;
            attempt_count = if progress > previous_progress { 1 } else { attempt_count + 1 };
            match outcome {
                Err(error) if error.is_retryable() && attempt_count < MAX_ATTEMPTS => {
                    tracing::warn!(kind = ?error.kind, "trying again")
                }
                outcome => return outcome,
            }
        }
    }

    async fn run_attempt(
        &self,
        options: &Options,
        host: &mut impl JobHost,
        progress: &mut f64,
    ) -> Result<Summary> {
        let mut subprocess = self.subprocesses.acquire().await?;
        let slide = host.locate_slide().await?;
        let identity = subprocess.prepare(slide.clone(), options.clone()).await?;
        let is_complete =
            subprocess.open_result(&host.attach_result(&slide, &identity).await?).await?;
        let mut workflow = None;
        if let Some(distribution) = host.get_distribution().filter(|_| !is_complete) {
            let workflow_id = create_workflow_id(
                distribution.job_id,
                &identity.cache_key,
                distribution.is_batch_job,
            );
            subprocess
                .distribute(WorkDirectory::new(&distribution.data_directory, &workflow_id))
                .await?;
            workflow = Some((distribution.client, workflow_id));
        }
        let wait_for_workflow_error = async {
            match workflow {
                Some((client, workflow_id)) => client.run_workflow(&workflow_id).await,
                None => std::future::pending().await,
            }
        };
        let handle_event = |event| {
            if let PipelineEvent::Progress(fraction) = event {
                *progress = progress.max(fraction);
            }
            host.handle_event(event);
        };
        tokio::select! {
            outcome = subprocess.run(handle_event) => outcome,
            error = wait_for_workflow_error => Err(error),
        }
    }
}
