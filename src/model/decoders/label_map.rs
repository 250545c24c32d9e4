//! The `label-map` layout: each pixel's value is the index of its class or of the background.

use super::{Card, Output, is_index, probabilities::get_class_index, tensor::ShapePattern};

/// A channel axis of size 1 may come first or last.
pub fn get_expected_shape(card: &Card, shapes: &[&[usize]]) -> ShapePattern {
    let side = Some(card.tile as usize);
    match shapes {
        [[1, _, _]] => vec![Some(1), side, side],
        [[_, _, 1]] => vec![side, side, Some(1)],
        _ => vec![side, side],
    }
}

pub fn check_values(output: &Output<'_>) -> Result<(), String> {
    let label_count = output.card.get_channel_count();
    match output.tensors[0].values.iter().find(|label| !is_index(**label, label_count)) {
        Some(label) => Err(format!(
            "a label is {label}, and the card's `classes` and `background` cover 0 to {}",
            label_count - 1
        )),
        None => Ok(()),
    }
}

pub fn decode_planes(output: &Output<'_>) -> Vec<f32> {
    let labels = output.tensors[0].values;
    let mut planes = vec![0.0; output.card.classes.len() * labels.len()];
    for (position, label) in labels.iter().enumerate() {
        if let Some(class) = get_class_index(output.card, *label as usize) {
            planes[class * labels.len() + position] = 1.0;
        }
    }
    planes
}
