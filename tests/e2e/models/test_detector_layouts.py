"""Drafted cards for the detectors of other libraries."""

import shutil

import numpy as np
import pytest
from onnx import helper

from tests.e2e.models import onnx_graphs as graphs
from tests.e2e.models.onnx_graphs import detect_cells, draft_card, pad_rows, write_constant_model
from tests.e2e.support import slides
from tests.e2e.support.program import run_lamella

NAMES = {"names": {0: "a", 1: "b"}, "task": "detect", "end2end": False}
NMS = {"args": {"nms": True}}
FRACTIONS = list(np.divide([60, 70, 20, 10], graphs.SIDE))


def get_values(cell):
    """Returns the box and the score."""
    return [float(value) for value in list(cell.values())[:5]]


def make_prototypes():
    """The first is positive within 12 px of (60, 70)."""
    y, x = (np.mgrid[:32, :32] + 0.5) * 4
    return np.pad([12 - np.hypot(x - 60, y - 70)], [(0, 31), (0, 0), (0, 0)])


@pytest.mark.parametrize(
    ("layout", "row", "row_count", "metadata"),
    [
        ("end-to-end", [50, 65, 70, 75, 0.8, 1], 1200, NMS),
        ("rt-detr", [*FRACTIONS, 0.8, 1], 300, {"head": "RTDETRDecoder"}),
        ("rt-detr-scores", [*FRACTIONS, 0.1, 0.8], 300, {}),
    ],
)
def test_end_to_end_boxes(tmp_path, layout, row, row_count, metadata):
    outputs = {"output0": pad_rows(row, row_count)}
    path = write_constant_model(tmp_path / "m.onnx", outputs, NAMES | metadata)
    assert draft_card(path)["output"]["layout"] == layout
    [cell] = detect_cells(path)
    assert (get_values(cell), cell["class"]) == ([50, 65, 70, 75, 0.8], "b")


@pytest.mark.parametrize("has_nms", [False, True])
def test_instance_mask_gives_outline(tmp_path, has_nms):
    box = [44, 54, 76, 86, 0.8, 1] if has_nms else [60, 70, 32, 32, 0, 0.8]
    rows = pad_rows([*box, 1, *[0] * 31], 336)
    outputs = {"output0": rows if has_nms else rows.T, "output1": make_prototypes()}
    metadata = NAMES | {"task": "segment", "args": {"nms": has_nms}}
    path = write_constant_model(tmp_path / "m.onnx", outputs, metadata)
    assert len(draft_card(path)["classes"]) == 2
    [cell] = detect_cells(path)
    assert float(cell["area_um2"]) == pytest.approx(np.pi * 6**2, rel=0.03)


@pytest.mark.parametrize("has_nms", [False, True])
def test_oriented_box_gives_bounding_box_and_outline(tmp_path, has_nms):
    rows = pad_rows([60, 70, 30, 20, *([0.8, 1] if has_nms else [0, 0.8]), np.pi / 2], 336)
    metadata = NAMES | {"task": "obb", "args": {"nms": has_nms}}
    path = write_constant_model(tmp_path / "m.onnx", {"o": rows if has_nms else rows.T}, metadata)
    draft_card(path)
    [cell] = detect_cells(path)
    assert (get_values(cell), cell["class"]) == ([50, 55, 70, 85, 0.8], "b")
    assert float(cell["area_um2"]) == pytest.approx(150, rel=0.02)


@pytest.mark.parametrize("is_concatenated", [False, True])
def test_stardist_rays_turn_from_x_towards_y(tmp_path, is_concatenated):
    scores, rays = np.zeros((64, 64, 1)), np.full((64, 64, 32), 5.0)
    scores[35, 30], rays[35, 30, [0, 8]] = 0.8, [9, 7]
    outputs = {"o": np.dstack([scores, rays])} if is_concatenated else {"dist": rays, "p": scores}
    path = write_constant_model(tmp_path / "m.onnx", outputs, channels_last=True)
    assert draft_card(path)["input"]["percentiles"] == [1, 99.8]
    [cell] = detect_cells(path)
    assert get_values(cell) == [55.5, 65.5, 69.5, 77.5, 0.8]


