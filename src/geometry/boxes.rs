//! Operations on axis-aligned boxes.

use std::ops::{Add, Div, Mul, Sub};

use euclid::{Box2D, Point2D, Size2D, num::Zero};

/// Intersection over union.
pub fn compute_iou<T, Unit>(a: &Box2D<T, Unit>, b: &Box2D<T, Unit>) -> T
where
    T: Copy
        + PartialOrd
        + Zero
        + Add<Output = T>
        + Sub<Output = T>
        + Mul<Output = T>
        + Div<Output = T>,
{
    a.intersection(b)
        .map_or(T::zero(), |overlap| overlap.area() / (a.area() + b.area() - overlap.area()))
}

/// The blocks of a regular grid with `block_size` that intersect `area`, in row-major order.
pub fn split_into_blocks<Unit>(
    area: Box2D<i32, Unit>,
    block_size: Size2D<i32, Unit>,
) -> impl Iterator<Item = Box2D<i32, Unit>> {
    let get_starts =
        |min: i32, max: i32, step: i32| (min.div_euclid(step) * step..max).step_by(step as usize);
    get_starts(area.min.y, area.max.y, block_size.height).flat_map(move |y| {
        get_starts(area.min.x, area.max.x, block_size.width)
            .map(move |x| Box2D::from_origin_and_size(Point2D::new(x, y), block_size))
    })
}
