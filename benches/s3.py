"""A real slide from S3 with added latency, against the same slide on disk."""

import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benches.analysis import compute_medians
from benches.lower_bound import resize_mask
from benches.measure import Settings, print_table, run_command
from tests.e2e.support.program import BINARY
from tests.e2e.support.s3 import Proxy, SeaweedFS, find_seaweedfs

SLIDE = "slides/resection-he-20x.svs"
LATENCY_SECONDS = 0.02


def count_required_bytes(slide: Path, mask_path: Path) -> int:
    """Of the tiles that touch tissue, at every level. Halos and glass are not counted."""
    byte_count = 0
    with tifffile.TiffFile(slide) as tiff:
        for page in tiff.pages:
            if isinstance(page, tifffile.TiffPage) and page.is_tiled:
                row_count, column_count = page.chunked[:2]
                tile_mask = resize_mask(Image.open(mask_path), column_count, row_count)
                byte_count += int(np.asarray(page.databytecounts)[tile_mask.ravel() > 0].sum())
    return byte_count


def measure_pair(settings: Settings, proxy: Proxy, url: str) -> list[float]:
    """The two runs alternate, so that a change in the machine's load affects both."""
    slide = settings.data_directory / SLIDE
    directory = Path(tempfile.mkdtemp(dir=settings.temporary_directory))
    variables = [f"{name}={value}" for name, value in proxy.get_environment(directory).items()]
    proxy.requests.clear()
    usages = []
    for name, source in [("local", slide), ("s3", url)]:
        flags = ["--out", directory / name, "--export", "tissue.png", "--device", settings.device]
        usages.append(run_command("env", "-i", *variables, BINARY, "analyze", source, *flags)[0])
    local, remote = (directory / name / slide.name for name in ("local", "s3"))
    if (local / "cells.geojson").read_bytes() != (remote / "cells.geojson").read_bytes():
        raise RuntimeError(f"{url} and {slide} give different cells")
    byte_ratio = proxy.count_bytes() / count_required_bytes(slide, local / "tissue.png")
    return [
        *(usages[0].seconds, usages[1].seconds, usages[1].seconds / usages[0].seconds),
        *(len(proxy.requests), proxy.count_bytes() / 1e6, byte_ratio, usages[1].peak_megabytes),
    ]


def measure_s3(settings: Settings) -> None:
    if not find_seaweedfs():
        print("\nThe S3 section is skipped, because SeaweedFS is not installed.")
        return
    with (
        SeaweedFS(settings.temporary_directory) as seaweedfs,
        Proxy(seaweedfs, LATENCY_SECONDS) as proxy,
    ):
        url = seaweedfs.upload(settings.data_directory / SLIDE, Path(SLIDE))
        row = compute_medians(lambda: measure_pair(settings, proxy, url))
    columns = [
        "local, s",
        "S3, s",
        "ratio",
        "requests",
        "MB",
        "over the tiles on tissue",
        "peak MB",
    ]
    print_table(f"S3 with {LATENCY_SECONDS * 1e3:.0f} ms of latency, equal cells", columns, [row])
