//! Detects cells in blocks, each of which depends only on the slide and the plan.

mod candidates;
#[cfg(test)]
mod tests;
mod tiles;
mod window_cover;
mod windows;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::{candidates::CandidateBuilder, tiles::TilePlanner, windows::WindowPlanner};
use super::{
    AnalysisError, BlockAnalyzer, BlockQuality, Cell, CellTable, Context,
    analyzers::{BlockPiece, BlockPixels},
    nms::{Survivors, suppress_duplicates},
};
use crate::{
    geometry::{Grid, GridBox, GridPx, Mask, ShapeIndex, SlideBox},
    model::Network,
    slide::{Canvas, Damage, RegionReader},
};

/// The unit of parallelism, of storage and of resumption.
pub struct Block {
    /// Its index in the plan.
    pub id: usize,
    /// The number of literal tiles that its work corresponds to.
    pub tile_count: usize,
    /// Blocks of one row have the same top edge.
    extent: GridBox,
    /// A candidate whose reach is inside this area does not interact with another block's.
    exclusive_area: GridBox,
}

/// How a block is fed to the network: as overlapping tiles, or as windows with a halo.
trait Planner: Sync {
    fn plan_blocks(&self) -> Vec<Block>;

    fn split_block(&self, block: &Block) -> Vec<BlockPiece>;

    /// The disjoint areas to read so that the inputs of `pieces` are covered.
    fn plan_reads(&self, pieces: &[BlockPiece]) -> Vec<GridBox>;

    /// Returns the candidates, and the time spent in the network.
    fn detect(
        &self,
        pieces: &[BlockPiece],
        canvas: &Canvas<GridPx>,
    ) -> Result<(CellTable, Duration), AnalysisError>;

    /// The area that a block must have to itself for no other block to affect `cell`.
    fn get_reach(&self, cell: &Cell) -> SlideBox;
}

#[derive(Serialize, Deserialize)]
pub struct BlockResult {
    pub id: usize,
    pub accepted: CellTable,
    /// The candidates whose suppression may depend on another block.
    pub pending: CellTable,
    pub quality: BlockQuality,
    pub read_time: Duration,
    pub network_time: Duration,
    pub network_pixel_count: u64,
}

pub struct DetectionPlan<'a> {
    /// In row-major order.
    pub blocks: Vec<Block>,
    context: Context<'a>,
    planner: Box<dyn Planner + 'a>,
    reader: RegionReader<'a>,
    detector: &'a Network,
    analyzers: &'a [Box<dyn BlockAnalyzer>],
    tissue: &'a Mask,
    region: Option<ShapeIndex>,
}

impl<'a> DetectionPlan<'a> {
    pub fn new(
        context: Context<'a>,
        detector: &'a Network,
        analyzers: &'a [Box<dyn BlockAnalyzer>],
        tissue: &'a Mask,
    ) -> Self {
        let region = context
            .options
            .region
            .as_ref()
            .map(|region| region.get_union(context.slide.metadata.size));
        let region_mask = region.as_ref().map(|region| region.rasterize_touched(tissue.grid));
        let builder = CandidateBuilder::new(context, detector);
        let reader = context.slide.create_reader(builder.grid);
        let planner: Box<dyn Planner> = match detector.card().halo {
            Some(halo) => Box::new(WindowPlanner::new(builder, halo, tissue, region_mask.as_ref())),
            None => Box::new(TilePlanner::new(builder, tissue, region_mask.as_ref())),
        };
        Self {
            blocks: planner.plan_blocks(),
            region: region.map(|region| region.index()),
            context,
            planner,
            reader,
            detector,
            analyzers,
            tissue,
        }
    }

    pub fn tile_count(&self) -> usize {
        self.blocks.iter().map(|block| block.tile_count).sum()
    }

    /// Announces that `blocks` are about to run, in this order.
    pub fn plan_reads(&self, blocks: &[&Block]) {
        let list_areas = |block: &&Block| self.planner.plan_reads(&self.planner.split_block(block));
        self.reader.plan_reads(blocks.iter().flat_map(list_areas));
    }

