"""Regions of interest and per-region counts."""

import gzip
import json

import pytest
import shapely
from shapely.geometry import shape

from tests.e2e.support.geometry import compute_centres, make_rectangle
from tests.e2e.support.program import run_analyze
from tests.e2e.support.server import get_problem_detail


@pytest.mark.parametrize("name", ["qupath-05", "qupath-bare-array"])
def test_qupath_exports_are_accepted_as_regions(
    real_data_directory, real_data_server, tmp_path, name
):
    text = (real_data_directory / f"annotations/{name}.geojson").read_text()
    slide = real_data_directory / "slides/resection-he-20x.svs"
    (tmp_path / "region.geojson.gz").write_bytes(gzip.compress(text.encode()))
    summary, _ = run_analyze(slide, tmp_path, "--region", tmp_path / "region.geojson.gz")
    job = real_data_server.run_job(slide, region=json.loads(text))
    assert summary["regions"] and summary["regions"] == job["summary"]["regions"]
    assert len(compute_centres(real_data_server.get_cells(job))) == summary["cells"]["count"]


def test_region_outside_slide_is_rejected(real_data_directory, real_data_server):
    region = json.loads(
        (real_data_directory / "annotations/qupath-legacy-cells.geojson").read_text()
    )
    assert "outside the slide" in get_problem_detail(
        real_data_server.post_job("slides/biopsy-he-40x.svs", region=region), 422
    )


def test_each_polygon_is_counted_separately(server, sample_job):
    triangle = {
        "type": "Polygon",
        "coordinates": [[[900, 1700], [1600, 1900], [1000, 2500], [900, 1700]]],
    }
    named_feature = make_rectangle(
        1100, 2000, 9000, 2300, name="edge", classification={"name": "Tumor"}
    )
    region = [triangle, named_feature, {"type": "Point", "coordinates": [5, 5]}]
    job = server.run_job("sample.svs", region=region)
    summary = job["summary"]

    outlines = [shape(triangle), shape(named_feature["geometry"])]
    centres = compute_centres(server.get_cells(sample_job))
    tissue = shapely.union_all(server.get_geometries(sample_job, "tissue"))
    queried_counts = server.post(f"/v1/jobs/{sample_job['id']}/counts", json=region).json()
    for outline, job_counts, query_counts in zip(
        outlines, summary["regions"], queried_counts, strict=True
    ):
        expected = shapely.contains_xy(outline, centres).sum()
        assert query_counts["cells"]["count"] == pytest.approx(expected, abs=1)
        assert job_counts["cells"]["count"] == pytest.approx(expected, rel=0.02)
        assert job_counts["tissue"]["area_mm2"] == pytest.approx(
            (outline & tissue).area * 0.499**2 / 1e6, rel=1e-3
        )
    assert (summary["regions"][1]["name"], summary["regions"][1]["class"]) == ("edge", "Tumor")
    assert summary["cells"]["count"] < sum(
        job_counts["cells"]["count"] for job_counts in summary["regions"]
    )
    assert summary["timings"]["tiles"] < sample_job["summary"]["timings"]["tiles"] / 2
    assert "points or lines" in summary["warnings"][0]
    assert (
        shapely.union_all(outlines)
        .buffer(0.02)
        .contains(shapely.union_all(server.get_geometries(job, "tissue")))
    )
