"""A body whose encoder is the first three stages of ResNet-18 (He et al. 2016).

With few labelled slides, an encoder pretrained on ImageNet gives fewer false positives.
"""

from itertools import pairwise

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from lamella_train.layers import ConvBlock, TopDownBlock
from lamella_train.segmenter.paper_networks import EncoderDecoder
from lamella_train.weights import Weights

RESNET = "resnet18"
# The value of `--from` that loads the pretrained weights.
IMAGENET = "imagenet"
REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
CREDIT = "ResNet-18 weights from timm (Wightman et al. 2021), Apache-2.0, trained on ImageNet"
LICENCE = "not stated; ImageNet's own terms are non-commercial"


class _BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.first = ConvBlock(in_channels, out_channels, stride=stride)
        self.second = ConvBlock(out_channels, out_channels, has_relu=False)
        self.shortcut = (
            ConvBlock(in_channels, out_channels, 1, stride, has_relu=False) if stride > 1 else None
        )

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.shortcut(features) if self.shortcut else features
        return torch.relu_(shortcut + self.second(self.first(features)))


class ResNet(EncoderDecoder):
    def __init__(self) -> None:
        super().__init__()
        self.width = 24
        self.encoder = nn.Sequential(
            ConvBlock(3, 64, kernel_size=7, stride=2),
            nn.Sequential(nn.MaxPool2d(3, 2, 1), _BasicBlock(64, 64), _BasicBlock(64, 64)),
            *(
                nn.Sequential(_BasicBlock(source, target), _BasicBlock(target, target))
                for source, target in pairwise([64, 128, 256])
            ),
        )
        self.narrow = ConvBlock(64, self.width, kernel_size=1)
        self.up = nn.ModuleList(
            TopDownBlock(source, target) for source, target in pairwise([256, 128, 64, self.width])
        )

    def forward(self, image: Tensor) -> Tensor:
        finest, *skips, features = self.encode_levels(image)
        for stage, fine in zip(self.up, [*reversed(skips), self.narrow(finest)], strict=True):
            features = stage(features, fine)
        return features


def load_imagenet_weights() -> Weights:
    """Loads timm's weights. The first batch norm adapts to the different input normalisation."""
    pretrained = load_file(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))

    def load_layer(layer: nn.Module, conv: str, norm: str) -> None:
        prefixes = {"conv": conv, "norm": norm}
        names = (name.split(".") for name in layer.state_dict())
        layer.load_state_dict(
            {f"{part}.{key}": pretrained[f"{prefixes[part]}.{key}"] for part, key in names}
        )

    body = ResNet()
    load_layer(body.encoder[0], "conv1", "bn1")
    blocks = (module for module in body.encoder.modules() if isinstance(module, _BasicBlock))
    for index, block in enumerate(blocks):
        name = f"layer{index // 2 + 1}.{index % 2}"
        load_layer(block.first, f"{name}.conv1", f"{name}.bn1")
        load_layer(block.second, f"{name}.conv2", f"{name}.bn2")
        if block.shortcut:
            load_layer(block.shortcut, f"{name}.downsample.0", f"{name}.downsample.1")
    return Weights("segment", body.state_dict(), {}, [CREDIT], LICENCE, RESNET)
