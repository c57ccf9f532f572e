"""Unpadded convolution and pooling, implemented as matrix products where XLA's are slow.

On a CPU, XLA multiplies matrices two to seven times faster than it convolves, and convolves in
float32 only. Accelerators use the vendor's kernels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from siamjax.nn.backend import on_cpu
from siamjax.nn.precision import get_lax_precision, matmul, needs_custom_gradient

_MIN_CHANNELS = 8  # Strided inputs with fewer channels, such as images, have a separate path.


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1) -> jax.Array:
    """Cross-correlates `x` [..., H, W, I] with `kernel` [k, k, I, O], in the kernel's dtype."""
    implementation = _convolve_with_custom_vjp if needs_custom_gradient(kernel) else _convolve
    return implementation(x, kernel, stride, dilation)


def _convolve(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    x = x.astype(kernel.dtype)
    if x.shape[-1] >= _MIN_CHANNELS or stride == 1 or dilation > 1:
        return (_convolve_by_rows if on_cpu() else _convolve_natively)(x, kernel, stride, dilation)
    rows, columns = ((side - len(kernel)) // stride + 1 for side in x.shape[-3:-1])
    y = (_convolve_wide_patches if on_cpu() else _convolve_blocks)(x, kernel, stride)
    return y[..., :rows, :columns, :]


def _convolve_forward(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> Any:
    y, kernel_vjp = jax.vjp(lambda kernel: _convolve(x, kernel, stride, dilation), kernel)
    return y, (x, kernel, kernel_vjp)


def _convolve_backward(stride: int, dilation: int, residuals: Any, cotangent: jax.Array) -> Any:
    """Computes the input gradient as a convolution; autodiff's sum of padded slices is slow."""
    x, kernel, kernel_vjp = residuals
    sides = zip(x.shape[-3:-1], cotangent.shape[-3:-1], strict=True)
    before = (len(kernel) - 1) * dilation
    padding = [(before, side - (count - 1) * stride - 1, stride - 1) for side, count in sides]
    padding = [(0, 0, 0)] * (x.ndim - 3) + padding + [(0, 0, 0)]
    dilated = jax.lax.pad(cotangent, jnp.zeros((), cotangent.dtype), padding).astype(kernel.dtype)
    dilated, flipped = jax.lax.optimization_barrier((dilated, kernel[::-1, ::-1].swapaxes(-1, -2)))
    return _convolve_by_rows(dilated, flipped, 1, dilation).astype(x.dtype), *kernel_vjp(cotangent)


_convolve_with_custom_vjp = jax.custom_vjp(_convolve, nondiff_argnums=(2, 3))
_convolve_with_custom_vjp.defvjp(_convolve_forward, _convolve_backward)


def _convolve_blocks(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Computes a strided convolution as a stride-1 convolution after space-to-depth."""
    kernel = jnp.moveaxis(_space_to_depth(jnp.moveaxis(kernel, -1, 0), stride), 0, -1)
    return _convolve_natively(_space_to_depth(x, stride), kernel, 1, 1)


def _space_to_depth(x: jax.Array, block: int) -> jax.Array:
    """Reshapes [..., H, W, C] to [..., H / block, W / block, block² C], with zero padding."""
    x = pad_to_multiple(x, block)
    *batch, height, width, channels = x.shape
    x = x.reshape(*batch, height // block, block, width // block, block * channels)
    return x.swapaxes(-3, -2).reshape(*batch, height // block, width // block, -1)


def pad_to_multiple(x: jax.Array, block: int) -> jax.Array:
    """Zero-pads the bottom and right of [..., H, W, C] until `block` divides H and W."""
    padding = [(0, -side % block) for side in x.shape[-3:-1]]
    return jnp.pad(x, [(0, 0)] * (x.ndim - 3) + padding + [(0, 0)])


def convolve_depthwise(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    """Cross-correlates each channel of `x` [..., H, W, C] with its own of `kernel` [k, k, 1, C]."""
    if not on_cpu():
        return _convolve_natively(x.astype(kernel.dtype), kernel, stride, dilation)
    return sum_shifted_products(x, kernel[:, :, 0].astype(x.dtype), stride, dilation)


def sum_shifted_products(
    x: jax.Array, kernel: jax.Array, stride: int = 1, dilation: int = 1
) -> jax.Array:
    """Cross-correlates `x` [..., H, W, C] with `kernel` [..., h, w, C], channel by channel."""
    height, width = kernel.shape[-3:-1]
    rows = jnp.unstack(kernel[..., None, None, :], axis=-5)
    terms = (
        weight * cells
        for row, strip in zip(
            rows, list_shifted_views(x, -3, height, stride, dilation), strict=True
        )
        for weight, cells in zip(
            jnp.unstack(row, axis=-4),
            list_shifted_views(strip, -2, width, stride, dilation),
            strict=True,
        )
    )
    return functools.reduce(jnp.add, terms)


def _convolve_natively(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    y = jax.lax.conv_general_dilated(
        x.reshape(-1, *x.shape[-3:]),
        kernel,
        window_strides=(stride, stride),
        padding="VALID",
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[-2],
        precision=get_lax_precision(kernel.dtype),
    )
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _view_as_bits(x: jax.Array) -> jax.Array:
    """Views bfloat16 as uint16, because a CPU converts to float32 and back for each copy."""
    return x.view(jnp.uint16) if x.dtype == jnp.bfloat16 else x


def _convolve_by_rows(x: jax.Array, kernel: jax.Array, stride: int, dilation: int) -> jax.Array:
    """Uses one product per kernel row, which copies the input k times; im2col copies k² times."""
    taps = len(kernel)
    strips = jnp.concatenate(
        list_shifted_views(_view_as_bits(x), -2, taps, stride, dilation), axis=-1
    )
    rows = zip(list_shifted_views(strips, -3, taps, stride, dilation), kernel, strict=True)
    products = (matmul(a.view(x.dtype), b.reshape(-1, b.shape[-1])) for a, b in rows)
    return functools.reduce(jnp.add, products)


def list_shifted_views(
    x: jax.Array, axis: int, taps: int, stride: int, dilation: int = 1
) -> list[jax.Array]:
    """Returns the slice of `x` along `axis` that each of a kernel's `taps` multiplies."""
    extent, axis = x.shape[axis] - (taps - 1) * dilation, axis % x.ndim
    starts = range(0, taps * dilation, dilation)
    return [jax.lax.slice_in_dim(x, start, start + extent, stride, axis) for start in starts]


def _convolve_wide_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Uses one product, each row of which computes several adjacent outputs from a wider patch.

    An image has so few channels that copying a patch per output costs more than the product.
    """
    # Each additional output widens the shared patch, which is too costly for a wide layer.
    group_size, taps, channels = 2 if kernel.shape[-1] > 64 else 4, len(kernel), x.shape[-1]
    step, span = group_size * stride, taps + (group_size - 1) * stride
    patches, extent = (x.shape[-2] - taps) // step + 1, -(-span // step)
    padding = (patches + extent) * step - x.shape[-2]
    x = jnp.pad(_view_as_bits(x), [(0, 0)] * (x.ndim - 2) + [(0, padding), (0, 0)])
    x = x.reshape(*x.shape[:-2], -1, step * channels)
    # The barriers keep these as block copies; fused, XLA would move one element at a time.
    strips = jnp.concatenate([x[..., j : j + patches, :] for j in range(extent)], axis=-1)
    strips = jax.lax.optimization_barrier(strips[..., : span * channels])
    shifted = [
        jnp.pad(kernel, [(0, 0), (j, span - taps - j), (0, 0), (0, 0)])
        for j in range(0, step, stride)
    ]
    rows = jnp.concatenate(
        jax.lax.optimization_barrier(list_shifted_views(strips, -3, taps, stride)), axis=-1
    )
    y = matmul(
        rows.view(kernel.dtype),
        jnp.concatenate(shifted, axis=-1).reshape(taps * span * channels, -1),
    )
    return y.reshape(*y.shape[:-2], patches * group_size, -1)


def max_pool(x: jax.Array, window: int = 3, stride: int = 2) -> jax.Array:
    """Unpadded max pooling of `x` [..., H, W, C], one axis at a time, as strided slices."""
    for axis in (-3, -2):
        x = functools.reduce(jnp.maximum, list_shifted_views(x, axis, window, stride))
    return x
