"""The segmenter's network: the small pyramid, a ResNet, or a network of Foucart et al. (2020)."""

from collections.abc import Sequence

from torch import Tensor, nn

from lamella_train.layers import SMALL, ConvBlock, FeaturePyramid, Network
from lamella_train.segmenter.paper_networks import PAPER_NETWORKS, EncoderDecoder
from lamella_train.segmenter.resnet import RESNET, ResNet

ARCHITECTURES = (RESNET, SMALL, *PAPER_NETWORKS)
WIDTH = 16


class Segmenter(Network):
    """Maps an image to a logit for each class [B, classes, H / stride, W / stride]."""

    outputs_probabilities = True

    def __init__(self, classes: Sequence[str], architecture: str = SMALL) -> None:
        super().__init__()
        self.architecture = architecture
        if architecture == SMALL:
            self.body = nn.Sequential(
                ConvBlock(3, WIDTH, kernel_size=4, stride=2),
                FeaturePyramid([WIDTH, 32, 48, 64, 64]),
            )
            self.stride, width = 2, WIDTH
        elif architecture == RESNET:
            self.body = resnet = ResNet()
            self.stride, width = 2, resnet.width
        else:
            self.body = body = PAPER_NETWORKS[architecture](len(classes))
            self.stride, width, self.precisions = 1, body.width, ("fp32",)
        self.channels = classes
        self.head = nn.Conv2d(width, len(classes), 1)
        assert self.head.bias is not None
        # Start from a low prior, since positives are rare. The networks without normalisation
        # converge slowly from it, so they start from 0.5.
        nn.init.constant_(self.head.bias, 0.0 if architecture in PAPER_NETWORKS else -4.0)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.head(self.extract_features(image))
        return logits

    def get_encoder(self) -> nn.Module:
        """Returns the encoder as a module that shares this network's parameters."""
        if isinstance(self.body, EncoderDecoder):
            return self.body.encoder
        stem, pyramid = self.body.children()
        assert isinstance(pyramid, FeaturePyramid)
        return nn.Sequential(stem, *pyramid.down)
