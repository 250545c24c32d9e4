//! Annotation files (GeoJSON, ASAP, Aperio), and the regions that are made from them.

mod annotations;
mod geojson_reader;
mod geojson_writer;
mod region;
mod strokes;
mod xml;

pub use self::{
    annotations::{Annotation, Annotations},
    geojson_writer::FeatureWriter,
    region::Region,
};
