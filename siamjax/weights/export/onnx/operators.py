"""Translations of the JAX primitives that map onto ONNX operators.

A translation raises NotImplementedError, with the setting's name, for what it cannot express.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from siamjax.weights.export.onnx.nodes import Node, Value, get_element_type, make_node


class CallSite(NamedTuple):
    """One use of a primitive: the shapes of its inputs and its output, and its parameters."""

    inputs: Sequence[jax.ShapeDtypeStruct]
    output: jax.ShapeDtypeStruct
    params: Mapping[str, Any]


def _transpose_value(x: Value, order: Sequence[int]) -> Value:
    axes = [int(axis) for axis in order]
    if axes == sorted(axes):
        return x
    return x.transpose(axes) if isinstance(x, np.ndarray) else make_node("Transpose", x, perm=axes)


def _reshape_value(x: Value, before: Sequence[int], after: Sequence[int]) -> Value:
    if tuple(before) == tuple(after):
        return x
    if isinstance(x, np.ndarray):
        return x.reshape(after)
    if isinstance(x, Node) and x.operator == "Reshape":
        x = x.inputs[0]
    return make_node("Reshape", x, after)


def _reshape(site: CallSite, x: Value) -> Value:
    return _reshape_value(x, site.inputs[0].shape, site.output.shape)


def _reorder_and_reshape(site: CallSite, x: Value) -> Value:
    if site.params["dimensions"] is not None:
        x = _transpose_value(x, site.params["dimensions"])
        return make_node("Reshape", x, site.output.shape)
    return _reshape(site, x)


def _broadcast(site: CallSite, x: Value) -> Value:
    before, after = site.inputs[0].shape, site.output.shape
    sides = dict(zip(site.params["broadcast_dimensions"], before, strict=True))
    aligned = tuple(sides.get(axis, 1) for axis in range(len(after)))
    x = _reshape_value(x, before, aligned)
    return x if aligned == after else make_node("Expand", x, after)


def _slice(site: CallSite, x: Value) -> Value:
    starts, ends = site.params["start_indices"], site.params["limit_indices"]
    steps = site.params["strides"] or [1] * len(starts)
    return make_node("Slice", x, starts, ends, range(len(starts)), steps)


def _reverse(site: CallSite, x: Value) -> Value:
    axes = site.params["dimensions"]
    starts, ends, steps = ([value] * len(axes) for value in (-1, np.iinfo(np.int64).min, -1))
    return make_node("Slice", x, starts, ends, axes, steps)


def _pad(site: CallSite, x: Value, padding_value: Value) -> Value:
    before, after, interior = zip(*site.params["padding_config"], strict=True)
    if any(interior):
        raise NotImplementedError("interior padding")
    return make_node("Pad", x, before + after, padding_value) if any(before + after) else x


def _cast(site: CallSite, x: Value) -> Value:
    dtype = site.output.dtype
    return x if dtype == site.inputs[0].dtype else make_node("Cast", x, to=get_element_type(dtype))


def _maximum(site: CallSite, x: Value, y: Value) -> Value:
    # Runtimes fuse a Relu into the product before it, and not a Max.
    relu = isinstance(y, np.ndarray) and y.shape == () and y == 0 and y.dtype.kind == "f"
    return make_node("Relu", x) if relu else make_node("Max", x, y)


def _select(site: CallSite, condition: Value, *cases: Value) -> Value:
    if site.inputs[0].dtype != bool:
        raise NotImplementedError("an integer selector")
    return make_node("Where", condition, cases[1], cases[0])


def _make_logical(operator: str) -> Callable[..., Value]:
    return lambda site, *inputs: make_node(
        operator if site.output.dtype == bool else f"Bitwise{operator}", *inputs
    )


def _make_reduction(operator: str) -> Callable[..., Value]:
    return lambda site, x: make_node(
        operator, x, site.params["axes"], keepdims=0, noop_with_empty_axes=1
    )


def _make_arg_reduction(operator: str) -> Callable[..., Value]:
    def translate(site: CallSite, x: Value) -> Value:
        index = make_node(operator, x, axis=site.params["axes"][0], keepdims=0)
        return make_node("Cast", index, to=get_element_type(site.output.dtype))

    return translate


def _cumulative_sum(site: CallSite, x: Value) -> Value:
    axis, reverse = np.array(site.params["axis"]), int(site.params["reverse"])
    return make_node("CumSum", x, axis, reverse=reverse)


def _dot_general(site: CallSite, x: Value, y: Value) -> Value:
    """Any `dot_general` is one MatMul of [batch, rows, sum] and [batch, sum, columns]."""

    def reshape_to_matrix(value: Value, side: int) -> tuple[Value, list[int]]:
        contracted, batch = (list(axes[side]) for axes in site.params["dimension_numbers"])
        shape = site.inputs[side].shape
        free = [axis for axis in range(len(shape)) if axis not in contracted + batch]
        first, second = (contracted, free) if side else (free, contracted)
        groups = [*([axis] for axis in batch), first, second]
        flat = [math.prod(shape[axis] for axis in group) for group in groups]
        order = batch + first + second
        value = _transpose_value(value, order)
        return _reshape_value(value, [shape[axis] for axis in order], flat), flat

    (x, left), (y, right) = reshape_to_matrix(x, 0), reshape_to_matrix(y, 1)
    return _reshape_value(make_node("MatMul", x, y), [*left[:-1], right[-1]], site.output.shape)


def _convolve(site: CallSite, x: Value, kernel: Value) -> Value:
    params = site.params
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise NotImplementedError("a dilated input or batch groups")
    # Each layout lists its axes in ONNX's order, channels first.
    image_layout, kernel_layout, output_layout = params["dimension_numbers"]
    before, after = zip(*params["padding"], strict=True)
    y = make_node(
        "Conv",
        _transpose_value(x, image_layout),
        _transpose_value(kernel, kernel_layout),
        kernel_shape=[site.inputs[1].shape[axis] for axis in kernel_layout[2:]],
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=before + after,
        group=params["feature_group_count"],
    )
    return _transpose_value(y, np.argsort(output_layout).tolist())


def _make_direct(operator: str) -> Callable[..., Value]:
    return lambda site, *inputs: make_node(operator, *inputs)


_DIRECT_OPERATORS = {
    **{name: name.title() for name in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor")},
    **{name: name.title() for name in ("log", "min", "mul", "neg", "pow", "sign", "sin", "sqrt")},
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "sub": "Sub",
    "take": "Gather",
    "tanh": "Tanh",
}

OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: _make_direct(operator) for name, operator in _DIRECT_OPERATORS.items()},
    **{name: _make_logical(name.title()) for name in ("and", "not", "or", "xor")},
    **{f"reduce_{n}": _make_reduction(f"Reduce{n.title()}") for n in ("max", "min", "prod", "sum")},
    "argmax": _make_arg_reduction("ArgMax"),
    "argmin": _make_arg_reduction("ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda site, *parts: make_node("Concat", *parts, axis=site.params["dimension"]),
    "conv_general_dilated": _convolve,
    "convert_element_type": _cast,
    "cumsum": _cumulative_sum,
    "dot_general": _dot_general,
    "max": _maximum,
    "pad": _pad,
    "rem": lambda site, x, y: make_node("Mod", x, y, fmod=1),
    "reshape": _reorder_and_reshape,
    "rev": _reverse,
    "select_n": _select,
    "slice": _slice,
    "squeeze": _reshape,
    "tile": lambda site, x: make_node("Tile", x, site.params["reps"]),
    "transpose": lambda site, x: _transpose_value(x, site.params["permutation"]),
}
