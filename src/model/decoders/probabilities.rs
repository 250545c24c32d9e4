//! The `probabilities` and `patch-classes` layouts. A patch classifier's map has one position.

use std::borrow::Cow;

use super::{
    Card, Output, compute_sigmoid, find_argmax, is_probability,
    tensor::{FeatureMap, ShapePattern, create_map_pattern},
};
use crate::model::card::Activation;

/// Wide enough for a softmax in half precision.
const SUM_TOLERANCE: f32 = 2e-3;

pub fn get_expected_shape(card: &Card) -> ShapePattern {
    create_map_pattern(card, card.get_channel_count(), [None; 2])
}

pub fn check_values(output: &Output<'_>) -> Result<(), String> {
    let values = output.tensors[0].values;
    let has_logits = output.card.output.activation != Activation::None;
    let is_valid = |value: f32| if has_logits { value.is_finite() } else { is_probability(value) };
    // A fold, unlike `find`, is vectorized.
    if values.iter().fold(true, |are_valid, value| are_valid & is_valid(*value)) {
        return Ok(());
    }
    Err(match values.iter().find(|value| !is_valid(**value)) {
        Some(value) if value.is_finite() => format!(
            "an output value is {value}, which is not a probability; for logits, state `activation = \"sigmoid\"` or \"softmax\""
        ),
        _ => "an output value is infinite or NaN".to_owned(),
    })
}

/// A map that is coarser than the tile is enlarged by nearest-neighbour interpolation.
pub fn decode_planes<'a>(output: &Output<'a>) -> Cow<'a, [f32]> {
    let (spec, side, map) = (&output.card.output, output.input_width, output.get_class_map());
    let is_full_size = (map.row_count, map.column_count) == (side, side);
    if is_full_size
        && !spec.channels_last
        && spec.activation == Activation::None
        && spec.background.is_none()
    {
        return output.tensors[0].values.into();
    }
    let planes = output.decode_class_map();
    if is_full_size {
        return planes.into();
    }
    let get_source_index = |index: usize, count: usize| (2 * index + 1) * count / (2 * side);
    let mut enlarged = Vec::with_capacity(output.card.classes.len() * side * side);
    for plane in planes.chunks_exact(map.get_position_count()) {
        for y in 0..side {
            let row = &plane[get_source_index(y, map.row_count) * map.column_count..];
            enlarged.extend((0..side).map(|x| row[get_source_index(x, map.column_count)]));
        }
    }
    enlarged.into()
}

/// The index in `classes` of a channel or label value, or `None` for the background.
pub fn get_class_index(card: &Card, channel: usize) -> Option<usize> {
    match card.output.background {
        Some(background) if channel == background => None,
        Some(background) if channel > background => Some(channel - 1),
        _ => Some(channel),
    }
}

impl<'a> Output<'a> {
    /// A plane for each class, at the output's own resolution. With softmax or a background
    /// channel, only a position's most probable channel keeps its probability.
    pub fn decode_class_map(&self) -> Vec<f32> {
        let (spec, map) = (&self.card.output, self.get_class_map());
        let position_count = map.get_position_count();
        let is_exclusive = spec.activation == Activation::Softmax || spec.background.is_some();
        let mut planes = vec![0.0; self.card.classes.len() * position_count];
        for position in 0..position_count {
            let mut store = |(channel, value): (usize, f32)| {
                let Some(class) = get_class_index(self.card, channel) else { return };
                planes[class * position_count + position] = match spec.activation {
                    Activation::None => value,
                    Activation::Sigmoid => compute_sigmoid(value),
                    Activation::Softmax => map
                        .iter_channels(position)
                        .map(|other| (other - value).exp())
                        .sum::<f32>()
                        .recip(),
                };
            };
            match is_exclusive {
                true => store(find_argmax(map.iter_channels(position))),
                false => map.iter_channels(position).enumerate().for_each(store),
            }
        }
        planes
    }

    /// Whether the output is that of a softmax.
    pub(in crate::model) fn sums_to_one(&self) -> bool {
        let map = self.get_class_map();
        map.channel_count > 1
            && (0..map.get_position_count()).all(|position| {
                (map.iter_channels(position).sum::<f32>() - 1.0).abs() < SUM_TOLERANCE
            })
    }

    fn get_class_map(&self) -> FeatureMap<'a> {
        self.tensors[0].to_feature_map(self.card.output.channels_last)
    }
}
