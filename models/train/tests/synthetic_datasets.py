"""Small synthetic dataset directories with known contents."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lamella_train.arrays import Floats, Pixels, Rng
from lamella_train.dataset import Annotation, DatasetEntry, write_annotations, write_index

IMAGE_SIZE = 192
CELLS_PER_IMAGE = 64
COLOURS = {"small": (60, 40, 120), "large": (130, 80, 170)}
RADII = {"small": 4.5, "large": 7.0}


def write_annotated_image(
    path: Path, image: Pixels, annotations: Sequence[tuple[str, Floats]]
) -> None:
    cv2.imwrite(str(path), cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    closed = [Annotation(name, [[np.vstack([ring, ring[0]])]]) for name, ring in annotations]
    write_annotations(path, closed)


def create_cell_dataset(
    directory: Path, image_count: int, annotated_fraction: float = 1, seed: int = 0
) -> Path:
    """Writes round cells of two classes at 0.5 µm/px. Each image is its own group."""
    directory.mkdir()
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    entries = []
    for image_index in range(image_count):
        image = _draw_tissue(rng)
        annotations = []
        for row, column in np.ndindex(8, 8):
            name = str(rng.choice(list(RADII)))
            centre = np.array([column, row]) * 24 + 12 + rng.uniform(-3, 3, 2)
            ring = centre + circle * RADII[name]
            corners = ((ring - 0.5) * 16).astype(np.int32)
            cv2.fillPoly(image, [corners], COLOURS[name], cv2.LINE_AA, shift=4)
            annotations.append((name, ring))
        kept_indices = rng.permutation(CELLS_PER_IMAGE)[
            : round(CELLS_PER_IMAGE * annotated_fraction)
        ]
        entries.append(DatasetEntry(directory / f"{image_index}.png", 0.5, str(image_index)))
        write_annotated_image(
            entries[-1].image_path, image, [annotations[index] for index in kept_indices]
        )
    write_index(directory, entries, "train")
    return directory


def create_pen_dataset(directory: Path, image_count: int) -> Path:
    """Writes pink tissue at 8 µm/px, crossed by a green band annotated as `pen`."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    entries = []
    for image_index in range(image_count):
        image = _draw_tissue(rng)
        top = int(rng.integers(20, IMAGE_SIZE - 70))
        image[top : top + 50] = (20, 110, 70)
        band = np.array(
            [[0, top], [IMAGE_SIZE, top], [IMAGE_SIZE, top + 50], [0, top + 50]], np.float32
        )
        entries.append(DatasetEntry(directory / f"{image_index}.png", 8, str(image_index)))
        write_annotated_image(entries[-1].image_path, image, [("pen", band)])
    write_index(directory, entries, "train")
    return directory


def _draw_tissue(rng: Rng) -> Pixels:
    return rng.normal((225, 170, 205), 5, (IMAGE_SIZE, IMAGE_SIZE, 3)).astype(np.uint8)
