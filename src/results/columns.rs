//! The one schema of a cell's numbers, behind the tables, GeoJSON, filters and colours.

use std::cell::OnceCell;

use euclid::default::Vector3D;
use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

use super::{SideColumns, staining::Staining};
use crate::analysis::{Cell, CellTable, Morphometry, Outline, OutlineCodec};

/// `serialize` gives the name in tables, and `message` the key in GeoJSON's `measurements`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumMessage, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Column {
    X0,
    Y0,
    X1,
    Y1,
    #[strum(message = "Score")]
    Score,
    #[strum(message = "Area µm^2")]
    AreaUm2,
    #[strum(message = "Perimeter µm")]
    PerimeterUm,
    #[strum(message = "Circularity")]
    Circularity,
    #[strum(message = "Eccentricity")]
    Eccentricity,
    #[strum(message = "Major axis µm")]
    MajorAxisUm,
    #[strum(message = "Minor axis µm")]
    MinorAxisUm,
    #[strum(message = "Red OD")]
    RedOd,
    #[strum(message = "Green OD")]
    GreenOd,
    #[strum(message = "Blue OD")]
    BlueOd,
    #[strum(message = "Haematoxylin OD")]
    HaematoxylinOd,
    #[strum(message = "DAB OD")]
    DabOd,
    #[strum(message = "Cytoplasm DAB OD")]
    CytoplasmDabOd,
    #[strum(message = "Intensity")]
    Intensity,
}

impl Column {
    /// The columns that every result has. In a table, the class follows them.
    pub const BASE: [Self; 5] = [Self::X0, Self::Y0, Self::X1, Self::Y1, Self::Score];

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// `None` for a coordinate, which GeoJSON has in the geometry.
    pub fn label(self) -> Option<&'static str> {
        self.get_message()
    }

    pub fn get_side_columns(self) -> SideColumns {
        match self {
            Self::X0 | Self::Y0 | Self::X1 | Self::Y1 | Self::Score => SideColumns::NONE,
            Self::AreaUm2
            | Self::PerimeterUm
            | Self::Circularity
            | Self::Eccentricity
            | Self::MajorAxisUm
            | Self::MinorAxisUm => SideColumns::OUTLINES,
            _ => SideColumns::DENSITIES,
        }
    }
}

/// What is needed to derive a row's values from the stored bytes.
pub(super) struct RowDecoder {
    pub codec: OutlineCodec,
    /// `None` for a result without measurements.
    pub staining: Option<Staining>,
}

impl RowDecoder {
    /// The columns after the class.
    pub fn list_measurements(&self) -> Vec<Column> {
        let Some(staining) = &self.staining else { return Vec::new() };
        let columns = Column::VARIANTS[Column::BASE.len()..].iter().copied();
        columns.filter(|column| *column != Column::Intensity || staining.is_graded()).collect()
    }

    pub fn get_row<'a>(&'a self, table: &'a CellTable, index: usize) -> CellRow<'a> {
        CellRow {
            cell: &table.cells[index],
            decoder: self,
            table,
            index,
            morphometry: OnceCell::new(),
        }
    }
}

/// One cell. A value needs the side columns that [`Column::get_side_columns`] names.
pub struct CellRow<'a> {
    pub cell: &'a Cell,
    decoder: &'a RowDecoder,
    table: &'a CellTable,
    index: usize,
    morphometry: OnceCell<Morphometry>,
}

impl CellRow<'_> {
    /// Rounded, so that filters, grades and every export agree. NaN if the result lacks the column.
    pub fn get(&self, column: Column) -> f32 {
        let shape = || {
            self.morphometry.get_or_init(|| Morphometry::measure(self.get_outline().get_offsets()))
        };
        let density = |select: fn(&Staining, [Vector3D<f32>; 2]) -> f32| {
            self.get_densities()
                .map_or(f32::NAN, |(staining, densities)| select(staining, densities))
        };
        let (value, scale) = match column {
            Column::X0 => return self.cell.bounds.min.x,
            Column::Y0 => return self.cell.bounds.min.y,
            Column::X1 => return self.cell.bounds.max.x,
            Column::Y1 => return self.cell.bounds.max.y,
            Column::Score => return self.cell.score,
            Column::Intensity => return self.get_grade().map_or(f32::NAN, f32::from),
            Column::AreaUm2 => (shape().area, 1e2),
            Column::PerimeterUm => (shape().perimeter, 1e2),
            Column::Circularity => (shape().get_circularity(), 1e3),
            Column::Eccentricity => (shape().get_eccentricity(), 1e3),
            Column::MajorAxisUm => (shape().major_axis, 1e2),
            Column::MinorAxisUm => (shape().minor_axis, 1e2),
            Column::RedOd => (density(|_, [nucleus, _]| nucleus.x), 1e4),
            Column::GreenOd => (density(|_, [nucleus, _]| nucleus.y), 1e4),
            Column::BlueOd => (density(|_, [nucleus, _]| nucleus.z), 1e4),
            Column::HaematoxylinOd => {
                (density(|staining, [nucleus, _]| staining.get_haematoxylin(nucleus)), 1e4)
            }
            Column::DabOd => (density(|staining, [nucleus, _]| staining.get_dab(nucleus)), 1e4),
            Column::CytoplasmDabOd => {
                (density(|staining, [_, cytoplasm]| staining.get_dab(cytoplasm)), 1e4)
            }
        };
        // Adding zero turns -0 into 0.
        (value * scale).round() / scale + 0.0
    }

    /// For a detector that gives only boxes, the ellipse that is inscribed in the box.
    pub fn get_outline(&self) -> Outline {
        self.decoder.codec.decode(self.cell, self.table.get_outline_bytes(self.index))
    }

    pub(super) fn get_features(&self) -> &[i8] {
        self.table.get_features(self.index)
    }

    /// From 0 to 3, if the cells are graded.
    pub fn get_grade(&self) -> Option<u8> {
        let staining = self.decoder.staining.as_ref()?;
        staining.get_grade(self.cell.class, |column| self.get(column))
    }

    /// Of the nucleus and the cytoplasm, against the white point.
    #[inline]
    pub(super) fn get_densities(&self) -> Option<(&Staining, [Vector3D<f32>; 2])> {
        let (staining, stored) =
            (self.decoder.staining.as_ref()?, self.table.optical_densities.get(self.index)?);
        let convert = |channels| staining.to_optical_density(channels);
        Some((staining, [convert(stored.nucleus), convert(stored.cytoplasm)]))
    }
}
