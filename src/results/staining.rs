//! Turns stored optical densities into amounts of stain and grades, and judges whether they make sense.

use euclid::default::Vector3D;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Header, ResultQuery, SideColumns, SlideResult, columns::Column};
use crate::{
    analysis::{DabThresholds, OpticalDensities, Options, StainVectors, is_brown},
    error::Result,
    model::Class,
};

const SAMPLE_SIZE: usize = 50_000;
/// With fewer cells, a missing colour says nothing about the slide.
const MIN_CELLS_FOR_WARNING: usize = 10;
/// Dirt and pigment make a few cells brown on any slide.
const MIN_BROWN_FRACTION: f64 = 0.001;
/// The spread of a grey pixel's optical densities, relative to their mean.
const MAX_GREY_SPREAD: f32 = 0.03;

/// Around 98% of the positive nuclei in BCData's training split, the ring has under 0.7 of their DAB.
const MAX_CYTOPLASM_RATIO: f32 = 0.8;

/// How stain amounts and grades were derived.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StainingRecord {
    /// The RGB colour whose optical density is 0.
    #[schema(value_type = Vec<u8>, min_items = 3, max_items = 3)]
    pub white_point: [u8; 3],
    pub stain_vectors: StainVectors,
    #[schema(value_type = Vec<f32>, min_items = 3, max_items = 3)]
    pub dab_thresholds: DabThresholds,
}

#[derive(Clone, Copy, PartialEq)]
enum Grading {
    None,
    ByDab,
    /// The cells' classes tell positive from negative, and DAB gives only a positive cell's grade.
    ByClass {
        positive_class: u16,
    },
}

pub(super) struct Staining {
    pub record: StainingRecord,
    white_density: Vector3D<f32>,
    inverse: [Vector3D<f32>; 3],
    grading: Grading,
}

impl Staining {
    /// `None` for a result without measurements.
    pub fn new(
        header: &Header,
        classes: &[Class],
        options: &Options,
        estimate_vectors: impl FnOnce() -> StainVectors,
    ) -> Option<Self> {
        let white_point = header.white_point?;
        let stain_vectors = options
            .stain_vectors
            .map(|option| option.resolve(estimate_vectors))
            .unwrap_or_default();
        let class_names: Vec<_> = classes.iter().map(|class| class.name.to_lowercase()).collect();
        let grading = match &class_names[..] {
            [a, b] if a == "positive" && b == "negative" => Grading::ByClass { positive_class: 0 },
            [a, b] if a == "negative" && b == "positive" => Grading::ByClass { positive_class: 1 },
            _ if options.stain.is_some() || options.dab_thresholds.is_some() => Grading::ByDab,
            _ => Grading::None,
        };
        Some(Self {
            white_density: white_point.map(|value| (255.0 / f32::from(value)).log10()).into(),
            inverse: stain_vectors.invert(),
            record: StainingRecord {
                white_point,
                stain_vectors,
                dab_thresholds: options.dab_thresholds.unwrap_or_default(),
            },
            grading,
        })
    }

    pub fn is_graded(&self) -> bool {
        self.grading != Grading::None
    }

    #[inline]
    pub fn to_optical_density(&self, [red, green, blue]: [u16; 3]) -> Vector3D<f32> {
        Vector3D::<f32>::new(red.into(), green.into(), blue.into()) / OpticalDensities::SCALE
            - self.white_density
    }

    pub fn get_haematoxylin(&self, optical_density: Vector3D<f32>) -> f32 {
        self.inverse[0].dot(optical_density)
    }

    pub fn get_dab(&self, optical_density: Vector3D<f32>) -> f32 {
        self.inverse[1].dot(optical_density)
    }

    pub fn get_grade(&self, class: u16, get: impl Fn(Column) -> f32) -> Option<u8> {
        let dab = get(Column::DabOd);
        let grade = self.record.dab_thresholds.get_grade(dab);
        match self.grading {
            Grading::None => None,
            Grading::ByClass { positive_class } => {
                Some(if class == positive_class { grade.max(1) } else { 0 })
            }
            // The DAB of the cytoplasm above and beside a nucleus also darkens the nucleus.
            Grading::ByDab
                if grade > 0 && get(Column::CytoplasmDabOd) > MAX_CYTOPLASM_RATIO * dab =>
            {
                Some(0)
            }
            Grading::ByDab => Some(grade),
        }
    }
}

impl SlideResult {
    /// The optical densities of the nucleus and the cytoplasm, for a sample of all cells.
    pub(super) fn sample_optical_densities(&self) -> Result<Vec<[Vector3D<f32>; 2]>> {
        // The standard vectors, since an estimate starts from this sample.
        let (query, mut densities) = (
            ResultQuery { options: Some(Options::default()), ..ResultQuery::default() },
            Vec::new(),
        );
        self.sample_cells(&query, SideColumns::DENSITIES, SAMPLE_SIZE, |row, _| {
            densities.extend(row.get_densities().map(|(_, densities)| densities))
        })?;
        Ok(densities)
    }

    /// Why grades would be meaningless on this slide, if they would.
    pub(super) fn check_dab_presence(&self) -> Result<Option<&'static str>> {
        let densities = self.sample_optical_densities()?;
        let is_grey = |[nucleus, _]: &[Vector3D<f32>; 2]| {
            let channels = nucleus.to_array();
            channels.iter().all(|value| {
                (value * 3.0 / channels.iter().sum::<f32>() - 1.0).abs() < MAX_GREY_SPREAD
            })
        };
        let brown_count =
            densities.iter().filter(|pair| pair.iter().copied().any(is_brown)).count();
        Ok(match densities.len() {
            ..MIN_CELLS_FOR_WARNING => None,
            count if densities.iter().filter(|pair| is_grey(pair)).count() * 10 > count * 9 => {
                Some(
                    "the image is grey, so haematoxylin and DAB cannot be separated, and the grades are meaningless",
                )
            }
            count if brown_count as f64 <= MIN_BROWN_FRACTION * count as f64 => Some(
                "no DAB was found: if this is not a negative H-DAB slide, the grades are meaningless",
            ),
            _ => None,
        })
    }
}
