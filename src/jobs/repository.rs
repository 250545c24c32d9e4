//! The job database: opening it, and inserting and reading jobs.

mod batches;
mod deletion;
mod deliveries;
#[cfg(test)]
mod tests;
mod transitions;

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Row, params,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use rusqlite_migration::M;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use uuid::Uuid;

pub(super) use self::{
    deliveries::Delivery,
    transitions::{ClaimedJob, Queue},
};
use super::{
    Job, JobStatus,
    data_directory::{DataDirectory, JOB_DATABASE, create_unusable_error},
    recovery::recover_jobs,
};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    results::Layer,
    util::sqlite::{connect, migrate},
};

const MIGRATIONS: &[M<'static>] = &[
    M::up(include_str!("migrations/1_initial.sql")),
    M::up(include_str!("migrations/2_pending_deletions.sql")),
    M::up(include_str!("migrations/3_has_masks.sql")),
    M::up(include_str!("migrations/4_operations.sql")),
    M::up(include_str!("migrations/5_batches.sql")),
];

pub(super) struct NewJob {
    pub slide: String,
    pub path: PathBuf,
    /// Without its region, which is only in `options_json`.
    pub options: Options,
    pub options_json: String,
    pub has_region: bool,
    pub cost: f64,
    pub webhook: Option<String>,
    pub batch_id: Option<Uuid>,
}

/// Selects the jobs that meet all of its conditions.
#[derive(Clone, Default)]
pub struct JobFilter {
    /// As it is submitted. The slide need not exist any more.
    pub slide: Option<String>,
    pub status: Option<JobStatus>,
    pub is_terminal: bool,
    /// The job's status has not changed for this many seconds.
    pub min_age_seconds: Option<f64>,
}

pub(super) struct JobRepository {
    connection: Connection,
    pub directory: Arc<DataDirectory>,
    is_restored: bool,
}

