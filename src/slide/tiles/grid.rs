//! One stored pyramid level: a regular grid of tiles or strips.

use euclid::{Size2D, point2};
use image::RgbImage;

use super::{Extent, TileFile, prefetch_extents, select_probes};
use crate::{
    geometry::{LevelBox, LevelPx, split_into_blocks},
    slide::{
        codecs::{DecodeError, Samples, TileFormat, TileShape},
        damage::{TileError, retry_io_errors},
    },
};

/// For the colour model. Scalable codecs decode them at a reduced size.
const COLOR_PROBE_COUNT: usize = 4;
/// For the bit depth, which needs a bright pixel.
const DEPTH_PROBE_COUNT: usize = 12;

#[derive(Clone)]
pub(in crate::slide) struct TileGrid {
    pub size: Size2D<u32, LevelPx>,
    pub tile_size: Size2D<u32, LevelPx>,
    pub format: TileFormat,
    /// For each separately stored channel, or for all channels, the tiles in row-major order.
    pub planes: Vec<Vec<Extent>>,
}

impl TileGrid {
    /// The number of columns and rows.
    pub fn count_tiles(
        size: Size2D<u32, LevelPx>,
        tile_size: Size2D<u32, LevelPx>,
    ) -> (usize, usize) {
        (
            size.width.div_ceil(tile_size.width) as usize,
            size.height.div_ceil(tile_size.height) as usize,
        )
    }

    pub(super) fn find_tile(&self, column: i32, row: i32) -> Option<usize> {
        let (column_count, row_count) = Self::count_tiles(self.size, self.tile_size);
        let (column, row) = (usize::try_from(column).ok()?, usize::try_from(row).ok()?);
        (column < column_count && row < row_count).then(|| row * column_count + column)
    }

    pub(super) fn is_stored(&self, index: usize) -> bool {
        self.planes.iter().any(|plane| plane[index].length > 0)
    }

    /// Without the padding beyond the image.
    pub(super) fn get_tile_bounds(&self, index: usize) -> LevelBox {
        let (column_count, size) =
            (Self::count_tiles(self.size, self.tile_size).0, self.tile_size.to_i32());
        let (column, row) = ((index % column_count) as i32, (index / column_count) as i32);
        LevelBox::from_origin_and_size(point2(column * size.width, row * size.height), size)
            .intersection_unchecked(&LevelBox::from_size(self.size.to_i32()))
    }

    pub(super) fn has_tiles_in(&self, area: LevelBox) -> bool {
        let size = self.tile_size.to_i32();
        let area = area.intersection_unchecked(&LevelBox::from_size(self.size.to_i32()));
        split_into_blocks(area, size)
            .filter_map(|tile| self.find_tile(tile.min.x / size.width, tile.min.y / size.height))
            .any(|index| self.is_stored(index))
    }

    pub(super) fn supports_reduction(&self, factor: u32) -> bool {
        let is_divisible = self.tile_size.to_array().iter().all(|side| side.is_multiple_of(factor));
        factor == 1
            || (self.format.is_scalable() && is_divisible && !(self.size / factor).is_empty())
    }

    pub(super) fn select_probes(&self, count: usize) -> Vec<usize> {
        select_probes(self.planes[0].iter().map(|extent| extent.length), count)
    }

    /// Returns the size of the tiles in bytes if they are remote.
    pub(super) fn prefetch(&self, files: &[TileFile], indices: impl Iterator<Item = usize>) -> u64 {
        prefetch_extents(
            files,
            indices.flat_map(|index| self.planes.iter().map(move |plane| plane[index])),
        )
    }

    pub(super) fn decode_tile(
        &self,
        files: &[TileFile],
        index: usize,
        reduction: u32,
    ) -> Result<RgbImage, TileError> {
        let samples = self.decode_samples(&self.format, files, index, reduction)?;
        self.format.convert_to_rgb(samples).map_err(|error| TileError::classify(&*error))
    }

    fn decode_samples(
        &self,
        format: &TileFormat,
        files: &[TileFile],
        index: usize,
        reduction: u32,
    ) -> Result<Samples, TileError> {
        let min_height = self.get_tile_bounds(index).height() as u32;
        let shape =
            TileShape { width: self.tile_size.width, heights: min_height..=self.tile_size.height };
        let decode_plane = |plane: &Vec<Extent>| {
            format.decode(plane[index].read(files, &shape)?, &shape, reduction)
        };
        let planes: Result<Vec<_>, DecodeError> = self.planes.iter().map(decode_plane).collect();
        planes.and_then(Samples::interleave).map_err(|error| TileError::classify(&*error))
    }

    /// Calls `decode` with `reduction` if the tile supports it, and otherwise with 1.
    /// A damaged tile is `None`, and the only error is an I/O error.
    pub(super) fn probe<T>(
        &self,
        reduction: u32,
        decode: impl Fn(u32) -> Result<T, TileError>,
    ) -> Result<Option<(T, u32)>, TileError> {
        let reductions = (reduction > 1 && self.supports_reduction(reduction)).then_some(reduction);
        for reduction in reductions.into_iter().chain([1]) {
            match retry_io_errors(|| decode(reduction)) {
                Ok(value) => return Ok(Some((value, reduction))),
                Err(TileError::Decode(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub(super) fn calibrate(&mut self, files: &[TileFile]) -> Result<(), TileError> {
        // A reduced JPEG 2000 tile overshoots the range of its samples.
        let (count, reduction) = match self.format.significant_bits {
            Some(_) => (DEPTH_PROBE_COUNT, 1),
            None => (COLOR_PROBE_COUNT, 4),
        };
        let mut format = self.format.clone();
        format.calibrate(|format| {
            let probe = |index| {
                self.probe(reduction, |reduction| {
                    self.decode_samples(format, files, index, reduction)
                })
            };
            let indices = self.select_probes(count);
            self.prefetch(files, indices.iter().copied());
            let probes: Result<Vec<_>, _> = indices.into_iter().map(probe).collect();
            Ok(probes?.into_iter().flatten().map(|(samples, _)| samples).collect())
        })?;
        self.format = format;
        Ok(())
    }
}
