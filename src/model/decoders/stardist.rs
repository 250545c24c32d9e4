//! The `stardist` layout: an object probability and ray lengths at each grid position.
//!
//! They are two outputs, or one with the probability first. A third has class probabilities, of
//! which channel 0 is background.

use euclid::{Box2D, Point2D, Size2D, point2, vec2};

use super::{
    Card, Detection, Output, StarPolygon, find_argmax, is_probability, iter_ray_directions,
    polygon_area::Ring,
    suppression::Overlap,
    tensor::{FeatureMap, ShapePattern, create_map_pattern},
};
use crate::geometry::GridPx;

/// StarDist has no candidates at this many grid positions along each edge of an image.
const BORDER_WIDTH: f32 = 2.0;

/// StarDist truncates the vertices to whole pixels before it compares two polygons.
pub struct IntegerPolygon {
    ring: Ring,
    bounds: euclid::default::Box2D<f64>,
    area: f64,
}

impl Overlap for IntegerPolygon {
    fn decode(output: &Output<'_>, detection: &Detection) -> Self {
        // StarDist's origin is the centre of the first pixel.
        let centre = get_centre(output, detection.index) - vec2(0.5, 0.5);
        let vertices: Vec<_> = iter_ray_lengths(output, detection.index)
            .zip(iter_ray_directions(output.card.output.rays))
            .map(|(length, direction)| centre + direction * length)
            .map(|vertex| point2(f64::from(vertex.x as i32), f64::from(vertex.y as i32)))
            .collect();
        let ring = Ring::new(&vertices);
        Self { area: ring.compute_area(), ring, bounds: Box2D::from_points(vertices) }
    }

    /// The overlap is the intersection's fraction of the smaller polygon.
    fn exceeds_overlap(&self, other: &Self, threshold: f32) -> bool {
        let max_area = f64::from(threshold) * self.area.min(other.area) + 1e-6;
        self.bounds.intersection(&other.bounds).is_some_and(|shared| shared.area() > max_area)
            && self.ring.compute_intersection_area(&other.ring) > max_area
    }
}

pub fn get_expected_shapes(card: &Card, shapes: &[&[usize]]) -> Vec<ShapePattern> {
    let (ray_count, class_count) = (card.output.rays, card.classes.len());
    let channel_counts = match (shapes.len(), class_count) {
        (1, 1) => vec![1 + ray_count],
        (2, 1) => vec![1, ray_count],
        _ => vec![1, ray_count, 1 + class_count],
    };
    let row_axis = usize::from(!card.output.channels_last);
    let size = [row_axis, row_axis + 1]
        .map(|axis| shapes.first()?.get(axis).copied().filter(|size| *size > 0));
    channel_counts.into_iter().map(|count| create_map_pattern(card, count, size)).collect()
}

pub fn check_values(output: &Output<'_>) -> Result<(), String> {
    if !output.tensors.iter().all(|tensor| tensor.is_finite()) {
        return Err("an output value is infinite or NaN".to_owned());
    }
    let scores = get_map(output, 0);
    let mut values = (0..scores.get_position_count()).map(|position| scores.get_value(0, position));
    match values.find(|value| !is_probability(*value)) {
        Some(value) => {
            Err(format!("an object probability is {value}, and the layout `stardist` needs 0 to 1"))
        }
        None => Ok(()),
    }
}

pub fn decode_detections(output: &Output<'_>, min_score: f32) -> Vec<Detection> {
    let scores = get_map(output, 0);
    let directions: Vec<_> = iter_ray_directions(output.card.output.rays).collect();
    let decode_position = |index: usize| {
        let score = Some(scores.get_value(0, index)).filter(|score| *score >= min_score)?;
        let centre = get_centre(output, index);
        let vertices = iter_ray_lengths(output, index)
            .zip(&directions)
            .map(|(length, direction)| centre + *direction * length);
        let class = match output.tensors.len() {
            3 => find_argmax(get_map(output, 2).iter_channels(index).skip(1)).0,
            _ => 0,
        };
        Some(Detection { bounds: Box2D::from_points(vertices), score, class, index })
    };
    (0..scores.get_position_count()).filter_map(decode_position).collect()
}

/// `image_size` is that of the tile without its padding.
pub fn is_on_border(output: &Output<'_>, index: usize, image_size: Size2D<f32, GridPx>) -> bool {
    let stride = output.input_width as f32 / get_map(output, 0).column_count as f32;
    let margin = BORDER_WIDTH * stride;
    !Box2D::from_size(image_size).inflate(-margin, -margin).contains(get_centre(output, index))
}

pub fn decode_outline(output: &Output<'_>, index: usize) -> StarPolygon {
    StarPolygon {
        centre: get_centre(output, index),
        ray_lengths: iter_ray_lengths(output, index).collect(),
    }
}

fn get_map<'a>(output: &Output<'a>, tensor_index: usize) -> FeatureMap<'a> {
    output.tensors[tensor_index].to_feature_map(output.card.output.channels_last)
}

/// StarDist subsamples its targets, so a position is the centre of the first pixel of its grid cell.
fn get_centre(output: &Output<'_>, index: usize) -> Point2D<f32, GridPx> {
    let map = get_map(output, 0);
    let scale =
        |position: usize, count: usize| (position * output.input_width) as f32 / count as f32 + 0.5;
    point2(
        scale(index % map.column_count, map.column_count),
        scale(index / map.column_count, map.row_count),
    )
}

fn iter_ray_lengths(output: &Output<'_>, index: usize) -> impl Iterator<Item = f32> {
    let map = get_map(output, usize::from(output.tensors.len() > 1));
    (map.channel_count - output.card.output.rays..map.channel_count)
        .map(move |channel| map.get_value(channel, index).max(0.0))
}
