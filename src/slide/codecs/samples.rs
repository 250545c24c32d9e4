//! Decoded samples, and their conversion to 8-bit RGB.

use image::RgbImage;

use super::{ColorModel, DecodeError};

pub(super) enum Values {
    /// With the range 0 to 255, or palette indices.
    U8(Vec<u8>),
    U16(Vec<u16>),
}

/// Interleaved, in row-major order.
pub(in crate::slide) struct Samples {
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) channel_count: usize,
    pub(super) values: Values,
}

impl Samples {
    /// Interleaves single-channel `planes`. A single plane is returned as it is.
    pub fn interleave(mut planes: Vec<Self>) -> Result<Self, DecodeError> {
        if planes.len() == 1 {
            return Ok(planes.remove(0));
        }
        let (mut narrow, mut wide) = (Vec::new(), Vec::new());
        for plane in &planes {
            match &plane.values {
                Values::U8(values) => narrow.push(&values[..]),
                Values::U16(values) => wide.push(&values[..]),
            }
        }
        let values = match (narrow.is_empty(), wide.is_empty()) {
            (false, true) => Values::U8(interleave_planes(&narrow)),
            (true, false) => Values::U16(interleave_planes(&wide)),
            _ => return Err("the planes of the tile differ in bit depth".into()),
        };
        let height = planes.iter().map(|plane| plane.height).min().unwrap_or_default();
        Ok(Self { width: planes[0].width, height, channel_count: planes.len(), values })
    }

    /// The bits that the brightest colour sample needs, or `None` for 8-bit or black samples.
    pub(super) fn count_used_bits(&self) -> Option<u8> {
        let Values::U16(values) = &self.values else { return None };
        let color_count = if self.channel_count < 3 { 1 } else { 3 };
        let colors =
            values.chunks_exact(self.channel_count).flat_map(|pixel| &pixel[..color_count]);
        // Lossy compression overshoots the range slightly.
        let max = *colors.max()?;
        Some(((max - max / 16).checked_ilog2()? as u8 + 1).max(8))
    }

    pub(super) fn into_rgb(
        self,
        color_model: &ColorModel,
        significant_bits: Option<u8>,
    ) -> Result<RgbImage, DecodeError> {
        let values = match self.values {
            Values::U8(values) => values,
            Values::U16(values) => {
                let max = (1 << significant_bits.unwrap_or(16).clamp(8, 16)) - 1;
                let scale = 255.0 / max as f32;
                values.into_iter().map(|value| (f32::from(value) * scale + 0.5) as u8).collect()
            }
        };
        let pixels = values.chunks_exact(self.channel_count);
        let mut rgb: Vec<u8> = match (color_model, self.channel_count) {
            (ColorModel::Palette(colors), _) => pixels
                .flat_map(|pixel| colors.get(usize::from(pixel[0])).copied().unwrap_or_default())
                .collect(),
            (ColorModel::InvertedGrey, _) => pixels.flat_map(|pixel| [255 - pixel[0]; 3]).collect(),
            (_, 1) => pixels.flat_map(|pixel| [pixel[0]; 3]).collect(),
            (_, 2) => {
                pixels.flat_map(|pixel| composite_over_white([pixel[0]; 3], pixel[1])).collect()
            }
            (_, 3) => values,
            _ => pixels
                .flat_map(|pixel| composite_over_white([pixel[0], pixel[1], pixel[2]], pixel[3]))
                .collect(),
        };
        let pixels = rgb.as_chunks_mut::<3>().0.iter_mut();
        match color_model {
            ColorModel::Bgr => pixels.for_each(|pixel| pixel.swap(0, 2)),
            ColorModel::YCbCr if self.channel_count >= 3 => {
                pixels.for_each(|pixel| *pixel = convert_ycbcr(*pixel));
            }
            _ => {}
        }
        Ok(RgbImage::from_raw(self.width, self.height, rgb).ok_or("the tile is truncated")?)
    }
}

pub(super) fn interleave_planes<T: Copy + Default>(planes: &[&[T]]) -> Vec<T> {
    let length = planes.iter().map(|plane| plane.len()).min().unwrap_or_default();
    let mut values = vec![T::default(); length * planes.len()];
    for (channel, plane) in planes.iter().enumerate() {
        for (pixel, value) in values.chunks_exact_mut(planes.len()).zip(*plane) {
            pixel[channel] = *value;
        }
    }
    values
}

pub(in crate::slide) fn composite_over_white(color: [u8; 3], alpha: u8) -> [u8; 3] {
    color.map(|value| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8)
}

/// JFIF's conversion.
fn convert_ycbcr(pixel: [u8; 3]) -> [u8; 3] {
    let [y, blue, red] = pixel.map(f32::from);
    let (y, blue, red) = (y + 0.5, blue - 128.0, red - 128.0);
    [y + 1.402 * red, y - 0.34414 * blue - 0.71414 * red, y + 1.772 * blue].map(|value| value as u8)
}

/// In a brightfield image, red, green and blue vary about equally. Chroma varies far less than
/// luma, and stays near 128.
pub(super) fn detect_color_model(probes: &[Samples]) -> Option<ColorModel> {
    let (mut count, mut sums, mut squares) = (0.0, [0.0; 3], [0.0; 3]);
    for probe in probes.iter().filter(|probe| probe.channel_count == 3) {
        let Values::U8(values) = &probe.values else { continue };
        // Padding is often zero in every channel.
        for pixel in values.as_chunks::<3>().0.iter().filter(|pixel| pixel[0] > 8) {
            count += 1.0;
            for (channel, value) in pixel.map(f64::from).into_iter().enumerate() {
                sums[channel] += value;
                squares[channel] += value * value;
            }
        }
    }
    let means = sums.map(|sum| sum / count);
    let deviations = [0, 1, 2]
        .map(|channel| (squares[channel] / count - means[channel].powi(2)).max(0.0).sqrt());
    let ratio = deviations[1].max(deviations[2]) / deviations[0];
    let chroma_offset = (means[1] - 128.0).abs().max((means[2] - 128.0).abs());
    match (deviations[0] > 5.0, chroma_offset) {
        (true, _) if ratio > 0.8 => Some(ColorModel::Rgb),
        (true, ..45.0) if ratio < 0.5 => Some(ColorModel::YCbCr),
        (false, ..12.0) if means[0] > 180.0 => Some(ColorModel::YCbCr),
        (false, 60.0..) => Some(ColorModel::Rgb),
        _ => None,
    }
}
