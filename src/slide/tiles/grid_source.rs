//! A pyramid of tile grids as a `Source`.
//!
//! JPEG and JPEG 2000 tiles can be decoded at 1/2, 1/4 and 1/8 of their size, so each stored
//! level also provides those three.

use std::{io, path::Path, sync::Arc};

use euclid::{Size2D, Vector2D, size2};
use image::{Rgb, RgbImage};

use super::{
    CandidateLevel, TileFile, TileGrid, has_latency, pyramid::build_pyramid, remove_black_fill,
};
use crate::{
    geometry::{LevelBox, LevelPx, split_into_blocks},
    slide::{
        SlideError,
        codecs::Codec,
        damage::{DamagedTile, TileError},
        source::{Canvas, Level, Source},
        tile_cache,
    },
};

/// A longer run of absent tiles is taken for an area that was not scanned.
const MAX_HOLE_TILES: i32 = 4;
/// A pixel whose darkest channel is under this is not glass.
const MAX_TISSUE_VALUE: u8 = 200;

pub(in crate::slide) struct GridSource {
    files: Vec<TileFile>,
    cache_id: u64,
    grids: Vec<TileGrid>,
    levels: Vec<Level>,
    /// For each level, the index of its grid and the reduction at which that is decoded.
    decodings: Vec<(usize, u32)>,
    black_replacement: Option<Rgb<u8>>,
}

impl GridSource {
    pub fn new(
        path: &Path,
        files: Vec<TileFile>,
        mut base: TileGrid,
        candidates: Vec<CandidateLevel>,
    ) -> Result<Self, SlideError> {
        let base_size = base.size.to_f64();
        let pyramid = base.calibrate(&files).and_then(|()| build_pyramid(&files, base, candidates));
        let pyramid = pyramid.map_err(|error| error.into_slide_error(path))?;
        let (mut levels, mut decodings) = (Vec::new(), Vec::new());
        for reduction in [1, 2, 4, 8] {
            for (index, (grid, step)) in pyramid.iter().enumerate() {
                if !grid.supports_reduction(reduction) {
                    continue;
                }
                // A level with less padding than the base is extended with background.
                let min_size =
                    size2(base_size.width / step.x, base_size.height / step.y) - Size2D::splat(1.0);
                // Rounded down, because a last, partial pixel would be mixed with the tile's padding.
                let size = grid.size.max(min_size.max(Size2D::zero()).to_u32()) / reduction;
                // A pixel of a reduced JPEG 2000 tile is centred on the first that it replaces.
                let corner = match grid.format.codec {
                    Codec::Jpeg2000 => Vector2D::splat(0.5 - 0.5 / f64::from(reduction)),
                    _ => Vector2D::zero(),
                };
                levels.push(Level { size, step: *step * f64::from(reduction), corner });
                decodings.push((index, reduction));
            }
        }
        let grids = pyramid.into_iter().map(|(grid, _)| grid).collect();
        Ok(Self {
            files,
            cache_id: tile_cache::create_id(),
            grids,
            levels,
            decodings,
            black_replacement: None,
        })
    }

    fn get_tile(&self, level: usize, index: usize) -> Result<Arc<RgbImage>, TileError> {
        let (grid_index, reduction) = self.decodings[level];
        let grid = &self.grids[grid_index];
        let byte_count = (grid.tile_size / reduction).to_u64().area() * 3;
        tile_cache::get_or_decode((self.cache_id, level, index), byte_count, || {
            let mut tile = grid.decode_tile(&self.files, index, reduction)?;
            if let Some(background) = self.black_replacement {
                remove_black_fill(&mut tile, background);
            }
            Ok(tile)
        })
    }

