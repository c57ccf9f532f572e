import cv2
import numpy as np
import pytest

from siamjax.io.contrast import ContrastMapper

SCENE = cv2.resize(np.random.default_rng(0).uniform(0, 1, (9, 12)), (160, 120))  # Values in 0..1.


def map_frames(frames):
    return list(map(ContrastMapper().map_frame, frames))


def assert_scene_is_restored(frame):
    assert frame.dtype == np.uint8
    assert np.corrcoef(frame.ravel(), SCENE.ravel())[0, 1] > 0.97
    assert frame.std() > 0.45 * 255 * SCENE.std()


def test_map_frame_returns_normal_video_unchanged():
    frames = [np.uint8(SCENE * level) for level in (0, 200, 255, 20, 0, 20)]
    assert all(mapped is frame for mapped, frame in zip(map_frames(frames), frames, strict=True))


def test_map_frame_keeps_small_target_on_flat_background_unchanged():
    frame = np.full((1080, 1920, 3), 10, np.uint8)
    frame[501:505, 901:905] = 200
    assert ContrastMapper().map_frame(frame) is frame


@pytest.mark.parametrize("maximum", [1023, 4095, 65_535])
def test_map_frame_scales_well_exposed_frames_by_bit_depth(maximum):
    expected = np.uint8(SCENE * 255)
    frame = np.uint16((expected * (maximum / 255)).round())
    np.testing.assert_array_equal(ContrastMapper().map_frame(frame), expected)


@pytest.mark.parametrize(
    ("dtype", "offset", "span", "hot_value"),
    [
        (np.uint16, 29_300, 500, 0),
        (np.uint16, 0, 1023, 65_535),
        (np.uint8, 2, 14, 255),
        (np.uint8, 120, 20, 255),
        (np.float32, -0.2, 0.5, np.nan),
    ],
)
def test_map_frame_stretches_despite_hot_pixels(dtype, offset, span, hot_value):
    frame = (offset + span * SCENE).astype(dtype)
    frame[0, 0] = frame[50:52, 70:72] = hot_value
    assert_scene_is_restored(ContrastMapper().map_frame(frame))


@pytest.mark.parametrize("baseline", [14, 116])
def test_map_frame_stretches_dark_video_with_bright_clock(baseline):
    frames = [np.uint8(3 + 20 * SCENE) for _ in range(15)]
    for index, frame in enumerate(frames):
        cv2.putText(
            frame, f"12:00:{index:02}", (4, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255, 2
        )
    mapped = np.array(map_frames(frames))[:, 30:90]
    assert (mapped == mapped[0]).all()
    assert mapped[0].std() > 0.8 * 255 * SCENE[30:90].std()


def test_map_frame_keeps_night_scene_with_bright_ground_unchanged():
    frame = np.uint8(20 * SCENE)
    frame[100:] = 255 * SCENE[100:]
    assert ContrastMapper().map_frame(frame) is frame


def test_map_frame_does_not_flicker():
    rng = np.random.default_rng(1)
    frames = [np.uint16(29_300 + 500 * SCENE + rng.normal(0, 8, SCENE.shape)) for _ in range(30)]
    for index, frame in enumerate(frames):
        frame[0, 0] = 29_500
        frame[60:66, 80:86] = 40_000 if index % 2 else 29_500
    assert len({mapped[0, 0] for mapped in map_frames(frames)}) == 1


@pytest.mark.parametrize(("dtype", "offset", "span"), [(np.uint16, 29_300, 500), (np.uint8, 0, 30)])
def test_map_frame_recovers_from_black_frames_and_flash(dtype, offset, span):
    black, frame = np.zeros(SCENE.shape, dtype), (offset + span * SCENE).astype(dtype)
    noise = np.random.default_rng(2).integers(0, 3, SCENE.shape).astype(dtype)
    flash = (SCENE * np.iinfo(dtype).max).astype(dtype)
    mapped = map_frames([black, noise, frame, flash, frame])
    assert not mapped[0].any()
    assert_scene_is_restored(mapped[2])
    assert_scene_is_restored(mapped[4])


def test_map_frame_stops_stretching_after_fade_in():
    frames = [np.uint8(SCENE * level) for level in [*range(0, 256, 8), 255, 20]]
    np.testing.assert_array_equal(map_frames(frames)[20:], frames[20:])


def test_map_frame_follows_drift():
    frames = [np.uint16(29_300 + 10 * index + 500 * SCENE) for index in range(100)]
    assert_scene_is_restored(map_frames(frames)[-1])
