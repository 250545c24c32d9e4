//! The file system's operations on paths, extended to `s3://` URLs.
//!
//! Those that return no error report a failed request through [`with_snapshot`].

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    LocalCopy, Object, StoredFile, convert_open_error, is_remote,
    s3::{self, Entry},
    with_snapshot,
};
use crate::{error::Result, util::files};

/// A URL is only normalized, so it need not exist.
pub fn canonicalize(path: &Path) -> Result<PathBuf> {
    match is_remote(path) {
        true => s3::normalize(path),
        false => path.canonicalize().map_err(|cause| convert_open_error(path, &cause)),
    }
}

/// Does not access the storage.
pub fn make_absolute(path: &Path) -> PathBuf {
    let absolute = (!is_remote(path)).then(|| std::path::absolute(path).ok());
    absolute.flatten().unwrap_or_else(|| path.to_owned())
}

/// As `Path::join`, for which a URL would be a relative path.
pub fn join_path(directory: &Path, path: &str) -> PathBuf {
    if is_remote(Path::new(path)) { path.into() } else { directory.join(path) }
}

pub fn is_file(path: &Path) -> bool {
    if is_remote(path) { find_object(path).is_ok() } else { path.is_file() }
}

pub fn is_directory(path: &Path) -> bool {
    match is_remote(path) {
        true => matches!(s3::find_entry(path), Ok(Entry::Directory)),
        false => path.is_dir(),
    }
}

/// False if S3 cannot tell.
pub fn is_missing(path: &Path) -> bool {
    if is_remote(path) { matches!(s3::find_entry(path), Ok(Entry::Absent)) } else { !path.exists() }
}

pub fn list_directory(directory: &Path) -> BTreeSet<PathBuf> {
    if is_remote(directory) {
        return s3::list_directory(directory).into_iter().flatten().collect();
    }
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// The current version of the object at `url`.
pub fn find_object(url: &Path) -> Result<Arc<Object>> {
    match s3::find_entry(url)? {
        Entry::Object(object) => Ok(object),
        _ => Err(convert_open_error(url, &io::Error::from_raw_os_error(libc::ENOENT))),
    }
}

/// `urls` are a slide's main file, and then its other files in or below the same directory.
pub fn create_local_copy(urls: &[PathBuf]) -> Result<LocalCopy> {
    LocalCopy::new(urls.iter().map(|url| find_object(url)).collect::<Result<_>>()?)
}

/// As [`files::read_text`].
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    if !is_remote(path) {
        return files::read_text(path, max_bytes);
    }
    let url = canonicalize(path).map_err(io::Error::other)?;
    with_snapshot(|| files::read_text_from(StoredFile::open(&url)?.into_reader(), path, max_bytes))
        .map_err(io::Error::other)?
}
