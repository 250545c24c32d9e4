"""The training loop, with its learning-rate schedule, progress bar and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from lamella_train.arrays import Rng
from lamella_train.errors import RecipeError
from lamella_train.optimiser import Optimiser

Batch: TypeAlias = dict[str, Tensor]
BatchSampler: TypeAlias = Callable[[Rng], Batch]

WARM_UP_FRACTION = 0.02
CHECKPOINT_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    seed: int

    def get_learning_rate(self, step: int) -> float:
        """Linear warm-up, then linear decay to zero."""
        warm_up = min(1.0, (step + 1) / (WARM_UP_FRACTION * self.steps))
        return self.learning_rate * warm_up * (1 - step / self.steps)


def collate_samples(keys: Sequence[str], samples: Sequence[tuple[Any, ...]]) -> Batch:
    """Stacks the i-th item of every sample into the tensor `keys[i]`."""
    columns = zip(keys, zip(*samples, strict=True), strict=True)
    return {key: torch.from_numpy(np.stack(column)) for key, column in columns}


class _BatchDataset(Dataset[Batch]):
    """Seeds each batch by its step, so the data is independent of resumption and worker count."""

    def __init__(self, sample_batch: BatchSampler, seed: int) -> None:
        self.sample_batch = sample_batch
        self.seed = seed

    def __getitem__(self, step: int) -> Batch:
        return self.sample_batch(np.random.default_rng([self.seed, step]))


def train_network(
    network: nn.Module,
    sample_batch: BatchSampler,
    compute_loss: Callable[[Batch], Tensor],
    schedule: Schedule,
    checkpoint_path: Path,
    device: torch.device,
    worker_count: int = 0,
) -> None:
    """Trains `network`, resuming from `checkpoint_path` if it exists, and moves it to the CPU."""
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = Optimiser(network)
    start_step = 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=device)
        network.load_state_dict(checkpoint["network"])
        optimiser.load_state_dict(checkpoint["optimiser"])
        start_step = checkpoint["step"]

    steps = range(start_step, schedule.steps)
    batches = DataLoader(
        _BatchDataset(sample_batch, schedule.seed),
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
    )
    last_save_time = time.monotonic()
    losses = []
    with tqdm(
        total=schedule.steps, initial=start_step, unit="step", mininterval=2, smoothing=0.05
    ) as progress_bar:
        for step, batch in zip(steps, batches, strict=True):
            loss = compute_loss({name: tensor.to(device) for name, tensor in batch.items()})
            if not loss.isfinite():
                raise RecipeError(
                    f"training diverged at step {step}: "
                    f"lower --learning-rate from {schedule.learning_rate}"
                )
            torch.autograd.backward(loss)
            optimiser.step(schedule.get_learning_rate(step))
            losses.append(loss.item())
            progress_bar.set_postfix(loss=f"{np.mean(losses[-200:]):.4f}", refresh=False)
            progress_bar.update()
            if (
                step + 1 == schedule.steps
                or time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS
            ):
                _save_checkpoint(checkpoint_path, network, optimiser, step + 1)
                last_save_time = time.monotonic()
    network.cpu().eval()


def _save_checkpoint(
    checkpoint_path: Path, network: nn.Module, optimiser: Optimiser, step: int
) -> None:
    temporary_path = checkpoint_path.with_suffix(".partial")
    state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "step": step}
    torch.save(state, temporary_path)
    temporary_path.replace(checkpoint_path)
