//! The geometry `mask`: the pixels of a box where a linear combination of prototypes is positive.

use euclid::{Box2D, Point2D, Size2D, Vector2D, point2};

use super::{
    Detection, Output, StarPolygon, iter_ray_directions,
    rows::{Row, count_box_columns},
};
use crate::geometry::GridPx;

/// The step along a ray, in input pixels.
const RAY_STEP: f32 = 0.25;

/// One detection's mask logits, on the prototype pixels around its box.
struct MaskLogits {
    /// The box within the tile, in input pixels.
    bounds: Box2D<f32, GridPx>,
    area: Box2D<usize, GridPx>,
    /// Prototype pixels for each input pixel.
    scale: f32,
    values: Vec<f32>,
}

pub fn is_mask_empty(output: &Output<'_>, detection: &Detection) -> bool {
    MaskLogits::compute(output, detection).iter_pixels().next().is_none()
}

/// Each ray from the mask's centroid ends at its last point in the mask, which must not be empty.
pub fn decode_outline(output: &Output<'_>, detection: &Detection) -> StarPolygon {
    let logits = MaskLogits::compute(output, detection);
    let bounds = logits.bounds;
    let (pixel_count, sum) = (logits.iter_pixels())
        .fold((0.0, Vector2D::zero()), |(count, sum), point| {
            (count + 1.0, sum + (point - bounds.min))
        });
    let centre = bounds.min + sum / pixel_count;
    let directions = iter_ray_directions(output.card.output.rays);
    let ray_lengths = directions.map(|direction| {
        let [to_min, to_max] =
            [bounds.min, bounds.max].map(|corner| (corner - centre).component_div(direction));
        let to_edge = to_min.max(to_max);
        let mut distances = (0..=(to_edge.x.min(to_edge.y) / RAY_STEP) as u32)
            .rev()
            .map(|step| step as f32 * RAY_STEP);
        distances.find(|distance| logits.contains(centre + direction * *distance)).unwrap_or(0.0)
            + RAY_STEP / 2.0
    });
    StarPolygon { centre, ray_lengths: ray_lengths.collect() }
}

impl MaskLogits {
    fn compute(output: &Output<'_>, detection: &Detection) -> Self {
        let tile = Box2D::from_size(Size2D::splat(output.input_width as f32));
        let bounds = detection.bounds.intersection(&tile).unwrap_or_default();
        let (row, prototypes) =
            (Row::new(output, detection.index), output.tensors[1].to_feature_map(false));
        let scale = prototypes.column_count as f32 / output.input_width as f32;
        let limit =
            Box2D::from_size(Size2D::new(prototypes.column_count, prototypes.row_count)).to_f32();
        let area = (bounds * scale)
            .inflate(1.0, 1.0)
            .round_out()
            .intersection(&limit)
            .unwrap_or(limit)
            .to_usize();
        let first_column = count_box_columns(output.card);
        let coefficients: Vec<_> = (0..prototypes.channel_count)
            .map(|channel| row.get_value(first_column + channel))
            .collect();
        let positions = area
            .y_range()
            .flat_map(|y| area.x_range().map(move |x| y * prototypes.column_count + x));
        let values = positions.map(|position| {
            prototypes.iter_channels(position).zip(&coefficients).map(|(a, b)| a * b).sum()
        });
        Self { bounds, area, scale, values: values.collect() }
    }

    fn contains(&self, point: Point2D<f32, GridPx>) -> bool {
        self.bounds.contains(point) && self.interpolate(point) > 0.0
    }

    /// The centres of the input pixels in the mask.
    fn iter_pixels(&self) -> impl Iterator<Item = Point2D<f32, GridPx>> {
        let pixels = self.bounds.round_out().to_i32();
        (pixels.y_range())
            .flat_map(move |y| {
                pixels.x_range().map(move |x| point2(x as f32 + 0.5, y as f32 + 0.5))
            })
            .filter(|point| self.contains(*point))
    }

    /// Bilinear, between the centres of prototype pixels.
    fn interpolate(&self, point: Point2D<f32, GridPx>) -> f32 {
        let (width, height) = (self.area.width(), self.area.height());
        let offset = point * self.scale - self.area.min.to_f32();
        let x = (offset.x - 0.5).clamp(0.0, (width - 1) as f32);
        let y = (offset.y - 0.5).clamp(0.0, (height - 1) as f32);
        let [top, bottom] = [y.floor(), y.ceil()].map(|row| {
            let [left, right] = [x.floor(), x.ceil()]
                .map(|column| self.values[row as usize * width + column as usize]);
            left + (right - left) * x.fract()
        });
        top + (bottom - top) * y.fract()
    }
}
