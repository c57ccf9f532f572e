"""Siamese single-object trackers in JAX: give a box in one frame, get it in every later frame."""

import importlib
from typing import TYPE_CHECKING, Any

from siamjax.errors import InputError

if TYPE_CHECKING:
    from siamjax import opencv as opencv
    from siamjax.io.video_reader import read_video
    from siamjax.weights.loading import load

__all__ = ["InputError", "load", "read_video"]

# Imported on first access: importing JAX takes over a second, and `siamjax --help` does not use it.
_LAZY_MODULES = {"load": "siamjax.weights.loading", "read_video": "siamjax.io.video_reader"}


def __getattr__(name: str) -> Any:
    if name == "opencv":
        return importlib.import_module("siamjax.opencv")
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'siamjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
