"""The entry point of `lamella-train study`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from lamella_train.cli import CPU_COUNT, parse_count, run_command

STUDIES = ("sparse-labels", "snow", "artefacts")


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lamella-train study",
        description="Compares training methods, and writes the results to table.md. "
        "Run the same command again to resume.",
    )
    add = parser.add_argument
    add("study", choices=STUDIES, help="see docs/studies.md")
    add("dataset_directory", type=Path, metavar="DATASET", help="MoNuSeg, GlaS, or artefacts")
    add(
        "--out",
        dest="output_directory",
        required=True,
        type=Path,
        metavar="DIR",
        help="output directory for the runs and table.md",
    )
    add("--steps", type=parse_count, help="gradient steps per run [as in docs/studies.md]")
    add("--jobs", type=parse_count, default=CPU_COUNT, help="concurrent runs [all cores]")
    return parser.parse_args(arguments)


def run_study(options: argparse.Namespace) -> None:
    # Imported lazily, because the statistics and plotting libraries take seconds to load.
    study = import_module(f"lamella_train.studies.{options.study.replace('-', '_')}")
    output_directory, steps = options.output_directory, options.steps or study.STEPS
    output_directory.mkdir(parents=True, exist_ok=True)
    table = study.run_study(options.dataset_directory, output_directory, steps, options.jobs)
    (output_directory / "table.md").write_text(table, encoding="utf-8")
    print(table)


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(lambda: run_study(parse_options(arguments)))


if __name__ == "__main__":
    sys.exit(main())
