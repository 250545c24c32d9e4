//! Runs one claimed job on the server, and records its progress and its outcome.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::{sync::watch, task::block_in_place, time::sleep};
use uuid::Uuid;

use super::{JobHost, JobService, Overrides, repository::ClaimedJob, runner::Distribution};
use crate::{
    analysis::Options,
    annotation::Region,
    error::{Error, Result},
    pipeline::PipelineEvent,
    storage::{SlideLocation, is_remote},
    subprocess::ResultIdentity,
    util::round_to,
};

const RETRY_DELAY: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Only a stored summary sets the progress to 1.
const MAX_RUNNING_PROGRESS: f64 = 0.99;

#[derive(Clone, Copy, Default)]
struct Progress {
    fraction: f64,
    has_masks: bool,
}

impl JobService {
    pub(super) async fn run_job(self: Arc<Self>, job: ClaimedJob) {
        tracing::info!("started");
        self.metrics.observe_queue_wait(job.batch_options_json.is_some(), job.queue_seconds);
        let (progress, receiver) = watch::channel(Progress::default());
        let mut host = ServerHost { service: &self, job: &job, progress };
        let run = async {
            let mut options = block_in_place(|| self.parse_options(&job))?;
            if job.batch_options_json.is_some() && options.scene.is_none() {
                options.scene = self.split_into_scenes(&job).await?;
            }
            self.runner.run_job(&options, &mut host).await
        };
        let outcome = Arc::new(tokio::select! {
            outcome = run => outcome,
            never = self.record_progress(job.id, receiver) => match never {},
        });
        match &*outcome {
            Ok(summary) => {
                // A cached result reports no progress.
                if host.progress.borrow().fraction > 0.0 {
                    self.metrics.tissue_area.inc_by(summary.measures.tissue.area_mm2);
                }
                tracing::info!(seconds = summary.timings.total_s, "done");
            }
            Err(error) => tracing::warn!(kind = ?error.kind, "failed"),
        }
        loop {
            let (id, outcome) = (job.id, Arc::clone(&outcome));
            match self.update_job(id, move |repository| repository.finish_job(id, &outcome)).await {
                Ok(()) => return,
                Err(error) => tracing::error!("the outcome cannot be recorded yet: {error}"),
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// If the file has several scenes, this job takes the first, and the batch gains a row for each other.
    async fn split_into_scenes(self: &Arc<Self>, job: &ClaimedJob) -> Result<Option<u32>> {
        let (id, slide) = (job.id, self.locate_slide(&job.path).await?);
        let scene_count = self.readers.count_scenes(slide).await?;
        if scene_count < 2 {
            return Ok(None);
        }
        self.update_job(id, move |repository| repository.split_row(id, scene_count)).await?;
        Ok(Some(0))
    }

    fn parse_options(&self, job: &ClaimedJob) -> Result<Options> {
        let Some(batch_options_json) = &job.batch_options_json else {
            return Ok(serde_json::from_str(&job.options_json)?);
        };
        let overrides: Overrides = serde_json::from_str(&job.options_json)?;
        overrides.apply(&serde_json::from_str(batch_options_json)?, |path| {
            let path = self.settings.roots.resolve(path)?.path;
            // Opening a pipe or a device would block.
            (is_remote(&path) || path.is_file())
                .ok_or_else(|| Error::invalid("it is not a regular file"))?;
            Region::from_file(&path.to_string_lossy()).map_err(Error::invalid)
        })
    }

    async fn record_progress(
        self: &Arc<Self>,
        id: Uuid,
        mut receiver: watch::Receiver<Progress>,
    ) -> ! {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            if receiver.has_changed().unwrap_or(false) {
                let Progress { fraction, has_masks } = *receiver.borrow_and_update();
                // If the disk is full, the analysis reports it.
                let _ = self
                    .update_job(id, move |repository| {
                        repository.set_progress(id, fraction, has_masks)
                    })
                    .await;
            }
        }
    }
}

struct ServerHost<'a> {
    service: &'a Arc<JobService>,
    job: &'a ClaimedJob,
    progress: watch::Sender<Progress>,
}

impl JobHost for ServerHost<'_> {
    async fn locate_slide(&self) -> Result<SlideLocation> {
        self.service.locate_slide(&self.job.path).await
    }

    async fn attach_result(
        &mut self,
        slide: &SlideLocation,
        identity: &ResultIdentity,
    ) -> Result<PathBuf> {
        let (id, path, identity) = (self.job.id, slide.path.clone(), identity.clone());
        self.progress.send_replace(Progress::default());
        self.service
            .update_job(id, move |repository| repository.attach_result(id, &path, &identity))
            .await
    }

    fn handle_event(&mut self, event: PipelineEvent) {
        match event {
            PipelineEvent::Heartbeat => {}
            PipelineEvent::MasksStored => {
                self.progress.send_modify(|progress| progress.has_masks = true)
            }
            PipelineEvent::Progress(fraction) => self.progress.send_modify(|progress| {
                progress.fraction = round_to(fraction, 4).min(MAX_RUNNING_PROGRESS)
            }),
        }
    }

    fn get_distribution(&self) -> Option<Distribution> {
        let settings = &self.service.settings;
        Some(Distribution {
            client: settings.cluster.clone()?,
            data_directory: settings.data_directory.clone(),
            job_id: self.job.id,
            is_batch_job: self.job.batch_options_json.is_some(),
        })
    }
}
