"""Trains one network on simulated scans of sampled crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lamella_train.detector.network import Detector
from lamella_train.layers import normalise_pixels
from lamella_train.shipped.batch_random import BatchRandom, get_constant
from lamella_train.shipped.loss import compute_loss
from lamella_train.shipped.sampler import CropSampler, Source, Targets
from lamella_train.shipped.scanner import RGB_TO_YCBCR, simulate_20x_scanner, simulate_scanner
from lamella_train.shipped.staining import Stainer
from lamella_train.training_loop import Batch, Schedule, train_network

# Of the crops of a stage that restains.
MAGNIFIED_FRACTION = 0.08


@dataclass(frozen=True)
class Stage:
    steps: int
    learning_rate: float
    mpp: float
    crop_size: int
    batch_size: int
    scan_count: int  # simulated scans of each crop; with 2, their counts are made equal
    restains: bool
    class_gain: float = 0
    # It steadies counts under JPEG, but `nuclei` then misses more nuclei in Giemsa and PAS.
    low_passes_chroma: bool = False


class ScanSampler:
    def __init__(self, sources: Sequence[Source], stage: Stage, device: torch.device) -> None:
        self.stage = stage
        self.crops = CropSampler(
            sources, stage.crop_size, stage.mpp, MAGNIFIED_FRACTION * stage.restains, device
        )
        self.stainer = Stainer(stage.crop_size, stage.restains, device)

    @torch.no_grad()
    def sample(self) -> tuple[Tensor, Targets]:
        """Returns pixels [scan_count * B, S, S, 3] of 0 to 255, and the targets of B crops."""
        density, targets = self.stainer.stain(self.crops.sample(self.stage.batch_size))
        is_degraded = BatchRandom(len(density), density.device).sample_mask(0.5)
        if self.stage.scan_count == 2:
            density, is_degraded = (
                density.repeat(2, 1, 1, 1),
                torch.cat([is_degraded, ~is_degraded]),
            )
        half = len(density) // 2
        scans = [
            simulate_scanner(density[:half], is_degraded[:half]),
            simulate_20x_scanner(density[half:], is_degraded[half:], self.stage.mpp),
        ]
        return torch.cat(scans).permute(0, 2, 3, 1).contiguous(), targets


def train_stage(network: Detector, sampler: ScanSampler, checkpoint_path: Path) -> None:
    """Trains `network`, or resumes from `checkpoint_path`, and leaves it on the CPU."""
    stage = sampler.stage

    def low_pass_chroma() -> None:
        if stage.low_passes_chroma:
            average_chroma_taps(network.get_parameter("body.0.conv.weight"))

    # The sampler works on the device, so it runs in the step rather than in the data loader.
    def compute_step_loss(_: Batch) -> Tensor:
        low_pass_chroma()
        pixels, targets = sampler.sample()
        grids = network(normalise_pixels(pixels), targets.offset_indices.repeat(stage.scan_count))
        return compute_loss(grids.unflatten(0, (stage.scan_count, -1)), targets, stage.class_gain)

    schedule = Schedule(stage.steps, stage.learning_rate, seed=0)
    device = sampler.crops.device
    train_network(network, lambda _: {}, compute_step_loss, schedule, checkpoint_path, device)
    low_pass_chroma()


@torch.no_grad()
def average_chroma_taps(kernels: Tensor) -> None:
    """Makes RGB `kernels` see detail only in luma, as a JPEG stores it. Grey is unaffected.

    This is a chroma low-pass filter that costs nothing at inference.
    """
    means = kernels.mean((2, 3), keepdim=True)
    luma = get_constant(RGB_TO_YCBCR[0], kernels.device).view(3, 1, 1)
    kernels.copy_(means + (kernels - means).sum(1, keepdim=True) * luma)
