"""Writes and reads a model directory: a `model.json` with the configuration, and Orbax items.

The weights are plain arrays and the parts are looked up by name, so loading runs no code from
the directory. docs/checkpoints.md gives the format.
"""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from siamjax import registry
from siamjax.errors import InputError
from siamjax.io.paths import write_atomically
from siamjax.tracking import TrackerConfig
from siamjax.weights.adapters import PinnedBackbone, merge_adapters
from siamjax.weights.manifest import FORMAT, MANIFEST, read_manifest


def compute_digest(tree: Any) -> str:
    """Returns the SHA-256 of a pytree's names, shapes, dtypes and values."""
    hasher = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        leaf = np.ascontiguousarray(leaf)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        hasher.update(f"{name} {leaf.shape} {leaf.dtype}".encode())
        hasher.update(leaf.view(np.uint8).data)
    return hasher.hexdigest()


def write_weights(path: Path, weights: Any, exact: bool = False) -> str:
    """Writes one orbax item and returns its digest.

    Matrices are stored as float16 if they fit, unless `exact`. Vectors stay float32, as variances
    often do not fit.
    """

    def convert_leaf(leaf: Any) -> np.ndarray:
        fits = not exact and leaf.ndim > 1 and np.abs(leaf).max() <= np.finfo(np.float16).max
        return np.asarray(leaf, np.float16 if fits else np.float32)

    weights = jax.tree.map(convert_leaf, weights)
    # A single process writes the model, even during multi-process training.
    single_process = ocp.options.MultiprocessingOptions(
        primary_host=jax.process_index(),
        active_processes={jax.process_index()},
        barrier_sync_key_prefix="model",
    )
    with ocp.StandardCheckpointer(multiprocessing_options=single_process) as checkpointer:
        checkpointer.save(path.resolve(), weights, force=True)
    # Orbax writes the absolute path into this marker, which would leak when the model is shared.
    (path / "commit_success.txt").write_bytes(b"")
    return compute_digest(weights)


def write_manifest(
    model_directory: Path,
    config: TrackerConfig,
    items: Mapping[str, str],
    card: Mapping[str, Any],
    backbone: PinnedBackbone | None = None,
) -> None:
    """Writes `model.json` atomically. `items` maps each Orbax item's path to its digest."""
    tracker = registry.serialize_config(config)
    manifest = {"format": FORMAT, "card": card, "weights": items, "tracker": tracker}
    if backbone:
        manifest["backbone"] = dataclasses.asdict(backbone)
    write_atomically(model_directory / MANIFEST, f"{json.dumps(manifest, indent=2)}\n".encode())


def save(
    model_directory: Path,
    config: TrackerConfig,
    weights: Any,
    card: Mapping[str, Any] | None = None,
    exact: bool = False,
    backbone: PinnedBackbone | None = None,
) -> None:
    """Writes a model that `siamjax.load` opens, replacing an existing one atomically.

    Args:
      model_directory: created if absent.
      config: the tracker's parts.
      weights: float32 Flax variables by network, as `read` returns them.
      card: the model card, which `siamjax models` prints.
      exact: whether to keep matrices in float32, at twice the size.
      backbone: the pretrained backbone, if `weights["network"]` has adapters in place of kernels.
    """
    model_directory.mkdir(parents=True, exist_ok=True)
    has_model = (model_directory / MANIFEST).exists()
    old_items = read_manifest(model_directory)["weights"] if has_model else {}
    # Two item names alternate, so that the manifest is switched before the old item is removed.
    item, old_item = (
        ("weights.1", "weights") if "weights" in old_items else ("weights", "weights.1")
    )
    items = {item: write_weights(model_directory / item, weights, exact)}
    write_manifest(model_directory, config, items, card or {}, backbone)
    if old_item in old_items:
        shutil.rmtree(model_directory / old_item, ignore_errors=True)


def read(model_directory: Path) -> tuple[TrackerConfig, Any]:
    """Returns a model's config, and its weights as float32 NumPy arrays keyed by network.

    Adapters are merged into their pretrained backbone, which is downloaded on first use.
    """
    config, weights, backbone = read_unmerged(model_directory)
    if backbone:
        weights["network"] = merge_adapters(weights["network"], backbone.read_variables())
    return config, weights


def read_unmerged(model_directory: Path) -> tuple[TrackerConfig, Any, PinnedBackbone | None]:
    """Returns the config, weights and backbone that were given to `save`. It downloads nothing."""
    manifest = read_manifest(model_directory)
    items = manifest.get("weights")
    try:
        config = registry.deserialize_config(manifest.get("tracker"))
    except TypeError:  # A part lacks a field that has no default.
        config = None
    if not (isinstance(config, TrackerConfig) and isinstance(items, dict) and items):
        raise InputError(
            f"{model_directory / MANIFEST} is damaged; expected a tracker and its weights."
        )
    flat: dict[tuple[str, ...], np.ndarray] = {}
    for item, digest in items.items():
        flat |= traverse_util.flatten_dict(
            _read_weights((model_directory / item).resolve(), digest)
        )
    weights = traverse_util.unflatten_dict({k: v.astype(np.float32) for k, v in flat.items()})
    match manifest.get("backbone"):
        case {"repository": str(repository), "revision": str(revision), "sha256": str(digest)}:
            return config, weights, PinnedBackbone(repository, revision, digest)
        case None if not any("lora_a" in path for path in flat):
            return config, weights, None
    raise InputError(
        f"{model_directory / MANIFEST} is damaged; "
        "expected a backbone with a repository, revision and sha256."
    )


def _read_weights(path: Path, digest: str) -> Any:
    damage_error = InputError(
        f"The checkpoint {path} is damaged or missing; expected the arrays that {MANIFEST} lists."
    )
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            weights = checkpointer.restore(path)
    except Exception as error:  # Orbax and its storage layer raise many types, even Exception.
        raise damage_error from error
    # Corrupted data would otherwise load and track incorrectly.
    if compute_digest(weights) != digest:
        raise damage_error
    return weights
