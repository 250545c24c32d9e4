//! Compares a segmenter's masks with each image's labels, at several thresholds in one pass.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Evaluation,
    segmentation_scores::{GroundTruth, SegmentationAccumulator, SegmentationScores},
};
use crate::{
    analysis::{AnalysisTask, Options, compute_masks_at_thresholds, normalize_for_slide},
    dataset::{Entry, Labels, create_unusable_error},
    error::Error,
    geometry::{Grid, Mask},
    model::{Engine, Task},
    pipeline::Pipeline,
};

#[derive(Serialize)]
pub struct SegmenterScores {
    #[serde(flatten)]
    scores: SegmentationScores,
    curve: Vec<CurvePoint>,
}

#[derive(Serialize)]
struct CurvePoint {
    threshold: f32,
    #[serde(flatten)]
    scores: SegmentationScores,
}

impl Evaluation {
    pub(super) fn score_segmenter<'a>(
        &self,
        engine: &Engine,
        entries: impl Iterator<Item = &'a Entry>,
        thresholds: Vec<f32>,
    ) -> Result<SegmenterScores, Error> {
        let segmenter = engine.load_network(&self.model, Task::Segment)?;
        let classes: Vec<_> =
            segmenter.card().classes.iter().map(|class| class.name.clone()).collect();
        let mut threshold_sets = vec![thresholds];
        threshold_sets.extend(self.curve.iter().map(|threshold| vec![*threshold; classes.len()]));
        let mut accumulators: Vec<SegmentationAccumulator> =
            threshold_sets.iter().map(|_| Default::default()).collect();
        for entry in entries {
            let labels = entry.labels()?;
            let options = Options {
                segmenter: self.model.clone(),
                ..self.create_options(entry, AnalysisTask::Artefacts)
            };
            let segment = || {
                let analysis = Pipeline::prepare(engine, &entry.file, options, &|_| {})?;
                let context = analysis.get_context();
                let segmenter = normalize_for_slide(context, &segmenter)?;
                // Tissue that is mistaken for pen or dirt must still count as false.
                let (slide_masks, masks) = compute_masks_at_thresholds(
                    context,
                    Some((&segmenter, &threshold_sets)),
                    |_| {},
                )?;
                slide_masks.check_damage(None, context.pixel_size)?;
                analysis.check_slide_unchanged()?;
                let tissue = slide_masks
                    .tissue
                    .resample_to(Grid::with_max_side(context.slide.metadata.size, u32::MAX));
                Ok::<_, Error>((tissue, context.pixel_size, masks))
            };
            let (tissue, pixel_size, masks) =
                segment().map_err(|error| create_unusable_error(&entry.file, error))?;
            let grid = tissue.grid;
            let is_mask = matches!(labels, Labels::Mask(_));
            let is_scored = |class| !is_mask || Some(class) == self.get_default_class(&classes);
            let (objects, ignored) = self.rasterize_labels(entry, labels, grid, &classes)?;
            let ground_truth = GroundTruth::new(objects, ignored, tissue, pixel_size);
            for (accumulator, masks) in accumulators.iter_mut().zip(masks) {
                let scored = classes.iter().zip(masks).filter(|(class, _)| is_scored(class));
                let flagged = scored.map(|(class, mask)| (class.clone(), mask.resample_to(grid)));
                accumulator.add(&ground_truth, &flagged.collect::<Vec<_>>());
            }
        }
        let curve = self.curve.iter().zip(&accumulators[1..]);
        let curve = curve.map(|(&threshold, accumulator)| CurvePoint {
            threshold,
            scores: accumulator.compute_scores(),
        });
        Ok(SegmenterScores { scores: accumulators[0].compute_scores(), curve: curve.collect() })
    }

    /// The class of labels that name none.
    fn get_default_class<'a>(&'a self, classes: &'a [String]) -> Option<&'a String> {
        self.mask_class.as_ref().or(classes.first().filter(|_| classes.len() == 1))
    }

    /// An image's labelled objects with their classes, and the pixels to exclude.
    fn rasterize_labels(
        &self,
        entry: &Entry,
        labels: Labels,
        grid: Grid,
        classes: &[String],
    ) -> Result<(Vec<(String, Mask)>, Mask), Error> {
        let default_class = self.get_default_class(classes);
        let values = match labels {
            Labels::Mask(values) => values,
            Labels::Points => {
                let reason =
                    "a segmenter is scored against polygons or a mask, and it has only points";
                return Err(create_unusable_error(&entry.file, reason));
            }
            Labels::Polygons(annotations) => {
                let objects = annotations.iter().map(|each| {
                    let class = self
                        .map_class(each.class.as_ref())
                        .or(default_class.cloned())
                        .unwrap_or_default();
                    (class, each.shape().rasterize(grid))
                });
                return Ok((objects.collect(), Mask::empty(grid)));
            }
        };
        let Some(class) = default_class.filter(|class| classes.contains(class)) else {
            return Err(create_unusable_error(
                &entry.file,
                "its mask has one class; name which of the model's it is with --mask-class",
            ));
        };
        if values.dimensions() != grid.size.to_u32().to_tuple() {
            let ((width, height), size) = (values.dimensions(), grid.size);
            let reason = format!(
                "its mask is {width} x {height} px, but the image is {} x {} px",
                size.width, size.height
            );
            return Err(create_unusable_error(&entry.file, reason));
        }
        let with_value = |value: Option<u16>| {
            Mask::from_fn(grid, |x, y| Some(values.get_pixel(x as u32, y as u32)[0]) == value)
        };
        let instances: BTreeSet<u16> = values
            .iter()
            .copied()
            .filter(|value| *value != 0 && Some(*value) != self.mask_ignore)
            .collect();
        let objects = instances.into_iter().map(|value| (class.clone(), with_value(Some(value))));
        Ok((objects.collect(), with_value(self.mask_ignore)))
    }
}
