//! The polygons to which a job or a count is restricted.

use std::{io, path::Path, sync::Arc};

use euclid::Vector2D;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, json, value::RawValue};

use super::{Annotation, Annotations, FeatureWriter};
use crate::{
    geometry::{Shape, SlideBox, SlidePoint, SlideSize},
    storage,
};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_VERTICES: usize = 200_000;
const MAX_PERIMETER_PIXELS: f64 = 5e7;
const MAX_POLYGONS: usize = 5_000;
/// The key under which a region that is not yet aligned is serialised.
const UNALIGNED_KEY: &str = "unaligned";

/// A validated region. A user's input enters through one of the `from_` functions;
/// `Deserialize` reads back only what `Serialize` wrote, and does not validate it again.
#[derive(Clone, Debug)]
pub struct Region {
    pub features: Arc<[RegionFeature]>,
    /// The number of points and lines that came with the polygons.
    pub skipped_feature_count: usize,
    /// False for XML, which counts from the corner of the file's image, until [`Self::align_to`].
    is_aligned: bool,
}

#[derive(Debug)]
pub struct RegionFeature {
    pub name: Option<String>,
    pub class: Option<String>,
    pub shape: Shape,
}

impl Region {
    /// A JSON string is the text of an annotation file.
    pub fn from_geojson(document: &Value) -> Result<Self, String> {
        match document {
            Value::String(text) => Self::from_text(text),
            _ => Self::validate(Annotations::from_geojson(document)?),
        }
    }

    /// Accepts GeoJSON, and ASAP's and Aperio's XML.
    pub fn from_text(text: &str) -> Result<Self, String> {
        if !text.trim_start().starts_with('<') {
            return Self::validate(Annotations::from_text(text)?);
        }
        let region = Self::validate(Annotations::from_xml(text, Vector2D::zero())?)?;
        Ok(Self { is_aligned: false, ..region })
    }

    pub fn from_file(path: &str) -> Result<Self, String> {
        let text = storage::read_text(Path::new(path), MAX_FILE_BYTES)
            .map_err(|error| error.to_string())?;
        Self::from_text(&text)
    }

    /// Converts a region from XML to the coordinates of a slide whose scanned area starts at `origin`.
    pub fn align_to(self, origin: [u32; 2]) -> Self {
        if self.is_aligned {
            return self;
        }
        let [left, top] = origin.map(f64::from);
        let translate_feature = |feature: &RegionFeature| {
            let translate_ring = |ring: Vec<(f64, f64)>| {
                ring.into_iter().map(|(x, y)| SlidePoint::new(x - left, y - top)).collect()
            };
            let polygons = feature.shape.polygons().iter().map(Shape::coordinates);
            let polygons: Vec<_> =
                polygons.map(|rings| rings.into_iter().map(translate_ring).collect()).collect();
            let (name, class) = (feature.name.clone(), feature.class.clone());
            RegionFeature { name, class, shape: Shape::from_valid_polygons(&polygons) }
        };
        let features = self.features.iter().map(translate_feature).collect();
        Self { features, is_aligned: true, ..self }
    }

    /// The union of all features, clipped to the slide.
    pub fn get_union(&self, slide_size: SlideSize) -> Shape {
        Shape::union(self.features.iter().map(|feature| &feature.shape))
            .intersection(&get_slide_shape(slide_size))
    }

    /// A region that is not yet aligned passes, because its position is unknown.
    pub fn check_within(&self, slide_size: SlideSize) -> Result<(), String> {
        if !self.is_aligned {
            return Ok(());
        }
        let slide = get_slide_shape(slide_size);
        let is_outside = |feature: &RegionFeature| feature.shape.intersection(&slide).is_empty();
        let Some(index) = self.features.iter().position(is_outside) else { return Ok(()) };
        let SlideBox { min, max } = self.features[index].shape.bounds();
        Err(format!(
            "has a polygon outside the slide: number {} spans ({}, {}) to ({}, {}), and the slide is {} x {} pixels",
            index + 1,
            min.x,
            min.y,
            max.x,
            max.y,
            slide_size.width,
            slide_size.height
        ))
    }

    /// Writes only what the analysis uses, so that equal regions give equal text.
    pub fn write_geojson<W: io::Write>(&self, writer: W) -> io::Result<W> {
        let mut writer = FeatureWriter::new(writer)?;
        for feature in self.features.iter() {
            let polygons: Vec<_> =
                feature.shape.polygons().iter().map(Shape::coordinates).collect();
            let properties = json!({"name": feature.name, "classification": feature.class});
            writer.write_multipolygon(&polygons, properties.to_string().as_bytes())?;
        }
        (0..self.skipped_feature_count).try_for_each(|_| writer.write_without_geometry(b"{}"))?;
        writer.finish()
    }

