"""The `analyze` command."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

import pytest

from tests.e2e.support import slides
from tests.e2e.support.program import BINARY, read_counts, run_analyze, run_lamella, wait_until


def test_batch_continues_after_invalid_slide_and_overwrites_nothing(slide_root, tmp_path):
    directory = tmp_path / "slides"
    output_directory = directory / "results"
    for case in "abc":
        (directory / case).mkdir(parents=True)
    shutil.copy(slide_root / "field.tif", directory / "a/scan.tif")
    slides.write_tiled_tiff(directory / "b/scan.tif", slides.crop_tissue(256))
    (directory / "=broken.svs").write_text("nothing")
    (directory / "notes.txt").write_text("no slide")

    result = run_lamella("analyze", directory, "--out", output_directory, expect_success=False)
    assert "1 of 3 slides failed" in result.stderr
    failed_row, first_row, second_row = read_counts(output_directory)
    assert (failed_row["slide"], failed_row["status"], failed_row["cells"]) == (
        "'=broken.svs",
        "failed",
        "",
    )
    assert "not a slide" in failed_row["error"]
    assert (first_row["slide"], second_row["slide"]) == ("a/scan.tif", "b/scan.tif")
    assert first_row["folder"] == "scan.tif" and second_row["folder"].startswith("scan.tif-")
    assert int(first_row["cells"]) > int(second_row["cells"]) > 0

    slides.write_tiled_tiff(directory / "c/scan.tif", slides.crop_tissue(128))
    run_lamella("analyze", directory / "c/scan.tif", "--out", output_directory)
    assert read_counts(output_directory)[:3] == [failed_row, first_row, second_row]
    run_lamella("analyze", directory, "--out", output_directory, expect_success=False)
    assert len(read_counts(output_directory)) == 4
    for row in read_counts(output_directory)[1:]:
        summary = json.loads((output_directory / row["folder"] / "summary.json").read_text())
        assert summary["cells"]["count"] == int(row["cells"])


def test_rerun_with_fewer_tasks_archives_the_earlier_files(slide_root, tmp_path):
    _, directory = run_analyze(slide_root / "field.tif", tmp_path, "--export", "cells.csv")
    cells = (directory / "cells.csv").read_bytes()
    result = run_lamella(
        "analyze", slide_root / "field.tif", "--out", tmp_path, "--tasks", "tissue"
    )
    names = sorted(file.name for file in directory.iterdir() if file.is_file())
    assert names == ["overview.png", "summary.json", "tissue.geojson"]
    assert (directory / "previous-1/cells.csv").read_bytes() == cells
    assert "previous-1" in result.stderr


def test_interrupted_analysis_resumes(server, slide_root, tmp_path):
    def count_stored_blocks():
        for file in tmp_path.glob("long.tif/.lamella/*.sqlite"):
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(file)) as connection,
            ):
                return connection.execute("SELECT count(*) FROM parts").fetchone()[0]

    process = subprocess.Popen(
        [BINARY, "analyze", slide_root / "long.tif", "--out", tmp_path, "--threads", "1"]
    )
    wait_until(count_stored_blocks)
    process.kill()
    process.wait()
    summary, directory = run_analyze(slide_root / "long.tif", tmp_path)

    reference_job = server.run_job("long.tif")
    assert 0 < summary["timings"]["tiles"] < reference_job["summary"]["timings"]["tiles"]
    assert (directory / "cells.geojson").read_bytes() == server.get_job_file(
        reference_job, "cells.geojson"
    ).content


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["absent.svs"], "absent.svs does not exist"),
        (["--overlap", "0.9"], "`overlap` must be from 0 to 0.75"),
        (["--mpp", "-1"], "`mpp` must be from"),
        (["--tasks", "glands"], "possible values: tissue, artefacts, cells"),
        (["--region", "absent.geojson"], "No such file"),
        (["--threads", "0"], "--threads"),
        (["--models", "absent"], "absent cannot be read"),
    ],
)
def test_invalid_argument_is_named_in_error(slide_root, tmp_path, arguments, expected_message):
    result = run_lamella(
        "analyze", slide_root / "field.tif", *arguments, "--out", tmp_path, expect_success=False
    )
    assert expected_message in result.stderr
