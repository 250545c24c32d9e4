"""Pixel size, resampling and slide bounds."""

import numpy as np
import pytest
import tifffile

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_match_fraction
from tests.e2e.support.server import get_problem_detail


@pytest.fixture(scope="module")
def reference_cells(server):
    return server.get_cells(server.run_job("field.tif"))


@pytest.mark.parametrize(("x", "y"), [(2, 2), (2.2, 2.2), (2, 1)], ids=["40x", "44x", "not square"])
def test_result_is_stable_across_pixel_sizes(server, slide_root, sample_job, x, y):
    pixels = slides.resize_pixels(slides.read_sample(), x, y)
    # No chroma subsampling, as in the sample slide, so that only the scale differs.
    path = slide_root / f"scale-{x}-{y}.tif"
    job = server.run_job(
        slides.write_tiled_tiff(path, pixels, (0.499 / x, 0.499 / y), 2, subsampling=(1, 1))
    )

    for section, key in [("cells", "count"), ("tissue", "area_mm2")]:
        assert job["summary"][section][key] == pytest.approx(
            sample_job["summary"][section][key], rel=0.05
        )
    assert (
        compute_match_fraction(
            server.get_cells(job) / [x, y, x, y, 1], server.get_cells(sample_job)
        )
        > 0.85
    )


def test_coordinates_are_relative_to_bounds_origin(server, slide_root, reference_cells):
    job = server.run_job(
        slides.write_tiled_tiff(slide_root / "bounds.tif", slides.crop_tissue(), empty_tiles=(3, 2))
    )

    slide = job["summary"]["slide"]
    assert (slide["origin"], slide["width"], slide["height"]) == ([768, 512], 512, 512)
    np.testing.assert_array_equal(server.get_cells(job), reference_cells)


@pytest.mark.parametrize(
    ("mpp", "expected_message"), [(None, "no pixel size"), (264.58, "264.58"), (0.00499, "0.00499")]
)
def test_missing_or_implausible_mpp_is_rejected(server, slide_root, mpp, expected_message):
    path = slide_root / f"mpp-{mpp}.tif"
    slides.write_tiled_tiff(path, slides.crop_tissue(), mpp) if mpp else tifffile.imwrite(
        path, slides.crop_tissue()
    )
    message = get_problem_detail(server.post_job(path), 422)
    assert expected_message in message
    assert "`mpp` option" in message
    assert server.count_cells(path, mpp=0.5) > 50


def test_coarse_slide_is_rejected_for_cells_task(server, slide_root):
    path = slides.write_tiled_tiff(
        slide_root / "coarse.tif", slides.resize_pixels(slides.read_sample(), 1 / 8), mpp=4
    )
    assert "too coarse" in get_problem_detail(server.post_job(path), 422)
    summary = server.run_job(path, tasks="tissue,artefacts")["summary"]
    assert summary["cells"] is None
    assert summary["tissue"]["area_mm2"] > 0.5
