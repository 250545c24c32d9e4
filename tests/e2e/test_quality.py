"""The quality verdict and the overview page."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.e2e.support import slides
from tests.e2e.support.program import run_lamella
from tests.e2e.support.server import decode_image, get_problem_detail

QC_TASKS = ["tissue", "artefacts"]
VERDICT_PIXEL = (1700, 140)


def assess(server, path, pixels, **options):
    job = server.run_job(slides.write_tiled_tiff(path, pixels), tasks=QC_TASKS, **options)
    return job["summary"]["quality"]


def get_values(quality):
    return {reason["check"]: reason["value"] for reason in quality["reasons"]}


def make_section():
    return slides.pad_with_background(slides.make_mosaic(3, 3), 200, 200, 200)


def blur_pixels(pixels, sigma_um):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma_um / 0.5)))


def test_sharp_section_passes(server, slide_root):
    quality = assess(server, slide_root / "qc-sharp.tif", make_section())
    assert (quality["verdict"], quality["reasons"], quality["not_assessed"]) == ("pass", [], [])
    assert quality["usable_fraction"] > 0.95


@pytest.mark.parametrize("sigma_um", [1, 5])
def test_blurred_section_needs_rescan_without_detector(server, slide_root, sigma_um):
    pixels = blur_pixels(make_section(), sigma_um)
    quality = assess(server, slide_root / f"qc-blur-{sigma_um}.tif", pixels)
    assert quality["verdict"] == "rescan"
    assert get_values(quality)["blur"] > 0.8 and quality["usable_fraction"] < 0.1


def test_partial_blur_is_measured_and_judged_by_the_operators_limit(server, slide_root):
    pixels = make_section()
    pixels[:520] = blur_pixels(pixels, 1.5)[:520]
    quality = assess(server, slide_root / "qc-partial.tif", pixels)
    assert quality["verdict"] == "review"
    assert get_values(quality) == {"blur": pytest.approx(320 / 1536, abs=0.06)}
    for limits, expected in [("blur=0.5", "pass"), ("blur=0.05:0.1", "rescan")]:
        job = server.run_job("qc-partial.tif", tasks=QC_TASKS, quality_limits=limits)
        assert job["summary"]["quality"]["verdict"] == expected


def test_invalid_limit_is_refused_by_name(server):
    detail = get_problem_detail(server.post_job("field.tif", quality_limits="blur=10"), 422)
    assert "`quality_limits`" in detail and '"10"' in detail


@pytest.mark.parametrize("fill_width", [0, 400])
def test_tissue_cut_off_by_the_scan_is_measured(server, slide_root, fill_width):
    pixels = np.pad(make_section()[:, 600:], [(0, 0), (fill_width, 0), (0, 0)])
    quality = assess(server, slide_root / f"qc-cut-{fill_width}.tif", pixels)
    assert get_values(quality) == {"cut_off": pytest.approx(1536 * 0.5e-3, rel=0.15)}


def test_faint_stain_needs_review(server, slide_root):
    pixels = (243 + (make_section().astype(float) - 243) * 0.15).astype("uint8")
    quality = assess(server, slide_root / "qc-faint.tif", pixels)
    assert quality["verdict"] == "review" and get_values(quality)["faint_stain"] < 0.1


def test_pen_over_tissue_is_a_reason(pen_job):
    summary = pen_job["summary"]
    expected = summary["artefacts"]["by_class"]["pen"] / summary["tissue"]["area_mm2"]
    assert get_values(summary["quality"])["pen"] == pytest.approx(expected, abs=1e-5)


def test_blank_slide_needs_rescan(server, slide_root):
    quality = assess(server, slide_root / "qc-blank.tif", np.full((600, 600, 3), 240, "uint8"))
    assert (quality["verdict"], get_values(quality)) == ("rescan", {"tissue": 0})


def test_quality_is_null_without_artefacts_task(server):
    job = server.run_job("field.tif", tasks=["tissue"])
    assert job["summary"]["quality"] is None
    page = decode_image(server.get_job_file(job, "overview.png"))
    assert page.getpixel(VERDICT_PIXEL) == (110, 110, 110)


def test_overview_shows_slide_and_verdict_in_api_and_command_line(server, slide_root, tmp_path):
    path = slides.write_tiled_tiff(slide_root / "qc-page.tif", make_section())
    served = decode_image(server.get_job_file(server.run_job(path), "overview.png"))
    run_lamella("analyze", path, "--out", tmp_path)
    assert np.array_equal(served, Image.open(tmp_path / path.name / "overview.png"))
    assert (served.size, served.getpixel(VERDICT_PIXEL)) == ((1754, 1240), (0, 120, 70))

    panel = np.asarray(served)[130:711, 44:625]
    expected = np.asarray(Image.fromarray(make_section()).resize((581, 581)))
    assert np.median(np.abs(panel.astype(int) - expected)[100:-100, 100:-100]) < 12
