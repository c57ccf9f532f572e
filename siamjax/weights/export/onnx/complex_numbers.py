"""Decomposes complex primitives into real ones, because ONNX has no complex arithmetic.

Correlation filters need them. Their maps are small, so a Fourier transform is a matrix product.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class ComplexPair(NamedTuple):
    """A complex array, with the attribute names that real arrays also have."""

    real: Any
    imag: Any


def split_complex(value: np.ndarray) -> ComplexPair:
    """Splits a complex constant into two float32 arrays."""
    return ComplexPair(np.array(value.real, np.float32), np.array(value.imag, np.float32))


def get_argument_shape(array: jax.ShapeDtypeStruct) -> Any:
    """Returns the shape of the decomposition's argument that represents `array`."""
    part = jax.ShapeDtypeStruct(array.shape, np.float32)
    return ComplexPair(part, part) if array.dtype.kind == "c" else array


def find_decomposition(primitive: Any, params: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Returns an equivalent of `primitive` on `ComplexPair` and real arrays, or None."""
    if primitive.name in _DECOMPOSITIONS:
        return functools.partial(_DECOMPOSITIONS[primitive.name], **params)
    if primitive.name not in _COMPONENTWISE:
        return None

    def apply_componentwise(*arrays: ComplexPair) -> Any:
        real, imag = (primitive.bind(*parts, **params) for parts in zip(*arrays, strict=True))
        if primitive.multiple_results:
            return list(map(ComplexPair, real, imag))
        return ComplexPair(real, imag)

    return apply_componentwise


def _multiply(
    x: Any, y: Any, multiply: Callable[..., jax.Array] = jnp.multiply, **_: Any
) -> ComplexPair:
    real = multiply(x.real, y.real) - multiply(x.imag, y.imag)
    return ComplexPair(real, multiply(x.real, y.imag) + multiply(x.imag, y.real))


def _divide(x: ComplexPair, y: ComplexPair) -> ComplexPair:
    magnitude = jnp.maximum(abs(y.real), abs(y.imag))  # A squared power spectrum can overflow.
    real, imag = y.real / magnitude, y.imag / magnitude
    norm = magnitude * (real * real + imag * imag)
    return _multiply(x, ComplexPair(real / norm, -imag / norm))


def _convert(x: Any, new_dtype: np.dtype, **_: Any) -> Any:
    if new_dtype.kind != "c":
        return x.real.astype(new_dtype)
    return ComplexPair(x.real.astype(np.float32), x.imag.astype(np.float32))


def _dot_general(x: Any, y: Any, dimension_numbers: Any, **_: Any) -> ComplexPair:
    return _multiply(x, y, functools.partial(lax.dot_general, dimension_numbers=dimension_numbers))


def _transform_fourier(x: Any, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Any:
    def transform_axis(x: Any, axis: int, matrix: np.ndarray) -> ComplexPair:
        def multiply(part: jax.Array, matrix: np.ndarray) -> jax.Array:
            return (part.swapaxes(axis, -1) @ matrix).swapaxes(axis, -1)

        return _multiply(x, split_complex(matrix), multiply)

    *others, last = fft_lengths
    transform = np.fft.fft if fft_type in (lax.FftType.FFT, lax.FftType.RFFT) else np.fft.ifft
    if fft_type != lax.FftType.IRFFT:
        bin_count = last if isinstance(x, ComplexPair) else last // 2 + 1
        x = transform_axis(x, -1, transform(np.eye(last))[:, :bin_count])
    for axis, length in enumerate(others, -len(fft_lengths)):
        x = transform_axis(x, axis, transform(np.eye(length)))
    if fft_type != lax.FftType.IRFFT:
        return x
    basis = np.eye(last // 2 + 1)
    return x.real @ np.fft.irfft(basis, last) + x.imag @ np.fft.irfft(1j * basis, last)


_COMPONENTWISE = {
    *("add", "neg", "reduce_sum", "sub"),
    *("broadcast_in_dim", "concatenate", "copy", "pad", "reshape", "rev", "slice", "split"),
    *("squeeze", "stack", "stop_gradient", "transpose", "unstack"),
}
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda x: jnp.sqrt(x.real**2 + x.imag**2),
    "complex": ComplexPair,
    "conj": lambda x, **_: ComplexPair(x.real, -x.imag),
    "convert_element_type": _convert,
    "div": _divide,
    "dot_general": _dot_general,
    "fft": _transform_fourier,
    "imag": lambda x: x.imag,
    "mul": _multiply,
    "real": lambda x: x.real,
}
