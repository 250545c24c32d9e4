"""Saved regions and corrections, through the HTTP API."""

import csv
import json
import shutil
import tarfile
import uuid

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape

from tests.e2e.support import slides
from tests.e2e.support.geometry import compute_centres, make_rectangle
from tests.e2e.support.program import run_evaluate
from tests.e2e.support.server import Server, get_problem_detail
from tests.e2e.viewer.labelling import put_correction


def import_regions(server, slide, document):
    return server.post("/v1/slides/regions", params={"path": slide}, json=document)


def mark_reviewed(server, job, geometry):
    response = import_regions(server, job["slide"], geometry)
    region_id = response.json()["features"][0]["id"]
    return server.http.put(f"/v1/jobs/{job['id']}/review/regions/{region_id}")


def get_review(server, job):
    return server.get_job_file(job, "review").json()


def find_centres(server, job, low, high):
    centres = compute_centres(server.get_cells(job))
    return centres[((centres > low) & (centres < high)).all(1)]


def test_corrections_outlive_jobs_and_restarts_and_apply_to_another_result(tmp_path):
    slides.write_tiled_tiff(tmp_path / "a.tif", slides.crop_tissue())
    with Server(tmp_path, tmp_path / "data") as server:
        job = server.run_job("a.tif")
        cells = server.get_cells(job)
        weakest, *_, second_best, best = compute_centres(cells[cells[:, 4].argsort()])
        for position, class_name in [(weakest, "missed"), (second_best, None), (best, "tumour")]:
            assert put_correction(server, "a.tif", *position, class_name).status_code == 204
        expected = {"nucleus": len(cells) - 3, "missed": 1, "tumour": 1}
        assert get_review(server, job)["by_class"] == expected
        assert mark_reviewed(server, job, make_rectangle(0, 0, 512, 512)).status_code == 204
        server.delete(f"/v1/jobs/{job['id']}")

    with Server(tmp_path, tmp_path / "data") as server:
        strict_job = server.run_job("a.tif", min_score=0.5)
        strict_count = strict_job["summary"]["cells"]["count"]
        review = get_review(server, strict_job)
    assert review["by_class"] == {"nucleus": strict_count - 2, "missed": 1, "tumour": 1}
    expected = {"reviewed_count": len(cells) - 1, "model_count": strict_count, "min_score": None}
    assert review["threshold"] == expected


def test_suggested_threshold_reproduces_the_reviewed_count(viewer_server, slide_name):
    job = viewer_server.run_job(slide_name)
    centres = find_centres(viewer_server, job, 100, 400)
    assert mark_reviewed(viewer_server, job, make_rectangle(100, 100, 400, 400)).status_code == 204
    for centre in centres[:7]:
        put_correction(viewer_server, slide_name, *centre, None)
    threshold = get_review(viewer_server, job)["threshold"]
    assert threshold["reviewed_count"] == len(centres) - 7
    new_job = viewer_server.run_job(slide_name, min_score=threshold["min_score"])
    assert len(find_centres(viewer_server, new_job, 100, 400)) == len(centres) - 7


def test_corrections_of_a_changed_file_are_kept_but_not_applied(viewer_server, slide_name):
    put_correction(viewer_server, slide_name, 50, 50, "tumour")
    path = viewer_server.slide_root / slide_name
    slides.write_tiled_tiff(path, slides.crop_tissue(), description="saved again")
    job = viewer_server.run_job(slide_name)
    review = get_review(viewer_server, job)
    assert (review["cells"], review["outdated_correction_count"]) == ([], 1)
    viewer_server.post("/v1/slides/migrate-corrections", params={"path": slide_name})
    assert get_review(viewer_server, job)["by_class"]["tumour"] == 1


