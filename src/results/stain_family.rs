//! Tells H&E, IHC and other stains apart, by the colour around the nuclei.

use euclid::default::Vector3D;

use super::SlideResult;
use crate::{error::Result, model::StainFamily};

const MIN_CELL_COUNT: usize = 20;
/// A paler ring has the hue of noise.
const MIN_DENSITY: f32 = 0.03;
/// A paler stain's hue depends too much on the white point to be called unknown.
const MIN_UNKNOWN_DENSITY: f32 = 0.15;
/// The excess of green absorption, relative to the mean. The training images have at most -0.02 in
/// IHC, and at least 0.12 in H&E.
const AMBIGUOUS_EOSIN: std::ops::RangeInclusive<f32> = 0.03..=0.08;

#[derive(Debug, PartialEq)]
enum Stain {
    Known(StainFamily),
    /// With a description of its colour.
    Unknown(&'static str),
}

impl SlideResult {
    /// Returns a warning if the slide's stain is clearly none of `trained`.
    pub fn check_stain(&self, detector: &str, trained: &[StainFamily]) -> Result<Option<String>> {
        if trained.is_empty() {
            return Ok(None);
        }
        let rings = self.sample_optical_densities()?.into_iter().map(|[_, cytoplasm]| cytoplasm);
        let evidence = match identify_stain(rings.collect()) {
            None => return Ok(None),
            Some(Stain::Known(family)) if trained.contains(&family) => return Ok(None),
            Some(Stain::Known(StainFamily::HaematoxylinEosin)) => "has eosin, as H&E does".into(),
            Some(Stain::Known(StainFamily::Immunohistochemistry)) => {
                "has no eosin, like IHC".into()
            }
            Some(Stain::Unknown(colour)) => format!("has another stain, which is {colour}"),
        };
        let names: Vec<_> = trained.iter().map(ToString::to_string).collect();
        Ok(Some(format!(
            "the detector `{detector}` was trained on {}, but this slide {evidence}, so its cells and classes are unreliable",
            names.join(" and ")
        )))
    }
}

/// `rings` are the optical densities around a sample of nuclei. `None` is inconclusive.
fn identify_stain(mut rings: Vec<Vector3D<f32>>) -> Option<Stain> {
    let get_mean = |ring: Vector3D<f32>| (ring.x + ring.y + ring.z) / 3.0;
    rings.retain(|ring| get_mean(*ring) >= MIN_DENSITY);
    if rings.len() < MIN_CELL_COUNT {
        return None;
    }
    let compute_median = |measure: &dyn Fn(Vector3D<f32>) -> f32| {
        let mut values: Vec<_> = rings.iter().copied().map(measure).collect();
        *values.select_nth_unstable_by(rings.len() / 2, f32::total_cmp).1
    };
    // Absorptions relative to that of green.
    let red = compute_median(&|ring| ring.x / ring.y.max(MIN_DENSITY));
    let blue = compute_median(&|ring| ring.z / ring.y.max(MIN_DENSITY));
    let unknown_colour = match (red, blue) {
        _ if compute_median(&get_mean) < MIN_UNKNOWN_DENSITY => None,
        (0.85.., ..0.4) => Some("deep blue, like Giemsa"),
        (1.6.., _) | (1.2.., 1.2..) => Some("green"),
        (..0.65, 1.7..) => Some("yellow"),
        _ => None,
    };
    match compute_median(&|ring| (ring.y - ring.x.max(ring.z)) / get_mean(ring)) {
        _ if let Some(colour) = unknown_colour => Some(Stain::Unknown(colour)),
        eosin if AMBIGUOUS_EOSIN.contains(&eosin) => None,
        eosin if eosin > *AMBIGUOUS_EOSIN.end() => {
            Some(Stain::Known(StainFamily::HaematoxylinEosin))
        }
        _ => Some(Stain::Known(StainFamily::Immunohistochemistry)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify_mixture(colours: &[[f32; 3]]) -> Option<Stain> {
        identify_stain(colours.repeat(MIN_CELL_COUNT).into_iter().map(Vector3D::from).collect())
    }

    #[test]
    fn stains_are_identified_at_any_strength() {
        let (haematoxylin, dab) = ([0.7, 0.65, 0.4], [0.27, 0.57, 0.78]);
        for strength in [0.1, 0.4, 1.5] {
            let identify = |colours: &[[f32; 3]]| {
                identify_mixture(&Vec::from_iter(
                    colours.iter().map(|od| od.map(|od| od * strength)),
                ))
            };
            assert_eq!(
                identify(&[[0.35, 0.85, 0.4]]),
                Some(Stain::Known(StainFamily::HaematoxylinEosin))
            );
            for colours in [&[haematoxylin][..], &[dab], &[haematoxylin, dab]] {
                assert_eq!(
                    identify(colours),
                    Some(Stain::Known(StainFamily::Immunohistochemistry))
                );
            }
        }
        assert_eq!(identify_mixture(&[[0.6, 0.2, 0.4]]), Some(Stain::Unknown("green")));
        assert_eq!(identify_mixture(&[[0.1, 0.2, 0.6]]), Some(Stain::Unknown("yellow")));
        assert_eq!(
            identify_mixture(&[[0.7, 0.6, 0.2]]),
            Some(Stain::Unknown("deep blue, like Giemsa"))
        );
        assert_eq!(identify_mixture(&[[0.01, 0.02, 0.0]]), None);
    }
}
