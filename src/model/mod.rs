//! Models as ONNX files with cards, and their inference on the CPU or CUDA.

mod backend;
mod card;
mod catalog;
mod classifier;
mod decoders;
mod device;
mod engine;
mod error;
mod external_data;
#[cfg(test)]
pub mod fake;
mod halo;
mod input_tensor;
mod inspect;
mod metadata;
mod network;

pub use self::{
    backend::runtime::runtime_version,
    card::{Card, Class, MAX_RAYS, OutputLayout, Precision, StainFamily, Task, Training},
    catalog::{Catalog, ListedModel, ModelFile},
    classifier::{Classifier, DetectorIdentity, Example, LinearModel, Validation},
    decoders::{Detection, Output, StarPolygon},
    device::Device,
    engine::{Engine, EngineSettings},
    error::ModelError,
    inspect::{Draft, draft_card},
    network::Network,
};
