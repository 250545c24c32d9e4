//! Colour deconvolution of haematoxylin and DAB (Ruifrok and Johnston, 2001), and its options.

use std::str::FromStr;

use euclid::default::Vector3D;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Closer vectors would amplify noise tenfold.
const MIN_SEPARATION_DEGREES: f32 = 6.0;
/// An estimate that is farther from the standard vector belongs to another stain.
const MAX_DEVIATION_DEGREES: f32 = 25.0;
/// The colour of a paler nucleus is mostly noise.
const MIN_OPTICAL_DENSITY: f32 = 0.15;
const MIN_ESTIMATE_SAMPLES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Stain {
    /// Haematoxylin and DAB
    HDab,
}

/// The lowest DAB optical densities of the grades 1+, 2+ and 3+.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct DabThresholds([f32; 3]);

impl Default for DabThresholds {
    fn default() -> Self {
        Self([0.2, 0.4, 0.6])
    }
}

impl DabThresholds {
    /// From 0 to 3.
    pub fn get_grade(self, dab: f32) -> u8 {
        self.0.iter().filter(|threshold| dab >= **threshold).count() as u8
    }
}

impl FromStr for DabThresholds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let thresholds =
            parse_numbers(text).filter(|[a, b, c]| 0.0 < *a && a <= b && b <= c && *c <= 3.0);
        thresholds.map(Self).ok_or_else(|| format!("expected three ascending optical densities above 0 and up to 3, such as 0.2,0.4,0.6, not {text:?}"))
    }
}

impl TryFrom<Value> for DabThresholds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        join_with_commas(&value).parse()
    }
}

/// Unit vectors of optical density in red, green and blue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StainVectors {
    #[schema(value_type = Vec<f32>, min_items = 3, max_items = 3)]
    pub haematoxylin: [f32; 3],
    #[schema(value_type = Vec<f32>, min_items = 3, max_items = 3)]
    pub dab: [f32; 3],
}

impl Default for StainVectors {
    fn default() -> Self {
        Self::new([0.650, 0.704, 0.286].into(), [0.268, 0.570, 0.776].into())
    }
}

impl StainVectors {
    fn new(haematoxylin: Vector3D<f32>, dab: Vector3D<f32>) -> Self {
        Self { haematoxylin: haematoxylin.normalize().to_array(), dab: dab.normalize().to_array() }
    }

    /// The dot products of these with an optical density are its haematoxylin, its DAB, and the
    /// residual that neither explains, which eosin makes positive.
    pub fn invert(&self) -> [Vector3D<f32>; 3] {
        let (haematoxylin, dab) = (Vector3D::from(self.haematoxylin), Vector3D::from(self.dab));
        let residual = dab.cross(haematoxylin).normalize();
        let rows = [dab.cross(residual), residual.cross(haematoxylin)];
        [rows[0] / rows[0].dot(haematoxylin), rows[1] / rows[1].dot(dab), residual]
    }

    /// The mean colours of the bluest and the brownest tenth of `optical_densities`. A stain of
    /// which there is too little keeps its standard vector.
    pub fn estimate(optical_densities: impl Iterator<Item = Vector3D<f32>>) -> Self {
        let standard = Self::default();
        let mut colours: Vec<_> = optical_densities
            .filter(|density| density.length() >= MIN_OPTICAL_DENSITY)
            .map(Vector3D::normalize)
            .collect();
        colours.sort_by(|a, b| (a.z - a.x).total_cmp(&(b.z - b.x)));
        let (blue, brown): (Vec<_>, Vec<_>) =
            colours.into_iter().partition(|colour| colour.z < colour.x);
        let brown: Vec<_> = brown.into_iter().rev().filter(|colour| is_brown(*colour)).collect();
        let average = |colours: &[Vector3D<f32>], standard: [f32; 3]| {
            let sum = colours
                .get(..(colours.len() / 10).max(MIN_ESTIMATE_SAMPLES))
                .map(|purest| purest.iter().sum::<Vector3D<f32>>());
            let is_plausible = |sum: &Vector3D<f32>| {
                sum.angle_to(standard.into()).to_degrees() <= MAX_DEVIATION_DEGREES
            };
            sum.filter(is_plausible).unwrap_or(standard.into())
        };
        Self::new(average(&blue, standard.haematoxylin), average(&brown, standard.dab))
    }
}

