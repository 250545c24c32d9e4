"""Exports and queries, parsed with third-party libraries."""

import csv
import io
import json

import geopandas
import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape

from tests.e2e.support.program import run_analyze
from tests.e2e.support.server import decode_image

EXPORT_NAMES = [
    "cells.geojson",
    "cells.csv",
    "cells.parquet",
    "artefacts.geojson",
    "artefacts.png",
    "tissue.geojson",
    "tissue.png",
]


@pytest.mark.parametrize("layer", ["cells", "artefacts", "tissue"])
def test_geojson_conforms_to_qupath_schema(server, pen_job, layer):
    features = server.get_job_file(pen_job, f"{layer}.geojson").json()["features"]
    assert features
    for feature in features:
        assert shapely.transform(shape(feature["geometry"]), lambda xy: xy.round(2)).is_valid
        properties = feature["properties"]
        assert properties["objectType"] == ("detection" if layer == "cells" else "annotation")
        assert properties["classification"]["name"]
        assert len(properties["classification"]["color"]) == 3
        assert layer != "cells" or 0 < properties["measurements"]["Score"] <= 1


def test_all_formats_contain_the_same_cells(server, sample_job):
    csv_cells = server.get_cells(sample_job)
    frame = geopandas.read_parquet(
        io.BytesIO(server.get_job_file(sample_job, "cells.parquet").content)
    )
    assert len(csv_cells) == sample_job["summary"]["cells"]["count"] > 500
    assert frame.crs is None and frame.is_valid.all() and set(frame["class"]) == {"nucleus"}
    for boxes in [frame.geometry, server.get_geometries(sample_job, "cells")]:
        assert sorted(box.bounds for box in boxes) == sorted(map(tuple, csv_cells[:, :4]))
    assert server.get_job_file(sample_job, "cells.geojson").headers["content-encoding"] == "gzip"


def test_empty_selection_is_valid_parquet(server, sample_job):
    assert geopandas.read_parquet(
        io.BytesIO(server.get_job_file(sample_job, "cells.parquet", min_score=1).content)
    ).empty


def test_png_mask_metadata_gives_its_scale(server, sample_job):
    mask = decode_image(server.get_job_file(sample_job, "tissue.png"))
    scale = json.loads(mask.info["lamella"])
    assert mask.width * scale["downsample"][0] == pytest.approx(2220)
    area = np.asarray(mask).sum() * np.prod(scale["mpp"]) / 1e6
    assert area == pytest.approx(sample_job["summary"]["tissue"]["area_mm2"], rel=1e-4)


def test_analyze_and_server_write_identical_files(server, sample_job, slide_root, tmp_path):
    summary, directory = run_analyze(
        slide_root / "sample.svs", tmp_path, "--export", ",".join(EXPORT_NAMES)
    )
    for name in EXPORT_NAMES:
        assert (directory / name).read_bytes() == server.get_job_file(sample_job, name).content, (
            name
        )
    assert summary | {"timings": 0} == sample_job["summary"] | {"timings": 0}
    assert Image.open(directory / "overview.png").size == (1754, 1240)


def test_queries_match_linear_scan(server, sample_job):
    cells, rng = server.get_cells(sample_job), np.random.default_rng(1)
    for _ in range(20):
        (x0, y0), (x1, y1) = np.sort(rng.integers(0, 2900, (2, 2)), 0) + 0.25
        score = rng.integers(30, 70) / 100
        is_expected = (
            (cells[:, 2:4] > [x0, y0]).all(1)
            & (cells[:, :2] < [x1, y1]).all(1)
            & (cells[:, 4] >= score)
        )
        actual = server.get_cells(
            sample_job, bbox=f"{x0},{y0},{x1},{y1}", min_score=score, **{"class": "nucleus"}
        )
        np.testing.assert_array_equal(actual, cells[is_expected])
    assert len(server.get_cells(sample_job, bbox="", min_score="", **{"class": ""})) == len(cells)


def test_class_name_is_escaped_in_exports(slide_root, tmp_path, model_directory):
    card, name = model_directory / "nuclei.toml", '=cmd|"x",y'
    card.write_text(card.read_text().replace('"nucleus"', json.dumps(name)))
    _, directory = run_analyze(
        slide_root / "field.tif", tmp_path, "--models", model_directory, "--export", "cells.csv"
    )
    assert next(csv.DictReader((directory / "cells.csv").open()))["class"] == f"'{name}"
    feature = json.loads((directory / "cells.geojson").read_text())["features"][0]
    assert feature["properties"]["classification"]["name"] == name


def test_cell_types_are_counted_by_class(server):
    job = server.run_job("sample.svs", detector="cell-types")
    counts = job["summary"]["cells"]["by_class"]
    assert set(counts) == {"epithelial", "inflammatory", "spindle-shaped", "other"}
    assert sum(counts.values()) == job["summary"]["cells"]["count"]
    assert len(server.get_cells(job, **{"class": "epithelial"})) == counts["epithelial"] > 0
