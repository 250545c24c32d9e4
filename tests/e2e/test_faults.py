"""Seeded fault injection and load tests. LAMELLA_FAULTS=full runs them at full size."""

import collections
import concurrent.futures
import contextlib
import os
import random
import re
import shutil
import socket
import time

import httpx
import psutil
import pytest
import tifffile

from tests.e2e.support import slides
from tests.e2e.support.program import SAMPLE_SLIDE
from tests.e2e.support.server import Server

IS_FULL = os.environ.get("LAMELLA_FAULTS") == "full"
KILL_COUNT, JOB_COUNT, CLIENT_COUNT, ROUND_COUNT, CORRUPT_SLIDE_COUNT = (
    (50, 500, 64, 30, 200) if IS_FULL else (6, 60, 16, 6, 30)
)
# Matches the error of a job whose subprocess crashed.
CRASH_PATTERN = re.compile(r"ended \(|SIG[A-Z]+|exit status|panic")


def test_random_kills_do_not_lose_or_change_results(server, slide_root, tmp_path):
    rng, jobs = random.Random(1), []
    path = slides.write_tiled_tiff(slide_root / "killed.tif", slides.make_mosaic(4, 3))
    expected = server.get_job_file(server.run_job(path), "cells.geojson").content
    with Server(slide_root, tmp_path) as killed_server:
        for kill_index in range(KILL_COUNT):
            if not killed_server.get("/v1/jobs?status=queued").json():
                jobs.append(
                    killed_server.submit_job(
                        shutil.copy(path, slide_root / f"killed-{kill_index}.tif")
                    )
                )
            time.sleep(rng.choice([0.05, 0.5, 1.5, 1.5]) * rng.random())
            if rng.random() < 0.3:
                for child in killed_server.get_children():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()
            killed_server.kill()
            killed_server.start()
        assert len(killed_server.get("/v1/jobs").json()) == len(jobs)
        for job in jobs:
            assert (
                killed_server.get_job_file(killed_server.wait_for_job(job), "cells.geojson").content
                == expected
            )


def test_concurrent_load_causes_no_5xx_or_memory_growth(slide_root, tmp_path):
    names = [
        shutil.copy(slide_root / "field.tif", slide_root / f"queued-{index}.tif")
        for index in range(JOB_COUNT)
    ]
    with Server(slide_root, tmp_path) as server:
        job_route = f"/v1/jobs/{server.run_job('long.tif', overlap=0, min_score=0.05)['id']}"
        routes = [
            f"{job_route}/cells.parquet",
            f"{job_route}/cells.csv?bbox=0,0,900,900",
            f"{job_route}/overlays/cells/image_files/9/0_0.png",
            "/v1/slides/image_files/12/4_7.jpeg?path=sample.svs",
            "/v1/jobs?limit=50",
            "/metrics",
        ]

        def disconnect_during_download():
            address = httpx.URL(server.url)
            with socket.create_connection((address.host, address.port)) as connection:
                connection.sendall(
                    f"GET {job_route}/cells.geojson HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
                )
                return int(connection.recv(4096).split()[1])

        def send_request(index):
            return (
                disconnect_during_download()
                if index % 4 == 0
                else server.get(routes[index % 7 % len(routes)]).status_code
            )

        def measure_memory_mb():
            processes = [psutil.Process(server.process.pid), *server.get_children()]
            return sum(process.memory_full_info().uss for process in processes) / 2**20

        statuses, memory_samples = collections.Counter(), []
        with concurrent.futures.ThreadPoolExecutor(CLIENT_COUNT) as clients:
            analysis_process = server.find_analysis_process()
            # Suspend the analysis process so that all jobs are queued simultaneously.
            analysis_process.suspend()
            jobs = list(clients.map(lambda name: server.submit_job(name, overlap=0), names))
            assert len(server.get("/v1/jobs?status=queued").json()) >= JOB_COUNT - 1
            analysis_process.resume()
            for _ in range(ROUND_COUNT):
                statuses.update(clients.map(send_request, range(JOB_COUNT)))
                memory_samples.append(round(measure_memory_mb()))
        counts = {server.wait_for_job(job)["summary"]["cells"]["count"] for job in jobs}
        print(f"statuses: {dict(statuses)}; MB after each round: {memory_samples}")
        print(f"MB at the end: {measure_memory_mb():.0f}")
    assert set(statuses) == {200} and len(counts) == 1
    # The first rounds fill the caches.
    assert (
        max(memory_samples[ROUND_COUNT // 2 :])
        < 1.15 * max(memory_samples[: ROUND_COUNT // 2]) + 30
    )


def corrupt_bytes(original, rng):
    data = bytearray(original)
    if rng.random() < 0.3:
        return data[: rng.randrange(len(data))]
    # TIFF directories are at the start or end of the file, where a bit flip has most effect.
    offsets = rng.choice([range(len(data)), range(600), range(len(data) - 3000, len(data))])
    for _ in range(rng.choice([1, 3, 30])):
        data[rng.choice(offsets)] ^= 1 << rng.randrange(8)
    return data


def test_corrupt_slides_are_rejected_or_report_unread_area(slide_root, tmp_path):
    rng, outcomes, pixels = random.Random(2), collections.Counter(), slides.make_mosaic(2, 2)
    tifffile.imwrite(
        slide_root / "intact.ome.tif", pixels, tile=(128, 128), byteorder=">", compression="zlib"
    )
    originals = [
        slides.write_tiled_tiff(slide_root / "intact.tif", pixels, levels=2),
        slides.write_tiled_tiff(
            slide_root / "intact.svs", pixels, levels=2, compression=33005, **slides.APERIO_TAGS
        ),
        slides.write_image(slide_root / "intact.png", pixels),
        slide_root / "intact.ome.tif",
        shutil.copy(SAMPLE_SLIDE, slide_root / "intact-rgb.svs"),
    ]
    with Server(slide_root, tmp_path, "--stall-timeout", 20) as server:
        options = {"mpp": 0.5, "overlap": 0, "tasks": ["cells"]}
        reference_summaries = {
            path: server.run_job(path, **options)["summary"] for path in originals
        }
        for index in range(CORRUPT_SLIDE_COUNT):
            original = originals[index % len(originals)]
            path = slide_root / f"corrupt-{index}-{original.name}"
            path.write_bytes(corrupt_bytes(original.read_bytes(), rng))
            response = server.post_job(path, wait=120, **options)
            job = response.json()
            assert response.status_code in (200, 422), (path, job)
            message = job.get("detail") or job["error"]
            if message:
                assert "no progress" not in message, path
                assert not CRASH_PATTERN.search(message), (path, message)
                outcomes["rejected"] += 1
            elif job["summary"]["unread"]["area_mm2"]:
                outcomes["loss reported"] += 1
            else:
                # JPEG has no checksum, so a flipped bit can change a tile that still decodes.
                outcomes["complete"] += 1
                assert job["summary"]["cells"]["count"] == pytest.approx(
                    reference_summaries[original]["cells"]["count"], rel=0.05
                ), path
        assert server.count_cells("field.tif") > 0
        assert "panicked" not in server.read_log()
    print(dict(outcomes))
    assert outcomes["complete"] and outcomes["rejected"]
