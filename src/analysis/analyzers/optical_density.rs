//! Measures the mean optical density inside each cell's outline, and in a ring around it.

use std::{array, sync::LazyLock};

use euclid::Point2D;

use super::{BlockAnalyzer, BlockPixels};
use crate::{
    analysis::{BlockResult, OpticalDensities, Outline, OutlineCodec},
    geometry::{GridBox, GridPx},
    model::MAX_RAYS,
    slide::Canvas,
};

/// The cytoplasm is sampled along each ray, at these distances beyond the outline, in µm.
const RING_DISTANCES: [f32; 2] = [1.25, 2.25];

/// By pixel value, in units of `1 / OpticalDensities::SCALE`.
static DENSITY_TABLE: LazyLock<[u16; 256]> = LazyLock::new(|| {
    array::from_fn(|value| {
        ((255.0 / value.max(1) as f32).log10() * OpticalDensities::SCALE).round() as u16
    })
});

pub(super) struct OpticalDensityAnalyzer(pub OutlineCodec);

impl BlockAnalyzer for OpticalDensityAnalyzer {
    fn analyze(&self, pixels: &BlockPixels<'_>, result: &mut BlockResult) {
        for table in [&mut result.accepted, &mut result.pending] {
            let rows = table.cells.iter().enumerate();
            let densities = rows.map(|(index, cell)| {
                measure_cell(pixels, &self.0.decode(cell, table.get_outline_bytes(index)))
            });
            table.optical_densities = densities.collect();
        }
    }
}

fn measure_cell(pixels: &BlockPixels<'_>, outline: &Outline) -> OpticalDensities {
    let (canvas, grid) = pixels.original;
    let to_grid = |offset| grid.point_from_slide(outline.to_slide(offset));
    let bounds = canvas.area.intersection_unchecked(&grid.bounds());
    let create_sum =
        || DensitySum { canvas, bounds, table: &DENSITY_TABLE, sums: [0; 3], pixel_count: 0 };
    let (mut nucleus, mut cytoplasm) = (create_sum(), create_sum());
    let mut vertices = [Point2D::zero(); MAX_RAYS];
    for (vertex, offset) in vertices.iter_mut().zip(outline.get_offsets()) {
        *vertex = to_grid(*offset);
        let direction = offset.normalize();
        RING_DISTANCES
            .into_iter()
            .for_each(|distance| cytoplasm.add_pixel(to_grid(*offset + direction * distance)));
    }
    nucleus.add_polygon(&vertices[..outline.get_offsets().len()]);
    if nucleus.pixel_count == 0 {
        nucleus.add_pixel(grid.point_from_slide(outline.centre));
    }
    OpticalDensities { nucleus: nucleus.get_mean(), cytoplasm: cytoplasm.get_mean() }
}

struct DensitySum<'a> {
    canvas: &'a Canvas<GridPx>,
    /// The part of the canvas that is on the slide.
    bounds: GridBox,
    table: &'a [u16; 256],
    sums: [u64; 3],
    pixel_count: u64,
}

impl DensitySum<'_> {
    /// Adds the pixels whose centres are inside.
    fn add_polygon(&mut self, vertices: &[Point2D<f64, GridPx>]) {
        let to_index = |coordinate: f64| (coordinate - 0.5).ceil() as i32;
        let mut crossings: Vec<(i32, i32)> = Vec::with_capacity(64);
        for (a, b) in vertices.iter().zip(vertices.iter().cycle().skip(1)) {
            let slope = (b.x - a.x) / (b.y - a.y);
            let rows = to_index(a.y.min(b.y)).max(self.bounds.min.y)
                ..to_index(a.y.max(b.y)).min(self.bounds.max.y);
            crossings.extend(rows.map(|y| (y, to_index(a.x + (f64::from(y) + 0.5 - a.y) * slope))));
        }
        crossings.sort_unstable();
        for &[(y, start), (_, end)] in crossings.as_chunks().0 {
            self.add_run(y, start, end);
        }
    }

    fn add_pixel(&mut self, point: Point2D<f64, GridPx>) {
        let (x, y) = (point.x.floor() as i32, point.y.floor() as i32);
        self.add_run(y, x, x + 1);
    }

    fn add_run(&mut self, y: i32, start: i32, end: i32) {
        let (start, end) = (start.max(self.bounds.min.x), end.min(self.bounds.max.x));
        if start >= end || !self.bounds.y_range().contains(&y) {
            return;
        }
        let area = self.canvas.area;
        let offset =
            (y - area.min.y) as usize * area.width() as usize + (start - area.min.x) as usize;
        for pixel in &self.canvas.pixels.as_chunks::<3>().0[offset..][..(end - start) as usize] {
            self.sums
                .iter_mut()
                .zip(pixel)
                .for_each(|(sum, value)| *sum += u64::from(self.table[usize::from(*value)]));
        }
        self.pixel_count += (end - start) as u64;
    }

    fn get_mean(&self) -> [u16; 3] {
        self.sums.map(|sum| (sum / self.pixel_count.max(1)) as u16)
    }
}
