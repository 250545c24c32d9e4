//! Valid polygons in slide pixels.
//!
//! All clipping is done in whole hundredths of a pixel. QuPath rounds to those, so a polygon that
//! is valid here is still valid there.

use geo::{
    Area, BoundingRect, Contains, Coord, LineString, MultiPolygon, Polygon,
    indexed::IntervalTreeMultiPolygon,
};
use i_overlay::{
    core::{
        fill_rule::FillRule,
        overlay::{IntOverlayOptions, Overlay, ShapeType},
        overlay_rule::OverlayRule,
    },
    i_float::int::point::IntPoint,
};

use super::{Grid, GridBox, Mask, Run, SlideBox, SlidePoint};

const STEPS_PER_PIXEL: f64 = 100.0;

type Contour = Vec<IntPoint<i32>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Shape(MultiPolygon);

impl Shape {
    /// Beyond this, a coordinate in hundredths overflows the clipping library.
    pub const MAX_COORDINATE: f64 = 1e7;

    /// Repairs self-intersections and the winding order.
    pub fn from_rings(rings: &[Vec<SlidePoint>]) -> Self {
        let to_contours = |rings: &[Vec<SlidePoint>]| {
            rings
                .iter()
                .map(|ring| ring.iter().copied().map(snap_to_lattice).collect())
                .collect::<Vec<_>>()
        };
        let (outer, holes) = rings.split_at(rings.len().min(1));
        clip(to_contours(outer), to_contours(holes), OverlayRule::Difference)
    }

    /// For polygons that a `Shape` has produced, which need no repair.
    pub fn from_valid_polygons(polygons: &[Vec<Vec<SlidePoint>>]) -> Self {
        let to_ring =
            |points: &Vec<SlidePoint>| points.iter().map(|point| point.to_tuple()).collect();
        let polygons = polygons.iter().filter_map(|rings| rings.split_first());
        Self(
            polygons
                .map(|(outer, holes)| {
                    Polygon::new(to_ring(outer), holes.iter().map(to_ring).collect())
                })
                .collect(),
        )
    }

    /// The area with a non-zero winding number: outer rings and holes must wind in opposite directions.
    pub(super) fn from_oriented_rings(rings: impl Iterator<Item = Vec<SlidePoint>>) -> Self {
        clip(
            rings.map(|ring| ring.into_iter().map(snap_to_lattice).collect()),
            [],
            OverlayRule::Subject,
        )
    }

    pub fn from_box(area: SlideBox) -> Self {
        clip([to_rectangle(area)], [], OverlayRule::Subject)
    }

    /// The outline of the pixels of `mask` that intersect `within`.
    pub fn from_mask(mask: &Mask, within: SlideBox) -> Self {
        let window = mask.grid.get_covering_pixels(within).unwrap_or_default();
        let strips = window.y_range().flat_map(|y| {
            mask.runs_within(y, window.x_range()).map(move |(start, end)| {
                let strip = GridBox::new((start, y).into(), (end, y + 1).into());
                to_rectangle(mask.grid.to_slide(strip.to_f64()))
            })
        });
        clip(strips, [], OverlayRule::Subject)
    }

    pub fn union<'a>(shapes: impl IntoIterator<Item = &'a Self>) -> Self {
        clip(shapes.into_iter().flat_map(Self::contours), [], OverlayRule::Subject)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        clip(self.contours(), other.contours(), OverlayRule::Intersect)
    }

    pub fn difference(&self, other: &Self) -> Self {
        clip(self.contours(), other.contours(), OverlayRule::Difference)
    }

    pub fn polygons(&self) -> &[Polygon] {
        &self.0.0
    }

    /// A polygon's rings, as GeoJSON nests them.
    pub fn coordinates(polygon: &Polygon) -> Vec<Vec<(f64, f64)>> {
        iter_rings(polygon).map(|ring| ring.coords().map(Coord::x_y).collect()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.polygons().is_empty()
    }

    /// In slide pixels.
    pub fn area(&self) -> f64 {
        self.0.unsigned_area()
    }

    pub fn bounds(&self) -> SlideBox {
        let corners = self.0.bounding_rect().map(|area| [area.min(), area.max()]);
        SlideBox::from_points(
            corners.into_iter().flatten().map(|vertex| SlidePoint::new(vertex.x, vertex.y)),
        )
    }

    pub fn index(&self) -> ShapeIndex {
        ShapeIndex { bounds: self.bounds(), tree: IntervalTreeMultiPolygon::new(&self.0) }
    }

    /// The pixels of `grid` whose centres lie inside.
    pub fn rasterize(&self, grid: Grid) -> Mask {
        let mut crossings = vec![Vec::new(); grid.size.height as usize];
        for edge in self.rings().flat_map(LineString::lines) {
            let [from, to] =
                [edge.start, edge.end].map(|end| grid.point_from_slide(end.x_y().into()));
            let to_row = |y: f64| ((y - 0.5).ceil() as i32).clamp(0, grid.size.height);
            for y in to_row(from.y.min(to.y))..to_row(from.y.max(to.y)) {
                let x = from.x + (f64::from(y) + 0.5 - from.y) / (to.y - from.y) * (to.x - from.x);
                crossings[y as usize].push((x - 0.5).ceil() as i32);
            }
        }
        Mask::from_runs(grid, |y| {
            let row = &mut crossings[y as usize];
            row.sort_unstable();
            row.as_chunks::<2>().0.iter().map(|&[start, end]| (start, end)).collect::<Vec<Run>>()
        })
    }

    /// The pixels of `grid` that it intersects, however thin it is, and possibly their neighbours.
    pub fn rasterize_touched(&self, grid: Grid) -> Mask {
        let spacing = grid.step.x.min(grid.step.y);
        let outline_points = self.rings().flat_map(LineString::lines).flat_map(|edge| {
            let [from, to] = [edge.start, edge.end].map(|end| SlidePoint::from(end.x_y()));
            let steps = (from.distance_to(to) / spacing).ceil().max(1.0);
            (0..=steps as u32).map(move |step| from.lerp(to, f64::from(step) / steps))
        });
        let outline_boxes = outline_points
            .map(|point| SlideBox::new(point, point).inflate(spacing / 2.0, spacing / 2.0));
        self.rasterize(grid).union(&Mask::from_boxes(grid, outline_boxes))
    }

    pub(super) fn rings(&self) -> impl Iterator<Item = &LineString> {
        self.0.iter().flat_map(iter_rings)
    }

    fn contours(&self) -> impl Iterator<Item = Contour> {
        self.rings().map(|ring| {
            ring.coords().skip(1).map(|vertex| snap_to_lattice(vertex.x_y().into())).collect()
        })
    }
}

