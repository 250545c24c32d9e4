//! Decodes one stored tile to RGB, independently of its container.

mod jpeg;
mod jpeg2000;
mod lossless;
mod samples;

use std::{ops::RangeInclusive, sync::Arc};

use euclid::Size2D;
use image::RgbImage;

pub(super) use self::{
    jpeg::decode_file as decode_jpeg_file,
    lossless::{Compression, Layout},
    samples::{Samples, composite_over_white},
};
use super::damage::TileError;
use crate::geometry::LevelPx;

pub(super) type DecodeError = Box<dyn std::error::Error>;

#[derive(Clone)]
pub(super) enum Codec {
    /// With the tables that the tiles share, if there are any.
    Jpeg(Arc<[u8]>),
    /// Includes High-Throughput JPEG 2000.
    Jpeg2000,
    JpegLs,
    Lossless(Compression, Layout),
}

#[derive(Clone, PartialEq)]
pub(super) enum ColorModel {
    /// Greyscale with one channel. A second or a fourth channel is alpha.
    Rgb,
    Bgr,
    YCbCr,
    InvertedGrey,
    Palette(Arc<[[u8; 3]]>),
}

#[derive(Clone)]
pub(super) struct TileFormat {
    pub codec: Codec,
    pub color_model: ColorModel,
    /// In one stored tile, so 1 for planar storage.
    pub channel_count: usize,
    /// Of samples that are stored in more than 8 bits, as the file states it; `None` for 8 bits or fewer.
    pub significant_bits: Option<u8>,
}

/// The size that a tile must have.
#[derive(Clone)]
pub(super) struct TileShape {
    pub width: u32,
    /// A tile in the last row may be stored without its padding.
    pub heights: RangeInclusive<u32>,
}

impl TileShape {
    pub fn new(size: Size2D<u32, LevelPx>) -> Self {
        Self { width: size.width, heights: size.height..=size.height }
    }

    fn check(&self, width: u32, height: u32) -> Result<(), DecodeError> {
        if width == self.width && self.heights.contains(&height) {
            return Ok(());
        }
        let expected = format!("{} x {}", self.width, self.heights.end());
        Err(format!("the tile is {width} x {height} px, expected {expected}").into())
    }

    /// More than any codec needs for 16-bit RGBA.
    pub fn get_max_stored_bytes(&self) -> u64 {
        u64::from(self.width) * u64::from(*self.heights.end()) * 12 + (1 << 16)
    }
}

impl TileFormat {
    /// Whether the codec can decode at 1/2, 1/4 and 1/8 of the size.
    pub fn is_scalable(&self) -> bool {
        matches!(self.codec, Codec::Jpeg(_) | Codec::Jpeg2000)
    }

    pub fn decode(
        &self,
        bytes: Vec<u8>,
        shape: &TileShape,
        reduction: u32,
    ) -> Result<Samples, DecodeError> {
        let channel_count = self.channel_count;
        match &self.codec {
            Codec::Jpeg(tables) => jpeg::decode_tile(&bytes, tables, self, shape, reduction),
            Codec::Jpeg2000 => jpeg2000::decode(&bytes, channel_count, shape, reduction),
            Codec::JpegLs => lossless::decode_jpeg_ls(&bytes, channel_count, shape),
            Codec::Lossless(compression, layout) => {
                lossless::decode(bytes, *compression, *layout, channel_count, shape)
            }
        }
    }

    pub fn convert_to_rgb(&self, samples: Samples) -> Result<RgbImage, DecodeError> {
        let is_converted = matches!(self.codec, Codec::Jpeg(_)) && self.channel_count == 3;
        let color_model = if is_converted { &ColorModel::Rgb } else { &self.color_model };
        samples.into_rgb(color_model, self.significant_bits)
    }

    /// Corrects what writers often state wrongly, from a few tiles that `decode_probes` decodes
    /// with the format that it is given.
    pub fn calibrate(
        &mut self,
        decode_probes: impl FnOnce(&Self) -> Result<Vec<Samples>, TileError>,
    ) -> Result<(), TileError> {
        let is_color = matches!(self.color_model, ColorModel::Rgb | ColorModel::YCbCr);
        if matches!(self.codec, Codec::Lossless(_, layout) if layout.bits <= 8) {
            return Ok(());
        }
        let probes = decode_probes(&Self { color_model: ColorModel::Rgb, ..self.clone() })?;
        if let Some(used_bits) = probes.iter().filter_map(Samples::count_used_bits).max() {
            // Cameras store 10 to 14 bits in 16, and most writers then state 16. Glass is near
            // the top of the camera's range, so the brightest sample gives the depth.
            let stated_bits = self.significant_bits.filter(|bits| (used_bits..16).contains(bits));
            self.significant_bits = Some(stated_bits.unwrap_or(used_bits));
        }
        if is_color
            && self.is_scalable()
            && let Some(model) = samples::detect_color_model(&probes)
        {
            self.color_model = model;
        }
        Ok(())
    }
}
