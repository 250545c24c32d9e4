"""Admission, cancellation and the queue limit."""

from tests.e2e.support.program import has_exited, wait_until
from tests.e2e.support.server import decode_image, get_problem_detail, submit_and_wait_for_progress


def test_short_job_runs_concurrently_and_cancelled_job_stops(slow_server):
    job = submit_and_wait_for_progress(slow_server, overlap=0.75)
    analysis_process = slow_server.find_analysis_process()
    assert slow_server.count_cells("field.tif") > 0
    partial_overlay = slow_server.get_job_file(job, "overlays/cells/image_files/8/0_0.png")
    assert slow_server.get_job(job)["status"] == "running"
    assert decode_image(partial_overlay).convert("RGBA").getchannel("A").getbbox()

    assert slow_server.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    wait_until(lambda: has_exited(analysis_process), 10)
    assert slow_server.get_job(job)["status"] == "cancelled"


def test_full_queue_returns_429(slow_server):
    submit_and_wait_for_progress(slow_server, overlap=0.75)
    queued_jobs = [slow_server.submit_job("long.tif", overlap=0.75) for _ in range(2)]
    response = slow_server.post_job("long.tif")
    assert "queue is full" in get_problem_detail(response, 429) and response.headers["retry-after"]
    assert slow_server.delete(f"/v1/jobs/{queued_jobs[0]['id']}").status_code == 204
    assert slow_server.post_job("long.tif").status_code == 202
