//! The operations that a server offers on batches.

use std::sync::Arc;

use uuid::Uuid;

use super::{Batch, BatchRow, JobService, JobStatus, RowOutcome, Topic, number_repeats};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
};

impl JobService {
    /// Opens no slide: each is validated when its job starts, and an error fails only that job.
    pub async fn submit_batch(
        self: &Arc<Self>,
        mut rows: Vec<BatchRow>,
        options: Options,
        webhook: Option<String>,
    ) -> Result<Uuid> {
        options.validate(&self.settings.engine.catalog())?;
        webhook.iter().try_for_each(|url| self.settings.webhooks.check_url(url).map(drop))?;
        number_repeats(&mut rows, str::to_owned);
        self.update(
            |_| false,
            move |repository| repository.insert_batch(&rows, &options, webhook.as_deref()),
        )
        .await
    }

    /// `limit` and `offset` select the page of `slides`.
    pub async fn get_batch(self: &Arc<Self>, id: Uuid, limit: u32, offset: u32) -> Result<Batch> {
        let concurrency = self.settings.concurrency;
        self.with_repository(move |repository| {
            let batch = repository.get_batch(id, concurrency)?;
            Ok(Batch { slides: Some(repository.list_batch_slides(id, limit, offset)?), ..batch })
        })
        .await
    }

    /// Newest first.
    pub async fn list_batches(self: &Arc<Self>, limit: u32, offset: u32) -> Result<Vec<Batch>> {
        let concurrency = self.settings.concurrency;
        self.with_repository(move |repository| {
            let ids = repository.list_batch_ids(limit, offset)?;
            ids.into_iter().map(|id| repository.get_batch(id, concurrency)).collect()
        })
        .await
    }

    /// Blocks. It holds the repository's lock for one row at a time.
    pub fn read_row_outcomes(&self, id: Uuid) -> Result<impl Iterator<Item = Result<RowOutcome>>> {
        let row_ids = self.repository.blocking_lock().list_row_ids(id)?;
        Ok(row_ids
            .into_iter()
            .map(|row_id| self.repository.blocking_lock().get_row_outcome(row_id)))
    }

    pub async fn cancel_batch(self: &Arc<Self>, id: Uuid) -> Result<()> {
        self.update(
            |_| true,
            move |repository| match repository.get_batch(id, 1)?.status {
                JobStatus::Done => Err(Error::new(
                    ErrorKind::Conflict,
                    format!("batch {id} cannot be cancelled: its status is done"),
                )),
                _ => repository.cancel_batch(id),
            },
        )
        .await
    }

    pub async fn retry_batch(self: &Arc<Self>, id: Uuid) -> Result<()> {
        self.update(
            move |topic| topic == Topic::Batch(id),
            move |repository| repository.retry_batch(id),
        )
        .await
    }

    /// Also deletes its jobs.
    pub async fn delete_batch(self: &Arc<Self>, id: Uuid) -> Result<()> {
        // Until none is left, because a concurrent retry adds jobs.
        loop {
            let job_ids = self.update(
                move |topic| topic == Topic::Batch(id),
                move |repository| {
                    repository.get_batch(id, 1)?;
                    let job_ids = repository.list_batch_job_ids(id)?;
                    if job_ids.is_empty() {
                        repository.delete_batch(id)?;
                    }
                    Ok(job_ids)
                },
            );
            match &job_ids.await?[..] {
                [] => return Ok(()),
                job_ids => self.delete_jobs(job_ids).await?,
            };
        }
    }
}
