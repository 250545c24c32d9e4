//! The files that a result can be written as, the same over HTTP and on the command line.

mod csv;
mod geojson;
mod mask_png;
mod parquet;

use std::io::Write;

use strum::{EnumString, IntoStaticStr, VariantArray, VariantNames};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use super::{
    Geometry, Layer, ResultQuery, SideColumns, SlideResult,
    columns::{CellRow, Column},
};
use crate::error::Result;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray, VariantNames,
)]
pub enum Export {
    #[strum(serialize = "cells.geojson")]
    CellsGeoJson,
    #[strum(serialize = "cells.csv")]
    CellsCsv,
    #[strum(serialize = "cells.parquet")]
    CellsParquet,
    #[strum(serialize = "artefacts.geojson")]
    ArtefactsGeoJson,
    #[strum(serialize = "artefacts.png")]
    ArtefactsPng,
    #[strum(serialize = "tissue.geojson")]
    TissueGeoJson,
    #[strum(serialize = "tissue.png")]
    TissuePng,
    #[strum(serialize = "hotspots.geojson")]
    HotspotsGeoJson,
    #[strum(serialize = "compartments.geojson")]
    CompartmentsGeoJson,
    #[strum(serialize = "compartments.png")]
    CompartmentsPng,
}

impl PartialSchema for Export {
    fn schema() -> RefOr<Schema> {
        let file_names = <Self as VariantNames>::VARIANTS.iter().copied();
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(file_names)).into()
    }
}

impl ToSchema for Export {}

impl clap::ValueEnum for Export {
    fn value_variants<'a>() -> &'a [Self] {
        <Self as VariantArray>::VARIANTS
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        Some(self.file_name().into())
    }
}

impl Export {
    pub fn file_name(self) -> &'static str {
        self.into()
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::CellsGeoJson
            | Self::ArtefactsGeoJson
            | Self::TissueGeoJson
            | Self::CompartmentsGeoJson
            | Self::HotspotsGeoJson => "application/geo+json",
            Self::CellsCsv => "text/csv; charset=utf-8",
            Self::CellsParquet => "application/vnd.apache.parquet",
            Self::ArtefactsPng | Self::TissuePng | Self::CompartmentsPng => "image/png",
        }
    }

    pub fn layer(self) -> Layer {
        match self {
            Self::CellsGeoJson | Self::CellsCsv | Self::CellsParquet => Layer::Cells,
            Self::ArtefactsGeoJson | Self::ArtefactsPng => Layer::Artefacts,
            Self::TissueGeoJson | Self::TissuePng => Layer::Tissue,
            Self::HotspotsGeoJson => Layer::Hotspots,
            Self::CompartmentsGeoJson | Self::CompartmentsPng => Layer::Compartments,
        }
    }

    /// Streams: memory does not grow with the number of cells.
    pub fn write(
        self,
        result: &SlideResult,
        query: &ResultQuery,
        writer: &mut (dyn Write + Send),
    ) -> Result<()> {
        self.layer().check_query(result, query)?;
        match self {
            Self::CellsGeoJson => geojson::write_cells(result, query, writer),
            Self::CellsCsv => csv::write_cells(result, query, writer),
            Self::CellsParquet => parquet::write_cells(result, query, writer),
            Self::ArtefactsGeoJson | Self::TissueGeoJson | Self::CompartmentsGeoJson => {
                geojson::write_masks(result, self.layer(), query, writer)
            }
            Self::ArtefactsPng | Self::TissuePng | Self::CompartmentsPng => {
                mask_png::write_masks(result, self.layer(), query, writer)
            }
            Self::HotspotsGeoJson => geojson::write_hotspots(result, query, writer),
        }
    }
}

/// The columns after the class, and the side columns that they need.
fn select_measurements(result: &SlideResult, query: &ResultQuery) -> (Vec<Column>, SideColumns) {
    let mut columns = result.list_measurements(query);
    columns.retain(|column| {
        query.measurements.as_ref().is_none_or(|selected| selected.contains(column))
    });
    let needed = columns.iter().map(|column| column.get_side_columns());
    let side_columns = needed.fold(SideColumns::NONE, SideColumns::union);
    (columns, side_columns)
}

/// Replaces `ring` by the closed ring of a cell, rounded as QuPath rounds it.
fn compute_ring(row: &CellRow<'_>, geometry: Geometry, ring: &mut Vec<(f64, f64)>) {
    ring.clear();
    match geometry {
        Geometry::Box => {
            let bounds = (row.cell.bounding_box() * 10.0).round() / 10.0;
            let ((x0, y0), (x1, y1)) = (bounds.min.to_tuple(), bounds.max.to_tuple());
            ring.extend([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]);
        }
        Geometry::Outline => ring.extend(
            row.get_outline()
                .iter_vertices()
                .map(|vertex| ((vertex * 100.0).round() / 100.0).to_tuple()),
        ),
    }
    ring.push(ring[0]);
}
