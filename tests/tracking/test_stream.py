import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import jax
import numpy as np
import pytest

import siamjax
from siamjax import InputError
from siamjax.geometry.boxes import iou
from siamjax.io.contrast import ContrastMapper
from siamjax.tracking import FreezeStaticBox, Slots
from siamjax.tracking.runtime.validation import convert_to_rgb

PATH = np.array([[100 + 4 * t, 120 - 2 * t, 36, 52] for t in range(6)], float)


@pytest.fixture(scope="module")
def tracker(load_tracker):
    return load_tracker("siamvit-tiny")


@pytest.fixture(scope="module")
def frames(render_frames):
    return render_frames(PATH)


@pytest.fixture
def compilations():
    events = []

    def record_event(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    jax.jit(lambda x: x + 1)(0)
    assert events, "the listener must record a compilation"
    events.clear()
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


def test_stream_reuses_executables_for_new_video_box_and_size(
    tracker, run_tracker, render_frames, frames, compilations
):
    run_tracker(tracker, frames[:2], PATH[0])
    compilations.clear()
    stream = siamjax.load("siamvit-tiny").stream()
    larger = render_frames([*PATH, *[None] * 3, *[PATH[0] + (300, 0, 0, 0)] * 3], size=(641, 333))
    stream.add(larger[0], PATH[0])
    stream.add(larger[0], [5, 6, 70, 20])
    visible = [stream.update(frame).visible[0] for frame in larger[1:]]
    assert not all(visible) and visible[-1]  # The tile search ran as well.
    assert compilations == []


def test_stream_adds_and_removes_targets_independently(tracker, run_tracker, frames):
    single, _, _ = run_tracker(tracker, frames, PATH[0])
    stream = tracker.stream()
    assert stream.update(frames[0]).boxes.shape == (0, 4)
    assert [stream.add(frames[0], box) for box in ([1, 2, 30, 40], PATH[0])] == [0, 1]
    stream.update(frames[1])
    stream.remove(0)
    late_ids = [stream.add(frames[1], PATH[1]) for _ in range(5)]  # Exceeds the initial capacity.
    for frame in frames[2:]:
        result = stream.update(frame)
    assert result.ids.tolist() == [1, *late_ids] == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(result.boxes[0], single[-1], atol=0.3)
    assert iou(result.boxes, PATH[-1]).min() > 0.8
    with pytest.raises(InputError, match="no target 0"):
        stream.remove(0)


def test_stream_corrects_target_without_compiling(pixel_tracker, make_frame, compilations):
    stream = pixel_tracker.stream()
    target = stream.add(make_frame(200, 100), [20, 30, 30, 24])  # On the background.
    stream.update(make_frame(200, 100))
    compilations.clear()
    stream.correct(target, make_frame(200, 100), [200, 100, 30, 24])
    result = stream.update(make_frame(204, 98))
    assert result.ids.tolist() == [target] and compilations == []
    np.testing.assert_allclose(result.boxes, [[204, 98, 30, 24]], atol=1.5)
    with pytest.raises(InputError, match="no target 7"):
        stream.correct(7, make_frame(), [1, 2, 3, 4])


def test_stream_adds_all_boxes_or_none_in_xyxy_format(pixel_tracker, make_frame):
    stream, frame = pixel_tracker.stream(box_format="xyxy"), make_frame(200, 100)
    with pytest.raises(InputError, match="50,60,40,90 is empty"):
        stream.add(frame, [[200, 100, 230, 124], [50, 60, 40, 90]])
    assert stream.add(frame, np.zeros((0, 4))) == []
    assert stream.add(frame, np.array([[200, 100, 230, 124], [50, 60, 80, 90]])) == [0, 1]
    box = stream.update(make_frame(204, 98)).boxes[0]
    np.testing.assert_allclose(box, [204, 98, 234, 122], atol=1.5)


def test_slots_apply_settings_per_slot(tracker, render_frames):
    growing = render_frames([[100, 80, 40, 40], [96, 76, 48, 48]])
    slots = Slots(tracker, 4)
    slots.start(0, growing[0], [100, 80, 40, 40], {"size_rate": 0})
    slots.start(2, growing[0], [100, 80, 40, 40])
    widths = slots.step({0: growing[1], 2: growing[1]}).box[:, 2]
    assert widths[0] == 40 and widths[2] > 43
    with pytest.raises(InputError, match="did you mean 'size_rate'"):
        slots.start(1, growing[0], [1, 1, 9, 9], {"size_rat": 0})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA),
        lambda frame: frame.astype(np.uint16) * 257,
        lambda frame: np.round(frame * (4095 / 255)).astype(np.uint16),
        lambda frame: frame[..., ::-1].copy()[..., ::-1],
    ],
)
def test_stream_gives_equal_boxes_for_equivalent_formats(tracker, run_tracker, frames, convert):
    converted, _, _ = run_tracker(tracker, [convert(frame) for frame in frames], PATH[0])
    np.testing.assert_array_equal(converted, run_tracker(tracker, frames, PATH[0])[0])


