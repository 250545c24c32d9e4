//! Tiles at arbitrary positions, which may overlap, as a `Source`.

use std::{io, path::Path};

use euclid::{Vector2D, size2};
use rstar::{
    AABB, RTree,
    primitives::{GeomWithData, Rectangle},
};

use super::{Extent, TileFile, has_latency, prefetch_extents, select_probes};
use crate::{
    geometry::{LevelBox, LevelPx, SlideSize},
    slide::{
        SlideError, WHITE,
        codecs::{Samples, TileFormat, TileShape},
        damage::{DamagedTile, TileError, retry_io_errors},
        source::{Canvas, Level, Source},
        tile_cache,
    },
};

const PROBE_COUNT: usize = 6;

pub(in crate::slide) struct MosaicTile {
    /// The size of one of its pixels, in pixels of the base.
    pub step: u32,
    /// In its own pixels.
    pub bounds: LevelBox,
    pub extent: Extent,
    pub format: TileFormat,
}

type TileIndex = RTree<GeomWithData<Rectangle<[f64; 2]>, usize>>;

pub(in crate::slide) struct MosaicSource {
    files: Vec<TileFile>,
    cache_id: u64,
    /// A later tile is drawn over an earlier one.
    tiles: Vec<MosaicTile>,
    levels: Vec<Level>,
    indices: Vec<TileIndex>,
}

impl MosaicSource {
    /// At least one of `tiles` has a `step` of 1.
    pub fn new(
        path: &Path,
        files: Vec<TileFile>,
        size: SlideSize,
        tiles: Vec<MosaicTile>,
    ) -> Result<Self, SlideError> {
        let mut steps: Vec<_> = tiles.iter().map(|tile| tile.step).collect();
        steps.sort_unstable();
        steps.dedup();
        let create_level = |step: &u32| Level {
            size: size2(size.width.div_ceil(*step), size.height.div_ceil(*step)),
            step: Vector2D::splat(f64::from(*step)),
            corner: Vector2D::zero(),
        };
        let create_index = |step: &u32| {
            let members = tiles.iter().enumerate().filter(|(_, tile)| tile.step == *step);
            let entries = members.map(|(index, tile)| {
                GeomWithData::new(Rectangle::from_aabb(to_envelope(tile.bounds)), index)
            });
            RTree::bulk_load(entries.collect())
        };
        let (levels, indices) =
            (steps.iter().map(create_level).collect(), steps.iter().map(create_index).collect());
        let mut source = Self { files, cache_id: tile_cache::create_id(), tiles, levels, indices };
        source.calibrate().map_err(|error| error.into_slide_error(path))?;
        Ok(source)
    }

    fn select_probes(&self, count: usize) -> Vec<usize> {
        select_probes(
            self.tiles.iter().map(|tile| if tile.step == 1 { tile.extent.length } else { 0 }),
            count,
        )
    }

    fn calibrate(&mut self) -> Result<(), TileError> {
        let indices = self.select_probes(PROBE_COUNT);
        let Some(mut calibrated) = indices.first().map(|&index| self.tiles[index].format.clone())
        else {
            return Ok(());
        };
        calibrated.calibrate(|format| {
            prefetch_extents(&self.files, indices.iter().map(|&index| self.tiles[index].extent));
            let probe = |&index: &usize| {
                let tile = &self.tiles[index];
                let format = TileFormat { codec: tile.format.codec.clone(), ..format.clone() };
                retry_io_errors(|| self.decode_samples(tile, &format))
            };
            indices
                .iter()
                .map(probe)
                .filter(|probe| !matches!(probe, Err(TileError::Decode(_))))
                .collect()
        })?;
        for MosaicTile { format, .. } in &mut self.tiles {
            format.color_model = calibrated.color_model.clone();
            format.significant_bits = calibrated.significant_bits;
        }
        Ok(())
    }

    fn decode_samples(&self, tile: &MosaicTile, format: &TileFormat) -> Result<Samples, TileError> {
        let shape = TileShape::new(tile.bounds.size().to_u32());
        let samples =
            tile.extent.read(&self.files, &shape).and_then(|bytes| format.decode(bytes, &shape, 1));
        samples.map_err(|error| TileError::classify(&*error))
    }

