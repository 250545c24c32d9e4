"""Generates large slides by repeating tiles of a real slide."""

from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import tifffile

from tests.e2e.support import slides

MPP = 0.5
TILE_SIZE = 256
# The period of the pattern in pixels. It is exactly one tile at level 2.
BLOCK_SIZE = 4096
# The level-0 origin of a lymphoid nodule in resection-he-20x.svs.
NODULE_ORIGIN = (3200, 11900)


def write_large_slide(
    path: Path, source: Path, blocks_per_side: int, tissue_blocks: tuple[int, int]
) -> Path:
    """Writes a square slide. `tissue_blocks` is the number of columns and rows with tissue."""
    nodule = np.asarray(openslide.OpenSlide(source).read_region(NODULE_ORIGIN, 0, (1024, 1024)))[
        ..., :3
    ]
    block = np.pad(nodule, [(0, BLOCK_SIZE - 1024)] * 2 + [(0, 0)], "symmetric")
    background_tile = imagecodecs.jpeg8_encode(np.full((TILE_SIZE, TILE_SIZE, 3), 243, "uint8"), 75)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16):
            pixels, period = (
                slides.resize_pixels(block, 1 / downsample),
                BLOCK_SIZE // downsample // TILE_SIZE,
            )
            tile_grid = pixels.reshape(period, TILE_SIZE, period, TILE_SIZE, 3).swapaxes(1, 2)
            encoded_tiles = [
                [imagecodecs.jpeg8_encode(tile.copy(), 75) for tile in row] for row in tile_grid
            ]
            tiles = (
                encoded_tiles[y % period][x % period]
                if 0 < x // period <= tissue_blocks[0] and 0 < y // period <= tissue_blocks[1]
                else background_tile
                for y in range(blocks_per_side * period)
                for x in range(blocks_per_side * period)
            )
            size, description = (
                blocks_per_side * period * TILE_SIZE,
                f"Aperio Image Library\n|MPP = {MPP}",
            )
            tiff.write(
                map(bytes, tiles),
                shape=(size, size, 3),
                dtype="uint8",
                tile=(TILE_SIZE, TILE_SIZE),
                compression="jpeg",
                description=description,
                metadata=None,
            )
    return path
