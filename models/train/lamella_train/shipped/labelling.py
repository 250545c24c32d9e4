"""Labels images with a trained network, and completes point annotations with its outlines."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.arrays import Pixels
from lamella_train.detector.network import BOX_CHANNELS, RAY_COUNT, STRIDE, Detector
from lamella_train.detector.targets import decode_boxes, suppress_duplicates
from lamella_train.layers import normalise_pixels
from lamella_train.shipped.nuclei import (
    MAX_CLASS_COUNT,
    LabelledImage,
    Nuclei,
    get_ray_directions,
    resize_image,
)

# Scores in this range map linearly to confidences of 0 to 1.
MIN_SCORE, CERTAIN_SCORE = 0.08, 0.58
NMS_IOU = 0.3
# The standard deviation, in pixels, of a point annotation around its nucleus's centre.
POINT_SIGMA = 3.0


@torch.no_grad()
def label_images(
    network: Detector, mpp: float, images: Sequence[LabelledImage]
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Returns the images with all detected nuclei, and with an outline for each point only.

    The centres of an image's annotations are nuclei whatever their score, and keep their class.
    """
    complete, annotated = [], []
    for image in images:
        grid = _predict_grid(network, resize_image(image.pixels, image.mpp / mpp))
        factor = mpp / image.mpp
        points = image.nuclei.centres / factor
        rows, columns = torch.meshgrid(
            *(torch.arange(side, device=grid.device) for side in grid.shape[1:]), indexing="ij"
        )
        cells = grid.flatten(1).T
        boxes = decode_boxes(cells[:, 1:BOX_CHANNELS], rows.flatten(), columns.flatten())
        scores = cells[:, 0].sigmoid()

        matches = _match_points(points, boxes, scores, grid.shape[1:])
        point_classes = image.nuclei.class_probabilities
        class_probabilities = scores.new_zeros(len(scores), MAX_CLASS_COUNT)
        class_probabilities[matches] = point_classes
        scores[matches] += 1
        candidates = (scores > MIN_SCORE).nonzero()[:, 0]
        kept = candidates[suppress_duplicates(boxes[candidates], scores[candidates], NMS_IOU)]

        confidences = ((scores - MIN_SCORE) / (CERTAIN_SCORE - MIN_SCORE)).clamp(max=1)
        detected, matched = (
            Nuclei.from_polygons(
                _decode_polygons(cells[selected], boxes[selected]) * factor,
                confidences[selected],
                class_probabilities[selected],
            )
            for selected in (kept, matches)
        )
        matched = replace(matched, centres=points * factor, class_probabilities=point_classes)
        complete.append(replace(image, nuclei=detected))
        annotated.append(replace(image, nuclei=matched))
    return complete, annotated


def _predict_grid(network: Detector, pixels: Pixels) -> Tensor:
    height, width = pixels.shape[:2]
    padding = (0, 0, 0, -width % 32, 0, -height % 32)
    padded = functional.pad(torch.from_numpy(pixels), padding, value=255)
    features = network.body(normalise_pixels(padded[None].to(network.head.weight.device)))
    grid: Tensor = network.head(features)[0]
    return grid[:, : math.ceil(height / STRIDE), : math.ceil(width / STRIDE)]


def _match_points(points: Tensor, boxes: Tensor, scores: Tensor, shape: Sequence[int]) -> Tensor:
    """Returns, for each point, the index of the nearby grid cell that most likely predicts it."""
    steps = torch.arange(-1, 2, device=points.device)
    columns, rows = (points.T[..., None] / STRIDE).long() + steps
    rows, columns = rows.clamp(0, shape[0] - 1), columns.clamp(0, shape[1] - 1)
    cells = (rows[:, :, None] * shape[1] + columns[:, None]).flatten(1)
    distances = ((boxes[cells, :2] + boxes[cells, 2:]) / 2 - points[:, None]).norm(dim=-1)
    likelihoods = scores[cells].log() - 0.5 * (distances / POINT_SIGMA).square()
    return torch.gather(cells, 1, likelihoods.argmax(1, keepdim=True))[:, 0]


def _decode_polygons(cells: Tensor, boxes: Tensor) -> Tensor:
    """Returns outlines [N, V, 2], smoothly interpolated and scaled to fit `boxes` exactly."""
    vertex_count = 2 * RAY_COUNT
    log_rays = cells[:, -RAY_COUNT:]
    midpoints = (log_rays + log_rays.roll(-1, 1)) / 2
    rays = torch.stack([log_rays, midpoints], dim=2).flatten(1).exp()
    vertices = rays[..., None] * get_ray_directions(vertex_count, cells.device)
    low, high = vertices.amin(1, keepdim=True), vertices.amax(1, keepdim=True)
    return boxes[:, None, :2].lerp(boxes[:, None, 2:], (vertices - low) / (high - low))
