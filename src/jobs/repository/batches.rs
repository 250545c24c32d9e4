//! Batches. Each row has a job, which is scheduled, resumed and distributed like any other.

use rusqlite::{Row, params};
use uuid::Uuid;

use super::{JobRepository, NewJob, get_id, get_json, get_optional_id};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    jobs::{Batch, BatchRow, BatchSlide, Overrides, RowOutcome, batch::StatusCounts},
    util::round_to,
};

/// Over all batches.
const MAX_QUEUED_ROWS: usize = 1_000_000;

impl JobRepository {
    pub fn insert_batch(
        &self,
        rows: &[BatchRow],
        options: &Options,
        webhook: Option<&str>,
    ) -> Result<Uuid> {
        self.directory.check_free_space()?;
        let queued_count: usize = self
            .select_value("SELECT coalesce(sum(queued), 0) FROM batches", [])?
            .unwrap_or_default();
        if queued_count + rows.len() > MAX_QUEUED_ROWS {
            return Err(Error::new(
                ErrorKind::QueueFull,
                format!(
                    "the queue is full: batches have {queued_count} slides waiting, and the limit is {MAX_QUEUED_ROWS}; try again later"
                ),
            ));
        }
        let id = Uuid::new_v4();
        self.run_transaction(|| {
            self.execute(
                "INSERT INTO batches (id, webhook) VALUES (?, ?)",
                params![id.to_string(), webhook],
            )?;
            self.execute(
                "INSERT INTO batch_options VALUES (?, ?)",
                [id.to_string(), serde_json::to_string(options)?],
            )?;
            rows.iter()
                .enumerate()
                .try_for_each(|(index, row)| self.insert_row(id, index, row, options))
        })?;
        Ok(id)
    }

