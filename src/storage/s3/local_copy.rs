//! A bounded directory of downloaded slides, which the processes of one user share.
//!
//! Each entry has a lock file, which is empty until the download is complete. A reader holds it
//! shared for one read at a time, so an idle process keeps no entry from being evicted.

use std::{
    collections::VecDeque,
    env,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::{
    Object,
    client::{send_heartbeat, start_read},
    snapshot::track_error,
};
use crate::error::{Error, ErrorKind, Result};

const DEFAULT_GIGABYTES: f64 = 20.0;
const LOCK_FILE: &str = "lock";
/// Marks a subdirectory as an entry, so that nothing else is ever removed.
const ENTRY_EXTENSION: &str = "lamella-slide";
/// An entry that was read more recently belongs to a running job, which would download it again.
const MIN_IDLE_TIME: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const PART_BYTES: u64 = 4 << 20;
const CONCURRENT_PARTS: usize = 6;

pub struct LocalCopy {
    /// The first is the slide's main file, and the others are in or below its directory.
    objects: Vec<Arc<Object>>,
    cache_directory: PathBuf,
    /// Named after the versions of `objects`.
    entry: PathBuf,
}

impl LocalCopy {
    /// Downloads nothing yet.
    pub(in crate::storage) fn new(objects: Vec<Arc<Object>>) -> Result<Self> {
        let cache_directory = create_cache_directory()?;
        let mut copy = Self { objects, entry: PathBuf::new(), cache_directory };
        let mut hasher = Sha256::new();
        for object in &copy.objects {
            hasher.update(format!("{:?} {}\n", copy.to_local_path(object), object.version));
        }
        let name = format!("{}.{ENTRY_EXTENSION}", hex::encode(&hasher.finalize()[..16]));
        copy.entry = copy.cache_directory.join(name);
        Ok(copy)
    }

    /// Of the main file. It exists while the guard from [`Self::acquire`] does.
    pub fn get_path(&self) -> PathBuf {
        self.to_local_path(&self.objects[0])
    }

    fn to_local_path(&self, object: &Object) -> PathBuf {
        let directory = self.objects[0].path.parent().unwrap_or(Path::new(""));
        self.entry.join("files").join(object.path.strip_prefix(directory).unwrap_or(&object.path))
    }

    /// Downloads the files unless they are present. They stay until the returned guard is dropped.
    pub fn acquire(&self) -> Result<File> {
        track_error(|| {
            loop {
                if let Ok(lock) = File::open(self.entry.join(LOCK_FILE))
                    && was_locked(lock.try_lock_shared())?
                    && lock.metadata()?.len() > 0
                {
                    lock.set_modified(SystemTime::now())?;
                    return Ok(lock);
                }
                match self.reserve_entry()? {
                    Some(mut lock) => {
                        self.download()?;
                        lock.write_all(b"complete")?;
                    }
                    None => thread::sleep(POLL_INTERVAL),
                }
                send_heartbeat();
            }
        })
    }

    /// Returns the locked, empty entry, or `None` if other processes must finish first.
    fn reserve_entry(&self) -> Result<Option<File>> {
        let (required_bytes, max_bytes) =
            (self.objects.iter().map(|object| object.size).sum::<u64>(), read_limit()?);
        if required_bytes > max_bytes {
            return Err(Error::invalid(format!(
                "{} must be downloaded to be read, and its {} GB exceed LAMELLA_CACHE_GIGABYTES, which is {}",
                self.objects[0].path.display(),
                required_bytes as f64 / 1e9,
                max_bytes as f64 / 1e9
            )));
        }
        let cache_lock = File::open(create_cache_directory()?)?;
        cache_lock.lock()?;
        let mut entries = list_entries(&self.cache_directory)?;
        entries.sort_by_key(|entry| entry.last_use);
        let mut total_bytes: u64 = entries.iter().map(|entry| entry.byte_count).sum();
        for entry in entries {
            let is_idle = |time: SystemTime| !time.elapsed().is_ok_and(|age| age < MIN_IDLE_TIME);
            // An incomplete entry that nobody has locked is from an interrupted download.
            let is_evictable = entry.last_use.is_none_or(|time| {
                total_bytes + required_bytes > max_bytes
                    && entry.path != self.entry
                    && is_idle(time)
            });
            if is_evictable && entry.try_remove()? {
                total_bytes -= entry.byte_count;
            }
        }
        if self.entry.exists() || total_bytes + required_bytes > max_bytes {
            return Ok(None);
        }
        fs::create_dir(&self.entry)?;
        let lock = File::create(self.entry.join(LOCK_FILE))?;
        lock.lock()?;
        // Sparse files of the final size count against the limit from now on.
        for object in &self.objects {
            let path = self.to_local_path(object);
            path.parent().map(fs::create_dir_all).transpose()?;
            File::create(path)?.set_len(object.size)?;
        }
        Ok(Some(lock))
    }

    fn download(&self) -> Result<()> {
        let mut requests = self.objects.iter().flat_map(|object| {
            (0..object.size).step_by(PART_BYTES as usize).map(move |offset| {
                (object, offset, start_read(object, offset..object.size.min(offset + PART_BYTES)))
            })
        });
        let mut pending: VecDeque<_> = requests.by_ref().take(CONCURRENT_PARTS).collect();
        while let Some((object, offset, bytes)) = pending.pop_front() {
            let file = File::options().write(true).open(self.to_local_path(object))?;
            file.write_all_at(&bytes.wait()?, offset)?;
            if offset + PART_BYTES >= object.size {
                // After a power failure, a hole would read as a damaged tile.
                file.sync_data()?;
            }
            pending.extend(requests.next());
            send_heartbeat();
        }
        Ok(())
    }
}

struct CacheEntry {
    path: PathBuf,
    byte_count: u64,
    /// `None` while it is incomplete.
    last_use: Option<SystemTime>,
}

impl CacheEntry {
    /// Returns false if it is in use, or if its state has changed since it was listed.
    fn try_remove(&self) -> io::Result<bool> {
        let lock = File::options().append(true).create(true).open(self.path.join(LOCK_FILE))?;
        if !was_locked(lock.try_lock())? || read_last_use(&self.path) != self.last_use {
            return Ok(false);
        }
        // A reader that has already opened the lock file then finds the entry incomplete.
        lock.set_len(0)?;
        fs::remove_dir_all(&self.path).map(|()| true)
    }
}

fn read_last_use(entry: &Path) -> Option<SystemTime> {
    entry.join(LOCK_FILE).metadata().ok().filter(|stat| stat.len() > 0)?.modified().ok()
}

fn list_entries(cache_directory: &Path) -> io::Result<Vec<CacheEntry>> {
    let paths = fs::read_dir(cache_directory)?.flatten().map(|entry| entry.path());
    let describe = |path: PathBuf| {
        let files = WalkDir::new(path.join("files")).into_iter().flatten();
        let stats = files.filter_map(|file| file.metadata().ok()).filter(|stat| stat.is_file());
        let byte_count = stats.map(|stat| stat.len()).sum();
        CacheEntry { byte_count, last_use: read_last_use(&path), path }
    };
    let is_entry = |path: &PathBuf| path.extension() == Some(ENTRY_EXTENSION.as_ref());
    Ok(paths.filter(is_entry).map(describe).collect())
}

fn was_locked(outcome: Result<(), TryLockError>) -> io::Result<bool> {
    match outcome {
        Err(TryLockError::Error(error)) => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}

fn read_limit() -> Result<u64> {
    let Some(text) = env::var_os("LAMELLA_CACHE_GIGABYTES") else {
        return Ok((DEFAULT_GIGABYTES * 1e9) as u64);
    };
    let gigabytes = text.to_str().and_then(|text| text.parse::<f64>().ok());
    gigabytes.filter(|value| *value > 0.0).map(|value| (value * 1e9) as u64).ok_or_else(|| {
        Error::invalid(format!("LAMELLA_CACHE_GIGABYTES must be a number above 0, not {text:?}"))
    })
}

/// The default is not in /tmp, which is often held in memory.
fn create_cache_directory() -> Result<PathBuf> {
    let user_id = rustix::process::geteuid().as_raw();
    let parent = env::var_os("LAMELLA_CACHE").unwrap_or_else(|| "/var/tmp".into());
    let directory = Path::new(&parent).join(format!("lamella-cache-{user_id}"));
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let stat = directory.symlink_metadata()?;
        let is_private = stat.is_dir() && stat.uid() == user_id && stat.mode() & 0o007 == 0;
        is_private.ok_or_else(|| io::Error::other("other users can access it"))?;
        directory.canonicalize()
    };
    create().map_err(|error| {
        let message = format!(
            "{} cannot hold downloaded slides: {error}; name another directory in LAMELLA_CACHE",
            directory.display()
        );
        Error::new(ErrorKind::Conflict, message)
    })
}
