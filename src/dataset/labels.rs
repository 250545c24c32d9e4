//! A slide's outlines and points, and their GeoJSON file for one exported image.

use std::{io, path::Path};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::{
    annotation::{Annotations, FeatureWriter},
    geometry::{Grid, GridBox, Shape, SlideBox, SlidePoint},
    util::write_atomically,
};

const UNCLASSIFIED: &str = "unclassified";

pub struct Label {
    pub class: String,
    pub geometry: LabelGeometry,
}

pub enum LabelGeometry {
    Area(Shape),
    Point(SlidePoint),
}

impl Label {
    /// Leaves out empty outlines and QuPath's `Ignore*` areas.
    pub fn collect_from(annotations: &Annotations) -> Vec<Self> {
        let create_label = |class: &Option<String>, geometry| Self {
            class: class.clone().unwrap_or(UNCLASSIFIED.to_owned()),
            geometry,
        };
        let areas = annotations.areas.iter().filter(|area| !area.is_ignored()).filter_map(|area| {
            let shape = Some(area.shape()).filter(|shape| !shape.is_empty())?;
            Some(create_label(&area.class, LabelGeometry::Area(shape)))
        });
        let points = annotations
            .points
            .iter()
            .map(|point| create_label(&point.class, LabelGeometry::Point(point.position)));
        areas.chain(points).collect()
    }

    /// A point's box is one pixel.
    pub fn get_bounds(&self) -> SlideBox {
        match &self.geometry {
            LabelGeometry::Area(shape) => shape.bounds(),
            LabelGeometry::Point(point) => SlideBox::new(*point, *point).inflate(0.5, 0.5),
        }
    }

    pub fn intersects(&self, bounds: SlideBox) -> bool {
        match &self.geometry {
            LabelGeometry::Area(shape) => {
                shape.bounds().intersects(&bounds)
                    && !shape.intersection(&Shape::from_box(bounds)).is_empty()
            }
            LabelGeometry::Point(point) => bounds.contains(*point),
        }
    }
}

/// Clips `labels` to `area` of `grid`, and writes them in that image's pixels.
pub fn write_labels(path: &Path, grid: Grid, area: GridBox, labels: &[&Label]) -> io::Result<()> {
    let to_image = |vertex: (f64, f64)| {
        (((grid.point_from_slide(vertex.into()) - area.min.to_f64()) * 100.0).round() / 100.0)
            .to_tuple()
    };
    let image_shape = Shape::from_box(grid.to_slide(area.to_f64()));
    write_atomically(path, |file| {
        let mut writer = FeatureWriter::new(GzEncoder::new(file, Compression::default()))?;
        for label in labels {
            let properties = json!({"classification": {"name": label.class}}).to_string();
            match &label.geometry {
                LabelGeometry::Point(point) => {
                    writer.write_point(to_image(point.to_tuple()), properties.as_bytes())?
                }
                LabelGeometry::Area(shape) => {
                    let mut polygons: Vec<_> = shape
                        .intersection(&image_shape)
                        .polygons()
                        .iter()
                        .map(Shape::coordinates)
                        .collect();
                    polygons
                        .iter_mut()
                        .flatten()
                        .flatten()
                        .for_each(|vertex| *vertex = to_image(*vertex));
                    writer.write_multipolygon(&polygons, properties.as_bytes())?;
                }
            }
        }
        writer.finish()?.try_finish()
    })
}
