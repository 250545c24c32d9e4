"""Training from points and from a few labels, and the installed command."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lamella_train import binary
from lamella_train.dataset import DatasetEntry, read_annotations, read_index
from lamella_train.detector.defaults import resolve_defaults
from lamella_train.detector.network import BOX_CHANNELS, RAY_COUNT
from lamella_train.detector.teacher import Teacher, match_outlines
from lamella_train.errors import RecipeError
from lamella_train.options import parse_options
from tests.synthetic_datasets import CELLS_PER_IMAGE, create_cell_dataset
from tests.test_recipes import evaluate_run, run_recipe

SOURCE_DIRECTORY = Path(__file__).parents[1]


def create_click_dataset(directory: Path, image_count: int, annotated_fraction: float) -> Path:
    """Replaces each outline with a point up to 2 px from its centre, as QuPath exports it."""
    rng = np.random.default_rng(0)
    for entry in read_index(
        create_cell_dataset(directory, image_count, annotated_fraction), "train"
    ):
        features = [
            {
                "type": "Feature",
                "geometry": {
                    "type": "MultiPoint",
                    "coordinates": [
                        (cell.polygons[0][0][1:].mean(0) + rng.uniform(-2, 2, 2)).tolist()
                    ],
                },
                "properties": {"classification": {"name": cell.name}},
            }
            for cell in read_annotations(entry)
        ]
        entry.image_path.with_suffix(".geojson.gz").unlink()
        entry.image_path.with_suffix(".geojson").write_text(json.dumps(features))
    return directory


def test_quick_start_runs_with_the_installed_package(tmp_path: Path) -> None:
    ignore = shutil.ignore_patterns(".*", "__pycache__", "tests")
    source = shutil.copytree(SOURCE_DIRECTORY, tmp_path / "source", ignore=ignore)
    pip_flags = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--quiet"]
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *pip_flags, "-t", site, source], check=True
    )
    (site / "bin/lamella").symlink_to(Path(binary.find_lamella()).resolve())
    create_click_dataset(tmp_path / "slides", 5, 40 / CELLS_PER_IMAGE)

    manual = (SOURCE_DIRECTORY.parents[1] / "docs/training.md").read_text()
    commands = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)[0]
    # The images state no pixel size, and a few steps suffice for their two classes.
    for documented, tested in {
        "slides/*.svs": "slides/*.png --mpp 0.5",
        "slide.svs": "slides/0.png --mpp 0.5 --tasks cells",
        "lamella-train detector": "lamella-train detector --steps 8 --threads 1",
        "lamella evaluate": "lamella > scores.json evaluate --json",
    }.items():
        assert documented in commands
        commands = commands.replace(documented, tested)
    environment = os.environ | {"PATH": f"{site}/bin:{os.environ['PATH']}", "PYTHONPATH": str(site)}
    environment.pop("LAMELLA", None)
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=environment, check=True)

    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["labelled"], list(scores["by_class"])) == (40, ["large", "small"])
    assert min(each["accuracy"] for each in scores["by_class"].values()) > 0.9
    [summary_path] = (tmp_path / "results").rglob("summary.json")
    assert json.loads(summary_path.read_text())["cells"]["count"] == pytest.approx(64, abs=2)
    card = tomllib.loads((tmp_path / "runs/mine/mine.toml").read_text())
    assert card["output"]["rays"] == RAY_COUNT
    unseen = create_cell_dataset(tmp_path / "unseen", 1, seed=1)
    assert evaluate_run(unseen, tmp_path / "runs/mine")["panoptic_quality"] > 0.7


def test_complete_points_train_from_scratch_and_credit_the_teacher(tmp_path: Path) -> None:
    clicks, output_directory = create_click_dataset(tmp_path / "clicks", 2, 1), tmp_path / "mine"
    flags = "--from scratch --steps 50 --learning-rate 0.01"
    assert run_recipe("detector", clicks, output_directory, flags) == 0
    assert json.loads((output_directory / "validation.json").read_text())["centre_f1"] > 0.9
    card = tomllib.loads((output_directory / "mine.toml").read_text())
    assert card["training"]["licence"] == "CC BY-NC-SA 4.0"


@pytest.mark.parametrize(
    ("has_points", "fraction", "flags", "expected"),
    [
        (True, 0.9, "", ("distilled", ["large", "small"])),
        (True, 0.1, "--merge-class large=small", ("distilled", ["nucleus"])),
        (True, 0.1, "--annotated-share 1", ("tuned", ["large", "small"])),
        (True, 0.1, "--annotated-share 0.1", ("generated", ["large", "small"])),
        (False, 0.1, "", ("distilled", ["large", "small"])),
        (False, 0.9, "", ("tuned", ["nucleus"])),
        (False, 0.1, "--classes mitosis", ("tuned", ["mitosis"])),
    ],
)
def test_defaults_follow_the_labels(
    tmp_path: Path, has_points: bool, fraction: float, flags: str, expected: tuple[str, list[str]]
) -> None:
    create_dataset = create_click_dataset if has_points else create_cell_dataset
    entries = read_index(create_dataset(tmp_path / "cells", 1, 0.25), "train")
    options = parse_options(["detector", "cells", "--out", "mine", *flags.split()])
    resolve_defaults(options, entries, lambda: fraction)
    assert (options.setup, options.classes) == expected


def test_points_of_one_specific_class_are_rejected(tmp_path: Path) -> None:
    entries = read_index(create_click_dataset(tmp_path / "cells", 1, 0.25), "train")
    options = parse_options(["detector", "cells", "--out", "mine", "--classes", "mitosis"])
    with pytest.raises(RecipeError, match="every nucleus would get that class"):
        resolve_defaults(options, entries, lambda: 0.25)


def get_bounds(entry: DatasetEntry) -> list[float]:
    rings = (cell.polygons[0][0] for cell in read_annotations(entry))
    return [float(value) for ring in rings for value in (*ring.min(0), *ring.max(0))]


def test_teacher_outlines_points_and_counts_unlabelled_cells(tmp_path: Path) -> None:
    [clicked] = read_index(create_click_dataset(tmp_path / "clicks", 1, 0.25), "train")
    [outlined] = read_index(create_cell_dataset(tmp_path / "outlines", 1, 0.25), "train")
    teacher = Teacher("nuclei")
    assert get_bounds(teacher.outline_points(clicked)) == pytest.approx(get_bounds(outlined), abs=2)
    assert teacher.measure_annotated_fraction([clicked], 1) == pytest.approx(0.25, abs=0.01)
    with pytest.raises(RecipeError, match="contains points, so it is a region"):
        teacher.outline_points(replace(clicked, annotations=outlined.annotations))


def test_missed_and_merged_nuclei_are_centred_on_their_points() -> None:
    grid = torch.zeros(16, 16, BOX_CHANNELS)
    grid[..., 0], grid[..., 3:] = -9, 1.4  # boxes of 16 px
    grid[2, 2, 0] = grid[10, 10, 0] = 2  # nuclei at (10, 10) and (42, 42)
    points = torch.tensor([[13.0, 8], [21, 11], [38, 42], [46, 42]])
    centres = match_outlines(grid, points).mean(1)
    torch.testing.assert_close(centres, torch.tensor([[10.0, 10], [21, 11], [38, 42], [46, 42]]))
