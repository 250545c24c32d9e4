"""Builds int8 and fp16 ONNX graphs node by node.

A general-purpose exporter and quantiser would convert the uint8 input to float and back, and leave
transposes between the int8 layers.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import nn
from torch.nn import functional

from lamella_train.layers import INPUT_SCALE, INPUT_ZERO_POINT
from lamella_train.margins import Extent, LayerPlan

OPSET = 17
IR_VERSION = 8
# Weights use 7 bits: without VNNI, the CPU accumulates pairs of 8-bit products in 16 bits.
MAX_QUANTISED_WEIGHT = 64
# An optional input: the pixels at the top, left, bottom and right that the output omits.
MARGINS = "margins"
UNLIMITED_MARGINS = (1 << 20, 1 << 20)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_constant(self, values: Any, dtype: type[np.generic]) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_conv_node(self, inputs: list[str], conv: nn.Conv2d) -> str:
        return self.add_node(
            "Conv",
            inputs,
            kernel_shape=conv.kernel_size,
            strides=conv.stride,
            pads=conv.padding * 2,
        )

    def add_nchw_transpose(self, source: str) -> str:
        return self.add_node("Transpose", [source], perm=[0, 3, 1, 2])

    def add_reshape(self, source: str, *shape: int) -> str:
        """A 0 in `shape` copies that dimension from `source`."""
        return self.add_node("Reshape", [source, self.add_constant(shape, np.int64)])

    def add_resize(self, source: str, factor: int, mode: str) -> str:
        scales = self.add_constant([1, 1, factor, factor], np.float32)
        return self.add_node("Resize", [source, "", scales], mode=mode)

    def add_max_pool(self, source: str, pool: nn.MaxPool2d) -> str:
        shape = {"kernel_shape": [pool.kernel_size] * 2, "strides": [pool.stride] * 2}
        return self.add_node("MaxPool", [source], pads=[pool.padding] * 4, **shape)

    def add_head(self, features: str, head: nn.Conv2d) -> str:
        """The head runs in fp32, so that scores and boxes are not quantised."""
        parameters = [self.add_constant(values, np.float32) for values in _get_parameters(head)]
        return self.add_conv_node([features, *parameters], head)

    def build_model(self, output: str, channel_count: int) -> onnx.ModelProto:
        self.nodes.append(helper.make_node("Identity", [output], ["output"]))
        make_value_info = helper.make_tensor_value_info
        # Prune unused nodes: the runtime would otherwise dequantise tensors that are only reshaped.
        used_names = {name for node in self.nodes for name in node.input} | {"output"}
        nodes = [node for node in self.nodes if node.output[0] in used_names]
        input_names = {name for node in nodes for name in node.input}
        inputs = [make_value_info("image", TensorProto.UINT8, ["batch", "height", "width", 3])]
        constants = [constant for constant in self.constants if constant.name in input_names]
        if MARGINS in input_names:
            inputs.append(make_value_info(MARGINS, TensorProto.INT64, [4]))
            constants.append(numpy_helper.from_array(np.zeros(4, np.int64), MARGINS))
        graph = helper.make_graph(
            nodes,
            "lamella",
            inputs,
            [
                make_value_info(
                    "output", TensorProto.FLOAT, ["batch", channel_count, "rows", "columns"]
                )
            ],
            constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        onnx.checker.check_model(model, full_check=True)
        return model


class Fp16Graph(Graph):
    def add_stem(self, image: str, conv: nn.Conv2d, range_name: str) -> str:
        values = self.add_node("Cast", [self.add_nchw_transpose(image)], to=TensorProto.FLOAT16)
        centred = self.add_node("Sub", [values, self.add_constant(INPUT_ZERO_POINT, np.float16)])
        scaled = self.add_node("Mul", [centred, self.add_constant(INPUT_SCALE, np.float16)])
        return self.add_conv(scaled, conv, range_name)

    def add_conv(self, source: str, conv: nn.Conv2d, range_name: str) -> str:
        parameters = [self.add_constant(values, np.float16) for values in _get_parameters(conv)]
        return self.add_conv_node([source, *parameters], conv)

    def add_relu(self, source: str) -> str:
        return self.add_node("Relu", [source])

    def add_upsample_2x(self, source: str) -> str:
        return self.add_resize(source, 2, "nearest")

    def add_activation(self, source: str, range_name: str) -> str:
        return source

    def add_float_cast(self, source: str) -> str:
        return self.add_node("Cast", [source], to=TensorProto.FLOAT)


class Int8Graph(Graph):
    """Static QDQ quantisation: uint8 activations and per-channel int8 weights."""

    def __init__(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        super().__init__()
        self.ranges = ranges
        # Maps each dequantised tensor to its quantised tensor and scale.
        self.quantised_sources: dict[str, tuple[str, float]] = {}
        self.channel_counts: dict[str, int] = {}

    def add_stem(self, image: str, conv: nn.Conv2d, range_name: str) -> str:
        """Packs 4 pixels into 12 channels: ONNX Runtime's fast kernels need a multiple of 4."""
        packed_conv, left = _pack_stem(conv), int(conv.padding[1])
        # Padding before the packing saves the kernel a packed column.
        right = 4 * (packed_conv.kernel_size[1] - 1) - left
        pads = self.add_constant([0, 0, 3 * left, 0, 0, 3 * right], np.int64)
        value = self.add_constant(INPUT_ZERO_POINT, np.uint8)
        rows = self.add_node("Pad", [self.add_reshape(image, 0, 0, -1), pads, value])
        packed = self.add_nchw_transpose(self.add_reshape(rows, 0, 0, -1, 12))
        source = self._dequantise(packed, INPUT_SCALE, INPUT_ZERO_POINT)
        pairs = self.add_conv(source, packed_conv, range_name)
        return self._rearrange(
            pairs, lambda quantised: self.add_reshape(quantised, 0, 0, -1, conv.out_channels)
        )

    def add_crop(self, source: str, plan: LayerPlan, margins: Extent) -> str:
        """Crops the output of the layer `plan` to `margins`."""
        if plan.margins == margins:
            return source
        output = self._rearrange(
            source, lambda quantised: self.add_slice(quantised, plan.stride, plan.margins, margins)
        )
        self.channel_counts[output] = self.channel_counts.get(source, 0)
        return output

    def add_slice(self, source: str, stride: int, old: Extent, new: Extent) -> str:
        """Crops NHWC `source` from `old` to `new` margins. Neither exceeds the input MARGINS."""

        def add_node(op_type: str, tensor: str, *constants: object) -> str:
            inputs = [self.add_constant(values, np.int64) for values in constants]
            return self.add_node(op_type, [tensor, *inputs])

        limited = [add_node("Min", MARGINS, np.repeat(extent, 2)) for extent in (old, new)]
        amounts = add_node("Div", self.add_node("Sub", limited), stride)
        starts, end_amounts = (add_node("Slice", amounts, [i], [i + 2]) for i in (0, 2))
        sizes = add_node("Slice", self.add_node("Shape", [source]), [1], [3])
        ends, axes = self.add_node("Sub", [sizes, end_amounts]), self.add_constant([1, 2], np.int64)
        return self.add_node("Slice", [source, starts, ends, axes])

    def add_upsample_2x(self, source: str) -> str:
        """Upsamples with Concat. Resize copies byte by byte, and is as slow as a convolution."""
        channel_count = self.channel_counts[source]

        def repeat_pixels(quantised: str) -> str:
            rows = self.add_reshape(
                self.add_node("Concat", [quantised] * 2, axis=3), 0, 0, -1, channel_count
            )
            size = self.add_node(
                "Mul", [self.add_node("Shape", [rows]), self.add_constant([1, 2, 1, 1], np.int64)]
            )
            return self.add_node("Reshape", [self.add_node("Concat", [rows] * 2, axis=2), size])

        return self._rearrange(source, repeat_pixels)

    def add_conv(self, source: str, conv: nn.Conv2d, range_name: str) -> str:
        weight, bias = _get_parameters(conv)
        scales = np.maximum(np.abs(weight).max(axis=(1, 2, 3)), 1e-4) / MAX_QUANTISED_WEIGHT
        parameters = [
            self._add_quantised_constant(weight, scales, np.int8),
            self._add_quantised_constant(
                bias, scales * np.float32(self.quantised_sources[source][1]), np.int32
            ),
        ]
        output = self.add_activation(self.add_conv_node([source, *parameters], conv), range_name)
        self.channel_counts[output] = conv.out_channels
        return output

    def add_relu(self, source: str) -> str:
        """Adds no node: the quantisation range starts at zero, which clamps negative values."""
        return source

    def add_max_pool(self, source: str, pool: nn.MaxPool2d) -> str:
        return self._quantise(
            super().add_max_pool(source, pool), self.quantised_sources[source][1], 0
        )

    def add_activation(self, source: str, range_name: str) -> str:
        low, high = self.ranges[range_name]
        scale = (high - low) / 255
        return self._quantise(source, scale, round(-low / scale))

    def add_float_cast(self, source: str) -> str:
        return source

    def _rearrange(self, source: str, transform: Callable[[str], str]) -> str:
        """Applies `transform` to the quantised tensor in NHWC, the runtime's internal layout."""
        quantised, scale = self.quantised_sources[source]
        transformed = transform(self.add_node("Transpose", [quantised], perm=[0, 2, 3, 1]))
        return self._dequantise(self.add_nchw_transpose(transformed), scale, 0)

    def _add_quantisation_parameters(self, scale: float, zero_point: int) -> list[str]:
        return [self.add_constant(scale, np.float32), self.add_constant(zero_point, np.uint8)]

    def _quantise(self, source: str, scale: float, zero_point: int) -> str:
        quantised = self.add_node(
            "QuantizeLinear", [source, *self._add_quantisation_parameters(scale, zero_point)]
        )
        return self._dequantise(quantised, scale, zero_point)

    def _dequantise(self, source: str, scale: float, zero_point: int) -> str:
        name = self.add_node(
            "DequantizeLinear", [source, *self._add_quantisation_parameters(scale, zero_point)]
        )
        self.quantised_sources[name] = source, scale
        return name

    def _add_quantised_constant(
        self, values: NDArray[Any], scales: NDArray[Any], dtype: type[np.generic]
    ) -> str:
        inputs = [
            self.add_constant(np.rint(values.T / scales).T, dtype),
            self.add_constant(scales, np.float32),
            self.add_constant(np.zeros_like(scales), dtype),
        ]
        return self.add_node("DequantizeLinear", inputs, axis=0)


@torch.no_grad()
def _pack_stem(stem: nn.Conv2d) -> nn.Conv2d:
    """Returns an equivalent convolution from 4 packed pixels of padded rows to 2 packed outputs."""
    kernel_size, padding = stem.kernel_size[0], int(stem.padding[0])
    assert stem.stride == (2, 2)
    column_count = math.ceil((kernel_size + 2) / 4)
    packed = nn.Conv2d(12, 2 * stem.out_channels, (kernel_size, column_count), (2, 1), (padding, 0))
    assert packed.bias is not None
    assert stem.bias is not None
    spare = 4 * column_count - kernel_size
    padded_kernels = torch.cat(
        [functional.pad(stem.weight, (start, spare - start)) for start in (0, 2)]
    )
    packed.weight.copy_(
        torch.unflatten(padded_kernels, 3, (-1, 4)).permute(0, 4, 1, 2, 3).flatten(1, 2)
    )
    packed.bias.copy_(stem.bias.repeat(2))
    return packed


def _get_parameters(conv: nn.Conv2d) -> tuple[NDArray[Any], NDArray[Any]]:
    assert conv.bias is not None
    return conv.weight.detach().numpy(), conv.bias.detach().numpy()
