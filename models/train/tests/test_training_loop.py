from pathlib import Path

import pytest
import torch
from torch import Tensor

from lamella_train import training_loop
from lamella_train.arrays import Rng
from lamella_train.errors import RecipeError
from lamella_train.layers import ConvBlock
from lamella_train.optimiser import orthogonalise


def sample_batch(rng: Rng) -> training_loop.Batch:
    return {"image": torch.from_numpy(rng.standard_normal((2, 3, 8, 8))).float()}


def train_conv_block(
    checkpoint_path: Path, stop_after: int = -1, worker_count: int = 0, gain: float = 1
) -> ConvBlock:
    torch.manual_seed(0)
    network = ConvBlock(3, 4)
    step_counter = iter(range(100))

    def compute_loss(batch: training_loop.Batch) -> Tensor:
        if next(step_counter) == stop_after:
            raise KeyboardInterrupt
        error: Tensor = network(batch["image"]) - batch["image"][:, :1]
        return error.square().mean() * gain

    schedule = training_loop.Schedule(steps=10, learning_rate=0.01, seed=0)
    training_loop.train_network(
        network,
        sample_batch,
        compute_loss,
        schedule,
        checkpoint_path,
        torch.device("cpu"),
        worker_count,
    )
    return network


def test_resumed_run_matches_uninterrupted_run(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_conv_block(tmp_path / "resumed.pt", stop_after=6)
    resumed = train_conv_block(tmp_path / "resumed.pt", stop_after=4)  # only four steps are left
    uninterrupted = train_conv_block(tmp_path / "whole.pt", worker_count=1)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_divergence_is_reported(tmp_path: Path) -> None:
    with pytest.raises(RecipeError, match="diverged"):
        train_conv_block(tmp_path / "checkpoint.pt", gain=torch.nan)


def test_orthogonalise_equalises_singular_values() -> None:
    matrix = torch.randn(16, 144) * torch.logspace(-1, 0, 16)[:, None]
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() < values.max() < 1.3
