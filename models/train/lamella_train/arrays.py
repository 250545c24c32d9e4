"""Type aliases for NumPy arrays and random number generators."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# OpenCV's stubs erase the dtype, so these aliases document it without enforcing it.
Pixels: TypeAlias = NDArray[Any]  # uint8: RGB [H, W, 3], or a label map [H, W]
Floats: TypeAlias = NDArray[Any]  # float32
Integers: TypeAlias = NDArray[Any]
Rng: TypeAlias = np.random.Generator


def normalise_weights(weights: Sequence[float]) -> Floats:
    """Scales `weights` to probabilities that sum to 1."""
    probabilities: Floats = np.divide(weights, sum(weights))
    return probabilities
