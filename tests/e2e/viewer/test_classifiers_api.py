"""Fitting cell classifiers, and using them in queries, jobs, batches and on the command line."""

import re
import tomllib

import numpy as np
import onnx
import pytest

from tests.e2e.support.program import REPOSITORY_ROOT, run_lamella
from tests.e2e.support.server import Server, decode_image, get_problem_detail
from tests.e2e.viewer.labelling import (
    get_classes,
    label_halves,
    measure_accuracy,
    parse_classes,
    put_correction,
    select_examples,
    write_two_colour_slide,
)

CELLS_ONLY = {"tasks": ["cells"]}
MIN_ACCURACY = 0.85


@pytest.fixture(scope="module")
def teaching_server(tmp_path_factory):
    root = tmp_path_factory.mktemp("teaching")
    write_two_colour_slide(root / "taught.tif")
    write_two_colour_slide(root / "unseen.tif", is_flipped=True)
    (root / "models").mkdir()
    with Server(root, root / "data", "--models", root / "models") as server:
        yield server


@pytest.fixture(scope="module")
def taught_job(teaching_server):
    """A job whose slide has labels, from which the classifier `halves` has been saved."""
    job = teaching_server.run_job("taught.tif", **CELLS_ONLY)
    label_halves(teaching_server, job)
    fit(teaching_server, job, name="halves").raise_for_status()
    return job


def fit(server, *jobs, **fields):
    return server.post("/v1/classifiers", json={"jobs": [job["id"] for job in jobs], **fields})


def write_truncated_detector(directory, name, feature_count):
    """The shipped `nuclei`, with its first channels after the box as features, and no others."""
    text = (REPOSITORY_ROOT / "models/nuclei.toml").read_text()
    model = onnx.load(REPOSITORY_ROOT / "models" / tomllib.loads(text)["files"]["int8"]["path"])
    limits = {"start": 0, "end": 5 + feature_count, "axis": 1}
    for key, value in limits.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([value]), key))
    inputs = [model.graph.output.pop().name, *limits]
    model.graph.node.append(onnx.helper.make_node("Slice", inputs, ["truncated"]))
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("truncated", onnx.TensorProto.FLOAT, None)
    )
    onnx.save(model, directory / f"{name}.onnx")
    text = re.sub(r"(?m)^(rays|features) = \d+$", "", text)
    text = text.replace("[output]", f"[output]\nfeatures = {feature_count}")
    (directory / f"{name}.toml").write_text(re.sub(r"nuclei\.\w+\.onnx", f"{name}.onnx", text))


@pytest.mark.parametrize("feature_count", [0, 7])
def test_detector_without_outlines_can_be_taught(teaching_server, taught_job, feature_count):
    server, name = teaching_server, f"boxes-{feature_count}"
    write_truncated_detector(server.slide_root / "models", name, feature_count)
    job = server.run_job("taught.tif", detector=name, **CELLS_ONLY)
    fit(server, job, name=name).raise_for_status()
    examples = server.get(f"/v1/classifiers/{name}").json()["examples"]
    inputs = np.array([example["inputs"] for example in examples])
    assert inputs.shape == (16, 10 + feature_count)
    assert inputs.std(0).all()
    job = server.run_job("unseen.tif", detector=name, classifier=name, **CELLS_ONLY)
    assert measure_accuracy(*get_classes(server, job)) >= MIN_ACCURACY


def test_draft_classifies_every_view_of_a_result_and_leaves_it_unchanged(
    teaching_server, taught_job
):
    server, job = teaching_server, taught_job
    draft = fit(server, job, colors={"left": [1, 2, 3]}).json()
    assert draft["validation"]["example_counts"] == [8, 8]
    assert draft["validation"]["accuracy"] >= MIN_ACCURACY
    query = {"classifier": draft["name"]}
    centres, classes = get_classes(server, job, **query)
    assert measure_accuracy(centres, classes) >= MIN_ACCURACY

    summary = server.get_job_file(job, "summary.json", **query).json()
    assert summary["cells"]["by_class"] == {name: sum(classes == name) for name in set(classes)}
    assert summary["models"]["classifier"]["name"] == draft["name"]
    assert set(get_classes(server, job, **query, **{"class": "right"})[1]) == {"right"}
    tile = server.get_job_file(job, "overlays/cells/image_files/9/0_0.png", **query)
    assert (np.asarray(decode_image(tile)) == [1, 2, 3, 255]).all(2).any()
    assert set(get_classes(server, job)[1]) == {"nucleus"}
    assert "draft:" in get_problem_detail(server.post_job("taught.tif", **query), 422)


