//! What a client asks of a result: which cells, derived how, and shown how.

use std::{ops::RangeInclusive, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{
    Layer, SideColumns, SlideResult,
    columns::{CellRow, Column},
};
use crate::{
    analysis::Options,
    error::{Error, Result},
    geometry::SlideBox,
    model::Classifier,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ToSchema, clap::ValueEnum)]
#[schema(rename_all = "lowercase")]
pub enum Geometry {
    /// A rectangle for each cell
    #[default]
    Box,
    /// A polygon for each cell
    Outline,
}

/// The default selects everything, as the job's own options derive it.
#[derive(Clone, Debug, Default)]
pub struct ResultQuery {
    /// Selects what intersects this box.
    pub bbox: Option<SlideBox>,
    /// Indices into the layer's classes.
    pub classes: Option<Vec<u16>>,
    pub ranges: Vec<(Column, RangeInclusive<f32>)>,
    /// Replaces the job's options for staining and hotspots.
    pub options: Option<Options>,
    /// Replaces the stored classes.
    pub classifier: Option<Arc<Classifier>>,
    pub geometry: Geometry,
    /// The measurements that an export of cells has, if not all.
    pub measurements: Option<Vec<Column>>,
    /// The column that colours an overlay's cells, and the values at the ends of the colour ramp.
    pub color_by: Option<(Column, RangeInclusive<f32>)>,
}

impl ResultQuery {
    pub fn with_bbox(&self, bbox: SlideBox) -> Self {
        Self { bbox: Some(bbox), ..self.clone() }
    }

    pub fn selects_class(&self, class: u16) -> bool {
        self.classes.as_ref().is_none_or(|classes| classes.contains(&class))
    }

    pub(super) fn selects_box(&self, bounds: SlideBox) -> bool {
        self.bbox.is_none_or(|bbox| bbox.intersects(&bounds))
    }

    pub(super) fn selects_row(&self, row: &CellRow<'_>) -> bool {
        self.selects_box(row.cell.bounding_box())
            && self.selects_class(row.cell.class)
            && self.ranges.iter().all(|(column, range)| range.contains(&row.get(*column)))
    }

    pub(super) fn get_side_columns(&self) -> SideColumns {
        if self.classifier.is_some() {
            return SideColumns::ALL;
        }
        let geometry = if self.geometry == Geometry::Outline {
            SideColumns::OUTLINES
        } else {
            SideColumns::NONE
        };
        self.ranges
            .iter()
            .chain(&self.color_by)
            .fold(geometry, |union, (column, _)| union.union(column.get_side_columns()))
    }
}

/// An empty value is the same as none.
#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QueryParameters {
    /// `x0,y0,x1,y1`: only what intersects this box
    pub bbox: Option<String>,
    /// Only these classes, separated by commas
    class: Option<String>,
    /// A saved classifier or a draft, whose classes replace the stored ones
    classifier: Option<String>,
    /// Only cells with at least this score
    #[param(value_type = Option<f32>, minimum = 0, maximum = 1)]
    min_score: Option<String>,
    /// Only cells within these inclusive ranges of columns, such as `area_um2:10..80,dab_od:0.2..`
    filter: Option<String>,
    /// The shape of a cell
    #[param(value_type = Option<Geometry>, inline)]
    geometry: Option<String>,
    /// In an export of cells, only these columns besides the box, the score and the class
    measurements: Option<String>,
    /// In an overlay, the column that gives a cell's colour
    color_by: Option<String>,
    /// `LOW..HIGH`: the values at the ends of the colour ramp [default: the 5th and 95th percentiles]
    color_range: Option<String>,
    /// `h-dab` grades the cells, as the job's option does
    stain: Option<String>,
    /// Replaces the job's option, and grades the cells
    dab_thresholds: Option<String>,
    /// Replaces the job's option
    stain_vectors: Option<String>,
    /// Replaces the job's option
    hotspot_class: Option<String>,
    /// Replaces the job's option
    hotspot_area: Option<String>,
    /// Replaces the job's option
    hotspot_count: Option<String>,
    /// Replaces the job's option
    hotspot_min_cells: Option<String>,
}

