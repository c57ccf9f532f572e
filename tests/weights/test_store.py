import json
import shutil

import jax
import numpy as np
import pytest

import siamjax
from siamjax import InputError, registry
from siamjax.training.recipes.catalog import RECIPES
from siamjax.weights import loading, manifest, store
from siamjax.weights.transfer import transfer_weights

CONFIG = RECIPES["siamvit-tiny"].tracker
WEIGHTS = {
    "network": {
        "params": {"kernel": np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)},
        "batch_stats": {"var": np.array([1e6, 1.000001], np.float32)},
    }
}


@pytest.fixture
def model_directory(tmp_path):
    store.save(tmp_path / "mine", CONFIG, WEIGHTS)
    return tmp_path / "mine"


def edit_manifest(model_directory, change):
    manifest = json.loads((model_directory / "model.json").read_text())
    change(manifest)
    (model_directory / "model.json").write_text(json.dumps(manifest))


def test_save_stores_matrices_as_float16_and_vectors_as_float32(model_directory):
    config, weights = store.read(model_directory)
    assert config == CONFIG
    actual, expected = weights["network"], WEIGHTS["network"]
    np.testing.assert_array_equal(
        actual["params"]["kernel"], expected["params"]["kernel"].astype("f2")
    )
    np.testing.assert_array_equal(actual["batch_stats"]["var"], expected["batch_stats"]["var"])


def test_save_replaces_weights_and_fingerprint(model_directory):
    before = loading.compute_fingerprint(siamjax.load(model_directory))
    store.save(model_directory, CONFIG, jax.tree.map(np.negative, WEIGHTS))
    assert loading.compute_fingerprint(siamjax.load(model_directory)) != before
    assert len(list(model_directory.iterdir())) == 2


def find_largest_file(model_directory):
    return max(
        (p for p in model_directory.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size
    )


def flip_bit(model_directory):
    data = bytearray(find_largest_file(model_directory).read_bytes())
    data[len(data) // 2] ^= 1
    find_largest_file(model_directory).write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_bit, "damaged"),
        (
            lambda model_directory: find_largest_file(model_directory).write_bytes(b"short"),
            "damaged",
        ),
        (lambda model_directory: shutil.rmtree(model_directory / "weights"), "missing"),
        (lambda model_directory: (model_directory / "model.json").write_text("{"), "damaged"),
        (
            lambda model_directory: edit_manifest(model_directory, lambda m: m.pop("tracker")),
            "damaged",
        ),
        (
            lambda model_directory: edit_manifest(model_directory, lambda m: m.update(tracker=3)),
            "damaged",
        ),
        (
            lambda model_directory: edit_manifest(model_directory, lambda m: m.update(weights={})),
            "damaged",
        ),
        (
            lambda model_directory: edit_manifest(model_directory, lambda m: m.update(format=3)),
            "Upgrade siamjax",
        ),
        (
            lambda model_directory: edit_manifest(
                model_directory, lambda m: m["tracker"].update(kind="os.system")
            ),
            "not a known part",
        ),
        (
            lambda model_directory: edit_manifest(
                model_directory, lambda m: m["tracker"]["decoder"].update(size_rat=1)
            ),
            "did you mean 'size_rate'",
        ),
        (
            lambda model_directory: edit_manifest(
                model_directory, lambda m: m["tracker"]["decoder"].update(size_rate="fast")
            ),
            "size_rate of box-regression is 'fast'",
        ),
    ],
)
def test_load_rejects_damaged_model(model_directory, damage, message):
    damage(model_directory)
    with pytest.raises(InputError, match=message) as caught:
        siamjax.load(model_directory)
    assert "\n" not in str(caught.value)


def test_load_lists_models_for_unknown_name():
    with pytest.raises(InputError, match=r"no model 'siamvit-huge'.*siamvit-small"):
        siamjax.load("siamvit-huge")


@pytest.mark.parametrize("name", RECIPES)
def test_serialize_config_round_trips_recipe(name):
    assert (
        registry.deserialize_config(
            json.loads(json.dumps(registry.serialize_config(RECIPES[name])))
        )
        == RECIPES[name]
    )


@pytest.mark.parametrize("name", ["siamfc", "siamfc-attention", "siamrpn"])
def test_shipped_config_matches_recipe(name):
    assert (
        registry.deserialize_config(
            manifest.read_manifest(manifest.find_model_directory(name))["tracker"]
        )
        == RECIPES[name].tracker
    )


def test_transfer_weights_copies_common_paths_and_rejects_mismatches():
    variables = {"a": np.zeros(2), "new": np.zeros(1), "search_position": np.zeros((2, 2, 3))}
    source = {"a": np.ones(2), "old": np.ones(1), "search_position": np.full((4, 4, 3), 7.0)}
    actual = transfer_weights(variables, source, "source")
    assert (actual["a"].tolist(), actual["new"].tolist(), "old" in actual) == ([1, 1], [0], False)
    np.testing.assert_allclose(actual["search_position"], np.full((2, 2, 3), 7), rtol=1e-5)
    with pytest.raises(InputError, match=r"a of 'source' has shape \(3,\); expected \(2,\)"):
        transfer_weights(variables, {"a": np.ones(3)}, "source")
    with pytest.raises(InputError, match="shares no layer"):
        transfer_weights(variables, {"b": np.ones(3)}, "source")
