"""The motion model, distractor tracks and joint association."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from siamjax import InputError
from siamjax.geometry.boxes import iou, xywh_to_cxcywh
from siamjax.tracking.ops import motion
from siamjax.tracking.ops.peaks import assign_peaks
from siamjax.tracking.runtime.association import associate_targets
from siamjax.tracking.state import NO_PROPOSAL

TIME = np.arange(40)[:, None]
LEFT, RIGHT = [10, 10, 20, 30], [40, 10, 20, 30]


@pytest.fixture(scope="module")
def tracker(load_tracker):
    tracker = load_tracker("siamvit-tiny")
    return dataclasses.replace(tracker, config=tracker.config.enable_identity_tracking())


def track_targets(tracker, frames, boxes):
    """Returns the boxes [T - 1, N, 4] and visibility [T - 1, N] from one stream."""
    stream = tracker.stream()
    stream.add(frames[0], boxes)
    results = [stream.update(frame) for frame in frames[1:]]
    return np.stack([r.boxes for r in results]), np.stack([r.visible for r in results])


def make_proposals(*targets):
    """Each target is a list of `(box, affinity, is_distractor)`."""
    proposals = np.zeros((len(targets), 3, 6))
    for rows, target in zip(proposals, targets, strict=True):
        rows[: len(target)] = [[*box, *values] for box, *values in target]
    return proposals


def test_predict_track_extrapolates_over_missing_frames():
    track = motion.create_track(jnp.array([10.0, 20, 8, 6]))
    track = motion.predict_track(track, 1.0, 1.0)
    track = motion.correct_track(track, jnp.array([13.0, 18, 8, 6]), 0.5)
    np.testing.assert_allclose(motion.predict_track(track, 10.0, 1.0).box, [43, -2, 8, 6])


def test_assign_peaks_gives_shared_peak_to_track_without_alternative():
    matches, _ = assign_peaks(jnp.array([0.6, 0.4]), jnp.array([[0.5, 0.0]]))
    assert matches.tolist() == [[True, False]]
    matches, margin = assign_peaks(jnp.array([0.6, 0.0]), jnp.array([[0.5, 0.0]]))
    assert not matches.any() and margin == pytest.approx(np.log(0.6 / 0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("second_target", "expected"),
    [
        ([(LEFT, 0.5, 0)], {0: 0, 1: NO_PROPOSAL}),
        ([(LEFT, 0.5, 0), (RIGHT, 0.2, 0)], {0: 0, 1: 1}),
        ([(LEFT, 0.5, 0), (RIGHT, 0.2, 1)], {0: 0, 1: NO_PROPOSAL}),
        ([([14, 10, 10, 10], 0.5, 0)], {}),
        ([(RIGHT, 0.5, 0)], {}),
    ],
    ids=["one object", "second choice", "untracked distractor", "part of a whole", "apart"],
)
def test_associate_targets_resolves_competition(second_target, expected):
    assert associate_targets(make_proposals([(LEFT, 0.8, 0)], second_target)) == expected


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=3), min_size=2, max_size=6))
def test_associate_targets_gives_each_object_to_at_most_one_target(choices):
    rng = np.random.default_rng(0)
    targets = [[([50 * i, 0, 20, 30], rng.uniform(0, 1), 0) for i in row] for row in choices]
    assignments = associate_targets(make_proposals(*targets))
    indices = [assignments.get(target, 0) for target in range(len(choices))]
    objects = [row[i] for row, i in zip(choices, indices, strict=True) if i != NO_PROPOSAL]
    assert objects and len(set(objects)) == len(objects)


@pytest.mark.parametrize("selection", [[0], [1], [0, 1]], ids=["rear", "front", "both"])
@pytest.mark.parametrize("velocity", [[-4, 0], [0, 4]], ids=["head-on", "diagonal"])
def test_stream_keeps_identities_of_crossing_twins(tracker, render_frames, velocity, selection):
    steps = np.array([[4, 0, 0, 0], [*velocity, 0, 0]])
    paths = [140, 100, 32, 40] + (TIME[..., None] - 20) * steps
    frames = render_frames(*paths.swapaxes(0, 1))
    boxes, visible = track_targets(tracker, frames, paths[0, selection])
    assert visible[-1].all() and iou(boxes[-1], paths[-1, selection]).min() > 0.7
    assert iou(boxes[:, 0], boxes[:, -1])[visible.all(1)].max() < 0.7 or len(selection) == 1


def test_stream_gives_distant_targets_their_single_target_boxes(tracker, render_frames):
    paths = np.array([[30, 40, 32, 40], [520, 400, 40, 30]]) + TIME[:12, None] * [3, 1, 0, 0]
    frames = render_frames(*paths.swapaxes(0, 1), size=(640, 480))
    singles = [track_targets(tracker, frames, [box])[0] for box in paths[0]]
    np.testing.assert_array_equal(track_targets(tracker, frames, paths[0])[0], np.hstack(singles))


def test_stream_tracks_small_accelerating_target(tracker, render_frames):
    path = [20, 200, 12, 12] + TIME[:14] * [18, -20, 0, 0] + TIME[:14] ** 2 * [0, 1.5, 0, 0]
    boxes, visible = track_targets(tracker, render_frames(path), path[:1])
    errors = xywh_to_cxcywh(boxes[:, 0]) - xywh_to_cxcywh(path[1:])
    assert visible.all() and abs(errors[:, :2]).max() < 3


def test_stream_extrapolates_over_dropped_frames(tracker, render_frames):
    path = [20, 100, 32, 40] + TIME * [6, 0, 0, 0]
    stream, frames = tracker.stream(), render_frames(path[:6])
    stream.add(frames[0], path[0])
    for frame in frames[1:]:
        stream.update(frame)
    (frame,) = render_frames([path[35]], [path[6]])  # A twin is where the target would be next.
    result = stream.update(frame, dropped_frame_count=29)
    assert result.visible[0] and iou(result.boxes[0], path[35]) > 0.7
    with pytest.raises(InputError, match="dropped_frame_count is -1"):
        stream.update(frame, -1)


def test_stream_accepts_target_that_returns_through_edge(tracker, render_frames):
    path = [230, 100, 32, 40] + (20 - abs(TIME - 20)) * [7, 0, 0, 0]
    boxes, visible = track_targets(tracker, render_frames(path), path[:1])
    assert not visible[16:23].any()
    assert visible[-1, 0] and iou(boxes[-1, 0], path[-1]) > 0.7
