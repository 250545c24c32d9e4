//! A model card: the inputs, outputs, classes and files of one model.

mod input;
mod output;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    input::{ChannelOrder, InputLayout, InputSpec, InputType},
    output::{Activation, ObjectGeometry, OutputLayout, OutputSpec},
};
use crate::geometry::Mpp;

pub const MAX_RAYS: usize = 64;
const COMPARTMENT_NAMES: [&str; 6] =
    ["tumour", "tumor", "stroma", "gland", "epitheli", "carcinoma"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    pub task: Task,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Role>,
    #[serde(default)]
    pub description: String,
    pub mpp: Mpp,
    /// The relative difference from `mpp` within which a slide's pixels are used without resampling.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mpp_tolerance: f64,
    pub tile: u32,
    /// The input pixels of context beyond which the output does not change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub halo: Option<u32>,
    pub input: InputSpec,
    pub output: OutputSpec,
    pub classes: Vec<Class>,
    pub files: BTreeMap<Precision, FileSpec>,
    #[serde(default)]
    pub training: Training,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Detect,
    Segment,
}

/// What a segmenter's classes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Artefacts,
    Compartments,
}

impl Task {
    pub fn get_noun(self) -> &'static str {
        match self {
            Self::Detect => "detector",
            Self::Segment => "segmenter",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Class {
    pub name: String,
    #[schema(value_type = Vec<u8>, min_items = 3, max_items = 3)]
    pub color: [u8; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Int8,
    Fp16,
    Fp32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileSpec {
    pub path: String,
    /// The minimum score of each class.
    pub thresholds: Vec<f32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Training {
    pub data: Vec<String>,
    pub licence: String,
    pub notes: String,
    /// A result gets a warning if its slide has another stain. Empty means any stain.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stains: Vec<StainFamily>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum StainFamily {
    #[serde(rename = "H&E")]
    #[strum(to_string = "H&E")]
    HaematoxylinEosin,
    #[serde(rename = "IHC")]
    #[strum(to_string = "IHC")]
    Immunohistochemistry,
}

impl Card {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the file is empty; write it with `lamella models --draft`".to_owned());
        }
        let card: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        card.validate().map(|()| card)
    }

    /// Whether a segmenter's classes are kinds of tissue: by `role`, or else by their names.
    pub fn has_compartment_classes(&self) -> bool {
        let is_compartment = |class: &Class| {
            let name = class.name.to_lowercase();
            COMPARTMENT_NAMES.iter().any(|word| name.contains(word))
        };
        self.role.map_or_else(
            || self.classes.iter().any(is_compartment),
            |role| role == Role::Compartments,
        )
    }

    /// The number of a segmenter's output channels or label values.
    pub(super) fn get_channel_count(&self) -> usize {
        self.classes.len() + usize::from(self.output.background.is_some())
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
