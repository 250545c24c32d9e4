//! Runs a detector on literal overlapping tiles.

use std::time::Duration;

use euclid::{Box2D, Size2D};

use super::{Block, CandidateBuilder, Planner, get_bounding_box};
use crate::{
    analysis::{
        AnalysisError, Cell, CellTable,
        analyzers::BlockPiece,
        nms::suppress_duplicates,
        tiling::{TileIndex, TileUnit, Tiling, iter_indices},
    },
    geometry::{GridBox, GridPoint, GridPx, Mask, SlideBox, split_into_blocks},
    model::Detection,
    slide::Canvas,
};

/// A second or two of work, and 14 MB of pixels.
const MAX_BLOCK_SIDE: i32 = 2048;
/// Small jobs get small blocks, so that the threads finish together.
const TARGET_BLOCK_COUNT: f64 = 24.0;
/// A box that ends within this many of the model's pixels of a tile's edge is truncated.
const TRUNCATION_DISTANCE: f32 = 2.0;
/// Near a tile's edge the network lacks context, and its scores are noisy. The maximum of noisy
/// scores is biased upwards, so counts would grow with the overlap. A candidate is therefore
/// accepted only this far inside its tile, or as far as the overlap allows.
const MAX_CONTEXT: f32 = 56.0;
/// Two tiles agree on a cell's centre within this distance, so one of them always accepts it.
const CENTRE_TOLERANCE: f32 = 3.0;
/// Tiles this many columns or rows apart never overlap, so they can share a one-byte ID.
const TILE_ID_PERIOD: i32 = 15;

pub(super) struct TilePlanner<'a> {
    builder: CandidateBuilder<'a>,
    tiling: Tiling,
    search_mask: Mask,
}

impl<'a> TilePlanner<'a> {
    pub fn new(builder: CandidateBuilder<'a>, tissue: &Mask, region: Option<&Mask>) -> Self {
        let search_mask =
            region.map_or_else(|| tissue.clone(), |region| tissue.intersection(region));
        Self { tiling: builder.context.create_tiling(builder.detector), builder, search_mask }
    }

    /// A cell is detected best by the tile whose core holds its centre, so a tile with tissue only
    /// outside its core adds nothing.
    fn iter_needed_tiles(&self, range: Box2D<i32, TileUnit>) -> impl Iterator<Item = TileIndex> {
        let tiling = &self.tiling;
        iter_indices(range.intersection_unchecked(&Box2D::from_size(tiling.count))).filter(
            |index| {
                self.search_mask
                    .intersects_box(tiling.grid.to_slide(tiling.get_core(*index).to_f64()))
            },
        )
    }

    fn create_cell(&self, corner: GridPoint, detection: &Detection) -> Option<Cell> {
        let index = (corner / self.tiling.stride).cast_unit();
        let visible =
            self.tiling.get_tile(index).intersection_unchecked(&self.tiling.grid.bounds());
        let bounds = CandidateBuilder::clip_box(detection, corner, visible)?;
        let edges = self.tiling.get_inner_edges(index).to_f32();
        let context = MAX_CONTEXT.min(self.tiling.overlap() as f32 / 2.0 - CENTRE_TOLERANCE);
        edges.inflate(-context, -context).contains(bounds.to_f32().center()).then_some(())?;
        let is_truncated = !edges
            .inflate(-TRUNCATION_DISTANCE, -TRUNCATION_DISTANCE)
            .contains_box(&bounds.to_f32());
        let tile_id = match self.builder.detector.card().output.tile_nms_threshold {
            Some(_) => 1 + index.x % TILE_ID_PERIOD + index.y % TILE_ID_PERIOD * TILE_ID_PERIOD,
            None => 0,
        };
        let cell = self.builder.create_cell(detection, bounds, is_truncated)?;
        Some(Cell { tile_id: tile_id as u8, ..cell })
    }
}

impl Planner for TilePlanner<'_> {
    fn plan_blocks(&self) -> Vec<Block> {
        let (tiling, mut blocks) = (&self.tiling, Vec::new());
        let all_tiles = Box2D::from_size(tiling.count);
        let tile_count = self.iter_needed_tiles(all_tiles).count();
        let tiles_per_side = ((tile_count as f64 / TARGET_BLOCK_COUNT).sqrt().round() as i32)
            .clamp(1, (MAX_BLOCK_SIDE / tiling.stride).max(1));
        for range in split_into_blocks(all_tiles, Size2D::splat(tiles_per_side)) {
            let tile_count = self.iter_needed_tiles(range).count();
            if tile_count > 0 {
                let extent = (range * tiling.stride).cast_unit();
                blocks.push(Block {
                    id: blocks.len(),
                    tile_count,
                    extent,
                    exclusive_area: tiling.get_exclusive_area(range),
                });
            }
        }
        blocks
    }

    fn split_block(&self, block: &Block) -> Vec<BlockPiece> {
        let tiles = self.iter_needed_tiles((block.extent / self.tiling.stride).cast_unit());
        tiles
            .map(|index| BlockPiece {
                core: self.tiling.get_core(index),
                input: self.tiling.get_tile(index),
            })
            .collect()
    }

    /// Bands, each only as wide as the tiles that cross it, to skip glass.
    fn plan_reads(&self, pieces: &[BlockPiece]) -> Vec<GridBox> {
        let (area, side) =
            (get_bounding_box(pieces.iter().map(|piece| piece.input)), self.tiling.side);
        let bands = area
            .y_range()
            .step_by(side as usize)
            .map(|top| GridBox::new((area.min.x, top).into(), (area.max.x, top + side).into()));
        bands
            .map(|band| {
                get_bounding_box(pieces.iter().filter_map(|piece| piece.input.intersection(&band)))
            })
            .collect()
    }

    /// The candidates are those that survive NMS within their own tile.
    fn detect(
        &self,
        pieces: &[BlockPiece],
        canvas: &Canvas<GridPx>,
    ) -> Result<(CellTable, Duration), AnalysisError> {
        let (builder, mut table) = (&self.builder, CellTable::default());
        let corners: Vec<_> = pieces.iter().map(|piece| piece.input.min).collect();
        let network_time = builder.measure_network_time(
            |decode| builder.detector.run_tiles(canvas, &corners, decode),
            |corner, output| {
                let detections = output.decode_detections(&builder.thresholds);
                let image_size = (self.tiling.grid.bounds().max - corner)
                    .to_size()
                    .min(Size2D::splat(self.tiling.side));
                let detections =
                    output.suppress_detections(detections, image_size.to_f32()).into_iter();
                let (cells, detections): (Vec<_>, Vec<_>) = detections
                    .filter_map(|detection| {
                        Some((self.create_cell(corner, &detection)?, detection))
                    })
                    .unzip();
                let nms_iou = builder.detector.card().output.nms_iou;
                let mut accepted = suppress_duplicates(&cells, nms_iou, |_| false).accepted;
                accepted.retain(|&index| !output.has_empty_mask(&detections[index]));
                for index in accepted {
                    builder.push_row(&mut table, cells[index], &output, &detections[index], corner);
                }
            },
        )?;
        Ok((table, network_time))
    }

    /// A box never leaves its tile, and a block's exclusive area is outside all other blocks' tiles.
    fn get_reach(&self, cell: &Cell) -> SlideBox {
        cell.bounding_box()
    }
}
