"""Synthetic hard negatives for the segmenter: normal tissue that resembles an artefact."""

import numpy as np

from lamella_train import stains
from lamella_train.arrays import Floats, Rng
from lamella_train.crops import sample_log_uniform
from lamella_train.segmenter.drawing import (
    GLASS_DENSITY,
    blend_with_glass,
    blur_image,
    compute_tissue_density,
    draw_stroke,
    sample_random_walk,
    sample_tapered_widths,
)

# Probabilities in `synthesise_hard_negative`.
IMMUNOSTAIN_PROBABILITY = 0.4
FRAGMENT_PROBABILITY = 0.45
# Probabilities in `draw_vessels`.
HEAVY_STAIN_PROBABILITY = 0.3
BLOOD_PROBABILITY = 0.5

WALL_COLOUR = 0.8 * stains.EOSIN + 0.3 * stains.HAEMATOXYLIN
BLOOD_COLOUR = np.array([0.15, 1, 0.6])


def synthesise_hard_negative(rng: Rng, density: Floats) -> Floats:
    """Simulates brown or grey IHC, heavy staining, or tissue fragments on glass."""
    is_fragmented = rng.random() < FRAGMENT_PROBABILITY
    if rng.random() < IMMUNOSTAIN_PROBABILITY:
        positive = np.clip(stains.generate_smooth_noise(rng, len(density), 20) + rng.normal(), 0, 1)
        density = stains.simulate_immunostain(rng, density, positive, positive)
        # At low resolution, mixed haematoxylin and DAB average to a grey like that of dust.
        grey = density.mean(axis=2, keepdims=True)
        density = (density + (grey - density) * rng.random()) * rng.uniform(0.3, 1)
        density += GLASS_DENSITY
    elif not is_fragmented:
        density = stains.simulate_heavy_stain(rng, density)
    return _fragment_tissue(rng, density) if is_fragmented else density


def draw_vessels(rng: Rng, density: Floats) -> Floats:
    """Draws small lumens in solid tissue. Unlike tears, they have smooth outlines and walls."""
    if rng.random() < HEAVY_STAIN_PROBABILITY:
        density = stains.simulate_heavy_stain(rng, density)
    size, tissue_density = len(density), compute_tissue_density(density)
    is_solid = blur_image(tissue_density, 3) > 0.12
    if not is_solid.any():
        return density
    median_width = sample_log_uniform(rng, 2, 9)
    lumens = [
        _draw_lumen(rng, size, median_width) for _ in range(int(sample_log_uniform(rng, 1.5, 16)))
    ]
    lumen = ((blur_image(np.max(lumens, axis=0), 1) > 0.45) & is_solid).astype(np.float32)

    wall_alpha = np.clip(blur_image(lumen, rng.uniform(0.9, 2.5)) * 3, 0, 1) * rng.uniform(0.4, 1)
    wall_density = (
        stains.jitter_colour(rng, WALL_COLOUR, 0.15)
        * tissue_density[is_solid].mean()
        * sample_log_uniform(rng, 0.6, 2)
    )
    density = density + (wall_density + GLASS_DENSITY - density) * wall_alpha[..., None]
    lumen = blur_image(lumen, rng.uniform(0.4, 0.8))
    density = blend_with_glass(density, lumen * rng.uniform(0.8, 1))
    if rng.random() < BLOOD_PROBABILITY:
        noise = stains.generate_smooth_noise(rng, size, sample_log_uniform(rng, 2, 8))
        blood = np.clip(noise + rng.uniform(-0.8, 0.6), 0, 1) * sample_log_uniform(rng, 0.3, 1.2)
        density += stains.render_stain(blood * lumen, stains.jitter_colour(rng, BLOOD_COLOUR, 0.15))
    return density


def _draw_lumen(rng: Rng, size: int, median_width: float) -> Floats:
    width = median_width * sample_log_uniform(rng, 0.6, 1.7)
    path = sample_random_walk(
        rng, size, width * sample_log_uniform(rng, 0.6, 6), rng.uniform(0.02, 0.15)
    )
    path += rng.uniform(-0.15, 0.15, 2) * size
    return draw_stroke(size, path, np.sqrt(sample_tapered_widths(rng, len(path))) * width)


def _fragment_tissue(rng: Rng, density: Floats) -> Floats:
    """Replaces most of the tissue with glass, leaving small fragments."""
    size = len(density)
    noise = stains.generate_smooth_noise(rng, size, sample_log_uniform(rng, 7, 45))
    noise += 0.25 * stains.generate_smooth_noise(rng, size, 4)
    return blend_with_glass(
        density, blur_image((noise < rng.uniform(0.7, 1.7)).astype(np.float32), 0.6)
    )
