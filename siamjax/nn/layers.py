"""Layers that multiply in their kernel's dtype (see `precision`), over any leading axes."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from siamjax.nn.backend import on_cpu
from siamjax.nn.ops.convolution import convolve, convolve_depthwise
from siamjax.nn.ops.winograd import WINOGRAD_SIZES, convolve_winograd, transform_kernel
from siamjax.nn.precision import cast_kernels, matmul

# ImageNet channel statistics, for RGB images in 0..255.
IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)


def pad(x: jax.Array, cells: int) -> jax.Array:
    """Pads `x` [..., H, W, C] with `cells` zeros on every side."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - 3) + [(cells, cells)] * 2 + [(0, 0)]) if cells else x


def trim_border(x: jax.Array, cells: int) -> jax.Array:
    """Removes `cells` rows or columns from every side of `x` [..., H, W, C]."""
    return x[..., cells : x.shape[-3] - cells, cells : x.shape[-2] - cells, :]


def flatten_tokens(x: jax.Array) -> jax.Array:
    """Reshapes `x` [..., H, W, C] to [..., H W, C], in row-major order."""
    return x.reshape(*x.shape[:-3], -1, x.shape[-1])


def materialize(x: jax.Array, train: bool) -> jax.Array:
    """Stores `x` during CPU inference, where XLA would recompute it for each consumer."""
    return jax.lax.optimization_barrier(x) if on_cpu() and not train else x


def standardize_image(image: jax.Array) -> jax.Array:
    """Standardizes an RGB `image` in 0..255 by the ImageNet channel statistics."""
    return (image - IMAGENET_MEAN) / IMAGENET_STD


class Backbone(nn.Module):
    """Base class of CNN backbones. Subclasses define `stages`; a call returns the last stage."""

    def stages(self, image: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
        """Returns maps [..., h, w, C], shallowest first, of RGB [..., H, W, 3] in 0..255."""
        raise NotImplementedError

    def __call__(self, image: jax.Array, train: bool = False) -> jax.Array:
        return self.stages(image, train)[-1]


class Dense(nn.Module):
    """An affine map of the last axis, with the parameters of `flax.linen.Dense`."""

    features: int
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = matmul(x, self.param("kernel", self.kernel_init, (x.shape[-1], self.features)))
        return y + self.param("bias", self.bias_init, (self.features,)).astype(y.dtype)


class Conv(nn.Module):
    """A convolution of [..., H, W, C], with the parameters of `flax.linen.Conv`."""

    features: int
    size: int
    stride: int = 1
    groups: int = 1
    use_bias: bool = True
    padding: int = 0
    dilation: int = 1
    kernel_init: Initializer = nn.initializers.he_normal()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", self.kernel_init, shape)

        def convolve_group(index: int, x: jax.Array) -> jax.Array:
            width = self.features // self.groups
            outputs = np.s_[..., index * width : (index + 1) * width]
            if self.stride == 1 and self.has_variable("winograd", "kernel"):
                matrices: Any = self.get_variable("winograd", "kernel")
                return convolve_winograd(x, [matrix[outputs] for matrix in matrices], self.dilation)
            return convolve(x, kernel[outputs], self.stride, self.dilation)

        x = pad(x, self.padding)
        if 1 < self.groups == self.features == x.shape[-1]:
            y = convolve_depthwise(x, kernel, self.stride, self.dilation)
        else:
            # Separate convolutions are faster than one with `feature_group_count`.
            groups = enumerate(jnp.split(x, self.groups, axis=-1))
            y = jnp.concatenate([convolve_group(*group) for group in groups], axis=-1)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        return y


class ConvNorm(nn.Module):
    """A `Conv` followed by batch normalization."""

    features: int
    size: int
    stride: int = 1
    groups: int = 1
    use_bias: bool = False
    epsilon: float = 1e-5
    padding: int = 0
    dilation: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        shape = self.features, self.size, self.stride, self.groups
        x = Conv(*shape, self.use_bias, self.padding, self.dilation, name="conv")(x)
        return batch_norm(x, train, "norm", self.epsilon)


def batch_norm(x: jax.Array, train: bool, name: str, epsilon: float = 1e-5) -> jax.Array:
    """Batch normalization that keeps the dtype of `x`. Call it inside a compact method."""
    norm = nn.BatchNorm(momentum=0.95, epsilon=epsilon, name=name)
    return norm(x, use_running_average=not train).astype(x.dtype)


def prepare_for_inference(variables: Any, dtype: DTypeLike) -> Any:
    """Prepares a network's float32 NumPy `variables` for repeated inference.

    Kernels are cast to `dtype`. For bfloat16 on a CPU, 3x3 and 5x5 kernels are also transformed
    for `convolve_winograd`, once, into a collection that `Conv` uses whenever it is present.
    """
    cast_variables = cast_kernels(variables, dtype)
    if dtype == jnp.float32 or not on_cpu():
        return cast_variables
    transformed = {
        path: [matrix.astype(dtype) for matrix in transform_kernel(value)]
        for path, value in traverse_util.flatten_dict(variables["params"]).items()
        if value.ndim == 4 and len(value) in WINOGRAD_SIZES and value.shape[2] > 1
    }
    return cast_variables | {"winograd": traverse_util.unflatten_dict(transformed)}
