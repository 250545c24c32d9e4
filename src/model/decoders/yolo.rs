//! The `yolov5` and `yolov8` layouts: centre, size and class scores, before suppression.

use super::{Detection, create_centred_box, find_argmax, rows::Row};

/// The score is the objectness times the class's score.
pub fn decode_v5_row(row: Row<'_>, class_count: usize) -> Detection {
    let detection = decode_row(row, 5, class_count);
    Detection { score: row.get_value(4) * detection.score, ..detection }
}

pub fn decode_v8_row(row: Row<'_>, class_count: usize) -> Detection {
    decode_row(row, 4, class_count)
}

fn decode_row(row: Row<'_>, first_class_column: usize, class_count: usize) -> Detection {
    let (class, score) =
        find_argmax((0..class_count).map(|class| row.get_value(first_class_column + class)));
    Detection { bounds: create_centred_box(row.get_coordinates()), score, class, index: row.index }
}
