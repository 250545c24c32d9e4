//! One tile's slice of an output tensor, and the comparison of shapes.

use crate::model::{Card, backend::OutputTensor};

/// The size of each axis after the batch's, or `None` for any size.
pub type ShapePattern = Vec<Option<usize>>;

#[derive(Clone, Copy)]
pub struct TileTensor<'a> {
    /// Without the batch axis.
    pub shape: &'a [usize],
    pub values: &'a [f32],
}

/// A tensor of shape (channels, rows, columns), (rows, columns, channels) or (channels).
#[derive(Clone, Copy)]
pub struct FeatureMap<'a> {
    pub channel_count: usize,
    pub row_count: usize,
    pub column_count: usize,
    is_channels_last: bool,
    values: &'a [f32],
}

impl<'a> TileTensor<'a> {
    pub fn new(tensor: &'a OutputTensor<'_>, tile_index: usize) -> Self {
        let length = tensor.shape[1..].iter().product();
        Self { shape: &tensor.shape[1..], values: &tensor.values[tile_index * length..][..length] }
    }

    pub fn is_finite(self) -> bool {
        // A fold, unlike `all`, is vectorized.
        self.values.iter().fold(true, |are_finite, value| are_finite & value.is_finite())
    }

    pub fn to_feature_map(self, is_channels_last: bool) -> FeatureMap<'a> {
        let [channel_count, row_count, column_count] = match *self.shape {
            [rows, columns, channels] if is_channels_last => [channels, rows, columns],
            [channels, rows, columns] => [channels, rows, columns],
            _ => [self.values.len(), 1, 1],
        };
        FeatureMap { channel_count, row_count, column_count, is_channels_last, values: self.values }
    }
}

impl FeatureMap<'_> {
    pub fn get_position_count(&self) -> usize {
        self.row_count * self.column_count
    }

    /// `position` is a row-major index.
    pub fn get_value(&self, channel: usize, position: usize) -> f32 {
        match self.is_channels_last {
            true => self.values[position * self.channel_count + channel],
            false => self.values[channel * self.get_position_count() + position],
        }
    }

    pub fn iter_channels(&self, position: usize) -> impl Iterator<Item = f32> {
        (0..self.channel_count).map(move |channel| self.get_value(channel, position))
    }
}

pub fn create_map_pattern(
    card: &Card,
    channel_count: usize,
    size: [Option<usize>; 2],
) -> ShapePattern {
    match card.output.channels_last {
        true => vec![size[0], size[1], Some(channel_count)],
        false => vec![Some(channel_count), size[0], size[1]],
    }
}

pub fn compare_shapes(
    card: &Card,
    tensors: &[OutputTensor<'_>],
    batch_size: usize,
    patterns: &[ShapePattern],
) -> Result<(), String> {
    let layout = card.output.layout;
    if tensors.len() != patterns.len() {
        return Err(format!(
            "it has {} outputs, and the card's layout `{layout}` needs {}",
            tensors.len(),
            patterns.len()
        ));
    }
    for (tensor, pattern) in tensors.iter().zip(patterns) {
        let iter_expected = || [Some(batch_size)].into_iter().chain(pattern.iter().copied());
        // Only a list of rows may be empty.
        let min_size = usize::from(pattern.len() != 2);
        let is_match = |(&actual, expected): (&usize, Option<usize>)| {
            expected.map_or(actual >= min_size, |size| size == actual)
        };
        if tensor.shape.len() != pattern.len() + 1
            || !tensor.shape.iter().zip(iter_expected()).all(is_match)
        {
            let expected: Vec<_> = iter_expected()
                .map(|size| size.map_or("any".to_owned(), |size| size.to_string()))
                .collect();
            return Err(format!(
                "its output is {:?}, and the card's layout `{layout}` with {} classes needs [{}]",
                tensor.shape,
                card.classes.len(),
                expected.join(", ")
            ));
        }
    }
    Ok(())
}
