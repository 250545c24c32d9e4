//! The `grid` layout. Channels: score logit, dx, dy, log width, log height, class logits, log rays,
//! features.
//!
//! A backend may replace the grid with a row of candidates, their positions and the grid's shape.

use euclid::{Point2D, Size2D, point2, vec2};

use super::{
    Card, Detection, Output, StarPolygon, compute_sigmoid, create_centred_box, find_argmax,
    get_minimum,
    tensor::{ShapePattern, TileTensor},
};
use crate::geometry::{GridBox, GridPoint, GridPx};

pub fn get_expected_shape(card: &Card) -> ShapePattern {
    let class_channel_count = if card.classes.len() == 1 { 0 } else { card.classes.len() };
    vec![Some(5 + class_channel_count + card.output.rays + card.output.features), None, None]
}

pub fn check_values(output: &Output<'_>) -> Result<(), String> {
    let TileTensor { shape, values } = output.tensors[0];
    // A fold, unlike `any`, is vectorized.
    match values[..shape[1] * shape[2]]
        .iter()
        .fold(false, |has_nan, logit| has_nan | logit.is_nan())
    {
        true => Err("a score logit is NaN".to_owned()),
        false => Ok(()),
    }
}

pub fn decode_detections(output: &Output<'_>, thresholds: &[f32]) -> Vec<Detection> {
    let tile = GridBox::from_size(Size2D::splat(output.input_width as i32));
    output
        .iter_grid_detections(thresholds, tile, GridPoint::zero())
        .map(|(_, detection)| detection)
        .collect()
}

pub fn decode_outline(output: &Output<'_>, detection: &Detection) -> StarPolygon {
    let spec = &output.card.output;
    let log_rays = output.iter_last_channels(detection, spec.rays + spec.features).take(spec.rays);
    let ray_lengths = log_rays.map(|log_ray| log_ray.exp() * get_stride(output));
    StarPolygon { centre: detection.bounds.center(), ray_lengths: ray_lengths.collect() }
}

fn get_stride(output: &Output<'_>) -> f32 {
    output.input_width as f32 / get_column_count(output) as f32
}

fn get_column_count(output: &Output<'_>) -> usize {
    output.tensors.get(2).map_or(output.tensors[0].shape[2], |sizes| sizes.values[3] as usize)
}

/// Comparing logits avoids an exponential for every empty position.
pub fn compute_min_logit(thresholds: &[f32]) -> f32 {
    let min_score = get_minimum(thresholds);
    (min_score / (1.0 - min_score)).ln() - 1e-3
}

impl Output<'_> {
    /// Empty if the card states no `features`.
    pub fn iter_features(&self, detection: &Detection) -> impl Iterator<Item = f32> {
        self.iter_last_channels(detection, self.card.output.features)
    }

    fn iter_last_channels(&self, detection: &Detection, count: usize) -> impl Iterator<Item = f32> {
        let (TileTensor { shape, values }, index) = (self.tensors[0], detection.index);
        (shape[0] - count..shape[0])
            .map(move |channel| values[channel * shape[1] * shape[2] + index])
    }

    /// The detections of the grid positions in `area` of the input, each with its position's centre.
    ///
    /// `origin` is added before any rounding, so that a box does not depend on the window that gives it.
    pub fn iter_grid_detections(
        &self,
        thresholds: &[f32],
        area: GridBox,
        origin: GridPoint,
    ) -> impl Iterator<Item = (Point2D<f64, GridPx>, Detection)> {
        let TileTensor { shape, values } = self.tensors[0];
        let (plane_length, column_count) = (shape[1] * shape[2], get_column_count(self));
        let (stride, min_logit) = (get_stride(self), compute_min_logit(thresholds));
        let area = (area.to_f32() / stride).round();
        let positions = self.tensors.get(1).map(|positions| positions.values);
        let indices = (0..plane_length).filter(move |&index| values[index] >= min_logit);
        indices.filter_map(move |index| {
            let get = |channel: usize| values[channel * plane_length + index];
            let offset = positions.map_or(index, |positions| positions[index] as usize);
            let position = point2((offset % column_count) as f32, (offset / column_count) as f32);
            area.contains(position).then_some(())?;
            let position = position + origin.to_f32().to_vector() / stride;
            let bounds =
                [position.x + 0.5 + get(1), position.y + 0.5 + get(2), get(3).exp(), get(4).exp()];
            let bounds = create_centred_box(bounds.map(|value| value * stride));
            let class = if thresholds.len() == 1 {
                0
            } else {
                find_argmax((5..5 + thresholds.len()).map(get)).0
            };
            let score = compute_sigmoid(get(0));
            let anchor = (position + vec2(0.5, 0.5)).to_f64() * f64::from(stride);
            (score >= thresholds[class])
                .then_some((anchor, Detection { bounds, score, class, index }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::backend::OutputTensor;

    #[test]
    fn features_follow_the_rays() {
        let text = r#"task = "detect"
            mpp = 0.5
            tile = 64
            input = { type = "float32", layout = "nchw" }
            output = { layout = "grid", rays = 8, features = 2 }
            classes = [{ name = "a", color = [0, 0, 0] }]
            files.fp32 = { path = "m.onnx", thresholds = [0.3] }"#;
        let card = Card::parse(text).unwrap();
        let cell = [&[0.0; 5][..], &[0.5f32.ln(); 8], &[1.5, -2.0]].concat();
        // The first of the two grid positions is empty.
        let values: Vec<_> = cell.iter().flat_map(|value| [-9.0, *value]).collect();
        let tensors = [OutputTensor { shape: vec![1, 15, 1, 2], values: values.into() }];
        Output::check_shapes(&card, &tensors, 1).unwrap();
        let output = Output::new(&card, 64, &tensors, 0);
        let [detection] = output.decode_detections(&[0.3])[..] else { panic!("expected 1 cell") };
        assert_eq!(Vec::from_iter(output.iter_features(&detection)), [1.5, -2.0]);
        assert_eq!(decode_outline(&output, &detection).ray_lengths, [16.0; 8]);
    }
}
