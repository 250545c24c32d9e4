//! The `rt-detr` and `rt-detr-scores` layouts: centre and size as fractions of the tile.

use super::{Detection, create_centred_box, end_to_end, rows::Row, yolo};

/// The row ends with a score and a class index.
pub fn decode_row(row: Row<'_>, tile_side: usize) -> Detection {
    let bounds = create_centred_box(row.get_coordinates()) * tile_side as f32;
    Detection { bounds, ..end_to_end::decode_row(row) }
}

/// The row ends with a score for each class.
pub fn decode_scores_row(row: Row<'_>, class_count: usize, tile_side: usize) -> Detection {
    let detection = yolo::decode_v8_row(row, class_count);
    Detection { bounds: detection.bounds * tile_side as f32, ..detection }
}
