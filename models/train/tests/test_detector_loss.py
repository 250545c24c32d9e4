"""Checks each branch of the thesis's equation 7 against values derived from the formula."""

from math import log

import numpy as np
import pytest
import torch
from torch.nn import functional

from lamella_train.detector.loss import (
    SETUPS,
    compute_detection_loss,
    compute_gbrl,
    compute_iou_and_diou,
)
from lamella_train.detector.targets import encode_boxes


@pytest.mark.parametrize(
    ("y", "p", "expected"),
    [
        pytest.param(1.0, 0.8, -0.1 * log(0.8), id="certain object"),
        pytest.param(0.6, 0.2, -0.06 * log(0.2) - 0.4 * log(0.8), id="partial overlap"),
        pytest.param(0.01, 0.9, -0.001 * log(0.9) - 0.99 * log(0.1), id="any overlap is positive"),
        pytest.param(0.0, 0.2, -log(0.8), id="easy background"),
        pytest.param(0.0, 0.69, -log(0.31), id="just under 1 - t"),
        pytest.param(0.0, 0.71, -0.1 * log(0.71), id="just over 1 - t"),
    ],
)
def test_gbrl_branches(y: float, p: float, expected: float) -> None:
    loss = compute_gbrl(torch.tensor(p).logit(), torch.tensor(y), threshold=0.3, alpha=0.1)
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_gbrl_boundary_is_background() -> None:
    loss = compute_gbrl(torch.tensor(0.0), torch.tensor(0.0), threshold=0.5, alpha=0.1)
    assert loss.item() == pytest.approx(-log(0.5))


@pytest.mark.parametrize(
    ("name", "labelled", "unlabelled"),
    [
        ("plain", -log(0.9), -log(0.1)),
        ("tuned", -log(0.9), -log(0.1)),
        ("gbrl", -log(0.9), -log(0.9)),
        ("alpha", -0.1 * log(0.9), -log(0.1)),
        ("gbrl-alpha", -0.1 * log(0.9), -0.1 * log(0.9)),
    ],
)
def test_setup_losses_for_high_score(name: str, labelled: float, unlabelled: float) -> None:
    setup = SETUPS[name]
    loss = compute_gbrl(
        torch.full((2,), 0.9).logit(), torch.tensor([1.0, 0]), setup.threshold, setup.alpha
    )
    assert loss.tolist() == pytest.approx([labelled, unlabelled], rel=1e-5)


def test_gbrl_without_recalibration_equals_cross_entropy() -> None:
    logits, targets = torch.tensor([-200.0, -1, 2, 200]), torch.tensor([1, 0.3, 0, 0])
    expected = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    torch.testing.assert_close(compute_gbrl(logits, targets, threshold=0, alpha=1), expected)


def test_iou_and_diou_of_shifted_squares() -> None:
    iou, distance_iou = compute_iou_and_diou(torch.zeros(1, 4), torch.tensor([[0.5, 0, 0, 0]]))
    assert iou.item() == pytest.approx(1 / 3)
    assert distance_iou.item() == pytest.approx(1 / 3 - 0.25 / 3.25)


def test_score_target_is_box_iou() -> None:
    boxes, labels = encode_boxes(np.array([[4.0, 4, 8, 8]]), np.array([0]), 16)
    grid = torch.zeros(1, 5, 4, 4)
    grid[0, :2, 1, 1] = torch.tensor([log(1 / 2), 0.5])  # score = IoU = 1/3
    grid.requires_grad_()
    targets = torch.from_numpy(boxes)[None], torch.from_numpy(labels)[None]
    (gradient,) = torch.autograd.grad(compute_detection_loss(grid, *targets, SETUPS["tuned"]), grid)
    assert gradient[0, 0, 1, 1].item() == pytest.approx(0, abs=1e-6)
    assert gradient[0, 1, 1, 1] > 0


def test_loss_is_finite_without_objects() -> None:
    labels = torch.full((1, 4, 4), -1)
    grid, boxes = torch.zeros(1, 7, 4, 4), torch.zeros(1, 4, 4, 4)
    assert compute_detection_loss(grid, boxes, labels, SETUPS["plain"]).isfinite()
