"""End-to-end time of a job: against a baseline binary, against the lower bound, and by cores."""

import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import Any, NamedTuple

from benches import lower_bound
from benches.measure import Rows, Settings, Usage, monitor_process, print_table, run_command
from tests.e2e.support.program import BINARY
from tests.e2e.support.server import Server

SLIDE_OPTIONS: dict[str, dict[str, float]] = {
    "slides/resection-he-20x.svs": {},
    "slides/biopsy-ihc-20x.svs": {},
    "slides/biopsy-he-40x.svs": {},
    "awkward/no-mpp-jpeg2000.svs": {"mpp": 0.25},
}
# Short jobs have more variance, so they are repeated until MIN_SECONDS have elapsed.
MIN_REPETITIONS, MIN_SECONDS = 3, 10


class Analysis(NamedTuple):
    usage: Usage
    summary: Any
    result_directory: Path


def run_analyze(
    settings: Settings, slide: str, *options: str, binary: Path = BINARY, one_core: bool = False
) -> Analysis:
    output_directory = Path(mkdtemp(dir=settings.temporary_directory))
    launcher = ["taskset", "-c", min(os.sched_getaffinity(0))] if one_core else []
    flags = ["--out", output_directory, "--export", "tissue.png", *options]
    flags += [] if "--device" in options else ["--device", settings.device]
    flags += [f"--{name}={value}" for name, value in SLIDE_OPTIONS[slide].items()]
    usage, _ = run_command(*launcher, binary, "analyze", settings.data_directory / slide, *flags)
    directory = output_directory / Path(slide).name
    return Analysis(usage, json.loads((directory / "summary.json").read_text()), directory)


def compute_medians(measure: Callable[[], list[float]]) -> list[float]:
    """Calls `measure` repeatedly, and returns the median of each of its values."""
    samples: list[list[float]] = []
    deadline = time.monotonic() + MIN_SECONDS
    while len(samples) < MIN_REPETITIONS or time.monotonic() < deadline:
        samples.append(measure())
    return list(map(median, zip(*samples, strict=True)))


def compare_with_baseline(settings: Settings) -> None:
    def measure_pair(slide: str) -> list[float]:
        # The binaries alternate, so that a change in the machine's load affects both.
        assert settings.baseline_binary
        baseline = run_analyze(settings, slide, binary=settings.baseline_binary)
        current = run_analyze(settings, slide)
        return [
            *(baseline.summary["cells"]["count"], current.summary["cells"]["count"]),
            *(baseline.usage.peak_megabytes, current.usage.peak_megabytes),
            *(baseline.usage.seconds, current.usage.seconds),
            baseline.usage.seconds / current.usage.seconds,
        ]

    columns = ["slide", "baseline cells", "cells", "baseline peak MB", "peak MB"]
    columns += ["baseline, s", "analyze, s", "speed-up"]
    rows = (
        (Path(slide).stem, *compute_medians(functools.partial(measure_pair, slide)))
        for slide in SLIDE_OPTIONS
    )
    print_table("Against the baseline binary", columns, rows)


def compare_with_lower_bound(settings: Settings) -> None:
    def measure_job(slide: str) -> list[float]:
        usage, summary, directory = run_analyze(settings, slide)
        mask_path = directory / "tissue.png"
        inference = lower_bound.measure_inference(summary["timings"]["network_pixels"], mask_path)
        decoding = lower_bound.measure_decoding(settings.data_directory / slide, mask_path)
        with monitor_process(server.process.pid) as server_usage:
            job = server.run_job(slide, **SLIDE_OPTIONS[slide])
        # Delete the job so that the next request is not served from the result cache.
        server.delete(f"/v1/jobs/{job['id']}").raise_for_status()
        return [
            *(summary["tissue"]["area_mm2"], summary["cells"]["count"], inference, decoding),
            *(server_usage.seconds, server_usage.seconds / (inference + decoding)),
            *(usage.seconds, usage.seconds / (inference + decoding), usage.peak_megabytes),
            100 * summary["timings"]["masks_s"] / usage.seconds,
        ]

    columns = ["slide", "mm²", "cells", "inference, s", "decoding, s"]
    columns += ["HTTP, s", "over the lower bound", "analyze, s", "over the lower bound"]
    columns += ["peak MB", "masks, %"]
    rows = (
        (
            Path(slide).stem,
            *compute_medians(functools.partial(measure_job, slide)),
        )
        for slide in SLIDE_OPTIONS
    )
    data_directory = settings.temporary_directory / "data"
    with Server(settings.data_directory, data_directory, "--device", settings.device) as server:
        server.wait_until_ready()
        print_table("Against the lower bound", columns, rows)


def measure_scaling(settings: Settings) -> None:
    def generate_rows() -> Rows:
        configurations = {"one core": ["--device", "cpu"], "all cores": ["--device", "cpu"]}
        configurations |= {"cuda": []} if settings.device == "cuda" else {}
        one_core_seconds = 0.0
        for label, options in configurations.items():
            usage, summary, _ = run_analyze(
                settings, "slides/biopsy-ihc-20x.svs", *options, one_core=label == "one core"
            )
            one_core_seconds = one_core_seconds or usage.seconds
            yield label, summary["cells"]["count"], usage.seconds, one_core_seconds / usage.seconds

    columns = ["run", "cells", "s", "speed-up"]
    print_table("Cores and device, on biopsy-ihc-20x", columns, generate_rows())
