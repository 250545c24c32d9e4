//! Connected components of a mask, with 8-connectivity.

use euclid::point2;

use super::{GridBox, Mask, Run};

#[derive(Clone, Debug, Default)]
pub struct Component {
    /// As `(y, run)`. `find_components` gives them in row-major order.
    pub runs: Vec<(i32, Run)>,
    pub pixel_count: u64,
    pub bounds: GridBox,
}

impl Component {
    pub fn iter_pixels(&self) -> impl Iterator<Item = (i32, i32)> {
        self.runs.iter().flat_map(|&(y, (start, end))| (start..end).map(move |x| (x, y)))
    }

    /// The fraction of its pixels that are set in `mask`, which must be on the same grid.
    pub fn measure_overlap(&self, mask: &Mask) -> f64 {
        let runs = self.runs.iter().flat_map(|&(y, (start, end))| mask.runs_within(y, start..end));
        runs.map(|(start, end)| f64::from(end - start)).sum::<f64>() / self.pixel_count as f64
    }

    pub fn push(&mut self, y: i32, (start, end): Run) {
        self.runs.push((y, (start, end)));
        self.pixel_count += (end - start) as u64;
        self.bounds = self.bounds.union(&GridBox::new(point2(start, y), point2(end, y + 1)));
    }
}

impl Mask {
    /// From `(y, run)` pairs in any order, each with `y` within `grid`.
    pub fn from_row_runs(grid: super::Grid, runs: impl IntoIterator<Item = (i32, Run)>) -> Self {
        let mut rows = vec![Vec::new(); grid.size.height as usize];
        runs.into_iter().for_each(|(y, run)| rows[y as usize].push(run));
        Self::from_runs(grid, |y| std::mem::take(&mut rows[y as usize]))
    }

    /// In the row-major order of their first pixels.
    pub fn find_components(&self) -> Vec<Component> {
        let mut sets = UnionFind::default();
        let mut previous_offset = 0;
        for y in 0..self.grid.size.height {
            let (offset, previous_row) = (sets.parents.len(), self.row(y - 1));
            for &(start, end) in self.row(y) {
                let index = sets.add();
                let neighbours = previous_row.partition_point(|run| run.1 < start)
                    ..previous_row.partition_point(|run| run.0 <= end);
                neighbours.for_each(|neighbour| sets.unite(index, previous_offset + neighbour));
            }
            previous_offset = offset;
        }
        let (mut components, mut labels) = (Vec::new(), Vec::with_capacity(sets.parents.len()));
        for (index, (y, run)) in self.iter_runs().enumerate() {
            let label = labels.get(sets.find_root(index)).copied().unwrap_or_else(|| {
                components.push(Component::default());
                components.len() - 1
            });
            labels.push(label);
            components[label].push(y, run);
        }
        components
    }

    pub fn filter_components(&self, predicate: impl FnMut(&Component) -> bool) -> Self {
        let components = self.find_components().into_iter().filter(predicate);
        Self::from_row_runs(self.grid, components.flat_map(|component| component.runs))
    }

    /// Removes the components of fewer than `min_pixels`.
    pub fn remove_small_components(&self, min_pixels: u64) -> Self {
        self.filter_components(|component| component.pixel_count >= min_pixels)
    }

    /// Fills the holes of fewer than `below_pixels`, including those at the grid's border.
    pub fn fill_small_holes(&self, below_pixels: u64) -> Self {
        self.inverse().remove_small_components(below_pixels).inverse()
    }
}

/// The root of a set is its smallest index.
#[derive(Default)]
struct UnionFind {
    parents: Vec<usize>,
}

impl UnionFind {
    fn add(&mut self) -> usize {
        self.parents.push(self.parents.len());
        self.parents.len() - 1
    }

    fn find_root(&mut self, mut index: usize) -> usize {
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        index
    }

    fn unite(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find_root(a), self.find_root(b));
        self.parents[a.max(b)] = a.min(b);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::geometry::{
        Mask,
        mask::tests::{create_random_mask, is_set},
    };

    fn flood_fill(mask: &Mask, seed: (i32, i32)) -> BTreeSet<(i32, i32)> {
        let (mut visited, mut stack) = (BTreeSet::new(), vec![seed]);
        while let Some((x, y)) = stack.pop() {
            if is_set(mask, x, y) && visited.insert((x, y)) {
                stack.extend((0..9).map(|index| (x + index % 3 - 1, y + index / 3 - 1)));
            }
        }
        visited
    }

    #[test]
    fn components_agree_with_flood_fill() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let mask = create_random_mask(&mut rng, None);
            let components = mask.find_components();
            for component in &components {
                let expected = flood_fill(&mask, component.iter_pixels().next().unwrap());
                assert_eq!(component.iter_pixels().collect::<BTreeSet<_>>(), expected);
                assert_eq!(component.pixel_count, expected.len() as u64);
                assert!(expected.iter().all(|&pixel| component.bounds.contains(pixel.into())));
                assert_eq!(component.measure_overlap(&mask), 1.0);
            }
            let total: u64 = components.iter().map(|component| component.pixel_count).sum();
            assert_eq!(total, mask.pixel_count());
        }
    }
}
