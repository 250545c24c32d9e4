//! The `[output]` table of a card.

use serde::{Deserialize, Serialize};

use super::{Task, is_default};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutputSpec {
    pub layout: OutputLayout,
    /// The IoU above which non-maximum suppression keeps only one of two boxes.
    #[serde(default = "get_default_nms_iou")]
    pub nms_iou: f32,
    /// The threshold of the model's own suppression within a tile. `nms_iou` is then between tiles.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tile_nms_threshold: Option<f32>,
    /// The number of rays of each star-convex outline, or 0 for boxes only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rays: usize,
    /// The number of channels after the rays that describe a cell's appearance, for classifiers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub geometry: ObjectGeometry,
    #[serde(default, skip_serializing_if = "is_default")]
    pub activation: Activation,
    /// The channel or label value that is not a class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub channels_last: bool,
    /// The ONNX outputs to read, in the layout's order. If empty, the file's first outputs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<String>,
}

impl OutputSpec {
    pub fn new(layout: OutputLayout) -> Self {
        Self {
            layout,
            nms_iou: get_default_nms_iou(),
            tile_nms_threshold: None,
            rays: 0,
            features: 0,
            geometry: ObjectGeometry::Box,
            activation: Activation::None,
            background: None,
            channels_last: false,
            names: Vec::new(),
        }
    }

    pub fn get_max_tensor_count(&self) -> usize {
        match (self.layout, self.geometry) {
            (OutputLayout::Stardist, _) => 3,
            (_, ObjectGeometry::Mask) => 2,
            _ => 1,
        }
    }
}

fn get_default_nms_iou() -> f32 {
    0.35
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum OutputLayout {
    Grid,
    Yolov5,
    Yolov8,
    EndToEnd,
    RtDetr,
    RtDetrScores,
    Stardist,
    Probabilities,
    LabelMap,
    PatchClasses,
}

impl OutputLayout {
    pub fn get_task(self) -> Task {
        match self {
            Self::Probabilities | Self::LabelMap | Self::PatchClasses => Task::Segment,
            _ => Task::Detect,
        }
    }
}

/// What the last columns of a YOLO row describe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ObjectGeometry {
    #[default]
    Box,
    /// Coefficients of the prototype masks in the second output.
    Mask,
    /// An angle in radians.
    OrientedBox,
}

/// The function that converts a segmenter's output to probabilities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    #[default]
    None,
    Sigmoid,
    Softmax,
}
