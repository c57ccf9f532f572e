"""Scores the decision policy's ablations and threshold baselines, with action counts.

    python benchmarks/ablate_policy.py DATASET OUT [--model=NAME] [--response_model=DIRECTORY]
        [--every=N]

All variants are settings of one compiled tracker. `--response_model` adds the variant of a policy
that was trained with launch/policy/response-state.flags.
"""

import argparse
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from frame_skip import subsample_dataset
from reporting import format_auc_differences, format_table

import siamjax
from siamjax.evaluation import read_dataset, score
from siamjax.evaluation.protocols import choose_protocol
from siamjax.evaluation.results import format_result
from siamjax.evaluation.scheduler import Job, run_jobs
from siamjax.io.paths import write_atomically
from siamjax.nn.policy import ACTIONS, REDETECT
from siamjax.tracking import Pipeline, SelectAction, Slots, Stage, ThresholdSelector, Tracker

# These thresholds best classify IoU > 0.6 and IoU > 0.2 on generated episodes.
THRESHOLD_SELECTORS = (
    ThresholdSelector("peak", 8.0, 5.3),
    ThresholdSelector("psr", 5.3, 4.8),
    ThresholdSelector("apce", 7.6, 6.7),
)
PAPER_CLIPS = {"Basketball", "Bird2", "Girl2"}
FORCING_BIAS = 1e6  # Larger than any logit.
ALWAYS_TRACK = {"update_bias": -FORCING_BIAS, "redetect_bias": -FORCING_BIAS}


@dataclasses.dataclass(frozen=True)
class SwitchSelector:
    """Uses the entry at `selector_index` of `selectors` and of `params["selectors"]`."""

    selectors: tuple
    selector_index: float = 0.0

    def select_action(self, params, state, score_map):
        actions = [
            selector.select_action(selector_params, state, score_map)
            for selector, selector_params in zip(self.selectors, params["selectors"], strict=True)
        ]
        return jnp.stack(actions)[state.settings["selector_index"].astype(int)]


def encode_action_in_score(inner: Pipeline) -> Pipeline:
    """A wrapper whose score is the frame's action before re-detection, plus 3 if it is visible.

    The scheduler records only boxes and scores, so the action is reported through the score.
    """
    pipeline, key = inner.add_state(lambda params, state, crops: jnp.int32(0))

    def update_state(params, state, candidates, crops):
        state = inner.update_state(params, state, candidates, crops)
        return key.set_state(state, state.extras["action"])

    def encode_action(params, state, crops):
        return state.replace(score=key.get_state(state) + 3.0 * state.visible)

    pipeline = dataclasses.replace(pipeline, update_state=update_state)
    return pipeline.insert_stages(Stage((), encode_action))


def build_variants(learned: list[Tracker]) -> tuple[Tracker, dict[str, dict[str, float]]]:
    """Returns `learned[0]` with every selector, and the settings of each variant by name."""
    learned_selectors = [tracker.config.wrappers[0].selector for tracker in learned]
    selectors = *learned_selectors, *THRESHOLD_SELECTORS
    selector_params = [{"policy": tracker.params["policy"]} for tracker in learned]
    selector_params += [{}] * len(THRESHOLD_SELECTORS)

    def add_selector_settings(inner: Pipeline) -> Pipeline:
        return inner.add_settings(selectors[0]).add_settings(selectors[-1])

    base = learned[0]
    wrappers = SelectAction(SwitchSelector(selectors)), *base.config.wrappers[1:]
    wrappers += add_selector_settings, encode_action_in_score
    config = dataclasses.replace(base.config, wrappers=wrappers)

    variants = {
        "never-update": ALWAYS_TRACK,
        "always-update": {"update_bias": FORCING_BIAS},
        "no-redetection": {"particle_spread": 0.0},
    }
    names = [f"{selector.policy.state}-state" for selector in learned_selectors]
    names += [f"{selector.measure}-threshold" for selector in THRESHOLD_SELECTORS]
    for index, (name, selector) in enumerate(zip(names, selectors, strict=True)):
        settings = {key: value for key, value in vars(selector).items() if type(value) is float}
        variants[name] = {"selector_index": index, **settings}
    return Tracker(base.name, config, base.params | {"selectors": selector_params}), variants


def run_variants(
    slots: Slots, dataset, variants: Mapping[str, Mapping[str, float]], output_directory: Path
) -> None:
    """Writes each variant's boxes to `VARIANT/`, and its action codes to `actions/VARIANT/`."""
    protocol = choose_protocol(dataset.split, "ope", None)
    runs = [run for sequence in dataset.sequences for run in protocol.plan_runs(sequence)]
    tasks = [(variant, run) for run in runs for variant in variants]
    for index, result in run_jobs(slots, [Job(run, variants[variant]) for variant, run in tasks]):
        if isinstance(result, Exception):
            raise result
        variant, run = tasks[index]
        for path, text in format_result(protocol, run, result).items():
            write_atomically(output_directory / variant / path, text.encode())
        codes = "".join(str(int(code)) for code in result.confidences[1:])
        write_atomically(output_directory / "actions" / variant / run.sequence.name, codes.encode())


def count_actions(actions_directory: Path, sequence_names: Iterable[str]) -> list[str]:
    """Returns the frame count of each action, then the count of successful re-detections."""
    codes = "".join((actions_directory / name).read_text() for name in sequence_names)
    visible, actions = np.divmod([int(code) for code in codes], 3)
    success_count = visible[actions == REDETECT].sum()
    return [f"{count:,}" for count in (*np.bincount(actions, minlength=3), success_count)]


def format_report(dataset, variants: list[str], output_directory: Path) -> str:
    """Returns two Markdown tables: the scores of every variant, and those on `PAPER_CLIPS`."""
    results = {variant: output_directory / variant for variant in variants}
    summary = score(dataset, results, output_directory, mode="siamjax").summary
    trackers, differences = summary["trackers"], format_auc_differences(summary)
    actions_directory, count_headers = output_directory / "actions", [*ACTIONS, "re-detected"]
    rows = [
        [
            variant,
            *(f"{trackers[variant][metric]:.3f}" for metric in ("auc", "precision", "op")),
            differences.get((variant, variants[0]), ""),
            *count_actions(actions_directory / variant, trackers[variant]["sequences"]),
        ]
        for variant in variants
    ]
    headers = ["Variant", "AUC", "Precision", "OP", "AUC difference (95 %)", *count_headers]

    compared = variants[:4]  # The three ablations and the complete tracker.
    clip_rows = [
        [
            name,
            *(f"{trackers[variant]['sequences'][name]['auc']:.3f}" for variant in compared),
            *count_actions(actions_directory / compared[-1], [name]),
        ]
        for name in sorted(PAPER_CLIPS & trackers[variants[0]]["sequences"].keys())
    ]
    clip_headers = ["Clip", *compared, *count_headers]
    return f"{format_table(rows, headers)}\n\n{format_table(clip_rows, clip_headers)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="siamfc-policy")
    parser.add_argument("--response_model")
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--every", type=int, default=1, help="the frame stride")
    flags = parser.parse_args()

    dataset = subsample_dataset(read_dataset(flags.dataset), flags.every)
    learned = [siamjax.load(model) for model in (flags.model, flags.response_model) if model]
    tracker, variants = build_variants(learned)
    run_variants(Slots(tracker, flags.slots), dataset, variants, flags.out)
    print(format_report(dataset, list(variants), flags.out))


if __name__ == "__main__":
    main()
