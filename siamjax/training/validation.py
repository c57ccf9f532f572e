"""Validation of a model during training, by tracking a dataset."""

import tempfile
from collections.abc import Callable

from siamjax.evaluation import evaluate, read_dataset
from siamjax.tracking import Tracker


def make_validator(path: str) -> Callable[[Tracker], dict[str, float]]:
    """Returns a function that computes a tracker's one-pass scores on the dataset at `path`.

    The dataset is read immediately, so that its errors are reported before training starts.
    """
    dataset = read_dataset(path)

    def validate(tracker: Tracker) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as output_directory:
            scores = evaluate(dataset, [tracker], output_directory, protocol="ope").summary[
                "trackers"
            ]
        return {name: scores[tracker.name][name] for name in ("auc", "precision")}

    return validate
