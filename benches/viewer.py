"""The viewer's requests on 5 million outlined cells, made by repeating one small result."""

import contextlib
import functools
import itertools
import math
import random
import sqlite3
import struct
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benches.large_slide import BLOCK_SIZE, MPP, write_large_slide
from benches.measure import Rows, Settings, measure_seconds, print_table
from benches.service import start_server
from tests.e2e.support.geometry import compute_centres
from tests.e2e.support.server import Server

MIN_CELL_COUNT = 5_000_000
SLIDE_BLOCKS_PER_SIDE = 16
MAX_ZOOM_LEVEL = 16
TILES_PER_LEVEL, BBOX_REQUEST_COUNT = 40, 100
LABELS_PER_CLASS = 30
COLUMN_TABLES = ["chunks", "chunk_outlines", "chunk_densities", "chunk_features"]
# The stored record has six 4-byte fields, of which the first four are its box.
CELL_FIELD_COUNT = 6


def repeat_cells(result_path: Path, repeats_per_side: int) -> None:
    """Copies the result's chunks, which are in the block (1, 1), to the blocks beyond it."""
    with contextlib.closing(sqlite3.connect(result_path)) as database, database:
        chunks = database.execute("SELECT * FROM chunk_bounds ORDER BY id").fetchall()
        new_ids = itertools.count(chunks[-1][0] + 1)
        offsets = list(np.ndindex(repeats_per_side, repeats_per_side))[1:]
        for (row, column), (chunk_id, *bounds, cell_count) in itertools.product(offsets, chunks):
            blobs = [
                database.execute(f"SELECT cells FROM {table} WHERE id = ?", [chunk_id]).fetchone()
                for table in COLUMN_TABLES
            ]
            new_id, offset = next(new_ids), np.array([column, row] * 2) * BLOCK_SIZE
            cells = np.frombuffer(blobs[0][0], "<f4").reshape(-1, CELL_FIELD_COUNT).copy()
            cells[:, :4] += offset
            entry = [*(offset + bounds).tolist(), cell_count]
            database.execute("INSERT INTO chunk_bounds VALUES (?, ?, ?, ?, ?, ?)", [new_id, *entry])
            checksum = zlib.crc32(struct.pack("<4dQ", *entry))
            for table, blob in zip(COLUMN_TABLES, [[cells.tobytes()], *blobs[1:]], strict=True):
                if blob:
                    database.execute(f"INSERT INTO {table} VALUES (?, ?)", [new_id, blob[0]])
                    checksum = zlib.crc32(blob[0], checksum)
            database.execute("INSERT INTO checksums VALUES (?, ?)", [f"chunk {new_id}", checksum])


