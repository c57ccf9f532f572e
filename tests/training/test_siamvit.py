"""The SiamViT recipes: masks, the center window, adapters, and runs of earlier releases."""

import dataclasses
import functools
import itertools
import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from siamjax import nn, registry
from siamjax.cli.main import main
from siamjax.data.sampling.pairs import Pair, PairSampling
from siamjax.data.sampling.shard_loader import ShardLoader
from siamjax.data.sampling.shards import PoolConfig
from siamjax.geometry.framing import Framing
from siamjax.models import Network, SiamViT
from siamjax.training.adapters import add_adapters, count_parameters
from siamjax.training.forward import crop_center_window, predict_pairs
from siamjax.training.learners.common import flatten_params, to_variables
from siamjax.training.losses.dense import OverlapLoss
from siamjax.training.losses.masks import (
    compute_mask_loss,
    fill_missing_masks,
    remove_untrained_mask_head,
)
from siamjax.training.optimizer import Optimizer
from siamjax.training.recipes.catalog import RECIPES
from siamjax.training.recipes.siamvit import adapt_recipe
from siamjax.weights import manifest, store
from siamjax.weights.adapters import merge_adapters

# As version 0.3.0 wrote them to run.json.
FORMAT_1_RECIPES = json.loads((Path(__file__).parent / "format-1/siamvit-recipes.json").read_text())


@pytest.fixture(scope="module")
def data(write_clips, tmp_path_factory):
    return f"--data={write_clips(tmp_path_factory.mktemp('clips'), length=4)}"


class TopHalfNetwork(Network):
    """Predicts a fixed box, and a mask of the top half of a crop of 32 pixels."""

    stride = 8

    def embed(self, template, target_size, train=False):
        return None

    def match(self, embedding, search, train=False):
        boxes = jnp.broadcast_to(jnp.array([-4.0, -8, 12, 16]), (len(search), 4, 4, 1, 4))
        mask = jnp.where(jnp.arange(16)[:, None] < 8, 9.0, jnp.full((len(search), 16, 16), -9))
        return nn.Prediction(boxes[..., 0], boxes, None, mask)


def make_pairs(boxes, masks, masked):
    search, present = jnp.zeros((len(boxes), 32, 32, 3)), jnp.ones(len(boxes), bool)
    return Pair(None, None, search, jnp.array(boxes), present, jnp.array(masks), jnp.array(masked))


def test_mask_loss_matches_closed_form_and_ignores_box_only_pairs():
    masks = np.ones((2, 32, 32))
    masks[0, :, 8:] = 0
    pairs = make_pairs([[0.0, 0, 1, 1]] * 2, masks, [True, False])
    prediction = nn.Prediction(jnp.zeros((2, 4, 4, 1)), None, None, jnp.zeros((2, 16, 16)))
    dice = (64 + 1) / (128 + 64 + 1)
    actual = tuple(map(float, compute_mask_loss(TopHalfNetwork(), prediction, pairs)))
    assert actual == pytest.approx((2 * np.log(2) + (1 - dice) / 2, dice), rel=1e-4)


def test_fill_missing_masks_uses_prediction_inside_matching_box():
    boxes = [[-4.0, -8, 12, 16], [-4.0, -8, 12, 16], [8.0, 8, 6, 6]]
    pairs = make_pairs(boxes, np.ones((3, 32, 32)), [True, False, False])
    filled = fill_missing_masks(TopHalfNetwork(), {}, pairs)
    expected = np.zeros((32, 32))
    expected[8:16, 12:24] = 1
    assert filled.masked.tolist() == [True, True, False]
    np.testing.assert_array_equal(filled.mask[:2], [np.ones((32, 32)), expected])


def test_remove_untrained_mask_head_keeps_trained_one():
    network = SiamViT(nn.ViT(8, 16, 1, 1), nn.TokenHead(8, 48, mask_cells=2), 3, 6)
    head = network.head.init(jax.random.key(0), (jnp.zeros((6, 6, 16)),))["params"]
    stripped, variables = remove_untrained_mask_head(network, {"params": {"head": head}})
    assert stripped.head.mask_cells == 0
    assert head.keys() - variables["params"]["head"] == {"mask0", "mask1", "mask2"}
    head["mask2"]["bias"] += jnp.array([0, 0, 0, 1e-4])
    assert remove_untrained_mask_head(network, {"params": {"head": head}})[0] == network


