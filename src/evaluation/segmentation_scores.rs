//! A segmenter's scores against labelled objects.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{matching::compute_dice, tile_score::TileScore};
use crate::geometry::{Mask, PixelSize};

/// An object is detected if this fraction of it is flagged, as any class.
const MIN_DETECTED_FRACTION: f64 = 0.25;
/// The typical error of a coarse outline.
const LABEL_MARGIN_UM: f64 = 80.0;

/// One image's labels, on its own pixels.
pub struct GroundTruth {
    /// Each with its class. A class that is not scored only excludes its margin from `background`.
    objects: Vec<(String, Mask)>,
    ignored: Mask,
    tissue: Mask,
    /// The tissue away from any label.
    background: Mask,
    pixel_size: PixelSize,
}

impl GroundTruth {
    pub fn new(
        objects: Vec<(String, Mask)>,
        ignored: Mask,
        tissue: Mask,
        pixel_size: PixelSize,
    ) -> Self {
        let margin = Mask::union_of(tissue.grid, objects.iter().map(|(_, mask)| mask))
            .union(&ignored)
            .dilate((LABEL_MARGIN_UM / pixel_size.mean().0).ceil() as i32);
        Self { background: tissue.difference(&margin), objects, ignored, tissue, pixel_size }
    }
}

#[derive(Default)]
struct OverlapCounts {
    intersection: f64,
    flagged: f64,
    labelled: f64,
    objects: usize,
    detected: usize,
}

impl OverlapCounts {
    fn add(&mut self, flagged: &Mask, labelled: &Mask) {
        self.intersection += flagged.intersection(labelled).area();
        self.flagged += flagged.area();
        self.labelled += labelled.area();
    }

    fn compute_dice(&self) -> f64 {
        compute_dice(self.intersection, self.flagged, self.labelled)
    }
}

#[derive(Serialize)]
struct FalseArea {
    false_area: f64,
    worst_false_area: f64,
}

impl FalseArea {
    /// From each image's false area and tissue.
    fn new(images: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let to_fraction =
            |(area, tissue): (f64, f64)| if tissue > 0.0 { area / tissue } else { 0.0 };
        let total =
            images.clone().fold((0.0, 0.0), |sum, image| (sum.0 + image.0, sum.1 + image.1));
        Self {
            false_area: to_fraction(total),
            worst_false_area: images.map(to_fraction).fold(0.0, f64::max),
        }
    }
}

#[derive(Default)]
pub struct SegmentationAccumulator {
    all: OverlapCounts,
    by_class: BTreeMap<String, OverlapCounts>,
    image_dice: Vec<f64>,
    image_areas: Vec<ImageAreas>,
    tiles: TileScore,
}

