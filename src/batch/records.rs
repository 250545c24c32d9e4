//! Converts one slide's outcome to its rows in the two tables.

use std::{borrow::Cow, collections::HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};
use sha2::{Digest, Sha256};

use super::columns::{
    CLASS_FIGURES, Column, FIGURES, POSITIVITY, PROVENANCE, QUALITY, REGION_DETAILS, SLIDE_DETAILS,
    TableKind, find_column_type,
};
use crate::{error::Result, jobs::RowOutcome, util::round_to};

/// Large parts of a summary that no column uses.
const UNUSED_KEYS: [&str; 2] = ["measurements", "timings"];
/// Options that describe one slide, and not the method.
const SLIDE_OPTIONS: [&str; 3] = ["mpp", "scene", "plane"];

/// One row, as column names and values. A missing value is absent or empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record(pub Vec<(Cow<'static, str>, String)>);

impl Record {
    pub fn get(&self, column: &str) -> &str {
        self.0.iter().find(|(name, _)| name == column).map_or("", |(_, value)| value)
    }

    pub fn set(&mut self, column: impl Into<Cow<'static, str>>, value: impl ToString) {
        let column = column.into();
        self.0.retain(|(name, _)| *name != column);
        self.0.push((column, value.to_string()));
    }

    fn copy_values(&mut self, groups: &[&[Column]], source: &Value) {
        for (name, _, pointer) in
            groups.iter().copied().flatten().filter(|column| !column.2.is_empty())
        {
            self.0.extend(
                find_value(source, pointer).map(|value| (Cow::from(*name), format_value(value))),
            );
        }
        for (prefix, _, pointer) in CLASS_FIGURES {
            let classes =
                find_value(source, pointer).and_then(Value::as_object).into_iter().flatten();
            self.0.extend(
                classes.map(|(class, value)| {
                    (format!("{prefix}:{class}").into(), format_value(value))
                }),
            );
        }
    }
}

pub fn create_records(kind: TableKind, outcome: &RowOutcome) -> Result<Vec<Record>> {
    let RowOutcome { row, job_id, status, error, summary_json } = outcome;
    let mut record = Record::default();
    record.set("slide", &row.slide);
    row.sample_id.iter().for_each(|id| record.set("sample_id", id));
    row.overrides.get_scene().iter().for_each(|scene| record.set("scene", scene));
    if row.repeat > 0 {
        record.set("repeat", row.repeat);
    }
    for (name, value) in &row.user_columns {
        let prefix = if find_column_type(name).is_some() { "sheet:" } else { "" };
        record.0.push((format!("{prefix}{name}").into(), value.clone()));
    }
    let summary = summary_json.as_deref().map(parse_summary).transpose()?.unwrap_or_default();
    let get_array = |key| summary[key].as_array().map_or(&[][..], Vec::as_slice);
    let regions = get_array("regions");
    if !summary.is_null() {
        record.set("method", compute_method_id(&summary, !regions.is_empty()));
        summary["options"]["scene"].as_u64().iter().for_each(|scene| record.set("scene", scene));
    }
    if kind == TableKind::Regions {
        let parts = [("region", regions), ("compartment", get_array("compartments"))];
        let parts = parts.into_iter().flat_map(|(kind, parts)| {
            (1..).zip(parts).map(move |(index, part)| (kind, index, part))
        });
        let records = parts.map(|(kind, index, part): (_, usize, _)| {
            let mut record = record.clone();
            record.set("kind", kind);
            record.set("index", index);
            record.copy_values(&[REGION_DETAILS, FIGURES, POSITIVITY], part);
            record
        });
        return Ok(records.collect());
    }
    record.set("status", status.as_str());
    error.iter().for_each(|error| record.set("error", error));
    job_id.iter().for_each(|id| record.set("job_id", id));
    if !summary.is_null() {
        record.set("region_count", regions.len());
    }
    summary["fragments"]
        .as_array()
        .iter()
        .for_each(|fragments| record.set("fragments", fragments.len()));
    if !regions.is_empty() {
        record.set(
            "region_mm2",
            round_to(regions.iter().filter_map(|region| region["area_mm2"].as_f64()).sum(), 6),
        );
    }
    record.copy_values(&[FIGURES, SLIDE_DETAILS, POSITIVITY, QUALITY, PROVENANCE], &summary);
    Ok(vec![record])
}

fn parse_summary(json: &str) -> Result<Value> {
    let fields: HashMap<&str, &RawValue> = serde_json::from_str(json)?;
    let fields = fields.into_iter().filter(|(key, _)| !UNUSED_KEYS.contains(key));
    fields.map(|(key, value)| Ok((key, serde_json::from_str::<Value>(value.get())?))).collect()
}

/// Equal for rows that were made with the same version, models and options, and so can be compared.
fn compute_method_id(summary: &Value, has_region: bool) -> String {
    let mut options: Map<_, _> = summary["options"].as_object().cloned().unwrap_or_default();
    options.retain(|name, _| !SLIDE_OPTIONS.contains(&name.as_str()));
    let method = json!([summary["lamella_version"], summary["models"], options, has_region]);
    // The letter keeps spreadsheets from reading it as a number.
    format!("m{}", hex::encode(&Sha256::digest(method.to_string())[..4]))
}

/// As `Value::pointer`, which allocates for each token.
fn find_value<'a>(source: &'a Value, pointer: &str) -> Option<&'a Value> {
    pointer.split('/').skip(1).try_fold(source, |value, token| match value {
        Value::Array(items) => items.get(token.parse::<usize>().ok()?),
        value => value.get(token),
    })
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) => items.iter().map(format_value).collect::<Vec<_>>().join("; "),
        // A reason of the quality verdict.
        value => value["message"].as_str().map_or_else(|| value.to_string(), str::to_owned),
    }
}
