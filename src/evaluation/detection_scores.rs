//! A detector's scores against box, outline or point labels.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    matching::{MatchCandidates, compute_average_precision, compute_dice, compute_mean},
    panoptic_quality::{compute_panoptic_quality, inscribe_ellipse},
};
use crate::{
    analysis::Cell,
    geometry::{Shape, SlideBox, compute_iou},
};

/// The IoU thresholds are 0.5, 0.55, ..., 0.95.
const IOU_THRESHOLD_COUNT: usize = 10;

pub struct Label {
    pub bounds: SlideBox,
    /// `None` for a point.
    pub outline: Option<Shape>,
    /// An index into the scored classes, or `None` for another class.
    pub class: Option<usize>,
}

struct MatchedCell {
    cell: Cell,
    is_box_match: [bool; IOU_THRESHOLD_COUNT],
    /// The index of the label that its centre matches.
    centre_match: Option<usize>,
}

/// One image's detections, matched to its labels.
pub struct ImageMatches {
    /// What a job gives.
    served: Vec<MatchedCell>,
    /// What a job gives at the minimum threshold, for average precision and the curve.
    candidates: Vec<MatchedCell>,
    label_classes: Vec<Option<usize>>,
    has_point_labels: bool,
    panoptic_quality: f64,
    ellipse_panoptic_quality: f64,
}

impl ImageMatches {
    /// `max_distance` is the maximum distance between matched centres, in pixels.
    pub fn new(
        served: Vec<Cell>,
        served_outlines: &[Shape],
        candidates: Vec<Cell>,
        labels: Vec<Label>,
        max_distance: f64,
    ) -> Self {
        let boxes: Vec<_> = labels.iter().map(|label| label.bounds).collect();
        let label_classes: Vec<_> = labels.iter().map(|label| label.class).collect();
        let outlines: Vec<_> = labels.into_iter().filter_map(|label| label.outline).collect();
        let ellipses: Vec<_> =
            served.iter().map(|cell| inscribe_ellipse(cell.bounding_box())).collect();
        Self {
            has_point_labels: outlines.len() < boxes.len(),
            panoptic_quality: compute_panoptic_quality(served_outlines, &outlines),
            ellipse_panoptic_quality: compute_panoptic_quality(&ellipses, &outlines),
            served: match_cells(served, &boxes, max_distance),
            candidates: match_cells(candidates, &boxes, max_distance),
            label_classes,
        }
    }

    /// The detected and the labelled class of each served cell whose centre matches a label.
    fn iter_class_pairs(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.served.iter().filter_map(|matched| {
            Some((usize::from(matched.cell.class), self.label_classes[matched.centre_match?]))
        })
    }
}

fn match_cells(mut cells: Vec<Cell>, labels: &[SlideBox], max_distance: f64) -> Vec<MatchedCell> {
    cells.sort_by(|a, b| b.score.total_cmp(&a.score));
    let boxes: Vec<_> = cells.iter().map(Cell::bounding_box).collect();
    let overlaps =
        MatchCandidates::new(&boxes, labels, 0.0, |a, b| compute_iou(&boxes[a], &labels[b]));
    let box_matches: [_; IOU_THRESHOLD_COUNT] =
        std::array::from_fn(|step| overlaps.match_greedily((10 + step) as f64 / 20.0));
    let centre_matches = MatchCandidates::new(&boxes, labels, max_distance, |a, b| {
        -boxes[a].center().distance_to(labels[b].center())
    })
    .match_greedily(-max_distance);
    let to_matched_cell = |(index, cell): (usize, Cell)| MatchedCell {
        cell,
        is_box_match: box_matches.each_ref().map(|matches| matches[index].is_some()),
        centre_match: centre_matches[index].map(|(label, _)| label),
    };
    cells.into_iter().enumerate().map(to_matched_cell).collect()
}

/// Only `by_class` depends on classes. Scores of boxes and outlines are null if any label is a point.
#[derive(Serialize)]
pub struct DetectionScores {
    images: usize,
    labelled: usize,
    ap50: Option<f64>,
    ap50_95: Option<f64>,
    #[serde(flatten)]
    served: ThresholdScores,
    /// These two are means over images. The second is of ellipses inscribed in the boxes.
    panoptic_quality: Option<f64>,
    ellipse_panoptic_quality: Option<f64>,
    by_class: BTreeMap<String, ClassScores>,
    curve: Vec<CurvePoint>,
}

#[derive(Serialize)]
struct ThresholdScores {
    detected: usize,
    f1: Option<f64>,
    precision: Option<f64>,
    recall: Option<f64>,
    /// The mean over images of the count's absolute error, as a fraction of the labelled count.
    count_error: f64,
    centre_f1: f64,
    centre_precision: f64,
    centre_recall: f64,
}

#[derive(Serialize)]
struct ClassScores {
    f1: f64,
    /// The fraction of this class's matched labels that were detected as this class.
    accuracy: Option<f64>,
    /// The mean over images of the absolute error in this class's percentage of the cells.
    percentage_error: Option<f64>,
    /// The same among the matched cells only.
    matched_percentage_error: Option<f64>,
}