    fn validate(mut annotations: Annotations) -> Result<Self, String> {
        let polygon_count = annotations.areas.len();
        let vertex_count: usize = annotations.areas.iter().map(|area| area.points().count()).sum();
        if vertex_count > MAX_VERTICES || polygon_count > MAX_POLYGONS {
            return Err(format!(
                "it has {polygon_count} polygons with {vertex_count} vertices, and the limits are {MAX_POLYGONS} and {MAX_VERTICES}; simplify it"
            ));
        }
        if polygon_count == 0 {
            return Err("it holds no polygon".to_owned());
        }
        let perimeter: f64 = annotations.areas.iter().map(Annotation::compute_perimeter).sum();
        if perimeter > MAX_PERIMETER_PIXELS {
            return Err(format!(
                "its outlines are {perimeter:.0} pixels long, and the limit is {MAX_PERIMETER_PIXELS}"
            ));
        }
        annotations.check_crossings()?;
        let ignored: Vec<_> = annotations.areas.extract_if(.., |area| area.is_ignored()).collect();
        if annotations.areas.is_empty() {
            return Err(
                "all its polygons have the class Ignore*; add one around the area to analyse"
                    .to_owned(),
            );
        }
        let ignored: Vec<_> =
            ignored.iter().map(Annotation::shape).map(|shape| (shape.bounds(), shape)).collect();
        let region = Self::new(annotations, |annotation| {
            let shape = annotation.shape();
            let bounds = shape.bounds();
            let overlapping = ignored.iter().filter(|(other, _)| other.intersects(&bounds));
            let excluded = Shape::union(overlapping.map(|(_, shape)| shape));
            if excluded.is_empty() { shape } else { shape.difference(&excluded) }
        });
        match region.features.iter().position(|feature| feature.shape.is_empty()) {
            Some(index) => Err(format!("polygon {} encloses no area", index + 1)),
            None => Ok(region),
        }
    }

    fn new(annotations: Annotations, to_shape: impl Fn(&Annotation) -> Shape) -> Self {
        let to_feature = |annotation: Annotation| RegionFeature {
            shape: to_shape(&annotation),
            name: annotation.name,
            class: annotation.class,
        };
        Self {
            features: annotations.areas.into_iter().map(to_feature).collect(),
            skipped_feature_count: annotations.skipped_feature_count,
            is_aligned: true,
        }
    }
}

fn get_slide_shape(slide_size: SlideSize) -> Shape {
    Shape::from_box(SlideBox::from_size(slide_size.to_f64()))
}

impl Serialize for Region {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.write_geojson(Vec::new()).map_err(ser::Error::custom)?;
        let collection = serde_json::from_slice::<&RawValue>(&text).map_err(ser::Error::custom)?;
        match self.is_aligned {
            true => collection.serialize(serializer),
            false => serializer.collect_map([(UNALIGNED_KEY, collection)]),
        }
    }
}

impl<'de> Deserialize<'de> for Region {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = Value::deserialize(deserializer)?;
        let unaligned = document.get(UNALIGNED_KEY);
        let annotations =
            Annotations::from_geojson(unaligned.unwrap_or(&document)).map_err(de::Error::custom)?;
        let region = Self::new(annotations, |area| Shape::from_valid_polygons(&area.polygons));
        Ok(Self { is_aligned: unaligned.is_none(), ..region })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_polygons_are_subtracted_from_the_others() {
        let create_square = |min: i32, max: i32, class: &str| {
            let ring = [[min, min], [max, min], [max, max], [min, max]];
            json!({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": {"classification": {"name": class}}})
        };
        let ignored = create_square(8, 20, "Ignore*");
        let region = Region::from_geojson(&json!([ignored, create_square(0, 10, "Region*")]));
        let areas: Vec<_> = region.unwrap().features.iter().map(|item| item.shape.area()).collect();
        assert_eq!(areas, [96.0]);
        assert!(Region::from_geojson(&ignored).unwrap_err().contains("Ignore*"));
    }

    #[test]
    fn xml_is_aligned_once_even_after_serialisation() {
        let xml = r#"<Annotations><Annotation><Region><Vertex X="110" Y="220"/><Vertex X="130" Y="220"/><Vertex X="130" Y="240"/></Region></Annotation></Annotations>"#;
        let mut region = Region::from_geojson(&json!(xml)).unwrap();
        for _ in 0..2 {
            region = serde_json::from_value(json!(region)).unwrap();
            region = region.align_to([100, 200]);
            assert_eq!(region.features[0].shape.bounds().min, SlidePoint::new(10.0, 20.0));
        }
    }

    #[test]
    fn region_at_the_vertex_limit_survives_serialisation_although_its_rings_are_closed() {
        let polygons = (0..MAX_POLYGONS).map(|index| {
            let vertex_count = MAX_VERTICES / MAX_POLYGONS;
            let ring = (0..vertex_count).map(|vertex| {
                let (sin, cos) =
                    (vertex as f64 / vertex_count as f64 * std::f64::consts::TAU).sin_cos();
                [index as f64 * 100.0 + 40.0 * cos, 40.0 * sin]
            });
            json!({"type": "Polygon", "coordinates": [ring.collect::<Vec<_>>()]})
        });
        let region = Region::from_geojson(&polygons.collect()).unwrap();
        let text = serde_json::to_string(&region).unwrap();
        let restored: Region = serde_json::from_str(&text).unwrap();
        assert_eq!(restored.features[7].shape, region.features[7].shape);
        assert_eq!(serde_json::to_string(&restored).unwrap(), text);
    }
}
