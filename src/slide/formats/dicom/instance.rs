//! One file of a DICOM series: its geometry, its codec and the extents of its frames.

use std::{cell::OnceCell, path::PathBuf};

use euclid::{Point2D, Size2D, point2, size2};

use super::{
    fragments::{find_boundaries, join_fragments},
    parser::{
        Attributes, MATRIX_ORIGIN, PIXEL_MEASURES, PLANE_POSITION, ROOT, TRANSFER_SYNTAX, Tag,
        to_text,
    },
};
use crate::{
    geometry::{LevelPx, Mpp, PixelSize},
    slide::{
        SlideError,
        codecs::{Codec, ColorModel, Compression, Layout, TileFormat},
        damage::TileError,
        tiles::{TileFile, TileGrid, check_tile_size},
    },
};

const DIMENSION_ORGANIZATION: Tag = 0x0020_9311;
const CONCATENATION_FRAME_OFFSET: Tag = 0x0020_9228;
const SAMPLES_PER_PIXEL: Tag = 0x0028_0002;
const PHOTOMETRIC_INTERPRETATION: Tag = 0x0028_0004;
const PLANAR_CONFIGURATION: Tag = 0x0028_0006;
const FRAME_COUNT: Tag = 0x0028_0008;
const ROWS: Tag = 0x0028_0010;
const COLUMNS: Tag = 0x0028_0011;
const PIXEL_SPACING: Tag = 0x0028_0030;
const BITS_ALLOCATED: Tag = 0x0028_0100;
const BITS_STORED: Tag = 0x0028_0101;
const X_OFFSET: Tag = 0x0040_072A;
const Y_OFFSET: Tag = 0x0040_073A;
const Z_OFFSET: Tag = 0x0040_074A;
const TOTAL_COLUMNS: Tag = 0x0048_0006;
const TOTAL_ROWS: Tag = 0x0048_0007;
const COLUMN_POSITION: Tag = 0x0048_021E;
const ROW_POSITION: Tag = 0x0048_021F;
const OPTICAL_PATH_COUNT: Tag = 0x0048_0302;
const FOCAL_PLANE_COUNT: Tag = 0x0048_0303;

/// A slide of 250,000 px a side has a million frames of 256 px in each focal plane.
pub(super) const MAX_FRAMES: usize = 8_000_000;
const MAX_POSITION: i32 = 1 << 24;

pub(super) struct Frame {
    pub corner: Point2D<i32, LevelPx>,
    /// Orders the frames at one corner: the Z offset, then the plane within the instance.
    pub depth: (f64, usize),
    pub index: usize,
}

pub(super) struct Instance {
    pub path: PathBuf,
    attributes: Attributes,
    pub size: Size2D<u32, LevelPx>,
    pub tile_size: Size2D<u32, LevelPx>,
    pub pixel_size: Option<PixelSize>,
    /// On the glass, in mm.
    pub origin: [f64; 2],
    frame_count: usize,
    /// The offset of each frame, and of the end of the last.
    boundaries: OnceCell<Vec<u64>>,
}

impl Instance {
    pub fn new(path: PathBuf, file_size: u64, attributes: Attributes) -> Result<Self, String> {
        let get_size = |width, height| {
            Some(size2(attributes.get_unsigned(width)?, attributes.get_unsigned(height)?))
        };
        let sizes = get_size(TOTAL_COLUMNS, TOTAL_ROWS).zip(get_size(COLUMNS, ROWS));
        let (size, tile_size) = sizes
            .filter(|(size, tile_size)| {
                !size.is_empty()
                    && !tile_size.is_empty()
                    && size.width.max(size.height) < MAX_POSITION as u32
            })
            .ok_or("it states no valid image size or frame size")?;
        let frame_count = attributes.get_text(ROOT, FRAME_COUNT).parse().unwrap_or(1);
        if !(1..=MAX_FRAMES).contains(&frame_count) {
            return Err(format!("it states {frame_count} frames, and the limit is {MAX_FRAMES}"));
        }
        // Each frame takes at least an 8-byte item header.
        if file_size / 8 < frame_count as u64 {
            return Err(format!("it is too short for its {frame_count} frames"));
        }
        // The spacing between rows comes first.
        let spacing = attributes.get_text(PIXEL_MEASURES, PIXEL_SPACING).split_once('\\');
        let to_mpp = |text: &str| {
            Some(Mpp(text.trim().parse::<f64>().ok().filter(|mm| *mm > 0.0)? * 1000.0))
        };
        Ok(Self {
            pixel_size: spacing.and_then(|(y, x)| Some(PixelSize { x: to_mpp(x)?, y: to_mpp(y)? })),
            origin: [X_OFFSET, Y_OFFSET]
                .map(|tag| attributes.get_text(MATRIX_ORIGIN, tag).parse().unwrap_or(0.0)),
            boundaries: OnceCell::new(),
            path,
            attributes,
            size,
            tile_size,
            frame_count,
        })
    }

