//! Cells, stored by column.

use bytemuck::{Pod, Zeroable};
use euclid::Box2D;
use serde::{Deserialize, Serialize};

use crate::geometry::{SlideBox, SlidePoint, SlidePx};

/// The 24-byte record that every result has. Results store these bytes as they are.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Cell {
    pub bounds: Box2D<f32, SlidePx>,
    pub score: f32,
    /// An index into the card's classes.
    pub class: u16,
    /// 1 if an inner edge of a tile truncates the box, and otherwise 0.
    pub is_truncated: u8,
    /// If not 0, the model's own suppression has run on the cells of a tile, which share this value.
    pub tile_id: u8,
}

impl Cell {
    pub fn centre(&self) -> SlidePoint {
        self.bounding_box().center()
    }

    pub fn bounding_box(&self) -> SlideBox {
        self.bounds.to_f64()
    }
}

/// Mean optical densities of red, green and blue against a white of 255, in fixed point.
/// Results store these bytes as they are.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct OpticalDensities {
    /// Inside the outline.
    pub nucleus: [u16; 3],
    /// In a ring around it.
    pub cytoplasm: [u16; 3],
}

impl OpticalDensities {
    /// The stored value of an optical density of 1. The darkest pixel has 2.4.
    pub const SCALE: f32 = 25_000.0;
}

/// A side column is empty if it was not computed or not loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CellTable {
    pub cells: Vec<Cell>,
    /// The same number of bytes for each cell; see `OutlineCodec`.
    pub outlines: Vec<u8>,
    pub optical_densities: Vec<OpticalDensities>,
    /// The same number for each cell, in fixed point.
    pub features: Vec<i8>,
}

impl CellTable {
    /// The stored value of a feature of 1. Features have about unit variance, and saturate at 8.
    pub const FEATURE_SCALE: f32 = 16.0;

    pub fn get_outline_bytes(&self, index: usize) -> &[u8] {
        self.get_row_values(&self.outlines, index)
    }

    pub fn get_features(&self, index: usize) -> &[i8] {
        self.get_row_values(&self.features, index)
    }

    fn get_row_values<'a, T>(&self, column: &'a [T], index: usize) -> &'a [T] {
        let length = column.len() / self.cells.len();
        &column[index * length..][..length]
    }

    /// The rows at `indices`, in that order.
    pub fn select(&self, indices: &[usize]) -> Self {
        let mut table = Self::default();
        for &index in indices {
            table.cells.push(self.cells[index]);
            table.outlines.extend_from_slice(self.get_outline_bytes(index));
            table.optical_densities.extend(self.optical_densities.get(index));
            table.features.extend_from_slice(self.get_features(index));
        }
        table
    }

    pub fn append(&mut self, other: Self) {
        self.cells.extend(other.cells);
        self.outlines.extend(other.outlines);
        self.optical_densities.extend(other.optical_densities);
        self.features.extend(other.features);
    }
}
