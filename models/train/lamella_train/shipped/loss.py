"""The loss of the shipped detectors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.detector.loss import SCORE_GAIN, compute_iou_and_diou
from lamella_train.detector.network import BOX_CHANNELS, RAY_COUNT
from lamella_train.shipped.sampler import Targets

RAY_GAIN = 1.0
COUNT_GAIN = 0.25
# The score threshold at which counts are made equal, and the soft threshold's width in logits.
COUNT_THRESHOLD = 0.3
COUNT_TEMPERATURE = 0.4


def compute_loss(grids: Tensor, targets: Targets, class_gain: float) -> Tensor:
    """`grids` [V, B, C, H, W] are the outputs for V simulated scans of the same B crops."""
    cells = grids.permute(0, 1, 3, 4, 2)
    logits, boxes = cells[..., 0], cells[..., 1:BOX_CHANNELS]
    pairs = (each.reshape(-1, 4) for each in (boxes, targets.boxes.expand_as(boxes)))
    iou, distance_iou = (each.view_as(logits) for each in compute_iou_and_diou(*pairs))

    # All scans share one target. Its own IoU would teach a lower score on a degraded scan.
    quality = (iou.detach().mean(0) * targets.confidences).expand_as(logits)
    errors = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    loss = SCORE_GAIN * errors.mean()

    ray_errors = (cells[..., -RAY_COUNT:] - targets.log_rays).abs().mean(-1)
    errors = 1 - distance_iou + RAY_GAIN * ray_errors
    loss = loss + _average(errors, targets.confidences)

    class_logits = cells[..., BOX_CHANNELS:-RAY_COUNT]
    if class_count := class_logits.shape[-1]:
        expected = targets.class_probabilities[..., :class_count]
        errors = -(class_logits.log_softmax(-1) * expected).sum(-1)
        loss = loss + class_gain * _average(errors, targets.confidences * expected.sum(-1))
    if len(grids) == 2:
        loss = loss + COUNT_GAIN * compute_count_difference(logits)
    return loss


def compute_count_difference(logits: Tensor) -> Tensor:
    """Returns the relative difference between two scans' differentiable counts of score peaks."""
    is_peak = logits == functional.max_pool2d(logits.detach(), 3, stride=1, padding=1)
    margins = logits - math.log(COUNT_THRESHOLD / (1 - COUNT_THRESHOLD))
    counts = (torch.sigmoid(margins / COUNT_TEMPERATURE) * is_peak).sum((-2, -1))
    differences = (counts[0] - counts[1]) / (counts.detach().mean(0) + 20)
    return functional.smooth_l1_loss(differences, torch.zeros_like(differences), beta=0.03)


def _average(errors: Tensor, weights: Tensor) -> Tensor:
    return (errors.mean(0) * weights).sum() / weights.sum().clamp(min=1)
