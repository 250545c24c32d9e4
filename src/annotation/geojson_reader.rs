//! Reads GeoJSON in the forms that QuPath exports.

use serde::Deserialize;
use serde_json::Value;

use super::annotations::{Annotation, Annotations, Rings};
use crate::geometry::{Shape, SlidePoint};

type Position = Vec<f64>;

#[derive(Default)]
struct Geometry {
    polygons: Vec<Rings>,
    points: Vec<SlidePoint>,
}

impl Annotations {
    /// Accepts a collection, a feature, a bare geometry, or an array of any of those.
    pub fn from_geojson(document: &Value) -> Result<Self, String> {
        let mut annotations = Self::default();
        annotations.add_item(document)?;
        Ok(annotations)
    }

    pub fn from_text(text: &str) -> Result<Self, String> {
        let document = serde_json::from_str(&replace_non_finite_numbers(text));
        Self::from_geojson(&document.map_err(|error| format!("it is not JSON: {error}"))?)
    }

    fn add_item(&mut self, item: &Value) -> Result<(), String> {
        let geometry = match (item, item["type"].as_str()) {
            (Value::Array(items), _) => {
                return items.iter().try_for_each(|item| self.add_item(item));
            }
            (_, Some("FeatureCollection")) if item["features"].is_array() => {
                return self.add_item(&item["features"]);
            }
            (_, Some("FeatureCollection")) => {
                return Err("a FeatureCollection needs an array of `features`".to_owned());
            }
            (_, Some("Feature")) if item["nucleusGeometry"].is_object() => &item["nucleusGeometry"],
            (_, Some("Feature")) => &item["geometry"],
            (_, Some(_)) => item,
            (_, None) => {
                return Err(
                    "expected GeoJSON: an object with a `type`, or an array of them".to_owned()
                );
            }
        };
        let number = self.areas.len() + self.skipped_feature_count + 1;
        let mut parsed = Geometry::default();
        parsed.add(geometry).map_err(|reason| format!("feature {number}: {reason}"))?;
        let class = parse_class(&item["properties"]["classification"]);
        self.add_points(parsed.points, class.as_deref());
        if parsed.polygons.is_empty() {
            self.skipped_feature_count += 1;
        } else {
            let name = item["properties"]["name"].as_str().map(str::to_owned);
            self.areas.push(Annotation { name, class, polygons: parsed.polygons });
        }
        Ok(())
    }
}

impl Geometry {
    fn add(&mut self, geometry: &Value) -> Result<(), String> {
        match geometry["type"].as_str() {
            Some("Polygon") => self.add_polygon(parse_coordinates(geometry)?)?,
            Some("MultiPolygon") => {
                for polygon in parse_coordinates::<Vec<_>>(geometry)? {
                    self.add_polygon(polygon)?;
                }
            }
            Some("Point") => self.points.extend(to_points(vec![parse_coordinates(geometry)?])?),
            Some("MultiPoint") => self.points.extend(to_points(parse_coordinates(geometry)?)?),
            Some("GeometryCollection") => {
                for member in geometry["geometries"].as_array().into_iter().flatten() {
                    self.add(member)?;
                }
            }
            Some("LineString" | "MultiLineString") => {}
            None if geometry.is_null() => {}
            _ => return Err(format!("{} is not a GeoJSON geometry type", geometry["type"])),
        }
        Ok(())
    }

    fn add_polygon(&mut self, rings: Vec<Vec<Position>>) -> Result<(), String> {
        self.polygons.push(rings.into_iter().map(to_points).collect::<Result<_, _>>()?);
        Ok(())
    }
}

fn parse_coordinates<'a, T: Deserialize<'a>>(geometry: &'a Value) -> Result<T, String> {
    T::deserialize(&geometry["coordinates"])
        .map_err(|error| format!("invalid `coordinates`: {error}"))
}

fn to_points(positions: Vec<Position>) -> Result<Vec<SlidePoint>, String> {
    let to_point = |position: Position| match position[..] {
        [x, y, ..] if x.abs().max(y.abs()) <= Shape::MAX_COORDINATE => Ok(SlidePoint::new(x, y)),
        _ => Err(format!(
            "{position:?} is not an x and a y within {} pixels of the origin",
            Shape::MAX_COORDINATE
        )),
    };
    positions.into_iter().map(to_point).collect()
}

fn parse_class(classification: &Value) -> Option<String> {
    let names = classification["names"]
        .as_array()
        .map(|names| names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": "));
    classification.as_str().or(classification["name"].as_str()).map(str::to_owned).or(names)
}

