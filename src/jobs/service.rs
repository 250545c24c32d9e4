//! The operations that a server offers on jobs.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Notify, watch},
    task::spawn_blocking,
    time::timeout,
};
use uuid::Uuid;

use super::{
    Job, JobFilter, JobRunner, JobStatus, Retention, Snapshot, Topic, WebhookSettings,
    data_directory::DataDirectory,
    events::EventHub,
    metrics::JobMetrics,
    repository::{JobRepository, NewJob},
    result_access::ResultCache,
    scheduler::MAX_OVERTAKING_JOBS,
};
use crate::{
    analysis::Options,
    cluster::ClusterClient,
    error::{Error, ErrorKind, Result},
    model::EngineSettings,
    storage::{SlideLocation, SlideRoots},
    subprocess::ReaderPool,
};

/// Jobs that are deleted under one hold of the repository's lock.
const DELETION_CHUNK_SIZE: usize = 200;
/// Slow slide storage must not delay a job's status by more than this.
const VERSION_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ServiceSettings {
    pub data_directory: PathBuf,
    pub roots: SlideRoots,
    pub engine: EngineSettings,
    pub queue_limit: usize,
    pub cluster: Option<Arc<ClusterClient>>,
    /// How many jobs start whatever their cost.
    pub concurrency: usize,
    pub stall_timeout: Duration,
    pub retention: Retention,
    pub webhooks: WebhookSettings,
}

pub struct JobService {
    pub settings: ServiceSettings,
    pub readers: ReaderPool,
    pub metrics: JobMetrics,
    pub(super) runner: JobRunner,
    /// Wakes the dispatcher.
    pub(super) queue_changed: Notify,
    pub(super) is_warm: AtomicBool,
    pub(super) directory: Arc<DataDirectory>,
    pub(super) open_results: ResultCache,
    events: EventHub,
    /// Asynchronous, so that a request that waits for it holds no thread.
    pub(super) repository: Arc<Mutex<JobRepository>>,
}

impl JobService {
    pub fn open(settings: ServiceSettings) -> Result<Arc<Self>> {
        let repository = JobRepository::open(&settings.data_directory)?;
        // Interactive jobs and batch jobs each have `concurrency`.
        let max_running_jobs = 2 * settings.concurrency + MAX_OVERTAKING_JOBS;
        Ok(Arc::new(Self {
            readers: ReaderPool::new(settings.stall_timeout)?,
            runner: JobRunner::new(
                settings.engine.clone(),
                settings.stall_timeout,
                max_running_jobs,
            )?,
            settings,
            metrics: JobMetrics::default(),
            events: EventHub::default(),
            queue_changed: Notify::new(),
            is_warm: AtomicBool::new(false),
            directory: Arc::clone(&repository.directory),
            repository: Arc::new(Mutex::new(repository)),
            open_results: ResultCache::default(),
        }))
    }