def test_center_window_box_follows_pixels():
    rng = np.random.default_rng(0)
    boxes = np.c_[rng.uniform(-50, 30, (64, 2)), np.tile([20, 12], (64, 1))]
    # Each pixel holds its own `x, y`, relative to the crop center.
    coordinates = np.dstack([*np.meshgrid(*[np.arange(160) - 79.5] * 2), np.zeros((160, 160))])
    pairs = Pair(None, None, jnp.array([coordinates] * 64), jnp.array(boxes), None)
    windows, actual = crop_center_window(jax.random.key(0), pairs, 0.6, 16)
    centers = windows.mean((1, 2))[:, :2]
    assert windows.shape == (64, 96, 96, 3)
    np.testing.assert_allclose(actual, boxes - np.pad(centers, [(0, 0), (0, 2)]), atol=1e-3)
    assert np.median(np.abs(actual[:, :2] + actual[:, 2:] / 2)) < 12


def test_add_adapters_preserves_kernels_and_parameter_count():
    paths = "backbone/block0/fc1/kernel", "head/box0/kernel"
    params = {path: np.arange(12.0).reshape(3, 4) for path in paths}
    adapted, kernels = add_adapters(params, rank=2, seed=0)
    assert list(kernels) == [paths[0]] and adapted["backbone/block0/fc1/lora_b"].shape == (2, 4)
    merged = merge_adapters(to_variables(adapted), to_variables(kernels))
    jax.tree.map(np.testing.assert_array_equal, flatten_params(merged), params)
    assert count_parameters(to_variables(adapted)) == 24

    optimizer = Optimizer("sgd", 1.0, "geometric", weight_decay=0, clip=100.0).build(adapted, 10)
    updates, _ = optimizer.update(optax.tree.ones_like(adapted), optimizer.init(adapted), adapted)
    assert sorted(-float(update[0, 0]) for update in updates.values()) == [1, 4, 4]


def test_adapter_training_changes_kernels_by_low_rank_and_keeps_frozen_ones(data, tmp_path, capsys):
    backbone = nn.ViT(8, 16, 1, 1, reweight_border=False)
    network = SiamViT(backbone, nn.TokenHead(8, 48, mask_cells=2), 3, 6, True)
    tracker = dataclasses.replace(
        RECIPES["siamvit-tiny"].tracker, network=network, framing=Framing(24, 48, "area")
    )

    def save_model(seed):
        inputs = jnp.zeros((24, 24, 3)), jnp.ones(2), jnp.zeros((48, 48, 3))
        variables = jax.jit(network.init)(jax.random.key(seed), *inputs)
        store.save(tmp_path / "init", tracker, {"network": jax.device_get(variables)})
        return read_params("init")

    def read_params(name):
        return flatten_params(store.read(tmp_path / name)[1]["network"])

    flags = "--recipe=fine-tune-tiny", "--small", "--adapter_rank=2", "--freeze=head/score0"
    quick = "--nopairs.photometric", "--optimizer.learning_rate=0.01", "--checkpoint_every=4"
    command = ["train", *flags, *quick, data, f"--init={tmp_path / 'init'}"]
    command += ["--tracker.network.backbone.depth=1", f"--workdir={tmp_path / 'run'}"]
    before = save_model(0)
    assert main(command) == 0
    assert "center_quality" in capsys.readouterr().err
    after = read_params("run")
    change = after["backbone/block0/fc1/kernel"] - before["backbone/block0/fc1/kernel"]
    singular_values = np.linalg.svd(change, compute_uv=False)
    assert singular_values[2] < 0.02 * singular_values[0]
    assert (after["dynamic_role"] != before["dynamic_role"]).all()

    save_model(1)  # As when a release replaces the shipped model.
    assert main(command) == 0
    frozen_path = "head/score0/kernel"
    np.testing.assert_array_equal(read_params("run")[frozen_path], before[frozen_path])


@pytest.mark.parametrize("name", ["siamvit-small", "siamvit-tiny", "siamvit-nano"])
def test_fine_tuning_keeps_tracker_of_init(name):
    stored = manifest.read_manifest(manifest.find_model_directory(name))["tracker"]
    assert adapt_recipe("fine-tune-tiny", name, None).tracker == registry.deserialize_config(stored)


def write_subset(shared_directory, path, sources, masked):
    """Writes a track zip with up to 150 real tracks of each of `sources`."""
    tracks, images = {source: [] for source in sources}, {}
    for part in sorted((shared_directory / "data/train").glob("*.zip")):
        with zipfile.ZipFile(part) as archive:
            for track in map(json.loads, archive.read("tracks.jsonl").splitlines()):
                chosen = tracks.get(track["source"])
                if chosen is not None and track["masked"] == masked and len(chosen) < 150:
                    chosen.append(json.dumps(track))
                    images |= {name: archive.read(name) for name in track["images"]}
    with zipfile.ZipFile(path, "w") as subset:
        for name, content in images.items():
            subset.writestr(name, content)
        subset.writestr("tracks.jsonl", "\n".join(itertools.chain(*tracks.values())))
    return str(path)


