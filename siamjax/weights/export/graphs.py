"""Splits a network into functions of named arrays, each closed over its weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import TokenHead

Arrays = dict[str, jax.Array]
Shapes = dict[str, jax.ShapeDtypeStruct]


class Graph(NamedTuple):
    """A `function` that takes `inputs` by keyword and returns a dict of `outputs`."""

    name: str
    function: Callable[..., Arrays]
    inputs: Shapes
    outputs: Shapes

    def get_signature(self) -> dict[str, Any]:
        """Returns the shapes and dtypes of the inputs and the outputs, as JSON values."""
        return jax.tree.map(
            lambda array: {"shape": list(array.shape), "dtype": array.dtype.name},
            {"inputs": self.inputs, "outputs": self.outputs},
        )


def make_graphs(network: Network, variables: Any, framing: Framing) -> list[Graph]:
    """Returns `embed`, `match` and any `update_embedding`, for a batch of one uint8 crop."""

    def apply(method: str, *arguments: Any) -> Any:
        return network.apply(variables, *arguments, method=method)

    def make_crop_shape(side: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, side, side, 3), jnp.uint8)

    def embed(template: jax.Array, target_size: jax.Array) -> Any:
        return apply("embed", template.astype(jnp.float32), target_size)

    template_inputs = {
        "template": make_crop_shape(framing.template_size),
        "target_size": jax.ShapeDtypeStruct((1, 2), jnp.float32),
    }
    embedding = jax.eval_shape(embed, **template_inputs)
    embedding_shapes, structure = _name_leaves(embedding), jax.tree.structure(embedding)

    def template_graph(**inputs: jax.Array) -> Arrays:
        return _name_leaves(embed(**inputs))

    def assemble_embedding(leaves: Arrays) -> Any:
        return jax.tree.unflatten(structure, [leaves[name] for name in sorted(leaves)])

    def update_graph(template: jax.Array, target_size: jax.Array, **leaves: jax.Array) -> Arrays:
        arguments = assemble_embedding(leaves), template.astype(jnp.float32), target_size
        return _name_leaves(apply("update_embedding", *arguments))

    def search_graph(search: jax.Array, **leaves: jax.Array) -> Arrays:
        prediction = apply("match", assemble_embedding(leaves), search.astype(jnp.float32))
        outputs = {"logits": prediction.logits, "boxes": prediction.boxes}
        if isinstance(getattr(network, "head", None), TokenHead):
            outputs["mask"] = prediction.details
        return {name: array for name, array in outputs.items() if array is not None}

    search_inputs = {"search": make_crop_shape(framing.search_size), **embedding_shapes}
    search_outputs = jax.eval_shape(search_graph, **search_inputs)
    graphs = [
        Graph("template", template_graph, template_inputs, embedding_shapes),
        Graph("search", search_graph, search_inputs, search_outputs),
    ]
    if getattr(network, "dynamic_template", False):
        # An ONNX graph's inputs and outputs must have distinct names.
        previous = {f"previous_{name}": shape for name, shape in embedding_shapes.items()}
        graphs.append(Graph("update", update_graph, template_inputs | previous, embedding_shapes))
    return graphs


def _name_leaves(embedding: Any) -> dict[str, Any]:
    """Names an embedding's leaves. Indices are zero-padded, so that sorting keeps their order."""
    leaves = jax.tree.leaves(embedding)
    digits = len(str(len(leaves) - 1))
    return {f"embedding_{index:0{digits}}": leaf for index, leaf in enumerate(leaves)}
