//! Opens slides and images, and reads any region of them at any scale.

mod codecs;
mod damage;
mod discovery;
mod error;
mod fingerprint;
mod formats;
mod inspection;
mod listing;
mod open;
mod overview;
mod read_ahead;
mod region_reader;
mod remote;
mod scenes;
mod source;
mod tile_cache;
mod tiles;

use euclid::Point2D;
use image::{Rgb, RgbImage};

use self::source::Source;
pub use self::{
    damage::Damage,
    discovery::{check_companion_files, find_slides},
    error::SlideError,
    fingerprint::{fingerprint, hash_content},
    formats::openslide::version as openslide_version,
    listing::{ListedSlide, count_scenes, list_slides},
    overview::read_in_parallel,
    region_reader::RegionReader,
    remote::find_remote_slides,
    scenes::ImageSelection,
    source::Canvas,
};
use crate::geometry::{Grid, Mpp, PixelSize, SlideBox, SlidePx, SlideSize};

pub const WHITE: Rgb<u8> = Rgb([255; 3]);
const MAX_SIDE: u32 = 1 << 20;

/// All that is read from a file's metadata. The rest may identify a patient.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub format: String,
    /// The scanned area's corner in the file's image.
    pub origin: Point2D<u32, SlidePx>,
    pub size: SlideSize,
    /// As stated in the file, even if it is implausible.
    pub pixel_size: Option<PixelSize>,
    pub background: Rgb<u8>,
    /// An index is `None` if the file has no other.
    pub selection: ImageSelection,
    pub warnings: Vec<String>,
}

impl Metadata {
    fn new(format: &str, size: SlideSize) -> Self {
        Self {
            format: format.to_owned(),
            origin: Point2D::zero(),
            size,
            pixel_size: None,
            background: WHITE,
            selection: ImageSelection::default(),
            warnings: Vec::new(),
        }
    }

    fn describe_time_points(count: usize) -> Option<String> {
        (count > 1)
            .then(|| format!("the file has {count} time points, and only the first was analysed"))
    }
}

pub struct Slide {
    pub metadata: Metadata,
    source: Box<dyn Source>,
}

impl Slide {
    pub fn from_pixels(pixels: RgbImage) -> Result<Self, SlideError> {
        formats::plain::create_slide(pixels, "pixels")
    }

    pub fn bounds(&self) -> SlideBox {
        SlideBox::from_size(self.metadata.size.to_f64())
    }

    pub fn create_reader(&self, grid: Grid) -> RegionReader<'_> {
        RegionReader::new(self, grid)
    }

    fn new(source: impl Source + 'static, metadata: Metadata) -> Result<Self, SlideError> {
        let (width, height) = source.levels()[0].size.to_tuple();
        if width.max(height) > MAX_SIDE || metadata.size.is_empty() {
            return Err(SlideError::TooLarge {
                width,
                height,
                limit: "1 to 1,048,576 pixels a side",
            });
        }
        Ok(Self { metadata, source: Box::new(source) })
    }
}

/// The `mpp` option if it is given, and otherwise the slide's stated pixel size. It is never guessed.
pub fn resolve_pixel_size(
    mpp_option: Option<Mpp>,
    stated: Option<PixelSize>,
) -> Result<PixelSize, SlideError> {
    match mpp_option.map(PixelSize::square).or(stated) {
        Some(size) if size.is_plausible() => Ok(size),
        Some(size) if size.x.is_plausible() => Err(SlideError::ImplausiblePixelSize(size.y.0)),
        Some(size) => Err(SlideError::ImplausiblePixelSize(size.x.0)),
        None => Err(SlideError::NoPixelSize),
    }
}
