//! Reads and writes the tables, as CSV and as Parquet.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    path::Path,
    thread,
};

use super::{
    columns::{TableKind, find_column_type},
    parquet_table::write_parquet,
    records::{Record, create_records},
};
use crate::{
    error::{Error, Result},
    jobs::RowOutcome,
    util::{escape_csv_formula, files, parallel},
};

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_MEMORY_BYTES: usize = 4 << 20;
/// Of the summaries that are parsed in parallel.
const CHUNK_BYTES: usize = 4 << 20;
const MIN_ROW_BYTES: usize = 1 << 10;

#[derive(Clone, Copy)]
pub struct TableFile {
    pub(super) kind: TableKind,
    pub(super) is_parquet: bool,
}

/// The column names of a table: the fixed ones, then the user's, then those of classes in name order.
pub(super) struct Header {
    names: Vec<String>,
    indices: HashMap<String, usize>,
    class_names: BTreeSet<String>,
}

impl Header {
    /// `existing_names` are those of a file that is being extended, and keep their order.
    pub fn new(kind: TableKind, existing_names: &[String]) -> Self {
        let mut header =
            Self { names: Vec::new(), indices: HashMap::new(), class_names: BTreeSet::new() };
        existing_names.iter().for_each(|name| header.push(name));
        kind.get_fixed_columns().for_each(|column| header.push(column.0));
        header
    }

    pub fn add_columns(&mut self, record: &Record) {
        for (name, _) in &record.0 {
            if self.indices.contains_key(&**name) || self.class_names.contains(&**name) {
                continue;
            }
            match find_column_type(name) {
                Some(_) => drop(self.class_names.insert(name.to_string())),
                None => self.push(name),
            }
        }
    }

    fn merge(&mut self, other: Self) {
        other.names.iter().for_each(|name| self.push(name));
        self.class_names.extend(other.class_names);
    }

    fn push(&mut self, name: &str) {
        if !self.indices.contains_key(name) {
            self.indices.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
        }
    }

    fn arrange_values(&self, record: Record) -> Vec<String> {
        let mut values = vec![String::new(); self.names.len()];
        record.0.into_iter().for_each(|(name, value)| values[self.indices[&*name]] = value);
        values
    }
}

impl TableFile {
    pub const ALL: [Self; 4] = [
        Self { kind: TableKind::Counts, is_parquet: false },
        Self { kind: TableKind::Counts, is_parquet: true },
        Self { kind: TableKind::Regions, is_parquet: false },
        Self { kind: TableKind::Regions, is_parquet: true },
    ];

    pub fn get_name(self) -> String {
        let stem = if self.kind == TableKind::Counts { "counts" } else { "regions" };
        format!("{stem}.{}", if self.is_parquet { "parquet" } else { "csv" })
    }

    pub fn get_media_type(self) -> &'static str {
        if self.is_parquet { "application/vnd.apache.parquet" } else { "text/csv; charset=utf-8" }
    }

    /// The header depends on every row, so a large table is spooled to a temporary file.
    pub fn write_outcomes(
        self,
        outcomes: impl Iterator<Item = Result<RowOutcome>>,
        writer: &mut (dyn Write + Send),
    ) -> Result<()> {
        let mut header = Header::new(self.kind, &[]);
        let mut spool = BufWriter::new(tempfile::spooled_tempfile(MAX_MEMORY_BYTES));
        let mut outcomes = outcomes.peekable();
        while outcomes.peek().is_some() {
            let (mut chunk, mut byte_count) = (Vec::new(), 0);
            while let Some(outcome) = outcomes.next_if(|_| byte_count < CHUNK_BYTES).transpose()? {
                byte_count += MIN_ROW_BYTES + outcome.summary_json.as_ref().map_or(0, String::len);
                chunk.push(outcome);
            }
            for (part_header, lines) in encode_in_parallel(self.kind, &chunk)? {
                header.merge(part_header);
                spool.write_all(&lines)?;
            }
        }
        let mut spool = spool.into_inner().map_err(io::Error::from)?;
        spool.rewind()?;
        let records = BufReader::new(spool).lines().map(|line| Ok(serde_json::from_str(&line?)?));
        self.write_records(header, records, writer)
    }

    /// `header` must have been given every record.
    pub(super) fn write_records(
        self,
        mut header: Header,
        records: impl Iterator<Item = Result<Record>>,
        writer: &mut (dyn Write + Send),
    ) -> Result<()> {
        std::mem::take(&mut header.class_names).iter().for_each(|name| header.push(name));
        let rows = records.map(|record| Ok(header.arrange_values(record?)));
        match self.is_parquet {
            true => write_parquet(&header.names, rows, writer),
            false => write_csv(&header.names, rows, writer),
        }
    }
}

