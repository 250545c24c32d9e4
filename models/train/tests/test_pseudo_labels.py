from math import log

import numpy as np
import pytest
import torch
from torch import Tensor

from lamella_train.detector.pseudo_labels import PseudoLabeller
from lamella_train.detector.targets import decode_boxes, encode_boxes
from lamella_train.training_loop import Batch

CROP_SIZE = 64
THRESHOLD = 0.2


def create_pseudo_labelled_batch(
    *detections: tuple[int, int, float], dataset_index: int = 0
) -> Batch:
    """Annotates grid cell (2, 2). Each of `detections` is (row, column, score)."""
    grid = torch.zeros(1, 7, CROP_SIZE // 4, CROP_SIZE // 4)
    grid[0, 0], grid[0, 3:5], grid[0, 6] = -20, log(3), 1
    for row, column, score in detections:
        grid[0, 0, row, column] = log(score / (1 - score))

    def predict_grid(*_: Tensor) -> Tensor:
        return grid

    boxes, labels = encode_boxes(np.array([[5.0, 5, 15, 15]]), np.array([0]), CROP_SIZE)
    batch = {
        "original_pixels": torch.zeros(1, CROP_SIZE, CROP_SIZE, 3, dtype=torch.uint8),
        "boxes": torch.from_numpy(boxes)[None],
        "labels": torch.from_numpy(labels)[None],
        "dataset_indices": torch.tensor([dataset_index]),
    }
    return PseudoLabeller(predict_grid, THRESHOLD).add_pseudo_labels(batch)  # type: ignore[arg-type]


def test_pseudo_label_has_box_class_and_confidence() -> None:
    batch = create_pseudo_labelled_batch(
        (8, 10, THRESHOLD), (13, 3, 3 / 7), (2, 12, THRESHOLD / 10)
    )
    rows, columns = torch.nonzero(batch["labels"][0] >= 0, as_tuple=True)
    assert batch["labels"][0, rows, columns].tolist() == [0, 1, 1]
    assert batch["confidence"][0, rows, columns].tolist() == pytest.approx([1, 0.5, 0.9])
    corners = decode_boxes(batch["boxes"][0, rows, columns], rows, columns)
    assert corners[1].tolist() == pytest.approx([36, 28, 48, 40])


def test_duplicate_pseudo_labels_are_suppressed() -> None:
    batch = create_pseudo_labelled_batch((2, 3, 0.9), (8, 10, 0.9), (8, 11, 0.8))
    assert torch.nonzero(batch["labels"][0] >= 0).tolist() == [[2, 2], [8, 10]]


@pytest.mark.parametrize(("detections", "dataset_index"), [([], 0), ([(8, 10, 0.9)], 1)])
def test_labels_are_unchanged_without_detections_or_outside_first_dataset(
    detections: list[tuple[int, int, float]], dataset_index: int
) -> None:
    assert (
        create_pseudo_labelled_batch(*detections, dataset_index=dataset_index)["confidence"].sum()
        == 1
    )
