//! Deletes ended jobs by age, and by the total size of the results.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{JobFilter, JobService};
use crate::error::Result;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The interval is this many times the duration of a pass, which grows with the number of results.
const IDLE_FACTOR: u32 = 50;

/// Without a limit, nothing is deleted.
#[derive(Clone, Copy, Default)]
pub struct Retention {
    pub max_age_seconds: Option<f64>,
    pub max_result_bytes: Option<u64>,
}

impl JobService {
    pub(super) async fn enforce_retention(self: &Arc<Self>) -> ! {
        let Retention { max_age_seconds, max_result_bytes } = self.settings.retention;
        if max_age_seconds.is_none() && max_result_bytes.is_none() {
            std::future::pending::<()>().await;
        }
        loop {
            let start_time = Instant::now();
            let delete = async {
                Ok::<_, crate::error::Error>(
                    self.delete_by_age(max_age_seconds).await?
                        + self.delete_by_size(max_result_bytes).await?,
                )
            };
            match delete.await {
                Ok(0) => {}
                Ok(deleted_count) => tracing::info!("retention deleted {deleted_count} jobs"),
                Err(error) => tracing::error!("retention failed: {error}"),
            }
            sleep((start_time.elapsed() * IDLE_FACTOR).clamp(MIN_INTERVAL, 60 * MIN_INTERVAL))
                .await;
        }
    }

    async fn delete_by_age(self: &Arc<Self>, max_age_seconds: Option<f64>) -> Result<usize> {
        let Some(seconds) = max_age_seconds else { return Ok(0) };
        let filter =
            JobFilter { is_terminal: true, min_age_seconds: Some(seconds), ..JobFilter::default() };
        let deleted_count =
            self.delete_jobs(&self.list_job_ids(filter, u32::MAX, 0).await?).await?;
        self.with_repository(move |repository| repository.delete_expired_batches(seconds)).await?;
        Ok(deleted_count)
    }

    async fn delete_by_size(self: &Arc<Self>, max_bytes: Option<u64>) -> Result<usize> {
        let Some(max_bytes) = max_bytes else { return Ok(0) };
        let mut total_bytes =
            self.run_blocking(|service| service.directory.sum_result_bytes()).await?;
        if total_bytes <= max_bytes {
            return Ok(0);
        }
        let mut keys =
            self.with_repository(|repository| repository.list_idle_result_keys()).await?;
        // The newest stays even if it exceeds the limit alone, so that its client can download it.
        keys.pop();
        let mut deleted_count = 0;
        for key in keys {
            if total_bytes <= max_bytes {
                break;
            }
            total_bytes = total_bytes.saturating_sub(self.directory.get_result_bytes(&key));
            let ids = self
                .with_repository(move |repository| repository.list_ended_jobs_of_result(&key))
                .await?;
            deleted_count += self.delete_jobs(&ids).await?;
        }
        Ok(deleted_count)
    }
}
