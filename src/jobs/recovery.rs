//! Rebuilds the job table from the result files, if `jobs.sqlite` or its WAL was lost.

use std::{collections::HashSet, fs};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{JobStatus, data_directory::DataDirectory};
use crate::{
    analysis::Options,
    error::Result,
    results::{Layer, ResultStore},
    util::write_atomically,
};

/// A second copy of the columns of a job that its result file does not hold.
#[derive(Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub id: Uuid,
    pub slide: String,
    pub path: String,
    pub created_at: Option<String>,
    pub result_key: String,
}

impl JobRecord {
    pub fn write(&self, directory: &DataDirectory) -> Result<()> {
        write_atomically(&directory.get_record_path(self.id), |writer| {
            Ok(serde_json::to_writer(writer, self)?)
        })
    }
}

/// Inserts a job for each record and each result file that the job table does not know.
pub(super) fn recover_jobs(connection: &Connection, directory: &DataDirectory) -> Result<()> {
    let select = |query: &str| -> rusqlite::Result<HashSet<String>> {
        connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
    };
    let known_ids = select("SELECT id FROM jobs")?;
    let mut known_keys = select("SELECT result_key FROM jobs WHERE result_key IS NOT NULL")?;
    let result_keys = directory.results.list_keys()?;

    let paths =
        fs::read_dir(directory.get_records_directory())?.flatten().map(|entry| entry.path());
    let mut records: Vec<JobRecord> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .filter(|path| {
            !known_ids.contains(&*path.file_stem().unwrap_or_default().to_string_lossy())
        })
        .filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())
        .collect();
    records.retain(|record| result_keys.contains(&record.result_key));
    records.sort_by(|a, b| a.created_at.cmp(&b.created_at));
    known_keys.extend(records.iter().map(|record| record.result_key.clone()));
    records.extend(result_keys.difference(&known_keys).map(|key| JobRecord {
        id: Uuid::new_v4(),
        slide: format!("(recovered result {key})"),
        path: String::new(),
        created_at: None,
        result_key: key.clone(),
    }));
    if records.is_empty() {
        return Ok(());
    }
    let transaction = connection.unchecked_transaction()?;
    records.iter().try_for_each(|record| insert_job(&transaction, directory, record))?;
    transaction.commit()?;
    tracing::warn!(
        "jobs.sqlite lacked {} jobs, which were recovered from their results",
        records.len()
    );
    Ok(())
}

/// An unfinished or unreadable result becomes a cancelled job, which keeps the file.
fn insert_job(
    connection: &Connection,
    directory: &DataDirectory,
    record: &JobRecord,
) -> Result<()> {
    let store = ResultStore::open(&directory.results.get_path(&record.result_key)).ok();
    let summary = store.as_ref().and_then(|store| store.summary().ok()?);
    let options = summary.as_ref().map(|summary| Options {
        region: store.and_then(|store| store.header().ok()??.region),
        ..summary.options.clone()
    });
    let status = if summary.is_some() { JobStatus::Done } else { JobStatus::Cancelled };
    connection.execute(
        "INSERT INTO jobs (id, slide, path, status, progress, created_at, size, layers, result_key, summary, has_masks, brief_options, has_region, changed_at)
         VALUES (?, ?, ?, ?, ?, coalesce(?, strftime('%Y-%m-%dT%H:%M:%SZ')), 0, ?, ?, ?, ?5, ?, ?, unixepoch())",
        params![
            record.id.to_string(),
            record.slide,
            record.path,
            status.as_str(),
            summary.is_some(),
            record.created_at,
            serde_json::to_string(&options.as_ref().map(Layer::list_for_options).unwrap_or_default())?,
            record.result_key,
            summary.as_ref().map(serde_json::to_string).transpose()?,
            serde_json::to_string(&summary.as_ref().map(|summary| summary.options.clone()).unwrap_or_default())?,
            options.as_ref().is_some_and(|options| options.region.is_some()),
        ],
    )?;
    connection.execute(
        "INSERT INTO job_options VALUES (last_insert_rowid(), ?)",
        [serde_json::to_string(&options.unwrap_or_default())?],
    )?;
    Ok(())
}
