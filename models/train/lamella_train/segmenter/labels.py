"""Rasterises polygons and masks to label maps: 0 for background, else the class index + 1."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from lamella_train import crops
from lamella_train.arrays import Pixels
from lamella_train.dataset import DatasetEntry, read_annotations, read_image, read_mask
from lamella_train.errors import RecipeError

IGNORE_INDEX = 255
GLASS_BRIGHTNESS = 200
# The minimum width, in model pixels, of a label whose glass pixels are ignored.
WIDE_LABEL_SIZE = 25


@dataclass(frozen=True)
class LabelMapping:
    """Maps annotations to classes. Polygons of a class not in `class_indices` are background."""

    class_indices: Mapping[str | None, int]  # zero-based
    mask_class: str | None
    mask_ignore: int | None


def read_image_and_labels(
    entry: DatasetEntry, label_mapping: LabelMapping, factor: float
) -> tuple[Pixels, Pixels]:
    """Returns the image and its label map, both downscaled by `factor`."""
    image = read_image(entry.image_path)
    if entry.mask_path:
        labels = _convert_mask(entry, label_mapping)
        if labels.shape != image.shape[:2]:
            raise RecipeError(
                f"the mask of {entry.image_path} is {labels.shape[1]} x {labels.shape[0]} px, "
                f"but the image is {image.shape[1]} x {image.shape[0]} px"
            )
    else:
        labels = _rasterise_annotations(entry, label_mapping, image.shape[:2])
    image = crops.downscale_image(image, factor)
    labels = cv2.resize(labels, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return image, labels


def find_label_values(labels: Pixels) -> set[int]:
    """Returns the values in `labels` other than background and `IGNORE_INDEX`."""
    return set(np.flatnonzero(np.bincount(labels.ravel())).tolist()) - {0, IGNORE_INDEX}


def create_disk_kernel(radius: int) -> Pixels:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def ignore_uncertain_pixels(labels: Pixels, image: Pixels) -> Pixels:
    """Ignores the 1 px border around each label, and glass inside wide labels.

    Outlines are imprecise, and within a tile the side of a wide tear resembles any tissue edge.
    """
    labelled = ((labels > 0) & (labels != IGNORE_INDEX)).astype(np.uint8)
    if not labelled.any():
        return labels
    is_border = cv2.dilate(labelled, np.ones((3, 3), np.uint8)) > labelled
    is_wide = (
        cv2.morphologyEx(
            labelled, cv2.MORPH_OPEN, np.ones((WIDE_LABEL_SIZE, WIDE_LABEL_SIZE), np.uint8)
        )
        > 0
    )
    is_glass = cv2.inRange(image, np.full(3, GLASS_BRIGHTNESS), np.full(3, 255)) > 0
    return np.where(is_border | (is_wide & is_glass), np.uint8(IGNORE_INDEX), labels)


def _convert_mask(entry: DatasetEntry, label_mapping: LabelMapping) -> Pixels:
    if label_mapping.mask_class not in label_mapping.class_indices:
        raise RecipeError(
            f"{entry.image_path} has a mask, so --mask-class must be one of --classes, "
            f"got {label_mapping.mask_class}"
        )
    mask = read_mask(entry)
    labels = (mask > 0) * np.uint8(label_mapping.class_indices[label_mapping.mask_class] + 1)
    if label_mapping.mask_ignore is not None:
        labels[mask == label_mapping.mask_ignore] = IGNORE_INDEX
    return labels


def _rasterise_annotations(
    entry: DatasetEntry, label_mapping: LabelMapping, shape: tuple[int, ...]
) -> Pixels:
    labels = np.zeros(shape, np.uint8)
    for annotation in read_annotations(entry):
        if annotation.name in label_mapping.class_indices:
            for polygon in annotation.polygons:
                rings = [np.floor(ring).astype(np.int32) for ring in polygon]
                cv2.fillPoly(labels, rings, label_mapping.class_indices[annotation.name] + 1)
    return labels
