//! A directory of result files, each named by its cache key.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use crate::util::files::remove_if_exists;

const KEY_LENGTH: usize = 32;

#[derive(Clone, Debug)]
pub struct ResultDirectory(pub PathBuf);

impl ResultDirectory {
    pub fn get_path(&self, key: &str) -> PathBuf {
        self.0.join(format!("{key}.sqlite"))
    }

    /// Ignores files that Lamella did not name.
    pub fn list_keys(&self) -> io::Result<HashSet<String>> {
        let names = fs::read_dir(&self.0)?.flatten().map(|entry| entry.file_name());
        let stems =
            names.filter_map(|name| Some(name.to_str()?.strip_suffix(".sqlite")?.to_owned()));
        Ok(stems.filter(|stem| stem.len() == KEY_LENGTH && hex::decode(stem).is_ok()).collect())
    }

    pub fn remove(&self, key: &str) -> io::Result<()> {
        remove_result_file(&self.get_path(key))
    }
}

pub(super) fn remove_result_file(path: &Path) -> io::Result<()> {
    remove_if_exists(&path.with_extension("sqlite-journal"))?;
    remove_if_exists(path)
}
