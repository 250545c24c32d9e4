//! A result in numbers, with the record of how it was made.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Header, RegionStatistics, ResultQuery, SlideResult, StatisticsCalculator,
    compartments::{Compartment, measure_compartments},
    distributions::Distribution,
    fragments::{Fragment, measure_fragments},
    hotspots::{Hotspot, HotspotTarget},
    quality::Quality,
    staining::StainingRecord,
    statistics::Measures,
};
use crate::{
    analysis::Options,
    error::Result,
    model::{Class, Device, Precision},
};

/// Of stored results and of this summary.
pub const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub format_version: u32,
    pub lamella_version: String,
    pub slide: SlideSummary,
    #[serde(flatten)]
    pub measures: Measures,
    /// One for each polygon of the `region` option, in its order.
    pub regions: Vec<RegionStatistics>,
    /// Null without the task `artefacts`, and in a result of format version 1.
    #[serde(default)]
    pub quality: Option<Quality>,
    /// The separate pieces of tissue.
    #[serde(default)]
    pub fragments: Option<Vec<Fragment>>,
    /// The fields with the highest density of the class `hotspot_class`; null without that option.
    #[serde(default)]
    pub hotspots: Option<Vec<Hotspot>>,
    /// One for each class of the `compartments` model; null without that option.
    #[serde(default)]
    pub compartments: Option<Vec<Compartment>>,
    /// By column name. Null without cells, and in a result of format version 1.
    #[serde(default)]
    pub measurements: Option<BTreeMap<String, Distribution>>,
    #[serde(default)]
    pub staining: Option<StainingRecord>,
    pub device: Device,
    /// Under `detector`, `segmenter`, `compartments` and `classifier`.
    pub models: BTreeMap<String, ModelRecord>,
    /// Without `region`, which can be large.
    pub options: Options,
    pub timings: Timings,
    pub warnings: Vec<String>,
}

impl Summary {
    /// Derives every figure from `result`, for the cells and the options of `query`.
    pub fn update_statistics(&mut self, result: &SlideResult, query: &ResultQuery) -> Result<()> {
        let calculator = StatisticsCalculator::new(result, query);
        self.options = result.get_options(query).clone();
        if let Some(classifier) = query.classifier.as_deref() {
            self.models.insert(Header::CLASSIFIER.to_owned(), classifier.into());
        }
        self.measures = calculator.calculate_total()?;
        self.regions = result
            .header
            .region
            .as_ref()
            .map_or(Ok(Vec::new()), |region| calculator.calculate_for_region(region))?;
        let limits = self.options.quality_limits.clone().unwrap_or_default();
        self.quality = result
            .masks
            .image_quality
            .and_then(|image| Quality::assess(&self.measures, image, &limits));
        self.fragments = Some(measure_fragments(result, query, &calculator)?);
        self.hotspots = result
            .get_class_target(query)
            .map(|target| result.find_hotspots(query, target))
            .transpose()?;
        self.compartments = measure_compartments(result, query, &calculator)?;
        self.measurements = result.compute_distributions(query)?;
        self.staining = result.get_staining(query).map(|staining| staining.record);
        if let Some(positivity) = &mut self.measures.positivity {
            positivity.hotspots =
                Some(result.find_hotspots(query, HotspotTarget::PositivePercentage)?);
            self.add_warning(result.check_dab_presence()?);
        }
        let lacks_measurements = self.measures.cells.is_some() && self.measurements.is_none();
        self.add_warning(lacks_measurements.then_some("this result has format version 1, and so no measurements; analyse the slide again to get them"));
        Ok(())
    }

    fn add_warning(&mut self, warning: Option<&str>) {
        let warning = warning.filter(|warning| !self.warnings.iter().any(|known| known == warning));
        self.warnings.extend(warning.map(str::to_owned));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlideSummary {
    pub width: u32,
    pub height: u32,
    /// The side of a square pixel of the same area.
    pub mpp: f64,
    pub mpp_x: f64,
    pub mpp_y: f64,
    /// `slide` or `option`.
    pub mpp_source: String,
    /// The scanned area's corner in the file's image; add it to get OpenSlide's coordinates.
    #[schema(value_type = Vec<u32>, min_items = 2, max_items = 2)]
    pub origin: [u32; 2],
    pub format: String,
    /// Absent if the file has one scene.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scene: Option<u32>,
    /// The focal plane that was analysed; absent if the file has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plane: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelUsed)]
pub struct ModelRecord {
    pub name: String,
    pub sha256: String,
    pub precision: Precision,
    pub classes: Vec<Class>,
    /// One for each class. A cell classifier has none.
    pub thresholds: Vec<f32>,
}

/// Of the run that finished the result; what an interrupted run had stored is not in them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Timings {
    pub total_s: f64,
    /// The overview, the tissue mask and the artefacts.
    pub masks_s: f64,
    pub cells_s: f64,
    /// Within `cells_s`, summed over threads.
    pub read_thread_s: f64,
    pub network_thread_s: f64,
    /// The number of overlapping tiles that the detector's work corresponds to.
    pub tiles: usize,
    /// The pixels that the detector's network computed, with all overlap and halos.
    #[serde(default)]
    pub network_pixels: u64,
    pub threads: usize,
}
