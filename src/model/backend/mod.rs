//! The interface to an inference runtime. No code above it depends on ONNX Runtime.

mod candidate_filter;
pub mod ort;
pub mod runtime;

use std::borrow::Cow;

use super::ModelError;

pub struct InputTensor {
    pub shape: [usize; 4],
    pub values: InputValues,
}

pub enum InputValues {
    Uint8(Vec<u8>),
    Float32(Vec<f32>),
}

pub struct OutputTensor<'a> {
    pub shape: Vec<usize>,
    /// Integer outputs are converted.
    pub values: Cow<'a, [f32]>,
}

/// The part of a window's output that is used.
#[derive(Clone, Copy)]
pub struct WindowSelection {
    pub min_logit: f32,
    /// Input pixels at the top, left, bottom and right. Each is a multiple of 16.
    pub margins: [i32; 4],
}

impl WindowSelection {
    pub const ALL: Self = Self { min_logit: f32::NEG_INFINITY, margins: [0; 4] };
}

pub type ReadOutput<'a> = &'a mut dyn FnMut(&[OutputTensor<'_>]) -> Result<(), ModelError>;

pub trait InferenceBackend: Send + Sync {
    /// Runs one batch. The outputs that the card uses are passed to `read_output`, without a copy.
    fn infer(&self, input: InputTensor, read_output: ReadOutput<'_>) -> Result<(), ModelError>;

    /// Whether [`Self::infer_window`] omits the margins from the output.
    fn can_crop(&self) -> bool {
        false
    }

    /// Runs one window of a `grid` model. In place of the grid, a backend may give only the
    /// candidates, as the tensors of [`candidate_filter::OUTPUTS`].
    fn infer_window(
        &self,
        input: InputTensor,
        _selection: WindowSelection,
        read_output: ReadOutput<'_>,
    ) -> Result<(), ModelError> {
        self.infer(input, read_output)
    }
}
