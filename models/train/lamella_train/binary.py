"""Locates and runs the `lamella` binary."""

import os
import shutil
import subprocess
from pathlib import Path

from lamella_train.errors import RecipeError

RELEASE_BUILD_PATH = Path(__file__).parents[3] / "target" / "release" / "lamella"


def find_lamella() -> str:
    if configured := os.environ.get("LAMELLA"):
        if path := shutil.which(configured):
            return path
        raise RecipeError(f"LAMELLA is set to {configured}, which is not an executable")
    if path := shutil.which(RELEASE_BUILD_PATH) or shutil.which("lamella"):
        return path
    raise RecipeError(
        "training needs the lamella binary: put it on PATH, or set LAMELLA to its path. "
        "In a checkout, `scripts/run --version` builds it"
    )


def run_lamella(command: str, *arguments: str) -> str:
    """Returns the standard output of `lamella COMMAND ARGUMENTS...`."""
    process = subprocess.run(
        [find_lamella(), command, *arguments], capture_output=True, encoding="utf-8", check=False
    )
    if process.returncode != 0:
        reason = process.stderr.strip().removeprefix("error: ")
        raise RecipeError(f"`lamella {command}` failed: {reason}")
    return process.stdout