impl QueryParameters {
    /// `class` names the classes of `layer`.
    pub fn parse(
        &self,
        layer: Layer,
        result: &SlideResult,
        load_classifier: impl FnOnce(&str) -> Result<Classifier>,
    ) -> Result<ResultQuery> {
        let classifier = get_value(&self.classifier).map(load_classifier).transpose()?;
        classifier.iter().try_for_each(|classifier| result.header.check_classifier(classifier))?;
        let query = ResultQuery { classifier: classifier.map(Arc::new), ..ResultQuery::default() };
        let class_layer = if layer == Layer::Hotspots { Layer::Cells } else { layer };
        let class_names: Vec<_> = class_layer
            .get_query_classes(result, &query)?
            .into_iter()
            .map(|class| class.name)
            .collect();
        let mut query = ResultQuery {
            bbox: get_value(&self.bbox).map(parse_bbox).transpose()?,
            classes: get_value(&self.class)
                .map(|text| parse_classes(text, &class_names))
                .transpose()?,
            options: self.override_options(result, &query)?,
            ..query
        };
        if let Some(text) = get_value(&self.min_score) {
            let score = text.parse().ok().filter(|score| (0.0..=1.0).contains(score));
            let score = score.ok_or_else(|| {
                Error::invalid(format!("`min_score` must be a number from 0 to 1, not {text:?}"))
            })?;
            query.ranges.push((Column::Score, score..=1.0));
        }
        for term in get_value(&self.filter).into_iter().flat_map(|text| text.split(',')) {
            let (name, range) = term.split_once(':').unwrap_or((term, ""));
            query.ranges.push((
                parse_column("filter", name, result, &query)?,
                parse_range("filter", range)?,
            ));
        }
        if let Some(text) = get_value(&self.geometry) {
            query.geometry = clap::ValueEnum::from_str(text, false).map_err(|_| {
                Error::invalid(format!("`geometry` must be box or outline, not {text:?}"))
            })?;
        }
        if let Some(text) = get_value(&self.measurements) {
            let columns =
                text.split(',').map(|name| parse_column("measurements", name, result, &query));
            query.measurements = Some(columns.collect::<Result<_>>()?);
        }
        if let Some(name) = get_value(&self.color_by) {
            let column = parse_column("color_by", name, result, &query)?;
            let range = get_value(&self.color_range)
                .map(|text| parse_range("color_range", text))
                .transpose()?;
            query.color_by =
                Some((column, range.map_or_else(|| result.estimate_range(column, &query), Ok)?));
        }
        layer.check_query(result, &query)?;
        Ok(query)
    }

    fn override_options(
        &self,
        result: &SlideResult,
        query: &ResultQuery,
    ) -> Result<Option<Options>> {
        let texts = [
            ("stain", &self.stain),
            ("dab_thresholds", &self.dab_thresholds),
            ("stain_vectors", &self.stain_vectors),
        ];
        let numbers = [
            ("hotspot_area", &self.hotspot_area),
            ("hotspot_count", &self.hotspot_count),
            ("hotspot_min_cells", &self.hotspot_min_cells),
        ];
        let mut overrides: Vec<_> = texts
            .iter()
            .filter_map(|(name, value)| Some((*name, json!(get_value(value)?))))
            .collect();
        if let Some((name, _)) = overrides.first().filter(|_| result.header.white_point.is_none()) {
            return Err(create_no_measurements_error(name, result));
        }
        if let Some(classifier) = &query.classifier {
            let is_known =
                |name: &&String| classifier.classes.iter().any(|class| class.name == **name);
            let hotspot_class = result.header.options.hotspot_class.as_ref().filter(is_known);
            overrides.extend([
                ("classifier", json!(classifier.name)),
                ("hotspot_class", json!(hotspot_class)),
            ]);
        }
        overrides
            .extend(get_value(&self.hotspot_class).map(|class| ("hotspot_class", json!(class))));
        overrides.extend(numbers.iter().filter_map(|(name, value)| {
            let text = get_value(value)?;
            Some((*name, text.parse().map_or_else(|_| json!(text), Value::Number)))
        }));
        if overrides.is_empty() {
            return Ok(None);
        }
        let Value::Object(mut fields) = serde_json::to_value(&result.header.options)? else {
            return Ok(None);
        };
        fields.extend(overrides.into_iter().map(|(name, value)| (name.to_owned(), value)));
        let options = Options::from_request(fields).map_err(Error::invalid)?;
        options.validate_for_classes(result.get_cell_classes(query)?)?;
        Ok(Some(options))
    }
}

