//! Infers a card's `[output]` table from shapes, values and the exporter's metadata.

use crate::model::{
    MAX_RAYS, OutputLayout,
    backend::OutputTensor,
    card::{Activation, ObjectGeometry, OutputSpec},
    decoders::{is_index, is_probability},
    metadata::ExporterMetadata,
};

const DEFAULT_RAY_COUNT: usize = 32;
/// The libraries' defaults for prediction.
const STARDIST_NMS_THRESHOLD: f32 = 0.4;
const ULTRALYTICS_NMS_THRESHOLD: f32 = 0.5;
const MAX_LABEL_COUNT: usize = 65;

pub struct InferredOutput {
    pub spec: OutputSpec,
    /// The number of classes, including a segmenter's background.
    pub channel_count: usize,
}

pub fn infer_output(
    tensors: &[OutputTensor<'_>],
    names: &[String],
    metadata: &ExporterMetadata,
    side: usize,
    assumptions: &mut Vec<String>,
) -> Result<InferredOutput, String> {
    let tensor = tensors.first().ok_or("it has no output")?;
    if let Some(output) = infer_stardist(tensors, names) {
        return Ok(output);
    }
    let has_labels = || {
        tensor.values.iter().all(|value| is_index(*value, MAX_LABEL_COUNT))
            && tensor.values.iter().any(|value| *value > 1.0)
    };
    let output = match tensor.shape[1.min(tensor.shape.len())..] {
        [height, width] if [height, width] == [side; 2] => {
            infer_label_map(tensor, metadata, assumptions)
        }
        [1, height, width] | [height, width, 1] if [height, width] == [side; 2] && has_labels() => {
            infer_label_map(tensor, metadata, assumptions)
        }
        [channel_count] => {
            infer_probabilities(OutputLayout::PatchClasses, tensor, channel_count, assumptions)
        }
        [first, second] => infer_rows(tensors, [first, second], metadata, assumptions)?,
        [channel_count, height, width]
            if height == width && (height == side || channel_count < 5) =>
        {
            infer_probabilities(OutputLayout::Probabilities, tensor, channel_count, assumptions)
        }
        [channel_count, height, width] if height == width => infer_grid(channel_count, assumptions),
        [height, width, channel_count] if height == width => {
            let mut output = infer_probabilities(
                OutputLayout::Probabilities,
                tensor,
                channel_count,
                assumptions,
            );
            output.spec.channels_last = true;
            output
        }
        _ => return Err(format!("its output is {:?}, which matches no `layout`", tensor.shape)),
    };
    if tensors.len() > output.spec.get_max_tensor_count() {
        assumptions.push(format!(
            "its outputs are {names:?}, and the first is used; to use another, state `names`"
        ));
    }
    Ok(output)
}

/// Converters reorder the outputs, so they are identified by their channel counts and values.
fn infer_stardist(tensors: &[OutputTensor<'_>], names: &[String]) -> Option<InferredOutput> {
    let [_, height, width, _] = tensors[0].shape[..] else { return None };
    let channels_last =
        height == width && tensors.iter().all(|tensor| tensor.shape.get(1) == Some(&height));
    let count_channels = |index: usize| {
        let shape = &tensors[index].shape;
        if shape.len() == 4 { shape[if channels_last { 3 } else { 1 }] } else { 0 }
    };
    let has_probabilities =
        |index: usize| tensors[index].values.iter().copied().all(is_probability);
    let tile_nms_threshold = Some(STARDIST_NMS_THRESHOLD);
    let mut spec =
        OutputSpec { channels_last, tile_nms_threshold, ..OutputSpec::new(OutputLayout::Stardist) };
    if let [tensor] = tensors {
        spec.rays =
            count_channels(0).checked_sub(1).filter(|count| [16, 32, 64].contains(count))?;
        let has_scores = tensor.values.iter().step_by(spec.rays + 1).copied().all(is_probability);
        return (channels_last && has_scores && !has_probabilities(0))
            .then_some(InferredOutput { spec, channel_count: 1 });
    }
    let indices = || 0..tensors.len();
    let scores = indices().find(|&index| count_channels(index) == 1 && has_probabilities(index))?;
    let rays = (indices().filter(|&index| (8..=MAX_RAYS).contains(&count_channels(index))))
        .min_by_key(|&index| has_probabilities(index))?;
    let classes =
        indices().find(|&index| index != scores && index != rays && count_channels(index) > 1);
    spec.rays = count_channels(rays);
    spec.names =
        [scores, rays].into_iter().chain(classes).map(|index| names[index].clone()).collect();
    Some(InferredOutput {
        spec,
        channel_count: classes.map_or(1, |index| count_channels(index) - 1),
    })
}

fn infer_grid(channel_count: usize, assumptions: &mut Vec<String>) -> InferredOutput {
    let extra_count = channel_count - 5;
    // The training recipes write 16 rays, and then 16 features.
    let [rays, features] = [16, 32].map(|min_count| if extra_count >= min_count { 16 } else { 0 });
    assumptions.push(format!(
        "the output is assumed to be a detector's `grid` with {rays} `rays` and {features} `features`; for a \
         segmenter with a coarse output, state `task = \"segment\"` and `layout = \"probabilities\"`"
    ));
    InferredOutput {
        spec: OutputSpec { rays, features, ..OutputSpec::new(OutputLayout::Grid) },
        channel_count: (extra_count - rays - features).max(1),
    }
}

fn infer_probabilities(
    layout: OutputLayout,
    tensor: &OutputTensor<'_>,
    channel_count: usize,
    assumptions: &mut Vec<String>,
) -> InferredOutput {
    let activation = if tensor.values.iter().copied().all(is_probability) {
        Activation::None
    } else if channel_count == 1 {
        Activation::Sigmoid
    } else {
        assumptions.push("the output is logits; if each class was trained independently, state `activation = \"sigmoid\"`".to_owned());
        Activation::Softmax
    };
    InferredOutput { spec: OutputSpec { activation, ..OutputSpec::new(layout) }, channel_count }
}

fn infer_label_map(
    tensor: &OutputTensor<'_>,
    metadata: &ExporterMetadata,
    assumptions: &mut Vec<String>,
) -> InferredOutput {
    let max_label = tensor.values.iter().copied().fold(1.0, f32::max) as usize;
    let channel_count = metadata.class_names.len().max(max_label.saturating_add(1));
    if channel_count != metadata.class_names.len() {
        assumptions.push(format!(
            "no label on the sample is above {max_label}; add `classes` for any higher label"
        ));
    }
    InferredOutput { spec: OutputSpec::new(OutputLayout::LabelMap), channel_count }
}

fn infer_rows(
    tensors: &[OutputTensor<'_>],
    [first, second]: [usize; 2],
    metadata: &ExporterMetadata,
    assumptions: &mut Vec<String>,
) -> Result<InferredOutput, String> {
    let (geometry, extra_count) =
        match (tensors.get(1).map(|tensor| &tensor.shape[..]), metadata.get_geometry()) {
            (Some(&[_, prototype_count, _, _]), _) => (ObjectGeometry::Mask, prototype_count),
            (_, ObjectGeometry::OrientedBox) => (ObjectGeometry::OrientedBox, 1),
            _ => (ObjectGeometry::Box, 0),
        };
    let is_transposed = first < second && second != 6 + extra_count;
    let column_count = if is_transposed { first } else { second };
    let box_column_count = (column_count.checked_sub(extra_count).filter(|count| *count >= 5))
        .ok_or_else(|| {
            format!("its output is {:?}, which has too few columns for boxes", tensors[0].shape)
        })?;
    let iter_column =
        |column: usize| tensors[0].values.iter().skip(column).step_by(second).copied();
    let has_class_column =
        box_column_count == 6 && iter_column(5).all(|value| is_index(value, MAX_LABEL_COUNT));
    let is_normalized = metadata.is_rt_detr
        || (iter_column(0).all(|x| x <= 1.5) && iter_column(0).any(|x| x > 0.0));
    // A one-class YOLOv5 also has six columns, and its class score may saturate at 1.
    let is_end_to_end = metadata.is_end_to_end.unwrap_or_else(|| {
        has_class_column && (first <= 1000 || iter_column(5).any(|class| class == 0.0))
    });
    let count_classes = |assumptions: &mut Vec<String>| {
        if !metadata.class_names.is_empty() {
            return metadata.class_names.len();
        }
        assumptions.push(
            "the class count is taken from the sample; add `classes` for any higher index"
                .to_owned(),
        );
        (iter_column(5).fold(0.0, f32::max) as usize).saturating_add(1)
    };
    let (layout, channel_count) = if is_transposed {
        (OutputLayout::Yolov8, box_column_count - 4)
    } else if is_normalized && metadata.is_end_to_end != Some(true) {
        match has_class_column {
            true => (OutputLayout::RtDetr, count_classes(assumptions)),
            false => (OutputLayout::RtDetrScores, box_column_count - 4),
        }
    } else if is_end_to_end {
        (OutputLayout::EndToEnd, count_classes(assumptions))
    } else {
        (OutputLayout::Yolov5, box_column_count - 5)
    };
    let name_count = metadata.class_names.len();
    if name_count > 0 && name_count != channel_count {
        return Err(format!(
            "its metadata names {name_count} classes, and its output {:?} has columns for {channel_count} in the \
             layout `{layout}`; write the card by hand, with its `layout` and `geometry`",
            tensors[0].shape
        ));
    }
    if metadata.task.is_none() {
        assumptions.push(format!("`layout` is `{layout}` by the output's shape and values alone"));
    }
    let rays = if geometry == ObjectGeometry::Box { 0 } else { DEFAULT_RAY_COUNT };
    let tile_nms_threshold = metadata.task.as_ref().map(|_| match layout {
        OutputLayout::Yolov5 | OutputLayout::Yolov8 => {
            assumptions
                .push("`tile_nms_threshold` should be the `iou` that you predict with".to_owned());
            ULTRALYTICS_NMS_THRESHOLD
        }
        _ => 1.0,
    });
    Ok(InferredOutput {
        spec: OutputSpec { geometry, rays, tile_nms_threshold, ..OutputSpec::new(layout) },
        channel_count,
    })
}
