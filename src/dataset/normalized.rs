//! A dataset directory as JSON lines, so that the training recipes need no parser of their own.

use std::{io::Write, path::Path};

use serde_json::{Value, json};

use super::{
    index::{LabelFile, find_label_file, read_annotations},
    table::{IndexRow, read_rows},
};
use crate::{error::Result, slide::Slide};

/// One line for each row of `index.csv`, or for each row of `split`.
pub fn write_normalized(
    directory: &Path,
    split: Option<&str>,
    writer: &mut dyn Write,
) -> Result<()> {
    let is_selected =
        |row: &IndexRow| split.is_none_or(|split| row.split.eq_ignore_ascii_case(split));
    for row in read_rows(directory)?.into_iter().filter(is_selected) {
        let file = std::path::absolute(directory.join(&row.file))?;
        let (mut mask, mut annotations, mut points) = (None, None, Vec::new());
        match find_label_file(&file) {
            Some(LabelFile::Mask(path)) => mask = Some(path),
            Some(LabelFile::Polygons(path)) => {
                let read = read_annotations(&path, euclid::Vector2D::zero())?;
                let areas = read.areas.iter();
                annotations = Some(Value::from_iter(
                    areas.map(|area| json!({"class": area.class, "polygons": area.polygons})),
                ));
                points.extend(
                    read.points
                        .iter()
                        .map(|point| json!({"class": point.class, "position": point.position})),
                );
            }
            None => {}
        }
        let line = json!({
            "file": file.to_string_lossy(),
            "split": row.split.to_lowercase(),
            "mpp": row.mpp.or_else(|| read_stated_mpp(&file)),
            "group": row.group,
            "mask": mask.as_deref().map(Path::to_string_lossy),
            "annotations": annotations,
            "points": points,
        });
        writeln!(writer, "{line}")?;
    }
    Ok(())
}

fn read_stated_mpp(image: &Path) -> Option<f64> {
    let pixel_size = Slide::open(image).ok()?.metadata.pixel_size?;
    pixel_size.is_plausible().then(|| pixel_size.mean().0)
}
