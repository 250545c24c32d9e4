//! The options of an analysis: one type for JSON fields and for flags.

use serde::{Deserialize, Deserializer, Serialize, de::IntoDeserializer};
use utoipa::ToSchema;

use super::{AnalysisError, DabThresholds, Stain, StainVectorsOption};
use crate::{
    annotation::Region,
    geometry::{Mpp, PixelSize, SlideSize},
    model::{Card, Catalog, Class, Network, Task},
    slide::{ImageSelection, resolve_pixel_size},
};

const MAX_OVERLAP: f64 = 0.75;
pub const MIN_SCORE: f32 = 0.01;
/// A 75 x 50 mm glass slide has 3,750.
const MAX_SLIDE_MM2: f64 = 4000.0;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Analysis")]
pub struct Options {
    /// What to find
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Options::default().tasks)]
    #[serde(deserialize_with = "deserialize_task_list")]
    #[schema(min_items = 1)]
    pub tasks: Vec<AnalysisTask>,

    /// The model that finds cells
    #[arg(long, value_name = "NAME", default_value_t = Options::default().detector)]
    pub detector: String,

    /// A cell classifier, taught in the viewer, whose classes replace the detector's
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classifier: Option<String>,

    /// The model that finds artefacts
    #[arg(long, value_name = "NAME", default_value_t = Options::default().segmenter)]
    pub segmenter: String,

    /// A segmenter or patch classifier of tissue compartments, such as tumour and stroma
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compartments: Option<String>,

    /// The fraction of a tile that its neighbour covers too, up to 0.75; 0 selects the minimum safe overlap
    #[arg(long, allow_negative_numbers = true, default_value_t = Options::default().overlap)]
    #[schema(minimum = 0, maximum = 0.75)]
    pub overlap: f64,

    /// Microns per pixel at full resolution [default: from the slide]
    #[arg(long, allow_negative_numbers = true)]
    #[schema(minimum = 0.05, maximum = 40)]
    pub mpp: Option<f64>,

    /// The scene of a file that has several, from 0
    #[arg(long, value_name = "INDEX")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 65_535)]
    pub scene: Option<u32>,

    /// The focal plane, from 0 [default: the sharpest]
    #[arg(long, value_name = "INDEX")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(maximum = 65_535)]
    pub plane: Option<u32>,

    /// Polygons (GeoJSON, or ASAP or Aperio XML) to analyse, each counted on its own [default: the whole slide]
    #[arg(long, value_name = "FILE", value_parser = Region::from_file)]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub region: Option<Region>,

    /// The lowest score of a cell that counts, from 0.01 to 1 [default: from the model's card]
    #[arg(long, allow_negative_numbers = true)]
    #[schema(minimum = 0.01, maximum = 1)]
    pub min_score: Option<f32>,

    /// The rule that separates tissue from glass
    #[arg(long, value_enum, default_value_t)]
    pub tissue: TissueRule,

    /// Limits of the quality verdict, as in `blur=0.1:0.3,fold=0.05`
    #[arg(long, value_name = "CHECK=REVIEW[:RESCAN],...")]
    #[schema(value_type = Option<String>)]
    pub quality_limits: Option<super::QualityLimits>,

    /// Grade each nucleus by this stain [default: measure, but do not grade]
    #[arg(long, value_enum)]
    pub stain: Option<Stain>,

    /// The lowest DAB optical densities of the grades 1+, 2+ and 3+ [default: 0.2,0.4,0.6]
    #[arg(long, value_name = "A,B,C")]
    #[schema(value_type = Option<Vec<f32>>, min_items = 3, max_items = 3)]
    pub dab_thresholds: Option<DabThresholds>,

    /// `estimate`, or six numbers: the RGB optical densities of haematoxylin and of DAB [default: Ruifrok's]
    #[arg(long, value_name = "VECTORS")]
    #[schema(value_type = Option<Value>)]
    pub stain_vectors: Option<StainVectorsOption>,

    /// Also find the hotspots with the highest density of this class of cells
    #[arg(long, value_name = "CLASS")]
    pub hotspot_class: Option<String>,

    /// The area of a hotspot, in mm²
    #[arg(long, value_name = "MM2", allow_negative_numbers = true, default_value_t = Options::default().hotspot_area)]
    #[schema(minimum = 0.001, maximum = 100)]
    pub hotspot_area: f64,

    /// The most hotspots to report
    #[arg(long, value_name = "N", default_value_t = Options::default().hotspot_count)]
    #[schema(minimum = 1, maximum = 100)]
    pub hotspot_count: u32,

    /// The fewest cells that a hotspot may have
    #[arg(long, value_name = "N", default_value_t = Options::default().hotspot_min_cells)]
    #[schema(minimum = 1, maximum = 1_000_000)]
    pub hotspot_min_cells: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tasks: vec![AnalysisTask::Tissue, AnalysisTask::Artefacts, AnalysisTask::Cells],
            detector: "nuclei".to_owned(),
            segmenter: "artefacts".to_owned(),
            classifier: None,
            compartments: None,
            overlap: 0.5,
            mpp: None,
            scene: None,
            plane: None,
            region: None,
            min_score: None,
            tissue: TissueRule::default(),
            quality_limits: None,
            stain: None,
            dab_thresholds: None,
            stain_vectors: None,
            hotspot_class: None,
            hotspot_area: 0.25,
            hotspot_count: 3,
            hotspot_min_cells: 200,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum AnalysisTask {
    Tissue,
    Artefacts,
    Cells,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum TissueRule {
    /// More saturated or darker than the slide's own glass
    #[default]
    Adaptive,
    /// Saturation of at least 0.04 at 1.25x shrunk by 8, which loses pale tissue
    Fixed,
    /// Analyse everything
    None,
}

impl Options {
    /// Parses a request's JSON. `Deserialize` alone would not validate `region`.
    pub fn from_request(
        mut fields: serde_json::Map<String, serde_json::Value>,
    ) -> Result<Self, String> {
        let region = fields.remove("region").filter(|region| !region.is_null());
        let options: Self = serde_path_to_error::deserialize(serde_json::Value::Object(fields))
            .map_err(|error| format!("option `{}`: {}", error.path(), error.inner()))?;
        let region = region.as_ref().map(Region::from_geojson).transpose();
        Ok(Self {
            region: region.map_err(|reason| format!("option `region`: {reason}"))?,
            ..options
        })
    }

    pub fn get_selection(&self) -> ImageSelection {
        ImageSelection { scene: self.scene, plane: self.plane }
    }

    /// The model that this job uses for `task`, if it has that task.
    pub fn get_model_name(&self, task: Task) -> Option<&str> {
        match task {
            Task::Detect => self.tasks.contains(&AnalysisTask::Cells).then_some(&self.detector),
            Task::Segment => {
                self.tasks.contains(&AnalysisTask::Artefacts).then_some(&self.segmenter)
            }
        }
    }

    /// The lowest score that counts, for each of the detector's classes.
    pub fn get_thresholds(&self, detector: &Network) -> Vec<f32> {
        detector
            .file
            .thresholds
            .iter()
            .map(|threshold| self.min_score.unwrap_or(*threshold))
            .collect()
    }

    /// The estimated cost per mm², where 1 is cells without overlap.
    pub fn estimate_relative_cost(&self) -> f64 {
        let fraction = if self.get_model_name(Task::Detect).is_some() { 1.0 } else { 0.02 };
        fraction / (1.0 - self.overlap).powi(2)
    }

    /// The validation that needs no slide.
    pub fn validate(&self, catalog: &Catalog) -> Result<(), AnalysisError> {
        let detector = catalog.card_for(&self.detector, Task::Detect)?;
        let segmenter = catalog.card_for(&self.segmenter, Task::Segment)?;
        if segmenter.has_compartment_classes()
            && [AnalysisTask::Artefacts, AnalysisTask::Cells]
                .iter()
                .all(|task| self.tasks.contains(task))
        {
            let reason = format!(
                "is {:?}, whose classes are kinds of tissue and not artefacts; give it as `compartments`, or state `role = \"artefacts\"` in its card",
                self.segmenter
            );
            return Err(AnalysisError::BadOption { option: "segmenter", reason });
        }
        self.compartments
            .iter()
            .try_for_each(|name| catalog.card_for(name, Task::Segment).map(drop))?;
        let Some(name) = &self.classifier else {
            return self.validate_for_classes(&detector.classes);
        };
        let classifier = catalog.load_classifier(name)?;
        self.validate_for_classes(&classifier.classes)?;
        let hashes = catalog.list_file_hashes(&self.detector)?;
        Ok(classifier.check_detector(&self.detector, &hashes, detector.output.features)?)
    }

    /// The validation that needs only the cells' `classes`.
    pub fn validate_for_classes(&self, classes: &[Class]) -> Result<(), AnalysisError> {
        fn check_range<T: PartialOrd + std::fmt::Display>(
            option: &'static str,
            value: Option<T>,
            range: std::ops::RangeInclusive<T>,
        ) -> Result<(), AnalysisError> {
            let Some(value) = value.filter(|value| !range.contains(value)) else { return Ok(()) };
            Err(AnalysisError::BadOption {
                option,
                reason: format!("must be from {} to {}, not {value}", range.start(), range.end()),
            })
        }
        check_range("overlap", Some(self.overlap), 0.0..=MAX_OVERLAP)?;
        check_range("mpp", self.mpp, Mpp::PLAUSIBLE)?;
        check_range("min_score", self.min_score, MIN_SCORE..=1.0)?;
        if self.tasks.is_empty() {
            return Err(AnalysisError::BadOption {
                option: "tasks",
                reason: "must name at least one of tissue, artefacts and cells".to_owned(),
            });
        }
        check_range("scene", self.scene, 0..=65_535)?;
        check_range("plane", self.plane, 0..=65_535)?;
        check_range("hotspot_area", Some(self.hotspot_area), 0.001..=100.0)?;
        check_range("hotspot_count", Some(self.hotspot_count), 1..=100)?;
        check_range("hotspot_min_cells", Some(self.hotspot_min_cells), 1..=1_000_000)?;
        let names: Vec<_> = classes.iter().map(|class| class.name.as_str()).collect();
        if let Some(name) = self.hotspot_class.as_deref().filter(|name| !names.contains(name)) {
            let reason = format!("is {name:?}, and the cells' classes are: {}", names.join(", "));
            return Err(AnalysisError::BadOption { option: "hotspot_class", reason });
        }
        for (option, is_set, verb) in [
            ("stain", self.stain.is_some(), "grades"),
            ("classifier", self.classifier.is_some(), "classifies"),
        ] {
            if is_set && !self.tasks.contains(&AnalysisTask::Cells) {
                let reason = format!("{verb} cells, so `tasks` must include cells");
                return Err(AnalysisError::BadOption { option, reason });
            }
        }
        Ok(())
    }

    /// Validates the options against a slide's size and `stated` pixel size, and returns the pixel size to use.
    pub fn validate_for_slide(
        &self,
        size: SlideSize,
        stated: Option<PixelSize>,
        catalog: &Catalog,
    ) -> Result<PixelSize, AnalysisError> {
        self.validate(catalog)?;
        let pixel_size = resolve_pixel_size(self.mpp.map(Mpp), stated)?;
        let names = [Task::Detect, Task::Segment].map(|task| self.get_model_name(task));
        for name in names.into_iter().flatten().chain(self.compartments.as_deref()) {
            check_scale(name, &catalog.card(name)?, pixel_size)?;
        }
        let area = pixel_size.square_millimetres(size.to_f64().area());
        if area > MAX_SLIDE_MM2 {
            return Err(AnalysisError::TooLarge(area, MAX_SLIDE_MM2));
        }
        if let Some(region) = &self.region {
            region
                .check_within(size)
                .map_err(|reason| AnalysisError::BadOption { option: "region", reason })?;
        }
        Ok(pixel_size)
    }
}

fn check_scale(name: &str, card: &Card, pixel_size: PixelSize) -> Result<(), AnalysisError> {
    let (max_upsampling, task) = match card.task {
        Task::Detect => (2.5, "cells"),
        Task::Segment => (4.0, "artefacts"),
    };
    let (slide, needed) = (pixel_size.x.0.max(pixel_size.y.0), card.mpp.0);
    if slide > needed * max_upsampling {
        return Err(AnalysisError::TooCoarse { slide, model: name.to_owned(), needed, task });
    }
    Ok(())
}

/// JSON takes `["tissue", "cells"]`, and also the flag's form, `"tissue,cells"`.
fn deserialize_task_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<AnalysisTask>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of tissue, artefacts and cells")]
    enum Names {
        List(Vec<String>),
        Commas(String),
    }
    let names = match Names::deserialize(deserializer)? {
        Names::List(names) => names,
        Names::Commas(names) => names.split(',').map(str::to_owned).collect(),
    };
    names.iter().map(|name| AnalysisTask::deserialize(name.trim().into_deserializer())).collect()
}

#[cfg(test)]
mod tests;
