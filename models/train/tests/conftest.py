from functools import partial

import pytest
import torch

from lamella_train import binary
from lamella_train.errors import RecipeError


@pytest.fixture(autouse=True)
def _seed_torch() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _skip_without_lamella(monkeypatch: pytest.MonkeyPatch) -> None:
    """If the binary is missing, skips each test when it first runs the binary."""
    try:
        binary.find_lamella()
    except RecipeError as error:
        monkeypatch.setattr(binary, "find_lamella", partial(pytest.skip, str(error)))
