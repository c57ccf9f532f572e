"""Measures frame time by frame size and target count, through the stream and the pure `step`.

python benchmarks/scaling.py --models=siamvit-tiny,siamvit-small
"""

import jax
import numpy as np
from absl import app, flags, logging
from reporting import format_table

import siamjax
from siamjax.evaluation import timing
from siamjax.nn.backend import compiler_options

MODELS = flags.DEFINE_list("models", ["siamvit-tiny"], "The siamjax models to time.")
TARGETS = flags.DEFINE_list("targets", ["10", "100"], "Target counts to time in addition to 1.")

FRAME_COUNT = 42
FRAME_SIZES = {"QVGA": (320, 240), "VGA": (640, 480), "4K": (3840, 2160)}


def make_step_starter(tracker):
    """Returns a `timing.Starter` for the pure `step`, under `vmap` for several targets."""
    init, step = jax.vmap(tracker.init, (None, None, 0)), jax.vmap(tracker.step, (None, 0, None))
    batched, unbatched = (
        [jax.jit(function, compiler_options=compiler_options()) for function in pair]
        for pair in ((init, step), (tracker.init, tracker.step))
    )

    def start(frame, boxes):
        (init, step), boxes = (unbatched, boxes[0]) if len(boxes) == 1 else (batched, boxes)
        states = init(tracker.params, frame, boxes)

        def update(frame):
            nonlocal states
            states, result = step(tracker.params, states, frame)
            return np.asarray(result.box)

        return update

    return start


def bind_clip(starter, clip):
    """Returns a `timing.Starter` over frame indices, so that different clips can be interleaved."""

    def start(first_index, boxes):
        update = starter(clip.frames[first_index], clip.boxes)
        return lambda index: update(clip.frames[index])

    return start


def main(argv):
    clips = {name: timing.generate_clip(FRAME_COUNT, size, 1) for name, size in FRAME_SIZES.items()}
    clips |= {
        f"VGA x{n}": timing.generate_clip(FRAME_COUNT, FRAME_SIZES["VGA"], int(n))
        for n in TARGETS.value
    }
    rows = []
    for model in MODELS.value:
        tracker = siamjax.load(model)
        for api, starter in (
            ("stream", timing.make_stream_starter(tracker)),
            ("step", make_step_starter(tracker)),
        ):
            starters = {name: bind_clip(starter, clip) for name, clip in clips.items()}
            seconds = timing.measure_frame_seconds(
                starters, [timing.Clip(np.arange(FRAME_COUNT), None)] * 2
            )
            rows.append([f"`{model}`, {api}", *(f"{1000 * s:.1f}" for s in seconds.values())])
    print(format_table(rows, ["ms per frame", *clips]))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)
    app.run(main)
