"""Strategies for imprecise and incomplete labels. All but `balanced` are Foucart et al.'s."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lamella_train.arrays import Pixels, Rng
from lamella_train.layers import normalise_pixels
from lamella_train.segmenter.labels import IGNORE_INDEX, create_disk_kernel, find_label_values
from lamella_train.training_loop import Batch

# A crop with fewer labelled pixels is treated as possibly unannotated.
MIN_LABELLED_PIXELS = 80
AUGMENTATION_RADIUS = 5
L1_WEIGHT = 1e-7


@dataclass(frozen=True)
class Strategy:
    positive_fraction: float = 0.0  # the fraction of crops centred on a label
    pretrains_encoder: bool = False
    uses_pseudo_labels: bool = False
    augments_labels: bool = False


ONLY_POSITIVE = Strategy(positive_fraction=1.0)
STRATEGIES = {
    "baseline": Strategy(),
    "only-positive": ONLY_POSITIVE,
    "generated": Strategy(uses_pseudo_labels=True),
    "semi-supervised": Strategy(pretrains_encoder=True),
    "semi-supervised-only-positive": Strategy(positive_fraction=1.0, pretrains_encoder=True),
    "label-augmentation": Strategy(augments_labels=True),
    "balanced": Strategy(positive_fraction=1 / 3),
}


def augment_labels(rng: Rng, labels: Pixels) -> Pixels:
    """Keeps, erodes or dilates the labels, with equal probability."""
    operation = (None, cv2.erode, cv2.dilate)[rng.integers(3)]
    if operation is None:
        return labels
    augmented = np.where(labels == IGNORE_INDEX, labels, np.uint8(0))
    for label_value in find_label_values(labels):
        augmented[
            operation(
                (labels == label_value).astype(np.uint8), create_disk_kernel(AUGMENTATION_RADIUS)
            )
            > 0
        ] = label_value
    return augmented


def select_for_pseudo_labelling(rng: Rng, labels: Pixels, generated_fraction: float) -> bool:
    labelled_count = np.count_nonzero((labels > 0) & (labels != IGNORE_INDEX))
    return bool(labelled_count < MIN_LABELLED_PIXELS and rng.random() < generated_fraction)


@torch.no_grad()
def apply_pseudo_labels(generator: nn.Module, batch: Batch, target: Tensor) -> Tensor:
    """Generated Annotations: replaces the selected crops' target with the generator's output."""
    selected = batch["needs_pseudo_labels"]
    if selected.any():
        target[selected] = generator(normalise_pixels(batch["pixels"][selected])).sigmoid()
    return target


class AutoEncoder(nn.Module):
    """Pretrains `encoder` on image reconstruction, with a temporary one-layer decoder."""

    def __init__(self, encoder: nn.Module, crop_size: int) -> None:
        super().__init__()
        self.encoder = encoder
        with torch.no_grad():
            _, width, feature_size, _ = encoder.eval()(
                torch.zeros(1, 3, crop_size, crop_size)
            ).shape
        self.decoder = nn.Sequential(
            nn.Conv2d(width, 3 * (crop_size // feature_size) ** 2, 1),
            nn.PixelShuffle(crop_size // feature_size),
        )

    def compute_loss(self, batch: Batch) -> Tensor:
        image = normalise_pixels(batch["pixels"])
        l1_norm = torch.stack([p.abs().sum() for p in self.parameters() if p.dim() > 1]).sum()
        return functional.mse_loss(self.decoder(self.encoder(image)), image) + L1_WEIGHT * l1_norm
