//! Coordinate spaces as types, so that mixing them does not compile.

use euclid::{Box2D, Point2D, Size2D, Vector2D, point2, size2, vec2};
use serde::{Deserialize, Serialize};

/// Full-resolution pixels from the corner of the scanned area.
pub enum SlidePx {}
/// Pixels of one stored pyramid level, from the corner of the file's image.
pub enum LevelPx {}
/// Pixels of a [`Grid`]: the input of a model, or a mask.
pub enum GridPx {}

pub type SlideSize = Size2D<u32, SlidePx>;
pub type SlidePoint = Point2D<f64, SlidePx>;
pub type SlideBox = Box2D<f64, SlidePx>;
pub type LevelBox = Box2D<i32, LevelPx>;
pub type GridPoint = Point2D<i32, GridPx>;
pub type GridBox = Box2D<i32, GridPx>;

/// Microns per pixel.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Mpp(pub f64);

impl Mpp {
    /// Finer is beyond a light microscope; coarser is a screen's or a printer's dpi tag.
    pub const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.05..=40.0;

    pub fn is_plausible(self) -> bool {
        Self::PLAUSIBLE.contains(&self.0)
    }
}

/// The size of one full-resolution pixel, which need not be square.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PixelSize {
    pub x: Mpp,
    pub y: Mpp,
}

impl PixelSize {
    pub fn square(mpp: Mpp) -> Self {
        Self { x: mpp, y: mpp }
    }

    pub fn is_plausible(self) -> bool {
        self.x.is_plausible() && self.y.is_plausible()
    }

    /// The side of a square pixel of the same area.
    pub fn mean(self) -> Mpp {
        if self.x == self.y { self.x } else { Mpp((self.x.0 * self.y.0).sqrt()) }
    }

    pub fn square_millimetres(self, slide_pixels: f64) -> f64 {
        slide_pixels * self.x.0 * self.y.0 / 1e6
    }
}

/// The scanned area at another scale. This is the only transform between the two spaces.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub size: Size2D<i32, GridPx>,
    /// The size of one grid pixel.
    pub step: Vector2D<f64, SlidePx>,
}

impl Grid {
    /// The grid nearest to `mpp` that spans the slide with whole pixels.
    pub fn with_mpp(slide: SlideSize, pixel: PixelSize, mpp: Mpp) -> Self {
        let scale_length =
            |pixels: u32, slide_mpp: Mpp| (f64::from(pixels) * slide_mpp.0 / mpp.0).round() as i32;
        Self::with_size(
            slide,
            scale_length(slide.width, pixel.x),
            scale_length(slide.height, pixel.y),
        )
    }

    pub fn with_size(slide: SlideSize, width: i32, height: i32) -> Self {
        let size = size2(width.max(1), height.max(1));
        let (slide, grid) = (slide.to_f64(), size.to_f64());
        Self { size, step: vec2(slide.width / grid.width, slide.height / grid.height) }
    }

    /// The slide, downsampled if a side exceeds `longest_side`.
    pub fn with_max_side(slide: SlideSize, longest_side: u32) -> Self {
        let scale = (f64::from(longest_side) / f64::from(slide.width.max(slide.height))).min(1.0);
        let size = (slide.to_f64() * scale).round().to_i32();
        Self::with_size(slide, size.width, size.height)
    }

    /// The grid in which each pixel of this one is `factor` by `factor` pixels.
    pub fn subdivide(&self, factor: i32) -> Self {
        Self { size: self.size * factor, step: self.step / f64::from(factor) }
    }

    pub fn bounds(&self) -> GridBox {
        GridBox::from_size(self.size)
    }

    pub fn point_to_slide(&self, point: Point2D<f64, GridPx>) -> SlidePoint {
        point2(point.x * self.step.x, point.y * self.step.y)
    }

    pub fn point_from_slide(&self, point: SlidePoint) -> Point2D<f64, GridPx> {
        point2(point.x / self.step.x, point.y / self.step.y)
    }

    pub fn to_slide(self, area: Box2D<f64, GridPx>) -> SlideBox {
        SlideBox::new(self.point_to_slide(area.min), self.point_to_slide(area.max))
    }

    #[expect(clippy::wrong_self_convention, reason = "the inverse of `to_slide`")]
    pub fn from_slide(&self, area: SlideBox) -> Box2D<f64, GridPx> {
        Box2D::new(self.point_from_slide(area.min), self.point_from_slide(area.max))
    }

    /// The grid's pixels that intersect `area`.
    pub fn get_covering_pixels(&self, area: SlideBox) -> Option<GridBox> {
        let covering = self.from_slide(area).round_out();
        Some(covering.intersection(&self.bounds().to_f64())?.to_i32())
    }
}