/// QuPath 0.4 writes undefined measurements as bare `NaN` and `Infinity`, which are not JSON.
fn replace_non_finite_numbers(text: &str) -> String {
    let (mut output, mut is_in_string) = (String::with_capacity(text.len()), false);
    for segment in text.split_inclusive('"') {
        if !is_in_string && segment.contains(['N', 'I']) {
            let tokens = ["NaN", "-Infinity", "Infinity"].iter();
            output += &tokens.fold(segment.to_owned(), |text, token| text.replace(token, "null"));
        } else {
            output += segment;
        }
        let backslashes = segment.bytes().rev().skip(1).take_while(|byte| *byte == b'\\');
        is_in_string ^= backslashes.count() % 2 == 0;
    }
    output
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    fn create_square() -> Value {
        json!({"type": "Polygon", "coordinates": [[[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]], [[1, 1], [2, 1], [2, 2], [1, 2], [1, 1]]]})
    }

    #[test]
    fn every_form_that_qupath_exports_gives_the_same_shape() {
        let feature = json!({"type": "Feature", "geometry": create_square(), "properties": {"classification": {"names": ["Tumor", "Positive"]}}});
        let point = json!({"type": "Point", "coordinates": [1, 2]});
        for form in [
            create_square(),
            feature.clone(),
            json!([feature, point]),
            json!({"type": "FeatureCollection", "features": [feature]}),
        ] {
            let read = Annotations::from_geojson(&form).unwrap();
            assert_eq!(
                read.areas.iter().map(|area| area.shape().area()).collect::<Vec<_>>(),
                [15.0]
            );
        }
        assert_eq!(
            Annotations::from_geojson(&feature).unwrap().areas[0].class.as_deref(),
            Some("Tumor: Positive")
        );
    }

    #[test]
    fn points_keep_their_class() {
        let text = r#"[{"type": "Point", "coordinates": [1, 2]}, {"type": "Feature", "properties": {"classification": {"name": "positive"}},
            "geometry": {"type": "MultiPoint", "coordinates": [[3, 4], [5, 6]]}}]"#;
        let points = Annotations::from_text(text).unwrap().points;
        let points: Vec<_> =
            points.iter().map(|point| (point.position.x, point.class.as_deref())).collect();
        assert_eq!(points, [(1.0, None), (3.0, Some("positive")), (5.0, Some("positive"))]);
    }

    #[test]
    fn cell_is_read_as_its_nucleus() {
        let outline = json!({"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9]]]});
        let cell =
            json!({"type": "Feature", "geometry": outline, "nucleusGeometry": create_square()});
        assert_eq!(Annotations::from_geojson(&cell).unwrap().areas[0].shape().area(), 15.0);
    }

    #[test]
    fn bare_nan_is_accepted_in_measurements_only() {
        let text = format!(
            r#"{{"type": "Feature", "geometry": {}, "properties": {{"name": "a \"NaN", "measurements": [NaN, -Infinity]}}}}"#,
            create_square()
        );
        assert_eq!(
            Annotations::from_text(&text).unwrap().areas[0].name.as_deref(),
            Some("a \"NaN")
        );
        let error = Annotations::from_text(&text.replace("[4,4]", "[NaN,4]")).unwrap_err();
        assert!(error.contains("`coordinates`"), "{error}");
    }

    /// Mutates `text` at random. Every document that `read` accepts must have finite areas.
    pub fn fuzz(text: &str, read: impl Fn(&str) -> Option<Annotations>) {
        let tokens = ["", "9e9", "-7", "[]", "null", "\"", "1e-300", "4999999", "NaN", "<", ","];
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut accepted, mut rejected) = (0, 0);
        for _ in 0..5000 {
            let mut text = text.to_owned();
            for _ in 0..rng.u8(1..3) {
                let index = rng.usize(..text.len());
                text.replace_range(index..=index, rng.choice(tokens).unwrap());
            }
            match read(&text).filter(|annotations| annotations.check_crossings().is_ok()) {
                Some(annotations) => {
                    accepted += annotations
                        .areas
                        .iter()
                        .map(|area| assert!(area.shape().area().is_finite()))
                        .count()
                }
                None => rejected += 1,
            }
        }
        assert!(accepted > 50 && rejected > 50, "{accepted} accepted, {rejected} rejected");
    }

    #[test]
    fn mutated_documents_are_read_or_rejected_but_never_panic() {
        let collection = json!({"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": create_square()}]});
        fuzz(&collection.to_string(), |text| Annotations::from_text(text).ok());
    }
}
