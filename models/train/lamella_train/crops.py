"""Random affine crops: translation, rotation, reflection and scaling."""

import math

import cv2
import numpy as np

from lamella_train.arrays import Floats, Pixels, Rng


def sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_transform(rng: Rng, centre: Floats, size: int, zoom: float, any_angle: bool) -> Floats:
    """Returns an affine matrix [2, 3] that maps the image's `centre` to the crop's centre."""
    angle = rng.uniform(0, math.tau) if any_angle else rng.integers(4) * math.pi / 2
    cos, sin = math.cos(angle), math.sin(angle)
    aspect_scale = sample_log_uniform(rng, 0.9, 1.1)
    reflection = 1 if rng.random() < 0.5 else -1
    linear = np.array([[cos, -sin], [sin, cos]]) * [
        zoom * aspect_scale * reflection,
        zoom / aspect_scale,
    ]
    return np.column_stack([linear, size / 2 - linear @ centre]).astype(np.float32)


def warp_image(
    image: Pixels,
    transform: Floats,
    size: int,
    border_value: int,
    interpolation: int = cv2.INTER_LINEAR,
) -> Pixels:
    # The origin of label coordinates is a pixel's corner; OpenCV's is its centre.
    matrix = transform.copy()
    matrix[:, 2] += transform[:, :2].sum(axis=1) / 2 - 0.5
    return cv2.warpAffine(
        image, matrix, (size, size), flags=interpolation, borderValue=(border_value,) * 3
    )


def downscale_image(image: Pixels, factor: float) -> Pixels:
    """Resizes by `factor` <= 1, with area averaging to prevent aliasing."""
    if factor == 1:
        return image
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
