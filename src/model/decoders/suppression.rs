//! Non-maximum suppression within one tile, by the rule of the library that trained the model.

use euclid::{Box2D, Size2D};
use rstar::{
    AABB, RTree,
    primitives::{GeomWithData, Rectangle},
};

use super::{
    Detection, ObjectGeometry, Output, OutputLayout, instance_mask, oriented_box, stardist,
};
use crate::geometry::{GridPx, compute_iou};

/// Ultralytics can report one object once for each class, and a cell must be counted once.
const MAX_CROSS_CLASS_OVERLAP: f32 = 0.5;

/// The shape of a detection, as its library compares it with another.
pub trait Overlap: Sized {
    /// If true, a suppressed detection also suppresses those with lower scores.
    const IS_FAST_NMS: bool = false;

    fn decode(output: &Output<'_>, detection: &Detection) -> Self;

    fn exceeds_overlap(&self, other: &Self, threshold: f32) -> bool;
}

impl Overlap for Box2D<f32, GridPx> {
    fn decode(_: &Output<'_>, detection: &Detection) -> Self {
        detection.bounds
    }

    fn exceeds_overlap(&self, other: &Self, threshold: f32) -> bool {
        compute_iou(self, other) > threshold
    }
}

impl Output<'_> {
    /// Returns `detections` unchanged if the card has no `tile_nms_threshold`. `image_size` is that
    /// of the tile without its padding.
    pub fn suppress_detections(
        &self,
        mut detections: Vec<Detection>,
        image_size: Size2D<f32, GridPx>,
    ) -> Vec<Detection> {
        let spec = &self.card.output;
        let Some(threshold) = spec.tile_nms_threshold else { return detections };
        match (spec.layout, spec.geometry) {
            (OutputLayout::Stardist, _) => {
                detections.retain(|each| !stardist::is_on_border(self, each.index, image_size));
                suppress_overlaps::<stardist::IntegerPolygon>(self, detections, threshold)
            }
            (_, ObjectGeometry::OrientedBox) => {
                suppress_overlaps::<oriented_box::Gaussian>(self, detections, threshold)
            }
            _ => suppress_overlaps::<Box2D<f32, GridPx>>(self, detections, threshold),
        }
    }

    /// Ultralytics drops such a detection, after it has suppressed others.
    pub fn has_empty_mask(&self, detection: &Detection) -> bool {
        self.card.output.geometry == ObjectGeometry::Mask
            && instance_mask::is_mask_empty(self, detection)
    }
}

fn suppress_overlaps<Shape: Overlap>(
    output: &Output<'_>,
    mut detections: Vec<Detection>,
    threshold: f32,
) -> Vec<Detection> {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut suppressors = RTree::<GeomWithData<Rectangle<[f32; 2]>, (Shape, usize)>>::new();
    detections.retain(|detection| {
        let (shape, bounds) = (Shape::decode(output, detection), detection.bounds);
        let envelope = AABB::from_corners(bounds.min.to_array(), bounds.max.to_array());
        let is_kept = !suppressors.locate_in_envelope_intersecting(envelope).any(|suppressor| {
            let (other_shape, other_class) = &suppressor.data;
            let limit = if *other_class == detection.class { 1.0 } else { MAX_CROSS_CLASS_OVERLAP };
            shape.exceeds_overlap(other_shape, threshold.min(limit))
        });
        if is_kept || Shape::IS_FAST_NMS {
            let data = (shape, detection.class);
            suppressors.insert(GeomWithData::new(Rectangle::from_aabb(envelope), data));
        }
        is_kept
    });
    detections
}
