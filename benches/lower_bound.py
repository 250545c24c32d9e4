"""The lower bound of a job: its inference, and one decode of each slide tile on tissue."""

import functools
import json
import os
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tifffile
from numpy.typing import NDArray
from PIL import Image

from benches.measure import CORE_COUNT, measure_seconds
from tests.e2e.support import slides
from tests.e2e.support.program import REPOSITORY_ROOT

WINDOW_SIZE = 1024


def read_card(model: str) -> dict[str, Any]:
    return tomllib.loads((REPOSITORY_ROOT / f"models/{model}.toml").read_text())


def resize_mask(mask: Image.Image, width: int, height: int) -> NDArray[np.float32]:
    """An output pixel is non-zero if it covers any non-zero pixel of `mask`."""
    return np.asarray(mask.convert("F").resize((width, height), Image.Resampling.BOX))


def count_segmenter_tiles(mask_path: Path) -> int:
    card, mask = read_card("artefacts"), Image.open(mask_path)
    scale = np.divide(json.loads(mask.info["lamella"])["mpp"], card["mpp"])
    tissue, size = resize_mask(mask, *np.round(scale * mask.size).astype(int)), card["tile"]
    rows, columns = (range(0, max(length - size // 2, 1), size // 2) for length in tissue.shape)
    return sum(bool(tissue[y : y + size, x : x + size].any()) for y in rows for x in columns)


def measure_inference(detector_pixel_count: int, mask_path: Path) -> float:
    """The detector's pixels are those of the job's windows, with their halos."""
    window_count = detector_pixel_count / WINDOW_SIZE**2
    run_count = max(round(window_count / CORE_COUNT), 1) * CORE_COUNT
    detector_seconds = measure_model("nuclei", WINDOW_SIZE, run_count) * window_count / run_count
    tile_size, tile_count = read_card("artefacts")["tile"], count_segmenter_tiles(mask_path)
    return detector_seconds + measure_model("artefacts", tile_size, tile_count)


def measure_model(model: str, tile_size: int, tile_count: int) -> float:
    """Uses one single-threaded session per core, which is the fastest configuration."""
    card = read_card(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    path = REPOSITORY_ROOT / "models" / card["files"]["int8"]["path"]
    sessions = [onnxruntime.InferenceSession(path, options) for _ in range(CORE_COUNT)]
    pixels = slides.make_mosaic(2, 2)[:tile_size, :tile_size]
    inputs = {sessions[0].get_inputs()[0].name: pixels[None].copy()}

    def run_session(run_count: int, session: onnxruntime.InferenceSession) -> None:
        for _ in range(run_count):
            session.run(None, inputs)

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        list(pool.map(functools.partial(run_session, 3), sessions))
        run_shard = functools.partial(run_session, tile_count // CORE_COUNT)
        return measure_seconds(lambda: list(pool.map(run_shard, sessions)))


def measure_decoding(slide: Path, mask_path: Path) -> float:
    with tifffile.TiffFile(slide) as tiff, slide.open("rb") as file:
        page = tiff.pages.first
        row_count, column_count = page.chunked[:2]
        tile_mask = resize_mask(Image.open(mask_path), column_count, row_count)
        indices = [int(index) for index in np.flatnonzero(tile_mask)]
        compressed_tiles = [
            os.pread(file.fileno(), page.databytecounts[index], page.dataoffsets[index])
            for index in indices
        ]

        def decode_tile(data: bytes, index: int) -> None:
            page.decode(data, index, jpegtables=page.jpegtables)

        with ThreadPoolExecutor(CORE_COUNT) as pool:
            return measure_seconds(lambda: list(pool.map(decode_tile, compressed_tiles, indices)))
