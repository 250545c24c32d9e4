"""Samples training crops and their targets. All tensors stay on the training device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.arrays import Integers
from lamella_train.detector.network import RAY_COUNT, STRIDE
from lamella_train.detector.targets import POSITIVE_RADIUS
from lamella_train.shipped.batch_random import BatchRandom
from lamella_train.shipped.nuclei import (
    MAX_CLASS_COUNT,
    MIN_RAY_LENGTH,
    MIN_STORED_MPP,
    STORED_RAY_COUNT,
    LabelledImage,
    Nuclei,
    get_ray_directions,
)

SCALE_RANGE = (0.84, 1.19)
# The annotated datasets have few nuclei over 20 µm, so some crops are magnified.
MAGNIFICATION_RANGE = (1.25, 2.4)
RAYS_PER_RADIAN = STORED_RAY_COUNT / (2 * math.pi)


@dataclass(frozen=True)
class Source:
    images: Sequence[LabelledImage]
    weight: float
    offset_index: int = 0  # the row of the detector's `dataset_offsets`
    is_he: bool = True


@dataclass(frozen=True)
class Targets:
    """Per grid cell [B, H, W, ...], or per crop [B]. Lengths are in units of the stride."""

    boxes: Tensor
    log_rays: Tensor
    confidences: Tensor  # 0 for background
    class_probabilities: Tensor
    offset_indices: Tensor


@dataclass(frozen=True)
class Crops:
    pixels: Tensor  # [B, 3, S, S], 0 to 255
    nucleus_mask: Tensor  # [B, 1, S, S], 0 to 1
    nucleus_random: Tensor  # [B, 1, S, S]: a uniform random number for each nucleus
    is_he: Tensor  # [B, 1, 1, 1]
    is_magnified: Tensor  # [B, 1, 1, 1]
    targets: Targets


class CropSampler:
    """Holds all images in one flat buffer, with the index of the nearest nucleus at each pixel."""

    def __init__(
        self,
        sources: Sequence[Source],
        crop_size: int,
        mpp: float,
        magnified_fraction: float,
        device: torch.device,
    ) -> None:
        self.crop_size = crop_size
        self.mpp = mpp
        self.magnified_fraction = magnified_fraction
        self.device = device
        rows = [(source, image) for source in sources for image in source.images]
        images = [image for _, image in rows]

        # Row 0 is a placeholder of zero confidence, for pixels that have no nearest nucleus.
        placeholder = Nuclei(
            torch.zeros(1, 2, device=device),
            torch.ones(1, STORED_RAY_COUNT, device=device),
            torch.zeros(1, device=device),
            torch.zeros(1, MAX_CLASS_COUNT, device=device),
        )
        self.nuclei = Nuclei.concatenate([placeholder, *(image.nuclei for image in images)])
        first_indices = np.cumsum([1, *(len(image.nuclei.centres) for image in images)])
        nearest = map(_map_nearest_nuclei, images, first_indices)
        self.nearest = torch.cat([torch.from_numpy(each).to(device).flatten() for each in nearest])
        self.pixels = torch.cat(
            [torch.from_numpy(image.pixels).to(device).flatten(0, 1) for image in images]
        )

        def to_tensor(values: object) -> Tensor:
            return torch.tensor(values, device=device)

        self.sizes = to_tensor([image.pixels.shape[1::-1] for image in images])
        areas = self.sizes.prod(1)
        self.starts = areas.cumsum(0) - areas
        self.mpps = to_tensor([image.mpp for image in images])
        self.offset_indices = to_tensor([source.offset_index for source, _ in rows])
        self.is_he = to_tensor([source.is_he for source, _ in rows])
        sides = torch.split(areas.sqrt() * self.mpps, [len(source.images) for source in sources])
        weights = torch.cat(
            [source.weight * side / side.sum() for source, side in zip(sources, sides, strict=True)]
        )
        self.cumulative_weights = weights.cumsum(0) / weights.sum()

    def sample(self, batch_size: int) -> Crops:
        random, size = BatchRandom(batch_size, self.device), self.crop_size
        draws = random.sample_uniform(0, 1).flatten()
        image = torch.searchsorted(self.cumulative_weights[:-1], draws)

        is_magnified = random.sample_mask(self.magnified_fraction)
        scale = torch.where(
            is_magnified,
            random.sample_log_uniform(*MAGNIFICATION_RANGE),
            random.sample_log_uniform(*SCALE_RANGE),
        )
        angle = random.sample_uniform(0, 4)
        angle = torch.where(random.sample_mask(0.5), angle, angle.floor()).flatten() * math.pi / 2
        zoom = self.mpp / self.mpps[image] / scale.flatten()
        extent = self.sizes[image]
        margin = torch.minimum(0.45 * size * zoom[:, None], extent / 2)
        view = _View(
            centre=margin + (extent - 2 * margin) * random.sample_uniform(0, 1, 2).flatten(1),
            zoom=zoom,
            angle=angle,
            handedness=random.sample_mask(0.5).flatten() * 2.0 - 1,
        )

        positions = view.locate_grid(size, 1)
        nearest = self._find_nearest(image, positions)
        delta = positions - self.nuclei.centres[nearest]
        ray = (torch.atan2(delta[..., 1], delta[..., 0]) * RAYS_PER_RADIAN).round().long()
        depth = self.nuclei.rays[nearest, ray % STORED_RAY_COUNT] - delta.norm(dim=-1)
        mask = (depth / 2 + 0.6).clamp(0, 1) * (self.nuclei.confidences[nearest] > 0.25)
        return Crops(
            pixels=self._read_pixels(image, view, positions),
            nucleus_mask=mask[:, None],
            nucleus_random=torch.rand_like(self.nuclei.confidences)[nearest][:, None],
            is_he=self.is_he[image].view(-1, 1, 1, 1),
            is_magnified=is_magnified,
            targets=self._encode_targets(image, view),
        )

    def _index_pixels(self, image: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns buffer indices for integer `x` and `y`, and whether they are inside the image."""
        width, height = self.sizes[image].T[..., None, None]
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return (self.starts[image, None, None] + y * width + x) * is_inside, is_inside

    def _find_nearest(self, image: Tensor, positions: Tensor) -> Tensor:
        indices, is_inside = self._index_pixels(image, *positions.floor().long().unbind(-1))
        return self.nearest[indices].long() * is_inside

    def _read_pixels(self, image: Tensor, view: "_View", positions: Tensor) -> Tensor:
        """Pixels outside the image are white, as the server pads them."""
        max_zoom = self.mpp / MIN_STORED_MPP / SCALE_RANGE[0]
        side = math.ceil(self.crop_size * math.sqrt(2) * max_zoom) + 6
        corner = view.centre.long() - side // 2
        x, y = corner.T[..., None] + torch.arange(side, device=self.device)
        indices, is_inside = self._index_pixels(image, x[:, None], y[..., None])
        patches = torch.where(is_inside[..., None], self.pixels[indices], 255)
        grid = (positions - corner[:, None, None]) * (2 / side) - 1
        return functional.grid_sample(
            patches.permute(0, 3, 1, 2).float(), grid, "bicubic", align_corners=False
        ).clamp(0, 255)

    def _encode_targets(self, image: Tensor, view: "_View") -> Targets:
        positions = view.locate_grid(self.crop_size, STRIDE)
        nearest = self._find_nearest(image, positions)
        rays = view.transform_rays(self.nuclei.rays[nearest])
        directions = get_ray_directions(STORED_RAY_COUNT, self.device)
        vertices = rays[..., None, :] * directions.T
        low, high = vertices.amin(-1), vertices.amax(-1)
        # Rotation moves the bounding box's centre; the rays are corrected to first order.
        shift = (low + high) / 2
        step = STORED_RAY_COUNT // RAY_COUNT
        rays = (rays[..., ::step] - shift @ directions[::step].T).clamp(min=MIN_RAY_LENGTH)
        offsets = view.transform_vectors(self.nuclei.centres[nearest] - positions) + shift
        radius = (0.17 * (high - low).amin(-1)).clamp(min=POSITIVE_RADIUS)
        is_positive = offsets.norm(dim=-1) <= radius
        return Targets(
            boxes=torch.cat([offsets / STRIDE, ((high - low) / STRIDE).log()], dim=-1),
            log_rays=(rays / STRIDE).log(),
            confidences=self.nuclei.confidences[nearest] * is_positive,
            class_probabilities=self.nuclei.class_probabilities[nearest] * is_positive[..., None],
            offset_indices=self.offset_indices[image],
        )


