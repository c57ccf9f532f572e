"""Serializes a graph as StableHLO, in the container that `jax.export.deserialize` reads."""

import jax

from siamjax.weights.export.graphs import Graph


def serialize(graph: Graph) -> bytes:
    """Serializes the graph and its weights, for a CPU, an NVIDIA GPU or a TPU."""
    # Some networks ignore `target_size`. Keeping it gives every module the documented arguments.
    function = jax.jit(graph.function, keep_unused=True)
    exported = jax.export.export(function, platforms=("cpu", "cuda", "tpu"))(**graph.inputs)
    return bytes(exported.serialize())
