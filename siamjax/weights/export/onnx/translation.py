"""Translates a jaxpr: calls are inlined, constants are folded, and the rest becomes operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from siamjax.errors import InputError
from siamjax.weights.export.onnx import complex_numbers
from siamjax.weights.export.onnx.decompositions import DECOMPOSITIONS
from siamjax.weights.export.onnx.operators import OPERATORS, CallSite

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


def translate(function: Callable[..., Any], shapes: Sequence[Any], values: Sequence[Any]) -> Any:
    """Traces `function` with `shapes`, and returns its outputs for the ONNX arguments `values`."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    leaves = _translate_jaxpr(jaxpr, jax.tree.leaves(values))
    return jax.tree.unflatten(jax.tree.structure(results), leaves)


def _translate_jaxpr(jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
    constants = [_make_constant(value) for value in getattr(jaxpr, "consts", ())]
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)  # A jaxpr may be open, or closed over its constants.
    variables = [*jaxpr.constvars, *jaxpr.invars]
    environment = dict(zip(variables, [*constants, *arguments], strict=True))

    def read_atom(atom: Any) -> Any:
        if isinstance(atom, core.Var):
            return environment[atom]
        return _make_constant(np.asarray(atom.val, atom.aval.dtype))

    for equation in jaxpr.eqns:
        results = _translate_equation(equation, [read_atom(atom) for atom in equation.invars])
        environment.update(zip(equation.outvars, results, strict=True))
    return [read_atom(atom) for atom in jaxpr.outvars]


def _translate_equation(equation: Any, inputs: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    name = primitive.name
    if name in _CALLS:
        return _translate_jaxpr(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"], inputs)

    shapes, outputs = (
        [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in atoms]
        for atoms in (equation.invars, equation.outvars)
    )
    if any(array.dtype.kind == "c" for array in shapes + outputs):
        if not (decomposition := complex_numbers.find_decomposition(primitive, params)):
            raise _make_unsupported_error(f"{name} of complex numbers")
        shapes = [complex_numbers.get_argument_shape(x) for x in shapes]
        results = translate(decomposition, shapes, inputs)
    elif all(isinstance(value, np.ndarray) for value in inputs):
        results = jax.tree.map(np.asarray, primitive.bind(*inputs, **params))
    elif name in DECOMPOSITIONS:
        results = translate(functools.partial(DECOMPOSITIONS[name], **params), shapes, inputs)
    elif name in OPERATORS:
        try:
            results = OPERATORS[name](CallSite(shapes, outputs[0], params), *inputs)
        except NotImplementedError as error:
            raise _make_unsupported_error(f"{name} with {error}") from None
    else:
        raise _make_unsupported_error(name)
    return results if primitive.multiple_results else [results]


def _make_constant(value: Any) -> Any:
    value = np.asarray(value, jax.dtypes.canonicalize_dtype(value.dtype))
    return complex_numbers.split_complex(value) if value.dtype.kind == "c" else value


def _make_unsupported_error(operation: str) -> InputError:
    return InputError(
        f"The network uses JAX's {operation}, which has no ONNX translation; "
        "expected an equivalent made of supported operations, or the format stablehlo."
    )
