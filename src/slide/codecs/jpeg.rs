//! Decodes JPEG with libjpeg-turbo, which reports truncation where other decoders fill in grey.

use image::RgbImage;
use turbojpeg::{
    Colorspace, DecompressHeader, Decompressor, Image, PixelFormat, ScalingFactor, Subsamp,
};

use super::{ColorModel, DecodeError, Samples, TileFormat, TileShape, samples::Values};

const START_OF_IMAGE: [u8; 2] = [0xFF, 0xD8];
const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
/// Tells the decoder that the samples are RGB, which Aperio states only in the TIFF tags.
/// A tile's own JFIF or Adobe marker takes precedence.
const ADOBE_RGB_MARKER: &[u8] = b"\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00";
/// More bytes than this after the last block indicate corrupt entropy-coded data.
const MAX_PADDING_BYTES: usize = 1024;

pub(super) fn decode_tile(
    bytes: &[u8],
    tables: &[u8],
    format: &TileFormat,
    shape: &TileShape,
    reduction: u32,
) -> Result<Samples, DecodeError> {
    let body = bytes.strip_prefix(&START_OF_IMAGE).ok_or("the tile is not a JPEG stream")?;
    let tables = tables.strip_prefix(&START_OF_IMAGE).unwrap_or(tables);
    let tables = tables.strip_suffix(&END_OF_IMAGE).unwrap_or(tables);
    let mut stream = [&START_OF_IMAGE, tables, body].concat();
    let mut decompressor = Decompressor::new()?;
    let header = decompressor.read_header(&stream)?;
    shape.check(header.width as u32, header.height as u32)?;
    // Only chroma is ever subsampled, so such a stream is YCbCr whatever its container states.
    if format.color_model == ColorModel::Rgb && header.subsamp == Subsamp::None {
        stream.splice(2..2, ADOBE_RGB_MARKER.iter().copied());
    }
    let pixel_format = if format.channel_count == 1 { PixelFormat::GRAY } else { PixelFormat::RGB };
    decompress(&mut decompressor, &stream, &header, pixel_format, reduction)
}

pub(in crate::slide) fn decode_file(bytes: &[u8]) -> Result<RgbImage, DecodeError> {
    let mut decompressor = Decompressor::new()?;
    let header = decompressor.read_header(bytes)?;
    let is_cmyk = matches!(header.colorspace, Colorspace::CMYK | Colorspace::YCCK);
    let pixel_format = if is_cmyk { PixelFormat::CMYK } else { PixelFormat::RGB };
    let mut samples = decompress(&mut decompressor, bytes, &header, pixel_format, 1)?;
    if let Values::U8(values) = &mut samples.values
        && is_cmyk
    {
        // As Adobe defined it, a JPEG stores each ink inverted.
        let to_rgb = |[inks @ .., black]: [u8; 4]| {
            inks.map(|ink| ((u16::from(ink) * u16::from(black) + 127) / 255) as u8)
        };
        *values = values.as_chunks().0.iter().copied().flat_map(to_rgb).collect();
        samples.channel_count = 3;
    }
    samples.into_rgb(&ColorModel::Rgb, None)
}

fn decompress(
    decompressor: &mut Decompressor,
    stream: &[u8],
    header: &DecompressHeader,
    format: PixelFormat,
    reduction: u32,
) -> Result<Samples, DecodeError> {
    let factor = ScalingFactor::new(1, reduction as usize);
    decompressor.set_scaling_factor(factor)?;
    decompressor.set_accept_warnings(true);
    let (width, height) = (factor.scale(header.width), factor.scale(header.height));
    let pitch = width * format.size();
    let mut values = vec![0; pitch * height];
    decompressor
        .decompress(stream, Image { pixels: &mut values[..], width, pitch, height, format })?;
    if let Some(warning) = decompressor.warning().filter(|warning| !is_padding(warning, stream)) {
        return Err(warning.into());
    }
    let (width, height) = (width as u32, height as u32);
    Ok(Samples { width, height, channel_count: format.size(), values: Values::U8(values) })
}

/// Whether `warning` is only about a run of one byte between the last block and the end marker.
fn is_padding(warning: &str, stream: &[u8]) -> bool {
    let length = warning
        .strip_suffix(" extraneous bytes before marker 0xd9")
        .and_then(|start| start.rsplit(' ').next()?.parse::<usize>().ok());
    let end = stream.windows(2).rposition(|marker| marker == END_OF_IMAGE);
    let padding =
        length.zip(end).and_then(|(length, end)| stream.get(end.checked_sub(length)?..end));
    padding.is_some_and(|padding| {
        padding.len() <= MAX_PADDING_BYTES && padding.iter().all(|byte| *byte == padding[0])
    })
}
