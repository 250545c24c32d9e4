//! The grid of overlapping tiles, for every model.

use euclid::{Point2D, Size2D, size2};

use crate::geometry::{Grid, GridBox};

/// Tiles by column and row.
pub enum TileUnit {}
pub type TileIndex = Point2D<i32, TileUnit>;

/// Neighbours that are a multiple of a network's stride apart sample a cell at the same positions.
const ALIGNMENT: i32 = 16;
/// With less, some cells are detected only near a tile's edge, and the count drifts by a percent.
const MIN_OVERLAP_PIXELS: i32 = 96;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub grid: Grid,
    pub side: i32,
    pub stride: i32,
    pub count: Size2D<i32, TileUnit>,
}

impl Tiling {
    pub fn new(grid: Grid, side: u32, overlap: f64) -> Self {
        let side = side as i32;
        let overlap_pixels =
            ((f64::from(side) * overlap).round() as i32).max(MIN_OVERLAP_PIXELS.min(side * 3 / 8));
        let stride = ((side - overlap_pixels) / ALIGNMENT).max(1) * ALIGNMENT;
        let count_tiles =
            |length: i32| ((length - side).max(0) as u32).div_ceil(stride as u32) as i32 + 1;
        Self {
            grid,
            side,
            stride,
            count: size2(count_tiles(grid.size.width), count_tiles(grid.size.height)),
        }
    }

    pub fn overlap(&self) -> i32 {
        self.side - self.stride
    }

    /// The last tile of a row or column may pass the grid's edge.
    pub fn get_tile(&self, index: TileIndex) -> GridBox {
        GridBox::from_origin_and_size((index * self.stride).cast_unit(), Size2D::splat(self.side))
    }

    /// The pixels nearer to this tile's centre than to any other's. Cores cover the grid once.
    pub fn get_core(&self, index: TileIndex) -> GridBox {
        let mut core = self.get_tile(index).inflate(-self.overlap() / 2, -self.overlap() / 2);
        core.max = core.min + Size2D::splat(self.stride);
        self.extend_outer_sides(
            core,
            euclid::Box2D::from_origin_and_size(index, size2(1, 1)),
            self.grid.bounds(),
        )
    }

    /// What only the tiles of `block` cover. It is unbounded where the block has no neighbour.
    pub fn get_exclusive_area(&self, block: euclid::Box2D<i32, TileUnit>) -> GridBox {
        let inner = GridBox::new(
            self.get_tile(block.min).min + Size2D::splat(self.overlap()),
            self.get_tile(block.max).min,
        );
        self.extend_outer_sides(
            inner,
            block,
            self.grid.bounds().inflate(self.side * 2, self.side * 2),
        )
    }

    /// The tile, unbounded on the sides where it has no neighbour.
    pub fn get_inner_edges(&self, index: TileIndex) -> GridBox {
        let block = euclid::Box2D::from_origin_and_size(index, size2(1, 1));
        self.extend_outer_sides(
            self.get_tile(index),
            block,
            self.grid.bounds().inflate(self.side * 2, self.side * 2),
        )
    }

    /// Moves the sides of `area` out to `limit` wherever `block` is at the edge of the tiling.
    fn extend_outer_sides(
        &self,
        mut area: GridBox,
        block: euclid::Box2D<i32, TileUnit>,
        limit: GridBox,
    ) -> GridBox {
        let sides = [
            (block.min.x <= 0, &mut area.min.x, limit.min.x),
            (block.min.y <= 0, &mut area.min.y, limit.min.y),
            (block.max.x >= self.count.width, &mut area.max.x, limit.max.x),
            (block.max.y >= self.count.height, &mut area.max.y, limit.max.y),
        ];
        sides
            .into_iter()
            .filter(|(is_outer, ..)| *is_outer)
            .for_each(|(_, side, limit)| *side = limit);
        area
    }
}

/// The tiles of `block`, row by row.
pub fn iter_indices(block: euclid::Box2D<i32, TileUnit>) -> impl Iterator<Item = TileIndex> {
    block.y_range().flat_map(move |y| block.x_range().map(move |x| TileIndex::new(x, y)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_cover_the_grid_once_and_lie_in_their_tiles() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let grid = Grid::with_size(size2(5000, 5000), rng.i32(1..1500), rng.i32(1..1500));
            let (side, overlap) = (rng.u32(64..600), rng.f64() * 0.75);
            let tiling = Tiling::new(grid, side, overlap);
            assert!(f64::from(tiling.overlap()) >= (f64::from(side) * overlap).floor().max(16.0));
            let all = || iter_indices(euclid::Box2D::from_size(tiling.count));
            assert!(
                all().all(|index| tiling.get_tile(index).contains_box(&tiling.get_core(index)))
            );
            assert_eq!(
                all().map(|index| tiling.get_core(index).area()).sum::<i32>(),
                grid.size.area()
            );
        }
    }

    #[test]
    fn half_overlap_steps_by_half_a_tile() {
        let tiling = Tiling::new(Grid::with_size(size2(500, 128), 500, 128), 128, 0.5);
        assert_eq!((tiling.stride, tiling.count), (64, size2(7, 1)));
    }
}
