"""The datasets of the shipped detectors, and each network's mixture of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from lamella_train.dataset import Dataset, load_dataset
from lamella_train.detector.network import Detector
from lamella_train.shipped.labelling import label_images
from lamella_train.shipped.nuclei import LabelledImage, load_image
from lamella_train.shipped.sampler import Source

VALIDATION_FRACTION = 0.12
CELL_TYPES = ("epithelial", "inflammatory", "spindle-shaped", "other")
KI67_CLASSES = ("positive", "negative")


@dataclass(frozen=True)
class DatasetDescription:
    credit: str
    # `points` also stands for outlines of only some nuclei, whose centres are used.
    labels: Literal["outlines", "points", "none"]
    class_indices: Mapping[str, int] = field(default_factory=dict)
    is_he: bool = True


def _index_classes(*groups: tuple[str, ...]) -> dict[str, int]:
    return {name: index for index, names in enumerate(groups) for name in names}


ATLAS_CREDIT = "Pathology Atlas, MIT, model-labelled"
# The first dataset sets the conventions of the exported head.
DATASETS = {
    "monuseg": DatasetDescription("MoNuSeg (Kumar et al. 2017, 2020), CC BY-NC-SA 4.0", "outlines"),
    "consep": DatasetDescription(
        "CoNSeP (Graham et al. 2019), Apache-2.0 by most accounts, non-commercial by one",
        "outlines",
        _index_classes(
            ("healthy epithelial", "malignant epithelial"),
            ("inflammatory",),
            ("fibroblast", "muscle", "endothelial"),
            ("other",),
        ),
    ),
    "nuinsseg": DatasetDescription("NuInsSeg (Mahbod et al. 2024), CC BY 4.0", "outlines"),
    "puma": DatasetDescription(
        "PUMA (Schuiveling et al. 2025), CC0",
        "outlines",
        _index_classes(
            ("tumor", "epithelium"),
            ("lymphocyte", "plasma_cell", "neutrophil", "melanophage"),
            ("stroma", "endothelium"),
            ("apoptosis",),
        ),
    ),
    "tnbc": DatasetDescription("TNBC (Naylor et al. 2019), CC BY 4.0", "outlines"),
    "monusac": DatasetDescription(
        "MoNuSAC (Verma et al. 2021), CC BY-NC-SA 4.0",
        "points",
        _index_classes(("epithelial",), ("lymphocyte", "neutrophil", "macrophage")),
    ),
    "brca-m2c": DatasetDescription(
        "BRCA-M2C (Abousamra et al. 2021), BSD-3-Clause",
        "points",
        _index_classes(("tumour or epithelial",), ("lymphocyte",), ("stromal",)),
    ),
    "bcdata": DatasetDescription(
        "BCData (Huang et al. 2020), for non-commercial research",
        "points",
        _index_classes(*((name,) for name in KI67_CLASSES)),
        is_he=False,
    ),
    "atlas-he": DatasetDescription(ATLAS_CREDIT, "none"),
    "atlas-ihc": DatasetDescription(ATLAS_CREDIT, "none", is_he=False),
}
OUTLINED_DATASETS = [name for name, each in DATASETS.items() if each.labels == "outlines"]


@dataclass(frozen=True)
class Mixture:
    """Sampling weights by dataset name."""

    annotated: Mapping[str, float] = field(default_factory=dict)
    model_labelled: Mapping[str, float] = field(default_factory=dict)
    outlined_points: Mapping[str, float] = field(default_factory=dict)


class Corpus:
    """The training images of `data_directory`, which has a dataset directory for each name."""

    def __init__(self, data_directory: Path, device: torch.device) -> None:
        self.datasets: dict[str, Dataset] = {
            name: load_dataset(
                data_directory / name, 1, VALIDATION_FRACTION * (each.labels != "none")
            )
            for name, each in DATASETS.items()
        }
        self.annotated = {
            name: [
                load_image(entry, each.class_indices, each.labels != "none", device)
                for entry in self.datasets[name].training
            ]
            for name, each in DATASETS.items()
        }
        self.model_labelled: dict[str, list[LabelledImage]] = {}
        self.outlined_points: dict[str, list[LabelledImage]] = {}

    def label(self, network: Detector, mpp: float) -> None:
        """Completes the datasets that have no outlines."""
        for name in DATASETS.keys() - OUTLINED_DATASETS:
            self.model_labelled[name], self.outlined_points[name] = label_images(
                network, mpp, self.annotated[name]
            )

    def get_sources(self, mixture: Mixture) -> list[Source]:
        sources = [
            Source(self.annotated[name], weight, OUTLINED_DATASETS.index(name))
            for name, weight in mixture.annotated.items()
        ]
        for images, weights in (
            (self.model_labelled, mixture.model_labelled),
            (self.outlined_points, mixture.outlined_points),
        ):
            sources += [
                Source(images[name], weight, is_he=DATASETS[name].is_he)
                for name, weight in weights.items()
            ]
        return sources
