"""Draws synthetic artefacts on a crop's optical density, at about 8 µm/px.

Each synthesiser returns the new density and the artefact's mask.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from lamella_train import stains
from lamella_train.arrays import Floats, Rng
from lamella_train.crops import sample_log_uniform
from lamella_train.segmenter.drawing import (
    GLASS_DENSITY,
    SUBPIXEL_BITS,
    blend_with_glass,
    blur_image,
    compute_tissue_density,
    draw_stroke,
    sample_line_distances,
    sample_random_walk,
    sample_tapered_widths,
)

SynthesisResult: TypeAlias = tuple[Floats, NDArray[Any]]
Synthesiser: TypeAlias = Callable[[Rng, Floats], SynthesisResult]


def draw_pen(rng: Rng, density: Floats) -> SynthesisResult:
    size = len(density)
    width = sample_log_uniform(rng, 14, 150)
    length = 3 * size if rng.random() < 0.65 else rng.uniform(1, size)
    path = sample_random_walk(rng, size, length, turn_sigma=0.04) + rng.normal(0, width / 4, 2)
    stroke = draw_stroke(size, path, np.full(len(path), width))
    noise = stains.generate_smooth_noise(rng, size, sample_log_uniform(rng, 5, 30))
    coverage = blur_image(stroke, 3) + noise * rng.uniform(0, 0.12)
    coverage = blur_image((coverage > 0.5).astype(np.float32), sample_log_uniform(rng, 0.7, 4))

    # Ink dries in streaks along the stroke, and accumulates at its edge.
    streaks = np.zeros((size, size), np.float32)
    for offset in rng.normal(0, width / 3, (6, 2)):
        thickness = int(rng.integers(2, 14))
        cv2.polylines(streaks, [(path + offset).astype(np.int32)], False, rng.normal(), thickness)
    texture = blur_image(streaks, 2) * rng.uniform(0, 0.35) + noise * rng.uniform(0, 0.18)
    texture += (1 - blur_image(coverage, 3)) * rng.uniform(-0.5, 1.2)
    concentration = coverage * np.exp(texture) * sample_log_uniform(rng, 0.6, 3.5)
    opacity = coverage[..., None] * max(0.0, rng.uniform(-0.7, 0.9))
    return density * (1 - opacity) + stains.render_stain(
        concentration, stains.sample_pen_colour(rng)
    ), coverage > 0.5


def draw_fold(rng: Rng, density: Floats) -> SynthesisResult:
    """Adds two layers of the neighbouring tissue in a tapered band."""
    size = len(density)
    width = sample_log_uniform(rng, 2.5, 9 if rng.random() < 0.7 else 26)
    path = sample_random_walk(rng, size, rng.uniform(25, 110) + 5 * width, turn_sigma=0.06)
    band = draw_stroke(size, path, sample_tapered_widths(rng, len(path)) * width)
    is_tissue = blur_image(compute_tissue_density(density), 1.5) > 0.13
    band = blur_image(band * is_tissue, rng.uniform(0.4, 0.9))
    layers = (density + np.roll(density, rng.integers(-4, 5, 2), (0, 1))) / 2
    layers = blur_image(np.maximum(layers - GLASS_DENSITY, 0), rng.uniform(0.4, 1.5))
    layers += layers.mean(axis=2, keepdims=True) * rng.uniform(0, 0.3)
    return density + layers * band[..., None] * rng.uniform(0.6, 1.8), band > 0.4


def draw_flap(rng: Rng, density: Floats) -> SynthesisResult:
    """Adds a wide second layer with a sharp edge, often beside glass where the section lifted."""
    size = len(density)
    distances = sample_line_distances(rng, size, rng.uniform(0, 2 * np.pi))
    width = rng.uniform(10, 40) * np.exp(0.25 * stains.generate_smooth_noise(rng, size, 70))
    is_within_width = (
        distances + 1.5 * stains.generate_smooth_noise(rng, size, 8) * rng.random() < width
    )
    is_tissue = blur_image(compute_tissue_density(density), 2) > 0.13
    band = blur_image(((distances > 0) & is_within_width & is_tissue).astype(np.float32), 0.6)
    layer = np.maximum(np.roll(density, rng.integers(-12, 13, 2), (0, 1)) - GLASS_DENSITY, 0)
    density = density + layer * band[..., None] * rng.uniform(0.5, 1.2)
    if rng.random() < 0.6:
        density = blend_with_glass(density, np.clip(0.5 - distances, 0, 1))
    return density, band > 0.5


def draw_tear(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws an irregular, optionally branched crack through solid tissue."""
    size = len(density)
    main_path = sample_random_walk(
        rng, size, sample_log_uniform(rng, 25, 200), turn_sigma=rng.uniform(0.05, 0.25)
    )
    width = sample_log_uniform(rng, 2.5, 14)
    paths = [(main_path, width)]
    for _ in range(rng.choice(3, p=[0.5, 0.3, 0.2])):
        branch = sample_random_walk(rng, size, rng.uniform(20, 70), turn_sigma=0.2)
        paths.append((branch - branch[2] + rng.choice(main_path), max(0.6 * width, 2.5)))
    cracks = [_draw_crack(rng, size, path, max_width) for path, max_width in paths]
    return _apply_gap(rng, density, np.max(cracks, axis=0))


