"""Assigns labelled boxes to the cells of the detector's grid."""

import cv2
import numpy as np
import torch
from torch import Tensor

from lamella_train.arrays import Floats, Integers
from lamella_train.detector.network import STRIDE

BACKGROUND = -1
# In pixels. It exceeds half a grid cell's diagonal, so every box has at least one positive cell.
POSITIVE_RADIUS = 3.5


def encode_boxes(corners: Floats, classes: Integers, crop_size: int) -> tuple[Floats, Integers]:
    """Converts (x0, y0, x1, y1) boxes [N, 4] to per-cell (dx, dy, log w, log h) and class."""
    grid_size = crop_size // STRIDE
    boxes = np.zeros((grid_size, grid_size, 4), np.float32)
    labels = np.full((grid_size, grid_size), BACKGROUND, np.int64)
    centres = (corners[:, :2] + corners[:, 2:]) / (2 * STRIDE)
    log_sizes = np.log((corners[:, 2:] - corners[:, :2]) / STRIDE)

    # The radius is below one cell, so only the four cells around a centre can be positive.
    neighbours = np.floor(centres - 0.5)[:, None] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    offsets = centres[:, None] - (neighbours + 0.5)
    distances = np.linalg.norm(offsets, axis=2)
    is_on_grid = ((neighbours >= 0) & (neighbours < grid_size)).all(axis=2)
    box_indices, neighbour_indices = np.nonzero(
        is_on_grid & (distances <= POSITIVE_RADIUS / STRIDE)
    )

    # Write the nearest box last, so that it wins a cell that several boxes match.
    order = np.argsort(-distances[box_indices, neighbour_indices])
    box_indices, neighbour_indices = box_indices[order], neighbour_indices[order]
    columns, rows = neighbours[box_indices, neighbour_indices].astype(np.intp).T
    boxes[rows, columns] = np.hstack(
        [offsets[box_indices, neighbour_indices], log_sizes[box_indices]]
    )
    labels[rows, columns] = classes[box_indices]
    return boxes, labels


def decode_boxes(boxes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Converts the (dx, dy, log w, log h) at `rows` and `columns` to corners [N, 4]."""
    centres = torch.column_stack([columns, rows]) + 0.5 + boxes[:, :2]
    half_sizes = boxes[:, 2:].exp() / 2
    return torch.hstack([centres - half_sizes, centres + half_sizes]) * STRIDE


def suppress_duplicates(corners: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Returns the indices of the boxes [N, 4] that greedy non-maximum suppression keeps."""
    rectangles = torch.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    indices = cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0, iou_threshold)
    return torch.tensor(indices, dtype=torch.int64)
