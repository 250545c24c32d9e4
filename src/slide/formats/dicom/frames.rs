//! Arranges the frames of one image, which may span several instances, by position and focal plane.

use std::collections::BTreeMap;

use super::instance::{Frame, Instance, MAX_FRAMES};
use crate::{
    geometry::LevelBox,
    slide::{
        SlideError,
        tiles::{Extent, MosaicTile, TileFile, TileGrid},
    },
};

/// For each tile position, its frames by depth, each with the index of its instance. Z offsets
/// alone do not identify a plane, because they follow the scanner's focus map.
fn stack_frames(image: &[Instance]) -> Vec<Vec<(usize, Frame)>> {
    let mut stacks = BTreeMap::new();
    for (index, instance) in image.iter().enumerate() {
        for frame in instance.list_frames() {
            stacks
                .entry((frame.corner.y, frame.corner.x))
                .or_insert_with(|| Vec::with_capacity(1))
                .push((index, frame));
        }
    }
    let mut stacks: Vec<_> = stacks.into_values().collect();
    for stack in &mut stacks {
        stack.sort_by(|(_, a), (_, b)| {
            a.depth.0.total_cmp(&b.depth.0).then(a.depth.1.cmp(&b.depth.1))
        });
    }
    stacks
}

pub(super) fn count_planes(image: &[Instance]) -> usize {
    if let [instance] = image
        && !instance.is_sparse()
    {
        return instance.count_full_planes();
    }
    stack_frames(image).iter().map(Vec::len).max().unwrap_or(1)
}

/// Adds the files of `image` to `files`, and returns the frames of one plane.
pub(super) fn list_tiles(
    image: &[Instance],
    plane: usize,
    files: &mut Vec<TileFile>,
) -> Result<Vec<MosaicTile>, SlideError> {
    let (first_file, mut parts) = (files.len(), Vec::new());
    for instance in image {
        let format = instance.get_format()?;
        let (file, boundaries) = instance.open_frames(&format)?;
        files.push(file);
        parts.push((format, boundaries));
    }
    let (stacks, first) = (stack_frames(image), &image[0]);
    let (column_count, row_count) = TileGrid::count_tiles(first.size, first.tile_size);
    if !first.is_sparse() && stacks.len() < column_count * row_count {
        let reason =
            format!("its series holds {} of {} frames", stacks.len(), column_count * row_count);
        return Err(SlideError::damaged(&first.path, reason));
    }
    let to_tile = |stack: &Vec<(usize, Frame)>| {
        let (part, frame) = &stack[plane.min(stack.len() - 1)];
        let (format, boundaries) = &parts[*part];
        let (offset, end) = (boundaries[frame.index], boundaries[frame.index + 1]);
        // An empty fragment has only its 8-byte header.
        let length = if end - offset == 8 { 0 } else { end - offset };
        let bounds = LevelBox::from_origin_and_size(frame.corner, first.tile_size.to_i32());
        MosaicTile {
            step: 1,
            bounds,
            extent: Extent { file_index: first_file + part, offset, length },
            format: format.clone(),
        }
    };
    Ok(stacks.iter().map(to_tile).collect())
}

/// `None` if a tile is not aligned to the grid.
pub(super) fn arrange_in_grid(instance: &Instance, tiles: &[MosaicTile]) -> Option<TileGrid> {
    let (size, tile_size) = (instance.size, instance.tile_size);
    let (column_count, row_count) = TileGrid::count_tiles(size, tile_size);
    let mut extents = vec![
        Extent::default();
        Some(column_count * row_count).filter(|count| *count <= MAX_FRAMES)?
    ];
    for tile in tiles {
        let corner = tile.bounds.min.try_cast::<u32>()?;
        if corner.x % tile_size.width != 0 || corner.y % tile_size.height != 0 {
            return None;
        }
        if corner.x < size.width && corner.y < size.height {
            extents[(corner.y / tile_size.height) as usize * column_count
                + (corner.x / tile_size.width) as usize] = tile.extent;
        }
    }
    Some(TileGrid { size, tile_size, format: tiles.first()?.format.clone(), planes: vec![extents] })
}
