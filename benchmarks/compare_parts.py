"""Trains and scores each matcher and head with the same frozen backbone, data and step count.

    python benchmarks/compare_parts.py TRAIN CLIPS OUT [--steps=N] [--every=N] [MATCHER+HEAD ...]

The backbone is the first two stages of a pretrained ResNet-18, on crops of 63 and 143 pixels.
Parts are reduced to 64 channels and two layers. The same command resumes an interrupted run.
"""

import argparse
import dataclasses
from pathlib import Path

from frame_skip import subsample_dataset
from reporting import format_auc_differences, format_table

import siamjax
from siamjax import nn
from siamjax.data.sampling.pairs import PairSampling
from siamjax.data.sampling.shards import PoolConfig
from siamjax.evaluation import evaluate, read_dataset, timing
from siamjax.geometry.framing import Framing
from siamjax.training import loop
from siamjax.training.losses.dense import LogisticLoss
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.parts import HEADS, MATCHERS, replace_parts
from siamjax.training.recipes.survey import SURVEY
from siamjax.training.shrinking import reduce_width

# These matchers output a score map only, with no features for box regression.
SCORE_ONLY_MATCHERS = ("plain", "attended", "filter")
ROWS = [
    *(f"depthwise+{head}" for head in sorted(HEADS, key="siamban".__ne__) if head != "score"),
    *(
        f"{matcher}+siamban"
        for matcher in MATCHERS
        if matcher not in (*SCORE_ONLY_MATCHERS, "depthwise")
    ),
    *(f"{matcher}+score" for matcher in SCORE_ONLY_MATCHERS),
]


def build_recipe(row, steps):
    """Returns the recipe for `row`, a name of the form MATCHER+HEAD."""
    recipe = SURVEY["mix"]
    network = recipe.tracker.network.clone(backbone=nn.ResNet((2, 2)), trim=1)
    tracker = dataclasses.replace(recipe.tracker, network=network, framing=Framing(63, 143, "area"))
    recipe = replace_parts(dataclasses.replace(recipe, tracker=tracker), "", *row.split("+", 1))
    network = reduce_width(recipe.tracker.network, width=64, depth=2)
    return dataclasses.replace(
        recipe,
        tracker=dataclasses.replace(recipe.tracker, network=network),
        loss=LogisticLoss(radius=10.0) if row.endswith("score") else recipe.loss,
        pairs=PairSampling(shift=0.2, scale=0.15),
        optimizer=Optimizer(learning_rate=3e-3),
        pool=PoolConfig(shelves=8, refill_every=2048),
        freeze=("backbone",),
        steps=steps,
        batch=16,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("clips")
    parser.add_argument("out", type=Path)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--every", type=int, default=2, help="the frame stride of the evaluation")
    flags = parser.parse_args()

    for row in flags.rows:
        options = loop.TrainingOptions(checkpoint_every=flags.steps)
        loop.train(
            build_recipe(row, flags.steps), [flags.train], flags.out / "models" / row, options
        )
    trackers = [siamjax.load(flags.out / "models" / row) for row in flags.rows]
    clips = subsample_dataset(read_dataset(flags.clips), flags.every)
    summary = evaluate(clips, trackers, flags.out / "results", slots=4, mode="siamjax").summary
    starters = {tracker.name: timing.make_stream_starter(tracker) for tracker in trackers}
    seconds = timing.measure_frame_seconds(starters, [timing.generate_clip(100, (640, 360), 1)])

    table, differences = [], format_auc_differences(summary)
    for row in flags.rows:
        auc, difference = summary["trackers"][row]["auc"], differences.get((row, flags.rows[0]), "")
        table.append([*row.split("+", 1), f"{auc:.3f}", difference, f"{1000 * seconds[row]:.1f}"])
    headers = ["Matcher", "Head", "AUC", "Difference from row 1 (95 %)", "ms per frame"]
    print(format_table(table, headers))


if __name__ == "__main__":
    main()
