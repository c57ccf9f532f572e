"""Checks that a tracker's parts are compatible, using shapes only."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from siamjax import registry
from siamjax.data.sampling.pairs import Pair
from siamjax.errors import InputError
from siamjax.geometry.framing import Framing
from siamjax.models import MultiLevel, Network, Siamese
from siamjax.nn import Backbone, Prediction
from siamjax.tracking import BoxRegression, TrackerConfig
from siamjax.training.losses.dense import Loss

# Raised by array code for mismatched shapes, and by a loss for an unsupported part.
_SHAPE_ERRORS = (
    AssertionError,
    AttributeError,
    IndexError,
    TypeError,
    ValueError,
    ZeroDivisionError,
)


def make_dummy_inputs(framing: Framing) -> tuple[jax.Array, ...]:
    """Returns network arguments: a zero template, a target size and a zero search crop."""
    template, search = framing.template_size, framing.search_size
    return jnp.zeros((template, template, 3)), jnp.ones(2), jnp.zeros((search, search, 3))


def compute_stage_sizes(backbone: nn.Module, side: int) -> list[int]:
    """Returns the side, in cells, of each backbone stage for an image of `side` pixels."""

    def run_stages(image: jax.Array) -> tuple[jax.Array, ...]:
        return backbone.init_with_output(jax.random.key(0), image, method="stages")[0]

    try:
        maps = jax.eval_shape(run_stages, jax.ShapeDtypeStruct((side, side, 3), jnp.float32))
    except _SHAPE_ERRORS:
        raise InputError(
            f"The backbone {_get_kind(backbone)} cannot take {side} pixels; expected a larger crop."
        ) from None
    return [stage.shape[-2] for stage in maps]


def compute_stage_strides(backbone: nn.Module) -> list[int]:
    """Returns the stride, in pixels, of each backbone stage."""
    sizes = (compute_stage_sizes(backbone, side) for side in (255, 255 + 64))
    return [64 // (larger - smaller) for smaller, larger in zip(*sizes, strict=True)]


def check_shapes(config: TrackerConfig, loss: Loss) -> None:
    """Raises `InputError` unless the network's parts, the loss and the decoder are compatible."""
    network, framing = config.network, config.framing
    if isinstance(network, Siamese) and isinstance(network.backbone, Backbone):
        _check_backbone(network, framing)

    def run_loss(bound: Network) -> Prediction:
        z, size, x = (array[None] for array in make_dummy_inputs(framing))
        prediction, true = bound(z, size, x), jnp.ones(1, bool)
        _check_head(config, prediction)
        loss(bound, prediction, Pair(z, size, x, jnp.ones((1, 4)), true, x[..., 0], true))
        return prediction

    try:
        jax.eval_shape(lambda: network.init(jax.random.key(0), method=run_loss))
    except InputError:
        raise
    except _SHAPE_ERRORS as error:
        parts = [getattr(network, key, None) for key in ("backbone", "matcher", "head")]
        names = ", ".join(_get_kind(part) for part in (*parts, loss) if part)
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"The parts {names} are incompatible: {reason}.") from error


def _check_backbone(network: Siamese, framing: Framing) -> None:
    levels, trim = (network.levels, network.trim) if isinstance(network, MultiLevel) else (1, 0)
    name, strides = _get_kind(network.backbone), compute_stage_strides(network.backbone)
    if strides[-levels:] != [network.stride] * levels:
        raise InputError(
            f"The stages of {name} have strides {strides}; "
            f"expected the last {levels} to have the head's {network.stride}."
        )
    cells = compute_stage_sizes(network.backbone, framing.template_size)[-1]
    if cells <= 2 * trim:
        raise InputError(
            f"{name} maps the template to {cells} cells; expected more than twice trim={trim}."
        )


def _check_head(config: TrackerConfig, prediction: Prediction) -> None:
    head = _get_kind(config.network.head)
    if prediction.logits.size == 0:
        raise InputError(f"The head {head} outputs no cell; expected a larger search crop.")
    if prediction.boxes is None and isinstance(config.decoder, BoxRegression):
        raise InputError(f"The head {head} outputs only scores; expected boxes for box-regression.")


def _get_kind(part: object) -> str:
    return registry.serialize_config(part)["kind"]
