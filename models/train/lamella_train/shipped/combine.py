"""Joins a detector and a classifier in one ONNX graph."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose

from lamella_train.detector.network import BOX_CHANNELS, FEATURE_COUNT, RAY_COUNT
from lamella_train.onnx_graph import MARGINS, Graph


def combine_models(
    detector: onnx.ModelProto, classifier: onnx.ModelProto, logit_offsets: Sequence[float]
) -> onnx.ModelProto:
    """Returns `detector`'s scores, boxes and rays, with `classifier`'s logits and features."""
    graph = Graph()
    for model, prefix in (detector, "detector_"), (classifier, "classifier_"):
        # The two share their inputs, so the default of `margins` is not renamed.
        unshared = onnx.GraphProto(
            node=model.graph.node,
            input=model.graph.input,
            output=model.graph.output,
            initializer=[each for each in model.graph.initializer if each.name != MARGINS],
        )
        prefixed = compose.add_prefix_graph(unshared, prefix, rename_inputs=False)
        graph.nodes += prefixed.node
        graph.constants += prefixed.initializer

    def add_slice(source: str, start: int, count: int) -> str:
        bounds = [graph.add_constant([value], np.int64) for value in (start, start + count, 1)]
        return graph.add_node("Slice", [source, *bounds])

    class_count = len(logit_offsets)
    logits = add_slice("classifier_output", BOX_CHANNELS, class_count)
    offsets = graph.add_constant(np.reshape(logit_offsets, (-1, 1, 1)), np.float32)
    feature_start = BOX_CHANNELS + class_count + RAY_COUNT
    parts = [
        add_slice("detector_output", 0, BOX_CHANNELS),
        graph.add_node("Add", [logits, offsets]),
        add_slice("detector_output", BOX_CHANNELS, RAY_COUNT),
        add_slice("classifier_output", feature_start, FEATURE_COUNT),
    ]
    output = graph.add_node("Concat", parts, axis=1)
    return graph.build_model(output, feature_start + FEATURE_COUNT)
