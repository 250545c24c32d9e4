"""Reads and writes dataset directories: index.csv, images, and annotations or masks.

`lamella read-dataset` parses them, so that training and `lamella evaluate` read the same labels.
"""

import csv
import gzip
import hashlib
import json
import math
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lamella_train.arrays import Floats, Pixels
from lamella_train.binary import run_lamella
from lamella_train.errors import RecipeError

INDEX_COLUMNS = ("file", "split", "mpp", "group")


@dataclass(frozen=True)
class Annotation:
    """One annotated object. Each polygon is an exterior ring followed by its holes."""

    name: str | None
    polygons: list[list[Floats]]


@dataclass(frozen=True)
class DatasetEntry:
    """One row of index.csv. At most one of `mask_path` and `annotations` is set."""

    image_path: Path
    mpp: float
    group: str
    mask_path: Path | None = None
    annotations: list[Annotation] | None = field(default=None, compare=False, repr=False)
    # Point annotations, each as one ring of one vertex.
    points: list[Annotation] = field(default_factory=list, compare=False, repr=False)


@dataclass(frozen=True)
class Dataset:
    """The `train` rows of a dataset directory, split by group into training and validation."""

    directory: Path
    weight: float
    training: list[DatasetEntry]
    validation: list[DatasetEntry]


def index_classes(classes: Sequence[str]) -> dict[str | None, int]:
    """Maps each class name to its index, with the key type of `Annotation.name`."""
    return {name: index for index, name in enumerate(classes)}


def load_dataset(path: Path, weight: float, validation_fraction: float) -> Dataset:
    dataset = Dataset(path, weight, read_index(path, "train"), [])
    groups = _list_groups(dataset)
    held_out_count = min(math.ceil(len(groups) * validation_fraction), len(groups) - 1)
    return _hold_out_groups(dataset, groups[:held_out_count])


def make_folds(dataset: Dataset, fold_count: int) -> list[list[DatasetEntry]]:
    """Returns the held-out entries of each fold. Every group is in exactly one fold."""
    groups = _list_groups(dataset)
    if len(groups) < fold_count:
        raise RecipeError(
            f"--cross-validate {fold_count} needs at least {fold_count} groups, "
            f"but {dataset.directory} has {len(groups)}"
        )
    return [
        _hold_out_groups(dataset, groups[start::fold_count]).validation
        for start in range(fold_count)
    ]


def read_index(directory: Path, split: str) -> list[DatasetEntry]:
    """Returns the rows of `split`, with their labels."""
    lines = run_lamella("read-dataset", str(directory.absolute()), "--split", split).split("\n")
    entries = [_parse_row(json.loads(line)) for line in lines if line]
    if not entries:
        raise RecipeError(f"{directory / 'index.csv'} has no row whose split is '{split}'")
    return entries


def write_index(directory: Path, entries: Sequence[DatasetEntry], split: str) -> None:
    with (directory / "index.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(INDEX_COLUMNS)
        writer.writerows(
            (entry.image_path.absolute(), split, entry.mpp, entry.group) for entry in entries
        )


def copy_images(entries: Sequence[DatasetEntry], output_directory: Path) -> list[DatasetEntry]:
    """Copies the images, without labels, to a new dataset directory as its `train` split."""
    output_directory.mkdir(parents=True, exist_ok=True)
    copies = [
        DatasetEntry(output_directory / entry.image_path.name, entry.mpp, entry.group)
        for entry in entries
    ]
    for entry, copy in zip(entries, copies, strict=True):
        shutil.copyfile(entry.image_path, copy.image_path)
    write_index(output_directory, copies, "train")
    return copies


def read_mask(entry: DatasetEntry) -> Pixels:
    if entry.mask_path is None:
        raise RecipeError(f"the labels of {entry.image_path} must be a .mask.png file")
    return read_image(entry.mask_path, cv2.IMREAD_ANYDEPTH)


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR_RGB) -> Pixels:
    image = cv2.imread(str(path), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        raise RecipeError(f"{path} is not a readable image")
    return image


def read_annotations(entry: DatasetEntry) -> list[Annotation]:
    if entry.annotations is None:
        raise RecipeError(f"{entry.image_path} has no .geojson.gz or .geojson file of annotations")
    return entry.annotations


def write_annotations(image_path: Path, annotations: Iterable[Annotation]) -> None:
    """Writes the .geojson.gz file of `image_path`. Rings must be closed."""
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "MultiPolygon",
                "coordinates": [[ring.tolist() for ring in rings] for rings in annotation.polygons],
            },
            "properties": {"classification": {"name": annotation.name}} if annotation.name else {},
        }
        for annotation in annotations
    ]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    image_path.with_suffix(".geojson.gz").write_bytes(gzip.compress(text.encode()))


def _parse_row(row: dict[str, Any]) -> DatasetEntry:
    """Converts one line of the output of `lamella read-dataset`."""
    image_path, mpp = Path(row["file"]), row["mpp"]
    if not image_path.is_file():
        raise RecipeError(f"index.csv lists {image_path}, which does not exist")
    if mpp is None or mpp <= 0:
        raise RecipeError(
            f"the mpp of {image_path} in index.csv must be a positive number, "
            f"got {'no value' if mpp is None else mpp}"
        )
    mask_path = row["mask"] and Path(row["mask"])
    annotations = row["annotations"] and _parse_annotations(row["annotations"])
    points = [
        Annotation(point["class"], [[np.array([point["position"]], np.float32)]])
        for point in row["points"]
    ]
    return DatasetEntry(image_path, mpp, row["group"], mask_path, annotations, points)


def _parse_annotations(items: list[dict[str, Any]]) -> list[Annotation]:
    """Drops empty rings and polygons, which GeoJSON allows."""
    annotations = []
    for item in items:
        polygons = [
            [np.array(ring, np.float32) for ring in rings if ring]
            for rings in item["polygons"]
            if rings and rings[0]
        ]
        if polygons:
            annotations.append(Annotation(item["class"], polygons))
    return annotations


def _list_groups(dataset: Dataset) -> list[str]:
    # Sort by hash, independent of the seed, so that a fine-tuned model validates on groups that its
    # parent was not trained on.
    groups = {entry.group for entry in dataset.training + dataset.validation}
    return sorted(groups, key=lambda group: hashlib.sha256(group.encode()).digest())


def _hold_out_groups(dataset: Dataset, groups: Sequence[str]) -> Dataset:
    entries, held_out = dataset.training + dataset.validation, set(groups)
    return replace(
        dataset,
        training=[entry for entry in entries if entry.group not in held_out],
        validation=[entry for entry in entries if entry.group in held_out],
    )
