//! The options that one row of a batch sets for itself.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::PartialSchema;

use crate::{
    analysis::Options,
    annotation::Region,
    error::{Error, Result},
};

const REGION: &str = "region";

pub fn is_option_name(name: &str) -> bool {
    static SCHEMA: LazyLock<Value> =
        LazyLock::new(|| serde_json::to_value(Options::schema()).unwrap_or_default());
    SCHEMA["properties"].get(name).is_some()
}

/// By option name. They are validated when the row runs, so that a bad value fails only its row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides(Map<String, Value>);

impl Overrides {
    /// Text is converted to the option's type. Empty and missing values set nothing.
    pub fn set(&mut self, name: &str, value: Value) {
        let value = match value {
            Value::Null => return,
            Value::String(text) => match text.trim() {
                "" | "NA" | "N/A" | "n/a" | "#N/A" | "NaN" | "nan" | "NULL" | "null" => return,
                text if name == REGION => text.into(),
                text => convert_text(name, text),
            },
            value => value,
        };
        self.0.insert(name.to_owned(), value);
    }

    pub fn with_scene(mut self, scene: usize) -> Self {
        self.0.insert("scene".to_owned(), scene.into());
        self
    }

    pub fn has_scene(&self) -> bool {
        self.0.contains_key("scene")
    }

    pub fn get_scene(&self) -> Option<u64> {
        self.0.get("scene")?.as_u64()
    }

    pub fn has_region(&self) -> bool {
        self.0.contains_key(REGION)
    }

    /// `read_region` is called if `region` is a path instead of GeoJSON.
    pub fn apply(
        &self,
        base: &Options,
        read_region: impl FnOnce(&str) -> Result<Region>,
    ) -> Result<Options> {
        let region = match self.0.get(REGION) {
            None => base.region.clone(),
            Some(Value::String(path)) => Some(read_region(path).map_err(|error| {
                Error::new(error.kind, format!("option `region` ({path}): {error}"))
            })?),
            Some(document) => Some(
                Region::from_geojson(document)
                    .map_err(|reason| Error::invalid(format!("option `region`: {reason}")))?,
            ),
        };
        Ok(Options { region, ..self.apply_without_region(base)? })
    }

    pub(super) fn apply_without_region(&self, base: &Options) -> Result<Options> {
        let base = serde_json::to_value(Options { region: None, ..base.clone() })?;
        let mut fields: Map<_, _> = serde_json::from_value(base)?;
        let overrides = self.0.iter().filter(|(name, _)| *name != REGION);
        fields.extend(overrides.map(|(name, value)| (name.clone(), value.clone())));
        Options::from_request(fields).map_err(Error::invalid)
    }
}

/// The first reading of `text` that the option accepts. If there is none, the text itself.
fn convert_text(name: &str, text: &str) -> Value {
    let parse_number = |text: &str| {
        let number: f64 = text.trim().parse().ok().filter(|number: &f64| number.is_finite())?;
        Some(if number.fract() == 0.0 { Value::from(number as i64) } else { number.into() })
    };
    let candidates = [
        Some(text.into()),
        parse_number(&text.replace(',', ".")),
        text.split(',').map(parse_number).collect(),
        text.split([';', ' '])
            .filter(|part| !part.is_empty())
            .map(|part| parse_number(&part.replace(',', ".")))
            .collect(),
        Some(text.to_lowercase().into()),
    ];
    let is_accepted = |value: &Value| {
        Options::from_request(Map::from_iter([(name.to_owned(), value.clone())])).is_ok()
    };
    candidates.into_iter().flatten().find(is_accepted).unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::AnalysisTask;

    fn apply(values: &[(&str, &str)]) -> Result<Options> {
        let mut overrides = Overrides::default();
        values.iter().for_each(|(name, text)| overrides.set(name, (*text).into()));
        let base = Options { min_score: Some(0.5), mpp: Some(1.0), ..Options::default() };
        overrides.apply(&base, |_| Err(Error::invalid("unreadable")))
    }

    #[test]
    fn text_is_converted_to_the_type_of_its_option() {
        let options = apply(&[
            ("mpp", " 0,25 "),
            ("tasks", "Cells, Tissue"),
            ("detector", "007"),
            ("min_score", "NA"),
        ])
        .unwrap();
        assert_eq!(
            (options.mpp, options.min_score, &*options.detector),
            (Some(0.25), Some(0.5), "007")
        );
        assert_eq!(options.tasks, [AnalysisTask::Cells, AnalysisTask::Tissue]);
    }

    #[test]
    fn error_names_the_option_and_its_value() {
        for (name, text) in [("mpp", "20x"), ("region", "tumour.geojson")] {
            let message = apply(&[(name, text)]).unwrap_err().message;
            assert!(
                is_option_name(name) && message.contains(name) && message.contains(text),
                "{message}"
            );
        }
        assert!(!is_option_name("group"));
    }
}
