"""Distillation from a teacher network whose crop sizes and grid may differ from the student's."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from optax import sigmoid_binary_cross_entropy as cross_entropy

from siamjax.data.sampling.pairs import Pair
from siamjax.nn import Prediction
from siamjax.nn.precision import matmul
from siamjax.tracking import TrackerConfig
from siamjax.training.forward import predict_pairs
from siamjax.training.losses.dense import compute_weighted_mean, resample_center


def compute_teacher_targets(
    teacher: TrackerConfig, variables: Any, pairs: Pair, cells: int, stride: int
) -> tuple[Array, Array]:
    """Returns the teacher's scores [B, cells, cells] and standardized features [..., C].

    Both are resampled to the student's grid of `cells` cells with `stride` pixels between them.
    """
    framing = teacher.framing
    dynamic = pairs.dynamic_template
    resized = pairs._replace(
        template=resample_center(pairs.template, framing.template_size),
        search=resample_center(pairs.search, framing.search_size),
        dynamic_template=dynamic
        if dynamic is None
        else resample_center(dynamic, framing.template_size),
    )
    prediction: Any = teacher.network.apply(variables, resized, method=predict_pairs)
    features = prediction.features.astype(jnp.float32)
    features = jax.nn.standardize(features, axis=(0, 1, 2), epsilon=1e-6)
    maps = jnp.concatenate([jax.nn.sigmoid(prediction.logits).max(-1, keepdims=True), features], -1)

    covered = maps.shape[1] * teacher.network.stride / framing.search_size
    maps = resample_center(maps, cells, cells * stride / pairs.search.shape[1] / covered)
    return maps[..., 0], maps[..., 1:]


def compute_imitation_loss(
    student: Prediction, projection: Array, scores: Array, features: Array
) -> Array:
    """Returns the distillation loss; `projection` maps student features to the teacher's."""
    errors = ((matmul(student.features, projection) - features) ** 2).mean(-1)
    # Target cells are upweighted because most cells are background.
    imitation = compute_weighted_mean(errors, 1 + 8 * scores)
    agreement = cross_entropy(student.logits.max(-1), scores).mean()
    return 3 * imitation + 12 * agreement
