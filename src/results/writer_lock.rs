//! Gives each result file one writer at a time, across processes.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A separate file is locked: on NFS, a lock on the database would conflict with SQLite's own.
pub struct WriterLock {
    path: PathBuf,
    _file: File,
}

impl WriterLock {
    /// Calls `send_heartbeat` periodically while another writer holds the lock.
    pub fn acquire(result_file: &Path, mut send_heartbeat: impl FnMut()) -> io::Result<Self> {
        let path = result_file.with_extension("lock");
        loop {
            let file = File::create(&path)?;
            match file.try_lock() {
                Ok(()) => {
                    // The previous holder may have unlinked the file after it was opened here.
                    let inode = file.metadata()?.ino();
                    if path.metadata().is_ok_and(|current| current.ino() == inode) {
                        return Ok(Self { path, _file: file });
                    }
                }
                Err(TryLockError::WouldBlock) => {
                    send_heartbeat();
                    thread::sleep(POLL_INTERVAL);
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        // A file that remains is reused by the next writer.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_writers_hold_the_lock_one_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let (result_file, holder_count) =
            (directory.path().join("key.sqlite"), AtomicUsize::new(0));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let _lock = WriterLock::acquire(&result_file, || {}).unwrap();
                    assert_eq!(holder_count.fetch_add(1, Ordering::SeqCst), 0);
                    thread::sleep(Duration::from_millis(10));
                    holder_count.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
