//! Joins the open pen strokes of Aperio's ImageScope, which stores an outline as one region for
//! each time that the pen was lifted.

use rstar::{RTree, primitives::GeomWithData};

use crate::geometry::SlidePoint;

/// A stroke whose endpoints are closer than this many pixels is closed.
const MIN_OPEN_GAP: f64 = 16.0;
/// Two endpoints connect if their distance is under this fraction of each stroke's own gap.
const MAX_JOIN_FRACTION: f64 = 0.2;

fn measure_gap(stroke: &[SlidePoint]) -> f64 {
    stroke.first().zip(stroke.last()).map_or(0.0, |(first, last)| first.distance_to(*last))
}

/// Returns each outline with the index of its first stroke, in the order of `strokes`.
pub(super) fn join_strokes(strokes: &[Vec<SlidePoint>]) -> Vec<(usize, Vec<SlidePoint>)> {
    let connections = connect_endpoints(strokes);
    let (mut outlines, mut is_visited) = (Vec::new(), vec![false; strokes.len()]);
    // An open chain is traversed from a free endpoint, and a cycle from any.
    let free_endpoints = (0..connections.len()).filter(|&index| connections[index].is_none());
    for start in free_endpoints.chain(0..connections.len()) {
        let (mut members, mut outline, mut next) = (Vec::new(), Vec::new(), Some(start));
        while let Some(endpoint) = next.filter(|endpoint| !is_visited[endpoint / 2]) {
            is_visited[endpoint / 2] = true;
            members.push(endpoint / 2);
            match endpoint % 2 {
                0 => outline.extend(&strokes[endpoint / 2]),
                _ => outline.extend(strokes[endpoint / 2].iter().rev()),
            }
            next = connections[endpoint ^ 1];
        }
        // Polygons that only share a vertex do not come closer to closing.
        if members.iter().any(|&index| measure_gap(&outline) < measure_gap(&strokes[index])) {
            outlines.extend(members.into_iter().min().map(|index| (index, outline)));
        } else {
            outlines.extend(members.into_iter().map(|index| (index, strokes[index].clone())));
        }
    }
    outlines.sort_by_key(|(index, _)| *index);
    outlines
}

/// Stroke `i` has the endpoints `2i` and `2i + 1`. Connected endpoints are mutual nearest neighbours.
fn connect_endpoints(strokes: &[Vec<SlidePoint>]) -> Vec<Option<usize>> {
    let get_gap = |endpoint: usize| measure_gap(&strokes[endpoint / 2]);
    let get_position = |endpoint: usize| {
        let stroke = &strokes[endpoint / 2];
        stroke[endpoint % 2 * (stroke.len() - 1)]
    };
    let open_endpoints = (0..strokes.len() * 2).filter(|&index| get_gap(index) > MIN_OPEN_GAP);
    let entries =
        open_endpoints.map(|index| GeomWithData::new(get_position(index).to_array(), index));
    let tree = RTree::bulk_load(entries.collect());
    let mut nearest = vec![None; strokes.len() * 2];
    for entry in tree.iter() {
        let neighbours = tree.nearest_neighbor_iter(*entry.geom());
        let other = neighbours.map(|other| other.data).find(|other| other / 2 != entry.data / 2);
        nearest[entry.data] = other.filter(|&other| {
            let distance = get_position(other).distance_to(get_position(entry.data));
            distance < MAX_JOIN_FRACTION * get_gap(other).min(get_gap(entry.data))
        });
    }
    let keep_mutual = |index: usize| nearest[index].filter(|&other| nearest[other] == Some(index));
    (0..nearest.len()).map(keep_mutual).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Shape;

    fn create_arc(degrees: impl Iterator<Item = i32>) -> Vec<SlidePoint> {
        let to_point = |degrees: i32| {
            let (sin, cos) = f64::from(degrees).to_radians().sin_cos();
            SlidePoint::new(100.0 * cos, 100.0 * sin)
        };
        degrees.map(to_point).collect()
    }

    #[test]
    fn arcs_in_any_order_and_direction_form_one_circle() {
        let strokes = [create_arc(0..120), create_arc((240..360).rev()), create_arc(120..240)];
        let [(0, outline)] = &join_strokes(&strokes)[..] else { panic!("expected one outline") };
        let area = Shape::from_rings(std::slice::from_ref(outline)).area();
        assert!((area - 31_416.0).abs() < 10.0, "{area}");
    }

    #[test]
    fn polygons_that_share_a_vertex_stay_separate() {
        let create_triangle = |x| [(0.0, 0.0), (x, 50.0), (x, 0.0)].map(SlidePoint::from).to_vec();
        assert_eq!(join_strokes(&[create_triangle(50.0), create_triangle(-50.0)]).len(), 2);
    }
}
