//! The figures of each compartment, such as tumour or stroma.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ResultQuery, SlideResult, StatisticsCalculator, statistics::Measures};
use crate::{error::Result, geometry::Mask};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Compartment {
    /// The class of the `compartments` model.
    pub name: String,
    pub area_mm2: f64,
    #[serde(flatten)]
    pub measures: Measures,
}

/// In the order of the model's classes, or `None` without the option `compartments`.
pub(super) fn measure_compartments(
    result: &SlideResult,
    query: &ResultQuery,
    calculator: &StatisticsCalculator<'_>,
) -> Result<Option<Vec<Compartment>>> {
    let Ok(classes) = result.header.get_compartment_classes() else { return Ok(None) };
    let compartments =
        classes.into_iter().zip(&result.masks.compartments).map(|(class, compartment)| {
            let measure_area =
                |mask: &Mask| calculator.measure_in_region(&compartment.intersection(mask));
            let measures =
                calculator.calculate(query, measure_area, |centre| compartment.contains(centre))?;
            Ok(Compartment { name: class.name, area_mm2: measures.tissue.area_mm2, measures })
        });
    compartments.collect::<Result<_>>().map(Some)
}
