//! The tables of an output directory, to which later and concurrent runs add rows.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    TableFile,
    columns::{TableKind, find_column_type},
    records::Record,
    slide_list::list_suffixes,
    table_file::{Header, read_csv},
};
use crate::{
    error::{Error, Result},
    storage::{is_missing, is_remote},
    util::write_atomically,
};

/// The `path`, `scene` and `repeat` of a row.
type RowKey = [String; 3];

fn get_key(record: &Record) -> RowKey {
    ["path", "scene", "repeat"].map(|column| record.get(column).to_owned())
}

/// One slide's rows, and the earlier row that they replace.
struct Update {
    previous_key: RowKey,
    row: Record,
    regions: Vec<Record>,
    is_from_sheet: bool,
}

pub struct OutputTables {
    directory: PathBuf,
    /// As they were when the run started.
    earlier_rows: HashMap<RowKey, Record>,
    /// Earlier rows whose slide is gone or is remote, by [`get_content_key`].
    orphans: HashMap<RowKey, Vec<RowKey>>,
    updates: Vec<Update>,
    method_count: usize,
}

/// Recognises a slide that has been moved.
fn get_content_key(record: &Record) -> RowKey {
    ["slide_version", "scene", "repeat"].map(|column| record.get(column).to_owned())
}

impl OutputTables {
    pub fn open(directory: PathBuf) -> Result<Self> {
        let (_, rows) = read_table(&directory, TableKind::Counts)?;
        let mut orphans = HashMap::<_, Vec<_>>::new();
        for row in rows.iter().filter(|row| {
            let path = Path::new(row.get("path"));
            !row.get("slide_version").is_empty() && (is_remote(path) || !path.exists())
        }) {
            orphans.entry(get_content_key(row)).or_default().push(get_key(row));
        }
        Ok(Self {
            directory,
            orphans,
            earlier_rows: rows.into_iter().map(|row| (get_key(&row), row)).collect(),
            updates: Vec::new(),
            method_count: 0,
        })
    }

    /// Finds the earlier row of the slide that `probe` identifies, also if the slide has been moved.
    pub fn take_earlier_row(&mut self, probe: &Record) -> Option<Record> {
        let mut find_orphan = || {
            let content_key = get_content_key(probe);
            let keys = self.orphans.get_mut(&content_key)?;
            keys.retain(|key| is_missing(Path::new(&key[0])));
            // Among copies of one file, the one whose path ends in the most similar way.
            let count_shared = |key: &RowKey| {
                key[0]
                    .rsplit('/')
                    .zip(probe.get("path").rsplit('/'))
                    .take_while(|(a, b)| a == b)
                    .count()
            };
            let index = (0..keys.len()).max_by_key(|index| count_shared(&keys[*index]))?;
            Some(keys.swap_remove(index))
        };
        let key = Some(get_key(probe))
            .filter(|key| self.earlier_rows.contains_key(key))
            .or_else(&mut find_orphan)?;
        self.earlier_rows.remove(&key)
    }

    /// Keeps the earlier row's `slide` and the user's columns, unless a sample sheet gave new ones.
    pub fn add_rows(
        &mut self,
        mut row: Record,
        mut regions: Vec<Record>,
        earlier_row: Option<&Record>,
        is_from_sheet: bool,
    ) {
        let mut inherited = Record::default();
        let earlier_name = earlier_row.map(|row| row.get("slide"));
        if let Some(name) =
            earlier_name.filter(|name| !is_from_sheet && name.ends_with(row.get("slide")))
        {
            inherited.set("slide", name);
        }
        let is_inherited = |name: &str| match name {
            "sample_id" => !is_from_sheet,
            name => {
                find_column_type(name).is_none()
                    && row.0.iter().all(|(own_name, _)| own_name != name)
            }
        };
        inherited.0.extend(
            earlier_row
                .iter()
                .flat_map(|row| &row.0)
                .filter(|(name, _)| is_inherited(name))
                .cloned(),
        );
        for record in regions.iter_mut().chain([&mut row]) {
            inherited.0.iter().for_each(|(name, value)| record.set(name.clone(), value));
        }
        self.updates.push(Update {
            previous_key: get_key(earlier_row.unwrap_or(&row)),
            row,
            regions,
            is_from_sheet,
        });
    }

