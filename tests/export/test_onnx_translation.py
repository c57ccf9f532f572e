"""Compares each ONNX translation, run by onnxruntime, with XLA."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from siamjax import InputError
from siamjax.weights.export.graphs import Graph
from siamjax.weights.export.onnx import serialize

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 2, 5, 6, 4)).astype(np.float32)
KERNEL = RANDOM.normal(size=(3, 2, 2, 6)).astype(np.float32)


def apply_arithmetic(x, y):
    size = abs(y) + 0.1
    return [
        *(f(x) for f in (jnp.exp, jnp.expm1, jnp.tanh, jnp.sin, jnp.cos, jnp.sign, jnp.square)),
        *(f(x) for f in (jnp.floor, jnp.ceil, nn.relu, nn.sigmoid, nn.softplus, nn.hard_swish)),
        *(f(size) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)),
        *(nn.gelu(x, approximate) for approximate in (False, True)),
        *(-x / size, x % size, size**x, x**3, size**-2, lax.clamp(-0.5, x, size), lax.erf(x)),
    ]


def apply_logic(x, y):
    x, y = (3 * x).astype(int), (3 * y).astype(int)
    return [x < y, x <= y, x != y, (x > 0) & ~(y >= 0) | (x == 1), x ^ y, x // 2, x % 3]


def apply_layout_changes(x, y):
    return [
        x.transpose(2, 0, 3, 1).reshape(3, -1),
        lax.reshape(x, (4, 60), (3, 1, 0, 2)),
        jnp.broadcast_to(x[0, :, :1], (3, 5, 7, 4)),
        lax.slice(x, (0, 1, 0, 1), (2, 5, 5, 3), (1, 2, 3, 1)),
        jnp.flip(x, (1, 3)),
        jnp.roll(x, 2, 2),
        jnp.pad(x, [(0, 0), (1, 2), (3, 0), (0, 0)], constant_values=7),
        jnp.tile(x, (1, 2, 1, 3)),
        jnp.stack([x, y], 2),
        *jnp.split(x, [1, 4], 2),
        *jnp.unstack(x, axis=3),
    ]


def apply_reductions(x, y):
    return [
        *(f(x, (1, 3)) for f in (jnp.sum, jnp.mean, jnp.max, jnp.min, jnp.prod)),
        *(x.argmax(2), x.argmin(), x.cumsum(1), lax.cumsum(x, 2, reverse=True), nn.softmax(x, 1)),
        nn.max_pool(x, (3, 2), (2, 1), "SAME"),
        nn.avg_pool(x, (2, 3), (1, 2), ((1, 0), (0, 2))),
    ]


def apply_products(x, y):
    return [
        jnp.einsum("bijc,byxc->bijyx", x, y),
        jnp.einsum("bijc,bkjc->jkbi", x, y),
        x[0, 0, 0] @ y[0, 0, 0],
        lax.conv_general_dilated(
            x, KERNEL, (2, 1), [(1, 0), (2, 1)], None, (1, 2), ("NHWC", "HWIO", "NHWC"), 2
        ),
        lax.conv(x, y[:, :, :2, :3], (1, 1), "VALID"),
    ]


def apply_indexing(x, y):
    index = (4 * y[:, 0, 0]).astype(int)  # Some are negative, and some too large.
    return [
        x[:, ::2, ::-3],
        x[:, index, 1:3],
        x[:, index[0], :, index[1]],
        jnp.take(x, index, 1, fill_value=9),
        jnp.take_along_axis(x, y.argmax(2, keepdims=True), 2),
        lax.dynamic_slice(x, (0, *index[0, :3]), (2, 2, 3, 1)),
        jax.image.resize(x, (2, 8, 9, 4), "bilinear"),
        jax.image.resize(x, (2, 8, 9, 4), "nearest"),
    ]


def apply_correlation_filter(x, y):
    x, y = jnp.fft.rfft2(x, axes=(1, 2)), jnp.fft.rfft2(y, axes=(1, 2))
    solved = x.conj() * y / ((x * x.conj()).sum(-1, keepdims=True) + 1 + 2j)
    round_trip = jnp.fft.ifft2(jnp.fft.fft2(x) * np.complex64(1 - 3j))
    return [jnp.fft.irfft2(solved, (5, 6), (1, 2)), abs(x), round_trip.real, (x @ y[0, 0]).imag]


def repeat_outputs(x, y):
    return [x, x, lax.stop_gradient(y), lax.optimization_barrier(y), jnp.arange(3.0) + 1]


def convert_to_onnx(function):
    def name_outputs(x, y):
        return {f"out{index}": value for index, value in enumerate(function(x, y))}

    inputs = dict.fromkeys("xy", jax.ShapeDtypeStruct(X.shape, X.dtype))
    return serialize(Graph("test", name_outputs, inputs, jax.eval_shape(name_outputs, **inputs)))


@pytest.mark.parametrize(
    "function",
    [
        apply_arithmetic,
        apply_logic,
        apply_layout_changes,
        apply_reductions,
        apply_products,
        apply_indexing,
        apply_correlation_filter,
        repeat_outputs,
    ],
)
def test_serialize_matches_xla(function):
    model, expected = convert_to_onnx(function), jax.jit(function)(X, Y)
    onnx.checker.check_model(model, full_check=True)
    names = [f"out{index}" for index in range(len(expected))]
    outputs = onnxruntime.InferenceSession(model).run(names, {"x": X, "y": Y})
    for name, actual, expected_value in zip(names, outputs, expected, strict=True):
        np.testing.assert_allclose(
            actual, np.asarray(expected_value), 1e-4, 1e-4, err_msg=name, strict=True
        )


def test_serialize_eliminates_dead_code():
    model = onnx.load_from_string(
        convert_to_onnx(lambda x, y: [x + 1, x @ KERNEL.reshape(4, -1)][:1])
    )
    assert [node.op_type for node in model.graph.node] == ["Add", "Identity"]
    assert len(model.graph.initializer) == 1


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda x, y: [x.sort()], "sort"),
        (lambda x, y: [lax.pad(x, 0.0, [(0, 0, 1)] * 4)], "pad with interior padding"),
        (lambda x, y: [jnp.log(x + 1j).real], "log of complex numbers"),
    ],
)
def test_serialize_names_unsupported_primitive(function, operation):
    with pytest.raises(InputError, match=f"JAX's {operation}, .* stablehlo"):
        convert_to_onnx(function)