    /// Fails with the reason why a new job would not start now.
    pub fn check_ready(&self) -> Result<()> {
        self.directory.check_free_space()?;
        self.is_warm.load(Ordering::Relaxed).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "the models are still loading; jobs are accepted and will wait",
            )
        })
    }

    pub async fn locate_slide(self: &Arc<Self>, slide: &str) -> Result<SlideLocation> {
        let slide = slide.to_owned();
        self.run_blocking(move |service| service.settings.roots.resolve(&slide)).await
    }

    /// Validates everything that needs no pixels before it stores the job.
    pub async fn submit_job(
        self: &Arc<Self>,
        slide: String,
        options: Options,
        webhook: Option<String>,
    ) -> Result<Job> {
        let (catalog, queue_limit) = (self.settings.engine.catalog(), self.settings.queue_limit);
        options.validate(&catalog)?;
        webhook.iter().try_for_each(|url| self.settings.webhooks.check_url(url).map(drop))?;
        let location = self.locate_slide(&slide).await?.select_image(options.scene, options.plane);
        self.with_repository(move |repository| repository.check_queue_capacity(queue_limit))
            .await?;
        let description = self.readers.describe_slide(location.clone()).await?;
        let job = self.run_blocking(move |_| {
            let slide_size = description.size;
            let options = Options {
                region: options.region.map(|region| region.align_to(description.origin)),
                ..options
            };
            let pixel_size =
                options.validate_for_slide(slide_size, description.pixel_size, &catalog)?;
            let pixel_count = options
                .region
                .as_ref()
                .map_or(slide_size.to_f64().area(), |region| region.get_union(slide_size).area());
            Ok(NewJob {
                slide,
                path: location.path,
                cost: pixel_size.square_millimetres(pixel_count) * options.estimate_relative_cost(),
                options_json: serde_json::to_string(&options)?,
                has_region: options.region.is_some(),
                options: Options { region: None, ..options },
                webhook,
                batch_id: None,
            })
        });
        let job = job.await?;
        self.update(|_| false, move |repository| repository.insert_job(&job, queue_limit)).await
    }

    pub async fn get_job(self: &Arc<Self>, id: Uuid) -> Result<Job> {
        self.with_repository(move |repository| repository.get_job(id)).await
    }

    /// Sets `slide_changed`. A slide that is missing counts as unchanged. Returns false after a timeout.
    pub async fn check_slide_version(self: &Arc<Self>, job: &mut Job) -> bool {
        let Some(version) = job.slide_version.as_ref().filter(|_| job.status == JobStatus::Done)
        else {
            return true;
        };
        let Ok(current_version) =
            timeout(VERSION_CHECK_TIMEOUT, self.get_slide_version(&job.path)).await
        else {
            return false;
        };
        job.slide_changed =
            current_version.is_ok_and(|current_version| current_version != *version);
        true
    }

    pub(super) async fn get_slide_version(self: &Arc<Self>, slide: &str) -> Result<String> {
        self.readers.get_version(self.locate_slide(slide).await?).await
    }

    /// Newest first.
    pub async fn list_job_ids(
        self: &Arc<Self>,
        filter: JobFilter,
        limit: u32,
        offset: u32,
    ) -> Result<Vec<Uuid>> {
        let paths = match filter.slide.clone() {
            Some(slide) => {
                self.run_blocking(move |service| service.settings.roots.list_possible_paths(&slide))
                    .await?
            }
            None => Vec::new(),
        };
        self.with_repository(move |repository| {
            repository.list_job_ids(&filter, &paths, limit, offset)
        })
        .await
    }

    /// Removes ids from the end of `ids`, and returns their jobs until these hold about `max_bytes`.
    pub async fn take_jobs(
        self: &Arc<Self>,
        mut ids: Vec<Uuid>,
        max_bytes: usize,
    ) -> Result<(Vec<Job>, Vec<Uuid>)> {
        self.with_repository(move |repository| {
            let (mut jobs, mut byte_count) = (Vec::new(), 0);
            while let Some(id) = ids.pop_if(|_| byte_count < max_bytes) {
                match repository.get_job(id) {
                    Ok(job) => {
                        byte_count += size_of::<Job>()
                            + job.summary.as_ref().map_or(0, |summary| summary.get().len());
                        jobs.push(job);
                    }
                    Err(error) if error.kind == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            Ok((jobs, ids))
        })
        .await
    }

    pub async fn cancel_job(self: &Arc<Self>, id: Uuid) -> Result<Job> {
        self.update_job(id, move |repository| repository.cancel_job(id)).await
    }

    /// Returns how many of the jobs existed.
    pub async fn delete_jobs(self: &Arc<Self>, ids: &[Uuid]) -> Result<usize> {
        let mut deleted_count = 0;
        for chunk in ids.chunks(DELETION_CHUNK_SIZE).map(<[_]>::to_vec) {
            let service = Arc::clone(self);
            let delete = move |repository: &mut JobRepository| {
                // An open file keeps its disk space.
                let keys = chunk.iter().filter_map(|id| repository.get_status_and_key(*id).ok()?.1);
                keys.for_each(|key| service.open_results.remove(&key));
                repository.delete_jobs(&chunk)
            };
            deleted_count += self.update(|_| true, delete).await?;
        }
        Ok(deleted_count)
    }

    /// The channel closes when the job or the batch is deleted.
    pub async fn subscribe(self: &Arc<Self>, topic: Topic) -> Result<watch::Receiver<Snapshot>> {
        if let Some(receiver) = self.events.subscribe(topic) {
            return Ok(receiver);
        }
        let service = Arc::clone(self);
        self.with_repository(move |repository| {
            Ok(service.events.open_topic(topic, service.load_snapshot(repository, topic)?))
        })
        .await
    }

    fn load_snapshot(&self, repository: &JobRepository, topic: Topic) -> Result<Snapshot> {
        match topic {
            Topic::Job(id) => {
                repository.get_job(id).and_then(|job| Snapshot::new(job.status, &job))
            }
            Topic::Batch(id) => repository
                .get_batch(id, self.settings.concurrency)
                .and_then(|batch| Snapshot::new(batch.status, &batch)),
        }
    }

    pub(super) async fn with_repository<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&mut JobRepository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut repository = Arc::clone(&self.repository).lock_owned().await;
        spawn_blocking(move || query(&mut repository)).await?
    }

    pub(super) async fn update_job<T: Send + 'static>(
        self: &Arc<Self>,
        id: Uuid,
        write: impl FnOnce(&mut JobRepository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.update(move |topic| topic == Topic::Job(id) || matches!(topic, Topic::Batch(_)), write)
            .await
    }

    /// Notifies the subscribers and the dispatcher, even if the caller's future is dropped.
    pub(super) async fn update<T: Send + 'static>(
        self: &Arc<Self>,
        is_affected: impl Fn(Topic) -> bool + Send + 'static,
        write: impl FnOnce(&mut JobRepository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = Arc::clone(self);
        self.with_repository(move |repository| {
            let outcome = write(repository);
            service.events.publish(is_affected, |topic| service.load_snapshot(repository, topic));
            service.queue_changed.notify_one();
            outcome
        })
        .await
    }

    pub(super) async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = Arc::clone(self);
        spawn_blocking(move || task(&service)).await?
    }
}
