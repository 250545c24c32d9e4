import pytest
import torch

from lamella_train.segmenter.labels import IGNORE_INDEX
from lamella_train.segmenter.loss import (
    LOSSES,
    compute_background_weights,
    compute_object_weights,
    compute_targets,
    trim_gap_labels,
)


@pytest.mark.parametrize("loss", LOSSES)
def test_ignored_pixels_have_zero_gradient(loss: str) -> None:
    labels = torch.tensor([[[1, 1, 0, 0, IGNORE_INDEX, IGNORE_INDEX]] * 2], dtype=torch.uint8)
    logits = torch.zeros(1, 1, 1, 3, requires_grad=True)
    weights = compute_object_weights(labels, [], 2), torch.ones(1)
    value = LOSSES[loss](logits, *compute_targets(labels, 1, 2), *weights)
    (gradient,) = torch.autograd.grad(value, logits)
    assert gradient.flatten().sign().tolist() == [-1, 1, 0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("per_object", "ratio"), [([], 9), ([2], 9), ([1], 1)])
def test_per_object_weights_equalise_gradients(
    loss: str, per_object: list[int], ratio: int
) -> None:
    labels = torch.zeros(1, 64, 64, dtype=torch.uint8)
    labels[0, :10, :10] = labels[0, 20:50, 20:50] = 1
    logits = torch.zeros(1, 1, 32, 32, requires_grad=True)
    weights = compute_object_weights(labels, per_object, 2), torch.ones(1)
    value = LOSSES[loss](logits, *compute_targets(labels, 1, 2), *weights)
    gradient = torch.autograd.grad(value, logits)[0][0, 0]
    assert gradient[10:25, 10:25].sum() / gradient[:5, :5].sum() == pytest.approx(ratio, rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("stride", [1, 2])
def test_false_positive_weight_grows_with_gap_width_in_gap_classes(loss: str, stride: int) -> None:
    pixels = torch.full((1, 32, 128, 3), 150, dtype=torch.uint8)
    pixels[:, :, 40:42] = pixels[:, :, 80:] = 242
    labels = torch.zeros(1, 32, 128, dtype=torch.uint8)
    labels[0, :8, :8], labels[0, -8:, :8] = 1, 2
    logits = torch.zeros(1, 2, 32 // stride, 128 // stride, requires_grad=True)
    weights = (
        compute_object_weights(labels, [], stride),
        compute_background_weights(pixels, [False, True], stride),
    )
    value = LOSSES[loss](logits, *compute_targets(labels, 2, stride), *weights)
    sample_columns = [x // stride for x in (20, 40, 110)]
    other, gaps = torch.autograd.grad(value, logits)[0][0, :, 8, sample_columns]
    assert (other / other[0]).tolist() == pytest.approx([1, 1, 1])
    assert (gaps / gaps[0]).tolist() == pytest.approx([1, 55 ** (1 / 9), 55], rel=0.03)


def test_lowest_scoring_gap_pixels_are_trimmed() -> None:
    logits = torch.arange(12.0).expand(2, 2, 1, 12)
    target = torch.zeros(2, 2, 1, 12)
    target[0, :, :, 1:] = 1
    ones = torch.ones(2, 1, 1, 12)
    valid, weight = trim_gap_labels(logits, target, ones, ones, [False, True])
    assert valid[0, 1, 0].tolist() == [1] + [0] * 4 + [1] * 7
    assert weight[0, 1, 0].tolist() == pytest.approx([1] + [1 / 0.6] * 11)
    for tensor in (valid, weight):
        assert (tensor[1] == 1).all()
        assert (tensor[:, 0] == 1).all()
