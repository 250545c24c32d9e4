//! Opens the results of jobs, and requeues a job whose result is missing or corrupt.

use std::{
    num::NonZeroUsize,
    path::Path,
    sync::{Arc, Mutex},
};

use lru::LruCache;
use uuid::Uuid;

use super::{JobService, JobStatus};
use crate::{
    error::{Error, ErrorKind, Result},
    results::SlideResult,
    util::{files::FileStamp, lock},
};

const MAX_OPEN_RESULTS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// Complete results by key. One whose file has changed is opened, and so verified, again.
pub(super) struct ResultCache(Mutex<LruCache<String, (FileStamp, Arc<SlideResult>)>>);

impl Default for ResultCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_OPEN_RESULTS)))
    }
}

impl ResultCache {
    fn get_or_open(&self, key: String, path: &Path) -> Result<Arc<SlideResult>> {
        let stamp = FileStamp::read(path).ok();
        match lock(&self.0).get(&key) {
            Some((cached_stamp, result)) if Some(*cached_stamp) == stamp => {
                return Ok(Arc::clone(result));
            }
            _ => {}
        }
        self.remove(&key);
        let result = Arc::new(SlideResult::open(path)?);
        if let Some(stamp) = stamp.filter(|_| result.summary.is_some()) {
            lock(&self.0).put(key, (stamp, Arc::clone(&result)));
        }
        Ok(result)
    }

    pub fn remove(&self, key: &str) {
        lock(&self.0).pop(key);
    }
}

impl JobService {
    pub async fn get_result(self: &Arc<Self>, id: Uuid) -> Result<Arc<SlideResult>> {
        self.open_result(id, false).await
    }

    /// As [`Self::get_result`], but a job that is not done gives what it has stored so far.
    pub async fn get_partial_result(self: &Arc<Self>, id: Uuid) -> Result<Arc<SlideResult>> {
        self.open_result(id, true).await
    }

    async fn open_result(
        self: &Arc<Self>,
        id: Uuid,
        allow_partial: bool,
    ) -> Result<Arc<SlideResult>> {
        let (status, key) =
            self.with_repository(move |repository| repository.get_status_and_key(id)).await?;
        let is_done = status == JobStatus::Done;
        let key = key.filter(|_| is_done || allow_partial).ok_or_else(|| {
            Error::new(
                ErrorKind::Conflict,
                format!("job {id} has no result: its status is {}", status.as_str()),
            )
        })?;
        let path = self.directory.results.get_path(&key);
        match self.run_blocking(move |service| service.open_results.get_or_open(key, &path)).await {
            outcome if !is_done => outcome,
            Ok(result) if result.summary.is_some() => Ok(result),
            // `Conflict` is a missing or empty file.
            Err(error) if !matches!(error.kind, ErrorKind::Corrupt | ErrorKind::Conflict) => {
                Err(error)
            }
            _ => Err(self.recompute_result(id).await?),
        }
    }

    /// Returns the error for the client. If the slide is gone or has changed, the job keeps its summary.
    async fn recompute_result(self: &Arc<Self>, id: Uuid) -> Result<Error> {
        let job = self.get_job(id).await?;
        let consequence = match self.get_slide_version(&job.path).await {
            Err(error) => format!("cannot be recomputed: {error}"),
            Ok(current) if job.slide_version.is_some_and(|version| version != current) => {
                "cannot be recomputed: the slide has changed; submit a new job".to_owned()
            }
            Ok(_) => {
                self.update_job(id, move |repository| repository.requeue_done_job(id)).await?;
                "is being recomputed; repeat the request when the job is done again".to_owned()
            }
        };
        tracing::error!(job_id = %id, "the stored result is missing or corrupt");
        Ok(Error::new(
            ErrorKind::Conflict,
            format!("the stored result of job {id} is missing or corrupt, and {consequence}"),
        ))
    }
}
