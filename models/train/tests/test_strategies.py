from pathlib import Path

import numpy as np
import pytest
import torch

from lamella_train.dataset import load_dataset
from lamella_train.segmenter.labels import IGNORE_INDEX, LabelMapping
from lamella_train.segmenter.network import ARCHITECTURES, Segmenter
from lamella_train.segmenter.sampler import SegmenterSampler
from lamella_train.segmenter.strategies import (
    STRATEGIES,
    AutoEncoder,
    apply_pseudo_labels,
    augment_labels,
    select_for_pseudo_labelling,
)
from tests.synthetic_datasets import create_pen_dataset


def test_only_positive_samples_more_labelled_crops_than_baseline(tmp_path: Path) -> None:
    datasets = [load_dataset(create_pen_dataset(tmp_path / "a", 2), 1, 0.1)]
    sampler = SegmenterSampler(
        datasets, [], 2, LabelMapping({"pen": 0}, None, None), 200, synthesise=False
    )

    def measure_positive_fraction(strategy: str) -> float:
        labels = sampler(STRATEGIES[strategy], 0, np.random.default_rng(0))["labels"]
        return labels.flatten(1).any(1).float().mean().item()

    assert measure_positive_fraction("baseline") < 0.85 < measure_positive_fraction("only-positive")


def test_crops_under_80_labelled_pixels_are_selected_with_given_probability() -> None:
    rng, labels = np.random.default_rng(0), np.full((1, 200), IGNORE_INDEX, np.uint8)
    labels[0, :79] = 1
    selected = [select_for_pseudo_labelling(rng, labels, 0.75) for _ in range(2000)]
    assert np.mean(selected) == pytest.approx(0.75, abs=0.03)
    labels[0, 79] = 2
    assert not select_for_pseudo_labelling(rng, labels, 1)


def test_only_selected_crops_are_pseudo_labelled() -> None:
    batch = {
        "pixels": torch.full((2, 4, 4, 3), 192),
        "needs_pseudo_labels": torch.tensor([False, True]),
    }
    target = apply_pseudo_labels(torch.nn.Identity(), batch, torch.zeros(2, 3, 4, 4))
    assert target.mean((1, 2, 3)).tolist() == pytest.approx([0, 0.731], abs=1e-3)


def test_label_augmentation_moves_outlines_by_five_pixels() -> None:
    rng, labels = np.random.default_rng(0), np.zeros((64, 64), np.uint8)
    labels[20:40, 20:40] = 2
    widths = {np.count_nonzero(augment_labels(rng, labels)[30] == 2) for _ in range(30)}
    assert widths == {10, 20, 30}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_pretraining_updates_only_encoder(architecture: str) -> None:
    network = Segmenter(["a"], architecture)
    auto_encoder = AutoEncoder(network.get_encoder(), 32).train()
    torch.autograd.backward(
        auto_encoder.compute_loss({"pixels": torch.randint(0, 256, (2, 32, 32, 3))})
    )
    has_gradient = [parameter.grad is not None for parameter in network.body.parameters()]
    assert has_gradient[0]
    assert not has_gradient[-1]


@pytest.mark.parametrize(("name", "millions"), [("shortres", 0.59), ("pan", 9.7), ("unet", 31)])
def test_paper_networks_have_published_parameter_counts(name: str, millions: float) -> None:
    parameter_count = sum(parameter.numel() for parameter in Segmenter(["a"], name).parameters())
    assert parameter_count / 1e6 == pytest.approx(millions, rel=0.02)
