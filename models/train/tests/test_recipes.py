"""End-to-end runs, from a dataset directory to a model that the lamella binary loads."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from lamella_train import evaluation
from lamella_train.__main__ import main
from lamella_train.dataset import read_image
from lamella_train.evaluation import Report
from lamella_train.options import parse_options
from lamella_train.segmenter.paper_networks import PAPER_NETWORKS
from lamella_train.segmenter.resnet import load_imagenet_weights
from lamella_train.segmenter.strategies import STRATEGIES
from tests.synthetic_datasets import create_cell_dataset, create_pen_dataset, write_annotated_image


def run_recipe(
    recipe: str, directory: Path, output_directory: Path, flags: str, *extra_arguments: object
) -> int:
    arguments = [
        recipe,
        directory,
        "--out",
        output_directory,
        "--threads",
        1,
        "--batch-size",
        4,
        "--device",
        "cpu",
    ]
    return main([*map(str, arguments), *flags.split(), *map(str, extra_arguments)])


def evaluate_run(directory: Path, output_directory: Path) -> Report:
    return evaluation.evaluate_model(
        directory, output_directory / f"{output_directory.name}.toml", "--split", "train"
    )


@pytest.mark.parametrize("setup", ["", "--setup gbrl-alpha"])
@pytest.mark.parametrize("calibration", ["--annotated-share", "--calibrate-on"])
def test_sparse_labels_give_accurate_count(tmp_path: Path, calibration: str, setup: str) -> None:
    sparse = create_cell_dataset(tmp_path / "sparse", 8, annotated_fraction=0.125)
    calibration_value = (
        0.125 if calibration == "--annotated-share" else create_cell_dataset(tmp_path / "full", 1)
    )
    output_directory = tmp_path / "mine"
    assert (
        run_recipe(
            "detector",
            sparse,
            output_directory,
            f"--steps 80 {setup}",
            calibration,
            calibration_value,
        )
        == 0
    )
    assert (output_directory / "generator.checkpoint").exists() == (not setup)
    report = evaluate_run(create_cell_dataset(tmp_path / "unseen", 4, seed=1), output_directory)
    assert report["count_error"] < 0.05
    assert report["f1"] > 0.9


def test_classes_are_learned_and_credit_is_inherited(tmp_path: Path) -> None:
    cells, output_directory = create_cell_dataset(tmp_path / "cells", 3), tmp_path / "sizes"
    flags = "--steps 80 --learning-rate 0.004 --classes small big --merge-class large=big"
    assert run_recipe("detector", cells, output_directory, flags) == 0
    by_class = json.loads((output_directory / "validation.json").read_text())["by_class"]
    assert min(by_class["small"]["f1"], by_class["big"]["f1"]) > 0.8
    training = tomllib.loads((output_directory / "sizes.toml").read_text())["training"]
    assert training["data"][0] == "cells"
    assert "MoNuSeg" in training["data"][1]
    assert training["licence"] == "CC BY-NC-SA 4.0"


def test_segmenter_resumes_only_with_same_settings(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    dataset, output_directory = create_pen_dataset(tmp_path / "marked", 3), tmp_path / "marks"
    assert run_recipe("segmenter", dataset, output_directory, "--classes pen --steps 20") == 0
    assert evaluate_run(dataset, output_directory)["dice"] > 0.9

    weights = (output_directory / "marks.int8.onnx").read_bytes()
    assert (
        run_recipe(
            "segmenter", dataset, output_directory, "--classes pen --steps 20 --notes", 'a "b" µ'
        )
        == 0
    )
    assert (output_directory / "marks.int8.onnx").read_bytes() == weights
    assert (
        tomllib.loads((output_directory / "marks.toml").read_text())["training"]["notes"]
        == 'a "b" µ'
    )

    assert run_recipe("segmenter", dataset, output_directory, "--classes pen --steps 30") == 1
    assert "different settings (steps was 20, is now 30)" in capsys.readouterr().err


def test_cross_validation_scores_every_image(tmp_path: Path) -> None:
    dataset, output_directory = create_pen_dataset(tmp_path / "marked", 3), tmp_path / "marks"
    # Only one image has the second class, so one fold has no training example of it.
    image_path = dataset / "0.png"
    write_annotated_image(
        image_path, read_image(image_path), [("dirt", np.array([[0, 0], [9, 0], [9, 9]]))]
    )
    flags = "--classes pen dirt --steps 5 --strategy balanced --cross-validate 2 --false-area 1"
    assert run_recipe("segmenter", dataset, output_directory, flags) == 0
    report = json.loads((output_directory / "validation.json").read_text())
    assert (report["images"], report["by_class"]["pen"]["objects"]) == (3, 2)
    assert report["by_class"]["pen"]["recall"] == 1
    assert len(list(output_directory.glob("*.checkpoint"))) == 3


def test_class_without_examples_is_rejected(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    dataset = create_pen_dataset(tmp_path / "marked", 2)
    assert run_recipe("segmenter", dataset, tmp_path / "marks", "--classes pen fold") == 1
    assert "--classes includes 'fold', but no training image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "parent", "network"),
    [
        ("", "artefacts", "resnet18"),
        ("--network resnet18", "artefacts", "resnet18"),
        ("--network small", "scratch", "small"),
        ("--from scratch", "scratch", "small"),
        ("--from imagenet", "imagenet", "resnet18"),
    ],
)
def test_parent_and_network_defaults(flags: str, parent: str, network: str) -> None:
    options = parse_options(
        ["segmenter", "dataset", "--classes", "pen", "--out", "marks", *flags.split()]
    )
    assert (options.parent, options.network) == (parent, network)


def test_fine_tuning_loads_saved_weights(tmp_path: Path) -> None:
    dataset, flags = (
        create_pen_dataset(tmp_path / "marked", 3),
        "--classes pen --threshold 0.5 --from",
    )
    first, second = tmp_path / "first", tmp_path / "second"
    assert (
        run_recipe(
            "segmenter", dataset, first, flags, "scratch", "--steps", 60, "--learning-rate", 0.02
        )
        == 0
    )
    assert run_recipe("segmenter", dataset, second, flags, first / "first.pt", "--steps", 2) == 0
    assert evaluate_run(dataset, second)["dice"] > 0.8


def test_imagenet_initialisation_is_credited(tmp_path: Path) -> None:
    try:
        load_imagenet_weights()
    except LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")
    dataset, output_directory = create_pen_dataset(tmp_path / "marked", 3), tmp_path / "marks"
    flags = "--classes pen --from imagenet --strategy balanced --steps 60 --learning-rate 0.01"
    assert run_recipe("segmenter", dataset, output_directory, flags) == 0
    assert evaluate_run(dataset, output_directory)["dice"] > 0.8
    assert (
        "ImageNet"
        in tomllib.loads((output_directory / "marks.toml").read_text())["training"]["data"][1]
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_converges(tmp_path: Path, strategy: str) -> None:
    dataset, output_directory = create_pen_dataset(tmp_path / "marked", 3), tmp_path / "marks"
    flags = "--classes pen --from scratch --steps 60 --learning-rate 0.02 --threshold 0.5"
    assert run_recipe("segmenter", dataset, output_directory, flags, "--strategy", strategy) == 0
    assert evaluate_run(dataset, output_directory)["dice"] > 0.8


@pytest.mark.parametrize("network", PAPER_NETWORKS)
def test_paper_networks_converge_and_export(tmp_path: Path, network: str) -> None:
    dataset, output_directory = create_pen_dataset(tmp_path / "marked", 1), tmp_path / "marks"
    flags = "--classes pen --steps 20 --batch-size 1 --threshold 0.5 --strategy only-positive"
    assert run_recipe("segmenter", dataset, output_directory, flags, "--network", network) == 0
    assert evaluate_run(dataset, output_directory)["dice"] > 0.8
    assert str(Path.cwd()).encode() not in (output_directory / "marks.fp32.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--from nowhere", "neither a file nor one of"),
        ("--from artefacts", "has the task 'segment', expected 'detect'"),
        (f"--from {Path(__file__).name}", "is not the NAME.pt file"),
        ("--from scratch", "LAMELLA is set to"),
    ],
)
def test_errors_are_reported_before_training(
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
    flags: str,
    message: str,
) -> None:
    monkeypatch.chdir(Path(__file__).parent)
    if "LAMELLA" in message:
        monkeypatch.setenv("LAMELLA", str(tmp_path / "missing"))
    assert (
        run_recipe("detector", create_cell_dataset(tmp_path / "cells", 1), tmp_path / "out", flags)
        == 1
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--steps 0",
        "--from imagenet",
        "--annotated-share 5",
        "--weights 1 2",
        "--name a/b",
        "--merge-class a",
    ],
)
def test_invalid_options_are_rejected(tmp_path: Path, flags: str) -> None:
    with pytest.raises(SystemExit, match="2"):
        run_recipe("detector", tmp_path, tmp_path / "out", flags)
