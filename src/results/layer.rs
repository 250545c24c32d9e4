//! The layers of a result, and what each offers.

use std::slice;

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use super::{
    Export, Geometry, ResultQuery, SlideResult,
    columns::Column,
    overlay::{COLOR_RAMP, GRADE_COLORS, MAX_DENSITY},
};
use crate::{
    analysis::Options,
    error::{Error, ErrorKind, Result},
    geometry::Mask,
    model::{Class, Task},
};

const TISSUE_COLOR: [u8; 3] = [0, 114, 178];
const HOTSPOT_COLOR: [u8; 3] = [213, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Cells,
    Artefacts,
    Tissue,
    Hotspots,
    Compartments,
}

/// What a client needs to show a layer and its legend.
#[derive(Serialize, ToSchema)]
pub struct LayerDescription {
    name: Layer,
    classes: Vec<Class>,
    exports: Vec<&'static str>,
    #[serde(flatten)]
    cells: Option<CellLayerDescription>,
}

#[derive(Serialize, ToSchema)]
struct CellLayerDescription {
    /// The columns that `filter` and `color_by` take.
    columns: Vec<ColumnDescription>,
    /// Whether `geometry=outline` is available.
    has_outlines: bool,
    /// The evenly spaced RGB stops of the density map and of `color_by`.
    ramp: Vec<Vec<u8>>,
    /// The cells per mm² at the end of the ramp.
    density_max: f32,
    /// The RGB colours of the grades 0 to 3.
    grade_colors: Vec<Vec<u8>>,
}

#[derive(Serialize, ToSchema)]
struct ColumnDescription {
    name: &'static str,
    /// The key in GeoJSON's `measurements`.
    label: &'static str,
}

impl Layer {
    /// The layers that a job with `options` produces.
    pub fn list_for_options(options: &Options) -> Vec<Self> {
        let has_cells = options.get_model_name(Task::Detect).is_some();
        let is_produced = |layer: &Self| match layer {
            Self::Cells => has_cells,
            Self::Artefacts => options.get_model_name(Task::Segment).is_some(),
            Self::Tissue => true,
            Self::Compartments => options.compartments.is_some(),
            Self::Hotspots => {
                has_cells
                    && (options.stain.is_some()
                        || options.dab_thresholds.is_some()
                        || options.hotspot_class.is_some())
            }
        };
        Self::VARIANTS.iter().copied().filter(is_produced).collect()
    }

    /// The layers that `result` has with `query`.
    pub fn describe_available(result: &SlideResult, query: &ResultQuery) -> Vec<LayerDescription> {
        let layers = Self::VARIANTS.iter().filter(|layer| layer.check_query(result, query).is_ok());
        layers.filter_map(|layer| layer.describe(result, query).ok()).collect()
    }

    pub fn get_classes(self, result: &SlideResult) -> Result<Vec<Class>> {
        let create_class = |name: &str, color| vec![Class { name: name.to_owned(), color }];
        Ok(match self {
            Self::Tissue => create_class("tissue", TISSUE_COLOR),
            Self::Artefacts => result.header.artefact_classes()?,
            Self::Compartments => result.header.get_compartment_classes()?,
            Self::Cells => result.header.get_cell_classes()?.to_vec(),
            Self::Hotspots => create_class("hotspot", HOTSPOT_COLOR),
        })
    }

    /// As [`Self::get_classes`], but the cells have those of `query.classifier`.
    pub(super) fn get_query_classes(
        self,
        result: &SlideResult,
        query: &ResultQuery,
    ) -> Result<Vec<Class>> {
        match self {
            Self::Cells => Ok(result.get_cell_classes(query)?.to_vec()),
            _ => self.get_classes(result),
        }
    }

    /// Fails with `NotFound` if `result` lacks this layer, and with `InvalidInput` if it cannot give `query.geometry`.
    pub fn check_query(self, result: &SlideResult, query: &ResultQuery) -> Result<()> {
        self.get_classes(result)?;
        match self {
            Self::Hotspots if result.get_layer_target(query).is_none() => Err(Error::new(
                ErrorKind::NotFound,
                "this result has no hotspots; they need cells, and `stain` or `hotspot_class`",
            )),
            Self::Cells if query.geometry == Geometry::Outline && result.header.ray_count == 0 => {
                Err(Error::invalid(format!(
                    "`geometry` is outline, and this result has only boxes: its detector {:?} gave no outlines",
                    result.header.detector()?.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// The masks of the classes that `query` selects, each with its class's index.
    pub(super) fn get_masks<'a>(
        self,
        result: &'a SlideResult,
        query: &ResultQuery,
    ) -> Result<Vec<(u16, Class, &'a Mask)>> {
        let masks = match self {
            Self::Tissue => slice::from_ref(&result.masks.tissue),
            Self::Artefacts => &result.masks.artefacts,
            Self::Compartments => &result.masks.compartments,
            Self::Cells | Self::Hotspots => &[],
        };
        let all = (0..)
            .zip(self.get_classes(result)?)
            .zip(masks)
            .map(|((index, class), mask)| (index, class, mask));
        Ok(all.filter(|(index, ..)| query.selects_class(*index)).collect())
    }

    fn describe(self, result: &SlideResult, query: &ResultQuery) -> Result<LayerDescription> {
        let describe_cells = || {
            let columns = Column::BASE.into_iter().chain(result.list_measurements(query));
            CellLayerDescription {
                columns: columns
                    .filter_map(|column| {
                        Some(ColumnDescription { name: column.name(), label: column.label()? })
                    })
                    .collect(),
                has_outlines: result.header.ray_count > 0,
                ramp: COLOR_RAMP.map(Vec::from).into(),
                density_max: MAX_DENSITY,
                grade_colors: GRADE_COLORS.map(Vec::from).into(),
            }
        };
        Ok(LayerDescription {
            name: self,
            classes: self.get_query_classes(result, query)?,
            exports: Export::VARIANTS
                .iter()
                .filter(|export| export.layer() == self)
                .map(|export| export.file_name())
                .collect(),
            cells: (self == Self::Cells).then(describe_cells),
        })
    }
}
