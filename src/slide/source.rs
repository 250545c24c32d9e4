//! The interface that each file format implements.

use std::io;

use euclid::{Point2D, Size2D, Vector2D, vec2};
use image::{Rgb, RgbImage};

use super::damage::DamagedTile;
use crate::geometry::{LevelBox, LevelPx, SlidePx, SlideSize};

#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub size: Size2D<u32, LevelPx>,
    /// The size of one of its pixels.
    pub step: Vector2D<f64, SlidePx>,
    /// The position of the image's corner, in its pixels.
    pub corner: Vector2D<f64, LevelPx>,
}

impl Level {
    pub fn new(size: Size2D<u32, LevelPx>, base_size: SlideSize) -> Self {
        let (level, base) = (size.to_f64(), base_size.to_f64());
        let ratio = vec2(base.width / level.width, base.height / level.height);
        // Writers round a level's size, so 4.0002 means 4.
        let factor = ((ratio.x + ratio.y) / 2.0).round();
        let is_rounded = (base.width / factor - level.width).abs() <= 1.0
            && (base.height / factor - level.height).abs() <= 1.0;
        let step = if is_rounded { Vector2D::splat(factor) } else { ratio };
        Self { size, step, corner: Vector2D::zero() }
    }
}

pub trait Source: Send + Sync {
    /// The first is the full resolution. Of two at one scale, the cheaper comes first.
    fn levels(&self) -> &[Level];

    /// Draws the scanned pixels of `canvas.area`, which lies within the level, and returns the
    /// tiles that could not be decoded.
    fn read_into(&self, level: usize, canvas: &mut Canvas<LevelPx>)
    -> io::Result<Vec<DamagedTile>>;

    /// Whether a read waits for the network, unless its area has been prefetched.
    fn has_latency(&self) -> bool {
        false
    }

    /// Starts to fetch the tiles of `areas`, without waiting. Returns their size in bytes.
    fn prefetch(&self, _level: usize, _areas: &[LevelBox]) -> u64 {
        0
    }

    /// Up to `count` areas of the base level that probably hold tissue, if that is known without decoding.
    fn find_detailed_areas(&self, _count: usize) -> Option<Vec<LevelBox>> {
        None
    }

    /// From now on, draws `background` where the file has black fill.
    fn replace_black_fill(&mut self, _background: Rgb<u8>) {}
}

/// An image with its position.
pub struct Canvas<Unit> {
    pub area: euclid::Box2D<i32, Unit>,
    pub pixels: RgbImage,
}

impl<Unit> Canvas<Unit> {
    pub fn filled(area: euclid::Box2D<i32, Unit>, color: Rgb<u8>) -> Self {
        let size = area.size().to_u32();
        let bytes = color.0.repeat(size.width as usize * size.height as usize);
        let pixels = RgbImage::from_raw(size.width, size.height, bytes).unwrap_or_default();
        Self { area, pixels }
    }

    /// Copies the part of `image`, positioned at `corner`, that intersects this canvas.
    pub fn paste(&mut self, image: &RgbImage, corner: Point2D<i32, Unit>) {
        let size = Size2D::new(image.width() as i32, image.height() as i32);
        let image_bounds = euclid::Box2D::from_origin_and_size(corner, size);
        let Some(overlap) = image_bounds.intersection(&self.area) else { return };
        let row_bytes = overlap.width() as usize * 3;
        let get_offset = |area: &euclid::Box2D<i32, Unit>, y: i32| {
            let row = (y - area.min.y) as usize * area.width() as usize;
            (row + (overlap.min.x - area.min.x) as usize) * 3
        };
        let (source, target): (&[u8], &mut [u8]) = (image, &mut self.pixels);
        for y in overlap.y_range() {
            target[get_offset(&self.area, y)..][..row_bytes]
                .copy_from_slice(&source[get_offset(&image_bounds, y)..][..row_bytes]);
        }
    }
}
