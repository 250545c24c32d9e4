//! Panoptic quality (Kirillov et al. 2019) of outlines, from the areas of their polygons.

use std::f64::consts::TAU;

use euclid::vec2;

use super::matching::{MatchCandidates, compute_dice};
use crate::geometry::{Shape, SlideBox};

const ELLIPSE_VERTEX_COUNT: u32 = 32;

/// The summed IoU of the pairs whose IoU exceeds 0.5, over the mean of the two counts.
pub fn compute_panoptic_quality(detections: &[Shape], labels: &[Shape]) -> f64 {
    let [detection_boxes, label_boxes] =
        [detections, labels].map(|shapes| shapes.iter().map(Shape::bounds).collect::<Vec<_>>());
    let candidates = MatchCandidates::new(&detection_boxes, &label_boxes, 0.0, |a, b| {
        let (a, b) = (&detections[a], &labels[b]);
        let intersection = a.intersection(b).area();
        intersection / (a.area() + b.area() - intersection)
    });
    let matches = candidates.match_greedily(0.5f64.next_up()).into_iter().flatten();
    compute_dice(matches.map(|(_, iou)| iou).sum(), detections.len() as f64, labels.len() as f64)
}

pub fn inscribe_ellipse(bounds: SlideBox) -> Shape {
    let vertices = (0..ELLIPSE_VERTEX_COUNT).map(|index| {
        let (sin, cos) = (TAU * f64::from(index) / f64::from(ELLIPSE_VERTEX_COUNT)).sin_cos();
        bounds.center() + vec2(bounds.width() * cos, bounds.height() * sin) / 2.0
    });
    Shape::from_valid_polygons(&[vec![vertices.collect()]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panoptic_quality_matches_a_worked_example() {
        let create_shape = |(left, right): (f64, f64)| {
            Shape::from_box(SlideBox::new((left, 0.0).into(), (right, 8.0).into()))
        };
        // The IoUs are 0.75 and 1, and 0.5, which is no match. One label has no detection.
        let detections = [(0.0, 6.0), (16.0, 24.0), (32.0, 36.0)].map(create_shape);
        let labels = [(0.0, 8.0), (16.0, 24.0), (32.0, 40.0), (48.0, 56.0)].map(create_shape);
        assert!((compute_panoptic_quality(&detections, &labels) - 1.75 / 3.5).abs() < 1e-6);
    }
}
