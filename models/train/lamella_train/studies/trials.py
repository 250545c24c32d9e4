"""Trains and evaluates the runs of a study in parallel."""

import json
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from lamella_train.errors import RecipeError
from lamella_train.evaluation import Report, evaluate_model

Key = TypeVar("Key", bound=tuple[object, ...])


def train_models(
    runs: Mapping[Key, Sequence[object]], output_directory: Path, job_count: int
) -> dict[Key, Path]:
    """Trains each of `runs` from its arguments, unless finished, and returns the card paths."""

    def train_model(key: Key) -> Path:
        name = "-".join(map(str, key))
        arguments = [*map(str, runs[key]), "--out", str(output_directory / name), "--threads", "1"]
        marker_path = output_directory / name / "arguments.json"
        if not (marker_path.exists() and json.loads(marker_path.read_text()) == arguments):
            command = [sys.executable, "-m", "lamella_train", *arguments]
            process = subprocess.run(command, capture_output=True, text=True, check=False)
            if process.returncode != 0:
                reason = process.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
                raise RecipeError(f"the run {name} failed: {reason}")
            marker_path.write_text(json.dumps(arguments))
        return output_directory / name / f"{name}.toml"

    with ThreadPoolExecutor(job_count) as pool:
        card_paths = tqdm(pool.map(train_model, runs), "Training", total=len(runs), unit="run")
        return dict(zip(runs, card_paths, strict=True))


def evaluate_models(card_paths: Mapping[Key, Path], directory: Path) -> dict[Key, Report]:
    return {key: evaluate_model(directory, card_path) for key, card_path in card_paths.items()}


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
