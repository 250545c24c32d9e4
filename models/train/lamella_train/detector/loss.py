"""The detector's loss: DIoU for boxes, and GBRL for scores whose target is the box's IoU."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.detector.network import BOX_CHANNELS

SCORE_GAIN = 12.0
CLASS_GAIN = 0.5
# The weight of an annotation in the box and class losses. A pseudo-label's is its confidence.
ANNOTATION_WEIGHT = 6.0


@dataclass(frozen=True)
class Setup:
    """A loss configuration. The first five in SETUPS are from Kaliuzhnyi's thesis, section 5.2."""

    score_gain: float
    threshold: float  # t; 0 disables background recalibration
    alpha: float
    uses_pseudo_labels: bool = False  # whether a generator network is trained first
    is_distilled: bool = False  # whether the loss is that of distillation.py instead


DISTILLED = "distilled"
SETUPS = {
    "plain": Setup(score_gain=0.7, threshold=0.0, alpha=1.0),
    "tuned": Setup(score_gain=1.0, threshold=0.0, alpha=1.0),
    "gbrl": Setup(score_gain=1.0, threshold=0.3, alpha=1.0),
    "alpha": Setup(score_gain=1.0, threshold=0.0, alpha=0.1),
    "gbrl-alpha": Setup(score_gain=1.0, threshold=0.3, alpha=0.1),
    "generated": Setup(score_gain=1.0, threshold=0.0, alpha=1.0, uses_pseudo_labels=True),
    DISTILLED: Setup(score_gain=1.0, threshold=0.0, alpha=1.0, is_distilled=True),
}
# A large alpha offsets the imbalance between the generator's few labels and the background.
GENERATOR_SETUP = Setup(score_gain=1.0, threshold=0.0, alpha=12.0)


def compute_gbrl(logit: Tensor, target: Tensor, threshold: float, alpha: float) -> Tensor:
    """The Generalised Background Recalibration Loss: equation 7 of the thesis, elementwise.

    With p = sigmoid(logit), y = target and t = threshold:

        -alpha y log p - (1 - y) log(1 - p)    if 0 < y <= 1
        -log(1 - p)                            if y = 0 and p <= 1 - t
        -alpha log p                           if y = 0 and p > 1 - t

    The second and third branches are the first at y = 0 and at y = 1.
    """
    is_unlabelled_object = (target == 0) & (logit.sigmoid() > 1 - threshold)
    y = torch.where(is_unlabelled_object, 1.0, target)
    return -alpha * y * functional.logsigmoid(logit) - (1 - y) * functional.logsigmoid(-logit)


def compute_iou_and_diou(predicted: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the IoU and distance-IoU of boxes [N, 4] encoded as (dx, dy, log w, log h)."""
    centres = torch.stack([predicted[:, :2], expected[:, :2]])
    sizes = torch.stack([predicted[:, 2:], expected[:, 2:]]).clamp(max=6).exp()
    low, high = centres - sizes / 2, centres + sizes / 2
    intersection = (high.amin(0) - low.amax(0)).clamp(min=0).prod(1)
    iou = intersection / (sizes.prod(2).sum(0) - intersection)
    squared_diagonal = (high.amax(0) - low.amin(0)).square().sum(1)
    return iou, iou - (centres[0] - centres[1]).square().sum(1) / squared_diagonal


def compute_detection_loss(
    grid: Tensor, boxes: Tensor, labels: Tensor, setup: Setup, confidence: Tensor | None = None
) -> Tensor:
    """`boxes` [B, H, W, 4] and `labels` [B, H, W] come from `targets.encode_boxes`.

    `confidence` [B, H, W] is below 1 for pseudo-labels.
    """
    cells = grid.permute(0, 2, 3, 1)
    is_positive = labels >= 0
    positive_cells = cells[is_positive]
    iou, distance_iou = compute_iou_and_diou(positive_cells[:, 1:BOX_CHANNELS], boxes[is_positive])
    confidences = torch.ones_like(iou) if confidence is None else confidence[is_positive]
    weights = torch.where(confidences == 1, ANNOTATION_WEIGHT, confidences)

    score_targets = torch.zeros_like(cells[..., 0])
    score_targets[is_positive] = iou.detach() * confidences
    score_loss = compute_gbrl(cells[..., 0], score_targets, setup.threshold, setup.alpha).mean()
    object_losses = 1 - distance_iou
    if cells.shape[-1] > BOX_CHANNELS:
        logits = positive_cells[:, BOX_CHANNELS:]
        object_losses += CLASS_GAIN * functional.cross_entropy(
            logits, labels[is_positive], reduction="none"
        )
    object_loss = (weights * object_losses).sum() / weights.sum().clamp(min=1)
    return SCORE_GAIN * setup.score_gain * score_loss + object_loss
