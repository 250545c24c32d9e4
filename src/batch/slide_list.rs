//! The slides that `analyze` is given: files, directories and a sample sheet.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{output_directory::SlideDirectory, parse_manifest};
use crate::{
    error::{Error, Result},
    jobs::{BatchRow, number_repeats},
    slide::{find_remote_slides, find_slides},
    storage::{self, join_path, make_absolute, read_text},
};

const MAX_MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct BatchEntry {
    /// As the user gave it.
    pub path: PathBuf,
    /// If it is from a sample sheet, the directory to which the sheet's paths are relative.
    pub(super) sheet_directory: Option<PathBuf>,
    pub(super) row: BatchRow,
}

impl BatchEntry {
    pub(super) fn get_absolute_path(&self) -> PathBuf {
        storage::canonicalize(&self.path).unwrap_or_else(|_| make_absolute(&self.path))
    }
}

pub fn read_manifest(sheet: &Path) -> Result<Vec<BatchEntry>> {
    let text = read_text(sheet, MAX_MANIFEST_BYTES).map_err(|error| {
        Error::invalid(format!("--manifest {} cannot be read as CSV: {error}", sheet.display()))
    })?;
    let directory = sheet.parent().unwrap_or(Path::new(""));
    let mut rows = parse_manifest(&text)?;
    number_repeats(&mut rows, |slide| {
        storage::canonicalize(&join_path(directory, slide)).unwrap_or_else(|_| slide.into())
    });
    let create_entry = |row: BatchRow| BatchEntry {
        path: join_path(directory, &row.slide),
        sheet_directory: Some(directory.to_owned()),
        row,
    };
    Ok(rows.into_iter().map(create_entry).collect())
}

/// Expands directories. A missing file or an unreadable directory stays in the list, and fails when it is analysed.
pub fn collect_slides(paths: &[PathBuf]) -> Result<Vec<BatchEntry>> {
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let mut matches = vec![path.clone()];
        if storage::is_remote(path) {
            let url = storage::canonicalize(path)?;
            if storage::with_snapshot(|| storage::is_directory(&url))? {
                matches = find_remote_slides(&url)?.into_iter().map(|(path, _)| path).collect();
            }
        } else if path.is_dir() {
            matches = find_slides(path, |path| !SlideDirectory::exists_at(path))
                .filter(|entry| !entry.as_ref().is_err_and(|error| error.loop_ancestor().is_some()))
                .filter_map(|entry| {
                    entry.map_or_else(|error| error.path().map(Path::to_owned), Some)
                })
                .collect();
        }
        if matches.is_empty() {
            return Err(Error::invalid(format!(
                "the directory {} holds no slides",
                path.display()
            )));
        }
        let matches = matches.into_iter().map(|path| BatchEntry {
            path,
            sheet_directory: None,
            row: BatchRow::default(),
        });
        entries.extend(matches.filter(|entry| seen.insert(entry.get_absolute_path())));
    }
    assign_names(&mut entries);
    Ok(entries)
}

/// The file's name, then with its directory, and so on up to the absolute path.
pub(super) fn list_suffixes(path: &Path) -> Vec<String> {
    let path = make_absolute(path);
    let suffixes = path.ancestors().skip(1).filter_map(|ancestor| path.strip_prefix(ancestor).ok());
    suffixes.chain([&*path]).map(|suffix| suffix.to_string_lossy().into_owned()).collect()
}

/// Names each slide by the shortest suffix of its path that no other has.
fn assign_names(entries: &mut [BatchEntry]) {
    let mut counts = HashMap::<String, usize>::new();
    entries
        .iter()
        .flat_map(|entry| list_suffixes(&entry.path))
        .for_each(|suffix| *counts.entry(suffix).or_default() += 1);
    for entry in entries {
        entry.row.slide = list_suffixes(&entry.path)
            .into_iter()
            .find(|suffix| counts[suffix] == 1)
            .unwrap_or_default();
    }
}
