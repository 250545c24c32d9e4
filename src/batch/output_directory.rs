//! Gives each slide of a batch its own subdirectory of the output directory.

use std::{
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::records::Record;
use crate::{
    results::ResultDirectory,
    storage,
    util::{files, write_atomically},
};

/// Holds the stored result, from which an interrupted run resumes, and the slide's path.
const STATE_DIRECTORY: &str = ".lamella";

pub struct SlideDirectory {
    pub path: PathBuf,
    pub results: ResultDirectory,
    /// Another run on the same slide waits for this one.
    _lock: File,
}

impl SlideDirectory {
    /// The directory is named after the slide and its `variant`, with a hash if another slide has
    /// taken that name. A slide that has been moved keeps the directory of its `earlier_row`.
    pub fn claim(
        output_directory: &Path,
        slide: &Path,
        variant: &str,
        earlier_row: Option<&Record>,
    ) -> io::Result<Self> {
        let canonical_path = storage::canonicalize(slide).map_err(io::Error::other)?;
        let owner = canonical_path.as_os_str().as_bytes();
        let names = [
            slide.file_name().unwrap_or("slide".as_ref()).to_owned(),
            files::append_path_hash(slide, &canonical_path),
        ];
        let candidates = names.map(|mut name| {
            name.push(variant);
            (output_directory.join(name), owner)
        });
        let earlier = earlier_row.and_then(|row| {
            Some((
                output_directory.join(Path::new(row.get("folder")).file_name()?),
                row.get("path").as_bytes(),
            ))
        });
        // The name is also taken if the output directory contains the slide itself.
        let is_free = |path: &PathBuf| {
            !path.is_file() && path.canonicalize().ok().as_ref() != Some(&canonical_path)
        };
        for (path, earlier_owner) in
            earlier.into_iter().chain(candidates).filter(|(path, _)| is_free(path))
        {
            let state_directory = path.join(STATE_DIRECTORY);
            fs::create_dir_all(&state_directory)?;
            let lock = File::create(state_directory.join("lock"))?;
            lock.lock()?;
            let owner_file = state_directory.join("slide");
            if !owner_file.exists()
                || (earlier_owner != owner && fs::read(&owner_file)? == earlier_owner)
            {
                write_atomically(&owner_file, |writer| writer.write_all(owner))?;
            }
            if fs::read(&owner_file)? == owner {
                return Ok(Self { path, results: ResultDirectory(state_directory), _lock: lock });
            }
        }
        Err(io::Error::other("other slides have taken both names of its output directory"))
    }

    /// Such a directory holds images that are not slides.
    pub fn exists_at(path: &Path) -> bool {
        path.join(STATE_DIRECTORY).exists()
    }

    /// Moves `file_names` into a new subdirectory `previous-N`, and returns it.
    pub fn archive_files(
        &self,
        file_names: impl Iterator<Item = &'static str>,
    ) -> io::Result<PathBuf> {
        let mut paths = (1..).map(|index| self.path.join(format!("previous-{index}")));
        let archive = paths.find(|path| !path.exists()).unwrap_or_default();
        fs::create_dir(&archive)?;
        for name in file_names.filter(|name| self.path.join(name).exists()) {
            fs::rename(self.path.join(name), archive.join(name))?;
        }
        Ok(archive)
    }

    /// Removes the stored results of other options, models or versions of the slide.
    pub fn remove_other_results(&self, key: &str) -> io::Result<()> {
        self.results
            .list_keys()?
            .iter()
            .filter(|other| *other != key)
            .try_for_each(|other| self.results.remove(other))
    }
}
