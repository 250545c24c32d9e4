//! Why a slide cannot be analysed as asked.

use crate::{error::Error, model::ModelError, slide::SlideError};

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    #[error(transparent)]
    Slide(#[from] SlideError),

    #[error(transparent)]
    Model(#[from] ModelError),

    #[error("option `{option}` {reason}")]
    BadOption { option: &'static str, reason: String },

    #[error(
        "the slide's finest level is {slide:.2} µm/px, far too coarse for model {model:?}, which \
         works at {needed} µm/px; use a finer scan, or leave `{task}` out of `tasks`"
    )]
    TooCoarse { slide: f64, model: String, needed: f64, task: &'static str },

    #[error(
        "the slide would cover {0:.0} mm², more than a glass slide has (the limit is {1:.0}); \
         check its pixel size, and give the true one with the `mpp` option"
    )]
    TooLarge(f64, f64),

    #[error(
        "the slide is dark throughout, as a fluorescence scan is; Lamella's models and tissue \
         mask need a brightfield image"
    )]
    Fluorescence,

    #[error(
        "the slide is damaged: {unread_mm2:.3} mm² could not be decoded ({decoder_message}), over the limit of \
         {limit_percent}% of its tissue; copy or scan it again"
    )]
    TooDamaged { unread_mm2: f64, limit_percent: f64, decoder_message: String },
}

impl From<AnalysisError> for Error {
    fn from(error: AnalysisError) -> Self {
        match error {
            AnalysisError::Slide(error) => error.into(),
            AnalysisError::Model(error) => error.into(),
            _ => Self::invalid(error),
        }
    }
}
