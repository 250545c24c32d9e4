"""Network building blocks that ONNX Runtime executes entirely in int8.

Attribute names and the order of submodules are `state_dict` keys in saved `.pt` files.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

# The network's input is (byte - INPUT_ZERO_POINT) * INPUT_SCALE. That is a dequantisation, so an
# int8 graph consumes the uint8 pixels directly.
INPUT_ZERO_POINT = 128
INPUT_SCALE = 1 / 64
# The name of the default architecture.
SMALL = "small"

Precision: TypeAlias = Literal["int8", "fp16", "fp32"]


def normalise_pixels(pixels: Tensor) -> Tensor:
    """Converts uint8 [B, H, W, 3] to float [B, 3, H, W] in channels-last memory format."""
    return (pixels.permute(0, 3, 1, 2).float() - INPUT_ZERO_POINT) * INPUT_SCALE


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Network(nn.Module):
    """A body, and a 1x1 head at 1 / `stride` of the input's resolution."""

    body: nn.Module
    head: nn.Conv2d
    channels: Sequence[str]  # the names of the head's outputs
    stride: int
    # Whether the exported graph converts the head's logits to per-pixel probabilities.
    outputs_probabilities: bool
    architecture: str = SMALL
    # The precisions to export. The first is used on CPUs.
    precisions: tuple[Precision, ...] = ("int8", "fp16")

    def extract_features(self, image: Tensor) -> Tensor:
        """Runs the body, in bfloat16 if training. Returns fp32, which box regression needs."""
        use_bfloat16 = self.training and has_fast_bfloat16(image.device)
        with torch.autocast(image.device.type, torch.bfloat16, enabled=use_bfloat16):
            features: Tensor = self.body(image)
        return features.float()


class ConvBlock(nn.Module):
    """Convolution, batch normalisation and, if `has_relu`, ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        has_relu: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False
        )
        self.norm = nn.BatchNorm2d(out_channels)
        self.has_relu = has_relu

    def forward(self, features: Tensor) -> Tensor:
        normalised: Tensor = self.norm(self.conv(features))
        return torch.relu_(normalised) if self.has_relu else normalised


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = ConvBlock(width, width)
        self.second = ConvBlock(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.second(self.first(features)))


class TopDownBlock(nn.Module):
    """Upsamples `coarse` features by 2 and merges them with `fine` features."""

    def __init__(self, coarse_channels: int, fine_channels: int) -> None:
        super().__init__()
        self.narrow = ConvBlock(coarse_channels, fine_channels, kernel_size=1)
        self.blend = ConvBlock(fine_channels, fine_channels)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        upsampled = functional.interpolate(self.narrow(coarse), scale_factor=2.0, mode="nearest")
        blended: Tensor = self.blend(fine + upsampled)
        return blended


class FeaturePyramid(nn.Module):
    """Downsamples by 2 for each of `widths` after the first, then decodes with skip connections."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        width_pairs = list(pairwise(widths))
        self.down = nn.ModuleList(
            nn.Sequential(ConvBlock(fine, coarse, stride=2), ResidualBlock(coarse))
            for fine, coarse in width_pairs
        )
        self.up = nn.ModuleList(
            TopDownBlock(coarse, fine) for fine, coarse in reversed(width_pairs)
        )

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            skips.append(features)
            features = stage(features)
        for stage in self.up:
            features = stage(features, skips.pop())
        return features
