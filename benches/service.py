"""The server: latency of small jobs, and the analysis, exports and queries of a large slide."""

import functools
import random
import subprocess
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from benches.large_slide import BLOCK_SIZE, MPP, write_large_slide
from benches.measure import Rows, Settings, measure_seconds, monitor_process, print_table
from tests.e2e.support import slides
from tests.e2e.support.program import has_exited, wait_until
from tests.e2e.support.server import Server

SLIDE_BLOCKS_PER_SIDE, TISSUE_BLOCKS_PER_SIDE = 25, 10
MAX_ZOOM_LEVEL = 17
REQUEST_COUNT = 200
EXPORTS = ["cells.geojson", "cells.geojson --compressed", "cells.csv", "cells.parquet"]
EXPORTS += ["tissue.geojson", "tissue.png"]


def start_server(settings: Settings) -> Server:
    slide_root = settings.temporary_directory / "slides"
    slide_root.mkdir()
    server = Server(slide_root, settings.temporary_directory / "data", "--device", settings.device)
    server.wait_until_ready()
    return server


def measure_small_jobs(settings: Settings) -> None:
    def generate_rows() -> Rows:
        start_time = time.perf_counter()
        with start_server(settings) as server:
            yield "process start to ready", (time.perf_counter() - start_time) * 1e3
            for mpp in (0.25, 0.5):
                pixels = slides.resize_pixels(slides.make_mosaic(2, 2), 0.5 / mpp)[:1000, :1000]
                image = slides.write_image(server.slide_root / "small.jpg", pixels)
                durations = []
                for _ in range(21):
                    start_time = time.perf_counter()
                    job = server.run_job(image, mpp=mpp)
                    durations.append(time.perf_counter() - start_time)
                    # Otherwise the next job would reuse this result.
                    server.delete(f"/v1/jobs/{job['id']}").raise_for_status()
                yield f"a 1,000 px image at {mpp} µm/px, median", float(np.median(durations)) * 1e3

    print_table("Small jobs over HTTP", ["operation", "ms"], generate_rows())


def measure_large_jobs(settings: Settings) -> None:
    source, jobs = settings.data_directory / "slides/resection-he-20x.svs", []
    layouts = {
        "tenth.svs": (8, (5, 2)),
        "large.svs": (SLIDE_BLOCKS_PER_SIDE, (TISSUE_BLOCKS_PER_SIDE, TISSUE_BLOCKS_PER_SIDE)),
    }

    def generate_job_rows(server: Server) -> Rows:
        for name, layout in layouts.items():
            path = write_large_slide(server.slide_root / name, source, *layout)
            with monitor_process(server.process.pid) as usage:
                jobs.append(server.wait_for_job(server.post_job(path, wait=86_400).json()))
            summary = jobs[-1]["summary"]
            gigapixels = summary["slide"]["width"] * summary["slide"]["height"] / 1e9
            area, cell_count = summary["tissue"]["area_mm2"], summary["cells"]["count"]
            yield gigapixels, area, cell_count, usage.seconds, usage.peak_megabytes

    with start_server(settings) as server:
        server.http.timeout = None
        columns = ["gigapixels", "mm²", "cells", "s", "peak MB"]
        print_table("Large slides over HTTP", columns, generate_job_rows(server))
        columns = ["file", "MB", "s", "s for a million cells", "peak MB"]
        print_table("Exports of the largest", columns, measure_exports(server, jobs[-1]))
        columns = ["request", "median, ms", "95th percentile, ms"]
        print_table("Queries of the largest", columns, measure_queries(server, jobs[-1]))


def measure_exports(server: Server, job: Any) -> Rows:
    million_cells = job["summary"]["cells"]["count"] / 1e6
    for name in EXPORTS:
        command = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{size_download}"]
        command += f"{server.url}/v1/jobs/{job['id']}/{name}".split()
        with monitor_process(server.process.pid) as usage:
            byte_count = int(subprocess.check_output(command))
        rate = usage.seconds / million_cells if "cells" in name else ""
        yield name, byte_count / 1e6, usage.seconds, rate, usage.peak_megabytes


def sample_tissue_point(rng: random.Random) -> tuple[int, int]:
    x, y = (rng.randrange(BLOCK_SIZE, TISSUE_BLOCKS_PER_SIDE * BLOCK_SIZE) for _ in "xy")
    return x, y


def sample_tile_addresses(rng: random.Random, levels: Iterable[int], count: int) -> Iterator[str]:
    for level in rng.choices(list(levels), k=count):
        shift = MAX_ZOOM_LEVEL - level + 8
        column, row = (coordinate >> shift for coordinate in sample_tissue_point(rng))
        yield f"{level}/{column}_{row}"


def measure_queries(server: Server, job: Any) -> Rows:
    rng, job_route = random.Random(0), f"/v1/jobs/{job['id']}"

    def get_route(route: str) -> None:
        server.get(route).raise_for_status()

    def measure_latency(label: str, routes: Iterable[str]) -> tuple[str, float, float]:
        durations = [measure_seconds(functools.partial(get_route, route)) for route in routes]
        median, percentile_95 = np.percentile(durations, [50, 95]) * 1e3
        return label, float(median), float(percentile_95)

    def measure_overlay(layer: str, level: int) -> tuple[str, float, float]:
        addresses = sample_tile_addresses(rng, [level], 40)
        routes = (f"{job_route}/overlays/{layer}/image_files/{tile}.png" for tile in addresses)
        return measure_latency(f"{layer} overlay tiles, slowest zoom (level {level})", routes)

    def sample_slide_routes() -> list[str]:
        addresses = sample_tile_addresses(rng, range(8, MAX_ZOOM_LEVEL + 1), REQUEST_COUNT)
        return [f"/v1/slides/image_files/{tile}.jpeg?path=large.svs" for tile in addresses]

    for layer in ("cells", "tissue", "artefacts"):
        rows = [measure_overlay(layer, level) for level in range(MAX_ZOOM_LEVEL + 1)]
        yield max(rows, key=lambda row: row[2])

    size = round((5000 / job["summary"]["cells"]["per_mm2"]) ** 0.5 * 1e3 / MPP)
    origins = [sample_tissue_point(rng) for _ in range(REQUEST_COUNT)]
    routes = [f"{job_route}/cells.geojson?bbox={x},{y},{x + size},{y + size}" for x, y in origins]
    yield measure_latency("bbox of 5,000 cells, as gzipped GeoJSON", routes)

    yield measure_latency("slide tiles", sample_slide_routes())
    running_job = server.submit_job("large.svs", overlap=0.75)
    time.sleep(15)
    yield measure_latency("slide tiles while a job runs", sample_slide_routes())
    analysis_process, start_time = server.find_analysis_process(), time.perf_counter()
    server.post(f"/v1/jobs/{running_job['id']}/cancel")
    wait_until(lambda: has_exited(analysis_process))
    yield "cancel, until the analysis process exits", (time.perf_counter() - start_time) * 1e3, ""
