//! Streams a GeoJSON FeatureCollection, one feature a line.
//!
//! The text is assembled directly, because serialising a million small objects through serde is
//! several times slower.

use std::io::{self, Write};

use zmij::Float;

pub struct FeatureWriter<W: Write> {
    writer: W,
    buffer: Vec<u8>,
    is_first: bool,
}

/// In every method, `properties` is a serialised JSON object, and a ring is closed.
impl<W: Write> FeatureWriter<W> {
    pub fn new(mut writer: W) -> io::Result<Self> {
        writer.write_all(br#"{"type":"FeatureCollection","features":["#)?;
        Ok(Self { writer, buffer: Vec::new(), is_first: true })
    }

    pub fn write_polygon<T: Float>(
        &mut self,
        rings: &[impl AsRef<[(T, T)]>],
        properties: &[u8],
    ) -> io::Result<()> {
        self.write_feature(properties, |buffer| {
            buffer.extend_from_slice(br#"{"type":"Polygon","coordinates":"#);
            push_rings(buffer, rings);
            buffer.push(b'}');
        })
    }

    pub fn write_multipolygon(
        &mut self,
        polygons: &[Vec<Vec<(f64, f64)>>],
        properties: &[u8],
    ) -> io::Result<()> {
        self.write_feature(properties, |buffer| {
            buffer.extend_from_slice(br#"{"type":"MultiPolygon","coordinates":"#);
            push_array(buffer, polygons, |buffer, rings| push_rings(buffer, rings));
            buffer.push(b'}');
        })
    }

    pub fn write_point(&mut self, (x, y): (f64, f64), properties: &[u8]) -> io::Result<()> {
        let geometry = format!(r#"{{"type":"Point","coordinates":[{x},{y}]}}"#);
        self.write_feature(properties, |buffer| buffer.extend_from_slice(geometry.as_bytes()))
    }

    pub fn write_without_geometry(&mut self, properties: &[u8]) -> io::Result<()> {
        self.write_feature(properties, |buffer| buffer.extend_from_slice(b"null"))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.writer.write_all(b"\n]}\n")?;
        Ok(self.writer)
    }

    fn write_feature(
        &mut self,
        properties: &[u8],
        push_geometry: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let buffer = &mut self.buffer;
        buffer.clear();
        buffer.extend_from_slice(if std::mem::take(&mut self.is_first) { b"\n" } else { b",\n" });
        buffer.extend_from_slice(br#"{"type":"Feature","geometry":"#);
        push_geometry(buffer);
        buffer.extend_from_slice(br#","properties":"#);
        buffer.extend_from_slice(properties);
        buffer.push(b'}');
        self.writer.write_all(buffer)
    }
}

fn push_rings<T: Float>(buffer: &mut Vec<u8>, rings: &[impl AsRef<[(T, T)]>]) {
    let mut formatter = zmij::Buffer::new();
    push_array(buffer, rings, |buffer, ring| {
        push_array(buffer, ring.as_ref(), |buffer, &(x, y)| {
            push_array(buffer, &[x, y], |buffer, value| {
                buffer.extend_from_slice(formatter.format_finite(*value).as_bytes())
            });
        });
    });
}

fn push_array<T>(buffer: &mut Vec<u8>, items: &[T], mut push_item: impl FnMut(&mut Vec<u8>, &T)) {
    buffer.push(b'[');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            buffer.push(b',');
        }
        push_item(buffer, item);
    }
    buffer.push(b']');
}
