//! Checks a network's output for one tile, and decodes it into detections or class probabilities.

mod end_to_end;
mod grid;
mod instance_mask;
mod label_map;
mod oriented_box;
mod polygon_area;
mod probabilities;
mod rows;
mod rt_detr;
mod stardist;
mod suppression;
mod tensor;
#[cfg(test)]
mod tests;
mod yolo;

use std::{borrow::Cow, f32::consts::TAU};

use euclid::{Box2D, Point2D, Vector2D, point2, vec2};

pub(super) use self::grid::compute_min_logit;
use self::tensor::TileTensor;
use super::{Card, OutputLayout, Task, backend::OutputTensor, card::ObjectGeometry};
use crate::geometry::GridPx;

/// Quantization can move a probability this far outside 0 to 1.
const PROBABILITY_TOLERANCE: f32 = 0.02;

/// A box in pixels from its tile's corner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    pub bounds: Box2D<f32, GridPx>,
    pub score: f32,
    pub class: usize,
    /// The index of the grid position or row of the output that predicts it.
    pub index: usize,
}

/// A star-convex outline, in pixels from its tile's corner. Ray `k` of `n` points at an angle of
/// `k / n` turns from the x axis towards the y axis.
pub struct StarPolygon {
    pub centre: Point2D<f32, GridPx>,
    pub ray_lengths: Vec<f32>,
}

/// The outputs for one tile of a batch.
pub struct Output<'a> {
    card: &'a Card,
    input_width: usize,
    tensors: Vec<TileTensor<'a>>,
}

impl<'a> Output<'a> {
    /// `tensors` have passed [`Self::check_shapes`].
    pub(super) fn new(
        card: &'a Card,
        input_width: usize,
        tensors: &'a [OutputTensor<'_>],
        tile_index: usize,
    ) -> Self {
        let tensors = tensors.iter().map(|tensor| TileTensor::new(tensor, tile_index)).collect();
        Self { card, input_width, tensors }
    }

    pub(super) fn check_shapes(
        card: &Card,
        tensors: &[OutputTensor<'_>],
        batch_size: usize,
    ) -> Result<(), String> {
        let shapes: Vec<_> =
            tensors.iter().map(|tensor| tensor.shape.get(1..).unwrap_or_default()).collect();
        let expected = match card.output.layout {
            OutputLayout::Grid => vec![grid::get_expected_shape(card)],
            OutputLayout::Stardist => stardist::get_expected_shapes(card, &shapes),
            OutputLayout::Probabilities => vec![probabilities::get_expected_shape(card)],
            OutputLayout::PatchClasses => vec![vec![Some(card.get_channel_count())]],
            OutputLayout::LabelMap => vec![label_map::get_expected_shape(card, &shapes)],
            _ => rows::get_expected_shapes(card, &shapes),
        };
        tensor::compare_shapes(card, tensors, batch_size, &expected)
    }

    /// Refuses values that contradict the card, which would otherwise give a wrong count or mask.
    ///
    /// `max_row_count` is an end-to-end model's `max_det`, if its output is padded to that.
    pub(super) fn check_values(
        &self,
        thresholds: &[f32],
        max_row_count: Option<usize>,
    ) -> Result<(), String> {
        match self.card.output.layout {
            OutputLayout::Grid => grid::check_values(self),
            OutputLayout::Stardist => stardist::check_values(self),
            OutputLayout::Probabilities | OutputLayout::PatchClasses => {
                probabilities::check_values(self)
            }
            OutputLayout::LabelMap => label_map::check_values(self),
            _ => rows::check_values(self, get_minimum(thresholds), max_row_count),
        }
    }

    /// Refuses a softmax over artefact classes whose card has no `background`. The tile is white.
    pub(super) fn check_background(&self) -> Result<(), String> {
        let is_applicable = self.card.task == Task::Segment
            && self.card.output.layout != OutputLayout::LabelMap
            && self.card.output.background.is_none();
        match is_applicable && self.sums_to_one() {
            true => self.card.check_exhaustive_classes(),
            false => Ok(()),
        }
    }

    pub(super) fn get_row_count(&self) -> usize {
        self.tensors[0].shape[usize::from(self.card.output.layout == OutputLayout::Yolov8)]
    }

    /// A segmenter's planes of `tile` x `tile` pixels, one for each class.
    pub fn probabilities(&self) -> Cow<'a, [f32]> {
        match self.card.output.layout {
            OutputLayout::LabelMap => label_map::decode_planes(self).into(),
            _ => probabilities::decode_planes(self),
        }
    }

    /// Every box that reaches its class's threshold. There is no cap: lymphoid tissue would hit it.
    pub fn decode_detections(&self, thresholds: &[f32]) -> Vec<Detection> {
        let mut detections = match self.card.output.layout {
            OutputLayout::Grid => grid::decode_detections(self, thresholds),
            OutputLayout::Stardist => stardist::decode_detections(self, get_minimum(thresholds)),
            _ => rows::decode_detections(self, get_minimum(thresholds)),
        };
        detections.retain(|detection| {
            thresholds.get(detection.class).is_some_and(|threshold| detection.score >= *threshold)
        });
        detections
    }

    /// Separate from [`Self::decode_detections`], so that suppressed detections need no outline.
    pub fn decode_outline(&self, detection: &Detection) -> Option<StarPolygon> {
        let spec = &self.card.output;
        (spec.rays > 0).then(|| match (spec.geometry, spec.layout) {
            (ObjectGeometry::Mask, _) => instance_mask::decode_outline(self, detection),
            (ObjectGeometry::OrientedBox, _) => oriented_box::decode_outline(self, detection),
            (_, OutputLayout::Stardist) => stardist::decode_outline(self, detection.index),
            _ => grid::decode_outline(self, detection),
        })
    }
}

pub(super) fn is_probability(value: f32) -> bool {
    (-PROBABILITY_TOLERANCE..=1.0 + PROBABILITY_TOLERANCE).contains(&value)
}

/// Whether `value` is an integer from 0 to `count - 1`.
pub(super) fn is_index(value: f32, count: usize) -> bool {
    value.fract() == 0.0 && value >= 0.0 && value < count as f32
}

fn get_minimum(thresholds: &[f32]) -> f32 {
    thresholds.iter().copied().fold(1.0, f32::min)
}

/// The index and value of the maximum.
fn find_argmax(scores: impl Iterator<Item = f32>) -> (usize, f32) {
    scores.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

fn compute_sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

fn create_centred_box([x, y, width, height]: [f32; 4]) -> Box2D<f32, GridPx> {
    Box2D::new(point2(x, y), point2(x, y)).inflate(width / 2.0, height / 2.0)
}

fn iter_ray_directions(ray_count: usize) -> impl Iterator<Item = Vector2D<f32, GridPx>> {
    (0..ray_count).map(move |ray| {
        let (sine, cosine) = (ray as f32 / ray_count as f32 * TAU).sin_cos();
        vec2(cosine, sine)
    })
}
