"""Serializes a graph as ONNX by translating its jaxpr one primitive at a time.

jax2onnx would do this, but it pins an old orbax-checkpoint and fails on the newest JAX and Flax.
"""

import jax

from siamjax.weights.export.graphs import Graph
from siamjax.weights.export.onnx.nodes import Input, make_model
from siamjax.weights.export.onnx.translation import translate


def serialize(graph: Graph) -> bytes:
    """Serializes the graph and its weights as one ONNX file."""
    inputs = {name: Input(name) for name in graph.inputs}
    outputs = translate(lambda arrays: graph.function(**arrays), [graph.inputs], [inputs])
    shapes = jax.tree.map(lambda array: (array.dtype, array.shape), graph.inputs | graph.outputs)
    return make_model(graph.name, list(inputs), outputs, shapes).SerializeToString()
