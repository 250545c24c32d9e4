//! Identifies a slide by the content of its files, independently of their paths and permissions.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};

use super::{
    SlideError,
    damage::{TileError, retry_io_errors},
    discovery::list_slide_files,
    remote,
};
use crate::storage::is_remote;

const BLOCK_BYTES: usize = 1 << 20;
const MAX_UNSAMPLED_BYTES: u64 = 32 << 20;
const SAMPLE_COUNT: u64 = 64;
const SAMPLE_BYTES: usize = 32 << 10;
/// Two writes this close in time may leave the same ctime, so a newer file's hash is not cached.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

type Hash = [u8; 32];
/// Device, inode, size, mtime, ctime, and whether the hash is of samples.
type CacheKey = (u64, u64, u64, [i64; 4], bool);

static HASHES: LazyLock<Cache<CacheKey, Hash>> = LazyLock::new(|| Cache::new(16_384));

/// A version that is fast enough for each viewer tile. Of a file over 32 MiB, it covers the size,
/// the mtime and evenly spaced samples.
pub fn fingerprint(path: &Path) -> Result<String, SlideError> {
    if is_remote(path) {
        return Ok(remote::compute_version(path)?);
    }
    // The error is reported when the slide is read.
    let hash = hash_slide(path, MAX_UNSAMPLED_BYTES, &|| {});
    Ok(hash.unwrap_or_else(|_| format!("unreadable {path:?}")))
}

/// Covers every byte, and reads a file again only after its inode has changed.
pub fn hash_content(path: &Path, send_heartbeat: &dyn Fn()) -> Result<String, SlideError> {
    if is_remote(path) {
        return fingerprint(path);
    }
    hash_slide(path, u64::MAX, send_heartbeat).map_err(|error| error.into_slide_error(path))
}

fn hash_slide(
    path: &Path,
    max_unsampled_bytes: u64,
    send_heartbeat: &dyn Fn(),
) -> Result<String, TileError> {
    let mut hasher = Sha256::new();
    for file in list_slide_files(path).iter().filter(|file| file.is_file()) {
        hasher.update(retry_io_errors(|| {
            hash_file(file, max_unsampled_bytes, send_heartbeat)
                .map_err(|error| TileError::classify(&error))
        })?);
    }
    Ok(hex::encode(hasher.finalize()))
}

fn hash_file(path: &Path, max_unsampled_bytes: u64, send_heartbeat: &dyn Fn()) -> io::Result<Hash> {
    let stat = fs::metadata(path)?;
    let is_sampled = stat.len() > max_unsampled_bytes;
    let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
    let key = (stat.dev(), stat.ino(), stat.len(), times, is_sampled);
    if let Some(hash) = HASHES.get(&key) {
        return Ok(hash);
    }
    let ctime = Duration::new(stat.ctime().max(0) as u64, stat.ctime_nsec() as u32);
    let is_cacheable = SystemTime::UNIX_EPOCH + ctime + TIMESTAMP_RESOLUTION < SystemTime::now();

    let (file, mut hasher) = (File::open(path)?, Sha256::new_with_prefix(stat.len().to_le_bytes()));
    let mut buffer = vec![0; if is_sampled { SAMPLE_BYTES } else { BLOCK_BYTES }];
    let offsets: Vec<u64> = if is_sampled {
        hasher.update(stat.mtime().to_le_bytes());
        let last_offset = stat.len() - SAMPLE_BYTES as u64;
        (0..SAMPLE_COUNT).map(|index| last_offset * index / (SAMPLE_COUNT - 1)).collect()
    } else {
        (0..stat.len()).step_by(BLOCK_BYTES).collect()
    };
    for (index, offset) in offsets.into_iter().enumerate() {
        let length = buffer.len().min((stat.len() - offset) as usize);
        file.read_exact_at(&mut buffer[..length], offset)?;
        // CRC-32 runs at the speed of memory, and misses one accidental change in 2^32.
        hasher.update(crc32fast::hash(&buffer[..length]).to_le_bytes());
        if index % 64 == 63 {
            send_heartbeat();
        }
    }
    let hash = hasher.finalize().into();
    if is_cacheable {
        HASHES.insert(key, hash);
    }
    Ok(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Overwrites one byte, and restores the mtime.
    fn patch_file(path: &Path, offset: u64) {
        let file = File::options().write(true).open(path).unwrap();
        let mtime = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(b"x", offset).unwrap();
        file.set_modified(mtime).unwrap();
    }

    #[test]
    fn only_a_change_of_content_changes_the_fingerprint() {
        let directory = tempfile::tempdir().unwrap();
        let [path, link, copy] =
            ["a.svs", "b.svs", "c.svs"].map(|name| directory.path().join(name));
        fs::write(&path, [7; 5000]).unwrap();
        let expected = fingerprint(&path).unwrap();
        fs::hard_link(&path, &link).unwrap();
        fs::set_permissions(&path, fs::metadata(&path).unwrap().permissions()).unwrap();
        fs::copy(&path, &copy).unwrap();
        assert_eq!([&path, &link, &copy].map(|path| fingerprint(path).unwrap()), [&*expected; 3]);
        patch_file(&path, 2500);
        assert_ne!(fingerprint(&path).unwrap(), expected);
    }

    #[test]
    fn content_hash_covers_the_bytes_between_the_samples() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_UNSAMPLED_BYTES + 1).unwrap();
        let before = hash_content(file.path(), &|| {}).unwrap();
        patch_file(file.path(), SAMPLE_BYTES as u64 + 1);
        assert_ne!(hash_content(file.path(), &|| {}).unwrap(), before);
    }
}
