//! The layout of a server's data directory, and its lock.

use std::{
    fmt::Display,
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind, Result},
    results::ResultDirectory,
};

pub(super) const JOB_DATABASE: &str = "jobs.sqlite";
pub(super) const RESULTS: &str = "results";
pub(super) const JOB_RECORDS: &str = "job-records";
/// Released when the disk is full, so that a job's failure can still be recorded.
const RESERVE_BYTES: usize = 256 << 10;
/// With less free space than this, no job is accepted or started.
const MIN_FREE_BYTES: u64 = 1 << 20;

pub(super) struct DataDirectory {
    pub path: PathBuf,
    pub results: ResultDirectory,
    _lock: File,
}

impl DataDirectory {
    /// Creates the directory if needed, and locks it against other servers.
    pub fn open(path: &Path) -> Result<Self> {
        let convert_error = |error: std::io::Error| create_unusable_error(path, error);
        for name in [RESULTS, JOB_RECORDS] {
            // Results are patient data.
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path.join(name))
                .map_err(convert_error)?;
        }
        let lock = File::create(path.join("lock")).map_err(convert_error)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => create_unusable_error(path, "another Lamella server is using it; stop that one, or give this one its own --data"),
            TryLockError::Error(error) => convert_error(error),
        })?;
        let path = path.canonicalize()?;
        Ok(Self { results: ResultDirectory(path.join(RESULTS)), path, _lock: lock })
    }

    pub fn get_records_directory(&self) -> PathBuf {
        self.path.join(JOB_RECORDS)
    }

    pub fn get_record_path(&self, id: Uuid) -> PathBuf {
        self.get_records_directory().join(format!("{id}.json"))
    }

    pub fn get_free_bytes(&self) -> Option<u64> {
        let statistics = rustix::fs::statvfs(&self.path).ok()?;
        // Some network file systems report no size.
        (statistics.f_blocks > 0).then(|| statistics.f_bavail.saturating_mul(statistics.f_frsize))
    }

    pub fn check_free_space(&self) -> Result<()> {
        match self.get_free_bytes() {
            Some(free_bytes @ ..MIN_FREE_BYTES) => Err(Error::new(
                ErrorKind::DiskFull,
                format!(
                    "the disk is full: --data has {free_bytes} bytes free, and a job needs at least {MIN_FREE_BYTES}; delete jobs or free space"
                ),
            )),
            _ => Ok(()),
        }
    }

    pub fn get_result_bytes(&self, key: &str) -> u64 {
        self.results.get_path(key).metadata().map_or(0, |metadata| metadata.len())
    }

    pub fn sum_result_bytes(&self) -> Result<u64> {
        Ok(self.results.list_keys()?.iter().map(|key| self.get_result_bytes(key)).sum())
    }

    /// Ignores errors: on a full disk, the next call tries again.
    pub fn allocate_reserve(&self) {
        let path = self.path.join("reserve");
        let is_allocated =
            path.metadata().is_ok_and(|metadata| metadata.len() == RESERVE_BYTES as u64);
        if !is_allocated && self.check_free_space().is_ok() {
            let _ = fs::write(path, vec![1; RESERVE_BYTES]);
        }
    }

    pub fn release_reserve(&self) {
        let _ = fs::remove_file(self.path.join("reserve"));
    }
}

pub(super) fn create_unusable_error(path: &Path, reason: impl Display) -> Error {
    Error::invalid(format!("the data directory {} cannot be used: {reason}", path.display()))
}
