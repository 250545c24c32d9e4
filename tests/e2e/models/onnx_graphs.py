"""Small ONNX graphs with the output shapes of other libraries' exports."""

import csv
import tomllib

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.e2e.support import slides
from tests.e2e.support.program import run_analyze, run_lamella

SIDE = 128
PINK = [204, 140, 230]


def write_graph(path, nodes, constants, outputs, metadata=None, channels_last=False, **options):
    input_shape = [1, SIDE, SIDE, 3] if channels_last else [1, 3, SIDE, SIDE]
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, path, **options)
    return path


def write_constant_model(path, outputs, metadata=None, **options):
    """`outputs` maps each output's name to its value, without the batch axis."""
    nodes = [helper.make_node("Identity", [f"{name}_value"], [name]) for name in outputs]
    constants = {f"{name}_value": np.float32(value)[None] for name, value in outputs.items()}
    return write_graph(path, nodes, constants, list(outputs), metadata, **options)


def pad_rows(row, row_count):
    return np.pad([row], [(0, row_count - 1), (0, 0)])


def draft_card(path):
    """Saves the card beside `path`, and returns it parsed."""
    run_lamella("models", "--draft", path, "--mpp", 0.5, "--save")
    return tomllib.loads(path.with_suffix(".toml").read_text())


def edit_card(path, old, new):
    card_path = path.with_suffix(".toml")
    assert old in card_path.read_text()
    card_path.write_text(card_path.read_text().replace(old, new))


def get_flags(path, pixels=None):
    """Returns an image, by default one pink tile, and the flags to analyse it with `path`."""
    pixels = np.full((SIDE, SIDE, 3), PINK, "uint8") if pixels is None else pixels
    image = slides.write_image(path.with_name("image.png"), pixels)
    return image, ["--models", path.parent, "--mpp", 0.5, "--tissue", "none"]


def detect_cells(path, pixels=None, output_name="out"):
    image, flags = get_flags(path, pixels)
    flags += ["--detector", path.stem, "--tasks", "cells", "--export", "cells.csv"]
    _, directory = run_analyze(image, path.parent / output_name, *flags)
    with (directory / "cells.csv").open() as file:
        return list(csv.DictReader(file))
