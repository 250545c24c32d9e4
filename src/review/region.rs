//! Saved regions, and their GeoJSON form.

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::validate_name;
use crate::{
    annotation::Region,
    error::{Error, Result},
    geometry::{Shape, SlideSize},
};

const DEFAULT_NAME: &str = "Region";
/// QuPath rejects a `classification` without a colour.
const CLASS_COLOR: [u8; 3] = [255, 216, 77];

#[derive(Clone, Debug, PartialEq)]
pub struct SavedRegion {
    pub id: Uuid,
    pub name: String,
    pub class: Option<String>,
    pub shape: Shape,
    pub is_reviewed: bool,
}

/// A GeoJSON FeatureCollection that QuPath can import.
#[derive(Serialize, ToSchema)]
pub struct RegionCollection {
    r#type: &'static str,
    /// Each has a UUID as its `id`, and the properties `name` and `reviewed`.
    features: Vec<Value>,
}

impl SavedRegion {
    /// Accepts what a job's `region` accepts, and assigns new ids.
    pub fn parse_all(document: &Value, slide_size: SlideSize) -> Result<Vec<Self>> {
        let region = Region::from_geojson(document)
            .map_err(|reason| Error::invalid(format!("the region cannot be used: {reason}")))?;
        region
            .check_within(slide_size)
            .map_err(|reason| Error::invalid(format!("the region {reason}")))?;
        let regions = region.features.iter().zip(1..).map(|(feature, number)| {
            let name = feature.name.clone().filter(|name| !name.trim().is_empty());
            let name = name.unwrap_or_else(|| {
                format!("{} {number}", feature.class.as_deref().unwrap_or(DEFAULT_NAME))
            });
            validate_name("name", &name)?;
            Ok(Self {
                id: Uuid::new_v4(),
                name,
                class: feature.class.clone(),
                shape: feature.shape.clone(),
                is_reviewed: false,
            })
        });
        regions.collect()
    }

    pub(super) fn get_coordinates(&self) -> Vec<Vec<Vec<(f64, f64)>>> {
        self.shape.polygons().iter().map(Shape::coordinates).collect()
    }

    fn to_feature(&self) -> Value {
        let geometry = match &self.get_coordinates()[..] {
            [rings] => json!({"type": "Polygon", "coordinates": rings}),
            polygons => json!({"type": "MultiPolygon", "coordinates": polygons}),
        };
        let mut properties =
            json!({"objectType": "annotation", "name": self.name, "reviewed": self.is_reviewed});
        if let Some(class) = &self.class {
            properties["classification"] = json!({"name": class, "color": CLASS_COLOR});
        }
        json!({"type": "Feature", "id": self.id, "geometry": geometry, "properties": properties})
    }
}

impl From<Vec<SavedRegion>> for RegionCollection {
    fn from(regions: Vec<SavedRegion>) -> Self {
        let features = regions.iter().map(SavedRegion::to_feature).collect();
        Self { r#type: "FeatureCollection", features }
    }
}
