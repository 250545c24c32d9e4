"""Generates test slides from the tissue of the sample slide."""

import functools

import numpy as np
import tifffile
from PIL import Image

from .program import SAMPLE_SLIDE

TILE_SIZE = 256
APERIO_TAGS = {"description": "Aperio Image Library\n|MPP = 0.5"}


@functools.cache
def read_sample():
    return tifffile.imread(SAMPLE_SLIDE)


def crop_tissue(size=512):
    """Returns a square at 0.5 µm/px that is almost all tissue, with a high density of nuclei."""
    return read_sample()[1750 : 1750 + size, 950 : 950 + size]


def make_mosaic(column_count, row_count):
    """Repeats `crop_tissue()`, mirrored so that the tissue is continuous."""
    padding = [(0, 512 * (row_count - 1)), (0, 512 * (column_count - 1)), (0, 0)]
    return np.pad(crop_tissue(), padding, "symmetric")


def pad_with_background(pixels, left, top, margin=0):
    return np.pad(pixels, [(top, margin), (left, margin), (0, 0)], constant_values=243)


def resize_pixels(pixels, scale_x, scale_y=None):
    size = round(pixels.shape[1] * scale_x), round(pixels.shape[0] * (scale_y or scale_x))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def write_image(path, pixels):
    Image.fromarray(pixels).save(path, quality=95, compress_level=1)
    return path


def write_tiled_tiff(path, pixels, mpp=0.5, levels=1, empty_tiles=(0, 0), is_16_bit=False, **tags):
    """Writes a generic pyramidal TIFF, JPEG-compressed by default.

    `empty_tiles` is the number of columns and rows of zero-length tiles that precede `pixels`.
    """
    mpp_x, mpp_y = mpp if isinstance(mpp, tuple) else (mpp, mpp)
    empty_columns, empty_rows = empty_tiles
    left, top = empty_columns * TILE_SIZE, empty_rows * TILE_SIZE
    tags = {"compression": "jpeg", "photometric": "rgb", "metadata": None, **tags}
    placeholder = np.zeros((TILE_SIZE, TILE_SIZE, 3), "uint8")
    with tifffile.TiffWriter(path) as tiff:
        for level in range(levels):
            image = resize_pixels(pixels, 4**-level) if level else pixels
            image = image * np.uint16(257) if is_16_bit else image
            tiles = (
                image[y : y + TILE_SIZE, x : x + TILE_SIZE] if min(x, y) >= 0 else placeholder
                for y in range(-top, image.shape[0], TILE_SIZE)
                for x in range(-left, image.shape[1], TILE_SIZE)
            )
            tiff.write(
                tiles,
                shape=(image.shape[0] + top, image.shape[1] + left, 3),
                dtype=image.dtype,
                tile=(TILE_SIZE, TILE_SIZE),
                subfiletype=1 if level else 0,
                resolution=(1e4 / mpp_x / 4**level, 1e4 / mpp_y / 4**level),
                resolutionunit="centimeter",
                **tags,
            )
    if any(empty_tiles):
        with tifffile.TiffFile(path, mode="r+") as tiff:
            page = tiff.pages[0]
            byte_counts = np.reshape(page.databytecounts, page.chunked[:2])
            byte_counts[:empty_rows] = byte_counts[:, :empty_columns] = 0
            page.tags["TileByteCounts"].overwrite(byte_counts.ravel().tolist())
    return path


def corrupt_tiles(path, tile_indices, level=0):
    """Overwrites the compressed data of the given tiles with zeros."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[level]
        extents = [(page.dataoffsets[index], page.databytecounts[index]) for index in tile_indices]
    with open(path, "r+b") as file:
        for offset, length in extents:
            file.seek(offset)
            file.write(bytes(length))
    return path
