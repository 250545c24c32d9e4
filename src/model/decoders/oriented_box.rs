//! The geometry `oriented-box`: centre and size in every layout, and an angle in the last column.

use euclid::Box2D;

use super::{
    Detection, Output, StarPolygon, create_centred_box, iter_ray_directions,
    rows::{Row, count_box_columns},
    suppression::Overlap,
};
use crate::geometry::GridPx;

/// The normal distribution that has the mean and covariance of a box's points.
pub struct Gaussian {
    mean: [f32; 2],
    /// The entries xx, yy and xy.
    covariance: [f32; 3],
}

impl Overlap for Gaussian {
    const IS_FAST_NMS: bool = true;

    fn decode(output: &Output<'_>, detection: &Detection) -> Self {
        let ([x, y, width, height], (sine, cosine)) = read_box(output, detection.index);
        let [along, across] = [width, height].map(|side| side * side / 12.0);
        let covariance = [
            along * cosine * cosine + across * sine * sine,
            along * sine * sine + across * cosine * cosine,
            (along - across) * cosine * sine,
        ];
        Self { mean: [x, y], covariance }
    }

    /// The overlap is ProbIoU (Llerena et al. 2021): 1 minus the Hellinger distance.
    fn exceeds_overlap(&self, other: &Self, threshold: f32) -> bool {
        let compute_determinant = |[xx, yy, xy]: [f32; 3]| xx * yy - xy * xy;
        let [xx, yy, xy] = [0, 1, 2].map(|i| (self.covariance[i] + other.covariance[i]) / 2.0);
        let [dx, dy] = [0, 1].map(|axis| self.mean[axis] - other.mean[axis]);
        let [own, others, mean] =
            [self.covariance, other.covariance, [xx, yy, xy]].map(compute_determinant);
        let bhattacharyya_distance = (yy * dx * dx + xx * dy * dy - 2.0 * xy * dx * dy)
            / (8.0 * mean)
            + (mean / (own * others).sqrt()).ln() / 2.0;
        threshold < 1.0 && 1.0 - (-bhattacharyya_distance).exp() < (1.0 - threshold).powi(2)
    }
}

/// The axis-aligned bounding box.
pub fn decode_bounds(output: &Output<'_>, index: usize) -> Box2D<f32, GridPx> {
    let ([x, y, width, height], (sine, cosine)) = read_box(output, index);
    let (sine, cosine) = (sine.abs(), cosine.abs());
    create_centred_box([x, y, width * cosine + height * sine, width * sine + height * cosine])
}

pub fn decode_outline(output: &Output<'_>, detection: &Detection) -> StarPolygon {
    let ([x, y, width, height], (sine, cosine)) = read_box(output, detection.index);
    let ray_lengths = iter_ray_directions(output.card.output.rays).map(|direction| {
        let along = direction.x * cosine + direction.y * sine;
        let across = direction.y * cosine - direction.x * sine;
        (width / along.abs()).min(height / across.abs()) / 2.0
    });
    StarPolygon { centre: (x, y).into(), ray_lengths: ray_lengths.collect() }
}

fn read_box(output: &Output<'_>, index: usize) -> ([f32; 4], (f32, f32)) {
    let row = Row::new(output, index);
    (row.get_coordinates(), row.get_value(count_box_columns(output.card)).sin_cos())
}
