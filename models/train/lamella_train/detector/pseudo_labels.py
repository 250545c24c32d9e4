"""Completes sparse labels with pseudo-labels from a first-stage network, the generator.

The generator's input has the crop's geometric augmentation but not its colour augmentation. The
second network therefore learns the mean of its predictions over many transforms, which is more
accurate than any single prediction.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lamella_train.detector import targets
from lamella_train.detector.network import BOX_CHANNELS, Detector
from lamella_train.layers import normalise_pixels
from lamella_train.training_loop import Batch

# Confidence is a sigmoid of the score's logit with this slope; it is 0.5 at the threshold.
CONFIDENCE_SLOPE = 2.0
# Predictions under the minimum are background. Only annotations have a confidence of 1.
MIN_CONFIDENCE, MAX_CONFIDENCE = 0.12, 0.999
# Lower than at inference, because a duplicate label is more harmful than a missing one.
NMS_IOU = 0.3


@dataclass(frozen=True)
class PseudoLabeller:
    network: Detector
    threshold: float

    @torch.no_grad()
    def add_pseudo_labels(self, batch: Batch) -> Batch:
        """Pseudo-labels the first dataset's crops, and adds `confidence`: 1 for annotations."""
        pixels = batch["original_pixels"]
        grids = self.network(normalise_pixels(pixels), batch["dataset_indices"]).cpu()
        boxes, labels = batch["boxes"].cpu().clone(), batch["labels"].cpu().clone()
        confidence = (labels >= 0).float()
        is_near_label = functional.max_pool2d(confidence, 3, stride=1, padding=1) > 0
        for crop_index in torch.nonzero(batch["dataset_indices"] == 0).flatten().tolist():
            corners, confidences, classes = self._detect_unlabelled(
                grids[crop_index], is_near_label[crop_index]
            )
            encoded = targets.encode_boxes(
                corners.numpy(), np.arange(len(confidences)), pixels.shape[1]
            )
            pseudo_boxes, detection_indices = map(torch.from_numpy, encoded)
            is_added = (detection_indices >= 0) & (labels[crop_index] < 0)
            boxes[crop_index][is_added] = pseudo_boxes[is_added]
            labels[crop_index][is_added] = classes[detection_indices[is_added]]
            confidence[crop_index][is_added] = confidences[detection_indices[is_added]]
        updates = {"boxes": boxes, "labels": labels, "confidence": confidence}
        return batch | {name: tensor.to(pixels.device) for name, tensor in updates.items()}

    def _detect_unlabelled(
        self, grid: Tensor, is_near_label: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the corners, confidences and classes of detections with no annotation nearby."""
        confidence = (CONFIDENCE_SLOPE * (grid[0] - torch.tensor(self.threshold).logit())).sigmoid()
        rows, columns = torch.nonzero(confidence > MIN_CONFIDENCE, as_tuple=True)
        cells, confidences = grid[:, rows, columns].T, confidence[rows, columns]
        corners = targets.decode_boxes(cells[:, 1:BOX_CHANNELS], rows, columns)
        kept_indices = targets.suppress_duplicates(corners, cells[:, 0].sigmoid(), NMS_IOU)
        kept_indices = kept_indices[~is_near_label[rows[kept_indices], columns[kept_indices]]]
        has_classes = len(grid) > BOX_CHANNELS
        classes = (
            cells[kept_indices, BOX_CHANNELS:].argmax(1)
            if has_classes
            else torch.zeros_like(kept_indices)
        )
        return corners[kept_indices], confidences[kept_indices].clamp(max=MAX_CONFIDENCE), classes