    pub fn run_block(&self, block: &Block) -> Result<BlockResult, AnalysisError> {
        let start_time = Instant::now();
        let pieces = self.planner.split_block(block);
        let (canvas, damage) = self.read_pixels(&pieces)?;
        let read_time = start_time.elapsed();
        let (candidates, network_time) = self.planner.detect(&pieces, &canvas)?;
        let exclusive_area = self.to_slide(block.exclusive_area).inflate(-1.0, -1.0);
        let Survivors { accepted, pending } = self.suppress(&candidates, |cell| {
            !exclusive_area.contains_box(&self.planner.get_reach(cell))
        });
        let mut result = BlockResult {
            id: block.id,
            accepted: candidates.select(&accepted),
            pending: candidates.select(&pending),
            quality: BlockQuality { damage, ..BlockQuality::default() },
            read_time,
            network_time,
            network_pixel_count: pieces.iter().map(|piece| piece.input.area() as u64).sum(),
        };
        let original = self.read_original_pixels(&pieces, &canvas)?;
        let pixels = BlockPixels {
            original: original
                .as_ref()
                .map_or((&canvas, self.reader.grid), |(canvas, grid)| (canvas, *grid)),
            canvas: &canvas,
            grid: self.reader.grid,
            mpp: self.detector.card().mpp,
            pieces,
        };
        self.analyzers.iter().for_each(|analyzer| analyzer.analyze(&pixels, &mut result));
        Ok(result)
    }

    /// Resolves the pending candidates, a row of blocks at a time, and passes the accepted cells
    /// to `store` in groups that are no wider than a block.
    pub fn merge_boundaries<E>(
        &self,
        take_pending: impl Fn(&Block) -> Result<CellTable, E>,
        mut store: impl FnMut(CellTable) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut candidates = CellTable::default();
        let mut rows = self.blocks.chunk_by(|a, b| a.extent.min.y == b.extent.min.y).peekable();
        while let Some(row) = rows.next() {
            for block in row {
                candidates.append(take_pending(block)?);
            }
            let next_row_top =
                rows.peek().map_or(f64::INFINITY, |next| self.to_slide(next[0].extent).min.y - 1.0);
            let Survivors { mut accepted, pending } = self
                .suppress(&candidates, |cell| self.planner.get_reach(cell).max.y > next_row_top);
            let block_width = f64::from(row[0].extent.width()) * self.reader.grid.step.x;
            let get_column =
                |index: &usize| (candidates.cells[*index].centre().x / block_width) as u32;
            accepted.sort_by_key(get_column);
            for group in accepted.chunk_by(|a, b| get_column(a) == get_column(b)) {
                store(candidates.select(group))?;
            }
            candidates = candidates.select(&pending);
        }
        Ok(())
    }

    fn read_pixels(
        &self,
        pieces: &[BlockPiece],
    ) -> Result<(Canvas<GridPx>, Damage), AnalysisError> {
        let mut canvas =
            self.reader.create_canvas(get_bounding_box(pieces.iter().map(|piece| piece.input)));
        let mut damage = Damage::default();
        for area in self.planner.plan_reads(pieces) {
            damage.extend(self.reader.read_into(area, &mut canvas)?);
            (self.context.send_heartbeat)();
        }
        Ok((canvas, damage))
    }

    /// The slide's own pixels under `canvas`, if the detector's are interpolated from them. Their
    /// tiles are still cached, and their damage has been reported.
    fn read_original_pixels(
        &self,
        pieces: &[BlockPiece],
        canvas: &Canvas<GridPx>,
    ) -> Result<Option<(Canvas<GridPx>, Grid)>, AnalysisError> {
        if self.analyzers.is_empty() || self.reader.grid.step.x >= 1.0 {
            return Ok(None);
        }
        let grid = Grid::with_max_side(self.context.slide.metadata.size, u32::MAX);
        let to_original = |area| grid.get_covering_pixels(self.to_slide(area)).unwrap_or_default();
        let reader = self.context.slide.create_reader(grid);
        let mut original = reader.create_canvas(to_original(canvas.area));
        for area in self.planner.plan_reads(pieces) {
            reader.read_into(to_original(area), &mut original)?;
        }
        Ok(Some((original, grid)))
    }

    /// An accepted cell counts only if its centre is on tissue and in the region.
    fn suppress(
        &self,
        candidates: &CellTable,
        is_on_boundary: impl Fn(&Cell) -> bool,
    ) -> Survivors {
        let mut survivors = suppress_duplicates(
            &candidates.cells,
            self.detector.card().output.nms_iou,
            is_on_boundary,
        );
        survivors.accepted.retain(|&index| {
            let centre = candidates.cells[index].centre();
            self.tissue.contains(centre)
                && self.region.as_ref().is_none_or(|region| region.contains(centre))
        });
        survivors
    }

    fn to_slide(&self, area: GridBox) -> SlideBox {
        self.reader.grid.to_slide(area.to_f64())
    }
}

fn get_bounding_box(boxes: impl Iterator<Item = GridBox>) -> GridBox {
    boxes.reduce(|union, next| union.union(&next)).unwrap_or_default()
}
