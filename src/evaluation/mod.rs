//! Scores a model on a dataset directory, through the pipeline that serves jobs.

mod detection_scores;
mod detector;
mod matching;
mod panoptic_quality;
mod perturbation;
mod segmentation_scores;
mod segmenter;
mod stability;
mod tile_score;

use std::path::PathBuf;

use serde::Serialize;

use self::{
    detection_scores::DetectionScores, segmenter::SegmenterScores, stability::StabilityScores,
};
use crate::{
    analysis::{AnalysisTask, MIN_SCORE, Options, Stain, TissueRule},
    dataset::{self, Entry},
    error::{Error, Result},
    model::{Engine, Task},
};

/// Each threshold holds its own masks of an image in memory.
const MAX_CURVE_LENGTH: usize = 100;
const MAX_MATCH_DISTANCE_UM: f64 = 100.0;

#[derive(Debug, clap::Args)]
pub struct Evaluation {
    /// A dataset directory: index.csv (file, split, mpp, group), and labels beside each image.
    /// With --stability, also a slide or image
    pub path: PathBuf,

    /// The detector or segmenter to score
    #[arg(long, value_name = "NAME", default_value_t = Options::default().detector)]
    pub model: String,

    /// The rows of index.csv to score
    #[arg(long, default_value = "test")]
    pub split: String,

    /// A threshold for every class [default: from the model's card]
    #[arg(long)]
    pub min_score: Option<f32>,

    /// More thresholds at which to score a segmenter, in the same pass. Needs --json
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "json")]
    pub curve: Vec<f32>,

    /// The maximum distance between the centres of a detection and its label, in µm
    #[arg(long, value_name = "MICRONS", default_value_t = 3.0)]
    pub match_distance: f64,

    /// Grade a detector's cells by this stain, and score them as the classes `negative` and `positive`
    #[arg(long, value_enum)]
    pub stain: Option<Stain>,

    /// Measure how a detector's count changes with compression, scale, focus and stain. Needs no labels
    #[arg(long)]
    pub stability: bool,

    /// The maximum number of fields of 512 µm that --stability takes from each image
    #[arg(long, value_name = "N", default_value = "16", requires = "stability")]
    pub fields: std::num::NonZeroUsize,

    /// µm per pixel, for images that have no mpp in index.csv [default: the image's own]
    #[arg(long)]
    pub mpp: Option<f64>,

    /// The overlap of tiles, as for `analyze`
    #[arg(long, default_value_t = Options::default().overlap)]
    pub overlap: f64,

    /// How tissue is separated from glass, as for `analyze`
    #[arg(long, value_enum, default_value_t)]
    pub tissue: TissueRule,

    /// Count labels of one class as another
    #[arg(long, value_name = "FROM=TO", num_args = 1.., value_parser = parse_class_mapping)]
    pub merge_class: Vec<(String, String)>,

    /// The one class that mask files show, and that is scored on them [default: the model's only class]
    #[arg(long, value_name = "NAME")]
    pub mask_class: Option<String>,

    /// The value in mask files that marks pixels to exclude
    #[arg(long, value_name = "VALUE")]
    pub mask_ignore: Option<u16>,
}

fn parse_class_mapping(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(from, to)| (from.to_owned(), to.to_owned()))
        .ok_or("expected FROM=TO")
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Scores {
    Detection(DetectionScores),
    Segmentation(SegmenterScores),
    Stability(StabilityScores),
}

impl Evaluation {
    /// `report_progress` receives the fraction of the images that are done.
    pub fn run(&self, engine: &Engine, mut report_progress: impl FnMut(f64)) -> Result<Scores> {
        self.validate()?;
        let file = engine.catalog.file(&self.model, engine.get_device()?)?;
        let entries = self.list_entries()?;
        let entry_count = entries.len() as f64;
        let entries = (0u32..).zip(&entries).map(|(index, entry)| {
            report_progress(f64::from(index) / entry_count);
            entry
        });
        let classes: &[&str] = &match self.stain {
            Some(_) => detector::GRADE_CLASSES.to_vec(),
            None => file.card.classes.iter().map(|class| class.name.as_str()).collect(),
        };
        match file.card.task {
            Task::Detect if !self.curve.is_empty() => Err(Error::invalid(
                "--curve is for a segmenter; a detector's JSON has every threshold",
            )),
            Task::Detect if self.stability => {
                self.measure_stability(engine, entries, classes).map(Scores::Stability)
            }
            Task::Detect => self.score_detector(engine, entries, classes).map(Scores::Detection),
            Task::Segment if self.stability || self.stain.is_some() => {
                Err(Error::invalid(format!(
                    "--stability and --stain are for a detector, but --model {} is a segmenter",
                    self.model
                )))
            }
            Task::Segment => {
                let thresholds =
                    file.thresholds.iter().map(|threshold| self.min_score.unwrap_or(*threshold));
                self.score_segmenter(engine, entries, thresholds.collect())
                    .map(Scores::Segmentation)
            }
        }
    }

    fn validate(&self) -> Result<()> {
        let mut thresholds = self.min_score.iter().chain(&self.curve);
        if let Some(threshold) = thresholds.find(|score| !(MIN_SCORE..=1.0).contains(*score)) {
            return Err(Error::invalid(format!(
                "--min-score and --curve must be from {MIN_SCORE} to 1, got {threshold}"
            )));
        }
        if self.curve.len() > MAX_CURVE_LENGTH {
            return Err(Error::invalid(format!(
                "--curve takes up to {MAX_CURVE_LENGTH} thresholds, got {}",
                self.curve.len()
            )));
        }
        if !(self.match_distance > 0.0 && self.match_distance <= MAX_MATCH_DISTANCE_UM) {
            return Err(Error::invalid(format!(
                "--match-distance must be above 0 and at most {MAX_MATCH_DISTANCE_UM} µm, got {}",
                self.match_distance
            )));
        }
        Ok(())
    }

    fn list_entries(&self) -> Result<Vec<Entry>> {
        // A DICOM slide is a directory too.
        let mut entries = if self.stability && !self.path.join("index.csv").exists() {
            vec![Entry { file: self.path.clone(), mpp: None }]
        } else {
            dataset::list_entries(&self.path, &self.split)?
        };
        entries.iter_mut().for_each(|entry| entry.mpp = entry.mpp.or(self.mpp));
        Ok(entries)
    }

    fn create_options(&self, entry: &Entry, task: AnalysisTask) -> Options {
        Options {
            tasks: vec![task],
            mpp: entry.mpp,
            overlap: self.overlap,
            tissue: self.tissue,
            ..Options::default()
        }
    }

    /// Applies `--merge-class`.
    fn map_class(&self, class: Option<&String>) -> Option<String> {
        let class = class?;
        let mapping = self.merge_class.iter().find(|(from, _)| from == class);
        Some(mapping.map_or(class, |(_, to)| to).clone())
    }
}
