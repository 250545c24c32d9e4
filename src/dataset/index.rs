//! The entries of a dataset directory, and the label file beside each image.

use std::path::{Path, PathBuf};

use euclid::Vector2D;
use image::{ImageBuffer, Luma};

use super::table;
use crate::{
    annotation::{Annotation, Annotations},
    error::Error,
    geometry::SlidePx,
    util::files,
};

const MAX_TEXT_BYTES: u64 = 256 << 20;

pub struct Entry {
    pub file: PathBuf,
    pub mpp: Option<f64>,
}

pub enum Labels {
    Polygons(Vec<Annotation>),
    /// Of a file that has no polygon.
    Points,
    /// 0 is background, and every other value one object.
    Mask(ImageBuffer<Luma<u16>, Vec<u16>>),
}

pub fn list_entries(directory: &Path, split: &str) -> Result<Vec<Entry>, Error> {
    let rows = table::read_rows(directory)?
        .into_iter()
        .filter(|row| row.split.eq_ignore_ascii_case(split));
    let entries: Vec<_> =
        rows.map(|row| Entry { file: directory.join(row.file), mpp: row.mpp }).collect();
    if entries.is_empty() {
        return Err(create_unusable_error(
            &directory.join(table::FILE_NAME),
            format!(
                "no row has the split {split:?}; `lamella dataset` sets it with --holdout or --split"
            ),
        ));
    }
    Ok(entries)
}

/// GeoJSON, or XML by its name. `origin` is the scanned area's corner in the slide's file.
pub fn read_annotations(path: &Path, origin: Vector2D<f64, SlidePx>) -> Result<Annotations, Error> {
    let text = files::read_text(path, MAX_TEXT_BYTES)
        .map_err(|error| create_unusable_error(path, error))?;
    let parsed = match files::has_extension(path, "xml") {
        true => Annotations::from_xml(&text, origin),
        false => Annotations::from_text(&text),
    };
    parsed.map_err(|reason| create_unusable_error(path, reason))
}

pub enum LabelFile {
    Polygons(PathBuf),
    Mask(PathBuf),
}

/// Polygons take precedence over a mask.
pub fn find_label_file(image: &Path) -> Option<LabelFile> {
    let find = |extension: &str| Some(image.with_extension(extension)).filter(|path| path.exists());
    let polygons = find("geojson.gz").or_else(|| find("geojson")).map(LabelFile::Polygons);
    polygons.or_else(|| find("mask.png").map(LabelFile::Mask))
}

impl Entry {
    /// The areas and the points, each of which is one cell.
    pub fn read_cell_labels(&self) -> Result<Annotations, Error> {
        let Some(LabelFile::Polygons(path)) = find_label_file(&self.file) else {
            self.labels()?;
            let reason = "a detector is scored against polygons or points, and it has only a mask";
            return Err(create_unusable_error(&self.file, reason));
        };
        read_annotations(&path, Vector2D::zero())
    }

    pub fn labels(&self) -> Result<Labels, Error> {
        let path = match find_label_file(&self.file) {
            Some(LabelFile::Polygons(path)) => {
                let Annotations { areas, points, .. } = read_annotations(&path, Vector2D::zero())?;
                return Ok(match areas.is_empty() && !points.is_empty() {
                    true => Labels::Points,
                    false => Labels::Polygons(areas),
                });
            }
            Some(LabelFile::Mask(path)) => path,
            None => {
                return Err(create_unusable_error(
                    &self.file,
                    "it has no .geojson.gz, .geojson or .mask.png beside it",
                ));
            }
        };
        let image = image::open(&path).map_err(|error| create_unusable_error(&path, error))?;
        let is_8_bit = image.color().bytes_per_pixel() == image.color().channel_count();
        let mut values = image.into_luma16();
        if is_8_bit {
            // The conversion scaled the values to 16 bits.
            values.iter_mut().for_each(|value| *value /= 257);
        }
        Ok(Labels::Mask(values))
    }
}

pub fn create_unusable_error(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{} cannot be used: {reason}", path.display()))
}
