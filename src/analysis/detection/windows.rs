//! Runs a detector that states a `halo` on large windows, computing each position once.
//!
//! At 50% overlap, every grid position has a full halo in some tile, and all such tiles give it the
//! same output. Their max-fusion therefore equals one pass with a halo, followed by NMS.

use std::time::Duration;

use euclid::{Size2D, Vector2D};

use super::{Block, CandidateBuilder, Planner, get_bounding_box, window_cover::cover_with_boxes};
use crate::{
    analysis::{AnalysisError, Cell, CellTable, analyzers::BlockPiece, tiling::Tiling},
    geometry::{Grid, GridBox, GridPoint, GridPx, Mask, SlideBox, split_into_blocks},
    model::Output,
    slide::Canvas,
};

/// The side of a search square. Cores are made of whole squares, and windows are multiples of it.
const SQUARE_SIDE: i32 = 32;
/// Resampled pixels depend on the area that is read, by a rounding error. So reads have this fixed grid.
const READ_SIDE: i32 = 128;
/// A larger block has less halo for its area, but needs more memory.
const MAX_BLOCK_SIDE: i32 = 1152;
/// A smaller block would be mostly halo.
const MIN_BLOCK_HALOS: u32 = 8;
/// Small jobs get small blocks, so that the threads finish together.
const TARGET_BLOCK_COUNT: f64 = 8.0;
/// A device that needs fixed shapes gets cores whose side is a multiple of this.
const FIXED_SHAPE_STEP: u32 = 384;
/// A box is ignored if it is farther than this from the grid position that predicts it.
pub(super) const MAX_ANCHOR_DISTANCE: f64 = 4.0;
/// Positions this far outside the tissue can still predict a cell whose centre is on it.
const TISSUE_MARGIN: i32 = 4;
/// Wider, so that a region's border cells meet the same competitors in NMS as on the whole slide.
const REGION_MARGIN: i32 = 32;

pub(super) struct WindowPlanner<'a> {
    builder: CandidateBuilder<'a>,
    halo: i32,
    tile_stride: i32,
    /// The area that literal tiles cover. Beyond it the network has its own padding, as it has there.
    domain: GridBox,
    /// The squares whose grid positions are candidates.
    pub search_mask: Mask,
    pub block_side: i32,
}

impl<'a> WindowPlanner<'a> {
    pub fn new(
        builder: CandidateBuilder<'a>,
        halo: u32,
        tissue: &Mask,
        region: Option<&Mask>,
    ) -> Self {
        let tiling = Tiling::new(builder.grid, builder.detector.card().tile, 0.5);
        let domain = GridBox::new(
            GridPoint::zero(),
            tiling.get_tile((tiling.count - Size2D::splat(1)).to_vector().to_point()).max,
        );
        let mut search_mask = find_touched_squares(builder.grid, tissue, TISSUE_MARGIN);
        if let Some(region) = region {
            search_mask = search_mask.intersection(&find_touched_squares(
                builder.grid,
                region,
                REGION_MARGIN,
            ));
        }
        let ideal_side =
            (search_mask.pixel_count() as f64 / TARGET_BLOCK_COUNT).sqrt() as i32 * SQUARE_SIDE;
        let min_side = (MIN_BLOCK_HALOS * halo).max(1).next_multiple_of(READ_SIDE as u32) as i32;
        let block_side = (ideal_side / READ_SIDE * READ_SIDE).max(min_side).min(MAX_BLOCK_SIDE);
        Self {
            builder,
            halo: halo as i32,
            tile_stride: tiling.stride,
            domain,
            search_mask,
            block_side,
        }
    }

    /// The smallest window of at least `min_side` that has the halo of `core`, and lies in the domain.
    fn fit_window(&self, core: GridBox, min_side: i32) -> GridBox {
        let needed = core.inflate(self.halo, self.halo).intersection_unchecked(&self.domain);
        let sides = needed
            .size()
            .to_array()
            .map(|side| (side.max(min_side) as u32).next_multiple_of(SQUARE_SIDE as u32) as i32);
        let size = Size2D::from(sides).min(self.domain.size());
        GridBox::from_origin_and_size(needed.min.min(self.domain.max - size), size)
    }

    fn push_candidates(
        &self,
        core: GridBox,
        origin: GridPoint,
        output: &Output<'_>,
        table: &mut CellTable,
    ) {
        let builder = &self.builder;
        for (anchor, detection) in output.iter_grid_detections(
            &builder.thresholds,
            core.translate(-origin.to_vector()),
            origin,
        ) {
            let create_cell = || {
                self.search_mask.contains(builder.grid.point_to_slide(anchor)).then_some(())?;
                let bounds = CandidateBuilder::clip_box(
                    &detection,
                    GridPoint::zero(),
                    builder.grid.bounds(),
                )?;
                bounds
                    .inflate(MAX_ANCHOR_DISTANCE, MAX_ANCHOR_DISTANCE)
                    .contains(anchor)
                    .then_some(())?;
                builder.create_cell(&detection, bounds, false)
            };
            if let Some(cell) = create_cell() {
                builder.push_row(table, cell, output, &detection, GridPoint::zero());
            }
        }
    }
}

