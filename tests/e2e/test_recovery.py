"""The loss of the job table, or of its write-ahead log, loses no result."""

import shutil

import pytest

from tests.e2e.support.server import Server


@pytest.mark.parametrize("loss", ["missing", "empty", "wal", "records"])
def test_jobs_are_recovered_from_their_results(slide_root, tmp_path, loss):
    with Server(slide_root, tmp_path) as server:
        job, deleted = server.run_job("field.tif"), server.run_job("field.tif", tasks="tissue")
        expected_cells = server.get_job_file(job, "cells.csv").content
        server.delete(f"/v1/jobs/{deleted['id']}")
        server.kill()
        (tmp_path / "jobs.sqlite-wal").unlink()
        if loss != "wal":
            (tmp_path / "jobs.sqlite").unlink()
        if loss == "empty":
            (tmp_path / "jobs.sqlite").touch()
        if loss == "records":
            shutil.rmtree(tmp_path / "job-records")
        server.start()

        (recovered,) = server.get("/v1/jobs").json()
        assert recovered["status"] == "done" and recovered["summary"] == job["summary"]
        assert server.get_job_file(recovered, "cells.csv").content == expected_cells
        assert "recovered" in server.read_log()
        if loss != "records":
            assert (recovered["id"], recovered["slide"]) == (job["id"], "field.tif")
