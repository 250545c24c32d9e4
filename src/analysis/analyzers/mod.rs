//! Analyses that reuse a block's pixels while they are in memory for the detector.

mod blur;
mod optical_density;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) use self::blur::GreyPatch;
pub use self::blur::create_blur_class;
use super::{BlockResult, OutlineCodec, SlideMasks};
use crate::{
    geometry::{Grid, GridBox, GridPx, Mask, Mpp, PixelSize, SlideBox},
    model::{Card, Class},
    slide::{Canvas, Damage},
};

/// The artefact classes that analyzers can add. A summary lists the absent ones as not assessed.
pub const ANALYZER_CLASS_NAMES: [&str; 1] = [blur::CLASS_NAME];

pub struct BlockPixels<'a> {
    pub canvas: &'a Canvas<GridPx>,
    pub grid: Grid,
    pub mpp: Mpp,
    /// The same area without upsampling, which would blur the edges of nuclei.
    pub original: (&'a Canvas<GridPx>, Grid),
    pub pieces: Vec<BlockPiece>,
}

/// A tile's or a window's part of a block.
pub struct BlockPiece {
    /// The cores of all blocks are disjoint.
    pub core: GridBox,
    /// The network's input: the core with its context. It may pass the slide's edge.
    pub input: GridBox,
}

/// What a block's pixels show besides cells.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BlockQuality {
    pub damage: Damage,
    /// By the name of an analyzer's artefact class.
    pub flagged_areas: BTreeMap<String, Vec<SlideBox>>,
}

impl BlockQuality {
    pub fn extend(&mut self, other: Self) {
        self.damage.extend(other.damage);
        for (class_name, areas) in other.flagged_areas {
            self.flagged_areas.entry(class_name).or_default().extend(areas);
        }
    }
}

pub trait BlockAnalyzer: Send + Sync {
    fn analyze(&self, pixels: &BlockPixels<'_>, result: &mut BlockResult);

    /// The class that this analyzer appends to the segmenter's, if any.
    fn get_artefact_class(&self) -> Option<Class> {
        None
    }

    /// The mask of that class, from the merged `quality` of all blocks.
    fn build_artefact_mask(&self, _quality: &BlockQuality, _masks: &SlideMasks) -> Option<Mask> {
        None
    }
}

pub fn select_analyzers(
    pixel_size: PixelSize,
    detector: Option<&Card>,
    segmenter: Option<&Card>,
) -> Vec<Box<dyn BlockAnalyzer>> {
    let mut analyzers: Vec<Box<dyn BlockAnalyzer>> = Vec::new();
    if let Some(detector) = detector {
        let codec = OutlineCodec::new(pixel_size, detector.output.rays);
        analyzers.push(Box::new(optical_density::OpticalDensityAnalyzer(codec)));
    }
    if let (Some(detector), Some(segmenter)) = (detector, segmenter)
        && blur::is_applicable(pixel_size, detector, segmenter)
    {
        analyzers.push(Box::new(blur::BlurAnalyzer));
    }
    analyzers
}
