//! Binary morphology with square structuring elements.

use euclid::{size2, vec2};

use super::{Grid, Mask, Run, mask::subtract_runs};

impl Mask {
    /// Dilates by a square of side `2 * radius + 1`.
    pub fn dilate(&self, radius: i32) -> Self {
        Self::from_runs(self.grid, |y| {
            (y - radius..=y + radius)
                .flat_map(|y| self.row(y))
                .map(|(start, end)| (start - radius, end + radius))
        })
    }

    /// Pixels beyond the grid count as set.
    pub fn erode(&self, radius: i32) -> Self {
        self.inverse().dilate(radius).inverse()
    }

    /// Bridges gaps of up to `2 * radius`.
    pub fn close(&self, radius: i32) -> Self {
        self.dilate(radius).erode(radius)
    }

    /// Removes what is narrower than `2 * radius + 1`.
    pub fn open(&self, radius: i32) -> Self {
        self.erode(radius).dilate(radius)
    }

    /// The horizontal and vertical runs of this mask that have a pixel of `enclosure` at both ends.
    pub fn select_enclosed_runs(&self, enclosure: &Self) -> Self {
        let select_in_rows = |mask: &Self, enclosure: &Self| {
            Self::from_runs(mask.grid, |y| {
                let is_enclosure =
                    move |x: i32| enclosure.runs_within(y, x..x + 1).next().is_some();
                mask.row(y)
                    .iter()
                    .copied()
                    .filter(move |run| is_enclosure(run.0 - 1) && is_enclosure(run.1))
            })
        };
        select_in_rows(self, enclosure)
            .union(&select_in_rows(&self.transpose(), &enclosure.transpose()).transpose())
    }

    fn transpose(&self) -> Self {
        let Grid { size, step } = self.grid;
        let mut columns: Vec<Vec<Run>> = vec![Vec::new(); size.width as usize];
        for y in 0..=size.height {
            let diff_columns = |row: i32, other: i32| {
                subtract_runs(self.row(row), self.row(other))
                    .into_iter()
                    .flat_map(|(start, end)| start as usize..end as usize)
            };
            for x in diff_columns(y - 1, y) {
                columns[x].last_mut().into_iter().for_each(|run| run.1 = y);
            }
            diff_columns(y, y - 1).for_each(|x| columns[x].push((y, y)));
        }
        let grid = Grid { size: size2(size.height, size.width), step: vec2(step.y, step.x) };
        Self::from_runs(grid, |x| std::mem::take(&mut columns[x as usize]))
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::mask::tests::{create_random_mask, is_set},
        *,
    };

    fn iter_neighbours(x: i32, y: i32, radius: i32) -> impl Iterator<Item = (i32, i32)> {
        (-radius..=radius).flat_map(move |dx| (-radius..=radius).map(move |dy| (x + dx, y + dy)))
    }

    #[test]
    fn dilation_and_transposition_agree_with_pixel_logic() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mask = create_random_mask(&mut rng, None);
            assert_eq!(
                mask.dilate(2),
                Mask::from_fn(mask.grid, |x, y| iter_neighbours(x, y, 2)
                    .any(|(x, y)| is_set(&mask, x, y)))
            );
            let transposed = mask.transpose();
            assert_eq!(transposed, Mask::from_fn(transposed.grid, |x, y| is_set(&mask, y, x)));
        }
    }
}
