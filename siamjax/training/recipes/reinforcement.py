"""The reinforcement-learning recipes, with this project's settings and with the papers'."""

from dataclasses import replace

from siamjax.data.sampling.episodes import EpisodeSampling
from siamjax.nn import TwoStreamActor
from siamjax.tracking import Redetect, UpdateTemplate
from siamjax.training.base import Recipe
from siamjax.training.learners.actor_critic import ActorCritic
from siamjax.training.learners.policy_gradient import PolicyGradient
from siamjax.training.optimizer import Optimizer

_UNAUGMENTED = EpisodeSampling(
    jump_probability=0.0, pasted_videos=0.0, distractors=0.0, occlusion=0.0
)

REINFORCEMENT: dict[str, Recipe] = {
    "siamfc-policy": PolicyGradient(),
    # The learning rate suits four million updates, over fifty epochs of LaSOT.
    "siamfc-policy-paper": PolicyGradient(
        steps=64_000,
        episodes=replace(_UNAUGMENTED, frames=32, fastest=0.0),
        update=UpdateTemplate(initial_template_weight=0.0, update_every=1.0),
        redetect=Redetect(
            particles=512, survivors=8, sparsity=0.02, lasso_steps=100, accept_margin=-1e6
        ),
        search_in_training=True,
        replay=4096,
        minibatch=64,
        frames_per_update=32,
        actions="replayed",
        baseline=False,
        entropy=0.0,
        mirror=False,
        optimizer=Optimizer("adamw", 1e-6, "geometric", weight_decay=0.0),
    ),
    "acsiamrpn": ActorCritic(),
    # One clip per iteration, each preceded by one small supervised update.
    "acsiamrpn-paper": ActorCritic(
        steps=240_000,
        batch=32,
        actor=TwoStreamActor(),
        episodes=replace(_UNAUGMENTED, frames=30, slowest=0.1, fastest=0.2),
        jitter=0.0,
        optimizer=Optimizer("adamw", 1e-4, "geometric", final_rate=1.0, weight_decay=0.0),
        supervised_share=0.0,
        clips=1,
        replay=10_000,
        minibatch=128,
        actor_rate=1e-6,
        critic_rate=1e-5,
    ),
}
