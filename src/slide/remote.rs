//! What differs for slides in S3: how they are listed and versioned, and which are downloaded.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use sha2::{Digest, Sha256};

use super::discovery::{
    get_parent, has_dicom_signature, has_slide_extension, is_hidden, list_slide_files, may_be_dicom,
};
use crate::{
    error::{Error, ErrorKind, Result},
    storage::{self, LocalCopy, Object, StoredFile},
    util::files::has_extension,
};

/// In one directory, this many files without an extension are tested for DICOM's signature.
const MAX_SIGNATURE_PROBES: usize = 3;
/// Directories whose signatures are requested together.
const PROBE_BATCH_SIZE: usize = 64;

/// The path and the version of each slide under `prefix`, by the rules of `find_slides`.
pub fn find_remote_slides(prefix: &Path) -> Result<Vec<(PathBuf, String)>> {
    let is_candidate = |path: &Path| has_slide_extension(path) || may_be_dicom(path);
    let mut objects = storage::list_recursively(prefix, is_candidate)?;
    let mirax_directories: HashSet<_> = (objects.iter())
        .filter(|object| has_extension(&object.path, "mrxs"))
        .map(|object| object.path.with_extension(""))
        .collect();
    objects.retain(|object| {
        let mut ancestors = object.path.ancestors().take_while(|path| *path != prefix);
        !ancestors.any(|path| is_hidden(path) || mirax_directories.contains(path))
    });
    let (mut slides, mut series) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for object in &objects {
        if has_slide_extension(&object.path) {
            slides.push((object.path.clone(), object.version.to_string()));
        } else {
            series.entry(get_parent(&object.path)).or_default().push(Arc::clone(object));
        }
    }
    for batch in Vec::from_iter(series).chunks(PROBE_BATCH_SIZE) {
        let is_named = |objects: &[Arc<Object>]| {
            objects.iter().any(|object| has_extension(&object.path, "dcm"))
        };
        let open_probes = |objects: &[Arc<Object>]| -> Vec<_> {
            let count = if is_named(objects) { 0 } else { MAX_SIGNATURE_PROBES };
            let files = objects.iter().take(count).cloned().map(StoredFile::from_object);
            files.inspect(StoredFile::prefetch_header).collect()
        };
        let probes: Vec<_> = batch.iter().map(|(_, objects)| open_probes(objects)).collect();
        for ((directory, objects), files) in batch.iter().zip(probes) {
            if is_named(objects)
                || storage::with_snapshot(|| files.iter().any(has_dicom_signature))?
            {
                slides.push((directory.to_path_buf(), hash_versions(objects)));
            }
        }
    }
    slides.sort();
    Ok(slides)
}

fn hash_versions(objects: &[Arc<Object>]) -> String {
    let mut hasher = Sha256::new();
    objects.iter().for_each(|object| hasher.update(format!("{}\n", object.version)));
    hex::encode(hasher.finalize())
}

/// From the ETags of the slide's files.
pub(super) fn compute_version(url: &Path) -> Result<String> {
    storage::with_snapshot(|| {
        let objects = list_slide_files(url).into_iter().map(|file| storage::find_object(&file));
        Ok(hash_versions(&objects.collect::<Result<Vec<_>>>()?))
    })?
}

/// A slide for a library that reads only local files.
pub(super) struct LocalSlide {
    pub path: PathBuf,
    copy: Option<LocalCopy>,
}

impl LocalSlide {
    /// Downloads `path` with its companion files if it is remote. The guard is that of [`Self::acquire`].
    pub fn open(path: &Path) -> Result<(Self, Option<File>)> {
        if !storage::is_remote(path) {
            return Ok((Self { path: path.to_owned(), copy: None }, None));
        }
        let copy = storage::create_local_copy(&list_slide_files(path))?;
        let (guard, local_path) = (copy.acquire()?, copy.get_path());
        let is_outside = |file: &PathBuf| {
            !file.canonicalize().is_ok_and(|file| file.starts_with(get_parent(&local_path)))
        };
        if list_slide_files(&local_path).iter().any(is_outside) {
            let message = format!("{} names a file outside its directory", path.display());
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok((Self { path: local_path, copy: Some(copy) }, Some(guard)))
    }

    /// `path` can be read until the guard is dropped. An evicted copy is downloaded again.
    pub fn acquire(&self) -> Result<Option<File>> {
        self.copy.as_ref().map(LocalCopy::acquire).transpose()
    }
}
