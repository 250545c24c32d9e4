//! Finds the edges of the coverslip and the slide: long, straight, nearly grey bands.

use euclid::{default::Vector2D, size2, vec2};

use super::plane::Plane;
use crate::geometry::{Grid, Mask};

/// In overview pixels: 256 µm.
const BLOCK_SIDE: i32 = 32;
/// In blocks: 4 mm.
const MIN_LENGTH: i32 = 16;
/// The squared gradient at which a pixel has half of the full weight.
const NOISE_ENERGY: f32 = 16.0;
const MIN_BLOCK_WEIGHT: f32 = 40.0;
const MIN_BLOCK_COHERENCE: f32 = 0.5;
const MIN_EDGE_COHERENCE: f32 = 0.9;
/// A component is part of an edge if this fraction of it lies next to one.
const MIN_EDGE_OVERLAP: f64 = 0.7;
/// A component with this fraction of saturated pixels is tissue.
const MIN_STAINED_FRACTION: f64 = 0.5;
/// 0.13 mm². Drops of stain along an edge are smaller.
const MIN_STAINED_PIXELS: u64 = 2000;

/// The structure tensor of a block, from normalized gradients.
#[derive(Clone, Default)]
struct BlockOrientation {
    /// At twice the gradient's angle, so that opposite gradients add up.
    direction: Vector2D<f32>,
    weight: f32,
}

/// The pixels of `candidates` that belong to an edge, and the blocks that the edges cross.
pub fn find_edges(density: &Plane, saturated: &Mask, candidates: &Mask) -> Mask {
    let size = (density.grid.size + size2(BLOCK_SIDE - 1, BLOCK_SIDE - 1)) / BLOCK_SIDE;
    let block_grid = Grid { size, step: density.grid.step * f64::from(BLOCK_SIDE) };
    let blocks = measure_orientations(density, block_grid);
    let get_block = |x: i32, y: i32| &blocks[(y * size.width + x) as usize];
    let oriented = Mask::from_fn(block_grid, |x, y| {
        let block = get_block(x, y);
        block.weight > MIN_BLOCK_WEIGHT
            && block.direction.length() > MIN_BLOCK_COHERENCE * block.weight
    });
    // The border of a needle core is straight too, but has stain beside it.
    let oriented = oriented.difference(&find_stained_blocks(saturated, block_grid));
    let chains = oriented.close(1).filter_components(|chain| {
        let directions: Vec<_> = (chain.iter_pixels())
            .filter(|&(x, y)| oriented.runs_within(y, x..x + 1).next().is_some())
            // Doubling the angle again lets the two sides of a corner add up.
            .map(|(x, y)| square_complex(get_block(x, y).direction.normalize()))
            .collect();
        chain.bounds.width().max(chain.bounds.height()) >= MIN_LENGTH
            && directions.iter().sum::<Vector2D<f32>>().length()
                > MIN_EDGE_COHERENCE * directions.len() as f32
    });
    let edges = chains.intersection(&oriented);
    let vicinity = edges.close(4).dilate(1).resample_to(candidates.grid);
    // A block that a needle core only grazes can pass for an edge, so the core itself is exempt.
    let stained = candidates.filter_components(|component| {
        component.pixel_count >= MIN_STAINED_PIXELS
            && component.measure_overlap(saturated) > MIN_STAINED_FRACTION
    });
    candidates
        .difference(&stained)
        .filter_components(|component| component.measure_overlap(&vicinity) > MIN_EDGE_OVERLAP)
        .union(&edges)
        .difference(&stained.intersection(&saturated.dilate(2)))
}

fn measure_orientations(density: &Plane, block_grid: Grid) -> Vec<BlockOrientation> {
    let mut blocks = vec![BlockOrientation::default(); block_grid.size.area() as usize];
    // Every second row is enough, with twice the weight.
    for y in (1..density.grid.size.height - 1).step_by(2) {
        let [above, row, below] = [y - 1, y, y + 1].map(|y| density.get_row(y));
        let block_row = &mut blocks[(y / BLOCK_SIDE * block_grid.size.width) as usize..];
        for x in 1..row.len() - 1 {
            let subtract = |a: u8, b: u8| f32::from(a) - f32::from(b);
            let gradient = vec2(subtract(row[x + 1], row[x - 1]), subtract(below[x], above[x]));
            let scale = 2.0 / (gradient.square_length() + NOISE_ENERGY);
            let block = &mut block_row[x / BLOCK_SIDE as usize];
            block.direction += square_complex(gradient) * scale;
            block.weight += gradient.square_length() * scale;
        }
    }
    blocks
}

/// The blocks in which over a tenth of the pixels are saturated.
fn find_stained_blocks(saturated: &Mask, block_grid: Grid) -> Mask {
    Mask::from_fn(block_grid, |x, y| {
        let runs = (y * BLOCK_SIDE..(y + 1) * BLOCK_SIDE)
            .flat_map(|row| saturated.runs_within(row, x * BLOCK_SIDE..(x + 1) * BLOCK_SIDE));
        runs.map(|(start, end)| end - start).sum::<i32>() > BLOCK_SIDE * BLOCK_SIDE / 10
    })
}

fn square_complex(value: Vector2D<f32>) -> Vector2D<f32> {
    vec2(value.x * value.x - value.y * value.y, 2.0 * value.x * value.y)
}
