"""The entry point of `lamella-train`."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from lamella_train.cli import run_command

# The subcommands that have their own argument parsers.
SUBCOMMAND_PACKAGES = {"shipped": "lamella_train.shipped", "study": "lamella_train.studies"}


def main(arguments: Sequence[str] | None = None) -> int:
    # NumPy's matrices are small, and OpenBLAS's spinning threads would compete with PyTorch's.
    # The libraries read these variables when they are imported, so the imports below are deferred.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and (package := SUBCOMMAND_PACKAGES.get(arguments[0])):
        exit_status: int = import_module(f"{package}.__main__").main(arguments[1:])
        return exit_status
    return run_command(lambda: run_recipe(arguments))


def run_recipe(arguments: Sequence[str]) -> None:
    from lamella_train.detector.recipe import train_detector
    from lamella_train.options import parse_options
    from lamella_train.segmenter.recipe import train_segmenter

    options = parse_options(arguments)
    {"detector": train_detector, "segmenter": train_segmenter}[options.recipe](options)


if __name__ == "__main__":
    sys.exit(main())
