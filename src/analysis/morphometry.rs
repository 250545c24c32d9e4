//! The size and shape of an outline.

use std::f32::consts::PI;

use euclid::default::Vector2D;

/// Lengths are in µm. The axes are those of the ellipse with the same second moments.
#[derive(Clone, Copy, Debug)]
pub struct Morphometry {
    pub area: f32,
    pub perimeter: f32,
    pub major_axis: f32,
    pub minor_axis: f32,
}

impl Morphometry {
    /// `vertices` wind from the x axis towards the y axis, and are not closed.
    pub fn measure(vertices: &[Vector2D<f32>]) -> Self {
        let (mut area, mut perimeter, mut centroid) = (0.0, 0.0, Vector2D::zero());
        let (mut xx, mut yy, mut xy) = (0.0, 0.0, 0.0);
        for (a, b) in vertices.iter().zip(vertices.iter().cycle().skip(1)) {
            let cross = a.cross(*b);
            area += cross / 2.0;
            perimeter += (*b - *a).length();
            centroid += (*a + *b) * (cross / 6.0);
            xx += (a.x * a.x + a.x * b.x + b.x * b.x) * cross / 12.0;
            yy += (a.y * a.y + a.y * b.y + b.y * b.y) * cross / 12.0;
            xy += (2.0 * (a.x * a.y + b.x * b.y) + a.x * b.y + b.x * a.y) * cross / 24.0;
        }
        let Vector2D { x, y, .. } = centroid / area;
        let (xx, yy, xy): (f32, f32, f32) =
            (xx / area - x * x, yy / area - y * y, xy / area - x * y);
        let (mean, spread) = ((xx + yy) / 2.0, (((xx - yy) / 2.0).powi(2) + xy * xy).sqrt());
        Self {
            area,
            perimeter,
            major_axis: 4.0 * (mean + spread).sqrt(),
            minor_axis: 4.0 * (mean - spread).max(0.0).sqrt(),
        }
    }

    /// 1 for a circle.
    pub fn get_circularity(&self) -> f32 {
        4.0 * PI * self.area / self.perimeter.powi(2)
    }

    /// 0 for a circle, and 1 for a line.
    pub fn get_eccentricity(&self) -> f32 {
        (1.0 - (self.minor_axis / self.major_axis).powi(2)).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use euclid::{Angle, default::Rotation2D, vec2};

    use super::*;

    #[test]
    fn rotated_and_shifted_ellipse_gives_its_analytic_values() {
        let rotation = Rotation2D::new(Angle::degrees(30.0));
        let angles = (0..256).map(|index| index as f32 / 128.0 * PI);
        let vertices: Vec<_> = angles
            .map(|angle| {
                rotation.transform_vector(vec2(5.0 * angle.cos(), 3.0 * angle.sin()))
                    + vec2(1.0, -0.5)
            })
            .collect();
        let shape = Morphometry::measure(&vertices);
        let actual = [
            shape.area,
            shape.perimeter,
            shape.major_axis,
            shape.minor_axis,
            shape.get_eccentricity(),
            shape.get_circularity(),
        ];
        for (actual, expected) in
            actual.into_iter().zip([15.0 * PI, 25.527, 10.0, 6.0, 0.8, 0.9088])
        {
            assert!((actual / expected - 1.0).abs() < 1e-3, "{actual} is not {expected}");
        }
    }
}