/// DAB absorbs blue the most and red the least. Haematoxylin and eosin absorb green the most.
pub fn is_brown(optical_density: Vector3D<f32>) -> bool {
    optical_density.z >= MIN_OPTICAL_DENSITY
        && optical_density.z > optical_density.y
        && optical_density.z > 1.15 * optical_density.x
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum StainVectorsOption {
    Estimate,
    /// As the user gave them, not normalised.
    Given([f32; 6]),
}

impl StainVectorsOption {
    pub fn resolve(self, estimate: impl FnOnce() -> StainVectors) -> StainVectors {
        match self {
            Self::Estimate => estimate(),
            Self::Given([a, b, c, d, e, f]) => {
                StainVectors::new([a, b, c].into(), [d, e, f].into())
            }
        }
    }
}

impl FromStr for StainVectorsOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "estimate" {
            return Ok(Self::Estimate);
        }
        let is_valid = |numbers: &[f32; 6]| {
            let [a, b, c, d, e, f] = *numbers;
            numbers.iter().all(|number| (0.0..=1000.0).contains(number))
                && Vector3D::new(a, b, c).normalize().dot(Vector3D::new(d, e, f).normalize())
                    <= MIN_SEPARATION_DEGREES.to_radians().cos()
        };
        parse_numbers(text).filter(is_valid).map(Self::Given).ok_or_else(|| {
            format!("expected `estimate`, or the red, green and blue optical densities of haematoxylin and then of DAB: six numbers of at least 0 for two distinct colours, not {text:?}")
        })
    }
}

impl TryFrom<Value> for StainVectorsOption {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match (value.get("haematoxylin"), value.get("dab")) {
            (Some(haematoxylin), Some(dab)) => {
                format!("{},{}", join_with_commas(haematoxylin), join_with_commas(dab)).parse()
            }
            _ => join_with_commas(&value).parse(),
        }
    }
}

impl From<StainVectorsOption> for Value {
    fn from(option: StainVectorsOption) -> Self {
        match option {
            StainVectorsOption::Estimate => "estimate".into(),
            StainVectorsOption::Given(numbers) => {
                numbers.map(|number| crate::util::round_to(number.into(), 6)).into()
            }
        }
    }
}

/// JSON takes arrays, nested or not, and also the flag's comma-separated form.
fn join_with_commas(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(join_with_commas).collect::<Vec<_>>().join(","),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn parse_numbers<const N: usize>(text: &str) -> Option<[f32; N]> {
    text.split(',')
        .map(|number| number.trim().parse().ok())
        .collect::<Option<Vec<_>>>()?
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn deconvolution_recovers_the_mixture() {
        let vectors = StainVectors::default();
        let mixture =
            Vector3D::from(vectors.haematoxylin) * 0.7 + Vector3D::from(vectors.dab) * 0.25;
        for (row, expected) in vectors.invert().into_iter().zip([0.7, 0.25, 0.0]) {
            assert!((row.dot(mixture) - expected).abs() < 1e-5);
        }
        assert!(vectors.invert()[2].dot([0.07, 0.99, 0.11].into()) > 0.3);
    }

    #[test]
    fn estimate_finds_the_stains_that_are_present_and_keeps_the_other() {
        let actual = StainVectors::new([0.75, 0.62, 0.22].into(), [0.38, 0.56, 0.74].into());
        let blue = || {
            (0..300).map(|index| Vector3D::from(actual.haematoxylin) * (0.3 + index as f32 / 500.0))
        };
        let brown = (0..300).map(|index| {
            Vector3D::from(actual.dab) * 0.6
                + Vector3D::from(actual.haematoxylin) * (index as f32 / 1000.0)
        });
        let get_error = |a: [f32; 3], b: [f32; 3]| (Vector3D::from(a) - Vector3D::from(b)).length();
        let estimate = StainVectors::estimate(blue().chain(brown));
        assert!(
            get_error(estimate.haematoxylin, actual.haematoxylin) < 0.01
                && get_error(estimate.dab, actual.dab) < 0.02
        );
        assert!(get_error(StainVectors::estimate(blue()).dab, StainVectors::default().dab) < 1e-6);
    }

    #[test]
    fn options_accept_lists_and_text_and_refuse_unusable_values() {
        let thresholds = DabThresholds::try_from(json!([0.1, 0.3, 0.5])).unwrap();
        assert_eq!("0.1, 0.3, 0.5".parse(), Ok(thresholds));
        assert_eq!([0.09, 0.1, 0.4, 2.0].map(|dab| thresholds.get_grade(dab)), [0, 1, 2, 3]);
        for text in ["0.2", "0.4,0.2,0.6", "0,0.1,0.2", "NaN,1,2", ""] {
            assert!(text.parse::<DabThresholds>().is_err(), "{text}");
        }
        let given =
            StainVectorsOption::try_from(json!([[0.65, 0.7, 0.29], [0.27, 0.57, 0.78]])).unwrap();
        assert_eq!(StainVectorsOption::try_from(Value::from(given)), Ok(given));
        for text in ["1,1,1,2,2,2", "0,0,0,1,2,3", "1,2,3", "-1,0,0,0,1,0", "inf,0,0,0,1,0"] {
            assert!(text.parse::<StainVectorsOption>().is_err(), "{text}");
        }
    }
}
