"""The shipped detectors on the real images in LAMELLA_TEST_DATA."""

import json

import numpy as np
import openslide
import pytest
from PIL import Image
from shapely.geometry import shape

from tests.e2e.support import slides
from tests.e2e.support.program import run_analyze, run_evaluate

CONSEP_MERGES = [
    *(f"{name} epithelial=epithelial" for name in ("healthy", "malignant")),
    *(f"{name}=spindle-shaped" for name in ("fibroblast", "muscle", "endothelial")),
]


def detect_cells(slide_path, output_directory, *flags):
    """Returns the features of cells.geojson."""
    _, directory = run_analyze(slide_path, output_directory, "--tasks", "cells", *flags)
    return json.loads((directory / "cells.geojson").read_text())["features"]


def test_nuclei_boxes_and_outlines_on_monuseg(real_data_directory):
    scores = run_evaluate(real_data_directory / "nuclei/monuseg")
    assert (scores["images"], scores["labelled"]) == (14, 6697)
    assert scores["ap50"] >= 0.915
    assert scores["panoptic_quality"] >= max(0.625, scores["ellipse_panoptic_quality"] + 0.02)


def test_cell_types_accuracy_on_consep(real_data_directory):
    flags = ["--model", "cell-types", "--merge-class", *CONSEP_MERGES]
    scores = run_evaluate(real_data_directory / "nuclei/consep", *flags)
    assert scores["centre_f1"] >= 0.76
    main_classes = ["epithelial", "inflammatory", "spindle-shaped"]
    assert np.mean([scores["by_class"][name]["accuracy"] for name in main_classes]) >= 0.85


def test_cell_types_finds_the_cells_of_nuclei(tmp_path):
    Image.fromarray(slides.crop_tissue()).save(tmp_path / "field.png")
    nuclei, typed = (
        detect_cells(tmp_path / "field.png", tmp_path / name, "--mpp", 0.5, "--detector", name)
        for name in ("nuclei", "cell-types")
    )
    assert len(nuclei) > 100
    assert sorted(str(cell["geometry"]) for cell in typed) == sorted(
        str(cell["geometry"]) for cell in nuclei
    )


def test_ki67_accuracy_on_bcdata(real_data_directory):
    scores = run_evaluate(real_data_directory / "ihc/bcdata", "--model", "ki67")
    assert scores["centre_f1"] >= 0.86
    assert scores["by_class"]["positive"]["percentage_error"] <= 5


def test_graded_nuclei_on_bcdata(real_data_directory):
    flags = ["--stain", "h-dab", "--match-distance", 4]
    scores = run_evaluate(real_data_directory / "ihc/bcdata", *flags)
    assert scores["centre_recall"] >= 0.9


@pytest.mark.parametrize(
    ("name", "low", "high"), [("giemsa", 300, 800), ("pas", 500, 950), ("cytospin-mgg", 85, 115)]
)
def test_count_in_other_stains(real_data_directory, tmp_path, name, low, high):
    path = real_data_directory / f"regressions/stains/{name}.svs"
    assert low <= len(detect_cells(path, tmp_path)) <= high


def get_stain_warnings(slide_path, output_directory, detector, *flags):
    flags = ["--tasks", "cells", "--detector", detector, *flags]
    summary, _ = run_analyze(slide_path, output_directory / detector, *flags)
    return [warning for warning in summary["warnings"] if "was trained on" in warning]


def test_only_ki67_warns_of_he(tmp_path):
    path = slides.write_image(tmp_path / "field.png", slides.crop_tissue())
    for detector in "nuclei", "cell-types":
        assert get_stain_warnings(path, tmp_path, detector, "--mpp", 0.5) == []
    [warning] = get_stain_warnings(path, tmp_path, "ki67", "--mpp", 0.5)
    assert "`ki67` was trained on IHC, but this slide has eosin" in warning


def test_only_cell_types_warns_of_ihc(real_data_directory, tmp_path):
    path = real_data_directory / "awkward/qupath-export-ki67.ome.tif"
    for detector in "nuclei", "ki67":
        assert get_stain_warnings(path, tmp_path, detector) == []
    [warning] = get_stain_warnings(path, tmp_path, "cell-types")
    assert "`cell-types` was trained on H&E, but this slide has no eosin" in warning


def test_giemsa_gets_a_warning(real_data_directory, tmp_path):
    path = real_data_directory / "regressions/stains/giemsa.svs"
    [warning] = get_stain_warnings(path, tmp_path, "nuclei")
    assert "was trained on H&E and IHC, but this slide has another stain" in warning


def test_few_boxes_lie_on_carbon_pigment(real_data_directory, tmp_path):
    path = real_data_directory / "regressions/stains/carbon.svs"
    with openslide.OpenSlide(path) as slide:
        is_black = np.array(slide.read_region((0, 0), 0, slide.dimensions))[..., :3].max(2) < 50
    boxes = np.array([shape(cell["geometry"]).bounds for cell in detect_cells(path, tmp_path)])
    coverage = np.array([is_black[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in boxes.astype(int)])
    assert len(boxes) > 700
    assert (coverage > 0.5).mean() < 0.08


def test_count_is_stable_on_the_resection(real_data_directory):
    path = real_data_directory / "slides/resection-he-20x.svs"
    scores = run_evaluate(path, "--stability", "--fields", 6)
    assert scores["mean_count_change"] <= 0.025
    assert scores["worst_count_change"] <= 0.06
