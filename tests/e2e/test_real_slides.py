"""Real slides from LAMELLA_TEST_DATA."""

import pytest

from tests.e2e.support.program import read_counts, run_lamella


def test_edge_case_slides_give_expected_results_or_errors(real_data_directory, tmp_path):
    run_lamella("analyze", real_data_directory / "awkward", "--out", tmp_path, expect_success=False)
    rows = {row["slide"]: row for row in read_counts(tmp_path)}
    expected_errors = {
        "no-mpp-jpeg2000.svs": "no pixel size",
        "mpp-too-small.tiff": "not believable",
        "dicom-overview-only": "too coarse",
        "webp-tiles.tiff": "convert it",
        "fluorescence.ndpi": "fluorescence scan",
    }
    for name, expected_message in expected_errors.items():
        row = rows.pop(name)
        assert expected_message in row["error"] and row["cells"] == ""
    blank = rows.pop("dicom-blank-50px")
    assert (blank["cells"], blank["warnings"]) == ("0", "no tissue was found")
    assert sorted(rows) == ["qupath-export-he.ome.tif", "qupath-export-ki67.ome.tif"]
    for row in rows.values():
        assert float(row["mpp"]) == pytest.approx(0.2271, abs=1e-4) and int(row["cells"]) > 150


def test_edge_case_slides_succeed_with_suggested_option(real_data_server, sample_job):
    # This file is the sample slide, recompressed with chroma subsampling.
    assert real_data_server.count_cells("awkward/mpp-too-small.tiff", mpp=0.499) == pytest.approx(
        sample_job["summary"]["cells"]["count"], rel=0.2
    )
    jpeg2000 = real_data_server.run_job("awkward/no-mpp-jpeg2000.svs", mpp=0.25)["summary"]
    assert jpeg2000["tissue"]["area_mm2"] == pytest.approx(0.66, rel=0.05)
    overview_job = real_data_server.run_job("awkward/dicom-overview-only", tasks=["tissue"])
    assert overview_job["summary"]["tissue"]["area_mm2"] > 100
