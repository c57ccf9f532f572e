import dataclasses
import functools
import os
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import siamjax
from siamjax.environment import configure_jax
from siamjax.geometry.framing import Framing
from siamjax.models import Network
from siamjax.nn import Prediction, correlation
from siamjax.tracking import ScalePyramid, Stage, Tracker, TrackerConfig

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# Most of the tests' time is compiling, so they share the commands' cache, across processes too.
configure_jax()
jax.config.update("jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of real clips and reference outputs next to a developer's checkout."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("the real clips and reference outputs in ../shared are absent")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def load_tracker():
    """`siamjax.load`, reading each model once."""
    return functools.cache(siamjax.load)


@pytest.fixture(scope="session")
def render_frames():
    """Renders frames with a textured object at known `xywh` boxes, with sub-pixel accuracy."""

    def make_texture(seed, cells, size, low, high):
        coarse = np.random.default_rng(seed).uniform(low, high, (*cells, 3)).astype(np.float32)
        return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)

    def render(*paths, size=(320, 240), seed=0):
        """Each path has a box per frame, or None where that instance of the object is absent."""
        factor = 4  # Supersampled and averaged, like a sensor's pixels.
        scene = make_texture(seed, (size[1] // 24, size[0] // 24), size, 90, 130)
        sprite = make_texture(seed + 1, (4, 4), (64, 64), -60, 320).clip(0, 255)
        sprite = np.dstack(
            [cv2.rectangle(sprite, (0, 0), (63, 63), (250, 240, 20), 8), np.ones((64, 64))]
        )
        frames = []
        for boxes in zip(*paths, strict=True):
            frame = np.pad(scene, [(400, 400), (400, 400), (0, 0)])
            for box in (np.add(box, (400, 400, 0, 0)) for box in boxes if box is not None):
                (x, y), (w, h) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int) + 1
                left, top, width, height = np.round((box - (x, y, 0, 0)) * factor).astype(int)
                layer = np.zeros((h * factor, w * factor, 4), np.float32)
                layer[top : top + height, left : left + width] = cv2.resize(sprite, (width, height))
                layer = cv2.resize(layer, (w, h), interpolation=cv2.INTER_AREA)
                background = frame[y : y + h, x : x + w]
                background[:] = layer[..., :3] + background * (1 - layer[..., 3:])
            frames.append(frame[400:-400, 400:-400].round().clip(0, 255).astype(np.uint8))
        return frames

    return render


@pytest.fixture(scope="session")
def run_tracker():
    """Streams frames from an initial box, and returns the later boxes, scores and visibility."""

    def run(tracker, frames, box):
        stream = tracker.stream()
        stream.add(frames[0], box)
        _, *columns = zip(*(stream.update(frame) for frame in frames[1:]), strict=True)
        return tuple(np.concatenate(column) for column in columns)

    return run


@pytest.fixture(scope="session")
def check_contract(run_tracker):
    """Asserts the invariants of every tracker, and returns its boxes on the later frames."""

    def check(tracker, frames, box):
        state = jax.eval_shape(tracker.init, tracker.params, frames[0], box)
        after, result = jax.eval_shape(tracker.step, tracker.params, state, frames[1])
        signatures = [
            jax.tree.map(lambda x: f"{x.shape} {x.dtype}", each) for each in (state, after)
        ]
        assert signatures[0] == signatures[1]
        assert (result.box.shape, result.extras["response"].ndim) == ((4,), 2)

        size, black = np.array(frames[0].shape[1::-1]), [np.zeros_like(frames[0])] * 3
        edge = [-30, size[1] - 23, 50, 60]
        for extreme_box in [10, 20, 1, 1], [0, 100, size[0], 2], [0, 0, *size], edge:
            boxes, scores, _ = run_tracker(tracker, [*frames[:2], *black, frames[2]], extreme_box)
            centres, sizes = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]
            assert ((centres > -30) & (centres < size + 30)).all()
            assert ((sizes >= 1) & (sizes <= size + 0.01)).all()
            assert ((scores >= 0) & (scores <= 1)).all()
        return run_tracker(tracker, frames, box)[0]

    return check


@pytest.fixture(scope="session")
def write_clips(render_frames):
    """Writes a user's dataset: `count` image directories, each with a 1-based box file."""

    def write(root, count=3, length=10, first_seed=0):
        for seed in range(first_seed, first_seed + count):
            directory = root / f"clip{seed}"
            directory.mkdir(parents=True)
            path = np.array(
                [[90 + 3 * t, 100 - t, 36 + 4 * seed, 50] for t in range(length)], float
            )
            for index, frame in enumerate(render_frames(path, seed=2 * seed)):
                cv2.imwrite(str(directory / f"{index:04}.png"), frame[..., ::-1])
            np.savetxt(directory / "groundtruth_rect.txt", np.add(path, (1, 1, 0, 0)), "%d", ",")
        return root

    return write


class PixelNetwork(Network):
    """Compares raw pixels: a logit of 12 for an exact match, and far less for anything else."""

    stride = 4

    def _pool(self, image):
        side = len(image) // 4
        return image.reshape(side, 4, side, 4, 3).mean((1, 3)) / 255

    def embed(self, template, target_size, train=False):
        return self._pool(template)[4:12, 4:12]

    def match(self, embedding, search, train=False):
        cells, ones = self._pool(search), jnp.ones_like(embedding)
        error = correlation(ones, cells**2) - 2 * correlation(embedding, cells)
        logits = 12 * jnp.exp(-(error + (embedding**2).sum()) / 5)[..., None]
        return Prediction(logits, None, logits)


@pytest.fixture(scope="session")
def pixel_tracker():
    """A tracker with no weights, which compiles quickly."""
    config = TrackerConfig(PixelNetwork(), Framing(64, 128), ScalePyramid(upsampling=4))
    return Tracker("pixels", config, {"network": {}})


@pytest.fixture(scope="session")
def make_frame():
    """Makes a 320x200 frame with a 30x24 patch whose corner is at `x, y`, or with none."""
    rng = np.random.default_rng(0)
    patch = cv2.resize(rng.integers(0, 2, (3, 4, 3)).astype(np.uint8) * 255, (30, 24))
    background = cv2.resize(rng.integers(70, 130, (10, 16, 3), np.uint8), (320, 200))

    def make(x=None, y=None, brightness=1.0):
        frame = background.copy()
        if x is not None:
            frame[y : y + 24, x : x + 30] = patch * brightness
        return frame

    return make


@pytest.fixture(scope="session")
def count_searches():
    """A wrapper that reports the number of `update_state` calls as the extra "search_count"."""

    def wrap(inner):
        def init_extras(params, state, crops):
            return state.set_extras(search_count=jnp.int32(0))

        def update_state(params, state, candidates, crops):
            count = state.extras["search_count"] + 1
            state = inner.update_state(params, state, candidates, crops)
            return state.set_extras(search_count=count)

        pipeline = dataclasses.replace(inner, update_state=update_state)
        return pipeline.insert_stages(Stage((), init_extras), position="init")

    return wrap
