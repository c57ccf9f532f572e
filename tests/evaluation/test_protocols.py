"""Each protocol and mode, against manually computed values."""

import dataclasses

import numpy as np
import pytest

from siamjax.data.regions import Code
from siamjax.data.splits import SPLITS
from siamjax.errors import InputError
from siamjax.evaluation import metrics
from siamjax.evaluation.modes import MODES
from siamjax.evaluation.protocols import choose_protocol
from siamjax.evaluation.runs import Trajectory

BOX = np.array([10, 20, 40, 10.0])
HALF = np.array([10, 20, 20, 10.0])  # It overlaps BOX by 0.5, with its center 10 pixels away.
FAR = np.array([90, 60, 40, 10.0])
NAN = np.full(4, np.nan)


def compute_scores(results, split="custom", protocol=None, mode=None):
    selected = choose_protocol(SPLITS.get(split, split), protocol, mode)
    return metrics.summarize(
        selected, list(results), metrics.stack_totals(selected.compute_totals(results))
    )


def make_trajectories(*regions, **fields):
    return [Trajectory(range(len(regions)), list(regions), **fields)]


def test_one_pass_computes_metrics(make_sequence):
    actual = compute_scores({make_sequence([BOX] * 4): make_trajectories(FAR, BOX, HALF, FAR)})
    # The first box is replaced by the truth, and an overlap must exceed its threshold.
    assert actual["auc"] == pytest.approx((20 + 20 + 10) / 21 / 4)
    assert (actual["op"], actual["precision"], actual["norm_precision"]) == (0.5, 0.75, 0.5)
    assert actual["norm_precision_auc"] == pytest.approx((51 + 51 + 26) / 51 / 4)
    assert (actual["ao"], actual["sr50"]) == pytest.approx((0.5, 1 / 3))


def test_one_pass_weights_auc_by_sequence_and_ao_by_frame(make_sequence):
    short = make_sequence([BOX] * 2, "short", attributes=("OCC",))
    actual = compute_scores(
        {
            short: make_trajectories(BOX, BOX),
            make_sequence([BOX] * 4): make_trajectories(BOX, FAR, FAR, FAR),
        }
    )
    assert (actual["op"], actual["ao"]) == ((1 + 1 / 4) / 2, 1 / 4)
    assert actual["attributes"]["OCC"] == actual["sequences"]["short"]


@pytest.mark.parametrize(
    ("mode", "split", "op", "precision", "normalized"),
    [
        ("siamjax", "custom", 2 / 3, 2 / 3, 2 / 3),
        ("otb", "custom", 3 / 5, 1, 1),
        ("lasot", "lasot-test", 2 / 5, 4 / 5, 4 / 5),
        ("got10k", "custom", 3 / 4, 3 / 4, 3 / 4),
        ("pysot", "lasot-test", 1 / 5, 2 / 5, 2 / 5),
        ("pytracking", "custom", 1 / 5, 1 / 5, 4 / 5),
        ("pytracking", "uav123", 1 / 5, 4 / 5, 4 / 5),
        ("pytracking", "lasot-test", 1 / 5, 1 / 5, 3 / 5),
    ],
)
def test_modes_follow_toolkit_rules_on_invalid_frames(
    make_sequence, mode, split, op, precision, normalized
):
    # The start, a prediction of NaN, no truth, a flagged absence, and a box at x = 0 in the file.
    edge = np.array([-1, 20, 40, 10.0])
    sequence = make_sequence([BOX, BOX, NAN, BOX, edge], absent=np.arange(5) == 3)
    actual = compute_scores(
        {sequence: make_trajectories(FAR, NAN, FAR, BOX, edge)}, split, mode=mode
    )
    expected = pytest.approx((op, precision, normalized))
    assert (actual["op"], actual["precision"], actual["norm_precision"]) == expected


def test_got10k_clips_boxes_and_drops_hidden_frames(make_sequence):
    sequence = make_sequence([[0, 0, 10, 10]] * 4, absent=np.arange(4) == 1, size=(15, 20))
    actual = compute_scores(
        {sequence: make_trajectories(FAR, FAR, [-5, 0, 10, 10], [0, 0, 40, 10])}, "got10k-val"
    )
    assert (actual["ao"], actual["sr50"], actual["sr75"]) == pytest.approx(
        ((1 + 2 / 3) / 2, 1, 0.5)
    )


def test_trackingnet_rounds_boxes_and_integrates_curves(make_sequence):
    actual = compute_scores(
        {make_sequence([BOX] * 2): make_trajectories(FAR, HALF + 0.3)}, mode="trackingnet"
    )
    assert actual["auc"] == pytest.approx((20 + 10.5) / 20 / 2)
    assert actual["precision"] == pytest.approx((20 + 16.5) / 20 / 2)


@pytest.mark.parametrize("mode", [name for name in MODES if not MODES[name].ties_succeed])
def test_modes_agree_on_valid_frames(make_sequence, mode):
    ground_truth, actual = np.random.default_rng(1).integers(5, 30, (2, 200, 4)).astype(float)
    actual[0] = ground_truth[0]
    results = {make_sequence(ground_truth): make_trajectories(*actual)}
    assert (
        compute_scores(results, mode=mode)["curves"]["success"]
        == compute_scores(results)["curves"]["success"]
    )


