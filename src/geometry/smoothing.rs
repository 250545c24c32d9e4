//! Smooth outlines of a mask, in place of the staircase of its pixels.

use geo::{Area, Centroid, LineString, Polygon, Simplify};

use super::{Mask, Shape, SlideBox, SlidePoint};

/// In mask pixels, how far along each edge a corner is cut.
const MAX_CHAMFER: f64 = 2.0;
/// In mask pixels, for Ramer-Douglas-Peucker simplification.
const TOLERANCE: f64 = 0.4;

impl Shape {
    /// An outline with the area of `mask`, within about two of its pixels of [`Self::from_mask`].
    pub fn from_mask_smoothed(mask: &Mask) -> Self {
        let bounds = mask.grid.to_slide(mask.grid.bounds().to_f64());
        let pixel_length = mask.grid.step.x.min(mask.grid.step.y);
        let staircase = Self::from_mask(mask, bounds);
        let rings = staircase.rings().map(|ring| smooth_ring(ring, pixel_length, bounds));
        Self::from_oriented_rings(rings)
    }
}

fn smooth_ring(ring: &LineString, pixel_length: f64, bounds: SlideBox) -> Vec<SlidePoint> {
    let interior = bounds.inflate(-pixel_length / 2.0, -pixel_length / 2.0);
    let chamfered = ring.lines().flat_map(|edge| {
        let [start, end] = [edge.start, edge.end].map(|vertex| SlidePoint::from(vertex.x_y()));
        let fraction = (MAX_CHAMFER * pixel_length / start.distance_to(end)).min(0.5);
        // Where the slide's border cuts the mask, the corner is real.
        let corner = (!interior.contains(start)).then_some(start);
        corner.into_iter().chain([start.lerp(end, fraction), end.lerp(start, fraction)])
    });
    let smoothed = Polygon::new(chamfered.map(SlidePoint::to_tuple).collect(), Vec::new())
        .simplify(TOLERANCE * pixel_length);
    // Cutting corners shrinks a convex ring, so it is scaled back to its area.
    let area = Polygon::new(ring.clone(), Vec::new()).unsigned_area();
    let scale = (area / smoothed.unsigned_area().max(area / 4.0)).sqrt();
    let centre = SlidePoint::from(smoothed.centroid().unwrap_or_default().x_y());
    let vertices = smoothed.exterior().coords().skip(1);
    vertices
        .map(|vertex| centre.lerp(vertex.x_y().into(), scale).clamp(bounds.min, bounds.max))
        .collect()
}

#[cfg(test)]
mod tests {
    use geo::Validation;

    use super::*;
    use crate::geometry::{Grid, mask::tests::create_random_mask};

    #[test]
    fn annulus_keeps_its_area_and_has_the_perimeter_of_its_circles() {
        let grid = Grid::with_size(euclid::size2(800, 800), 200, 200);
        let mask = Mask::from_fn(grid, |x, y| {
            (30.0..80.0).contains(&f64::from(x - 100).hypot(f64::from(y - 100)))
        });
        let shape = Shape::from_mask_smoothed(&mask);
        let edges = shape.rings().flat_map(LineString::lines);
        let perimeter: f64 = edges.map(|edge| edge.dx().hypot(edge.dy())).sum();
        assert!((shape.area() / mask.area() - 1.0).abs() < 1e-4);
        assert!((perimeter / (std::f64::consts::TAU * 110.0 * 4.0) - 1.0).abs() < 0.02);
    }

    #[test]
    fn polygons_are_valid_and_within_the_slide() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let mask = create_random_mask(&mut rng, None);
            let shape = Shape::from_mask_smoothed(&mask);
            let bounds = mask.grid.to_slide(mask.grid.bounds().to_f64());
            assert!(shape.polygons().iter().all(Polygon::is_valid), "{shape:?}");
            assert!(bounds.inflate(0.01, 0.01).contains_box(&shape.bounds()));
            let full = Shape::from_mask_smoothed(&Mask::full(mask.grid));
            assert!((full.area() / bounds.area() - 1.0).abs() < 1e-3);
        }
    }
}
