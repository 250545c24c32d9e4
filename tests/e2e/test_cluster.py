"""A server and its workers, with a real Temporal server on loopback."""

import re
import shutil
import time

import numpy as np
import pytest

from tests.e2e.support import slides
from tests.e2e.support.cluster import Temporal, Worker, find_temporal
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import reserve_port, run_lamella, wait_until
from tests.e2e.support.server import Server
from tests.e2e.viewer.labelling import get_classes, label_halves, write_two_colour_slide

SLOW_OPTIONS = {"overlap": 0.75}


@pytest.fixture(scope="module")
def temporal():
    if not find_temporal():
        pytest.skip("temporal is not on PATH")
    with Temporal() as temporal:
        yield temporal


@pytest.fixture
def coordinator(temporal, slide_root, tmp_path):
    """A server in cluster mode, with a dedicated task queue."""
    with Server(slide_root, tmp_path / "data", *temporal.get_flags(tmp_path.name)) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="module")
def large_slide(slide_root):
    return slides.write_tiled_tiff(slide_root / "large.tif", slides.make_mosaic(14, 14), levels=2)


def assert_same_result(coordinator, job, server, **options):
    job, local_job = coordinator.wait_for_job(job), server.run_job(job["slide"], **options)
    assert job["status"] == "done", job
    if "cells" in job["layers"]:
        assert np.array_equal(coordinator.get_cells(job), server.get_cells(local_job))
    assert {**job["summary"], "timings": 0} == {**local_job["summary"], "timings": 0}


def test_two_workers_split_a_job_and_remove_its_work_directory(temporal, coordinator, server):
    with Worker(coordinator) as first_worker, Worker(coordinator) as second_worker:
        job = coordinator.submit_job("long.tif")
        assert_same_result(coordinator, job, server)
        wait_until(lambda: temporal.get_status(job) == "WORKFLOW_EXECUTION_STATUS_COMPLETED")
        for worker in (first_worker, second_worker):
            assert re.search(r"done.*Shard\(", worker.read_log())
        for options in [{"tasks": ["tissue"]}, {"region": make_rectangle(900, 900, 1400, 1500)}]:
            assert_same_result(
                coordinator, coordinator.submit_job("sample.svs", **options), server, **options
            )
    wait_until(lambda: not any((coordinator.data_directory / "cluster").iterdir()))
    # A cached result does not require a worker.
    assert_same_result(coordinator, coordinator.submit_job("long.tif"), server)


def test_job_with_a_classifier_needs_no_file_on_the_workers(coordinator):
    write_two_colour_slide(coordinator.slide_root / "two-colours.tif")
    with Worker(coordinator):
        job = coordinator.run_job("two-colours.tif", tasks=["cells"])
        label_halves(coordinator, job)
        coordinator.post("/v1/classifiers", json={"jobs": [job["id"]], "name": "halves"})
        options = {"classifier": "halves", "hotspot_class": "left", "tasks": ["cells"]}
        _, classes = get_classes(coordinator, coordinator.run_job(job["slide"], **options))
    assert list(classes) == list(get_classes(coordinator, job, classifier="halves")[1])


def test_identical_concurrent_jobs_have_one_writer(coordinator, server):
    """A second writer that skipped the first's stored blocks would lose their boundary cells."""
    with Worker(coordinator) as worker:
        first_job = coordinator.submit_job("long.tif")
        wait_until(lambda: coordinator.get_job(first_job)["progress"] > 0.2)
        (child,) = worker.get_children()
        child.suspend()
        assert coordinator.get_job(first_job)["status"] == "running"
        second_job = coordinator.submit_job("long.tif")
        wait_until(lambda: coordinator.get_job(second_job)["status"] == "running")
        # Time for the second job to open the result file, if nothing prevents it.
        time.sleep(2)
        child.resume()
        jobs = [coordinator.wait_for_job(job) for job in (first_job, second_job)]
    for job in jobs:
        assert_same_result(coordinator, job, server)


def test_batch_runs_on_workers_at_the_lowest_priority(temporal, coordinator, server):
    with Worker(coordinator):
        batch = coordinator.run_batch([{"slide": "field.tif"}, {"slide": "absent.tif"}])
    done_job, failed_job = batch["slides"]
    assert_same_result(coordinator, done_job, server)
    assert failed_job["status"] == "failed"
    assert set(re.findall(r"priorityKey\W+(\d)", temporal.get_history(done_job))) == {"5"}


def test_shard_of_killed_worker_is_retried_by_another_worker(coordinator, server):
    with Worker(coordinator) as killed_worker:
        job = coordinator.submit_job("long.tif", **SLOW_OPTIONS)
        wait_until(lambda: killed_worker.read_log().count("started") > 2)
        killed_worker.kill()
        assert killed_worker.read_log().count("started") > killed_worker.read_log().count("done")
    with Worker(coordinator):
        assert_same_result(coordinator, job, server, **SLOW_OPTIONS)