class _View:
    """A similarity transform for each crop: the direction t maps to handedness * t + angle."""

    def __init__(self, centre: Tensor, zoom: Tensor, angle: Tensor, handedness: Tensor) -> None:
        self.centre = centre
        self.zoom = zoom.view(-1, 1, 1, 1)
        self.angle = angle.view(-1, 1, 1, 1)
        self.handedness = handedness.view(-1, 1, 1, 1)
        cos, sin = self.angle.cos(), self.angle.sin()
        self.x_axis = torch.cat([cos, sin], dim=-1)
        self.y_axis = torch.cat([-sin, cos], dim=-1) * self.handedness

    def locate_grid(self, size: int, stride: int) -> Tensor:
        """Returns the image coordinates [B, H, W, 2] of the centres of a crop's cells."""
        steps = (torch.arange(size // stride, device=self.centre.device) + 0.5) * stride - size / 2
        vectors = steps[:, None] * self.x_axis + steps[:, None, None] * self.y_axis
        return self.centre[:, None, None] + vectors * self.zoom

    def transform_vectors(self, vectors: Tensor) -> Tensor:
        """Converts [B, H, W, 2] from image to crop coordinates."""
        components = [(vectors * axis).sum(-1) for axis in (self.x_axis, self.y_axis)]
        return torch.stack(components, dim=-1) / self.zoom

    def transform_rays(self, rays: Tensor) -> Tensor:
        """Converts [B, H, W, STORED_RAY_COUNT] from image to crop coordinates."""
        indices = torch.arange(STORED_RAY_COUNT, device=rays.device)
        sources = (self.handedness * indices + self.angle * RAYS_PER_RADIAN).round().long()
        return rays.gather(-1, (sources % STORED_RAY_COUNT).expand_as(rays)) / self.zoom


def _map_nearest_nuclei(image: LabelledImage, first_index: int) -> Integers:
    """Returns, for each pixel, `first_index` plus the index of the nearest centre."""
    height, width = image.pixels.shape[:2]
    if len(image.nuclei.centres) == 0:
        return np.zeros((height, width), np.int32)
    x, y = image.nuclei.centres.cpu().numpy().astype(int).clip(0, (width - 1, height - 1)).T
    background = np.ones((height, width), np.uint8)
    background[y, x] = 0
    _, labels = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    indices: Integers = np.zeros(len(x) + 1, np.int32)
    indices.put(np.asarray(labels, np.int32)[y, x], first_index + np.arange(len(x)))
    return indices.take(np.asarray(labels, np.int32))
