"""Batches and sample sheets, by both interfaces, and their tables."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pandas
import pytest
import tifffile

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.program import REPOSITORY_ROOT, read_counts, run_lamella, wait_until
from tests.e2e.support.server import Server, get_problem_detail

SHEET = """Study 12;;;;;;
Slide;Sample ID;MPP;region;stain;group;status
a\\HE.tif;007;;;;control;alive
b/HE.tif;S2;;tumour.geojson;h-dab;=treated;
photo.png;S3;0,5;;;treated;
photo.png;S4;;;;treated;
absent.svs;S5;;;;control;
a/HE.tif;S6;20x;;;control;
;;;;;;
"""
INTERFACE_COLUMNS = ["folder", "path", "slide_version", "job_id", "error"]


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "study"
    for case, size in [("a", 256), ("b", 320)]:
        (directory / case).mkdir(parents=True)
        slides.write_tiled_tiff(directory / case / "HE.tif", slides.crop_tissue(size))
    slides.write_image(directory / "photo.png", slides.crop_tissue(192))
    regions = [make_rectangle(0, 0, 160, 320, name="left"), make_rectangle(160, 0, 320, 100)]
    (directory / "tumour.geojson").write_text(json.dumps(regions))
    (directory / "sheet.csv").write_text(SHEET, encoding="utf-8-sig", newline="\r\n")
    return directory


def test_sample_sheet_gives_the_same_tables_by_both_interfaces(study, tmp_path):
    output_directory = tmp_path / "results"
    flags = ["--manifest", study / "sheet.csv", "--out", output_directory]
    assert "3 of 6 slides failed" in run_lamella("analyze", *flags, expect_success=False).stderr
    with Server(study, tmp_path / "data") as server:
        sheet, headers = (study / "sheet.csv").read_bytes(), {"Content-Type": "text/csv"}
        batch = server.post("/v1/batches?wait=600", content=sheet, headers=headers).json()
        for name in ["counts.csv", "counts.parquet", "regions.csv", "regions.parquet"]:
            read_table = pandas.read_csv if name.endswith("csv") else pandas.read_parquet
            served = io.BytesIO(server.get(f"/v1/batches/{batch['id']}/{name}").content)
            tables = [read_table(source) for source in (served, output_directory / name)]
            assert list(tables[0]) == list(tables[1])
            pandas.testing.assert_frame_equal(
                *(table.drop(columns=INTERFACE_COLUMNS, errors="ignore") for table in tables)
            )
        summary = server.get_job(batch["slides"][1])["summary"]

    rows = read_counts(output_directory)
    assert [row["status"] for row in rows] == ["done"] * 3 + ["failed"] * 3
    assert [row["sample_id"] for row in rows] == ["007", "S2", "S3", "S4", "S5", "S6"]
    assert (rows[0]["sheet:status"], rows[1]["group"]) == ("alive", "'=treated")
    assert ["`mpp`" in row["error"] for row in rows[3:]] == [True, False, True]
    assert rows[0]["method"] == rows[2]["method"] != rows[1]["method"]
    assert float(rows[1]["positive_percent"]) == summary["positivity"]["percent"]
    assert float(rows[1]["h_score"]) == summary["positivity"]["h_score"]
    regions = pandas.read_parquet(output_directory / "regions.parquet")
    assert list(regions["cells"]) == [region["cells"]["count"] for region in summary["regions"]]
    assert regions["cells"].sum() == int(rows[1]["cells"]) > 0
    assert (regions["name"][0], set(regions["group"])) == ("left", {"=treated"})


def test_failed_rerun_keeps_the_finished_row_until_the_slide_changes(study, tmp_path):
    flags = ["--out", tmp_path / "results", "--tasks", "tissue"]
    run_lamella("analyze", study / "photo.png", "--mpp", 0.5, *flags)
    (expected_row,) = read_counts(tmp_path / "results")
    assert "are kept" in run_lamella("analyze", study, *flags, expect_success=False).stderr
    assert read_counts(tmp_path / "results")[0] == expected_row

    slides.write_image(study / "photo.png", slides.crop_tissue(128))
    run_lamella("analyze", study, *flags, expect_success=False)
    assert read_counts(tmp_path / "results")[0]["status"] == "failed"


def test_moved_slides_keep_their_rows_and_directories(study, tmp_path):
    flags = ["--out", tmp_path / "results", "--tasks", "tissue", "--mpp", 0.5]
    (study / "broken.svs").write_text("not a slide")
    run_lamella("analyze", study, *flags, expect_success=False)
    rows = read_counts(tmp_path / "results")
    moved = shutil.copytree(study, tmp_path / "archive", copy_function=shutil.copy)
    shutil.rmtree(study)
    run_lamella("analyze", moved, *flags, expect_success=False)
    moved_rows = read_counts(tmp_path / "results")
    assert [row["slide"] for row in rows] == ["a/HE.tif", "b/HE.tif", "broken.svs", "photo.png"]
    for row, moved_row in zip(rows, moved_rows, strict=True):
        assert (moved_row["slide"], moved_row["folder"]) == (row["slide"], row["folder"])
        assert moved_row["path"] == str(moved / row["slide"])


def test_each_row_states_its_method(study, tmp_path):
    flags = ["--out", tmp_path / "results", "--tasks", "cells"]
    run_lamella("analyze", study / "a", "--min-score", 0.5, *flags)
    result = run_lamella("analyze", study / "b", "--region", study / "tumour.geojson", *flags)
    first, second = read_counts(tmp_path / "results")
    assert (first["thresholds"], first["region_count"], second["region_count"]) == ("0.5", "0", "2")
    assert (first["slide"], second["slide"], first["detector"]) == ("HE.tif", "b/HE.tif", "nuclei")
    assert float(second["region_mm2"]) == pytest.approx(160 * 420 * 0.25e-6)
    assert "2 different methods" in result.stderr


def test_batch_retries_failures_and_keeps_rows_of_deleted_jobs(study, tmp_path):
    with Server(study, tmp_path / "data") as server:
        rows = [{"slide": "a/HE.tif", "age": 61}, {"slide": "late.tif"}, {"slide": "../data/lock"}]
        batch = server.run_batch(rows, tasks=["tissue"])
        route = f"/v1/batches/{batch['id']}"
        assert (batch["counts"]["done"], batch["counts"]["failed"], batch["progress"]) == (1, 2, 1)
        assert "outside the slide roots" in batch["slides"][2]["error"]
        assert "cannot be cancelled" in get_problem_detail(server.post(f"{route}/cancel"), 409)

        shutil.copy(study / "b/HE.tif", study / "late.tif")
        server.post(f"{route}/retry").raise_for_status()
        events = server.get(f"{route}/events").text.split("data: ")
        assert json.loads(events[-1])["counts"]["done"] == 2
        assert server.get_batch(batch)["slides"][0]["id"] == batch["slides"][0]["id"]

        table = server.get_batch_table(batch)
        assert table[0]["age"] == "61" and float(table[1]["tissue_mm2"]) > 0
        server.delete("/v1/jobs?status=done").raise_for_status()
        assert server.get_batch_table(batch)[:2] == [row | {"job_id": ""} for row in table[:2]]
        assert server.delete(route).status_code == 204
        assert server.get("/v1/batches").json() == server.get("/v1/jobs").json() == []


def test_batch_survives_a_restart_yields_to_a_job_and_is_cancelled(slow_server):
    rows = [{"slide": "field.tif"}] + [{"slide": "long.tif", "min_score": 0.3}] * 5
    batch = slow_server.submit_batch(rows)
    wait_until(lambda: slow_server.get_batch(batch)["counts"]["done"])
    assert slow_server.get_batch(batch)["seconds_left"] > 0
    slow_server.kill()
    slow_server.start()

    batch_job = batch["slides"][1]
    wait_until(lambda: slow_server.get_job(batch_job)["progress"] > 0)
    # An identical job needs the lock of the batch job's result, so it lasts until the preemption.
    slow_server.find_analysis_process().suspend()
    job = slow_server.submit_job("long.tif", min_score=0.3)
    wait_until(lambda: slow_server.get_job(batch_job)["status"] == "queued")
    assert slow_server.get_job(job)["status"] == "running"

    cancelled = slow_server.post(f"/v1/batches/{batch['id']}/cancel").json()
    assert (cancelled["status"], cancelled["counts"]["queued"]) == ("cancelled", 0)
    statuses = [row["status"] for row in slow_server.get_batch_table(batch)]
    assert (statuses[0], statuses[-1]) == ("done", "cancelled")


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({"slides": []}, "1 to 100000 slides, not 0"),
        ({"slides": [{"slide": "a"}, {"path": "b"}]}, "`slides[1]`"),
        ({"slides": "file\na.svs"}, "no column `slide`"),
        ({"slides": [{"slide": "a"}], "min_scor": 1}, "`min_scor`"),
    ],
)
def test_invalid_batch_is_named_in_error(server, body, expected_message):
    assert expected_message in get_problem_detail(server.post("/v1/batches", json=body), 422)


def test_example_plots_density_by_group(study, tmp_path):
    with Server(study, tmp_path / "data") as server:
        (study / "groups.csv").write_text("slide,group\na/HE.tif,control\nb/HE.tif,treated\n")
        script = REPOSITORY_ROOT / "examples/cohort.py"
        command = [sys.executable, script, study / "groups.csv", server.url]
        output = subprocess.check_output(command, cwd=tmp_path, text=True, env={})
        rows = server.get_batch_table(server.get("/v1/batches").json()[0])
    medians = {row["group"]: float(row["median"]) for row in csv.DictReader(io.StringIO(output))}
    assert medians == {row["group"]: float(row["cells_per_mm2"]) for row in rows}
    assert (tmp_path / "density.png").read_bytes().startswith(b"\x89PNG")


def test_each_scene_gets_a_row_by_both_interfaces(tmp_path):
    (tmp_path / "slides").mkdir()
    with tifffile.TiffWriter(tmp_path / "slides/two.ome.tif") as tiff:
        for size in (128, 256):
            tiff.write(slides.crop_tissue(size), photometric="rgb", tile=(128, 128))
    flags = ["--out", tmp_path / "results", "--mpp", 0.5, "--tasks", "tissue", "--tissue", "none"]
    run_lamella("analyze", tmp_path / "slides", *flags)
    rows = read_counts(tmp_path / "results")
    assert [row["folder"] for row in rows] == ["two.ome.tif-scene-0", "two.ome.tif-scene-1"]
    with Server(tmp_path / "slides", tmp_path / "data") as server:
        batch = server.run_batch([{"slide": "two.ome.tif"}], mpp=0.5, tasks="tissue", tissue="none")
        assert server.get("/v1/slides/info?path=two.ome.tif&scene=1").json()["width"] == 256
        for table in (rows, server.get_batch_table(batch)):
            areas = [(row["scene"], float(row["tissue_mm2"])) for row in table]
            assert areas == [("0", 0.004096), ("1", 0.016384)]
