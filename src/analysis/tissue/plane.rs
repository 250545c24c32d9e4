//! An 8-bit single-channel image on a grid, with separable filters.

use crate::geometry::{Grid, Mask, encode_runs};

#[derive(Clone)]
pub struct Plane {
    pub grid: Grid,
    pub values: Vec<u8>,
}

impl Plane {
    pub fn get(&self, x: i32, y: i32) -> u8 {
        self.get_row(y)[x as usize]
    }

    /// A `y` beyond the grid gives the nearest row.
    pub fn get_row(&self, y: i32) -> &[u8] {
        let width = self.grid.size.width as usize;
        &self.values[y.clamp(0, self.grid.size.height - 1) as usize * width..][..width]
    }

    pub fn combine(&self, other: &Self, operator: impl Fn(u8, u8) -> u8) -> Self {
        let values = self.values.iter().zip(&other.values).map(|(a, b)| operator(*a, *b));
        Self { grid: self.grid, values: values.collect() }
    }

    pub fn select(&self, predicate: impl Fn(u8) -> bool) -> Mask {
        self.select_with(self, |value, _| predicate(value))
    }

    pub fn select_with(&self, other: &Self, predicate: impl Fn(u8, u8) -> bool) -> Mask {
        Mask::from_runs(self.grid, |y| {
            let pairs = self.get_row(y).iter().zip(other.get_row(y));
            encode_runs(pairs.map(|(a, b)| predicate(*a, *b)))
        })
    }

    /// The maximum over 3 x 3 pixels.
    pub fn dilate(&self) -> Self {
        self.filter(|a, b, c| a.max(b).max(c))
    }

    /// The minimum over 3 x 3 pixels.
    pub fn erode(&self) -> Self {
        self.filter(|a, b, c| a.min(b).min(c))
    }

    /// The mean over 3 x 3 pixels.
    pub fn blur(&self) -> Self {
        self.filter(|a, b, c| ((u16::from(a) + u16::from(b) + u16::from(c) + 1) / 3) as u8)
    }

    /// Applies `reduce` to three rows, then to three columns. The border is replicated.
    fn filter(&self, reduce: impl Fn(u8, u8, u8) -> u8) -> Self {
        let width = self.grid.size.width as usize;
        let (mut values, mut row) = (Vec::with_capacity(self.values.len()), vec![0; width + 2]);
        for y in 0..self.grid.size.height {
            let columns = self.get_row(y - 1).iter().zip(self.get_row(y)).zip(self.get_row(y + 1));
            for (value, ((a, b), c)) in row[1..].iter_mut().zip(columns) {
                *value = reduce(*a, *b, *c);
            }
            (row[0], row[width + 1]) = (row[1], row[width]);
            let triples = row.iter().zip(&row[1..]).zip(&row[2..]);
            values.extend(triples.map(|((a, b), c)| reduce(*a, *b, *c)));
        }
        Self { grid: self.grid, values }
    }
}

/// Zero if there are no values.
pub fn compute_quantile(values: impl Iterator<Item = u8>, quantile: f64) -> u8 {
    let mut histogram = [0u64; 256];
    values.for_each(|value| histogram[usize::from(value)] += 1);
    let rank = (histogram.iter().sum::<u64>() as f64 * quantile).ceil() as u64;
    let mut cumulative_count = 0;
    let index = histogram.iter().position(|count| {
        cumulative_count += count;
        cumulative_count >= rank
    });
    index.unwrap_or_default() as u8
}
