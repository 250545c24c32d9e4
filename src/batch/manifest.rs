//! Parses the rows of a batch, from a sample sheet or from JSON.

use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    jobs::{BatchRow, MAX_BATCH_ROWS, is_option_name},
};

/// Titles and notes may precede the header.
const MAX_HEADER_LINE: usize = 50;
const MAX_COLUMNS: usize = 1000;

pub fn parse_json_rows(slides: Vec<Value>) -> Result<Vec<BatchRow>> {
    check_size(slides.len(), 0)?;
    let mut names = HashSet::new();
    let parse_row = |(index, row)| match row {
        Value::Object(fields) if fields.get("slide").is_some_and(Value::is_string) => {
            names.extend(fields.keys().cloned());
            check_size(1, names.len())?;
            Ok(create_row(fields.into_iter()))
        }
        _ => Err(Error::invalid(format!(
            "`slides[{index}]` must be an object whose `slide` is the slide's path"
        ))),
    };
    slides.into_iter().enumerate().map(parse_row).collect()
}

/// The delimiter is the one with which a line has the field `slide`.
pub fn parse_manifest(text: &str) -> Result<Vec<BatchRow>> {
    let text = text.trim_start_matches('\u{feff}');
    let find_header = |delimiter| {
        let builder = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let mut records = builder.into_records();
        let is_header =
            |record: &StringRecord| record.iter().any(|name| normalize_name(name) == "slide");
        let header = records.by_ref().take(MAX_HEADER_LINE).flatten().find(is_header)?;
        Some((header, records))
    };
    let (header, records) = b",;\t|".iter().copied().find_map(find_header).ok_or_else(|| {
        Error::invalid(format!(
            "the sample sheet has no column `slide`; its first line is {:?}",
            format!("{:.200}", text.lines().next().unwrap_or_default())
        ))
    })?;
    let names = parse_header(&header)?;
    let mut rows = Vec::new();
    for record in records {
        let record = record.map_err(|error| {
            Error::invalid(format!("the sample sheet cannot be parsed: {error}"))
        })?;
        // Concatenated sheets repeat their header.
        if record.iter().all(str::is_empty) || record == header {
            continue;
        }
        let create_error = |reason: String| {
            Error::invalid(format!(
                "line {} of the sample sheet {reason}",
                record.position().map_or(0, csv::Position::line)
            ))
        };
        if let Some(value) = record.iter().skip(names.len()).find(|value| !value.is_empty()) {
            return Err(create_error(format!(
                "has the value {value:?} after the header's {} columns; name that column, or quote the value that contains the delimiter",
                names.len()
            )));
        }
        let values = record.iter().chain(std::iter::repeat(""));
        let fields = names.iter().zip(values).filter(|(name, _)| !name.is_empty());
        let mut row = create_row(fields.map(|(name, value)| (name.clone(), value.into())));
        if row.slide.contains(['\n', '\r']) {
            return Err(create_error("has a line break in `slide`; check its quotes".to_owned()));
        }
        row.slide = row.slide.replace('\\', "/");
        rows.push(row);
        check_size(rows.len(), 0)?;
    }
    check_size(rows.len(), 0).map(|()| rows)
}

/// Columns without a name, such as the row numbers that R and pandas write, are ignored.
fn parse_header(header: &StringRecord) -> Result<Vec<String>> {
    let mut normalized_names = HashSet::new();
    if let Some(name) = header
        .iter()
        .filter(|name| !name.is_empty())
        .find(|name| !normalized_names.insert(normalize_name(name)))
    {
        return Err(Error::invalid(format!("the sample sheet has the column `{name}` twice")));
    }
    check_size(1, normalized_names.len())?;
    let mut names: Vec<_> = header.iter().map(str::to_owned).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    Ok(names)
}

/// `Sample ID`, `sample-id` and R's `sample.id` are all `sample_id`.
fn normalize_name(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-', '.', '\u{a0}'], "_")
}

fn create_row(fields: impl Iterator<Item = (String, Value)>) -> BatchRow {
    let to_text = |value| match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        value => value.to_string(),
    };
    let mut row = BatchRow::default();
    for (name, value) in fields {
        match &*normalize_name(&name) {
            "slide" => row.slide = to_text(value),
            "sample_id" | "sampleid" => {
                row.sample_id = Some(to_text(value)).filter(|id| !id.is_empty())
            }
            option if is_option_name(option) => row.overrides.set(option, value),
            _ => row.user_columns.push((name, to_text(value))),
        }
    }
    row
}

fn check_size(row_count: usize, column_count: usize) -> Result<()> {
    if !(1..=MAX_BATCH_ROWS).contains(&row_count) {
        return Err(Error::invalid(format!(
            "a batch must have 1 to {MAX_BATCH_ROWS} slides, not {row_count}"
        )));
    }
    if column_count > MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "a batch may have up to {MAX_COLUMNS} columns, not {column_count}"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN_SHEET: &str = "slide,sample_id,mpp,group\na/1.svs,007,0.25,\"x, y\"\nb.svs,S2,,\n";

    #[test]
    fn sheets_as_spreadsheets_save_them_give_the_same_rows() {
        let expected = format!("{:?}", parse_manifest(CLEAN_SHEET).unwrap());
        assert!(expected.contains("007") && expected.contains("0.25") && expected.contains("x, y"));
        for sheet in [
            "\u{feff}Slide;Sample ID;MPP;group\r\na\\1.svs;007;0,25;x, y\r\nb.svs;S2;;\r\n;;;\r\n",
            "sep=;\nStudy 12;;\n\nslide;sample_id;mpp;group;;\n a/1.svs ;007;0.25;x, y;;\nb.svs;S2\n",
            "slide\tsample_id\tmpp\tgroup\ra/1.svs\t007\t2.5E-01\tx, y\rb.svs\tS2\tNA\t\r",
            "\"\",\"slide\",\"sample.id\",\"mpp\",\"group\"\n\"1\",\"a/1.svs\",\"007\",0.25,\"x, y\"\n\"2\",\"b.svs\",\"S2\",NA,\"\"",
        ] {
            assert_eq!(format!("{:?}", parse_manifest(sheet).unwrap()), expected, "{sheet}");
        }
    }

    #[test]
    fn ambiguous_sheet_is_rejected_with_its_cause() {
        for (sheet, expected) in [
            ("file,group\na.svs,x", "no column `slide`; its first line is \"file,group\""),
            ("slide,mpp\na.svs,0,25", "line 2 of the sample sheet has the value \"25\""),
            ("slide,mpp,MPP\na.svs,1,2", "`MPP` twice"),
            ("slide\n\"a.svs\nb.svs\nc.svs", "check its quotes"),
            ("slide,group\n", "not 0"),
        ] {
            let message = parse_manifest(sheet).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn mutated_sheets_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parse_mutation = |_: &i32| {
            let mut characters: Vec<_> = CLEAN_SHEET.chars().collect();
            for _ in 0..rng.usize(1..6) {
                let index = rng.usize(..characters.len());
                characters[index] =
                    rng.choice(",;\t\"\r\n\0é\\e9".chars().collect::<Vec<_>>()).unwrap();
            }
            parse_manifest(&String::from_iter(characters)).is_ok()
        };
        assert!((100..1900).contains(&(0..2000).filter(parse_mutation).count()));
    }
}
