//! The area of a polygon, and of the intersection of two.
//!
//! A tile has thousands of pairs to compare, and only their areas are needed, so no clipping
//! library constructs the intersections.

use euclid::default::Point2D;

/// An edge that is not vertical, as a linear function of x.
struct Edge {
    x_range: [f64; 2],
    start_y: f64,
    slope: f64,
    /// 1 if the edge runs towards a greater x, and otherwise -1.
    sign: f64,
}

/// A ring's winding number at a point is the sum of the signs of the edges with a greater y there.
pub struct Ring {
    edges: Vec<Edge>,
}

impl Ring {
    pub fn new(vertices: &[Point2D<f64>]) -> Self {
        let pairs = vertices.iter().zip(vertices.iter().cycle().skip(1));
        let edges = pairs.filter(|(a, b)| a.x != b.x).map(|(a, b)| {
            let (start, end, sign) = if a.x < b.x { (a, b, 1.0) } else { (b, a, -1.0) };
            let slope = (end.y - start.y) / (end.x - start.x);
            Edge { x_range: [start.x, end.x], start_y: start.y, slope, sign }
        });
        Self { edges: edges.collect() }
    }

    pub fn compute_area(&self) -> f64 {
        let trapezoids = self.edges.iter().map(|edge| {
            let [left, right] = edge.x_range;
            edge.sign * (right - left) * edge.get_y((left + right) / 2.0)
        });
        trapezoids.sum::<f64>().abs()
    }

    /// The integral of the product of the two winding numbers.
    pub fn compute_intersection_area(&self, other: &Self) -> f64 {
        let mut area = 0.0;
        for a in &self.edges {
            let [a_left, a_right] = a.x_range;
            for b in other.edges.iter().filter(|b| b.x_range[0] < a_right && a_left < b.x_range[1])
            {
                let (left, right) = (a_left.max(b.x_range[0]), a_right.min(b.x_range[1]));
                let [start, end] = [left, right].map(|x| a.get_y(x) - b.get_y(x));
                let mean_distance = match start * end < 0.0 {
                    true => (start * start + end * end) / (2.0 * (start - end).abs()),
                    false => (start + end).abs() / 2.0,
                };
                let middle = (left + right) / 2.0;
                let mean_minimum = (a.get_y(middle) + b.get_y(middle) - mean_distance) / 2.0;
                area += a.sign * b.sign * (right - left) * mean_minimum;
            }
        }
        area.abs()
    }
}

impl Edge {
    fn get_y(&self, x: f64) -> f64 {
        self.start_y + self.slope * (x - self.x_range[0])
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use euclid::point2;

    use super::*;
    use crate::geometry::Shape;

    #[test]
    fn areas_of_star_polygons_equal_those_of_a_clipping_library() {
        let mut rng = fastrand::Rng::with_seed(13);
        for _ in 0..100 {
            let [(a, a_shape), (b, b_shape)] = [(); 2].map(|()| {
                let centre = point2(500.0 + rng.f64() * 20.0, 300.0 + rng.f64() * 20.0);
                let vertices = Vec::from_iter((0..16).map(|ray| {
                    let angle = euclid::Angle::radians(f64::from(ray) / 16.0 * TAU);
                    centre + euclid::Vector2D::from_angle_and_length(angle, 3.0 + rng.f64() * 12.0)
                }));
                let ring = vertices.iter().map(|vertex| vertex.cast_unit()).collect();
                (Ring::new(&vertices), Shape::from_rings(&[ring]))
            });
            assert!((a.compute_area() - a_shape.area()).abs() < 0.5);
            assert!((a.compute_intersection_area(&a) - a.compute_area()).abs() < 1e-6);
            let expected = a_shape.intersection(&b_shape).area();
            assert!((a.compute_intersection_area(&b) - expected).abs() < 0.5);
        }
    }
}
