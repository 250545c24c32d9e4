"""An I/O error of the slide's storage is retried, and is never stored as a damaged tile."""

import errno
import subprocess
from pathlib import Path

import pytest
import tifffile

from tests.e2e.support import slides
from tests.e2e.support.server import Server


@pytest.fixture(scope="module")
def preload_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "failing_reads.so"
    source = Path(__file__).parent / "support/failing_reads.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


def start_server(directory, library, compression, error_number, failure_count):
    """The slide has so many tiles that one lost tile would be under the limit for damage."""
    path = directory / "slide.flaky.tif"
    slides.write_tiled_tiff(path, slides.make_mosaic(3, 3), compression=compression)
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[14] + tiff.pages[0].databytecounts[14] // 2
    (directory / "tokens").mkdir()
    for index in range(failure_count):
        (directory / f"tokens/{index}").touch()
    env = {
        "LD_PRELOAD": str(library),
        "FAIL_OFFSET": str(offset),
        "FAIL_TOKENS": str(directory / "tokens"),
        "FAIL_ERRNO": str(error_number),
    }
    return Server(directory, directory / "data", env=env)


@pytest.mark.parametrize(
    ("compression", "error_number"), [("jpeg", errno.EIO), ("zlib", errno.ESTALE)]
)
def test_transient_error_is_retried(tmp_path, preload_library, compression, error_number):
    with start_server(tmp_path, preload_library, compression, error_number, 3) as server:
        summary = server.run_job("slide.flaky.tif", tasks="tissue")["summary"]
    assert not any((tmp_path / "tokens").iterdir())
    assert summary["unread"]["area_mm2"] == 0 and summary["warnings"] == []


def test_persistent_error_fails_the_job_and_stores_nothing(tmp_path, preload_library):
    with start_server(tmp_path, preload_library, "jpeg", errno.EIO, 200) as server:
        job = server.wait_for_job(server.submit_job("slide.flaky.tif", tasks="tissue"))
        assert job["status"] == "failed" and "Input/output error" in job["error"]
        assert "damaged" not in job["error"]
        assert not list(tmp_path.glob("data/results/*.sqlite"))


def test_damaged_tile_reports_the_decoder_message(server, slide_root):
    path = slides.write_tiled_tiff(slide_root / "one-bad-tile.tif", slides.make_mosaic(3, 3))
    slides.corrupt_tiles(path, [14])
    (warning,) = server.run_job(path, tasks="tissue")["summary"]["warnings"]
    assert "damaged" in warning and "JPEG" in warning
