"""Samples and augments the segmenter's training batches."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import cv2
import numpy as np

from lamella_train import crops, stains
from lamella_train.arrays import Floats, Pixels, Rng, normalise_weights
from lamella_train.dataset import Dataset, DatasetEntry, read_image
from lamella_train.segmenter import crop_centres, hard_negatives, synthesis
from lamella_train.segmenter.labels import (
    LabelMapping,
    find_label_values,
    ignore_uncertain_pixels,
    read_image_and_labels,
)
from lamella_train.segmenter.strategies import Strategy, augment_labels, select_for_pseudo_labelling
from lamella_train.training_loop import Batch, collate_samples

CROP_SIZE = 128

# Probabilities for every crop.
CLEAN_FIELD_PROBABILITY = 0.08
PADDING_PROBABILITY = 0.15
CHANNEL_SHUFFLE_PROBABILITY = 0.3
# For crops centred on a label. Real tears are oversampled: synthetic ones transfer less well than
# synthetic folds or pen marks.
TEAR_PROBABILITY = 0.45
# For crops not centred on a label.
UNIFORM_CENTRE_PROBABILITY = 0.12
NO_SYNTHESIS_PROBABILITY = 0.3
# For crops selected for synthesis.
VESSEL_PROBABILITY = 0.3
HARD_NEGATIVE_PROBABILITY = 0.3
ARTEFACT_PROBABILITY = 0.55


@dataclass(frozen=True)
class _Slide:
    entry: DatasetEntry
    image: Pixels
    labels: Pixels
    mpp: float
    tissue_points: Floats
    label_points: dict[int, Floats]


class SegmenterSampler:
    def __init__(
        self,
        datasets: Sequence[Dataset],
        clean_fields: Sequence[Dataset],
        mpp: float,
        label_mapping: LabelMapping,
        batch_size: int,
        synthesise: bool,
    ) -> None:
        """`clean_fields` are datasets of small images that contain only background."""
        self.mpp = mpp
        self.batch_size = batch_size
        self.synthesise = synthesise
        self.slides = [
            [_load_slide(entry, mpp, label_mapping, synthesise) for entry in dataset.training]
            for dataset in datasets
        ]
        self.dataset_probabilities = normalise_weights([dataset.weight for dataset in datasets])
        self.clean_fields = [
            [
                crops.downscale_image(read_image(entry.image_path), min(1.0, entry.mpp / mpp))
                for entry in dataset.training
            ]
            for dataset in clean_fields
        ]
        self.synthesisers = [
            (label_mapping.class_indices[name] + 1, draw_artefact, weight)
            for name, draw_artefact, weight in synthesis.SYNTHESISERS
            if synthesise and name in label_mapping.class_indices
        ]
        self.tear_label = label_mapping.class_indices.get("tear", -1) + 1 if synthesise else 0
        present_labels = {value for slide in chain(*self.slides) for value in slide.label_points}
        present_labels |= {label_value for label_value, _, _ in self.synthesisers}
        self.classes_without_examples = [
            name
            for name, index in label_mapping.class_indices.items()
            if index + 1 not in present_labels
        ]

    def exclude_entries(self, entries: Sequence[DatasetEntry]) -> Self:
        """Returns a shallow copy that never samples `entries` of the first dataset."""
        held_out, (first, *others), sampler = set(entries), self.slides, copy.copy(self)
        sampler.slides = [[slide for slide in first if slide.entry not in held_out], *others]
        return sampler

    def __call__(self, strategy: Strategy, generated_fraction: float, rng: Rng) -> Batch:
        samples = [
            self._sample_crop(rng, strategy, generated_fraction) for _ in range(self.batch_size)
        ]
        return collate_samples(("pixels", "labels", "needs_pseudo_labels"), samples)

    def _sample_crop(
        self, rng: Rng, strategy: Strategy, generated_fraction: float
    ) -> tuple[Pixels, Pixels, bool]:
        """Returns a crop, its label map, and whether pseudo-labels should replace the map."""
        if self.clean_fields and rng.random() < CLEAN_FIELD_PROBABILITY:
            return self._sample_clean_field(rng), np.zeros((CROP_SIZE, CROP_SIZE), np.uint8), False
        slides = self.slides[rng.choice(len(self.slides), p=self.dataset_probabilities)]
        has_labels = any(slide.label_points for slide in slides)
        is_positive = rng.random() < strategy.positive_fraction and has_labels
        if is_positive:
            preferred_label = (
                self.tear_label if self.tear_label and rng.random() < TEAR_PROBABILITY else 0
            )
            slide, point = _sample_label_point(rng, slides, preferred_label)
        else:
            slide, point = _sample_tissue_point(rng, slides)
        pixels, labels = self._extract_crop(rng, slide, point)
        if strategy.augments_labels:
            labels = augment_labels(rng, labels)
        density = stains.jitter_stains(rng, stains.to_density(pixels), rng.uniform(0.2, 1.2))
        allows_synthesis = not is_positive or strategy.positive_fraction == 1
        if self.synthesisers and allows_synthesis and rng.random() >= NO_SYNTHESIS_PROBABILITY:
            selector = rng.random()
            if not labels.any() and selector < VESSEL_PROBABILITY + HARD_NEGATIVE_PROBABILITY:
                draw_negative = (
                    hard_negatives.draw_vessels
                    if selector < VESSEL_PROBABILITY
                    else hard_negatives.synthesise_hard_negative
                )
                # The generator was not trained on hard negatives, and would label them.
                density, generated_fraction = draw_negative(rng, density), 0
            density = self._add_artefacts(rng, density, labels)
        pixels = stains.simulate_scanner(rng, density, max_blur_sigma=1.0)
        if self.synthesise:
            labels = ignore_uncertain_pixels(labels, pixels)
            if rng.random() < CHANNEL_SHUFFLE_PROBABILITY:
                pixels = stains.shuffle_channels(rng, pixels)
        if rng.random() < PADDING_PROBABILITY:
            # The server pads tiles at a slide's edge with white.
            width, height = rng.integers(4, 3 * CROP_SIZE // 2, 2)
            pixels[:, width:] = pixels[height:] = 255
            labels[:, width:] = labels[height:] = 0
        return pixels, labels, select_for_pseudo_labelling(rng, labels, generated_fraction)

    def _extract_crop(self, rng: Rng, slide: _Slide, point: Floats) -> tuple[Pixels, Pixels]:
        zoom = slide.mpp / self.mpp
        if zoom > 1:
            # Upsampled fully, a coarse image is blurred, which the network would learn as a cue.
            zoom **= rng.uniform(0.3, 1)
        zoom *= crops.sample_log_uniform(rng, 0.75, 1.35)
        centre = point + rng.uniform(-0.35, 0.35, 2) * CROP_SIZE / zoom
        transform = crops.sample_transform(
            rng, centre, CROP_SIZE, zoom, any_angle=rng.random() < 0.6
        )
        return (
            crops.warp_image(slide.image, transform, CROP_SIZE, border_value=255),
            crops.warp_image(
                slide.labels, transform, CROP_SIZE, border_value=0, interpolation=cv2.INTER_NEAREST
            ),
        )

    def _add_artefacts(self, rng: Rng, density: Floats, labels: Pixels) -> Floats:
        """Returns `density` with synthetic artefacts, and updates `labels` in place."""
        if rng.random() < ARTEFACT_PROBABILITY:
            probabilities = normalise_weights([weight for _, _, weight in self.synthesisers])
            for choice in rng.choice(len(probabilities), rng.integers(1, 3), p=probabilities):
                label_value, draw_artefact, _ = self.synthesisers[choice]
                if np.count_nonzero(labels) < labels.size / 10:
                    density, mask = draw_artefact(rng, density)
                    labels[mask] = label_value
        return density

    def _sample_clean_field(self, rng: Rng) -> Pixels:
        """Returns a background image padded as the server pads it: at the top left, on white."""
        fields = self.clean_fields[rng.integers(len(self.clean_fields))]
        field = fields[rng.integers(len(fields))]
        field = np.ascontiguousarray(np.rot90(field, int(rng.integers(4))))
        zoom = crops.sample_log_uniform(rng, 0.8, 2.5)
        field = cv2.resize(field, [max(1, round(side * zoom)) for side in field.shape[1::-1]])
        density = stains.jitter_stains(rng, stains.to_density(field[:CROP_SIZE, :CROP_SIZE]), 0.7)
        pixels = np.full((CROP_SIZE, CROP_SIZE, 3), 255, np.uint8)
        pixels[: len(density), : density.shape[1]] = stains.to_pixels(density)
        return pixels


def _sample_label_point(
    rng: Rng, slides: Sequence[_Slide], preferred_label: int
) -> tuple[_Slide, Floats]:
    """Samples a point on a label, of the value `preferred_label` if any slide has it."""
    choices = [
        (slide, slide.label_points[preferred_label])
        for slide in slides
        if preferred_label in slide.label_points
    ]
    choices = choices or [
        (slide, points) for slide in slides for points in slide.label_points.values()
    ]
    # The square root limits the dominance of heavily labelled slides and classes.
    probabilities = normalise_weights([len(points) ** 0.5 for _, points in choices])
    slide, points = choices[rng.choice(len(choices), p=probabilities)]
    return slide, points[rng.integers(len(points))]


def _sample_tissue_point(rng: Rng, slides: Sequence[_Slide]) -> tuple[_Slide, Floats]:
    slide = slides[int(rng.integers(len(slides)))]
    if rng.random() < UNIFORM_CENTRE_PROBABILITY:
        return slide, rng.uniform(0, slide.image.shape[1::-1])
    return slide, slide.tissue_points[rng.integers(len(slide.tissue_points))]


def _load_slide(
    entry: DatasetEntry, mpp: float, label_mapping: LabelMapping, include_gaps: bool
) -> _Slide:
    factor = min(1.0, entry.mpp / mpp)
    image, labels = read_image_and_labels(entry, label_mapping, factor)
    rng = np.random.default_rng(0)
    tissue_points = crop_centres.sample_tissue_centres(rng, image, include_gaps)
    label_points = {
        value: crop_centres.sample_object_centres(rng, labels == value, CROP_SIZE)
        for value in find_label_values(labels)
    }
    return _Slide(entry, image, labels, entry.mpp / factor, tissue_points, label_points)
