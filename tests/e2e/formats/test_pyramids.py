"""The scale of pyramid levels, and areas that a file does not store."""

import numpy as np
import pytest
import tifffile

from tests.e2e.formats import writers
from tests.e2e.formats.pixels import assert_pixels
from tests.e2e.formats.writers import OME_METADATA, pad_to_tiles
from tests.e2e.support import slides

# The base has 4 times the resolution at which the tests read it.
BASE_MPP = writers.MPP / 4
SIZE = 290


def make_levels(tile_size=None):
    base = slides.make_mosaic(3, 3)[: SIZE * 4, : SIZE * 4]
    levels = [slides.resize_pixels(base, 1 / factor) for factor in (1, 2, 4)]
    return [pad_to_tiles(level, tile_size) for level in levels] if tile_size else levels


def write_pyramid(path, levels, has_subifds=False, states_spacing=False, compression="lzw"):
    metadata = dict.fromkeys(OME_METADATA, BASE_MPP) if has_subifds else None
    with tifffile.TiffWriter(path) as tiff:
        for index, pixels in enumerate(levels):
            mpp = BASE_MPP * (2**index if states_spacing else 1)
            tiff.write(
                pixels,
                tile=(256, 256),
                compression=compression,
                subfiletype=int(index > 0),
                subifds=len(levels) - 1 if has_subifds and index == 0 else None,
                resolution=(1e4 / mpp, 1e4 / mpp),
                resolutionunit="centimeter",
                metadata=metadata,
            )
    return path


@pytest.mark.parametrize("tile_size", [None, 256], ids=["exact", "padded"])
@pytest.mark.parametrize("layout", ["pages", "pages-with-spacing", "subifds", "dicom"])
def test_coarsest_level_is_read_at_its_true_scale(tmp_path, layout, tile_size):
    levels = make_levels(tile_size)
    if layout == "dicom":
        for index, pixels in enumerate(levels):
            path = tmp_path / f"{index}.dcm"
            writers.write_dicom(path, [pixels], tile_size=256, mpp=BASE_MPP * 2**index)
    else:
        path = tmp_path / ("a.ome.tif" if layout == "subifds" else "a.tif")
        write_pyramid(path, levels, layout == "subifds", layout == "pages-with-spacing")
    assert_pixels(path, levels[2][:SIZE, :SIZE])


@pytest.mark.parametrize("fault", ["blank", "shifted", "mirrored"])
def test_level_that_disagrees_with_the_base_is_not_used(tmp_path, fault):
    base, middle, coarse = make_levels()
    wrong_levels = {
        "blank": np.full_like(coarse, 243),
        "shifted": np.roll(coarse, 30, axis=1),
        "mirrored": coarse[::-1],
    }
    path = write_pyramid(tmp_path / "a.tif", [base, middle, wrong_levels[fault]])
    assert_pixels(path, coarse, max_mean_error=4)


@pytest.mark.parametrize(("is_glass", "unread_mm2"), [(False, 0.128**2), (True, 0)])
def test_absent_tile_is_unread_only_inside_tissue(server, slide_root, is_glass, unread_mm2):
    pixels = slides.make_mosaic(3, 3)
    if is_glass:
        pixels[480:800, 480:800] = 243
    path = slides.write_tiled_tiff(slide_root / f"absent-{is_glass}.tif", pixels)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        byte_counts = list(tiff.pages[0].databytecounts)
        byte_counts[14] = 0
        tiff.pages[0].tags["TileByteCounts"].overwrite(byte_counts)
    summary = server.run_job(path, tasks="tissue")["summary"]
    assert summary["unread"]["area_mm2"] == pytest.approx(unread_mm2, rel=0.05)


@pytest.mark.parametrize("name", ["fill.png", "fill.ome.tif"])
def test_black_fill_becomes_background_and_enclosed_black_stays(tmp_path, name):
    field = slides.crop_tissue(200).copy()
    field[50:70, 50:70] = 0
    pixels, path = np.pad(field, [(100, 0), (100, 0), (0, 0)]), tmp_path / name
    if name.endswith(".png"):
        slides.write_image(path, pixels)
    else:
        writers.write_ome_images(path, [(pixels, OME_METADATA)])
    expected = np.pad(field[1:, 1:], [(101, 0), (101, 0), (0, 0)], constant_values=255)
    # The last row and column adjoin the black padding of their tiles.
    assert_pixels(path, expected[:-1, :-1], "--mpp", writers.MPP, max_mean_error=0.2)
