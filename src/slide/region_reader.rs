//! Any region of a slide at any scale.

use std::sync::Mutex;

use euclid::{Box2D, point2};
use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};
use image::RgbImage;

use super::{
    Damage, Slide, SlideError,
    read_ahead::ReadAhead,
    source::{Canvas, Level},
};
use crate::{
    geometry::{Grid, GridBox, GridPx, LevelPx, SlideBox, SlidePoint},
    util::lock,
};

/// A level may be this much coarser than the grid, so 0.53 µm/px is read for 0.5 instead of four times the pixels.
const LEVEL_TOLERANCE: f64 = 1.1;
/// No single read holds more stored pixels than this.
const MAX_SOURCE_PIXELS: f64 = (8 << 20) as f64;
/// From this downsampling factor on, a box filter is as good as a cubic filter.
const MIN_BOX_FILTER_FACTOR: f64 = 3.0;

pub struct RegionReader<'a> {
    slide: &'a Slide,
    pub grid: Grid,
    /// The best level first; finer ones are fallbacks where it is damaged.
    levels: Vec<usize>,
    read_ahead: Mutex<ReadAhead>,
}

impl<'a> RegionReader<'a> {
    pub(super) fn new(slide: &'a Slide, grid: Grid) -> Self {
        let stored_levels = slide.source.levels();
        let limit = grid.step * LEVEL_TOLERANCE;
        let mut levels: Vec<usize> = (0..stored_levels.len())
            .filter(|&index| {
                index == 0
                    || (stored_levels[index].step.x <= limit.x
                        && stored_levels[index].step.y <= limit.y)
            })
            .collect();
        levels.sort_by(|&a, &b| stored_levels[b].step.x.total_cmp(&stored_levels[a].step.x));
        Self { slide, grid, levels, read_ahead: Mutex::default() }
    }

    /// Announces the next reads, roughly in order, so that a remote slide is fetched ahead of them.
    /// For a local slide, `areas` is not iterated.
    pub fn plan_reads(&self, areas: impl IntoIterator<Item = GridBox>) {
        if !self.slide.source.has_latency() {
            return;
        }
        let level = self.slide.source.levels()[self.levels[0]];
        let to_stored = |area: GridBox| {
            let requested = self.to_level(self.grid.to_slide(area.to_f64()), level);
            // A larger area is split, and each part is fetched as it is read.
            let is_planned = requested.area() <= MAX_SOURCE_PIXELS;
            let stored = self.get_stored_area(requested, area, level).filter(|_| is_planned);
            stored.unwrap_or_default().to_i32()
        };
        *lock(&self.read_ahead) = ReadAhead::new(areas.into_iter().map(to_stored).collect());
    }

    /// The pixels of `area`, with the background beyond the slide, and what could not be decoded.
    pub fn read(&self, area: GridBox) -> Result<(Canvas<GridPx>, Damage), SlideError> {
        let mut canvas = self.create_canvas(area);
        let damage = self.read_into(area, &mut canvas)?;
        Ok((canvas, damage))
    }

    pub fn create_canvas(&self, area: GridBox) -> Canvas<GridPx> {
        Canvas::filled(area, self.slide.metadata.background)
    }

    /// As [`Self::read`], for a part of a larger canvas.
    pub fn read_into(
        &self,
        area: GridBox,
        canvas: &mut Canvas<GridPx>,
    ) -> Result<Damage, SlideError> {
        lock(&self.read_ahead).advance(|areas| self.slide.source.prefetch(self.levels[0], areas));
        let Some(area) = area.intersection(&self.grid.bounds()) else {
            return Ok(Damage::default());
        };
        let mut damage = Damage::default();
        for &level in &self.levels {
            damage = Damage::default();
            self.read_level_into(level, area, canvas, &mut damage)?;
            if damage.is_empty() {
                break;
            }
        }
        Ok(damage)
    }