    /// Whether an absent tile of the base lies inside tissue, where no scanner would skip it.
    fn is_hole(&self, level: usize, column: i32, row: i32) -> io::Result<bool> {
        let grid = &self.grids[0];
        for (x, y) in [(1, 0), (0, 1)] {
            let find_neighbour = |sign: i32| {
                (1..=MAX_HOLE_TILES).find_map(|distance| {
                    let index =
                        grid.find_tile(column + x * sign * distance, row + y * sign * distance)?;
                    grid.is_stored(index).then_some((index, distance, sign))
                })
            };
            let (Some(before), Some(after)) = (find_neighbour(-1), find_neighbour(1)) else {
                continue;
            };
            let mut tissue_edge_count = 0;
            for (index, _, sign) in [before, after] {
                match self.get_tile(level, index) {
                    Ok(tile) => {
                        tissue_edge_count += i32::from(has_tissue_at_edge(&tile, x == 1, sign < 0))
                    }
                    Err(error) => drop(error.into_decoder_message()?),
                }
            }
            let run_length = before.1 + after.1 - 1;
            if run_length <= MAX_HOLE_TILES && tissue_edge_count >= run_length.min(2) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn has_tissue_at_edge(tile: &RgbImage, is_vertical: bool, is_last: bool) -> bool {
    let (length, depth) =
        if is_vertical { (tile.height(), tile.width()) } else { tile.dimensions() };
    let edge = if is_last { depth - 1 } else { 0 };
    let pixels = (0..length)
        .map(|index| if is_vertical { tile[(edge, index)] } else { tile[(index, edge)] });
    let tissue = pixels.filter(|pixel| pixel.0.iter().any(|value| *value < MAX_TISSUE_VALUE));
    tissue.count() as u32 * 4 > length
}

impl Source for GridSource {
    fn levels(&self) -> &[Level] {
        &self.levels
    }

    fn read_into(
        &self,
        level: usize,
        canvas: &mut Canvas<LevelPx>,
    ) -> io::Result<Vec<DamagedTile>> {
        let (grid_index, reduction) = self.decodings[level];
        let grid = &self.grids[grid_index];
        let tile_size = (grid.tile_size / reduction).to_i32();
        let mut damaged_tiles = Vec::new();
        for bounds in split_into_blocks(canvas.area, tile_size) {
            let (column, row) = (bounds.min.x / tile_size.width, bounds.min.y / tile_size.height);
            let Some(index) = grid.find_tile(column, row) else { continue };
            if grid.is_stored(index) {
                match self.get_tile(level, index) {
                    Ok(tile) => canvas.paste(&tile, bounds.min),
                    Err(error) => damaged_tiles.push(DamagedTile::new(bounds, error)?),
                }
                continue;
            }
            // Scanners store nothing where they did not scan, but some also omit tiles from
            // their coarser levels. Those must be read from the base.
            let step = self.levels[level].step;
            let is_lost = match grid_index {
                0 => self.is_hole(level, column, row)?,
                _ => self.grids[0]
                    .has_tiles_in(bounds.to_f64().scale(step.x, step.y).round_in().to_i32()),
            };
            if is_lost {
                damaged_tiles
                    .push(DamagedTile { bounds, decoder_message: "the tile is empty".to_owned() });
            }
        }
        Ok(damaged_tiles)
    }

    fn has_latency(&self) -> bool {
        has_latency(&self.files)
    }

    fn prefetch(&self, level: usize, areas: &[LevelBox]) -> u64 {
        let (grid_index, reduction) = self.decodings[level];
        let grid = &self.grids[grid_index];
        let size = (grid.tile_size / reduction).to_i32();
        let tiles = areas.iter().flat_map(|area| split_into_blocks(*area, size));
        let indices = tiles
            .filter_map(|tile| grid.find_tile(tile.min.x / size.width, tile.min.y / size.height));
        grid.prefetch(&self.files, indices)
    }

    fn find_detailed_areas(&self, count: usize) -> Option<Vec<LevelBox>> {
        let base = &self.grids[0];
        let is_tiled = base.tile_size.width < base.size.width;
        is_tiled.then(|| {
            base.select_probes(count).into_iter().map(|index| base.get_tile_bounds(index)).collect()
        })
    }

    fn replace_black_fill(&mut self, background: Rgb<u8>) {
        (self.black_replacement, self.cache_id) = (Some(background), tile_cache::create_id());
    }
}
