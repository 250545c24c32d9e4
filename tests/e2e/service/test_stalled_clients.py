"""Slow and stalled clients. LAMELLA_FAULTS=full runs these at full size; -rP prints the figures."""

import contextlib
import os
import resource
import socket
import statistics
import time

import httpx
import numpy as np
import psutil
import pytest
import tifffile

from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import has_exited, wait_until
from tests.e2e.support.server import Server

IS_FULL = os.environ.get("LAMELLA_FAULTS") == "full"
CLIENT_COUNT, JOB_COUNT, REGION_COUNT = (1000, 200, 5000) if IS_FULL else (70, 5, 100)


@pytest.fixture
def open_connections():
    """Yields a function that opens connections, sends text on each, and reads nothing."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    def connect(server, text):
        connection = stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", httpx.URL(server.url).port))
        connection.sendall(text.encode())
        return connection

    with contextlib.ExitStack() as stack:
        yield lambda server, text, count: [connect(server, text) for _ in range(count)]


def format_request(route):
    return f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n"


def count_sockets(server):
    return len(psutil.Process(server.process.pid).net_connections())


def report_usage(server, job):
    """Asserts that the job's status is served, and prints its latency and the peak memory."""
    route = f"/v1/jobs/{job['id']}"
    durations = [server.get(route).raise_for_status().elapsed for _ in range(50)]
    with open(f"/proc/{server.process.pid}/status") as file:
        (peak,) = (line.split()[1] for line in file if line.startswith("VmHWM"))
    milliseconds = [duration.total_seconds() * 1e3 for duration in durations]
    print(f"status: median {statistics.median(milliseconds):.1f} ms, ", end="")
    print(f"slowest {max(milliseconds):.0f} ms; peak memory {int(peak) / 1000:.0f} MB")


def test_stalled_downloads_block_nothing_and_are_closed(slide_root, tmp_path, open_connections):
    with Server(slide_root, tmp_path, "--client-timeout", 20 if IS_FULL else 5) as server:
        job = server.run_job("sample.svs", min_score=0.02)
        expected = server.get_job_file(job, "cells.geojson").content
        assert len(expected) > 600_000
        open_connections(
            server, format_request(f"/v1/jobs/{job['id']}/cells.geojson"), CLIENT_COUNT
        )
        report_usage(server, job)
        assert server.get_job_file(job, "cells.geojson").content == expected
        report_usage(server, job)
        wait_until(lambda: count_sockets(server) <= 2)


def test_unfinished_requests_are_evicted_and_time_out(slide_root, tmp_path, open_connections):
    flags = ["--max-connections", CLIENT_COUNT - 30, "--client-timeout", 20 if IS_FULL else 3]
    with Server(slide_root, tmp_path, *flags) as server:
        head = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        job = server.submit_job("field.tif", tasks="tissue")
        (upload,) = open_connections(server, head, 1)
        assert server.get("/healthz").status_code == 200
        open_connections(server, "GET /healthz HTTP/1.1\r\nHost: loc", CLIENT_COUNT)
        assert httpx.get(f"{server.url}/healthz", trust_env=False).status_code == 200
        assert count_sockets(server) <= CLIENT_COUNT - 28
        report_usage(server, job)
        assert upload.recv(12) == b"HTTP/1.1 408"
        wait_until(lambda: count_sockets(server) <= 2)


def test_every_event_stream_gets_the_last_event(slide_root, tmp_path, open_connections):
    with Server(slide_root, tmp_path) as server:
        server.wait_until_ready()
        server.find_analysis_process().suspend()
        job = server.submit_job("field.tif")
        request = format_request(f"/v1/jobs/{job['id']}/events")
        connections = open_connections(server, request, 2 * CLIENT_COUNT)
        assert all(connection.recv(12) == b"HTTP/1.1 200" for connection in connections)
        server.post(f"/v1/jobs/{job['id']}/cancel")
        for connection in connections:
            assert any(b'"status":"cancelled"' in line for line in connection.makefile("rb"))
        report_usage(server, job)


def test_list_of_jobs_with_many_regions_is_complete(slide_root, tmp_path):
    origins = [(index % 100 * 5, index // 100 * 5) for index in range(REGION_COUNT)]
    region = [make_rectangle(x, y, x + 4, y + 4) for x, y in origins]
    with Server(slide_root, tmp_path) as server:
        batch = server.run_batch(
            [{"slide": "field.tif"}] * JOB_COUNT, region=region, tasks="tissue"
        )
        jobs = server.get("/v1/jobs").json()
        assert [len(job["summary"]["regions"]) for job in jobs] == [REGION_COUNT] * JOB_COUNT
        report_usage(server, batch["slides"][0])


def test_abandoned_thumbnails_stop_and_delay_no_submission(slide_root, tmp_path, open_connections):
    path, side = slide_root / "flat-60000.tif", 60_000
    tile = np.full((512, 512, 3), 200, "uint8")
    tifffile.imwrite(tmp_path / "tile.tif", tile, tile=(512, 512), compression="zlib")
    with tifffile.TiffFile(tmp_path / "tile.tif") as tiff:
        encoded_tile, _ = next(tiff.filehandle.read_segments(*get_extents(tiff.pages[0])))
    tiles = (encoded_tile for _ in range((side // 512 + 1) ** 2))
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (512, 512)}
    tifffile.imwrite(path, tiles, compression="zlib", photometric="rgb", **layout)
    with Server(slide_root, tmp_path / "data") as server:
        server.wait_until_ready()
        request = format_request(f"/v1/slides/thumbnail.jpeg?path={path.name}")
        connections = open_connections(server, request, 4)
        wait_until(lambda: len(server.get_children()) >= 6)
        assert server.post_job("field.tif", tasks="tissue").status_code == 202
        children, start_time = server.get_children(), time.monotonic()
        for connection in connections:
            connection.close()
        wait_until(lambda: sum(map(has_exited, children)) >= 4)
        print(f"the renderers stopped after {time.monotonic() - start_time:.1f} s")
    path.unlink()


def get_extents(page):
    return page.dataoffsets, page.databytecounts
