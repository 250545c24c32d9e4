//! The image file directories of a TIFF, and the tile grid that each describes.

use std::{cell::RefCell, collections::HashSet, io::BufReader, path::Path, sync::Arc};

use euclid::{Size2D, size2};
use tiff::{
    Directory, TiffError, TiffFormatError, TiffResult,
    decoder::{Decoder, IfdDecoder, ifd::Value},
    tags::{ByteOrder, IfdPointer, Tag, Type, ValueBuffer},
};

use super::pixel_size;
use crate::{
    geometry::{LevelPx, PixelSize},
    slide::{
        SlideError,
        codecs::{Codec, ColorModel, Compression, Layout, TileFormat},
        damage::TileError,
        tiles::{Extent, TileGrid},
    },
    storage::FileReader,
};

/// Above scenes times planes times channels of any real file.
pub(super) const MAX_DIRECTORIES: usize = 10_000;

pub(super) struct Page {
    directory: Directory,
    pub size: Size2D<u32, LevelPx>,
    pub tile_size: Option<Size2D<u32, LevelPx>>,
    pub channel_count: usize,
    /// Flagged as a reduced-resolution image or a mask.
    pub is_secondary: bool,
    pub is_rotated: bool,
    pub pixel_size: Option<PixelSize>,
}

pub(super) struct TiffFile {
    decoder: RefCell<Decoder<BufReader<FileReader>>>,
    /// Of the first page.
    pub description: String,
    /// The top-level pages. There is at least one.
    pub pages: Vec<Page>,
}

pub(super) fn convert_error(path: &Path, error: TiffError) -> SlideError {
    match error {
        TiffError::UnsupportedError(reason) => SlideError::unsupported(path, reason),
        other => TileError::classify(&other).into_slide_error(path),
    }
}

/// Turns any error but an I/O error into `None`, for parts of a file that are optional.
pub(super) fn ignore_damage<T>(result: TiffResult<T>) -> TiffResult<Option<T>> {
    match result {
        Err(error) if !matches!(TileError::classify(&error), TileError::Decode(_)) => Err(error),
        result => Ok(result.ok()),
    }
}

impl TiffFile {
    pub fn open(file: FileReader) -> TiffResult<Self> {
        let mut decoder = Decoder::new(BufReader::new(file))?;
        let description = ignore_damage(read_description(&mut decoder))?.unwrap_or_default();
        let (mut next, mut visited) = (decoder.ifd_pointer(), HashSet::new());
        let mut tiff = Self { decoder: RefCell::new(decoder), description, pages: Vec::new() };
        while let Some(pointer) = next
            && visited.insert(pointer.0)
            && visited.len() <= MAX_DIRECTORIES
            && let Some(page) = ignore_damage(tiff.read_page(pointer))?
        {
            next = page.directory.next();
            tiff.pages.push(page);
        }
        if tiff.pages.is_empty() {
            return Err(TiffFormatError::ImageFileDirectoryNotFound.into());
        }
        Ok(tiff)
    }

    fn read_page(&self, pointer: IfdPointer) -> TiffResult<Page> {
        let mut decoder = self.decoder.borrow_mut();
        let directory = decoder.read_directory(pointer)?;
        let mut tags = decoder.read_directory_tags(&directory);
        let tile_width = tags.find_tag_unsigned(Tag::TileWidth)?;
        Ok(Page {
            size: size2(tags.get_tag_u32(Tag::ImageWidth)?, tags.get_tag_u32(Tag::ImageLength)?),
            tile_size: tile_width.zip(tags.find_tag_unsigned(Tag::TileLength)?).map(Size2D::from),
            channel_count: tags.find_tag_unsigned(Tag::SamplesPerPixel)?.unwrap_or(1),
            is_secondary: tags
                .get_tag_u32(Tag::NewSubfileType)
                .is_ok_and(|flags| flags & 0b101 != 0),
            is_rotated: tags.get_tag_u32(Tag::Orientation).is_ok_and(|orientation| orientation > 1),
            pixel_size: pixel_size::parse_resolution(&mut tags, &self.description),
            directory,
        })
    }

    pub fn read_sub_pages(&self, page: &Page) -> TiffResult<Vec<Page>> {
        let pointers =
            self.decoder.borrow_mut().read_directory_tags(&page.directory).get_tag(Tag::SubIfd);
        let pointers = ignore_damage(pointers.and_then(Value::into_ifd_vec))?.unwrap_or_default();
        let pages =
            pointers.into_iter().take(64).map(|pointer| ignore_damage(self.read_page(pointer)));
        pages.filter_map(Result::transpose).collect()
    }

    /// The inner error names the feature of a valid page that is not supported.
    pub fn read_grid(&self, page: &Page) -> TiffResult<Result<TileGrid, String>> {
        let mut decoder = self.decoder.borrow_mut();
        let is_big_endian = decoder.byte_order() == ByteOrder::BigEndian;
        let mut tags = decoder.read_directory_tags(&page.directory);
        let is_aperio = self.description.starts_with("Aperio");
        let format = match read_format(&mut tags, page, is_big_endian, is_aperio)? {
            Ok(format) => format,
            Err(feature) => return Ok(Err(feature)),
        };
        let (tile_size, offsets, lengths) = match page.tile_size {
            Some(tile_size) => (tile_size, Tag::TileOffsets, Tag::TileByteCounts),
            None => {
                let row_count = tags.find_tag_unsigned(Tag::RowsPerStrip)?.unwrap_or(u32::MAX);
                let strip_size = size2(page.size.width, row_count.min(page.size.height));
                (strip_size, Tag::StripOffsets, Tag::StripByteCounts)
            }
        };
        let extents =
            tags.get_tag_u64_vec(offsets)?.into_iter().zip(tags.get_tag_u64_vec(lengths)?);
        let extents: Vec<_> =
            extents.map(|(offset, length)| Extent { file_index: 0, offset, length }).collect();
        if page.size.is_empty() || tile_size.is_empty() {
            return Err(TiffFormatError::InconsistentSizesEncountered.into());
        }
        let (column_count, row_count) = TileGrid::count_tiles(page.size, tile_size);
        let tile_count = column_count * row_count;
        if Some(extents.len()) != tile_count.checked_mul(page.channel_count / format.channel_count)
        {
            return Err(TiffFormatError::InconsistentSizesEncountered.into());
        }
        let planes = extents.chunks(tile_count).map(<[_]>::to_vec).collect();
        Ok(Ok(TileGrid { size: page.size, tile_size, format, planes }))
    }
}

