"""Grids of settings. Each grid point occupies one slot, so a sweep needs no recompilation."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from siamjax.errors import InputError
from siamjax.registry import require_known

MAX_POINT_COUNT = 1000

Sweep = Mapping[str, Sequence[float]]


def parse_sweep(texts: Iterable[str]) -> dict[str, list[float]]:
    """Returns the values by setting name, from texts such as `window=0.2,0.4`."""
    sweep: dict[str, list[float]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        try:
            sweep.setdefault(name.strip(), []).extend(map(float, values.split(",")))
        except ValueError:
            raise InputError(
                f"--sweep={text!r} is invalid; expected SETTING=NUMBER,NUMBER."
            ) from None
    return sweep


def expand_sweep(
    name: str, setting_names: Iterable[str], sweep: Sweep
) -> dict[str, dict[str, float]]:
    """Returns each grid point's settings, by a name such as `siamfc@window=0.2,rate=0.5`."""
    for setting, values in sweep.items():
        require_known(f"setting of {name}", setting, setting_names)
        if not len(values) or not all(map(math.isfinite, values)):
            raise InputError(f"sweep has {setting}={values}; expected finite numbers.")
    if (point_count := math.prod(map(len, sweep.values()))) > MAX_POINT_COUNT:
        raise InputError(
            f"The sweep has {point_count:,} points; expected at most {MAX_POINT_COUNT:,}."
        )
    settings_by_name = {}
    for point in itertools.product(*sweep.values()):
        settings = dict(zip(sweep, map(float, point), strict=True))
        label = ",".join(f"{setting}={value:.12g}" for setting, value in settings.items())
        settings_by_name[f"{name}@{label}" if label else name] = settings
    return settings_by_name
