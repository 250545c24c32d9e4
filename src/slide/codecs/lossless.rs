//! Decodes general-purpose compression and JPEG-LS.

use std::io::Read;

use charls::CharLS;
use weezl::{BitOrder, LzwStatus};

use super::{
    DecodeError, Samples, TileShape,
    samples::{Values, interleave_planes},
};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::slide) enum Compression {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstandard,
    /// CZI's "zstd1": a header, and optionally the low bytes of all samples before the high bytes.
    CziZstandard,
}

/// How the decompressed bytes hold samples.
#[derive(Clone, Copy, Default)]
pub(in crate::slide) struct Layout {
    /// From 1 to 16. Other than 8 and 16, they are packed from the most significant bit.
    pub bits: u8,
    pub is_big_endian: bool,
    /// TIFF's horizontal differencing.
    pub has_predictor: bool,
    /// One tile holds all channels, one after the other.
    pub is_planar: bool,
    /// Samples under 8 bits are palette indices, and are not scaled.
    pub is_indexed: bool,
}

pub(super) fn decode(
    bytes: Vec<u8>,
    compression: Compression,
    layout: Layout,
    channel_count: usize,
    shape: &TileShape,
) -> Result<Samples, DecodeError> {
    let row_length = shape.width as usize * channel_count;
    let row_bytes = (row_length * usize::from(layout.bits)).div_ceil(8);
    let mut bytes = decompress(bytes, compression, row_bytes * *shape.heights.end() as usize)?;
    let height = (bytes.len() / row_bytes) as u32;
    shape.check(shape.width, height)?;
    bytes.truncate(height as usize * row_bytes);

    let mut values = match layout.bits {
        8 => Values::U8(bytes),
        16 if layout.is_big_endian => {
            Values::U16(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect())
        }
        16 => Values::U16(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect()),
        bits => {
            let rows = bytes.chunks_exact(row_bytes);
            let values =
                rows.flat_map(|row| (0..row_length).map(move |index| unpack(row, index, bits)));
            match bits {
                9.. => Values::U16(values.collect()),
                _ if layout.is_indexed => Values::U8(values.map(|value| value as u8).collect()),
                _ => Values::U8(
                    values.map(|value| (value * 255 / ((1 << bits) - 1)) as u8).collect(),
                ),
            }
        }
    };
    match &mut values {
        Values::U8(values) => {
            restore_order(values, layout, row_length, channel_count, u8::wrapping_add)
        }
        Values::U16(values) => {
            restore_order(values, layout, row_length, channel_count, u16::wrapping_add)
        }
    }
    Ok(Samples { width: shape.width, height, channel_count, values })
}

fn unpack(row: &[u8], index: usize, bits: u8) -> u16 {
    let offset = index * usize::from(bits);
    let window = [0, 1, 2, 3].map(|byte| row.get(offset / 8 + byte).copied().unwrap_or_default());
    (u32::from_be_bytes(window) << (offset % 8) >> (32 - bits)) as u16
}

/// Reverses the predictor, and interleaves planar channels.
fn restore_order<T: Copy + Default>(
    values: &mut Vec<T>,
    layout: Layout,
    row_length: usize,
    channel_count: usize,
    add: impl Fn(T, T) -> T,
) {
    if layout.has_predictor {
        for row in values.chunks_exact_mut(row_length) {
            for index in channel_count..row.len() {
                row[index] = add(row[index], row[index - channel_count]);
            }
        }
    }
    if layout.is_planar {
        *values =
            interleave_planes(&values.chunks(values.len() / channel_count).collect::<Vec<_>>());
    }
}

/// Returns at most `max_length` bytes.
fn decompress(
    mut bytes: Vec<u8>,
    compression: Compression,
    max_length: usize,
) -> Result<Vec<u8>, DecodeError> {
    let read_all = |reader: &mut dyn Read| {
        let mut output = Vec::with_capacity(max_length + 1);
        // The read of one more byte reaches the end of the stream, and so verifies its checksum.
        reader.take(max_length as u64 + 1).read_to_end(&mut output)?;
        Ok::<_, DecodeError>(output)
    };
    bytes = match compression {
        Compression::None => bytes,
        Compression::Lzw => decompress_lzw(&bytes, max_length)?,
        Compression::Deflate => read_all(&mut flate2::bufread::ZlibDecoder::new(&bytes[..]))?,
        Compression::PackBits => decompress_packbits(&bytes, max_length),
        Compression::Zstandard => {
            read_all(&mut ruzstd::decoding::StreamingDecoder::new(&bytes[..])?)?
        }
        Compression::CziZstandard => {
            let (is_split, stream) = match &bytes[..] {
                [1, stream @ ..] => (false, stream),
                [3, 1, flags, stream @ ..] => (flags & 1 == 1, stream),
                _ => return Err("the tile has an invalid zstd1 header".into()),
            };
            let output = decompress(stream.to_vec(), Compression::Zstandard, max_length)?;
            let (low, high) = output.split_at(output.len() / 2);
            if is_split { interleave_planes(&[low, high]) } else { output }
        }
    };
    bytes.truncate(max_length);
    Ok(bytes)
}

