"""Exports a network to ONNX."""

import operator
from typing import Any

import onnx
import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from lamella_train.layers import ConvBlock, Network, Precision, normalise_pixels
from lamella_train.margins import plan_margins
from lamella_train.onnx_graph import UNLIMITED_MARGINS, Fp16Graph, Int8Graph

# Clipping this fraction of activations at each end gives a finer quantisation step.
CLIPPED_FRACTION = 1e-5


def export_onnx(network: Network, precision: Precision, pixels: Tensor) -> onnx.ModelProto:
    """`pixels` [B, H, W, 3] is the calibration batch for the ranges of int8 activations."""
    if precision == "fp32":
        return _export_fp32(network, pixels)
    body = fx.GraphModule(network.body, _Tracer().trace(network.body)).eval()
    graph = (
        Int8Graph(_measure_activation_ranges(body, pixels)) if precision == "int8" else Fp16Graph()
    )

    # Only detectors run on windows, and on a GPU each new shape is slow.
    plans = plan_margins(body) if precision == "int8" and not network.outputs_probabilities else {}

    tensors: dict[fx.Node, str] = {}

    def crop_input(source: fx.Node, node: fx.Node) -> str:
        if not isinstance(graph, Int8Graph) or not plans:
            return tensors[source]
        return graph.add_crop(tensors[source], plans[source], plans[node].margins)

    for node in body.graph.nodes:
        inputs = [crop_input(source, node) for source in node.all_input_nodes]
        if node.op == "placeholder":
            tensors[node] = "image"
            if isinstance(graph, Int8Graph) and plans:
                tensors[node] = graph.add_slice("image", 1, UNLIMITED_MARGINS, plans[node].margins)
        elif node.op == "output":
            output = graph.add_head(graph.add_float_cast(inputs[0]), network.head)
        elif node.op == "call_module":
            layer = body.get_submodule(str(node.target))
            if isinstance(layer, nn.MaxPool2d):
                tensors[node] = graph.add_max_pool(inputs[0], layer)
                continue
            assert isinstance(layer, ConvBlock)
            fused_conv = fuse_conv_bn_eval(layer.conv, layer.norm)
            is_stem = node.all_input_nodes[0].op == "placeholder"
            add_convolution = graph.add_stem if is_stem else graph.add_conv
            tensors[node] = add_convolution(inputs[0], fused_conv, node.name)
            if layer.has_relu:
                tensors[node] = graph.add_relu(tensors[node])
        elif node.target in (operator.add, torch.add):
            # A sum followed by a ReLU uses the ReLU's non-negative range.
            consumer = next(iter(node.users))
            range_name = consumer.name if consumer.target is torch.relu_ else node.name
            tensors[node] = graph.add_activation(graph.add_node("Add", inputs), range_name)
        elif node.target is torch.relu_:
            tensors[node] = graph.add_relu(inputs[0])
        elif node.target is functional.interpolate:
            assert node.kwargs["scale_factor"] == 2
            tensors[node] = graph.add_upsample_2x(inputs[0])
        else:
            raise NotImplementedError(f"no ONNX conversion for {node.format_node()}")

    if network.outputs_probabilities:
        output = graph.add_resize(graph.add_node("Sigmoid", [output]), network.stride, "linear")
    return graph.build_model(output, network.head.out_channels)


def _export_fp32(network: Network, pixels: Tensor) -> onnx.ModelProto:
    class ProbabilityModel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, image: Tensor) -> Tensor:
            return torch.sigmoid(self.network.head(self.network.body(normalise_pixels(image))))

    assert network.outputs_probabilities
    assert network.stride == 1
    program = torch.onnx.export(
        ProbabilityModel().eval(),
        (pixels[:2],),
        input_names=["image"],
        dynamic_shapes=[{0: torch.export.Dim("batch")}],
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    # The exporter records local source paths in each node's metadata.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return model


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, ConvBlock | nn.MaxPool2d)


@torch.no_grad()
def _measure_activation_ranges(
    body: fx.GraphModule, pixels: Tensor
) -> dict[str, tuple[float, float]]:
    ranges = {}

    class RangeRecorder(fx.Interpreter):
        def run_node(self, n: fx.Node) -> Any:
            values = super().run_node(n)
            clipped_count = 1 + int(values.numel() * CLIPPED_FRACTION)
            low, high = (
                values.flatten().topk(clipped_count, largest=largest).values[-1]
                for largest in (False, True)
            )
            ranges[n.name] = min(float(low), 0), max(float(high), 1e-3)
            return values

    RangeRecorder(body).run(normalise_pixels(pixels))
    return ranges
