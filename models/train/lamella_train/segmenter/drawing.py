"""Drawing primitives for synthetic artefacts and hard negatives."""

import cv2
import numpy as np

from lamella_train.arrays import Floats, Rng

GLASS_DENSITY = 0.055
SUBPIXEL_BITS = 3


def compute_tissue_density(density: Floats) -> Floats:
    tissue_density: Floats = cv2.transform(density, np.full((1, 3), 1 / 3)) - GLASS_DENSITY
    return tissue_density


def blend_with_glass(density: Floats, alpha: Floats) -> Floats:
    return density + (GLASS_DENSITY - density) * alpha[..., None]


def blur_image(image: Floats, sigma: float) -> Floats:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def sample_line_distances(rng: Rng, size: int, angle: float) -> Floats:
    """Returns each pixel's signed distance from a random line whose normal is at `angle`."""
    y, x = np.mgrid[:size, :size] - size / 2
    distance: Floats = x * np.cos(angle) + y * np.sin(angle) + rng.uniform(-0.4, 0.4) * size
    return distance.astype(np.float32)


def sample_random_walk(rng: Rng, size: int, length: float, turn_sigma: float) -> Floats:
    """Returns a random polyline of `length` pixels whose midpoint is inside the crop."""
    point_count = 24
    headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, turn_sigma, point_count))
    path = np.cumsum(np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
    centred: Floats = (path - path[point_count // 2]) * length / point_count
    return centred + rng.uniform(0.15 * size, 0.85 * size, 2)


def sample_tapered_widths(rng: Rng, point_count: int) -> Floats:
    widths: Floats = np.sin(np.linspace(0.1, np.pi - 0.1, point_count)) ** rng.uniform(0.2, 1)
    return widths * np.exp(rng.normal(0, 0.1, point_count))


def draw_stroke(size: int, path: Floats, widths: Floats) -> Floats:
    canvas = np.zeros((size, size), np.float32)
    points = (path * 2**SUBPIXEL_BITS).astype(int).tolist()
    for start, end, width in zip(points, points[1:], widths, strict=False):
        cv2.line(canvas, start, end, 1.0, max(1, round(width - 0.5)), shift=SUBPIXEL_BITS)
    return canvas
