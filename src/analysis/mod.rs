//! From pixels to masks and cells.

mod analyzers;
mod cell_table;
mod compartments;
mod detection;
mod error;
mod masks;
mod morphometry;
mod nms;
mod normalization;
mod options;
mod outline;
mod scale_check;
mod segmentation;
mod stain;
mod tiling;
mod tissue;
mod white_point;

pub use self::{
    analyzers::{
        ANALYZER_CLASS_NAMES, BlockAnalyzer, BlockQuality, create_blur_class, select_analyzers,
    },
    cell_table::{Cell, CellTable, OpticalDensities},
    compartments::compute_compartments,
    detection::{Block, BlockResult, DetectionPlan},
    error::AnalysisError,
    masks::{
        ImageQuality, QualityCheck, QualityLimits, SlideMasks, TissueStage, compute_masks,
        compute_masks_at_thresholds,
    },
    morphometry::Morphometry,
    normalization::normalize_for_slide,
    options::{AnalysisTask, MIN_SCORE, Options, TissueRule},
    outline::{Outline, OutlineCodec},
    scale_check::check_pixel_size,
    stain::{DabThresholds, Stain, StainVectors, StainVectorsOption, is_brown},
    tissue::is_fluorescence,
    white_point::estimate_white_point,
};
use crate::{
    geometry::{Grid, Mpp, PixelSize},
    model::Network,
    slide::Slide,
};

/// The inputs that every stage shares.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub slide: &'a Slide,
    pub pixel_size: PixelSize,
    pub options: &'a Options,
    pub thread_count: usize,
    /// Called from any thread after each unit of work, to show that the analysis has not stalled.
    pub send_heartbeat: &'a (dyn Fn() + Sync),
}

impl Context<'_> {
    fn create_tiling(&self, network: &Network) -> tiling::Tiling {
        tiling::Tiling::new(self.select_grid(network), network.card().tile, self.options.overlap)
    }

    /// The slide's own pixels, or a power-of-two reduction, if the card allows: they need no resampling.
    fn select_grid(&self, network: &Network) -> Grid {
        let (card, slide_size) = (network.card(), self.slide.metadata.size);
        let factor = (card.mpp.0 / self.pixel_size.mean().0).log2().round().max(0.0).exp2();
        let is_close = |mpp: Mpp| (mpp.0 * factor / card.mpp.0 - 1.0).abs() < card.mpp_tolerance;
        let size = (slide_size.to_f64() / factor).to_i32().cast_unit();
        match is_close(self.pixel_size.x) && is_close(self.pixel_size.y) && !size.is_empty() {
            true => Grid { size, step: euclid::Vector2D::splat(factor) },
            false => Grid::with_mpp(slide_size, self.pixel_size, card.mpp),
        }
    }
}
