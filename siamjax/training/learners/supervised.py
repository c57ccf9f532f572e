"""Supervised training of a tracker's network on pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from siamjax.data.sampling.corpus import Corpus, read_corpus
from siamjax.data.sampling.field_checks import require_range
from siamjax.data.sampling.pairs import Pair, PairSampling
from siamjax.data.sampling.pool import Pool
from siamjax.errors import InputError
from siamjax.models import Network, SiamViT
from siamjax.nn import Prediction
from siamjax.nn.backend import on_cpu
from siamjax.nn.precision import cast_kernels, resolve_dtype
from siamjax.registry import register
from siamjax.tracking import TrackerConfig, UpdateDynamicTemplate
from siamjax.training.adapters import add_adapters, is_adapter
from siamjax.training.base import Learner, Metrics, Recipe, sample_batch
from siamjax.training.forward import crop_center_window, embed_pairs, has_dynamic_template
from siamjax.training.learners.common import flatten_params, run_on_host, to_variables
from siamjax.training.losses.cycle_consistency import ForwardBackwardLoss
from siamjax.training.losses.dense import Loss
from siamjax.training.losses.distillation import compute_imitation_loss, compute_teacher_targets
from siamjax.training.losses.masks import (
    compute_mask_loss,
    fill_missing_masks,
    has_mask_head,
    remove_untrained_mask_head,
)
from siamjax.training.optimizer import Optimizer, apply_gradients
from siamjax.training.shape_check import check_shapes, make_dummy_inputs
from siamjax.training.shrinking import shrink_network
from siamjax.weights import manifest, store
from siamjax.weights.adapters import DINOV2_BASE, PinnedBackbone, merge_adapters
from siamjax.weights.pretrained import read_backbone
from siamjax.weights.transfer import transfer_weights

_PROJECTION = "distillation/kernel"
# Limits of one CPU microbatch. The pair count bounds sampling and a teacher, which save no
# activations for the backward pass.
_MAX_ACTIVATION_BYTES, _MAX_PAIR_COUNT = 2.5 * 2**30, 64


class _Constants(NamedTuple):
    frozen: dict[str, Array]  # By path.
    kernels: Any  # Flax variables with the kernels that have adapters.
    teacher: Any
    mask_teacher: Any


class _State(NamedTuple):
    params: dict[str, Array]  # Trainable parameters, by path.
    batch_stats: Any
    optimizer: optax.OptState


@register("supervised")
@dataclass(frozen=True, kw_only=True)
class Supervised(Recipe):
    """Trains a network on pairs.

    Attributes:
      tracker: the model to train.
      loss: the labels and loss for its head.
      pairs: pair sampling and augmentation.
      optimizer: the update rule and schedule.
      init: a model's name or directory; every weight that it shares is copied.
      pretrained: a backbone's Hugging Face name or directory, used when init is empty.
      teacher: the name or directory of a model to distill from, in addition to the labels.
      freeze: the parameter paths that are not trained, such as backbone or backbone/block0.
      adapter_rank: above 0, the backbone's dense kernels are frozen, and low-rank adapters of this
        rank are trained. Adapters that init already has are continued.
      center_fraction: above 0, a SiamViT is also trained on the center window that CascadeSearch
        uses, whose side is this fraction of the search crop's.
      center_weight: the weight of the loss on that window.
      mask_weight: the weight of the mask loss, for a token head with mask_cells.
      distill_masks: whether init's masks are the labels of pairs that have none, so that training
        on boxes does not degrade the masks.
      accumulate: the number of microbatches per batch; 0 chooses enough to bound memory on a CPU,
        and 1 on an accelerator.
      precision: of the matrix products: auto, bfloat16 or float32.
    """

    tracker: TrackerConfig
    loss: Loss
    pairs: PairSampling = field(default_factory=PairSampling)
    optimizer: Optimizer = field(default_factory=Optimizer)
    init: str = ""
    pretrained: str = ""
    teacher: str = ""
    freeze: tuple[str, ...] = ()
    adapter_rank: int = 0
    center_fraction: float = 0.0
    center_weight: float = 0.7
    mask_weight: float = 1.0
    distill_masks: bool = False
    accumulate: int = 0
    precision: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "adapter_rank center_weight mask_weight", 0)
        require_range(self, "center_fraction", 0, 1)
        if self.center_fraction and not isinstance(self.tracker.network, SiamViT):
            raise InputError(
                f"center_fraction={self.center_fraction}; expected 0, except for a SiamViT."
            )
        if self.accumulate < 0 or self.batch % (self.accumulate or 1):
            raise InputError(
                f"accumulate={self.accumulate}; expected 0 or a divisor of batch={self.batch}."
            )

    def shrink(self) -> Self:
        return replace(
            super().shrink(),
            tracker=replace(self.tracker, network=shrink_network(self.tracker.network)),
            init="",
            pretrained="",
            teacher=self.teacher and "siamvit-tiny",
        )

    def read_corpus(self, data: Sequence[str]) -> Corpus:
        labeled = not isinstance(self.loss, ForwardBackwardLoss)
        return read_corpus(data, self.pool.video_share, labeled)

    def make_pairs(self, key: Array, pool: Pool, count: int) -> Pair:
        """Samples a batch of `count` pairs."""
        dynamic = has_dynamic_template(self.tracker.network)
        return sample_batch(self.pairs, key, count, pool, self.tracker.framing, dynamic)

    def build_learner(self) -> Learner:
        check_shapes(self.tracker, self.loss)
        dtype, network = resolve_dtype(self.precision), self.tracker.network
        variables = self._init_variables()
        params = flatten_params(variables)
        mask_teacher = None
        if self.distill_masks and self.init and has_mask_head(network):
            mask_teacher = cast_kernels(variables, dtype)
        kernels, backbone = dict[str, Any](), None
        if self.adapter_rank:
            params, kernels, backbone = self._add_adapters(params)
        frozen = {path: params.pop(path) for path in self._list_frozen_paths(params)}
        teacher, teacher_variables = None, None
        if self.teacher:
            teacher, weights = store.read(manifest.find_model_directory(self.teacher))
            teacher_variables = cast_kernels(weights["network"], dtype)
            student_width = _count_channels(self.tracker, variables)
            shape = student_width, _count_channels(teacher, teacher_variables)
            # Zero initialization keeps an untrained projection's gradients out of the student.
            params[_PROJECTION] = np.zeros(shape, np.float32)
        optimizer = self.optimizer.build(params, self.steps)

        def merge_variables(params: Any, frozen: Any, batch_stats: Any) -> dict[str, Any]:
            flat = {path: value for path, value in params.items() if path != _PROJECTION} | frozen
            return to_variables(flat) | ({"batch_stats": batch_stats} if batch_stats else {})

        def compute_loss(
            params: Any, batch_stats: Any, constants: _Constants, pairs: Pair, key: Array
        ) -> tuple[Array, tuple[Any, Metrics]]:
            if constants.mask_teacher:
                pairs = fill_missing_masks(network, constants.mask_teacher, pairs)
            variables = merge_variables(params, constants.frozen, batch_stats)
            variables = merge_adapters(variables, constants.kernels)
            with nn.intercept_methods(self._keep_frozen_statistics):
                (prediction, loss, metrics), mutated = network.apply(
                    cast_kernels(variables, dtype),
                    method=lambda bound: self._run_network(bound, pairs, key),
                    mutable=["batch_stats"],
                    rngs={"dropout": key},
                )
            metrics["loss"] = loss
            if teacher:
                cells = prediction.logits.shape[1]
                targets = compute_teacher_targets(
                    teacher, constants.teacher, pairs, cells, network.stride
                )
                projection = params[_PROJECTION].astype(dtype)
                metrics["imitation"] = compute_imitation_loss(prediction, projection, *targets)
                loss += metrics["imitation"]
            return loss, (mutated.get("batch_stats", {}), metrics)

        def count_microbatches(constants: _Constants, state: _State, pool: Pool, key: Array) -> int:
            if self.accumulate or not on_cpu():
                return self.accumulate or 1

            def save_activations() -> Any:
                pairs = self.make_pairs(key, pool, self.batch)
                arguments = state.batch_stats, constants, pairs, key
                return jax.vjp(lambda p: compute_loss(p, *arguments)[0], state.params)[1]

            activations = jax.tree.leaves(jax.eval_shape(save_activations))
            byte_count = sum(leaf.size * leaf.dtype.itemsize for leaf in activations)
            minimum = max(byte_count / _MAX_ACTIVATION_BYTES, self.batch / _MAX_PAIR_COUNT)
            divisors = (count for count in range(1, self.batch) if self.batch % count == 0)
            return next((count for count in divisors if count >= minimum), self.batch)

        def step(
            constants: _Constants, state: _State, pool: Pool, key: Array
        ) -> tuple[_State, Metrics]:
            count = count_microbatches(constants, state, pool, key)

            def add_microbatch(carry: Any, key: Array) -> tuple[Any, Metrics]:
                (total, batch_stats), (pair_key, dropout_key) = carry, jax.random.split(key)
                pairs = self.make_pairs(pair_key, pool, self.batch // count)
                grads, (batch_stats, metrics) = jax.grad(compute_loss, has_aux=True)(
                    state.params, batch_stats, constants, pairs, dropout_key
                )
                return (optax.tree.add_scale(total, 1 / count, grads), batch_stats), metrics

            start = optax.tree.zeros_like(state.params), state.batch_stats
            keys = jax.random.split(key, count)
            (grads, batch_stats), metrics = jax.lax.scan(add_microbatch, start, keys)
            params, opt_state = apply_gradients(optimizer, grads, state.params, state.optimizer)
            state = _State(params, batch_stats, opt_state)
            return state, jax.tree.map(jnp.mean, metrics)

        def export(constants: _Constants, state: _State) -> tuple[TrackerConfig, Any]:
            variables = merge_variables(state.params, constants.frozen, state.batch_stats)
            if not backbone:
                variables = merge_adapters(variables, constants.kernels)
            unsupported = () if has_dynamic_template(network) else (UpdateDynamicTemplate,)
            trained, variables = remove_untrained_mask_head(network, variables)
            tracker = replace(self.tracker.without(*unsupported), network=trained)
            return tracker, {"network": variables}

        state = _State(params, variables.get("batch_stats", {}), jax.jit(optimizer.init)(params))
        constants = _Constants(frozen, to_variables(kernels), teacher_variables, mask_teacher)
        restore = _restore_frozen_params if frozen and self.init else None
        return Learner(state, constants, step, export, backbone, restore)

    def _run_network(
        self, network: Network, pairs: Pair, key: Array
    ) -> tuple[Prediction, Array, Metrics]:
        if not (self.center_fraction or has_dynamic_template(network)):
            prediction = network(pairs.template, pairs.target_size, pairs.search, train=True)
        else:
            embedding = embed_pairs(network, pairs, train=True)
            prediction = network.match(embedding, pairs.search, train=True)
        loss, quality = self.loss(network, prediction, pairs)
        metrics = {"quality": quality}
        if self.mask_weight and has_mask_head(network):
            mask_loss, metrics["dice"] = compute_mask_loss(network, prediction, pairs)
            loss += self.mask_weight * mask_loss
        if self.center_fraction:
            window, boxes = crop_center_window(key, pairs, self.center_fraction, network.stride)
            # A loss scales its distances by the side of `pairs.search`, which must not change.
            center_loss, metrics["center_quality"] = self.loss(
                network, network.match(embedding, window, train=True), pairs._replace(box=boxes)
            )
            loss += self.center_weight * center_loss
        return prediction, loss, metrics

    def _add_adapters(
        self, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any], PinnedBackbone | None]:
        """Returns `add_adapters`'s results, and the pinned source of the kernels if any."""
        params, kernels = add_adapters(params, self.adapter_rank, self.seed)
        stored: dict[str, Any] = {}
        if self.init:
            _, weights, backbone = store.read_unmerged(manifest.find_model_directory(self.init))
            stored = flatten_params(weights["network"])
        else:
            backbone = DINOV2_BASE if self.pretrained == DINOV2_BASE.repository else None
        if backbone:
            pretrained = flatten_params(backbone.read_variables())
            kernels = {path: pretrained[path] for path in kernels}
            params |= {path: stored[path] for path in params.keys() & stored if is_adapter(path)}
        return params, kernels, backbone

    def _init_variables(self) -> Any:
        network, key = self.tracker.network, jax.random.key(self.seed, impl="rbg")
        variables = run_on_host(lambda: network.init(key, *make_dummy_inputs(self.tracker.framing)))
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            if self.init:
                weights = store.read(manifest.find_model_directory(self.init))[1]["network"]
                return transfer_weights(variables, weights, self.init)
            if self.pretrained:
                return transfer_weights(variables, read_backbone(self.pretrained), self.pretrained)
        return variables

    def _is_frozen(self, path: str) -> bool:
        return any(_is_under(path, part) for part in self.freeze)

    def _list_frozen_paths(self, params: dict[str, Any]) -> list[str]:
        for part in self.freeze:
            if not any(_is_under(path, part) for path in params):
                known = ", ".join(sorted({path.split("/")[0] for path in params}))
                raise InputError(
                    f"freeze={part!r} matches no parameter; expected a path under {known}."
                )
        frozen = [path for path in params if self._is_frozen(path)]
        if len(frozen) == len(params):
            raise InputError(
                f"freeze={self.freeze} matches every parameter; "
                "expected at least one trainable parameter."
            )
        return frozen

    def _keep_frozen_statistics(
        self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any
    ) -> Any:
        """Makes frozen batch normalization use its running statistics without updating them."""
        module = context.module
        is_norm = isinstance(module, nn.BatchNorm) and context.method_name == "__call__"
        if is_norm and self._is_frozen("/".join(module.path)):
            kwargs = kwargs | {"use_running_average": True}
        return call(*args, **kwargs)


def _restore_frozen_params(constants: _Constants, weights: Any) -> _Constants:
    """Returns `constants` with the run's own frozen parameters, where init's now differ."""
    saved, frozen = flatten_params(weights["network"]), dict(constants.frozen)
    for path in frozen.keys() & saved:
        # Within float16 rounding, init's values are the exact ones.
        if not np.allclose(saved[path], frozen[path], rtol=1e-3, atol=1e-7):
            frozen[path] = saved[path]
    return constants._replace(frozen=frozen)


def _is_under(path: str, part: str) -> bool:
    return f"{path}/".startswith(f"{part.strip('/')}/")


def _count_channels(config: TrackerConfig, variables: Any) -> int:
    inputs = make_dummy_inputs(config.framing)
    return jax.eval_shape(config.network.apply, variables, *inputs).features.shape[-1]
