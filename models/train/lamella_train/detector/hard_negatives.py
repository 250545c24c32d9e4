"""Synthetic hard negatives for the detector, as optical densities at about 0.5 µm/px."""

import cv2
import numpy as np

from lamella_train import stains
from lamella_train.arrays import Floats, Rng
from lamella_train.crops import sample_log_uniform

RED_CELL_COLOUR = np.array([0.2, 1.0, 0.8], np.float32)


def draw_red_cells(rng: Rng, size: int) -> Floats:
    """Draws scattered or clustered discs, some with central pallor and some edge-on."""
    concentration: Floats = np.zeros((size, size), np.float32)
    centre, sigma = rng.uniform(0, size, 2), rng.uniform(8, size / 2)
    for _ in range(int(sample_log_uniform(rng, 4, 120))):
        x, y = (int(value) for value in rng.normal(centre, sigma))
        radius = int(rng.integers(4, 8))
        axes = (radius, max(2, int(radius * rng.uniform(0.5, 1.2))))
        angle, peak_concentration = rng.uniform(0, 180), rng.uniform(0.7, 1.1)
        cv2.ellipse(concentration, (x, y), axes, angle, 0, 360, peak_concentration, -1)
        cv2.ellipse(concentration, (x, y), axes, angle, 0, 360, peak_concentration * 0.6, 1)
        if rng.random() < 0.4:
            cv2.circle(concentration, (x, y), axes[1] // 2, peak_concentration * 0.65, -1)
    concentration = cv2.GaussianBlur(concentration, (0, 0), rng.uniform(0.7, 1.2))
    return stains.render_stain(
        concentration * rng.uniform(0.6, 1.8), stains.jitter_colour(rng, RED_CELL_COLOUR, 0.15)
    )


def draw_dirt(rng: Rng, size: int) -> Floats:
    """Draws irregular grey and black particles, in or out of focus."""
    concentration: Floats = np.zeros((size, size), np.float32)
    for _ in range(rng.integers(1, 7)):
        points = rng.normal(rng.uniform(0, size, 2), sample_log_uniform(rng, 1.5, 12), (7, 2))
        outline = points.astype(np.int32)
        shape = cv2.convexHull(outline) if rng.random() < 0.5 else outline
        cv2.fillPoly(concentration, [shape], sample_log_uniform(rng, 0.4, 4))
    concentration = cv2.GaussianBlur(concentration, (0, 0), sample_log_uniform(rng, 0.6, 4))
    return stains.render_stain(concentration, stains.jitter_colour(rng, np.ones(3), 0.06))


def draw_pen(rng: Rng, size: int) -> Floats:
    """Draws uneven marker ink, which is out of focus because it is on the coverslip."""
    coverage = stains.generate_smooth_noise(rng, size, size) + rng.uniform(0, 1.5)
    noise = stains.generate_smooth_noise(rng, size, sample_log_uniform(rng, 4, 24))
    concentration: Floats = np.clip((coverage + noise * rng.uniform(0, 1)) * 3, 0, 1)
    concentration *= np.exp(noise * rng.uniform(0.05, 0.4)) * sample_log_uniform(rng, 0.4, 3)
    concentration = cv2.GaussianBlur(concentration, (0, 0), rng.uniform(0.8, 3))
    return stains.render_stain(concentration, stains.sample_pen_colour(rng))


def draw_fat(rng: Rng, size: int) -> Floats:
    """Draws adipocyte membranes as the edges of a Voronoi diagram."""
    subdivision = cv2.Subdiv2D((0, 0, size, size))
    for x, y in rng.uniform(0, size - 1, (rng.integers(3, 16), 2)):
        subdivision.insert((x, y))
    membranes = [np.array(facet, np.int32) for facet in subdivision.getVoronoiFacetList([])[0]]
    concentration: Floats = np.zeros((size, size), np.float32)
    cv2.polylines(concentration, membranes, True, 1.0, int(rng.integers(1, 4)))
    concentration *= np.exp(0.4 * stains.generate_smooth_noise(rng, size, 10)) * rng.uniform(
        0.3, 1.1
    )
    colour = stains.EOSIN + stains.HAEMATOXYLIN * rng.uniform(0, 0.5)
    return stains.render_stain(cv2.GaussianBlur(concentration, (0, 0), 0.9), colour)


def draw_background(rng: Rng, size: int) -> Floats:
    """Draws glass with a random subset of the hard negatives, and no nuclei."""
    density = np.zeros((size, size, 3), np.float32)
    for draw in (draw_red_cells, draw_dirt, draw_pen, draw_fat):
        if rng.random() < 0.4:
            density += draw(rng, size)
    return density
