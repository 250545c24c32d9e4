//! A linear cell classifier, its file, and its lookup in a catalog.

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{Catalog, Class, Device, ModelError};
use crate::util::files;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// A cell's inputs are its measurements, followed by the detector's features.
#[derive(Clone, Serialize, Deserialize)]
pub struct Classifier {
    /// From the file's name.
    #[serde(skip)]
    pub name: String,
    /// Of the file.
    #[serde(skip)]
    pub sha256: String,
    pub format_version: u32,
    pub detector: DetectorIdentity,
    pub classes: Vec<Class>,
    pub model: LinearModel,
    pub validation: Validation,
    /// What it was fitted on, so that a later fit can add to them.
    #[serde(default)]
    pub examples: Vec<Example>,
}

/// Features mean something only under the weights that computed them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DetectorIdentity {
    pub name: String,
    /// Of each of its ONNX files, which differ only in precision.
    pub sha256: BTreeSet<String>,
    pub feature_count: usize,
}

/// A row of weights and a bias for each class.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinearModel {
    pub weights: Vec<Vec<f32>>,
    pub biases: Vec<f32>,
}

/// The outcome of cross-validation on the examples.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Validation {
    /// The mean of `class_accuracies`.
    pub accuracy: f64,
    /// For each class, the fraction of its held-out examples that were classified correctly.
    pub class_accuracies: Vec<f64>,
    /// For each class.
    pub example_counts: Vec<usize>,
    pub slide_count: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Example {
    /// A digest of the slide's content, which names no patient.
    pub slide: String,
    pub class: String,
    pub inputs: Vec<f32>,
}

impl LinearModel {
    pub fn predict_class(&self, inputs: &[f32]) -> usize {
        let scores = self.weights.iter().zip(&self.biases).map(|(weights, bias)| {
            bias + weights.iter().zip(inputs).map(|(weight, input)| weight * input).sum::<f32>()
        });
        scores.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
    }
}

impl Classifier {
    /// It changes with the meaning of the inputs.
    pub const FORMAT_VERSION: u32 = 1;
    pub const FILE_SUFFIX: &str = ".classifier.json";
    pub const MEASUREMENT_COUNT: usize = 10;
    pub const MAX_CLASS_COUNT: usize = 64;

    pub fn read(name: &str, path: &Path) -> Result<Self, ModelError> {
        let text = files::read_text(path, MAX_FILE_BYTES)
            .map_err(|cause| ModelError::Unreadable { path: path.to_owned(), cause })?;
        Self::parse(name, &text)
            .map_err(|reason| ModelError::InvalidClassifier { name: name.to_owned(), reason })
    }

    fn parse(name: &str, text: &str) -> Result<Self, String> {
        let classifier: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        classifier.validate()?;
        Ok(Self { name: name.to_owned(), sha256: hex::encode(Sha256::digest(text)), ..classifier })
    }

    /// `sha256` is of one or more of the ONNX files of the detector `name`.
    pub fn check_detector(
        &self,
        name: &str,
        sha256: &BTreeSet<String>,
        feature_count: usize,
    ) -> Result<(), ModelError> {
        let expected = &self.detector;
        if !expected.sha256.is_disjoint(sha256) && expected.feature_count == feature_count {
            return Ok(());
        }
        let difference = match name == expected.name {
            true => "which has had other weights or features since".to_owned(),
            false => format!("and `detector` is {name:?}"),
        };
        Err(ModelError::WrongDetector {
            name: self.name.clone(),
            expected: expected.name.clone(),
            difference,
        })
    }

    fn validate(&self) -> Result<(), String> {
        if self.format_version != Self::FORMAT_VERSION {
            return Err(format!(
                "`format_version` is {}, and this Lamella reads {}",
                self.format_version,
                Self::FORMAT_VERSION
            ));
        }
        let class_count = self.classes.len();
        let names: BTreeSet<_> = self.classes.iter().map(|class| &class.name).collect();
        if !(2..=Self::MAX_CLASS_COUNT).contains(&class_count) || names.len() < class_count {
            return Err(format!(
                "`classes` must have 2 to {} different names, not {names:?}",
                Self::MAX_CLASS_COUNT
            ));
        }
        let LinearModel { weights, biases } = &self.model;
        let input_count = self.detector.feature_count.saturating_add(Self::MEASUREMENT_COUNT);
        let mut rows = weights.iter().chain(self.examples.iter().map(|example| &example.inputs));
        let is_valid = [weights.len(), biases.len()] == [class_count; 2]
            && biases.iter().all(|bias| bias.is_finite())
            && rows.all(|row| row.len() == input_count && row.iter().all(|item| item.is_finite()));
        is_valid.ok_or_else(|| {
            format!(
                "`model` must have {class_count} biases and rows of weights, and each row and example {input_count} finite numbers"
            )
        })
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Classifier({:?}, {})", self.name, self.sha256)
    }
}

