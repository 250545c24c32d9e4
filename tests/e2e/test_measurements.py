"""Outlines, measurements, grades and hotspots, against scikit-image and brute force."""

import io
import itertools

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from scipy.stats import binomtest
from skimage import draw, measure

from tests.e2e.support import slides
from tests.e2e.support.geometry import make_rectangle
from tests.e2e.support.server import decode_image, get_problem_detail

HAEMATOXYLIN, DAB = np.array([0.650, 0.704, 0.286]), np.array([0.268, 0.570, 0.776])
STAIN_MATRIX = np.array([HAEMATOXYLIN, DAB, np.cross(DAB, HAEMATOXYLIN)])
STAIN_MATRIX /= np.linalg.norm(STAIN_MATRIX, axis=1, keepdims=True)
GLASS = np.array([236, 230, 240])
HOTSPOT_OPTIONS = {"hotspot_area": 0.01, "hotspot_min_cells": 10}


def restain(nuclear_dab, cytoplasm_dab=0.0):
    """Real tissue on tinted glass. DAB replaces the fraction `nuclear_dab` of the nuclear stain."""
    density = -np.log10(slides.make_mosaic(2, 1).clip(1) / 245)
    nuclear = (density[..., 0] - 0.25).clip(0)
    cytoplasm = density[..., 1].clip(0) * (1 - nuclear * 4).clip(0)
    haematoxylin = nuclear * (1 - nuclear_dab) * 1.6 + cytoplasm * 0.15
    dab = nuclear * nuclear_dab * 1.6 + cytoplasm * cytoplasm_dab
    pixels = GLASS * 10 ** -(np.stack([haematoxylin, dab], -1) @ STAIN_MATRIX[:2])
    canvas = np.tile(GLASS.astype("uint8"), (512 + 300, 1024, 1))
    canvas[:512] = pixels.round()
    return canvas


def analyse(server, slide_root, name, pixels, **options):
    path = slides.write_image(slide_root / f"{name}.png", pixels)
    return server.run_job(path, mpp=0.5, tasks="cells", **options)


def read_cells(server, job, **query):
    return pandas.read_csv(io.BytesIO(server.get_job_file(job, "cells.csv", **query).content))


@pytest.fixture(scope="module")
def ihc_pixels():
    """Negative on the left, and increasingly positive towards the right."""
    return restain(np.linspace(-1, 1, 1024).clip(0))


@pytest.fixture(scope="module")
def ihc_job(server, slide_root, ihc_pixels):
    region = make_rectangle(0, 0, 1024, 812, name="all")
    options = {"stain": "h-dab", "region": region, **HOTSPOT_OPTIONS}
    return analyse(server, slide_root, "nuclear-dab", ihc_pixels, **options)


def test_measurements_match_scikit_image_on_the_same_outlines(server, ihc_job, ihc_pixels):
    assert ihc_job["summary"]["staining"]["white_point"] == GLASS.tolist()
    cells = read_cells(server, ihc_job, geometry="outline")
    density, errors = -np.log10(ihc_pixels.clip(1) / GLASS), []
    for cell in cells.itertuples():
        outline = shapely.from_wkt(cell.geometry)
        vertices = np.array(outline.exterior.coords)[:, ::-1]
        assert outline.is_valid and cell.perimeter_um == pytest.approx(outline.length / 2, rel=0.01)
        # Ten times finer, so that rasterisation adds no error of its own.
        fine_vertices = (vertices - vertices.min(0)) * 10
        mask = draw.polygon2mask(fine_vertices.max(0).astype(int) + 2, fine_vertices)
        (shape,) = measure.regionprops(mask.astype("uint8"), spacing=0.05)
        expected = [shape.area, shape.axis_major_length, shape.axis_minor_length]
        actual = [cell.area_um2, cell.major_axis_um, cell.minor_axis_um]
        assert actual == pytest.approx(expected, rel=0.02)
        assert cell.eccentricity == pytest.approx(shape.eccentricity, abs=0.06)

        mean = density[draw.polygon(*(vertices - 0.5).T, density.shape[:2])].mean(0)
        expected = [*mean, *(mean @ np.linalg.inv(STAIN_MATRIX))[:2]]
        actual = [cell.red_od, cell.green_od, cell.blue_od, cell.haematoxylin_od, cell.dab_od]
        errors.append(np.abs(np.subtract(actual, expected)).max() / mean.max())
    assert len(errors) > 200 and np.quantile(errors, 0.95) < 0.02


