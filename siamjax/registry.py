"""A registry of configuration classes, so that a model is plain JSON and loading runs no code."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable
from typing import Any

from siamjax.errors import InputError

_CLASSES: dict[str, type] = {}
# Flax adds these fields to every module; they are not configuration.
_FLAX_FIELDS = ("parent", "name")
_JSON_TYPES: dict[Any, Any] = {bool: bool, int: int, float: int | float, str: str}


def register[T: type](kind: str) -> Callable[[T], T]:
    """Registers a frozen dataclass or Flax module as `kind`, for `model.json` and flags.

    >>> @register("my-head")
    ... class MyHead(flax.linen.Module): ...
    """

    def add_class(config_class: T) -> T:
        _CLASSES[kind] = config_class
        return config_class

    return add_class


def list_external_kinds() -> list[str]:
    """Returns the kinds that were registered outside this package."""
    return [kind for kind, cls in _CLASSES.items() if not cls.__module__.startswith("siamjax.")]


def get_field_names(config: Any) -> list[str]:
    """Returns the configuration field names of a dataclass or Flax module."""
    return [field.name for field in dataclasses.fields(config) if field.name not in _FLAX_FIELDS]


def serialize_config(value: Any) -> Any:
    """Converts a tree of registered objects to JSON values; the inverse of `deserialize_config`."""
    if dataclasses.is_dataclass(value):
        kind = {config_class: kind for kind, config_class in _CLASSES.items()}[type(value)]
        fields = {key: serialize_config(getattr(value, key)) for key in get_field_names(value)}
        return {"kind": kind, **fields}
    if isinstance(value, tuple):
        return [serialize_config(item) for item in value]
    return value


def deserialize_config(config: Any) -> Any:
    """Builds registered objects from JSON values. Unknown kinds and fields raise `InputError`."""
    if isinstance(config, list):
        return tuple(deserialize_config(item) for item in config)
    if not isinstance(config, dict):
        return config
    fields = dict(config)
    kind = fields.pop("kind", None)
    require_known("part", str(kind), _CLASSES)
    for key, value in fields.items():
        require_known(f"setting of {kind}", key, get_field_names(_CLASSES[kind]))
        expected_type = _CLASSES[kind].__dataclass_fields__[key].type  # type: ignore[attr-defined]
        if not isinstance(value, _JSON_TYPES.get(expected_type, object)):
            raise InputError(f"{key} of {kind} is {value!r}; expected a {expected_type.__name__}.")
    return _CLASSES[kind](**{key: deserialize_config(value) for key, value in fields.items()})


def require_known(category: str, name: str, known: Iterable[str]) -> None:
    """Raises `InputError`, suggesting the closest match, unless `name` is in `known`."""
    known = sorted(known)
    if name not in known:
        matches = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"expected {', '.join(known)}."
        raise InputError(f"{name!r} is not a known {category}; {hint}")
