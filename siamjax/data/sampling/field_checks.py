"""Validation of the numeric fields of training configurations."""

import math

from siamjax.errors import InputError


def require_range(config: object, names: str, low: float, high: float = math.inf) -> None:
    """Raises `InputError` unless each of the space-separated fields is in [`low`, `high`]."""
    expected = f"at least {low}" if high == math.inf else f"{low} to {high}"
    for name in names.split():
        if not low <= getattr(config, name) <= high:
            raise InputError(f"{name}={getattr(config, name)}; expected {expected}.")
