//! A white page with text and rectangles.

use ab_glyph::{Font, FontRef, ScaleFont, point};
use image::{Rgb, RgbImage};

use crate::error::{Error, Result};

pub type Color = [u8; 3];

pub const BLACK: Color = [20; 3];
pub const WHITE: Color = [255; 3];

pub struct Page {
    pub pixels: RgbImage,
    font: FontRef<'static>,
}

impl Page {
    pub fn new(width: u32, height: u32) -> Result<Self> {
        let font =
            FontRef::try_from_slice(epaint_default_fonts::UBUNTU_LIGHT).map_err(Error::internal)?;
        Ok(Self { pixels: RgbImage::from_pixel(width, height, Rgb(WHITE)), font })
    }

    pub fn fill(&mut self, (x, y): (i32, i32), (width, height): (i32, i32), color: Color) {
        for y in y..y + height {
            (x..x + width).for_each(|x| blend_pixel(&mut self.pixels, x, y, color, 1.0));
        }
    }

    pub fn measure_text(&self, text: &str, size: f32) -> i32 {
        let font = self.font.as_scaled(size);
        text.chars().map(|character| font.h_advance(font.glyph_id(character))).sum::<f32>() as i32
    }

    /// `y` is the baseline. Text wider than `max_width` is truncated with an ellipsis.
    pub fn draw_text(
        &mut self,
        (x, y): (i32, i32),
        max_width: i32,
        text: &str,
        size: f32,
        color: Color,
    ) {
        let is_truncated = self.measure_text(text, size) > max_width;
        let (font, mut offset) = (self.font.as_scaled(size), 0.0);
        for character in text.chars() {
            let is_last = is_truncated && offset + 2.0 * size > max_width as f32;
            let mut glyph = font.scaled_glyph(if is_last { '…' } else { character });
            glyph.position = point(x as f32 + offset, y as f32);
            offset += font.h_advance(glyph.id);
            if let Some(outline) = font.outline_glyph(glyph) {
                let origin = outline.px_bounds().min;
                outline.draw(|x, y, coverage| {
                    let (x, y) = (origin.x as i32 + x as i32, origin.y as i32 + y as i32);
                    // The square root thickens the light font's strokes.
                    blend_pixel(&mut self.pixels, x, y, color, coverage.clamp(0.0, 1.0).sqrt());
                });
            }
            if is_last {
                break;
            }
        }
    }
}

fn blend_pixel(pixels: &mut RgbImage, x: i32, y: i32, color: Color, alpha: f32) {
    if let Some(Rgb(pixel)) = pixels.get_pixel_mut_checked(x as u32, y as u32) {
        for (sample, value) in pixel.iter_mut().zip(color) {
            *sample = (f32::from(*sample) * (1.0 - alpha) + f32::from(value) * alpha).round() as u8;
        }
    }
}
