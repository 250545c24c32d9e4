//! Inside a subprocess: describes and renders slides, and keeps the most recent ones open.

use std::{num::NonZeroUsize, thread};

use euclid::{Size2D, point2};
use image::{RgbImage, imageops};
use lru::LruCache;
use sha2::{Digest, Sha256};

use super::{ImageRequest, SlideDescription};
use crate::{
    analysis::is_fluorescence,
    error::{Error, Result},
    geometry::{Grid, GridBox},
    slide::{self, ImageSelection, Slide, read_in_parallel},
    storage::{self, ImageKey, SlideLocation},
};

const MAX_OPEN_SLIDES: NonZeroUsize = NonZeroUsize::new(4).unwrap();
const JPEG_QUALITY: i32 = 85;

/// By image and version.
pub(super) struct OpenSlides(LruCache<(ImageKey, String), Slide>);

impl Default for OpenSlides {
    fn default() -> Self {
        Self(LruCache::new(MAX_OPEN_SLIDES))
    }
}

impl OpenSlides {
    pub fn describe(&mut self, location: &SlideLocation) -> Result<SlideDescription> {
        storage::with_snapshot(|| self.describe_in_snapshot(location))?
    }

    fn describe_in_snapshot(&mut self, location: &SlideLocation) -> Result<SlideDescription> {
        let version = compute_version(location)?;
        let metadata = &self.open_unchecked(location, version.clone())?.metadata;
        Ok(SlideDescription {
            size: metadata.size,
            origin: metadata.origin.to_array(),
            pixel_size: metadata.pixel_size,
            version,
        })
    }

    pub fn open(&mut self, location: &SlideLocation, version: String) -> Result<&Slide> {
        // An open object is read at its version alone, so its companions cannot have changed.
        let key = (location.get_image_key(), version.clone());
        if !storage::is_remote(&location.path) || !self.0.contains(&key) {
            slide::check_companion_files(location)?;
        }
        self.open_unchecked(location, version)
    }

    fn open_unchecked(&mut self, location: &SlideLocation, version: String) -> Result<&Slide> {
        Ok(self.0.try_get_or_insert((location.get_image_key(), version), || {
            Slide::open_image(
                &location.path,
                ImageSelection { scene: location.scene, plane: location.plane },
            )
        })?)
    }
}

/// Also checks that the slide's files are inside its roots.
pub(super) fn compute_version(location: &SlideLocation) -> Result<String> {
    storage::with_snapshot(|| {
        slide::check_companion_files(location)?;
        Ok(hex::encode(&Sha256::digest(slide::fingerprint(&location.path)?)[..8]))
    })?
}

/// Returns a JPEG file.
pub(super) fn render_image(
    slide: &Slide,
    request: ImageRequest,
    send_heartbeat: fn(),
) -> Result<Vec<u8>> {
    let thread_count = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let reader = slide.create_reader(request.grid);
    let (pixels, _) = read_in_parallel(&reader, request.area, thread_count, |_| send_heartbeat())?;
    let (width, height) = (pixels.width() as usize, pixels.height() as usize);
    let image = turbojpeg::Image {
        pixels: &pixels.as_raw()[..],
        width,
        pitch: width * 3,
        height,
        format: turbojpeg::PixelFormat::RGB,
    };
    Ok(turbojpeg::compress(image, JPEG_QUALITY, turbojpeg::Subsamp::None)
        .map_err(Error::internal)?
        .to_vec())
}

/// Applies the analysis's rule to a lattice of patches, so that a slide without a pyramid is not read whole.
pub(super) fn detect_fluorescence(slide: &Slide) -> Result<bool> {
    const PATCHES_PER_SIDE: i32 = 8;
    const PATCH_SIDE: i32 = 6;
    let grid = Grid::with_max_side(slide.metadata.size, 1024);
    let reader = slide.create_reader(grid);
    let mosaic_side = (PATCHES_PER_SIDE * PATCH_SIDE) as u32;
    let mut mosaic = RgbImage::new(mosaic_side, mosaic_side);
    let get_start = |length: i32, index: i32| {
        (length - PATCH_SIDE).max(0) * (2 * index + 1) / (2 * PATCHES_PER_SIDE)
    };
    for row in 0..PATCHES_PER_SIDE {
        for column in 0..PATCHES_PER_SIDE {
            let origin =
                point2(get_start(grid.size.width, column), get_start(grid.size.height, row));
            let (patch, _) =
                reader.read(GridBox::from_origin_and_size(origin, Size2D::splat(PATCH_SIDE)))?;
            imageops::replace(
                &mut mosaic,
                &patch.pixels,
                (column * PATCH_SIDE).into(),
                (row * PATCH_SIDE).into(),
            );
        }
    }
    Ok(is_fluorescence(&mosaic, slide.metadata.background))
}
