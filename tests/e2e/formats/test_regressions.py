"""Files rebuilt from public bug reports, each against a control that holds the same field."""

import gzip
import json
import shutil

import numpy as np
import openslide
import pydicom
import pytest
import shapely
from shapely.geometry import shape

from tests.e2e.formats.pixels import assert_pixels
from tests.e2e.support.program import run_analyze, run_lamella
from tests.e2e.support.server import get_problem_detail


@pytest.fixture
def run_job(real_data_server):
    def run(name, directory="formats", **options):
        options = {"tasks": "tissue,cells", **options}
        return real_data_server.run_job(f"regressions/{directory}/{name}", **options)

    return run


def count_cells(job):
    return job["summary"]["cells"]["count"]


@pytest.mark.parametrize(
    ("name", "control", "tolerance"),
    [
        ("dicom-padded-levels", "field.svs", 0.03),
        ("padded-levels-square.tif", "field.svs", 0.03),
        ("dicom-ycbcr-tagged-rgb", "field.svs", 0.03),
        ("dicom-j2k-from-aperio-33003", "field.svs", 0.08),
        # It has full chroma, the control has 4:2:0, and the detector counts them differently.
        ("dicom-ybr-full", "field.svs", 0.1),
        ("dicom-z-stack", "field.svs", 0.03),
        ("z-stack.ome.tif", "field.svs", 0.03),
        ("black-fill-tight.ome.tif", "field.svs", 0.03),
        ("12-bit-tiles.ome.tif", "small-field.tif", 0.03),
        ("rgb-as-three-channels.ome.tif", "small-field.tif", 0.03),
        ("imagej-microns.tif", "small-field.tif", 0.03),
        ("14-bit.czi", "small-field.tif", 0.03),
        ("bfconvert-jpeg.ome.tif", "wide-field.svs", 0.03),
        ("bfconvert-jpeg2000.ome.tif", "wide-field.svs", 0.03),
        ("aperio-padding-before-eoi.svs", "wide-field-420.svs", 0),
    ],
)
def test_count_matches_the_control(real_data_server, run_job, name, control, tolerance):
    job, expected = run_job(name), run_job(control, "controls")
    assert count_cells(job) == pytest.approx(count_cells(expected), rel=tolerance)
    assert job["summary"]["warnings"] == []
    assert job["summary"]["slide"].get("plane") == (2 if "z-stack" in name else None)

    tissue = shapely.union_all(real_data_server.get_geometries(job, "tissue"))
    cells = real_data_server.get_cells(job)
    assert tissue.buffer(20).contains(shapely.MultiPoint(cells[:, :2]))
    assert job["summary"]["tissue"]["area_mm2"] < 1.25 * expected["summary"]["tissue"]["area_mm2"]


def test_each_scene_matches_its_control(run_job):
    for scene, control in enumerate(["second-scene.svs", "field.svs"]):
        expected = count_cells(run_job(control, "controls"))
        actual = count_cells(run_job("two-scenes.ome.tif", scene=scene))
        assert actual == pytest.approx(expected, rel=0.03)


def test_three_grey_pages_are_reported_as_ambiguous(real_data_server):
    response = real_data_server.post_job("regressions/formats/rgb-as-three-pages.tif")
    assert "3 greyscale pages" in get_problem_detail(response, 422)


def test_lzw_tiles_give_the_pixels_of_openslide(real_data_directory):
    path = real_data_directory / "regressions/formats/lzw-tiles.tif"
    expected = openslide.OpenSlide(path).read_region((0, 0), 0, (736, 760))
    assert_pixels(path, expected.convert("RGB"))


def test_ybr_full_gives_the_pixels_of_pydicom(real_data_directory):
    path = real_data_directory / "regressions/formats/dicom-ybr-full/level0.dcm"
    frames = pydicom.dcmread(path).pixel_array
    expected = np.vstack([np.hstack(row) for row in frames.reshape(3, 3, 256, 256, 3)])
    # The two round the conversion from YCbCr differently.
    assert_pixels(path, expected, "--mpp", 0.5, max_mean_error=0.1)


def test_empty_tile_inside_tissue_is_unread(real_data_server):
    job = real_data_server.post_job("regressions/formats/aperio-empty-tile.svs", wait=60).json()
    # The tile is a large part of this small field.
    assert "the tile is empty" in job["error"] and "over the limit of 5%" in job["error"]


def test_sparse_ome_tiff_has_the_coordinates_of_qupath(real_data_server, run_job):
    job = run_job("sparse.ome.tif")
    slide = job["summary"]["slide"]
    assert (slide["origin"], slide["width"], slide["height"]) == ([0, 0], 1768, 1272)
    assert (real_data_server.get_cells(job)[:, 2:4].min(axis=0) > [768, 512]).all()


def test_black_fill_is_not_pen(real_data_server, run_job):
    job = run_job("black-fill-tight.ome.tif", tasks="tissue,artefacts")
    features = real_data_server.get_job_file(job, "artefacts.geojson").json()["features"]
    assert "pen" not in [feature["properties"]["classification"]["name"] for feature in features]


def test_pixel_size_that_does_not_fit_gets_a_warning(run_job):
    warnings = run_job("mpp-ten-times-too-small.tif")["summary"]["warnings"]
    assert any("does not fit the image" in warning for warning in warnings)


def test_dataset_takes_the_nucleus_of_a_qupath_cell(real_data_directory, tmp_path):
    slide = shutil.copy(real_data_directory / "regressions/controls/wide-field.svs", tmp_path)
    annotations = real_data_directory / "regressions/annotations/qupath-cell.geojson"
    shutil.copy(annotations, tmp_path / "wide-field.geojson")
    run_lamella("dataset", slide, "--out", tmp_path / "out", "--scale", 0.5, "--tile", 512)
    (labels,) = (tmp_path / "out").rglob("*.geojson.gz")
    (feature,) = json.loads(gzip.decompress(labels.read_bytes()))["features"]
    assert shape(feature["geometry"]).bounds == (292, 292, 308, 308)


@pytest.mark.parametrize(
    ("name", "pixel_area"), [("qupath-nan.geojson", 200**2), ("aperio-strokes.xml", np.pi * 200**2)]
)
def test_annotation_file_is_one_region(real_data_directory, tmp_path, name, pixel_area):
    slide = real_data_directory / "regressions/controls/wide-field.svs"
    region = real_data_directory / "regressions/annotations" / name
    flags = ["--region", region, "--tasks", "tissue", "--tissue", "none"]
    (counts,) = run_analyze(slide, tmp_path, *flags)[0]["regions"]
    assert counts["tissue"]["area_mm2"] == pytest.approx(pixel_area * 0.25e-6, rel=0.01)
