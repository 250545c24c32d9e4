"""Damaged results, changed slides, retention, backups, the read-only token and webhooks."""

import hmac
import http.server
import json
import os
import queue
import shutil
import threading

import numpy as np
import pytest

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import run_lamella, wait_until
from tests.e2e.support.server import Server, get_problem_detail, submit_and_wait_for_progress


@pytest.fixture
def root(tmp_path):
    (tmp_path / "slides").mkdir()
    slides.write_tiled_tiff(tmp_path / "slides/a.tif", slides.crop_tissue(256))
    return tmp_path / "slides"


def list_results(server):
    return list(server.data_directory.glob("results/*.sqlite"))


def list_job_ids(server, **query):
    return [job["id"] for job in server.get("/v1/jobs", params=query).raise_for_status().json()]


def test_damaged_result_is_recomputed_unless_its_slide_is_gone(root, tmp_path):
    with Server(root, tmp_path / "data") as server:
        job = server.run_job("a.tif")
        route = f"/v1/jobs/{job['id']}/cells.csv"
        expected, (path,) = server.get(route).content, list_results(server)
        for damage in [
            lambda: os.truncate(path, path.stat().st_size // 2),
            lambda: path.write_bytes(path.read_bytes()[:-3000] + bytes(3000)),
            lambda: os.truncate(path, 0),
            path.unlink,
        ]:
            damage()
            assert "being recomputed" in get_problem_detail(server.get(route), 409)
            assert server.wait_for_job(job)["status"] == "done"
            assert server.get(route).content == expected

        path.unlink()
        (root / "a.tif").unlink()
        assert "cannot be recomputed" in get_problem_detail(server.get(route), 409)
        assert server.get_job(job)["summary"]["cells"] == job["summary"]["cells"]


def test_only_a_change_of_content_changes_a_slide(root, tmp_path):
    with Server(root, tmp_path / "data") as server:
        job = server.run_job("a.tif", region=make_rectangle(0, 0, 99, 99), min_score=0.4)
        assert job["has_region"] and "region" not in job["options"]
        assert (job["options"]["min_score"], job["options"]["detector"]) == (0.4, "nuclei")
        (root / "link.tif").hardlink_to(root / "a.tif")
        (root / "a.tif").chmod(0o600)
        assert not server.get_job(job)["slide_changed"]
        server.run_job("link.tif", region=make_rectangle(0, 0, 99, 99), min_score=0.4)
        assert len(list_results(server)) == 1

        slides.write_tiled_tiff(root / "a.tif", slides.crop_tissue(128))
        assert server.get_job(job)["slide_changed"]
        assert server.get("/v1/jobs?slide=a.tif").json()[0]["slide_changed"]
        (root / "a.tif").unlink()
        for slide in ["a.tif", str(root / "a.tif")]:
            assert list_job_ids(server, slide=slide) == [job["id"]]


def test_slide_info_reports_fluorescence(server, slide_root):
    slides.write_tiled_tiff(slide_root / "dark-info.tif", (255 - slides.crop_tissue()) // 8)
    for name, expected in [("dark-info.tif", True), ("sample.svs", False)]:
        assert server.get(f"/v1/slides/info?path={name}").json()["is_fluorescence"] == expected


def test_region_at_the_vertex_limit_in_open_rings_is_analysed(server):
    angles = np.linspace(0, 2 * np.pi, 200_000, endpoint=False)
    ring = 256 + 200 * np.column_stack([np.cos(angles), np.sin(angles)])
    region = {"type": "Polygon", "coordinates": [ring.tolist()]}
    (measures,) = server.run_job("field.tif", region=region, tasks="tissue")["summary"]["regions"]
    assert measures["area_mm2"] == pytest.approx(np.pi * 0.1**2, rel=1e-3)


def test_bulk_deletion_and_metrics(root, tmp_path):
    with Server(root, tmp_path / "data") as server:
        jobs = [server.run_job("a.tif") for _ in range(2)]
        metrics = dict(line.rsplit(" ", 1) for line in server.get("/metrics").text.splitlines())
        assert int(metrics["lamella_results_bytes"]) == list_results(server)[0].stat().st_size
        assert (
            float(metrics["lamella_tissue_mm2_total"]) == jobs[0]["summary"]["tissue"]["area_mm2"]
        )
        assert metrics['lamella_queue_wait_seconds_count{queue="interactive"}'] == "2"

        assert "older_than_days" in get_problem_detail(server.delete("/v1/jobs"), 400)
        for query, count in [("older_than_days=1", 0), ("status=failed", 0), ("slide=a.tif", 2)]:
            assert server.delete(f"/v1/jobs?{query}").json() == {"deleted_count": count}
        assert list_job_ids(server) == list_results(server) == []


def test_retention_by_size_keeps_the_newest_result_and_by_age_none(root, tmp_path):
    with Server(root, tmp_path / "data", "--retain-gigabytes", 1e-6) as server:
        jobs = [server.run_job("a.tif", tasks=tasks) for tasks in ("tissue", "cells")]
        wait_until(lambda: list_job_ids(server) == [jobs[1]["id"]])
        assert len(list_results(server)) == 1
    with Server(root, tmp_path / "data", "--retain-days", 1 / 86_400) as server:
        wait_until(lambda: list_job_ids(server) == list_results(server) == [])


def test_backup_of_a_running_server_is_restored(slow_server, slide_root, tmp_path):
    batch = slow_server.run_batch([{"slide": "field.tif"}])
    done_job, running_job = batch["slides"][0], submit_and_wait_for_progress(slow_server)
    flags = ["--data", slow_server.data_directory, "--out", tmp_path / "backup"]
    run_lamella("backup", *flags)
    assert "not an empty directory" in run_lamella("backup", *flags, expect_success=False).stderr
    expected = slow_server.get_job_file(done_job, "cells.csv").content
    expected_table = slow_server.get_batch_table(batch)
    slow_server.kill()
    shutil.rmtree(slow_server.data_directory)

    assert (tmp_path / "backup/review.sqlite").exists()
    with Server(slide_root, tmp_path / "backup") as server:
        assert server.get_job_file(done_job, "cells.csv").content == expected
        assert server.get_batch_table(batch) == expected_table
        assert server.wait_for_job(running_job)["status"] == "done"


def test_read_token_views_and_allowed_origin_frames(root, tmp_path):
    env = {"LAMELLA_TOKEN": "write", "LAMELLA_READ_TOKEN": "read"}
    with Server(
        root, tmp_path / "data", "--allow-origin", "https://lims.example", env=env
    ) as server:
        server.post("/v1/session", headers={"Authorization": "Bearer write"})
        job = server.run_job("a.tif")
        response = server.post("/v1/session", headers={"Authorization": "Bearer read"})
        assert response.headers["x-lamella-role"] == "reader"
        route = f"/v1/jobs/{job['id']}"
        assert server.post(f"{route}/counts", json=make_rectangle(0, 0, 9, 9)).status_code == 200
        assert "read-only" in get_problem_detail(server.delete(route), 403)
        assert "read-only" in get_problem_detail(server.post_job("a.tif"), 403)
        policy = server.get("/").headers["content-security-policy"]
        assert "frame-ancestors https://lims.example;" in policy


@pytest.fixture
def receiver():
    """Yields its URL and a queue of requests. It responds to the first with a redirect."""
    requests, statuses = queue.Queue(), iter([307])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(next(statuses, 204))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            requests.put((self.path, self.headers, body))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield f"http://127.0.0.1:{listener.server_port}", requests
        listener.shutdown()


def test_webhook_is_signed_retried_and_confined_to_its_prefix(root, tmp_path, receiver):
    url, requests = receiver
    flags = ["--webhook-prefix", f"{url}/hooks/", "--webhook-secret", "key"]
    with Server(root, tmp_path / "data", *flags) as server:
        response = server.post_job("a.tif", webhook=f"{url}/hooks/../elsewhere")
        assert "--webhook-prefix" in get_problem_detail(response, 422)
        job = server.run_job("a.tif", tasks="tissue", webhook=f"{url}/hooks/job")
        deliveries = [requests.get(timeout=60)]
        server.kill()
        server.start()
        deliveries.append(requests.get(timeout=60))
        batch = server.run_batch([{"slide": "absent.tif"}], webhook=f"{url}/hooks/batch")
        deliveries.append(requests.get(timeout=60))

    expected = [("job", job), ("job", job), ("batch", batch)]
    for (path, headers, body), (kind, subject) in zip(deliveries, expected, strict=True):
        assert path == f"/hooks/{kind}"
        assert json.loads(body) == {"type": kind, "id": subject["id"], "status": "done"}
        digest = hmac.digest(b"key", f"{headers['x-lamella-timestamp']}.".encode() + body, "sha256")
        assert headers["x-lamella-signature"] == f"sha256={digest.hex()}"
