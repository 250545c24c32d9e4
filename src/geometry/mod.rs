//! Coordinate spaces, boxes, run-length masks and polygons.

mod boxes;
mod components;
mod mask;
mod morphology;
mod shape;
mod smoothing;
mod units;

pub use self::{
    boxes::{compute_iou, split_into_blocks},
    components::Component,
    mask::{Mask, Run, encode_runs},
    shape::{Shape, ShapeIndex},
    units::*,
};
