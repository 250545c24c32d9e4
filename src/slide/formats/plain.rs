//! PNG, JPEG, and untiled TIFF that the direct path cannot read. The whole image is held in memory.

use std::{fs, io, path::Path};

use euclid::{point2, size2};
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb, RgbImage,
    metadata::Orientation,
};

use crate::{
    geometry::LevelPx,
    slide::{
        Metadata, Slide, SlideError,
        codecs::{composite_over_white, decode_jpeg_file},
        damage::{DamagedTile, TileError},
        remote::LocalSlide,
        source::{Canvas, Level, Source},
        tiles::remove_black_fill,
    },
};

const MAX_PIXELS: u64 = 100_000_000;

pub(super) fn check_size(width: u32, height: u32) -> Result<(), SlideError> {
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        let limit = "100 megapixels for an untiled image; save it as a tiled TIFF";
        return Err(SlideError::TooLarge { width, height, limit });
    }
    Ok(())
}

struct PlainSource {
    pixels: RgbImage,
    levels: [Level; 1],
}

pub fn create_slide(pixels: RgbImage, format_name: &str) -> Result<Slide, SlideError> {
    let size = size2(pixels.width(), pixels.height());
    let levels = [Level::new(size.cast_unit(), size)];
    Slide::new(PlainSource { pixels, levels }, Metadata::new(format_name, size))
}

pub fn open(path: &Path, format: ImageFormat) -> Result<Slide, SlideError> {
    let convert_error = |error| match error {
        ImageError::Unsupported(reason) => SlideError::unsupported(path, reason),
        ImageError::IoError(error) => TileError::classify(&error).into_slide_error(path),
        other => SlideError::damaged(path, other),
    };
    let (local, _guard) = LocalSlide::open(path)?;
    let mut reader = ImageReader::open(&local.path).map_err(|cause| SlideError::io(path, cause))?;
    reader.set_format(format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 16);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(convert_error)?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let (mut image, format_name) = match format {
        ImageFormat::Jpeg => {
            let bytes = fs::read(&local.path).map_err(|cause| SlideError::io(path, cause))?;
            (
                decode_jpeg_file(&bytes).map_err(|error| SlideError::damaged(path, error))?.into(),
                "jpeg",
            )
        }
        ImageFormat::Png => (DynamicImage::from_decoder(decoder).map_err(convert_error)?, "png"),
        _ => (DynamicImage::from_decoder(decoder).map_err(convert_error)?, "tiff"),
    };
    image.apply_orientation(orientation);
    create_slide(convert_to_rgb(image), format_name)
}

fn convert_to_rgb(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [color @ .., alpha] = image.get_pixel(x, y).0;
        Rgb(composite_over_white(color, alpha))
    })
}

impl Source for PlainSource {
    fn levels(&self) -> &[Level] {
        &self.levels
    }

    fn read_into(
        &self,
        _level: usize,
        canvas: &mut Canvas<LevelPx>,
    ) -> io::Result<Vec<DamagedTile>> {
        canvas.paste(&self.pixels, point2(0, 0));
        Ok(Vec::new())
    }

    fn replace_black_fill(&mut self, background: Rgb<u8>) {
        remove_black_fill(&mut self.pixels, background);
    }
}
