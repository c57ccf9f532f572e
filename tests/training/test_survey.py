"""Every survey recipe converges at reduced size and satisfies the tracker contract."""

import dataclasses
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

import siamjax
from siamjax.data.sampling.pairs import PairSampling
from siamjax.errors import InputError
from siamjax.geometry.boxes import iou
from siamjax.io.video_writer import VideoWriter
from siamjax.training import loop
from siamjax.training.learners.supervised import Supervised
from siamjax.training.losses.cycle_consistency import ForwardBackwardLoss
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.parts import BACKBONES, HEADS, MATCHERS, replace_parts
from siamjax.training.recipes.survey import SURVEY
from siamjax.training.shape_check import check_shapes

SLOW_CONVERGENCE = ("ocean", "siamrpn++-mobile", "stark")


@pytest.fixture(scope="module")
def stills(shared_directory, tmp_path_factory):
    """A track zip of six real objects with masks; and the first one's image, mask and box."""
    path, chosen = tmp_path_factory.mktemp("stills") / "six.zip", []
    with (
        zipfile.ZipFile(shared_directory / "data/train/part1.zip") as source,
        zipfile.ZipFile(path, "w") as subset,
    ):
        for track in map(json.loads, source.read("tracks.jsonl").splitlines()):
            box = np.array(track["boxes"][0])
            has_margin = box[:2].min() > 50 and box[2:].max() < 1.5 * box[2:].min()
            if (
                track["source"] == "caltech101"
                and track["masked"]
                and has_margin
                and len(chosen) < 6
            ):
                chosen.append(track)
                subset.writestr(track["images"][0], source.read(track["images"][0]))
        subset.writestr("tracks.jsonl", "\n".join(map(json.dumps, chosen)))
        encoded = np.frombuffer(source.read(chosen[0]["images"][0]), np.uint8)
    image = cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)
    return path, image, np.array(chosen[0]["boxes"][0], float)


def render_pan(image, box, count=12):
    """Returns the frames, masks and boxes of a pan that moves the target out of its first box."""
    moves = np.arange(count)[:, None] * (7, -4)
    frames = np.array([np.roll(image, move, (1, 0)) for move in moves])
    return frames[..., :3].copy(), frames[..., 3] > 127, box + np.pad(moves, [(0, 0), (0, 2)])


def make_quick_recipe(name):
    recipe = dataclasses.replace(
        SURVEY[name].shrink(), steps=120, optimizer=Optimizer(learning_rate=3e-3)
    )
    if not isinstance(recipe, Supervised):
        return recipe
    if isinstance(recipe.loss, ForwardBackwardLoss):  # It needs augmented pairs.
        return dataclasses.replace(recipe, steps=160, batch=8)
    plain = PairSampling(shift=0.15, scale=0.05, negatives=0, warp=0, collage=False, parts=0)
    plain = dataclasses.replace(plain, shift=min(0.15, recipe.pairs.shift), photometric=False)
    if name in SLOW_CONVERGENCE:
        return dataclasses.replace(recipe, steps=480, pairs=dataclasses.replace(plain, scale=0.15))
    return dataclasses.replace(recipe, steps=160, pairs=plain)


@pytest.mark.slow
@pytest.mark.parametrize("matcher", MATCHERS)
def test_check_shapes_covers_every_matcher_and_head(matcher):
    for head in HEADS:
        recipe = replace_parts(SURVEY["mix"], "alexnet", matcher, head).shrink()
        if head == "score" and matcher not in ("plain", "attended", "filter"):
            with pytest.raises(InputError, match="channels"):
                check_shapes(recipe.tracker, recipe.loss)
        else:
            check_shapes(recipe.tracker, recipe.loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "stride"), [*zip(BACKBONES, (8, 8, 8, 16, 8, 8, 8, 4), strict=True)]
)
def test_replace_parts_adapts_head_stride(backbone, stride):
    recipe = replace_parts(SURVEY["mix"], backbone, head="rpn")
    check_shapes(recipe.tracker, recipe.loss)
    head = recipe.tracker.network.head
    assert (head.stride, *head.get_anchors(1)[0, 0, 2, 2:]) == (stride, 64, 64)


def test_external_matcher_trains_and_tracks(write_clips, tmp_path):
    def run_example(*flags):
        script = Path(__file__).parents[2] / "examples" / "own_matcher.py"
        result = subprocess.run([sys.executable, script, *flags], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    clips, model = write_clips(tmp_path / "clips", count=1), tmp_path / "model"
    plain = "--nopairs.collage", "--nopairs.photometric"
    flags = "--recipe=siamrpn", "--small", "--matcher=mean-product", *plain
    run_example("train", *flags, f"--data={clips}", f"--workdir={model}")
    assert '"mean-product"' in (model / "model.json").read_text()
    assert (
        run_example("track", clips / "clip0", "--box=90,100,36,50", f"--model={model}").count("\n")
        == 11
    )


def test_read_corpus_accepts_unlabeled_video_only_for_udt(render_frames, tmp_path):
    with VideoWriter(tmp_path / "bare.mp4", (240, 320, 3), 25) as writer:
        for index, frame in enumerate(render_frames([[90 + t, 100, 36, 50] for t in range(5)])):
            writer.write(frame, index / 25)
    (track,) = SURVEY["udt"].read_corpus([str(tmp_path)]).tracks
    assert track.boxes.tolist() == [[136, 96, 48, 48]] * 5
    assert [frame.shape for frame in track.read([1, 4])] == [(240, 320, 3)] * 2
    with pytest.raises(InputError):
        SURVEY["cfnet"].read_corpus([str(tmp_path)])


@pytest.mark.slow
@pytest.mark.parametrize("name", SURVEY)
def test_recipe_converges_and_tracks(name, stills, check_contract, tmp_path):
    (data, image, box), messages = stills, []
    recipe = make_quick_recipe(name)
    loop.train(
        recipe,
        [str(data)],
        tmp_path,
        loop.TrainingOptions(recipe.steps, log_message=messages.append),
    )
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in messages if "Step" in line]
    tracker, (frames, masks, boxes) = siamjax.load(tmp_path), render_pan(image, box)
    overlaps = iou(check_contract(tracker, frames, box), boxes[1:])
    print(f"\n{name}: loss {losses[0]} to {losses[-1]}, mean IoU {overlaps.mean():.2f}")
    # Most of an updater's loss is the next frame's change, which is unpredictable.
    assert np.mean(losses[-3:]) < (0.96 if name == "updatenet" else 0.9) * losses[0]
    assert overlaps.mean() > 0.6 and overlaps[-1] > 0.5

    if name == "siammask":
        stream = tracker.stream()
        stream.add(frames[0], box)
        stream.update(frames[1])
        mask = stream.masks()[0]
        assert (mask & masks[1]).sum() / (mask | masks[1]).sum() > 0.6
