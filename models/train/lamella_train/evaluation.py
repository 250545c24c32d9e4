"""Evaluates a model with `lamella evaluate`, which uses the server's inference pipeline."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from lamella_train.binary import run_lamella
from lamella_train.card import Card
from lamella_train.dataset import DatasetEntry, write_index
from lamella_train.layers import Precision

Report: TypeAlias = dict[str, Any]

SPLIT = "validation"


def evaluate_model(directory: Path, card_path: Path, *flags: str) -> Report:
    """Returns the JSON report for the card at `card_path` on the dataset in `directory`."""
    arguments = ["evaluate", str(directory), "--json", "--device", "cpu", *flags]
    arguments += ["--models", str(card_path.parent), "--model", card_path.stem]
    report: Report = json.loads(run_lamella(*arguments))
    return report


@dataclass(frozen=True)
class Evaluator:
    """Evaluates an in-memory ONNX model on `entries`, through a temporary directory."""

    card: Card
    precision: Precision
    entries: Sequence[DatasetEntry]
    flags: Sequence[str]

    def __call__(self, model: onnx.ModelProto, thresholds: Sequence[float], *flags: str) -> Report:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            onnx.save(model, directory / self.card.get_onnx_name(self.precision))
            card_path = self.card.write(directory, [self.precision], thresholds)
            write_index(directory, self.entries, SPLIT)
            return evaluate_model(directory, card_path, "--split", SPLIT, *self.flags, *flags)