@functools.partial(jax.jit, static_argnums=0)
def measure_pairs(network, variables, pairs):
    """Returns the Dice score, and the box IoU with and without the dynamic template."""
    both, initial = (
        network.apply(variables, each, method=predict_pairs)
        for each in (pairs, pairs._replace(dynamic_template=None))
    )
    overlaps = (OverlapLoss()(network, each, pairs)[1] for each in (both, initial))
    return jnp.array([compute_mask_loss(network, both, pairs)[1], *overlaps])


@pytest.mark.slow
def test_fine_tuning_on_boxes_keeps_masks_and_dynamic_template(shared_directory, tmp_path):
    masks, boxes, held_out = (
        write_subset(shared_directory, tmp_path / f"{sources[0]}.zip", sources, masked)
        for sources, masked in [
            (("ecssd", "jhmdb", "eth80", "coco", "humanseg"), True),
            (("mot15",), False),
            (("davis16val",), True),
        ]
    )

    def train_model(name, *flags):
        common = "--pool.shelves=4", "--batch=16", "--checkpoint_every=150"
        assert main(["train", *flags, *common, f"--workdir={tmp_path / name}"]) == 0
        config, weights = store.read(tmp_path / name)
        return np.array(measure_pairs(config.network, weights["network"], pairs))

    sampling = PairSampling(shift=0.15, negatives=0, collage=False, parts=0, photometric=False)
    recipe = dataclasses.replace(RECIPES["siamvit-nano"].shrink(), pairs=sampling)
    with ShardLoader(recipe.read_corpus([held_out]), PoolConfig(2, 8), seed=0) as loader:
        make_batch = jax.jit(recipe.make_pairs, static_argnums=2)
        pairs = make_batch(jax.random.key(0), loader.get_pool(0), 256)
    start = "--recipe=siamvit-nano", "--init=siamvit-nano", "--teacher=", "--steps=300"
    rates = "--optimizer.learning_rate=1.5e-4", "--optimizer.head_rate=15"
    before = train_model("start", *start, *rates, f"--data={masks}")
    fine_tuning = "--recipe=fine-tune-tiny", f"--init={tmp_path / 'start'}", f"--data={boxes}"
    after = train_model("tuned", *fine_tuning)
    print(f"Dice, IoU, IoU without the dynamic template: {before} before, {after} after")
    assert before[0] > 0.5 and after[0] > before[0] - 0.03
    # This briefly trained model gains nothing from the dynamic template yet, so the assertion is
    # only that fine-tuning does not make that template harmful.
    assert after[1] - after[2] > before[1] - before[2] - 0.02


def run_on_stored_recipe(recipe, version, flags, directory, capsys):
    """Returns the error of training in a directory whose run has `recipe` and other data."""
    run = {"format": version, "recipe": recipe, "data": "other"}
    (directory / "run.json").write_text(json.dumps(run))
    assert main(["train", *flags, f"--workdir={directory}"]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("name", FORMAT_1_RECIPES)
def test_train_accepts_format_1_recipe_under_its_name_only(name, data, tmp_path, capsys):
    # The data is compared last, so this error shows that every field of the recipe matched.
    recipe = FORMAT_1_RECIPES[name] | {"steps": 7}
    for other in FORMAT_1_RECIPES:
        flags = f"--recipe={other}", "--steps=7", data
        error = run_on_stored_recipe(recipe, 1, flags, tmp_path, capsys)
        assert "belongs to a run" in error and ("whose data is" in error) == (other == name)
    error = run_on_stored_recipe(recipe, 1, [f"--recipe={name}", data], tmp_path, capsys)
    assert "whose steps is 7" in error


def test_train_accepts_current_recipe_with_ablation(data, tmp_path, capsys):
    recipe = registry.serialize_config(RECIPES["siamvit-tiny"]) | {"center_fraction": 0.0}
    recipe["tracker"]["network"]["dynamic_template"] = False
    ablation = "--center_fraction=0", "--notracker.network.dynamic_template"
    flags = "--recipe=siamvit-tiny", *ablation, data
    assert "whose data is" in run_on_stored_recipe(recipe, 2, flags, tmp_path, capsys)
