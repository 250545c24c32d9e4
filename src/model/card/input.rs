//! The `[input]` table of a card.

use euclid::Size2D;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::geometry::GridPx;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputSpec {
    #[serde(rename = "type")]
    pub element: InputType,
    pub layout: InputLayout,
    #[serde(default, skip_serializing_if = "is_default")]
    pub channel_order: ChannelOrder,
    /// A float input is `(byte / 255 - mean) / std`. Both are in `channel_order`.
    #[serde(default)]
    pub mean: [f32; 3],
    #[serde(default = "get_default_std")]
    pub std: [f32; 3],
    /// The percentiles of each channel, over the slide, that are scaled to 0 and 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub percentiles: Option<[f64; 2]>,
}

impl InputSpec {
    pub fn new(element: InputType, layout: InputLayout) -> Self {
        Self {
            element,
            layout,
            channel_order: ChannelOrder::Rgb,
            mean: [0.0; 3],
            std: get_default_std(),
            percentiles: None,
        }
    }

    pub(super) fn has_mean_or_std(&self) -> bool {
        self.mean != [0.0; 3] || self.std != get_default_std()
    }
}

fn get_default_std() -> [f32; 3] {
    [1.0; 3]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputType {
    Uint8,
    Float32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputLayout {
    Nhwc,
    Nchw,
}

impl InputLayout {
    pub fn get_shape(self, batch_size: usize, size: Size2D<usize, GridPx>) -> [usize; 4] {
        match self {
            Self::Nhwc => [batch_size, size.height, size.width, 3],
            Self::Nchw => [batch_size, 3, size.height, size.width],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChannelOrder {
    #[default]
    Rgb,
    Bgr,
}

impl ChannelOrder {
    /// For each input channel, its index in an RGB pixel.
    pub fn get_rgb_indices(self) -> [usize; 3] {
        match self {
            Self::Rgb => [0, 1, 2],
            Self::Bgr => [2, 1, 0],
        }
    }
}