    fn insert_row(
        &self,
        batch_id: Uuid,
        row_index: usize,
        row: &BatchRow,
        options: &Options,
    ) -> Result<()> {
        let job_id = self.insert_row_job(batch_id, &row.slide, &row.overrides, options)?;
        self.execute(
            "INSERT INTO batch_rows (batch_id, row_index, job_id, slide, sample_id, repeat, user_columns, overrides)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                batch_id.to_string(),
                row_index,
                job_id.to_string(),
                row.slide,
                row.sample_id,
                row.repeat,
                serde_json::to_string(&row.user_columns)?,
                serde_json::to_string(&row.overrides)?,
            ],
        )
        .map(drop)
    }

    fn insert_row_job(
        &self,
        batch_id: Uuid,
        slide: &str,
        overrides: &Overrides,
        base: &Options,
    ) -> Result<Uuid> {
        self.insert_job_rows(&NewJob {
            slide: slide.to_owned(),
            path: slide.into(),
            // An invalid override fails the job when it starts.
            options: overrides
                .apply_without_region(base)
                .unwrap_or_else(|_| Options { region: None, ..base.clone() }),
            options_json: serde_json::to_string(overrides)?,
            has_region: overrides.has_region() || base.region.is_some(),
            cost: 0.0,
            webhook: None,
            batch_id: Some(batch_id),
        })
    }

    /// Assigns scene 0 to the row of the running job `job_id`, and inserts a row for each other scene.
    pub fn split_row(&self, job_id: Uuid, scene_count: usize) -> Result<()> {
        let query = "SELECT id, batch_id, row_index FROM batch_rows WHERE job_id = ? AND status = 'running'";
        let parse_ids = |row: &Row<'_>| Ok((row.get::<_, i64>(0)?, get_id(row, 1)?, row.get(2)?));
        let Some((row_id, batch_id, row_index)) =
            self.select_rows(query, [job_id.to_string()], parse_ids)?.pop()
        else {
            return Ok(());
        };
        let (row, options) = (self.get_row_outcome(row_id)?.row, self.get_batch_options(batch_id)?);
        let create_row =
            |scene| BatchRow { overrides: row.overrides.clone().with_scene(scene), ..row.clone() };
        let overrides = serde_json::to_string(&create_row(0).overrides)?;
        self.run_transaction(|| {
            self.execute("UPDATE batch_rows SET overrides = ? WHERE id = ?", params![overrides, row_id])?;
            self.execute(
                "UPDATE job_options SET options = ? WHERE position = (SELECT position FROM jobs WHERE id = ?)",
                params![overrides, job_id.to_string()],
            )?;
            self.execute("UPDATE jobs SET brief_options = json_set(brief_options, '$.scene', 0) WHERE id = ?", [job_id.to_string()])?;
            (1..scene_count).try_for_each(|scene| self.insert_row(batch_id, row_index, &create_row(scene), &options))
        })
    }

    /// `concurrency` is the number of its jobs that run at once.
    pub fn get_batch(&self, id: Uuid, concurrency: usize) -> Result<Batch> {
        let query = "SELECT queued, running, done, failed, cancelled, created_at, run_seconds,
                            (SELECT total(progress) FROM jobs WHERE batch_id = ?1 AND status = 'running')
                     FROM batches WHERE id = ?1";
        let parse_batch = |row: &Row<'_>| {
            let (
                queued,
                running,
                done,
                failed,
                cancelled,
                created_at,
                run_seconds,
                running_progress,
            ): (_, _, _, _, _, _, f64, f64) = row.try_into()?;
            let counts = StatusCounts { queued, running, done, failed, cancelled };
            let (status, slide_count) =
                (counts.get_status(), queued + running + done + failed + cancelled);
            let remaining_count = (queued + running) as f64 - running_progress;
            // Most failures take no time, and would make the estimate too low.
            let seconds_left = (done > 0 && !status.is_terminal()).then(|| {
                round_to(
                    run_seconds / done as f64 * remaining_count
                        / concurrency.min(queued + running) as f64,
                    1,
                )
            });
            let progress =
                round_to(((done + failed) as f64 + running_progress) / slide_count as f64, 6);
            Ok(Batch {
                id,
                status,
                progress,
                seconds_left,
                slide_count,
                counts,
                created_at,
                slides: None,
            })
        };
        let batch = self.select_rows(query, [id.to_string()], parse_batch)?.pop();
        batch.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no batch {id}")))
    }

    /// Newest first.
    pub fn list_batch_ids(&self, limit: u32, offset: u32) -> Result<Vec<Uuid>> {
        self.select_ids(
            "SELECT id FROM batches ORDER BY position DESC LIMIT ? OFFSET ?",
            [limit, offset],
        )
    }

    pub fn list_batch_slides(&self, id: Uuid, limit: u32, offset: u32) -> Result<Vec<BatchSlide>> {
        let query = "SELECT job_id, slide, sample_id, status,
                            iif(status = 'failed', coalesce(error, (SELECT error FROM jobs WHERE jobs.id = job_id)), NULL)
                     FROM batch_rows WHERE batch_id = ? ORDER BY row_index, id LIMIT ? OFFSET ?";
        self.select_rows(query, params![id.to_string(), limit, offset], |row| {
            Ok(BatchSlide {
                id: get_optional_id(row, 0)?,
                slide: row.get(1)?,
                sample_id: row.get(2)?,
                status: row.get(3)?,
                error: row.get(4)?,
            })
        })
    }

    /// In the request's order.
    pub fn list_row_ids(&self, batch_id: Uuid) -> Result<Vec<i64>> {
        let query = "SELECT id FROM batch_rows WHERE batch_id = ? ORDER BY row_index, id";
        self.select_rows(query, [batch_id.to_string()], |row| row.get(0))
    }

    pub fn get_row_outcome(&self, row_id: i64) -> Result<RowOutcome> {
        let query = "SELECT batch_rows.slide, sample_id, user_columns, job_id, batch_rows.status,
                            coalesce(jobs.error, batch_rows.error), coalesce(jobs.summary, batch_rows.summary), repeat, overrides
                     FROM batch_rows LEFT JOIN jobs ON jobs.id = job_id WHERE batch_rows.id = ?";
        let outcomes = self.select_rows(query, [row_id], |row| {
            Ok(RowOutcome {
                row: BatchRow {
                    slide: row.get(0)?,
                    sample_id: row.get(1)?,
                    user_columns: get_json(row, 2)?,
                    repeat: row.get(7)?,
                    overrides: get_json(row, 8)?,
                },
                job_id: get_optional_id(row, 3)?,
                status: row.get(4)?,
                error: row.get(5)?,
                summary_json: row.get(6)?,
            })
        });
        outcomes?.pop().ok_or_else(|| Error::new(ErrorKind::NotFound, "the batch has been deleted"))
    }

    pub fn cancel_batch(&self, id: Uuid) -> Result<()> {
        let statement = "UPDATE jobs SET status = 'cancelled' WHERE batch_id = ? AND status IN ('queued', 'running')";
        self.write_with_reserve(|| self.execute(statement, [id.to_string()])).map(drop)
    }

    /// Gives each failed or cancelled row a new job. The old jobs stay, with their stored blocks.
    pub fn retry_batch(&self, id: Uuid) -> Result<()> {
        self.directory.check_free_space()?;
        let options = self.get_batch_options(id)?;
        let rows: Vec<(i64, String, Overrides)> = self.select_rows(
            "SELECT id, slide, overrides FROM batch_rows
             WHERE batch_id = ? AND status IN ('failed', 'cancelled') ORDER BY row_index, id",
            [id.to_string()],
            |row| Ok((row.get(0)?, row.get(1)?, get_json(row, 2)?)),
        )?;
        self.run_transaction(|| {
            rows.iter().try_for_each(|(row_id, slide, overrides)| {
                let job_id = self.insert_row_job(id, slide, overrides, &options)?;
                let statement = "UPDATE batch_rows SET job_id = ?, status = 'queued', error = NULL WHERE id = ?";
                self.execute(statement, params![job_id.to_string(), row_id]).map(drop)
            })
        })
    }

    fn get_batch_options(&self, id: Uuid) -> Result<Options> {
        let query = "SELECT options FROM batch_options WHERE batch_id = ?";
        let options = self.select_rows(query, [id.to_string()], |row| get_json(row, 0))?.pop();
        options.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no batch {id}")))
    }

    pub fn list_batch_job_ids(&self, id: Uuid) -> Result<Vec<Uuid>> {
        self.select_ids("SELECT id FROM jobs WHERE batch_id = ?", [id.to_string()])
    }

    /// Its jobs must have been deleted.
    pub fn delete_batch(&self, id: Uuid) -> Result<()> {
        self.write_with_reserve(|| {
            self.execute("DELETE FROM batches WHERE id = ?", [id.to_string()])
        })
        .map(drop)
    }

    /// Deletes the batches that are at least this old and have no job left.
    pub fn delete_expired_batches(&self, min_age_seconds: f64) -> Result<()> {
        let statement = "DELETE FROM batches WHERE unixepoch(created_at) <= unixepoch('subsec') - ?
                         AND NOT EXISTS (SELECT 1 FROM jobs WHERE batch_id = batches.id)";
        self.execute(statement, [min_age_seconds]).map(drop)
    }
}