def label_cells(server: Server, job: Any) -> None:
    """Labels the smallest, the median and the largest cells as three classes."""
    cells = server.get_cells(job)
    centres = compute_centres(cells)[np.prod(cells[:, 2:4] - cells[:, :2], axis=1).argsort()]
    for name, start in [("small", 0), ("medium", len(cells) // 2), ("large", -LABELS_PER_CLASS)]:
        for x, y in centres[start:][:LABELS_PER_CLASS].tolist():
            route, body = f"/v1/slides/corrections/{uuid.uuid4()}", {"x": x, "y": y, "class": name}
            server.http.put(route, params={"path": job["slide"]}, json=body).raise_for_status()


def measure_viewer(settings: Settings) -> None:
    with start_server(settings) as server:
        source = settings.data_directory / "slides/resection-he-20x.svs"
        write_large_slide(server.slide_root / "large.svs", source, SLIDE_BLOCKS_PER_SIDE, (1, 1))
        job = server.run_job("large.svs")
        label_cells(server, job)
        block_cell_count = job["summary"]["cells"]["count"]
        repeats_per_side = math.ceil(math.sqrt(MIN_CELL_COUNT / block_cell_count))
        repeat_cells(next(server.data_directory.glob("results/*.sqlite")), repeats_per_side)
        cell_count = server.get_job_file(job, "summary.json").json()["cells"]["count"]
        if cell_count != block_cell_count * repeats_per_side**2:
            raise RuntimeError(f"the repeated result has {cell_count} cells")
        print_table(
            f"The viewer's requests on {cell_count:,} outlined cells",
            ["request", "median, ms", "95th percentile, ms"],
            measure_requests(server, job, repeats_per_side * BLOCK_SIZE),
        )


def measure_requests(server: Server, job: Any, tissue_side: int) -> Rows:
    rng = random.Random(0)

    def download(route: str) -> None:
        with server.http.stream("GET", f"/v1/jobs/{job['id']}/{route}") as response:
            for _ in response.raise_for_status().iter_raw():
                pass

    def summarise(label: str, durations: list[float]) -> tuple[str, float, float]:
        median, percentile_95 = np.percentile(durations, [50, 95]) * 1e3
        return label, float(median), float(percentile_95)

    def measure_latency(label: str, routes: Iterable[str]) -> tuple[str, float, float]:
        return summarise(label, [measure_seconds(functools.partial(download, r)) for r in routes])

    def sample_points(count: int, margin: int = 0) -> Iterator[list[int]]:
        for _ in range(count):
            yield [BLOCK_SIZE + rng.randrange(tissue_side - margin) for _ in "xy"]

    def measure_tiles(label: str, query: str, level: int) -> tuple[str, float, float]:
        shift = MAX_ZOOM_LEVEL - level + 8
        tiles = (f"{level}/{x >> shift}_{y >> shift}" for x, y in sample_points(TILES_PER_LEVEL))
        routes = (f"overlays/cells/image_files/{tile}.png?{query}" for tile in tiles)
        return measure_latency(f"overlay tiles {label}, slowest zoom (level {level})", routes)

    def fit_draft() -> str:
        response = server.post("/v1/classifiers", json={"jobs": [job["id"]]})
        return str(response.raise_for_status().json()["name"])

    yield summarise("fit on 90 labels", [measure_seconds(fit_draft) for _ in range(20)])
    draft = f"classifier={fit_draft()}"
    colorings = {
        "by class": "",
        "by grade": "stain=h-dab&color_by=intensity&color_range=0..3",
        "by area": "color_by=area_um2&color_range=10..60",
        "by a draft classifier": draft,
    }
    for label, query in colorings.items():
        levels = range(8, MAX_ZOOM_LEVEL + 1)
        rows = [measure_tiles(label, f"geometry=outline&{query}", level) for level in levels]
        yield max(rows, key=lambda row: row[2])

    side = round((5000 / job["summary"]["cells"]["per_mm2"]) ** 0.5 * 1e3 / MPP)
    for label, query in [
        (", as the viewer requests it", "measurements=score"),
        (", by a draft classifier", f"measurements=score&{draft}"),
        (", with all measurements", ""),
    ]:
        boxes = (
            f"{x},{y},{x + side},{y + side}" for x, y in sample_points(BBOX_REQUEST_COUNT, side)
        )
        routes = (f"cells.geojson?geometry=outline&bbox={box}&{query}" for box in boxes)
        yield measure_latency(f"bbox of 5,000 outlines, as gzipped GeoJSON{label}", routes)

    for label, route in [
        ("hotspots of a class", "hotspots.geojson?hotspot_class=nucleus"),
        ("hotspots of the positive percentage", "hotspots.geojson?dab_thresholds=0.1,0.2,0.3"),
        ("the summary, for other DAB thresholds", "summary.json?dab_thresholds=0.1,0.2,0.3"),
        ("the summary, by a draft classifier", f"summary.json?{draft}"),
    ]:
        # The server keeps the last hotspots, so each request differs.
        yield measure_latency(label, (f"{route}&hotspot_count={count}" for count in range(1, 6)))
