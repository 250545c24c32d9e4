"""Compares `lamella analyze` with other tools that run the same detector."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benches.analysis import run_analyze
from benches.lower_bound import read_card
from benches.measure import CORE_COUNT, Rows, Settings, print_table, run_command

# Each peer's fastest tile size is searched on the first slide only, to save time.
SLIDES = ["slides/biopsy-he-40x.svs", "slides/resection-he-20x.svs"]
PEER_MODULES = {"plain loop": "loop", "SAHI": "with_sahi", "TIAToolbox": "with_tiatoolbox"}
# The search space for each peer's fastest tiling, in model input pixels.
TILE_SIZES = (512, 1024)
OVERLAP_PIXELS = (0, 16, 32, 64, 128)
COUNT_TOLERANCE = 0.01


class Run(NamedTuple):
    tiling: tuple[int, int] | None  # the tile size and the overlap
    cell_count: int
    seconds: float
    inference_thread_seconds: float
    peak_megabytes: float


def compute_aligned_mpp(settings: Settings, slide: str) -> float:
    """Returns the slide's mpp, adjusted so that the tile stride is an integer in level-0 pixels.

    Peers round each tile's origin. Without the adjustment, overlapping tiles would give a cell
    different scores, and their maximum would exceed the threshold more often.
    """
    card = read_card("nuclei")
    stride_um: float = card["mpp"] * card["tile"] / 2
    summary = run_analyze(settings, slide, "--tasks", "tissue").summary
    return stride_um / round(stride_um / float(summary["slide"]["mpp"]))


def run_peer(module: str, slide: Path, result_directory: Path, tile_size: int, overlap: int) -> Run:
    command = [os.environ["LAMELLA_PEER_PYTHON"], "-m", f"benches.peers.{module}"]
    usage, stdout = run_command(*command, slide, result_directory, tile_size, overlap)
    report = json.loads(stdout.splitlines()[-1])
    return Run((tile_size, overlap), **report, peak_megabytes=usage.peak_megabytes)


def search_tilings(
    run_tiling: Callable[[int, int], Run], expected_count: int, previous: Run | None
) -> Iterator[Run]:
    """For each tile size, yields the run with the least overlap that is within COUNT_TOLERANCE.

    Only the tile size of `previous` is tried, if there is one.
    """
    for tile_size in previous.tiling[:1] if previous and previous.tiling else TILE_SIZES:
        for overlap in OVERLAP_PIXELS:
            run = run_tiling(tile_size, overlap)
            if abs(run.cell_count - expected_count) <= COUNT_TOLERANCE * expected_count:
                yield run
                break


def measure_slide(settings: Settings, slide: str, fastest_runs: dict[str, Run]) -> Rows:
    mpp = compute_aligned_mpp(settings, slide)
    usage, summary, result_directory = run_analyze(settings, slide, "--mpp", str(mpp))
    cell_count, tile_size = summary["cells"]["count"], read_card("nuclei")["tile"]

    def format_row(tool: str, run: Run) -> list[object]:
        tiling = "{} px, overlap {} px".format(*run.tiling) if run.tiling else "default"
        return [
            *(Path(slide).stem, tool, tiling, run.cell_count),
            *(run.seconds, run.seconds / usage.seconds),
            *(run.seconds - run.inference_thread_seconds / CORE_COUNT, run.peak_megabytes),
        ]

    inference = summary["timings"]["network_thread_s"]
    yield format_row(
        "Lamella", Run(None, cell_count, usage.seconds, inference, usage.peak_megabytes)
    )
    for peer, module in PEER_MODULES.items():
        run_tiling = partial(run_peer, module, settings.data_directory / slide, result_directory)
        yield format_row(peer, run_tiling(tile_size, tile_size // 2))
        if runs := list(search_tilings(run_tiling, cell_count, fastest_runs.get(peer))):
            fastest_runs[peer] = min(runs, key=lambda run: run.seconds)
            yield format_row(f"{peer}, fastest", fastest_runs[peer])
        else:
            yield Path(slide).stem, f"{peer}, fastest", f"none within {COUNT_TOLERANCE:.0%}"


def compare_with_peers(settings: Settings) -> None:
    columns = ["slide", "tool", "tiling", "cells", "s", "times Lamella's"]
    columns += ["excluding inference, s", "peak MB"]
    fastest_runs: dict[str, Run] = {}
    rows = (row for slide in SLIDES for row in measure_slide(settings, slide, fastest_runs))
    print_table("Against peers", columns, rows)
