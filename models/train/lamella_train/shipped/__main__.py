"""The entry point of `scripts/train shipped`."""

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from lamella_train.cli import parse_positive, run_command
from lamella_train.layers import SMALL
from lamella_train.run import select_device
from lamella_train.shipped.corpus import DATASETS
from lamella_train.shipped.recipe import train_shipped_detectors
from lamella_train.shipped.stages import SCRATCH_BASE_STAGE, STAGES
from lamella_train.weights import SCRATCH, load_parent_weights


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/train shipped",
        description="Trains nuclei, cell-types and ki67, and writes their ONNX files and cards. "
        "Run the same command again to resume.",
    )
    add = parser.add_argument
    add(
        "data_directory",
        type=Path,
        metavar="DATA",
        help=f"the parent of the dataset directories {', '.join(DATASETS)}",
    )
    add("--out", dest="output_directory", required=True, type=Path, metavar="DIR")
    add(
        "--from",
        dest="parent",
        metavar="MODEL",
        default=SCRATCH,
        help="the initial weights: nuclei, a run's NAME.pt or scratch [%(default)s]",
    )
    add("--step-factor", type=parse_positive, default=1, help="multiplies all step counts [1]")
    add("--seed", type=int, default=0, help="random seed [%(default)s]")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="[%(default)s]")
    options = parser.parse_args(arguments)

    def run_recipe() -> None:
        parent, stages = None, STAGES | {"base": SCRATCH_BASE_STAGE}
        if options.parent != SCRATCH:
            parent, stages = load_parent_weights(options.parent, "detect", SMALL), STAGES
        stages = {
            name: replace(stage, steps=math.ceil(stage.steps * options.step_factor))
            for name, stage in stages.items()
        }
        torch.manual_seed(options.seed)
        torch.set_flush_denormal(True)
        device = select_device(options.device)
        train_shipped_detectors(
            options.data_directory, options.output_directory, stages, parent, device
        )

    return run_command(run_recipe)


if __name__ == "__main__":
    sys.exit(main())
