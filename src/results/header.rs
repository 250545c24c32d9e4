//! What is known about a result before any of it is computed.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{ModelRecord, SlideSummary};
use crate::{
    analysis::{Options, create_blur_class},
    annotation::Region,
    error::{Error, ErrorKind, Result},
    geometry::{Mpp, PixelSize, SlideBox, SlideSize},
    model::Class,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub slide: SlideSummary,
    /// By role.
    pub models: BTreeMap<String, ModelRecord>,
    pub region: Option<Region>,
    /// The block analyzers' artefact classes, which follow the segmenter's.
    #[serde(alias = "has_blur", deserialize_with = "deserialize_analyzer_classes")]
    pub analyzer_classes: Vec<Class>,
    /// Without `region`. Format version 1 has them only in the summary.
    #[serde(default)]
    pub options: Options,
    /// The rays of each stored outline, or 0 if the detector gives only boxes.
    #[serde(default)]
    pub ray_count: usize,
    /// The detector's features that are stored with each cell.
    #[serde(default)]
    pub feature_count: usize,
    /// Optical densities are relative to it. Format version 1 has no measurements, and so none.
    #[serde(default)]
    pub white_point: Option<[u8; 3]>,
}

impl Header {
    pub const DETECTOR: &str = "detector";
    pub const SEGMENTER: &str = "segmenter";
    pub const COMPARTMENTS: &str = "compartments";
    pub const CLASSIFIER: &str = "classifier";

    pub fn size(&self) -> SlideSize {
        SlideSize::new(self.slide.width, self.slide.height)
    }

    pub fn bounds(&self) -> SlideBox {
        SlideBox::from_size(self.size().to_f64())
    }

    pub fn pixel_size(&self) -> PixelSize {
        PixelSize { x: Mpp(self.slide.mpp_x), y: Mpp(self.slide.mpp_y) }
    }

    pub fn detector(&self) -> Result<&ModelRecord> {
        self.get_model(Self::DETECTOR, "cells")
    }

    /// What a stored cell's `class` indexes.
    pub fn get_cell_classes(&self) -> Result<&[Class]> {
        Ok(&self.models.get(Self::CLASSIFIER).unwrap_or(self.detector()?).classes)
    }

    pub fn artefact_classes(&self) -> Result<Vec<Class>> {
        Ok([&self.get_model(Self::SEGMENTER, "artefacts")?.classes[..], &self.analyzer_classes]
            .concat())
    }

    pub fn get_compartment_classes(&self) -> Result<Vec<Class>> {
        let message =
            "this result has no compartments; analyse the slide again with `compartments`";
        let model = self.models.get(Self::COMPARTMENTS);
        Ok(model.ok_or_else(|| Error::new(ErrorKind::NotFound, message))?.classes.clone())
    }

    fn get_model(&self, role: &str, task: &str) -> Result<&ModelRecord> {
        self.models.get(role).ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!(
                    "this result has no {task}; add that to `tasks` and analyse the slide again"
                ),
            )
        })
    }
}

/// Format version 1 stored the flag `has_blur`.
fn deserialize_analyzer_classes<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Class>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Classes(Vec<Class>),
        HasBlur(bool),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Classes(classes) => classes,
        Stored::HasBlur(has_blur) => has_blur.then(create_blur_class).into_iter().collect(),
    })
}
