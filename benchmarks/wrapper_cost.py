"""Times the decision policy and the actor, interleaved with their base models.

python benchmarks/wrapper_cost.py
"""

from ablate_policy import ALWAYS_TRACK, FORCING_BIAS

import siamjax
from siamjax.evaluation.timing import Starter, generate_clip, measure_frame_seconds
from siamjax.tracking import Slots

# Each group maps a label to a model and the settings that force the action. The first is the base.
GROUPS = (
    {
        "siamfc": ("siamfc", {}),
        "action: track": ("siamfc-policy", ALWAYS_TRACK),
        "action: update": ("siamfc-policy", {"update_bias": FORCING_BIAS}),
        "action: re-detect": ("siamfc-policy", {"redetect_bias": FORCING_BIAS}),
    },
    {"siamrpn": ("siamrpn", {}), "acsiamrpn": ("acsiamrpn", {})},
)


def make_starter(model: str, settings: dict[str, float]) -> Starter:
    slots = Slots(siamjax.load(model), 1)

    def start(frame, boxes):
        slots.start(0, frame, boxes[0], settings)
        return lambda frame: slots.step({0: frame})

    return start


def main() -> None:
    for group in GROUPS:
        starters = {name: make_starter(*case) for name, case in group.items()}
        times = measure_frame_seconds(starters, [generate_clip(202, (640, 360), 1)])
        base_seconds = next(iter(times.values()))
        for name, seconds in times.items():
            print(f"{name:20} {seconds * 1e3:6.1f} ms {seconds / base_seconds:5.2f}x")


if __name__ == "__main__":
    main()
