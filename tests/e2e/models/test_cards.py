"""Model cards and third-party ONNX files."""

import tomllib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.e2e.support import slides
from tests.e2e.support.program import run_analyze, run_lamella
from tests.e2e.support.server import Server


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"nhwc"', '"nchw"', "does not fit its card: its input"),
        ("rays = ", "rays = 8 #", "does not fit its card: its output"),
        ("mpp =", "mmp =", "unknown field `mmp`"),
        ("nuclei.int8.onnx", "nuclei.toml", "cannot be run"),
        ("nuclei.int8.onnx", "absent.onnx", "absent.onnx cannot be read"),
    ],
)
def test_mismatched_card_is_rejected_at_load(model_directory, old, new, expected_message):
    card = model_directory / "nuclei.toml"
    card.write_text(card.read_text().replace(old, new))
    result = run_lamella(
        "models", "--models", model_directory, "--device", "cpu", expect_success=False
    )
    assert expected_message in result.stderr


def write_third_party_detector(path, output):
    """Writes a float model whose only box has the mean red input as its score, to test scaling."""
    constants = {
        "fixed": np.where(output == -1, 0, output),
        "is_score": output == -1,
        "red": np.zeros(1),
    }
    arrays = [
        numpy_helper.from_array(np.int64(value) if name == "red" else np.float32(value), name)
        for name, value in constants.items()
    ]
    nodes = [
        helper.make_node("Gather", ["images", "red"], ["reds"], axis=1),
        helper.make_node("ReduceMean", ["reds"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["is_score", "mean"], ["score"]),
        helper.make_node("Add", ["fixed", "score"], ["boxes"]),
    ]

    def make_value_info(name, dimensions):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, dimensions)]

    graph = helper.make_graph(
        nodes,
        "third-party",
        make_value_info("images", [1, 3, 128, 128]),
        make_value_info("boxes", output.shape),
        arrays,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {"names": "{0: 'stroma', 1: 'tumour'}"})
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("layout", "row", "row_count"),
    [
        ("yolov5", [60, 70, 20, 10, -1, 0, 1], 1008),
        ("yolov8", [60, 70, 20, 10, 0, -1], 336),
        ("end-to-end", [50, 65, 70, 75, -1, 1], 300),
    ],
)
def test_drafted_card_runs_third_party_detector(tmp_path, layout, row, row_count):
    output = np.pad([row], [(0, row_count - 1), (0, 0)])
    write_third_party_detector(
        tmp_path / "third-party.onnx", (output.T if layout == "yolov8" else output)[None]
    )
    card = run_lamella("models", "--draft", tmp_path / "third-party.onnx", "--mpp", 0.5).stdout
    assert tomllib.loads(card)["output"]["layout"] == layout
    (tmp_path / "third-party.toml").write_text(card)

    image = slides.write_image(
        tmp_path / "pink.png", np.full((256, 256, 3), [204, 140, 230], "uint8")
    )
    options = ["--models", tmp_path, "--detector", "third-party", "--mpp", 0.25, "--tissue", "none"]
    summary, directory = run_analyze(image, tmp_path / "out", *options, "--export", "cells.csv")
    assert summary["cells"]["by_class"] == {"stroma": 0, "tumour": 1}
    first_row = (directory / "cells.csv").read_text().splitlines()[1]
    assert first_row.split(",")[:6] == ["100.0", "130.0", "140.0", "150.0", "0.8", "tumour"]


def test_invalid_cards_do_not_affect_other_models(slide_root, tmp_path):
    (tmp_path / "empty.toml").touch()
    (tmp_path / "malformed.toml").write_text("task = ")
    with Server(slide_root, tmp_path / "data", "--models", tmp_path) as server:
        server.wait_until_ready()
        errors = {model["name"]: model["error"] for model in server.get("/v1/models").json()}
        assert "the file is empty" in errors["empty"]
        assert errors["malformed"]
        assert errors["nuclei"] is None
        assert server.count_cells("field.tif") > 0


def test_draft_measures_halo_of_grid_detector(model_directory):
    shipped = tomllib.loads((model_directory / "nuclei.toml").read_text())
    path = model_directory / "nuclei.int8.onnx"
    drafted = tomllib.loads(run_lamella("models", "--draft", path, "--mpp", 0.5).stdout)
    assert shipped["halo"] - 16 <= drafted["halo"] <= shipped["halo"]
    for key in "rays", "features":
        assert drafted["output"][key] == shipped["output"][key]
