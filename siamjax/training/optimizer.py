"""The Optax optimizer of a recipe."""

import dataclasses
import re
from typing import Any

import jax
import optax

from siamjax.errors import InputError
from siamjax.registry import register, require_known
from siamjax.training.adapters import is_adapter

_BLOCK = re.compile(r"backbone/block(\d+)/")


@register("optimizer")
@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The update rule and learning rate schedule.

    Attributes:
      method: "adamw", or "sgd" with momentum 0.9 and weight decay added to the gradient.
      learning_rate: the peak learning rate.
      schedule: "trapezoid" warms up over 6 % of the run and decays linearly over the last 70 %;
        "geometric" decays exponentially from the start.
      final_rate: the final learning rate, as a fraction of the peak.
      weight_decay: applies to kernels and adapters only.
      clip: the maximum global gradient norm.
      layer_decay: the ratio of each transformer block's learning rate to the next block's.
      head_rate: the learning rate multiplier of parameters outside the backbone.
      adapter_rate: the learning rate multiplier of low-rank adapters.
    """

    method: str = "adamw"
    learning_rate: float = 1e-3
    schedule: str = "trapezoid"
    final_rate: float = 0.01
    weight_decay: float = 0.05
    clip: float = 1.0
    layer_decay: float = 1.0
    head_rate: float = 1.0
    adapter_rate: float = 4.0

    def __post_init__(self) -> None:
        require_known("optimizer method", self.method, ("adamw", "sgd"))
        require_known("schedule", self.schedule, ("trapezoid", "geometric"))
        rates = "learning_rate", "final_rate", "head_rate", "adapter_rate"
        for name in (*rates, "clip", "layer_decay"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name}={getattr(self, name)}; expected more than 0.")

    def make_schedule(self, steps: int) -> optax.Schedule:
        """Returns the learning rate schedule for a run of `steps` steps."""
        peak = self.learning_rate
        if self.schedule == "geometric":
            return optax.exponential_decay(peak, steps, self.final_rate)
        warmup_steps, decay_start = max(round(0.06 * steps), 1), max(round(0.3 * steps), 1)
        return optax.join_schedules(
            [
                optax.linear_schedule(peak / 100, peak, warmup_steps),
                optax.linear_schedule(peak, peak * self.final_rate, steps - decay_start),
            ],
            [decay_start],
        )

    def build(self, params: dict[str, Any], steps: int) -> optax.GradientTransformation:
        """Returns the optimizer for `params`, keyed by paths such as "head/box0/kernel"."""
        depth = max((int(m[1]) + 1 for path in params if (m := _BLOCK.match(path))), default=1)

        def get_multiplier(path: str) -> float:
            if block := _BLOCK.match(path):
                return self.layer_decay ** (depth - 1 - int(block[1]))
            is_stem = path.startswith("backbone/") and not path.startswith("backbone/norm/")
            if is_stem or path.endswith("_position"):
                return self.layer_decay ** (depth - 1)
            return self.head_rate

        multipliers = {
            path: get_multiplier(path) * (self.adapter_rate if is_adapter(path) else 1)
            for path in params
        }
        kernels = {path: path.endswith("kernel") or is_adapter(path) for path in params}
        decay = optax.add_decayed_weights(self.weight_decay, kernels)
        adamw, sgd = (optax.scale_by_adam(b2=0.98), decay), (decay, optax.trace(0.9))
        return optax.chain(
            optax.clip_by_global_norm(self.clip),
            *(adamw if self.method == "adamw" else sgd),
            optax.stateless(lambda updates, _: jax.tree.map(jax.lax.mul, updates, multipliers)),
            optax.scale_by_learning_rate(self.make_schedule(steps)),
        )


def apply_gradients(
    optimizer: optax.GradientTransformation, grads: Any, params: Any, opt_state: optax.OptState
) -> tuple[Any, optax.OptState]:
    """Returns the parameters and the optimizer state after one update."""
    updates, opt_state = optimizer.update(grads, opt_state, params)
    return optax.apply_updates(params, updates), opt_state
