"""Converts another program's checkpoint to a model directory."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from siamjax.errors import InputError
from siamjax.io.paths import check_new_directory, lock_output, make_staging_directory
from siamjax.nn.backend import portable
from siamjax.registry import require_known
from siamjax.weights import manifest, store
from siamjax.weights.importable import IMPORTABLE
from siamjax.weights.importing.families import FAMILIES
from siamjax.weights.importing.layouts import Source, locate_source
from siamjax.weights.importing.torch_files import read_arrays

Arrays = Mapping[str, np.ndarray]
# The source of each of a network's variables, by Flax path.
Plan = dict[tuple[str, ...], Source | np.ndarray]


def import_model(file: str | Path, like: str, out: str | Path) -> Path:
    """Converts a PyTorch checkpoint to a model directory, and returns its path.

    >>> tracker = siamjax.load(import_model("nanotrackv3.pth", "nanotrack-v3", "nano"))

    Args:
      file: a `.pth` in zip or legacy form, or a `.safetensors`. No code in it is run.
      like: the tracker that it was saved from, a key of `IMPORTABLE`.
      out: a new or empty directory. It is left unchanged on failure.

    Raises:
      InputError: naming each key that is missing, extra, mis-shaped or not finite.
    """
    require_known("family", like, FAMILIES)
    file, out = Path(file).expanduser(), Path(out).expanduser()
    check_new_directory(out)
    variables = convert_arrays(read_arrays(file), like, repr(str(file)))
    card = _make_card(file, like, variables)
    with lock_output(out, is_directory=True):
        check_new_directory(out)  # Another process may have written there during conversion.
        with make_staging_directory(out) as staging:
            # float16 would change NanoTrack's outputs by far more than float32 rounding does.
            store.save(staging, FAMILIES[like].config, {"network": variables}, card, exact=True)
            # `out` may be a mount point, so its entries are moved, the manifest last.
            for item in sorted(staging.iterdir(), key=lambda item: item.name == manifest.MANIFEST):
                item.rename(out / item.name)
    return out


def convert_arrays(arrays: Arrays, like: str, label: str = "The checkpoint") -> dict[str, Any]:
    """Returns the float32 Flax variables of family `like`. `label` names `arrays` in errors."""
    plan, mismatches = _select_plan(arrays, like)
    if any(mismatches.values()):
        flags = " or ".join(f"--like={name}" for name in FAMILIES if _matches_family(arrays, name))
        hint = f", though it fits {flags}" if flags else ""
        listed = "; ".join(f"{len(v)} {k}: {', '.join(v)}" for k, v in mismatches.items() if v)
        raise InputError(f"{label} does not have the keys of {like}{hint}; {listed}.")

    flat, invalid_keys = {}, []
    for path, source in plan.items():
        with np.errstate(over="ignore", invalid="ignore"):  # Such a value is reported below.
            value = source.convert(arrays[source.key]) if isinstance(source, Source) else source
            flat[path] = value = np.ascontiguousarray(value, np.float32)
        if not np.isfinite(value).all() or (path[-1] == "var" and (value < 0).any()):
            assert isinstance(source, Source)
            invalid_keys.append(source.key)
    if invalid_keys:
        raise InputError(
            f"{label} has unusable values in {', '.join(invalid_keys)}; "
            "expected finite weights and no negative variance."
        )
    return traverse_util.unflatten_dict(flat)


@functools.cache
def make_plans(like: str) -> tuple[Plan, ...]:
    """Returns a plan for each layout of family `like`."""
    family = FAMILIES[like]
    sizes = family.config.framing.template_size, family.config.framing.search_size
    template, search = (np.zeros((size, size, 3), np.float32) for size in sizes)
    with portable():  # The portable form has the fewest operations to trace.
        inputs = jax.random.key(0), template, np.ones(2), search
        shapes = jax.eval_shape(family.config.network.init, *inputs)
    leaves = traverse_util.flatten_dict(shapes)
    return tuple(
        {path: locate_source(layout, path[1:], leaf.shape) for path, leaf in leaves.items()}
        for layout in family.layouts
    )


def _select_plan(arrays: Arrays, like: str) -> tuple[Plan, dict[str, list[str]]]:
    """Returns the plan that matches `arrays` best, and the mismatched keys by category."""
    unused = FAMILIES[like].unused
    keys = (key for key in arrays if not key.endswith(".num_batches_tracked"))
    actual = {key: arrays[key].shape for key in keys if not key.startswith(unused)}

    def find_mismatches(plan: Plan) -> dict[str, list[str]]:
        expected = {s.key: s.shape for s in plan.values() if isinstance(s, Source)}
        return {
            "missing": [key for key in expected if key not in actual],
            "extra": [k if k.isprintable() else repr(k) for k in actual if k not in expected],
            "mis-shaped": [
                f"{key} is {actual[key]} for {shape}"
                for key, shape in expected.items()
                if actual.get(key, shape) != shape
            ],
        }

    candidates = ((plan, find_mismatches(plan)) for plan in make_plans(like))
    return min(candidates, key=lambda pair: sum(map(len, pair[1].values())))


def _matches_family(arrays: Arrays, like: str) -> bool:
    # Tracing a plan takes up to a second; a layout's last module name excludes most families first.
    modules = {key.rpartition(".")[0] for key in arrays}
    has_last_module = any([*layout.values()][-1] in modules for layout in FAMILIES[like].layouts)
    return has_last_module and not any(_select_plan(arrays, like)[1].values())


def _make_card(file: Path, like: str, variables: Any) -> dict[str, Any]:
    """Returns a card without accuracy figures, because the file does not record its training."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return {
        "summary": IMPORTABLE[like],
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "training": f"Imported as {like} from {file.name}, whose SHA-256 is {digest}.",
        "training_data": "Not recorded in the file.",
        "licence": f"That of the file. The authors publish under {FAMILIES[like].license}.",
    }