def test_every_export_has_the_same_measurements_and_outlines(server, ihc_job):
    table = read_cells(server, ihc_job, geometry="outline")
    assert list(table.columns[:7]) == ["x0", "y0", "x1", "y1", "score", "class", "area_um2"]
    parquet = server.get_job_file(ihc_job, "cells.parquet", geometry="outline").content
    frame = geopandas.read_parquet(io.BytesIO(parquet))
    features = server.get_job_file(ihc_job, "cells.geojson", geometry="outline").json()["features"]
    outlines = list(shapely.from_wkt(table.pop("geometry")))
    assert list(frame.pop("geometry")) == outlines
    assert [shapely.geometry.shape(feature["geometry"]) for feature in features] == outlines
    pandas.testing.assert_frame_equal(pandas.DataFrame(frame), table, check_dtype=False)
    layer, *_ = server.get_job_file(ihc_job, "layers").json()
    assert len(layer["columns"]) == len(table.columns) - 5
    for column in layer["columns"]:
        values = [feature["properties"]["measurements"][column["label"]] for feature in features]
        assert values == table[column["name"]].tolist()
    summary = ihc_job["summary"]["measurements"]["area_um2"]
    assert summary["mean"] == pytest.approx(table.area_um2.mean(), abs=1e-3)
    assert sum(summary["histogram"]["counts"]) == len(table)


def test_positivity_follows_the_stain_and_the_grades(server, ihc_job):
    cells, summary = read_cells(server, ihc_job), ihc_job["summary"]
    assert (cells.intensity[cells.x1 < 500] == 0).all()
    assert (cells.intensity[cells.x0 > 900] > 0).mean() > 0.8
    assert summary["warnings"] == []
    test = binomtest(int((cells.intensity > 0).sum()), len(cells))
    for positivity in [summary["positivity"], summary["regions"][0]["positivity"]]:
        assert positivity["percent"] == pytest.approx(100 * test.statistic, abs=0.01)
        expected_interval = 100 * np.array(test.proportion_ci(method="wilson"))
        assert positivity["interval"] == pytest.approx(expected_interval, abs=0.01)
        assert positivity["h_score"] == pytest.approx(100 * cells.intensity.mean(), abs=0.01)
        counts = np.bincount(cells.intensity, minlength=4).tolist()
        assert positivity["by_intensity"] == dict(zip("0123", counts, strict=True))


def test_finished_result_is_regraded_as_a_new_job_would_grade_it(server, ihc_job):
    options = {"dab_thresholds": [0.1, 0.15, 0.3], "stain_vectors": "estimate"}
    job = server.run_job(ihc_job["slide"], mpp=0.5, tasks="cells", **options, **HOTSPOT_OPTIONS)
    query = {**options, "dab_thresholds": "0.1,0.15,0.3"}
    regraded = server.get_job_file(ihc_job, "summary.json", **query).json()
    assert regraded["positivity"] == job["summary"]["positivity"]
    assert regraded["positivity"]["h_score"] > ihc_job["summary"]["positivity"]["h_score"]
    assert regraded["staining"]["stain_vectors"]["dab"] == pytest.approx(DAB, abs=0.06)


def test_brown_cytoplasm_does_not_make_a_blue_nucleus_positive(server, slide_root):
    job = analyse(server, slide_root, "cytoplasmic-dab", restain(0, 1.5), stain="h-dab")
    assert job["summary"]["cells"]["count"] > 100
    assert job["summary"]["positivity"]["percent"] < 3


@pytest.mark.parametrize(("is_grey", "expected"), [(False, "no DAB"), (True, "grey")])
def test_grading_a_slide_without_dab_warns(server, slide_root, is_grey, expected):
    pixels = slides.crop_tissue()
    pixels = pixels[..., [0, 0, 0]] if is_grey else pixels
    job = analyse(server, slide_root, f"no-dab-{is_grey}", pixels, stain="h-dab")
    assert any(expected in warning for warning in job["summary"]["warnings"])


def test_cells_are_measured_but_not_graded_by_default(server, sample_job):
    assert sample_job["summary"]["positivity"] is None
    columns = read_cells(server, sample_job).columns
    assert "dab_od" in columns and "intensity" not in columns


