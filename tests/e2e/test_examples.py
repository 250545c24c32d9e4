"""The programs in examples/."""

import functools
import http.server
import json
import re
import shutil
import subprocess
import sys
import threading

from playwright.sync_api import expect

from tests.e2e.support.program import BINARY, REPOSITORY_ROOT, SAMPLE_SLIDE, read_counts
from tests.e2e.support.server import Server

EXAMPLES = REPOSITORY_ROOT / "examples"


def test_curl_example_downloads_all_layers(server, sample_job, tmp_path):
    stdout = subprocess.check_output([EXAMPLES / "curl.sh", server.url, "sample.svs"], cwd=tmp_path)
    assert json.loads(stdout) == sample_job["summary"]["cells"]
    for layer in ["cells", "artefacts", "tissue"]:
        assert (tmp_path / f"{layer}.geojson").read_bytes() == server.get_job_file(
            sample_job, f"{layer}.geojson"
        ).content


def test_geopandas_example_prints_cell_count(server, sample_job):
    command = [sys.executable, EXAMPLES / "cells_in_geopandas.py", server.url, "sample.svs"]
    assert subprocess.check_output(command, text=True).startswith(
        f"{sample_job['summary']['cells']['count']} cells"
    )


def test_slurm_array_tasks_share_output_directory(slide_root, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/lamella").symlink_to(BINARY)
    copies = [
        shutil.copy(slide_root / "field.tif", tmp_path / f"slide {task}.tif") for task in range(4)
    ]
    (tmp_path / "slides.txt").write_text("".join(f"{copy}\n" for copy in copies))
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "SLURM_CPUS_PER_TASK": "1"}
    command = [EXAMPLES / "slurm.sh", "slides.txt", "results"]
    tasks = [
        subprocess.Popen(command, cwd=tmp_path, env=env | {"SLURM_ARRAY_TASK_ID": task})
        for task in "1234"
    ]
    assert [task.wait() for task in tasks] == [0] * 4
    assert [row["status"] for row in read_counts(tmp_path / "results")] == ["done"] * 4


def test_overlay_example_loads_tiles_cross_origin(page, slide_root, tmp_path):
    shutil.copy(EXAMPLES / "overlay.html", tmp_path)
    shutil.copy(SAMPLE_SLIDE.parents[1] / "vendor/openseadragon.min.js", tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as page_server:
        threading.Thread(target=page_server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{page_server.server_port}"
        with Server(
            slide_root, tmp_path / "data", "--allow-origin", origin, "--token", "secret"
        ) as server:
            with page.expect_response(re.compile("overlays/cells/image_files")) as tile:
                page.goto(f"{origin}/overlay.html#server={server.url}&slide=field.tif&token=secret")
            assert tile.value.ok
            expect(page.locator("#status")).to_have_text(re.compile(r"\d+ cells"))
            page.goto("about:blank")
        page_server.shutdown()
