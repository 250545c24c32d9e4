"""Recovery from kills, crashes, hangs and full disks, and the result cache."""

import contextlib
import shutil
import signal
import sqlite3
import subprocess
import time

import psutil
import pytest

from tests.e2e.support import slides
from tests.e2e.support.program import has_exited, run_lamella, wait_until
from tests.e2e.support.server import Server, get_problem_detail, submit_and_wait_for_progress


def assert_resumed(slow_server, job, server):
    job, reference_job = slow_server.wait_for_job(job), server.run_job("long.tif")
    assert 0 < job["summary"]["timings"]["tiles"] < reference_job["summary"]["timings"]["tiles"]
    assert (
        slow_server.get_job_file(job, "cells.geojson").content
        == server.get_job_file(reference_job, "cells.geojson").content
    )


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGTERM])
def test_job_resumes_after_restart_with_identical_cells(slow_server, server, stop_signal):
    job = submit_and_wait_for_progress(slow_server)
    progress, children = slow_server.get_job(job)["progress"], slow_server.get_children()
    slow_server.process.send_signal(stop_signal)
    assert slow_server.process.wait(10) == (0 if stop_signal == signal.SIGTERM else -stop_signal)
    wait_until(lambda: all(map(has_exited, children)), 10)

    slow_server.start()
    assert slow_server.get_job(job)["progress"] >= progress
    assert_resumed(slow_server, job, server)


def test_killed_analysis_process_is_restarted(slow_server, server):
    job = submit_and_wait_for_progress(slow_server)
    slow_server.find_analysis_process().kill()
    assert_resumed(slow_server, job, server)


def test_repeated_crash_fails_only_its_job(slow_server):
    job = submit_and_wait_for_progress(slow_server)
    while slow_server.get_job(job)["status"] == "running":
        with contextlib.suppress(psutil.Error, AttributeError):
            slow_server.find_analysis_process().send_signal(signal.SIGABRT)
    assert "SIGABRT" in slow_server.get_job(job)["error"]
    assert slow_server.count_cells("field.tif") > 0


def test_stalled_process_is_replaced_and_its_job_resumes(slow_server, server):
    job = submit_and_wait_for_progress(slow_server)
    suspended_process = slow_server.find_analysis_process()
    suspended_process.suspend()
    assert slow_server.count_cells("field.tif") > 0
    wait_until(lambda: has_exited(suspended_process))
    assert_resumed(slow_server, job, server)


def test_time_during_which_the_server_is_suspended_is_no_stall(slow_server):
    job = submit_and_wait_for_progress(slow_server)
    processes = [psutil.Process(slow_server.process.pid), *slow_server.get_children()]
    for process in processes:
        process.suspend()
    time.sleep(4.5)
    for process in processes:
        process.resume()
    assert slow_server.wait_for_job(job)["status"] == "done"
    assert "trying again" not in slow_server.read_log()


def test_heartbeats_keep_a_slow_analysis_from_timing_out(slide_root, tmp_path):
    """The process runs a fifth of the time, so the job takes several stall timeouts."""
    with Server(slide_root, tmp_path, "--threads", 1, "--stall-timeout", 4) as server:
        server.wait_until_ready()
        process, job = server.find_analysis_process(), server.submit_job("long.tif")
        for _ in range(6):
            process.suspend()
            time.sleep(0.8)
            process.resume()
            time.sleep(0.2)
        assert server.get_job(job)["status"] in ("running", "done")
        assert "trying again" not in server.read_log()


def test_result_is_cached_until_slide_or_model_changes(slide_root, tmp_path, model_directory):
    path = shutil.copy(slide_root / "field.tif", slide_root / "reused.tif")
    with Server(slide_root, tmp_path / "data", "--models", model_directory) as server:
        count_results = lambda: len(list(server.data_directory.glob("results/*.sqlite")))  # noqa: E731
        first = server.run_job("reused.tif")
        second = server.run_job(path, tasks="cells,tissue,artefacts")
        assert first["summary"] == second["summary"] and count_results() == 1

        slides.write_tiled_tiff(path, slides.crop_tissue(256))
        assert server.count_cells(path) < first["summary"]["cells"]["count"]
        shutil.copy(model_directory / "nuclei.fp16.onnx", model_directory / "nuclei.int8.onnx")
        assert server.run_job(path)["summary"]["models"] != first["summary"]["models"]
        assert count_results() == 3

        server.delete(f"/v1/jobs/{first['id']}")
        assert len(server.get_cells(second)) == second["summary"]["cells"]["count"]
        server.delete(f"/v1/jobs/{second['id']}")
        assert count_results() == 2 and server.get_job(second)["status"] == 404


