"""Runs `lamella serve` on an ephemeral loopback port, and wraps its HTTP API."""

import contextlib
import csv
import io
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image
from shapely.geometry import shape

from .program import Daemon, wait_until


def get_problem_detail(response, expected_status):
    """Asserts that `response` is a problem document, and returns its `detail`."""
    assert response.status_code == expected_status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == expected_status
    return response.json()["detail"]


def decode_image(response):
    assert response.status_code == 200, response.text
    return Image.open(io.BytesIO(response.content))


class Server(Daemon):
    def __init__(self, slide_root, data_directory, *arguments, env=None):
        self.slide_root, self.data_directory = Path(slide_root), Path(data_directory)
        self.arguments = arguments
        flags = ["--slides", slide_root, "--data", data_directory, "--listen", "127.0.0.1:0"]
        super().__init__(["serve", *flags, *arguments], env)

    def start(self):
        super().start()
        self.url = self.startup_line.split()[-1]
        self.http = httpx.Client(base_url=self.url, timeout=600, trust_env=False, verify=False)
        self.get, self.post, self.delete = self.http.get, self.http.post, self.http.delete

    def wait_until_ready(self):
        wait_until(lambda: self.get("/readyz").status_code == 200)

    def kill(self):
        super().kill()
        self.http.close()

    def find_analysis_process(self):
        """Returns the child process that has loaded ONNX Runtime, or None."""
        for child in self.get_children():
            with contextlib.suppress(psutil.Error):
                if any("onnxruntime" in mapping.path for mapping in child.memory_maps()):
                    return child
        return None

    def post_job(self, slide, wait=None, **options):
        """Returns the response, whatever its status."""
        query = {"wait": wait} if wait else {}
        return self.post("/v1/jobs", params=query, json={"slide": str(slide), **options})

    def submit_job(self, slide, **options):
        response = self.post_job(slide, **options)
        assert response.status_code == 202, response.text
        return response.json()

    def get_job(self, job):
        return self.get(f"/v1/jobs/{job['id']}").json()

    def wait_for_job(self, job):
        """Returns the job when it reaches a terminal status."""
        wait_until(lambda: self.get_job(job)["status"] not in ("queued", "running"), timeout=600)
        return self.get_job(job)

    def run_job(self, slide, **options):
        job = self.post_job(slide, wait=600, **options).json()
        assert job["status"] == "done", job
        return job

    def submit_batch(self, rows, wait=0, **options):
        response = self.post("/v1/batches", params={"wait": wait}, json={"slides": rows, **options})
        assert response.status_code in (200, 202), response.text
        return response.json()

    def run_batch(self, rows, **options):
        batch = self.submit_batch(rows, wait=600, **options)
        assert batch["status"] == "done", batch
        return batch

    def get_batch(self, batch):
        return self.get(f"/v1/batches/{batch['id']}").json()

    def get_batch_table(self, batch, name="counts.csv"):
        response = self.get(f"/v1/batches/{batch['id']}/{name}").raise_for_status()
        return list(csv.DictReader(io.StringIO(response.text)))

    def count_cells(self, slide, **options):
        return self.run_job(slide, **options)["summary"]["cells"]["count"]

    def get_job_file(self, job, name, **query):
        response = self.get(f"/v1/jobs/{job['id']}/{name}", params=query)
        assert response.status_code == 200, response.text
        return response

    def get_cells(self, job, **query):
        """Returns sorted rows of x0, y0, x1, y1 and score."""
        lines = self.get_job_file(job, "cells.csv", **query).text.splitlines()[1:]
        rows = sorted([float(value) for value in line.split(",")[:5]] for line in lines)
        return np.array(rows).reshape(-1, 5)

    def get_geometries(self, job, layer):
        features = self.get_job_file(job, f"{layer}.geojson").json()["features"]
        return [shape(feature["geometry"]) for feature in features]


def submit_and_wait_for_progress(server, slide="long.tif", **options):
    """Returns a running job that has stored at least one block of cells."""
    job = server.submit_job(slide, **options)
    wait_until(lambda: server.get_job(job)["progress"] > 0.06)
    assert server.get_job(job)["status"] == "running"
    return job
