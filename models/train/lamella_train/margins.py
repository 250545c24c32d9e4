"""Plans how much of a window's margins each layer computes.

The server needs only the core of a window. The first layers must cover its whole halo, but each
later one needs less of it, and the last needs none.
"""

import math
from dataclasses import dataclass

from torch import fx
from torch.nn import functional

from lamella_train.layers import ConvBlock

# Input pixels before the core (above and left of it), and after it.
Extent = tuple[int, int]


@dataclass(frozen=True)
class LayerPlan:
    stride: int  # of the output
    margins: Extent  # that the inputs are cropped to


def plan_margins(body: fx.GraphModule) -> dict[fx.Node, LayerPlan]:
    """Each margin is a multiple of every later stride, so that cropping shifts no layer's grid."""
    strides: dict[fx.Node, int] = {}
    for node in body.graph.nodes:
        stride = max((strides[source] for source in node.all_input_nodes), default=1)
        if block := _get_conv_block(body, node):
            stride *= block.conv.stride[0]
        strides[node] = stride // 2 if node.target is functional.interpolate else stride

    plans: dict[fx.Node, LayerPlan] = {}
    needs: dict[fx.Node, Extent] = {}
    alignments: dict[fx.Node, int] = {}
    for node in reversed(body.graph.nodes):
        before, after = (
            _round_up(max((needs[user][side] for user in node.users), default=0), strides[node])
            for side in (0, 1)
        )
        input_stride = max((strides[source] for source in node.all_input_nodes), default=1)
        if block := _get_conv_block(body, node):
            size, padding = block.conv.kernel_size[0], int(block.conv.padding[0])
            before += padding * input_stride
            after += (size - block.conv.stride[0] - padding) * input_stride
        needs[node] = before, after
        alignment = max(input_stride, strides[node], *(alignments[user] for user in node.users))
        alignments[node] = alignment
        margins = _round_up(before, alignment), _round_up(after, alignment)
        plans[node] = LayerPlan(strides[node], margins)
    return plans


def _get_conv_block(body: fx.GraphModule, node: fx.Node) -> ConvBlock | None:
    layer = body.get_submodule(str(node.target)) if node.op == "call_module" else None
    return layer if isinstance(layer, ConvBlock) else None


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
