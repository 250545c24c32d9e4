"""Pins version 1 of the files that a run stores: NAME.pt, checkpoints and settings.json.

fixtures/weights-v1.json records each network of the first release: the shapes in its body's
`state_dict`, and its output for the weights that `create_values` generates. Never regenerate it.
"""

import json
import math
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from lamella_train.card import Card
from lamella_train.detector.network import Detector
from lamella_train.layers import Network, normalise_pixels
from lamella_train.options import parse_options
from lamella_train.run import get_settings
from lamella_train.segmenter.network import Segmenter
from lamella_train.weights import load_parent_weights, save_weights

FIXTURES = Path(__file__).parent / "fixtures"
NETWORKS = json.loads((FIXTURES / "weights-v1.json").read_text())
CLASSES = ["a", "b"]


def create_values(shape: list[int]) -> Tensor:
    """Returns deterministic kernels with He scaling, or positive values for other shapes."""
    values = torch.arange(math.prod(shape), dtype=torch.float64).mul_(12345.678).sin_()
    values = values.float().reshape(shape)
    return (values * 2 / math.prod(shape[1:]) ** 0.5).half() if len(shape) > 1 else values / 4 + 0.5


def create_version_1_file(name: str) -> dict[str, Any]:
    pinned = NETWORKS[name]
    task, architecture = name.split("/")
    body = {key: create_values(json.loads(shape)) for key, shape in pinned["body"].items()}
    rows = create_values([len(pinned["channels"]), pinned["head_width"] + 1]).float()
    return {
        "task": task,
        "body": body,
        "head": dict(zip(pinned["channels"], rows, strict=True)),
        "data": ["a dataset"],
        "licence": "CC0",
        "architecture": architecture,
    }


def load_network(path: Path, name: str) -> Network:
    task, architecture = name.split("/")
    network = Detector(CLASSES, 1) if task == "detect" else Segmenter(CLASSES, architecture)
    load_parent_weights(str(path), task, architecture).copy_into(network)
    return network.eval()


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_version_1_weights_give_pinned_output_and_round_trip(tmp_path: Path, name: str) -> None:
    original = create_version_1_file(name)
    torch.save(original, tmp_path / "original.pt")
    network = load_network(tmp_path / "original.pt", name)
    pixels = (create_values([32 * 32 * 3]) * 510 - 127.5).byte().reshape(1, 32, 32, 3)
    output = network.head(network.body(normalise_pixels(pixels)))
    assert output[0, :, 3, 5].tolist() == pytest.approx(NETWORKS[name]["output"], rel=1e-3)

    card = Card("saved", original["task"], "", 1, 128, {}, CLASSES, ["a dataset"], "CC0", None)
    save_weights(tmp_path / "saved.pt", network, card)
    saved = torch.load(tmp_path / "saved.pt")
    for key in ("body", "head"):
        tensors, expected = (
            {name: tensor for name, tensor in file.pop(key).items() if tensor.dim()}
            for file in (saved, original)
        )
        torch.testing.assert_close(tensors, expected, rtol=0, atol=0)
    assert saved == original


def test_weights_without_architecture_load_as_small(tmp_path: Path) -> None:
    contents = create_version_1_file("detect/small")
    del contents["architecture"]
    torch.save(contents, tmp_path / "weights.pt")
    network = load_network(tmp_path / "weights.pt", "detect/small")
    assert network.head.weight[0].flatten().equal(contents["head"]["score"][:-1])


def test_version_1_detector_checkpoint_loads() -> None:
    body = create_version_1_file("detect/small")["body"]
    offsets = create_values([2, 7, 32]).float()
    state = {f"body.{key}": tensor for key, tensor in body.items()}
    state |= {"head.weight": torch.ones(7, 32, 1, 1), "head.bias": torch.ones(7), "habits": offsets}
    network = Detector(CLASSES, 2)
    network.load_state_dict(state)
    assert network.dataset_offsets.equal(offsets)


@pytest.mark.parametrize("recipe", ["detector", "segmenter"])
def test_settings_match_version_1(recipe: str) -> None:
    arguments = [recipe, "/dataset", "--out", "run", "--from", "scratch", "--classes", "a"]
    expected = json.loads((FIXTURES / "settings-v1.json").read_text())[recipe]
    assert get_settings(parse_options(arguments)) == expected
