"""The segmenter's losses."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.segmenter.labels import IGNORE_INDEX

# Positive labels are more reliable than background, which includes omitted objects.
POSITIVE_WEIGHT = 2.0
CROSS_ENTROPY_GAIN = 10.0
FALSE_NEGATIVE_WEIGHT = 0.65
# The area, in pixels, of an object with weight 1.
REFERENCE_OBJECT_AREA = 300
OBJECT_WEIGHT_RANGE = (0.08, 4.0)
# Gap width is measured as the fraction of glass pixels in a square window of this size.
GAP_WINDOW_SIZE = 18
GAP_BRIGHTNESS = 215
MAX_GAP_WEIGHT = 55.0
# The fraction of a gap's labelled pixels that is assumed to be adjacent tissue.
TRIMMED_FRACTION = 0.4


def compute_targets(labels: Tensor, class_count: int, stride: int) -> tuple[Tensor, Tensor]:
    """Converts label maps [B, H, W] to per-class coverage at `stride`, and a validity mask."""
    label_values = torch.arange(1, class_count + 1, dtype=labels.dtype, device=labels.device)
    blocks = [labels[:, y::stride, x::stride, None] for y in range(stride) for x in range(stride)]
    target = torch.stack([block == label_values for block in blocks]).sum(0, dtype=torch.uint8)
    valid = torch.stack([block != IGNORE_INDEX for block in blocks]).all(0).float()
    return (target / len(blocks)).permute(0, 3, 1, 2), valid.permute(0, 3, 1, 2)


def compute_object_weights(labels: Tensor, label_values: Sequence[int], stride: int) -> Tensor:
    """Returns weights [B, 1, H / stride, W / stride]: inverse object area for `label_values`."""
    weights = np.zeros(labels.shape, np.float32)
    for label_value in label_values:
        masks = (labels == label_value).byte().cpu().numpy()
        for crop_weights, mask in zip(weights, masks, strict=True):
            _, components = cv2.connectedComponents(mask)
            areas = np.bincount(components.ravel())[components]
            inverse_areas = np.clip(REFERENCE_OBJECT_AREA / areas, *OBJECT_WEIGHT_RANGE)
            crop_weights += inverse_areas * (components > 0)
    pooled = functional.max_pool2d(torch.from_numpy(weights)[:, None], stride)
    return torch.where(pooled > 0, pooled, 1).to(labels.device)


def compute_background_weights(pixels: Tensor, is_gap: Sequence[bool], stride: int) -> Tensor:
    """Returns weights [B, classes, H / stride, W / stride] that increase with gap width.

    They apply to the classes in `is_gap`. A narrow gap is usually a tear; a wide one is as often a
    vessel or lumen, and adds far more false-positive area.
    """
    if not any(is_gap):
        return torch.ones(1, device=pixels.device)
    is_glass = (pixels.float().mean(3)[:, None] > GAP_BRIGHTNESS).float()
    radius = GAP_WINDOW_SIZE // stride // 2
    width = functional.avg_pool2d(
        functional.avg_pool2d(is_glass, stride), 2 * radius + 1, 1, radius, count_include_pad=False
    )
    gap_channels = torch.tensor(is_gap, device=pixels.device)[:, None, None]
    return torch.where(gap_channels, MAX_GAP_WEIGHT**width, 1)


def trim_gap_labels(
    logits: Tensor, target: Tensor, valid: Tensor, weight: Tensor, is_gap: Sequence[bool]
) -> tuple[Tensor, Tensor]:
    """Updates `valid` and `weight` to exclude each crop's lowest-scoring labelled gap pixels.

    Imprecise outlines include adjacent tissue, and training on it widens every false positive.
    """
    valid, weight = (tensor.expand_as(target).clone() for tensor in (valid, weight))
    for channel in np.flatnonzero(is_gap).tolist():
        scores, labelled = logits[:, channel].detach(), target[:, channel] > 0
        labelled_scores = torch.where(labelled, scores, torch.nan).flatten(1)
        cutoff = labelled_scores.nanquantile(TRIMMED_FRACTION, 1, interpolation="lower")
        valid[:, channel] *= ~(labelled & (scores < cutoff[:, None, None]))
        weight[:, channel] /= 1 - TRIMMED_FRACTION * labelled
    return valid, weight


def compute_plain_loss(
    logits: Tensor, target: Tensor, valid: Tensor, weight: Tensor, background_weight: Tensor
) -> Tensor:
    """Cross-entropy, weighted by `weight` on labelled pixels and `background_weight` elsewhere."""
    weights = valid * torch.lerp(background_weight, weight, target)
    return functional.binary_cross_entropy_with_logits(logits, target, weights)


def compute_tolerant_loss(
    logits: Tensor, target: Tensor, valid: Tensor, weight: Tensor, background_weight: Tensor
) -> Tensor:
    """Cross-entropy plus a per-class Tversky loss, which balances small and large classes."""
    cross_entropy = compute_plain_loss(
        logits, target, valid, POSITIVE_WEIGHT * weight, background_weight
    )
    probability = logits.sigmoid() * valid
    true_positives = (probability * target * weight).sum((0, 2, 3))
    positives = (target * valid * weight).sum((0, 2, 3))
    false_positives = (probability * (1 - target) * background_weight).sum((0, 2, 3))
    predicted_positives = true_positives + false_positives
    tversky = true_positives / (
        FALSE_NEGATIVE_WEIGHT * positives + (1 - FALSE_NEGATIVE_WEIGHT) * predicted_positives + 1
    )
    return CROSS_ENTROPY_GAIN * cross_entropy + ((1 - tversky) * (positives >= 1)).mean()


LOSSES = {"plain": compute_plain_loss, "tolerant": compute_tolerant_loss}
