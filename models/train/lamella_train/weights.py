"""Saves and loads the `NAME.pt` files that fine-tuning starts from."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor

from lamella_train.card import Card
from lamella_train.errors import RecipeError
from lamella_train.layers import SMALL, Network

# A symbolic link in a checkout, and a copy in an installed package.
SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parent / "pretrained"
# The value of `--from` that selects random initialisation.
SCRATCH = "scratch"


@dataclass(frozen=True)
class Weights:
    """Format version 1. The field names are the keys of the saved dictionary."""

    task: str
    body: dict[str, Tensor]
    # Maps each output channel's name to its weights followed by its bias.
    head: dict[str, Tensor]
    data: list[str]
    licence: str
    architecture: str = SMALL

    def copy_into(self, network: Network) -> None:
        """Initialises `network`. Output channels absent from `head` keep their initial values."""
        network.body.load_state_dict(self.body)
        assert network.head.bias is not None
        for index, name in enumerate(network.channels):
            if name in self.head:
                network.head.weight.data[index, :, 0, 0] = self.head[name][:-1]
                network.head.bias.data[index] = self.head[name][-1]


def save_weights(path: Path, network: Network, card: Card) -> None:
    assert network.head.bias is not None
    rows = torch.column_stack([network.head.weight.flatten(1), network.head.bias]).detach()
    body = {
        # Only kernels are stored as fp16: they dominate the size, and a variance could overflow.
        name: values.half() if values.dim() > 1 else values
        for name, values in network.body.state_dict().items()
    }
    head = dict(zip(network.channels, rows, strict=True))
    weights = Weights(card.task, body, head, list(card.data), card.licence, network.architecture)
    torch.save(vars(weights), path)


def find_weights_path(source: str) -> Path:
    """`source` is a shipped model's name or the path of a .pt file."""
    shipped_paths = {path.stem: path for path in SHIPPED_WEIGHTS_DIRECTORY.glob("*.pt")}
    path = shipped_paths.get(source, Path(source))
    if not path.is_file():
        names = ", ".join([*sorted(shipped_paths), SCRATCH])
        raise RecipeError(f"--from {source} is neither a file nor one of: {names}")
    return path


def load_weights(source: str) -> Weights:
    path = find_weights_path(source)
    try:
        return Weights(**torch.load(path, map_location="cpu"))
    except (UnpicklingError, RuntimeError, EOFError, TypeError, LookupError):
        raise RecipeError(
            f"--from {source} is not the NAME.pt file that a training run writes"
        ) from None


def read_parent_card(source: str) -> dict[str, Any]:
    """Returns the card beside the weights of `source`, or an empty dictionary if there is none."""
    if source == SCRATCH or not (path := find_weights_path(source).with_suffix(".toml")).exists():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RecipeError(f"{path}, the card of --from {source}, is invalid: {error}") from None


def load_parent_weights(source: str, task: str, architecture: str) -> Weights:
    weights = load_weights(source)
    if weights.task != task:
        raise RecipeError(f"--from {source} has the task '{weights.task}', expected '{task}'")
    if weights.architecture != architecture:
        raise RecipeError(
            f"--from {source} has the architecture '{weights.architecture}', "
            f"but --network is '{architecture}'"
        )
    return weights