/// For each consecutive part of `outcomes`, its columns, and its records as JSON lines.
fn encode_in_parallel(kind: TableKind, outcomes: &[RowOutcome]) -> Result<Vec<(Header, Vec<u8>)>> {
    let thread_count = thread::available_parallelism().map_or(1, usize::from);
    let parts: Vec<_> =
        outcomes.chunks(outcomes.len().div_ceil(thread_count)).enumerate().collect();
    let encode_part = |(_, part): &(usize, &[RowOutcome])| -> Result<_> {
        let (mut header, mut lines) = (Header::new(kind, &[]), Vec::new());
        for outcome in *part {
            for record in create_records(kind, outcome)? {
                header.add_columns(&record);
                serde_json::to_writer(&mut lines, &record)?;
                lines.push(b'\n');
            }
        }
        Ok((header, lines))
    };
    let mut encoded = BTreeMap::new();
    parallel::for_each(&parts, thread_count, encode_part, |(index, _), output| {
        encoded.insert(*index, output);
        Ok(())
    })?;
    Ok(encoded.into_values().collect())
}

/// Negative numbers, and the grades `+` and `-`, are not formulas.
fn escape_value(text: &str) -> Cow<'_, str> {
    match escape_csv_formula(text) {
        Cow::Owned(_)
            if text.parse::<f64>().is_ok() || text.trim_matches(['+', '-']).is_empty() =>
        {
            text.into()
        }
        escaped => escaped,
    }
}

fn unescape_value(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| escape_value(rest) == text).unwrap_or(text)
}

/// Returns the column names and the rows.
pub(super) fn read_csv(path: &Path) -> Result<(Vec<String>, Vec<Record>)> {
    let text = files::read_text(path, MAX_FILE_BYTES)?;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let names: Vec<_> =
        reader.headers()?.iter().map(|name| unescape_value(name).to_owned()).collect();
    if !names.iter().any(|name| name == "path") {
        return Err(Error::invalid("it has no `path` column"));
    }
    let records = reader.records().map(|values| {
        let values = values?;
        let fields = names.iter().zip(&values).filter(|(_, value)| !value.is_empty());
        Ok(Record(
            fields
                .map(|(name, value)| (name.clone().into(), unescape_value(value).to_owned()))
                .collect(),
        ))
    });
    let records = records.collect::<Result<_>>()?;
    Ok((names, records))
}

fn write_csv(
    names: &[String],
    rows: impl Iterator<Item = Result<Vec<String>>>,
    writer: &mut dyn Write,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(writer);
    for values in std::iter::once(Ok(names.to_vec())).chain(rows) {
        values?.iter().try_for_each(|value| writer.write_field(&*escape_value(value)))?;
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(writer.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_formulas_are_escaped_and_reading_restores_them() {
        for (text, expected) in [
            ("=A1", "'=A1"),
            ("-2+3", "'-2+3"),
            ("-1.5", "-1.5"),
            ("++", "++"),
            ("'quoted", "'quoted"),
        ] {
            assert_eq!((&*escape_value(text), unescape_value(expected)), (expected, text));
        }
    }
}