#[derive(Serialize)]
struct CurvePoint {
    threshold: f32,
    #[serde(flatten)]
    scores: ThresholdScores,
}

impl DetectionScores {
    pub fn new(images: &[ImageMatches], classes: &[&str]) -> Self {
        let labelled = images.iter().map(|image| image.label_classes.len()).sum();
        let has_areas = !images.iter().any(|image| image.has_point_labels);
        let mut ranked: Vec<_> = images.iter().flat_map(|image| &image.candidates).collect();
        ranked.sort_by(|a, b| b.cell.score.total_cmp(&a.cell.score));
        let average_precisions: [f64; IOU_THRESHOLD_COUNT] = std::array::from_fn(|step| {
            compute_average_precision(ranked.iter().map(|each| each.is_box_match[step]), labelled)
        });
        let compute_curve_point = |percent: u8| {
            let threshold = f32::from(percent) / 100.0;
            let scores = ThresholdScores::new(images, has_areas, |image| {
                let cells = &image.candidates;
                &cells[..cells.partition_point(|each| each.cell.score >= threshold)]
            });
            CurvePoint { threshold, scores }
        };
        let area_images = || images.iter().filter(|_| has_areas);
        Self {
            images: images.len(),
            labelled,
            ap50: has_areas.then_some(average_precisions[0]),
            ap50_95: compute_mean(average_precisions).filter(|_| has_areas),
            served: ThresholdScores::new(images, has_areas, |image| &image.served),
            panoptic_quality: compute_mean(area_images().map(|image| image.panoptic_quality)),
            ellipse_panoptic_quality: compute_mean(
                area_images().map(|image| image.ellipse_panoptic_quality),
            ),
            by_class: (classes.iter().enumerate())
                .map(|(index, class)| ((*class).to_owned(), ClassScores::new(images, index)))
                .collect(),
            curve: (1..100).map(compute_curve_point).collect(),
        }
    }
}

impl ThresholdScores {
    fn new(
        images: &[ImageMatches],
        has_areas: bool,
        select_cells: impl Fn(&ImageMatches) -> &[MatchedCell],
    ) -> Self {
        let cells = || images.iter().flat_map(&select_cells);
        let detected = cells().count();
        let labelled: usize = images.iter().map(|image| image.label_classes.len()).sum();
        let compute_scores = |match_count: usize| {
            let matched = match_count as f64;
            let f1 = compute_dice(matched, detected as f64, labelled as f64);
            [f1, matched / detected.max(1) as f64, matched / labelled.max(1) as f64]
        };
        let [f1, precision, recall] =
            compute_scores(cells().filter(|each| each.is_box_match[0]).count())
                .map(|score| has_areas.then_some(score));
        let [centre_f1, centre_precision, centre_recall] =
            compute_scores(cells().filter(|each| each.centre_match.is_some()).count());
        let count_errors = images.iter().map(|image| {
            let expected = image.label_classes.len();
            select_cells(image).len().abs_diff(expected) as f64 / expected.max(1) as f64
        });
        Self {
            detected,
            f1,
            precision,
            recall,
            count_error: compute_mean(count_errors).unwrap_or_default(),
            centre_f1,
            centre_precision,
            centre_recall,
        }
    }
}

impl ClassScores {
    fn new(images: &[ImageMatches], class: usize) -> Self {
        let count_detected = |image: &ImageMatches| {
            image.served.iter().filter(|each| usize::from(each.cell.class) == class).count() as f64
        };
        let count_labelled = |image: &ImageMatches| {
            image.label_classes.iter().filter(|label| **label == Some(class)).count() as f64
        };
        let is_correct: Vec<f64> = (images.iter().flat_map(ImageMatches::iter_class_pairs))
            .filter(|(_, labelled)| *labelled == Some(class))
            .map(|(detected, _)| f64::from(detected == class))
            .collect();
        let labelled_images = images.iter().filter(|image| !image.label_classes.is_empty());
        let percentage_errors = labelled_images.map(|image| {
            let detected = count_detected(image) / image.served.len().max(1) as f64;
            100.0 * (detected - count_labelled(image) / image.label_classes.len() as f64).abs()
        });
        let matched_percentage_errors = images.iter().filter_map(|image| {
            let differences = image.iter_class_pairs().map(|(detected, labelled)| {
                f64::from(detected == class) - f64::from(labelled == Some(class))
            });
            Some(100.0 * compute_mean(differences)?.abs())
        });
        Self {
            matched_percentage_error: compute_mean(matched_percentage_errors),
            f1: compute_dice(
                is_correct.iter().sum(),
                images.iter().map(count_detected).sum(),
                images.iter().map(count_labelled).sum(),
            ),
            accuracy: compute_mean(is_correct),
            percentage_error: compute_mean(percentage_errors),
        }
    }
}
