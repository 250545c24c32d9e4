//! The contents of an annotation file, independent of its format.

use rstar::{RTree, primitives::Line};

use crate::geometry::{Shape, SlidePoint};

/// Polygon repair takes time for each edge crossing, and a scribble has millions. Edges cross
/// only where their bounding boxes intersect, which is fast to count.
const MAX_INTERSECTIONS_PER_EDGE: usize = 10;
const INTERSECTION_ALLOWANCE: usize = 200_000;

/// An exterior ring, followed by its holes.
pub(super) type Rings = Vec<Vec<SlidePoint>>;

#[derive(Clone, Debug)]
pub struct Annotation {
    pub name: Option<String>,
    pub class: Option<String>,
    /// As in the file, without repair. For a QuPath cell, they are its nucleus.
    pub polygons: Vec<Rings>,
}

impl Annotation {
    pub fn shape(&self) -> Shape {
        let shapes: Vec<_> = self.polygons.iter().map(|rings| Shape::from_rings(rings)).collect();
        Shape::union(&shapes)
    }

    /// Whether it has QuPath's class for areas that are excluded from analysis.
    pub fn is_ignored(&self) -> bool {
        self.class.as_deref() == Some("Ignore*")
    }

    pub(super) fn compute_perimeter(&self) -> f64 {
        let edges = self.polygons.iter().flatten().flat_map(|ring| ring.windows(2));
        edges.map(|edge| edge[0].distance_to(edge[1])).sum()
    }

    pub fn points(&self) -> impl Iterator<Item = &SlidePoint> {
        self.polygons.iter().flatten().flatten()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PointAnnotation {
    pub position: SlidePoint,
    pub class: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Annotations {
    pub areas: Vec<Annotation>,
    pub points: Vec<PointAnnotation>,
    /// The number of features without an area: points, lines, and those with no geometry.
    pub skipped_feature_count: usize,
}

impl Annotations {
    /// Rejects polygons whose repair would take too long.
    pub fn check_crossings(&self) -> Result<(), String> {
        let rings = self.areas.iter().flat_map(|area| area.polygons.iter().flatten());
        let edges = rings
            .flat_map(|ring| ring.iter().zip(ring.iter().cycle().skip(1)))
            .filter(|(start, end)| start != end)
            .map(|(start, end)| Line::new(start.to_array(), end.to_array()));
        let edges = RTree::bulk_load(edges.collect());
        let limit = MAX_INTERSECTIONS_PER_EDGE * edges.size() + INTERSECTION_ALLOWANCE;
        match edges.intersection_candidates_with_other_tree(&edges).nth(limit) {
            Some(_) => Err(format!(
                "its outlines are too tangled to repair (over {limit} pairs of edges overlap); redraw or simplify them"
            )),
            None => Ok(()),
        }
    }

    pub(super) fn add_points(&mut self, positions: Vec<SlidePoint>, class: Option<&str>) {
        let to_point = |position| PointAnnotation { position, class: class.map(str::to_owned) };
        self.points.extend(positions.into_iter().map(to_point));
    }
}