fn decompress_lzw(mut input: &[u8], max_length: usize) -> Result<Vec<u8>, DecodeError> {
    // Some writers omit the end code, or put padding after the last sample.
    let mut decoder = weezl::decode::Configuration::with_tiff_size_switch(BitOrder::Msb, 8)
        .with_yield_on_full_buffer(true)
        .build();
    let (mut output, mut length) = (vec![0; max_length], 0);
    while length < max_length {
        let result = decoder.decode_bytes(input, &mut output[length..]);
        (input, length) = (&input[result.consumed_in..], length + result.consumed_out);
        if !matches!(result.status?, LzwStatus::Ok) {
            break;
        }
    }
    output.truncate(length);
    Ok(output)
}

fn decompress_packbits(mut input: &[u8], max_length: usize) -> Vec<u8> {
    let mut output = Vec::with_capacity(max_length);
    while output.len() < max_length
        && let [header, value, ..] = *input
    {
        let consumed = match usize::from(header) {
            128 => 1,
            header @ 129.. => {
                output.resize(output.len() + 257 - header, value);
                2
            }
            header => {
                let end = input.len().min(header + 2);
                output.extend(&input[1..end]);
                end
            }
        };
        input = &input[consumed..];
    }
    output
}

pub(super) fn decode_jpeg_ls(
    bytes: &[u8],
    channel_count: usize,
    shape: &TileShape,
) -> Result<Samples, DecodeError> {
    // A decoder reads one stream only.
    let frame = CharLS::default().get_frame_info(bytes)?;
    shape.check(frame.width, frame.height)?;
    if frame.component_count as usize != channel_count {
        let count = frame.component_count;
        return Err(format!("the tile has {count} components, expected {channel_count}").into());
    }
    let layout = Layout {
        bits: if frame.bits_per_sample > 8 { 16 } else { 8 },
        is_big_endian: cfg!(target_endian = "big"),
        is_planar: count_first_scan_components(bytes) == Some(1),
        ..Layout::default()
    };
    decode(CharLS::default().decode(bytes)?, Compression::None, layout, channel_count, shape)
}

/// CharLS returns planes if each component has its own scan, and its bindings do not tell.
fn count_first_scan_components(bytes: &[u8]) -> Option<u8> {
    let mut segment = bytes.get(2..)?;
    loop {
        segment = match *segment {
            [0xFF, 0xFF, ..] => &segment[1..],
            [0xFF, 0xDA, _, _, count, ..] => return Some(count),
            [0xFF, _, high, low, ..] => {
                segment.get(2 + usize::from(u16::from_be_bytes([high, low]))..)?
            }
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_bytes_decode_to_the_tile_size_or_fail() {
        use Compression::*;
        let mut rng = fastrand::Rng::with_seed(3);
        let (shape, mut decoded_count) = (TileShape { width: 5, heights: 3..=4 }, 0);
        for _ in 0..5000 {
            let bytes = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect();
            let compression = rng.choice([None, Lzw, Deflate, PackBits, Zstandard, CziZstandard]);
            let (bits, has_predictor, is_planar) = (rng.u8(1..=16), rng.bool(), rng.bool());
            let layout = Layout { bits, has_predictor, is_planar, ..Layout::default() };
            if let Ok(samples) =
                decode(bytes, compression.unwrap(), layout, rng.usize(1..=4), &shape)
            {
                let image = samples.into_rgb(&super::super::ColorModel::Rgb, Some(bits)).unwrap();
                assert!(shape.check(image.width(), image.height()).is_ok());
                decoded_count += 1;
            }
        }
        assert!(decoded_count > 500, "{decoded_count}");
    }
}
