"""Logs, responses and telemetry must not disclose identifiers."""

import json
import shutil

from tests.e2e.support import slides
from tests.e2e.support.program import SAMPLE_SLIDE, run_lamella
from tests.e2e.support.server import Server


def test_logs_and_responses_omit_names_and_metadata(slide_root, tmp_path):
    path = slides.write_tiled_tiff(
        slide_root / "Ms-Example.svs",
        slides.crop_tissue(),
        description="Aperio\n|MPP = 0.5|Patient = P-4711",
    )
    shutil.copy(
        slides.corrupt_tiles(shutil.copy(path, tmp_path / "copy"), range(4)),
        slide_root / "Mr-Example.svs",
    )
    with Server(
        slide_root,
        tmp_path / "data",
        env={"LAMELLA_LOG_FORMAT": "json", "LAMELLA_LOG": "lamella=debug"},
    ) as server:
        job, info = server.run_job(path), server.get("/v1/slides/info", params={"path": path.name})
        assert server.post_job("Mr-Example.svs", wait=60).json()["status"] == "failed"
        assert "4711" not in json.dumps(job) + info.text
        log = server.read_log()
    assert "Example" not in log and "4711" not in log
    spans = [json.loads(line).get("span", {}) for line in log.splitlines()]
    assert any(span.get("job_id") == job["id"] for span in spans)
    assert any(span.get("request_id") == info.headers["x-request-id"] for span in spans)
    assert (tmp_path / "data").stat().st_mode & 0o077 == 0


def test_runtime_writes_no_telemetry(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    for command in [["analyze", SAMPLE_SLIDE, "--out", tmp_path / "out"], ["--version"]]:
        run_lamella(*command, env={"HOME": str(home)})
    assert list(home.iterdir()) == []
