"""An expression graph of ONNX operators, serialized with dead code eliminated."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Old enough for most runtimes, and the first in which every reduction takes its axes as an input.
OPSET = 18


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """An argument of the graph."""

    name: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """The single output of an operator."""

    operator: str
    inputs: tuple["Value", ...]
    attributes: Mapping[str, Any]


Value = Input | Node | np.ndarray


def make_node(operator: str, *inputs: Value | Sequence[int], **attributes: Any) -> Node:
    """Applies an operator. A list or tuple becomes an int64 constant, such as a shape or axes."""
    values = (x if isinstance(x, Value) else np.array(x, np.int64) for x in inputs)
    return Node(operator, tuple(values), attributes)


def get_element_type(dtype: Any) -> int:
    """Returns ONNX's element type for a NumPy dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_model(
    name: str, inputs: Sequence[str], outputs: Mapping[str, Value], shapes: Mapping[str, Any]
) -> onnx.ModelProto:
    """Builds the model that computes `outputs`. `shapes` has the dtype and shape of every name."""
    # An output may be an input, a constant or another output, and each needs a name of its own.
    output_nodes = {key: make_node("Identity", value) for key, value in outputs.items()}
    names = {id(node): output_name for output_name, node in output_nodes.items()}
    nodes, constants, counter = [], [], itertools.count()
    for value in _sort_topologically(list(output_nodes.values())):
        if isinstance(value, Input):
            names[id(value)] = value.name
        elif isinstance(value, Node):
            result = names.setdefault(id(value), f"{value.operator}.{next(counter)}")
            sources = [names[id(source)] for source in value.inputs]
            node = helper.make_node(value.operator, sources, [result], result, **value.attributes)
            nodes.append(node)
        else:
            names[id(value)] = f"constant.{next(counter)}"
            constants.append(numpy_helper.from_array(value, names[id(value)]))

    def make_value_info(name: str) -> onnx.ValueInfoProto:
        dtype, shape = shapes[name]
        return helper.make_tensor_value_info(name, get_element_type(dtype), shape)

    input_infos, output_infos = ([*map(make_value_info, keys)] for keys in (inputs, outputs))
    graph = helper.make_graph(nodes, name, input_infos, output_infos, constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="siamjax")


def _sort_topologically(output_nodes: list[Value]) -> list[Value]:
    """Returns each dependency after its inputs. Networks exceed Python's recursion limit."""
    visited: dict[int, Value] = {}
    stack = output_nodes[::-1]
    while stack:
        inputs = stack[-1].inputs if isinstance(stack[-1], Node) else ()
        if pending := [value for value in inputs if id(value) not in visited]:
            stack += pending[::-1]
        else:
            value = stack.pop()
            visited.setdefault(id(value), value)
    return list(visited.values())
