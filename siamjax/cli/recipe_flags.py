"""One absl flag for each field of a frozen config, under its dotted path."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any

from absl import flags as absl_flags

from siamjax.errors import InputError
from siamjax.registry import get_field_names

_DEFINE: dict[type, Any] = {
    bool: absl_flags.DEFINE_bool,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    str: absl_flags.DEFINE_string,
    tuple: absl_flags.DEFINE_list,
}


def define_config_flags(config: Any, flags: absl_flags.FlagValues, prefix: str = "") -> None:
    """Defines the flags, with `config`'s values as defaults and its docstrings as help."""
    for key, value in _list_fields(config):
        if _is_nested(value):
            define_config_flags(value, flags, f"{prefix}{key}.")
        else:
            default = list(map(str, value)) if isinstance(value, tuple) else value
            _DEFINE[type(value)](prefix + key, default, _get_help(config, key), flag_values=flags)


def apply_config_flags[Config](
    config: Config, flags: absl_flags.FlagValues, prefix: str = ""
) -> Config:
    """Returns `config` with the values of the flags that are present."""
    changed: dict[str, Any] = {}
    for key, value in _list_fields(config):
        name = prefix + key
        if _is_nested(value):
            changed[key] = apply_config_flags(value, flags, f"{name}.")
        elif flags[name].present:
            changed[key] = _convert_value(name, flags[name].value, value)
    if isinstance(config, tuple):
        return tuple(changed.values())  # type: ignore[return-value]
    return dataclasses.replace(config, **changed)  # type: ignore[type-var]


def _list_fields(config: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(config, tuple):
        return ((str(index), item) for index, item in enumerate(config))
    return ((key, getattr(config, key)) for key in get_field_names(config))


def _is_nested(value: Any) -> bool:
    first = value[0] if isinstance(value, tuple) and value else value
    return dataclasses.is_dataclass(first)


def _convert_value(name: str, value: Any, default: Any) -> Any:
    if not isinstance(default, tuple):
        return value
    kind = type(default[0]) if default else str
    try:
        return tuple(map(kind, value))
    except ValueError:
        raise InputError(f"--{name} is {','.join(value)!r}; expected {kind.__name__}s.") from None


def _get_help(config: Any, key: str) -> str:
    """Returns the `Attributes` entry for `key` in the docstring of `config`'s class or a base."""
    for base in type(config).__mro__:
        text = inspect.cleandoc(base.__doc__ or "")
        if match := re.search(rf"^  {key}: (.*(\n    .*)*)", text, re.MULTILINE):
            return " ".join(match[1].split())
    return f"See {type(config).__name__}."