@pytest.mark.parametrize("shape", [(240, 320), (240, 320, 1)])
def test_stream_tracks_grayscale_frames(tracker, run_tracker, frames, shape):
    gray = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).reshape(shape) for frame in frames]
    assert iou(run_tracker(tracker, gray, PATH[0])[0], PATH[1:]).min() > 0.8


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([10, 10, 0, 5], "is empty"),
        ([0.1, 0.2, 0.3, 0.4], "at least 1 pixel"),
        ([10, 10, -5, 5], "is empty"),
        ([np.nan, 10, 5, 5], "not finite"),
        ([320, 10, 5, 5], "outside the 320x240 frame"),
        ([0, 0, 1e9, 5], "far larger"),
        ([1, 2, 3], "four numbers"),
        ("box", "four numbers"),
    ],
)
def test_stream_rejects_invalid_box_without_using_an_id(tracker, frames, box, message):
    stream = tracker.stream()
    with pytest.raises(InputError, match=message):
        stream.add(frames[0], box)
    assert stream.add(frames[0], PATH[0]) == 0


@pytest.mark.parametrize(
    "frame", [None, np.zeros((3, 24, 32), np.uint8), np.zeros((0, 3, 3)), np.zeros((24, 32, 3))]
)
def test_convert_to_rgb_rejects_invalid_frame(frame):
    with pytest.raises(InputError, match="The frame has"):
        convert_to_rgb(frame)


def test_stream_is_thread_safe(pixel_tracker):
    frame = np.random.default_rng(0).integers(0, 256, (22, 40, 3), np.uint8)
    frame, barrier = frame.repeat(8, 0).repeat(8, 1), threading.Barrier(4)
    stream = pixel_tracker.wrapped(FreezeStaticBox()).stream()

    def track_and_remove(x):
        barrier.wait()
        for _ in range(10):
            target = stream.add(frame, [x, 20, 40, 40])
            result = stream.update(frame)
            assert result.boxes[result.ids == target].tolist() == [[x, 20, 40, 40]]
            stream.remove(target)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(track_and_remove, [20, 80, 140, 200]))
    assert stream.add(frame, [20, 20, 40, 40]) == 40


def add_hot_pixel(frame):
    frame[7, 9] = 65_535
    return frame


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: 29_300 + 2 * cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.uint16),
        lambda frame: add_hot_pixel(4 * frame.astype(np.uint16)),
        lambda frame: frame // 24,
    ],
    ids=["thermal", "10 bits with a hot pixel", "dark"],
)
def test_stream_tracks_low_contrast_frames(tracker, run_tracker, frames, convert):
    boxes, _, visible = run_tracker(tracker, [convert(frame) for frame in frames], PATH[0])
    assert iou(boxes, PATH[1:]).min() > 0.8 and visible.all()


def test_convert_to_rgb_does_not_copy_normal_frames(frames):
    mapper = ContrastMapper()
    assert all(convert_to_rgb(frame, mapper) is frame for frame in frames)
