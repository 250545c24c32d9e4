//! Matches detections to labels, and scores the matching, as COCO does.

use rstar::{
    AABB, RTree,
    primitives::{GeomWithData, Rectangle},
};

use crate::geometry::SlideBox;

/// For each detection, the indices of the nearby labels and its similarity to each.
pub struct MatchCandidates {
    similarities: Vec<Vec<(usize, f64)>>,
    label_count: usize,
}

impl MatchCandidates {
    /// `compute_similarity` takes a detection's and a label's index, and is called only for boxes
    /// within `max_distance` of each other.
    pub fn new(
        detections: &[SlideBox],
        labels: &[SlideBox],
        max_distance: f64,
        compute_similarity: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let to_envelope =
            |area: &SlideBox| AABB::from_corners(area.min.to_array(), area.max.to_array());
        let rectangles = labels.iter().map(|label| Rectangle::from_aabb(to_envelope(label)));
        let tree = RTree::bulk_load(
            rectangles.zip(0..).map(|(label, index)| GeomWithData::new(label, index)).collect(),
        );
        let similarities = detections.iter().enumerate().map(|(index, detection)| {
            let envelope = to_envelope(&detection.inflate(max_distance, max_distance));
            let nearby = tree.locate_in_envelope_intersecting(envelope);
            nearby.map(|label| (label.data, compute_similarity(index, label.data))).collect()
        });
        Self { similarities: similarities.collect(), label_count: labels.len() }
    }

    /// Each detection in turn takes the most similar unmatched label. Returns its index and the
    /// similarity. A tie goes to the later label, as in COCO.
    pub fn match_greedily(&self, min_similarity: f64) -> Vec<Option<(usize, f64)>> {
        let mut is_matched = vec![false; self.label_count];
        let matches = self.similarities.iter().map(|candidates| {
            (candidates.iter().copied())
                .filter(|&(label, similarity)| !is_matched[label] && similarity >= min_similarity)
                .max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)))
                .inspect(|&(label, _)| is_matched[label] = true)
        });
        matches.collect()
    }
}

/// The mean interpolated precision at 101 recalls. `is_match` is in order of descending score.
pub fn compute_average_precision(is_match: impl Iterator<Item = bool>, label_count: usize) -> f64 {
    let mut precisions = Vec::new();
    for (rank, _) in (1u32..).zip(is_match).filter(|(_, is_match)| *is_match) {
        precisions.push((precisions.len() + 1) as f64 / f64::from(rank));
    }
    for index in (1..precisions.len()).rev() {
        precisions[index - 1] = precisions[index - 1].max(precisions[index]);
    }
    (0..=100)
        .filter_map(|percent| precisions.get((percent * label_count).div_ceil(100).max(1) - 1))
        .sum::<f64>()
        / 101.0
}

/// The Dice coefficient, or F1, of sets of sizes `a` and `b`. It is 1 for two empty sets.
pub fn compute_dice(intersection: f64, a: f64, b: f64) -> f64 {
    // The sum of no floats is -0.0, which JSON would show.
    if a + b > 0.0 { 2.0 * intersection.abs() / (a + b) } else { 1.0 }
}

/// `None` if there are no `values`.
pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::compute_iou;

    #[test]
    fn label_is_matched_once_by_the_first_similar_detection() {
        let create_box = |x: f64| SlideBox::new((x, 0.0).into(), (x + 10.0, 10.0).into());
        let (detections, labels) = ([2.0, 0.0, 54.0].map(create_box), [50.0, 0.0].map(create_box));
        let candidates = MatchCandidates::new(&detections, &labels, 0.0, |detection, label| {
            compute_iou(&detections[detection], &labels[label])
        });
        assert_eq!(candidates.match_greedily(0.5), [Some((1, 80.0 / 120.0)), None, None]);
        assert_eq!(candidates.match_greedily(0.7), [None, Some((1, 1.0)), None]);
    }

    #[test]
    fn average_precision_matches_a_worked_example() {
        // The precision is 1 up to a recall of 0.25, and 3/4 up to 0.75, the highest recall.
        let precision = compute_average_precision([true, false, true, true, false].into_iter(), 4);
        assert!((precision - (26.0 + 50.0 * 0.75) / 101.0).abs() < 1e-12);
    }
}