def test_modified_slide_invalidates_partial_result(slow_server, slide_root):
    path = shutil.copy(slide_root / "long.tif", slide_root / "replaced.tif")
    job = submit_and_wait_for_progress(slow_server, path)
    slow_server.kill()
    shutil.copy(slide_root / "field.tif", path)
    slow_server.start()
    assert slow_server.wait_for_job(job)["summary"]["cells"]["count"] == slow_server.count_cells(
        "field.tif"
    )

    job = submit_and_wait_for_progress(slow_server, shutil.copy(slide_root / "long.tif", path))
    with path.open("ab") as file:
        file.write(b"appended")
    assert "changed while" in slow_server.wait_for_job(job)["error"]


def test_data_directory_is_locked_against_second_server(slow_server, slide_root):
    flags = ["--data", slow_server.data_directory, "--listen", "127.0.0.1:0"]
    result = run_lamella("serve", "--slides", slide_root, *flags, expect_success=False)
    assert "another Lamella server" in result.stderr
    assert slow_server.count_cells("field.tif") > 0


def test_newer_database_version_is_rejected(slow_server, slide_root):
    slow_server.kill()
    with contextlib.closing(
        sqlite3.connect(slow_server.data_directory / "jobs.sqlite")
    ) as database:
        database.execute("PRAGMA user_version = 999")
    result = run_lamella(
        "serve",
        "--slides",
        slide_root,
        "--data",
        slow_server.data_directory,
        expect_success=False,
    )
    assert "later Lamella" in result.stderr


@pytest.fixture
def small_filesystem(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "none", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a tmpfs requires root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_full_disk_fails_job_and_preserves_results(slide_root, small_filesystem):
    with Server(slide_root, small_filesystem / "data", "--threads", 1) as server:
        earlier_job = server.run_job("field.tif")
        cells = server.get_job_file(earlier_job, "cells.geojson").content
        job = submit_and_wait_for_progress(server)
        with contextlib.suppress(OSError), open(small_filesystem / "filler", "wb", 0) as filler:
            while server.get_job(job)["status"] == "running":
                with contextlib.suppress(OSError):
                    filler.write(bytes(4 << 20))
        assert "disk is full" in server.wait_for_job(job)["error"]

        (small_filesystem / "filler").unlink()
        server.kill()
        server.start()
        assert server.get_job_file(earlier_job, "cells.geojson").content == cells
        assert server.count_cells("field.tif", overlap=0) > 0


def fill_filesystem(path):
    with contextlib.suppress(OSError), path.open("ab", 0) as filler:
        while True:
            filler.write(bytes(4096))


def test_server_starts_serves_and_deletes_on_a_full_disk(slide_root, small_filesystem):
    with Server(slide_root, small_filesystem / "data") as server:
        jobs = [server.run_job("field.tif", min_score=score) for score in (0.3, 0.4, 0.5)]
        cells = server.get_job_file(jobs[0], "cells.csv").content
        fill_filesystem(small_filesystem / "filler")
        assert server.delete(f"/v1/jobs/{jobs[1]['id']}").status_code == 204

        server.kill()
        fill_filesystem(small_filesystem / "filler")
        server.start()
        assert "disk is full" in get_problem_detail(server.get("/readyz"), 503)
        assert "disk is full" in get_problem_detail(server.post_job("field.tif"), 507)
        assert server.get_job_file(jobs[0], "cells.csv").content == cells
        fill_filesystem(small_filesystem / "filler")
        assert server.delete(f"/v1/jobs/{jobs[2]['id']}").status_code == 204
        assert len(list(server.data_directory.glob("results/*.sqlite"))) == 1

        (small_filesystem / "filler").unlink()
        assert server.count_cells("field.tif") > 0
