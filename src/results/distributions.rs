//! The distribution of each measurement over a result's cells.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ResultQuery, SideColumns, SlideResult, columns::Column};
use crate::{error::Result, util::round_to};

const SAMPLE_SIZE: usize = 50_000;
/// Smaller, because every tile of an overlay may need the range.
const RANGE_SAMPLE_SIZE: usize = 2_000;
const PERCENTILES: [usize; 5] = [5, 25, 50, 75, 95];
const BIN_COUNT: usize = 50;
const DECIMALS: i32 = 4;

/// From all cells, or from an even sample of about 50,000.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Distribution {
    pub sample_size: usize,
    pub mean: f64,
    pub sd: f64,
    /// Under "p5", "p25", "p50", "p75" and "p95".
    pub quantiles: BTreeMap<String, f64>,
    pub histogram: Histogram,
}

/// Equal bins from `min` to `max`. The last bin also holds the few values above `max`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Histogram {
    pub min: f64,
    pub max: f64,
    pub counts: Vec<u32>,
}

impl Distribution {
    fn new(mut values: Vec<f32>) -> Option<Self> {
        values.sort_unstable_by(f32::total_cmp);
        let (min, count) = (f64::from(*values.first()?), values.len() as f64);
        let get_quantile = |fraction: f64| {
            round_to(values[((count - 1.0) * fraction).round() as usize].into(), DECIMALS)
        };
        let mean = values.iter().map(|value| f64::from(*value)).sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (f64::from(*value) - mean).powi(2)).sum::<f64>() / count;
        let mut histogram = Histogram {
            min: round_to(min, DECIMALS),
            max: get_quantile(0.999),
            counts: vec![0; BIN_COUNT],
        };
        for value in &values {
            let fraction = (f64::from(*value) - histogram.min) / (histogram.max - histogram.min);
            histogram.counts[((fraction * BIN_COUNT as f64) as usize).min(BIN_COUNT - 1)] += 1;
        }
        Some(Self {
            sample_size: values.len(),
            mean: round_to(mean, DECIMALS),
            sd: round_to(variance.sqrt(), DECIMALS),
            quantiles: PERCENTILES
                .iter()
                .map(|percentile| {
                    (format!("p{percentile}"), get_quantile(*percentile as f64 / 100.0))
                })
                .collect(),
            histogram,
        })
    }
}

impl SlideResult {
    /// By column name. `None` for a result without measurements.
    pub(super) fn compute_distributions(
        &self,
        query: &ResultQuery,
    ) -> Result<Option<BTreeMap<String, Distribution>>> {
        let mut columns: Vec<_> = self
            .list_measurements(query)
            .into_iter()
            .filter(|column| *column != Column::Intensity)
            .map(|column| (column, Vec::new()))
            .collect();
        if columns.is_empty() {
            return Ok(None);
        }
        self.sample_cells(query, SideColumns::MEASUREMENTS, SAMPLE_SIZE, |row, _| {
            columns.iter_mut().for_each(|(column, values)| values.push(row.get(*column)))
        })?;
        Ok(Some(
            columns
                .into_iter()
                .filter_map(|(column, values)| {
                    Some((column.name().to_owned(), Distribution::new(values)?))
                })
                .collect(),
        ))
    }

    /// The 5th to the 95th percentile of `column`, over all cells.
    pub(super) fn estimate_range(
        &self,
        column: Column,
        query: &ResultQuery,
    ) -> Result<RangeInclusive<f32>> {
        let (query, mut values) = (
            ResultQuery {
                options: query.options.clone(),
                classifier: query.classifier.clone(),
                ..ResultQuery::default()
            },
            Vec::new(),
        );
        self.sample_cells(&query, column.get_side_columns(), RANGE_SAMPLE_SIZE, |row, _| {
            values.push(row.get(column))
        })?;
        Ok(Distribution::new(values).map_or(0.0..=1.0, |distribution| {
            distribution.quantiles["p5"] as f32..=distribution.quantiles["p95"] as f32
        }))
    }
}
