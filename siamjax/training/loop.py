"""The training loop.

Each step's PRNG key and pool contents depend only on the seed and the step number, so a resumed
run ends with the same weights as an uninterrupted one.
"""

import contextlib
import ctypes
import dataclasses
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from siamjax import registry
from siamjax.data.sampling.pool import Pool
from siamjax.data.sampling.shard_loader import ShardLoader
from siamjax.errors import InputError
from siamjax.nn.backend import compiler_options
from siamjax.tracking import Tracker
from siamjax.training import workdir
from siamjax.training.adapters import count_parameters
from siamjax.training.base import BATCH_AXIS, Learner, Metrics, Recipe
from siamjax.training.metric_logger import MetricLogger
from siamjax.weights import loading, manifest, store

_MAX_PENDING_STEPS = 2  # Keeps the device busy while the host reads metrics.


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """Checkpoint, validation and logging options. They may change when training resumes.

    Attributes:
      checkpoint_every: steps between checkpoints; 0 for a tenth of the run, at most 1,000.
      validate: returns named scores for the model at each checkpoint.
      log_message: receives each progress message.
    """

    checkpoint_every: int = 0
    validate: Callable[[Tracker], dict[str, float]] | None = None
    log_message: Callable[[str], None] = print


def train(
    recipe: Recipe, data: Sequence[str], directory: Path, options: TrainingOptions | None = None
) -> dict[str, float]:
    """Trains or resumes on all devices; `siamjax.load` can open `directory` afterward.

    >>> train(RECIPES["siamvit-tiny"], ["GOT-10k", "COCO@0.5"], Path("runs/tiny"))

    Args:
      recipe: the model and training configuration.
      data: datasets, each `PATH` or `PATH@WEIGHT`.
      directory: the work directory, which all hosts must share.
      options: checkpointing, validation and logging.

    Returns:
      The latest value of each metric.

    Raises:
      InputError: `directory` belongs to another run, or the loss is not finite.
    """
    options = options or TrainingOptions()
    checkpoint_interval = options.checkpoint_every or min(max(recipe.steps // 10, 1), 1000)
    if recipe.batch % jax.device_count():
        raise InputError(
            f"batch={recipe.batch}; expected a multiple of the {jax.device_count()} devices."
        )
    corpus = recipe.read_corpus(data)
    identity = {"recipe": registry.serialize_config(recipe), "data": corpus.digest()}
    workdir.check_workdir(directory, identity)
    learner = recipe.build_learner()
    if learner.restore_constants and (directory / manifest.MANIFEST).exists():
        constants = learner.restore_constants(learner.constants, store.read(directory)[1])
        learner = learner._replace(constants=constants)

    mesh = Mesh(np.array(jax.devices()), (BATCH_AXIS,))
    replicated = NamedSharding(mesh, P())
    constants, state = jax.make_array_from_process_local_data(
        replicated, jax.device_get((learner.constants, learner.state))
    )
    # Frees the host copies; a replay buffer can be 1 GB, and a teacher 350 MB.
    learner = learner._replace(state=None, constants=constants)

    def update(constants: Any, state: Any, pool: Pool, step: jax.Array) -> tuple[Any, Metrics]:
        key = jax.random.fold_in(jax.random.key(recipe.seed), step)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return learner.step(constants, state, pool, key)

    update = jax.jit(
        update, donate_argnums=1, out_shardings=replicated, compiler_options=compiler_options()
    )
    is_leader = jax.process_index() == 0
    with contextlib.ExitStack() as stack:
        if is_leader:
            stack.enter_context(workdir.lock_workdir(directory, identity))
        manager = stack.enter_context(workdir.open_checkpoints(directory))
        if start := manager.latest_step() or 0:
            state = workdir.restore_state(manager, start, state)
        logger = stack.enter_context(
            MetricLogger(directory, recipe, start, options.log_message, is_leader)
        )
        loader = stack.enter_context(ShardLoader(corpus, recipe.pool, recipe.seed, replicated))

        def export_model(step: int) -> None:
            if is_leader:
                _save_model(learner, state, directory, step, recipe, data)
                if options.validate:
                    tracker = loading.assemble_tracker(directory.name, *store.read(directory))
                    logger.log_validation(step, options.validate(tracker))

        for step in range(start, recipe.steps):
            state, metrics = update(constants, state, loader.get_pool(step * recipe.batch), step)
            if step == start:
                _release_freed_memory()  # Before the first step's activations are allocated.
            completed = step + 1
            should_save = completed % checkpoint_interval == 0 or completed == recipe.steps
            logger.log_step(
                completed, metrics, max_pending=0 if should_save else _MAX_PENDING_STEPS
            )
            if should_save or completed - start == _MAX_PENDING_STEPS + 1:
                _release_freed_memory()
            if should_save:
                if not _is_finite(state):
                    raise logger.make_divergence_error(completed)
                workdir.save_state(manager, completed, state)
                export_model(completed)
                _release_freed_memory()
        if start == recipe.steps:
            export_model(start)  # The process may have died between checkpoint and export.
        logger.log_skipped(corpus.skipped, loader.failures)
    return logger.latest


def _release_freed_memory() -> None:
    """Returns to the system the gigabytes that glibc keeps after compilation and checkpoints."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@jax.jit
def _is_finite(state: Any) -> jax.Array:
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]))


def _save_model(
    learner: Learner, state: Any, directory: Path, step: int, recipe: Recipe, data: Sequence[str]
) -> None:
    config, weights = learner.export(*jax.device_get((learner.constants, state)))
    card = {
        "summary": f"Trained for {step:,} of {recipe.steps:,} steps of {recipe.batch}.",
        "parameters": count_parameters(weights),
        "training_data": ", ".join(Path(spec).name for spec in data),
    }
    store.save(directory, config, weights, card, backbone=learner.backbone)
