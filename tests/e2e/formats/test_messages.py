"""Errors and warnings about a file say what is true of it."""

import re

import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image
from pydicom import uid

from tests.e2e.formats import writers
from tests.e2e.support import slides
from tests.e2e.support.server import get_problem_detail


def test_conversion_command_keeps_the_cells(server, slide_root):
    path = slide_root / "convertible.tif"
    slides.write_tiled_tiff(path, slides.crop_tissue(), compression="webp")
    message = get_problem_detail(server.post_job(path), 422)
    assert "WebP" in message and "damaged" not in message

    flags = re.search(r"`vips tiffsave IN OUT.tif (.*)`", message)[1]
    options = {name: value or True for name, value in re.findall(r"--(\w+)(?: (\w+))?", flags)}
    pyvips.Image.new_from_file(path).tiffsave(slide_root / "converted.tif", **options)
    reference = slides.write_image(slide_root / "webp.png", tifffile.imread(path))
    np.testing.assert_array_equal(
        server.get_cells(server.run_job("converted.tif", tasks="cells")),
        server.get_cells(server.run_job(reference, tasks="cells", mpp=0.5)),
    )


def test_unsupported_formats_are_named(server, slide_root):
    (slide_root / "scan.isyntax").write_text("<DataObject>")
    writers.write_dicom(slide_root / "rle/0.dcm", [slides.crop_tissue(128)], uid.RLELossless)
    for name, format_name in [("scan.isyntax", "Philips iSyntax"), ("rle", "RLE compression")]:
        message = get_problem_detail(server.post_job(name), 422)
        assert format_name in message and "unsupported" in message


def test_oversized_tiles_are_rejected_with_the_limit(server, slide_root):
    path = slides.write_tiled_tiff(slide_root / "large-tiles.tif", slides.crop_tissue(256))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ["TileWidth", "TileLength"]:
            tiff.pages[0].tags[tag].overwrite(8208)
    message = get_problem_detail(server.post_job(path), 422)
    assert "8208 x 8208 px" in message and "limit of 4096" in message


@pytest.mark.parametrize(("name", "mode"), [("grey.tif", "L"), ("grey.jpg", "RGB")])
def test_greyscale_image_gets_a_warning(server, slide_root, name, mode):
    Image.fromarray(slides.crop_tissue(256)).convert("L").convert(mode).save(slide_root / name)
    warnings = server.run_job(name, tasks="tissue", mpp=0.5)["summary"]["warnings"]
    assert any("greyscale" in warning for warning in warnings)


@pytest.mark.parametrize(("mpp", "is_wrong"), [(0.05, True), (0.25, True), (0.5, False)])
def test_pixel_size_that_does_not_fit_gets_a_warning(server, mpp, is_wrong):
    warnings = server.run_job("field.tif", tasks="cells", mpp=mpp)["summary"]["warnings"]
    assert any("does not fit the image" in warning for warning in warnings) == is_wrong


def test_pixel_size_twice_too_large_gets_a_warning(server, slide_root):
    """A 40x scan that states the pixel size of 20x."""
    pixels = slides.resize_pixels(slides.crop_tissue(), 2)
    path = slides.write_tiled_tiff(slide_root / "40x-as-20x.tif", pixels, mpp=0.5)
    (warning,) = server.run_job(path, tasks="cells")["summary"]["warnings"]
    assert "does not fit the image" in warning
