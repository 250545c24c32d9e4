"""Drafted cards for the segmenters and classifiers of other libraries, and compartments."""

import numpy as np
import pytest
from onnx import helper

from tests.e2e.models import onnx_graphs as graphs
from tests.e2e.models.onnx_graphs import SIDE, draft_card, write_constant_model
from tests.e2e.support import slides
from tests.e2e.support.program import run_analyze, run_lamella

TILE_MM2 = (SIDE * 0.0005) ** 2
# Half of the columns are background, an eighth have label 1, and the rest label 2.
LABELS = np.tile(np.repeat([0, 1, 2], [64, 16, 48]), (SIDE, 1))
ONE_HOT = np.eye(3)[LABELS].transpose(2, 0, 1)
SEGMENTER_OUTPUTS = {
    "softmax": 0.3 + 0.1 * ONE_HOT,
    "logits": 5 * ONE_HOT - 2,
    "coarse-logits": (5 * ONE_HOT - 2)[:, ::4, ::4],
    "channels-last": (0.3 + 0.1 * ONE_HOT).transpose(1, 2, 0),
}


def measure_artefacts(path):
    image, flags = graphs.get_flags(path)
    flags += ["--segmenter", path.stem, "--tasks", "artefacts"]
    by_class = run_analyze(image, path.parent / "out", *flags)[0]["artefacts"]["by_class"]
    return {name: round(area / TILE_MM2, 3) for name, area in by_class.items() if name != "blur"}


@pytest.mark.parametrize("name", SEGMENTER_OUTPUTS)
def test_background_channel_is_not_an_artefact(tmp_path, name):
    path = write_constant_model(tmp_path / "m.onnx", {"o": SEGMENTER_OUTPUTS[name]})
    assert draft_card(path)["output"]["background"] == 0
    assert measure_artefacts(path) == {"class 1": 0.125, "class 2": 0.375}


def test_integer_label_map(tmp_path):
    nodes = [helper.make_node("Identity", ["labels"], ["o"])]
    path = graphs.write_graph(tmp_path / "m.onnx", nodes, {"labels": LABELS[None]}, ["o"])
    assert draft_card(path)["output"]["layout"] == "label-map"
    assert measure_artefacts(path) == {"class 1": 0.125, "class 2": 0.375}


@pytest.mark.parametrize(
    ("name", "expected_message"), [("softmax", "`background`"), ("logits", "not a probability")]
)
def test_plain_probabilities_card_is_refused(tmp_path, name, expected_message):
    path = write_constant_model(tmp_path / "m.onnx", {"o": ONE_HOT / 2})
    assert len(draft_card(path)["classes"]) == 3
    write_constant_model(path, {"o": SEGMENTER_OUTPUTS[name]})
    result = run_lamella("models", "--models", tmp_path, expect_success=False)
    assert expected_message in result.stderr


def test_compartments_partition_the_cells_beside_the_artefact_model(tmp_path):
    names = {"names": ["background", "tumour", "stroma"]}
    path = write_constant_model(tmp_path / "m.onnx", {"o": SEGMENTER_OUTPUTS["logits"]}, names)
    draft_card(path)
    image, flags = graphs.get_flags(path, slides.crop_tissue()[:SIDE, :SIDE])
    result = run_lamella(
        "analyze", image, "--out", tmp_path / "x", *flags, "--segmenter", "m", expect_success=False
    )
    assert "give it as `compartments`" in result.stderr

    flags += ["--compartments", "m", "--export", "cells.csv,compartments.geojson"]
    summary, directory = run_analyze(image, tmp_path / "out", *flags)
    boxes = np.loadtxt(directory / "cells.csv", delimiter=",", skiprows=1, usecols=(0, 2))
    expected_counts = np.histogram(boxes.mean(axis=1), [64, 80, 128])[0].tolist()
    tumour, stroma = summary["compartments"]
    assert [tumour["cells"]["count"], stroma["cells"]["count"]] == expected_counts
    assert sum(expected_counts) > 0
    assert (tumour["name"], tumour["area_mm2"]) == ("tumour", pytest.approx(TILE_MM2 / 8))
    assert "fold" in summary["artefacts"]["by_class"]
    assert "stroma" in (directory / "compartments.geojson").read_text()


def test_patch_classifier_labels_each_patch_once(tmp_path):
    nodes = [helper.make_node("ReduceMean", ["images"], ["means"], axes=[2, 3], keepdims=0)]
    nodes.append(helper.make_node("Mul", ["means", "gain"], ["o"]))
    path = graphs.write_graph(tmp_path / "m.onnx", nodes, {"gain": np.float32(10)}, ["o"])
    assert draft_card(path)["output"]["layout"] == "patch-classes"
    pixels = np.full((SIDE, 3 * SIDE, 3), [230, 140, 200], "uint8")
    pixels[:, SIDE : 2 * SIDE] = [200, 140, 230]
    image, flags = graphs.get_flags(path, pixels)
    flags += ["--compartments", "m", "--tasks", "tissue"]
    compartments = run_analyze(image, tmp_path / "out", *flags)[0]["compartments"]
    assert [each["area_mm2"] / TILE_MM2 for each in compartments] == pytest.approx([2, 0, 1])