impl Planner for WindowPlanner<'_> {
    fn plan_blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for extent in split_into_blocks(self.builder.grid.bounds(), Size2D::splat(self.block_side))
        {
            let squares = extent / SQUARE_SIDE;
            let runs =
                squares.y_range().flat_map(|y| self.search_mask.runs_within(y, squares.x_range()));
            let pixel_count =
                runs.map(|(start, end)| (end - start) * SQUARE_SIDE.pow(2)).sum::<i32>() as usize;
            if pixel_count > 0 {
                let tile_count = pixel_count.div_ceil(self.tile_stride.pow(2) as usize);
                blocks.push(Block { id: blocks.len(), tile_count, extent, exclusive_area: extent });
            }
        }
        blocks
    }

    fn split_block(&self, block: &Block) -> Vec<BlockPiece> {
        let get_cost = |squares: GridBox| self.fit_window(squares * SQUARE_SIDE, 0).area();
        let cores = cover_with_boxes(&self.search_mask, block.extent / SQUARE_SIDE, &get_cost)
            .into_iter()
            .map(|squares| squares * SQUARE_SIDE);
        if self.builder.detector.needs_fixed_shapes {
            let core = get_bounding_box(cores);
            let side =
                (core.width().max(core.height()) as u32).next_multiple_of(FIXED_SHAPE_STEP) as i32;
            return vec![BlockPiece { core, input: self.fit_window(core, side + 2 * self.halo) }];
        }
        cores.map(|core| BlockPiece { core, input: self.fit_window(core, 0) }).collect()
    }

    /// Pixels beyond the halo, which only pad a window, are not read.
    fn plan_reads(&self, pieces: &[BlockPiece]) -> Vec<GridBox> {
        let needed: Vec<_> =
            pieces.iter().map(|piece| piece.core.inflate(self.halo, self.halo)).collect();
        let areas =
            split_into_blocks(get_bounding_box(needed.iter().copied()), Size2D::splat(READ_SIDE));
        areas.filter(|area| needed.iter().any(|needed| needed.intersects(area))).collect()
    }

    fn detect(
        &self,
        pieces: &[BlockPiece],
        canvas: &Canvas<GridPx>,
    ) -> Result<(CellTable, Duration), AnalysisError> {
        let (mut table, mut network_time) = (CellTable::default(), Duration::ZERO);
        for piece in pieces {
            let CandidateBuilder { detector, thresholds, .. } = &self.builder;
            network_time += self.builder.measure_network_time(
                |decode| detector.run_window(canvas, (piece.input, piece.core), thresholds, decode),
                |origin, output| self.push_candidates(piece.core, origin, &output, &mut table),
            )?;
        }
        Ok((table, network_time))
    }

    /// Another block's box comes within `MAX_ANCHOR_DISTANCE` of that block. If it overlaps `cell`
    /// by an IoU above `t`, it passes each edge of `cell` by at most `1 / t - 1` times that side.
    fn get_reach(&self, cell: &Cell) -> SlideBox {
        let (bounds, iou) =
            (cell.bounding_box(), f64::from(self.builder.detector.card().output.nms_iou));
        let margin = bounds.size().to_vector() * (1.0 / iou - 1.0)
            + self.builder.grid.step * MAX_ANCHOR_DISTANCE;
        bounds.inflate(margin.x, margin.y)
    }
}

/// The squares of `grid` that are within `margin` of its pixels of `mask`.
fn find_touched_squares(grid: Grid, mask: &Mask, margin: i32) -> Mask {
    let size = (grid.size.to_f64() / f64::from(SQUARE_SIDE)).ceil().to_i32();
    let squares = Grid { size, step: grid.step * f64::from(SQUARE_SIDE) };
    let Vector2D { x: x_scale, y: y_scale, .. } = mask.grid.step.component_div(squares.step);
    let margin = f64::from(margin) / f64::from(SQUARE_SIDE);
    Mask::from_runs(squares, |y| {
        let rows = ((f64::from(y) - margin) / y_scale).floor() as i32
            ..((f64::from(y + 1) + margin) / y_scale).ceil() as i32;
        rows.flat_map(|row| mask.row(row)).map(|&(start, end)| {
            (
                (f64::from(start) * x_scale - margin).floor() as i32,
                (f64::from(end) * x_scale + margin).ceil() as i32,
            )
        })
    })
}
