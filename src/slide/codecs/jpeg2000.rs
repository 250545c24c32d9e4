//! Decodes JPEG 2000 and High-Throughput JPEG 2000 with OpenJPEG.

use jpeg2k::{DecodeParameters, DumpImage, ImageComponent};

use super::{DecodeError, Samples, TileShape, samples::Values};

pub(super) fn decode(
    bytes: &[u8],
    channel_count: usize,
    shape: &TileShape,
    reduction: u32,
) -> Result<Samples, DecodeError> {
    let parameters = DecodeParameters::new().strict(true).reduce(reduction.ilog2());
    let tile = DumpImage::from_bytes_with(bytes, parameters)?;
    shape.check(tile.img.orig_width(), tile.img.orig_height())?;
    let component_count = tile.img.num_components() as usize;
    if component_count != channel_count {
        return Err(
            format!("the tile has {component_count} components, expected {channel_count}").into()
        );
    }
    tile.decode()?;

    let components = tile.img.components();
    let is_valid = |component: &ImageComponent| {
        (8..=16).contains(&component.precision())
            && !component.is_signed()
            && component.width().min(component.height()) > 0
    };
    if !components.iter().all(is_valid) {
        return Err("a component of the tile is empty, signed, or not of 8 to 16 bits".into());
    }
    let [width, height] =
        [shape.width, tile.img.orig_height()].map(|side| side.div_ceil(reduction));
    let size = (width as usize, height as usize);
    let values = match components[0].precision() {
        8 => Values::U8(interleave_components(components, size, |value| value as u8)),
        _ => Values::U16(interleave_components(components, size, |value| value as u16)),
    };
    Ok(Samples { width, height, channel_count, values })
}

/// Upsamples chroma that is stored at a lower resolution than luma.
fn interleave_components<T: Copy + Default>(
    components: &[ImageComponent],
    (width, height): (usize, usize),
    convert: impl Fn(i32) -> T,
) -> Vec<T> {
    let channel_count = components.len();
    let mut values = vec![T::default(); width * height * channel_count];
    for (channel, component) in components.iter().enumerate() {
        let (column_count, row_count) = (component.width() as usize, component.height() as usize);
        let columns: Vec<_> = (0..width).map(|x| x * column_count / width).collect();
        for (y, row) in values.chunks_exact_mut(width * channel_count).enumerate() {
            let source = &component.data()[y * row_count / height * column_count..][..column_count];
            for (pixel, &x) in row.chunks_exact_mut(channel_count).zip(&columns) {
                pixel[channel] = convert(source[x]);
            }
        }
    }
    values
}
