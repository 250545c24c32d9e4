//! Draws cells one by one where they are large enough to see, and as a heat map elsewhere.

use std::ops::RangeInclusive;

use euclid::Size2D;

use super::Painter;
use crate::{
    error::Result,
    geometry::{Mpp, split_into_blocks},
    results::{Geometry, ResultQuery, SideColumns, SlideResult, columns::Column},
};

/// Its lightness rises evenly, so it is readable without colour vision.
pub const COLOR_RAMP: [[u8; 3]; 4] =
    [[40, 50, 130], [20, 140, 150], [100, 205, 90], [255, 235, 40]];
/// Blue, yellow, orange and red, as in QuPath.
pub const GRADE_COLORS: [[u8; 3]; 4] = [[60, 110, 255], [255, 215, 0], [255, 130, 0], [230, 0, 0]];
/// The cells per mm² at the end of the ramp: lymphoid tissue.
pub const MAX_DENSITY: f32 = 15_000.0;

/// At a coarser scale, a nucleus is too small to draw.
const MAX_SHAPE_MPP: Mpp = Mpp(2.5);
/// An outline may pass its box by this distance, in µm.
const OUTLINE_MARGIN: f64 = 4.0;
const BIN_MICRONS: f64 = 60.0;
const HEAT_MAP_SAMPLE_SIZE: usize = 120_000;
/// Deriving a measurement costs several times as much as reading a box.
const MEASURED_SAMPLE_SIZE: usize = 30_000;
const HEAT_MAP_ALPHA: u8 = 190;

pub(super) fn draw_cells(
    painter: &mut Painter<'_>,
    result: &SlideResult,
    query: &ResultQuery,
) -> Result<()> {
    let classes = result.get_cell_classes(query)?;
    let slide_mpp = result.header.pixel_size().mean().0;
    let mpp = Mpp(painter.grid.step.x * slide_mpp);
    if mpp > MAX_SHAPE_MPP {
        return draw_heat_map(painter, result, query, mpp);
    }
    let margin = if query.geometry == Geometry::Outline { OUTLINE_MARGIN / slide_mpp } else { 0.0 };
    let visible = painter.grid.to_slide(painter.area.to_f64()).inflate(margin, margin);
    result.for_each_cell(&query.with_bbox(visible), SideColumns::NONE, |row| {
        let color = match &query.color_by {
            Some((column, range)) => get_value_color(*column, range, row.get(*column)),
            None => classes[usize::from(row.cell.class)].color,
        };
        match query.geometry {
            Geometry::Box => painter.draw_rectangle(row.cell.bounding_box(), 1, color),
            Geometry::Outline => {
                painter.draw_polygon(&Vec::from_iter(row.get_outline().iter_vertices()), color)
            }
        }
        Ok(())
    })
}

/// Each bin shows its density, or the mean of `query.color_by`.
fn draw_heat_map(
    painter: &mut Painter<'_>,
    result: &SlideResult,
    query: &ResultQuery,
    mpp: Mpp,
) -> Result<()> {
    // A power of two, so that no bin lies in two tiles.
    let bin_side = ((BIN_MICRONS / mpp.0) as u32).max(4).next_power_of_two() as i32;
    let bins = (painter.area.to_f64() / f64::from(bin_side)).round_out().to_i32();
    let depends_on_class =
        query.classes.is_some() || query.color_by.is_some() || !query.ranges.is_empty();
    let query = ResultQuery {
        geometry: Geometry::Box,
        classifier: query.classifier.clone().filter(|_| depends_on_class),
        ..query.with_bbox(painter.grid.to_slide((bins * bin_side).to_f64()))
    };
    let columns = query.get_side_columns();
    let sample_size = if columns.outlines || columns.optical_densities {
        MEASURED_SAMPLE_SIZE
    } else {
        HEAT_MAP_SAMPLE_SIZE
    };
    let mut totals = vec![(0f32, 0f32); bins.area() as usize];
    result.sample_cells(&query, SideColumns::NONE, sample_size, |row, weight| {
        let bin = (painter.grid.point_from_slide(row.cell.centre()) / f64::from(bin_side)).to_i32();
        if bins.contains(bin) {
            let (count, sum) =
                &mut totals[((bin.y - bins.min.y) * bins.width() + bin.x - bins.min.x) as usize];
            *count += weight;
            *sum += query.color_by.as_ref().map_or(0.0, |(column, _)| weight * row.get(*column));
        }
    })?;
    let bin_mm2 = (f64::from(bin_side) * mpp.0 / 1e3).powi(2) as f32;
    for (bin, (count, sum)) in split_into_blocks(bins * bin_side, Size2D::splat(bin_side))
        .zip(totals)
        .filter(|(_, (count, _))| *count > 0.0)
    {
        let color = match &query.color_by {
            Some((column, range)) => get_value_color(*column, range, sum / count),
            None => interpolate_color(&COLOR_RAMP, (count / bin_mm2 / MAX_DENSITY).min(0.9999)),
        };
        painter.fill(bin, color, HEAT_MAP_ALPHA);
    }
    Ok(())
}

fn get_value_color(column: Column, range: &RangeInclusive<f32>, value: f32) -> [u8; 3] {
    match column {
        Column::Intensity => interpolate_color(&GRADE_COLORS, value / 3.0),
        _ => {
            interpolate_color(&COLOR_RAMP, (value - range.start()) / (range.end() - range.start()))
        }
    }
}

pub fn interpolate_color(stops: &[[u8; 3]; 4], fraction: f32) -> [u8; 3] {
    let position = if fraction > 0.0 { fraction.min(1.0) * 3.0 } else { 0.0 };
    let [start, end] =
        [position.floor(), position.ceil()].map(|index| stops[index as usize].map(f32::from));
    [0, 1, 2]
        .map(|channel| (start[channel] + (end[channel] - start[channel]) * position.fract()) as u8)
}
