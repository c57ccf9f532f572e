"""The expected types and values are those of `cv2.TrackerCSRT` in OpenCV 5.1."""

import cv2
import numpy as np
import pytest

import siamjax
from siamjax.tracking import Stream

BOX = (100, 80, 30, 24)


def test_update_returns_bool_and_integer_tuple(pixel_tracker, make_frame):
    tracker = siamjax.opencv.create_tracker(pixel_tracker)
    assert tracker.getTrackingScore() == -1
    assert tracker.init(image=make_frame(100, 80), boundingBox=BOX) is None
    is_found, box = tracker.update(image=cv2.UMat(make_frame(108, 76)))
    assert is_found is True and type(box) is tuple and [*map(type, box)] == [int] * 4
    np.testing.assert_allclose(box, (108, 76, 30, 24), atol=1)
    assert 0.5 < tracker.getTrackingScore() <= 1
    assert tracker.update(make_frame()) == (False, (0, 0, 0, 0))


def test_init_replaces_target_unless_box_is_invalid(pixel_tracker, make_frame):
    tracker, frame = siamjax.opencv.create_tracker(pixel_tracker), make_frame(250, 20)
    tracker.init(make_frame(100, 80), BOX)
    tracker.init(frame, np.array([250, 20, 30, 24]))
    with pytest.raises(siamjax.InputError, match="is empty"):
        tracker.init(frame, (0, 0, 0, 0))  # A canceled `cv2.selectROI` returns this.
    np.testing.assert_allclose(tracker.update(frame)[1], (250, 20, 30, 24), atol=1)


@pytest.mark.parametrize("code", [cv2.COLOR_RGB2BGR, cv2.COLOR_RGB2BGRA])
def test_stream_receives_rgb(pixel_tracker, make_frame, monkeypatch, code):
    received, rgb = [], make_frame(100, 80)
    for name in "add", "update":

        def record_frame(stream, frame, *args, method=getattr(Stream, name)):  # noqa: B008
            received.append(frame)
            return method(stream, frame, *args)

        monkeypatch.setattr(Stream, name, record_frame)
    tracker = siamjax.opencv.create_tracker(pixel_tracker)
    tracker.init(cv2.cvtColor(rgb, code), BOX)
    tracker.update(cv2.cvtColor(rgb, code))
    np.testing.assert_array_equal(received, [rgb, rgb])


def test_trackers_of_one_model_share_weights_but_not_targets(render_frames):
    paths = [[[40 + 3 * t, 40, 40, 30] for t in range(4)], [[220, 150, 30, 44]] * 4]
    frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in render_frames(*paths)]
    trackers = [siamjax.opencv.create_tracker("siamvit-nano") for _ in paths]
    assert trackers[0]._tracker is trackers[1]._tracker
    for tracker, path in zip(trackers, paths, strict=True):
        tracker.init(frames[0], path[0])
    for index in 1, 2, 3:
        for tracker, path in zip(trackers, paths, strict=True):
            np.testing.assert_allclose(tracker.update(frames[index])[1], path[index], atol=4)


def test_update_rejects_missing_init_or_frame(pixel_tracker, make_frame):
    tracker = siamjax.opencv.create_tracker(pixel_tracker)
    with pytest.raises(siamjax.InputError, match="expected init"):
        tracker.update(make_frame())
    tracker.init(make_frame(100, 80), BOX)
    with pytest.raises(siamjax.InputError, match="image=None"):
        tracker.update(None)