@pytest.mark.parametrize("channels_last", [False, True])
def test_bgr_input_is_scaled_by_percentiles(tmp_path, channels_last):
    nodes = [
        helper.make_node("Gather", ["images", "zero"], ["first"], axis=3 if channels_last else 1),
        helper.make_node("ReduceMean", ["first"], ["mean"], keepdims=0),
        helper.make_node("Min", ["mean", "one"], ["clipped"]),
        helper.make_node("Mul", ["clipped", "is_score"], ["score"]),
        helper.make_node("Add", ["score", "box"], ["o"]),
    ]
    constants = {
        "zero": np.int64(0),
        "one": np.float32(1),
        "is_score": np.float32(pad_rows([0, 0, 0, 0, 1], 336).T[None]),
        "box": np.float32(pad_rows([60, 70, 20, 10, 0], 336).T[None]),
    }
    path = graphs.write_graph(tmp_path / "m.onnx", nodes, constants, ["o"], None, channels_last)
    draft_card(path)
    graphs.edit_card(path, "[input]", '[input]\nchannel_order = "bgr"\npercentiles = [1, 99.8]')
    pixels = slides.crop_tissue()[:128, :128]
    low, high = np.percentile(pixels[..., 2], [1, 99.8])
    [cell] = detect_cells(path, pixels)
    expected_score = (pixels[..., 2].mean() - low) / (high - low)
    assert float(cell["score"]) == pytest.approx(expected_score, abs=2e-4)


def test_changed_external_weights_change_the_result(tmp_path):
    path = tmp_path / "m.onnx"
    for score in (0.5, 0.75):
        (tmp_path / "m.data").unlink(missing_ok=True)
        outputs = {"o": pad_rows([60, 70, 20, 10, score], 336).T}
        write_constant_model(path, outputs, save_as_external_data=True, location="m.data")
        if score == 0.5:
            draft_card(path)
        assert [float(cell["score"]) for cell in detect_cells(path)] == [score]


def test_outlines_from_a_detector_of_boxes_are_refused(tmp_path):
    outputs = {"output0": pad_rows([50, 65, 70, 75, 0.8, 1], 1200)}
    path = write_constant_model(tmp_path / "m.onnx", outputs, NAMES | NMS)
    draft_card(path)
    image, flags = graphs.get_flags(path, None)
    flags += ["--detector", "m", "--geometry", "outline", "--out", tmp_path / "out"]
    assert "has only boxes" in run_lamella("analyze", image, *flags, expect_success=False).stderr


def test_full_max_det_is_refused_and_leaves_no_card(tmp_path):
    outputs = {"o": np.tile([50, 65, 70, 75, 0.8, 1], (100, 1))}
    path = write_constant_model(tmp_path / "m.onnx", outputs, NAMES | NMS)
    result = run_lamella("models", "--draft", path, "--mpp", 0.5, "--save", expect_success=False)
    assert "fills all 100 rows" in result.stderr
    assert not path.with_suffix(".toml").exists()


def test_card_that_contradicts_metadata_is_refused(tmp_path):
    outputs = {"o": pad_rows([50, 65, 70, 75, 0.8, 0], 300)}
    path = write_constant_model(tmp_path / "m.onnx", outputs, NMS)
    draft_card(path)
    graphs.edit_card(path, "end-to-end", "yolov5")
    result = run_lamella("models", "--models", tmp_path, expect_success=False)
    assert "`layout` must be `end-to-end`, not `yolov5`" in result.stderr


@pytest.mark.parametrize("name", ["v8", "ext", "nms", "obb", "rtdetr"])
def test_regression_models_give_64_cells(real_data_directory, tmp_path, name):
    for source in (real_data_directory / "regressions/models").glob(f"{name}.*"):
        shutil.copyfile(source, tmp_path / source.name)
    path = tmp_path / f"{name}.onnx"
    draft_card(path)
    cells = detect_cells(path, np.full((256, 256, 3), graphs.PINK, "uint8"))
    assert [cell["class"] for cell in cells] == ["nucleus"] * 64