/// A spatial index for point-in-polygon queries.
pub struct ShapeIndex {
    bounds: SlideBox,
    tree: IntervalTreeMultiPolygon<f64>,
}

impl ShapeIndex {
    pub fn contains(&self, point: SlidePoint) -> bool {
        // Offset from the vertex lattice, a point on the border of two shapes belongs to exactly one.
        let point = point + euclid::vec2(0.001_37, 0.002_29);
        self.bounds.contains(point) && self.tree.contains(&Coord { x: point.x, y: point.y })
    }
}

fn iter_rings(polygon: &Polygon) -> impl Iterator<Item = &LineString> {
    std::iter::once(polygon.exterior()).chain(polygon.interiors())
}

fn snap_to_lattice(point: SlidePoint) -> IntPoint<i32> {
    let steps = (point * STEPS_PER_PIXEL).round();
    IntPoint::new(steps.x as i32, steps.y as i32)
}

fn to_rectangle(SlideBox { min, max }: SlideBox) -> Contour {
    [min, (max.x, min.y).into(), max, (min.x, max.y).into()].map(snap_to_lattice).to_vec()
}

fn clip(
    subject: impl IntoIterator<Item = Contour>,
    other: impl IntoIterator<Item = Contour>,
    rule: OverlayRule,
) -> Shape {
    let mut overlay = Overlay::<i32>::new_custom(0, IntOverlayOptions::ogc(), Default::default());
    subject.into_iter().for_each(|contour| overlay.add_contour(&contour, ShapeType::Subject));
    other.into_iter().for_each(|contour| overlay.add_contour(&contour, ShapeType::Clip));
    let to_ring = |contour: &Contour| -> LineString {
        contour
            .iter()
            .map(|vertex| {
                (f64::from(vertex.x) / STEPS_PER_PIXEL, f64::from(vertex.y) / STEPS_PER_PIXEL)
            })
            .collect()
    };
    let shapes = overlay.overlay(rule, FillRule::NonZero);
    let polygons = shapes.iter().filter_map(|rings| rings.split_first());
    Shape(
        polygons
            .map(|(outer, holes)| Polygon::new(to_ring(outer), holes.iter().map(to_ring).collect()))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use euclid::point2;
    use geo::Validation;

    use super::{super::mask::tests::create_random_mask, *};

    #[test]
    fn mask_round_trips_through_valid_polygons() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let mask = create_random_mask(&mut rng, None);
            let shape = Shape::from_mask(&mask, mask.grid.to_slide(mask.grid.bounds().to_f64()));
            assert!(shape.polygons().iter().all(Polygon::is_valid), "{shape:?}");
            assert!((shape.area() - mask.area()).abs() < 1e-6);
            assert_eq!(shape.rasterize(mask.grid), mask);
        }
    }

    #[test]
    fn self_intersecting_ring_is_repaired_and_covered_by_its_raster() {
        let mut rng = fastrand::Rng::with_seed(6);
        let grid = Grid::with_size(euclid::size2(100, 100), 13, 17);
        for _ in 0..100 {
            let mut sample_point = || point2(rng.f64() * 100.0, rng.f64() * 100.0);
            let shape = Shape::from_rings(&[(0..8).map(|_| sample_point()).collect()]);
            assert!(shape.polygons().iter().all(Polygon::is_valid));
            let (index, cover) = (shape.index(), shape.rasterize_touched(grid));
            assert!(
                (0..300)
                    .map(|_| sample_point())
                    .all(|point| !index.contains(point) || cover.contains(point))
            );
        }
    }

    #[test]
    fn point_on_shared_border_counts_once() {
        let create_square =
            |x: f64| Shape::from_box(SlideBox::new(point2(x, 0.0), point2(x + 10.0, 10.0))).index();
        assert_ne!(
            create_square(0.0).contains(point2(10.0, 5.0)),
            create_square(10.0).contains(point2(10.0, 5.0))
        );
    }
}
