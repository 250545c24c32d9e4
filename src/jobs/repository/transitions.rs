//! The changes of a job's status.

use std::path::{Path, PathBuf};

use rusqlite::{Row, ToSql};
use uuid::Uuid;

use super::{JobRepository, get_id};
use crate::{
    error::{Error, ErrorKind, Result},
    jobs::{Job, JobStatus, recovery::JobRecord},
    results::Summary,
    subprocess::ResultIdentity,
};

#[derive(Clone, Copy)]
pub enum Queue {
    Interactive { cost_limit: f64 },
    Batch,
}

/// Its options are not parsed here, because a large region would hold the repository's lock too long.
pub struct ClaimedJob {
    pub id: Uuid,
    pub path: String,
    /// For a job of a batch, the overrides of `batch_options_json`.
    pub options_json: String,
    pub batch_options_json: Option<String>,
    pub cost: f64,
    pub queue_seconds: f64,
}

impl JobRepository {
    /// Marks the oldest eligible job of `queue` as running.
    pub fn claim_job(&mut self, queue: Queue) -> Result<Option<ClaimedJob>> {
        self.restore_state()?;
        let (index, condition, cost_limit) = match queue {
            Queue::Interactive { cost_limit } => ("interactive_queue", "IS NULL", cost_limit),
            Queue::Batch => ("batch_queue", "IS NOT NULL", f64::MAX),
        };
        let query = format!(
            "SELECT id, path, job_options.options, batch_options.options, size, unixepoch('subsec') - changed_at
             FROM jobs INDEXED BY {index} CROSS JOIN job_options USING (position) LEFT JOIN batch_options USING (batch_id)
             WHERE status = 'queued' AND jobs.batch_id {condition} AND size < ? ORDER BY jobs.position LIMIT 1"
        );
        let parse_job = |row: &Row<'_>| {
            Ok(ClaimedJob {
                id: get_id(row, 0)?,
                path: row.get(1)?,
                options_json: row.get(2)?,
                batch_options_json: row.get(3)?,
                cost: row.get(4)?,
                queue_seconds: row.get(5)?,
            })
        };
        let Some(job) = self.select_rows(&query, [cost_limit], parse_job)?.pop() else {
            return Ok(None);
        };
        // Otherwise every queued job would fail in turn.
        self.directory.check_free_space()?;
        self.execute("UPDATE jobs SET status = 'running' WHERE id = ?", [job.id.to_string()])?;
        Ok(Some(job))
    }

    /// Returns the result's path. If the key differs from that of an earlier attempt, the job starts over.
    pub fn attach_result(
        &self,
        id: Uuid,
        slide_path: &Path,
        identity: &ResultIdentity,
    ) -> Result<PathBuf> {
        let key = &identity.cache_key;
        self.update_running_job(
            id,
            "progress = iif(result_key IS ?2, progress, 0), has_masks = has_masks AND result_key IS ?2,
             result_key = ?2, slide_version = ?3, path = ?4",
            &[key, &identity.slide_version, &slide_path.to_string_lossy()],
        )?;
        let Job { slide, path, created_at, .. } = self.get_job(id)?;
        JobRecord { id, slide, path, created_at: Some(created_at), result_key: key.clone() }
            .write(&self.directory)?;
        self.remove_unused_results()?;
        Ok(self.directory.results.get_path(key))
    }

    pub fn set_progress(&self, id: Uuid, fraction: f64, has_masks: bool) -> Result<()> {
        self.update_running_job(
            id,
            "progress = max(progress, ?2), has_masks = has_masks OR ?3",
            &[&fraction, &has_masks],
        )
    }

    pub fn finish_job(&self, id: Uuid, outcome: &Result<Summary>) -> Result<()> {
        self.write_with_reserve(|| match outcome {
            Ok(summary) => self.update_running_job(
                id,
                "status = 'done', progress = 1, has_masks = 1, summary = ?2",
                &[&serde_json::to_string(summary)?],
            ),
            // The stored blocks are valid, and a new job resumes from them.
            Err(error) if error.kind == ErrorKind::Timeout => {
                self.update_running_job(id, "status = 'failed', error = ?2", &[&error.message])
            }
            Err(error) => self.update_running_job(
                id,
                "status = 'failed', result_key = NULL, error = ?2",
                &[&error.message],
            ),
        })?;
        self.remove_unused_results()
    }

    /// The job resumes from its stored blocks when it is claimed again.
    pub fn preempt_job(&self, id: Uuid) -> Result<()> {
        self.update_running_job(id, "status = 'queued'", &[])
    }

    /// For a job whose result is missing or corrupt.
    pub fn requeue_done_job(&self, id: Uuid) -> Result<()> {
        let statement =
            "UPDATE jobs SET status = 'queued', progress = 0, has_masks = 0, summary = NULL
                         WHERE id = ? AND status = 'done'";
        self.execute(statement, [id.to_string()]).map(drop)
    }

    /// Its stored blocks remain, for a later job with the same key.
    pub fn cancel_job(&self, id: Uuid) -> Result<Job> {
        let statement =
            "UPDATE jobs SET status = 'cancelled' WHERE id = ? AND status IN ('queued', 'running')";
        self.write_with_reserve(|| self.execute(statement, [id.to_string()]))?;
        let job = self.get_job(id)?;
        match job.status {
            JobStatus::Cancelled => Ok(job),
            status => Err(Error::new(
                ErrorKind::Conflict,
                format!("job {id} cannot be cancelled: its status is {}", status.as_str()),
            )),
        }
    }

    /// Has no effect on a job with another status, so that a cancellation is never overwritten.
    fn update_running_job(&self, id: Uuid, assignments: &str, values: &[&dyn ToSql]) -> Result<()> {
        let statement =
            format!("UPDATE jobs SET {assignments} WHERE id = ?1 AND status = 'running'");
        self.execute(&statement, &*[&[&id.to_string() as &dyn ToSql], values].concat()).map(drop)
    }
}
