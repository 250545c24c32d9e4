//! Fits a cell classifier on the cells that the user has labelled.

mod discriminant;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use self::store::{ClassifierDescription, ClassifierStore};
use super::{
    SlideKey, SlideReview,
    report::{round_bounds, visit_cells_at},
};
use crate::{
    error::{Error, Result},
    model::{Class, Classifier, DetectorIdentity, Example, Validation},
    results::{ModelRecord, SideColumns, SlideResult},
    util::round_to,
};

/// With fewer, a class has no spread in one of the folds.
const MIN_CLASS_EXAMPLES: usize = 3;
const MAX_EXAMPLES: usize = 20_000;
/// For a class whose colour nothing states. They are distinct from each other and from H&E and DAB.
const DEFAULT_COLORS: [[u8; 3]; 6] =
    [[255, 196, 0], [0, 200, 255], [255, 96, 32], [255, 255, 255], [170, 255, 0], [64, 96, 255]];

/// The examples for one fit, all from one detector.
#[derive(Default)]
pub struct ExampleSet {
    base: Option<Classifier>,
    detector: Option<DetectorIdentity>,
    examples: Vec<Example>,
    colors: BTreeMap<String, [u8; 3]>,
}

impl ExampleSet {
    /// `colors`, by class name, take precedence over those of `base` and of the results.
    pub fn new(base: Option<Classifier>, colors: BTreeMap<String, [u8; 3]>) -> Self {
        let detector = base.as_ref().map(|base| base.detector.clone());
        let mut set = Self { base: None, detector, examples: Vec::new(), colors };
        base.iter().for_each(|base| set.add_colors(&base.classes));
        Self { base, ..set }
    }

    /// Adds the detected cells that a correction gives a class. An added cell has no inputs.
    pub fn add_slide(
        &mut self,
        slide: &SlideKey,
        review: &SlideReview,
        result: &SlideResult,
    ) -> Result<()> {
        self.check_detector(result)?;
        self.add_colors(result.header.get_cell_classes()?);
        let cells = review.find_corrected_cells(result)?;
        let labelled = cells.iter().filter(|cell| cell.model_class.is_some());
        let mut classes: HashMap<_, _> = labelled
            .filter_map(|cell| Some((cell.bounds.map(f64::to_bits), cell.class.clone()?)))
            .collect();
        let (slide, centres) = (slide.compute_digest(), cells.iter().map(|cell| cell.centre()));
        visit_cells_at(result, centres, SideColumns::ALL, |row| {
            if let Some(class) = classes.remove(&round_bounds(row.cell).map(f64::to_bits)) {
                let inputs = row.iter_classifier_inputs().collect();
                self.examples.push(Example { slide: slide.clone(), class, inputs });
            }
            check_example_count(self.examples.len())
        })
    }

    /// Classes with too few examples are left out, but their examples are kept for a later fit.
    pub fn fit_classifier(mut self) -> Result<Classifier> {
        self.merge_base_examples();
        check_example_count(self.examples.len())?;
        let mut inputs_by_class: BTreeMap<&str, Vec<&[f32]>> = BTreeMap::new();
        for Example { class, inputs, .. } in &self.examples {
            inputs_by_class.entry(class).or_default().push(inputs);
        }
        let (names, inputs): (Vec<_>, Vec<_>) = (inputs_by_class.iter())
            .filter(|(_, inputs)| inputs.len() >= MIN_CLASS_EXAMPLES)
            .map(|(name, inputs)| (*name, inputs.clone()))
            .unzip();
        let has_valid_class_count = (2..=Classifier::MAX_CLASS_COUNT).contains(&names.len());
        let Some(detector) = self.detector.clone().filter(|_| has_valid_class_count) else {
            return Err(create_class_count_error(names.len()));
        };
        let accuracies = discriminant::cross_validate(&inputs);
        let validation = Validation {
            accuracy: round_to(accuracies.iter().sum::<f64>() / names.len() as f64, 4),
            class_accuracies: accuracies.iter().map(|accuracy| round_to(*accuracy, 4)).collect(),
            example_counts: inputs.iter().map(Vec::len).collect(),
            slide_count: BTreeSet::from_iter(self.examples.iter().map(|item| &item.slide)).len(),
        };
        Ok(Classifier {
            name: String::new(),
            sha256: String::new(),
            format_version: Classifier::FORMAT_VERSION,
            classes: self.create_classes(&names),
            model: discriminant::fit_discriminant(&inputs),
            examples: self.examples,
            detector,
            validation,
        })
    }

    fn check_detector(&mut self, result: &SlideResult) -> Result<()> {
        let header = &result.header;
        if let Some(base) = &self.base {
            return header.check_classifier(base);
        }
        header.check_classifiable()?;
        let (ModelRecord { name, sha256, .. }, feature_count) =
            (header.detector()?, header.feature_count);
        let first = self.detector.get_or_insert_with(|| DetectorIdentity {
            name: name.clone(),
            sha256: [sha256.clone()].into(),
            feature_count,
        });
        (first.sha256.contains(sha256) && first.feature_count == feature_count).ok_or_else(|| {
            Error::invalid(format!(
                "`jobs` must all have used the same detector file, but one used {:?} and another {name:?} with sha256 {sha256}",
                first.name
            ))
        })
    }

    /// A slide's current labels replace those in the base. A cell that appears twice counts once,
    /// or it would be in both the training and the held-out examples.
    fn merge_base_examples(&mut self) {
        let slides: HashSet<_> = self.examples.iter().map(|item| item.slide.clone()).collect();
        let base_examples = self.base.take().into_iter().flat_map(|base| base.examples);
        self.examples.extend(base_examples.filter(|example| !slides.contains(&example.slide)));
        let mut seen_inputs = HashSet::new();
        self.examples.retain(|item| {
            seen_inputs.insert(bytemuck::pod_collect_to_vec::<_, u32>(&item.inputs))
        });
    }

    fn add_colors(&mut self, classes: &[Class]) {
        for class in classes {
            self.colors.entry(class.name.clone()).or_insert(class.color);
        }
    }

    fn create_classes(&self, names: &[&str]) -> Vec<Class> {
        let is_unused = |color: &[u8; 3]| !self.colors.values().any(|used| used == color);
        let mut unused_colors =
            DEFAULT_COLORS.into_iter().filter(is_unused).chain(DEFAULT_COLORS.into_iter().cycle());
        let create_class = |name: &&str| Class {
            name: (*name).to_owned(),
            color: self
                .colors
                .get(*name)
                .copied()
                .or_else(|| unused_colors.next())
                .unwrap_or_default(),
        };
        names.iter().map(create_class).collect()
    }
}

fn check_example_count(example_count: usize) -> Result<()> {
    (example_count <= MAX_EXAMPLES).ok_or_else(|| {
        Error::invalid(format!("a classifier can have at most {MAX_EXAMPLES} labelled cells"))
    })
}

fn create_class_count_error(class_count: usize) -> Error {
    Error::invalid(match class_count {
        ..2 => format!(
            "label at least {MIN_CLASS_EXAMPLES} detected cells in each of 2 classes; classes with that many so far: {class_count}"
        ),
        _ => format!(
            "the labels have {class_count} classes, and a classifier can have {}",
            Classifier::MAX_CLASS_COUNT
        ),
    })
}
