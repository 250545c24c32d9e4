"""Samples the (x, y) positions on which the segmenter's crops are centred."""

import cv2
import numpy as np

from lamella_train import stains
from lamella_train.arrays import Floats, Pixels, Rng
from lamella_train.segmenter.drawing import compute_tissue_density

CENTRE_COUNT = 4000
GAP_CENTRE_COUNT = 1600


def sample_tissue_centres(rng: Rng, image: Pixels, include_gaps: bool) -> Floats:
    """Samples likely false positives: dense tissue and, if `include_gaps`, narrow gaps."""
    gap_count = GAP_CENTRE_COUNT if include_gaps else 0
    density = np.clip(_subsample_density(image, 4).astype(np.float64) - 0.03, 1e-6, 1)
    points = _sample_weighted(rng, density, CENTRE_COUNT - gap_count) * 4
    if not gap_count:
        return points
    tissue_density = _subsample_density(image, 2)
    black_hat = cv2.morphologyEx(tissue_density, cv2.MORPH_BLACKHAT, np.ones((7, 7), np.uint8))
    gap_weights = (black_hat.astype(np.float64) * (tissue_density < 0.15)) ** 2 + 1e-9
    return np.vstack([points, _sample_weighted(rng, gap_weights, gap_count) * 2])


def sample_object_centres(rng: Rng, mask: Pixels, spacing: int) -> Floats:
    """Samples one point on each object's contour, and more on long contours."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    # Masks produced by colour thresholding contain many isolated pixels.
    contours = [contour for contour in contours if len(contour) > 12] or contours
    points = [
        rng.permutation(contour[:, 0])[: 1 + min(len(contour) // spacing, 12)]
        for contour in contours
    ]
    return np.concatenate(points)


def _subsample_density(image: Pixels, step: int) -> Floats:
    return compute_tissue_density(stains.to_density(np.ascontiguousarray(image[::step, ::step])))


def _sample_weighted(rng: Rng, weight: Floats, count: int) -> Floats:
    indices = rng.choice(weight.size, count, p=weight.ravel() / weight.sum())
    return np.column_stack(np.unravel_index(indices, weight.shape)[::-1])
