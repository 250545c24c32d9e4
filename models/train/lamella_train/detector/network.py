"""The detector's network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lamella_train.layers import ConvBlock, FeaturePyramid, Network, ResidualBlock

STRIDE = 4
BOX_CHANNELS = 5
RAY_COUNT = 16
FEATURE_COUNT = 16
WIDTH = 32
# The outputs of an aligned block of 16 px depend only on the pixels within this distance of it.
HALO = 96
# At 50% overlap, this gives every grid cell a full halo in some tile.
TILE_SIZE = 4 * HALO


def _migrate_checkpoint(
    _module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Version-1 checkpoints store `dataset_offsets` under the key `habits`."""
    if f"{prefix}habits" in state:
        state[f"{prefix}dataset_offsets"] = state.pop(f"{prefix}habits")


class Detector(Network):
    """Maps an image to [B, 5 (+ classes, if several) (+ rays) (+ features), H / 4, W / 4].

    Datasets differ in how tight their boxes are and in which faint nuclei they annotate. Each
    dataset after the first therefore learns an offset to the head's weights. The offsets are not
    exported, so the model follows the first dataset's conventions.
    """

    stride = STRIDE
    outputs_probabilities = False

    def __init__(
        self,
        classes: Sequence[str],
        dataset_count: int,
        has_rays: bool = False,
        has_features: bool = False,
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(
            ConvBlock(3, 16, kernel_size=4, stride=2),
            ConvBlock(16, 16),
            ConvBlock(16, WIDTH, stride=2),
            ResidualBlock(WIDTH),
            FeaturePyramid([WIDTH, 64, 64]),
            ConvBlock(WIDTH, WIDTH),
        )
        self.channels = ["score", "dx", "dy", "log w", "log h"]
        if len(classes) > 1:
            self.channels += [f"class {name}" for name in classes]
        if has_rays:
            self.channels += [f"log ray {index}" for index in range(RAY_COUNT)]
        if has_features:
            self.channels += [f"feature {index}" for index in range(FEATURE_COUNT)]
        channel_count = len(self.channels)
        self.head = nn.Conv2d(WIDTH, channel_count, 1)
        self.dataset_offsets = nn.Parameter(torch.zeros(dataset_count, channel_count, WIDTH))
        self.register_load_state_dict_pre_hook(_migrate_checkpoint)  # type: ignore[no-untyped-call]
        assert self.head.bias is not None
        with torch.no_grad():
            # The initial prediction is a low score, and a box about three grid cells wide.
            self.head.weight.mul_(0.1)
            self.head.bias[:BOX_CHANNELS] = torch.tensor([-3.0, 0, 0, 1, 1])

    def forward(self, image: Tensor, dataset_indices: Tensor) -> Tensor:
        features = self.extract_features(image)
        offsets = self.dataset_offsets[dataset_indices] * (dataset_indices > 0)[:, None, None]
        correction = torch.einsum("bhwf,bcf->bchw", features.permute(0, 2, 3, 1), offsets)
        grid: Tensor = self.head(features) + correction
        return grid

    def shift_score_logits(self, offset: float) -> None:
        assert self.head.bias is not None
        self.head.bias.data[0] += offset
