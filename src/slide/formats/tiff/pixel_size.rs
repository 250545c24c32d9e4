//! Where a TIFF states its pixel size.

use tiff::{
    decoder::{IfdDecoder, ifd::Value},
    tags::Tag,
};

use crate::geometry::{Mpp, PixelSize};

/// The microns in a length unit, as OME and ImageJ spell it.
pub(super) fn parse_unit(unit: &str) -> Option<f64> {
    Some(match unit {
        "pm" => 1e-6,
        "\u{c5}" | "\u{212b}" => 1e-4,
        "nm" => 1e-3,
        // The replacement character stands for a micro sign in Latin-1.
        "\u{b5}m" | "\u{3bc}m" | "\u{fffd}m" | "\\u00B5m" | "um" | "micron" | "microns"
        | "micrometer" | "micrometre" => 1.0,
        "thou" => 25.4,
        "pt" => 25_400.0 / 72.0,
        "mm" => 1e3,
        "li" => 25_400.0 / 12.0,
        "cm" => 1e4,
        "in" | "inch" => 25_400.0,
        "dm" => 1e5,
        "ft" => 304_800.0,
        "m" | "meter" => 1e6,
        _ => return None,
    })
}

/// The value of `key` in the `key=value` lines of ImageJ's description.
pub(super) fn get_imagej_value<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = description.starts_with("ImageJ=").then(|| description.lines())?;
    lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim()))
}

pub(super) fn parse_aperio(description: &str) -> Option<PixelSize> {
    let mut fields = description.starts_with("Aperio").then(|| description.split('|'))?;
    let value = fields.find_map(|field| field.trim().strip_prefix("MPP = "))?;
    Some(PixelSize::square(Mpp(value.replace(',', ".").parse().ok()?)))
}

pub(super) fn parse_resolution(tags: &mut IfdDecoder<'_>, description: &str) -> Option<PixelSize> {
    let microns_per_unit = match tags.get_tag_u32(Tag::ResolutionUnit) {
        Ok(2) => 25_400.0,
        Ok(3) => 10_000.0,
        _ => parse_unit(get_imagej_value(description, "unit")?)?,
    };
    let mut parse_axis = |tag| match tags.get_tag(tag).ok()? {
        Value::Rational(pixels @ 1.., units) => {
            Some(Mpp(microns_per_unit * f64::from(units) / f64::from(pixels)))
        }
        _ => None,
    };
    Some(PixelSize { x: parse_axis(Tag::XResolution)?, y: parse_axis(Tag::YResolution)? })
}
