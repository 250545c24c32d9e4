from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional

from lamella_train.detector.network import HALO, Detector
from lamella_train.export import export_onnx
from lamella_train.layers import Network, Precision, normalise_pixels
from lamella_train.segmenter.network import Segmenter
from lamella_train.segmenter.resnet import RESNET

SHIPPED_INT8_PATHS = sorted(Path(__file__).parents[2].glob("*.int8.onnx"))


@pytest.mark.parametrize(
    "create_network",
    [
        lambda: Detector(["a", "b"], 1),
        lambda: Segmenter(["a", "b"]),
        lambda: Segmenter(["a", "b"], RESNET),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.01), ("int8", 0.25)])
@torch.no_grad()
def test_onnx_output_matches_pytorch(
    create_network: Callable[[], Network], precision: Precision, tolerance: float
) -> None:
    network = create_network()
    pixels = torch.randint(0, 256, (4, 64, 96, 3), dtype=torch.uint8)
    for _ in range(30):
        network.body(normalise_pixels(pixels))  # updates the batch norm statistics
    expected = network.eval().head(network.body(normalise_pixels(pixels)))
    if network.outputs_probabilities:
        expected = functional.interpolate(expected.sigmoid(), size=(64, 96), mode="bilinear")

    session = onnxruntime.InferenceSession(
        export_onnx(network, precision, pixels).SerializeToString()
    )
    (output,) = session.run(None, {"image": pixels.numpy()})
    assert (output.dtype, output.shape) == (np.float32, expected.shape)
    standard_deviation = expected.std(dim=(0, 2, 3)).mean().item()
    assert np.abs(output - expected.numpy()).mean() < tolerance * standard_deviation


@pytest.mark.parametrize("path", SHIPPED_INT8_PATHS, ids=lambda path: path.name)
def test_shipped_model_body_runs_in_int8(path: Path, tmp_path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(path, options)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    counts = Counter(node.op_type for node in nodes)
    body_count = 2 if path.name.startswith("cell-types") else 1
    assert (counts["QuantizeLinear"], counts["DequantizeLinear"]) == (0, body_count)
    assert counts["Conv"] == body_count
    assert counts["Transpose"] <= body_count


@pytest.mark.parametrize("margins", [(96, 96, 96, 96), (0, 128, 48, 0), (16, 0, 80, 32)])
@pytest.mark.parametrize("name", ["nuclei", "cell-types", "ki67"])
def test_margins_crop_the_output_and_change_no_value(name: str, margins: tuple[int, ...]) -> None:
    session = onnxruntime.InferenceSession(Path(__file__).parents[2] / f"{name}.int8.onnx")
    inputs = {"image": np.random.default_rng(0).integers(0, 256, (1, 256, 288, 3), np.uint8)}
    (whole,) = session.run(None, inputs)
    (cropped,) = session.run(None, inputs | {"margins": np.array(margins)})
    top, left, bottom, right = np.array(margins) // 4
    assert np.array_equal(cropped, whole[..., top : 64 - bottom, left : 72 - right])


def test_detector_halo_is_its_receptive_field() -> None:
    image = torch.randn(1, 3, 256, 256, requires_grad=True)
    output = Detector(["a"], 1).eval().body(image)
    (gradient,) = torch.autograd.grad(output[..., 32:36, 32:36].sum(), image)
    indices = gradient[0].abs().sum(0).nonzero()
    assert HALO - 16 < max(128 - int(indices.min()), int(indices.max()) - 143) <= HALO