/// Some writers use Latin-1, which the tiff crate's string reader rejects.
fn read_description(decoder: &mut Decoder<BufReader<FileReader>>) -> TiffResult<String> {
    let mut buffer = ValueBuffer::empty(Type::BYTE);
    decoder.image_ifd().find_tag_buf(Tag::ImageDescription, &mut buffer)?;
    Ok(String::from_utf8_lossy(buffer.as_bytes()).trim_end_matches('\0').to_owned())
}

fn read_format(
    tags: &mut IfdDecoder<'_>,
    page: &Page,
    is_big_endian: bool,
    is_aperio: bool,
) -> TiffResult<Result<TileFormat, String>> {
    let mut get_first = |tag, default: u16| {
        let values = tags.find_tag_unsigned_vec::<u16>(tag)?.unwrap_or_default();
        TiffResult::Ok(values.first().copied().unwrap_or(default))
    };
    let (compression, bits) = (get_first(Tag::Compression, 1)?, get_first(Tag::BitsPerSample, 1)?);
    let photometric = get_first(Tag::PhotometricInterpretation, 1)?;
    let is_planar = get_first(Tag::PlanarConfiguration, 1)? == 2;
    let has_predictor = get_first(Tag::Predictor, 1)? == 2;
    let max_value = get_first(Tag::MaxSampleValue, u16::MAX)?;
    let is_unsigned = get_first(Tag::SampleFormat, 1)? == 1;
    if !is_unsigned || !(1..=16).contains(&bits) || !(1..=4).contains(&page.channel_count) {
        let kind = if is_unsigned { "unsigned" } else { "signed or floating-point" };
        return Ok(Err(format!("{} {kind} samples of {bits} bits", page.channel_count)));
    }

    let (bits, is_indexed) = (bits as u8, photometric == 3);
    let layout = Layout { bits, is_big_endian, has_predictor, is_indexed, is_planar: false };
    let codec = match compression {
        1 => Codec::Lossless(Compression::None, Layout { has_predictor: false, ..layout }),
        5 => Codec::Lossless(Compression::Lzw, layout),
        8 | 32946 => Codec::Lossless(Compression::Deflate, layout),
        32773 => Codec::Lossless(Compression::PackBits, layout),
        50000 | 34926 => Codec::Lossless(Compression::Zstandard, layout),
        7 if bits == 8 && (is_planar || [1, 3].contains(&page.channel_count)) => {
            let tables = tags.find_tag(Tag::JPEGTables)?.map(Value::into_u8_vec).transpose()?;
            Codec::Jpeg(tables.unwrap_or_default().into())
        }
        33003..=33005 | 34712 => Codec::Jpeg2000,
        _ => return Ok(Err(format!("{} compression", get_compression_name(compression)))),
    };
    let color_model = match (photometric, &codec) {
        (0, _) if page.channel_count == 1 => ColorModel::InvertedGrey,
        (3, _) if bits <= 8 => {
            ColorModel::Palette(to_palette(&tags.get_tag_u16_vec(Tag::ColorMap)?))
        }
        // Bio-Formats writes RGB under the same number.
        (2 | 6, Codec::Jpeg2000) if is_aperio && compression == 33003 => ColorModel::YCbCr,
        // Bio-Formats tags planar JPEG as YCbCr, and stores red, green and blue.
        (6, Codec::Jpeg(_)) if is_planar => ColorModel::Rgb,
        (6, Codec::Jpeg(_) | Codec::Jpeg2000) => ColorModel::YCbCr,
        (1 | 2, _) => ColorModel::Rgb,
        (5, _) => return Ok(Err("CMYK samples".to_owned())),
        (6, _) => return Ok(Err("YCbCr samples without JPEG compression".to_owned())),
        _ => return Ok(Err(format!("photometric interpretation {photometric}"))),
    };
    Ok(Ok(TileFormat {
        codec,
        color_model,
        channel_count: if is_planar { 1 } else { page.channel_count },
        significant_bits: (bits > 8).then(|| bits.min(16 - max_value.leading_zeros() as u8)),
    }))
}

/// `values` holds all reds, all greens, then all blues. They should have 16 bits, but some have 8.
fn to_palette(values: &[u16]) -> Arc<[[u8; 3]]> {
    let shift = if values.iter().all(|value| *value < 256) { 0 } else { 8 };
    let length = values.len() / 3;
    let get_color =
        |index| [0, 1, 2].map(|channel| (values[channel * length + index] >> shift) as u8);
    (0..length).map(get_color).collect()
}

fn get_compression_name(compression: u16) -> String {
    let name = match compression {
        2..=4 => "CCITT fax",
        6 => "old-style JPEG",
        7 => "12-bit or four-channel JPEG",
        22610 | 34934 => "JPEG XR",
        34887 => "LERC",
        34925 => "LZMA",
        34933 => "PNG",
        34927 | 50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        _ => return format!("TIFF type {compression}"),
    };
    name.to_owned()
}
