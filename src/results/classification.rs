//! Applies a cell classifier: to a job's cells before they are stored, or to stored cells in a query.

use euclid::default::Vector3D;

use super::{
    Header, ModelRecord,
    columns::{CellRow, RowDecoder},
    staining::Staining,
};
use crate::{
    analysis::{Cell, CellTable, Morphometry, Options, OutlineCodec},
    error::{Error, Result},
    model::{Classifier, Precision},
};

pub struct TableClassifier<'a> {
    classifier: &'a Classifier,
    decoder: RowDecoder,
}

impl<'a> TableClassifier<'a> {
    /// `header` has passed [`Header::check_classifier`].
    pub fn new(header: &Header, classifier: &'a Classifier) -> Self {
        let decoder = RowDecoder {
            codec: OutlineCodec::new(header.pixel_size(), header.ray_count),
            staining: Staining::new(header, &[], &Options::default(), Default::default),
        };
        Self { classifier, decoder }
    }

    /// Replaces the class of each selected cell. `table` has all side columns.
    pub fn assign_classes(&self, table: &mut CellTable, is_selected: impl Fn(&Cell) -> bool) {
        let mut inputs = Vec::new();
        for index in 0..table.cells.len() {
            if is_selected(&table.cells[index]) {
                inputs.clear();
                inputs.extend(self.decoder.get_row(table, index).iter_classifier_inputs());
                table.cells[index].class = self.classifier.model.predict_class(&inputs) as u16;
            }
        }
    }
}

impl CellRow<'_> {
    /// It needs all side columns. No input depends on the job's options, such as its stain vectors.
    pub fn iter_classifier_inputs(&self) -> impl Iterator<Item = f32> {
        let shape = Morphometry::measure(self.get_outline().get_offsets());
        // The channels' own densities are nearly collinear; their mean and differences are not.
        let split_hue = |Vector3D { x: red, y: green, z: blue, .. }: Vector3D<f32>| {
            [(red + green + blue) / 3.0, red - green, blue - green]
        };
        let [nucleus, cytoplasm] =
            self.get_densities().map(|(_, densities)| densities.map(split_hue)).unwrap_or_default();
        let measurements: [f32; Classifier::MEASUREMENT_COUNT] = [
            self.cell.score,
            shape.area.ln(),
            shape.get_circularity(),
            shape.get_eccentricity(),
            nucleus[0],
            nucleus[1],
            nucleus[2],
            cytoplasm[0],
            cytoplasm[1],
            cytoplasm[2],
        ];
        let features = self.get_features().iter();
        measurements
            .map(|value| if value.is_finite() { value } else { 0.0 })
            .into_iter()
            .chain(features.map(|feature| f32::from(*feature) / CellTable::FEATURE_SCALE))
    }
}

impl Header {
    /// Fails if the result lacks cells, or their measurements.
    pub fn check_classifiable(&self) -> Result<()> {
        self.detector()?;
        self.white_point.is_some().ok_or_else(|| {
            Error::invalid(
                "a classifier needs measurements, and this result has none because it has format version 1; analyse the slide again",
            )
        })
    }

    pub fn check_classifier(&self, classifier: &Classifier) -> Result<()> {
        self.check_classifiable()?;
        let ModelRecord { name, sha256, .. } = self.detector()?;
        Ok(classifier.check_detector(name, &[sha256.clone()].into(), self.feature_count)?)
    }
}

impl From<&Classifier> for ModelRecord {
    fn from(classifier: &Classifier) -> Self {
        Self {
            name: classifier.name.clone(),
            sha256: classifier.sha256.clone(),
            precision: Precision::Fp32,
            classes: classifier.classes.clone(),
            thresholds: Vec::new(),
        }
    }
}
