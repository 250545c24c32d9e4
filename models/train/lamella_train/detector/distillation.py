"""Learns classes from a few labels, while the teacher's output keeps the detection unchanged."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.detector.loss import CLASS_GAIN, SCORE_GAIN
from lamella_train.detector.network import BOX_CHANNELS, RAY_COUNT, Detector
from lamella_train.layers import normalise_pixels
from lamella_train.training_loop import Batch

# The minimum score target of an annotated cell, so that cells the teacher misses are learned.
ANNOTATED_SCORE = 0.4
# Features need only keep their scale, and a larger gain would hinder learning the classes.
FEATURE_GAIN = 0.1
# The weight of the squared change of the class weights, for features of unit variance.
PROBE_PENALTY = 0.01


def compute_distillation_loss(
    cells: Tensor, teacher_cells: Tensor, boxes: Tensor, labels: Tensor
) -> Tensor:
    """`cells` is [B, H, W, 5 (+ classes)]. `boxes` and `labels` come from `encode_boxes`."""
    is_annotated = labels >= 0
    scores = teacher_cells[..., 0].sigmoid().maximum(ANNOTATED_SCORE * is_annotated)
    loss = SCORE_GAIN * functional.binary_cross_entropy_with_logits(cells[..., 0], scores)
    boxes = torch.where(is_annotated[..., None], boxes, teacher_cells[..., 1:BOX_CHANNELS])
    loss += _compute_weighted_l1(cells[..., 1:BOX_CHANNELS], boxes, scores.square())
    if cells.shape[-1] > BOX_CHANNELS and is_annotated.any():
        logits = cells[is_annotated][:, BOX_CHANNELS:]
        loss += CLASS_GAIN * functional.cross_entropy(logits, labels[is_annotated])
    return loss


def compute_inherited_loss(channels: Tensor, teacher_cells: Tensor) -> Tensor:
    """`channels` are the log rays and then any features, which only the teacher supervises."""
    weights, expected = teacher_cells[..., 0].sigmoid().square(), teacher_cells[..., BOX_CHANNELS:]
    loss = _compute_weighted_l1(channels[..., :RAY_COUNT], expected[..., :RAY_COUNT], weights)
    if channels.shape[-1] > RAY_COUNT:
        features, expected = channels[..., RAY_COUNT:], expected[..., RAY_COUNT:]
        loss += FEATURE_GAIN * _compute_weighted_l1(features, expected, weights)
    return loss


def fit_class_weights(network: Detector, class_count: int, batches: Iterable[Batch]) -> None:
    """Fits the head's class rows to the initial features, by logistic regression.

    Random rows would send large gradients into the body, which degrades its features.
    """
    network.eval()
    with torch.no_grad():
        samples = [
            (
                network.body(normalise_pixels(batch["pixels"])).permute(0, 2, 3, 1)[is_annotated],
                batch["labels"][is_annotated],
            )
            for batch in batches
            if (is_annotated := batch["labels"] >= 0).any()
        ]
    if not samples:
        return
    features, labels = (torch.cat(column) for column in zip(*samples, strict=True))
    rows = slice(BOX_CHANNELS, BOX_CHANNELS + class_count)
    assert network.head.bias is not None
    weight, bias = network.head.weight.data[rows, :, 0, 0], network.head.bias.data[rows]
    initial_logits = functional.linear(features, weight, bias)
    mean, deviations = features.mean(0), features.std(0, correction=0)
    # The floor keeps a nearly constant feature from getting a weight that magnifies int8 rounding.
    scale = deviations.clamp(min=0.25 * float(deviations.mean()) + 1e-6)
    standardised = (features - mean) / scale
    weight_change = torch.zeros_like(weight, requires_grad=True)
    bias_change = torch.zeros_like(bias, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight_change, bias_change], max_iter=100, line_search_fn="strong_wolfe"
    )

    def compute_probe_loss() -> Tensor:
        optimiser.zero_grad()
        logits = initial_logits + functional.linear(standardised, weight_change, bias_change)
        penalty = weight_change.square().sum() + 0.1 * bias_change.square().sum()
        loss = functional.cross_entropy(logits, labels) + PROBE_PENALTY * penalty
        torch.autograd.backward(loss)
        return loss

    optimiser.step(compute_probe_loss)  # type: ignore[no-untyped-call]
    weight += weight_change.detach() / scale
    bias += bias_change.detach() - weight_change.detach() / scale @ mean


def _compute_weighted_l1(predicted: Tensor, expected: Tensor, weights: Tensor) -> Tensor:
    errors = (predicted - expected).abs().mean(-1)
    return (errors * weights).sum() / weights.sum().clamp(min=1)