#[derive(Clone, Serialize)]
struct ImageAreas {
    tissue_mm2: f64,
    /// Tissue flagged away from any label, for each class that is scored. Classes do not overlap.
    false_mm2: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct SegmentationScores {
    images: usize,
    dice: f64,
    mean_image_dice: f64,
    by_class: BTreeMap<String, ClassScore>,
    #[serde(flatten)]
    false_area: FalseArea,
    tiles: TileScore,
    /// These two are in the order of the index.
    image_dice: Vec<f64>,
    image_areas: Vec<ImageAreas>,
}

/// Null where the class has no labels.
#[derive(Serialize)]
struct ClassScore {
    dice: Option<f64>,
    objects: usize,
    recall: Option<f64>,
    #[serde(flatten)]
    false_area: FalseArea,
}

impl SegmentationAccumulator {
    /// `masks` are of the classes that are scored, on the image's own pixels.
    pub fn add(&mut self, image: &GroundTruth, masks: &[(String, Mask)]) {
        let grid = image.tissue.grid;
        let union = |masks: &[(String, Mask)], is_selected: &dyn Fn(&String) -> bool| {
            Mask::union_of(
                grid,
                masks.iter().filter(|(class, _)| is_selected(class)).map(|(_, mask)| mask),
            )
            .difference(&image.ignored)
        };
        let mm2 = |mask: &Mask| image.pixel_size.square_millimetres(mask.area());
        let mut areas = ImageAreas { tissue_mm2: mm2(&image.tissue), false_mm2: BTreeMap::new() };
        let flagged = union(masks, &|_| true);
        for (class, mask) in masks {
            let counts = self.by_class.entry(class.clone()).or_default();
            areas.false_mm2.insert(class.clone(), mm2(&mask.intersection(&image.background)));
            counts.add(
                &mask.difference(&image.ignored),
                &union(&image.objects, &|name| name == class),
            );
            for (_, object) in
                image.objects.iter().filter(|(name, object)| name == class && !object.is_empty())
            {
                counts.objects += 1;
                counts.detected += usize::from(
                    object.intersection(&flagged).area() >= MIN_DETECTED_FRACTION * object.area(),
                );
            }
        }
        let labelled =
            union(&image.objects, &|class| masks.iter().any(|(scored, _)| scored == class));
        let mut image_counts = OverlapCounts::default();
        image_counts.add(&flagged, &labelled);
        self.image_dice.push(image_counts.compute_dice());
        self.all.add(&flagged, &labelled);
        self.image_areas.push(areas);
        self.tiles.add(&labelled, &flagged, &image.background, &image.tissue);
    }

    pub fn compute_scores(&self) -> SegmentationScores {
        let images = self.image_areas.iter();
        let class_score = |class: &String, counts: &OverlapCounts| ClassScore {
            dice: (counts.objects > 0).then(|| counts.compute_dice()),
            objects: counts.objects,
            recall: (counts.objects > 0).then(|| counts.detected as f64 / counts.objects as f64),
            false_area: FalseArea::new(
                images
                    .clone()
                    .filter_map(|image| Some((*image.false_mm2.get(class)?, image.tissue_mm2))),
            ),
        };
        SegmentationScores {
            images: self.image_dice.len(),
            dice: self.all.compute_dice(),
            mean_image_dice: self.image_dice.iter().sum::<f64>() / self.image_dice.len() as f64,
            by_class: self
                .by_class
                .iter()
                .map(|(class, counts)| (class.clone(), class_score(class, counts)))
                .collect(),
            false_area: FalseArea::new(
                images.map(|image| (image.false_mm2.values().sum(), image.tissue_mm2)),
            ),
            tiles: self.tiles,
            image_dice: self.image_dice.clone(),
            image_areas: self.image_areas.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{Grid, Mpp};

    #[test]
    fn scores_match_a_worked_example() {
        let grid = Grid::with_size(euclid::size2(200, 1), 200, 1);
        let span = |class: &str, start, end| {
            (class.to_owned(), Mask::from_runs(grid, |_| Some((start, end))))
        };
        let mut counts = SegmentationAccumulator::default();
        let truth = GroundTruth::new(
            vec![span("fold", 0, 20), span("fold", 40, 50), span("ink", 100, 110)],
            Mask::empty(grid),
            Mask::full(grid),
            PixelSize { x: Mpp(8.0), y: Mpp(8.0) },
        );
        counts.add(&truth, &[span("fold", 10, 30), span("dirt", 100, 130)]);
        let scores = counts.compute_scores();
        assert_eq!(
            (scores.by_class["fold"].dice, scores.by_class["fold"].recall),
            (Some(0.4), Some(0.5))
        );
        assert_eq!((scores.dice, scores.by_class["dirt"].dice), (0.25, None));
        let [areas] = &scores.image_areas[..] else { panic!("one image was scored") };
        for (actual, expected) in [
            (scores.false_area.false_area, 0.05),
            (scores.by_class["dirt"].false_area.worst_false_area, 0.05),
            (areas.tissue_mm2, 0.0128),
            (areas.false_mm2["dirt"], 0.00064),
            (areas.false_mm2["fold"], 0.0),
        ] {
            assert!((actual - expected).abs() < 1e-12, "{actual} is not {expected}");
        }
    }
}
