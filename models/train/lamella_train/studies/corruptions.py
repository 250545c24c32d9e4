"""Simulates annotation errors on clean labels, following Foucart et al. (2020)."""

from dataclasses import dataclass

import cv2
import numpy as np

from lamella_train.arrays import Pixels, Rng
from lamella_train.segmenter.labels import create_disk_kernel


@dataclass(frozen=True)
class Corruption:
    omitted_fraction: float = 0.0  # of the objects
    radius_sigma: float = 0.0  # of the erosion or dilation, in pixels
    contour_step: int = 1  # keeps every n-th contour pixel
    as_boxes: bool = False

    def __call__(self, rng: Rng, instances: Pixels) -> Pixels:
        """Converts an instance map to a corrupted binary mask."""
        mask = np.zeros(instances.shape, np.uint8)
        instance_ids = rng.permutation(np.unique(instances[instances > 0]))
        # Stochastic rounding keeps the fraction unbiased on images with few objects.
        for instance_id in instance_ids[
            int(len(instance_ids) * self.omitted_fraction + rng.random()) :
        ]:
            mask |= self._deform_object(rng, (instances == instance_id).astype(np.uint8))
        return mask

    def _deform_object(self, rng: Rng, object_mask: Pixels) -> Pixels:
        if radius := round(rng.normal(0, self.radius_sigma)):
            object_mask = (cv2.dilate if radius > 0 else cv2.erode)(
                object_mask, create_disk_kernel(abs(radius))
            )
        if self.contour_step > 1:
            contours, _ = cv2.findContours(object_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
            object_mask = np.zeros_like(object_mask)
            for contour in contours:
                cv2.fillPoly(object_mask, [np.ascontiguousarray(contour[:: self.contour_step])], 1)
        if self.as_boxes:
            x, y, width, height = cv2.boundingRect(object_mask)
            object_mask[y : y + height, x : x + width] = 1
        return object_mask


# Each corruption with its per-pixel F1 against GlaS's training labels, from the paper's table 4.
TABLE_4 = {
    "10% omitted": (Corruption(omitted_fraction=0.1), 0.931),
    "50% omitted": (Corruption(omitted_fraction=0.5), 0.589),
    "low deformation": (Corruption(radius_sigma=5, contour_step=10), 0.960),
    "medium deformation": (Corruption(radius_sigma=10, contour_step=40), 0.917),
    "high deformation": (Corruption(radius_sigma=20, contour_step=80), 0.830),
    "bounding boxes": (Corruption(as_boxes=True), 0.836),
    "50% omitted, high deformation": (Corruption(0.5, 20, 80), 0.455),
    "50% omitted, bounding boxes": (Corruption(omitted_fraction=0.5, as_boxes=True), 0.557),
}


def compute_mean_f1(corruption: Corruption, instance_maps: list[Pixels], seed: int = 0) -> float:
    """Returns the corrupted labels' per-pixel F1 against the originals, averaged over images."""
    rng = np.random.default_rng(seed)
    pairs = ((corruption(rng, instances) > 0, instances > 0) for instances in instance_maps)
    return float(
        np.mean(
            [
                2 * (corrupted & clean).sum() / (corrupted.sum() + clean.sum())
                for corrupted, clean in pairs
            ]
        )
    )
