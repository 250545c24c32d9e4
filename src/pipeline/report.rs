//! A result's record of how it was made, and its warnings.

use std::time::{Duration, Instant};

use super::Pipeline;
use crate::{
    analysis::{Options, SlideMasks, estimate_white_point},
    error::Result,
    model::Network,
    results::{
        FORMAT_VERSION, Header, ModelRecord, ResultQuery, SlideResult, SlideSummary, Summary,
        Timings,
    },
    util::round_to,
};

/// From this ratio of the slide's µm/px to the detector's, small cells are missed.
const COARSE_SLIDE_RATIO: f64 = 1.5;
const MPP_WARNING_TOLERANCE: f64 = 0.05;

impl Pipeline<'_> {
    pub(super) fn create_header(&self, masks: &SlideMasks) -> Result<Header> {
        let metadata = &self.slide.metadata;
        let create_record = |role: &str, network: &Network, thresholds: Vec<f32>| {
            let (file, classes) = (&network.file, network.card().classes.clone());
            (
                role.to_owned(),
                ModelRecord {
                    name: file.name.clone(),
                    sha256: file.sha256.clone(),
                    precision: file.precision,
                    classes,
                    thresholds,
                },
            )
        };
        let detector = self.detector.iter().map(|network| {
            create_record(Header::DETECTOR, network, self.options.get_thresholds(network))
        });
        let segmenter = self.segmenter.iter().map(|network| {
            create_record(Header::SEGMENTER, network, network.file.thresholds.clone())
        });
        let compartments = self.compartments.iter().map(|network| {
            create_record(Header::COMPARTMENTS, network, network.file.thresholds.clone())
        });
        let classifier =
            self.classifier.iter().map(|model| (Header::CLASSIFIER.to_owned(), model.into()));
        let white_point = self
            .detector
            .is_some()
            .then(|| estimate_white_point(self.get_context(), &masks.tissue));
        Ok(Header {
            slide: SlideSummary {
                width: metadata.size.width,
                height: metadata.size.height,
                mpp: self.pixel_size.mean().0,
                mpp_x: self.pixel_size.x.0,
                mpp_y: self.pixel_size.y.0,
                mpp_source: if self.options.mpp.is_some() { "option" } else { "slide" }.to_owned(),
                origin: metadata.origin.to_array(),
                format: metadata.format.clone(),
                scene: metadata.selection.scene,
                plane: metadata.selection.plane,
            },
            models: detector.chain(segmenter).chain(compartments).chain(classifier).collect(),
            region: self.options.region.clone(),
            options: Options { region: None, ..self.options.clone() },
            analyzer_classes: self
                .analyzers
                .iter()
                .filter_map(|analyzer| analyzer.get_artefact_class())
                .collect(),
            ray_count: self.detector.as_ref().map_or(0, |network| network.card().output.rays),
            feature_count: self
                .detector
                .as_ref()
                .map_or(0, |network| network.card().output.features),
            white_point: white_point.transpose()?,
        })
    }

    pub(super) fn create_summary(
        &self,
        result: &SlideResult,
        timings: Timings,
        start_time: Instant,
    ) -> Result<Summary> {
        let mut summary = Summary {
            format_version: FORMAT_VERSION,
            lamella_version: env!("CARGO_PKG_VERSION").to_owned(),
            slide: result.header.slide.clone(),
            measures: Default::default(),
            regions: Vec::new(),
            quality: None,
            fragments: None,
            hotspots: None,
            compartments: None,
            measurements: None,
            staining: None,
            device: self.device,
            models: result.header.models.clone(),
            options: result.header.options.clone(),
            timings,
            warnings: self.slide.collect_warnings()?,
        };
        summary.update_statistics(result, &ResultQuery::default())?;
        summary.warnings.splice(..0, self.collect_warnings(&summary, &result.masks));
        if let (Some(detector), Some(cells)) = (&self.detector, &summary.measures.cells) {
            let areas = summary.measurements.as_ref().and_then(|columns| columns.get("area_um2"));
            let warning = crate::analysis::check_pixel_size(
                self.get_context(),
                detector,
                cells.count,
                cells.per_mm2,
                areas.map(|areas| &areas.quantiles),
            )?;
            summary.warnings.extend(warning);
        }
        if let Some(Network { file, .. }) = self.detector.as_deref() {
            summary.warnings.extend(result.check_stain(&file.name, &file.card.training.stains)?);
        }
        summary.timings.total_s = to_seconds(start_time.elapsed());
        Ok(summary)
    }

    fn collect_warnings(&self, summary: &Summary, masks: &SlideMasks) -> Vec<String> {
        let mut warnings = Vec::new();
        let (mpp, unread_mm2) = (self.pixel_size.mean().0, summary.measures.unread.area_mm2);
        if summary.measures.tissue.area_mm2 == 0.0 {
            warnings.push("no tissue was found".to_owned());
        }
        if unread_mm2 > 0.0 {
            let cause = masks.decoder_message.as_deref().unwrap_or_default();
            warnings.push(format!("{unread_mm2:.3} mm² of the slide is damaged and could not be read ({cause}); it is left out of all counts, areas and densities"));
        }
        if let Some(detector_mpp) = self.detector.as_ref().map(|network| network.card().mpp.0)
            && mpp > detector_mpp * COARSE_SLIDE_RATIO
        {
            warnings.push(format!("the slide's {mpp:.2} µm/px is coarser than the detector's {detector_mpp}, so small cells may be missed"));
        }
        if let Some(stated) = self.slide.metadata.pixel_size.filter(|stated| stated.is_plausible())
            && (stated.mean().0 / mpp - 1.0).abs() > MPP_WARNING_TOLERANCE
        {
            warnings.push(format!(
                "option `mpp` ({mpp}) replaced the slide's own {:.4} µm/px",
                stated.mean().0
            ));
        }
        if let Some(count @ 1..) =
            self.options.region.as_ref().map(|region| region.skipped_feature_count)
        {
            warnings.push(format!(
                "{count} of the region's features are points or lines, and were left out"
            ));
        }
        warnings
    }
}

pub(super) fn to_seconds(duration: Duration) -> f64 {
    round_to(duration.as_secs_f64(), 3)
}
