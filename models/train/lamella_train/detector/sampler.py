"""Samples and augments the detector's training batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from lamella_train import crops, stains
from lamella_train.arrays import Floats, Integers, Pixels, Rng, normalise_weights
from lamella_train.dataset import Annotation, Dataset, DatasetEntry, read_annotations, read_image
from lamella_train.detector import hard_negatives, targets
from lamella_train.errors import RecipeError
from lamella_train.training_loop import Batch, collate_samples

CROP_SIZE = 128
MPP_AT_20X = 0.5
# With `centres_on_labels`, a label is within this fraction of a crop from its centre, on each axis.
MAX_LABEL_OFFSET = 0.3
# Each object is stored as its extreme points in these directions, which give its bounding box after
# any rotation.
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)

# Augmentation probabilities, per crop.
PADDING_PROBABILITY = 0.08
BACKGROUND_PROBABILITY = 0.04
IMMUNOSTAIN_PROBABILITY = 0.3
HARD_NEGATIVE_PROBABILITY = 0.08
DOWNSAMPLING_PROBABILITY = 0.25


@dataclass(frozen=True)
class _AnnotatedImage:
    image: Pixels
    mpp: float
    hulls: Floats  # [N, 16, 2]
    classes: Integers
    has_outlines: bool  # False for boxes, which grow unless rotated by right angles


class DetectorSampler:
    def __init__(
        self,
        datasets: Sequence[Dataset],
        mpp: float,
        class_indices: Mapping[str | None, int] | None,
        batch_size: int,
        synthesise: bool,
        centres_on_labels: bool = False,
    ) -> None:
        """If `class_indices` is None, all objects belong to one class."""
        self.mpp = mpp
        self.batch_size = batch_size
        self.synthesise = synthesise
        self.centres_on_labels = centres_on_labels
        self.images = [
            [_load_image(entry, mpp, class_indices) for entry in dataset.training]
            for dataset in datasets
        ]
        if not any(len(source.hulls) for source in self.images[0]):
            raise RecipeError(
                f"the training images of {datasets[0].directory} have no labelled object"
            )
        self.dataset_probabilities = normalise_weights([dataset.weight for dataset in datasets])

    def __call__(self, rng: Rng) -> Batch:
        dataset_indices = rng.choice(
            len(self.images), self.batch_size, p=self.dataset_probabilities
        )
        samples = [self._sample_crop(rng, self.images[index]) for index in dataset_indices]
        batch = collate_samples(("pixels", "original_pixels", "boxes", "labels"), samples)
        return batch | {"dataset_indices": torch.from_numpy(dataset_indices)}

    def _sample_crop(
        self, rng: Rng, images: Sequence[_AnnotatedImage]
    ) -> tuple[Pixels, Pixels, Floats, Integers]:
        """Returns an augmented crop, the same crop without colour augmentation, and its targets."""
        label_counts = [len(image.hulls) for image in images] if self.centres_on_labels else []
        if any(label_counts):
            source = images[rng.choice(len(images), p=normalise_weights(label_counts))]
        else:
            source = images[int(rng.integers(len(images)))]
        zoom = source.mpp / self.mpp * crops.sample_log_uniform(rng, 0.78, 1.28)
        extent = np.array(source.image.shape[1::-1])
        margin = np.minimum(0.45 * CROP_SIZE / zoom, extent / 2)
        any_angle = source.has_outlines and rng.random() < 0.6
        centre = rng.uniform(margin, extent - margin)
        if any(label_counts):
            label_centre = rng.choice(source.hulls).mean(axis=0)
            max_offset = MAX_LABEL_OFFSET * CROP_SIZE / zoom
            centre = centre.clip(label_centre - max_offset, label_centre + max_offset)
        transform = crops.sample_transform(rng, centre, CROP_SIZE, zoom, any_angle)
        original_pixels = crops.warp_image(source.image, transform, CROP_SIZE, border_value=255)
        hulls = source.hulls @ transform[:, :2].T + transform[:, 2]
        is_near_crop = (np.abs(hulls[:, 0] - CROP_SIZE / 2) < CROP_SIZE).all(axis=1)
        hulls, classes = hulls[is_near_crop], source.classes[is_near_crop]

        density = stains.to_density(original_pixels)
        if not self.synthesise:
            density = _jitter_stains(rng, density)
        elif rng.random() < BACKGROUND_PROBABILITY:
            density = hard_negatives.draw_background(rng, CROP_SIZE)
            hulls, classes = hulls[:0], classes[:0]
            original_pixels[:] = 255
        else:
            density = _synthesise_stains(rng, density, hulls)
        pixels = self._simulate_scanner(rng, density)

        visible_size = np.array([CROP_SIZE, CROP_SIZE])
        if rng.random() < PADDING_PROBABILITY:
            # The server pads tiles at a slide's edge with white.
            visible_size[rng.integers(2)] = rng.integers(CROP_SIZE // 2, CROP_SIZE)
            for image in (pixels, original_pixels):
                image[:, visible_size[0] :] = image[visible_size[1] :] = 255
        corners, kept_indices = clip_visible_boxes(hulls, visible_size)
        return (
            pixels,
            original_pixels,
            *targets.encode_boxes(corners[kept_indices], classes[kept_indices], CROP_SIZE),
        )

    def _simulate_scanner(self, rng: Rng, density: Floats) -> Pixels:
        """Some crops are rendered at 20x and upsampled, as the server does with 20x slides."""
        side = round(CROP_SIZE * self.mpp / MPP_AT_20X)
        if side >= CROP_SIZE or rng.random() >= DOWNSAMPLING_PROBABILITY:
            return stains.simulate_scanner(rng, density, max_blur_sigma=1.4)
        downsampled = cv2.resize(density, (side, side), interpolation=cv2.INTER_AREA)
        pixels = stains.simulate_scanner(rng, downsampled, max_blur_sigma=1.2)
        return cv2.resize(pixels, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_CUBIC)


def clip_visible_boxes(hulls: Floats, visible_size: Integers) -> tuple[Floats, Integers]:
    """Returns boxes clipped to `visible_size`, and the indices of those with a visible centre.

    Annotators omit the fragments along an image's edge, and counting them would inflate densities.
    """
    clipped = np.clip(hulls, 0, visible_size)
    low, high = clipped.min(axis=1), clipped.max(axis=1)
    min_size = np.maximum(0.5 * np.ptp(hulls, axis=1), 2)
    return np.hstack([low, high]), np.flatnonzero((high - low >= min_size).all(axis=1))


def _jitter_stains(rng: Rng, density: Floats) -> Floats:
    return stains.jitter_stains(rng, density, strength=rng.uniform(0.3, 1.3))


def _synthesise_stains(rng: Rng, density: Floats, hulls: Floats) -> Floats:
    if rng.random() < IMMUNOSTAIN_PROBABILITY:
        return _simulate_immunostain(rng, density, hulls)
    density = _jitter_stains(rng, density)
    if rng.random() < HARD_NEGATIVE_PROBABILITY:
        draw = hard_negatives.draw_red_cells if rng.random() < 0.6 else hard_negatives.draw_dirt
        added_density = draw(rng, CROP_SIZE) * (1 - _rasterise_hulls(hulls))[..., None]
        density = np.maximum(
            added_density, density * np.exp(-2 * added_density.max(axis=2, keepdims=True))
        )
    return density


def _simulate_immunostain(rng: Rng, density: Floats, hulls: Floats) -> Floats:
    """Simulates nuclear or cytoplasmic DAB staining with a haematoxylin counterstain."""
    is_nuclear = rng.random() < 0.6
    nuclei = _rasterise_hulls(hulls)
    positive_fraction = crops.sample_log_uniform(rng, 0.08, 0.9) if is_nuclear else 0
    positive = _rasterise_hulls(hulls[rng.random(len(hulls)) < positive_fraction])
    diffuse_mask = np.clip(
        stains.generate_smooth_noise(rng, CROP_SIZE, 40) + rng.uniform(-1.5, 1), 0, 1
    )
    density = stains.simulate_immunostain(rng, density, positive, diffuse_mask * (1 - nuclei))
    if rng.random() < 0.25:
        return density

    # Strong DAB is nearly black, independent of the haematoxylin concentration.
    noise = stains.generate_smooth_noise(rng, CROP_SIZE, rng.uniform(2, 6))
    if is_nuclear:
        concentration = np.clip(positive * 3 - 1.2 + 0.2 * noise * positive, 0, 1)
    else:
        # Use large regions: nucleus-sized ones would make dark nuclei look like background.
        regions = stains.generate_smooth_noise(rng, CROP_SIZE, rng.uniform(45, 90))
        concentration = np.clip((regions + 0.15 * noise - rng.uniform(0, 0.8)) * 4, 0, 1)
        concentration *= 1 - nuclei * rng.uniform(0.6, 1)
    concentration *= np.exp(0.15 * noise) * rng.uniform(1, 4)
    colour = stains.jitter_colour(rng, stains.DAB + rng.uniform(0, 0.4), 0.06)
    return density + stains.render_stain(concentration, colour)


def _rasterise_hulls(hulls: Floats) -> Floats:
    coverage = np.zeros((CROP_SIZE, CROP_SIZE), np.float32)
    for hull in np.floor(hulls).astype(np.int32):
        cv2.fillConvexPoly(coverage, hull, 1.0)
    return cv2.GaussianBlur(coverage, (0, 0), 1.0)


def _load_image(
    entry: DatasetEntry, mpp: float, class_indices: Mapping[str | None, int] | None
) -> _AnnotatedImage:
    # Bilinear interpolation downscales by up to 2 without aliasing; any excess is applied here.
    factor = min(1.0, 2 * entry.mpp / mpp)
    annotations = read_annotations(entry)
    classes = [0] * len(annotations)
    if class_indices is not None:
        if unknown := {annotation.name for annotation in annotations} - class_indices.keys():
            raise RecipeError(
                f"{entry.image_path} has objects of the classes {sorted(map(str, unknown))}: "
                "name them in --classes or map them with --merge-class"
            )
        classes = [class_indices[annotation.name] for annotation in annotations]
    points = [_get_exterior_points(annotation) * factor for annotation in annotations]
    hulls = np.array([xy[(xy @ _DIRECTIONS).argmax(axis=0)] for xy in points], np.float32)
    return _AnnotatedImage(
        image=crops.downscale_image(read_image(entry.image_path), factor),
        mpp=entry.mpp / factor,
        hulls=hulls.reshape(-1, len(_ANGLES), 2),
        classes=np.array(classes, np.int64),
        has_outlines=sum(len(xy) > 5 for xy in points) >= 0.9 * len(points),
    )


def _get_exterior_points(annotation: Annotation) -> Floats:
    return np.concatenate([rings[0] for rings in annotation.polygons])
