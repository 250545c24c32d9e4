"""Nuclei as star-convex polygons, and images labelled with them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from lamella_train.arrays import Floats, Pixels
from lamella_train.dataset import DatasetEntry, read_annotations, read_image

# Finer images are reduced to this scale when they are loaded.
MIN_STORED_MPP = 0.4
STORED_RAY_COUNT = 64
MIN_RAY_LENGTH = 0.75
# The width of the class table. A dataset with fewer classes uses the first columns.
MAX_CLASS_COUNT = 4


@dataclass(frozen=True)
class Nuclei:
    centres: Tensor  # [N, 2]: x and y of the bounding box's centre, in pixels
    rays: Tensor  # [N, STORED_RAY_COUNT]: distances from the centre to the outline
    confidences: Tensor  # [N]: 1 for an annotation
    class_probabilities: Tensor  # [N, MAX_CLASS_COUNT]: all 0 if the class is unknown

    @classmethod
    def from_polygons(
        cls, polygons: Tensor, confidences: Tensor, class_probabilities: Tensor
    ) -> Self:
        """`polygons` is [N, V, 2]. A polygon with fewer vertices repeats its last one."""
        centres = (polygons.amin(1) + polygons.amax(1)) / 2
        rays = measure_rays(polygons - centres[:, None])
        return cls(centres, rays, confidences, class_probabilities)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class LabelledImage:
    pixels: Pixels
    mpp: float
    nuclei: Nuclei


def get_ray_directions(ray_count: int, device: torch.device) -> Tensor:
    """Returns unit vectors [ray_count, 2], with x to the right and y down."""
    angles = torch.arange(ray_count, device=device) * (2 * math.pi / ray_count)
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def measure_rays(polygons: Tensor) -> Tensor:
    """Returns the distance from the origin to each ray's last intersection with its polygon."""
    dx, dy = get_ray_directions(STORED_RAY_COUNT, polygons.device).T[..., None]
    x, y = polygons[:, None].unbind(-1)
    along, across = x * dx + y * dy, y * dx - x * dy
    next_along, next_across = along.roll(-1, -1), across.roll(-1, -1)
    crosses = (across > 0) != (next_across > 0)
    distances = along + (next_along - along) * across / (across - next_across)
    return torch.where(crosses, distances, 0).amax(-1).clamp(min=MIN_RAY_LENGTH)


def load_image(
    entry: DatasetEntry,
    class_indices: Mapping[str, int],
    is_annotated: bool,
    device: torch.device,
) -> LabelledImage:
    """A point annotation becomes a nucleus whose rays have the minimum length."""
    mpp = max(entry.mpp, MIN_STORED_MPP)
    factor = entry.mpp / mpp
    annotations = (read_annotations(entry) or entry.points) if is_annotated else []
    rings = [max((polygon[0] for polygon in each.polygons), key=len) for each in annotations]
    class_probabilities = torch.zeros(len(rings), MAX_CLASS_COUNT)
    for index, annotation in enumerate(annotations):
        if annotation.name and annotation.name in class_indices:
            class_probabilities[index, class_indices[annotation.name]] = 1
    nuclei = Nuclei.from_polygons(
        torch.from_numpy(_stack_rings(rings)).to(device) * factor,
        torch.ones(len(rings), device=device),
        class_probabilities.to(device),
    )
    return LabelledImage(resize_image(read_image(entry.image_path), factor), mpp, nuclei)


def resize_image(pixels: Pixels, factor: float) -> Pixels:
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=interpolation)


def _stack_rings(rings: Sequence[Floats]) -> Floats:
    stacked = np.empty((len(rings), max(map(len, rings), default=1), 2), np.float32)
    for row, ring in zip(stacked, rings, strict=True):
        row[: len(ring)], row[len(ring) :] = ring, ring[-1]
    return stacked
