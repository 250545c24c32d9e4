"""Conformance of the server to its OpenAPI document."""

import os
import shutil
import subprocess
import sys

from tests.e2e.support.server import Server

EXAMPLE_COUNT = 100 if os.environ.get("LAMELLA_FAULTS") == "full" else 10


def test_schemathesis_reports_no_failures(slide_root, tmp_path):
    directory = tmp_path / "slides"
    directory.mkdir()
    shutil.copy(slide_root / "field.tif", directory / "sample.svs")
    with Server(directory, tmp_path / "data") as server:
        job = server.run_job("sample.svs")
        batch = server.run_batch([{"slide": "sample.svs"}])
        # A valid job id and slide path avoid 404 responses. DELETE uses generated ids,
        # and bulk deletion would remove that job.
        (tmp_path / "schemathesis.toml").write_text(f"""
            [[operations]]
            include-operation-id = "delete_jobs"
            enabled = false
            [[operations]]
            include-method = ["GET", "POST"]
            include-path-regex = "^/v1/batches/"
            parameters = {{ "path.id" = "{batch["id"]}" }}
            [[operations]]
            include-method = ["GET", "POST"]
            parameters = {{ "path.id" = "{job["id"]}", "query.path" = "sample.svs" }}
        """)
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{server.url}/openapi.json",
            "--seed=1",
            f"--max-examples={EXAMPLE_COUNT}",
        ]
        # A schema-valid request can still name a nonexistent slide, model or class.
        command += [
            "--exclude-checks=positive_data_acceptance",
            "--phases=examples,coverage,fuzzing",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1500)
    print(result.stdout[-1500:])
    assert result.returncode == 0, result.stdout + result.stderr
