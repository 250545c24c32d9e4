//! Copies a data directory while its server runs. The copy is itself a data directory.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use rusqlite::{
    Connection, OpenFlags,
    backup::{Backup, StepResult},
};

use super::data_directory::{JOB_DATABASE, JOB_RECORDS, RESULTS};
use crate::{
    error::{Error, ErrorKind, Result},
    util::{files::has_extension, sqlite::connect},
};

/// `output_directory` appears only when the copy is complete. Returns the number of results.
pub fn back_up(data_directory: &Path, output_directory: &Path) -> Result<usize> {
    if !data_directory.join(JOB_DATABASE).is_file() {
        return Err(Error::invalid(format!(
            "--data {} holds no {JOB_DATABASE}",
            data_directory.display()
        )));
    }
    let output_directory = &std::path::absolute(output_directory)?;
    if fs::read_dir(output_directory)
        .map_or(output_directory.exists(), |mut entries| entries.next().is_some())
    {
        return Err(Error::invalid(format!(
            "--out {} exists and is not an empty directory",
            output_directory.display()
        )));
    }
    let parent = output_directory.parent().unwrap_or(output_directory);
    fs::create_dir_all(parent)?;
    let staging = tempfile::Builder::new().prefix(".lamella-backup").tempdir_in(parent)?;
    let copy = staging.path().join("data");
    // The job table is first, so every job that it calls done has a complete result in the copy.
    copy_files(data_directory, &copy, "sqlite")?;
    let result_count = copy_files(&data_directory.join(RESULTS), &copy.join(RESULTS), "sqlite")?;
    copy_files(&data_directory.join(JOB_RECORDS), &copy.join(JOB_RECORDS), "json")?;
    let classifiers = crate::model::Catalog::CLASSIFIER_DIRECTORY;
    copy_files(&data_directory.join(classifiers), &copy.join(classifiers), "json")?;
    rustix::fs::syncfs(File::open(&copy)?).map_err(std::io::Error::from)?;
    fs::rename(&copy, output_directory)?;
    File::open(parent)?.sync_all()?;
    Ok(result_count)
}

fn copy_files(source_directory: &Path, target_directory: &Path, extension: &str) -> Result<usize> {
    DirBuilder::new().mode(0o700).create(target_directory)?;
    if !source_directory.exists() {
        return Ok(0);
    }
    let mut file_count = 0;
    for entry in fs::read_dir(source_directory)? {
        let name = entry?.file_name();
        let (source, target) = (source_directory.join(&name), target_directory.join(&name));
        if !has_extension(&source, extension) {
            continue;
        }
        let copy_bytes = || Ok(fs::copy(&source, &target).map(drop)?);
        let outcome = match extension {
            "sqlite" => copy_database(&source, &target).or_else(|error| match error.kind {
                // The server recomputes a corrupt result, from the copy too.
                ErrorKind::Corrupt if name != JOB_DATABASE => copy_bytes(),
                _ => Err(error),
            }),
            _ => copy_bytes(),
        };
        match outcome {
            Ok(()) => file_count += 1,
            // Its job has just been deleted.
            Err(_) if !source.exists() => crate::util::files::remove_if_exists(&target)?,
            Err(error) => {
                return Err(Error::new(
                    error.kind,
                    format!("{} cannot be copied: {error}", source.display()),
                ));
            }
        }
    }
    Ok(file_count)
}

fn copy_database(source: &Path, target: &Path) -> Result<()> {
    let (source, mut target) = (connect(source, OpenFlags::empty())?, Connection::open(target)?);
    target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    // In one step, because a concurrent write would restart a copy in several.
    match Backup::new(&source, &mut target)?.step(-1)? {
        StepResult::Done => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Conflict,
            "the database is locked; if the server was started on a full disk, restart it",
        )),
    }
}