    fn draw_tiles(
        &self,
        level: usize,
        canvas: &mut Canvas<LevelPx>,
    ) -> io::Result<Vec<DamagedTile>> {
        let mut indices: Vec<_> = self.find_tiles(level, canvas.area).collect();
        indices.sort_unstable();
        let mut damaged_tiles = Vec::new();
        for index in indices {
            let tile = &self.tiles[index];
            let decode = || {
                let samples = self.decode_samples(tile, &tile.format)?;
                tile.format.convert_to_rgb(samples).map_err(|error| TileError::classify(&*error))
            };
            let byte_count = tile.bounds.size().to_u64().area() * 3;
            match tile_cache::get_or_decode((self.cache_id, level, index), byte_count, decode) {
                Ok(pixels) => canvas.paste(&pixels, tile.bounds.min),
                Err(error) => damaged_tiles.push(DamagedTile::new(tile.bounds, error)?),
            }
        }
        Ok(damaged_tiles)
    }

    fn find_tiles(&self, level: usize, area: LevelBox) -> impl Iterator<Item = usize> {
        let candidates = self.indices[level].locate_in_envelope_intersecting(to_envelope(area));
        candidates
            .map(|entry| entry.data)
            .filter(move |&index| self.tiles[index].bounds.intersects(&area))
    }
}

fn to_envelope(area: LevelBox) -> AABB<[f64; 2]> {
    AABB::from_corners(area.min.to_f64().to_array(), area.max.to_f64().to_array())
}

impl Source for MosaicSource {
    fn levels(&self) -> &[Level] {
        &self.levels
    }

    fn read_into(
        &self,
        level: usize,
        canvas: &mut Canvas<LevelPx>,
    ) -> io::Result<Vec<DamagedTile>> {
        if level == 0 {
            return self.draw_tiles(0, canvas);
        }
        // A coarse tile has arbitrary fill where nothing was scanned, so only the areas of base
        // tiles are copied from it. Where it is absent, a finer level is read.
        let mut coarse = Canvas { area: canvas.area, pixels: canvas.pixels.clone() };
        let (mut damaged_tiles, step) =
            (self.draw_tiles(level, &mut coarse)?, self.levels[level].step.x);
        for index in self.find_tiles(0, (canvas.area.to_f64() * step).to_i32()) {
            let bounds = (self.tiles[index].bounds.to_f64() / step).round().to_i32();
            let Some(visible) = bounds.intersection(&canvas.area) else { continue };
            let centre = LevelBox::new(bounds.center(), bounds.center()).inflate(1, 1);
            if self.find_tiles(level, centre).next().is_none() {
                damaged_tiles
                    .push(DamagedTile { bounds, decoder_message: "the tile is absent".to_owned() });
            }
            let mut crop = Canvas::filled(visible, WHITE);
            crop.paste(&coarse.pixels, coarse.area.min);
            canvas.paste(&crop.pixels, visible.min);
        }
        Ok(damaged_tiles)
    }

    fn has_latency(&self) -> bool {
        has_latency(&self.files)
    }

    fn prefetch(&self, level: usize, areas: &[LevelBox]) -> u64 {
        let indices = areas.iter().flat_map(|area| self.find_tiles(level, *area));
        prefetch_extents(&self.files, indices.map(|index| self.tiles[index].extent))
    }

    fn find_detailed_areas(&self, count: usize) -> Option<Vec<LevelBox>> {
        let areas: Vec<_> =
            self.select_probes(count).into_iter().map(|index| self.tiles[index].bounds).collect();
        (areas.len() >= count / 2).then_some(areas)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slide::codecs::{Codec, ColorModel, Compression, Layout};

    #[test]
    fn coarse_level_shows_only_scanned_areas_and_reports_its_gaps() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), [50; 64]).unwrap();
        let codec = Codec::Lossless(Compression::None, Layout { bits: 8, ..Layout::default() });
        let format = TileFormat {
            codec,
            color_model: ColorModel::Rgb,
            channel_count: 1,
            significant_bits: None,
        };
        let tiles = [(1, 0), (1, 24), (2, 0)].map(|(step, x)| MosaicTile {
            step,
            bounds: LevelBox::from_origin_and_size((x, 0).into(), size2(8, 8)),
            extent: Extent { file_index: 0, offset: 0, length: 64 },
            format: format.clone(),
        });
        let files = vec![TileFile::open(file.path(), Ok).unwrap()];
        let source = MosaicSource::new(file.path(), files, size2(32, 8), tiles.into()).unwrap();

        let mut canvas = Canvas::filled(LevelBox::from_size(size2(16, 4)), WHITE);
        let damaged_tiles = source.read_into(1, &mut canvas).unwrap();
        assert_eq!([3, 4].map(|x| canvas.pixels[(x, 0)][0]), [50, 255]);
        assert_eq!(Vec::from_iter(damaged_tiles.iter().map(|tile| tile.bounds.min.x)), [12]);
    }
}