    /// Whether frames have explicit positions, and so need not cover the image.
    pub fn is_sparse(&self) -> bool {
        self.attributes.get_text(ROOT, DIMENSION_ORGANIZATION) != "TILED_FULL"
            && [COLUMN_POSITION, ROW_POSITION]
                .iter()
                .all(|tag| self.attributes.get_all(PLANE_POSITION, *tag).len() == self.frame_count)
    }

    /// The focal planes of an instance that is not sparse.
    pub fn count_full_planes(&self) -> usize {
        let (column_count, row_count) = TileGrid::count_tiles(self.size, self.tile_size);
        let stated_count = self.attributes.get_unsigned(FOCAL_PLANE_COUNT).unwrap_or(1).max(1);
        self.frame_count.div_ceil(column_count * row_count).min(stated_count as usize)
    }

    /// Of the first optical path.
    pub fn list_frames(&self) -> Vec<Frame> {
        let attributes = &self.attributes;
        let origin_z = attributes.get_text(MATRIX_ORIGIN, Z_OFFSET).parse().unwrap_or(0.0);
        let z_offsets = attributes.get_all(PLANE_POSITION, Z_OFFSET);
        let get_z = |index: usize| {
            z_offsets.get(index).and_then(|z| to_text(z).parse().ok()).unwrap_or(origin_z)
        };
        if self.is_sparse() {
            let get_position = |tag, index: usize| {
                let bytes = attributes.get_all(PLANE_POSITION, tag)[index][..]
                    .try_into()
                    .unwrap_or_default();
                i32::from_le_bytes(bytes).clamp(-MAX_POSITION, MAX_POSITION) - 1
            };
            let to_frame = |index| Frame {
                corner: point2(
                    get_position(COLUMN_POSITION, index),
                    get_position(ROW_POSITION, index),
                ),
                depth: (get_z(index), 0),
                index,
            };
            return (0..self.frame_count).map(to_frame).collect();
        }
        let (column_count, row_count) = TileGrid::count_tiles(self.size, self.tile_size);
        let plane_count = attributes.get_unsigned(FOCAL_PLANE_COUNT).unwrap_or(1).max(1) as usize;
        let first_number =
            attributes.get_unsigned(CONCATENATION_FRAME_OFFSET).unwrap_or(0) as usize;
        let to_frame = |index| {
            let number = first_number + index;
            let (column, row) = (number % column_count, number / column_count % row_count);
            let corner =
                point2(column as u32 * self.tile_size.width, row as u32 * self.tile_size.height);
            Frame {
                corner: corner.to_i32(),
                depth: (get_z(0), number / (column_count * row_count)),
                index,
            }
        };
        (0..self.frame_count)
            .map(to_frame)
            .take_while(|frame| frame.depth.1 < plane_count)
            .collect()
    }

