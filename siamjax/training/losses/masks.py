"""The loss of `TokenHead`'s mask, and mask labels for pairs that have only a box."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from optax import sigmoid_binary_cross_entropy as cross_entropy

from siamjax.data.sampling.pairs import Pair
from siamjax.geometry.boxes import iou, xywh_to_cxcywh
from siamjax.geometry.grids import compute_cell_points
from siamjax.models import Network
from siamjax.nn import Prediction, TokenHead
from siamjax.training.forward import predict_pairs
from siamjax.training.losses.dense import add_cell_axes, compute_weighted_mean, resample_center


def has_mask_head(network: Network) -> bool:
    """Returns whether `network` predicts a mask of the whole search crop."""
    head = getattr(network, "head", None)
    return isinstance(head, TokenHead) and head.mask_cells > 0


def remove_untrained_mask_head(network: Network, variables: Any) -> tuple[Network, Any]:
    """Returns both without a mask head that has had no label, whose masks would all be empty."""
    if not has_mask_head(network):
        return network, variables
    head = variables["params"]["head"]
    # The output biases start equal, and have no weight decay.
    if network.head.mask_cells == 1 or np.ptp(head["mask2"]["bias"]) > 0:
        return network, variables
    head = {name: layer for name, layer in head.items() if not name.startswith("mask")}
    variables = variables | {"params": variables["params"] | {"head": head}}
    return network.clone(head=network.head.clone(mask_cells=0)), variables


def compute_mask_loss(network: Network, prediction: Prediction, pairs: Pair) -> tuple[Array, Array]:
    """Returns the cross-entropy and Dice loss, and the Dice score, of the pairs with a mask."""
    assert pairs.mask is not None and pairs.masked is not None
    logits, fraction = prediction.details, _compute_coverage(network, prediction, pairs)
    truth = resample_center(pairs.mask[..., None], logits.shape[1], fraction)[..., 0].clip(0, 1)
    probability = jax.nn.sigmoid(logits)
    dice = (2 * (probability * truth).sum((1, 2)) + 1) / ((probability + truth).sum((1, 2)) + 1)
    losses = 2 * cross_entropy(logits, truth).mean((1, 2)) + (1 - dice) / 2
    # The Dice score of a target of a few mask cells is mostly noise.
    is_valid = pairs.masked & pairs.present & (truth.sum((1, 2)) > 5)
    return compute_weighted_mean(losses, is_valid), compute_weighted_mean(dice, is_valid)


def fill_missing_masks(network: Network, variables: Any, pairs: Pair) -> Pair:
    """Returns `pairs` with the masks that `variables` predict, where the dataset has none.

    A mask is limited to the true box, and is used only if the predicted box matches the true one.
    """
    assert pairs.mask is not None and pairs.masked is not None
    prediction: Any = network.apply(variables, pairs, method=predict_pairs)
    count, side = pairs.search.shape[:2]
    overlaps = iou(prediction.boxes, add_cell_axes(pairs.box)).reshape(count, -1)
    is_found = overlaps[jnp.arange(count), prediction.logits.reshape(count, -1).argmax(1)] > 0.5

    fraction = 1 / _compute_coverage(network, prediction, pairs)
    logits = resample_center(prediction.details[..., None], side, fraction)[..., 0]
    box = xywh_to_cxcywh(pairs.box)[:, None, None]
    is_inside = (jnp.abs(compute_cell_points(side, 1) - box[..., :2]) <= box[..., 2:] / 2).all(-1)
    mask = jnp.where(pairs.masked[:, None, None], pairs.mask, (logits > 0) & is_inside)
    return pairs._replace(mask=mask, masked=pairs.masked | is_found)


def _compute_coverage(network: Network, prediction: Prediction, pairs: Pair) -> float:
    """Returns the side of the predicted mask, as a fraction of the search crop's."""
    return prediction.logits.shape[1] * network.stride / pairs.search.shape[1]
