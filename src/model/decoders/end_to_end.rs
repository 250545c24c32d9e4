//! The `end-to-end` layout: corners, score and class index, after suppression.

use euclid::{Box2D, point2};

use super::{Detection, rows::Row};

pub fn decode_row(row: Row<'_>) -> Detection {
    let [x0, y0, x1, y1] = row.get_coordinates();
    Detection {
        bounds: Box2D::new(point2(x0, y0), point2(x1, y1)),
        score: row.get_value(4),
        class: row.get_value(5) as usize,
        index: row.index,
    }
}