    /// Prepends directories to each new `slide` value that a row of another path has.
    fn disambiguate_names(&mut self, rows: &[Record]) {
        let get_pair = |row: &Record| (row.get("slide").to_owned(), row.get("path").to_owned());
        let mut paths_by_name: HashMap<_, _> = rows.iter().map(get_pair).collect();
        for update in self.updates.iter_mut().filter(|update| !update.is_from_sheet) {
            let (name, path) = get_pair(&update.row);
            let is_free = |name: &String| {
                paths_by_name
                    .get(name)
                    .is_none_or(|other| [&path, &update.previous_key[0]].contains(&other))
            };
            let longer_names = list_suffixes(Path::new(&path))
                .into_iter()
                .filter(|suffix| suffix.len() > name.len());
            let name = [name.clone()]
                .into_iter()
                .chain(longer_names)
                .find(is_free)
                .unwrap_or_else(|| path.clone());
            update
                .regions
                .iter_mut()
                .chain([&mut update.row])
                .for_each(|record| record.set("slide", &name));
            paths_by_name.insert(name, path);
        }
    }

    /// Merges the new rows into the files, which other runs may have changed. Returns how many methods they hold.
    pub fn flush(&mut self) -> Result<usize> {
        if self.updates.is_empty() {
            return Ok(self.method_count);
        }
        let lock = File::create(self.directory.join(".counts.lock"))?;
        lock.lock()?;
        let counts = read_table(&self.directory, TableKind::Counts)?;
        let regions = read_table(&self.directory, TableKind::Regions)?;
        self.disambiguate_names(&counts.1);
        // counts.csv is last, so its rows are never ahead of the other files.
        for (kind, (names, rows)) in [(TableKind::Regions, regions), (TableKind::Counts, counts)] {
            let rows = self.merge_rows(kind, rows);
            let methods =
                rows.iter().map(|row| row.get("method")).filter(|method| !method.is_empty());
            self.method_count = methods.collect::<HashSet<_>>().len();
            for is_parquet in [true, false] {
                let (file, mut header) =
                    (TableFile { kind, is_parquet }, Header::new(kind, &names));
                rows.iter().for_each(|row| header.add_columns(row));
                write_atomically(&self.directory.join(file.get_name()), |writer| {
                    file.write_records(header, rows.iter().cloned().map(Ok), writer)
                })?;
            }
        }
        self.updates.clear();
        Ok(self.method_count)
    }

    /// An update takes the position of the rows that it replaces.
    fn merge_rows(&self, kind: TableKind, earlier_rows: Vec<Record>) -> Vec<Record> {
        let indices: HashMap<_, _> = (self.updates.iter().enumerate())
            .flat_map(|(index, update)| {
                [(update.previous_key.clone(), index), (get_key(&update.row), index)]
            })
            .collect();
        let mut pending: Vec<_> = (self.updates.iter())
            .map(|update| {
                if kind == TableKind::Counts {
                    std::slice::from_ref(&update.row)
                } else {
                    &update.regions[..]
                }
            })
            .collect();
        let mut rows = Vec::new();
        for row in earlier_rows {
            match indices.get(&get_key(&row)) {
                Some(&index) => rows.extend_from_slice(std::mem::take(&mut pending[index])),
                None => rows.push(row),
            }
        }
        rows.extend(pending.into_iter().flatten().cloned());
        rows
    }
}

fn read_table(directory: &Path, kind: TableKind) -> Result<(Vec<String>, Vec<Record>)> {
    let path = directory.join(TableFile { kind, is_parquet: false }.get_name());
    if !path.exists() {
        return Ok(Default::default());
    }
    read_csv(&path).map_err(|reason| {
        Error::invalid(format!(
            "{} cannot be added to ({reason}); move it away and run this again",
            path.display()
        ))
    })
}
