//! Scanner formats, through OpenSlide.

use std::{io, ops::RangeInclusive, path::Path};

use euclid::{Box2D, Size2D, point2, size2};
use image::{Rgb, RgbImage};
use openslide_rs::{Address, OpenSlide, Region, Size};

use crate::{
    geometry::{LevelBox, LevelPx, Mpp, PixelSize, SlideSize, split_into_blocks},
    slide::{
        Metadata, Slide, SlideError, WHITE,
        damage::{DamagedTile, TileError},
        remote::LocalSlide,
        source::{Canvas, Level, Source},
        tile_cache,
    },
    util::Pool,
};

/// Each handle has a cache of its own, so threads share decoded blocks instead. A block is a
/// stored tile if its sides are in this range.
const TILE_SIDES: RangeInclusive<i32> = 128..=1024;
const DEFAULT_BLOCK_SIDE: i32 = 256;
/// In OpenSlide's messages about a valid file that it cannot read.
const UNSUPPORTED_PHRASES: [&str; 4] = ["Unsupported", "not supported", "Unrecognized", "Unknown"];

pub fn version() -> String {
    OpenSlide::version().unwrap_or_default()
}

pub fn detect_vendor(path: &Path) -> Option<String> {
    OpenSlide::detect_vendor(path).ok()
}

pub fn open(path: &Path) -> Result<Slide, SlideError> {
    let (source, metadata) = OpenSlideSource::open(path)?;
    Slide::new(source, metadata)
}

/// `None` unless OpenSlide opens `path` with a base level of `base_size`.
pub fn read_metadata(path: &Path, base_size: SlideSize) -> Result<Option<Metadata>, SlideError> {
    match OpenSlideSource::open(path) {
        Ok((source, metadata)) => {
            Ok((source.levels[0].size == base_size.cast_unit()).then_some(metadata))
        }
        Err(SlideError::Open(error)) if error.is_retryable() => Err(SlideError::Open(error)),
        Err(_) => Ok(None),
    }
}

/// OpenSlide reports every error as text, so only `errno` tells that the storage failed.
fn classify_error<T>(call: impl FnOnce() -> openslide_rs::Result<T>) -> Result<T, TileError> {
    errno::set_errno(errno::Errno(0));
    call().map_err(|error| {
        // A library may probe for optional files, or retry a lock, on the way to a decode error.
        let errno =
            Some(errno::errno().0).filter(|errno| ![libc::ENOENT, libc::EAGAIN].contains(errno));
        errno
            .and_then(TileError::from_errno)
            .unwrap_or_else(|| TileError::Decode(error.to_string()))
    })
}

struct OpenSlideSource {
    file: LocalSlide,
    cache_id: u64,
    levels: Vec<Level>,
    block_size: Size2D<i32, LevelPx>,
    background: Rgb<u8>,
    /// One for each concurrent read, because after an error every call on that handle fails.
    handles: Pool<OpenSlide>,
}

impl OpenSlideSource {
    fn open(path: &Path) -> Result<(Self, Metadata), SlideError> {
        let (file, _guard) = LocalSlide::open(path)?;
        let handle =
            classify_error(|| OpenSlide::new(&file.path)).map_err(|error| match error {
                TileError::Decode(reason)
                    if UNSUPPORTED_PHRASES.iter().any(|phrase| reason.contains(phrase)) =>
                {
                    SlideError::unsupported_vendor_format(path, reason)
                }
                other => other.into_slide_error(path),
            })?;
        let sizes = handle.all_level_dimensions();
        let base_size =
            sizes.first().ok_or_else(|| SlideError::damaged(path, "it has no image"))?;
        let base_size = size2(base_size.w, base_size.h);
        let levels =
            sizes.iter().map(|size| Level::new(size2(size.w, size.h), base_size)).collect();

        let get_text = |name: &str| handle.property_value(&format!("openslide.{name}")).ok();
        let get_number = |name: &str| get_text(name)?.parse::<f64>().ok();
        let get_pixels =
            |name: &str, default: u32| get_number(name).map_or(default, |value| value as u32);
        let background = get_text("background-color")
            .and_then(|color| hex::FromHex::from_hex(color).ok())
            .map_or(WHITE, Rgb);
        let origin = point2(
            get_pixels("bounds-x", 0).min(base_size.width),
            get_pixels("bounds-y", 0).min(base_size.height),
        );
        let metadata = Metadata {
            origin,
            size: size2(
                get_pixels("bounds-width", base_size.width).min(base_size.width - origin.x),
                get_pixels("bounds-height", base_size.height).min(base_size.height - origin.y),
            ),
            pixel_size: get_number("mpp-x")
                .zip(get_number("mpp-y"))
                .map(|(x, y)| PixelSize { x: Mpp(x), y: Mpp(y) }),
            background,
            ..Metadata::new(&get_text("vendor").unwrap_or_default(), base_size)
        };
        let tile =
            ["width", "height"].map(|side| get_pixels(&format!("level[0].tile-{side}"), 0) as i32);
        let is_in_range = tile.iter().all(|side| TILE_SIDES.contains(side));
        let block_size = if is_in_range { tile.into() } else { Size2D::splat(DEFAULT_BLOCK_SIDE) };
        let (cache_id, handles) = (tile_cache::create_id(), Pool::new(vec![handle]));
        Ok((Self { file, cache_id, levels, block_size, background, handles }, metadata))
    }

    fn read_block(&self, level: usize, area: LevelBox) -> openslide_rs::Result<RgbImage> {
        let handle = self.handles.acquire_or_create(|| OpenSlide::new(&self.file.path))?;
        // OpenSlide takes the corner in full-resolution pixels and divides by its own downsample.
        let corner = (area.min.to_f64() * handle.level_downsample(level as u32)?).round().to_u32();
        let size = area.size().to_u32();
        let argb = handle.read_region(&Region {
            address: Address { x: corner.x, y: corner.y },
            level: level as u32,
            size: Size { w: size.width, h: size.height },
        })?;
        self.handles.release(handle);

        let mut canvas = Canvas::filled(area, self.background);
        for (rgb, pixel) in canvas.pixels.pixels_mut().zip(argb.as_chunks::<4>().0) {
            let [alpha, color @ ..] = u32::from_ne_bytes(*pixel).to_be_bytes();
            let transparency = u16::from(255 - alpha);
            for (value, premultiplied) in rgb.0.iter_mut().zip(color) {
                *value =
                    premultiplied.saturating_add((u16::from(*value) * transparency / 255) as u8);
            }
        }
        Ok(canvas.pixels)
    }
}

impl Source for OpenSlideSource {
    fn levels(&self) -> &[Level] {
        &self.levels
    }

    fn read_into(
        &self,
        level: usize,
        canvas: &mut Canvas<LevelPx>,
    ) -> io::Result<Vec<DamagedTile>> {
        let stored = Box2D::from_size(self.levels[level].size.to_i32());
        let mut damaged_tiles = Vec::new();
        for block in split_into_blocks(canvas.area, self.block_size) {
            let read = || {
                let _guard = self.file.acquire().map_err(TileError::Remote)?;
                classify_error(|| self.read_block(level, block.intersection_unchecked(&stored)))
            };
            let index = block.min.y as usize * stored.width() as usize + block.min.x as usize;
            match tile_cache::get_or_decode(
                (self.cache_id, level, index),
                block.area() as u64 * 3,
                read,
            ) {
                Ok(pixels) => canvas.paste(&pixels, block.min),
                Err(error) => damaged_tiles.push(DamagedTile::new(block, error)?),
            }
        }
        Ok(damaged_tiles)
    }
}
