"""Detection of out-of-focus tissue."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.e2e.support import slides
from tests.e2e.support.server import decode_image

PATCH = (slice(300, 900), slice(200, 1000))


def get_blur_mask(server, job, shape):
    image = decode_image(server.get_job_file(job, "artefacts.png", **{"class": "blur"}))
    return np.asarray(image.resize(shape[1::-1], Image.Resampling.NEAREST)) > 0


@pytest.mark.parametrize(("sigma_um", "overlap"), [(2, 0.5), (2, 0), (5, 0.5)])
def test_blurred_patch_is_masked_and_excluded_from_clean_area(
    server, slide_root, sigma_um, overlap
):
    pixels, expected = slides.make_mosaic(3, 3).copy(), np.zeros((1536, 1536), bool)
    blurred = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma_um / 0.5))
    pixels[PATCH], expected[PATCH] = np.asarray(blurred)[PATCH], True
    job = server.run_job(
        slides.write_tiled_tiff(slide_root / f"blur-{sigma_um}-{overlap}.tif", pixels),
        overlap=overlap,
    )

    actual = get_blur_mask(server, job, pixels.shape)
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.85
    summary = job["summary"]
    assert summary["artefacts"]["not_assessed"] == []
    area = summary["artefacts"]["by_class"]["blur"]
    assert area == pytest.approx(actual.sum() * 0.25e-6, rel=0.02)
    assert summary["clean"]["area_mm2"] <= summary["tissue"]["area_mm2"] - area + 1e-5
    features = server.get_job_file(job, "artefacts.geojson").json()["features"]
    assert "blur" in {feature["properties"]["classification"]["name"] for feature in features}


def test_sharp_tissue_is_not_masked_as_blur(sample_job):
    summary = sample_job["summary"]
    assert summary["artefacts"]["by_class"]["blur"] < 0.01 * summary["tissue"]["area_mm2"]


@pytest.mark.parametrize("options", [{"tasks": ["artefacts"]}, {"mpp": 0.9}])
def test_blur_is_not_assessed_without_cells_task_or_at_coarse_mpp(server, options):
    artefacts = server.run_job("field.tif", **options)["summary"]["artefacts"]
    assert artefacts["not_assessed"] == ["blur"] and "blur" not in artefacts["by_class"]
