//! Reads and updates `index.csv`, keeping its delimiter and the user's own columns.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
};

use csv::StringRecord;

use super::create_unusable_error;
use crate::{
    error::Result,
    util::{files, write_atomically},
};

pub const FILE_NAME: &str = "index.csv";
const LOCK_FILE_NAME: &str = ".index.lock";
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// The last is optional.
const COLUMN_NAMES: [&str; 4] = ["file", "split", "mpp", "group"];

pub struct IndexRow {
    pub file: String,
    pub split: String,
    /// If empty, the image's own.
    pub mpp: Option<f64>,
    pub group: String,
}

struct IndexTable {
    path: PathBuf,
    delimiter: u8,
    header: StringRecord,
    /// The index in `header` of each of `COLUMN_NAMES`.
    column_indices: [usize; 4],
    records: Vec<StringRecord>,
}

pub fn read_rows(directory: &Path) -> Result<Vec<IndexRow>> {
    let table = IndexTable::read(directory.join(FILE_NAME))?;
    table.records.iter().map(|record| table.parse_row(record)).collect()
}

/// Replaces the rows of `group`. A file that stays listed keeps its values in the user's columns.
pub fn replace_group(directory: &Path, group: &str, rows: Vec<IndexRow>) -> Result<()> {
    // The index is replaced by a rename, so a lock on it would not exclude the next writer.
    let lock_file = File::create(directory.join(LOCK_FILE_NAME))?;
    lock_file.lock()?;
    let path = directory.join(FILE_NAME);
    let table = if path.exists() {
        IndexTable::read(path)?
    } else {
        IndexTable::parse(path, &COLUMN_NAMES.join(","))?
    };
    let [file_index, .., group_index] = table.column_indices;
    let (replaced, kept): (Vec<_>, Vec<_>) =
        table.records.iter().partition(|record| &record[group_index] == group);
    let replaced: HashMap<_, _> =
        replaced.into_iter().map(|record| (&record[file_index], record)).collect();
    write_atomically(&table.path, |file| {
        let mut writer =
            csv::WriterBuilder::new().delimiter(table.delimiter).flexible(true).from_writer(file);
        [&table.header]
            .into_iter()
            .chain(kept)
            .try_for_each(|record| writer.write_record(record))?;
        for row in &rows {
            let mut fields = replaced
                .get(row.file.as_str())
                .map_or(vec![""; table.header.len()], |record| record.iter().collect());
            let mpp = row.mpp.map(|mpp| mpp.to_string()).unwrap_or_default();
            for (index, value) in
                table.column_indices.into_iter().zip([&row.file, &row.split, &mpp, &row.group])
            {
                fields[index] = value;
            }
            writer.write_record(fields)?;
        }
        Ok(writer.flush()?)
    })
}

/// Any other character would silently drop the image from its split.
pub fn is_valid_split(split: &str) -> bool {
    split.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
}

impl IndexTable {
    fn read(path: PathBuf) -> Result<Self> {
        let text = files::read_text(&path, MAX_INDEX_BYTES)
            .map_err(|error| create_unusable_error(&path, error))?;
        Self::parse(path, &text)
    }

    fn parse(path: PathBuf, text: &str) -> Result<Self> {
        let create_reader = |delimiter: u8| {
            let text = text.trim_start_matches(['\r', '\n']);
            csv::ReaderBuilder::new()
                .delimiter(delimiter)
                .trim(csv::Trim::All)
                .flexible(true)
                .from_reader(text.as_bytes())
        };
        let find_column = |header: &StringRecord, name: &str| {
            header.iter().position(|column| column.eq_ignore_ascii_case(name))
        };
        let has_file_column = |delimiter: &u8| {
            create_reader(*delimiter)
                .headers()
                .is_ok_and(|header| find_column(header, "file").is_some())
        };
        let delimiter = b",;\t".iter().copied().find(has_file_column).unwrap_or(b',');
        let mut reader = create_reader(delimiter);
        let mut header =
            reader.headers().map_err(|error| create_unusable_error(&path, error))?.clone();
        if find_column(&header, "group").is_none() {
            header.push_field("group");
        }
        let mut column_indices = [0; 4];
        for (index, name) in column_indices.iter_mut().zip(COLUMN_NAMES) {
            *index = find_column(&header, name).ok_or_else(|| {
                create_unusable_error(&path, format!("its first line names no `{name}` column; it needs file, split and mpp, separated by commas, semicolons or tabs"))
            })?;
        }
        let mut records = Vec::new();
        for record in reader.records() {
            let mut record = record.map_err(|error| create_unusable_error(&path, error))?;
            (record.len()..header.len()).for_each(|_| record.push_field(""));
            records.extend(Some(record).filter(|record| !record.iter().all(str::is_empty)));
        }
        Ok(Self { path, delimiter, header, column_indices, records })
    }

    fn parse_row(&self, record: &StringRecord) -> Result<IndexRow> {
        let [file, split, mpp, group] = self.column_indices.map(|index| record[index].to_owned());
        if !is_valid_split(&split) {
            return Err(create_unusable_error(
                &self.path,
                format!("the split of {file} is {split:?}, which is not a plain word"),
            ));
        }
        // A spreadsheet that writes semicolons also writes decimal commas.
        let parsed_mpp = (!mpp.is_empty()).then(|| mpp.replace(',', ".").parse()).transpose();
        let mpp = parsed_mpp.map_err(|_| {
            create_unusable_error(
                &self.path,
                format!("the mpp of {file} is {mpp:?}, which is not a number"),
            )
        })?;
        Ok(IndexRow { file, split, mpp, group })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    fn create_row(file: &str, group: &str) -> IndexRow {
        IndexRow {
            file: file.to_owned(),
            split: "train".to_owned(),
            mpp: Some(0.5),
            group: group.to_owned(),
        }
    }

    #[test]
    fn update_keeps_the_delimiter_and_the_users_columns() {
        for delimiter in [";", "\t"] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join(FILE_NAME);
            let text = "Note|File|Split|MPP|group\r\nx, y|a.png|test|0,25|a\r\nz|b.png|test||b\r\n|c.png|test||b\r\n";
            fs::write(&path, text.replace('|', delimiter)).unwrap();
            assert_eq!(read_rows(directory.path()).unwrap()[0].mpp, Some(0.25));
            replace_group(
                directory.path(),
                "b",
                vec![create_row("b.png", "b"), create_row("d.png", "b")],
            )
            .unwrap();
            let expected = "Note|File|Split|MPP|group\nx, y|a.png|test|0,25|a\nz|b.png|train|0.5|b\n|d.png|train|0.5|b\n";
            assert_eq!(fs::read_to_string(&path).unwrap(), expected.replace('|', delimiter));
        }
    }

    #[test]
    fn concurrent_updates_lose_no_row() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        thread::scope(|scope| {
            for group in (0..16).map(|index| index.to_string()) {
                scope.spawn(move || {
                    replace_group(path, &group, vec![create_row(&group, &group)]).unwrap()
                });
            }
        });
        assert_eq!(read_rows(path).unwrap().len(), 16);
    }
}
