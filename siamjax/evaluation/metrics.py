"""Reduces per-sequence totals to scores: overall, by attribute, and with confidence intervals."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from siamjax.data.sequence import Sequence
from siamjax.evaluation.protocols.base import Protocol, Totals

_BOOTSTRAP_SAMPLE_COUNT = 2000
# With more trackers than this, as in a sweep, each is compared with the best alone.
_MAX_TRACKERS_FOR_ALL_PAIRS = 20


def stack_totals(totals_list: list[Totals]) -> Totals:
    """Stacks the totals of S sequences into arrays [S, ...]."""
    return {name: np.array([t[name] for t in totals_list], float) for name in totals_list[0]}


def _sum_weighted(totals: Totals, weights: np.ndarray) -> Totals:
    """Sums stacked totals [S, ...] over sequences, once per weight vector in [..., S]."""
    return {name: np.tensordot(weights, values, axes=1) for name, values in totals.items()}


def summarize(protocol: Protocol, sequences: list[Sequence], totals: Totals) -> dict[str, Any]:
    """Returns one tracker's scores, curves and breakdowns as JSON values."""

    def compute_scores(selected: list[bool]) -> dict[str, Any]:
        metrics = protocol.compute_metrics(_sum_weighted(totals, np.array(selected, float)))
        return {name: _to_json(value) for name, value in metrics.items()}

    per_sequence = protocol.compute_metrics(totals)
    curves = protocol.compute_curves(_sum_weighted(totals, np.ones(len(sequences))))
    attributes = sorted({name for sequence in sequences for name in sequence.attributes})
    by_attribute = {a: compute_scores([a in s.attributes for s in sequences]) for a in attributes}
    return compute_scores([True] * len(sequences)) | {
        "attributes": by_attribute,
        "sequences": {
            sequence.name: {name: _to_json(values[index]) for name, values in per_sequence.items()}
            for index, sequence in enumerate(sequences)
        },
        "curves": {
            name: curve._replace(x=_to_json(curve.x), y=_to_json(curve.y))._asdict()
            for name, curve in curves.items()
        },
    }


def compute_differences(protocol: Protocol, trackers: Mapping[str, Totals]) -> list[dict[str, Any]]:
    """Returns each metric's difference and 95% interval for pairs of trackers, best first.

    The interval is from a paired bootstrap: sequences are sampled with replacement, and both
    trackers are scored on each sample. A single sequence has no interval.
    """
    if len(trackers) < 2:
        return []
    first_totals = next(iter(trackers.values()))
    count = len(next(iter(first_totals.values())))
    rng = np.random.default_rng(0)
    sample_counts = rng.multinomial(count, np.full(count, 1 / count), _BOOTSTRAP_SAMPLE_COUNT)
    weights = np.concatenate([np.ones((1, count)), sample_counts])  # Row 0 is the observed sample.
    scores = {n: protocol.compute_metrics(_sum_weighted(t, weights)) for n, t in trackers.items()}
    max_pair_count = len(scores) - 1 if len(scores) > _MAX_TRACKERS_FOR_ALL_PAIRS else None
    pairs = itertools.islice(itertools.combinations(scores, 2), max_pair_count)

    def compare(deltas: np.ndarray) -> dict[str, Any]:
        samples = deltas[1:][np.isfinite(deltas[1:])]
        low, high = np.percentile(samples if count > 1 and len(samples) else [np.nan], [2.5, 97.5])
        return {"difference": _to_json(deltas[0]), "low": _to_json(low), "high": _to_json(high)}

    return [
        {"first": a, "second": b} | {m: compare(scores[a][m] - scores[b][m]) for m in scores[a]}
        for a, b in pairs
    ]


def _to_json(values: Any) -> Any:
    """Converts numbers to JSON values: lists, floats, and None for NaN."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