def test_temporal_starts_on_valid_frames_with_minimum_length(make_sequence):
    protocol = choose_protocol(SPLITS["custom"], "tre")
    starts = [run.frames.start for run in protocol.plan_runs(make_sequence([BOX] * 57))]
    assert starts == [*range(0, 38, 2), 37]
    with_gap = make_sequence([BOX] * 10 + [NAN] * 40 + [BOX] * 10)
    assert {run.frames.start for run in protocol.plan_runs(with_gap)} == set(range(10))


def test_spatial_runs_shift_stretch_and_scale(make_sequence):
    runs = choose_protocol(SPLITS["custom"], "sre").plan_runs(make_sequence([BOX]))
    boxes = {
        run.suffix: run.perturb(np.array([2, 20, 42, 30.0]), (99, 52)).tolist() for run in runs
    }
    assert len(boxes) == 12
    assert (boxes["_right"], boxes["_left"]) == ([7, 20, 42, 30], [0, 20, 39, 30])
    assert (boxes["_down"], boxes["_top_right"]) == ([2, 23, 42, 29], [2, 17, 46, 33])
    assert boxes["_scale_8"] == [6, 23, 34, 24]


def test_reset_computes_metrics(make_sequence):
    sequence = make_sequence([BOX] * 20, size=(200, 100))
    run = make_trajectories(
        Code.STARTED, BOX, Code.FAILED, *[Code.SKIPPED] * 4, Code.STARTED, *[HALF] * 12
    )
    split = dataclasses.replace(SPLITS["vot2018"], eao_lengths=(2, 4))
    actual = compute_scores({sequence: run}, split, mode="vot")
    assert actual["eao"] == pytest.approx((np.mean([1 / 2, 1 / 3, 1 / 4]) + 0.5) / 2)
    assert (actual["accuracy"], actual["failures"], actual["robustness"]) == (0.5, 1, 1)
    assert compute_scores({sequence: run * 2}, split, mode="vot") == actual  # Repetitions.
    assert compute_scores({sequence: run}, split)["robustness"] == 100 / 20


def test_anchor_computes_metrics(make_sequence):
    sequence = make_sequence([BOX] * 15, anchors=np.array([1] + [0] * 9 + [-1] + [0] * 4))
    split = dataclasses.replace(SPLITS["vot2020"], eao_lengths=(8, 9))
    forward, backward = (run.frames for run in choose_protocol(split).plan_runs(sequence))
    assert (list(forward), list(backward)) == (list(range(15)), list(range(10, -1, -1)))
    runs = [
        Trajectory(forward, [Code.STARTED, BOX, BOX, *[FAR] * 10, BOX, BOX]),
        Trajectory(backward, [Code.STARTED, *[HALF] * 10]),
    ]
    actual = compute_scores({sequence: runs}, split)
    assert (actual["accuracy"], actual["robustness"]) == pytest.approx((7 / 14, 14 / 26))
    assert actual["eao"] == pytest.approx((2 / 8 + 0.5) / 2)


def test_long_term_computes_metrics(make_sequence):
    sequence = make_sequence([BOX, BOX, BOX, NAN])
    run = make_trajectories(
        Code.STARTED, BOX, HALF, BOX, confidences=np.array([np.nan, 0.9, 0.6, 0.3])
    )
    actual = compute_scores({sequence: run}, "votlt")
    assert (actual["precision"], actual["recall"], actual["f_score"]) == pytest.approx(
        (0.75, 0.5, 0.6)
    )


def test_bootstrap_intervals_are_paired():
    protocol, rng = choose_protocol(SPLITS["vot"]), np.random.default_rng(0)
    baseline, deltas = rng.uniform(0, 0.8, 400), rng.normal(0.02, 0.05, 400)
    names = ("accuracy_weight", "robustness", "frames", "failures")
    ones = dict.fromkeys(names, np.ones(400))
    totals = {"a": ones | {"accuracy": baseline + deltas}, "b": ones | {"accuracy": baseline}}
    (pair,) = metrics.compute_differences(protocol, totals)
    normal = deltas.mean() + np.array([0, -1.96, 1.96]) * deltas.std() / 20
    np.testing.assert_allclose(list(pair["accuracy"].values()), normal, atol=5e-4)


def test_choose_protocol_defaults_to_official_mode():
    expected = {"otb100": "otb", "uav123": "otb", "lasot-test": "lasot", "tnl2k": "lasot"}
    expected |= {"got10k-val": "got10k", "trackingnet-train": "trackingnet", "custom": "siamjax"}
    assert {split: choose_protocol(SPLITS[split]).mode for split in expected} == expected


def test_choose_protocol_rejects_unknown_names():
    with pytest.raises(InputError, match="no protocol 'x'; expected ope, tre"):
        choose_protocol(SPLITS["otb100"], "x")
    with pytest.raises(InputError, match="no mode 'otb'; expected pysot, vot"):
        choose_protocol(SPLITS["vot2018"], mode="otb")
