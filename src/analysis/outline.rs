//! Star-convex outlines, and their compact stored form.

use std::f32::consts::TAU;

use euclid::{default::Vector2D, vec2};

use super::Cell;
use crate::{
    geometry::{PixelSize, SlideBox, SlidePoint},
    model::MAX_RAYS,
};

/// The vertices of the ellipse that replaces the outline if a detector gives only boxes.
const ELLIPSE_VERTEX_COUNT: usize = 32;
/// Even, so that the box's centre is exact.
const CENTRE_STEPS: f64 = 254.0;
const RAY_STEPS: f32 = 255.0;
/// Shorter rays could coincide after rounding to 0.01 px, which would make the polygon invalid.
const MIN_RAY_STEPS: f32 = 8.0;

pub struct Outline {
    pub centre: SlidePoint,
    offsets: [Vector2D<f32>; MAX_RAYS],
    vertex_count: usize,
    pixel_size: PixelSize,
}

impl Outline {
    /// The vertices relative to `centre`, in µm.
    pub fn get_offsets(&self) -> &[Vector2D<f32>] {
        &self.offsets[..self.vertex_count]
    }

    /// `offset` is relative to `centre`, in µm.
    pub fn to_slide(&self, offset: Vector2D<f32>) -> SlidePoint {
        self.centre
            + vec2(
                f64::from(offset.x) / self.pixel_size.x.0,
                f64::from(offset.y) / self.pixel_size.y.0,
            )
    }

    pub fn iter_vertices(&self) -> impl Iterator<Item = SlidePoint> {
        self.get_offsets().iter().map(|offset| self.to_slide(*offset))
    }
}

/// An outline is stored as two bytes for its centre within the cell's box, and one byte for each
/// ray's length relative to the box's diagonal.
pub struct OutlineCodec {
    pixel_size: PixelSize,
    directions: Vec<Vector2D<f32>>,
}

impl OutlineCodec {
    pub fn new(pixel_size: PixelSize, ray_count: usize) -> Self {
        let vertex_count = if ray_count == 0 { ELLIPSE_VERTEX_COUNT } else { ray_count };
        let angles = (0..vertex_count).map(|index| index as f32 / vertex_count as f32 * TAU);
        Self {
            pixel_size,
            directions: angles.map(|angle| vec2(angle.cos(), angle.sin())).collect(),
        }
    }

    pub fn get_encoded_length(ray_count: usize) -> usize {
        if ray_count == 0 { 0 } else { 2 + ray_count }
    }

    /// Appends to `bytes`. `ray_lengths` are in µm, and a ray ends at the edge of `slide_bounds`.
    pub(super) fn encode(
        &self,
        cell: &Cell,
        centre: SlidePoint,
        ray_lengths: impl Iterator<Item = f32>,
        slide_bounds: SlideBox,
        bytes: &mut Vec<u8>,
    ) {
        let bounds = cell.bounding_box();
        let fractions = (centre - bounds.min).component_div(bounds.size().to_vector());
        let centre_bytes = fractions
            .to_array()
            .map(|fraction| (fraction.clamp(0.1, 0.9) * CENTRE_STEPS).round() as u8);
        bytes.extend(centre_bytes);
        let centre = decode_centre(cell, centre_bytes);
        let [to_min, to_max] =
            [slide_bounds.min, slide_bounds.max].map(|corner| self.to_microns(corner - centre));
        let step = self.get_ray_step(cell);
        for (length, direction) in ray_lengths.zip(&self.directions) {
            let to_edge = to_min.component_div(*direction).max(to_max.component_div(*direction));
            let steps = (length / step).round().min((to_edge.x.min(to_edge.y) / step).floor());
            bytes.push(steps.max(MIN_RAY_STEPS) as u8);
        }
    }

    /// Empty `bytes` give the ellipse that is inscribed in the cell's box.
    pub fn decode(&self, cell: &Cell, bytes: &[u8]) -> Outline {
        let mut outline = Outline {
            centre: cell.centre(),
            offsets: [Vector2D::zero(); MAX_RAYS],
            vertex_count: self.directions.len(),
            pixel_size: self.pixel_size,
        };
        let vertices = outline.offsets.iter_mut().zip(&self.directions);
        match bytes.split_first_chunk() {
            Some((centre_bytes, rays)) => {
                outline.centre = decode_centre(cell, *centre_bytes);
                let step = self.get_ray_step(cell);
                vertices.zip(rays).for_each(|((offset, direction), ray)| {
                    *offset = *direction * (f32::from(*ray) * step)
                });
            }
            None => {
                let radii = self.to_microns(cell.bounding_box().size().to_vector()) / 2.0;
                vertices.for_each(|(offset, direction)| *offset = direction.component_mul(radii));
            }
        }
        outline
    }

    fn get_ray_step(&self, cell: &Cell) -> f32 {
        self.to_microns(cell.bounding_box().size().to_vector()).length() / RAY_STEPS
    }

    fn to_microns<Unit>(&self, pixels: euclid::Vector2D<f64, Unit>) -> Vector2D<f32> {
        vec2(pixels.x * self.pixel_size.x.0, pixels.y * self.pixel_size.y.0).to_f32()
    }
}

fn decode_centre(cell: &Cell, bytes: [u8; 2]) -> SlidePoint {
    let bounds = cell.bounding_box();
    bounds.min + bounds.size().to_vector().component_mul(bytes.map(f64::from).into()) / CENTRE_STEPS
}

#[cfg(test)]
mod tests {
    use euclid::{Box2D, point2};

    use super::*;
    use crate::geometry::Mpp;

    #[test]
    fn outline_round_trips_with_non_square_pixels_and_stays_on_the_slide() {
        let mut rng = fastrand::Rng::with_seed(12);
        let codec = OutlineCodec::new(PixelSize { x: Mpp(0.25), y: Mpp(0.5) }, 16);
        let cell = Cell {
            bounds: Box2D::new(point2(100.0, 0.0), point2(140.0, 12.0)),
            score: 1.0,
            class: 0,
            is_truncated: 0,
            tile_id: 0,
        };
        let slide_bounds = SlideBox::new(point2(0.0, 0.0), point2(500.0, 500.0));
        for _ in 0..100 {
            let lengths: Vec<_> = (0..16).map(|_| 2.0 + rng.f32() * 3.0).collect();
            let mut bytes = Vec::new();
            codec.encode(
                &cell,
                point2(120.0, 3.0),
                lengths.iter().copied(),
                slide_bounds,
                &mut bytes,
            );
            assert_eq!(bytes.len(), OutlineCodec::get_encoded_length(16));
            let outline = codec.decode(&cell, &bytes);
            assert!(outline.centre.distance_to(point2(120.0, 3.0)) < 0.1);
            assert!(outline.iter_vertices().all(|vertex| vertex.y >= 0.0));
            // The first nine rays do not point upwards, so the slide's edge does not shorten them.
            for (offset, length) in outline.get_offsets().iter().zip(&lengths).take(9) {
                assert!((offset.length() - length).abs() < 0.025);
            }
        }
    }
}
