import math

import cv2
import numpy as np
import pytest
import torch

from lamella_train.detector.network import RAY_COUNT, STRIDE
from lamella_train.shipped.nuclei import LabelledImage, Nuclei, get_ray_directions, measure_rays
from lamella_train.shipped.sampler import CropSampler, Source

CPU = torch.device("cpu")


def create_ellipse_image(mpp: float) -> LabelledImage:
    """Black, tilted ellipses on white, of class 1."""
    pixels = np.full((192, 192, 3), 255, np.uint8)
    rings = [
        cv2.ellipse2Poly((x * 16, y * 16), (176, 96), x + 3 * y, 0, 360, 10)
        for x in range(16, 192, 32)
        for y in range(16, 192, 32)
    ]
    cv2.fillPoly(pixels, [np.array(ring) - 8 for ring in rings], (0, 0, 0), shift=4)
    classes = torch.tensor([[0.0, 1, 0, 0]]).repeat(len(rings), 1)
    polygons = torch.tensor(np.array(rings) / 16, dtype=torch.float32)
    return LabelledImage(pixels, mpp, Nuclei.from_polygons(polygons, classes[:, 1], classes))


def test_rays_of_a_square_start_at_positive_x_and_turn_towards_positive_y() -> None:
    rectangle = torch.tensor([[[-1.0, -2], [3, -2], [3, 4], [-1, 4]]])
    rays = measure_rays(rectangle)[0]
    assert rays[::16].tolist() == pytest.approx([3, 4, 1, 2], abs=1e-5)
    assert rays[8].item() == pytest.approx(3 * math.sqrt(2))


@pytest.mark.parametrize("mpp", [0.4, 0.5])
def test_target_outlines_follow_the_pixels_under_rotation_mirroring_and_scale(mpp: float) -> None:
    crops = CropSampler([Source([create_ellipse_image(mpp)], 1)], 96, 0.5, 0.3, CPU).sample(24)
    targets = crops.targets
    crop, row, column = (targets.confidences[:, 8:16, 8:16] > 0).nonzero().T
    row, column = row + 8, column + 8
    assert len(crop) > 30
    assert (targets.class_probabilities[crop, row, column, 1] == 1).all()
    centres = torch.column_stack([column, row]) + 0.5 + targets.boxes[crop, row, column, :2]
    rays = targets.log_rays[crop, row, column].exp()[..., None] * get_ray_directions(RAY_COUNT, CPU)
    for factor, is_dark in (0.7, True), (1.4, False):
        x, y = ((centres[:, None] + rays * factor) * STRIDE).long().clamp(0, 95).unbind(-1)
        agrees = (crops.pixels[crop[:, None], 0, y, x] < 128) == is_dark
        assert agrees.float().mean() > 0.99
    assert ((crops.nucleus_mask > 0.5) == (crops.pixels[:, :1] < 128)).float().mean() > 0.96


def test_sources_are_sampled_by_weight() -> None:
    image = create_ellipse_image(0.5)
    sources = [Source([image], 3), Source([image] * 5, 1, offset_index=1)]
    targets = CropSampler(sources, 16, 0.5, 0, CPU).sample(1000).targets
    assert targets.offset_indices.float().mean().item() == pytest.approx(0.25, abs=0.05)
