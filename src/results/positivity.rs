//! The positive percentage and the H-score of graded cells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hotspots::Hotspot;
use crate::util::round_to;

/// The normal quantile of a two-sided 95% interval.
const Z: f64 = 1.959_964;

/// The number of cells of each grade, from 0 to 3.
pub(super) type GradeCounts = [u64; 4];

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Positivity {
    #[serde(flatten)]
    pub all: GradeStatistics,
    /// Of the cells outside artefacts; null in a job without artefacts.
    pub clean: Option<GradeStatistics>,
    /// The fields with the highest `percent`. Only the summary has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hotspots: Option<Vec<Hotspot>>,
}

/// Without cells, the percentage, its interval and the H-score are null.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GradeStatistics {
    /// The percentage of cells with a grade of 1 or more.
    pub percent: Option<f64>,
    /// Wilson's 95% interval of `percent`. It covers the sampling of cells, not errors in grading.
    #[schema(value_type = Option<Vec<f64>>, min_items = 2, max_items = 2)]
    pub interval: Option<[f64; 2]>,
    /// The mean grade times 100, from 0 to 300.
    pub h_score: Option<f64>,
    /// The number of cells under "0", "1", "2" and "3".
    pub by_intensity: BTreeMap<String, u64>,
}

impl GradeStatistics {
    pub(super) fn new(counts: GradeCounts) -> Self {
        let total = counts.iter().sum::<u64>() as f64;
        let fraction = (total > 0.0).then(|| (total - counts[0] as f64) / total);
        let to_percent = |fraction: f64| round_to(100.0 * fraction, 2) + 0.0;
        let compute_interval = |fraction: f64| {
            let (centre, scale) = (fraction + Z * Z / (2.0 * total), 1.0 + Z * Z / total);
            let margin =
                Z * (fraction * (1.0 - fraction) / total + (Z / (2.0 * total)).powi(2)).sqrt();
            [centre - margin, centre + margin].map(|end| to_percent(end / scale))
        };
        Self {
            percent: fraction.map(to_percent),
            interval: fraction.map(compute_interval),
            h_score: fraction.map(|_| {
                to_percent(
                    (0..).zip(counts).map(|(grade, count)| grade * count).sum::<u64>() as f64
                        / total,
                )
            }),
            by_intensity: (0..)
                .zip(counts)
                .map(|(grade, count): (u8, _)| (grade.to_string(), count))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_reference_values_and_are_null_without_cells() {
        let statistics = GradeStatistics::new([80, 10, 6, 4]);
        assert_eq!((statistics.percent, statistics.h_score), (Some(20.0), Some(34.0)));
        assert_eq!(statistics.interval, Some([13.34, 28.88]));
        assert_eq!(GradeStatistics::new([10, 0, 0, 0]).interval, Some([0.0, 27.75]));
        assert_eq!(GradeStatistics::new([0; 4]).percent, None);
    }
}
