//! Changes to an image that imitate another scanner or staining batch.

use image::{
    RgbImage,
    imageops::{self, FilterType},
};
use serde::Serialize;
use turbojpeg::{Image, PixelFormat, Subsamp};

use crate::{
    error::{Error, Result},
    geometry::Mpp,
};

const MPP_AT_20X: f64 = 0.5;
const BLUR_SIGMA_UM: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Perturbation {
    #[serde(rename = "jpeg_420_q70")]
    SubsampledJpeg,
    #[serde(rename = "jpeg_rgb_q40")]
    RgbJpeg,
    #[serde(rename = "20x_q70")]
    JpegAt20x,
    Blur,
    WeakStain,
    StrongStain,
}

impl Perturbation {
    pub const ALL: [Self; 6] = [
        Self::SubsampledJpeg,
        Self::RgbJpeg,
        Self::JpegAt20x,
        Self::Blur,
        Self::WeakStain,
        Self::StrongStain,
    ];

    /// Returns the changed image and its pixel size.
    pub fn apply(self, image: &RgbImage, mpp: Mpp) -> Result<(RgbImage, Mpp)> {
        let changed = match self {
            Self::SubsampledJpeg => compress_subsampled(image)?,
            Self::RgbJpeg => compress_rgb(image)?,
            Self::JpegAt20x => compress_subsampled(&reduce_to_20x(image, mpp))?,
            Self::Blur => imageops::blur(image, (BLUR_SIGMA_UM / mpp.0) as f32),
            Self::WeakStain => scale_optical_density(image, 0.75),
            Self::StrongStain => scale_optical_density(image, 1.3),
        };
        let mpp = Mpp(mpp.0 * f64::from(image.width()) / f64::from(changed.width()));
        Ok((changed, mpp))
    }
}

fn reduce_to_20x(image: &RgbImage, mpp: Mpp) -> RgbImage {
    // An integer factor, as between a scanner's objectives or pyramid levels.
    let factor = (MPP_AT_20X / mpp.0).round().max(1.0) as u32;
    let [width, height] = [image.width(), image.height()].map(|side| side.div_ceil(factor));
    imageops::resize(image, width, height, FilterType::CatmullRom)
}

fn compress_subsampled(image: &RgbImage) -> Result<RgbImage> {
    let mut result = image.clone();
    result.copy_from_slice(&round_trip_jpeg(image, image.width(), PixelFormat::RGB, 70)?);
    Ok(result)
}

/// An RGB JPEG has no colour transform, so it equals three greyscale ones.
fn compress_rgb(image: &RgbImage) -> Result<RgbImage> {
    let mut result = image.clone();
    for channel in 0..3 {
        let plane: Vec<_> = image.pixels().map(|pixel| pixel[channel]).collect();
        let decoded = round_trip_jpeg(&plane, image.width(), PixelFormat::GRAY, 40)?;
        result.pixels_mut().zip(decoded).for_each(|(pixel, value)| pixel[channel] = value);
    }
    Ok(result)
}

fn round_trip_jpeg(
    pixels: &[u8],
    width: u32,
    format: PixelFormat,
    quality: i32,
) -> Result<Vec<u8>> {
    let pitch = width as usize * format.size();
    let image =
        Image { pixels, width: width as usize, pitch, height: pixels.len() / pitch, format };
    let subsampling = if format == PixelFormat::GRAY { Subsamp::Gray } else { Subsamp::Sub2x2 };
    turbojpeg::compress(image, quality, subsampling)
        .and_then(|encoded| turbojpeg::decompress(&encoded, format))
        .map(|decoded| decoded.pixels)
        .map_err(Error::internal)
}

fn scale_optical_density(image: &RgbImage, factor: f32) -> RgbImage {
    let table: [u8; 256] =
        std::array::from_fn(|value| (255.0 * (value as f32 / 255.0).powf(factor)).round() as u8);
    let mut result = image.clone();
    result.iter_mut().for_each(|value| *value = table[usize::from(*value)]);
    result
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    #[test]
    fn stain_factor_scales_optical_density() {
        let image = RgbImage::from_pixel(1, 1, Rgb([255, 16, 0]));
        let (weak, _) = Perturbation::WeakStain.apply(&image, Mpp(0.5)).unwrap();
        assert_eq!(weak.as_raw(), &[255, 32, 0]);
    }

    #[test]
    fn only_subsampled_jpeg_removes_alternating_colours_and_only_40x_is_reduced() {
        let image =
            RgbImage::from_fn(32, 16, |x, _| Rgb([if x % 2 == 0 { 40 } else { 200 }, 90, 90]));
        let apply = |perturbation: Perturbation, mpp| perturbation.apply(&image, Mpp(mpp)).unwrap();
        let measure_contrast =
            |(image, _): (RgbImage, Mpp)| image[(4, 4)][0].abs_diff(image[(5, 4)][0]);
        assert!(measure_contrast(apply(Perturbation::RgbJpeg, 0.5)) > 130);
        assert!(measure_contrast(apply(Perturbation::SubsampledJpeg, 0.5)) < 70);
        assert!(measure_contrast(apply(Perturbation::Blur, 0.25)) < 10);
        for (mpp, expected_width, expected_mpp) in [(0.26, 16, 0.52), (0.46, 32, 0.46)] {
            let (reduced, mpp) = apply(Perturbation::JpegAt20x, mpp);
            assert_eq!((reduced.width(), mpp.0), (expected_width, expected_mpp));
        }
    }
}
