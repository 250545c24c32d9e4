"""The three networks of Foucart et al. (2020), with leaky ReLUs and no normalisation.

Attribute names and the order of submodules are `state_dict` keys in saved `.pt` files.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _create_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2),
        nn.LeakyReLU(0.2),
    )


def _create_upsampler(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(nn.ConvTranspose2d(in_channels, out_channels, 2, 2), nn.LeakyReLU(0.2))


class _ResidualUnit(nn.Module):
    """`depth` convolutions with a residual connection."""

    def __init__(self, in_channels: int, out_channels: int, depth: int = 3) -> None:
        super().__init__()
        widths = [in_channels] + [out_channels] * depth
        self.layers = nn.Sequential(
            *(_create_conv(source, target) for source, target in pairwise(widths))
        )
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else nn.Conv2d(in_channels, out_channels, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(self.layers(features), self.skip(features))


class EncoderDecoder(nn.Module):
    encoder: nn.Sequential
    width: int  # output channels

    def encode_levels(self, features: Tensor) -> list[Tensor]:
        """Returns the output of each encoder stage, highest resolution first."""
        return [features := stage(features) for stage in self.encoder]


class ShortRes(EncoderDecoder):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.width = width = 64
        pool = nn.MaxPool2d(2)
        self.encoder = nn.Sequential(
            _create_conv(3, width, kernel_size=1),
            _ResidualUnit(width, width),
            pool,
            _ResidualUnit(width, width),
            _ResidualUnit(width, width),
            pool,
        )
        self.decoder = nn.Sequential(
            _create_upsampler(width, width),
            _ResidualUnit(width, width),
            _create_upsampler(width, width),
            _ResidualUnit(width, width),
        )

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.decoder(self.encoder(image))
        return features


class Pan(EncoderDecoder):
    """Short and long skip connections. The output sums a projection of every decoder block."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.width = class_count + 1
        pooled = (
            nn.Sequential(_ResidualUnit(source, target), nn.MaxPool2d(2))
            for source, target in pairwise([3, 64, 128, 256])
        )
        self.encoder = nn.Sequential(*pooled, _ResidualUnit(256, 512))
        blocks = [(512, 256), (256 + 128, 128), (128 + 64, 64)]
        self.decoder = nn.ModuleList(
            nn.Sequential(_create_upsampler(source, target), _ResidualUnit(target, target, 1))
            for source, target in blocks
        )
        self.votes = nn.ModuleList(
            _create_conv(target, self.width, kernel_size=1) for _, target in blocks
        )

    def forward(self, image: Tensor) -> Tensor:
        first, second, _, features = self.encode_levels(image)
        projections = []
        for block, project, skips in zip(
            self.decoder, self.votes, ([], [second], [first]), strict=True
        ):
            features = block(torch.cat([features, *skips], 1))
            projections.append(
                functional.interpolate(project(features), image.shape[2:], mode="bilinear")
            )
        return torch.stack(projections).sum(0)


class UNet(EncoderDecoder):
    """Ronneberger et al. 2015, with padded convolutions."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.width = 64
        width_pairs = list(pairwise([64, 128, 256, 512, 1024]))

        def create_double_conv(in_channels: int, out_channels: int) -> nn.Module:
            dropout = nn.Dropout(0.5 if in_channels < out_channels >= 512 else 0)
            return nn.Sequential(
                _create_conv(in_channels, out_channels),
                _create_conv(out_channels, out_channels),
                dropout,
            )

        self.encoder = nn.Sequential(
            create_double_conv(3, 64),
            *(
                nn.Sequential(nn.MaxPool2d(2), create_double_conv(source, target))
                for source, target in width_pairs
            ),
        )
        self.ups = nn.ModuleList(
            _create_upsampler(target, source) for source, target in reversed(width_pairs)
        )
        self.decoder = nn.ModuleList(
            create_double_conv(target, source) for source, target in reversed(width_pairs)
        )

    def forward(self, image: Tensor) -> Tensor:
        *skips, features = self.encode_levels(image)
        for upsample, block in zip(self.ups, self.decoder, strict=True):
            features = block(torch.cat([upsample(features), skips.pop()], 1))
        return features


PAPER_NETWORKS = {"shortres": ShortRes, "pan": Pan, "unet": UNet}
