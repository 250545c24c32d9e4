//! A detector without a runtime, for the tests of the code above `InferenceBackend`.

use std::sync::Arc;

use image::{Rgb, RgbImage};

use super::{
    Card, ModelError, ModelFile, Network, Precision,
    backend::{InferenceBackend, InputTensor, InputValues, OutputTensor, ReadOutput},
};

const STRIDE: usize = 4;
const RAY_COUNT: usize = 8;
/// A score also depends on the pixels that are this far away along the diagonal.
const CONTEXT: isize = 29;

/// Predicts a box wherever the first pixel of a stride cell has a red value under 128. Its score
/// follows the red value, its width the green and its height the blue.
struct MarkerBackend;

impl InferenceBackend for MarkerBackend {
    fn infer(&self, input: InputTensor, read_output: ReadOutput<'_>) -> Result<(), ModelError> {
        let InputValues::Uint8(pixels) = input.values else { panic!("the card says uint8") };
        let [_, height, width, _] = input.shape;
        let (rows, columns) = (height / STRIDE, width / STRIDE);
        let mut values = vec![0.3; (5 + RAY_COUNT) * rows * columns];
        for position in 0..rows * columns {
            let pixel = &pixels[(position / columns * width + position % columns) * STRIDE * 3..];
            let to_log_size = |value: u8| (2.0 + f32::from(value) / 40.0).ln();
            let context = [-CONTEXT, CONTEXT].map(|offset| {
                let x = (position % columns * STRIDE)
                    .checked_add_signed(offset)
                    .filter(|x| *x < width)?;
                let y = (position / columns * STRIDE)
                    .checked_add_signed(offset)
                    .filter(|y| *y < height)?;
                Some(f32::from(pixels[(y * width + x) * 3 + 1]) / 512.0)
            });
            values[position] =
                (127.5 - f32::from(pixel[0])) / 32.0 + context.iter().flatten().sum::<f32>();
            values[3 * rows * columns + position] = to_log_size(pixel[1]);
            values[4 * rows * columns + position] = to_log_size(pixel[2]);
        }
        read_output(&[OutputTensor {
            shape: vec![1, 5 + RAY_COUNT, rows, columns],
            values: values.into(),
        }])
    }
}

pub fn create_detector(halo: Option<u32>) -> Network {
    let halo_key = halo.map_or(String::new(), |halo| format!("halo = {halo}"));
    let card = Card::parse(&format!(
        r#"{halo_key}
        task = "detect"
        mpp = 0.5
        tile = 128
        input = {{ type = "uint8", layout = "nhwc" }}
        output = {{ layout = "grid", rays = {RAY_COUNT} }}
        classes = [{{ name = "marker", color = [0, 0, 0] }}]
        files.int8 = {{ path = "fake.onnx", thresholds = [0.5] }}"#
    ));
    let file = ModelFile {
        name: "fake".to_owned(),
        card: card.unwrap(),
        precision: Precision::Int8,
        thresholds: vec![0.5],
        bytes: Vec::new().into(),
        directory: None,
        sha256: String::new(),
    };
    Network {
        file: Arc::new(file),
        needs_fixed_shapes: false,
        batch_size: 1,
        max_row_count: None,
        backend: Arc::new(MarkerBackend),
    }
}

/// An image whose markers are so dense that long chains of boxes overlap.
pub fn create_marker_image(rng: &mut fastrand::Rng, width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |_, _| {
        let red = if rng.u8(..8) == 0 { rng.u8(..128) } else { 230 };
        Rgb([red, rng.u8(..), rng.u8(..)])
    })
}