impl Catalog {
    pub fn list_classifier_names(&self) -> BTreeSet<String> {
        self.iter_classifier_files().map(|(name, _)| name).collect()
    }

    /// `name` is matched against the directories' entries, so it cannot select another path.
    pub fn find_classifier_file(&self, name: &str) -> Result<PathBuf, ModelError> {
        let file = self.iter_classifier_files().find(|(known, _)| known == name);
        file.map(|(_, path)| path).ok_or_else(|| ModelError::UnknownClassifier {
            name: name.to_owned(),
            known: self.list_classifier_names().into_iter().collect(),
        })
    }

    pub fn load_classifier(&self, name: &str) -> Result<Classifier, ModelError> {
        Classifier::read(name, &self.find_classifier_file(name)?)
    }

    /// The hashes of the files that model `name` uses on the CPU and on CUDA.
    pub fn list_file_hashes(&self, name: &str) -> Result<BTreeSet<String>, ModelError> {
        [Device::Cpu, Device::Cuda]
            .iter()
            .map(|device| Ok(self.file(name, *device)?.sha256))
            .collect()
    }

    /// The saved classifiers come first. Their directory does not exist until one is saved.
    fn iter_classifier_files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let directories = self.classifier_directory.iter().chain(&self.directory);
        directories.flat_map(fs::read_dir).flatten().flatten().filter_map(|entry| {
            let file_name = entry.file_name().into_string().ok()?;
            let name = file_name.strip_suffix(Classifier::FILE_SUFFIX)?;
            (!name.starts_with('.')).then(|| (name.to_owned(), entry.path()))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_text() -> String {
        let weights = [[0.0; 11], std::array::from_fn(|index| index as f32 / 10.0)];
        json!({
            "format_version": 1,
            "detector": {"name": "nuclei", "sha256": ["int8", "fp16"], "feature_count": 1},
            "classes": [{"name": "a", "color": [0, 0, 0]}, {"name": "b", "color": [9, 9, 9]}],
            "model": {"weights": weights, "biases": [0.5, 0.0]},
            "validation":
                {"accuracy": 1, "class_accuracies": [1, 1], "example_counts": [3, 3], "slide_count": 1},
        })
        .to_string()
    }

    #[test]
    fn either_file_of_the_fitted_detector_is_accepted_under_any_name() {
        let classifier = Classifier::parse("mine", &create_text()).unwrap();
        let check = |name, sha256: &str, feature_count| {
            let outcome =
                classifier.check_detector(name, &[sha256.to_owned()].into(), feature_count);
            outcome.map_err(|error| error.to_string())
        };
        check("renamed", "fp16", 1).unwrap();
        assert!(check("ki67", "other", 1).unwrap_err().contains(r#"`detector` is "ki67""#));
        assert!(check("nuclei", "other", 1).unwrap_err().contains("other weights"));
        check("nuclei", "int8", 0).unwrap_err();
    }

    #[test]
    fn invalid_files_are_refused_with_the_key() {
        let cases = [
            (r#""format_version":1"#, r#""format_version":2"#, "`format_version` is 2"),
            (r#""b""#, r#""a""#, "different names"),
            (r#""feature_count":1"#, r#""feature_count":2"#, "12 finite numbers"),
            ("[0.5,0.0]", "[0.5]", "2 biases"),
            ("[0.5,0.0]", "[0.5,1e39]", ""),
        ];
        for (old, new, expected) in cases {
            let message = Classifier::parse("mine", &create_text().replace(old, new)).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn mutated_file_is_refused_or_predicts_one_of_its_classes() {
        let (text, mut rng) = (create_text(), fastrand::Rng::with_seed(25));
        for _ in 0..2000 {
            let (mut text, start) = (text.clone(), rng.usize(..text.len() - 4));
            let replacement = rng.choice(["", "9", "],[", ",0", "-"]).unwrap();
            text.replace_range(start..start + rng.usize(..5), replacement);
            if let Ok(classifier) = Classifier::parse("mine", &text) {
                assert!(classifier.model.predict_class(&[1.0; 11]) < classifier.classes.len());
            }
        }
    }
}