def test_exports_counts_and_overlays_follow_a_filter(server, ihc_job):
    cells, query = read_cells(server, ihc_job), {"filter": "area_um2:15..40,dab_od:0.1.."}
    expected = cells[cells.area_um2.between(15, 40) & (cells.dab_od >= 0.1)]
    assert 0 < len(expected) < len(cells) / 2
    assert read_cells(server, ihc_job, **query).equals(expected.reset_index(drop=True))
    route = f"/v1/jobs/{ihc_job['id']}"
    (counts,) = server.post(
        f"{route}/counts", params=query, json=make_rectangle(0, 0, 1024, 812)
    ).json()
    assert counts["cells"]["count"] == len(expected)

    def get_colors(tile, **query):
        response = server.get(f"{route}/overlays/cells/image_files/10/{tile}.png", params=query)
        pixels = np.asarray(decode_image(response)).reshape(-1, 4)
        return {tuple(pixel[:3]) for pixel in pixels[pixels[:, 3] > 0].tolist()}

    grade_colors = [
        tuple(color) for color in server.get(f"{route}/layers").json()[0]["grade_colors"]
    ]
    assert get_colors("0_0", color_by="intensity", geometry="outline") == {grade_colors[0]}
    assert grade_colors[1] in get_colors("3_0", color_by="intensity")
    assert not get_colors("0_0", filter="intensity:1..")


@pytest.mark.parametrize("hotspot_class", [None, "nucleus"])
def test_hotspots_are_the_best_disjoint_fields(server, ihc_job, hotspot_class):
    query = {"hotspot_class": hotspot_class} if hotspot_class else {}
    summary = server.get_job_file(ihc_job, "summary.json", **query).json()
    hotspots = summary["hotspots"] if hotspot_class else summary["positivity"]["hotspots"]
    cells = read_cells(server, ihc_job)
    x, y = (cells.x0 + cells.x1) / 2, (cells.y0 + cells.y1) / 2

    def measure_field(left, top):
        is_inside = (x >= left) & (x < left + 200) & (y >= top) & (y < top + 200)
        count = is_inside.sum()
        value = count / 0.01 if hotspot_class else 100 * (cells.intensity[is_inside] > 0).mean()
        return value if count >= 10 else 0

    values = [hotspot["per_mm2" if hotspot_class else "percent"] for hotspot in hotspots]
    corners = itertools.product(range(0, 825, 25), range(0, 613, 25))
    assert values[0] == pytest.approx(max(itertools.starmap(measure_field, corners)), abs=0.01)
    assert len(values) == 3 and values == sorted(values, reverse=True)
    assert values == pytest.approx(
        [measure_field(*item["bounds"][:2]) for item in hotspots], abs=0.01
    )
    features = server.get_job_file(ihc_job, "hotspots.geojson", **query).json()["features"]
    union = shapely.union_all([shapely.geometry.shape(item["geometry"]) for item in features])
    assert union.area == pytest.approx(3 * 200**2)


def test_polygon_outside_the_analysed_region_has_no_count(server):
    job = server.run_job("field.tif", region=make_rectangle(0, 0, 200, 512))
    polygons = [make_rectangle(100, 0, 500, 512), make_rectangle(300, 0, 500, 512)]
    partial, outside = server.post(f"/v1/jobs/{job['id']}/counts", json=polygons).json()
    assert partial["analysed_fraction"] == 0.25 and partial["cells"]["count"] > 0
    assert (outside["analysed_fraction"], outside["cells"], outside["clean"]) == (0, None, None)


def test_density_over_no_tissue_is_null(server, sample_job):
    glass = make_rectangle(300, 500, 350, 550)
    (counts,) = server.post(f"/v1/jobs/{sample_job['id']}/counts", json=glass).json()
    assert (counts["cells"]["count"], counts["cells"]["per_mm2"]) == (0, None)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("filter", "size:1..2", "area_um2"),
        ("filter", "area_um2:9..1", "9..1"),
        ("filter", "intensity:1..", "stain=h-dab"),
        ("geometry", "circle", "circle"),
        ("dab_thresholds", "0.5,0.2,0.9", "ascending"),
        ("stain_vectors", "1,1,1,1,1,1", "distinct"),
        ("hotspot_class", "tumour", "nucleus"),
        ("hotspot_area", "0", "0.001"),
    ],
)
def test_bad_parameter_is_named(server, sample_job, name, value, expected):
    response = server.get(f"/v1/jobs/{sample_job['id']}/cells.csv", params={name: value})
    detail = get_problem_detail(response, 400)
    assert name in detail and expected in detail
