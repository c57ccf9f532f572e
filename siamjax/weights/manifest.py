"""Locates a model directory and reads its `model.json`, without importing JAX."""

import json
from pathlib import Path
from typing import Any

from siamjax.errors import InputError
from siamjax.weights.migration import migrate_config

DEFAULT_MODEL = "siamvit-small"
FORMAT = 2
MANIFEST = "model.json"

# A wheel has the checkpoints inside this package; a checkout has them at its top level.
_PACKAGED = Path(__file__).resolve().with_name("checkpoints")
SHIPPED = _PACKAGED if _PACKAGED.is_dir() else _PACKAGED.parents[2] / "checkpoints"


def list_model_names() -> list[str]:
    """Returns the sorted names of the shipped models."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def list_offline_model_names() -> list[str]:
    """Returns the sorted names of the shipped models that load without a download."""
    return [name for name in list_model_names() if "backbone" not in read_manifest(SHIPPED / name)]


def find_model_directory(model: str | Path) -> Path:
    """Resolves a shipped model's name or a directory path. `./NAME` selects the directory."""
    if isinstance(model, str) and model.lower() in list_model_names():
        return SHIPPED / model.lower()
    model_directory = Path(model).expanduser()
    if not (model_directory / MANIFEST).is_file():
        raise InputError(
            f"There is no model {str(model)!r}; "
            f"expected one of {', '.join(list_model_names())}, or a directory with a {MANIFEST}."
        )
    return model_directory.resolve()


def read_manifest(model_directory: Path) -> dict[str, Any]:
    """Parses a model's `model.json`. Format 1 is migrated in memory; the file is not modified."""
    path = model_directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; expected JSON with a format version.") from None
    if version == 1:
        return manifest | {"format": FORMAT, "tracker": migrate_config(manifest.get("tracker"))}
    if version != FORMAT:
        raise InputError(f"{path} has format {version!r}; expected 1 or {FORMAT}. Upgrade siamjax.")
    return manifest


def read_card(model: str | Path) -> dict[str, Any]:
    """Returns the model card: summary, size, accuracy, speed, training data and license."""
    return read_manifest(find_model_directory(model)).get("card", {})