def test_job_and_batch_store_the_classes_that_the_query_gives(teaching_server, taught_job):
    server = teaching_server
    job = server.run_job("unseen.tif", classifier="halves", hotspot_class="left", **CELLS_ONLY)
    centres, classes = get_classes(server, job)
    assert measure_accuracy(centres, classes) >= MIN_ACCURACY
    plain_job = server.run_job("unseen.tif", **CELLS_ONLY)
    assert list(get_classes(server, plain_job, classifier="halves")[1]) == list(classes)

    rows = [{"slide": "unseen.tif", "classifier": "halves"}, {"slide": "unseen.tif"}]
    classified, plain = server.get_batch_table(server.run_batch(rows, **CELLS_ONLY))
    assert int(classified["cells:left"]) == sum(classes == "left")
    assert classified["method"] != plain["method"]


def test_downloaded_file_works_in_a_manifest(teaching_server, taught_job, tmp_path):
    content = teaching_server.get("/v1/classifiers/halves").content
    assert b"taught" not in content
    (tmp_path / "copy.classifier.json").write_bytes(content)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"slide,classifier\n{teaching_server.slide_root / 'taught.tif'},copy\n")
    flags = ["--tasks", "cells", "--export", "cells.csv", "--models", tmp_path]
    run_lamella("analyze", "--manifest", sheet, "--out", tmp_path / "out", *flags)
    _, classes = parse_classes(next(tmp_path.glob("out/*/cells.csv")).read_text())
    assert list(classes) == list(get_classes(teaching_server, taught_job, classifier="halves")[1])


def test_continuing_keeps_other_slides_examples_and_changes_the_cache_key(
    teaching_server, taught_job
):
    server = teaching_server
    fit(server, taught_job, name="growing").raise_for_status()
    first_job = server.run_job("unseen.tif", classifier="growing", **CELLS_ONLY)
    examples = select_examples(server, first_job, 4)
    for centre, name in zip([*examples["left"], examples["right"][0]], "aaaab", strict=True):
        put_correction(server, "unseen.tif", *centre, name)
    assert "exists" in get_problem_detail(fit(server, taught_job, name="growing"), 409)
    for _ in range(2):
        saved = fit(server, first_job, name="growing", base="growing").json()
        assert saved["validation"]["example_counts"] == [4, 8, 8]
    assert (saved["validation"]["slide_count"], saved["omitted_classes"]) == (2, {"b": 1})
    second_job = server.run_job("unseen.tif", classifier="growing", **CELLS_ONLY)
    assert list(second_job["summary"]["cells"]["by_class"]) == ["a", "left", "right"]

    assert server.delete("/v1/classifiers/growing").status_code == 204
    get_problem_detail(server.get("/v1/classifiers/growing"), 404)
    assert set(get_classes(server, first_job)[1]) == {"left", "right"}


def test_another_detector_is_refused(teaching_server, taught_job):
    server = teaching_server
    other_job = server.run_job("taught.tif", detector="ki67", **CELLS_ONLY)
    responses = [
        (server.post_job("taught.tif", detector="ki67", classifier="halves"), 422),
        (server.get(f"/v1/jobs/{other_job['id']}/cells.csv?classifier=halves"), 400),
        (fit(server, other_job, base="halves"), 422),
    ]
    for response, status in responses:
        detail = get_problem_detail(response, status)
        assert 'detector "nuclei", and `detector` is "ki67"' in detail
    assert "same detector" in get_problem_detail(fit(server, taught_job, other_job), 422)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"name": "../a"}, '"../a"'),
        ({"name": "draft:00"}, "`name` must"),
        ({"base": "missing"}, "halves"),
        ({"jobs": []}, "`jobs` must have 1 to"),
        ({"colors": {"left": [1, 2, 300]}}, "colors.left"),
    ],
)
def test_invalid_fit_is_refused(teaching_server, taught_job, fields, expected_text):
    response = teaching_server.post("/v1/classifiers", json={"jobs": [taught_job["id"]], **fields})
    assert expected_text in get_problem_detail(response, 422)


def test_damaged_file_is_listed_with_its_error(teaching_server, taught_job):
    (teaching_server.slide_root / "models/damaged.classifier.json").write_text("{")
    listed = {item["name"]: item["error"] for item in teaching_server.get("/v1/classifiers").json()}
    assert "is invalid" in listed["damaged"]
    assert listed["halves"] is None
    assert "--models" in get_problem_detail(teaching_server.delete("/v1/classifiers/damaged"), 409)


def test_backup_holds_the_classifiers(teaching_server, taught_job, tmp_path):
    run_lamella("backup", "--data", teaching_server.data_directory, "--out", tmp_path / "copy")
    with Server(teaching_server.slide_root, tmp_path / "copy") as server:
        assert set(get_classes(server, taught_job, classifier="halves")[1]) == {"left", "right"}
