//! GeoJSON as QuPath reads it.

use std::io::Write;

use serde_json::json;

use super::{compute_ring, select_measurements};
use crate::{
    annotation::FeatureWriter,
    error::Result,
    geometry::{Shape, SlideBox, SlidePoint},
    results::{Layer, ResultQuery, SlideResult, columns::Column},
};

pub fn write_cells(
    result: &SlideResult,
    query: &ResultQuery,
    writer: &mut dyn Write,
) -> Result<()> {
    let prefixes: Vec<_> = (result.get_cell_classes(query)?.iter())
        .map(|class| {
            format!(
                r#"{{"objectType":"detection","classification":{},"measurements":{{"#,
                json!(class)
            )
        })
        .collect();
    let (measurements, side_columns) = select_measurements(result, query);
    let columns = Column::BASE.into_iter().chain(measurements);
    let keys: Vec<_> = columns
        .filter_map(|column| Some((column, format!("{}:", json!(column.label()?)))))
        .collect();
    let (mut writer, mut formatter) = (FeatureWriter::new(writer)?, zmij::Buffer::new());
    let (mut properties, mut ring) = (String::new(), Vec::new());
    result.for_each_cell(query, side_columns, |row| {
        properties.clone_from(&prefixes[usize::from(row.cell.class)]);
        for (column, key) in &keys {
            properties.extend([key, formatter.format_finite(row.get(*column)), ","]);
        }
        properties.pop();
        properties.push_str("}}");
        compute_ring(row, query.geometry, &mut ring);
        Ok(writer.write_polygon(&[&ring], properties.as_bytes())?)
    })?;
    writer.finish()?;
    Ok(())
}

pub fn write_hotspots(
    result: &SlideResult,
    query: &ResultQuery,
    writer: &mut dyn Write,
) -> Result<()> {
    let hotspots = result
        .get_layer_target(query)
        .map_or(Ok(Vec::new()), |target| result.find_hotspots(query, target))?;
    let (mut writer, classes) = (FeatureWriter::new(writer)?, Layer::Hotspots.get_classes(result)?);
    for (rank, hotspot) in (1..).zip(hotspots) {
        let [x0, y0, x1, y1] = hotspot.bounds;
        let properties = json!({
            "objectType": "annotation",
            "name": format!("Hotspot {rank}"),
            "classification": classes[0],
            "measurements": {"Cells": hotspot.count, "Target cells": hotspot.target_count, "Percent": hotspot.percent, "Per mm^2": hotspot.per_mm2},
        });
        if query.selects_box(SlideBox::new((x0, y0).into(), (x1, y1).into())) {
            writer.write_polygon(
                &[[(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)]],
                properties.to_string().as_bytes(),
            )?;
        }
    }
    writer.finish()?;
    Ok(())
}

/// A feature for each polygon of each mask, clipped to the job's region.
pub fn write_masks(
    result: &SlideResult,
    layer: Layer,
    query: &ResultQuery,
    writer: &mut dyn Write,
) -> Result<()> {
    let masks = layer.get_masks(result, query)?;
    let mut writer = FeatureWriter::new(writer)?;
    for (_, class, mask) in masks {
        let properties = json!({"objectType": "annotation", "classification": class}).to_string();
        let trace = |within| match layer {
            Layer::Tissue => result.masks.trace_tissue(within),
            _ => Shape::from_mask(mask, within),
        };
        let shape = match &result.region_shape {
            Some(region) => trace(region.bounds()).intersection(region),
            None => trace(result.header.bounds()),
        };
        for rings in shape.polygons().iter().map(Shape::coordinates) {
            let bounds =
                SlideBox::from_points(rings[0].iter().map(|&vertex| SlidePoint::from(vertex)));
            if query.selects_box(bounds) {
                writer.write_polygon(&rings, properties.as_bytes())?;
            }
        }
    }
    writer.finish()?;
    Ok(())
}
