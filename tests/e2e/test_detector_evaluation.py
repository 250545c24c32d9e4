"""`evaluate` on point labels and outlines, with per-class thresholds, and with `--stability`."""

import json
import re
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.e2e.support import slides
from tests.e2e.support.program import REPOSITORY_ROOT, run_analyze, run_evaluate, run_lamella


@pytest.fixture
def image_path(tmp_path):
    """The only image of a dataset directory, at 0.5 µm/px."""
    (tmp_path / "index.csv").write_text("file,split,mpp,group\nfield.png,test,0.5,one\n")
    Image.fromarray(slides.crop_tissue()).save(tmp_path / "field.png")
    return tmp_path / "field.png"


def analyse_cells(image_path, *flags):
    """Returns each cell's geometry and class."""
    output_directory = image_path.parent / "results"
    _, directory = run_analyze(
        image_path, output_directory, "--mpp", 0.5, "--tasks", "cells", *flags
    )
    features = json.loads((directory / "cells.geojson").read_text())["features"]
    return [
        (shapely.geometry.shape(each["geometry"]), each["properties"]["classification"]["name"])
        for each in features
    ]


def write_labels(image_path, labels):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(geometry),
            "properties": {"classification": {"name": name}},
        }
        for geometry, name in labels
    ]
    image_path.with_suffix(".geojson").write_text(json.dumps(features))


def test_point_labels_are_scored_by_centre_and_class(image_path):
    cells = analyse_cells(image_path, "--detector", "cell-types")
    names = [name for _, name in cells]
    common = max(set(names), key=names.count)
    # Every second cell is labelled, 0.5 µm from its centre, and always as the commonest class.
    points = [shapely.affinity.translate(box.centroid, 1, 0) for box, _ in cells[::2]]
    points = [point for point in points if point.x < 500]
    write_labels(image_path, [(shapely.MultiPoint(points), common)])

    scores = run_evaluate(image_path.parent, "--model", "cell-types", "--match-distance", 0.6)
    assert (scores["labelled"], scores["detected"]) == (len(points), len(cells))
    assert scores["centre_recall"] == 1
    assert scores["centre_precision"] == pytest.approx(len(points) / len(cells))
    assert scores["ap50"] is scores["f1"] is scores["ellipse_panoptic_quality"] is None
    by_class = scores["by_class"][common]
    assert by_class["accuracy"] == pytest.approx(names[::2].count(common) / len(points), abs=0.02)
    assert by_class["percentage_error"] == pytest.approx(
        100 - 100 * names.count(common) / len(names)
    )
    assert run_evaluate(image_path.parent, "--match-distance", 0.01)["centre_recall"] < 0.05


def test_points_and_boxes_of_one_image_are_both_labels(image_path):
    (box, name), (other_box, _), *_ = analyse_cells(image_path)
    write_labels(image_path, [(box, name), (other_box.centroid, name)])
    scores = run_evaluate(image_path.parent)
    assert (scores["labelled"], scores["centre_recall"]) == (2, 1)


def test_per_class_thresholds_give_the_cells_of_a_job(image_path):
    models_directory = image_path.parent / "models"
    models_directory.mkdir()
    for path in (REPOSITORY_ROOT / "models").glob("cell-types.*"):
        shutil.copy(path, models_directory)
    card = models_directory / "cell-types.toml"
    thresholds = "thresholds = [0.9, 0.02, 0.9, 0.02]"
    card.write_text(re.sub(r"thresholds = \[[^]]*]", thresholds, card.read_text()))
    cells = analyse_cells(image_path, "--models", models_directory, "--detector", "cell-types")
    write_labels(image_path, cells)
    scores = run_evaluate(image_path.parent, "--models", models_directory, "--model", "cell-types")
    assert scores["detected"] == len(cells) > 20
    assert scores["f1"] == 1


def test_ellipses_in_labelled_boxes_have_a_panoptic_quality_of_a_quarter_of_pi(image_path):
    write_labels(image_path, analyse_cells(image_path))
    scores = run_evaluate(image_path.parent)
    assert scores["ellipse_panoptic_quality"] == pytest.approx(np.pi / 4, abs=0.01)


def test_exported_outlines_have_a_panoptic_quality_of_one(image_path, server, slide_root):
    shutil.copy(image_path, slide_root / "outlined.png")
    job = server.run_job("outlined.png", mpp=0.5, tasks=["cells"])
    outlines = server.get_job_file(job, "cells.geojson", geometry="outline")
    image_path.with_suffix(".geojson").write_text(outlines.text)
    scores = run_evaluate(image_path.parent)
    assert scores["panoptic_quality"] > 0.98 > scores["ellipse_panoptic_quality"]


def test_stain_scores_grades_as_classes(image_path):
    summary, _ = run_analyze(image_path, image_path.parent / "graded", "--mpp=0.5", "--stain=h-dab")
    write_labels(image_path, [(box.centroid, "positive") for box, _ in analyse_cells(image_path)])
    scores = run_evaluate(image_path.parent, "--stain", "h-dab")["by_class"]["positive"]
    percent = summary["positivity"]["percent"]
    assert 100 * scores["accuracy"] == pytest.approx(percent, abs=0.1)
    assert scores["matched_percentage_error"] == pytest.approx(100 - percent, abs=0.1)


def test_stability_equals_the_change_between_jobs(image_path):
    scores = run_evaluate(image_path, "--stability", "--mpp", 0.5)
    (image,) = scores["by_image"]
    assert scores == run_evaluate(image_path.parent, "--stability")
    assert image["detected"] == len(analyse_cells(image_path))

    weak_path = image_path.with_name("weak.png")
    Image.fromarray((255 * (slides.crop_tissue() / 255) ** 0.75).round().astype("u1")).save(
        weak_path
    )
    expected_change = len(analyse_cells(weak_path)) / image["detected"] - 1
    assert image["changes"]["weak_stain"]["count"] == pytest.approx(expected_change)
    changes = [abs(change["count"]) for change in image["changes"].values()]
    assert len(changes) == 6
    assert scores["mean_count_change"] == pytest.approx(np.mean(changes))
    assert scores["worst_count_change"] == max(changes) > 0


def test_stability_of_a_blank_image_is_null(tmp_path):
    Image.new("RGB", (300, 200), "white").save(tmp_path / "blank.png")
    scores = run_evaluate(tmp_path / "blank.png", "--stability", "--mpp", 0.5)
    assert (scores["detected"], scores["mean_count_change"]) == (0, None)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--match-distance nan", "--match-distance must be above 0"),
        ("--stability --model artefacts", "--model artefacts is a segmenter"),
        ("--stability --fields 0", "--fields"),
        ("--model artefacts", "it has only points"),
    ],
)
def test_invalid_evaluation_is_rejected(image_path, flags, expected_message):
    write_labels(image_path, [(shapely.Point(5, 5), "nucleus")])
    result = run_lamella("evaluate", image_path.parent, *flags.split(), expect_success=False)
    assert expected_message in result.stderr
