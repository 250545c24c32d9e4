//! Objects in S3, named by paths of the form `s3://bucket/key`.

mod client;
mod error;
mod local_copy;
mod range_cache;
mod snapshot;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub(super) use self::{
    client::check_prefix,
    range_cache::{prefetch, read_range},
    snapshot::{Entry, find_entry, list_directory},
};
pub use self::{
    client::{list_recursively, set_heartbeat},
    local_copy::LocalCopy,
    snapshot::with_snapshot,
};
use crate::error::{Error, Result};

const SCHEME: &str = "s3://";

/// One version of an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub path: PathBuf,
    pub size: u64,
    /// Every read requires it, so that bytes of two versions are never mixed.
    etag: Option<String>,
    /// Equal versions have equal content.
    pub version: Arc<str>,
}

pub fn is_remote(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// Resolves `.` and `..`, and removes repeated and trailing slashes. It sends no request.
pub(super) fn normalize(url: &Path) -> Result<PathBuf> {
    let reject = |reason| Error::invalid(format!("{url:?} is not a valid S3 URL: {reason}"));
    let (bucket, key) = split_url(url).ok_or_else(|| reject("it is not UTF-8"))?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if !bucket.starts_with(char::is_alphanumeric) || !bucket.bytes().all(is_allowed) {
        return Err(reject("a bucket's name has only letters, digits, dots and hyphens"));
    }
    if key.contains(|character: char| character.is_ascii_control()) {
        return Err(reject("it has a control character"));
    }
    let mut segments = vec![bucket];
    for segment in key.split('/') {
        match segment {
            "" | "." => {}
            ".." if segments.len() == 1 => return Err(reject("`..` leads out of its bucket")),
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    Ok(format!("{SCHEME}{}", segments.join("/")).into())
}

/// The bucket and the key.
fn split_url(url: &Path) -> Option<(&str, &str)> {
    let remainder = url.to_str()?.strip_prefix(SCHEME)?;
    Some(remainder.split_once('/').unwrap_or((remainder, "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_normalized_within_their_bucket() {
        for (url, expected) in [
            ("s3://lab/", Some("s3://lab")),
            ("s3://lab/a//./b/../c d.svs", Some("s3://lab/a/c d.svs")),
            ("s3://lab/a/../../other/b.svs", None),
            ("s3:///a", None),
            ("s3://../a", None),
            ("s3://user@host/a", None),
            ("s3://lab/a\n", None),
        ] {
            let actual = normalize(Path::new(url)).ok();
            assert_eq!(actual.as_deref().and_then(Path::to_str), expected, "{url}");
        }
    }
}
