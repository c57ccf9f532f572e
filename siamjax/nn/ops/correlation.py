"""Cross-correlation of template and search region features, with one template per sample.

Each equals a grouped or vmapped convolution, which runs 20 to 70 times slower on a CPU. All accept
shared leading axes and return float32.
"""

import functools

import jax
import jax.numpy as jnp

from siamjax.errors import InputError
from siamjax.nn.layers import flatten_tokens
from siamjax.nn.ops.convolution import sum_shifted_products
from siamjax.nn.precision import einsum, get_lax_precision


def _check_template_fits(template_shape: tuple[int, ...], search_shape: tuple[int, ...]) -> None:
    if any(size > limit for size, limit in zip(template_shape, search_shape, strict=True)):
        raise InputError(
            f"template has {template_shape} cells and search has {search_shape}; expected a "
            "template no larger than search, in the argument order (template, search)."
        )


def up_channel_correlation(template: jax.Array, search: jax.Array) -> jax.Array:
    """SiamRPN's: O kernels [..., h, w, O, C] over [..., H, W, C] give [..., H-h+1, W-w+1, O]."""
    _check_template_fits(template.shape[-4:-2], search.shape[-3:-1])
    products = jnp.einsum(
        "...ijoc,...yxc->...ijoyx",
        template,
        search,
        precision=get_lax_precision(search.dtype),
        preferred_element_type=jnp.float32,
    )
    (height, width), (rows, columns) = template.shape[-4:-2], search.shape[-3:-1]
    # Unstacking avoids indexing, whose gradient is padded to the full array for each index.
    terms = (
        term[..., i : i + rows - height + 1, j : j + columns - width + 1]
        for i, row in enumerate(jnp.unstack(products, axis=-5))
        for j, term in enumerate(jnp.unstack(row, axis=-4))
    )
    return jnp.moveaxis(functools.reduce(jnp.add, terms), -3, -1)


def correlation(template: jax.Array, search: jax.Array) -> jax.Array:
    """SiamFC's: [..., h, w, C] over [..., H, W, C] gives [..., H-h+1, W-w+1].

    >>> correlation(jnp.ones((6, 6, 256)), jnp.ones((22, 22, 256))).shape
    (17, 17)
    """
    return up_channel_correlation(template[..., None, :], search)[..., 0]


def depthwise_correlation(template: jax.Array, search: jax.Array) -> jax.Array:
    """SiamRPN++'s: [..., h, w, C] over [..., H, W, C] gives [..., H-h+1, W-w+1, C]."""
    _check_template_fits(template.shape[-3:-1], search.shape[-3:-1])
    return sum_shifted_products(search, template.astype(jnp.float32))


def pixelwise_correlation(template: jax.Array, search: jax.Array) -> jax.Array:
    """Multiplies each cell of [..., h, w, C] with each of [..., H, W, C]: [..., H, W, h w]."""
    products = einsum("...jc,...nc->...nj", flatten_tokens(template), flatten_tokens(search))
    return products.astype(jnp.float32).reshape(*search.shape[:-1], -1)