    pub fn get_format(&self) -> Result<TileFormat, SlideError> {
        let get_unsigned = |tag, default| self.attributes.get_unsigned(tag).unwrap_or(default);
        let reject = |feature: String| {
            SlideError::unsupported_vendor_format(&self.path, format!("DICOM with {feature}"))
        };
        check_tile_size(self.tile_size, &self.path)?;
        let (channel_count, bits) =
            (get_unsigned(SAMPLES_PER_PIXEL, 3), get_unsigned(BITS_ALLOCATED, 8));
        if channel_count == 1 && get_unsigned(OPTICAL_PATH_COUNT, 1) > 1 {
            return Err(SlideError::NotRgb);
        }
        if ![1, 3].contains(&channel_count) || ![8, 16].contains(&bits) {
            return Err(reject(format!("{channel_count} samples of {bits} bits")));
        }
        let is_planar = get_unsigned(PLANAR_CONFIGURATION, 0) == 1;
        let layout = Layout { bits: bits as u8, is_planar, ..Layout::default() };
        let codec = select_codec(self.attributes.get_text(ROOT, TRANSFER_SYNTAX), layout)
            .map_err(reject)?;
        let color_model = match (self.attributes.get_text(ROOT, PHOTOMETRIC_INTERPRETATION), &codec)
        {
            // A JPEG 2000 decoder reverses ICT and RCT itself.
            ("RGB" | "MONOCHROME2", _) | ("YBR_ICT" | "YBR_RCT", Codec::Jpeg2000) => {
                ColorModel::Rgb
            }
            ("MONOCHROME1", _) => ColorModel::InvertedGrey,
            ("YBR_FULL", _) | ("YBR_FULL_422" | "YBR_ICT", Codec::Jpeg(_) | Codec::Jpeg2000) => {
                ColorModel::YCbCr
            }
            (other, _) => return Err(reject(format!("photometric interpretation {other:?}"))),
        };
        let significant_bits = (bits > 8).then(|| get_unsigned(BITS_STORED, 16).min(16) as u8);
        Ok(TileFormat {
            codec,
            color_model,
            channel_count: channel_count as usize,
            significant_bits,
        })
    }

    /// Returns the file, and the offsets at which each frame starts and the last one ends.
    pub fn open_frames(&self, format: &TileFormat) -> Result<(TileFile, &[u64]), SlideError> {
        let start = self.attributes.pixel_offset.unwrap_or_default();
        if let Codec::Lossless(_, layout) = format.codec {
            let length = self.tile_size.to_u64().area()
                * format.channel_count as u64
                * u64::from(layout.bits / 8);
            let list_offsets =
                || (0..=self.frame_count as u64).map(|index| start + index * length).collect();
            return Ok((
                TileFile::open(&self.path, Ok)?,
                self.boundaries.get_or_init(list_offsets),
            ));
        }
        let mut file = TileFile::open(&self.path, join_fragments)?;
        if let Some(boundaries) = self.boundaries.get() {
            return Ok((file, boundaries));
        }
        let boundaries = find_boundaries(&mut file, &self.attributes, self.frame_count)
            .map_err(|error| TileError::classify(&error).into_slide_error(&self.path))?;
        Ok((file, self.boundaries.get_or_init(|| boundaries)))
    }
}

/// The error names the transfer syntax.
pub(super) fn select_codec(syntax: &str, layout: Layout) -> Result<Codec, String> {
    let name = match syntax.strip_prefix("1.2.840.10008.1.2").unwrap_or("?") {
        "" | ".1" => return Ok(Codec::Lossless(Compression::None, layout)),
        ".4.50" | ".4.51" | ".4.57" | ".4.70" if layout.bits <= 8 => {
            return Ok(Codec::Jpeg([].into()));
        }
        ".4.80" | ".4.81" => return Ok(Codec::JpegLs),
        ".4.90" | ".4.91" | ".4.201" | ".4.202" | ".4.203" => return Ok(Codec::Jpeg2000),
        ".4.51" | ".4.57" | ".4.70" => "JPEG of over 8 bits",
        ".4.110" | ".4.111" | ".4.112" => "JPEG XL compression",
        ".5" => "RLE compression",
        ".2" => "big-endian encoding",
        ".1.99" => "deflated encoding",
        _ => return Err(format!("transfer syntax {syntax:?}")),
    };
    Err(name.to_owned())
}
