"""Within a tile, a drafted card keeps the cells that the model's own library keeps."""

import numpy as np
import pytest

from tests.e2e.models import onnx_graphs as graphs
from tests.e2e.models.onnx_graphs import detect_cells, draft_card, write_constant_model

METADATA = {"names": {0: "a", 1: "b"}, "task": "detect", "end2end": False}


def pad_rows(rows):
    return np.pad(rows, [(0, 336 - len(rows)), (0, 0)])


def detect_scores(directory, outputs, metadata=None, **options):
    path = write_constant_model(directory / "m.onnx", outputs, metadata, **options)
    draft_card(path)
    return sorted((float(cell["score"]) for cell in detect_cells(path)), reverse=True)


def test_yolo_boxes_are_suppressed_above_an_iou_of_one_half(tmp_path):
    # The IoUs with the first box are 0.43 and 0.6.
    rows = [[x, 70, 20, 10, score, 0] for x, score in [(60, 0.9), (68, 0.8), (55, 0.7)]]
    assert detect_scores(tmp_path, {"o": pad_rows(rows).T}, METADATA) == [0.9, 0.8]


def test_end_to_end_boxes_are_suppressed_only_across_classes(tmp_path):
    rows = [[50, 65, 70, 75, 0.9, 0], [54, 65, 74, 75, 0.8, 0], [50, 65, 70, 75, 0.7, 1]]
    metadata = METADATA | {"end2end": True}
    assert detect_scores(tmp_path, {"o": pad_rows(rows)}, metadata) == [0.9, 0.8]


def test_oriented_boxes_are_suppressed_by_probiou_and_fast_nms(tmp_path):
    # These two are side by side, and their axis-aligned boxes have an IoU of 0.6.
    rows = [[x, y, 40, 4, score, 0, np.pi / 4] for x, y, score in [(30, 30, 0.9), (34, 26, 0.8)]]
    # The ProbIoU of neighbours is 0.58, and of the first and the last 0.26.
    rows += [[x, 90, 20, 20, score, 0, 0] for x, score in [(80, 0.7), (87, 0.6), (94, 0.5)]]
    metadata = METADATA | {"task": "obb"}
    assert detect_scores(tmp_path, {"o": pad_rows(rows).T}, metadata) == [0.9, 0.8, 0.7]


def test_detection_with_an_empty_mask_is_dropped(tmp_path):
    rows = [[30, 30, 20, 20, 0.9, 0, -1], [80, 80, 20, 20, 0.8, 0, 1]]
    outputs = {"rows": pad_rows(rows).T, "prototypes": np.ones((1, 32, 32))}
    assert detect_scores(tmp_path, outputs, METADATA | {"task": "segment"}) == [0.8]


def test_stardist_suppresses_by_the_smaller_polygon_and_skips_the_border(tmp_path):
    scores, rays = np.zeros((64, 64, 1)), np.full((64, 64, 32), 3.0)
    # The second is inside the first, and their boxes have an IoU of 0.06.
    scores[15, 15], rays[15, 15], scores[15, 18] = 0.95, 12, 0.9
    # These two are diagonal and side by side, and their boxes have an IoU of 0.6.
    angles = np.arange(32) * np.pi / 16 - np.pi / 4
    scores[45, 45], scores[43, 47] = 0.8, 0.7
    rays[45, 45] = rays[43, 47] = 1 / np.hypot(np.cos(angles) / 22, np.sin(angles) / 2.5)
    scores[1, 40], scores[61, 10] = 0.65, 0.6
    outputs = {"prob": scores, "dist": rays}
    assert detect_scores(tmp_path, outputs, channels_last=True) == [0.95, 0.8, 0.7, 0.6]
    # The border is that of the image, not of the tile that pads it.
    pixels = np.full((124, 128, 3), graphs.PINK, "uint8")
    assert len(detect_cells(tmp_path / "m.onnx", pixels, "padded")) == 3


def test_duplicates_of_two_tiles_are_suppressed_by_nms_iou(tmp_path):
    # Tiles are 64 px apart, so each second box meets the next tile's first, with an IoU of 0.43.
    rows = [[32, 60, 52, 70, 0.9, 0], [88, 60, 108, 70, 0.8, 0]]
    outputs, metadata = {"o": pad_rows(rows)}, METADATA | {"end2end": True}
    path = write_constant_model(tmp_path / "m.onnx", outputs, metadata)
    assert draft_card(path)["output"]["tile_nms_threshold"] == 1
    cells = detect_cells(path, np.full((128, 192, 3), graphs.PINK, "uint8"))
    assert sorted(float(next(iter(cell.values()))) for cell in cells) == pytest.approx(
        [32, 96, 152]
    )
