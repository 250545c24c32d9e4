//! The available models: the shipped ones, and a directory whose models add to or replace them.

use std::{borrow::Cow, collections::BTreeSet, fs, path::PathBuf};

use rust_embed::Embed;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Card, Class, Device, ModelError, Precision, Task, Training, external_data::OnnxFile};
use crate::util::files;

const MAX_CARD_BYTES: u64 = 1 << 20;

#[derive(Embed)]
#[folder = "models"]
#[include = "*.toml"]
#[include = "*.onnx"]
#[exclude = "train/*"]
struct Shipped;

/// Reads `directory` at each call, so a model that is added or changed needs no restart.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub directory: Option<PathBuf>,
    /// Where a server saves cell classifiers. `directory` may hold more.
    pub classifier_directory: Option<PathBuf>,
}

/// The one file of a model that a job uses throughout.
pub struct ModelFile {
    pub name: String,
    pub card: Card,
    pub precision: Precision,
    pub thresholds: Vec<f32>,
    pub bytes: Cow<'static, [u8]>,
    /// The directory of any external weights. A shipped model has none.
    pub directory: Option<PathBuf>,
    /// Of the ONNX file, followed by its external weights.
    pub sha256: String,
}

impl ModelFile {
    pub(super) fn create_mismatch_error(&self, reason: impl Into<String>) -> ModelError {
        ModelError::Mismatch { name: self.name.clone(), reason: reason.into() }
    }

    /// Text that changes whenever the file or its card does.
    pub fn fingerprint(&self) -> String {
        serde_json::json!([self.name, self.sha256, self.precision, self.card]).to_string()
    }
}

/// A model whose card is invalid has only `name` and `error`; its other values are null or empty.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct ListedModel {
    pub name: String,
    pub task: Option<Task>,
    pub description: String,
    pub mpp: Option<f64>,
    pub classes: Vec<Class>,
    pub training: Training,
    /// Whether a segmenter's classes are kinds of tissue, for the option `compartments`.
    pub has_compartment_classes: bool,
    /// Why the card cannot be used.
    pub error: Option<String>,
}

impl Catalog {
    /// The name of `classifier_directory` in a server's data directory.
    pub const CLASSIFIER_DIRECTORY: &str = "classifiers";

    pub fn list(&self) -> Result<Vec<ListedModel>, ModelError> {
        let describe_model = |name: String| match self.card(&name) {
            Ok(card) => ListedModel {
                has_compartment_classes: card.task == Task::Segment
                    && card.has_compartment_classes(),
                name,
                task: Some(card.task),
                description: card.description,
                mpp: Some(card.mpp.0),
                classes: card.classes,
                training: card.training,
                error: None,
            },
            Err(error) => {
                ListedModel { name, error: Some(error.to_string()), ..ListedModel::default() }
            }
        };
        Ok(self.list_names()?.into_iter().map(describe_model).collect())
    }

    pub fn list_names(&self) -> Result<Vec<String>, ModelError> {
        let file_names = Shipped::iter().map(Cow::into_owned).chain(self.list_user_files()?);
        let names: BTreeSet<_> =
            file_names.filter_map(|file| Some(file.strip_suffix(".toml")?.to_owned())).collect();
        Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect())
    }

    pub fn card(&self, name: &str) -> Result<Card, ModelError> {
        let text = match (self.find_user_card(name)?, Shipped::get(&format!("{name}.toml"))) {
            (Some(path), _) => files::read_text(&path, MAX_CARD_BYTES)
                .map_err(|cause| ModelError::Unreadable { path, cause })?,
            (None, Some(shipped)) => String::from_utf8_lossy(&shipped.data).into_owned(),
            (None, None) => {
                return Err(ModelError::Unknown {
                    name: name.to_owned(),
                    known: self.list_names()?,
                });
            }
        };
        Card::parse(&text)
            .map_err(|reason| ModelError::InvalidCard { name: name.to_owned(), reason })
    }

    pub fn card_for(&self, name: &str, task: Task) -> Result<Card, ModelError> {
        let card = self.card(name)?;
        if card.task != task {
            return Err(ModelError::WrongTask { name: name.to_owned(), expected: task });
        }
        Ok(card)
    }

    /// Reads the file whose precision is fastest on `device`.
    pub fn file(&self, name: &str, device: Device) -> Result<ModelFile, ModelError> {
        let card = self.card(name)?;
        let create_error =
            |reason: String| ModelError::InvalidCard { name: name.to_owned(), reason };
        let precisions = match device {
            Device::Cpu => [Precision::Int8, Precision::Fp32, Precision::Fp16],
            // The CUDA provider leaves most of an int8 graph on the CPU.
            Device::Cuda => [Precision::Fp16, Precision::Fp32, Precision::Int8],
        };
        let selected = precisions.iter().find_map(|precision| card.files.get_key_value(precision));
        let (&precision, file) =
            selected.ok_or_else(|| create_error("`files` is empty".to_owned()))?;
        let (sha256, bytes, directory) = match self.find_user_card(name)? {
            Some(card_path) => {
                let OnnxFile { bytes, sha256, directory } =
                    OnnxFile::read(&card_path.with_file_name("").join(&file.path))?;
                (sha256, Cow::Owned(bytes), Some(directory))
            }
            None => {
                let shipped = Shipped::get(&file.path).ok_or_else(|| {
                    create_error(format!("`path` {:?} is not embedded", file.path))
                })?;
                (hex::encode(shipped.metadata.sha256_hash()), shipped.data, None)
            }
        };
        let thresholds = file.thresholds.clone();
        Ok(ModelFile {
            name: name.to_owned(),
            card,
            precision,
            thresholds,
            bytes,
            directory,
            sha256,
        })
    }

    /// `name` is matched against the directory's entries, so it cannot select another path.
    pub(super) fn find_user_card(&self, name: &str) -> Result<Option<PathBuf>, ModelError> {
        let file_name = format!("{name}.toml");
        let exists = self.list_user_files()?.contains(&file_name);
        Ok(self.directory.as_ref().filter(|_| exists).map(|directory| directory.join(file_name)))
    }

    fn list_user_files(&self) -> Result<Vec<String>, ModelError> {
        let Some(directory) = &self.directory else { return Ok(Vec::new()) };
        let entries = fs::read_dir(directory)
            .map_err(|cause| ModelError::Unreadable { path: directory.clone(), cause })?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }
}
