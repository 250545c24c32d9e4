//! Draws a result's layers, for overlay tiles and for the overview image.

mod cells;
mod painter;

use std::io;

use image::{
    ImageBuffer, Pixel, PixelWithColorType, RgbaImage,
    codecs::png::{CompressionType, FilterType, PngEncoder},
};

pub(super) use self::cells::{COLOR_RAMP, GRADE_COLORS, MAX_DENSITY, interpolate_color};
use self::painter::Painter;
use super::{Layer, ResultQuery, SlideResult};
use crate::{
    error::Result,
    geometry::{Grid, GridBox, SlideBox},
};

const ARTEFACT_FILL_ALPHA: u8 = 110;
const HOTSPOT_LINE_WIDTH: i32 = 3;

impl Layer {
    /// The pixels `area` of `grid`, transparent where the layer has nothing.
    pub fn draw(
        self,
        result: &SlideResult,
        query: &ResultQuery,
        grid: Grid,
        area: GridBox,
    ) -> Result<RgbaImage> {
        let mut pixels = RgbaImage::new(area.width() as u32, area.height() as u32);
        self.draw_onto(&mut pixels, result, query, grid, area)?;
        Ok(pixels)
    }

    /// As [`Self::draw`], onto RGB or RGBA `pixels` that show `area`.
    pub fn draw_onto<P: Pixel<Subpixel = u8>>(
        self,
        pixels: &mut ImageBuffer<P, Vec<u8>>,
        result: &SlideResult,
        query: &ResultQuery,
        grid: Grid,
        area: GridBox,
    ) -> Result<()> {
        let mut painter =
            Painter { grid, area, samples: pixels, channel_count: P::CHANNEL_COUNT.into() };
        match self {
            Self::Cells => cells::draw_cells(&mut painter, result, query)?,
            Self::Tissue | Self::Artefacts | Self::Compartments => {
                let fill_alpha = if self == Self::Tissue { 0 } else { ARTEFACT_FILL_ALPHA };
                for (_, class, mask) in self.get_masks(result, query)? {
                    painter.draw_mask(mask, result.region_mask.as_ref(), class.color, fill_alpha);
                }
            }
            Self::Hotspots => {
                let color = self.get_classes(result)?[0].color;
                for hotspot in result
                    .get_layer_target(query)
                    .map_or(Ok(Vec::new()), |target| result.find_hotspots(query, target))?
                {
                    let [x0, y0, x1, y1] = hotspot.bounds;
                    painter.draw_rectangle(
                        SlideBox::new((x0, y0).into(), (x1, y1).into()),
                        HOTSPOT_LINE_WIDTH,
                        color,
                    );
                }
            }
        }
        Ok(())
    }
}

pub fn encode_png(
    image: &ImageBuffer<impl PixelWithColorType<Subpixel = u8>, Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let encoder = PngEncoder::new_with_quality(&mut bytes, CompressionType::Fast, FilterType::Up);
    image.write_with_encoder(encoder).map_err(io::Error::other)?;
    Ok(bytes)
}
