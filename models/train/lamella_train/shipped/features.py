"""Adds feature channels to a trained detector: a linear projection of its last layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lamella_train.detector.network import BOX_CHANNELS, FEATURE_COUNT, RAY_COUNT, Detector
from lamella_train.layers import normalise_pixels

# The projection is fitted to this fraction of the grid cells, those with the highest scores.
NUCLEUS_FRACTION = 0.04


@torch.no_grad()
def add_features(
    trained: Detector, classes: Sequence[str], classifier: Detector, pixels: Tensor
) -> Detector:
    """Returns `trained` with features that are fitted to the nuclei in `pixels`.

    The first features predict the class logits of `classifier`, which may be `trained` itself.
    """
    network = Detector(classes, 1, has_rays=True, has_features=True).eval()
    network.body = trained.body
    assert trained.head.bias is not None
    assert network.head.bias is not None
    rows = trained.head.weight.flatten(1)
    image = normalise_pixels(pixels)
    layer, grid = (
        each.movedim(1, -1).flatten(0, 2)
        for each in (trained.body(image), classifier.head(classifier.body(image)))
    )
    indices = (layer @ rows[0]).topk(int(len(layer) * NUCLEUS_FRACTION)).indices
    nuclei, logits = layer[indices], grid[indices, BOX_CHANNELS:-RAY_COUNT]
    class_axes = torch.linalg.pinv(nuclei - nuclei.mean(0), rtol=1e-3) @ logits
    # A nucleus's offset from its grid cell says nothing about the nucleus.
    axes = fit_projection(nuclei, class_axes.T, nuisance_axes=rows[1:3])
    network.head.weight.copy_(torch.cat([rows, axes])[..., None, None])
    network.head.bias.copy_(torch.cat([trained.head.bias, -axes @ nuclei.mean(0)]))
    return network


def fit_projection(samples: Tensor, class_axes: Tensor, nuisance_axes: Tensor) -> Tensor:
    """Returns FEATURE_COUNT axes, along each of which `samples` [N, width] have unit variance.

    The first are each class's axis less the last class's. The others are the principal components
    of what neither those nor `nuisance_axes` explain.
    """
    covariance = samples.T.cov()
    class_axes = class_axes[:-1] - class_axes[-1:]
    known = torch.cat([class_axes, nuisance_axes])
    regression = torch.linalg.pinv(known @ covariance @ known.T) @ known @ covariance
    residual_map = torch.eye(len(covariance)) - regression.T @ known
    _, components = torch.linalg.eigh(residual_map @ covariance @ residual_map.T)
    leading = components.flip(1).T[: FEATURE_COUNT - len(class_axes)]
    axes: Tensor = torch.cat([class_axes, leading @ residual_map])
    return axes / (samples @ axes.T).std(0).clamp(min=1e-3)[:, None]