fn get_value(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|value| !value.is_empty())
}

fn create_no_measurements_error(parameter: &str, result: &SlideResult) -> Error {
    result.header.detector().err().unwrap_or_else(|| {
        Error::invalid(format!("`{parameter}` needs measurements, and this result has none because it has format version 1; analyse the slide again"))
    })
}

fn parse_column(
    parameter: &str,
    name: &str,
    result: &SlideResult,
    query: &ResultQuery,
) -> Result<Column> {
    let available = [&Column::BASE[..], &result.list_measurements(query)].concat();
    match name.trim().parse() {
        Ok(column) if available.contains(&column) => Ok(column),
        Ok(_) if result.header.white_point.is_none() => {
            Err(create_no_measurements_error(parameter, result))
        }
        Ok(_) => {
            Err(Error::invalid(format!("`{parameter}` names `{name}`, which needs `stain=h-dab`")))
        }
        Err(_) => {
            let names: Vec<_> = available.iter().map(|column| column.name()).collect();
            Err(Error::invalid(format!(
                "`{parameter}` names no column in {name:?}; there are: {}",
                names.join(", ")
            )))
        }
    }
}

fn parse_range(parameter: &str, text: &str) -> Result<RangeInclusive<f32>> {
    let parse_end = |end: &str, default: f32| {
        if end.trim().is_empty() { Some(default) } else { end.trim().parse().ok() }
    };
    let range = text
        .split_once("..")
        .and_then(|(low, high)| Some(parse_end(low, f32::MIN)?..=parse_end(high, f32::MAX)?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| {
        Error::invalid(format!(
            "`{parameter}` needs a range LOW..HIGH with LOW <= HIGH, not {text:?}"
        ))
    })
}

fn parse_classes(text: &str, class_names: &[String]) -> Result<Vec<u16>> {
    let find_class = |name: &str| {
        let index = class_names.iter().position(|known| known == name).map(|index| index as u16);
        index.ok_or_else(|| {
            Error::invalid(format!(
                "there is no class {name:?} here; there are: {}",
                class_names.join(", ")
            ))
        })
    };
    // A name may itself contain a comma.
    find_class(text).map(|index| vec![index]).or_else(|_| text.split(',').map(find_class).collect())
}

fn parse_bbox(text: &str) -> Result<SlideBox> {
    let numbers: Option<Vec<f64>> =
        text.split(',').map(|number| number.trim().parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[x0, y0, x1, y1]) if x0 <= x1 && y0 <= y1 => {
            Ok(SlideBox::new((x0, y0).into(), (x1, y1).into()))
        }
        _ => Err(Error::invalid(format!(
            "`bbox` must be four numbers x0,y0,x1,y1, with x0 <= x1 and y0 <= y1, not {text:?}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_may_be_open_ended_and_are_never_empty() {
        assert_eq!(parse_range("filter", "-1.5..2").unwrap(), -1.5..=2.0);
        assert_eq!(parse_range("filter", "0.2..").unwrap(), 0.2..=f32::MAX);
        let mut rng = fastrand::Rng::with_seed(15);
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..6))
                .filter_map(|_| rng.choice(["..", ".", "1", "-", "e", "NaN", "inf", " ", "µ"]))
                .collect();
            assert!(
                parse_range("filter", &text).ok().is_none_or(|range| range.start() <= range.end()),
                "{text}"
            );
        }
    }
}