impl JobRepository {
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Arc::new(DataDirectory::open(path)?);
        let is_disk_full = directory.check_free_space().is_err();
        let open_connection = || {
            let mut connection =
                connect(&directory.path.join(JOB_DATABASE), OpenFlags::SQLITE_OPEN_CREATE)?;
            if is_disk_full {
                directory.release_reserve();
                // This mode needs no shared-memory file, but locks out `lamella backup`.
                connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
            }
            migrate(&mut connection, MIGRATIONS)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST",
            )?;
            connection.set_prepared_statement_cache_capacity(64);
            Ok::<_, Error>(connection)
        };
        let connection = open_connection().map_err(|error| create_unusable_error(path, error))?;
        let mut repository = Self { connection, directory, is_restored: false };
        match repository.restore_state() {
            Err(error) if is_disk_full => tracing::error!("no job can be started yet: {error}"),
            outcome => outcome?,
        }
        Ok(repository)
    }

    /// Requeues the jobs that were running, and recovers those that the database has lost.
    fn restore_state(&mut self) -> Result<()> {
        if !self.is_restored {
            self.remove_unused_results()?;
            self.connection
                .execute("UPDATE jobs SET status = 'queued' WHERE status = 'running'", [])?;
            recover_jobs(&self.connection, &self.directory)?;
            self.is_restored = true;
        }
        self.directory.allocate_reserve();
        Ok(())
    }

    pub fn insert_job(&self, job: &NewJob, queue_limit: usize) -> Result<Job> {
        self.check_queue_capacity(queue_limit)?;
        self.get_job(self.run_transaction(|| self.insert_job_rows(job))?)
    }

    fn insert_job_rows(&self, job: &NewJob) -> Result<Uuid> {
        let id = Uuid::new_v4();
        self.execute(
            "INSERT INTO jobs (id, slide, path, size, layers, brief_options, has_region, webhook, batch_id, changed_at)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, unixepoch('subsec'))",
            params![
                id.to_string(),
                job.slide,
                job.path.to_string_lossy(),
                job.cost,
                serde_json::to_string(&Layer::list_for_options(&job.options))?,
                serde_json::to_string(&job.options)?,
                job.has_region,
                job.webhook,
                job.batch_id.map(String::from),
            ],
        )?;
        self.execute(
            "INSERT INTO job_options VALUES (last_insert_rowid(), ?)",
            [&job.options_json],
        )?;
        Ok(id)
    }

    /// Jobs of batches do not count.
    pub fn check_queue_capacity(&self, queue_limit: usize) -> Result<()> {
        self.directory.check_free_space()?;
        let query = "SELECT count(*) FROM jobs INDEXED BY interactive_queue WHERE status = 'queued' AND batch_id IS NULL";
        if self.select_value::<usize>(query, [])? >= Some(queue_limit) {
            return Err(Error::new(
                ErrorKind::QueueFull,
                format!("the queue is full, with {queue_limit} jobs waiting; try again later"),
            ));
        }
        Ok(())
    }

    pub fn count_jobs(&self, status: JobStatus) -> Result<usize> {
        let count =
            self.select_value("SELECT count(*) FROM jobs WHERE status = ?", [status.as_str()])?;
        Ok(count.unwrap_or_default())
    }

    pub fn get_job(&self, id: Uuid) -> Result<Job> {
        let mut query = self.connection.prepare_cached(
            "SELECT slide, status, progress, summary, error, created_at,
                    iif(has_masks AND result_key IS NOT NULL, layers, '[]'),
                    brief_options, has_region, batch_id, path, slide_version
             FROM jobs WHERE id = ?",
        )?;
        let parse_job = |row: &Row<'_>| {
            let summary = row.get::<_, Option<String>>(3)?.map(RawValue::from_string).transpose();
            Ok(Job {
                id,
                slide: row.get(0)?,
                status: row.get(1)?,
                progress: row.get(2)?,
                summary: summary.map_err(FromSqlError::other)?,
                error: row.get(4)?,
                created_at: row.get(5)?,
                layers: get_json(row, 6)?,
                options: get_json(row, 7)?,
                has_region: row.get(8)?,
                batch_id: get_optional_id(row, 9)?,
                path: row.get(10)?,
                slide_version: row.get(11)?,
                slide_changed: false,
            })
        };
        query
            .query_one([id.to_string()], parse_job)
            .optional()?
            .ok_or_else(|| create_no_job_error(id))
    }

    /// Cheaper than [`Self::get_job`], because it does not read the summary.
    pub fn get_status_and_key(&self, id: Uuid) -> Result<(JobStatus, Option<String>)> {
        let mut query =
            self.connection.prepare_cached("SELECT status, result_key FROM jobs WHERE id = ?")?;
        let state = query.query_one([id.to_string()], |row| row.try_into()).optional()?;
        state.ok_or_else(|| create_no_job_error(id))
    }

    /// Newest first. `paths` are the canonical paths that `filter.slide` may have had.
    pub fn list_job_ids(
        &self,
        filter: &JobFilter,
        paths: &[PathBuf],
        limit: u32,
        offset: u32,
    ) -> Result<Vec<Uuid>> {
        let conditions = [
            (filter.slide.is_some(), "(slide = ?1 OR path IN (SELECT value FROM json_each(?2)))"),
            (filter.status.is_some(), "status = ?3"),
            (filter.is_terminal, "status NOT IN ('queued', 'running')"),
            (filter.min_age_seconds.is_some(), "changed_at <= unixepoch('subsec') - ?4"),
        ];
        let conditions =
            conditions.map(|(is_used, condition)| if is_used { condition } else { "true" });
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        // Sorting the matches of `jobs_by_age` is cheaper than scanning every job for its age.
        let order = if filter.min_age_seconds.is_some() { "+position" } else { "position" };
        self.select_ids(
            &format!(
                "SELECT id FROM jobs WHERE {} ORDER BY {order} DESC LIMIT ?5 OFFSET ?6",
                conditions.join(" AND ")
            ),
            params![
                filter.slide,
                serde_json::to_string(&paths)?,
                filter.status.map(JobStatus::as_str),
                filter.min_age_seconds,
                limit,
                offset
            ],
        )
    }

    fn execute(&self, statement: &str, parameters: impl rusqlite::Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(statement)?.execute(parameters)?)
    }

    fn select_value<T: FromSql>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
    ) -> Result<Option<T>> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_row(parameters, |row| row.get(0))
            .optional()?)
    }

    fn select_rows<T>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
        parse: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(query)?
            .query_map(parameters, parse)?
            .collect::<Result<_, _>>()?)
    }

    fn select_ids(&self, query: &str, parameters: impl rusqlite::Params) -> Result<Vec<Uuid>> {
        self.select_rows(query, parameters, |row| get_id(row, 0))
    }

    fn run_transaction<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.connection.unchecked_transaction()?;
        let output = write()?;
        transaction.commit()?;
        Ok(output)
    }

    /// For writes that must succeed on a full disk.
    fn write_with_reserve<T>(&self, write: impl Fn() -> Result<T>) -> Result<T> {
        write().or_else(|_| {
            self.directory.release_reserve();
            // After a checkpoint, the write-ahead log reuses its own space.
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            write()
        })
    }
}

impl FromSql for JobStatus {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_str(value.as_str()?).map_err(FromSqlError::other)
    }
}

fn create_no_job_error(id: Uuid) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no job {id}"))
}

fn get_id(row: &Row<'_>, index: usize) -> rusqlite::Result<Uuid> {
    Ok(get_optional_id(row, index)?.ok_or(FromSqlError::InvalidType)?)
}

fn get_optional_id(row: &Row<'_>, index: usize) -> rusqlite::Result<Option<Uuid>> {
    let id = row.get_ref(index)?.as_str_or_null()?.map(str::parse).transpose();
    Ok(id.map_err(FromSqlError::other)?)
}

fn get_json<T: DeserializeOwned>(row: &Row<'_>, index: usize) -> rusqlite::Result<T> {
    Ok(serde_json::from_str(row.get_ref(index)?.as_str()?).map_err(FromSqlError::other)?)
}
