"""A run's work directory: its identity, its lock and its checkpoints."""

import collections
import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from flax import traverse_util

from siamjax import registry
from siamjax.errors import InputError
from siamjax.io.paths import lock_output, make_directory, write_atomically
from siamjax.weights.migration import RENAMED_STATE_FIELDS, migrate_config

FORMAT = 2
_RUN_FILE, _LOCK_FILE = "run.json", "run.lock"
# Prefixes of the files that a run killed before writing `_RUN_FILE` can leave.
_TEMPORARY_PREFIXES = _LOCK_FILE, "run.json.draft", ".siamjax-"
# A run may resume with other values of these: they configure tracking or memory use.
_MUTABLE_FIELDS = "recipe.tracker.wrappers", "recipe.tracker.decoder.", "recipe.accumulate"


def read_recipe(directory: Path) -> Any:
    """Returns the recipe of the run in `directory`, or None if there is none."""
    path = directory / _RUN_FILE
    run = _read_run(path) if path.exists() else {}
    return registry.deserialize_config(run["recipe"]) if run.get("format") == FORMAT else None


def _read_run(path: Path) -> dict[str, Any]:
    try:
        run = json.loads(path.read_bytes())
        if run["format"] == 1:
            run |= {"format": FORMAT, "recipe": migrate_config(run["recipe"])}
        if run["format"] == FORMAT:
            # The round trip supplies defaults for fields that the file lacks.
            run["recipe"] = registry.serialize_config(registry.deserialize_config(run["recipe"]))
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged; expected the JSON that train wrote.") from None
    return run


def check_workdir(directory: Path, identity: Mapping[str, Any]) -> None:
    """Raises `InputError` unless `directory` is absent, empty, or of a run with `identity`."""
    path = directory / _RUN_FILE
    if not path.exists():
        names = (entry.name for entry in directory.glob("*"))
        if directory.is_file() or not all(name.startswith(_TEMPORARY_PREFIXES) for name in names):
            raise InputError(f"{directory} holds other files; expected a new directory.")
        return
    stored = traverse_util.flatten_dict(_read_run(path), sep=".")
    requested = traverse_util.flatten_dict({"format": FORMAT, **identity}, sep=".")
    for key in requested | stored:
        if requested.get(key) != stored.get(key) and not key.startswith(_MUTABLE_FIELDS):
            raise InputError(
                f"{directory} belongs to a run whose {key.removeprefix('recipe.')} is "
                f"{stored.get(key)!r}, not {requested.get(key)!r}; "
                "expected the same value, or a new directory."
            )


@contextlib.contextmanager
def lock_workdir(directory: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Records `identity` in `directory` and excludes other runs until the block exits."""
    make_directory(directory)
    # A file, unlike a directory, can also be locked on NFS, which multi-host runs share.
    with lock_output(directory / _LOCK_FILE):
        check_workdir(directory, identity)
        content = json.dumps({"format": FORMAT, **identity}, indent=2) + "\n"
        write_atomically(directory / _RUN_FILE, content.encode())
        yield


def open_checkpoints(directory: Path) -> ocp.CheckpointManager:
    """Returns a manager that saves atomically in the background and keeps two checkpoints."""
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    return ocp.CheckpointManager((directory / "checkpoints").resolve(), options=options)


def save_state(manager: ocp.CheckpointManager, step: int, state: Any) -> None:
    """Starts saving `state`. Each checkpoint has a format, since a resumed run holds both."""
    manager.save(step, args=ocp.args.StandardSave(state), custom_metadata={"format": FORMAT})


def restore_state(manager: ocp.CheckpointManager, step: int, like: Any) -> Any:
    """Returns the state saved at `step` on any devices, with the tree and sharding of `like`."""
    target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
    try:
        # `manager.metadata` would also open the arrays, and log warnings about them.
        metadata = (manager.directory / str(step) / "_CHECKPOINT_METADATA").read_bytes()
        if not json.loads(metadata).get("custom_metadata"):
            target = _use_format_1_fields(target)
        restored = manager.restore(step, args=ocp.args.StandardRestore(target))
    except Exception as error:  # Orbax and TensorStore raise many types, including Exception.
        raise InputError(
            f"The checkpoint {manager.directory / str(step)} is damaged; "
            "delete it to resume from the previous one."
        ) from error
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(restored))


def _use_format_1_fields(tree: Any) -> Any:
    """Gives named tuples their format-1 field names, which Orbax stores; leaf order is kept."""

    def is_renamed(node: Any) -> bool:
        return type(node).__name__ in RENAMED_STATE_FIELDS

    def rename_fields(node: Any) -> Any:
        old_names = {new: old for old, new in RENAMED_STATE_FIELDS[type(node).__name__].items()}
        return collections.namedtuple("Format1", [old_names.get(f, f) for f in node._fields])(*node)

    return jax.tree.map(
        lambda x: rename_fields(x) if is_renamed(x) else x, tree, is_leaf=is_renamed
    )