def test_stalled_shard_is_retried(coordinator, server):
    with Worker(coordinator, "--stall-timeout", 3) as worker:
        job = coordinator.submit_job("long.tif")
        wait_until(lambda: "Shard(" in worker.read_log())
        worker.get_children()[0].suspend()
        assert_same_result(coordinator, job, server)
        assert "no progress for 3 s" in worker.read_log()


def test_server_restart_does_not_repeat_activities(coordinator, server):
    with Worker(coordinator) as worker:
        job = coordinator.submit_job("long.tif", **SLOW_OPTIONS)
        wait_until(lambda: coordinator.get_job(job)["progress"] > 0.1)
        coordinator.kill()
        coordinator.start()
        assert_same_result(coordinator, job, server, **SLOW_OPTIONS)
        steps = [
            line.split("step=")[1] for line in worker.read_log().splitlines() if "started" in line
        ]
        assert len(steps) == len(set(steps))


def test_cancellation_propagates_to_workers(temporal, coordinator, large_slide):
    with Worker(coordinator) as worker:
        job = coordinator.submit_job(large_slide, **SLOW_OPTIONS)
        wait_until(lambda: "Shard(" in worker.read_log())
        coordinator.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
        wait_until(lambda: "cancelled" in worker.read_log())
        wait_until(lambda: temporal.get_status(job) == "WORKFLOW_EXECUTION_STATUS_CANCELED")
        assert "failed" not in worker.read_log()
        assert coordinator.run_job("field.tif")["summary"]["cells"]["count"] > 0


def test_cancellation_kills_the_shard_subprocess(coordinator, large_slide):
    with Worker(coordinator) as worker:
        job = coordinator.submit_job(large_slide, **SLOW_OPTIONS)
        wait_until(lambda: "Shard(" in worker.read_log())
        # Suspend the subprocess so that the shard cannot finish or fail before cancellation.
        (child,) = worker.get_children()
        child.suspend()
        coordinator.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
        wait_until(lambda: "cancelled" in worker.read_log())
        wait_until(lambda: not worker.get_children())


def test_short_job_has_priority_over_long_job(coordinator, large_slide):
    with Worker(coordinator) as worker:
        long_job = coordinator.submit_job(large_slide, **SLOW_OPTIONS)
        wait_until(lambda: "Shard(" in worker.read_log())
        coordinator.run_job("field.tif")
        assert coordinator.get_job(long_job)["progress"] < 0.6


def test_worker_with_different_models_rejects_job(coordinator, server, model_directory):
    card = model_directory / "nuclei.toml"
    card.write_text(card.read_text().replace("nms_iou = 0.", "nms_iou = 0.1"))
    with Worker(coordinator, "--models", model_directory) as mismatched_worker:
        error = coordinator.wait_for_job(coordinator.submit_job("field.tif"))["error"]
        assert "refused the job: its models differ" in error
        with Worker(coordinator):
            assert_same_result(coordinator, coordinator.submit_job("long.tif"), server)
        assert "done" not in mismatched_worker.read_log()


def test_corrupt_slide_fails_its_job(coordinator, slide_root):
    path = slides.write_tiled_tiff(slide_root / "cluster-corrupt.tif", slides.make_mosaic(2, 2))
    slides.corrupt_tiles(path, range(8))
    with Worker(coordinator):
        job = coordinator.wait_for_job(coordinator.submit_job(path))
    assert job["status"] == "failed" and "damaged" in job["error"]


def test_slide_path_is_redacted_from_temporal_history(temporal, coordinator, slide_root):
    path = shutil.copy(slide_root / "field.tif", slide_root / "patient-4711.tif")
    job = coordinator.submit_job(path)
    temporal.find_workflow(job)
    # The worker now fails to open the slide, with an error that contains its path.
    path.unlink()
    with Worker(coordinator):
        assert coordinator.wait_for_job(job)["status"] == "failed"
    history = temporal.get_history(job)
    assert "does not exist" in history
    assert "patient-4711" not in history


def test_workflow_and_activity_type_names_are_stable(temporal, coordinator):
    """Temporal stores these names, and dispatches the workflows of earlier versions by them."""
    with Worker(coordinator):
        job = coordinator.run_job("field.tif")
    workflow_id = temporal.find_workflow(job)["execution"]["workflowId"]
    events = temporal.run_command("workflow", "show", "-w", workflow_id)["events"]
    started = events[0]["workflowExecutionStartedEventAttributes"]
    scheduled = filter(
        None, (event.get("activityTaskScheduledEventAttributes") for event in events)
    )
    assert started["workflowType"]["name"] == "AnalyseSlide"
    assert {activity["activityType"]["name"] for activity in scheduled} == {"Member::contribute"}


def test_unreachable_temporal_and_missing_data_directory_are_named_in_errors(slide_root, tmp_path):
    with reserve_port() as port:
        flags = ["--temporal", f"127.0.0.1:{port}", "--data", tmp_path]
        result = run_lamella("serve", "--slides", slide_root, *flags, expect_success=False)
        assert f"cannot use Temporal at 127.0.0.1:{port}" in result.stderr
        shutil.rmtree(tmp_path)
        result = run_lamella("worker", *flags, expect_success=False)
        assert "the server's data directory" in result.stderr
