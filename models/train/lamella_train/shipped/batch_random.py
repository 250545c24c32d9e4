"""Random parameters for each image of a batch, generated on the training device."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional


@cache
def get_constant(values: tuple[object, ...], device: torch.device) -> Tensor:
    """Cached, because a copy from the host would synchronise every step."""
    return torch.tensor(values, dtype=torch.float32, device=device)


@dataclass(frozen=True)
class BatchRandom:
    """Samples values [B, channels, 1, 1], which broadcast over a batch of images."""

    batch_size: int
    device: torch.device

    def sample_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self.batch_size, channels, 1, 1, device=self.device).uniform_(low, high)

    def sample_log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high), channels).exp()

    def sample_normal(self, sigma: float, channels: int = 1) -> Tensor:
        return sigma * torch.randn(self.batch_size, channels, 1, 1, device=self.device)

    def sample_mask(self, probability: float | Tensor) -> Tensor:
        return self.sample_uniform(0, 1) < probability

    def sample_rows(self, table: Tensor) -> Tensor:
        return table[torch.randint(len(table), (self.batch_size,), device=self.device)]

    def sample_smooth_noise(self, size: int, feature_size: float) -> Tensor:
        """Returns noise [B, 1, size, size] of about unit variance."""
        knot_count = int(size / feature_size) + 2
        knots = torch.randn(self.batch_size, 1, knot_count, knot_count, device=self.device)
        return 1.4 * functional.interpolate(knots, (size, size), mode="bilinear")
