//! Covers a mask with disjoint boxes at a low total cost.

use crate::geometry::{GridBox, Mask};

/// Covers the pixels of `mask` within `area`. `get_cost` grows with a box's size.
pub(super) fn cover_with_boxes(
    mask: &Mask,
    area: GridBox,
    get_cost: &impl Fn(GridBox) -> i32,
) -> Vec<GridBox> {
    // The bounding box of the pixels in each column, and in each row.
    let mut columns = vec![GridBox::zero(); area.width() as usize];
    let mut rows = vec![GridBox::zero(); area.height() as usize];
    let mut pixel_count = 0;
    for y in area.y_range() {
        for x in mask.runs_within(y, area.x_range()).flat_map(|(start, end)| start..end) {
            let pixel = GridBox::new((x, y).into(), (x + 1, y + 1).into());
            for line in
                [&mut columns[(x - area.min.x) as usize], &mut rows[(y - area.min.y) as usize]]
            {
                *line = line.union(&pixel);
            }
            pixel_count += 1;
        }
    }
    let whole = rows.iter().fold(GridBox::zero(), |union, row| union.union(row));
    if pixel_count == whole.area() {
        return Vec::from_iter((pixel_count > 0).then_some(whole));
    }
    let get_total_cost = |boxes: &[GridBox]| boxes.iter().map(|part| get_cost(*part)).sum::<i32>();
    let cuts = [list_cuts(&columns), list_cuts(&rows)].concat();
    // If no single cut helps, as in a ring, a balanced one may still allow further cuts that do.
    let cheapest = cuts
        .iter()
        .min_by_key(|parts| get_total_cost(*parts))
        .filter(|parts| get_total_cost(*parts) < get_cost(whole));
    let balanced = || cuts.iter().min_by_key(|parts| parts.map(get_cost).into_iter().max());
    let parts = cheapest.or_else(balanced).into_iter().flatten();
    let cover: Vec<_> = parts.flat_map(|part| cover_with_boxes(mask, *part, get_cost)).collect();
    if !cover.is_empty() && get_total_cost(&cover) < get_cost(whole) { cover } else { vec![whole] }
}

/// For each cut between two of `lines`, the bounding boxes of the pixels on either side.
fn list_cuts(lines: &[GridBox]) -> Vec<[GridBox; 2]> {
    let accumulate = |union: &mut GridBox, line: &GridBox| {
        *union = union.union(line);
        Some(*union)
    };
    let suffixes: Vec<_> = lines.iter().rev().scan(GridBox::zero(), accumulate).collect();
    let cuts =
        lines.iter().scan(GridBox::zero(), accumulate).zip(suffixes.into_iter().rev().skip(1));
    cuts.map(Into::<[GridBox; 2]>::into)
        .filter(|parts| parts.iter().all(|part| !part.is_empty()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Grid;

    fn cover(mask: &Mask) -> Vec<GridBox> {
        cover_with_boxes(mask, mask.grid.bounds(), &|part: GridBox| part.inflate(2, 2).area())
    }

    #[test]
    fn boxes_are_disjoint_and_cover_the_mask() {
        let mut rng = fastrand::Rng::with_seed(13);
        let grid = Grid::with_size(euclid::size2(40, 40), 40, 40);
        for _ in 0..40 {
            let create_box = |_| {
                euclid::Box2D::from_origin_and_size(
                    (rng.f64() * 40.0, rng.f64() * 40.0).into(),
                    (rng.f64() * 12.0, rng.f64() * 12.0).into(),
                )
            };
            let mask = Mask::from_boxes(grid, (0..8).map(create_box).collect::<Vec<_>>());
            let boxes = cover(&mask);
            let covered =
                Mask::from_boxes(grid, boxes.iter().map(|part| grid.to_slide(part.to_f64())));
            assert_eq!(mask.difference(&covered).pixel_count(), 0);
            assert_eq!(covered.pixel_count() as i32, boxes.iter().map(GridBox::area).sum::<i32>());
        }
    }

    #[test]
    fn ring_is_covered_without_its_hole_and_a_pinhole_is_not_worth_a_cut() {
        let grid = Grid::with_size(euclid::size2(40, 40), 40, 40);
        let create_ring =
            |radius: i32| Mask::from_fn(grid, |x, y| (x - 20).abs().max((y - 20).abs()) >= radius);
        assert!(cover(&create_ring(16)).iter().map(GridBox::area).sum::<i32>() < 800);
        assert_eq!(cover(&create_ring(1)), [grid.bounds()]);
    }
}
