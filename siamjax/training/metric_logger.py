"""Training progress output: a progress bar, text messages and TensorBoard logs."""

import collections
import math
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

import jax
import numpy as np
from tensorboardX import SummaryWriter
from tqdm import tqdm

from siamjax.data.sampling.shards import DecodeFailure
from siamjax.errors import InputError
from siamjax.training.base import Metrics, Recipe

_LOG_POINT_COUNT = 200  # Per run; each is the mean since the previous point.
_MESSAGE_COUNT = 10  # Points also logged as text, for output redirected to a file.


class MetricLogger:
    """Logs a run that begins at step `start`. Only the host with `is_leader` produces output.

    Attributes:
      latest: the last logged value of each metric.
    """

    def __init__(
        self,
        directory: Path,
        recipe: Recipe,
        start: int,
        log: Callable[[str], None],
        is_leader: bool,
    ):
        self.latest: dict[str, float] = {}
        self._recipe, self._log = recipe, log if is_leader else lambda message: None
        self._interval = max(recipe.steps // _LOG_POINT_COUNT, 1)
        self._pending: collections.deque[tuple[int, Metrics]] = collections.deque()
        self._window: list[dict[str, float]] = []
        self._window_start, self._last_message_step = time.monotonic(), start
        # Purging hides what an interrupted run logged after its last checkpoint.
        self._writer = SummaryWriter(
            str(directory / "logs"), purge_step=start + 1, flush_secs=10, write_to_disk=is_leader
        )
        self._bar = tqdm(
            total=recipe.steps, initial=start, unit=" steps", disable=not is_leader or None
        )
        if start:
            self._log(f"Resuming {directory} at step {start:,} of {recipe.steps:,}.")

    def log_step(self, step: int, metrics: Metrics, max_pending: int) -> None:
        """Queues a step's metrics and blocks until at most `max_pending` steps are unread."""
        self._pending.append((step, metrics))
        while len(self._pending) > max_pending:
            step, metrics = self._pending.popleft()
            values = {name: float(value) for name, value in jax.device_get(metrics).items()}
            if not all(map(math.isfinite, values.values())):
                raise self.make_divergence_error(step)
            self._window.append(values)
            self._bar.update()
            if step % self._interval == 0 or step == self._recipe.steps:
                self._flush_window(step)

    def _flush_window(self, step: int) -> None:
        window, now = self._window, time.monotonic()
        means = {name: float(np.mean([row[name] for row in window])) for name in window[0]}
        rate = len(window) * self._recipe.batch / (now - self._window_start)
        self._write_scalars(step, means | {"examples_per_second": rate})
        self._window, self._window_start = [], now
        self._bar.set_postfix_str(_format_metrics(means), refresh=False)
        if (
            step - self._last_message_step >= self._recipe.steps / _MESSAGE_COUNT
            or step == self._recipe.steps
        ):
            self._last_message_step = step
            self._log(f"Step {step:,}: {_format_metrics(means)}, {rate:,.0f} examples per second.")

    def log_validation(self, step: int, scores: Mapping[str, float]) -> None:
        """Logs the tracking scores of the weights at `step`."""
        self._write_scalars(step, {f"validation/{name}": value for name, value in scores.items()})
        self._log(f"Validation at step {step:,}: {_format_metrics(scores)}.")

    def _write_scalars(self, step: int, values: Mapping[str, float]) -> None:
        self.latest |= values
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def log_skipped(self, skipped: Mapping[str, int], failures: Iterable[DecodeFailure]) -> None:
        """Logs the counts of skipped annotations and of images that failed to decode."""
        failures = sorted(failures)
        counts = collections.Counter(skipped) + collections.Counter(f.kind for f in failures)
        for kind, count in counts.items():
            example = next(
                (f", such as {f.description.rstrip('.')}" for f in failures if f.kind == kind), ""
            )
            self._log(f"Skipped {count:,} {kind}{example}.")

    def make_divergence_error(self, step: int) -> InputError:
        """Returns the error for a non-finite loss or parameter at `step`."""
        return InputError(
            f"The loss or weights are not finite at step {step:,}, so training stopped and kept "
            "its last finite checkpoint; expected a lower optimizer.learning_rate."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._writer.close()


def _format_metrics(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in values.items())
