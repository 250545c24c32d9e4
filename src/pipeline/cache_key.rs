//! The key under which a result is stored, resumed and reused.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Pipeline;
use crate::model::Device;

/// Increment this with any change that alters a result, so that stored ones are not reused.
const METHOD_REVISION: u32 = 7;

/// Everything that a result depends on, except the options.
#[derive(Serialize, Deserialize)]
pub struct Environment {
    version: (String, u32),
    device: Device,
    models: Vec<String>,
    slide: String,
}

impl Environment {
    pub fn describe_difference(&self, other: &Self) -> Option<&'static str> {
        let checks = [
            (self.version != other.version, "its version of Lamella differs"),
            (self.device != other.device, "its --device differs"),
            (self.models != other.models, "its models differ"),
            (self.slide != other.slide, "its copy of the slide's files differs"),
        ];
        checks.into_iter().find_map(|(differs, description)| differs.then_some(description))
    }
}

impl Pipeline<'_> {
    /// Equal keys give equal results.
    pub fn compute_cache_key(&self) -> String {
        let inputs = serde_json::json!([self.get_environment(), self.options]);
        // Not in `Environment`, because a cluster's workers do not apply it.
        let classifier = self.classifier.as_ref().map_or("", |classifier| &classifier.sha256);
        hex::encode(&Sha256::digest(format!("{inputs}{classifier}"))[..16])
    }

    pub(super) fn get_environment(&self) -> Environment {
        let networks = self.detector.iter().chain(&self.segmenter).chain(&self.compartments);
        Environment {
            version: (env!("CARGO_PKG_VERSION").to_owned(), METHOD_REVISION),
            device: self.device,
            models: networks.map(|network| network.file.fingerprint()).collect(),
            slide: self.fingerprint.clone(),
        }
    }
}
