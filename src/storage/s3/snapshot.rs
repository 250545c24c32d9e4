//! One consistent view of S3 for the duration of an operation on a thread.
//!
//! Finding and opening a slide asks about the same paths many times, and treats many failures as
//! an absent file or tag. A snapshot asks S3 once, and keeps a failure from passing for absence.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Object, client, split_url};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(in crate::storage) enum Entry {
    Object(Arc<Object>),
    /// A prefix that has objects.
    Directory,
    Absent,
}

#[derive(Default)]
struct Snapshot {
    entries: HashMap<PathBuf, Entry>,
    listings: HashMap<PathBuf, Vec<PathBuf>>,
    first_error: Option<Error>,
}

thread_local! {
    static SNAPSHOT: RefCell<Option<Snapshot>> = const { RefCell::new(None) };
}

/// Runs `operation`, and fails if any of its requests did. A nested call shares the outer snapshot.
pub fn with_snapshot<T>(operation: impl FnOnce() -> T) -> Result<T> {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            SNAPSHOT.set(None);
        }
    }
    let _reset = SNAPSHOT.with_borrow(Option::is_none).then(|| {
        SNAPSHOT.set(Some(Snapshot::default()));
        Reset
    });
    let output = operation();
    track_error(|| Ok(output))
}

fn access<T>(action: impl FnOnce(&mut Snapshot) -> Option<T>) -> Option<T> {
    SNAPSHOT.with_borrow_mut(|snapshot| action(snapshot.as_mut()?))
}

/// After an error in this snapshot, `request` is not sent.
pub(super) fn track_error<T>(request: impl FnOnce() -> Result<T>) -> Result<T> {
    if let Some(error) = access(|snapshot| snapshot.first_error.clone()) {
        return Err(error);
    }
    request().inspect_err(|error| {
        access(|snapshot| snapshot.first_error.replace(error.clone()));
    })
}

pub(in crate::storage) fn find_entry(url: &Path) -> Result<Entry> {
    let known = access(|snapshot| {
        let is_listed = url.parent().is_some_and(|parent| snapshot.listings.contains_key(parent));
        snapshot.entries.get(url).cloned().or(is_listed.then_some(Entry::Absent))
    });
    if let Some(entry) = known {
        return Ok(entry);
    }
    let is_bucket = split_url(url).is_some_and(|(_, key)| key.is_empty());
    let entry = track_error(|| {
        let object = if is_bucket { Ok(None) } else { client::find_object(url) };
        match object {
            Ok(Some(object)) if object.size > 0 => Ok(Entry::Object(object)),
            // With ListBucket on only some prefixes, S3 answers 403 for a key that is absent.
            Err(error) if error.kind != ErrorKind::Forbidden => Err(error),
            _ if !list_directory(url)?.is_empty() => Ok(Entry::Directory),
            object => Ok(object?.map_or(Entry::Absent, Entry::Object)),
        }
    })?;
    access(|snapshot| snapshot.entries.insert(url.to_owned(), entry.clone()));
    Ok(entry)
}

pub(in crate::storage) fn list_directory(url: &Path) -> Result<Vec<PathBuf>> {
    if let Some(paths) = access(|snapshot| snapshot.listings.get(url).cloned()) {
        return Ok(paths);
    }
    let (objects, prefixes) = track_error(|| client::list_children(url))?;
    let objects = objects.into_iter().map(|object| (object.path.clone(), Entry::Object(object)));
    let entries: Vec<_> =
        objects.chain(prefixes.into_iter().map(|path| (path, Entry::Directory))).collect();
    let paths: Vec<_> = entries.iter().map(|(path, _)| path.clone()).collect();
    access(|snapshot| {
        for (path, entry) in entries {
            snapshot.entries.entry(path).or_insert(entry);
        }
        snapshot.listings.insert(url.to_owned(), paths.clone())
    });
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_error_fails_the_snapshot_and_not_the_next() {
        let outcome = with_snapshot(|| {
            let _ = with_snapshot(|| track_error::<()>(|| Err(Error::invalid("first"))));
            track_error::<()>(|| unreachable!("no request follows an error")).is_ok()
        });
        assert_eq!(outcome.unwrap_err().message, "first");
        assert!(with_snapshot(|| track_error(|| Ok(())).is_ok()).unwrap());
    }
}
