"""Writes a model card: the TOML file that tells Lamella how to run an ONNX file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import tomli_w

# Light and dark colours alternate, and none is pink or purple, so that they contrast with H&E
# and are distinguishable with colour vision deficiency.
PALETTE = (
    (0, 255, 128),
    (0, 70, 255),
    (255, 240, 0),
    (0, 220, 255),
    (255, 130, 0),
    (0, 0, 0),
    (0, 120, 90),
    (140, 140, 140),
)


@dataclass(frozen=True)
class Card:
    name: str
    task: str
    description: str
    mpp: float
    tile_size: int
    output: Mapping[str, Any]
    classes: Sequence[str]
    data: Sequence[str]
    licence: str
    notes: str | None
    halo: int | None = None
    mpp_tolerance: float | None = None
    stains: Sequence[str] = ()  # those that give no warning; by default all
    colours: Sequence[tuple[int, int, int]] = ()  # of the classes; by default from PALETTE

    def get_onnx_name(self, precision: str) -> str:
        return f"{self.name}.{precision}.onnx"

    def write(
        self, directory: Path, precisions: Sequence[str], thresholds: Sequence[float]
    ) -> Path:
        """Writes NAME.toml in `directory`, and returns its path."""
        training = {"data": self.data, "licence": self.licence, "notes": self.notes}
        training["stains"] = self.stains or None
        document = {
            "task": self.task,
            "description": self.description,
            "mpp": self.mpp,
            "mpp_tolerance": self.mpp_tolerance,
            "tile": self.tile_size,
            "halo": self.halo,
            "input": {"type": "uint8", "layout": "nhwc"},
            "output": self.output,
            "classes": [
                {"name": name, "color": colour}
                for name, colour in zip(self.classes, cycle(self.colours or PALETTE))
            ],
            "files": {
                precision: {"path": self.get_onnx_name(precision), "thresholds": thresholds}
                for precision in precisions
            },
            "training": _drop_none(training),
        }
        path = directory / f"{self.name}.toml"
        path.write_text(tomli_w.dumps(_drop_none(document)), encoding="utf-8")
        return path


def _drop_none(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
