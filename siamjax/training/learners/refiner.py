"""Supervised training of a box refiner for a frozen model."""

import dataclasses
from typing import Any

from siamjax.registry import register
from siamjax.tracking import RefineBox, TrackerConfig
from siamjax.training.base import Learner
from siamjax.training.learners.common import read_base_model
from siamjax.training.learners.supervised import Supervised


@register("refiner")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Refiner(Supervised):
    """Trains a network on pairs and saves it as the `RefineBox` wrapper of another model.

    Attributes:
      base: that model's name or directory.
    """

    base: str = "siamrpn"

    def build_learner(self) -> Learner:
        base, weights = read_base_model(self.base, RefineBox)
        learner = super().build_learner()
        refine = RefineBox(self.tracker.network, self.tracker.framing)
        config = dataclasses.replace(base, wrappers=(*base.wrappers, refine))

        def export(constants: Any, state: Any) -> tuple[TrackerConfig, Any]:
            return config, weights | {"refiner": learner.export(constants, state)[1]["network"]}

        return learner._replace(export=export, restore_constants=None)
