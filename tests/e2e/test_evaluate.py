"""The `evaluate` command, on detectors and segmenters."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import run_evaluate, run_lamella


def test_average_precision_matches_pycocotools(server, slide_root, tmp_path):
    rng = np.random.default_rng(2)
    ground_truth, detections, index_lines = [], [], ["file,split,mpp,group"]

    def make_coco_box(image, row):
        return {"image_id": image, "category_id": 1, "bbox": [*row[:2], *(row[2:4] - row[:2])]}

    for image, pixels in enumerate(
        [slides.crop_tissue(), slides.read_sample()[800:1300, 900:1400]]
    ):
        path = slides.write_image(slide_root / f"labelled-{image}.png", pixels)
        cells = server.get_cells(server.run_job(path, mpp=0.5, min_score=0.01, tasks=["cells"]))
        # Comparing two scorers needs no true labels, so use randomly perturbed detections.
        labels = cells[cells[:, 4] > rng.uniform(0, 0.6, len(cells)), :4]
        labels = (labels + np.tile(rng.normal(0, 1.2, (len(labels), 2)), 2)).clip(0.5, 499.5)
        labels = labels[(labels[:, 2:] > labels[:, :2]).all(1)]
        path.with_suffix(".geojson").write_text(
            json.dumps([make_rectangle(*row) for row in labels])
        )
        index_lines.append(f"{path},test,0.5,{image}")
        ground_truth += [make_coco_box(image, row) | {"area": 1, "iscrowd": 0} for row in labels]
        detections += [make_coco_box(image, row) | {"score": row[4]} for row in cells]
    (tmp_path / "index.csv").write_text("\n".join(index_lines))
    scores = run_evaluate(tmp_path)

    coco = COCO()
    annotations = [
        item | {"id": annotation_id} for annotation_id, item in enumerate(ground_truth, 1)
    ]
    coco.dataset = {
        "info": {},
        "images": [{"id": 0}, {"id": 1}],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(detections), "bbox")
    reference.params.maxDets = [100_000]
    reference.evaluate()
    reference.accumulate()
    precision = reference.eval["precision"][:, :, 0, 0, 0]
    assert 0.3 < scores["ap50"] == pytest.approx(precision[0].mean(), abs=0.002)
    assert scores["ap50_95"] == pytest.approx(precision.mean(), abs=0.002)
    assert scores["labelled"] == len(ground_truth)


LABELLED_BOX, UNLABELLED_BOX = (40, 60, 470, 100), (40, 380, 470, 420)


@pytest.fixture(scope="module")
def pen_dataset(tmp_path_factory):
    """A dataset at 8 µm/px with two identical pen strokes, only one of which is labelled."""
    directory = tmp_path_factory.mktemp("pen-dataset")
    tissue = slides.resize_pixels(slides.make_mosaic(16, 4), 1 / 16)
    image = Image.fromarray(np.pad(tissue, [(192, 192), (0, 0), (0, 0)], constant_values=243))
    ink = Image.new("L", image.size)
    for box in (LABELLED_BOX, UNLABELLED_BOX):
        ImageDraw.Draw(ink).rounded_rectangle(box, 15, fill=240)
    image.paste((25, 60, 140), mask=ink.filter(ImageFilter.GaussianBlur(1.5)))
    image.save(directory / "slide.png")
    label = make_rectangle(*LABELLED_BOX, classification={"name": "pen"})
    (directory / "slide.geojson").write_text(json.dumps([label]))
    (directory / "index.csv").write_text("file,split,mpp,group\nslide.png,test,8,one\n")
    return directory


def evaluate_segmenter(directory, *flags):
    return run_evaluate(directory, "--model", "artefacts", *flags)


def test_unlabelled_pen_is_false_positive_even_outside_tissue_mask(pen_dataset):
    scores = evaluate_segmenter(pen_dataset)
    assert scores["by_class"]["pen"]["recall"] == 1
    assert scores["by_class"]["pen"]["dice"] == pytest.approx(2 / 3, abs=0.05)
    assert scores["image_areas"][0]["false_mm2"]["pen"] == pytest.approx(430 * 40 * 64e-6, rel=0.1)


def test_curve_points_match_single_threshold_runs(pen_dataset):
    scores = evaluate_segmenter(pen_dataset, "--curve", "0.99,0.05")
    high, low = scores["curve"]
    assert scores | {"curve": []} == evaluate_segmenter(pen_dataset)
    assert (high["threshold"], low["threshold"]) == (0.99, 0.05)
    assert high["false_area"] < low["false_area"]
    for point in (high, low):
        threshold = point.pop("threshold")
        assert point | {"curve": []} == evaluate_segmenter(pen_dataset, "--min-score", threshold)


@pytest.mark.parametrize(
    ("model", "curve", "expected_message"),
    [
        ("artefacts", "0.5,2", "must be from"),
        ("artefacts", "nan", "must be from"),
        ("artefacts", ",".join(["0.5"] * 101), "up to 100"),
        ("nuclei", "0.5", "is for a segmenter"),
    ],
    ids=["out of range", "nan", "too many values", "detector"],
)
def test_invalid_curve_is_rejected(pen_dataset, model, curve, expected_message):
    result = run_lamella(
        "evaluate", pen_dataset, "--model", model, "--json", "--curve", curve, expect_success=False
    )
    assert expected_message in result.stderr