def test_regions_and_corrections_follow_a_moved_slide_but_not_a_copy(viewer_server):
    server, root = viewer_server, viewer_server.slide_root
    slides.write_tiled_tiff(root / "original.tif", slides.crop_tissue(), description="to be moved")
    put_correction(server, "original.tif", 50, 50, "tumour")
    mark_reviewed(server, server.run_job("original.tif"), make_rectangle(100, 100, 200, 200))

    def count_rows(slide):
        regions, corrections = (
            server.get(f"/v1/slides/{route}", params={"path": slide}).json()
            for route in ("regions", "corrections")
        )
        return len(regions["features"]), len(corrections)

    shutil.copy(root / "original.tif", root / "copy.tif")
    assert [count_rows("copy.tif"), count_rows("original.tif")] == [(0, 0), (1, 1)]
    (root / "archive").mkdir()
    (root / "original.tif").rename(root / "archive/renamed.tif")
    slides.write_tiled_tiff(root / "original.tif", slides.crop_tissue(256))
    review = get_review(server, server.run_job("archive/renamed.tif"))
    assert (review["by_class"]["tumour"], review["outdated_correction_count"]) == (1, 0)
    assert review["threshold"]["reviewed_count"] > 0
    assert count_rows("original.tif") == (0, 0)
    (root / "archive/renamed.tif").unlink()
    assert count_rows("copy.tif") == (1, 1)


def test_dataset_download_is_a_dataset_directory(viewer_server, slide_name, tmp_path):
    job = viewer_server.run_job(slide_name)
    get_problem_detail(viewer_server.get(f"/v1/jobs/{job['id']}/review/dataset.tar"), 409)
    triangle = {"type": "Polygon", "coordinates": [[[20, 20], [240, 20], [240, 240], [20, 20]]]}
    mark_reviewed(viewer_server, job, triangle)
    centres = find_centres(viewer_server, job, 20, 240)
    centres = centres[centres[:, 0] > centres[:, 1]]
    put_correction(viewer_server, slide_name, *centres[0], None)
    put_correction(viewer_server, slide_name, *find_centres(viewer_server, job, 300, 480)[0], "b")
    archive_path = tmp_path / "dataset.tar"
    archive_path.write_bytes(viewer_server.get_job_file(job, "review/dataset.tar").content)
    with tarfile.open(archive_path) as archive:
        archive.extractall(tmp_path)

    directory = tmp_path / "dataset"
    rows = list(csv.DictReader((directory / "index.csv").read_text().splitlines()))
    images = [directory / row["file"] for row in rows]
    labels = [json.loads(path.with_suffix(".geojson").read_text())["features"] for path in images]
    assert [Image.open(path).size for path in images] == [(440, 440), (512, 512)]
    assert [len(features) for features in labels] == [len(centres) - 1, 1]
    assert labels[1][0]["properties"]["classification"]["name"] == "b"
    # The labels are the model's own boxes, so it must find most of them in the exported images.
    scores = run_evaluate(directory / "reviewed", "--model", "nuclei", "--split", "train")
    assert scores["images"] == 1 and scores["centre_f1"] > 0.7
    pixels = np.asarray(Image.open(images[0]))
    assert pixels[240:, :200].std((0, 1)).max() < 1 < pixels[:200, 240:].std((0, 1)).min()


def test_regions_are_stored_as_valid_polygons(viewer_server, slide_name):
    bow_tie = {"type": "Polygon", "coordinates": [[[0, 0], [100, 100], [100, 0], [0, 100]]]}
    classified = make_rectangle(0, 0, 9, 9, classification={"name": "Stroma"})
    import_regions(viewer_server, slide_name, [bow_tie, classified])
    features = viewer_server.get("/v1/slides/regions", params={"path": slide_name}).json()[
        "features"
    ]
    assert [feature["properties"]["name"] for feature in features] == ["Region 1", "Stroma 2"]
    assert shapely.is_valid(shape(features[0]["geometry"]))
    assert shape(features[0]["geometry"]).area == 5000


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        ({"x": 600, "y": 5, "class": "a"}, "(600, 5), outside the slide"),
        ({"x": 5, "y": 5, "class": " "}, "`class`"),
        ({"x": 5, "y": 5}, "`class`"),
    ],
)
def test_invalid_correction_is_refused(viewer_server, body, expected_text):
    url = f"/v1/slides/corrections/{uuid.uuid4()}"
    response = viewer_server.http.put(url, params={"path": "field.tif"}, json=body)
    assert expected_text in get_problem_detail(response, 422)


def test_region_outside_the_analysed_area_cannot_be_marked(viewer_server, slide_name):
    job = viewer_server.run_job(slide_name, region=make_rectangle(0, 0, 200, 200))
    response = mark_reviewed(viewer_server, job, make_rectangle(100, 100, 300, 300))
    assert "not wholly within the analysed area" in get_problem_detail(response, 422)
