"""Times the pure `step` under `vmap` and `scan`, with the frames resident on the device.

python benchmarks/resident.py --models=siamvit-tiny,siamvit-small,siamfc --targets=26
"""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from absl import app, flags, logging

import siamjax
from siamjax.evaluation.timing import generate_clip
from siamjax.nn.backend import compiler_options

MODELS = flags.DEFINE_list(
    "models", ["siamvit-tiny", "siamvit-small", "siamfc"], "The models to time."
)
TARGETS = flags.DEFINE_integer("targets", 26, "The batch size; each target has its own video.")
FRAMES = flags.DEFINE_integer("frames", 100, "The frame count of each video.")


def compile_tracking(name, videos, boxes):
    """Returns a function that tracks `boxes` [N, 4] through `videos` [T, N, H, W, 3]."""
    tracker = siamjax.load(name)
    init, step = (jax.vmap(f, in_axes=(None, 0, 0)) for f in (tracker.init, tracker.step))

    def track(params, videos, boxes):
        def scan_step(states, index):
            states, result = step(params, states, videos[index])
            return states, result.box

        return jax.lax.scan(scan_step, init(params, videos[0], boxes), np.arange(1, len(videos)))[1]

    arguments = tracker.params, videos, boxes
    executable = jax.jit(track, compiler_options=compiler_options()).lower(*arguments).compile()
    return lambda: jax.block_until_ready(executable(*arguments))


def main(argv):
    frames, boxes = generate_clip(FRAMES.value, (640, 360), TARGETS.value)
    videos = jax.device_put(np.stack(frames))[:, None].repeat(TARGETS.value, axis=1)
    with ThreadPoolExecutor() as executor:
        runs = list(executor.map(lambda name: compile_tracking(name, videos, boxes), MODELS.value))
    for name, run in zip(MODELS.value, runs, strict=True):
        run()
        start_time = time.perf_counter()
        frame_count = run()[..., 0].size
        print(f"{name:20} {frame_count / (time.perf_counter() - start_time):8,.0f} frames/s")


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
