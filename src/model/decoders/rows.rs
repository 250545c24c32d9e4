//! What the YOLO and RT-DETR layouts share: one row of values for each box.

use super::{
    Card, Detection, ObjectGeometry, Output, OutputLayout, end_to_end, is_index, is_probability,
    oriented_box, rt_detr, tensor::ShapePattern, yolo,
};

/// A box that ends within this many pixels of the origin is in normalized coordinates.
const MAX_NORMALIZED_COORDINATE: f32 = 1.5;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub index: usize,
    values: &'a [f32],
    stride: usize,
}

impl<'a> Row<'a> {
    pub fn new(output: &Output<'a>, index: usize) -> Self {
        let tensor = output.tensors[0];
        match output.card.output.layout {
            OutputLayout::Yolov8 => {
                Self { index, values: &tensor.values[index..], stride: tensor.shape[1] }
            }
            _ => Self { index, values: &tensor.values[index * tensor.shape[1]..], stride: 1 },
        }
    }

    pub fn get_value(self, column: usize) -> f32 {
        self.values[column * self.stride]
    }

    pub fn get_coordinates(self) -> [f32; 4] {
        [0, 1, 2, 3].map(|column| self.get_value(column))
    }
}

/// The number of columns before any angle or mask coefficients.
pub fn count_box_columns(card: &Card) -> usize {
    match card.output.layout {
        OutputLayout::Yolov5 => 5 + card.classes.len(),
        OutputLayout::Yolov8 | OutputLayout::RtDetrScores => 4 + card.classes.len(),
        _ => 6,
    }
}

pub fn get_expected_shapes(card: &Card, shapes: &[&[usize]]) -> Vec<ShapePattern> {
    let (extra_column_count, prototypes) = match card.output.geometry {
        ObjectGeometry::Box => (0, None),
        ObjectGeometry::OrientedBox => (1, None),
        ObjectGeometry::Mask => (
            shapes.get(1).and_then(|shape| shape.first().copied()).unwrap_or(0),
            Some(vec![None; 3]),
        ),
    };
    let mut rows = vec![None, Some(count_box_columns(card) + extra_column_count)];
    if card.output.layout == OutputLayout::Yolov8 {
        rows.reverse();
    }
    [rows].into_iter().chain(prototypes).collect()
}

pub fn decode_detections(output: &Output<'_>, min_score: f32) -> Vec<Detection> {
    let mut detections: Vec<_> =
        iter_detections(output).filter(|detection| detection.score >= min_score).collect();
    if output.card.output.geometry == ObjectGeometry::OrientedBox {
        for detection in &mut detections {
            detection.bounds = oriented_box::decode_bounds(output, detection.index);
        }
    }
    detections
}

pub fn check_values(
    output: &Output<'_>,
    min_score: f32,
    max_row_count: Option<usize>,
) -> Result<(), String> {
    let (layout, class_count) = (output.card.output.layout, output.card.classes.len());
    let has_class_column = matches!(layout, OutputLayout::EndToEnd | OutputLayout::RtDetr);
    let is_normalized = matches!(layout, OutputLayout::RtDetr | OutputLayout::RtDetrScores);
    let (mut detection_count, mut max_coordinate) = (0, f32::MIN);
    for Detection { score, index, bounds, .. } in iter_detections(output) {
        if !is_probability(score) {
            return Err(format!("a score is {score}, and the layout `{layout}` needs 0 to 1"));
        }
        if score < min_score {
            continue;
        }
        let row = Row::new(output, index);
        if has_class_column && !is_index(row.get_value(5), class_count) {
            return Err(format!(
                "a class index is {}, and the card has {class_count} `classes`",
                row.get_value(5)
            ));
        }
        if !bounds.to_f64().area().is_finite() {
            return Err(format!("a box is {:?}, which is not finite", row.get_coordinates()));
        }
        detection_count += 1;
        max_coordinate = row.get_coordinates().into_iter().fold(max_coordinate, f32::max);
    }
    if detection_count > 0 && is_normalized != (max_coordinate <= MAX_NORMALIZED_COORDINATE) {
        let unit = if is_normalized { "fractions of the tile" } else { "pixels" };
        return Err(format!(
            "its largest box coordinate is {max_coordinate}, and the layout `{layout}` needs {unit}"
        ));
    }
    let has_box_limit = has_class_column || is_normalized;
    if has_box_limit && max_row_count == Some(detection_count) {
        return Err(format!(
            "one tile fills all {detection_count} rows of its output, so cells are missing; export it with a \
             larger `max_det` or a smaller image size"
        ));
    }
    Ok(())
}

fn iter_detections(output: &Output<'_>) -> impl Iterator<Item = Detection> {
    (0..output.get_row_count()).map(move |index| {
        let (row, class_count) = (Row::new(output, index), output.card.classes.len());
        match output.card.output.layout {
            OutputLayout::Yolov5 => yolo::decode_v5_row(row, class_count),
            OutputLayout::Yolov8 => yolo::decode_v8_row(row, class_count),
            OutputLayout::RtDetr => rt_detr::decode_row(row, output.input_width),
            OutputLayout::RtDetrScores => {
                rt_detr::decode_scores_row(row, class_count, output.input_width)
            }
            _ => end_to_end::decode_row(row),
        }
    })
}
