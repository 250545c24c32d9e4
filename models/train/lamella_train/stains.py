"""Stain and scanner augmentations, computed in optical density, where stains are additive."""

import cv2
import numpy as np

from lamella_train.arrays import Floats, Pixels, Rng
from lamella_train.crops import sample_log_uniform

# Unit optical densities in R, G and B.
HAEMATOXYLIN = np.array([0.65, 0.70, 0.29], np.float32)
EOSIN = np.array([0.15, 0.93, 0.33], np.float32)
BLUE_COUNTERSTAIN = np.array([0.74, 0.60, 0.28], np.float32)
DAB = np.array([0.33, 0.56, 0.76], np.float32)

_DENSITY_LUT = -np.log(np.maximum(np.arange(256, dtype=np.float32), 1) / 255)
_STAIN_MATRIX = np.column_stack([HAEMATOXYLIN, EOSIN, np.cross(HAEMATOXYLIN, EOSIN)])
_INVERSE_STAIN_MATRIX = np.linalg.inv(_STAIN_MATRIX)


def to_density(image: Pixels) -> Floats:
    return cv2.LUT(image, _DENSITY_LUT)


def to_pixels(density: Floats) -> Pixels:
    return cv2.convertScaleAbs(cv2.exp(-density), alpha=255)


def render_stain(concentration: Floats, colour: Floats) -> Floats:
    """Returns the density [H, W, 3] of a stain from its `concentration` [H, W] and `colour`."""
    return cv2.merge([concentration * float(channel) for channel in colour])


def jitter_colour(rng: Rng, colour: Floats, sigma: float) -> Floats:
    return (colour * np.exp(rng.normal(0, sigma, 3))).astype(np.float32)


def generate_smooth_noise(rng: Rng, size: int, feature_size: float) -> Floats:
    """Returns noise [size, size] of about unit variance, correlated over `feature_size` pixels."""
    knot_count = int(size / feature_size) + 2
    coarse = rng.standard_normal((knot_count, knot_count), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def jitter_stains(rng: Rng, density: Floats, strength: float) -> Floats:
    """Perturbs the stain vectors and concentrations of haematoxylin and eosin."""
    stain_matrix = _STAIN_MATRIX * np.exp(rng.normal(0, 0.13 * strength, (3, 3)))
    gains = np.exp(rng.normal(0, 0.2 * strength, 3) + rng.normal(-0.1, 0.2) * strength)
    transform = stain_matrix * gains @ _INVERSE_STAIN_MATRIX
    # Limit the mean density, so that labelled objects stay visible in dark images.
    mean = np.array(cv2.mean(density)[:3])
    max_mean_density = max(mean.mean(), 0.9)
    return cv2.transform(
        density, transform * max_mean_density / max((transform @ mean).mean(), max_mean_density)
    )


def simulate_heavy_stain(rng: Rng, density: Floats) -> Floats:
    """Increases the density of dark pixels, as thick sections and high-contrast scanners do."""
    grey = np.maximum(density.mean(axis=2, keepdims=True), 0)
    high_density = max(float(np.percentile(grey[::4, ::4], 95)), 0.3)
    gain = max(rng.uniform(1.0, 2.0) / high_density, 1.0)
    darkened: Floats = density * (1 + (gain - 1) * np.minimum(grey / high_density, 1))
    return darkened


def simulate_immunostain(rng: Rng, density: Floats, positive: Floats, diffuse: Floats) -> Floats:
    """Converts H&E to synthetic H-DAB.

    Haematoxylin becomes DAB where `positive` is 1, and a pale counterstain elsewhere. Eosin becomes
    DAB where `diffuse` is 1, and is almost entirely removed elsewhere.
    """
    haematoxylin, eosin = cv2.split(
        np.maximum(cv2.transform(density, _INVERSE_STAIN_MATRIX[:2]), 0)
    )
    low, high = np.percentile(haematoxylin[::4, ::4], [15, 99]).tolist()
    haematoxylin = np.maximum(haematoxylin - 0.8 * low, 0) / max(high - 0.8 * low, 0.5)
    eosin /= max(eosin.mean() * 2, 1)
    blue = haematoxylin * (1 - positive) * sample_log_uniform(rng, 0.35, 1.4)
    blue += eosin * rng.uniform(0, 0.12)
    brown = haematoxylin * positive * sample_log_uniform(rng, 0.8, 3.0)
    brown += eosin * (diffuse * sample_log_uniform(rng, 0.3, 1.8) + rng.uniform(0, 0.12))
    return render_stain(blue, jitter_colour(rng, BLUE_COUNTERSTAIN, 0.1)) + render_stain(
        brown, jitter_colour(rng, DAB, 0.12)
    )


def simulate_scanner(rng: Rng, density: Floats, max_blur_sigma: float) -> Pixels:
    """Renders `density` with random tint, blur, sharpening, noise and JPEG compression."""
    tint = rng.uniform(-0.04, 0.08) + rng.normal(0, 0.015, 3)
    image = to_pixels(cv2.transform(density, np.column_stack([np.eye(3), tint])))
    filter_choice = rng.random()
    if filter_choice < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, max_blur_sigma))
    elif filter_choice < 0.4:
        gain = rng.uniform(0.2, 1.0)
        image = cv2.addWeighted(image, 1 + gain, cv2.GaussianBlur(image, (3, 3), 0), -gain, 0)
    if rng.random() < 0.15:
        noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(1, 5)
        image = cv2.convertScaleAbs(image + noise)
    if rng.random() < 0.3:
        quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95)))
        # OpenCV encodes BGR.
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), quality)
        decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
        assert decoded is not None
        image = decoded
    return image


def shuffle_channels(rng: Rng, image: Pixels) -> Pixels:
    """Permutes the channels and desaturates, so that the network cannot rely on colour."""
    saturation = rng.random()
    return cv2.transform(image, rng.permutation(np.eye(3)) * saturation + (1 - saturation) / 3)


def sample_pen_colour(rng: Rng) -> Floats:
    """Returns the optical density of marker ink: blue, green, black, red or a random hue."""
    common_colours = ([1.0, 0.65, 0.15], [1.0, 0.35, 0.55], [1.0, 1.0, 0.95], [0.1, 1.0, 0.85])
    if rng.random() < 0.7:
        return jitter_colour(rng, np.array(common_colours[rng.integers(len(common_colours))]), 0.18)
    colour = rng.uniform(0.05, 1, 3)
    colour /= colour.max()
    return colour.astype(np.float32)
