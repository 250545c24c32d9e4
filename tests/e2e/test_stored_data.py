"""Data written by release 0.1.0 is read without loss. See tests/fixtures/README.md.

Later versions may add JSON keys, and append columns and measurements after the released ones.
"""

import contextlib
import csv
import io
import json
import shutil
import sqlite3
import zipfile

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from tests.e2e.support import slides
from tests.e2e.support.program import REPOSITORY_ROOT, SAMPLE_SLIDE, read_counts, run_analyze
from tests.e2e.support.server import Server, get_problem_detail

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1"
with zipfile.ZipFile(FIXTURE_DIRECTORY / "responses.zip") as archive:
    RESPONSES = {name: archive.read(name) for name in archive.namelist()}
JOBS, REGION = json.loads(RESPONSES.pop("jobs")), json.loads(RESPONSES.pop("region"))
INCOMPLETE_STATUSES = ("queued", "running")


def assert_json_contains(actual, expected, path="$"):
    """Asserts equality, except that objects in `actual` may have additional keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict) and expected.keys() <= actual.keys(), path
        for key, value in expected.items():
            assert_json_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_json_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def assert_same_json(actual, expected):
    assert_json_contains(json.loads(actual), json.loads(expected))


def assert_same_csv(actual, expected):
    actual_rows, expected_rows = (
        list(csv.reader(io.StringIO(data.decode()))) for data in (actual, expected)
    )
    assert [row[: len(expected_rows[0])] for row in actual_rows] == expected_rows


def assert_same_parquet(actual, expected):
    actual_table, expected_table = (
        pyarrow.parquet.read_table(io.BytesIO(data)) for data in (actual, expected)
    )
    assert actual_table.select(expected_table.column_names).equals(expected_table)
    # New columns may precede the geometry column, which GeoParquet readers find by name.
    assert actual_table.column_names[:6] == expected_table.column_names[:6]


def assert_same_png(actual, expected):
    actual_image, expected_image = (Image.open(io.BytesIO(data)) for data in (actual, expected))
    np.testing.assert_array_equal(actual_image.convert("RGBA"), expected_image.convert("RGBA"))
    if "lamella" in expected_image.info:
        assert_same_json(actual_image.info["lamella"], expected_image.info["lamella"])
        np.testing.assert_array_equal(actual_image, expected_image)


@pytest.fixture(scope="module")
def upgraded_server(tmp_path_factory):
    """A server on a copy of the data directory. Of its slides, only sample.svs still exists."""
    slide_root = tmp_path_factory.mktemp("slides")
    shutil.copy(SAMPLE_SLIDE, slide_root)
    data_directory = shutil.copytree(
        FIXTURE_DIRECTORY / "data", tmp_path_factory.mktemp("upgraded") / "data"
    )
    with contextlib.closing(sqlite3.connect(data_directory / "jobs.sqlite")) as database, database:
        database.execute(
            "UPDATE jobs SET path = replace(path, '/srv/slides', ?)", [str(slide_root)]
        )
    with Server(slide_root, data_directory) as server:
        yield server


def test_stored_jobs_are_listed_with_all_their_values(upgraded_server):
    actual_jobs = upgraded_server.get("/v1/jobs").json()
    assert [job["id"] for job in actual_jobs] == [job["id"] for job in JOBS]
    for actual, expected in zip(actual_jobs, JOBS, strict=True):
        if expected["status"] not in INCOMPLETE_STATUSES:
            assert_json_contains(actual, expected)
            assert_json_contains(upgraded_server.get_job(expected), expected)


@pytest.mark.parametrize(("status", "min_score"), [("running", 0.3), ("queued", 0.5)])
def test_incomplete_job_finishes_with_its_stored_options(upgraded_server, status, min_score):
    [stored_job] = (job for job in JOBS if job["status"] == status)
    job = upgraded_server.wait_for_job(stored_job)
    assert (job["status"], job["created_at"]) == ("done", stored_job["created_at"]), job
    assert job["summary"]["options"]["min_score"] == min_score
    assert [region["name"] for region in job["summary"]["regions"]] == ["centre", None]
    assert upgraded_server.get_cells(job)[:, 4].min() >= min_score


@pytest.mark.parametrize(
    ("pattern", "assert_same"),
    [
        (".geojson", assert_same_json),
        (".csv", assert_same_csv),
        (".parquet", assert_same_parquet),
        (".png", assert_same_png),
    ],
)
def test_stored_results_give_the_same_exports_and_overlays(
    upgraded_server, subtests, pattern, assert_same
):
    routes = [route for route in RESPONSES if pattern in route]
    assert routes
    for route in routes:
        with subtests.test(route):
            response = upgraded_server.get(f"/v1/jobs/{route}").raise_for_status()
            assert_same(response.content, RESPONSES[route])


def test_stored_results_give_the_same_region_counts(upgraded_server):
    routes = [route for route in RESPONSES if route.endswith("/counts")]
    assert len(routes) == 5
    for route in routes:
        response = upgraded_server.post(f"/v1/jobs/{route}", json=REGION).raise_for_status()
        assert_same_json(response.content, RESPONSES[route])


def test_stored_result_without_measurements_is_refused_for_a_classifier(upgraded_server):
    job = next(
        job
        for job in JOBS
        if job["status"] == "done" and job["slide"] == "sample.svs" and job["summary"]["cells"]
    )
    response = upgraded_server.post("/v1/classifiers", json={"jobs": [job["id"]]})
    assert "format version 1; analyse the slide again" in get_problem_detail(response, 422)


def test_analyze_preserves_existing_rows_and_files(tmp_path):
    original_directory = FIXTURE_DIRECTORY / "output"
    output_directory = shutil.copytree(original_directory, tmp_path / "output")
    # A different slide with the name of an existing result must not replace that result.
    for name in ["new.tif", "crop.tif"]:
        slide = slides.write_tiled_tiff(tmp_path / name, slides.crop_tissue(128))
        run_analyze(slide, output_directory)

    expected_rows, rows = read_counts(original_directory), read_counts(output_directory)
    assert len(rows) == len(expected_rows) + 2
    rows_by_path = {row["path"]: row for row in rows}
    assert_json_contains([rows_by_path[row["path"]] for row in expected_rows], expected_rows)
    assert rows_by_path[str(tmp_path / "crop.tif")]["folder"] != "crop.tif"
    for path in original_directory.glob("*/**/*"):
        if path.is_file():
            copy = output_directory / path.relative_to(original_directory)
            assert copy.read_bytes() == path.read_bytes(), path