def draw_hairline_cracks(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws cracks about 1 px wide that only lighten the tissue. Their mask is wider."""
    size = len(density)
    cracks = np.zeros((size, size), np.float32)
    for _ in range(rng.integers(1, 4)):
        path = sample_random_walk(
            rng, size, sample_log_uniform(rng, 15, 110), turn_sigma=rng.uniform(0.05, 0.25)
        )
        cracks = np.maximum(cracks, _draw_crack(rng, size, path, rng.uniform(1.5, 4.5)))
    cracks *= blur_image(compute_tissue_density(density), 3) > rng.uniform(0.1, 0.2)
    noise = 1 + stains.generate_smooth_noise(rng, size, 3) * rng.uniform(0, 0.3)
    gap = blur_image(cracks, rng.uniform(0.5, 0.9)) * rng.uniform(0.8, 1.3) * noise
    return blend_with_glass(density, np.clip(gap, 0, 1)), blur_image(cracks, 1) > 0.12


def draw_knife_score(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws a knife score: a straight row of irregular holes."""
    size = len(density)
    distances = sample_line_distances(rng, size, rng.uniform(0, 2 * np.pi))
    half_width = sample_log_uniform(rng, 1.5, 7) * (
        1 + 0.6 * stains.generate_smooth_noise(rng, size, 14)
    )
    return _apply_gap(rng, density, (np.abs(distances) < half_width).astype(np.float32))


def _draw_crack(rng: Rng, size: int, path: Floats, max_width: float) -> Floats:
    widths = (
        sample_tapered_widths(rng, len(path)) * np.exp(rng.normal(0, 0.3, len(path))) * max_width
    )
    return draw_stroke(size, path + rng.normal(0, rng.uniform(0.2, 1), path.shape), widths)


def _apply_gap(rng: Rng, density: Floats, gap: Floats) -> SynthesisResult:
    """Adds noise to the outline of `gap`, and replaces solid tissue inside it with glass."""
    noise = stains.generate_smooth_noise(rng, len(density), rng.uniform(2, 5))
    noisy_gap = blur_image(gap, 1) * (1 + noise * rng.uniform(0, 0.35)) > 0.42
    is_solid = blur_image(compute_tissue_density(density), 3) > rng.uniform(0.12, 0.25)
    gap = blur_image((noisy_gap & is_solid).astype(np.float32), rng.uniform(0.4, 0.9))
    return blend_with_glass(density, gap * rng.uniform(0.88, 1.03)), gap > 0.3


def draw_dirt(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws a fibre, a black particle, or defocused dust on the coverslip."""
    size = len(density)
    kind = rng.integers(3)
    if kind == 0:
        path = sample_random_walk(rng, size, sample_log_uniform(rng, 12, 140), turn_sigma=0.25)
        shape = draw_stroke(size, path, np.full(len(path), rng.uniform(1.5, 5)))
        peak_density, blur_sigma = sample_log_uniform(rng, 0.35, 2), rng.uniform(0.6, 2.5)
    elif kind == 1:
        shape = np.zeros((size, size), np.float32)
        corners = rng.normal(rng.uniform(0, size, 2), sample_log_uniform(rng, 2, 9), (8, 2))
        cv2.fillPoly(shape, [cv2.convexHull(corners.astype(np.int32))], 1.0)
        shape *= stains.generate_smooth_noise(rng, size, 4) > -1
        peak_density, blur_sigma = sample_log_uniform(rng, 1.2, 4), rng.uniform(0.5, 1.5)
    else:
        path = sample_random_walk(rng, size, sample_log_uniform(rng, 1, 25), turn_sigma=0.1)
        shape = draw_stroke(size, path, np.full(len(path), rng.uniform(5, 12)))
        peak_density, blur_sigma = sample_log_uniform(rng, 0.25, 1.5), rng.uniform(1.5, 3)
    shape = blur_image(shape, blur_sigma)
    peak_density += float(compute_tissue_density(density).mean())  # keeps it visible on dark tissue
    colour = stains.jitter_colour(rng, np.ones(3), 0.07)
    return density + stains.render_stain(shape * peak_density, colour), shape > max(
        0.2 * shape.max(), 0.05
    )


def draw_bubble(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws an air bubble: a dark meniscus around greyer tissue."""
    size = len(density)
    radius = sample_log_uniform(rng, 9, 110)
    angles = np.linspace(0, 2 * np.pi, 90)
    harmonics = [rng.normal(0, 0.12 / k) * np.sin(k * angles + k) for k in (2, 3)]
    radii = radius * (1 + np.sum(harmonics, axis=0))
    centre = rng.uniform(0.2 * size, 0.8 * size, 2) + rng.normal(0, radius / 2, 2)
    outline = centre + np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]
    outline = (outline * 2**SUBPIXEL_BITS).astype(np.int32)
    inside, rim = np.zeros((2, size, size), np.uint8)
    cv2.fillPoly(inside, [outline], 1, shift=SUBPIXEL_BITS)
    thickness = int(rng.integers(1, 4))
    cv2.polylines(rim, [outline], True, 1, thickness, shift=SUBPIXEL_BITS)
    grey = blur_image(rim.astype(np.float32), rng.uniform(0.6, 1.5)) * sample_log_uniform(
        rng, 0.4, 2
    )
    grey += inside * (
        rng.uniform(0.01, 0.1) + compute_tissue_density(density) * rng.uniform(0, 0.6)
    )
    return density + grey[..., None], (inside | rim) > 0


def draw_coverslip_edge(rng: Rng, density: Floats) -> SynthesisResult:
    """Draws a coverslip edge: nearly axis-aligned dark lines and a shadow."""
    size = len(density)
    distances = sample_line_distances(rng, size, rng.integers(4) * np.pi / 2 + rng.normal(0, 0.04))
    width = sample_log_uniform(rng, 5, 40)
    band = (distances > -2) & (distances < width + 2)
    grey = band * np.clip(distances / width, 0, 1) * rng.uniform(0, 0.6)
    for position in (0, *rng.uniform(0, width, rng.integers(3)), width):
        line = np.exp(-np.minimum(((distances - position) / rng.uniform(0.8, 3)) ** 2, 20))
        grey += line * sample_log_uniform(rng, 0.12, 1.2)
    grey *= np.exp(0.12 * stains.generate_smooth_noise(rng, size, 12))
    return density + grey.astype(np.float32)[..., None], band


# (class name, synthesiser, sampling weight)
SYNTHESISERS: list[tuple[str, Synthesiser, float]] = [
    ("pen", draw_pen, 3),
    ("fold", draw_fold, 3.2),
    ("fold", draw_flap, 1.3),
    ("tear", draw_tear, 0.8),
    ("tear", draw_hairline_cracks, 1.8),
    ("tear", draw_knife_score, 0.6),
    ("dirt", draw_dirt, 2),
    ("bubble", draw_bubble, 0.6),
    ("edge", draw_coverslip_edge, 0.5),
]
