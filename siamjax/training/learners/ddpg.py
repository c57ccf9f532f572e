"""Deep deterministic policy gradient (Lillicrap et al., 2016), for any actor and critic."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from siamjax.training.optimizer import apply_gradients


class Transition(NamedTuple):
    """A batch of transitions. An observation is any pytree."""

    observation: Any
    action: Array
    reward: Array
    next_observation: Any


class AgentState(NamedTuple):
    """A network's parameters, its target network and its optimizer state."""

    params: Any
    target: Any
    optimizer_state: optax.OptState


@dataclasses.dataclass(frozen=True)
class DDPG:
    """The update rule.

    Attributes:
      act: `(params, observation) -> action` [B, A].
      value: `(params, observation, action) -> value` [B].
      actor_rate, critic_rate: Adam's learning rates.
      discount: the discount factor.
      target_rate: the step size of the target networks' moving average.
      microbatch_count: a divisor of the batch size; larger values need less memory.
    """

    act: Callable[[Any, Any], Array]
    value: Callable[[Any, Any, Array], Array]
    actor_rate: float
    critic_rate: float
    discount: float
    target_rate: float
    microbatch_count: int = 1

    def init_agent(self, params: Any) -> AgentState:
        """Returns the initial state of an actor or a critic."""
        return AgentState(params, jax.tree.map(jnp.copy, params), optax.adam(0.0).init(params))

    def update(
        self, actor: AgentState, critic: AgentState, batch: Transition
    ) -> tuple[AgentState, AgentState, dict[str, Array]]:
        """Fits the critic to one-step returns, then updates the actor to maximize its value."""

        def compute_critic_loss(params: Any, batch: Transition) -> Array:
            next_action = self.act(actor.target, batch.next_observation)
            next_value = self.value(critic.target, batch.next_observation, next_action)
            returns = batch.reward + self.discount * next_value
            return ((returns - self.value(params, batch.observation, batch.action)) ** 2).mean()

        def compute_actor_loss(params: Any, batch: Transition) -> Array:
            action = self.act(params, batch.observation)
            return -self.value(new_critic.params, batch.observation, action).mean()

        batches = jax.tree.map(lambda a: a.reshape(self.microbatch_count, -1, *a.shape[1:]), batch)
        error, new_critic = self._minimize(compute_critic_loss, critic, self.critic_rate, batches)
        actor_loss, new_actor = self._minimize(compute_actor_loss, actor, self.actor_rate, batches)
        return new_actor, new_critic, {"critic_loss": error, "value": -actor_loss}

    def _minimize(
        self, loss: Callable[..., Array], agent: AgentState, rate: float, batches: Transition
    ) -> tuple[Array, AgentState]:
        results = jax.lax.map(lambda batch: jax.value_and_grad(loss)(agent.params, batch), batches)
        value, grads = jax.tree.map(lambda leaf: leaf.mean(0), results)
        params, optimizer_state = apply_gradients(
            optax.adam(rate), grads, agent.params, agent.optimizer_state
        )
        target = optax.incremental_update(params, agent.target, self.target_rate)
        return value, AgentState(params, target, optimizer_state)
