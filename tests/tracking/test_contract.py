"""The invariants of every shipped tracker, through each driver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from siamjax.geometry.boxes import iou
from siamjax.weights import manifest

PATH = np.array([[100 + 4 * t, 120 - 2 * t, 36, 52] for t in range(9)], float)
every_model = pytest.mark.parametrize("model", manifest.list_offline_model_names())


@pytest.fixture(scope="module")
def frames(render_frames):
    return render_frames(PATH, size=(301, 223))


@every_model
def test_stream_tracks_easy_target(load_tracker, run_tracker, frames, model):
    boxes, scores, visible = run_tracker(load_tracker(model), frames, PATH[0])
    assert iou(boxes, PATH[1:]).min() > 0.7
    assert ((scores > 0) & (scores <= 1)).all()
    assert visible.all()


@every_model
def test_shipped_model_satisfies_invariants(load_tracker, check_contract, frames, model):
    check_contract(load_tracker(model), frames, PATH[0])


@pytest.mark.parametrize("model", ["siamvit-tiny", "siamrpn", "siamfc"])
def test_step_matches_vmap_and_stream(load_tracker, frames, model):
    tracker = load_tracker(model, "float32")
    boxes = np.array([PATH[0], [200, 30, 40, 30], [5, 5, 60, 20]])

    def step_once(params, box):
        return tracker.step(params, tracker.init(params, frames[0], box), frames[1])[1].box

    batched = jax.jit(jax.vmap(step_once, in_axes=(None, 0)))(tracker.params, boxes)
    stream = tracker.stream()
    for box in boxes:
        stream.add(frames[0], box)
    single = tracker.stream()
    single.add(frames[0], boxes[0])
    streamed = stream.update(frames[1]).boxes
    np.testing.assert_allclose(single.update(frames[1]).boxes[0], streamed[0], atol=0.01)
    # The host and device crops round a few pixels differently.
    np.testing.assert_allclose(batched, streamed, atol=0.05)


def test_step_supports_scan_vmap_and_grad(load_tracker, frames):
    tracker, video = load_tracker("siamvit-tiny", "float32"), jnp.stack(frames)

    def track(params, box):
        state = tracker.init(params, video[0], box)
        return jax.lax.scan(lambda s, frame: tracker.step(params, s, frame), state, video[1:])[1]

    single = jax.jit(track)(tracker.params, PATH[0])
    assert iou(single.box, PATH[1:]).min() > 0.7
    boxes = np.array([[200, 30, 40, 30], PATH[0]])
    batched = jax.jit(jax.vmap(track, in_axes=(None, 0)))(tracker.params, boxes)
    np.testing.assert_allclose(batched.box[1, 0], single.box[0], atol=0.01)

    state = jax.jit(tracker.init)(tracker.params, video[0], PATH[0])
    compute_gradient = jax.grad(lambda params: tracker.step(params, state, video[1])[1].box[0])
    gradient = jax.jit(compute_gradient)(tracker.params)["network"]["params"]["head"]["box2"][
        "bias"
    ]
    assert gradient[0] < 0  # A larger left distance moves the left edge left.


def test_step_shares_weights_under_vmap(load_tracker, frames):
    tracker, boxes = load_tracker("siamvit-tiny"), np.tile(PATH[0], (7, 1))
    states = jax.eval_shape(
        jax.vmap(tracker.init, (None, None, 0)), tracker.params, frames[0], boxes
    )
    step = jax.jit(jax.vmap(tracker.step, (None, 0, None)))
    program = step.lower(tracker.params, states, frames[1]).as_text()
    assert "<192x768x" in program and "<7x192x768x" not in program
