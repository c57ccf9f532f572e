"""Inputs that benchmarks underrepresent, for the SiamViT models."""

import numpy as np
import pytest

from siamjax.geometry.boxes import cxcywh_to_xywh, iou

TIME = np.arange(24)[:, None]
every_siamvit = pytest.mark.parametrize("model", ["siamvit-tiny", "siamvit-small"])

PATHS = {
    "wide bar": [40, 100, 500, 10] + TIME * [3, 2, 0, 0],
    "tall bar": [100, 20, 8, 400] + TIME * [2, 2, 0, 0],
    "4 pixels": [300, 200, 4, 4] + TIME * [1, 1, 0, 0],
    "6 pixels": [300, 200, 6, 6] + TIME * [2, -1, 0, 0],
    "zoom in": cxcywh_to_xywh([320, 240, 30, 36] * 1.1 ** (TIME * [0, 0, 1, 1])),
    "zoom out": cxcywh_to_xywh([320, 240, 250, 300] / 1.1 ** (TIME * [0, 0, 1, 1])),
    "sub-pixel motion": [300, 200, 40, 50] + TIME * [0.3, 0.2, 0, 0],
}


@every_siamvit
@pytest.mark.parametrize("case", PATHS)
def test_siamvit_tracks_extreme_shapes_sizes_and_speeds(
    load_tracker, render_frames, run_tracker, model, case
):
    path = PATHS[case]
    boxes, _, _ = run_tracker(load_tracker(model), render_frames(path, size=(640, 480)), path[0])
    assert iou(boxes, path[1:]).mean() >= 0.85


@every_siamvit
@pytest.mark.parametrize("box", [[85, 65, 70, 80], [230, 170, 40, 30]], ids=["loose", "uniform"])
def test_siamvit_keeps_box_on_noisy_static_frames(
    load_tracker, render_frames, run_tracker, model, box
):
    (image,) = render_frames([[100, 80, 40, 50]])
    noise = np.random.default_rng(0).normal(0, 2, (15, *image.shape))
    boxes, _, visible = run_tracker(
        load_tracker(model), (image + noise).clip(0, 255).astype(np.uint8), box
    )
    assert iou(boxes, np.array(box)).min() > 0.99
    assert visible.all()


@every_siamvit
def test_siamvit_keeps_size_and_redetects_lost_target(
    load_tracker, render_frames, run_tracker, model
):
    before, after = [60, 60, 40, 50] + TIME[:6] * [2, 1, 0, 0], [500, 360, 40, 50] + TIME[:12] * 0
    frames = render_frames([*before, *[None] * 8, *after], size=(640, 480))
    boxes, _, visible = run_tracker(load_tracker(model), frames, before[0])
    assert visible[:5].all() and not visible[5:13].any()
    assert (boxes[5:13, 2:] == boxes[4, 2:]).all()
    assert visible[-2:].all() and iou(boxes[-1], after[-1]) > 0.8


@every_siamvit
@pytest.mark.parametrize(
    ("start", "velocity"),
    [([150, 170], [0, 0]), ([120, 260], [1, 0]), ([480, 360], [0, 0]), ([400, 100], [1, 2])],
    ids=["near", "near and moving", "far", "far and moving"],
)
def test_siamvit_rejects_distractor_after_target_leaves(
    load_tracker, render_frames, run_tracker, model, start, velocity
):
    time = np.arange(60)[:, None]
    target = [130, 200, 40, 50] - time * [6, 0, 0, 0] - [40, 0, 0, 0]
    distractor = [*start, 40, 50] + time * [*velocity, 0, 0]
    frames = render_frames(
        [box if box[0] > -40 else None for box in target], distractor, size=(640, 480)
    )
    boxes, _, visible = run_tracker(load_tracker(model), frames, target[0])
    assert visible[:12].all() and not visible[24:].any()
    assert iou(boxes, distractor[1:]).max() < 0.1


@every_siamvit
def test_siamvit_redetects_target_beside_distractor(
    load_tracker, render_frames, run_tracker, model
):
    before, after = [60, 60, 40, 50] + TIME[:6] * [2, 1, 0, 0], [90, 380, 40, 50] + TIME[:14] * 0
    target = [*before, *[None] * 20, *after]
    frames = render_frames(target, [[480, 100, 40, 50]] * len(target), size=(640, 480))
    boxes, _, visible = run_tracker(load_tracker(model), frames, before[0])
    assert not visible[5:25].any()
    assert visible[-1] and iou(boxes[-1], after[-1]) > 0.8
