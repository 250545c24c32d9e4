//! The user's own data on a slide: saved regions, corrections to cells, and the classifiers fitted on them.
//!
//! It is keyed by slide and position, never by result, so it outlives results and models.

mod correction;
mod region;
mod relocation;
mod report;
mod slide_key;
mod store;
mod teaching;
mod training_set;

pub use self::{
    correction::{Correction, CorrectionFields},
    region::{RegionCollection, SavedRegion},
    report::{ReviewReport, SlideReview, take_snapshot},
    slide_key::SlideKey,
    store::ReviewStore,
    teaching::{ClassifierDescription, ClassifierStore, ExampleSet},
    training_set::TrainingSet,
};
use crate::error::{Error, Result};

const MAX_NAME_CHARS: usize = 200;

fn validate_name(field: &str, name: &str) -> Result<()> {
    let char_count = name.chars().count();
    if name.trim().is_empty() || char_count > MAX_NAME_CHARS {
        return Err(Error::invalid(format!(
            "`{field}` has {char_count} characters; it must have 1 to {MAX_NAME_CHARS}, and not only spaces"
        )));
    }
    Ok(())
}
