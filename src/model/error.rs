//! Errors of model lookup, loading and inference.

use std::path::PathBuf;

use super::Task;
use crate::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(
        "ONNX Runtime cannot be loaded ({0}); run scripts/setup, or point LAMELLA_ONNXRUNTIME at \
         libonnxruntime.so 1.22 or later"
    )]
    NoRuntime(String),

    #[error(
        "CUDA cannot be used ({0}); it needs an NVIDIA GPU, CUDA, cuDNN and the runtime from \
         `scripts/setup --cuda`, or else choose `--device cpu`"
    )]
    NoCuda(String),

    #[error("there is no model named {name:?}; there are: {}", known.join(", "))]
    Unknown { name: String, known: Vec<String> },

    #[error("model {name:?} is not a {}", expected.get_noun())]
    WrongTask { name: String, expected: Task },

    #[error("{} cannot be read: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },

    #[error("the card of model {name:?} is invalid: {reason}")]
    InvalidCard { name: String, reason: String },

    #[error("model {name:?} does not fit its card: {reason}")]
    Mismatch { name: String, reason: String },

    #[error("`classifier` is {name:?}, and the classifiers are: {known:?}")]
    UnknownClassifier { name: String, known: Vec<String> },

    #[error("the file of `classifier` {name:?} is invalid: {reason}")]
    InvalidClassifier { name: String, reason: String },

    #[error(
        "`classifier` {name:?} was fitted on the cells of detector {expected:?}, {difference}; \
         use the detector that it was fitted on, or fit a new classifier on this one's results"
    )]
    WrongDetector { name: String, expected: String, difference: String },

    #[error("no card can be drafted for {}: {reason}", path.display())]
    Draft { path: PathBuf, reason: String },

    #[error("model {name:?} cannot be run: {reason}")]
    Inference { name: String, reason: String },
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        match error {
            ModelError::NoRuntime(_) | ModelError::NoCuda(_) | ModelError::Inference { .. } => {
                Self::internal(error)
            }
            _ => Self::invalid(error),
        }
    }
}
