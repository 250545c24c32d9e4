"""Simulates stains on batches of crops, in optical density, where dyes add linearly."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from lamella_train import stains
from lamella_train.arrays import Floats, Rng
from lamella_train.crops import sample_log_uniform
from lamella_train.detector import hard_negatives
from lamella_train.shipped.batch_random import BatchRandom, get_constant
from lamella_train.shipped.sampler import Crops, Targets
from lamella_train.shipped.scanner import mix_channels

MAGENTA = (0.45, 0.95, 0.3)
METHYLENE_BLUE = (0.9, 0.6, 0.15)
# Optical densities of nuclear stains: haematoxylin, its blue form, Giemsa, MGG, nuclear fast red.
NUCLEAR_COLOURS = (
    tuple(stains.HAEMATOXYLIN.tolist()),
    tuple(stains.BLUE_COUNTERSTAIN.tolist()),
    METHYLENE_BLUE,
    (0.9, 0.75, 0.15),
    (0.55, 0.8, 0.3),
    (0.3, 0.85, 0.5),
)
# Of cytoplasmic stains, besides the nuclear stain itself: eosin, PAS, blue, green, yellow.
CYTOPLASMIC_COLOURS = (
    tuple(stains.EOSIN.tolist()),
    MAGENTA,
    MAGENTA,
    METHYLENE_BLUE,
    (0.8, 0.35, 0.45),
    (0.15, 0.35, 0.95),
)
_MIX = np.column_stack(
    [stains.HAEMATOXYLIN, stains.EOSIN, np.cross(stains.HAEMATOXYLIN, stains.EOSIN)]
)
MIX, UNMIX = (tuple(map(tuple, matrix.tolist())) for matrix in (_MIX, np.linalg.inv(_MIX)))

# Fractions of the crops.
IMMUNOSTAIN_FRACTION = 0.15
OTHER_STAIN_FRACTION = 0.2
OVERLAY_FRACTION = 0.1
BACKGROUND_FRACTION = 0.02
# The number of pre-drawn images of each kind of hard negative.
DRAWING_COUNT = 256


class Stainer:
    """With `restains`, also repaints H&E as other stains and adds hard negatives."""

    def __init__(self, crop_size: int, restains: bool, device: torch.device) -> None:
        self.restains = restains
        if restains:
            rng = np.random.default_rng(0)
            overlays = (hard_negatives.draw_red_cells, hard_negatives.draw_dirt, *[draw_carbon] * 2)
            self.overlays, self.backgrounds = (
                torch.from_numpy(np.stack([draw(rng, crop_size) for draw in draws * DRAWING_COUNT]))
                .permute(0, 3, 1, 2)
                .to(device, memory_format=torch.contiguous_format)
                for draws in (overlays, (hard_negatives.draw_background,))
            )

    def stain(self, crops: Crops) -> tuple[Tensor, Targets]:
        """Returns optical densities, and targets without the labels that no longer apply."""
        density = -torch.log(crops.pixels.clamp(min=1) / 255)
        random = BatchRandom(len(density), density.device)
        stained, targets = _jitter_stains(random, density), crops.targets
        loses_classes = crops.is_magnified
        if self.restains:
            draw = torch.where(crops.is_he, random.sample_uniform(0, 1), 1)
            is_restained = draw < IMMUNOSTAIN_FRACTION + OTHER_STAIN_FRACTION
            repainted = _repaint(random, crops, density, draw < IMMUNOSTAIN_FRACTION)
            stained = torch.where(is_restained, repainted, stained)

            overlay = random.sample_rows(self.overlays) * (1 - crops.nucleus_mask)
            overlay = overlay * random.sample_mask(OVERLAY_FRACTION)
            stained = torch.maximum(overlay, stained * torch.exp(-2 * overlay.amax(1, True)))
            is_background = random.sample_mask(BACKGROUND_FRACTION)
            stained = torch.where(is_background, random.sample_rows(self.backgrounds), stained)
            targets = replace(targets, confidences=targets.confidences * ~is_background[:, 0])
            loses_classes = loses_classes | is_restained | is_background
        class_probabilities = targets.class_probabilities * ~loses_classes
        return stained, replace(targets, class_probabilities=class_probabilities)


def draw_carbon(rng: Rng, size: int) -> Floats:
    """Draws clumps of black granules, as in anthracosis."""
    clumps = stains.generate_smooth_noise(rng, size, sample_log_uniform(rng, 7, 22))
    granules = stains.generate_smooth_noise(rng, size, rng.uniform(1.3, 3))
    amount = (clumps - rng.uniform(0.5, 1.6)).clip(-1, 1) * 2 + granules * rng.uniform(0.4, 1)
    amount = cv2.GaussianBlur(amount.clip(0, 1), (0, 0), rng.uniform(0.3, 0.7))
    colour = np.array([1, 1.05, 1.1 + rng.uniform(-0.1, 0.25)], np.float32)
    return stains.render_stain(amount * rng.uniform(2, 4), colour)


def _jitter_stains(random: BatchRandom, density: Tensor) -> Tensor:
    strength = random.sample_uniform(0.1, 1.2)
    hues = (random.sample_normal(0.13, 9) * strength).view(-1, 3, 3)
    amounts = (random.sample_normal(0.2, 3) + random.sample_normal(0.15) - 0.05) * strength
    mix = get_constant(MIX, random.device) * torch.exp(hues + amounts.view(-1, 1, 3))
    jittered = mix_channels(density, mix @ get_constant(UNMIX, random.device))
    # Darkening a dark image further would leave labels on invisible nuclei.
    limit = density.mean((1, 2, 3), keepdim=True).clamp(min=1.1)
    return jittered * limit / torch.maximum(jittered.mean((1, 2, 3), keepdim=True), limit)


def _repaint(random: BatchRandom, crops: Crops, density: Tensor, is_ihc: Tensor) -> Tensor:
    concentrations = mix_channels(density, get_constant(UNMIX[:2], random.device)).clamp(min=0)
    haematoxylin, eosin = concentrations.chunk(2, dim=1)
    ordered = haematoxylin[..., ::5, ::5].flatten(1).sort().values[..., None, None, None]
    low, high = (ordered[:, int(ordered.shape[1] * quantile)] for quantile in (0.15, 0.99))
    haematoxylin = (haematoxylin - 0.8 * low).clamp(min=0) / (high - 0.8 * low).clamp(min=0.5)
    eosin = eosin / (2 * eosin.mean((2, 3), keepdim=True)).clamp(min=0.5)
    return torch.where(
        is_ihc,
        _paint_immunostain(random, crops, haematoxylin, eosin),
        _paint_other_stain(random, crops, haematoxylin, eosin),
    )


def _paint_immunostain(
    random: BatchRandom, crops: Crops, haematoxylin: Tensor, eosin: Tensor
) -> Tensor:
    """Paints brown nuclei among blue ones, or blue nuclei in and beside brown cytoplasm."""
    size = eosin.shape[-1]
    is_nuclear = random.sample_mask(0.5)
    positive_fraction = is_nuclear * random.sample_log_uniform(0.08, 0.9)
    positive = crops.nucleus_mask * (crops.nucleus_random < positive_fraction)
    regions = random.sample_smooth_noise(size, 55) + random.sample_uniform(-1, 1.2)
    cytoplasm = (2 * regions).clamp(0, 1) * (1 - crops.nucleus_mask * random.sample_uniform(0.7, 1))
    cytoplasm = cytoplasm * (~is_nuclear | random.sample_mask(0.15))
    grain = torch.exp(0.15 * random.sample_smooth_noise(size, 3))

    blue = haematoxylin * (1 - positive) * random.sample_log_uniform(0.3, 1.4)
    blue = blue + eosin * random.sample_uniform(0, 0.2)
    brown = positive * (haematoxylin + random.sample_uniform(0, 0.8) * grain)
    brown = brown * random.sample_log_uniform(0.6, 3) + eosin * random.sample_uniform(0, 0.15)
    cytoplasm = cytoplasm * (eosin + random.sample_uniform(0, 0.6) * grain)
    brown = brown + cytoplasm * random.sample_log_uniform(0.3, 2.5)
    counterstain, dab = (
        get_constant(tuple(colour.tolist()), random.device).view(3, 1, 1)
        for colour in (stains.BLUE_COUNTERSTAIN, stains.DAB)
    )
    dab = (dab + random.sample_uniform(0, 0.25)) * random.sample_normal(0.1, 3).exp()
    return blue * counterstain * random.sample_normal(0.1, 3).exp() + brown * dab


def _paint_other_stain(
    random: BatchRandom, crops: Crops, haematoxylin: Tensor, eosin: Tensor
) -> Tensor:
    """Paints random dyes, down to one dye for everything and a nearly saturated image."""
    nuclear, cytoplasmic = (
        random.sample_rows(get_constant(colours, random.device))[..., None, None]
        * random.sample_normal(0.15, 3).exp()
        for colours in (NUCLEAR_COLOURS, CYTOPLASMIC_COLOURS)
    )
    cytoplasmic = torch.where(random.sample_mask(0.4), nuclear, cytoplasmic)
    grain = random.sample_smooth_noise(eosin.shape[-1], 2.5) * random.sample_uniform(0, 0.3)
    eosin = eosin * torch.exp(grain * (1 - crops.nucleus_mask))
    density = haematoxylin * nuclear + eosin * cytoplasmic * random.sample_log_uniform(0.2, 1.6)
    density = density * random.sample_log_uniform(0.8, 4.5)
    # Stray light limits the density that a scanner records.
    flare = random.sample_uniform(0, 0.08)
    return -torch.log(torch.exp(-density) * (1 - flare) + flare + 1e-3)
