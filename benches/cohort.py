"""Batches: the latency of a large one, and the cost of each slide beyond its analysis."""

import json
import time
from pathlib import Path

import numpy as np

from benches.measure import Rows, Settings, measure_seconds, monitor_process, print_table
from benches.service import start_server
from tests.e2e.support import slides
from tests.e2e.support.program import run_lamella
from tests.e2e.support.server import Server

LARGE_BATCH_SIZE = 10_000
SMALL_BATCH_SIZES = (50, 500)


def measure_cohorts(settings: Settings) -> None:
    with start_server(settings) as server:
        columns = ["interface", "slides", "s", "ms a slide beyond the analysis"]
        print_table("Batches of 128 px images", columns, measure_overhead(server, settings))
        title = f"A batch of {LARGE_BATCH_SIZE:,} slides"
        print_table(title, ["request", "ms", "peak MB"], measure_large_batch(server))


def write_images(directory: Path, count: int) -> list[Path]:
    """They have the same tissue, and differ in one pixel, so that no result is reused."""
    directory.mkdir()
    crops = np.repeat(slides.crop_tissue(700)[None, 200:328, 200:328], count, axis=0)
    crops[:, 0, 0] = [(*divmod(index, 256), count % 256) for index in range(count)]
    return [slides.write_image(directory / f"{i}.png", crop) for i, crop in enumerate(crops)]


def measure_overhead(server: Server, settings: Settings) -> Rows:
    for count in SMALL_BATCH_SIZES:
        directory = server.slide_root / str(count)
        rows = [{"slide": str(path)} for path in write_images(directory, count)]
        start_time = time.perf_counter()
        batch = server.run_batch(rows, mpp=0.5)
        seconds = time.perf_counter() - start_time
        summaries = [server.get_job(job)["summary"] for job in batch["slides"]]
        analysis_seconds = sum(summary["timings"]["total_s"] for summary in summaries)
        yield "HTTP", count, seconds, (seconds - analysis_seconds) / count * 1e3

        output_directory = settings.temporary_directory / f"output-{count}"
        start_time = time.perf_counter()
        run_lamella("analyze", directory, "--mpp", 0.5, "--out", output_directory)
        seconds = time.perf_counter() - start_time
        summaries = [json.loads(p.read_text()) for p in output_directory.glob("*/summary.json")]
        analysis_seconds = sum(summary["timings"]["total_s"] for summary in summaries)
        yield "analyze", count, seconds, (seconds - analysis_seconds) / count * 1e3


def measure_large_batch(server: Server) -> Rows:
    """Every row is the same image, so all but the first reuse its result."""
    slide = f"{SMALL_BATCH_SIZES[0]}/0.png"
    rows = [{"slide": slide, "sample_id": index, "group": "a"} for index in range(LARGE_BATCH_SIZE)]
    with monitor_process(server.process.pid) as usage:
        batch = server.submit_batch(rows, mpp=0.5)
    yield "submission", usage.seconds * 1e3, usage.peak_megabytes
    route = f"/v1/batches/{batch['id']}"
    yield "status while it runs", measure_seconds(lambda: server.get(route)) * 1e3, ""
    with server.http.stream("GET", f"{route}/events") as events:
        for _ in events.iter_bytes():
            pass
    for name in ["counts.csv", "counts.parquet"]:
        with monitor_process(server.process.pid) as usage:
            server.get(f"{route}/{name}").raise_for_status()
        yield name, usage.seconds * 1e3, usage.peak_megabytes