    fn read_level_into(
        &self,
        index: usize,
        area: GridBox,
        canvas: &mut Canvas<GridPx>,
        damage: &mut Damage,
    ) -> Result<(), SlideError> {
        let level = self.slide.source.levels()[index];
        let mut requested = self.to_level(self.grid.to_slide(area.to_f64()), level);
        if requested.area() > MAX_SOURCE_PIXELS {
            if let Some(halves) = split_in_half(area) {
                return halves
                    .into_iter()
                    .try_for_each(|half| self.read_level_into(index, half, canvas, damage));
            }
            // One pixel covers a whole single-level slide at the top of a viewer's pyramid, so a sample is enough.
            requested = Box2D::new(requested.center(), requested.center()).inflate(512.0, 512.0);
        }
        let Some(fetched) = self.get_stored_area(requested, area, level) else { return Ok(()) };
        self.slide.source.prefetch(index, &[fetched.to_i32()]);
        let mut source = Canvas::filled(fetched.to_i32(), self.slide.metadata.background);
        for tile in self.slide.source.read_into(index, &mut source).map_err(SlideError::Io)? {
            let bounds = tile.bounds.to_f64().intersection(&fetched);
            let areas = Vec::from_iter(bounds.map(|bounds| self.to_slide(bounds, level)));
            damage.extend(Damage { areas, decoder_message: Some(tile.decoder_message) });
        }
        if is_exact(requested, area) {
            canvas.paste(
                &source.pixels,
                area.min + (fetched.min - requested.min).to_i32().cast_unit(),
            );
        } else if let Some(crop) = requested.intersection(&fetched) {
            let (filter, _) = select_filter(requested, area);
            let crop = crop.translate(-fetched.min.to_vector());
            canvas.paste(
                &resample(&source.pixels, crop, area.size().to_u32().to_tuple(), filter),
                area.min,
            );
        }
        Ok(())
    }

    /// The pixels of `level` from which `area` is computed, where `requested` is its exact position.
    fn get_stored_area(
        &self,
        requested: Box2D<f64, LevelPx>,
        area: GridBox,
        level: Level,
    ) -> Option<Box2D<f64, LevelPx>> {
        let (_, margin) = select_filter(requested, area);
        let scanned = self.to_level(self.slide.bounds(), level).round_out();
        let stored = scanned.intersection_unchecked(&Box2D::from_size(level.size.to_f64()));
        requested.inflate(margin, margin).round_out().intersection(&stored)
    }

    fn to_level(&self, area: SlideBox, level: Level) -> Box2D<f64, LevelPx> {
        let in_file = area.translate(self.slide.metadata.origin.to_f64().to_vector());
        let scale_point =
            |point: SlidePoint| point2(point.x / level.step.x, point.y / level.step.y);
        Box2D::new(scale_point(in_file.min), scale_point(in_file.max)).translate(level.corner)
    }

    fn to_slide(&self, area: Box2D<f64, LevelPx>, level: Level) -> SlideBox {
        let in_file: SlideBox =
            area.translate(-level.corner).scale(level.step.x, level.step.y).cast_unit();
        in_file.translate(-self.slide.metadata.origin.to_f64().to_vector())
    }
}

fn is_exact(requested: Box2D<f64, LevelPx>, area: GridBox) -> bool {
    requested == requested.round() && requested.size() == area.size().to_f64().cast_unit()
}

/// Also returns the margin that the filter reads, in pixels of the level.
fn select_filter(requested: Box2D<f64, LevelPx>, area: GridBox) -> (FilterType, f64) {
    match requested.width() / f64::from(area.width()) {
        _ if is_exact(requested, area) => (FilterType::Box, 0.0),
        MIN_BOX_FILTER_FACTOR.. => (FilterType::Box, 0.0),
        factor => (FilterType::CatmullRom, 2.0 * factor.max(1.0)),
    }
}

fn split_in_half(area: GridBox) -> Option<[GridBox; 2]> {
    let (mut first, mut second) = (area, area);
    if area.width() >= area.height() {
        first.max.x = area.center().x;
        second.min.x = first.max.x;
    } else {
        first.max.y = area.center().y;
        second.min.y = first.max.y;
    }
    (!first.is_empty()).then_some([first, second])
}

fn resample(
    source: &RgbImage,
    crop: Box2D<f64, LevelPx>,
    (width, height): (u32, u32),
    filter: FilterType,
) -> RgbImage {
    // The resizer rejects a crop that exceeds the image by even a rounding error.
    let crop_scale = 1.0 - 1e-12;
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).crop(
        crop.min.x,
        crop.min.y,
        crop.width() * crop_scale,
        crop.height() * crop_scale,
    );
    let mut resampled = RgbImage::new(width, height);
    let message = "an RGB image has three bytes a pixel";
    let input =
        TypedImageRef::<U8x3>::from_buffer(source.width(), source.height(), source).expect(message);
    let mut output = TypedImage::<U8x3>::from_buffer(width, height, &mut resampled).expect(message);
    Resizer::new()
        .resize_typed(&input, &mut output, &options)
        .expect("the crop lies within the source");
    resampled
}
